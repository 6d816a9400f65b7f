"""Footsies as a `DeviceGame`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from footsiesgym.batch import Seed, Step
from footsiesgym.device.arguments import TensorView, to_numpy
from footsiesgym.device.game import DeviceGame
from footsiesgym.device.kernel import DeviceKernel
from footsiesgym.errors import ResetNeededError
from footsiesgym.footsies.config import FRAME_RATE, FootsiesConfig
from footsiesgym.footsies.device_engine import EnvBuffers, reset_envs, step_envs
from footsiesgym.footsies.engine import RULES
from footsiesgym.footsies.games import create_initial_state, pack_rules
from footsiesgym.footsies.observations import get_observation_size
from footsiesgym.footsies.rendering.scenes import Scoreboard, decode_fighters, draw_scene
from footsiesgym.footsies.rules import SCRATCH
from footsiesgym.footsies.state import EVENTS, FIGHTS, LANES, ROUNDS, SEAT_NAMES, count_blocks
from footsiesgym.jit.rng import create_rng_states
from footsiesgym.jit.step_buffers import StepBuffers
from footsiesgym.screen.canvas import PaletteImage
from footsiesgym.utils.checksums import StateSerializer

RNG_STATE = np.dtype(np.uint64)


class DeviceFootsies(DeviceGame):
    """The embedded game on tensors. Its steps are bit-identical, and saved states interchangeable.

    The observations are stored [feature, seat, env], so that a GPU's writes coalesce. Those of
    `Step` are a permuted view of that storage.

    Args:
        config: the settings of an embedded game.
        num_games: the number of envs.
        seed: for `varied_starts`.
        device: a GPU, or the CPU.
    """

    def __init__(
        self, config: FootsiesConfig, num_games: int, seed: Seed, device: torch.device
    ) -> None:
        super().__init__(config.describe(), num_games, device)
        self.config = config
        self.step_rate = FRAME_RATE / config.frame_skip
        self._serializer = StateSerializer(num_games, (self.spec.rules_version, self.spec.settings))
        self._buffers = buffers = self._allocate_buffers()
        self._result = self._allocate_step()
        self._seed(seed)
        self._none_idle = self._allocate_zeros(torch.bool, num_games)
        actions = self._allocate_zeros(torch.int64, 1, len(SEAT_NAMES))
        self._step_kernel = DeviceKernel(step_envs, num_games, (actions, self._none_idle), buffers)
        self._reset_kernel = DeviceKernel(reset_envs, num_games, (self._none_idle,), buffers)

    def get_state_tensors(self) -> list[torch.Tensor]:
        buffers = self._buffers
        outputs: tuple[Any, ...] = (
            buffers.observations,
            buffers.final_observations,
            *buffers.outcomes,
        )
        return [*self._get_simulation_tensors(), *outputs]

    def get_state(self) -> dict[str, np.ndarray]:
        if not self._started:
            raise ResetNeededError("No episode is running: call reset() before get_state().")
        tensors = [tensor.cpu() for tensor in self._get_simulation_tensors()]
        self.check_actions()  # after the copies, which wait for the steps that are enqueued
        return self._serializer.save(_view_as_host_state(tensors))

    def set_state(self, state: Mapping[str, np.ndarray]) -> Step:
        targets = self._get_simulation_tensors()
        sources = [torch.empty_like(tensor, device="cpu") for tensor in targets]
        self._serializer.restore(state, _view_as_host_state(sources))
        for target, source in zip(targets, sources, strict=True):
            target.copy_(source)
        self._started = True
        return self._reset(self._none_idle, None)

    def draw(self, game: int = 0) -> PaletteImage:
        if not self._started:
            raise ResetNeededError("No episode is running: call reset() before draw().")
        step: Any = self._result
        game = self._validate_env_index(game)
        observations = step.final_observations if step.game_over[game] else step.observations
        return draw_scene(decode_fighters(observations[game].cpu().numpy()), Scoreboard())

    def __reduce__(self) -> tuple[Any, ...]:
        # Rebuilt, because the kernels hold the addresses of this object's tensors.
        arguments = self.config, self.num_games, None, self.device
        return type(self), arguments, self.get_state() if self._started else None

    def __setstate__(self, state: Mapping[str, np.ndarray]) -> None:
        self.set_state(state)

    def _reset(self, games: Any, seed: Seed) -> Step:
        if seed is not None:
            self._seed(seed)
        self._reset_kernel.launch(games)
        return self._result

    def _step(self, actions: Any, idle: Any) -> Step:
        self._step_kernel.launch(actions, self._none_idle if idle is None else idle)
        return self._result

    def _seed(self, seed: Seed) -> None:
        if self.config.varied_starts:  # as in the embedded game, whose saved states must match
            rng_states = create_rng_states(seed, self.num_games).view(np.int64)
            self._buffers.rng_states.tensor.copy_(torch.from_numpy(rng_states))

    def _get_simulation_tensors(self) -> list[torch.Tensor]:
        """Return the tensors of a saved state, in the order that `_view_as_host_state` expects."""
        buffers = self._buffers
        return [buffers.fight_words, buffers.round_words, buffers.queues, buffers.rng_states.tensor]

    def _allocate_buffers(self) -> EnvBuffers:
        zeros, config, env_count = self._allocate_zeros, self.config, self.num_games
        block_count, seats = count_blocks(env_count), (env_count, len(SEAT_NAMES))
        fights, rounds, queues = (
            torch.from_numpy(array).to(self.device).repeat_interleave(block_count, dim=0)
            for array in _view_as_words(*create_initial_state(config, 1))
        )
        rules = torch.from_numpy(pack_rules(config).view(np.uint8)).to(self.device)
        observation_shape = get_observation_size(config.action_slots), len(SEAT_NAMES), env_count
        outcome_tensors: dict[str, Any] = {
            "acting": zeros(torch.bool, *seats).fill_(True),
            "rewards": zeros(torch.float32, *seats),
            "terminated": zeros(torch.bool, *seats),
            "truncated": zeros(torch.bool, *seats),
            "game_over": zeros(torch.bool, env_count),
            "ranks": zeros(torch.int32, *seats),
            "scores": zeros(torch.float32, *seats),
            "events": zeros(torch.int32, *seats, len(EVENTS)),
        }
        return EnvBuffers(
            fights=TensorView(fights, FIGHTS),
            rounds=TensorView(rounds, ROUNDS),
            fight_words=fights,
            round_words=rounds,
            queues=queues,
            rng_states=TensorView(zeros(torch.int64, env_count), RNG_STATE),
            workspaces=TensorView(zeros(torch.uint8, block_count, SCRATCH.itemsize), SCRATCH),
            rules=TensorView(rules, RULES),
            varied_start_probability=zeros(torch.float64, 1).fill_(config.varied_starts or 0),
            observations=zeros(torch.float32, *observation_shape),
            final_observations=zeros(torch.float32, *observation_shape),
            outcomes=StepBuffers(**outcome_tensors),
            invalid_env_index=self._invalid_env_index,
        )

    def _allocate_step(self) -> Step:
        buffers = self._buffers
        fields: dict[str, Any] = buffers.outcomes._asdict()
        fields["events"] = dict(zip(EVENTS, fields["events"].unbind(-1), strict=True))
        fields["observations"] = buffers.observations.permute(2, 1, 0)
        fields["final_observations"] = buffers.final_observations.permute(2, 1, 0)
        fields["aborted"] = self._allocate_zeros(torch.bool, self.num_games)
        return Step(**fields)

    def _allocate_zeros(self, dtype: torch.dtype, *shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=dtype, device=self.device)


def _view_as_words(fights: np.ndarray, rounds: np.ndarray, queues: np.ndarray) -> list[np.ndarray]:
    """View the records as int32 [block, word, lane], since torch has no record dtypes."""
    return [
        *(array.view(np.int32).reshape(len(array), -1, LANES) for array in (fights, rounds)),
        queues,
    ]


def _view_as_host_state(tensors: list[torch.Tensor]) -> dict[str, np.ndarray]:
    """View CPU tensors with the names and dtypes of the embedded game's state arrays."""
    fights, rounds, queues, rng_states = tensors
    return {
        "fights": to_numpy(TensorView(fights, FIGHTS)),
        "rounds": to_numpy(TensorView(rounds, ROUNDS)),
        "queues": to_numpy(queues),
        "rng_states": to_numpy(TensorView(rng_states, RNG_STATE)),
    }
