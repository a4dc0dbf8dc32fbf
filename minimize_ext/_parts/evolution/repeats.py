"""What further calls at one point show: the noise in f, and values that were low by a fluke."""

from math import inf, sqrt
from statistics import fmean, median_high, variance

import numpy as np

from ..arrays import Array
from ..problem import Problem
from ..state import Stateful, stored

# Values that differ by more than so many roundings are random.
_ROUNDINGS = 1e3
# The fewest calls that outvote one outlier, whether it is high or low.
_VOTES = 3
# Even the luckiest of a run's values is not so many deviations low, unless it is an outlier.
_OUTLYING = 6.0


class Repeats(Stateful):
    noise: float = stored("noise", 0.0)
    """The standard deviation of calls at one point."""
    sure_x: Array = stored("sure_x")
    sure_f: float = stored("sure_f", inf)
    """The last best value that further calls at its point have borne out."""
    has_outliers: bool = stored("has_outliers", False)
    """Whether one was not borne out. From then on, every gain is confirmed before it is taken."""

    def __init__(self, problem: Problem) -> None:
        self.space, self.objective = problem.space, problem.objective

    def averaged(self, x: Array, f: float) -> tuple[float, float]:
        """The mean of `f` and some more values at `x`, and the noise with those taken in."""
        noise = self.noise
        values = [f, *self._finite_values(x, _VOTES if noise else 1)]
        is_random = max(values) - min(values) > self._rounding(f)  # never if `f` is not finite
        mean, found = (fmean(values), variance(values)) if is_random else (f, 0.0)
        return mean, sqrt((found + noise * noise) / 2 if noise else found)

    def confirmed(self, x: Array, f: float, negligible: float) -> float:
        """`f`, unless most new values at `x` are far higher: then their median."""
        usual = median_high(self._finite_values(x, _VOTES) or [f])
        return usual if usual > f + _OUTLYING * self.noise + negligible + self._rounding(f) else f

    def discard(self, x: Array, f: float) -> tuple[Array, float]:
        """The best point that is known, now that the best value, at `x`, proves to be `f`."""
        self.has_outliers = True
        return (x, f) if f < self.sure_f else (self.sure_x, self.sure_f)

    def _finite_values(self, x: Array, calls: int) -> list[float]:
        found = self.space.to_host(self.objective.values(self.space.stack([x] * calls)))
        return [float(value) for value in found[np.isfinite(found)]]

    def _rounding(self, f: float) -> float:
        return _ROUNDINGS * self.objective.precision * abs(f)
