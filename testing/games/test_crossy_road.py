"""Tests Crossy Road's rules and world generation against known values and a reference model."""

import collections
import itertools
import math
import re
from fractions import Fraction

import numpy as np
import pytest

from footsiesgym import InputError, make_batch
from footsiesgym.crossy_road.config import DOWN, LEFT, RIGHT, STAY, UP
from footsiesgym.crossy_road.generators import BUILT_IN_GENERATORS
from footsiesgym.crossy_road.rows import BUSH, EMPTY, KIND_NAMES, LILYPAD, LOGS, RAIL, ROAD
from footsiesgym.crossy_road.state import DEATH_CAUSES, MAX_ROWS_BEHIND, ROW, ROW_BUFFER_SIZE
from footsiesgym.crossy_road.visible_rows import get_visible_rows
from testing.support.crossy_road import make_uniform_config

FULL_ROW_MASK = "x" * 7 + "o" + "x" * 7
LONG_MASK = "/".join("x" * 30 + "o")  # makes a reset generate the first 32 rows
Row = collections.namedtuple("Row", ROW.names)


def make_game(rows, column=7, **config):
    """Return one env whose rows from 1 on have the fields in `rows`. The player is on row 1."""
    game = make_batch("crossy_road", seed=0, **make_uniform_config("Empty") | config)
    game.reset()
    player = game.records[0, 0]
    player["column"], player["row_count"] = column, len(rows) + 20
    player["rows"][3:] = 0
    for row_index, fields in enumerate(rows, 1):
        player["rows"][row_index] = Row(**dict.fromkeys(ROW.names, 0) | {"cycle": 1} | fields)
    return game


def make_bitmask(*columns):
    return sum(1 << column for column in columns)


def play_step(game, action):
    """Step the game, and return the reward and the death cause, if any."""
    step = game.step([[action]])
    return step.rewards.item(), DEATH_CAUSES[game.get_last_state()["death"].item()]


def get_observation(game):
    return game.reset([False]).observations[0, 0].round(2).tolist()


def generate_worlds(env_count=300, **config):
    """Return rows 3 to 31 of `env_count` new worlds, as Row [env][row]."""
    game = make_batch("crossy_road", env_count, seed=1, mask=LONG_MASK, **config)
    game.reset()
    return [[Row(*row) for row in player["rows"][3:32].tolist()] for player in game.records[:, 0]]


@pytest.mark.parametrize("direction", [1, -1])
def test_observation_of_train_matches_expected_values(direction):
    rail = {"kind": RAIL, "cycle": 30, "speed": 4, "length": 7, "warning": 5}
    game = make_game([rail | {"direction": direction}], mask=FULL_ROW_MASK)
    filled = {6: (0, 3), 7: (1, 7), 8: (5, 11), 9: (9, 14), 10: (13, 14)}
    for time in range(33):
        game.records["time"] = time
        first, last = filled.get(time % 30, (0, -1))
        expected = [1 if first <= x <= last else 0.5 * (time % 30 < 11) for x in range(15)]
        assert get_observation(game) == expected[::direction]


def test_observation_of_car_interpolates_and_wraps():
    game = make_game(
        [{"kind": ROAD, "cycle": 60, "direction": 1, "cells": make_bitmask(13, 14)}],
        mask=FULL_ROW_MASK,
    )
    game.records["time"] = 1  # a quarter of a cell
    assert get_observation(game) == [0.25, *[0] * 12, 0.75, 1]


