"""Bounds on the variables."""

from math import inf
from typing import NamedTuple

from .arrays import Array, Operand, Space
from .arrays.floats import Each


class Box(NamedTuple):
    """Lower and upper limits, each a vector of the space (perhaps one number, broadcast)."""

    lower: Array
    upper: Array


Limits = tuple[Array | None, Array | None]
"""Both are None or neither is. Code that runs at every step tests only the first."""


def limits_of(box: Box | None) -> Limits:
    """The two limits as operands for a rule: both None when there are no bounds."""
    return (None, None) if box is None else box


def project(op: Space, x: Array, lower: Operand | None, upper: Operand | None) -> Array:
    """The point of the box nearest to `x`. Works inside a rule."""
    return x if lower is None else op.minimum(op.maximum(x, lower), upper)  # type: ignore[arg-type]


def unblocked(op: Space, x: Array, g: Array, lower: Array | None, upper: Array | None) -> Array:
    """The gradient without the components that push `x` against a bound. Works inside a rule."""
    return g if lower is None else op.where(x != op.where(g > 0, lower, upper), g, 0.0)  # type: ignore[arg-type]


def projected_gradient(
    op: Space, x: Array, g: Array, lower: Array | None, upper: Array | None
) -> Array:
    """x - project(x - g), free of cancellation: what SciPy's `gtol` measures. Works in a rule."""
    return g if lower is None else op.minimum(op.maximum(g, x - upper), x - lower)  # type: ignore[operator]


def room_along(op: Space, x: Array, d: Array, lower: Array | None, upper: Array | None) -> Each:
    """The multiple of `d` that takes `x` to the first bound."""
    if lower is None or upper is None:
        return inf
    demand = op.where(d == 0, 0.0, abs(d / (op.where(d > 0, upper, lower) - x)))
    return op.each.divide(1.0, op.floats(op.max_abs(demand))[0])


def step_inside(
    op: Space, x: Array, offsets: Array, lower: Array | None, upper: Array | None
) -> Array:
    """x with every variable moved by its offset: backwards if a bound leaves more room that way."""
    if lower is None:
        return x + offsets
    ahead, behind = project(op, x + offsets, lower, upper), project(op, x - offsets, lower, upper)
    # The margin keeps rounding from turning a step round where no bound is near.
    return op.where(abs(ahead - x) < 0.999 * abs(behind - x), behind, ahead)


def free_variables(space: Space, x: Array, g: Array, box: Box | None) -> Array | None:
    """A mask of the variables that no bound holds."""
    if box is None:
        return None
    return (box.lower < box.upper) & ((g == 0) | (x != space.where(g > 0, *box)))
