"""The profile of a likelihood: its least value with one variable held at each of many values.

Each point is found by BFGS steps from the one before, starting with the Hessian at the estimate.
That is so good a model that a point takes about two gradients, with no verification to pay for.
"""

from enum import Enum, auto
from math import inf, isfinite, nan
from typing import NamedTuple

import numpy as np

from ..subproblems.quadratic_program import Region, row_lengths, solve_qp
from .estimate import Estimate
from .likelihood import Likelihood, Sample
from .slopes import conjugate_directions, conjugate_slopes

# A point is on the profile once the model promises less than this. A hundred times as much would
# move the end of a 95% interval by 0.3% of its distance.
_SETTLED = 1e-4
_MOST_STEPS, _MOST_BACKTRACKS = 200, 12
# Powell's (1978) damping: no update takes the curvature along its step below this share.
_LEAST_SHARE = 0.2
# A prediction that is higher by this much has left the valley, and is tried again from closer by.
_ASTRAY = 20.0
# A limit is taken once Newton's correction is this share of its distance. That leaves its square.
_CLOSE = 1e-2
# The distance grows by at most this factor in a step. A profile that is still below the level at
# so many times the first distance is taken to stay there.
_MOST_GROWTH, _FURTHEST = 4.0, 1e6
_MOST_POINTS = 100
# A step is lost once it is this share of the distance.
_LOST = 1e-6


class End(Enum):
    """Why the search for a limit ended."""

    FOUND = auto()
    """The profile has reached the level, or a bound, or stays below the level for good."""
    EDGE = auto()
    """f is not finite beyond."""
    FAILED = auto()


class Station(NamedTuple):
    """A point on the profile."""

    x: np.ndarray
    rise: float
    slope: float
    """That of the profile."""
    gradient: np.ndarray
    model: np.ndarray
    """The Hessian as the steps have learnt it. It and the gradient are in the profile's units."""


