"""Footsies' rendering, the envs' render modes, and GIF encoding."""

import io
import itertools
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image, ImageSequence

import footsiesgym
from footsiesgym import InputError, ResetNeededError, make_batch
from footsiesgym.footsies.fights import Fights
from footsiesgym.footsies.game.constants import ActionID, EnvActions
from footsiesgym.footsies.moves import MOVES
from footsiesgym.footsies.rendering import layout
from footsiesgym.footsies.rendering.fighters import Fighter
from footsiesgym.footsies.rendering.scenes import Scoreboard, decode_fighters, draw_scene
from footsiesgym.screen.canvas import Palette
from footsiesgym.screen.gifs import encode_gif
from footsiesgym.screen.window import FrameLimiter
from testing.support.helpers import run_subprocess, sample_random_actions


def draw_fighter(move, frame=0, seat=0, position=0.0, guard=3, overlay=False):
    """Return the palette indices of a scene with one fighter."""
    fighter = Fighter(seat, position, move, frame, guard, 0, 0)
    return np.asarray(draw_scene([fighter], Scoreboard(names=("", "")), overlay))


def measure_extent(pixels, colors):
    """Return how far `colors` extend right of the center, in stage units."""
    columns = np.flatnonzero(np.isin(pixels[60:], colors).any(axis=0))
    return (columns[-1] - layout.WIDTH / 2) / layout.PIXELS_PER_UNIT


def test_draw_scene_gives_each_move_a_distinct_pose():
    # Compare only the suit's pixels, since the effect symbols have other colors.
    silhouettes = [np.isin(draw_fighter(move, 10), layout.SEAT_COLORS[0]) for move in MOVES]
    for a, b in itertools.combinations(silhouettes, 2):
        assert (a ^ b).sum() > 0.2 * a.sum()


@pytest.mark.parametrize(
    ("move", "frames", "attack_range"),
    [
        (ActionID.N_ATTACK, range(4, 6), 1.8),
        (ActionID.B_ATTACK, range(3, 6), 1.6),
        (ActionID.N_SPECIAL, range(11, 15), 2.0),
        (ActionID.B_SPECIAL, range(2, 8), 1.2),
    ],
)
def test_draw_scene_matches_attack_frames_and_range(move, frames, attack_range):
    active_frames = [
        frame for frame in range(MOVES[move].length) if layout.STRIKE in draw_fighter(move, frame)
    ]
    assert active_frames == list(frames)
    body_extent = measure_extent(
        draw_fighter(move, frames[0]), [*layout.SEAT_COLORS[0], layout.BLACK]
    )
    assert body_extent == pytest.approx(attack_range, abs=0.06)
    hitbox_extent = measure_extent(draw_fighter(move, frames[0], overlay=True), layout.HITBOX)
    assert hitbox_extent == pytest.approx(attack_range, abs=0.02)
    assert layout.HURTBOX not in draw_fighter(move, frames[0])


def test_draw_scene_faces_second_seat_left():
    assert measure_extent(draw_fighter(ActionID.N_SPECIAL, 11, seat=1)[:, ::-1], layout.BLACK) > 1.9


def test_guard_meter_is_proportional_to_guard():
    areas = [
        (draw_fighter(ActionID.STAND, guard=guard) == layout.SHIELD).sum() for guard in range(4)
    ]
    assert areas == [0, areas[1], 2 * areas[1], 3 * areas[1]] != [0] * 4


def test_fighters_from_observations_match_server_reports():
    fights, moves = Fights(1), set()
    for inputs in np.random.default_rng(0).choice([[2, 1], [6, 1], [4, 2], [1, 5], [0, 4]], 600):
        fights.advance([inputs], 3)
        for fighter, seat in zip(decode_fighters(fights.observe()[0]), ("p1", "p2"), strict=True):
            report = fights.report()[0][seat]
            fields = "position_x", "current_action_id", "current_action_frame", "guard_health"
            assert fighter[1:5] == tuple(report[field] for field in fields)
            moves.add(fighter.move)
    assert len(moves) > 10


def test_render_returns_same_image_in_every_env(server_port):
    parallel = footsiesgym.make(render_mode="rgb_array")
    served = footsiesgym.FootsiesEnv({"port": server_port}, "rgb_array")
    single = gymnasium.make("Footsies-v0", opponent="noop", render_mode="rgb_array")
    vector = gymnasium.make_vec("Footsies-v0", 2, opponent="noop", render_mode="rgb_array")
    with pytest.raises(ResetNeededError):
        parallel.render()
    for env in (parallel, served, single, vector):
        env.reset()
    start = parallel.render()
    for _ in range(8):
        parallel.step({"p1": EnvActions.FORWARD, "p2": 0})
        served.step({"p1": EnvActions.FORWARD, "p2": 0})
        single.step(EnvActions.FORWARD)
        vector.step([EnvActions.FORWARD, EnvActions.BACK])
    image, (forward, back) = parallel.render(), vector.render()
    assert (image.shape, image.dtype) == ((288, 768, 3), np.uint8)
    same = [
        np.array_equal(image, p) for p in (served.render(), single.render(), forward, back, start)
    ]
    assert same == [True, True, True, False, False]
    assert single.metadata["render_fps"] == parallel.metadata["render_fps"] == 15
    served.close()


