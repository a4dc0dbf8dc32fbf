"""The Hessian of a negative log-likelihood, with the error of each of its principal curvatures.

A first matrix comes from the user's derivatives, or from one value for each pair of variables. Its
errors are alike in all entries, and so swamp the flattest directions, which matter most. So the
values of f then check each principal direction, over a fixed share of its standard error, and
whatever they contradict is measured again in those directions.
"""

from dataclasses import dataclass
from itertools import combinations
from math import inf
from typing import Any

import numpy as np

from ..arrays import Array, NumPySpace
from ..hessians.second_differences import hessian_from_values
from ..measure.scales import Axes
from .likelihood import Likelihood
from .prober import ACCURACY, LONGEST_REACH, REACH, Check, Prober

# Each round gains several digits in the flattest direction.
_MOST_ROUNDS = 5
# Directions that correlate by this much were no principal ones, and are chosen again.
_ASKEW = 0.3
# A curvature that is off by this factor is no guide to the length of a step.
_FAR_OFF = 10.0
# A check covers the way to the minimum if it is this many times as long.
_COVERING = 4.0
# Derivatives get a second look where the values leave this relative error in a curvature.
_IMPRECISE = 10 * ACCURACY


class HessianNotFinite(ValueError):
    """The user's is not, or that from automatic differentiation."""


@dataclass(slots=True)
class Principal:
    """The eigenpairs of the Hessian, in units that give it a diagonal of one."""

    directions: np.ndarray
    """As rows."""
    curvatures: np.ndarray
    errors: np.ndarray
    """Those of the curvatures."""
    rough: np.ndarray
    """Where a lack of smoothness is to blame for the error."""
    drifts: np.ndarray
    """By how much a curvature changes on the way to the minimum, where that was looked at."""
    slopes: np.ndarray
    """Those that the values of f show."""
    given_slopes: np.ndarray
    """Those of the gradient, if there is one; else the same."""
    misses: np.ndarray
    """By how much the values of f clearly contradict the curvature from derivatives."""


