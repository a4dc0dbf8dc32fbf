"""A Hessian from the values of f."""

from typing import Any

from ..arrays import Array, Space
from ..box import Box, project
from ..measure.scales import Axes, Sweep


def kept_inside(space: Space, box: Box | None, sweep: Sweep) -> Sweep:
    """An offset that was cut at a bound may pass it by a rounding."""
    if box is None:
        return sweep
    return lambda x, moved, wanted: sweep(
        project(space, x, *box), project(space, moved, *box), wanted
    )


def hessian_from_values(space: Space, sweep: Sweep, x: Array, f: Any, axes: Axes) -> Array:
    """The `axes` give the diagonal. Each mixed derivative is a forward difference of one call."""
    offsets, changes, _, curvatures = axes
    n, index = space.n, space.xp.arange(space.n, device=space.device)
    divisors = space.where(offsets == 0, 1.0, offsets)
    moved, lower = x + offsets, space.zeros((n, n))
    for k in range(1, n):
        wanted = (index < k) & (offsets != 0) & (offsets[k] != 0)
        rises = space.asarray(sweep(space.where(index == k, moved, x), moved, wanted) - f)
        lower[k, :] = space.where(wanted, rises - changes - changes[k], 0.0) / divisors
    lower = lower / divisors[:, None]
    return lower + lower.T + space.where(space.eye(n) > 0, curvatures, 0.0)
