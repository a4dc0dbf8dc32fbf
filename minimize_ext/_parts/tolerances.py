"""The tolerances that a user can give, each with the meaning that it has in SciPy.

A method declares which it has, and the termination applies them. They work on batches too.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from .arrays import Array, Scalar, Space
from .arrays.floats import Each
from .box import projected_gradient

Measure = Callable[[Space, Array, Each, Array, Each], Scalar]
"""`measure(space, x_before, f_before, x, f)` is the size of a step that a tolerance limits."""


class StepTolerance(NamedTuple):
    option: str
    limit: float
    measure: Measure
    status: int | None = None


@dataclass(frozen=True, slots=True)
class Tolerances:
    gtol: float | None = None
    norm: float = inf
    """The order of the norm of the projected gradient that `gtol` limits."""
    steps: tuple[StepTolerance, ...] = ()
    by_default: bool = True
    """Whether the default test applies. Any tolerance that the user gives replaces it."""
    needs_gtol: bool = False
    """Whether, as in the namesake, nothing but meeting `gtol` is a success."""
    absolute_gain: float = 0.0
    relative_gain: float = 0.0
    """A search without derivatives is verified when it settles. It may then leave so much."""

    def floor(self, f: Each) -> Each:
        return self.absolute_gain + self.relative_gain * abs(f)


DEFAULT = Tolerances()


def tolerances(
    gtol: float | None,
    norm: float = inf,
    *steps: tuple[str, float | None, Measure] | tuple[str, float | None, Measure, int],
    needs_gtol: bool = False,
) -> Tolerances:
    """Those that the user gave. Each of `steps` has the fields of a `StepTolerance`."""
    given = tuple(StepTolerance(*step) for step in steps if step[1] is not None)
    if gtol is None and not given:
        return DEFAULT
    usable = tuple(step for step in given if step.limit > 0)
    return Tolerances(gtol, norm, usable, False, needs_gtol and gtol is not None)


def largest_slope(
    op: Space, x: Array, g: Array, lower: Array | None, upper: Array | None
) -> tuple[Scalar]:
    return (op.max_abs(projected_gradient(op, x, g, lower, upper)),)


def gradient_norm(
    space: Space, x: Array, g: Array, lower: Array | None, upper: Array | None, order: float = inf
) -> Scalar:
    """The norm of the projected gradient, not yet fetched."""
    if order == inf:
        return space.compile(largest_slope)(x, g, lower, upper)[0]
    g = projected_gradient(space, x, g, lower, upper)
    if order == 2:
        return length(space, g)
    return space.xp.linalg.vector_norm(g, axis=0, ord=order)


def length(space: Space, v: Array) -> Scalar:
    return space.dot(v, v) ** 0.5


def decrease(space: Space, x_before: Array, f_before: Each, x: Array, f: Each) -> Each:
    return f_before - f


def relative_step(tolerance: float | None) -> Measure:
    """For the test |s| <= tolerance * (tolerance + |x|)."""
    return lambda space, before, _, x, __: (
        length(space, x - before) / ((tolerance or 0.0) + length(space, x))
    )
