"""What saves this process time and memory, and changes no result."""

import atexit
import ctypes
import gc
import os
import platform
import sys

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # at Python's 700, a fifth of the time of importing goes to collecting nothing
_GIL_SECONDS = 0.0005  # a thread that is back from Polars or NumPy waits this long for one that runs Python
# Taking memory from the system costs as much as the arithmetic on it, so both allocators keep what is freed for a
# while, large blocks too, in heaps that threads share. For glibc: M_ARENA_MAX, M_MMAP_THRESHOLD and M_TRIM_THRESHOLD.
_MALLOC_OPTIONS = {-8: 1, -3: 2**25, -1: 2**28}
_POLARS_ALLOCATOR = "_RJEM_MALLOC_CONF"
_POLARS_OPTIONS = f"narenas:{-(-(os.cpu_count() or 1) // 4)},dirty_decay_ms:5000,oversize_threshold:0"
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """For the command's own process, before it imports Polars. The Python interface leaves its host alone."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    sys.setswitchinterval(_GIL_SECONDS)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "10")  # or its idle threads spin for a tenth of a second
    if _GLIBC:
        # A parent process that has imported Polars passes on Polars' own options here. Later ones take precedence.
        os.environ[_POLARS_ALLOCATOR] = f"{os.environ.get(_POLARS_ALLOCATOR, '')},{_POLARS_OPTIONS}".lstrip(",")
        os.environ.setdefault("POLARS_THP", "1")
        for option, value in _MALLOC_OPTIONS.items():
            _GLIBC.mallopt(option, value)


def exit_without_collecting() -> None:
    """Saves most of a second. Only where no users' code runs, since a file that it left open would not be flushed."""
    atexit.register(gc.freeze)


def give_back_memory() -> None:
    """Polars has its own allocator, and cannot use what NumPy has freed until the system has it again."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
