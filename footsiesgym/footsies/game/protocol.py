"""The services and messages of footsies.proto."""

from pathlib import Path

from footsiesgym.utils.protobuf import load_protocol

DESCRIPTOR_SET = Path(__file__).with_name("footsies.binpb")
SERVICES, messages = load_protocol(DESCRIPTOR_SET)


def get_player_field(name: str) -> str:
    """Return PlayerState's name for the field that BatchRawState has as p1_NAME and p2_NAME."""
    return "player_position_x" if name == "position_x" else name