def test_step_returns_first_applicable_reward():
    game = make_game([{"kind": BUSH, "cells": make_bitmask(5)}, {}])
    rewards = [play_step(game, action)[0] for action in (STAY, LEFT, LEFT, RIGHT, UP, DOWN, UP, UP)]
    assert rewards == [0, -1, -100, -1, 10, -4, 2, 10]
    assert play_step(make_game([{}], reward_scale=0.01), UP)[0] == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"kind": LILYPAD, "cells": make_bitmask(6, 8)}, "water"),
        ({"kind": LOGS, "cells": make_bitmask(6), "cycle": 15, "direction": 1}, "water"),
        ({"kind": ROAD, "cells": make_bitmask(7), "cycle": 15, "direction": 1}, "car"),
        ({"kind": ROAD, "cells": make_bitmask(6), "cycle": 15, "direction": 1}, "car"),
        ({"kind": RAIL, "cycle": 20, "speed": 8, "length": 7, "direction": 1}, "train"),
    ],
)
def test_step_onto_hazard_terminates_without_scoring(row, cause):
    game = make_game([{}, row])
    step = game.step([[UP]])
    assert (step.rewards.item(), step.terminated.item(), step.scores.item()) == (-100, True, 0)
    assert DEATH_CAUSES[game.get_last_state()["death"].item()] == cause
    assert sum(totals.item() for totals in step.events.values()) == 1


def test_step_without_strict_collisions_ignores_arriving_car():
    road = {"kind": ROAD, "cells": make_bitmask(6), "cycle": 15, "direction": 1}
    game = make_game([{}, road], strict_collisions=False)
    assert [play_step(game, UP), play_step(game, STAY)] == [(10, None), (-100, "car")]


def test_log_carries_player_off_the_edge():
    game = make_game(
        [{"kind": LOGS, "cells": make_bitmask(12), "cycle": 15, "direction": 1}], column=12
    )
    assert [play_step(game, STAY) for _ in range(3)] == [(0, None), (0, None), (-100, "swept away")]


def test_step_terminates_at_edge_and_truncates_without_penalty():
    step = make_game([{}], column=14).step([[RIGHT]])
    assert (step.terminated.item(), step.truncated.item()) == (True, False)
    step = make_game([{}], max_steps=1).step([[STAY]])
    assert (step.terminated.item(), step.truncated.item(), step.rewards.item()) == (False, True, 0)


def test_observation_orders_mask_cells_far_to_near_and_left_to_right():
    rows = [{"kind": BUSH, "cells": make_bitmask(1)}, {}, {"kind": BUSH, "cells": make_bitmask(0)}]
    assert get_observation(make_game(rows, column=0)) == [1, 1, 0, 0, 1, 1, 0, 1, 0, 1, 1, 1, 1]
    assert get_observation(make_game(rows, column=0, mask="x.\nx.\nox", flatten=False)) == [
        [1, -1],
        [0, -1],
        [0, 1],
    ]


def test_step_is_blocked_beyond_max_rows_behind():
    game = make_batch("crossy_road", seed=0, **make_uniform_config("Empty"))
    game.reset()
    for action in [UP] * 2 * ROW_BUFFER_SIZE + [DOWN] * MAX_ROWS_BEHIND:
        assert play_step(game, action)[0] != -100
    assert get_observation(game)[-4:] == [1] * 4
    assert play_step(game, DOWN) == (-100, None)
    assert all(get_visible_rows(game.world_configs, game.get_last_state()[0])[-1].unsafe)


def is_occupied(row, column, rotation):
    return bool(row.cells >> (column - rotation * row.direction) % 15 & 1)


def get_rotation(row, time):
    return math.floor(Fraction(15 * time, row.cycle) + Fraction(1, 2))


def is_deadly(row, column, time):
    if row.kind == RAIL:
        head = ((time + row.phase) % row.cycle - 5) * row.speed
        return head - 7 <= (column if row.direction > 0 else 14 - column) < head
    if row.kind in (ROAD, LOGS):
        return is_occupied(row, column, get_rotation(row, time)) == (row.kind == ROAD)
    return row.kind == LILYPAD and not row.cells >> column & 1


def step_reference_model(rows, row_index, column, time, action):
    """Return the player's next (row, column), or None if it dies."""
    target = (
        row_index + (action == UP) - (action == DOWN),
        column + (action == RIGHT) - (action == LEFT),
    )
    if not 0 <= target[1] < 15:
        return None
    if not (rows[target[0]].kind == BUSH and rows[target[0]].cells >> target[1] & 1):
        row_index, column = target
    if is_deadly(row := rows[row_index], column, time):
        return None
    if row.kind == LOGS:
        column += row.direction * (get_rotation(row, time + 1) - get_rotation(row, time))
    return (
        (row_index, column) if 0 <= column < 15 and not is_deadly(row, column, time + 1) else None
    )


