"""Parses the `Agent` messages of one behavior into arrays."""

import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from footsiesgym.unity.behaviors import Behavior, Camera, is_camera

UNUSED_PLANE = -1  # in a channel map
PNG_BOUNDARY = re.compile(rb"(?<=IEND\xaeB`\x82)(?=\x89PNG)")


class AgentSteps(NamedTuple):
    """The agents of one behavior in one report. Each field has the shape [batch, ...].

    An id can occur twice: for the last step of an episode, then for the first step of the next.
    """

    ids: Sequence[int]
    done: Sequence[bool]
    truncated: Sequence[bool]
    rewards: np.ndarray  # the agent's reward plus its group's, since its previous step
    vectors: np.ndarray
    images: list[np.ndarray]  # for each camera: [batch, channel, y, x]
    masks: np.ndarray  # bool: True for each legal action, with the branches concatenated


def parse_agent_steps(agents: Any, behavior: Behavior, is_channels_last: bool) -> AgentSteps:
    """Convert a non-empty list of `Agent` messages to arrays.

    Raises:
        ValueError: a message is malformed, or does not match `behavior`.
    """
    fields = [
        (a.id, a.done, a.timed_out, a.reward + a.group_reward, a.forbidden, a.sensors[:])
        for a in agents
    ]
    ids, done, truncated, rewards, forbidden, sensor_lists = zip(*fields, strict=True)
    camera_indices = [i for i, sensor in enumerate(sensor_lists[0]) if is_camera(sensor)]
    if len(set(map(len, sensor_lists))) > 1 or len(camera_indices) != len(behavior.cameras):
        raise ValueError("the number of sensors has changed")
    vector_indices = [i for i in range(len(sensor_lists[0])) if i not in camera_indices]
    data = b"".join([sensors[i].floats.packed for sensors in sensor_lists for i in vector_indices])
    vectors = np.frombuffer(data, "<f4").reshape(len(ids), behavior.floats)
    images = [
        np.stack([_parse_image(sensors[i], camera, is_channels_last) for sensors in sensor_lists])
        for i, camera in zip(camera_indices, behavior.cameras, strict=True)
    ]
    reward_array = np.array(rewards, np.float32)
    if not all(np.isfinite(values).all() for values in (reward_array, vectors, *images)):
        raise ValueError("a reward or an observation is NaN or infinite")
    masks = _parse_masks(forbidden, sum(behavior.branches))
    return AgentSteps(ids, done, truncated, reward_array, vectors, images, masks)


def _parse_masks(forbidden: Sequence[bytes], action_count: int) -> np.ndarray:
    if not (action_count and any(forbidden)):
        return np.ones((len(forbidden), action_count), bool)
    data = b"".join([mask or bytes(action_count) for mask in forbidden])
    return np.frombuffer(data, np.uint8).reshape(len(forbidden), action_count) == 0


def _parse_image(sensor: Any, camera: Camera, is_channels_last: bool) -> np.ndarray:
    if camera.is_png:
        image = _merge_planes(_decode_pngs(sensor.png), list(sensor.channel_map), camera.channels)
    else:
        values = np.frombuffer(sensor.floats.packed, "<f4").reshape(sensor.shape)
        image = values.transpose(2, 0, 1) if is_channels_last else values
    if image.shape != camera.shape:
        raise ValueError(f"an image has the shape {image.shape}, not {camera.shape}")
    return image


def _decode_pngs(data: bytes) -> np.ndarray:
    """Decode concatenated PNGs into [plane, y, x], with three planes from each PNG."""
    pngs = PNG_BOUNDARY.split(data) if data.count(b"IEND") > 1 else [data]
    images = (Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB") for png in pngs)
    return np.concatenate([np.asarray(image).transpose(2, 0, 1) for image in images])


def _merge_planes(planes: np.ndarray, channel_map: list[int], channels: int) -> np.ndarray:
    """Average the planes that `channel_map` assigns to one channel, as for a grayscale image."""
    if not channel_map:
        channel_map = [0, 0, 0] if channels == 1 else list(range(channels))
    if channel_map == [*range(channels), *[UNUSED_PLANE] * (len(channel_map) - channels)]:
        return planes[:channels]
    groups = [np.flatnonzero(np.equal(channel_map, channel)) for channel in range(channels)]
    if len(channel_map) > len(planes) or not all(map(len, groups)):
        raise ValueError(f"the channel map {channel_map} does not match its image")
    return np.stack([planes[group].mean(axis=0) for group in groups]).round().astype(np.uint8)
