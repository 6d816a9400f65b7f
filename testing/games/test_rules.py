"""Rules that the recordings do not cover, and the separation of the three stages."""

import itertools

import numpy as np
import pytest

from footsiesgym import InputError, make_batch
from footsiesgym.footsies import state, tables
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.game.constants import ActionID, EnvActions
from footsiesgym.footsies.moves import MOVES, Box
from testing.support.helpers import sample_random_actions

LEFT, RIGHT, ATTACK = 1, 2, 4


def create_fights(gap):
    fights = Fights(1)
    fights.blocks["p1"]["position"], fights.blocks["p2"]["position"] = -gap / 2, gap / 2
    return fights


@pytest.mark.parametrize("attacker", [0, 1])
@pytest.mark.parametrize(("extra", "hits"), [(0, True), (1e-6, False)])
def test_advance_hits_when_boxes_share_an_edge(attacker, extra, hits):
    # N_ATTACK's hitbox ends 1.8 in front of the attacker, and BODY starts 0.75 before the victim.
    fights = create_fights(np.float32(2.55 + extra))
    fights.advance([np.roll([ATTACK, 0], attacker)], 5)
    (victim,) = fights.report()["p1" if attacker else "p2"]
    assert (victim["current_action_id"] == ActionID.DAMAGE) == hits


def test_compute_reach_counts_shared_horizontal_edge_as_contact():
    hitbox = Box(x=1, y=1, width=2, height=0.5)
    assert tables._compute_reach((hitbox,), (Box(0, 0, 1, 1),)) == 2.5
    assert tables._compute_reach((hitbox,), (Box(0, 0, 1, 0.99),)) == tables.OUT_OF_REACH


def test_move_data_meets_assumptions_of_tables():
    for move_id, move in MOVES.items():
        strikes = [move.attack.hitbox, move.attack.threat_box] if move.attack else []
        assert all(box.x <= box.width / 2 for _, box in (*move.hurtboxes, *strikes))
        assert move.length < tables.TABLE_FRAMES or move_id == ActionID.DEAD


def test_double_ko_is_draw_and_rewards_difference_of_wins():
    config = {"action_delay": 0, "guard_break_reward": 0.25, "use_reward_budget": True}
    game = make_batch("footsies", use_special_charge_action=True, **config)
    game.reset()
    game._state.rounds["p1"]["guard_hits"] = 2  # p1's win is worth 0.5 less than p2's
    script = [EnvActions.SPECIAL_CHARGE, *[EnvActions.FORWARD] * 14, EnvActions.SPECIAL_CHARGE]
    for action in itertools.chain(script, [EnvActions.NONE] * 10):
        if (step := game.step([[action, action]])).game_over[0]:
            break

    assert step.terminated.tolist() == [[True, True]]
    assert step.ranks.tolist() == step.scores.tolist() == [[0, 0]]
    assert step.rewards.tolist() == [[-0.5, 0.5]]
    assert step.events["specials"].tolist() == [[1, 1]]


def test_ko_on_last_step_is_terminated_and_truncated():
    actions = sample_random_actions(2000, 1)

    def play_first_episode(**config):
        game = make_batch("footsies", **config)
        game.reset()
        return next((t, s) for t, a in enumerate(actions, 1) if (s := game.step(a)).game_over[0])

    steps, knockout = play_first_episode()
    assert knockout.terminated.all()
    assert not knockout.truncated.any()
    _, last_step = play_first_episode(max_t=steps)
    assert last_step.terminated.all()
    assert last_step.truncated.all()
    assert sorted(last_step.ranks[0]) == [0, 1]


def test_seven_action_slots_omit_last_two_features_of_nine():
    narrow, wide = (
        make_batch("footsies", 8, use_special_charge_action=True, action_slots=n) for n in (7, 9)
    )
    assert narrow.reset().observations.shape == (8, 2, 86)
    wide.reset()
    for actions in sample_random_actions(300, 8, choices=7):
        expected = np.delete(wide.step(actions).observations, [48, 49], axis=2)
        np.testing.assert_array_equal(narrow.step(actions).observations, expected)


def test_events_count_started_moves():
    game = make_batch("footsies", action_delay=0, max_t=60)
    game.reset()
    dash_back = [EnvActions.BACK, EnvActions.NONE, EnvActions.BACK, *[EnvActions.NONE] * 7]
    poke = [EnvActions.ATTACK, *[EnvActions.NONE] * 5]
    for action in (dash_back + poke * 3 + [EnvActions.NONE] * 60)[:60]:
        step = game.step([[action, EnvActions.NONE]])
    counts = {name: totals[0].tolist() for name, totals in step.events.items()}
    assert counts == {name: [0, 0] for name in state.EVENTS} | {"dashes": [1, 0], "attacks": [3, 0]}


def test_multi_frame_advance_matches_single_frames_until_ko():
    env_count, rng = 70, np.random.default_rng(0)
    batch, knockout_count = Fights(env_count), 0
    singles = [Fights(1) for _ in range(env_count)]
    for inputs in rng.choice([0, 2, 4, 6, 1, 5], (120, env_count, 2)):
        batch.advance(inputs, 5)
        for single, env_inputs in zip(singles, inputs, strict=True):
            for _ in range(5):
                single.advance([env_inputs])
                if not (single.blocks["p1"]["vital"][0, 0] and single.blocks["p2"]["vital"][0, 0]):
                    knockout_count += 1
                    break
    reports = [single.report() for single in singles]
    assert knockout_count > 20
    assert batch.report().tolist() == np.concatenate(reports).tolist()


def test_observations_ignore_unreported_fields():
    game = make_batch("footsies", 100)
    game.reset()
    for actions in sample_random_actions(50, 100):
        expected = game.step(actions).observations.copy()
    for seat, field in itertools.product(("p1", "p2"), state.HIDDEN_INTS):
        game._state.fights[seat][field] ^= 1
    np.testing.assert_array_equal(game.set_state(game.get_state()).observations, expected)


@pytest.mark.parametrize(
    ("inputs", "frames", "message"),
    [
        ([[8, 0]], 1, "0 to 7"),
        ([[0, -1]], 1, "0 to 7"),
        ([0, 0], 1, "shape"),
        ([[0, 0]], -1, "frames"),
    ],
)
def test_advance_rejects_invalid_inputs_and_changes_nothing(inputs, frames, message):
    fights = Fights(1)
    with pytest.raises(InputError, match=message):
        fights.advance(inputs, frames)
    assert fights.report()["frame_counts"].tolist() == [-1]
