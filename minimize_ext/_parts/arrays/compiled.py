"""Numba, started only when it pays, and content with a read-only install."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

# Python takes about 0.03 s over this many turns of a loop. A run may have ten such loops before
# they add up to Numba's start.
_INTERPRETED_UP_TO = 100_000


@cache
def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` as machine code, which is kept on disk if that can be written to."""
    import numba

    flags = {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(function, cache=True, **flags)
    except RuntimeError:  # Numba found no folder that it can write to
        return numba.njit(function, **flags)


def run_loop(loop: Callable[..., Any], turns: float, *arguments: Any) -> Any:
    """`loop(*arguments)`, compiled if it has many `turns`. On integers, both ways agree."""
    if turns <= _INTERPRETED_UP_TO:
        return loop(*arguments)
    with suppress(OSError):  # Numba keeps the code that it then fails to write to a full disk
        return compiled(loop)(*arguments)
    return compiled(loop)(*arguments)
