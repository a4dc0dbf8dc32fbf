"""The sizes that count as one. They scale the problem without changing any stored number."""

from math import inf

import numpy as np

from ..state import UNSET, Stateful, stored

# The units are measured anew once one of them is off by this factor.
DRIFT = 10.0


class Units(Stateful):
    """Unlike the paper's scaling (section 3.8), they follow the run, both up and down."""

    w: np.ndarray = stored("of_unknowns", UNSET, on_host=True)
    first: np.ndarray = stored("first", UNSET, on_host=True)
    """What `w` was at the start. The damping goes by it, or it would never hold anything back."""
    f: float = stored("of_f", 0.0)
    least: float = stored("least_size", 0.0)
    """The size of a variable that is near zero: that of the largest so far, up to one."""

    def __init__(self, low: np.ndarray, high: np.ndarray) -> None:
        self.n, self.widths = len(low), np.where(low < high, high - low, inf)

    @property
    def curvature(self) -> np.ndarray:
        """For each unknown, the curvature that counts as one."""
        return self.f / (self.w * self.w)

    def _least_at(self, point: np.ndarray) -> float:
        return max(self.least, min(float(abs(point).max()), 1.0))

    def sizes_at(self, point: np.ndarray) -> np.ndarray:
        sizes = np.maximum(abs(point), self._least_at(point) or 1.0, dtype=float)
        return np.minimum(sizes, self.widths)

    def adopt(self, point: np.ndarray, w: np.ndarray, f: float) -> None:
        self.least, self.w, self.f = self._least_at(point), w, f

    def have_drifted(self, w: np.ndarray, f: float) -> bool:
        ratios = w / self.w
        return max(ratios.max(), f / self.f) > DRIFT or min(ratios.min(), f / self.f) < 1 / DRIFT
