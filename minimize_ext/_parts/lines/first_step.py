"""How far to go when nothing is known of the curvature, for one problem or for a batch."""

from math import inf

from ..arrays import Array, Scalar, Space
from ..arrays.floats import Each, PerProblemOps
from ..box import unblocked
from ..stop import Cause, Stop

# The steepest variable moves by at most this share of the largest. With all of it, a variable could
# land exactly on zero, where many functions are singular.
REACH = 0.9


def extremes(
    op: Space, x: Array, g: Array, lower: Array | None, upper: Array | None
) -> tuple[Scalar, ...]:
    steepest = op.max_abs(g)
    if lower is None or upper is None:
        return op.max_abs(x), steepest, steepest
    return op.max_abs(x), steepest, op.max_abs(unblocked(op, x, g, lower, upper))


def spread(
    op: Space, x: Array, g: Array, steepest: Each, lower: Array | None, upper: Array | None
) -> tuple[Scalar, ...]:
    shares = unblocked(op, x, g, lower, upper) / steepest  # whose squares cannot overflow
    if lower is None or upper is None:
        return (op.dot(shares, shares),)
    room = op.where(g == 0, x, op.where(g > 0, lower, upper)) - x
    return op.dot(shares, shares), op.max_abs(room)


def first_rate(
    op: Space, x: Array, f: Each, g: Array, lower: Array | None, upper: Array | None
) -> tuple[Each, Each]:
    """A multiple of the gradient to try first, and the largest slope that no bound blocks.

    A single run stops here if its gradient is not finite.
    """
    each = op.each
    size, largest, steepest = op.floats(*op.compile(extremes)(x, g, lower, upper))
    if each is not op and not largest < inf:
        raise Stop(Cause.NOT_FINITE)
    unit = each.where(steepest > 0, steepest, 1.0)
    squares, *room = op.floats(*op.compile(spread)(x, g, unit, lower, upper))
    if room:  # going by a finite box saves 5% of the calls on CUTEst
        most = 10 * each.where(size == 0, 1.0, size)
        size = each.where(room[0] < inf, each.maximum(size, each.minimum(room[0], most)), size)
    rate = first_step_size(each, f, size, unit, each.maximum(squares, 1.0))
    return each.where(steepest > 0, each.minimum(rate, op.huge), 1.0), steepest


def first_step_size(
    each: PerProblemOps, f: Each, size: Each, steepest: Each, squares: Each
) -> Each:
    """The rate for an x and a gradient g whose largest entries are `size` and `steepest`.

    `squares` is |g|² / steepest². A positive f limits the step to a little more than a parabola
    would need to reach zero.
    """
    reach = REACH * each.where(size == 0, 1.0, size)
    to_zero = each.maximum(3 * f / steepest / squares, 1e-8 * reach)
    return each.where(f > 0, each.minimum(reach, to_zero), reach) / steepest
