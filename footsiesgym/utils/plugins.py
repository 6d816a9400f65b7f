"""Custom games and networks, which are imported only after the user has trusted them.

A reference is `path/file.py:Name`, `package.module:Name`, or the id of a registered Gymnasium or
PettingZoo env. Configs and agent files store its *name*, which has no directory: `file.py:Name`.
A stored name alone imports nothing, so an untrusted agent file cannot run code.
"""

import ast
import contextlib
import dataclasses
import functools
import hashlib
import importlib
import importlib.util
import sys
import traceback
import types
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import pettingzoo

from footsiesgym.errors import InputError, make_unknown_name_error
from footsiesgym.utils.paths import resolve_path

MODULE_PREFIX = "user_code_"


@dataclasses.dataclass(frozen=True)
class CodeReference:
    """Holds a reference and its file's source, for runners on machines that lack the file."""

    reference: str
    source: bytes | None
    is_restored: bool = dataclasses.field(default=False, compare=False)  # from an earlier command

    @property
    def name(self) -> str:
        """The reference without its directory."""
        return _get_name(self.reference)


TRUSTED_CODE: dict[str, CodeReference] = {}
ADDED_DIRECTORIES: set[str] = set()  # the entries that this module appended to sys.path


def is_reference(text: object) -> bool:
    """Return whether `text` has the form of a reference, or is a registered env id."""
    return isinstance(text, str) and (":" in text or text in _get_registered_envs())


def name_code(reference: str) -> str:
    """Trust `reference`, so that this process may import it, and return its name."""
    register_code([code := read_code(reference)])
    return code.name


def restore_trust(reference: str) -> None:
    """Trust code from an earlier command, unless the user has since trusted another file.

    If the file is missing, its name becomes untrusted, so that it does not resolve to another run's
    file of the same name.
    """
    name = _get_name(reference)
    if name not in TRUSTED_CODE or TRUSTED_CODE[name].is_restored:
        TRUSTED_CODE.pop(name, None)
        with contextlib.suppress(InputError):
            register_code([dataclasses.replace(read_code(reference), is_restored=True)])


@contextlib.contextmanager
def use_code(code: CodeReference | None) -> Iterator[None]:
    """Resolve the name of `code`, unless that is None, to `code` within the context."""
    previous = [TRUSTED_CODE[code.name]] if code and code.name in TRUSTED_CODE else []
    register_code([code] if code else [])
    try:
        yield
    finally:
        register_code(previous)


def check_distinct_names(codes: Iterable[CodeReference]) -> None:
    """Raise `InputError` if two of `codes` differ but have the same name."""
    by_name: dict[str, CodeReference] = {}
    for code in codes:
        if (other := by_name.setdefault(code.name, code)) != code:
            raise InputError(
                f"{other.reference} and {code.reference} would both be stored as {code.name}. "
                "Rename one of the files."
            )


def _get_name(reference: str) -> str:
    location, _, attribute = reference.rpartition(":")
    return f"{Path(location).name}:{attribute}" if location.endswith(".py") else reference


def read_code(reference: str) -> CodeReference:
    """Return the `CodeReference` of `reference`, without trusting or importing it."""
    if not is_reference(reference):
        raise InputError(f"{reference!r} must be file.py:Name, module:Name or a registered env id.")
    location, _, attribute = reference.rpartition(":")
    code = CodeReference(reference, None)
    if location.endswith(".py"):
        path = resolve_path(location)
        if not path.is_file():
            raise InputError(f"There is no file at {path}, for {reference}.")
        code = CodeReference(f"{path}:{attribute}", path.read_bytes())
    return code


def register_code(codes: Iterable[CodeReference]) -> None:
    """Trust `codes`, which the user named in this process or in another."""
    TRUSTED_CODE.update((code.name, code) for code in codes)


