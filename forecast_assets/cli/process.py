"""Settings of the command's own process that save time and memory. Python's interface leaves its host's alone."""

import ctypes
import gc
import platform

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # at Python's 700, a fifth of the time of importing goes to collecting nothing
_M_ARENA_MAX = -8  # glibc gives each thread a heap, and what one of them frees no other can use


def tune() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
