"""Small games with known optimal policies, which together use every feature of `BatchGame`."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

from footsiesgym import BatchGame, GameEntry, GameSpec, InputError, Player, Step, register_game
from footsiesgym.players import RandomPlayer

CARD_COUNT = 4


@dataclass(frozen=True)
class QuizConfig:
    """Settings of `Quiz`. `point` is the reward for a correct answer."""

    turns: int = 9
    point: float = 1.0
    abort_every: int = 0  # abort every nth episode, as a server failure would

    def describe(self):
        return GameSpec(
            name="quiz",
            rules_version=1,
            seats=("ann", "bo", "cy"),
            teams=(0, 1, 2),
            observation_space=Dict(card=Discrete(CARD_COUNT), points=Box(0, 100, (1,), np.float32)),
            action_space=Discrete(CARD_COUNT),
            settings={"abort_every": self.abort_every},
            takes_turns=True,
        )


class Quiz(BatchGame):
    """Three seats take turns to name the card that they observe. One wrong answer is masked.

    A correct answer scores a point, whose reward comes a step later, while another seat acts. Two
    wrong answers eliminate a seat. The episode ends after `turns`, or when one seat is left.
    """

    def __init__(self, config, num_games, seed):
        super().__init__(config.describe(), num_games)
        self.config, self.rng, self.episode_count = config, np.random.default_rng(seed), 0
        self.misses, self.points, self.pending_points = np.zeros((3, num_games, 3), np.int32)
        self.turn, self.seat = np.zeros((2, num_games), int)
        events = {"misses": np.zeros((num_games, 3), np.int32)}
        self.result = Step.allocate(self.spec, num_games, events, choices=CARD_COUNT)

    def _reset(self, games, seed):
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.result.clear_outcomes()
        for env_index in np.flatnonzero(games):
            self.reset_env(env_index)
        return self.result

    def _step(self, actions, idle):
        env_indices = np.arange(self.num_games) if idle is None else np.flatnonzero(~idle)
        answers = actions[env_indices, self.seat[env_indices]]
        if not self.result.masks[env_indices, self.seat[env_indices], answers].all():
            raise InputError("An illegal action passed the mask.")
        self.result.clear_outcomes()
        for env_index, answer in zip(env_indices, answers, strict=True):
            self.apply_answer(env_index, answer)
        return self.result

    def apply_answer(self, env_index, answer):
        step, seat = self.result, self.seat[env_index]
        was_active = self.misses[env_index] < 2
        is_correct = answer == step.observations["card"][env_index, seat]
        step.rewards[env_index] = self.config.point * self.pending_points[env_index]
        self.pending_points[env_index] = 0
        self.pending_points[env_index, seat] = is_correct
        self.points[env_index, seat] += is_correct
        self.misses[env_index, seat] += not is_correct
        self.turn[env_index] += 1
        step.final_observations["points"][env_index, :, 0] = self.points[env_index]
        is_active = self.misses[env_index] < 2
        step.terminated[env_index] = was_active & ~is_active
        if is_active.sum() > 1 and self.turn[env_index] < self.config.turns:
            next_seat = next(s % 3 for s in range(seat + 1, seat + 4) if is_active[s % 3])
            self.start_turn(env_index, next_seat)
            return
        self.episode_count += 1
        step.rewards[env_index] += self.config.point * self.pending_points[env_index]
        step.game_over[env_index] = True
        interval = self.config.abort_every
        step.aborted[env_index] = is_aborted = interval and self.episode_count % interval == 0
        (step.truncated if is_aborted else step.terminated)[env_index] |= is_active
        scores = np.zeros(3) if is_aborted else self.points[env_index] - self.misses[env_index]
        step.scores[env_index] = scores
        step.ranks[env_index] = (scores[:, None] < scores).sum(axis=1)
        step.events["misses"][env_index] = self.misses[env_index]
        self.reset_env(env_index)

    def reset_env(self, env_index):
        for array in (self.misses, self.points, self.pending_points, self.turn):
            array[env_index] = 0
        self.start_turn(env_index, 0)

    def start_turn(self, env_index, seat):
        step, card = self.result, self.rng.integers(CARD_COUNT)
        self.seat[env_index] = seat
        step.acting[env_index] = np.arange(3) == seat
        step.observations["card"][env_index] = step.acting[env_index] * card
        step.observations["points"][env_index, :, 0] = self.points[env_index]
        step.masks[env_index] = False
        masked_answer = (card + self.rng.integers(1, CARD_COUNT)) % CARD_COUNT
        step.masks[env_index, seat] = np.arange(CARD_COUNT) != masked_answer


class QuizPlayer(Player):
    """Always answers correctly, or with `is_correct=False` always wrongly."""

    def __init__(self, spec, seed=None, is_correct=True):
        super().__init__(seed)
        self.is_correct = is_correct

    def act(self, observations, first, mask=None, rows=None):
        is_card = observations["card"][:, None] == np.arange(CARD_COUNT)
        return (mask & (is_card == self.is_correct)).argmax(axis=1)


@dataclass(frozen=True)
class AimConfig:
    """Settings of `Aim`. `continuous` selects Box actions instead of MultiDiscrete."""

    continuous: bool = False
    max_reward: float = 1.0
    fail_after: int = -1  # raise after this many steps

    def describe(self):
        return GameSpec(
            name="aim",
            rules_version=1,
            seats=("solo",),
            teams=(0,),
            observation_space=Box(0, 1, (2,), np.float32),
            action_space=Box(0, 1, (2,)) if self.continuous else MultiDiscrete([2, 3]),
            settings={"continuous": self.continuous},
        )


class Aim(BatchGame):
    """One seat, one step: repeat the two observed bits. The reward decreases with the error."""

    def __init__(self, config, num_games, seed):
        super().__init__(config.describe(), num_games)
        self.config, self.rng, self.steps = config, np.random.default_rng(seed), 0
        self.result = Step.allocate(self.spec, num_games, {})

    def _reset(self, games, seed):
        self.result.observations[:] = self.rng.integers(2, size=(self.num_games, 1, 2))
        return self.result

    def _step(self, actions, idle):
        if self.steps == self.config.fail_after:
            raise RuntimeError("The toy game broke.")
        assert all(self.spec.action_space.contains(action) for action in actions[:3, 0])
        self.steps += 1
        error = np.abs(actions - self.result.observations).mean(axis=2)
        self.result.rewards[:] = self.config.max_reward * (1 - error)
        self.result.terminated[:] = self.result.game_over[:] = True
        return self._reset(None, None)


@dataclass(frozen=True)
class RecallConfig:
    """Settings of `Recall`."""

    turns: tuple[int, ...] = (0, 0, 0, 0, 0)  # the seat that acts at each step of an episode
    truncate: bool = False  # whether an episode ends by truncation

    def describe(self):
        seats = max(self.turns) + 1
        return GameSpec(
            name="recall",
            rules_version=1,
            seats=tuple(map(str, range(seats))),
            teams=(0,) * seats,
            observation_space=Box(-1, 1, (2,), np.float32),
            action_space=Discrete(2),
            settings={"turns": self.turns},
            takes_turns=seats > 1,
        )


class Recall(BatchGame):
    """A seat observes a bit on its first turn only, and scores 1 for repeating it on its last."""

    def __init__(self, config, num_games, seed):
        super().__init__(config.describe(), num_games)
        self.config, self.rng = config, np.random.default_rng(seed)
        self.result = Step.allocate(self.spec, num_games, {})

    def _reset(self, games, seed):
        self.step_index, self.bits = 0, self.rng.integers(2, size=self.result.rewards.shape)
        self.points = np.zeros(self.bits.shape)
        return self.write_observations()

    def _step(self, actions, idle):
        step, turns = self.result, self.config.turns
        step.clear_outcomes()
        seat, self.step_index = turns[self.step_index], self.step_index + 1
        if seat not in turns[self.step_index :]:
            step.rewards[:, seat] = self.points[:, seat] = actions[:, seat] == self.bits[:, seat]
        if self.step_index < len(turns):
            return self.write_observations()
        (step.truncated if self.config.truncate else step.terminated)[:] = step.game_over[:] = True
        step.scores[:] = self.points
        return self._reset(None, None)

    def write_observations(self):
        step, turns = self.result, self.config.turns
        seat = turns[self.step_index]
        step.acting[:] = np.arange(step.acting.shape[1]) == seat
        step.observations[..., 0] = (2 * self.bits - 1) * (seat not in turns[: self.step_index])
        step.observations[..., 1] = seat not in turns[self.step_index + 1 :]
        return step


@dataclass(frozen=True)
class HandsConfig:
    """`Hands` has no settings."""

    def describe(self):
        return GameSpec(
            name="hands",
            rules_version=1,
            seats=("left", "right"),
            teams=(0, 1),
            observation_space=Box(1, 1, (1,), np.float32),
            action_space=Discrete(3),
        )


class Hands(BatchGame):
    """Rock (0), paper (1) and scissors (2), in one step."""

    def __init__(self, config, num_games, seed):
        super().__init__(config.describe(), num_games)
        self.result = Step.allocate(self.spec, num_games, {"rocks": np.zeros((num_games, 2), "i4")})
        self.result.observations[:] = 1

    def _reset(self, games, seed):
        return self.result

    def _step(self, actions, idle):
        step = self.result
        step.rewards[:] = step.scores[:] = (actions - actions[:, ::-1] + 1) % 3 - 1
        step.ranks[:], step.events["rocks"][:] = step.rewards < 0, actions == 0
        step.game_over[:] = True if idle is None else ~idle
        step.terminated[:] = step.game_over[:, None]
        return step


class FixedActionPlayer(Player):
    """Always plays `action`."""

    def __init__(self, spec, seed, action):
        super().__init__(seed)
        self.action = action

    def act(self, observations, first, mask=None, rows=None):
        return np.full(len(first), self.action)


def create_wrong_player(spec, seed):
    """Return a `QuizPlayer` that always answers wrongly."""
    return QuizPlayer(spec, seed, is_correct=False)


register_game(
    "quiz",
    GameEntry(
        config=QuizConfig,
        describe=QuizConfig.describe,
        build=Quiz,
        opponents={"random": RandomPlayer, "right": QuizPlayer, "wrong": create_wrong_player},
        held_out=("right",),
    ),
)
register_game(
    "aim",
    GameEntry(
        config=AimConfig, describe=AimConfig.describe, build=Aim, opponents={"random": RandomPlayer}
    ),
)
register_game(
    "hands",
    GameEntry(
        config=HandsConfig,
        describe=HandsConfig.describe,
        build=Hands,
        opponents={
            name: partial(FixedActionPlayer, action=action)
            for action, name in enumerate(["rock", "paper", "scissors"])
        },
    ),
    is_versioned=True,
)
register_game(
    "recall",
    GameEntry(config=RecallConfig, describe=RecallConfig.describe, build=Recall, opponents={}),
)
