"""A Unity scene as an OpenEnv environment, with all of its agents."""

import base64
import dataclasses
import io
import secrets
from functools import partial
from typing import Any

import numpy as np
from openenv.core.env_server import Environment
from PIL import Image

from footsiesgym.adapters.openenv.server import Service, resolve_episode_id
from footsiesgym.errors import InputError, ResetNeededError, ServerError, make_unknown_name_error
from footsiesgym.unity.behaviors import Behavior
from footsiesgym.unity.bridge import create_default_actions
from footsiesgym.unity.config import UnityConfig
from footsiesgym.unity.executables import PRESETS, get_players_directory, list_env_ids
from footsiesgym.unity.openenv.messages import (
    AgentAction,
    AgentObservation,
    UnityAction,
    UnityObservation,
    UnityState,
)
from footsiesgym.unity.players import open_bridge
from footsiesgym.unity.scene import ACTIVE, TRUNCATED, BehaviorAgents, Scene
from footsiesgym.unity.settings import PlayerConfig
from footsiesgym.utils.validation import SeedInteger, validate_config, validate_value

MAX_FLOAT = float(np.finfo(np.float32).max)


class UnityEnvironment(Environment):
    """One session. The first reset launches a player, as does each with a seed or new `env_id`."""

    SUPPORTS_CONCURRENT_SESSIONS = True

    def __init__(self, config: PlayerConfig) -> None:
        super().__init__()
        self._server_config = self._config = config
        self._scene: Scene | None = None
        self._seats: dict[str, tuple[BehaviorAgents, int]] = {}
        self._reported_done_seats: set[str] = set()
        self._episode_id: str | None = None
        self._step_count, self._include_visual = 0, False

    def reset(
        self,
        seed: Any = None,
        episode_id: Any = None,
        env_id: Any = None,
        include_visual: Any = False,
        parameters: Any = None,
        **extras: Any,
    ) -> UnityObservation:
        """Start an episode. `include_visual` adds PNGs to each of its observations."""
        episode_id = resolve_episode_id(episode_id, extras)
        seed = validate_value(SeedInteger | None, seed, "seed")
        include_visual = validate_value(bool, include_visual, "include_visual")
        config = self._resolve_config(env_id, parameters)
        is_reseeded = seed is not None and not config.editor
        if self._scene is None or config.env_id != self._config.env_id or is_reseeded:
            self._launch_player(config, secrets.randbits(31) if seed is None else seed)
        assert self._scene is not None
        self._config, self._include_visual = config, include_visual
        self._episode_id, self._step_count, self._reported_done_seats = episode_id, 0, set()
        self._scene.bridge.set_parameters(config.parameters)
        self._scene.send_reset()
        return self._run_until_decision(self._scene, first_seat_only=False)

    def step(self, action: UnityAction, timeout_s: Any = None, **_: Any) -> UnityObservation:
        """Apply `action`. Without `action.actions`, play defaults until the first seat acts."""
        first_seat, first_seat_only = next(iter(self._seats), ""), action.actions is None
        is_seat_done = first_seat_only and first_seat in self._reported_done_seats
        if self._scene is None or self._scene.is_done or is_seat_done:
            raise ResetNeededError("No episode is running: reset before you step.")
        self._set_actions({first_seat: action} | (action.actions or {}))
        self._step_count += 1
        self._scene.send_step()
        return self._run_until_decision(self._scene, first_seat_only)

    @property
    def state(self) -> UnityState:
        behavior = next((agents.behavior for agents, _ in self._seats.values()), None)
        actions = (behavior.continuous, behavior.branches) if behavior else None
        actions = actions or PRESETS.get(self._config.env_id)
        return UnityState(
            episode_id=self._episode_id,
            step_count=self._step_count,
            env_id=self._config.env_id,
            behavior_name=behavior.key if behavior else "",
            available_envs=list_env_ids(self._server_config),
            action_spec=_describe_actions(*actions) if actions else {},
            observation_spec=_describe_observations(behavior) if behavior else {},
            seats=list(self._seats),
        )

    def close(self) -> None:
        if self._scene is not None:
            self._scene.bridge.close()
        self._scene, self._seats = None, {}

    def _resolve_config(self, env_id: Any, parameters: Any) -> PlayerConfig:
        """Apply a client's reset arguments. It can select only players installed on the server."""
        env_id = validate_value(str | None, env_id, "env_id") or self._config.env_id
        base_config = self._config if env_id == self._config.env_id else self._server_config
        values = dataclasses.asdict(base_config)
        if env_id != self._server_config.env_id:
            values |= {"env_id": env_id, "binary_path": None, "editor": False}
            values["cache_dir"] = str(get_players_directory(self._server_config))
        parameters = validate_value(dict[str, Any] | None, parameters, "parameters")
        values["parameters"] |= parameters or {}
        return validate_config(PlayerConfig, values)

    def _launch_player(self, config: PlayerConfig, seed: int) -> None:
        """Replace the player. If the new one fails to start, the old one keeps running."""
        bridge = open_bridge(config, (), seed)
        scene = Scene(bridge, bridge.discover_behaviors(), UnityConfig.max_steps)
        self.close()
        self._scene = scene
        for agents in scene.agents.values():
            self._seats |= {name: (agents, i) for i, name in enumerate(agents.behavior.seats)}

    def _set_actions(self, actions: dict[str, AgentAction]) -> None:
        assert self._scene is not None
        for agents in self._scene.agents.values():
            agents.actions = create_default_actions(agents.behavior, agents.masks)
        for name, action in actions.items():
            if name not in self._seats:
                raise make_unknown_name_error("seat", name, self._seats)
            agents, seat = self._seats[name]
            if agents.acting[seat]:
                _write_action(action, agents, seat)

    def _run_until_decision(self, scene: Scene, first_seat_only: bool) -> UnityObservation:
        def is_client_turn() -> bool:
            if first_seat_only:
                return bool(first_agents.acting[0] or first_agents.status[0] > ACTIVE)
            return scene.has_acting_seat

        first_agents, _ = next(iter(self._seats.values()))
        try:
            scene.receive()
            while not (scene.is_done or is_client_turn()):
                self._set_actions({})
                scene.send_step()
                scene.receive()
        except ServerError:
            self.close()
            raise
        return self._build_observation(scene)

    def _build_observation(self, scene: Scene) -> UnityObservation:
        (first_seat, (first_agents, _)), observations = next(iter(self._seats.items())), {}
        for name, (agents, seat) in self._seats.items():
            is_done = agents.status[seat] > ACTIVE or scene.is_done
            is_newly_done = is_done and name not in self._reported_done_seats
            if name == first_seat or agents.acting[seat] or agents.rewards[seat] or is_newly_done:
                observations[name] = self._observe_seat(agents, seat, scene.is_done)
                self._reported_done_seats |= {name} if is_newly_done else set()
        behavior, (stats, scene.bridge.stats) = first_agents.behavior, (scene.bridge.stats, {})
        return UnityObservation(
            **dict(observations[first_seat]),
            action_spec_info=_describe_actions(behavior.continuous, behavior.branches),
            observation_spec_info=_describe_observations(behavior),
            agents=observations,
            all_done=scene.is_done,
            metadata={"stats": stats} if stats else {},
        )

    def _observe_seat(self, agents: BehaviorAgents, seat: int, all_done: bool) -> AgentObservation:
        reward, agents.rewards[seat] = float(agents.rewards[seat]), 0
        pngs = (png for images in agents.images for png in _encode_pngs(images[seat]))
        return AgentObservation(
            vector_observations=agents.vectors[seat].tolist(),
            visual_observations=list(pngs) if self._include_visual else None,
            action_mask=agents.masks[seat].tolist(),
            behavior_name=agents.behavior.key,
            acting=bool(agents.acting[seat]),
            truncated=bool(agents.status[seat] == TRUNCATED),
            reward=reward,
            done=bool(agents.status[seat] > ACTIVE or all_done),
        )


