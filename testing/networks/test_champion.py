"""The agent that ships in the package."""

import itertools

import numpy as np
import pytest

from components.matches import MatchRequest, play_match_requests, play_matches
from components.module_repository import ModuleRepository
from experimentation.config import load_settings
from footsiesgym import describe_game


def load_champions():
    return list(ModuleRepository().get_all("champion@all", describe_game("footsies")))


def test_champion_is_small_and_matches_its_preset():
    agents, preset = load_champions(), load_settings(["experiment=footsies_champion"])
    assert [agent.name for agent in agents] == [f"champion@{n}" for n in range(1, 5)]
    assert sum(agent.path.stat().st_size for agent in agents) < 2_000_000
    assert all(agent.origin["settings"] == preset.get_immutable_settings() for agent in agents)
    assert agents[-1].origin["env_steps"] == pytest.approx(preset.stop.env_steps, rel=0.001)
    assert agents[-1].identity == ModuleRepository().get("champion").identity


def test_each_champion_snapshot_beats_previous_one():
    pairs = [(higher, lower) for lower, higher in itertools.pairwise(load_champions())]
    assert all(match.tally.points > 0.53 * 1000 for match in play_matches(pairs, 1000, seed=0))


def test_champion_beats_every_scripted_opponent_and_breaks_guards():
    champion, *others = map(ModuleRepository().get, ("champion", "random", "noop", "back", "cpu"))
    matches = play_matches([(champion, other) for other in others], 400, seed=0)
    assert all(match.tally.wins > 0.9 * 400 for match in matches)
    request = MatchRequest(champion, others[2], range(10))
    ((_, outcomes),) = play_match_requests([request], np.random.SeedSequence(0))
    assert outcomes.a_events["guard_breaks"] >= 10
