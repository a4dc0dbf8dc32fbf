"""A smooth map from all of space onto a box, so that a search need not know of its bounds.

Well inside the box it is the identity. Within a margin of a bound it follows a parabola that
touches the bound, and beyond that it turns back. A minimum on a bound so becomes a smooth one.
"""

from math import inf

from ..arrays import Array, Space
from ..box import Box, project

# A margin is this share of the variable's first spread, but no more than that of its range.
_OF_SPREAD, _OF_WIDTH = 0.25, 0.05


class Folding:
    def __init__(self, space: Space, box: Box, spreads: Array) -> None:
        self.space, self.box = space, box
        self.margin = margin = space.minimum(
            spreads * _OF_SPREAD, (box.upper - box.lower) * _OF_WIDTH
        )
        self.inner = box.lower + margin, box.upper - margin
        self.outer = box.lower - margin, box.upper + margin
        self.bend = space.where(margin > 0, 0.25 / margin, 0.0)
        period = 2 * (self.outer[1] - self.outer[0])
        self.periodic = (period > 0) & (period < inf)
        self.period = space.where(self.periodic, period, 1.0)

    def fold(self, u: Array) -> Array:
        """The point of the box for `u`, or for each of its rows."""
        space, (low, high), (lower, upper) = self.space, self.outer, self.box
        if space.on_host and not space.any((u < self.inner[0]) | (u > self.inner[1])):
            return u
        u = space.where(self.periodic & ((u < low) | (u > high)), low + (u - low) % self.period, u)
        u = space.where(u < low, 2 * low - u, space.where(u > high, 2 * high - u, u))
        x = space.where(u < self.inner[0], lower + (u - low) ** 2 * self.bend, u)
        x = space.where(u > self.inner[1], upper - (u - high) ** 2 * self.bend, x)
        return project(space, x, lower, upper)

    def unfold(self, x: Array) -> Array:
        """The nearest point that folds onto `x`."""
        space, (low, high), (lower, upper) = self.space, self.outer, self.box
        root = 2 * space.sqrt(self.margin)
        u = space.where(x < self.inner[0], low + root * space.sqrt(x - lower), x)
        return space.where(x > self.inner[1], high - root * space.sqrt(upper - x), u)