def test_draw_shows_final_state_after_last_step():
    game = make_batch("footsies")
    game.reset()
    assert any(game.step(actions).game_over[0] for actions in sample_random_actions(500, 1))
    assert layout.DAMAGE in np.asarray(game.draw())


@pytest.mark.parametrize(
    "make_env",
    [
        lambda: footsiesgym.make(render_mode="human"),
        lambda: footsiesgym.make({"headless": False}),
        lambda: gymnasium.make_vec("Footsies-v0", render_mode="human"),
        lambda: make_batch("footsies", headless=False),
    ],
)
def test_window_shows_each_step_until_closed(make_env, pygame):
    env = make_env()
    with getattr(env, "game", env) as game:
        game.reset()
        for _ in range(4):
            game.step([[EnvActions.FORWARD, EnvActions.ATTACK]])
        shown = pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)
        assert np.array_equal(shown, game.draw().convert("RGB"))
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        game.step([[0, 0]])
        assert not pygame.display.get_init()
        game.step([[0, 0]])


def test_windows_open_and_close_in_any_order(pygame):
    first_env = footsiesgym.make({"headless": False})
    first_env.reset()
    footsiesgym.make(render_mode="human").close()
    last_env = footsiesgym.make(render_mode="human")
    first_env.step({"p1": 0, "p2": 0})
    assert first_env.render() is None
    assert pygame.display.get_surface().get_size() == (768, 288)
    last_env.close()


def test_window_does_not_intercept_sigterm(pygame):
    script = "import footsiesgym, signal; e = footsiesgym.make(render_mode='human'); e.reset()"
    assert (
        run_subprocess(sys.executable, "-c", f"{script}; signal.raise_signal(15)").returncode == -15
    )


def test_missing_pygame_warns_in_human_mode_and_rejects_headless_false(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "pygame", None)
    assert footsiesgym.make(render_mode="human").reset()
    assert "without a window. A window needs pygame" in caplog.text
    with pytest.raises(InputError, match="needs pygame"):
        footsiesgym.make({"headless": False})


def test_invalid_render_mode_is_rejected():
    with pytest.raises(InputError, match="render_mode must be 'rgb_array' or 'human'"):
        footsiesgym.make(render_mode="ansi")
    with pytest.raises(InputError, match="hands cannot draw itself"):
        footsiesgym.OneSeatEnv("hands", opponent="rock", render_mode="rgb_array")
    with pytest.raises(InputError, match="make the env with render_mode"):
        footsiesgym.make().render()


def test_frame_limiter_is_exact_and_does_not_catch_up_after_stall(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    monkeypatch.setattr(
        "time.sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds + 0.001)
    )
    limiter = FrameLimiter(60)
    for frames, stall, end in ((601, 0, 10), (61, 5, 16)):
        clock[0] += stall
        for _ in range(frames):
            limiter.wait()
        assert clock[0] == pytest.approx(end, abs=0.003)


def test_encode_gif_preserves_images_and_durations():
    palette = Palette()
    colors = [palette.add(name) for name in ("white", "red", "black")]
    images = [palette.create_image((9, 7), colors[0]) for _ in range(30)]
    for index, image in enumerate(images):
        image.putpixel((min(index, 20) % 9, index // 25), colors[1 + (index > 9)])
    gif = Image.open(io.BytesIO(encode_gif(images, 30)))
    timeline = [
        pixels
        for frame in ImageSequence.Iterator(gif)
        for pixels in [frame.convert("RGB").tobytes()] * (frame.info["duration"] // 10)
    ]
    assert (len(timeline), gif.n_frames, gif.info["loop"]) == (100, 22, 0)
    assert [timeline[n * 10 // 3 + 1] for n in range(30)] == [
        p.convert("RGB").tobytes() for p in images
    ]


def test_encode_gif_splits_frame_over_max_duration():
    palette = Palette()
    gif = Image.open(
        io.BytesIO(encode_gif([palette.create_image((2, 2), palette.add("red"))] * 2000, 1))
    )
    assert sum(frame.info["duration"] for frame in ImageSequence.Iterator(gif)) == 2_000_000
