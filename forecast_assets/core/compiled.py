"""Loops that Numba compiles on their first call. They release the GIL, and round exactly as NumPy does.

The machine code is kept beside Python's bytecode, or else in the user's cache folder.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from threading import Lock
from typing import Any, TypeVar

from numba import njit, types

Function = TypeVar("Function", bound=Callable[..., object])

# Arrays are contiguous, and only `SUMS` can be written to.
ROW, TABLE = (types.Array(types.float64, dimensions, "C", readonly=True) for dimensions in (1, 2))
MASKS, PLACES = types.Array(types.boolean, 2, "C", readonly=True), types.Array(types.int64, 1, "C", readonly=True)
FLOATS, BYTES = (types.Array(kind, 2, "C", readonly=True) for kind in (types.float32, types.uint8))
SUMS = types.Array(types.float64, 3, "C")
INTEGER, NUMBER, FLAG = types.int64, types.float64, types.boolean
_COMPILING = Lock()


def compiled(*arguments: Any) -> Callable[[Function], Function]:
    """With no types of arguments, the function becomes part of the compiled ones that call it."""

    def compile_(function: Function) -> Any:
        loop = njit(function, nogil=True, error_model="numpy")
        if not arguments:
            return loop
        with suppress(RuntimeError):  # neither folder can be written to, so each process compiles for itself
            loop.enable_caching()

        @wraps(function)
        def call(*values: Any, **named: Any) -> Any:
            with _COMPILING:
                if not loop.signatures:
                    loop.compile(arguments)
                    loop.disable_compile()
            return loop(*values, **named)

        return call

    return compile_
