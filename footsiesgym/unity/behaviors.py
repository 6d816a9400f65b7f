"""The observations and actions of a scene's agents. Configs and agent files store these fields."""

import dataclasses
import io
import math
from typing import Annotated, Any

from PIL import Image

from footsiesgym.utils.validation import Range, validate_config

MAX_AGENTS = 10_000
# The major version of com.unity.ml-agents. Earlier ones send [height, width, channels].
MIN_CHANNELS_FIRST_VERSION = 3
Size = Annotated[int, Range(1, 16_384)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Camera:
    """Any sensor with three axes. Its values are uint8 if it sends PNGs, and otherwise float32."""

    channels: Size
    height: Size
    width: Size
    is_png: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def dtype(self) -> str:
        return "uint8" if self.is_png else "float32"


@dataclasses.dataclass(frozen=True, kw_only=True)
class Behavior:
    """The agents of one team that share a behavior name. One entry of `env.layout`.

    Attributes:
        key: Unity's fully qualified behavior name, such as `Striker?team=1`.
        agents: the number of agents.
        floats: the total size of the sensors that are not cameras.
        continuous: the number of continuous actions.
        branches: the size of each discrete action branch.
    """

    key: str
    agents: Annotated[int, Range(0, MAX_AGENTS)] = 0
    floats: Annotated[int, Range(0, 1_000_000)]
    cameras: tuple[Camera, ...]
    continuous: Annotated[int, Range(0, 16_384)]
    branches: tuple[Size, ...]

    @property
    def name(self) -> str:
        return self.key.partition("?team=")[0]

    @property
    def team(self) -> int:
        team_id = self.key.partition("?team=")[2]
        return int(team_id) if team_id.removeprefix("-").isdecimal() else 0

    @property
    def seats(self) -> list[str]:
        return [f"{self.name}_t{self.team}_{index}" for index in range(self.agents)]


def parse_behavior(brain: Any, agent: Any, is_channels_last: bool) -> Behavior:
    """Read the actions from a `Brain` message, and the sensors from one of its `Agent` messages."""
    continuous, branches = brain.actions.continuous, list(brain.actions.branches)
    if not (continuous or branches):
        sizes = list(brain.sizes)
        continuous, branches = (sum(sizes), []) if brain.is_continuous else (0, sizes)
    values = {
        "key": brain.name,
        "floats": sum(math.prod(sensor.shape) for sensor in agent.sensors if not is_camera(sensor)),
        "cameras": [_parse_camera(s, is_channels_last) for s in agent.sensors if is_camera(s)],
        "continuous": continuous,
        "branches": branches,
    }
    return validate_config(Behavior, values)


def has_channels_last(package_version: str) -> bool:
    """Return whether this version of com.unity.ml-agents sends [height, width, channels]."""
    major = package_version.partition(".")[0]
    return major.isdecimal() and int(major) < MIN_CHANNELS_FIRST_VERSION


def is_camera(sensor: Any) -> bool:
    """Return whether a `Sensor` message has three axes."""
    return len(sensor.shape) == 3


def _parse_camera(sensor: Any, is_channels_last: bool) -> dict[str, Any]:
    shape = list(sensor.shape)
    if sensor.is_png:  # its width and height determine the axis order
        is_channels_last = list(Image.open(io.BytesIO(sensor.png)).size) != shape[:0:-1]
    channels, height, width = [shape[2], *shape[:2]] if is_channels_last else shape
    return {"channels": channels, "height": height, "width": width, "is_png": sensor.is_png}
