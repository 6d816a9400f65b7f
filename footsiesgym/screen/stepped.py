"""A live match of any game with Discrete or MultiDiscrete actions."""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from footsiesgym.batch import GameSpec
from footsiesgym.driver import take_rows
from footsiesgym.errors import InputError
from footsiesgym.players import Player, get_branch_sizes
from footsiesgym.registry import describe_game, make_host_batch
from footsiesgym.screen.live import Controller, InputSource, LiveMatch
from footsiesgym.utils.validation import SeedInteger

AWAITING_INPUT = -1  # a human's input while the game waits for them; never stored in a replay
OPENING_SECONDS, CLOSING_SECONDS = 1, 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class SteppedRules:
    """Holds the values that determine a `SteppedMatch`, apart from its inputs."""

    seed: SeedInteger
    game: dict[str, Any]  # the game's config


class SteppedMatch(LiveMatch):
    """Plays one episode. An input is an action, flattened to one integer if it is MultiDiscrete."""

    game_name: ClassVar[str]
    rules_class = SteppedRules

    def __init__(
        self, rules: SteppedRules, names: Sequence[str], server_config: dict[str, Any]
    ) -> None:
        if server_config:
            raise InputError(f"{self.game_name} has no game server. Leave out --port.")
        super().__init__(rules, names, server_config)
        self.game: Any = make_host_batch(self.game_name, 1, rules.seed, **rules.game)
        self.latest = self.game.reset()
        self._opening_frames_left = round(OPENING_SECONDS * self.frame_rate)
        self.frames_since_end = 0
        self.frames_since_step = self.frames_per_step
        self._branch_sizes = get_branch_sizes(self.game.spec.action_space)

    @classmethod
    def create_rules(cls, spec: GameSpec, seed: int, options: Mapping[str, Any]) -> dict[str, Any]:
        for option in options:
            raise InputError(
                f"A match of {spec.name} is one episode. Leave out --{option.replace('_', '-')}."
            )
        return {"seed": seed, "game": dict(spec.settings)}

    @classmethod
    def count_seats(cls, rules: SteppedRules) -> int:
        return len(describe_game(cls.game_name, **rules.game).seats)

    @property
    def is_decided(self) -> bool:
        """Return whether the episode has ended."""
        return bool(self.latest.game_over[0])

    def play_frame(self, source: InputSource) -> None:
        self.frames_since_step += 1
        if self.frames_since_step < self.frames_per_step:
            return
        if self._opening_frames_left:
            self._opening_frames_left -= 1
        elif self.is_decided:
            self.frames_since_end += 1
            self.is_over = self.frames_since_end >= CLOSING_SECONDS * self.frame_rate
        elif (inputs := self.read_inputs(source)) is not None:
            if AWAITING_INPUT in inputs:
                self.inputs.pop()
            else:
                actions = np.transpose(np.unravel_index(inputs, self._branch_sizes))
                shape = self.game.spec.action_space.shape
                self.latest = self.game.step(actions.reshape(1, len(inputs), *shape))
                self.frames_since_step = 0

    def encode_action(self, action: Any) -> int:
        """Flatten `action` to an input, with its branches as mixed-radix digits."""
        return int(np.ravel_multi_index(tuple(np.ravel(action)), self._branch_sizes))

    def create_controller(self, seat: int, player: Player, spec: GameSpec) -> Controller:
        player.check_game(self.game.spec)
        rows, episode_starts = np.array([seat]), np.ones(1, bool)

        def choose_input() -> int:
            step = self.latest
            if not step.acting[0, seat]:
                return 0
            mask = None if step.masks is None else take_rows(step.masks, rows)
            (action,) = player.act(take_rows(step.observations, rows), episode_starts, mask)
            episode_starts[0] = False
            return self.encode_action(action)

        return choose_input

    def format_summary(self) -> str:
        scores = ", ".join(f"{n} {s}" for n, s in zip(self.names, self._get_scores(), strict=True))
        return scores + self._format_result()

    def get_winners(self) -> list[str]:
        """Return the names ranked first: several in a draw, and none before the episode ends."""
        ranks = self.latest.ranks[0] if self.is_decided else ()
        return [name for name, rank in zip(self.names, ranks, strict=False) if rank == 0]

    @abstractmethod
    def _get_scores(self) -> list[int]:
        """Return each seat's current score."""

    def _format_result(self) -> str:
        if not (winners := self.get_winners()):
            return " (unfinished)"
        if len(self.names) == 1:
            return ""
        return ": a draw" if len(winners) > 1 else f": {winners[0]} wins"
