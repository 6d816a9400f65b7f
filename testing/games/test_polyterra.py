"""Tests Polyterra's rules against known values."""

import itertools
import re

import numpy as np
import pytest
from scipy import ndimage

from components.matches import play_matches
from footsiesgym import InputError, describe_game, make_batch, make_opponent
from footsiesgym.driver import EnvDriver
from footsiesgym.polyterra import tables
from footsiesgym.polyterra.layout import CAPTURABLE, FEATURE, FEATURE_NAMES, OWN_CITY
from footsiesgym.polyterra.snapshots import get_observation
from footsiesgym.polyterra.state import get_coordinates_py
from models.agent import ScriptedAgent
from testing.polyterra import Board, play_and_check


def get_neighborhood(x, y, radius):
    span = range(-radius, radius + 1)
    return {(x + dx, y + dy) for dx in span for dy in span} - {(x, y)}


@pytest.mark.parametrize(
    ("defender", "cover", "damage", "retaliation"),
    [
        ("warrior", None, 5, 5),
        ("warrior", "city", 4, 5),
        ("warrior", "walls", 2, 7),
        ("defender", None, 4, 8),
        ("defender", "walls", 1, 12),
        ("warrior", "forest", 4, 5),
        ("warrior", "mountain", 4, 5),
        ("giant", "walls", 3, 12),  # a giant lacks FORTIFY
    ],
)
def test_attack_matches_expected_damage_and_retaliation(defender, cover, damage, retaliation):
    board = Board()
    if cover in ("city", "walls"):
        board.add_city(5, 5, 2, has_walls=cover == "walls")
    elif cover:
        board.set_terrain(5, 5, cover)
        board.grant_techs("archery" if cover == "forest" else "meditation", player=2)
    board.add_unit(4, 5)
    board.add_unit(5, 5, defender, 2)
    slot = board.find_actions().index(*board.find_actions("attack"))
    max_health = board.get_health(5, 5)
    features = board.refresh().observations["slots"][0, 0, slot]
    assert (features[FEATURE.damage], features[FEATURE.retaliation]) == (damage, retaliation)
    board.play_action("attack")
    assert board.get_health(5, 5) == max_health - damage
    assert board.get_health(4, 5) == max(10 - retaliation, 0)


def test_attack_scales_with_health_and_retaliation_requires_range():
    board = Board()
    board.add_unit(3, 5, "archer", health=5)
    board.add_unit(5, 5, owner=2)
    board.add_unit(4, 4)
    board.play_action("attack", from_x=3)
    assert (board.get_health(3, 5), board.get_health(5, 5)) == (5, 7)  # 4.5 × 2 × 1/3
    board.play_action("attack", from_x=4)
    assert (board.get_health(4, 4), board.get_health(5, 5)) == (6, 2)  # 9 × 1.4/3.4, and 9 × 2/3.4


@pytest.mark.parametrize(
    ("kind", "terrain", "advances"),
    [("warrior", "forest", True), ("warrior", "mountain", False), ("archer", "field", False)],
)
def test_melee_kill_advances_onto_enterable_tile(kind, terrain, advances):
    board = Board()
    board.set_terrain(5, 5, terrain)
    board.add_unit(4, 5, kind)
    board.add_unit(5, 5, owner=2, health=1)
    board.play_action("attack")
    assert (board.get_health(4, 5), board.get_health(5, 5)) == ((0, 10) if advances else (10, 0))
    assert (board.get_player(1)["kills"], board.get_player(2)["casualties"]) == (1, 1)


def test_knight_attacks_again_after_kill_and_is_promoted_once():
    board = Board()
    board.add_unit(2, 5, "knight", health=9)
    for x in range(3, 7):
        board.add_unit(x, 5, owner=2, health=1)
    board.add_unit(7, 5, "giant", 2)
    board.add_unit(6, 4, "giant", 2)
    healths = [
        (board.play_action("attack", target_x=x, target_y=5), board.get_health(x, 5))[1]
        for x in range(3, 7)
    ]
    assert healths == [9, 9, 20, 20]
    board.play_action("attack", target_x=7)
    assert not board.find_actions("attack")


