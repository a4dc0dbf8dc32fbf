"""The profile of a likelihood: its least value with one variable held at each of many values.

Each point is found by BFGS steps from the one before, starting with the Hessian at the estimate.
That is so good a model that a point takes about two gradients. Any point below the level shows
that the profile is below it too. Only one that ends an interval must be a true minimum, so the
model is checked there, and is measured again if it no longer holds.
"""

from enum import Enum, auto
from math import inf, isfinite, nan
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from ..box import step_inside
from ..patterns import scattered
from ..secants.hessian_updates import damped_update
from ..subproblems.quadratic_program import Region, row_lengths, solve_qp
from .estimate import Estimate, local_model
from .likelihood import Likelihood, Sample
from .slopes import conjugate_directions, conjugate_slopes

# A point is on the profile once the model promises less than this. A hundred times as much would
# move the end of a 95% interval by 0.3% of its distance.
_SETTLED = 1e-4
_MOST_STEPS, _MOST_BACKTRACKS = 200, 12
# Armijo's constant, and the range of the factor by which a step that fails it is cut.
_ARMIJO, _DEEPEST_CUT, _MILDEST_CUT = 1e-4, 0.1, 0.5
# A search that fails has done its work if it leaves up to so many tolerances, and times the noise.
_TOLERANCES_LEFT, _NOISES_LEFT = 20.0, 10.0
# A check displaces the other variables by about this many standard errors. The model holds if its
# step returns to within this share of that; at a saddle, it would not come back at all.
_DISPLACEMENT, _RETURNED = 0.2, 0.5
# A prediction that is higher by this much has left the valley, and is tried again from closer by.
_ASTRAY = 20.0
# A limit is taken once Newton's correction is this share of its distance. That leaves its square.
_CLOSE = 1e-2
# A slope is in doubt if its correction differs from the secant's by this factor.
_DISAGREEING = 4.0
# The distance grows by at most this factor in a step. A profile that is still below the level at
# so many times the first distance is taken to stay there.
_MOST_GROWTH, _FURTHEST = 4.0, 1e6
# That is enough to bisect the way back from an estimate that has run off to 1e30.
_MOST_POINTS = 200
# A profile has levelled off if its last two points ask for this many times the step that its slope
# does. That slope is then only the error of differences.
_LEVEL = 30.0
# A step is lost once it is cut to this share.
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
    converged: bool = True
    """Whether the other variables are at their best. If not, the profile may be lower."""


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
        likelihood, k, level = self.likelihood, self.k, root * root / 2
        # Positions are the variable times `side`, so that they grow on the way out.
        origin, first = side * self.centre.x[k], root * self.spread
        bound = likelihood.upper[k] if side > 0 else -likelihood.lower[k]
        inside, low, high, target = self.centre, origin, inf, min(origin + first, bound)
        before = self.centre

        def is_close(station: Station) -> bool:
            return abs(_height(station) - root) <= _CLOSE * root + likelihood.noise

        for _ in range(_MOST_POINTS):
            if low >= bound or low - origin > _FURTHEST * first:
                return side * bound, End.FOUND
            station = self._towards(inside, side * target, level)
            if station is None:
                return side * low, End.EDGE
            position = side * station.x[k]
            distance = position - origin
            at_jump = high - low <= self._resolution(low, distance)
            if at_jump or is_close(station) or (station.rise > level and not station.converged):
                checked = self._checked(station)
                if checked.rise < station.rise - _CLOSE * level - _NOISES_LEFT * likelihood.noise:
                    high, at_jump = inf, False  # the points beyond may have been as wrong
                station = checked
            height, slope = _height(station), side * station.slope
            if height < root:
                inside, low = station, position
            elif station.converged:
                high = position
            else:
                break
            step = (root - height) * height / slope if slope > 0 and height else inf
            climb = height - _height(before)
            secant = (root - height) * (position - side * before.x[k]) / climb if climb else 0.0
            is_level = not 0 < secant < _LEVEL * step
            if is_level and high == inf and not is_close(station):
                step = inf
            if station.converged and is_close(station):
                # Far from where the model was measured, differences may give any slope.
                agrees = abs(secant) <= _DISAGREEING * abs(step) <= _DISAGREEING**2 * abs(secant)
                step = step if agrees else secant
                is_short = abs(step) <= _CLOSE * distance + likelihood.noise * self.spread
                if is_short and (agrees or is_close(before)):
                    return side * min(max(position + step, low), high, bound), End.FOUND
            before = station
            if at_jump:
                return side * (low + high) / 2, End.FOUND
            if high < inf:
                target = _within(origin, low, high, position + step)
            else:
                target = min(low + abs(step), _furthest(origin, low, first), bound)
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
            if reached is None:
                break
            if (station := reached).x[self.k] == value:
                station = self._checked(station)
                return station if station.converged else None
        return None

    def _resolution(self, value: float, distance: float) -> float:
        """The least change of the variable that counts, at a `distance` from the estimate."""
        eps = self.likelihood.space.eps
        return 2 * eps * max(abs(value), eps * abs(distance))

    def _towards(self, start: Station, value: float, expected: float) -> Station | None:
        """The point at `value`, or part of the way there. None if f is not finite that way."""
        k, whole = self.k, value - start.x[self.k]
        least, share = max(_LOST * abs(whole), self._resolution(value, whole)), 1.0
        while True:
            target = value if share == 1 else start.x[k] + share * whole
            step, _ = self._step(start.x, start.gradient, start.model, target)
            x = start.x + step * self.units
            x[k] = target
            sample = self._at(x)
            if not isfinite(sample.rise):  # the others may be the ones that have left the domain
                sample = self._at(np.where(self.others, start.x, x))
            is_last, is_finite = not share * abs(whole) > least, isfinite(sample.rise)
            if is_last and not is_finite:
                return None
            if is_last or sample.rise < expected + _ASTRAY:
                station = self._settle(sample, start.model)
                return station if station.converged else self._measured(station)
            share /= 4 if is_finite else 2

    def _checked(self, station: Station) -> Station:
        """`station` if it is a minimum of which the model holds, and else a better one.

        Steps never leave a point of symmetry, as that of a standard deviation of zero, even once
        it has become a saddle. Nor do they move a variable that the model takes to be too stiff.
        """
        others, model = self.others, station.model
        if not others.any():
            return station
        displaced, basis = self._displaced(station)
        if station.converged and isfinite(displaced.rise):
            g = self._gradient(displaced, model)
            if np.isfinite(g).all():
                step, _ = self._step(displaced.x, g, model, station.x[self.k])
                miss = ((displaced.x - station.x) / self.units + step)[others]
                if abs(solve_triangular(basis, miss)).max() < _RETURNED * _DISPLACEMENT:
                    return station
        station = self._measured(station)
        displaced, _ = self._displaced(station)
        if not isfinite(displaced.rise):
            return station
        other = self._settle(displaced, station.model)
        return other if other.rise < station.rise - self.tolerance else station

    def _displaced(self, station: Station) -> tuple[Sample, np.ndarray]:
        """A point off `station` in each conjugate direction of the other variables, and those."""
        likelihood, others, move = self.likelihood, self.others, np.zeros_like(station.x)
        basis = conjugate_directions(station.model[np.ix_(others, others)])
        move[others] = basis @ (_DISPLACEMENT * scattered(likelihood.host, 0)[others])
        limits = likelihood.lower, likelihood.upper
        x = step_inside(likelihood.host, station.x, move * self.units, *limits)
        return self._at(np.asarray(x)), basis

    def _measured(self, station: Station) -> Station:
        """`station`, settled again with a model that is measured there."""
        sample = self._at(station.x)
        if not isfinite(sample.rise) or not (found := local_model(self.likelihood, sample.x)):
            return station
        model, units = found
        return self._settle(sample, model * np.outer(self.units / units, self.units / units))

    def _settle(self, sample: Sample, model: np.ndarray) -> Station:
        """Minimise over the other variables."""
        k, g = self.k, self._gradient(sample, model)
        for _ in range(_MOST_STEPS):
            if not np.isfinite(g).all():
                break
            step, gain = self._step(sample.x, g, model, sample.x[k])
            lower = self._search(sample, step, g @ step) if gain > self.tolerance else None
            if lower is None:
                if gain > _TOLERANCES_LEFT * self.tolerance + _NOISES_LEFT * self.likelihood.noise:
                    break
                g = g + model @ step
                x = self.likelihood.rounded(sample.x + step * self.units)
                return Station(x, sample.rise - gain, g[k] / self.units[k], g, model)
            s, before = (lower.x - sample.x) / self.units, g
            sample, g = lower, self._gradient(lower, model)
            model = damped_update(model, s, g - before)
        return Station(sample.x, sample.rise, nan, np.zeros_like(g), model, False)

    def _search(self, start: Sample, step: np.ndarray, slope: float) -> Sample | None:
        """Backtrack to the least of a parabola, until Armijo's condition holds."""
        t = 1.0
        for _ in range(_MOST_BACKTRACKS):
            sample = self._at(start.x + t * step * self.units)
            change = sample.rise - start.rise
            if change < _ARMIJO * t * slope:
                return sample
            t *= min(max(-slope * t / (2 * (change - slope * t)), _DEEPEST_CUT), _MILDEST_CUT)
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
        return conjugate_slopes(likelihood, sample, model, self.units, self.k)

    def _at(self, x: np.ndarray) -> Sample:
        sample = self.likelihood.at(x)
        self.lowest = min(self.lowest, sample, key=lambda point: point.rise)
        return sample


def _height(station: Station) -> float:
    """The root of twice the rise, which for a parabola is the distance in standard errors."""
    return (2 * max(station.rise, 0.0)) ** 0.5


def _furthest(origin: float, low: float, first: float) -> float:
    """How far to go from `low`. Close by, a step beyond the `first` might leap over a minimum."""
    distance = low - origin
    return low + first if distance < _MOST_GROWTH * first else origin + _MOST_GROWTH * distance


def _within(origin: float, low: float, high: float, target: float) -> float:
    """`target` if the bracket holds it, and else the middle, though it span many powers of ten."""
    if low < target < high:
        return target
    near, far = low - origin, high - origin
    if far < _MOST_GROWTH * near:
        return (low + high) / 2
    return origin + max((near * far) ** 0.5, _DEEPEST_CUT * far)
