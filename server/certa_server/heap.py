"""Keeps a server's memory close to what it really uses."""

import ctypes
import gc
import os
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8  # from malloc.h
_HEAPS = 2


def share_heaps() -> None:
    """Have all threads allocate from the same few heaps. It must come before Arrow's import.

    glibc and Arrow's own allocator give each thread a heap, which keeps the most that it ever
    held. Calls land on any thread, so memory would creep up until every heap had seen the largest.
    """
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, _HEAPS)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def release_garbage() -> None:
    """Imports and loading kernels leave gaps in the heap, which glibc keeps unless it is told."""
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