def test_step_matches_reference_model_under_random_play():
    game = make_batch("crossy_road", 40, seed=0, generator="default", mask=LONG_MASK)
    game.reset()
    deaths = collections.Counter()
    for actions in np.random.default_rng(0).choice([UP, UP, STAY, *range(5)], (150, 40, 1)):
        expected = [
            step_reference_model([Row(*row) for row in player["rows"].tolist()], *position, action)
            for player, position, (action,) in zip(
                game.records[:, 0],
                game.records[["row", "column", "time"]][:, 0].tolist(),
                actions,
                strict=True,
            )
        ]
        step = game.step(actions)
        positions = game.records[["row", "column"]][:, 0].tolist()
        assert [
            None if dead else position
            for dead, position in zip(step.game_over, positions, strict=True)
        ] == expected
        deaths.update(name for name, totals in step.events.items() if totals[step.game_over].any())
    assert deaths.keys() >= {"hit_by_car", "hit_by_train", "drowned"}


def search_farthest_row(seed, goal, **config):
    """Return the farthest row, up to `goal`, that a breadth-first search of the game reaches."""
    max_states = 400
    game = make_batch("crossy_road", 5 * max_states, seed, max_steps=10**6, **config)
    game.reset()
    alive, actions = game.records[:1].copy(), np.tile(np.arange(5), max_states)[:, None]
    while len(alive) > 0 and alive["row"].max() < goal and alive["time"].max() < 50 * goal:
        count = 5 * len(alive)
        game.records[:count] = alive.repeat(5, axis=0)
        step = game.step(actions, idle=np.arange(5 * max_states) >= count)
        survivors = game.records[:count][~step.game_over[:count]]
        _, unique_indices = np.unique(
            -survivors["row"] * 100 - survivors["column"], return_index=True
        )
        alive = survivors[unique_indices[:max_states]]
    return alive["row"].max(initial=0)


@pytest.mark.parametrize("generator", BUILT_IN_GENERATORS)
def test_built_in_generator_yields_crossable_worlds(generator):
    assert [search_farthest_row(seed, 50, generator=generator) for seed in range(2)] == [50] * 2


def test_generator_yields_crossable_worlds_with_dense_obstacles():
    walls = {"Bush": {"density": [0.7, 0.9]}, "Lilypad": {"density": [0.05, 0.2]}}
    config = {"generator": "nologs", "rows": walls}
    assert [search_farthest_row(seed, 50, **config) for seed in range(2)] == [50] * 2


@pytest.mark.parametrize(
    "wall", [{"like": "Bush", "density": [1, 1]}, {"like": "Logs", "patterns": ["." * 15]}]
)
def test_generator_replaces_uncrossable_section_with_empty_row(wall):
    (rows,) = generate_worlds(1, rows={"Wall": wall}, **make_uniform_config("Wall"))
    assert {row.kind for row in rows} == {EMPTY}


@pytest.mark.parametrize(
    ("generator", "section"),
    [
        ("hybrid", "(C{1,4}|W{1,4}|T{1,4})[EBP]"),
        ("nologs", "[EBPCT]{5}"),
        ("allgrass", "[EB]{5}"),
        ("alllogs", "WWWE"),
        ("lookalike", "CC+B|WW+[BP]|TT?B|E[BE]+"),
        ("lookalikeincdif", "C+B|W+[BP]|TT?B|E[BE]+"),
    ],
)
def test_built_in_generator_matches_section_pattern(generator, section):
    worlds = [
        "".join("EBPCWT"[row.kind] for row in rows) for rows in generate_worlds(generator=generator)
    ]
    assert all(re.fullmatch(f"({section}|E)+.{{0,9}}", world) for world in worlds)
    assert set("".join(worlds)) == set(re.findall("[A-Z]", section))