def create_unity_service(config: PlayerConfig) -> Service:
    """Return the service that gives each session its own player."""
    return Service(partial(UnityEnvironment, config), UnityAction, UnityObservation, UnityState)


def _write_action(action: AgentAction, agents: BehaviorAgents, seat: int) -> None:
    behavior = agents.behavior
    if values := action.continuous_actions:
        if len(values) != behavior.continuous or not all(abs(v) < MAX_FLOAT for v in values):
            raise InputError(f"continuous_actions must be {behavior.continuous} finite numbers.")
        agents.actions.continuous[seat] = values
    if indices := action.discrete_actions:
        branches = np.split(agents.masks[seat], np.cumsum(behavior.branches))[:-1]
        legal = [np.flatnonzero(branch).tolist() for branch in branches]
        are_legal = map(list.__contains__, legal, indices, strict=True)
        if len(indices) != len(legal) or not all(are_legal):
            raise InputError(f"discrete_actions must be one from each of {legal}, not {indices}.")
        agents.actions.discrete[seat] = indices


def _encode_pngs(image: np.ndarray) -> list[str]:
    """Encode `image` [channel, y, x] as base64 PNGs: one for RGB, else one for each channel."""
    planes = image if image.dtype == np.uint8 else (image.clip(0, 1) * 255).round().astype(np.uint8)
    pngs = []
    for pixels in [planes.transpose(1, 2, 0)] if len(planes) == 3 else planes:
        Image.fromarray(pixels).save(content := io.BytesIO(), "PNG", compress_level=1)
        pngs.append(base64.b64encode(content.getvalue()).decode())
    return pngs


def _describe_actions(continuous: int, branches: tuple[int, ...]) -> dict[str, Any]:
    return {
        "is_discrete": bool(branches),
        "is_continuous": bool(continuous),
        "discrete_size": len(branches),
        "discrete_branches": list(branches),
        "continuous_size": continuous,
    }


def _describe_observations(behavior: Behavior) -> dict[str, Any]:
    shapes = [list(camera.shape) for camera in behavior.cameras]
    return {"vector_size": behavior.floats, "visual_shapes": shapes}
