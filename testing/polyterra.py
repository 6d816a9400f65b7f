"""Sets up Polyterra positions, plays actions by their fields, and checks the rules' invariants.

`python -m testing.polyterra` checks 10,000 random episodes.
"""

import itertools

import numpy as np

from footsiesgym import make_batch, make_opponent
from footsiesgym.driver import EnvDriver, take_rows
from footsiesgym.polyterra import tables
from footsiesgym.polyterra.snapshots import get_legal_actions
from footsiesgym.polyterra.state import get_tile_index

CAPITALS = {1: (1, 1), 2: (9, 9), 3: (9, 1), 4: (1, 9)}


class Board:
    """Holds one env of empty fields without fog. Each player has only a capital and 5 stars."""

    def __init__(self, num_players=2, map_size=11, **config):
        self.game = make_batch(
            "polyterra", seed=0, num_players=num_players, map_size=map_size, **config
        )
        self.game.reset()
        self.state = state = self.game.records[0]
        indices = state["tile_indices"][: map_size**2]
        state["tiles"][indices] = 0
        state["tiles"]["terrain"][indices] = tables.FIELD
        state["tiles"]["seen_by"][indices] = 0b11110
        state["current_player"] = state["first_player"] = 1
        state["players"]["techs"] = 0
        for player in range(1, num_players + 1):
            self.add_city(*CAPITALS[player], player, is_capital=True)

    def get_tile(self, x, y):
        """Return the writable TILE record at (x, y)."""
        return self.state["tiles"][get_tile_index.py_func(x, y)]

    def get_player(self, player=1):
        """Return the writable PLAYER record, with its totals up to date."""
        self.refresh()
        return self.state["players"][player]

    def grant_techs(self, *techs, player=1, stars=None):
        """Add the named techs to `player`, and set its stars if `stars` is given."""
        self.get_player(player)["techs"] |= sum(map(tables.get_tech_bit, techs))
        if stars is not None:
            self.get_player(player)["stars"] = stars

    def set_terrain(self, x, y, terrain="field", resource="none"):
        """Set the terrain and the resource at (x, y) by name."""
        self.get_tile(x, y)["terrain"] = tables.TERRAIN_NAMES.index(terrain)
        self.get_tile(x, y)["resource"] = tables.RESOURCE_NAMES.index(resource)

    def add_city(self, x, y, owner, **fields):
        """Add a city that owns the 3×3 tiles around it. `fields` override those of CITY."""
        for key, value in {"level": 1, **fields}.items():
            self.get_tile(x, y)["city"][key] = value
        for dx, dy in np.ndindex(3, 3):
            tile = self.get_tile(x + dx - 1, y + dy - 1)
            tile["owner"], tile["city_index"] = owner, get_tile_index.py_func(x, y)

    def add_unit(self, x, y, kind="warrior", owner=1, **fields):
        """Add a unit that can act. `fields` override those of UNIT."""
        code = tables.UNIT_NAMES.index(kind)
        defaults = {"kind": code, "owner": owner, "health": tables.UNITS[code]["health"]}
        defaults |= dict.fromkeys(("can_move", "can_attack", "is_idle"), True)
        for key, value in (defaults | fields).items():
            self.get_tile(x, y)["unit"][key] = value

    def get_health(self, x, y):
        """Return the health of the unit at (x, y), or 0 if there is none."""
        return self.get_tile(x, y)["unit"]["health"]

    def refresh(self):
        """Recompute the totals, legal actions and observations, and return the Step."""
        return self.game.reset([False])

    def find_actions(self, kind=None, **filters):
        """Return the legal actions of type `kind` (or any) whose keys match `filters`."""
        self.refresh()
        filters |= {"type": kind} if kind else {}
        actions = get_legal_actions(self.state)
        return [action for action in actions if filters.items() <= action.items()]

    def get_move_targets(self, x, y):
        """Return the (x, y) of each tile that the unit at (x, y) can move to."""
        moves = self.find_actions("move", from_x=x, from_y=y)
        return {(move["to_x"], move["to_y"]) for move in moves}

    def play_action(self, kind, **filters):
        """Play the only legal action that matches, and return the Step."""
        (action,) = self.find_actions(kind, **filters)
        return self.play_slot(self.find_actions().index(action))

    def play_slot(self, slot):
        """Play the action in `slot`, and return the Step."""
        return self.game.step(np.full((1, len(self.game.spec.seats)), slot))

    def play_improvement(self, name, x, y):
        """Harvest or build the improvement `name` at (x, y), and return the Step."""
        kind = "harvest" if name.startswith("harvest") else "build"
        code = tables.IMPROVEMENT_NAMES.index(name)
        return self.play_action(kind, x=x, y=y, improvement_type=code)

    def end_all_turns(self):
        """End the turn once for each seat, and return the last Step."""
        for _ in self.game.spec.seats:
            step = self.play_action("end_turn")
        return step


