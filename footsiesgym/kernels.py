"""Numba compilation with a disk cache that cannot go stale."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numba.extending

from footsiesgym.utils.kernel_cache import enable_disk_cache

# Kernels in any directory may inline functions from these files.
SHARED_SOURCES = sorted(Path(__file__).with_name("jit").glob("*.py"))


def kernel[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Compile a function that Python calls, and cache the machine code.

    Numba checks only the function's own file for changes, although the machine code also includes
    helpers and tables from other files. It names cache files after `__qualname__`, so a hash of
    the directory's sources is appended to that. Editing any of them then causes a recompilation.
    """
    function.__qualname__ += "_" + _hash_sources(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(error_model="numpy", **options)(function)
    if numba.extending.is_jitted(dispatcher):  # not with NUMBA_DISABLE_JIT
        enable_disk_cache(dispatcher)
    return dispatcher


def nogil_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a long-running `kernel` that releases the GIL."""
    return kernel(function, nogil=True)


def no_alloc_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a `nogil_kernel` that allocates no arrays, and so needs no reference counting."""
    return kernel(function, nogil=True, _nrt=False)


def inline_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper of a kernel. It is inlined, so that the calling loops can be vectorized."""
    return numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)(function)


def helper_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a helper of a `no_alloc_kernel` that is too large, or too often used, to inline."""
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, _nrt=False)(function)


def slice_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile an `inline_kernel` that returns a slice, which needs reference counting."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, _nrt=True)(function)


def shared_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile and cache an `inline_kernel` that Python also calls."""
    return kernel(function, forceinline=True, _nrt=False)


def specialize_kernel(dispatcher: Any, *example_arguments: Any) -> Callable[..., Any]:
    """Return a kernel's entry point for exactly the types and layouts of `example_arguments`.

    Calling it skips Numba's type dispatch, which takes longer than a single env's step. The caller
    must ensure that it passes no other types.
    """
    return dispatcher.compile(tuple(numba.typeof(argument) for argument in example_arguments))


@functools.cache
def _hash_sources(directory: Path) -> str:
    is_package = (directory / "__init__.py").exists()  # another directory may contain a .venv
    paths = sorted(directory.glob("**/*.py" if is_package else "*.py")) + SHARED_SOURCES
    sources = b"".join(path.read_bytes() for path in paths)
    return hashlib.sha256(sources).hexdigest()[:12]
