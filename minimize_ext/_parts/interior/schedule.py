"""How the barrier parameter mu changes from one iteration to the next."""

from math import sqrt
from typing import NamedTuple

import numpy as np

from ..state import Stateful, stored

# The first mu in units of f, the error that solves a barrier problem in units of mu, and the least
# factor by which mu then falls (7).
FIRST_MU, KAPPA_EPSILON, KAPPA_MU = 0.1, 10.0, 0.2
# No step takes more than this share of a distance, until mu is small (8).
TAU = 0.99
# The paper's test sees each residual alone, and so passes early where many add up. They count so
# many times here, as the Newton decrement usually decides.
_CAUTION = 30.0
# mu falls by no more than this in one iteration, or the next steps would jam at the bounds.
_FASTEST = 1e-3
# A mu within this factor of the last that is needed becomes that, which saves a barrier problem.
_NEARLY_LAST = 30.0
# mu is raised after so many steps in a row that the bounds cut to this share, so often in a run,
# and by at most this factor.
_JAMS, _JAMMED, _MOST_RAISES, _LARGEST_RAISE = 2, 0.2, 5, 1e3


class Errors(NamedTuple):
    """How far an iterate is from a solution (5), in units of f."""

    dual: float
    primal: float
    products: np.ndarray
    """Of each bound's multiplier and distance."""
    scale: float
    """What large multipliers excuse."""


class Schedule(Stateful):
    mu: float = stored("mu", 0.0)
    negligible: float = stored("negligible", 0.0)
    """The termination's word on what the barrier may cost f in the end."""
    jams: int = stored("jams", 0)
    raises: int = stored("raises", 0)

    def __init__(self, tightness: float) -> None:
        self.tightness = tightness

    def tau(self, unit: float) -> float:
        return min(max(TAU, 1 - self.mu / unit), 1 - 1e-8)

    def lower(self, errors: Errors, solved: bool, noise: float, unit: float) -> None:
        """Lower mu for as long as its problem is solved. The present one may be known to be."""
        if not (count := len(errors.products)):
            return
        first, last = self.mu, self.negligible / count
        lowest = max(_FASTEST * first, _FASTEST * noise / count, 1e-200)
        while self.mu > lowest:
            off_centre = float(abs(errors.products - self.mu).max())
            error = 0.0 if solved else _CAUTION * max(errors.dual, off_centre) / errors.scale
            if max(error, errors.primal) > self.tightness * self.mu:
                return
            self.mu, solved = max(self.mu * min(KAPPA_MU, sqrt(self.mu / unit)), lowest), False
            if first > 2 * last and self.mu < _NEARLY_LAST * last:
                self.mu = last
                return

    def relieve(self, longest: float, promise: float, count: int) -> bool:
        """Raise mu if the bounds keep cutting steps that `promise` more than the barrier costs.

        `longest` is the share of the last step that the `count` bounds allowed.
        """
        self.jams = self.jams + 1 if longest < _JAMMED and promise > count * self.mu else 0
        if self.jams < _JAMS or self.raises == _MOST_RAISES:
            return False
        self.mu = min(promise / count, _LARGEST_RAISE * self.mu)
        self.jams, self.raises = 0, self.raises + 1
        return True
