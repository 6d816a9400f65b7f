"""Encoders turn network inputs into features [batch, feature]: an MLP, a CNN or a user's module."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from gymnasium.spaces import Box, Dict, Discrete, Space, flatdim
from torch import Tensor, nn

from footsiesgym.adapters.seat_spaces import is_supported_space
from footsiesgym.batch import allocate_zeros
from footsiesgym.errors import InputError
from footsiesgym.utils import plugins
from models.architecture import Architecture
from models.tensors import to_tensors

MIN_SIDE_FOR_STRIDE_4 = 48  # in the first convolution; otherwise the stride is 2
MAX_COLOR_CHANNELS = 4
ROOT_KEY = ""  # stands for observations that are not a dict


class MLP(nn.ModuleList):
    """Linear layers with ReLUs, on flattened observations.

    Attributes:
        has_flat_inputs: whether the observations are float32 vectors already.
    """

    def __init__(self, space: Space[Any], hidden: Sequence[int]) -> None:
        widths = (flatdim(space), *hidden)
        super().__init__(nn.Linear(*pair) for pair in itertools.pairwise(widths))
        self._space = space
        is_vector = isinstance(space, Box) and len(space.shape) == 1
        self.has_flat_inputs = bool(is_vector and space.dtype == "f4")

    def forward(self, observations: Any) -> Tensor:
        features = observations if self.has_flat_inputs else _flatten(observations, self._space)
        for layer in self:
            features = layer(features).relu_()
        return features


class ImageEncoder(nn.Sequential):
    """Strided convolutions from one image to `feature_count` flat features."""

    def __init__(self, space: Box, widths: Sequence[int]) -> None:
        is_channels_last = space.shape[2] <= MAX_COLOR_CHANNELS < space.shape[0]
        channels, *sides = (space.shape[2], *space.shape[:2]) if is_channels_last else space.shape
        layers: list[nn.Module] = []
        for depth, (inputs, outputs) in enumerate(itertools.pairwise((channels, *widths))):
            stride = 4 if depth == 0 and min(sides) >= MIN_SIDE_FOR_STRIDE_4 else 2
            layers += [nn.Conv2d(inputs, outputs, 2 * stride - 1, stride, stride - 1), nn.ReLU()]
            sides = [-(-side // stride) for side in sides]
        super().__init__(*layers, nn.Flatten())
        self.feature_count = widths[-1] * sides[0] * sides[1]
        self._is_channels_last = is_channels_last
        self._scale = max(int(space.high.max()), 1) if space.dtype == "u1" else 1

    def forward(self, images: Tensor) -> Tensor:
        planes = images.permute(0, 3, 1, 2) if self._is_channels_last else images
        return super().forward(planes.float() / self._scale)


class CNN(nn.Module):
    """An `ImageEncoder` for each image, then an MLP on their features and all other inputs."""

    def __init__(self, space: Any, conv: Sequence[int], hidden: Sequence[int]) -> None:
        super().__init__()
        images = find_images(space)
        encoders = [ImageEncoder(image, conv) for image in images.values()]
        self.eyes = nn.ModuleList(encoders)  # the attribute's name is stored in agent files
        self._image_keys = list(images)
        self._other_spaces = (
            {} if ROOT_KEY in images else {key: space[key] for key in sorted(space.keys() - images)}
        )
        width = sum(encoder.feature_count for encoder in encoders)
        pairs = itertools.pairwise(
            (width + sum(map(flatdim, self._other_spaces.values())), *hidden)
        )
        self.layers = nn.Sequential(*(m for pair in pairs for m in (nn.Linear(*pair), nn.ReLU())))

    def forward(self, observations: Any) -> Tensor:
        parts = observations if isinstance(observations, dict) else {ROOT_KEY: observations}
        pairs = zip(self._image_keys, self.eyes, strict=True)
        features = [encoder(parts[key]) for key, encoder in pairs]
        features += [_flatten(parts[key], space) for key, space in self._other_spaces.items()]
        return self.layers(torch.cat(features, dim=1))


def find_images(space: Space[Any]) -> dict[str, Box]:
    """Return each Box with three axes, by its key."""
    parts = space.spaces if isinstance(space, Dict) else {ROOT_KEY: space}
    return {
        key: part
        for key, part in sorted(parts.items())
        if isinstance(part, Box) and len(part.shape) == 3
    }


def build_encoder(architecture: Architecture, space: Space[Any]) -> tuple[nn.Module, int]:
    """Return the encoder for inputs from `space`, and the number of its output features."""
    if not is_supported_space(space):
        raise InputError(
            f"Observations must be Box, Discrete, MultiBinary or a Dict of those, not {space}."
        )
    if not architecture.is_custom:
        conv, hidden = architecture.conv, architecture.hidden
        use_cnn = conv and find_images(space)
        return (CNN(space, conv, hidden) if use_cnn else MLP(space, hidden)), hidden[-1]
    name = architecture.name
    try:
        encoder = plugins.load_code(plugins.find_code(name))(space, **architecture.kwargs)
    except TypeError as error:
        raise InputError(
            f"Cannot call {name} with the observation space and model.kwargs: {error}"
        ) from None
    if not isinstance(encoder, nn.Module):
        raise InputError(f"{name} must make a torch.nn.Module, not a {type(encoder).__name__}.")
    return encoder, _count_features(encoder, space, name)


def _count_features(encoder: nn.Module, space: Space[Any], name: str) -> int:
    batch_size = 3
    with torch.no_grad():
        features = encoder.eval()(to_tensors(allocate_zeros(space, (batch_size,))))
    encoder.train()
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != batch_size:
        actual = tuple(features.shape) if torch.is_tensor(features) else type(features).__name__
        raise InputError(
            f"{name} must return one tensor [row, feature], but for {batch_size} rows it gave "
            f"{actual}."
        )
    return features.shape[1]


def _flatten(observations: Any, space: Any) -> Tensor:
    if isinstance(space, Dict):
        return torch.cat([_flatten(observations[key], space[key]) for key in sorted(space)], dim=1)
    if isinstance(space, Discrete):
        return nn.functional.one_hot(observations.long() - int(space.start), int(space.n)).float()
    values = observations.reshape(observations.shape[0], math.prod(space.shape)).float()
    is_image = observations.dtype == torch.uint8 and isinstance(space, Box)
    return values.div_(max(int(space.high.max()), 1)) if is_image else values
