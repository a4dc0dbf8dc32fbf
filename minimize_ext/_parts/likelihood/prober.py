"""Checks a Hessian against the values of f, one direction at a time."""

from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from ..box import room_along
from ..hessians.scaling import rounding_of_eigenvalues
from .likelihood import Likelihood

# The relative error of a curvature that is good enough. That of a standard error is half of it.
ACCURACY = 5e-4
# A check goes this many standard errors, over which a likelihood is a parabola to that accuracy.
REACH = 0.03
# Under noise it goes further, to balance noise and truncation, but never beyond this.
LONGEST_REACH = 2.0
# That balance is at the fourth root of the noise times this, as fourth derivatives are small.
_NOISE_MARGIN = 100.0
# A step that proves too long is cut by this factor, at most so many times.
_SHORTENING, _MOST_SHORTENINGS = 4.0, 8
# Curvature that fades from the shortest steps on is a ripple's if this share of it does not last.
_RIPPLE = 0.05


class Probe(NamedTuple):
    """A central difference along a direction, for a unit of its length."""

    length: float
    slope: float
    excess: float
    """The curvature beyond the matrix's."""
    noise: float
    """How much of that may be noise."""


class Check(NamedTuple):
    """What the values of f say of the curvature along a direction."""

    probe: Probe
    error: float
    confirms: bool
    """Whether they agree with the matrix, as far as they can tell."""
    rough: bool
    """Whether the curvature grows as the steps shrink, as at a kink or in noise."""


class Prober:
    """Holds `matrix`, a Hessian in the `free` variables, each in its `units`."""

    def __init__(self, likelihood: Likelihood, free: np.ndarray, units: np.ndarray) -> None:
        self.likelihood, self.free, self.units = likelihood, free, units
        self.reach = min(max(REACH, (_NOISE_MARGIN * likelihood.noise) ** 0.25), LONGEST_REACH)
        self.matrix = np.zeros((len(free), len(free)))
        self.precision = likelihood.host.eps

    @property
    def floor(self) -> float:
        """An eigenvalue below this is lost in the rounding of the others."""
        largest = float(abs(self.matrix).sum(axis=0).max())
        return rounding_of_eigenvalues(self.precision, len(self.free), largest)

    def move(self, offset: np.ndarray) -> np.ndarray:
        """An offset in `units` as one of all the variables."""
        move = np.zeros_like(self.likelihood.x)
        move[self.free] = offset * self.units
        return move

    def room(self, direction: np.ndarray) -> float:
        """The multiple of `direction` that fits within the bounds on both sides of the estimate."""
        likelihood, move = self.likelihood, self.move(direction)
        limits = likelihood.lower, likelihood.upper
        return min(room_along(likelihood.host, likelihood.x, way, *limits) for way in (move, -move))

    def check(self, direction: np.ndarray, curvature: float) -> Check:
        """Shorten a central difference until it agrees with the matrix, or with the one before."""
        length = self.reach / max(abs(curvature), self.floor) ** 0.5
        length = min(length, self.room(direction) / 2)
        first = before = self.probe(direction, length)
        if abs(first.excess) <= ACCURACY * abs(curvature) + first.noise:
            return Check(first, max(abs(first.excess), first.noise), True, False)
        best, least = Check(first, inf, False, not isfinite(first.excess)), inf
        for _ in range(_MOST_SHORTENINGS):
            noisy = before.noise > ACCURACY * abs(curvature + before.excess)
            probe = self.probe(direction, before.length / (2 if noisy else _SHORTENING))
            size, change = abs(curvature + probe.excess), abs(probe.excess - before.excess)
            confirms = abs(probe.excess) <= min(change, ACCURACY * size + probe.noise)
            error = max(abs(probe.excess) if confirms else change, probe.noise)
            rough = not size < 2 * abs(curvature + first.excess) + probe.noise
            if noisy and change <= probe.noise:  # then the longer step is the better one
                probe, error, confirms = before, max(change / 2, before.noise), False
            if error < least * size:
                best, least = Check(probe, error, confirms, rough), error / size
            if probe is before or error <= ACCURACY * size + probe.noise < inf:
                break
            self.likelihood.check_noise()
            before = probe
        return self._seen_from_afar(direction, curvature, first, best)

    def _seen_from_afar(
        self, direction: np.ndarray, curvature: float, first: Probe, check: Check
    ) -> Check:
        """If shorter steps found more curvature, see that it lasts for a standard error.

        A ripple is smooth from close by, and its curvature says nothing of the likelihood's.
        """
        near = curvature + check.probe.excess
        if not (near > check.error and check.probe.excess - first.excess > ACCURACY * near):
            return check
        length = min(near**-0.5, self.room(direction))
        far = self.probe(direction, length)
        lost = check.probe.excess - far.excess - far.noise
        return check._replace(error=near, rough=True) if lost > _RIPPLE * near else check

    def probe(self, direction: np.ndarray, length: float, shift: np.ndarray | None = None) -> Probe:
        """The difference about the estimate, or about a point at `shift` from it."""
        likelihood, centre, level = self.likelihood, self.likelihood.x, 0.0
        if shift is not None:
            centre, level = likelihood.at(centre + self.move(shift))
        ahead = likelihood.at(centre + self.move(direction * length))
        behind = likelihood.at(2 * centre - ahead.x)
        offset = (ahead.x - centre)[self.free] / self.units  # as rounding has left it
        excess = ahead.rise + behind.rise - 2 * level - offset @ self.matrix @ offset
        noise = 2 * likelihood.noise / length**2 + self.floor
        if offset @ direction < length / 2:  # x has too few digits for so short a step
            excess = inf
        return Probe(length, (ahead.rise - behind.rise) / (2 * length), excess / length**2, noise)

    def coupling(self, pair: np.ndarray, first: Probe, second: Probe) -> float:
        """The mixed derivative along two directions, beyond the matrix's."""
        lengths = np.array([first.length, second.length])
        size = float(np.linalg.norm(lengths))
        both = self.probe(lengths @ pair / size, size).excess * size**2
        mixed = (both - lengths**2 @ [first.excess, second.excess]) / (2 * lengths.prod())
        return mixed if isfinite(mixed) else 0.0
