"""Scans of one axis after another, which find a separable function's global minimum."""

import numpy as np

from ..arrays import Array
from ..problem import Problem
from ..state import Stateful, stored
from .axis_search import search_axis
from .region import Region

# The scans take turns at reaching so many first spreads to either side.
_REACHES = 8.0, 1.0, 0.25


class Scans(Stateful):
    axis: int = stored("axis", 0)
    """The next to be searched."""
    count: int = stored("count", 0)
    is_due: bool = stored("is_due", True)
    is_under_way: bool = stored("is_under_way", False)
    have_paid: bool = stored("have_paid", False)
    """Whether one has ever found a lower valley."""

    def __init__(self, problem: Problem, region: Region) -> None:
        self.space, self.objective, self.region = problem.space, problem.objective, region

    def reach(self) -> Array:
        return self.region.spreads * _REACHES[self.count % len(_REACHES)]

    def lowest_on_axis(self, x: Array, f: float, phase: float) -> tuple[Array, float]:
        """Search the next axis through `x`. `phase`, between zero and one, shifts the trials."""
        space, inside, i, reach = self.space, self.region.inside, self.axis, self.reach()
        chosen = space.xp.arange(space.n, device=space.device) == i

        def moved(places: np.ndarray) -> Array:
            return inside(space.where(chosen, space.asarray(places)[:, None], x))

        def values_at(places: np.ndarray) -> np.ndarray:
            return space.to_host(self.objective.values(moved(places))).astype(float)

        here, low, high = space.floats(x[i], inside(x - reach)[i], inside(x + reach)[i])
        place, f = search_axis(values_at, (here, f), (low, high), phase)
        return space.copy(moved(np.array([place]))[0, :]), f

    def end(self, paid: bool) -> None:
        """A scan that has found a lower valley is followed by another."""
        self.axis, self.count, self.is_under_way = 0, self.count + 1, False
        self.is_due, self.have_paid = paid, self.have_paid or paid
