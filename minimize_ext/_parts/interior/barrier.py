"""The logarithmic barrier at the bounds of w, and the steps that keep inside it."""

from math import inf
from typing import NamedTuple

import numpy as np

# The weight of the linear term that keeps the barrier of a lone bound from falling for ever (3.7).
_DAMPING = 1e-5
# A bound's multiplier stays within this factor of mu over its distance (16).
_DUAL_RANGE = 1e10
# A distance below this share of its bound has lost most of its digits to rounding.
_UNRESOLVED = 1e-12


class Iterate(NamedTuple):
    w: np.ndarray
    distances: np.ndarray
    """To each finite bound. They are kept apart from w, which may be too coarse to show them."""
    y: np.ndarray
    """The constraints' multipliers, in the Lagrangian f + y'(c - s)."""
    z: np.ndarray
    """The bounds' multipliers, which are positive."""


class Barrier:
    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.lower, self.upper, self.movable = lower, upper, lower < upper
        below, above = (np.flatnonzero(self.movable & (abs(side) < inf)) for side in (lower, upper))
        self.index = np.concatenate((below, above))
        """The unknown that each bound belongs to."""
        self.count = len(self.index)
        self.bounds = np.concatenate((lower[below], upper[above]))
        self.signs = np.repeat([1.0, -1.0], [len(below), len(above)])
        self._damping = _DAMPING * ((upper - lower)[self.index] == inf)
        self._unresolved = _UNRESOLVED * abs(self.bounds)

    def summed(self, values: np.ndarray) -> np.ndarray:
        """For each unknown, the total of the `values` of its bounds."""
        return np.bincount(self.index, values, len(self.lower)).astype(float, copy=False)

    def pushed(self, w: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """The nearest point that is `margins` inside the bounds, or as far as they allow (3.6)."""
        margins = np.minimum(margins, (self.upper - self.lower) / 2)
        return np.minimum(np.maximum(w, self.lower + margins), self.upper - margins)

    def distances(self, w: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Those of `w`, or the `expected` ones wherever rounding hides them."""
        measured = (w[self.index] - self.bounds) * self.signs
        return np.where(measured > self._unresolved, measured, expected)

    def value(self, distances: np.ndarray, sizes: np.ndarray) -> float:
        """What the barrier adds to f, for each unit of mu. `sizes` are the unknowns' first."""
        scaled = distances / sizes[self.index]
        return float(self._damping @ scaled - np.log(scaled).sum())

    def gradient(self, distances: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        return self.summed(self.signs * (self._damping / sizes[self.index] - 1 / distances))

    def sigma(self, at: Iterate) -> np.ndarray:
        """The primal-dual Hessian of the barrier, which is diagonal."""
        return self.summed(at.z / at.distances)

    def approach(self, dw: np.ndarray) -> np.ndarray:
        """The change of the distances."""
        return dw[self.index] * self.signs

    def longest_move(self, at: Iterate, dw: np.ndarray, tau: float) -> float:
        return longest_step(at.distances, self.approach(dw), tau)

    def moved(self, at: Iterate, dw: np.ndarray) -> Iterate:
        w = at.w + dw
        return at._replace(w=w, distances=self.distances(w, at.distances + self.approach(dw)))

    def dual_step(
        self, at: Iterate, dw: np.ndarray, distances: np.ndarray, mu: float, tau: float
    ) -> np.ndarray:
        """z after its step (12), for a move along `dw` that has ended at these `distances`."""
        dz = (mu - at.z * self.approach(dw)) / at.distances - at.z
        z, central = at.z + longest_step(at.z, dz, tau) * dz, mu / distances
        return np.minimum(np.maximum(z, central / _DUAL_RANGE), central * _DUAL_RANGE)


def longest_step(values: np.ndarray, changes: np.ndarray, tau: float) -> float:
    """The share of `changes`, up to one, that takes at most `tau` of any of the `values` (15)."""
    return tau / max(-float((changes / values).min(initial=0.0)), tau)
