"""`PolyterraEnv`: one env with PettingZoo's AEC API and human-readable observations."""

from typing import Any

import numpy as np
from pettingzoo.utils.wrappers import OrderEnforcingWrapper

from footsiesgym.adapters.turns import TurnGameEnv
from footsiesgym.polyterra.config import NAME
from footsiesgym.polyterra.snapshots import get_observation, get_snapshot
from footsiesgym.polyterra.spaces import make_dict_space
from footsiesgym.registry import make_batch
from footsiesgym.screen.render_modes import RenderMode
from footsiesgym.utils.validation import validate_value


class PolyterraEnv(TurnGameEnv):
    """Runs one Polyterra env. docs/polyterra.md explains the arguments and observations."""

    def __init__(
        self,
        num_players: int = 4,
        game_mode: str = "perfection",
        max_turns: int = 30,
        map_size: int = 16,
        render_mode: RenderMode = None,
        use_action_masking: bool = True,
        score_reward: float = 0.0,
        lead_reward: float = 0.0,
    ) -> None:
        self.use_action_masking = validate_value(bool, use_action_masking, "use_action_masking")
        game: Any = make_batch(
            NAME,
            num_players=num_players,
            game_mode=game_mode,
            max_turns=max_turns,
            map_size=map_size,
            score_reward=score_reward,
            lead_reward=lead_reward,
        )
        self._polyterra = game
        super().__init__(game, make_dict_space(game.config), render_mode)

    def observe(self, agent: str) -> dict[str, Any]:
        observation = get_observation(
            self._polyterra.get_last_state(), self.get_seat_index(agent) + 1
        )
        if not self.use_action_masking:
            observation["action_mask"] = np.ones_like(observation["action_mask"])
        return observation

    def get_state_snapshot(self) -> dict[str, Any]:
        """Return the full state, without fog, as JSON-serializable values."""
        return get_snapshot(self._polyterra.get_last_state())

    def _build_info(self, agent: str, was_illegal: bool) -> dict[str, Any]:
        is_acting = agent == self.agent_selection
        dropped_count = self._polyterra.get_last_state()["num_dropped"] if is_acting else 0
        return {"invalid_action": was_illegal, "dropped_actions": int(dropped_count)}


def env(**kwargs: Any) -> OrderEnforcingWrapper:
    """Create a `PolyterraEnv(**kwargs)` wrapped in PettingZoo's `OrderEnforcingWrapper`."""
    return OrderEnforcingWrapper(PolyterraEnv(**kwargs))
