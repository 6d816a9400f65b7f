"""The Tee arena's physics and weapons, checked against hand-computed values."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.matches import play_matches
from footsiesgym import InputError, describe_game, make_batch, make_opponent
from footsiesgym.driver import EnvDriver
from footsiesgym.tee_arena import state
from footsiesgym.tee_arena.layout import (
    BRANCH_SIZES,
    FEATURE_NAMES,
    GRENADE,
    HAMMER,
    LASER,
    LEFT,
    NINJA,
    PISTOL,
    RIGHT,
    SHOTGUN,
)
from footsiesgym.tee_arena.maps import STANDARD_MAP
from models.agent import ScriptedAgent
from testing.support.tee_arena import NOOP

FLOOR_Y = 594  # y of a tee that stands on the floor
UP, BACK = 12, 8  # values of the aim branch, when the enemy is straight ahead


def make_room(wall="#", columns=80, middle="."):
    """Return the grid of an empty room with the standard map's height."""
    row = f"{wall}{middle:.^{columns - 2}}{wall}"
    return "/".join([wall * columns, *[row] * 17, row.replace("..", "oo", 1), wall * columns])


class Duel:
    """Runs one env with two tees on the floor, at x = `first_x` and `second_x`."""

    def __init__(self, first_x=0, second_x=1000, map=make_room(), loadout="all", **config):  # noqa: B008
        self.game = make_batch("tee_arena", 1, 0, map=map, loadout=loadout, **config)
        self.ticks = self.game.record_ticks()
        self.step = self.game.reset()
        self.tees = self.game.records["tees"][0]
        self.tees["x"][:2] = first_x, second_x
        self.a, self.b = self.tees[:2]

    def play(self, steps=1, other=NOOP, **action):
        """Repeat `action` for seat 0 and `other` for the rest. Return EPISODE [tick]."""
        states = []
        for _ in range(steps):
            actions = [NOOP._replace(**action), *[other] * (len(self.game.spec.seats) - 1)]
            self.step = self.game.step([actions])
            states.append(self.ticks.copy())
        return np.concatenate(states)

    def trace_field(self, field, steps=1, seat=0, **action):
        """Play like `play`, and return `field` of the tee in `seat` after each tick."""
        return self.play(steps, **action)["tees"][field][:, seat]

    def fire(self, weapon, steps=1, **action):
        """Fire `weapon` for one step, then wait for `steps`. Return EPISODE [tick]."""
        return np.concatenate([self.play(fire=1, weapon=weapon + 1, **action), self.play(steps)])

    def get_features(self, seat=0):
        """Return the observation of `seat`, by feature name."""
        return dict(zip(FEATURE_NAMES, self.step.observations[0, seat].tolist(), strict=True))


def test_jump_rises_181_units_then_150_in_air_and_no_third_time():
    duel = Duel()
    duel.play(jump=1)
    assert FLOOR_Y - duel.trace_field("y", 5).min() == pytest.approx(181, abs=0.5)
    start = float(duel.a["y"])
    duel.play(jump=1)
    assert start - duel.trace_field("y", 5).min() == pytest.approx(150, abs=0.5)
    assert (np.diff(duel.trace_field("y", 5, jump=1)) > 0).all()
    duel.play(10)
    assert (duel.a["y"], duel.a["is_grounded"], duel.a["has_air_jump"]) == (FLOOR_Y, True, True)


def test_running_accelerates_by_2_to_10_and_halves_without_input():
    duel = Duel()
    assert duel.trace_field("vx", 2, direction=RIGHT).tolist() == [2, 4, 6, 8] + [10] * 6
    assert duel.trace_field("vx").tolist() == [5, 2.5, 1.25, 0.625, 0.3125]


def test_air_control_reaches_5_and_keeps_higher_speeds():
    duel = Duel()
    duel.play(jump=1)
    assert duel.trace_field("vx", direction=LEFT).tolist() == [-1.5, -3, -4.5, -5, -5]
    duel.a["vx"] = 9
    assert duel.trace_field("vx", direction=RIGHT).tolist() == [9] * 5
    assert duel.trace_field("vx")[0] == pytest.approx(9 * 0.95, abs=0.002)


def test_velocity_ramp_shortens_travel_at_high_speed():
    duel = Duel()
    duel.a["vx"], duel.a["vy"] = 51, -0.5
    assert duel.trace_field("x", direction=RIGHT)[0] == pytest.approx(51 / 1.4)


def test_thin_wall_blocks_fast_tees_and_all_shots():
    duel = Duel(-100, 100, make_room(middle="#", columns=81))
    duel.a["vx"], duel.a["ammo"] = 120, 10
    assert duel.trace_field("x", 2, direction=RIGHT).max() == -16 - 14
    for weapon in (HAMMER, PISTOL, SHOTGUN, LASER, NINJA):
        duel.fire(weapon, 9)
    assert (duel.b["health"], duel.a["x"], duel.a["events"][state.SHOTS_FIRED]) == (10, -30, 5)


