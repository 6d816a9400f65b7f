"""The six tools, their status text, and the tabular agent."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from components.module_repository import ModuleRepository
from experimentation import q_agent
from experimentation.q_learning import algorithm
from experimentation.q_learning.q_table import QTable, read_q_table
from footsiesgym import InputError, describe_game
from footsiesgym.players import ConstantPlayer
from footsiesgym.tee_arena.status import make_state_key
from footsiesgym.tee_arena.tools import EPISODE_OVER_TEXT, ToolGame
from testing.support.helpers import create_untrained_agent, run_command
from testing.support.tee_arena import NOOP

PARSED_LINES = """\
Position: (310, 594) | Velocity: (2.0, 0.0)
Health: 7/10 | Armor: 2/10
  - Player 1: pos(470, 594), 10HP, pistol, 160 units away"""
TEEUNIT_TABLE = {
    "q_table": {"('enemy_far', 'hp_3', 'pos_1_5')": {"0": 0.5, "5": 2}},
    "actions": [
        *({"tool": "move", "args": {"direction": value}} for value in ("left", "right", "none")),
        {"tool": "jump", "args": {}},
        *({"tool": "shoot", "args": {"weapon": weapon}} for weapon in (1, 2)),
        {"tool": "hook", "args": {}},
    ],
    "episodes": 20,
    "steps": 938,
    "total_reward": 39.38,
}


class NoopPlayer(ConstantPlayer):
    def __init__(self):
        super().__init__(describe_game("tee_arena"), action=0)

    def act(self, observations, first, mask=None, rows=None):
        return [NOOP] * len(first)


def create_aligned_game(players=2, **config):
    """Return a ToolGame and its tees: the player at (310, 594), and idle enemies to its right."""
    game = ToolGame(NoopPlayer(), num_players=players, **config)
    tees = game._game.records["tees"][0]
    tees["x"][:players], tees["y"] = [310 - 512, 470 - 512, 870 - 512][:players], 594
    return game, tees


def test_status_has_exactly_the_lines_that_clients_parse():
    game, tees = create_aligned_game()
    tees["vx"][0], tees["health"][0], tees["armor"][0] = 2, 7, 2
    lines = game.get_status().splitlines()
    markers = "Position:", "Health:", "units away"
    parsed = [line for line in lines if any(marker in line for marker in markers)]
    assert parsed == PARSED_LINES.splitlines()
    assert {"Tick: 0", "Weapon: pistol | Ammo: 10", "Aim: the nearest enemy"} < set(lines)
    assert make_state_key(game.get_status()) == "('enemy_mid', 'hp_2', 'pos_3_5')"
    assert make_state_key("STATUS: DEAD") == "('default',)"


def test_tool_game_rewards_each_kill_once_and_victory_with_ten():
    game, tees = create_aligned_game(3)
    tees["health"][1:] = 5
    reply = game.call("shoot", {"weapon": 4})
    assert reply == ("Fired the laser. You killed an enemy.", 1.01, 0, 0)
    status = game.call("get_status", {})
    assert (status.reward, game.steps) == (0, 1)
    assert "  - Player 1: DEAD\n" in status.text
    assert status.text.endswith("tick 1: player 0 killed player 1 with the laser")
    for _ in range(7):
        assert game.call("shoot", {})[:2] == ("Still reloading the laser.", 0.01)
    assert game.call("shoot", {})[1:] == (11.01, True, False)
    assert game.call("jump", {}) == (EPISODE_OVER_TEXT, 0, True, False)


def test_tool_game_penalizes_death_but_not_timeout():
    game, tees = create_aligned_game(max_steps=2)
    tees["health"][0] = 1
    game.aim(310, 1000)
    assert game.call("shoot", {"weapon": 3}) == ("Fired the grenade. You died.", -5, True, False)
    assert "STATUS: DEAD" in game.get_status()
    assert "Position:" not in game.get_status()
    game.reset()
    game.jump()
    assert game.call("hook", {}) == ("Hook thrown. Time is up.", 0.01, True, True)


def test_move_and_hook_persist_and_shoot_reports_failures():
    game, tees = create_aligned_game(loadout="standard")
    game.move("left")
    assert game.shoot(4) == "You have no laser."
    assert tees["vx"][0] == -10
    tees["ammo"][0] = 0
    assert (game.shoot(), game.move("none")) == ("The pistol is empty.", "Standing still.")
    game.aim(0, 400)
    game.hook()
    game.jump()
    assert (tees["hook_state"][0], tees["hook_x"][0]) == (2, 32 - 512)
    assert (game.hook(), tees["hook_state"][0]) == ("Hook released.", 0)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("mvoe", {}, "Did you mean 'move'"),
        ("reset", {}, "Unknown tool"),
        ("move", {"direction": "up"}, "'left' or 'right' or 'none'"),
        ("move", {}, "move takes direction: missing"),
        ("jump", {"height": 3}, "jump takes no arguments"),
        ("shoot", {"weapon": 6}, "at least -1 and at most 5"),
        ("aim", {"x": 1, "y": 10**400}, "y must be at least"),
        ("aim", {"x": "1", "y": 2}, "x must be a whole number"),
    ],
)
def test_invalid_tool_call_changes_no_state(name, arguments, cause):
    game = ToolGame()
    before = game.get_status()
    with pytest.raises(InputError, match=cause):
        game.call(name, arguments)
    assert game.get_status() == before
    assert before.count("units away") == 3


def test_update_q_value_moves_a_tenth_toward_target():
    table = QTable(q_table={"a": {"1": 1.0}, "b": {"0": -2.0, "3": -4.0}})
    algorithm.update_q_value(table, algorithm.Transition("a", 1, 0.5, "b"))
    algorithm.update_q_value(table, algorithm.Transition("a", 2, -5, None))
    assert table.q_table["a"] == pytest.approx({"1": 0.9 + 0.1 * (0.5 - 0.95 * 2), "2": -0.5})


def test_get_greedy_action_breaks_ties_regardless_of_key_order():
    entries = [("10", 1.0), ("0", -1.0), ("2", 1.0)]
    actions = [algorithm.get_greedy_action(dict(order)) for order in (entries, entries[::-1])]
    assert actions == [2, 2]


def test_q_agent_trains_table_that_beats_random(tmp_path):
    path, report, corridor = (tmp_path / name for name in ("q.json", "r.json", "corridor.txt"))
    corridor.write_text("########\n#o....o#\n########")
    common = "env.num_players=2", f"env.map={corridor}", "--opponent", "random"
    assert run_command(q_agent.main, "train", path, *common, "--episodes", 400) == 0
    saved = json.loads(path.read_text())
    assert saved.keys() == {*TEEUNIT_TABLE, "metadata"}
    assert (saved["actions"], saved["episodes"]) == (TEEUNIT_TABLE["actions"], 400)
    assert (
        run_command(q_agent.main, "play", path, *common, "--episodes", 200, "--json", report) == 0
    )
    intervals = json.loads(report.read_text())
    assert intervals["q-agent"]["low"] > intervals["random"]["high"]


def test_q_agent_loads_external_table_and_trains_against_agent(tmp_path):
    path = tmp_path / "external.json"
    path.write_text(json.dumps(TEEUNIT_TABLE, indent=1) + "\n\n", "utf-8-sig", newline="\r\n")
    assert read_q_table(path).q_table == TEEUNIT_TABLE["q_table"]
    ModuleRepository().add("fresh", create_untrained_agent(game="tee_arena"))
    assert run_command(q_agent.main, "train", path, "--episodes", 2, "--opponent", "fresh") == 0
    assert read_q_table(path).episodes == 22


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("q.pkl", "anything", "is a pickle"),
        ("q.json", '{"q_table": {"a": {"7": 1}}}', "the actions are 0 to 6"),
        ("q.json", '{"q_table": {"a": {"0": NaN}}}', "q_table.a.0 must be"),
        ("q.json", '{"seed": 1}', "Unknown key 'seed'"),
        ("q.json", '{"q_table": {}, "actions": [{"tool": "fly"}]}', "Unknown tool 'fly'"),
        ("q.json", "[" * 100_000, "is corrupt"),
    ],
    ids=lambda value: value[:20],
)
def test_q_agent_rejects_invalid_table_and_keeps_file(name, content, cause, tmp_path, capsys):
    (path := tmp_path / name).write_text(content)
    assert run_command(q_agent.main, "train", path) == 2
    assert cause in capsys.readouterr().err
    assert path.read_text() == content


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(st.sampled_from(["0", "tool", "args"]), children)
    ),
)


@given(st.sampled_from(list(TEEUNIT_TABLE)), JSON)
def test_read_q_table_returns_table_or_input_error_for_any_json(tmp_path_factory, key, value):
    path = tmp_path_factory.mktemp("table") / "q.json"
    path.write_text(json.dumps(TEEUNIT_TABLE | {key: value}))
    try:
        outcome = read_q_table(path).actions[0].tool
    except InputError as error:
        outcome = str(error)
    assert outcome == "move" or "not a Q-table" in outcome
