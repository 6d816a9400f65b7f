"""Loads a cubin and launches it on torch's current stream, through the CUDA driver API."""

import functools
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver

from footsiesgym.device.compiler import ENTRY_NAME, Signature, load_cubin
from footsiesgym.errors import InputError

THREADS_PER_BLOCK = 64


class CudaFunction:
    """Holds a kernel on one GPU. It is never unloaded, since a CUDA graph may refer to it."""

    def __init__(self, cubin: bytes, device: torch.device) -> None:
        self._device = device
        # The primary context is the one that torch uses.
        handle = _check_result(driver.cuDeviceGet(device.index))
        self._context = _check_result(driver.cuDevicePrimaryCtxRetain(handle))
        _check_result(driver.cuCtxPushCurrent(self._context))
        try:
            module = _check_result(driver.cuModuleLoadData(cubin))
            self._function = _check_result(driver.cuModuleGetFunction(module, ENTRY_NAME.encode()))
        finally:
            driver.cuCtxPopCurrent()

    def launch(self, thread_count: int, parameter_addresses: np.ndarray) -> None:
        """Enqueue at least `thread_count` threads, without waiting for them.

        Args:
            parameter_addresses: int64 [parameter], the host address of each parameter's value.
        """
        stream = torch.cuda.current_stream(self._device).cuda_stream
        grid = (-(-thread_count // THREADS_PER_BLOCK), 1, 1)
        block, parameters = (THREADS_PER_BLOCK, 1, 1), parameter_addresses.ctypes.data
        _check_result(driver.cuCtxPushCurrent(self._context))
        try:
            _check_result(
                driver.cuLaunchKernel(self._function, *grid, *block, 0, stream, parameters, 0)
            )
        finally:
            driver.cuCtxPopCurrent()


@functools.cache
def load_function(kernel: Any, signature: Signature, device: torch.device) -> CudaFunction:
    """Load `kernel` on `device`, compiling it unless it is cached. See `load_cubin`."""
    cubin = load_cubin(kernel, signature, torch.cuda.get_device_capability(device))
    try:
        return CudaFunction(cubin, device)
    except RuntimeError as error:
        raise InputError(
            f"The game's kernel cannot be loaded on {device}: {error}. It needs free GPU memory "
            'and an NVIDIA driver for CUDA 13. Otherwise use device="cpu".'
        ) from None


def _check_result(result: tuple[Any, ...]) -> Any:
    """Raise if a driver call failed. Otherwise return the value after its status, if any."""
    status, *values = result
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver returned {status.name}")
    return values[0] if values else None