class Information(Prober):
    def __init__(self, likelihood: Likelihood, axes: Axes, free: np.ndarray) -> None:
        offsets, changes, slopes, curvatures = (np.asarray(field)[free] for field in axes)
        rises = np.maximum(abs(curvatures) * offsets**2, likelihood.noise)
        super().__init__(likelihood, free, abs(offsets) / np.sqrt(rises))
        assert likelihood.problem.hessian is not None
        self.exact = likelihood.problem.hessian.exact
        self.derived = self.exact or likelihood.has_gradient
        """Whether the matrix comes from derivatives, and so may be better than the values."""
        self.slopes = slopes * self.units
        self.given = self._from_derivatives(likelihood.x) if self.derived else None
        if self.given is None:
            in_units = Axes(offsets / self.units, changes, self.slopes, curvatures * self.units**2)
            self.matrix = self._from_values(in_units)
        else:
            self.matrix = self.given.copy()
        if self.exact:
            self.precision = likelihood.space.eps
            if not np.isfinite(self.matrix).all():
                raise HessianNotFinite("The Hessian is not finite at `x`.")
        self.matrix[~np.isfinite(self.matrix)] = 0.0  # the checks will find what belongs there

    def _from_derivatives(self, x: np.ndarray, again: bool = False) -> np.ndarray:
        matrix = self.likelihood.hessian(x, again)[np.ix_(self.free, self.free)]
        return matrix * self.units * self.units[:, None]

    def _from_values(self, axes: Axes) -> np.ndarray:
        """Mixed derivatives are forward differences, which add one call each to the axes' own."""
        likelihood, host = self.likelihood, NumPySpace(self.units)

        def sweep(start: Array, moved: Array, wanted: Any) -> Array:
            rises = host.zeros(host.n)
            for i in np.flatnonzero(wanted):
                offset = host.copy(start)
                offset[i] = moved[i]
                rises[i] = likelihood.at(likelihood.x + self.move(np.asarray(offset))).rise
            return rises

        return np.asarray(hessian_from_values(host, sweep, host.zeros(host.n), 0.0, axes))

    def principal(self) -> Principal:
        """Check and correct the matrix until its eigenvectors stay as they are."""
        for _ in range(_MOST_ROUNDS):
            curvatures, vectors = np.linalg.eigh(self.matrix)
            directions = vectors.T
            checks = [*map(self.check, directions, curvatures)]
            if self.exact or self._correct(directions, curvatures, checks):
                break
        probes, errors, confirmed, rough = map(np.array, zip(*checks, strict=True))
        lengths, slopes, excesses, _ = probes.T
        # The axes' slopes are the finer ones, unless they were too coarse for a flat direction.
        measured = (~confirmed | (self.reach > REACH)) & np.isfinite(slopes)
        slopes = np.where(measured, slopes, directions @ self.slopes)
        given = (
            self.matrix if self.given is None else np.where(np.isfinite(self.given), self.given, 0)
        )
        misses = curvatures + excesses - _along(directions, given)
        found = Principal(
            directions,
            _along(directions, self.matrix),
            errors,
            rough,
            np.zeros_like(errors),
            slopes,
            directions @ self._gradient() if self.likelihood.has_gradient else slopes,
            np.where(2 * errors < abs(misses), misses, 0.0),
        )
        self._compare_at_minimum(found, lengths)
        return found

    def _gradient(self) -> np.ndarray:
        return self.likelihood.gradient(self.likelihood.x)[self.free] * self.units

    def _correct(self, directions: np.ndarray, curvatures: np.ndarray, checks: list[Check]) -> bool:
        """Take in the checks, measure the couplings in doubt, and say if the directions stand."""
        probes = [check.probe for check in checks]
        misses = np.array([0.0 if c.confirms else c.probe.excess for c in checks])
        usable = np.isfinite(misses)
        correction = np.diag(np.where(usable, misses, 0.0))
        noises = np.array([probe.noise for probe in probes])
        sizes = np.maximum(abs(curvatures + correction.diagonal()), noises)
        # An error of e in all entries shows as e over its curvature in each direction.
        doubts = abs(np.array([probe.excess for probe in probes]))
        for i, j in combinations(np.flatnonzero(usable), 2):
            doubt = (doubts[i] * doubts[j]) ** 0.5
            if doubt > max(ACCURACY * (sizes[i] * sizes[j]) ** 0.5, (noises[i] * noises[j]) ** 0.5):
                coupling = self.coupling(directions[[i, j]], probes[i], probes[j])
                correction[i, j] = correction[j, i] = coupling
        self.matrix += directions.T @ correction @ directions
        self.derived = self.derived and not correction.any()
        shares = correction / np.sqrt(np.outer(sizes, sizes))
        np.fill_diagonal(shares, 0.0)
        # A direction that is far flatter than it seemed was probed over too short a step.
        short = (noises > ACCURACY * sizes) & (
            _FAR_OFF * sizes < np.maximum(abs(curvatures), doubts)
        )
        return bool(np.linalg.norm(shares) < _ASKEW and not short.any())

    def _compare_at_minimum(self, found: Principal, lengths: np.ndarray) -> None:
        """Take the curvatures again at the end of Newton's step, where the checks fall short of it.

        Beside a curved ridge or on a slope that flattens out, a curvature is an artefact of not
        being quite at the bottom. Derivatives that agree there also outweigh noise in the values.
        """
        sizes = np.maximum(abs(found.curvatures), self.floor)
        steps = np.where(found.errors < sizes, -found.given_slopes / sizes, 0.0)
        distance = np.linalg.norm(steps * np.sqrt(sizes))
        short = lengths * np.sqrt(sizes) < _COVERING * distance
        imprecise = found.errors > _IMPRECISE * sizes
        if not distance < LONGEST_REACH:  # plainly no minimum
            return
        # Further off, any curvature changes on the way, and that says nothing of the minimum.
        is_near = distance <= self.likelihood.slack
        shift = steps @ found.directions
        if self.derived and (short | imprecise).any():
            there = self._from_derivatives(self.likelihood.x + self.move(shift), again=True)
            change = _along(found.directions, there - self.matrix)
            if is_near:
                found.drifts = np.where(np.isfinite(change), abs(change), inf)
            found.errors = np.where(found.rough, found.errors, self.floor)
        elif is_near and not self.derived:
            for k in np.flatnonzero(short):
                probe = self.probe(found.directions[k], lengths[k], shift)
                found.drifts[k] = max(abs(probe.excess) - probe.noise, 0.0)


def _along(directions: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return np.vecdot(directions @ matrix, directions)
