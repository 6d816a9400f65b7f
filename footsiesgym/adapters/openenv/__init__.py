"""Games as OpenEnv environments. Import this before openenv, to disable third-party telemetry."""

import os

from footsiesgym.errors import import_extra

os.environ.update(
    GRADIO_ANALYTICS_ENABLED="False", HF_HUB_DISABLE_TELEMETRY="1", FASTMCP_CHECK_FOR_UPDATES="off"
)
os.environ.setdefault("FASTMCP_LOG_LEVEL", "CRITICAL")  # else invalid tool calls log tracebacks
import_extra("openenv", "OpenEnv", "openenv")
