"""What one step reveals about curvature."""

from math import cbrt
from typing import Protocol

from ..arrays import Array, Scalar, Space
from ..arrays.floats import Each
from ..lines.ray import Point


class SecantModel(Protocol):
    """An approximation H of the inverse Hessian."""

    @property
    def gamma(self) -> Scalar: ...

    @property
    def diagonal(self) -> Array | None:
        """Times `gamma`, a cautious inverse curvature for each variable."""

    def reset(self, gamma: float, shape: Array | None = None) -> None:
        """Start again from gamma times the identity, or times the diagonal `shape`."""

    def enlarge(self, factor: float) -> None: ...

    def update(self, x: Array, g: Array, point: Point, sy: float, stretch: float) -> None:
        """Learn from the step that led from `x`, with gradient `g`, to `point`."""


class InverseModel(SecantModel, Protocol):
    """One that can be applied to any vector."""

    def descent(self, g: Array) -> Array:
        """-H g."""


def secant_pair(
    op: Space, x: Array, g: Array, x_new: Array, g_new: Array, bounded: bool
) -> tuple[Array, Array]:
    """The step s and the change y of the gradient. Works inside a rule.

    Leaving out of y the variables that a bound held still makes (s, y) a pair of the problem in
    the free variables alone.
    """
    s, y = x_new - x, g_new - g
    return s, op.blend(x_new == x, s, y) if bounded else y


def curvature_at_end(drop: Each, slope_before: Each, slope_after: Each) -> Each:
    """The second derivative along a step at its end, over the step's average (s'y).

    It comes from the cubic through both values and slopes (Zhang and Xu 2001). `drop` is the
    decrease of f. Works on numbers and on arrays of them.
    """
    return 1.0 + (6.0 * drop + 3.0 * (slope_before + slope_after)) / (slope_after - slope_before)


def stretch_of(drop: float, slope_before: float, slope_after: float) -> float:
    """How much further than s an inverse Hessian should send y, judging by the values of f too.

    On CUTEst this saves 10% of BFGS's calls through the cubic, and 8% more through the quartic.
    """
    curvature = curvature_at_end(drop, slope_before, slope_after)
    if 0.98 < curvature < 1.02:
        return 1.0 / curvature
    if curvature < 1 and -1 < (ratio := slope_after / slope_before) < 0.99:
        # f is flattening out. Were it a quartic, its minimum would be `left` times as far as it
        # was before the step. Go by that as far as the drop favours a quartic over a parabola.
        left = cbrt(ratio)
        parabola, quartic = (1 + ratio) / 2, (1 + left) * (1 + left * left) / 4
        if (excess := parabola + drop / slope_before) > 0 and parabola > quartic:
            share = excess / (parabola - quartic)
            curvature = (left * left / (1 + left + left * left)) ** (share if share < 1 else 1)
    return 10.0 if curvature < 0.1 else 0.5 if curvature > 2 else 1 / curvature