def check_states(states):
    """Assert the invariants that hold for any ENV_STATE [env]."""
    tiles = states["tiles"]
    units, cities, terrain, owners = tiles["unit"], tiles["city"], tiles["terrain"], tiles["owner"]
    envs, indices = np.nonzero(units["kind"])
    live_units = units[envs, indices]
    players = states["players"][envs, live_units["owner"]]
    max_health = tables.UNITS["health"][live_units["kind"]] + 5 * (live_units["kills"] == 3)
    assert ((live_units["health"] > 0) & (live_units["health"] <= max_health)).all()
    assert (terrain[envs, indices] >= tables.FIELD).all()
    assert (players["techs"] & tables.CLIMBING)[terrain[envs, indices] == tables.MOUNTAIN].all()
    assert (players["cities"] > 0).all()
    assert (tiles["seen_by"][envs, indices] >> live_units["owner"] & 1).all()
    home_cities = live_units["home_city"]
    assert ((home_cities == 0) | (owners[envs, home_cities] == live_units["owner"])).all()
    assert len(np.unique((envs * 5 + live_units["owner"]) * 2**32 + live_units["id"])) == len(envs)
    assert np.count_nonzero(units["owner"]) == len(envs)

    envs, indices = np.nonzero(owners)
    assert (cities["level"][envs, city_indices := tiles["city_index"][envs, indices]] > 0).all()
    assert (owners[envs, city_indices] == owners[envs, indices]).all()
    assert (tiles["seen_by"][envs, indices] >> owners[envs, indices] & 1).all()
    assert ((cities["population"] <= cities["level"]) | cities["awaits_reward"]).all()
    assert not (((tiles["building"] > 0) | tiles["is_village"]) & (cities["level"] > 0)).any()
    assert not tiles["seen_by"][terrain == tables.OFF_MAP].any()
    assert (states["players"]["stars"] >= 0).all()
    assert (states["players"]["cities"][np.arange(len(states)), states["current_player"]] > 0).all()
    assert (states["num_actions"] > 0).all()


def play_and_check(episode_count, opponent="random", env_count=64, check_interval=1, **config):
    """Play `episode_count` episodes with assertions, and return the number of env steps.

    Every step's outputs are checked, and the states at every `check_interval`-th step.
    """
    game = make_batch("polyterra", env_count, **config)
    spec, finished_count = game.spec, 0
    driver = EnvDriver(
        game, [make_opponent(opponent, spec, 0)], np.zeros((env_count, len(spec.seats)), int)
    )
    driver.reset(0)
    for step_index in itertools.count():
        step = driver.step()
        (ended,) = (step.terminated | step.truncated).ravel().nonzero()
        (acting,) = step.acting.ravel().nonzero()
        acting_observations = take_rows(step.observations, acting)
        for observations in (acting_observations, take_rows(step.final_observations, ended)):
            for key, space in spec.observation_space.items():
                values = observations[key]
                assert not len(values) or space.contains(values.max(axis=0)), key
                assert not len(values) or space.contains(values.min(axis=0)), key
        assert np.array_equal(
            take_rows(step.masks, acting), acting_observations["slots"][..., 0] > 0
        )
        assert not step.events["illegal_actions"].any()
        assert abs(step.rewards.sum(axis=1)).max() < 1e-6
        if step_index % check_interval == 0:
            check_states(game.records)
        if (finished_count := finished_count + step.game_over.sum()) >= episode_count:
            break
    return step_index * env_count


if __name__ == "__main__":
    for episode_count, config in (
        (7000, {"num_players": 2, "map_size": 11}),
        (2000, {"num_players": 3, "map_size": 10, "game_mode": "domination"}),
        (1000, {}),
    ):
        action_count = play_and_check(episode_count, check_interval=10, **config)
        print(f"{episode_count} episodes, {action_count:,} actions:", config)
