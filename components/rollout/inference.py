"""Batched inference for all networks that play in a game on the host.

A step has one transfer to the device and one back. Networks of one architecture share the
preprocessing and the sampling, whose cost is mostly a fixed one for each call.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from components.rollout.buffer import RolloutBuffer
from footsiesgym.batch import Step
from footsiesgym.driver import take_rows
from models.networks import ActorCritic
from models.policy import PolicyStateStore, compute_outputs, sample_actions
from models.tensors import Columns, to_tensors


@dataclasses.dataclass(frozen=True, eq=False)
class RolloutPolicy:
    """A network that plays in rollouts."""

    network: ActorCritic
    states: PolicyStateStore  # shared by all policies that can be batched with this one
    buffer: RolloutBuffer | None = None  # None for a frozen opponent


Turn = tuple[RolloutPolicy, np.ndarray]  # with its rows: env_index × seat_count + seat


class BatchedInference:
    """Samples the actions of `RolloutPolicy`s, and records them in their buffers."""

    def __init__(
        self, device: torch.device, row_count: int, seed: np.random.SeedSequence, thread_count: int
    ) -> None:
        self._device, self._row_count, self._thread_count = device, row_count, thread_count
        self._rng = np.random.default_rng(seed)
        self._stores: dict[str, PolicyStateStore] = {}
        self._truncated_policies: list[RolloutPolicy] = []
        self._truncations: list[Columns] = []

    def create_policy(
        self, network: ActorCritic, buffer: RolloutBuffer | None = None
    ) -> RolloutPolicy:
        """Return a policy for a network that is on this object's device."""
        if (key := repr((network.architecture, network.use_bf16))) not in self._stores:
            self._stores[key] = PolicyStateStore(network, self._row_count)
        return RolloutPolicy(network, self._stores[key], buffer)

    @torch.inference_mode()
    def act(
        self, turns: Sequence[Turn], step: Step, episode_starts: np.ndarray, actions: np.ndarray
    ) -> None:
        """Write the actions of some rows to `actions` [row, ...].

        Args:
            turns: each policy with the rows in which it acts.
            step: the game's latest.
            episode_starts: bool [env, seat].
        """
        if not turns:
            return
        factory = turns[0][0].network.create_distribution
        groups: dict[PolicyStateStore, list[Turn]] = {}
        for turn in turns:
            groups.setdefault(turn[0].states, []).append(turn)
        arrays = []
        for group in groups.values():
            rows = np.concatenate([rows for _, rows in group])
            inputs = {
                "rows": rows,
                "obs": take_rows(step.observations, rows),
                "episode_starts": episode_starts.take(rows),
                "uniforms": self._rng.random((factory.component_count, len(rows)), np.float32),
            }
            if step.masks is not None:
                inputs["action_mask"] = take_rows(step.masks, rows)
                factory.check_mask(inputs["action_mask"], len(rows))
            arrays.append(inputs)
        pairs = zip(groups.values(), self._transfer(arrays), strict=True)
        sampled = torch.cat([self._sample_group(*pair) for pair in pairs]).numpy(force=True)
        actions[np.concatenate([inputs["rows"] for inputs in arrays])] = factory.clip_actions(
            sampled
        )

    def add_rewards(self, policy: RolloutPolicy, step: Step) -> None:
        """Record a step's rewards. Truncated episodes get their values with the next transfer."""
        assert policy.buffer is not None
        rows, indices = policy.buffer.add_rewards(step)
        if len(rows):
            observations = take_rows(step.final_observations, rows)
            self._truncated_policies.append(policy)
            self._truncations.append({"rows": rows, "indices": indices, "obs": observations})

    def flush(self) -> None:
        """Compute the bootstrap values that are outstanding. Call this at the end of a rollout."""
        if self._truncations:
            self._transfer([])

    def _transfer(self, arrays: list[Columns]) -> list[Columns]:
        """Return `arrays` as tensors, after evaluating the truncations that travel with them."""
        tensors, truncations = to_tensors([arrays, self._truncations], self._device)
        for policy, truncation in zip(self._truncated_policies, truncations, strict=True):
            _write_bootstrap_values(policy, truncation)
        self._truncated_policies, self._truncations = [], []
        return tensors

    def _sample_group(self, turns: Sequence[Turn], inputs: Columns) -> Tensor:
        """Sample and record the actions of policies that share an architecture."""
        states, is_custom = turns[0][0].states, turns[0][0].network.architecture.is_custom
        columns, next_state = sample_actions(
            [(policy.network, len(rows)) for policy, rows in turns],
            inputs["obs"],
            states.read(inputs["rows"], inputs["episode_starts"]),
            inputs["uniforms"],
            inputs.get("action_mask"),
            1 if is_custom else self._thread_count,  # a user's module may not be thread-safe
        )
        states.write(inputs["rows"], next_state)
        start = 0
        for policy, rows in turns:
            if policy.buffer is not None:
                policy.buffer.append(rows, inputs | columns, start)
            start += len(rows)
        return columns["actions"]


@torch.inference_mode()
def _write_bootstrap_values(policy: RolloutPolicy, truncation: dict[str, Any]) -> None:
    assert policy.buffer is not None
    rows = truncation["rows"]
    segments, state = [(policy.network, len(rows))], policy.states.read(rows)
    values = compute_outputs(segments, truncation["obs"], state)["vf_preds"]
    policy.buffer.bootstrap_values.index_copy_(0, truncation["indices"], values)