@pytest.mark.parametrize(
    ("kind", "dashes", "escapes"), [("warrior", 1, 0), ("rider", 1, 1), ("defender", 0, 0)]
)
def test_unit_skills_determine_actions_after_move_or_attack(kind, dashes, escapes):
    board = Board()
    board.add_unit(3, 5, kind)
    board.add_unit(5, 5, "catapult", 2)
    board.play_action("move", to_x=4, to_y=5)
    assert (len(board.find_actions("attack")), board.find_actions("move")) == (dashes, [])
    board.add_unit(4, 5, kind)
    board.play_action("attack")
    assert (bool(board.find_actions("move")), board.find_actions("attack")) == (escapes, [])


def test_move_passes_friendly_units_and_stops_at_terrain_enemies_and_fog():
    board = Board()
    board.add_unit(5, 5, "rider")
    assert board.get_move_targets(5, 5) == get_neighborhood(5, 5, 2)
    for x, y in get_neighborhood(5, 5, 1) - {(6, 5)}:
        board.set_terrain(x, y, "water" if x < 6 else "mountain")
    beyond = {(7, 4), (7, 5), (7, 6)}
    board.add_unit(6, 5)
    assert board.get_move_targets(5, 5) == beyond
    board.add_unit(6, 5, owner=2)
    assert board.get_move_targets(5, 5) == set()
    board.get_tile(6, 5)["unit"] = 0
    board.add_unit(7, 4, owner=2)
    assert board.get_move_targets(5, 5) == {(6, 5)}
    board.get_tile(7, 4)["seen_by"] = 0b100
    assert board.get_move_targets(5, 5) == {(6, 5), (7, 5), (7, 6)}
    board.set_terrain(6, 5, "forest")
    board.grant_techs("climbing")
    assert board.get_move_targets(5, 5) == {(6, 4), (6, 5), (6, 6)}


@pytest.mark.parametrize(("terrain", "radius"), [("field", 1), ("mountain", 2)])
def test_move_reveals_tiles_within_vision_radius(terrain, radius):
    board = Board()
    board.state["tiles"]["seen_by"] = 0
    board.set_terrain(5, 5, terrain)
    board.grant_techs("climbing")
    board.add_unit(4, 5)
    board.get_tile(5, 5)["seen_by"] = 0b10
    board.play_action("move")
    assert board.get_player()["explored"] == (2 * radius + 1) ** 2


def test_end_turn_heals_idle_units_and_more_in_own_territory():
    board = Board()
    for x in (2, 4, 6):
        board.add_unit(x, 2, health=3)
    board.add_unit(8, 2, health=9)
    board.play_action("move", from_x=6, to_x=6, to_y=3)
    board.play_action("end_turn")
    healths = [board.get_health(x, y) for x, y in ((2, 2), (4, 2), (6, 3), (8, 2))]
    assert healths == [7, 5, 3, 10]


def test_income_starts_on_second_turn_and_excludes_occupied_cities():
    board = Board()
    board.add_city(5, 1, 1, level=3, has_workshop=True)
    board.add_city(1, 5, 1)
    board.add_unit(1, 5, owner=2)
    board.play_action("end_turn")
    assert board.get_player(2)["stars"] == 5
    board.play_action("end_turn")
    assert (board.state["turn"], board.get_player(1)["stars"]) == (1, 5 + 2 + 4)


def test_train_requires_free_tile_and_capacity_and_new_unit_waits():
    board = Board()
    board.grant_techs("archery", stars=9)
    actions = board.find_actions("train")
    assert [(action["unit_type"], action["cost"]) for action in actions] == [(1, 2), (3, 3)]
    for x in (0, 2):
        board.play_action("train", unit_type=1)
        assert board.find_actions("train") == board.find_actions("move", from_x=1, from_y=1) == []
        board.end_all_turns()
        board.play_action("move", from_x=1, to_x=x, to_y=0, from_y=1)
    assert not board.find_actions("train")
    board.get_tile(1, 1)["city"]["level"] = 2
    assert board.find_actions("train")


def test_capture_requires_idle_unit_and_claims_territory():
    board = Board()
    board.get_tile(5, 5)["is_village"] = True
    board.add_unit(4, 5)
    board.play_action("move", to_x=5, to_y=5)
    assert not board.find_actions("capture")
    board.end_all_turns()
    before = board.get_player()["score"]
    board.play_action("capture")
    assert (board.get_player()["cities"], board.get_player()["score"] - before) == (2, 100 + 9 * 20)
    assert not board.find_actions("move")