class Profile:
    """That of variable `k`."""

    def __init__(self, likelihood: Likelihood, estimate: Estimate, k: int) -> None:
        self.likelihood, self.k, self.units = likelihood, k, estimate.units
        x, noise = likelihood.x, likelihood.noise
        self.centre = Station(x, 0.0, 0.0, np.zeros_like(x), estimate.model)
        self.movable = likelihood.lower < likelihood.upper
        self.others = self.movable & (np.arange(len(x)) != k)
        variance = estimate.covariance[k, k]
        self.spread = variance**0.5 if 0 < variance < inf else self.units[k]
        self.tolerance = _SETTLED + len(x) * noise / 4
        self.lowest = Sample(x, 0.0)
        """The lowest point that was met."""
        if estimate.on_bound.any():  # their slopes decide when they leave their bounds
            self.centre = self.centre._replace(gradient=self._gradient(self.lowest, estimate.model))

    def limit(self, side: float, root: float) -> tuple[float, End]:
        """Where the profile has risen by root² / 2, on the `side` of that sign.

        This is Newton's method on the root of the rise, which is nearly straight.
        """
        likelihood, k, origin = self.likelihood, self.k, self.centre.x[self.k]
        bound = (likelihood.upper if side > 0 else likelihood.lower)[k]
        room, first = abs(bound - origin), root * self.spread
        inside, low, high, distance = self.centre, 0.0, inf, min(first, room)
        for _ in range(_MOST_POINTS):
            if low >= room or low > _FURTHEST * first:
                return bound, End.FOUND
            value = bound if distance == room else origin + side * distance
            station = self._towards(inside, value, root * root / 2)
            if station is None:
                return (inside.x[k], End.EDGE) if high == inf else (origin + side * high, End.FOUND)
            if not isfinite(station.rise):
                break
            distance = distance if station.x[k] == value else abs(station.x[k] - origin)
            height = (2 * max(station.rise, 0.0)) ** 0.5
            if height < root:
                inside, low = station, distance
            else:
                high = distance
            slope = side * station.slope
            step = (root - height) * height / slope if slope > 0 and height else inf
            close = abs(height - root) <= _CLOSE * root + likelihood.noise
            if close and abs(step) <= _CLOSE * distance + likelihood.noise * self.spread:
                return origin + side * min(distance + step, room), End.FOUND
            if high - low <= _CLOSE**2 * low:  # a jump, or noise
                return origin + side * (low + high) / 2, End.FOUND
            if high < inf:
                distance = distance + step if low < distance + step < high else _between(low, high)
            elif low < _MOST_GROWTH * first:  # a longer step might leap over another minimum
                distance = min(low + step, low + first, room)
            else:
                distance = min(low + step, _MOST_GROWTH * low, room)
        return nan, End.FAILED

    def rises(self, values: np.ndarray) -> np.ndarray:
        """The profile at `values`, walking outwards from the estimate. NaN where it is lost."""
        rises, origin = np.full(len(values), nan), self.centre.x[self.k]
        order = np.argsort(abs(values - origin))
        for side in (values < origin, values >= origin):
            station: Station | None = self.centre
            for index in order[side[order]]:
                station = station and self._walk(station, values[index])
                rises[index] = station.rise if station else nan
        return rises

    def _walk(self, station: Station, value: float) -> Station | None:
        value = self.likelihood.rounded(np.full_like(station.x, value))[self.k]
        for _ in range(_MOST_POINTS):
            reached = self._towards(station, value, 2 * max(station.rise, 0.0))
            if reached is None or not isfinite(reached.rise):
                break
            if (station := reached).x[self.k] == value:
                return station
        return None

    def _towards(self, start: Station, value: float, expected: float) -> Station | None:
        """The point at `value`, or part of the way there. None if f is not finite that way."""
        k, least = self.k, _LOST * abs(value - self.centre.x[self.k])
        while True:
            step, _ = self._step(start.x, start.gradient, start.model, value)
            x = start.x + step * self.units
            x[k] = value
            sample = self._at(x)
            if not isfinite(sample.rise):  # the others may be the ones that have left the domain
                sample = self._at(np.where(self.others, start.x, x))
            gap = value - start.x[k]
            if sample.rise < expected + _ASTRAY or (abs(gap) <= least and isfinite(sample.rise)):
                return self._settle(sample, start.model)
            if abs(gap) <= least:
                return None
            value = start.x[k] + gap / (4 if isfinite(sample.rise) else 2)

    def _settle(self, sample: Sample, model: np.ndarray) -> Station:
        """Minimise over the other variables. The rise is NaN if that fails."""
        k, g = self.k, self._gradient(sample, model)
        for _ in range(_MOST_STEPS):
            if not np.isfinite(g).all():
                break
            step, gain = self._step(sample.x, g, model, sample.x[k])
            lower = self._search(sample, step, g @ step) if gain > self.tolerance else None
            if lower is None:
                if gain > _ASTRAY * self.tolerance + 10 * self.likelihood.noise:
                    break
                g = g + model @ step
                x = self.likelihood.rounded(sample.x + step * self.units)
                return Station(x, sample.rise - gain, g[k] / self.units[k], g, model)
            s, before = (lower.x - sample.x) / self.units, g
            sample, g = lower, self._gradient(lower, model)
            model = _updated(model, s, g - before)
        return Station(sample.x, nan, nan, g, model)

    def _search(self, start: Sample, step: np.ndarray, slope: float) -> Sample | None:
        """Backtrack to the least of a parabola, until Armijo's condition holds."""
        t = 1.0
        for _ in range(_MOST_BACKTRACKS):
            sample = self._at(start.x + t * step * self.units)
            change = sample.rise - start.rise
            if change < 1e-4 * t * slope:
                return sample
            t *= min(max(-slope * t / (2 * (change - slope * t)), 0.1), 0.5)
        return None

    def _step(
        self, x: np.ndarray, g: np.ndarray, model: np.ndarray, value: float
    ) -> tuple[np.ndarray, float]:
        """The step to the model's least point with variable k at `value`, and its gain."""
        likelihood, others, step = self.likelihood, self.others, np.zeros_like(x)
        step[self.k] = (value - x[self.k]) / self.units[self.k]
        if others.any():
            # In coordinates that make the model a sphere, the bounds are rows of one scale.
            basis = conjugate_directions(model[np.ix_(others, others)])
            slopes = (g + model @ step)[others] @ basis
            lower, upper = (
                ((v - x) / self.units)[others] for v in (likelihood.lower, likelihood.upper)
            )
            move = -basis @ slopes
            if ((move < lower) | (move > upper)).any():
                lengths = row_lengths(basis)
                region = Region(basis / lengths[:, None], lower / lengths, upper / lengths, 0)
                move = basis @ solve_qp(np.eye(len(slopes)), slopes, region).step
            step[others] = np.clip(move, lower, upper)
        return step, -float(g @ step + step @ model @ step / 2)

    def _gradient(self, sample: Sample, model: np.ndarray) -> np.ndarray:
        likelihood = self.likelihood
        if likelihood.has_gradient:
            return np.where(self.movable, likelihood.gradient(sample.x) * self.units, 0.0)
        return conjugate_slopes(likelihood, sample, model, self.units)

    def _at(self, x: np.ndarray) -> Sample:
        sample = self.likelihood.at(x)
        self.lowest = min(self.lowest, sample, key=lambda point: point.rise)
        return sample


def _updated(model: np.ndarray, s: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The damped BFGS update."""
    expected = model @ s
    sbs, sy = s @ expected, s @ y
    if not (sbs > 0 and isfinite(sy)):
        return model
    if sy < _LEAST_SHARE * sbs:
        y = expected + (1 - _LEAST_SHARE) * sbs / (sbs - sy) * (y - expected)
    return model - np.outer(expected, expected) / sbs + np.outer(y, y) / (s @ y)


def _between(low: float, high: float) -> float:
    """A bracket may span many powers of ten."""
    return max((low * high) ** 0.5, high / 10)
