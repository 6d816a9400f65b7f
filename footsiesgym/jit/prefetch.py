"""Software prefetching of records, for batches that exceed the CPU cache."""

from typing import Any

import numba.extending
from llvmlite import ir

CACHE_LINE_BYTES = 64
READ_ACCESS, MAX_LOCALITY, DATA_CACHE = (ir.IntType(32)(flag) for flag in (0, 3, 1))


@numba.extending.intrinsic
def prefetch(_: Any, record: Any) -> Any:
    """Start loading all of `record` into the cache. Kernels call it as `prefetch(record)`."""
    return numba.void(record), _make_codegen(record.size)


@numba.extending.intrinsic
def prefetch_start(_: Any, record: Any) -> Any:
    """Start loading only the first cache line of `record`."""
    return numba.void(record), _make_codegen(CACHE_LINE_BYTES)


def _make_codegen(size: int) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = builder.bitcast(arguments[0], ir.IntType(8).as_pointer())
        function_type = ir.FunctionType(ir.VoidType(), [start.type, *[READ_ACCESS.type] * 3])
        intrinsic = builder.module.declare_intrinsic("llvm.prefetch", [start.type], function_type)
        for offset in range(0, size, CACHE_LINE_BYTES):
            address = builder.gep(start, [ir.IntType(64)(offset)])
            builder.call(intrinsic, [address, READ_ACCESS, MAX_LOCALITY, DATA_CACHE])

    return generate_code
