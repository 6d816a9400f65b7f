"""The engine against recordings of the original game."""

import json

import numpy as np
import pytest

import footsiesgym
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.reports import PLAYER_FIELDS
from testing.support.recordings import RECORDINGS


def test_fights_match_every_field_of_recorded_frames():
    recorded = dict(np.load(RECORDINGS / "frames.npz"))
    inputs = recorded.pop("inputs")
    fights = Fights(inputs.shape[1])
    reports = [fights.report()]
    for frame_inputs in inputs:
        fights.advance(frame_inputs)
        reports.append(fights.report())

    rows = np.stack(reports)
    actual = {name: np.stack([rows["p1"][name], rows["p2"][name]], -1) for name in PLAYER_FIELDS}
    actual |= {"round_state": rows["round_states"], "frame_count": rows["frame_counts"]}
    assert actual.keys() == recorded.keys()
    for field, expected in recorded.items():
        np.testing.assert_array_equal(actual[field], expected, err_msg=field)


@pytest.mark.parametrize("name", ["default", "additive", "budget", "charge"])
def test_env_matches_recorded_steps(name):
    recorded = dict(np.load(RECORDINGS / f"steps-{name}.npz"))
    env = footsiesgym.make(json.loads(str(recorded["config"])))

    def list_by_seat(values):
        return [values["p1"], values["p2"]]

    np.testing.assert_allclose(
        list_by_seat(env.reset()[0]), recorded["first_observation"], atol=1e-4
    )
    actual = {"observations": [], "rewards": [], "terminated": [], "truncated": []}
    for p1, p2 in recorded["actions"]:
        observations, rewards, terminateds, truncateds, _ = env.step({"p1": p1, "p2": p2})
        values = (
            list_by_seat(observations),
            list_by_seat(rewards),
            terminateds["__all__"],
            truncateds["__all__"],
        )
        for series, value in zip(actual.values(), values, strict=True):
            series.append(value)
        if not env.agents:
            env.reset()

    for field, series in actual.items():
        np.testing.assert_allclose(series, recorded[field], rtol=0, atol=1e-4, err_msg=field)
