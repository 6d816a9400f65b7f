"""Tests Crossy Road's Gymnasium env."""

import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from PIL import Image, ImageSequence

from footsiesgym import InputError, ResetNeededError
from footsiesgym.crossy_road.config import DOWN, STAY, UP
from testing.support.crossy_road import make_uniform_config

ENV_ID = "CrossyRoadEnv-v0"


def finish_episode(env, action):
    steps = [env.step(action)]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(action))
    return steps


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("config", [{}, {"flatten": False, "generator": "lookalike"}])
def test_env_passes_gymnasium_checker(config, pygame):
    check_env(gymnasium.make(ENV_ID, **config).unwrapped)


def test_info_reports_row_score_and_death_cause():
    road = {"like": "Road", "patterns": ["##.############"], "directions": [0, 0, 1]}
    env = gymnasium.make(ENV_ID, rows={"Jam": road}, **make_uniform_config("Jam"))
    observation, info = env.reset(seed=0)
    assert observation.shape == (13,)
    assert info == {"onLayer": "Bush", "newHighscore": False, "score": 0, "death_cause": None}
    assert [step[4] for step in finish_episode(env, UP)] == [
        {"onLayer": "Bush", "newHighscore": True, "score": 1, "death_cause": None},
        {"onLayer": "Jam", "newHighscore": False, "score": 1, "death_cause": "car"},
    ]
    with pytest.raises(ResetNeededError):
        env.step(UP)


def test_pickled_env_matches_original_across_episodes():
    env = gymnasium.make(ENV_ID, max_steps=30, render_mode="ansi")
    env.reset(seed=4)
    env.step(UP)
    copy, trajectories = pickle.loads(pickle.dumps(env)), []
    for instance in (env, copy):
        trajectory = [
            instance.render(),
            *finish_episode(instance, UP),
            instance.render(),
            instance.reset(),
            instance.render(),
        ]
        trajectories.append(repr(trajectory))
    assert trajectories[0] == trajectories[1]


def test_assigned_np_random_determines_world():
    frames = []
    for seed in (1, 1, 2):
        env = gymnasium.make(ENV_ID, render_mode="ansi")
        env.np_random = np.random.default_rng(seed)
        frames.append((env.reset(), env.render())[1])
    assert frames[0] == frames[1] != frames[2]


def test_reset_preserves_global_numpy_rng():
    before = np.random.get_state()[1].tolist()  # noqa: NPY002
    gymnasium.make(ENV_ID).reset(seed=1)
    assert np.random.get_state()[1].tolist() == before  # noqa: NPY002


def test_render_shows_player_on_second_row_from_bottom():
    env = gymnasium.make(ENV_ID, render_mode="ansi")
    env.reset(seed=0)
    assert env.render().splitlines()[-3:] == ["#.............#", "#......@......#", "#" * 15]
    env = gymnasium.make(ENV_ID, render_mode="rgb_array")
    env.reset(seed=0)
    image = env.render()
    assert image.shape == (14 * 50, 15 * 50, 3)
    cells = image[12 * 50 + 35, 25::50].tolist()
    assert [cell != cells[1] for cell in cells] == [x in (0, 7, 14) for x in range(15)]


def test_save_gif_writes_rendered_steps_then_death_frames(tmp_path):
    env = gymnasium.make(ENV_ID, render_mode="rgb_array", generator="alllogs")
    env.reset(seed=3)
    frames, terminated = [env.render()], False
    for action in [DOWN, STAY, *[UP] * 99]:  # the first is blocked
        if not terminated:
            *_, terminated, _, info = env.step(action)
            frames.append(env.render())
    path = env.unwrapped.saveGIF(tmp_path / "new/gifs")
    assert path.name.startswith(f"3-{info['score'] + 1}-")
    with Image.open(path) as gif:
        gif_frames = [
            np.array(frame.convert("RGB"))
            for frame in ImageSequence.Iterator(gif)
            for _ in range(frame.info["duration"] // 100)
        ]
    assert len(gif_frames) == len(frames) + 8
    assert all(map(np.array_equal, gif_frames[:-8], frames, strict=True))


@pytest.mark.parametrize("action", [5, -1, 1.0, [0], True, None])
def test_step_rejects_invalid_action(action):
    env = gymnasium.make(ENV_ID).unwrapped
    env.reset()
    with pytest.raises(InputError):
        env.step(action)


def test_make_vec_steps_all_envs():
    envs = gymnasium.make_vec(ENV_ID, 50, generator="allgrass")
    envs.reset(seed=0)
    assert envs.step(np.zeros(50, int))[1].tolist() == [10] * 50


def test_stable_baselines3_ppo_learns_to_move_up():
    from stable_baselines3 import PPO

    env = gymnasium.make(ENV_ID, max_steps=10, reward_scale=0.1, **make_uniform_config("Empty"))
    model = PPO("MlpPolicy", env, n_steps=256, n_epochs=4, learning_rate=3e-3, gamma=0.5, seed=0)
    model.learn(1024)
    assert model.predict(env.reset()[0], deterministic=True)[0] == UP
