"""Numba's disk cache, where a corrupt or unwritable file costs only a compilation.

This is the only module that uses the private parts of `numba.core.caching`.
"""

import contextlib
import pickle
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile

from footsiesgym.utils.files import append_checksum, read_checksummed


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the machine code of the Numba function `dispatcher`, if any directory is writable."""
    with contextlib.suppress(RuntimeError):  # Numba found no writable directory
        dispatcher._cache = _FunctionCache(dispatcher.py_func)


class _FunctionCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(
            self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp()
        )

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        with contextlib.suppress(OSError):  # such as a full disk
            super().save_overload(signature, compile_result)


class _ChecksummedCacheFile(IndexDataCacheFile):
    """Treats a corrupt index or data file as a cache miss, after which Numba overwrites it."""

    def _dump(self, value: Any) -> bytes:
        return append_checksum(super()._dump(value))  # pickle ignores trailing bytes

    def _load_index(self) -> dict[Any, str]:
        try:
            return super()._load_index()
        except Exception:  # unpickling corrupt bytes can raise any exception
            return {}

    def _load_data(self, name: str) -> Any:
        # Corrupt object code in a valid pickle would abort the process inside LLVM.
        content = read_checksummed(Path(self._data_path(name)))
        return None if content is None else pickle.loads(content)