@pytest.mark.parametrize("speed", [10, 100])
def test_tees_do_not_pass_through_each_other(speed):
    duel = Duel(-200, 200)
    duel.tees["vx"][:2] = speed, -speed
    xs = duel.play(20, other=NOOP._replace(direction=RIGHT), direction=RIGHT)["tees"]["x"]
    assert 27.99 < (xs[:, 1] - xs[:, 0]).min() < 35


def test_hook_attaches_to_wall_and_pulls_at_up_to_15():
    duel = Duel()
    duel.a["y"], duel.b["y"] = 400, 400
    states = duel.play(8, hook=1, aim=UP)["tees"][:, 0]
    assert states["hook_state"][:5].tolist() == [state.FLYING] * 4 + [state.ON_WALL]
    assert states["hook_y"][:5] == pytest.approx([278, 198, 118, 38, 32])
    assert -15 < states["vy"].min() < -12
    assert states["y"].min() == 32 + 14
    assert duel.trace_field("hook_state")[0] == state.IDLE


@pytest.mark.parametrize(("wall", "height"), [("#", FLOOR_Y), ("x", 300)])
def test_hook_retracts_out_of_range_or_on_unhookable_wall(wall, height):
    duel = Duel(map=make_room(wall))
    duel.tees["y"][:2] = height
    assert set(duel.trace_field("hook_state", 4, hook=1, aim=UP)[4:]) == {state.RETRACTED}
    assert duel.get_features()["own_hook_idle"] == duel.get_features()["own_hook_attached"] == 0


def test_hook_pulls_victim_six_times_as_much_as_holder_for_60_ticks():
    duel = Duel(0, 304)
    states = duel.play(14, hook=1)["tees"]
    hooked_ticks = np.flatnonzero(states["hook_state"][:, 0] == state.ON_TEE)
    assert len(hooked_ticks) == 60
    assert states["vx"][hooked_ticks[0], :2] == pytest.approx([0.25 * 2.4, -1.5 * 2.4], abs=0.002)


@pytest.mark.parametrize(
    ("weapon", "distance", "damage", "reload"),
    [
        (HAMMER, 62, 3, 16),
        (HAMMER, 64, 0, 6),
        (PISTOL, 200, 1, 6),
        (SHOTGUN, 100, 5, 25),
        (SHOTGUN, 620, 0, 25),
        (GRENADE, 200, 6, 25),
        (LASER, 820, 5, 40),
        (LASER, 830, 0, 40),
        (NINJA, 300, 9, 40),
        (NINJA, 550, 9, 40),
        (NINJA, 560, 0, 40),
    ],
)
def test_weapon_has_expected_range_damage_and_reload(weapon, distance, damage, reload):
    duel = Duel(0, distance)
    states = duel.fire(weapon, 4)["tees"]
    assert (10 - duel.b["health"], states["reload"][0, 0]) == (damage, reload)


def test_grenade_travels_500_and_drops_175_in_half_a_second():
    duel = Duel()
    duel.tees["y"][:2] = 100
    shot = duel.fire(GRENADE, 4)["shots"][24, 0]
    assert (shot["x"], shot["y"]) == pytest.approx((21 + 500, 100 + 175))


def test_explosion_falls_off_with_distance_and_halves_self_damage():
    duel = Duel(0, 91.5)
    duel.a["has_target"], duel.a["target_y"] = True, 1000
    states = duel.play(fire=1, weapon=GRENADE + 1)["tees"]
    # It explodes at the muzzle, 21 below its owner and 93.9 from the enemy, where force is 0.47.
    assert duel.tees["health"][:2].tolist() == [10 - 3, 10 - 2]
    assert states["vy"][0, 0] == 0.5 - 12


def test_hammer_knocks_victim_up_and_away():
    states = Duel(0, 50).play(fire=1, weapon=HAMMER + 1)["tees"][0, 1]
    size = np.hypot(1, 1.1)
    assert (states["vx"], states["vy"]) == pytest.approx(
        (10 / size, 0.5 - 11 / size - 1), abs=0.004
    )


def test_laser_reflects_once_after_150_ms():
    duel = Duel(1100, 900)
    health = duel.fire(LASER, 4, aim=BACK)["tees"]["health"]
    assert health[:, 1].tolist() == [10] * 8 + [5] * 17
    assert duel.a["health"] == 10


@pytest.mark.parametrize(
    ("weapon", "armor", "expected"),
    [(LASER, 10, (9, 6)), (LASER, 2, (7, 0)), (PISTOL, 3, (10, 2))],
)
def test_armor_absorbs_all_but_one_point_of_larger_hits(weapon, armor, expected):
    duel = Duel(0, 200)
    duel.b["armor"] = armor
    duel.fire(weapon)
    assert (duel.b["health"], duel.b["armor"]) == expected


