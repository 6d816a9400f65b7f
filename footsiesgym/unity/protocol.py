"""The messages and constants of mlagents.proto."""

from pathlib import Path

from footsiesgym.utils.protobuf import load_protocol

DESCRIPTOR_SET = Path(__file__).with_name("mlagents.binpb")
_services, messages = load_protocol(DESCRIPTOR_SET)
SERVICE, METHOD = _services["UnityToExternalProto"].full_name, "Exchange"

API_VERSION, PACKAGE_VERSION = "1.5.0", "1.1.0"
STATUS_OK, STATUS_CLOSE = 200, 400
STEP, RESET, QUIT = range(3)
MAX_MESSAGE_BYTES = 2**30
CAPABILITIES = messages.Capabilities(
    base=True,
    joined_pngs=True,
    channel_map=True,
    hybrid_actions=True,
    variable_length=True,
    groups=True,
)