def test_capture_of_last_city_eliminates_player_and_units():
    board = Board(3)
    board.add_unit(9, 9)
    board.add_unit(5, 5, owner=2)
    step = board.play_action("capture")
    assert not (step.game_over | step.terminated).any()
    assert (board.get_health(5, 5), board.get_tile(10, 10)["owner"]) == (0, 1)
    assert board.play_action("end_turn").acting.tolist() == [[False, False, True]]
    board.add_unit(1, 1, owner=3)
    board.add_unit(9, 1)
    board.play_action("end_turn")
    step = board.play_action("capture")
    assert (step.ranks.tolist(), step.rewards.tolist()) == ([[0, 1, 1]], [[1, -0.5, -0.5]])
    assert step.terminated.all()


def test_research_requires_parent_and_cost_grows_with_city_count():
    board = Board()
    board.add_city(5, 5, 1)
    board.grant_techs("climbing", "mining", stars=99)
    costs = {action["tech_name"]: action["cost"] for action in board.find_actions("research")}
    first_tier = dict.fromkeys(("fishing", "hunting", "organization", "riding"), 6)
    assert costs == first_tier | {"meditation": 8, "smithery": 10}
    board.play_action("research", tech_name="meditation")
    board.play_action("research", tech_name="philosophy")
    assert [action["cost"] for action in board.find_actions("research")] == [4, 4, 4, 4, 7]
    assert board.get_player()["stars"] == 99 - 8 - 10


@pytest.mark.parametrize(
    ("improvement", "tech", "terrain", "resource", "stars", "population"),
    [
        ("harvest_fruit", "organization", "field", "fruit", -2, 1),
        ("harvest_game", "hunting", "forest", "game", -2, 1),
        ("harvest_fish", "fishing", "water", "fish", -2, 1),
        ("harvest_whale", "whaling", "ocean", "whale", 10, 0),
        ("farm", "farming", "field", "crop", -5, 2),
        ("mine", "mining", "mountain", "metal", -5, 2),
        ("lumber_hut", "forestry", "forest", "none", -2, 1),
        ("temple", "freespirit", "field", "none", -20, 1),
        ("mountain_temple", "meditation", "mountain", "none", -20, 1),
        ("water_temple", "aquatism", "water", "none", -20, 1),
        ("forest_temple", "spiritualism", "forest", "none", -15, 1),
    ],
)
def test_improvement_has_expected_tech_cost_and_population(
    improvement, tech, terrain, resource, stars, population
):
    board = Board()
    board.get_tile(1, 1)["city"]["level"] = 5
    for x in (1, 2, 3):  # the last tile is unowned
        board.set_terrain(x, 2, terrain, resource)
    board.add_unit(1, 2, owner=2)
    board.grant_techs(stars=50)
    assert not board.find_actions(y=2)
    board.grant_techs(tech)
    assert [action["x"] for action in board.find_actions(y=2) if action["x"]] == [2]
    board.play_improvement(improvement, 2, 2)
    assert board.get_player()["stars"] - 50 == stars
    assert board.get_tile(1, 1)["city"]["population"] == population
    assert not board.find_actions(x=2, y=2)


def test_forge_counts_earlier_and_later_mines_and_is_unique_per_city():
    board = Board()
    city = board.get_tile(1, 1)["city"]
    city["level"] = 20
    board.set_terrain(0, 0, "mountain", "metal")
    board.set_terrain(2, 0, "mountain", "metal")
    board.grant_techs("mining", "smithery", stars=50)
    assert not board.find_actions("build", x=1, y=0)
    populations = []
    for improvement, x in (("mine", 0), ("forge", 1), ("mine", 2)):
        board.play_improvement(improvement, x, 0)
        populations.append(city["population"])
    assert populations == [2, 4, 8]
    assert not board.find_actions("build")


