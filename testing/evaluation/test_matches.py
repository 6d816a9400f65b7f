"""Tests `play_matches`."""

import numpy as np
import pytest

from components import match_scheduler
from components.matches import play_matches
from components.results import DRAW, LOSS, WIN, compute_outcomes, get_team_seats
from footsiesgym import InputError, describe_game
from footsiesgym.driver import EnvDriver
from footsiesgym.footsies import observations as layout
from models.agent import ScriptedAgent
from testing.support.helpers import create_untrained_agent


def create_scripted_agents(*names, game="footsies", **config):
    return [ScriptedAgent(name, describe_game(game, **config)) for name in names]


class LeftSeatOnlyAgent(ScriptedAgent):
    """Acts in seat p1, and always takes action 0 in seat p2."""

    def act(self, observations, first, mask=None, rows=None):
        faces_right = observations[:, layout.OWN + layout.FACES_RIGHT] == 1
        return super().act(observations, first, mask, rows) * faces_right


def test_compute_outcomes_follows_team_ranks():
    seats = get_team_seats((0, 0, 1, 1), np.array([0, 0, 1, 1]))
    ranks = np.int32([[0, 0, 1, 1], [0, 0, 0, 0], [0, 0, 1, 1], [2, 1, 3, 0]])
    assert compute_outcomes(ranks, seats).tolist() == [WIN, DRAW, LOSS, WIN]


def test_play_matches_balances_seats_and_counts_timeouts_as_draws():
    (match,) = play_matches(
        [(LeftSeatOnlyAgent("random", describe_game("footsies")), *create_scripted_agents("noop"))],
        40,
    )
    assert match.tally == (20, 20, 0)


def test_play_matches_supports_three_seats_with_turns_and_masks(monkeypatch):
    monkeypatch.setattr(match_scheduler, "MAX_BATCH_SIZE", 25)  # so that pairings span batches
    right, wrong = create_scripted_agents("right", "wrong", game="quiz")
    matches = play_matches([(right, wrong), (wrong, right), (right, right)], 30)
    assert [match.tally for match in matches] == [(30, 0, 0), (0, 0, 30), (0, 30, 0)]
    assert (matches[0].a, matches[0].b_identity) == ("right", "quiz-v1/wrong")


def test_untrained_network_obeys_action_masks():
    agent = create_untrained_agent(game="quiz")
    (match,) = play_matches([(agent, *create_scripted_agents("right", game="quiz"))], 300, seed=0)
    assert match.tally.draws == pytest.approx(300 / 27, abs=10)  # 3 guesses, each among 3 actions


def test_play_matches_replays_aborted_episodes_without_counting_them():
    (match,) = play_matches(
        [create_scripted_agents("right", "wrong", game="quiz", abort_every=4)], 60
    )
    assert match.tally == (60, 0, 0)
    with pytest.raises(InputError, match=r"aborted \d+ times by game server failures"):
        play_matches([create_scripted_agents("right", "wrong", game="quiz", abort_every=1)], 3)


def test_play_matches_does_not_block_on_long_episodes(monkeypatch):
    monkeypatch.setattr(match_scheduler, "MAX_BATCH_SIZE", 16)
    steps, step = [], EnvDriver.step
    monkeypatch.setattr(EnvDriver, "step", lambda *arguments: steps.append(1) or step(*arguments))
    noop, back, random = create_scripted_agents("noop", "back", "random")
    matches = play_matches([(noop, back), *[(random, random)] * 15] * 4, 1, seed=0)
    assert [match.tally.draws for match in matches[::16]] == [1] * 4
    assert 4000 < len(steps) < 5000  # waiting for each batch to end would take 16,000


def test_play_matches_is_deterministic_given_seed():
    pairing = create_untrained_agent(), *create_scripted_agents("cpu")
    first, repeated, other = (play_matches([pairing], 500, seed)[0].tally for seed in (1, 1, 2))
    assert first == repeated != other


def test_play_matches_rejects_different_contracts():
    pairing = create_untrained_agent("default"), create_untrained_agent("instant", action_delay=0)
    with pytest.raises(
        InputError, match="instant has action_delay=0, but default has action_delay=8"
    ):
        play_matches([pairing], 2)
