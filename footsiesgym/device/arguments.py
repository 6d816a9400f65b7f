"""Tensors as the arguments of a kernel: NumPy views on a CPU, and array descriptors on a GPU."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch


@dataclass(frozen=True)
class TensorView:
    """Views a contiguous tensor as a 1-D array of a dtype that torch lacks, such as a record."""

    tensor: torch.Tensor
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class ArrayType:
    """Describes an array to the compiler. Its shape and strides are not compiled in."""

    dtype: np.dtype[Any]
    ndim: int


type Argument = torch.Tensor | TensorView


def map_arguments(function: Callable[[Any], Any], arguments: Any) -> Any:
    """Apply `function` to each leaf of nested tuples, keeping the types of named tuples."""
    if not isinstance(arguments, tuple):
        return function(arguments)
    values = (map_arguments(function, argument) for argument in arguments)
    return getattr(arguments, "_make", tuple)(values)


def to_numpy(argument: Argument) -> np.ndarray:
    """Return a view of the memory of `argument`, which is on the CPU."""
    if isinstance(argument, TensorView):
        return argument.tensor.numpy().reshape(-1).view(argument.dtype)
    return argument.detach().numpy()


def get_array_type(argument: Argument) -> ArrayType:
    """Return the type of `argument` inside a kernel."""
    if isinstance(argument, TensorView):
        return ArrayType(argument.dtype, 1)
    return ArrayType(_get_numpy_dtype(argument.dtype), argument.ndim)


def pack_arguments(arguments: Argument | tuple[Any, ...]) -> list[int]:
    """Return the 64-bit parameters through which a CUDA kernel receives nested tuples of arrays.

    Each array is an MLIR memref descriptor: two pointers, an offset, the shape and the strides.
    Strides count elements, except that those of a record array count bytes.
    """
    if isinstance(arguments, tuple):
        return [word for argument in arguments for word in pack_arguments(argument)]
    if isinstance(arguments, TensorView):
        pointer, itemsize = arguments.tensor.data_ptr(), arguments.dtype.itemsize
        stride = itemsize if arguments.dtype.fields else 1
        return [pointer, pointer, 0, arguments.tensor.nbytes // itemsize, stride]
    pointer = arguments.data_ptr()
    return [pointer, pointer, 0, *arguments.shape, *arguments.stride()]


@functools.cache
def _get_numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype(str(dtype).removeprefix("torch."))
