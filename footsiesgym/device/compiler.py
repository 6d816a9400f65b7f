"""Compiles a Numba CPU kernel for CUDA: Python to LLVM IR, to PTX, to a cubin that is cached.

numba-cuda-mlir does only the first stage. Its own later stages have no option that turns off fused
multiply-add, whose rounding differs from the CPU engine's and so changes hits at the edge of range.
"""

import contextlib
import functools
import hashlib
import importlib.metadata
import re
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any

from numba.extending import is_jitted

from footsiesgym.device.arguments import ArrayType
from footsiesgym.utils.files import append_checksum, read_checksummed, write_atomically

ENTRY_NAME = "entry"
# The PTX is for the oldest GPUs that CUDA 13 supports, so all GPUs run the PTX that is tested.
MIN_COMPUTE_CAPABILITY = (7, 5)
_PTX_ARCHITECTURE = "{}{}".format(*MIN_COMPUTE_CAPABILITY)
_SOURCE_HASH = hashlib.sha256(
    Path(__file__).read_bytes() + Path(__file__).with_name("arguments.py").read_bytes()
).hexdigest()

# The `ArrayType`s of a kernel's `inputs` and of its `buffers`, as nested tuples.
type Signature = tuple[tuple[Any, ...], tuple[Any, ...]]


def load_cubin(kernel: Any, signature: Signature, compute_capability: tuple[int, int]) -> bytes:
    """Return the machine code of `kernel` for one GPU architecture, using the disk cache.

    Args:
        kernel: a `no_alloc_kernel` with the parameters (start, stop, inputs, buffers).
        signature: the types of `inputs` and `buffers`.
        compute_capability: the GPU's, such as (9, 0).

    Returns:
        A cubin whose function `ENTRY_NAME` takes (count, inputs, buffers), and in each thread
        below `count` calls `kernel` with a range of one index.
    """
    from cuda.bindings import nvjitlink

    return _load_or_build(
        _get_cache_path(kernel, (signature, compute_capability, nvjitlink.version()), "cubin"),
        lambda: assemble_cubin(compile_ptx(kernel, signature), compute_capability),
    )


def load_llvm_ir(kernel: Any, signature: Signature) -> str:
    """Return the NVVM IR of `kernel`, using the disk cache. It needs no GPU. See `load_cubin`."""
    path = _get_cache_path(kernel, signature, "ll")
    return _load_or_build(path, lambda: _compile_llvm_ir(kernel, signature).encode()).decode()


def compile_ptx(kernel: Any, signature: Signature) -> str:
    """Return the PTX of `kernel`. It needs no GPU. The arguments are those of `load_cubin`."""
    from numba_cuda_mlir.numba_cuda.cudadrv.nvvm import CompilationUnit, LibDevice

    unit = CompilationUnit({"arch": f"compute_{_PTX_ARCHITECTURE}", "fma": False})
    unit.add_module(load_llvm_ir(kernel, signature).encode())
    unit.lazy_add_module(LibDevice().get())
    return unit.compile().decode()


def assemble_cubin(ptx: str, compute_capability: tuple[int, int]) -> bytes:
    """Assemble `ptx` here, because a driver rejects the PTX of a toolkit newer than itself."""
    from cuda.bindings import nvjitlink

    options = ["-arch=sm_{}{}".format(*compute_capability)]
    linker = nvjitlink.create(len(options), options)
    try:
        source = ptx.encode()
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, source, len(source), ENTRY_NAME)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)


def _get_cache_path(kernel: Any, variant: object, suffix: str) -> Path | None:
    """Return a path in Numba's cache directory, if any, named by a hash of all build inputs."""
    if kernel.stats.cache_path is None:
        return None
    key = (
        kernel.py_func.__module__,
        kernel.py_func.__qualname__,  # ends in a hash of its sources: see `kernels.kernel`
        _SOURCE_HASH,
        importlib.metadata.version("numba-cuda-mlir"),
        variant,
    )
    digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
    return Path(kernel.stats.cache_path, f"{kernel.py_func.__name__}-{digest}.{suffix}")


def _load_or_build(path: Path | None, build: Callable[[], bytes]) -> bytes:
    if path is None:
        return build()
    if (content := read_checksummed(path)) is None:
        content = build()
        # Written atomically, since learners start together. If that fails, each process compiles.
        with contextlib.suppress(OSError):
            write_atomically(path, append_checksum(content))
    return content


def _compile_llvm_ir(kernel: Any, signature: Signature) -> str:
    from numba_cuda_mlir import compiler, mlir_optimization, types

    cuda: Any = importlib.import_module("numba_cuda_mlir.cuda")  # its stubs are incomplete
    run_range = _convert_to_device_function(kernel)

    def entry(count: Any, inputs: Any, buffers: Any) -> None:
        index = cuda.grid(1)
        if index < count:
            run_range(index, index + 1, inputs, buffers)

    entry.__annotations__ = {}  # the compiler would read them as a signature
    argument_types = (types.int64, *map(_to_compiler_type, signature))
    # The public `inspect_llvm` takes twice as long: it also builds machine code, which is not used.
    options = {"chip": f"sm_{_PTX_ARCHITECTURE}"}
    result = compiler._compile(entry, argument_types, options | {"output": "ltoir"})
    return _patch_llvm_ir(mlir_optimization.get_llvmir(result, options))


@functools.cache
def _convert_to_device_function(dispatcher: Any) -> Any:
    """Return a device copy of a Numba function, whose callees are converted recursively."""
    from numba_cuda_mlir import cuda

    function = dispatcher.py_func
    namespace = dict(function.__globals__)
    for name in function.__code__.co_names:
        if is_jitted(namespace.get(name)):
            namespace[name] = _convert_to_device_function(namespace[name])
    copy = FunctionType(function.__code__, namespace)
    return cuda.jit(copy, device=True, chip=f"sm_{_PTX_ARCHITECTURE}", inline="never")


def _to_compiler_type(argument: ArrayType | tuple[Any, ...]) -> Any:
    from numba_cuda_mlir import types
    from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype

    if isinstance(argument, tuple):
        return types.BaseTuple.from_types(list(map(_to_compiler_type, argument)), type(argument))
    is_record = argument.dtype.fields is not None  # byte strides: see `pack_arguments`
    return types.Array(from_dtype(argument.dtype), argument.ndim, "A", aligned=not is_record)


def _patch_llvm_ir(llvm_ir: str) -> str:
    """Rename the entry point, inline all other functions, and align the fields of records.

    numba-cuda-mlir declares every field of a record unaligned, which turns one 4-byte access into
    four 1-byte accesses. The records that our kernels use have only aligned fields.
    """
    (mangled_name,) = re.findall(r"^define ptx_kernel void @(\w+)", llvm_ir, re.MULTILINE)
    llvm_ir = llvm_ir.replace(mangled_name, ENTRY_NAME)
    llvm_ir = re.sub(
        r"(?m)^define (?!ptx_kernel)(.*) \{$", r"define internal \1 alwaysinline {", llvm_ir
    )
    return re.sub(r"(?m)(\b(?:load|store) (?:i32|float)\b.*), align 1$", r"\1, align 4", llvm_ir)
