"""The noise as it was last measured, which bounds what a fit may put down to noise."""

from math import sqrt

import numpy as np

from ..state import Stateful, stored

SIGNIFICANT = 3.0
"""A value is beyond doubt if it is so many deviations from another."""
# f is rounded if so many more values equal the lowest.
_TIED = 3
# A fit that finds the noise so much louder has it measured again, until so many have been pooled.
_DOUBTED, _MOST_POOLED = 1.6, 3


class NoiseLevel(Stateful):
    deviation: float = stored("deviation", 0.0)
    f: float = stored("f", 0.0)
    """The value where it was measured."""
    pooled: int = stored("pooled", 1)
    """How many measurements have gone into it."""

    def holds_at(self, f: float) -> bool:
        """The noise may be in proportion to f, so it is known only at like values."""
        return abs(f - self.f) <= SIGNIFICANT * self.deviation

    def is_doubted_by(self, fitted: float) -> bool:
        return fitted > _DOUBTED * self.deviation and self.pooled < _MOST_POOLED

    def range_at(self, f: float) -> tuple[float, float]:
        """The least and the most that the noise can be near a value of `f`."""
        deviation = self.deviation
        least = deviation / 2 if self.holds_at(f) else 0.0
        return least, 2 * deviation * max(1.0, abs(f) / (abs(self.f) + deviation))

    def pool(self, found: float) -> None:
        """Take in a measurement. One that is far lower replaces the others."""
        before = self.deviation
        pooled = self.pooled if SIGNIFICANT * found > before else 0
        self.deviation = sqrt((pooled * before * before + found * found) / (pooled + 1))
        self.pooled = pooled + 1

    def allow_for_rounding(self, f: float, values: np.ndarray) -> None:
        """A rounded f seems exact close by, so its noise is read from the `values` near `f`."""
        steps = np.diff(np.sort(values))
        if not steps[:_TIED].any() and steps.any():
            rounding = float(steps[steps > 0].min()) / sqrt(12)
            self.deviation, self.f = max(rounding, self.deviation), f
