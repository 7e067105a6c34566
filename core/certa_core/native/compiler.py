"""The decorators that turn functions into kernels, and the cache of their machine code."""

import hashlib
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from pathlib import Path
from typing import Any, cast, get_type_hints

from numba import config
from numba.core import caching
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic

import certa_model
from certa_core.native import lowering  # noqa: F401  (registers spans and structs with numba)
from certa_core.native.layout import numba_type
from certa_core.native.steps import KernelCompiler, Step

_PACKAGES = {
    "certa_core": Path(__file__).parent.parent,
    "certa_model": Path(certa_model.__file__).parent,
}
_IMPORT = re.compile(r"^from (certa_core|certa_model)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_OPTIONS = {"nopython": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_log = logging.getLogger("certa.kernels")
_loaders: list[Callable[[], object]] = []


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that Python calls, by position. It runs without the GIL.

    Its annotations are its one signature: int, float, bool, Call, Span[...] or a Struct. A Span
    accepts any contiguous buffer with items of the right size, writable or not.
    """
    compiled: Any = None
    # Read the sources now, while they are still the ones that were imported.
    _cache_folder(function.__code__.co_filename)

    def load() -> Any:
        nonlocal compiled
        compiled = compiled or _compile(function)
        return compiled

    @wraps(function)
    def call(*arguments: Any) -> Any:
        return (compiled or load())(*arguments)

    if function.__module__.startswith("certa_core."):
        _loaders.append(load)
    return cast(F, call)


def step[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call, once for each set of argument types."""
    # Left unsaid, it would be inherited from whichever caller was compiled first.
    return cast(F, Step(function, **_OPTIONS, forceinline=False))


def inline[F: Callable[..., Any]](function: F) -> F:
    """Make a step that is always merged into its caller, for use inside hot loops."""
    return cast(F, Step(function, **_OPTIONS, forceinline=True))


def instruction(define: Callable[..., Any]) -> Callable[..., Any]:
    """Make an intrinsic: `define(typing, *types)` returns a signature and its LLVM emitter."""
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(define))


def has_cpu_feature(context: Any, name: str) -> bool:
    """Say whether the processor being compiled for has an LLVM feature, such as "avx2"."""
    return f"+{name}" in context.codegen().magic_tuple()[2].split(",")


def load_kernels() -> None:
    """Load every kernel imported so far from the cache, compiling those that are not there."""
    for load in _loaders:
        load()


def _compile(function: Callable[..., Any]) -> Any:
    """Return the compiled entry point, which skips numba's search for a matching signature."""
    hints = get_type_hints(function)
    signature = tuple(numba_type(hint) for name, hint in hints.items() if name != "return")
    options = {**_OPTIONS, "nogil": True}
    dispatcher = CPUDispatcher(function, targetoptions=options, pipeline_class=KernelCompiler)
    with _despite_a_failing_cache():
        dispatcher._cache = _Cache(function)
    return dispatcher.compile(signature)


@contextmanager
def _despite_a_failing_cache() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _log.warning("cannot keep compiled kernels (%s); set CERTA_KERNEL_CACHE", error)


@cache
def _cache_folder(source_file: str) -> Path:
    """Name a folder after a kernel's file and every file of Certa that it imports, however far.

    numba checks only the kernel's own file, and would run stale code after a callee changed.
    """
    sources, unread = set(), [Path(source_file)]
    while unread:
        sources.add(path := unread.pop())
        unread += _read_source(path)[1] - sources
    digests = sorted(_read_source(path)[0] for path in sources)
    digest = hashlib.sha256(repr((digests, config.BOUNDSCHECK, sys.version)).encode())
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    root = os.environ.get("CERTA_KERNEL_CACHE") or user_cache / "certa" / "kernels"
    return Path(root) / f"{Path(source_file).stem}-{digest.hexdigest()[:16]}"


@cache
def _read_source(path: Path) -> tuple[str, set[Path]]:
    """Return a file's digest, and the files of Certa that it imports from."""
    source, imported = path.read_text("utf-8"), set()
    for package, inner, names in _IMPORT.findall(source):
        module = _PACKAGES[package].joinpath(*inner.split("."))
        if module.is_dir():
            files = (module / f"{name}.py" for name in re.findall(r"\w+", names))
            imported |= {file for file in files if file.exists()}
        else:
            imported.add(module.with_suffix(".py"))
    return hashlib.sha256(source.encode()).hexdigest(), imported


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], source_file: str) -> None:
        self._line = function.__code__.co_firstlineno
        self._py_file = source_file

    @classmethod
    def from_function(cls, function: Callable[..., Any], source_file: str) -> _Locator:
        locator = cls(function, source_file)
        locator.ensure_cache_path()
        return locator

    def get_cache_path(self) -> str:
        return str(_cache_folder(self._py_file))

    def get_source_stamp(self) -> str:
        return _cache_folder(self._py_file).name

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheFiles(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheFiles
    _first_miss = threading.Lock()
    # numba's own guard acts only on Windows, so a full disk would fail the kernel's first call.
    _guard_against_spurious_io_errors = staticmethod(_despite_a_failing_cache)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        # NUMBA_CACHE_LOCATOR_CLASSES replaces the locator, and with it the folder's name.
        folder = _cache_folder(self._py_func.__code__.co_filename)
        return super()._index_key(signature, codegen), folder.name

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Load machine code and no more. What numba would keep for compiling takes 100 MB."""
        found = None
        # numba first sets up its whole compiler, and its allocator, which kernels never call.
        with self._guard_against_spurious_io_errors():
            found = self._load_overload(signature, context)
        if found is not None:
            found.library._shared_module.close()  # LLVM code, for linking into other kernels
        elif self._first_miss.acquire(blocking=False):
            _log.warning("Compiling Certa's kernels: up to a minute, the first time only.")
        return found