def test_generator_row_frequencies_match_weights():
    crossable = {"Bush": {"density": [0.1, 0.1]}, "Lilypad": {"density": [1, 1]}}
    rows = generate_worlds(generator="default", rows=crossable, crossing_steps=1000)
    fractions = np.bincount([row.kind for world in rows for row in world]) / (300 * 29)
    assert fractions == pytest.approx([0.1, 0.1, 0.2, 0.2, 0.2, 0.2], abs=0.015)


def test_stretch_length_follows_chance_fading_and_gain():
    def count_road_lengths(generator):
        starts = (
            itertools.takewhile(lambda row: row.kind == ROAD, world)
            for world in generate_worlds(4000, generator=generator)
        )
        return np.bincount([len(list(start)) for start in starts])[1:]

    constant, increasing = count_road_lengths("lookalike"), count_road_lengths("lookalikeincdif")
    assert constant[:3] / constant.sum() == pytest.approx([0, 0.3, 0.7 * 0.51], abs=0.04)
    assert increasing[:2] / increasing.sum() == pytest.approx([0.5, 0.5 * 0.65], abs=0.04)
    growing = [
        {"stretches": [{"rows": {"Rail": 1}, "gain": 1, "fading": 0}, {"rows": {"Empty": 1}}]}
    ]
    (rows,) = generate_worlds(1, generator="custom", generators={"custom": growing})
    assert [row.kind for row in rows[:8]] == [RAIL, EMPTY, *[RAIL, RAIL, EMPTY] * 2]


@pytest.mark.parametrize(
    ("kind", "covered", "lengths", "gap", "max_pieces", "cycles"),
    [
        (ROAD, range(5, 8), range(2, 5), 2, 3, (50, 249)),
        (LOGS, range(6, 13), range(1, 5), 1, 7, (100, 499)),
    ],
)
def test_ring_rows_respect_density_length_and_gap(kind, covered, lengths, gap, max_pieces, cycles):
    rows = [
        row
        for world in generate_worlds(**make_uniform_config(KIND_NAMES[kind]))
        for row in world
        if row.kind == kind
    ]
    rings = [f"{row.cells:015b}" for row in rows]
    unrolled = [(ring * 2)[(ring * 2).index("01") + 1 :][:15] for ring in rings]
    pieces = [re.findall("1+", ring) for ring in unrolled]
    assert {ring.count("1") for ring in rings} == set(covered)
    assert {len(piece) for ring in pieces for piece in ring} == set(lengths)
    assert max(map(len, pieces)) == max_pieces
    assert min(len(space) for ring in unrolled for space in re.findall("0+", ring)) == gap
    assert (min(row.cycle for row in rows), max(row.cycle for row in rows)) == cycles
    assert np.mean([row.direction for row in rows]) == pytest.approx(0, abs=0.05)


def test_generator_keeps_long_pieces_and_last_stretch_of_long_section():
    trucks = {"Trucks": {"like": "Road", "length": [9, 9], "cycle": [999, 999]}}
    unbounded = [{"stretches": [{"rows": {"Trucks": 1}, "chance": 1}, {"rows": {"Empty": 1}}]}]
    config = {"generator": "g", "generators": {"g": unbounded}, "crossing_steps": 1000}
    (rows,) = generate_worlds(1, rows=trucks, **config)
    assert [row.cells.bit_count() for row in rows[:25]] == [9] * 23 + [0, 9]


def test_custom_row_type_uses_pattern_and_can_be_stationary():
    bridge = {"like": "Logs", "patterns": ["#......##......"], "directions": [0, 0, 1]}
    (rows,) = generate_worlds(1, rows={"Bridge": bridge}, **make_uniform_config("Bridge"))
    assert {(row.type, row.cells, row.direction) for row in rows} == {(6, make_bitmask(0, 7, 8), 0)}


