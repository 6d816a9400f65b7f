"""Matchmaking for a `DeviceGame`: fixed tables on the device, which the host rewrites in place."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from components.league.matchmaking import MATCHUP_TIMEOUT_STEPS, Matchup, MatchupKey
from footsiesgym.batch import GameSpec
from footsiesgym.device.players import DevicePlayer
from footsiesgym.registry import find_game
from models.agent import Agent, NetworkAgent
from models.networks import ActorCritic
from models.policy import PolicyState, create_policy_state
from models.tensors import to_tensors

MAX_MATCHUPS = 256  # current and stale ones. A league of 32 exploiters has under 80 at a time.
MAX_STALE_NETWORKS = 2  # lower than on the host, since each network here runs on every env


@dataclasses.dataclass
class OpponentSlot:
    """An opponent that acts in every env. Its actions are used where it is assigned."""

    kind: str  # agents of one kind can replace each other by a copy of their weights
    identity: str
    player: ActorCritic | DevicePlayer
    state: PolicyState


class DeviceMatchmaker:
    """Samples a matchup and a seat for each episode, as `Matchmaker` does on the host.

    An env has two *sides*: side 0 is the matchup's learning policy, and side 1 is its opponent.
    Players are numbered: the learning policies, then `slots`.

    Attributes:
        matchups: by table index. One that is stale has probability 0.
        thresholds: float32 [table index], the cumulative probabilities.
        players: int64 [side, table index].
        matchup_indices: int64 [env].
        is_swapped: bool [env], True where side 0 has the second seat.
    """

    def __init__(
        self, spec: GameSpec, env_count: int, policy_ids: Sequence[str], network: ActorCritic
    ) -> None:
        self._spec, self._env_count, self._policy_ids = spec, env_count, list(policy_ids)
        self._device = device = network.device
        self._precision: Any = "bf16" if network.use_bf16 else "fp32"
        self.slots: list[OpponentSlot] = []
        self.matchups: list[Matchup] = []
        self.thresholds = torch.zeros(MAX_MATCHUPS, device=device)
        self.players = torch.zeros(2, MAX_MATCHUPS, dtype=torch.int64, device=device)
        self.matchup_indices = torch.zeros(env_count, dtype=torch.int64, device=device)
        self.is_swapped = torch.zeros(env_count, dtype=torch.bool, device=device)
        self.is_in_use = np.zeros(MAX_MATCHUPS, bool)  # by any env, as of the last rollout

    def set_matchups(self, matchups: Sequence[Matchup]) -> None:
        """Use `matchups` for later episodes. Running ones keep their opponents and weights."""
        table = {
            _get_table_key(matchup): (index, matchup._replace(probability=0))
            for index, matchup in enumerate(self.matchups)
            if self.is_in_use[index]
        }
        free_indices = iter(np.flatnonzero(~self.is_in_use).tolist())
        for matchup in matchups:
            key = _get_table_key(matchup)
            index, old = table.get(key) or (next(free_indices), matchup._replace(probability=0))
            table[key] = index, matchup._replace(probability=old.probability + matchup.probability)
        by_index = dict(table.values())
        unused = Matchup(MatchupKey(self._policy_ids[0]), None, 0)
        self.matchups = [by_index.get(index, unused) for index in range(max(by_index) + 1)]
        self._write_tables(self._load_opponents())

    def needs_matchups(self, elapsed_steps: int) -> bool:
        """Return whether to request new matchups, `elapsed_steps` after `set_matchups`."""
        stale_networks = {
            matchup.opponent.identity
            for matchup, is_in_use in zip(self.matchups, self.is_in_use, strict=False)
            if is_in_use and not matchup.probability and isinstance(matchup.opponent, NetworkAgent)
        }
        return len(stale_networks) <= MAX_STALE_NETWORKS * (elapsed_steps >= MATCHUP_TIMEOUT_STEPS)

    def assign_envs(self, is_selected: Tensor, uniforms: Tensor) -> None:
        """Sample the envs where `is_selected`, bool [env], from `uniforms` [2, env] in [0, 1)."""
        indices = torch.searchsorted(self.thresholds, uniforms[0], right=True)
        self.matchup_indices.copy_(indices.where(is_selected, self.matchup_indices))
        self.is_swapped.copy_((uniforms[1] < 0.5).where(is_selected, self.is_swapped))

    def get_state_tensors(self) -> list[Tensor]:
        """Return the tensors that a rollout changes."""
        tensors = [self.matchup_indices, self.is_swapped]
        for slot in self.slots:
            tensors += slot.state.values()
            tensors += (
                slot.player.get_state_tensors() if isinstance(slot.player, DevicePlayer) else []
            )
        return tensors

    def _load_opponents(self) -> dict[str, int]:
        """Give each opponent in the table a slot, and return its player index by its identity."""
        agents = {m.opponent.identity: m.opponent for m in self.matchups if m.opponent is not None}
        for identity, agent in agents.items():
            if any(slot.identity == identity for slot in self.slots):
                continue
            kind = repr(agent.network.architecture) if isinstance(agent, NetworkAgent) else identity
            free = (
                slot for slot in self.slots if slot.kind == kind and slot.identity not in agents
            )
            if (slot := next(free, None)) is None:
                self.slots.append(self._create_slot(kind, agent))
            else:
                assert isinstance(agent, NetworkAgent)
                assert isinstance(slot.player, ActorCritic)
                slot.player.import_weights(agent.weights)
                slot.identity = identity
        return {slot.identity: i for i, slot in enumerate(self.slots, len(self._policy_ids))}

    def _create_slot(self, kind: str, agent: Agent) -> OpponentSlot:
        if not isinstance(agent, NetworkAgent):
            build_player = find_game(self._spec.name).device_opponents[agent.name]
            player = build_player(self._spec, self._env_count, self._device)
            return OpponentSlot(kind, agent.identity, player, {})
        network = copy.deepcopy(agent.network).set_device_and_precision(
            self._device, self._precision
        )
        state = create_policy_state(network, self._env_count)
        return OpponentSlot(kind, agent.identity, network, state)

    def _write_tables(self, player_indices: dict[str, int]) -> None:
        probabilities = np.zeros(MAX_MATCHUPS, np.float32)
        players = np.zeros((2, MAX_MATCHUPS), np.int64)
        for index, (key, opponent, probability) in enumerate(self.matchups):
            probabilities[index], players[0, index] = (
                probability,
                self._policy_ids.index(key.policy_id),
            )
            players[1, index] = 0 if opponent is None else player_indices[opponent.identity]
        thresholds = probabilities.cumsum()
        thresholds[probabilities.nonzero()[0][-1] :] = np.inf  # whatever the sum was rounded to
        new_tables = to_tensors([thresholds, players], self._device)
        for table, values in zip((self.thresholds, self.players), new_tables, strict=True):
            table.copy_(values)


def _get_table_key(matchup: Matchup) -> tuple[MatchupKey, str | None]:
    return matchup.key, None if matchup.opponent is None else matchup.opponent.identity
