"""Which trial points a filter line search accepts. It knows only scalars (section 2.3)."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

# The shares of the violation by which it, or the barrier function, must fall (18).
_GAMMA_THETA, _GAMMA_PHI = 1e-5, 1e-8
# The exponents of the switching condition (19), and Armijo's share of the predicted decrease (20).
_S_THETA, _S_PHI, _ETA = 1.1, 2.3, 1e-8
# The search gives up at this share of the step below which the linear models promise too little.
_GAMMA_ALPHA = 0.05
# The largest violation allowed and the largest that counts as small, as multiples of the first.
_CEILING, _SMALL = 1e4, 1e-4


class Entry(NamedTuple):
    theta: float
    """The violation of the constraints."""
    phi: float
    """The barrier function."""


def first_filter(theta: float) -> list[Entry]:
    """The filter of a new barrier problem, which only limits the violation (21)."""
    return [Entry(_CEILING * max(theta, 1.0), -inf)]


def is_outside(entries: Sequence[Entry], trial: Entry, noise: float) -> bool:
    """Whether no entry is better than `trial` in both respects."""
    return all(trial.theta < theta or trial.phi <= phi + noise for theta, phi in entries)


def margin_of(point: Entry) -> Entry:
    """What a later point must improve on (22)."""
    return Entry((1 - _GAMMA_THETA) * point.theta, point.phi - _GAMMA_PHI * point.theta)


class Acceptance(NamedTuple):
    """The tests of one search. `slope` is phi's along the whole step, and `noise` its error."""

    entries: Sequence[Entry]
    start: Entry
    slope: float
    noise: float

    def _is_nearly_feasible(self) -> bool:
        return self.start.theta <= _SMALL / _CEILING * self.entries[0][0]

    def _switch(self) -> float:
        """From this step on, the predicted decrease of phi outweighs the violation (19)."""
        if not self.slope < 0:
            return inf
        return self.start.theta**_S_THETA / (min(-self.slope, 1e100) ** _S_PHI + 1e-300)

    def lowers_phi(self, alpha: float, trial: Entry) -> bool:
        """Whether the step is one for the objective's sake, which leaves the filter as it is."""
        armijo = trial.phi <= self.start.phi + _ETA * alpha * self.slope + self.noise
        return armijo and alpha > self._switch()

    def accepts(self, alpha: float, trial: Entry) -> bool:
        if not (trial.phi < inf and is_outside(self.entries, trial, self.noise)):
            return False
        if self._is_nearly_feasible() and alpha > self._switch():
            return self.lowers_phi(alpha, trial)
        return is_outside([margin_of(self.start)], trial, self.noise)

    def shortest(self) -> float:
        """The step below which only the restoration phase can help (23)."""
        alpha = _GAMMA_THETA
        if self.slope < 0:
            alpha = min(alpha, _GAMMA_PHI * self.start.theta / -self.slope)
        return _GAMMA_ALPHA * (min(alpha, self._switch()) if self._is_nearly_feasible() else alpha)