def test_city_gains_one_level_per_reward_and_keeps_surplus_population():
    board = Board()
    city = board.get_tile(1, 1)["city"]
    city["population"] = 2 + 3 + 4 + 5 + 6 - 3
    board.set_terrain(2, 2, resource="fruit")
    board.grant_techs("organization")
    board.add_unit(1, 1)
    board.play_improvement("harvest_fruit", 2, 2)
    offers = []
    for name in ("workshop", "stars", "population", "park", "giant"):
        offers.append(
            [(action["city_level"], action["reward_name"]) for action in board.find_actions()]
        )
        board.play_action("city_reward", reward_name=name)
    assert offers == [
        [(2, "workshop"), (2, "explorer")],
        [(3, "walls"), (3, "stars")],
        [(4, "population"), (4, "border")],
        *([(level, "park"), (level, "giant")] for level in (5, 6)),
    ]
    player = board.get_player()
    assert (city["population"], player["stars"], player["income"]) == (1, 5 - 2 + 5, 6 + 1 + 1)
    assert (board.get_health(1, 1), board.get_health(0, 0)) == (40, 10)
    land, tech, units = 121 * 5 + 9 * 20, 100, 5 * (10 + 2)
    assert player["score"] == land + tech + units + (100 + 5 * 50 + 5) + 250


def test_border_reward_claims_unowned_tiles_and_explorer_reveals_fog():
    board = Board()
    board.add_city(4, 1, 2)
    board.add_city(1, 1, 1, level=4, awaits_reward=True)
    board.play_action("city_reward", reward_name="border")
    assert np.count_nonzero(board.state["tiles"]["owner"] == 1) == 16 - 3
    board = Board(map_size=30)
    board.state["tiles"]["seen_by"] = (board.state["tiles"]["owner"] == 1) << 1
    board.add_city(1, 1, 1, level=2, awaits_reward=True)
    board.play_action("city_reward", reward_name="explorer")
    assert board.get_player()["explored"] == 9 + 15 * 5  # requires 15 diagonal steps


def test_temple_score_grows_every_third_turn_up_to_300():
    board = Board()
    board.grant_techs("freespirit", stars=20)
    before = board.get_player()["score"] + 5  # for its population
    board.play_improvement("temple", 0, 0)
    scores = []
    for _ in range(17):
        scores.append(board.get_player()["score"] - before)
        board.end_all_turns()
    assert scores == [100] * 3 + [150] * 3 + [200] * 3 + [250] * 3 + [300] * 5


def test_initial_score_is_515_with_warrior_and_520_with_rider():
    game = make_batch("polyterra", 50, seed=0)
    game.reset()
    players = game.records["players"][:, 1:]
    assert set(players[["tribe", "score"]].ravel().tolist()) == {
        (0, 515),
        (1, 515),
        (2, 515),
        (3, 520),
    }


@pytest.mark.parametrize(
    ("mode", "lead", "ranks", "rewards", "is_truncated"),
    [
        ("perfection", True, [1, 0, 1], [-0.5, 1, -0.5], False),
        ("perfection", False, [0, 0, 0], [0, 0, 0], False),
        ("domination", True, [0, 0, 0], [0, 0, 0], True),
    ],
)
def test_turn_limit_terminates_perfection_and_truncates_domination(
    mode, lead, ranks, rewards, is_truncated
):
    board = Board(3, game_mode=mode, max_turns=2)
    board.grant_techs(*["riding"] * lead, player=2)
    assert not board.end_all_turns().game_over[0]
    step = board.end_all_turns()
    assert (step.ranks[0].tolist(), step.rewards[0].tolist()) == (ranks, rewards)
    assert (step.truncated == is_truncated).all()
    assert (step.terminated != is_truncated).all()
    assert step.final_observations["scalars"][0, :, 0].tolist() == [1, 1, 1]


def test_score_reward_scales_each_players_score_change():
    board = Board(score_reward=0.001)
    board.add_unit(4, 5)
    board.add_unit(5, 5, "knight", 2, health=1)
    assert board.play_action("research", tech_name="riding").rewards[0] == pytest.approx([0.1, 0])
    assert board.play_action("attack").rewards[0] == pytest.approx([0, -0.04])


def test_lead_reward_is_zero_sum():
    step = Board(3, lead_reward=0.001).play_action("research", tech_name="riding")
    assert step.rewards[0] == pytest.approx([0.1, -0.05, -0.05])


def test_turn_ends_after_10_illegal_or_200_legal_actions():
    board = Board()
    before = board.find_actions()
    for step_index in range(10):
        assert (board.state["current_player"], board.find_actions()) == (1, before), step_index
        assert board.play_slot(511).rewards.tolist() == [[-1, 0]]
    assert board.state["current_player"] == 2
    board.state["actions_taken"] = 199
    assert board.play_action("train").acting.tolist() == [[True, False]]