def find_code(name: str) -> CodeReference:
    """Return the trusted code with this `name`, or raise `InputError`."""
    if name not in TRUSTED_CODE:
        reference = f"PATH/{name}" if ".py:" in name else name
        raise InputError(
            f"{name} is code that you have not named, so it was not imported. If you trust it, "
            f"give {reference} to --code, or in Python to footsiesgym.name_code."
        )
    return TRUSTED_CODE[name]


@functools.cache
def load_code(code: CodeReference) -> Any:
    """Import and return the class, function or object that `code` refers to."""
    location, _, attribute = code.reference.rpartition(":")
    namespace: dict[str, Any] = {}
    if code.source is not None:
        namespace = vars(_run_file(Path(location), code.source))
    elif location:
        namespace = vars(_import_module(location))
    if attribute in namespace:
        return namespace[attribute]
    if attribute in (envs := _get_registered_envs()):  # the import may just have registered it
        return envs[attribute]
    public_names = [name for name in namespace if not name.startswith("_")]
    raise make_unknown_name_error(
        f"name in {location or 'the env registries'}", attribute, public_names or envs
    )


def is_raised_by_user(error: BaseException) -> bool:
    """Return whether the traceback of `error` includes a user's file, and so is worth showing."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(str(f.f_globals.get("__name__")).startswith(MODULE_PREFIX) for f, _ in frames)


def _get_registered_envs() -> dict[str, Any]:
    envs = {name: functools.partial(gymnasium.make, name) for name in gymnasium.registry}
    # If a game has both APIs, the parallel one, which is faster, overwrites the AEC one.
    for kind, names in (
        ("aec", pettingzoo.aec_registry),
        ("parallel", pettingzoo.parallel_registry),
    ):
        envs |= {name: functools.partial(pettingzoo.make, kind, name) for name in names}
    return envs


def _import_module(name: str) -> types.ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a module's name nor a file that ends in .py.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Cannot import {name}: {error}. Install it, or name a file, as in my_game.py:MyEnv."
        ) from None


@functools.cache
def _run_file(path: Path, source: bytes) -> types.ModuleType:
    """Execute `source` as a module named by its hash, which is portable and shadows no package."""
    if ADDED_DIRECTORIES - {str(path.parent)}:
        _check_sibling_imports(path, source, set())
    module = types.ModuleType(f"{MODULE_PREFIX}{hashlib.sha256(source).hexdigest()[:16]}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for sibling modules; last, so they shadow nothing
        ADDED_DIRECTORIES.add(str(path.parent))
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _check_sibling_imports(path: Path, source: bytes, visited: set[str]) -> None:
    """Raise `InputError` if `source` would import another named file's sibling, not that of `path`.

    A process has one module of each name. Lazy and transitive imports are checked too.
    """
    for name in sorted(_list_imported_names(source) - visited):
        visited.add(name)
        expected = _read_module_sources(path.parent, name)
        if expected and (spec := importlib.util.find_spec(name)):
            origin = next(iter(spec.submodule_search_locations or ()), spec.origin)
            directory = Path(origin or "").parent
            if (
                str(directory) in ADDED_DIRECTORIES
                and _read_module_sources(directory, name) != expected
            ):
                raise InputError(
                    f"{path} imports {name}, but this process takes that module from {directory}, "
                    "where it differs. Rename one of the two modules, or use separate processes."
                )
        for sibling_source in expected.values():
            _check_sibling_imports(path, sibling_source, visited)


def _list_imported_names(source: bytes) -> set[str]:
    """Return the top-level names in the absolute import statements of `source`."""
    names: list[str] = []
    with contextlib.suppress(SyntaxError):  # the import reports it, if that file is ever imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                names += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _read_module_sources(directory: Path, name: str) -> dict[Path, bytes]:
    """Return the source files of the module or package `name` in `directory`, by relative path."""
    paths = [*directory.glob(f"{name}.py"), *directory.glob(f"{name}/**/*.py")]
    return {path.relative_to(directory): path.read_bytes() for path in paths}
