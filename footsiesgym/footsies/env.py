"""`make` and `FootsiesEnv`: Footsies as a PettingZoo parallel env, single or batched."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

from footsiesgym.adapters.parallel import ParallelGameEnv
from footsiesgym.errors import InputError
from footsiesgym.footsies import tables
from footsiesgym.footsies.config import FootsiesConfig
from footsiesgym.footsies.entry import build_batch
from footsiesgym.footsies.observations import (
    DISTANCE,
    DISTANCE_SCALE,
    FACES_RIGHT,
    MOVE,
    OWN,
    PUBLIC_WIDTH,
)
from footsiesgym.registry import TENSOR_OPTIONS, EnvCount, make_device_batch, parse_tensor_options
from footsiesgym.screen.render_modes import RenderMode
from footsiesgym.utils.validation import validate_config, validate_value

OPPONENT_MOVE_FEATURES = slice(MOVE - PUBLIC_WIDTH, MOVE + tables.NUM_MOVES - PUBLIC_WIDTH)
OPPONENT_STATES = {
    "is_opponent_damage": tables.make_bit_set(tables.DAMAGE),
    "is_opponent_guard_break": tables.make_bit_set(tables.GUARD_BREAK),
    "is_opponent_blocking": tables.BLOCKING_MOVES & ~tables.FREE_MOVES,
    "is_opponent_normal_attack": tables.NORMAL_ATTACKS,
    "is_opponent_special_attack": tables.SPECIALS,
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class FootsiesEnvConfig(FootsiesConfig):
    """The game's settings, and those of the PettingZoo env."""

    num_envs: EnvCount = 1
    return_fight_state_in_infos: bool = False
    launch_binaries: bool = False

    # Programs written for footsies-gym set these even if they use no server.
    TOLERATED: ClassVar[tuple[str, ...]] = (*FootsiesConfig.TOLERATED, "launch_binaries", "host")


class FootsiesEnv(ParallelGameEnv):
    """A parallel env with the agents "p1" and "p2". See docs/environments.md for `config`."""

    def __init__(
        self, config: Mapping[str, Any] | None = None, render_mode: RenderMode = None
    ) -> None:
        self.config = validate_config(FootsiesEnvConfig, {} if config is None else config)
        get_infos = get_fight_state if self.config.return_fight_state_in_infos else None
        super().__init__(build_batch(self.config, self.config.num_envs), get_infos, render_mode)


def make(
    config: Mapping[str, Any] | None = None,
    platform: str | None = None,
    launch_binaries: bool = True,
    rllib: bool = False,
    render_mode: RenderMode = None,
    **overrides: Any,
) -> Any:
    """Create Footsies as a PettingZoo parallel env.

    Args:
        config: the keys of `FootsiesEnvConfig`, and `device` and `tensor_type` as in `make_batch`.
        platform, launch_binaries: defaults for those keys.
        rllib: whether to wrap the env as a stock RLlib `MultiAgentEnv`.
        render_mode: "rgb_array", "human" or None.
        overrides: further keys, which take priority over those of `config`.

    Returns:
        A `FootsiesEnv`, its RLlib wrapper, or with tensor_type="torch" a `TensorParallelEnv`.
    """
    settings = validate_value(dict[str, Any], {} if config is None else config, "config")
    settings = {"platform": platform, "launch_binaries": launch_binaries, **settings, **overrides}
    options = {name: settings.pop(name) for name in TENSOR_OPTIONS if name in settings}
    device, tensor_type = parse_tensor_options(**options)
    if tensor_type == "torch":
        if rllib:
            raise InputError('RLlib\'s envs use NumPy. With rllib=True, set tensor_type="numpy".')
        return _make_tensor_env(validate_config(FootsiesEnvConfig, settings), device, render_mode)
    env = FootsiesEnv(settings, render_mode)
    if not rllib:
        return env
    from footsiesgym.adapters.rllib import RLlibEnv  # Ray takes seconds to import

    return RLlibEnv(env)


def _make_tensor_env(config: FootsiesEnvConfig, device: str, render_mode: RenderMode) -> Any:
    from footsiesgym.adapters.parallel_tensors import TensorParallelEnv  # imports torch
    from footsiesgym.device.host_game import HostTensorGame

    get_infos = get_fight_state if config.return_fight_state_in_infos else None
    if device == "cpu":
        game = HostTensorGame(build_batch(config, config.num_envs))
        return TensorParallelEnv(game, get_infos, render_mode)
    names = {field.name for field in dataclasses.fields(FootsiesConfig)}
    if config.is_embedded:  # only FootsiesEnvConfig accepts these without a server
        names -= {"launch_binaries", "host"}
    settings = {name: getattr(config, name) for name in names}
    device_game = make_device_batch("footsies", config.num_envs, None, device, **settings)
    return TensorParallelEnv(device_game, get_infos, render_mode)


def get_fight_state(observations: Any) -> dict[str, Any]:
    """Return the infos of `return_fight_state_in_infos` for one seat.

    `observations` is an array or a tensor [env, feature], and each info is the same kind, [env].
    """
    move_bits = 1 << observations[:, OPPONENT_MOVE_FEATURES].argmax(1)
    return {
        "distance_x": observations[:, DISTANCE] * DISTANCE_SCALE,
        "is_facing_right": observations[:, OWN + FACES_RIGHT] != 0,
        **{name: move_bits & moves != 0 for name, moves in OPPONENT_STATES.items()},
    }