def test_slot_overflow_drops_builds_then_moves_and_counts_them():
    board = Board(map_size=30)
    board.grant_techs("freespirit", stars=20)
    board.add_unit(9, 9)
    counts = []
    for x, y in itertools.islice(itertools.product((4, 14, 19, 24), range(4, 27, 5)), 11):
        board.add_unit(x, y, "knight")
        counts.append({kind: len(board.find_actions(kind)) for kind in ("build", "move")})
    other_count = 1 + 6 + 1 + 1  # end_turn, research, train and capture
    assert counts[9] == {"build": 8, "move": 8 + 480}
    assert counts[10] == {"build": 0, "move": 512 - other_count}
    assert board.state["num_dropped"] == 8 + (8 + 528) - (512 - other_count)
    assert board.find_actions()[-1]["type"] == "capture"
    assert board.play_action("capture").events["dropped_actions"].tolist() == [[41, 0]]


def test_slot_features_describe_moves_and_improvements():
    board = Board()
    board.get_tile(7, 5)["is_village"], board.get_tile(3, 3)["seen_by"] = True, 0
    board.add_unit(5, 5, health=7)
    board.add_unit(7, 4, owner=2)
    board.set_terrain(2, 2, resource="crop")
    board.grant_techs("organization", stars=6)

    def get_features(kind, **filters):
        slot = board.find_actions().index(*board.find_actions(kind, **filters))
        values = board.refresh().observations["slots"][0, 0, slot].tolist()
        return {
            name: value for name, value in zip(FEATURE_NAMES[1:], values[1:], strict=True) if value
        }

    assert get_features("move", to_x=6, to_y=5) == {
        **{"source_x": 5, "source_y": 5, "target_x": 6, "target_y": 5, "health": 7},
        **{"enemies_near": 1, "enemies_in_range": 1, "village_nearness": 7, "city_nearness": 4},
        **{"village_progress": 4, "city_progress": 3, "fog_progress": 2},
    }
    assert get_features("move", to_x=4, to_y=4)["reveals"] == 1
    assert get_features("research", tech_name="farming") == {"cost": 6, "population": 2}
    board.grant_techs("farming")
    board.add_unit(6, 5)
    assert (
        get_features("build").items() >= {"source_site": OWN_CITY, "population_lacking": 2}.items()
    )
    assert get_features("move", to_x=7, to_y=5)["target_site"] == CAPTURABLE


def test_observation_is_independent_of_hidden_tiles():
    game = make_batch("polyterra", 60, num_players=3, map_size=13)
    driver = EnvDriver(game, [make_opponent("greedy", game.spec, 0)], np.zeros((60, 3), int))
    driver.reset(0)
    for step_index in range(300):
        driver.step(idle=np.arange(60) * 5 < step_index)

    def get_observations():
        """Return the observations without the public values: opponents' totals and the lead."""
        step = game.reset(np.zeros(60, bool))
        arrays = [step.observations[key][step.acting] for key in ("map", "slots")]
        arrays.append(np.delete(step.observations["scalars"][step.acting][:, :31], 10, axis=1))
        dict_observations = [
            get_observation(state, int(state["current_player"])) | {"opponents": None}
            for state in game.records
        ]
        return [array.tolist() for array in arrays], repr(dict_observations)

    before, tiles, rng = get_observations(), game.records["tiles"], np.random.default_rng(0)
    current_players = game.records["current_player"][:, None]
    is_hidden = (tiles["terrain"] > 0) & (tiles["seen_by"] >> current_players & 1 == 0)
    for key, choices in {"terrain": 5, "resource": 6, "building": 14}.items():
        tiles[key][is_hidden] = 1 + rng.integers(choices, size=is_hidden.sum())
    tiles["is_village"][is_hidden] = rng.integers(2, size=is_hidden.sum())
    np.copyto(tiles["owner"], current_players % 3 + 1, "unsafe", is_hidden)
    for key in ("level", "population", "has_walls", "is_capital", "awaits_reward"):
        tiles["city"][key][is_hidden & ~tiles["is_village"]] = 1
    hidden_unit = {"kind": 8, "health": 9, "home_city": 0, "owner": current_players % 3 + 1}
    for key, value in hidden_unit.items():
        np.copyto(tiles["unit"][key], value, "unsafe", is_hidden)
    assert is_hidden.any(axis=1).sum() > 50
    assert get_observations() == before


