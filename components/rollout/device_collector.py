"""Collects rollouts from a two-seat `DeviceGame`, with static shapes and no host synchronization.

Each player acts on a fixed set of rows, and a mask selects the actions that are used. Rows are
ordered [side, env], with the sides of `DeviceMatchmaker`, so a policy that only ever plays side 0
has half as many.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from components.config.algorithm import OptimizationConfig
from components.cuda_graphs import Compiler, compute_relative_error
from components.league.matchmaking import Matchup, MatchupKey
from components.results import OutcomeCounts
from components.rollout.buffer import EPISODE_END, RolloutFragment, allocate_policy_columns
from components.rollout.device_matchmaker import MAX_MATCHUPS, DeviceMatchmaker
from components.rollout.episode_statistics import (
    EPISODE_KEYS,
    OUTCOME_COUNT,
    STEP_FIELDS,
    Counts,
    compute_episode_statistics,
    summarize_episodes,
)
from footsiesgym.device.game import DeviceGame
from footsiesgym.device.players import DevicePlayer
from models.networks import ActorCritic
from models.policy import (
    PolicyState,
    compute_outputs,
    create_policy_state,
    reset_policy_state,
    sample_actions,
)
from models.tensors import Columns

# Compiled code rounds differently, which changes an action now and then, and so that env's future.
MIN_MATCHING_ACTION_FRACTION = 0.9
MAX_RELATIVE_ERROR = 0.05


class DevicePolicy:
    """A learning policy, with its policy state and its rollout buffer."""

    def __init__(
        self, network: ActorCritic, side_count: int, game: DeviceGame, step_count: int
    ) -> None:
        self.network, self.sides = network, slice(side_count)
        row_count, device = side_count * game.num_games, game.device
        size = step_count * row_count
        self.state = create_policy_state(network, row_count)
        columns = allocate_policy_columns(network, game.spec.action_space, size)
        dtypes = {
            "rewards": torch.float32,
            "bootstrap_values": torch.float32,
            "loss_mask": torch.bool,
        }
        dtypes |= {"next_indices": torch.int64, "episode_starts": torch.bool}
        columns |= {key: torch.zeros(size, dtype=dtypes[key], device=device) for key in dtypes}
        initial_state = torch.zeros(row_count, network.state_size, device=device)
        self.fragment = RolloutFragment(columns, initial_state, step_count * game.num_games)
        self.grids = {  # [time, side, env, ...]
            key: column.unflatten(0, (step_count, side_count, -1))
            for key, column in columns.items()
        }


class DeviceRolloutCollector:
    """A `GraphTarget` that fills one fragment for each learning policy.

    Args:
        game: the envs. Both seats must act at every step.
        networks: by policy id, the focal policy's first, on the game's device.
        config: provides the rollout length and the penalties.
        has_self_play: whether the focal policy ever plays side 1.

    Attributes:
        summary: float64 [matchup, statistic + 1]: the sums of `compute_episode_statistics` over the
            last rollout, then 1 if an env has the matchup now.
    """

    def __init__(
        self,
        game: DeviceGame,
        networks: Mapping[str, ActorCritic],
        config: OptimizationConfig,
        has_self_play: bool,
    ) -> None:
        self._game, self._config = game, config
        self._step: Any = game.reset()  # its fields are tensors
        self.policies = [
            DevicePolicy(network, 2 if has_self_play and index == 0 else 1, game, config.steps)
            for index, network in enumerate(networks.values())
        ]
        env_count, device = game.num_games, game.device
        self.matchmaker = DeviceMatchmaker(
            game.spec, env_count, list(networks), self.policies[0].network
        )
        self._episode_lengths = torch.zeros(env_count, dtype=torch.int64, device=device)
        self._env_indices = torch.arange(env_count, device=device)
        self._is_side_one = torch.arange(2, device=device).bool().unsqueeze(1)
        # [time, ...]: the actions and players by side, and how each step's return continues.
        self._actions, self._players = self._env_indices.new_zeros(2, config.steps, 2, env_count)
        self._rewards = torch.zeros(config.steps, 2, env_count, device=device)
        self._episode_starts, self._episode_ends, self._needs_bootstrap = torch.zeros(
            3, config.steps, env_count, dtype=torch.bool, device=device
        )
        # An env whose episode goes on adds to a row of its own, so that atomic additions to the
        # matchups' rows seldom collide.
        statistic_count = OUTCOME_COUNT + len(EPISODE_KEYS) + len(self._step.events)
        self._totals = torch.zeros(
            MAX_MATCHUPS + env_count, statistic_count, device=device
        ).double()
        self.summary = self._totals.new_zeros(MAX_MATCHUPS, statistic_count + 1)

    def reset(self, matchups: Sequence[Matchup], seed: np.random.SeedSequence) -> None:
        """Restart every env, with new opponent slots. Matchups are drawn by torch's generator."""
        self._game.reset(seed=seed)
        self._episode_lengths.zero_()
        self.matchmaker.is_in_use[:] = False
        self.matchmaker.slots.clear()
        self.matchmaker.set_matchups(matchups)
        self.matchmaker.assign_envs(self._episode_lengths == 0, self._draw_uniforms(2))

    @torch.no_grad()
    def run(self, compiler: Compiler) -> None:
        """Collect one rollout."""
        self._totals.zero_()
        for policy in self.policies:
            if "state_in" in policy.state:
                policy.fragment.initial_state.copy_(policy.state["state_in"])
        for time in range(self._config.steps):
            self._collect_step(time, compiler)
        for player_index, policy in enumerate(self.policies):
            self._complete_fragment(player_index, policy)
        self.summary[:, :-1] = self._totals[:MAX_MATCHUPS]
        self.summary[:, -1].zero_().index_fill_(0, self.matchmaker.matchup_indices, 1)

    def read_summary(self, summary: np.ndarray) -> tuple[Counts, dict[MatchupKey, OutcomeCounts]]:
        """Take a host copy of `summary`, and return the counts and outcomes of `RolloutMetrics`."""
        self._game.check_actions()
        matchups, self.matchmaker.is_in_use = self.matchmaker.matchups, summary[:, -1] > 0
        return summarize_episodes(matchups, summary[: len(matchups), :-1], self._step.events)

    def get_state_tensors(self) -> list[Tensor]:
        states = [tensor for policy in self.policies for tensor in policy.state.values()]
        matchmaking = self.matchmaker.get_state_tensors()
        return [*self._game.get_state_tensors(), *matchmaking, *states, self._episode_lengths]

    def get_outputs(self) -> dict[str, Tensor]:
        outputs = {"played_actions": self._actions.clone()}
        for index, policy in enumerate(self.policies):
            grids = policy.grids | {"obs": policy.grids["obs"].sum(-1, dtype=torch.float32)}
            # An action that was not played can differ without consequence.
            is_played = grids["loss_mask"]
            outputs |= {f"{key} of policy {index}": grid * is_played for key, grid in grids.items()}
        return outputs

    def find_mismatch(self, expected: dict[str, Tensor], actual: dict[str, Tensor]) -> str | None:
        """Compare each env up to the first step at which its actions differ."""
        is_equal = (expected["played_actions"] == actual["played_actions"]).all(1, keepdim=True)
        has_equal_history = is_equal.cumprod(0).bool()  # [time, 1, env]
        first_difference_count = (~has_equal_history[-1]).sum()
        compared_count = has_equal_history.sum() + first_difference_count
        if (fraction := 1 - first_difference_count / compared_count) < MIN_MATCHING_ACTION_FRACTION:
            return f"only {fraction:.0%} of its actions match the eager ones"
        for key in expected:
            pair: Any = (part[key].where(has_equal_history, 0) for part in (expected, actual))
            if (error := compute_relative_error(*pair)) > MAX_RELATIVE_ERROR:
                return f"{key} differs from the eager result by {error:.0%}"
        return None

    def _collect_step(self, time: int, compiler: Compiler) -> None:
        step, matchmaker = self._step, self.matchmaker
        players = torch.index_select(
            matchmaker.players, 1, matchmaker.matchup_indices, out=self._players[time]
        )
        is_second_seat = matchmaker.is_swapped ^ self._is_side_one  # [side, env]
        episode_starts = torch.eq(self._episode_lengths, 0, out=self._episode_starts[time])
        actions = self._actions[time]

        def act(network: ActorCritic, state: PolicyState, sides: slice) -> Columns:
            seats = is_second_seat[sides]
            inputs = step.observations, seats, episode_starts, self._draw_uniforms(len(seats))
            return compiler(_sample_side_actions)(network, state, *inputs)

        def use_actions(player_index: int, sides: slice, proposed: Tensor) -> None:
            torch.where(
                players[sides] == player_index, proposed, actions[sides], out=actions[sides]
            )

        for player_index, policy in enumerate(self.policies):
            columns = act(policy.network, policy.state, policy.sides)
            for key, column in columns.items():
                policy.grids[key][time].copy_(column)
            use_actions(player_index, policy.sides, columns["actions"])
        for player_index, slot in enumerate(matchmaker.slots, len(self.policies)):
            if isinstance(slot.player, DevicePlayer):
                observations = compiler(_select_seats)(step.observations, is_second_seat[1])
                proposed = slot.player.act(observations, episode_starts)
            else:
                proposed = act(slot.player, slot.state, slice(1, 2))["actions"]
            use_actions(player_index, slice(1, 2), proposed)
        self._game.step(_select_seats(actions.T, is_second_seat).T)

        is_last = time == self._config.steps - 1
        for policy in self.policies if is_last or not self._config.timeout_cost else ():
            observations = step.final_observations
            if is_last:
                observations = observations.where(step.game_over[:, None, None], step.observations)
            seats = is_second_seat[policy.sides]
            values = compiler(_compute_side_values)(
                policy.network, policy.state, observations, seats
            )
            policy.grids["bootstrap_values"][time].copy_(values)
        fields = {key: getattr(step, key) for key in (*STEP_FIELDS, "rewards", "game_over")}
        results = compiler(self._finish_step)(
            fields, is_second_seat, players, self._draw_uniforms(2)
        )
        for record, result in zip(
            (self._rewards, self._episode_ends, self._needs_bootstrap), results, strict=True
        ):
            record[time].copy_(result)

    def _finish_step(
        self, step: Columns, is_second_seat: Tensor, players: Tensor, uniforms: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Count the episodes that ended, and assign their envs again.

        Returns:
            The rewards [side, env], and bool [env]: whether the episode ended, and whether it was
            truncated in a way that bootstraps.
        """
        config, matchmaker, ended = self._config, self.matchmaker, step["game_over"]
        timed_out = (step["truncated"] & ~step["terminated"])[:, 0]
        rewards = _select_seats(step["rewards"], is_second_seat) - config.step_cost
        lengths = self._episode_lengths + 1
        is_mirror = players[0] == players[1]
        policy_seats = (is_second_seat.flip(0) | is_mirror).T
        statistics = compute_episode_statistics(step, lengths, policy_seats)
        rows = matchmaker.matchup_indices.where(ended, MAX_MATCHUPS + self._env_indices)
        self._totals.index_add_(0, rows, statistics)
        self._episode_lengths.copy_(lengths * ~ended)
        matchmaker.assign_envs(ended, uniforms)
        needs_bootstrap = timed_out & (config.timeout_cost == 0)
        return rewards - config.timeout_cost * timed_out, ended, needs_bootstrap

    def _complete_fragment(self, player_index: int, policy: DevicePolicy) -> None:
        grids, ends = policy.grids, self._episode_ends.unsqueeze(1)
        grids["rewards"].copy_(self._rewards[:, policy.sides])
        grids["episode_starts"].copy_(self._episode_starts.unsqueeze(1))
        torch.eq(self._players[:, policy.sides], player_index, out=grids["loss_mask"])
        links, row_count = (
            policy.fragment.columns["next_indices"],
            len(policy.fragment.initial_state),
        )
        torch.arange(row_count, row_count + len(links), out=links)
        grids["next_indices"].masked_fill_(ends, EPISODE_END)[-1].fill_(EPISODE_END)
        needs_bootstrap = self._needs_bootstrap.unsqueeze(1).clone()
        needs_bootstrap[-1] |= ~ends[-1]
        grids["bootstrap_values"].masked_fill_(~needs_bootstrap, 0)

    def _draw_uniforms(self, count: int) -> Tensor:
        return torch.rand(count, self._game.num_games, device=self._game.device)


def _select_seats(by_seat: Tensor, is_second_seat: Tensor) -> Tensor:
    """Gather `by_seat` [env, 2, ...] by `is_second_seat`, bool [..., env]."""
    condition = is_second_seat.view(*is_second_seat.shape, *[1] * (by_seat.ndim - 2))
    return torch.where(condition, by_seat[:, 1], by_seat[:, 0])


def _sample_side_actions(
    network: ActorCritic,
    state: PolicyState,
    observations: Tensor,
    is_second_seat: Tensor,
    episode_starts: Tensor,
    uniforms: Tensor,
) -> Columns:
    """Advance `state` in place, and return the columns to record, [side, env, ...]."""
    grid_shape = is_second_seat.shape
    columns, next_state = sample_actions(
        [(network, is_second_seat.numel())],
        _select_seats(observations, is_second_seat).flatten(0, 1),
        reset_policy_state(state, episode_starts.expand(grid_shape).flatten()),
        uniforms.view(1, -1),
    )
    for key, tensor in state.items():
        tensor.copy_(next_state[key])
    keys = "obs", "actions", "action_logp", "vf_preds"
    return {key: columns[key].unflatten(0, grid_shape) for key in keys}


def _compute_side_values(
    network: ActorCritic, state: PolicyState, observations: Tensor, is_second_seat: Tensor
) -> Tensor:
    inputs = _select_seats(observations, is_second_seat).flatten(0, 1)
    values = compute_outputs([(network, inputs.shape[0])], inputs, state)["vf_preds"]
    return values.view(is_second_seat.shape)
