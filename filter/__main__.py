"""The `filter` process: what only a program of its own may do to the interpreter."""

import ctypes
import gc
import os
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def start() -> None:
    # Batches make many short-lived objects and next to no cycles.
    gc.set_threshold(50_000)
    # A thread that comes back from a kernel must not wait long for the interpreter.
    sys.setswitchinterval(0.0002)
    sys.meta_path.insert(0, _WithoutPandas())
    # Its threads would spin on the cores that ours need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # or it keeps a heap of its own
    _tune_allocator()

    from filter.cli import main

    try:
        main(prog_name="filter")
    finally:
        gc.freeze()  # Collecting Numba's objects at exit takes longer than a small replay.


class _WithoutPandas:
    """Arrow would import it, for a quarter of a second, to see if a list is one of its series."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def _tune_allocator() -> None:
    """Have glibc reuse a batch's arrays, keep one heap for all threads, and return big ones."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 32 << 20)


if __name__ == "__main__":
    start()