@pytest.mark.parametrize(("players", "size"), [(2, 8), (2, 11), (3, 10), (4, 11), (4, 16), (2, 30)])
def test_generated_maps_have_expected_spacing_terrain_and_resources(players, size):
    game = make_batch("polyterra", 100, seed=0, num_players=players, map_size=size)
    game.reset()
    tile_indices = game.records["tile_indices"][0, : size**2]
    tiles = game.records["tiles"][:, tile_indices].reshape(-1, size, size)
    terrain, is_capital = tiles["terrain"], tiles["city"]["is_capital"]
    for ground, capitals, villages in zip(terrain, is_capital, tiles["is_village"], strict=True):
        regions, _ = ndimage.label(np.isin(ground, (tables.FIELD, tables.FOREST)), np.ones((3, 3)))
        assert (capitals.sum(), len(set(regions[capitals]))) == (players, 1)
        for is_selected, min_distance in ((capitals, 5), (capitals | villages, 3)):
            pairs = itertools.combinations(np.argwhere(is_selected), 2)
            assert min(abs(start - end).max() for start, end in pairs) >= min_distance
        settled = capitals | villages
        assert settled[1:-1, 1:-1].sum() == settled.sum()
        is_vacant = ~ndimage.binary_dilation(settled, np.ones((5, 5))) & (ground >= tables.FIELD)
        assert not is_vacant[1:-1, 1:-1].any()
    fractions = np.bincount(terrain.ravel(), minlength=6) / terrain.size
    assert fractions[1:3].sum() == pytest.approx(0.15, abs=0.035)
    assert fractions[4:] / fractions[3:].sum() == pytest.approx([0.15, 0.4], abs=0.05)
    is_settled = is_capital | tiles["is_village"]
    near = [ndimage.binary_dilation(is_settled, np.ones((1, n, n))) for n in (1, 3, 5)]
    rings = near[0], near[1] & ~near[0], near[2] & ~near[1]
    assert [(tiles["resource"][ring] > 0).mean() for ring in rings] == pytest.approx(
        [0, 0.5, 1 / 6], abs=0.04
    )
    pairs = set(zip(tiles["resource"].ravel().tolist(), terrain.ravel().tolist(), strict=True))
    assert {pair for pair in pairs if pair[0]} == {(1, 5), (2, 3), (3, 1), (4, 2), (5, 4), (6, 3)}


def test_first_player_rotates_and_capital_corners_are_uniform():
    game = make_batch("polyterra", 300, seed=0, num_players=3, max_turns=1)
    first = game.reset().acting.argmax(axis=1)
    assert np.bincount(first) == pytest.approx([100] * 3, abs=25)
    tiles = game.records["tiles"]
    x, y = get_coordinates_py((tiles["city"]["is_capital"] & (tiles["owner"] == 1)).argmax(axis=1))
    assert np.bincount(2 * (x > 7) + (y > 7)) == pytest.approx([75] * 4, abs=25)
    for _ in range(3):
        game.step(np.zeros((300, 3), int))
    assert np.array_equal(game.reset().acting.argmax(axis=1), (first + 1) % 3)


@pytest.mark.parametrize(
    ("opponent", "config"),
    [
        ("random", {"num_players": 2, "map_size": 8}),
        ("greedy", {"map_size": 11, "game_mode": "domination"}),
    ],
)
def test_full_episodes_preserve_invariants_and_observation_bounds(opponent, config):
    assert play_and_check(16, opponent, env_count=16, check_interval=3, **config) > 16 * 100


@pytest.mark.parametrize("config", [{"num_players": 2, "map_size": 11}, {"num_players": 4}])
def test_greedy_wins_90_percent_against_random(config):
    greedy, random = (
        ScriptedAgent(name, describe_game("polyterra", **config)) for name in ("greedy", "random")
    )
    assert play_matches([(greedy, random)], 40, seed=0)[0].tally.wins >= 36


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"map_size": 10}, "map_size=10 is too small for num_players=4. Use 11 or more"),
        ({"map_size": 31}, "map_size must be"),
        ({"num_players": 5}, "num_players must be"),
        ({"game_mode": "glory"}, "game_mode must be 'perfection' or 'domination'"),
        ({"max_turns": 0}, "max_turns must be"),
    ],
)
def test_make_batch_rejects_invalid_config_and_names_key(config, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_batch("polyterra", **config)
