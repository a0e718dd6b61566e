"""How this package compiles its inner loops."""

import atexit
import hashlib
import importlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parent
# What any kernel may call or refer to, besides its own package.
_SHARED = [_PACKAGE / name for name in ("compiled.py", "hashing.py", "batches.py")]
_RECORDS = [
    _PACKAGE / "records" / f"{name}.py"
    for name in ("events", "labels", "roles", "steps", "vectors", "verdicts")
]
# By package or module, the other packages that its kernels call.
_CALLS = {
    "monitoring": ["learning"],
    "single_steps": ["decisions", "features", "learning"],
    "twins": [],
}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code on disk.

    Kernels never allocate: the caller passes in the output. That lets Numba drop its reference
    counting, which otherwise costs more than the arithmetic when state is a tuple of arrays.
    """
    usual = numba.config.CACHE_DIR
    file = Path(function.__code__.co_filename)
    numba.config.CACHE_DIR = str(cache_folder(file if file.stem in _CALLS else file.parent))
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = usual


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inner(function: Function) -> Function:
    """Like `routine`, for a function so small or so hot that each caller should hold a copy."""
    options = {**_OPTIONS, "no_cpython_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options)(function))


def accessor(function: Function) -> Function:
    """Like `inner`, for a function that returns part of an array and so must be pasted in."""
    return cast(Function, numba.njit(inline="always", **_OPTIONS)(function))


_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


@cache
def cache_folder(package: Path) -> Path:
    """Where a package's machine code goes, named after all the source that it may contain.

    Numba itself would miss a change to a function or constant from another file.
    """
    own = [] if package == _PACKAGE else sorted(package.glob("*.py")) or [package]
    for name in _CALLS.get(package.stem, ()):
        own += sorted((_PACKAGE / name).glob("*.py"))
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for path in _SHARED + _RECORDS + own:
        digest.update(path.read_bytes())
    return cache_root() / f"{package.stem}-{digest.hexdigest()[:16]}"


@cache
def cache_root() -> Path:
    """Numba reads only a cache that it can write to, so a read-only one is copied for the run."""
    root = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("online-filter"))
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:
        spare = Path(tempfile.mkdtemp(prefix="filter-"))
        atexit.register(shutil.rmtree, spare, ignore_errors=True)
        for file in root.glob("*/*/*.nb[ci]"):
            (folder := spare / file.parent.relative_to(root)).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, folder / file.name)
        return spare
    return root


def on_first_compile(notify: Callable[[], None]) -> None:
    """Call `notify` when some machine code is first missing from the disk."""
    once = cache(notify)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: object) -> None:
            once()

        def on_end(self, _: object) -> None:
            pass

    event.register("numba:compile", Listener())


def without_blas() -> None:
    """Keep Numba from importing SciPy's linear algebra, which is slow and which no kernel uses."""
    if (name := "scipy.linalg.cython_blas") not in sys.modules:
        sys.modules[name] = None  # type: ignore[assignment]
        try:
            importlib.import_module("numba.np.arraymath")
        finally:
            del sys.modules[name]


@inner
def prefetch(array: Any, index: int) -> None:
    """Start loading `array[index]` from memory, as it will soon be needed."""
    _prefetch(numba.int64(array.ctypes.data) + index * array.strides[0])


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_writing, into_every_cache, as_data = map(cgutils.int32_t, (1, 3, 1))
        pointer = builder.inttoptr(arguments[0], cgutils.voidptr_t)
        builder.call(function, [pointer, for_writing, into_every_cache, as_data])

    return numba.void(numba.int64), generate


def bind(function: Any, *first: Any, later: tuple[Any, ...] = ()) -> Callable[..., Any]:
    """A kernel with its first arguments given, and no check of types at each call.

    The others must be of the same types as `later`.
    """
    return partial(function.compile(tuple(map(numba.typeof, (*first, *later)))), *first)
