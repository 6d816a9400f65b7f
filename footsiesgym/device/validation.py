"""Checks of devices and tensors. None of them reads a tensor's values or waits for a GPU."""

import contextlib
import importlib.util
from collections.abc import Iterator
from typing import Any

import torch

from footsiesgym.device.compiler import MIN_COMPUTE_CAPABILITY
from footsiesgym.errors import InputError


def resolve_device(device: str | torch.device) -> torch.device:
    """Return `device` as tensors report it, which for a GPU includes its index.

    Raises:
        InputError: if kernels cannot run on it.
    """
    try:
        resolved = torch.device(device)
    except RuntimeError, TypeError:
        resolved = None
    if resolved is None or resolved.type not in ("cpu", "cuda"):
        raise InputError(f'device must be "cpu", "cuda" or "cuda:INDEX", not {device!r}.')
    if resolved.type == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available() or torch.version.cuda is None:
        raise InputError(
            f'device="{resolved}" needs an NVIDIA GPU, but torch finds no usable one. Check the '
            'driver with nvidia-smi, or use device="cpu".'
        )
    index = torch.cuda.current_device() if resolved.index is None else resolved.index
    if index >= (gpu_count := torch.cuda.device_count()):
        raise InputError(f'device="{resolved}" does not exist. Use an index below {gpu_count}.')
    if (capability := torch.cuda.get_device_capability(index)) < MIN_COMPUTE_CAPABILITY:
        raise InputError(
            f'device="{resolved}" has compute capability {capability}, but the kernels need '
            f'{MIN_COMPUTE_CAPABILITY} or later. Use device="cpu".'
        )
    if importlib.util.find_spec("numba_cuda_mlir") is None:
        raise InputError(
            f"device=\"{resolved}\" needs numba-cuda-mlir. Run pip install '.[cuda]' in the "
            'footsiesgym directory, or use device="cpu".'
        )
    return torch.device("cuda", index)


@contextlib.contextmanager
def translate_out_of_memory(message: str) -> Iterator[None]:
    """Turn the GPU's out-of-memory error into an `InputError` with `message`."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(message) from None


def check_tensor(
    value: Any, name: str, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> None:
    """Raise an `InputError` that names `name` unless `value` is a dense tensor as specified."""
    if not isinstance(value, torch.Tensor):
        actual = type(value).__name__
    elif value.layout != torch.strided:
        actual = f"a {value.layout} tensor"
    elif (value.shape, value.dtype, value.device) != (shape, dtype, device):
        actual = f"{value.dtype} of shape {tuple(value.shape)} on {value.device}"
    else:
        return
    raise InputError(f"{name} must be a {dtype} tensor of shape {shape} on {device}, not {actual}.")
