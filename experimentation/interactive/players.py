"""The assignment of agents and humans to the seats of a live match."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from experimentation.interactive.match_viewer import MatchViewer
from footsiesgym.batch import GameSpec
from footsiesgym.registry import get_live_match_class
from footsiesgym.screen.live import InputSource, LiveMatch
from footsiesgym.utils.validation import validate_config

if TYPE_CHECKING:
    from models.agent import Agent


@dataclasses.dataclass(frozen=True)
class PlayerAssignment:
    """Holds each seat's player, and creates their match and its input source."""

    spec: GameSpec
    names: Sequence[str]
    agents: Mapping[int, Agent]  # by seat; the other seats are humans

    def start(
        self, options: dict[str, Any], server_config: dict[str, Any], seed: int = 0
    ) -> LiveMatch:
        """Create a match with the rule `options`. An empty `server_config` plays it in process."""
        match_class = get_live_match_class(self.spec.name)
        values = match_class.create_rules(self.spec, seed, options)
        rules: Any = validate_config(match_class.rules_class, values)
        return match_class(rules, self.names, server_config)

    def create_input_source(
        self, match: LiveMatch, seed: int, viewer: MatchViewer | None = None
    ) -> InputSource:
        """Return the source of all seats' inputs. `viewer` is required if a human plays."""
        seats = range(len(self.names))
        has_one_human = len(self.names) - len(self.agents) == 1
        controllers = []
        for seat in seats:
            if agent := self.agents.get(seat):
                player = agent.fork(seed * len(seats) + seat)
                controllers.append(match.create_controller(seat, player, agent.spec))
            else:
                assert viewer is not None
                key_seats = seats if has_one_human else [seat]  # a single human gets all keys
                controllers.append(viewer.create_human_controller(seat, key_seats))
        return lambda: tuple(controller() for controller in controllers)
