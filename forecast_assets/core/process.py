"""What saves this process time and memory, and changes no result."""

import atexit
import ctypes
import gc
import platform

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # at Python's 700, a fifth of the time of importing goes to collecting nothing
_M_ARENA_MAX = -8  # glibc gives each thread a heap, and what one of them frees no other can use
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    """For the command's own process. The Python interface leaves its host's settings alone."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if _GLIBC:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def exit_without_collecting() -> None:
    """Saves most of a second. Only where no users' code runs, since a file that it left open would not be flushed."""
    atexit.register(gc.freeze)


def give_back_memory() -> None:
    """Polars has its own allocator, and cannot use what NumPy has freed until the system has it again."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
