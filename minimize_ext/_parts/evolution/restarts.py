"""Where each run of a global search starts, how widely, and with how large a population.

Runs with a growing population see through ripples to the trend beneath. Between them, small runs
look for valleys that no trend leads to (Hansen 2009, Benchmarking a BI-population CMA-ES).
"""

from typing import NamedTuple

import numpy as np

from ..state import Stateful, stored

# The constants gave the most targets on BBOB's instances 1 to 6. None of them is delicate.
_GROWTH = 3.0
# Small runs get this many calls for each one of the large runs.
_SMALL_SHARE = 0.3
# One small run in so many starts at the best point.
_NEAR_BEST_EVERY = 4
# A generation holds no more than about so many numbers.
_MOST_ELEMENTS = 2**24


class Restart(NamedTuple):
    popsize: int
    width: float
    """As a share of the first run's spreads."""
    scatter: float | None
    """It starts up to so many first spreads from the middle, or if None at the best point."""


class Restarts(Stateful):
    large_runs: int = stored("large_runs", 0)
    small_runs: int = stored("small_runs", 0)
    is_large: bool = stored("is_large", False)
    began: int = stored("began", 0)
    """The calls before the present run."""
    credit: float = stored("credit", 0.0)
    """The calls that small runs are owed."""

    def __init__(self, n: int, popsize: int) -> None:
        self.popsize, self.largest = popsize, max(_MOST_ELEMENTS // n, popsize)

    def next(self, calls: int, generator: np.random.Generator) -> Restart:
        """The run that follows one which has ended after so many `calls` in all."""
        first = not (self.large_runs or self.small_runs)
        self.credit += (calls - self.began) * (_SMALL_SHARE if self.is_large or first else -1)
        self.began, self.is_large = calls, self.credit <= 0
        if self.is_large:
            self.large_runs += 1
            popsize = min(self.popsize * _GROWTH**self.large_runs, self.largest)
            return Restart(int(popsize), 0.6, 0.5)
        self.small_runs += 1
        share = generator.random()
        if self.small_runs % _NEAR_BEST_EVERY == 0:
            return Restart(2 * self.popsize, 0.3 / 30**share, None)
        return Restart(self.popsize, 0.1 / 10**share, 2.0)