def test_reload_blocks_switching_and_only_equipped_pistol_refills():
    duel = Duel()
    duel.fire(PISTOL)
    duel.fire(LASER, aim=UP)
    assert duel.trace_field("weapon", 7, weapon=PISTOL + 1).tolist() == [LASER] * 30 + [PISTOL] * 5
    assert duel.trace_field("ammo", 5)[:, PISTOL].tolist() == [9] * 19 + [10] * 6


def test_standard_loadout_has_hammer_and_ten_pistol_shots():
    duel = Duel(loadout="standard")
    duel.play(30, fire=1, weapon=LASER + 1, aim=UP)
    assert (duel.a["weapon"], duel.a["ammo"].tolist()) == (PISTOL, [0] * 6)
    assert duel.a["events"][state.SHOTS_FIRED] >= 10


def test_pickup_stays_if_unneeded_and_respawns_after_15_seconds():
    duel = Duel(-144, 400, map=None)
    duel.play()
    duel.a["health"] = 5
    assert np.flatnonzero(np.diff([5, *duel.trace_field("health", 160)])).tolist() == [0, 750]


def test_ninja_is_forced_for_15_seconds_and_respawns_after_90():
    duel = Duel(0, 400, map=None, loadout="standard")
    duel.a["y"] = 112
    assert (
        duel.trace_field("weapon", 152, weapon=PISTOL + 1).tolist() == [NINJA] * 750 + [PISTOL] * 10
    )
    assert duel.game.records["respawn_ticks"].max() == 1 + 90 * 50


@pytest.mark.parametrize(
    ("returns_fire", "rewards", "ranks"), [(0, [1.25, -1.25], [0, 1]), (1, [0, 0], [0, 0])]
)
def test_episode_ends_on_first_death_and_simultaneous_deaths_draw(returns_fire, rewards, ranks):
    duel = Duel(0, 300, damage_reward=0.05)
    duel.tees["health"] = 5
    duel.play(fire=1, weapon=LASER + 1, other=NOOP._replace(fire=returns_fire, weapon=LASER + 1))
    step = duel.step
    assert (step.rewards[0].tolist(), step.ranks[0].tolist()) == (rewards, ranks)
    assert (step.terminated.all(), step.scores[0].tolist()) == (True, [1, returns_fire])
    duel.play()
    assert not duel.step.rewards.any()


def test_episode_is_lost_by_suicide_and_drawn_by_timeout():
    duel = Duel(max_steps=3)
    duel.a["health"] = 1
    duel.play(fire=1, weapon=GRENADE + 1, aim=4)
    assert (duel.step.rewards[0].tolist(), duel.step.scores[0].tolist()) == ([-1, 1], [-1, 0])
    duel.play(3)
    assert (duel.step.truncated.all(), duel.step.ranks.any()) == (True, False)
    assert not duel.step.rewards.any()


def test_four_player_rewards_match_ranks():
    game = make_batch("tee_arena", 200, 0, num_players=4, loadout="all")
    driver = EnvDriver(game, [make_opponent("random", game.spec, 0)], np.zeros((200, 4), int))
    driver.reset()
    returns, end_counts, done = np.zeros((200, 4)), np.zeros((200, 4)), np.zeros(200, bool)
    while not done.all():
        step = driver.step(done)
        returns, end_counts = returns + step.rewards, end_counts + step.terminated + step.truncated
        done = done | step.game_over
    net_wins = np.sign(step.ranks[:, None] - step.ranks[..., None]).sum(axis=2)
    assert returns == pytest.approx(net_wins / 3, abs=1e-6)
    assert (end_counts == 1).all()


