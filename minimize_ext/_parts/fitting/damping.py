"""The formulas of Levenberg and Marquardt's method, for one problem or for a batch of them.

A step s minimises ``|r + J s|² + damping * |scale * s|²``. Each function is elementwise, so it
takes numbers or arrays with any leading axes. `op` supplies `minimum`, `maximum` and `where`: it
is a `Space` for arrays, and `FLOATS` for Python numbers.
"""

from math import inf

from ..arrays import Array, Space
from ..arrays.floats import Each, PerProblemOps

# On NIST's regressions, 1e-2 takes a seventh more calls, and 1e-4 goes astray more often.
FIRST_DAMPING = 1e-3
# With a weight of more than this many times its column, even no damping would hold a variable.
_MOST_REMEMBERED = 1e8
# A share of f that damping may have cut a real gain down to.
_SLIGHT = 1e-8
# The gain ratio of a trial that is of no use at all. It cuts the next step to a fifth.
WORST_RATIO = -9.0


def guarded_norms(op: Space, norms: Array, x: Array, size: Each, slope: Each) -> Array:
    """Column norms for `column_scale`, raised so that the damping also resists relative change.

    `size` is the largest of ``norms * abs(x)``, and `slope` is |r| / |x|, or zero at the origin.
    By Marquardt's scaling alone, a variable with a weak column leaps onto a plateau: of 90 starts
    of classic problems and fits, 74 found the lowest known value without this, and 85 with it.
    """
    wanted = op.maximum(size / op.where(x == 0, inf, abs(x)), slope)
    return op.minimum(op.maximum(norms, wanted), norms * 1e3)


def has_leapt(norms: Array, before: Array, step: Array, peak: Array) -> Array:
    """Whether a variable moved further than its `peak` size, to where its column has vanished."""
    return (norms < 1e-3 * before) & (abs(step) > peak)


def column_scale(op: Space, norms: Array, previous: Array) -> Array:
    """The weight of each variable in the damping, from the norms of the Jacobian's columns.

    It remembers a larger `previous` scale (zero at first) for a while, or else a variable that
    the residuals have ceased to feel would be free to run away.
    """
    return op.maximum(norms, op.minimum(0.5 * previous, _MOST_REMEMBERED * norms))


def gain_ratio(op: PerProblemOps, gain: Each, promised: Each) -> Each:
    """The fall of f over the fall that the model `promised`, or `WORST_RATIO` for NaN."""
    ratio = gain / op.where(promised > 0, promised, 1.0)
    return op.where((promised > 0) & (ratio > WORST_RATIO), ratio, WORST_RATIO)


def next_damping(op: PerProblemOps, damping: Each, ratio: Each, curvature: Each) -> Each:
    """The damping after a trial with this gain ratio. The trial is kept if `ratio` is positive.

    `curvature` is the damped model's curvature along the step, ``-g's / |scale * s|²``. The factor
    (Nielsen 1999) applies to that, so that a failure shortens the step even from no damping at all.
    """
    miss = op.minimum(ratio, 1.0) * 2 - 1
    factor = op.where(ratio > 0, op.maximum(1 - miss * miss * miss, 0.2), 2 - ratio / 3)
    # Where the model is exact, as in a linear problem, damping only wastes iterations.
    least = damping * op.minimum(op.maximum(abs(1 - ratio), 1e-6), 0.1)
    return op.maximum(damping + (factor - 1) * curvature, least)


def is_hidden(damped: Each, f: Each, noise: Each) -> Each:
    """Whether a damped step promises so little that the undamped one should be looked at."""
    return damped <= _SLIGHT * f + 100 * noise
