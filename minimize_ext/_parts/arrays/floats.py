"""Arithmetic on what a problem has one of: a float for a single problem, an array for a batch.

Code that serves both takes these operations from `space.each`, and steers by masks.
"""

from math import inf, nan
from typing import Any, Protocol

Each = Any
"""A float or a bool for one problem; for a batch, an array with an entry for each problem."""


class PerProblemOps(Protocol):
    def where(self, condition: Each, a: Any, b: Any, /) -> Any:
        """`a` for the problems where `condition` holds, else `b`. They may be vectors."""

    def minimum(self, a: Each, b: Each, /) -> Each: ...

    def maximum(self, a: Each, b: Each, /) -> Each: ...

    def divide(self, a: Each, b: Each, /) -> Each:
        """The quotient, which is infinite or NaN if `b` is zero."""

    def negate(self, mask: Each, /) -> Each: ...

    def any(self, mask: Each, /) -> bool: ...

    def perhaps(self, mask: Each, /) -> bool:
        """As `any`, but True where finding out would mean a wait for the device."""

    def filled(self, like: Each, value: float, /) -> Each:
        """`value` for each problem that `like` has."""


class Floats:
    minimum: Any = staticmethod(min)
    maximum: Any = staticmethod(max)
    any: Any = bool
    perhaps: Any = bool

    def where(self, condition: bool, a: Any, b: Any) -> Any:
        return a if condition else b

    def divide(self, a: float, b: float) -> float:
        return a / b if b else a * inf if a else nan

    def negate(self, mask: bool) -> bool:
        return not mask

    def filled(self, like: Each, value: float) -> float:
        return value


FLOATS = Floats()
