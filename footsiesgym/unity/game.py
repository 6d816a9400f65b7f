"""Unity players as a `BatchGame`. Each player is one env, with a seat for each of its agents."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from footsiesgym.batch import BatchGame, Seed, Step, rank_by_team
from footsiesgym.errors import InputError
from footsiesgym.unity.config import UnityConfig
from footsiesgym.unity.players import open_bridge
from footsiesgym.unity.scene import ACTIVE, TRUNCATED, UNASSIGNED, BehaviorAgents, Scene
from footsiesgym.unity.spaces import SceneSpaces, SeatRange

MAX_PLAYERS = 256


class UnityBatchGame(BatchGame):
    """A batch of Unity players, which are launched by the first reset.

    A seat's score is its return, and teams are ranked by their mean return.
    """

    def __init__(self, config: UnityConfig, num_games: int, seed: Seed = None) -> None:
        if num_games > (1 if config.editor else MAX_PLAYERS):
            raise InputError(
                f"Each env is a Unity process, so the limit is {MAX_PLAYERS} envs, or 1 in the "
                f"Editor, not {num_games}. Lower algorithm.games, or use experiment=unity_editor."
            )
        super().__init__(config.describe(), num_games)
        self._config, self._spaces = config, SceneSpaces(config.layout)
        self._rng = np.random.default_rng(seed)
        self._scenes: dict[int, Scene] = {}  # by env index
        self._result = Step.allocate(self.spec, num_games, {}, sum(self._spaces.branch_sizes))
        self._is_seat_done = np.zeros(self._result.acting.shape, bool)
        offsets = itertools.accumulate((b.agents for b in config.layout), initial=0)
        self._seat_slices = [slice(*pair) for pair in itertools.pairwise(offsets)]

    def close(self) -> None:
        self._started = False
        while self._scenes:
            self._scenes.popitem()[1].bridge.close()

    def _reset(self, games: np.ndarray, seed: Seed) -> Step:
        """Relaunch the players if there is a `seed`, because Unity accepts one only at startup."""
        self._result.clear_outcomes()
        env_indices = np.flatnonzero(games).tolist()
        with self._close_on_failure():
            if seed is not None:
                self._rng = np.random.default_rng(seed)
            for env_index in env_indices:
                if env_index not in self._scenes or (seed is not None and not self._config.editor):
                    self._launch_player(env_index)
            for env_index in env_indices:
                self._send_reset(env_index)
            self._run_until_decision(env_indices)
        return self._result

    def _step(self, actions: np.ndarray, idle: np.ndarray | None) -> Step:
        actions = actions.reshape(*actions.shape[:2], -1)
        acting = self._result.acting if idle is None else self._result.acting & ~idle[:, None]
        self._check_actions(actions[acting], acting)
        self._result.clear_outcomes()
        env_indices = [i for i in range(self.num_games) if idle is None or not idle[i]]
        with self._close_on_failure():
            for env_index in env_indices:
                for agents, seats in self._iterate_behaviors(env_index):
                    self._spaces.write_actions(actions[seats], agents)
                self._scenes[env_index].send_step()
            self._run_until_decision(env_indices)
        return self._result

    @contextlib.contextmanager
    def _close_on_failure(self) -> Iterator[None]:
        """Close all players after an exception, which leaves their messages out of sequence."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def _launch_player(self, env_index: int) -> None:
        config = self._config
        if env_index in self._scenes:
            self._scenes.pop(env_index).bridge.close()
        bridge = open_bridge(config, config.layout, int(self._rng.integers(2**31)))
        self._scenes[env_index] = Scene(bridge, config.layout, config.max_steps)

    def _check_actions(self, actions: np.ndarray, acting: np.ndarray) -> None:
        if (masks := self._result.masks) is None:
            if not np.isfinite(actions).all():
                raise InputError("Actions must be finite numbers.")
            return
        if np.count_nonzero((actions < 0) | (actions >= self._spaces.branch_sizes)):
            raise InputError(f"An action is outside the space {self.spec.action_space}.")
        mask_indices = actions + self._spaces.branch_offsets
        if not masks[acting][np.arange(len(actions))[:, None], mask_indices].all():
            raise InputError("An action is not legal now. See the masks.")

    def _run_until_decision(self, env_indices: list[int]) -> None:
        """Receive from envs that have been sent a command, until a seat is acting in each.

        The other players keep running while this waits for one.
        """
        while env_indices:
            env_indices = [i for i in env_indices if not self._receive_step(i)]

    def _receive_step(self, env_index: int) -> bool:
        """Process one report, and return whether a seat is acting. If none is, send a command."""
        scene, step = self._scenes[env_index], self._result
        scene.receive()
        for agents, seats in self._iterate_behaviors(env_index):
            step.rewards[seats] += agents.rewards
            agents.rewards[:] = 0
            self._write_done_seats(agents, seats, scene.is_done)
        if scene.is_done:
            self._write_outcome(env_index)
            self._send_reset(env_index)
        elif not scene.has_acting_seat:
            scene.send_step()
        else:
            self._write_observations(env_index)
        return scene.has_acting_seat

    def _write_done_seats(self, agents: BehaviorAgents, seats: SeatRange, all_done: bool) -> None:
        """Flag the seats that have just finished. An unassigned seat finishes with the episode."""
        newly_done = ((agents.status > ACTIVE) | all_done) & ~self._is_seat_done[seats]
        if np.count_nonzero(newly_done):
            self._is_seat_done[seats] |= newly_done
            self._result.truncated[seats] |= newly_done & (agents.status == TRUNCATED)
            self._result.terminated[seats] |= newly_done & (agents.status != TRUNCATED)
            self._spaces.write_observations(agents, self._result.final_observations, seats)

    def _write_observations(self, env_index: int) -> None:
        step = self._result
        for agents, seats in self._iterate_behaviors(env_index):
            step.acting[seats] = agents.acting
            self._spaces.write_observations(agents, step.observations, seats)
            if step.masks is not None:
                self._spaces.write_masks(agents, step.masks[seats])

    def _write_outcome(self, env_index: int) -> None:
        """Score and rank the seats. Unassigned ones, as with fewer arenas, get the team mean."""
        all_agents, teams = self._scenes[env_index].agents.values(), np.array(self.spec.teams)
        returns = np.concatenate([agents.returns for agents in all_agents])
        is_assigned = np.concatenate([agents.status != UNASSIGNED for agents in all_agents])
        team_means = np.bincount(teams, returns) / np.bincount(teams, is_assigned).clip(1)
        self._result.game_over[env_index] = True
        self._result.scores[env_index] = np.where(is_assigned, returns, team_means[teams])
        self._result.ranks[env_index] = rank_by_team(teams, team_means)

    def _send_reset(self, env_index: int) -> None:
        self._is_seat_done[env_index] = False
        self._scenes[env_index].send_reset()

    def _iterate_behaviors(self, env_index: int) -> Iterator[tuple[BehaviorAgents, SeatRange]]:
        all_agents = self._scenes[env_index].agents.values()
        for agents, seat_slice in zip(all_agents, self._seat_slices, strict=True):
            yield agents, (env_index, seat_slice)
