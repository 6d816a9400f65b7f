"""A kernel cache that is corrupt or cannot be written costs only a compilation."""

import runpy

import numba
import pytest

from footsiesgym.device import compiler

SOURCE = """
from footsiesgym.kernels import kernel

@kernel
def double(value):
    return 2 * value
"""
CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "zero_filled": lambda content: content[:-200].ljust(len(content), b"\0"),
    # The pickle stays valid, and the object code in it does not.
    "overwritten": lambda content: content.replace(b"\x7fELF", b"\0\0\0\0"),
}


@pytest.fixture
def import_kernel(tmp_path, monkeypatch):
    """Return a function that reimports the same kernel, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    (path := tmp_path / "doubling.py").write_text(SOURCE)
    return lambda: runpy.run_path(str(path), run_name=__name__)["double"]


@pytest.mark.parametrize(
    ("suffix", "corruption"),
    [("nbi", "empty"), ("nbi", "truncated"), *(("nbc", name) for name in CORRUPTIONS)],
)
def test_corrupt_cache_file_is_replaced(import_kernel, tmp_path, suffix, corruption):
    import_kernel()(1)
    (path,) = tmp_path.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    for expected_hit_count in (0, 1):
        double = import_kernel()
        assert (double(21), double.stats.cache_hits.total()) == (42, expected_hit_count)


def test_kernels_compile_without_writable_directory(import_kernel, tmp_path, monkeypatch):
    # A file in place of a directory also stops root, who ignores permissions.
    (blocked_path := tmp_path / "__pycache__").touch()
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(blocked_path))
    double = import_kernel()
    assert double(21) == 42
    monkeypatch.setattr(compiler, "_compile_llvm_ir", lambda *_: "code")
    assert compiler.load_llvm_ir(double, ((), ())) == "code"


def test_kernel_compiles_if_cache_becomes_unwritable(import_kernel, tmp_path):
    double = import_kernel()
    (tmp_path / "__pycache__").rmdir()
    (tmp_path / "__pycache__").touch()
    assert double(21) == 42


@pytest.mark.parametrize("corruption", ["empty", "truncated", "zero_filled"])
def test_corrupt_device_cache_file_is_replaced(import_kernel, tmp_path, monkeypatch, corruption):
    double, versions = import_kernel(), iter(["first", "second"])
    monkeypatch.setattr(compiler, "_compile_llvm_ir", lambda *_: next(versions))
    assert compiler.load_llvm_ir(double, ((), ())) == "first"
    (path,) = tmp_path.glob("__pycache__/*.ll")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert [compiler.load_llvm_ir(double, ((), ())) for _ in range(2)] == ["second"] * 2
