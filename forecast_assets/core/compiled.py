"""Loops that Numba compiles when their module is imported. They release the GIL, and round exactly as NumPy does.

Importing Numba takes almost half a second, so such a module is imported only by the functions that call it. The machine
code is kept beside Python's bytecode, or else in the user's cache folder.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit, types

Function = TypeVar("Function", bound=Callable[..., object])

# Arrays are contiguous, and only `SUMS` can be written to.
ROW, TABLE = (types.Array(types.float64, dimensions, "C", readonly=True) for dimensions in (1, 2))
MASKS, PLACES = types.Array(types.boolean, 2, "C", readonly=True), types.Array(types.int64, 1, "C", readonly=True)
FLOATS, BYTES = (types.Array(kind, 2, "C", readonly=True) for kind in (types.float32, types.uint8))
SUMS = types.Array(types.float64, 3, "C")
INTEGER, NUMBER, FLAG = types.int64, types.float64, types.boolean


def compiled(*arguments: Any) -> Callable[[Function], Function]:
    """With no types of arguments, the function becomes part of the compiled ones that call it."""

    def compile_(function: Function) -> Function:
        signature, options = arguments or None, {"nogil": True, "error_model": "numpy"}
        try:
            return cast(Function, njit(signature, cache=bool(arguments), **options)(function))
        except Exception:  # the kept code is damaged or has no folder; a fault of the function is raised again
            return cast(Function, njit(signature, **options)(function))

    return compile_
