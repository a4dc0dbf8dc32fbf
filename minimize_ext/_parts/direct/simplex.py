"""The formulas of Nelder and Mead's method.

Each works on the points of one problem or of a batch.
"""

from functools import cache
from typing import Any, NamedTuple

from ..arrays import Array, Space
from ..box import project, room_along, step_inside

# The first edges, as a share of each variable's size. On CUTEst, 0.1 takes 15% more calls.
# A round share would put trial points exactly on zero, where many functions are singular.
FIRST_EDGE = 0.61
# A first edge should change f by between these multiples of |f|. Otherwise x0 has misled.
FIRST_RESPONSE = 1e-4, 1e8
# Until f is finite at a new vertex, these multiples of its edge are tried in turn.
RETREATS = (1.0, -1.0, 0.1, -0.1, 1e-3, -1e-3, 1e-6, -1e-6)


class Coefficients(NamedTuple):
    """How far beyond the centroid each trial lies, in units of its distance from the worst vertex.

    `shrink` is the share of its size that a shrinking simplex keeps.
    """

    reflect: float
    expand: float
    outside: float
    inside: float
    shrink: float


@cache
def coefficients(n: int, adaptive: bool = True) -> Coefficients:
    """Gao and Han's, which grow gentler with the dimension. Up to n = 2 they are the classic."""
    n = max(n, 2) if adaptive else 2
    contract = 0.75 - 0.5 / n
    return Coefficients(1.0, 1 + 2 / n, contract, -contract, 1 - 1 / n)


def vertex_along(
    op: Space,
    x: Array,
    edge: Array,
    axis: int,
    spare: Any,
    lower: Array | None,
    upper: Array | None,
) -> Array:
    """x plus or minus `edge`, as the bounds allow. An edge of zero gives way to a `spare` one."""
    on_axis = op.column(op.xp.arange(op.n, device=op.device)) == axis
    edge = op.where(on_axis & (edge == 0), spare, edge)
    if lower is None:
        return x + edge
    ahead, behind = (room_along(op, x, way, lower, upper) for way in (edge, -edge))
    edge = op.each.where((ahead < 1) & (behind > ahead), -edge, edge)
    return step_inside(op, x, edge, lower, upper)


def trial_point(
    op: Space,
    centroid: Array,
    worst: Array,
    coefficient: Any,
    lower: Array | None,
    upper: Array | None,
) -> Array:
    """A point on the line from the worst vertex through the centroid of the others."""
    return project(op, centroid + coefficient * (centroid - worst), lower, upper)


def shrunk(best: Array, vertices: Array, shrink: float) -> Array:
    """Vertices drawn towards the best one, which must broadcast against them."""
    return best + shrink * (vertices - best)