def test_observation_matches_hand_computed_features():
    duel = Duel(-400, 112, map=None)
    duel.tees["y"][1] = FLOOR_Y
    duel.play(other=NOOP._replace(fire=1))
    features, mirrored = duel.get_features(), duel.get_features(1)
    assert len(features) == 125
    expected = {
        **{"own_x": -400 / 512, "own_y": FLOOR_Y / 320 - 1, "enemy_pistol_ammo": 0.9},
        **{"enemy_dx": 0.5, "enemy_distance": 0.5, "enemy_in_sight": 1, "time_left": 599 / 600},
        **{"ray0": 1, "ray4": 14 / 512, "ray8": 80 / 512, "own_holds_pistol": 1},
        **{"shot0_present": 1, "shot0_dx": (512 - 21 - 220) / 512, "shot0_vx": -44 / 60},
        **{"shot1_present": 0, "pickup0_is_shotgun": 1, "pickup0_dx": 96 / 512},
        "pickup1_is_health": 1,
    }
    assert {name: features[name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert (mirrored["own_x"], mirrored["enemy_dx"]) == (-112 / 512, 0.5)
    assert mirrored["shot0_present"] == 0


@pytest.mark.parametrize("loadout", ["standard", "all"])
def test_swapped_seats_play_mirrored_and_stay_in_bounds(loadout):
    game = make_batch("tee_arena", 400, 0, loadout=loadout)
    game.reset()
    tees, rng = game.records["tees"], np.random.default_rng(0)
    tees["x"][200:, :2] = -tees["x"][:200, 1::-1]
    done, walls = np.zeros(400, bool), game.arena.walls[: game.arena.num_walls, None, None]
    for _ in range(300):
        actions = rng.integers(BRANCH_SIZES, size=(200, 2, 6))
        step = game.step(np.concatenate([actions, actions[:, ::-1]]), done)
        done = done | step.game_over
        running = ~done[:200]
        for field, sign in (("x", -1), ("vx", -1), ("y", 1), ("health", 1), ("armor", 1)):
            assert np.array_equal(
                tees[field][:200, :2][running], sign * tees[field][200:, 1::-1][running]
            )
        obs = step.observations
        assert np.allclose(obs[:200][running, :, :92], obs[200:][running, ::-1, :92], atol=1e-6)
        assert np.abs(obs).max() <= 1
        x, y = tees["x"][:, :2], tees["y"][:, :2]
        overlaps_y = (walls["top"] - 14 < y) & (y < walls["bottom"] + 14)
        assert not (overlaps_y & (walls["left"] - 14 < x) & (x < walls["right"] + 14)).any()
    assert done.sum() > 100
    assert np.array_equal(step.ranks[:200], step.ranks[200:, ::-1])


@pytest.mark.parametrize("loadout", ["standard", "all"])
def test_bot_beats_random_from_both_seats(loadout):
    spec = describe_game("tee_arena", loadout=loadout)
    (match,) = play_matches([(ScriptedAgent("bot", spec), ScriptedAgent("random", spec))], 400, 0)
    assert match.tally.wins >= 390


def test_standard_map_has_expected_pickups_and_spawns():
    arena = make_batch("tee_arena").arena
    in_tiles = [(x / 32 + 15.5, y / 32 - 0.5, kind) for x, y, kind in arena.pickups.tolist()]
    assert sorted(pickup for pickup in in_tiles if pickup[0] < 16) == [
        *((6, 6, GRENADE), (6, 14, SHOTGUN), (11, 18, 0), (14, 18, 1)),
        *((15.5, 3, NINJA), (15.5, 10, LASER)),
    ]
    assert arena.spawns[:2].tolist() == [(-400, 592, 0), (400, 592, 0)]


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
        lambda text: b"\n\n  " + text.replace(b"\n", b" \t\n\n  "),
        lambda text: text.upper().replace(b".", b" ").replace(b"\n", b"\r"),
    ],
)
def test_map_file_ignores_bom_whitespace_and_case(reformat, tmp_path):
    (path := tmp_path / "my map.TXT").write_bytes(reformat(STANDARD_MAP.encode()))
    assert describe_game("tee_arena", map=path).settings["map"] == STANDARD_MAP.replace("\n", "/")


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        ("####/#oo#/###", "row 3 has 3 cells"),
        ("####/#oo./####", "open in row 2"),
        ("####/#o.#/####", r"needs a spawn \(o\) for each of 2"),
        ("####/#o?#/####", r"unknown tile '\?'"),
        ("missing.txt", "Cannot read missing.txt: No such file"),
        (make_room(columns=257), "at most 256"),
        (make_room(middle="h" * 8), "at most 128 pickups"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_map_is_rejected(grid, cause):
    with pytest.raises(InputError, match=cause):
        describe_game("tee_arena", map=grid)


@given(st.lists(st.text("#x.ohng?", min_size=5, max_size=5), max_size=5), st.integers(2, 4))
def test_random_map_is_rejected_or_keeps_tees_inside(rows, players):
    grid = "/".join(["#" * 7, "#oo.oo#", *(f"#{row}#" for row in rows), "#" * 7])
    if "?" in grid:
        with pytest.raises(InputError, match="unknown tile"):
            make_batch("tee_arena", map=grid)
        return
    game = make_batch("tee_arena", 16, 0, map=grid, num_players=players, loadout="all")
    driver = EnvDriver(game, [make_opponent("random", game.spec, 0)], np.zeros((16, players), int))
    driver.reset()
    for _ in range(50):
        assert np.isfinite(driver.step().observations).all()
        tees = game.records["tees"][:, :players]
        assert np.abs(tees["x"]).max() <= 2.5 * 32 - 14
        assert 32 + 14 <= tees["y"].min() <= tees["y"].max() <= (len(rows) + 2) * 32 - 14