def test_seed_determines_worlds_independently_of_actions():
    worlds = []
    for action in (UP, LEFT):
        game = make_batch("crossy_road", seed=5, mask=LONG_MASK, max_steps=30)
        game.reset()
        for _ in range(3):
            while not (step := game.step([[action]])).game_over[0]:
                pass
        worlds.append(step.observations.tolist())
    assert worlds[0] == worlds[1] != game.reset().observations.tolist()


def test_race_shares_world_and_ends_when_both_players_finish():
    game = make_batch("crossy_road", 200, seed=0, num_players=2, mask=LONG_MASK, max_steps=40)
    observations = game.reset().observations
    assert np.array_equal(observations[:, 0], observations[:, 1])
    done_counts, outcomes = np.zeros((200, 2), int), set()
    for actions in np.random.default_rng(0).choice([UP, UP, LEFT, RIGHT], (60, 200, 2)):
        step = game.step(actions)
        assert not step.rewards[done_counts > 0].any()
        done_counts += step.terminated | step.truncated
        assert np.array_equal(step.game_over, (done_counts == 1).all(axis=1))
        done_counts[is_done := step.game_over] = 0
        assert np.array_equal(step.acting, done_counts == 0)
        assert np.array_equal(
            step.ranks[is_done], step.scores[is_done] < step.scores[is_done, ::-1]
        )
        outcomes |= set(map(tuple, step.ranks[is_done].tolist()))
    assert outcomes == {(0, 0), (0, 1), (1, 0)}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"mask": "xxx\nxo\nxxx"}, "mask is ragged: row 2 has 2 cells"),
        ({"mask": "xxx"}, "mask must have exactly one o"),
        ({"mask": "oxo"}, "mask must have exactly one o"),
        ({"mask": "x?o"}, "mask holds '?'"),
        ({"mask": "o" + "x" * 31}, "mask may be at most 31"),
        ({"mask": "nowhere.txt"}, "Cannot read nowhere.txt: No such file"),
        ({"generator": "hybird"}, "Did you mean 'hybrid'"),
        ({"rows": {"Ice": {}}}, "rows.Ice must be a built-in row"),
        ({"rows": {"Bush": {"speed": [1, 2]}}}, "rows.Bush, a Bush row: 'speed'"),
        ({"rows": {"Road": {"cycle": [9, 3]}}}, "rows.Road.cycle must be a range"),
        ({"rows": {"Road": {"density": [0, 2]}}}, "rows.Road.density[1] must be at least 0"),
        ({"rows": {"Road": {"patterns": ["#."]}}}, "rows.Road.patterns must have 15 cells"),
        ({"rows": {"Rail": {"directions": [1, 1, 1]}}}, "cannot stand still"),
        ({"rows": {"Logs": {"directions": [0, 0, 0]}}}, "rows.Logs.directions must be"),
        (make_uniform_config("Raod"), "Did you mean 'Road'"),
        ({"generators": {"custom": []}}, "generators.custom must list 1 to"),
        ({"generators": {"custom": [{"stretches": []}]}}, "Each section of generators.custom"),
        ({"rows": {"Rail": {"cycle": [6, 9]}}}, "rows.Rail.cycle must be above"),
        ({"rows": {"Road": {"length": [14, 14]}}}, "must fit in 15 columns"),
        ({"crossing_steps": 5}, "crossing_steps must be above 5"),
        (
            {"generators": {"g": [{"stretches": [{"rows": {"Bush": 1}, "count": 3}]}]}},
            "generators.g[0].stretches[0].count must be a list",
        ),
        ({"move_rewards": [1]}, "move_rewards needs one reward for each"),
    ],
)
def test_make_batch_rejects_invalid_config_and_names_key(config, message):
    with pytest.raises(InputError, match=re.escape(message)):
        make_batch("crossy_road", **config)


def test_mask_file_accepts_bom_crlf_spaces_and_upper_case(tmp_path):
    (path := tmp_path / "mask.txt").write_bytes(b"\xef\xbb\xbf\r\n. X .\r\n\r\nx o x \r\n\r\n")
    assert make_batch("crossy_road", mask=path).spec.settings["mask"] == ".x./xox"
