"""The OpenEnv server and client of Unity scenes."""

import footsiesgym.adapters.openenv  # noqa: F401 - disables telemetry before openenv loads
