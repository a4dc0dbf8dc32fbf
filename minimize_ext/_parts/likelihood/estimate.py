"""The covariance of an estimate, and the reasons not to trust it."""

from dataclasses import dataclass
from enum import Enum, auto
from math import inf, nan

import numpy as np

from ..measure.scales import Axes
from .information import Information, Principal
from .likelihood import Likelihood, Noisier

# Up to this many standard errors from the minimum, a point counts as being there.
NEAR = 0.05
# A curvature is trusted up to this relative error, which is 5% of a standard error.
_TRUSTED = 0.1
# One that changes by more than this share on the way to the minimum is likely to vanish there.
_FADING = 0.4
# One that changes by this much does more than vanish.
_ERRATIC = 1.5
# A variable counts as on a bound within this many standard errors, or where the curvature over the
# room that is left would be below so many times the noise.
_TOUCHING, _CLEAR_OF_NOISE = 1e-3, 30.0
# Noise above this is the likelier cause of a vague curvature, unless that is itself below this.
_LOUD = 1e-3
# From this many variables, measuring the noise adds too little to be put off until it shows.
_NOISE_FIRST_FROM = 8
# A smaller share of a flat direction's squared length may be that direction's own error.
_INVOLVED = 1e-6
# A flaw is blamed on the variables that have this share of the largest part in it.
_PROMINENT = 0.05
# Profiles take a flat direction to have this curvature, until their steps show another.
_FLATTEST = 1e-8


class Flaw(Enum):
    NOT_STATIONARY = auto()
    CONCAVE = auto()
    UNDETERMINED = auto()
    UNSTEADY = auto()
    NOISY = auto()
    WRONG_GRADIENT = auto()
    WRONG_HESSIAN = auto()
    ON_BOUND = auto()


@dataclass(slots=True)
class Estimate:
    covariance: np.ndarray
    on_bound: np.ndarray
    flaws: dict[Flaw, np.ndarray]
    """For each that was found, a mask of the variables to blame."""
    distance: float
    """How many standard errors away the minimum seems to be."""
    units: np.ndarray
    model: np.ndarray
    """A positive definite stand-in for the Hessian in those `units`, for profiles to start from."""


def estimate(likelihood: Likelihood) -> Estimate:
    """Rounding is taken to be the only noise, until something suggests otherwise."""
    try:
        return _estimate(likelihood)
    except Noisier:
        return _estimate(likelihood)


def _estimate(likelihood: Likelihood) -> Estimate:
    axes = likelihood.axes()
    found, free = _classify(likelihood, axes)
    if len(free) >= _NOISE_FIRST_FROM:
        likelihood.check_noise()
    if free.size:
        information = Information(likelihood, axes, free)
        _add_free(found, information, information.principal())
    found.flaws = {flaw: blamed for flaw, blamed in found.flaws.items() if blamed.any()}
    if found.flaws:
        likelihood.check_noise()
    return found


def _classify(likelihood: Likelihood, axes: Axes) -> tuple[Estimate, np.ndarray]:
    """What the axes alone show, and the variables that are left for the Hessian."""
    x, noise = likelihood.x, likelihood.noise
    offsets, changes, slopes, curvatures = map(np.asarray, axes)
    down, up = x - likelihood.lower, likelihood.upper - x
    room, ahead = np.minimum(down, up), np.where(slopes > 0, down, up)
    movable = (offsets != 0) | np.isnan(slopes)
    felt = abs(changes) + abs(curvatures) * offsets**2 > 4 * noise
    sizes = np.maximum(abs(curvatures), noise / offsets**2)
    # Many methods end just short of a bound that the slope presses against.
    pressed = (ahead * sizes < abs(slopes)) & (ahead * abs(slopes) < NEAR**2 + noise)
    cramped = sizes * room**2 < max(_TOUCHING**2, _CLEAR_OF_NOISE * noise)
    on_bound = movable & ((room == 0) | (felt & (pressed | cramped)))
    distances = np.where(on_bound & felt & ~pressed, abs(slopes) / np.sqrt(sizes), 0.0)

    flaws = {flaw: np.zeros(len(x), bool) for flaw in Flaw}
    flaws[Flaw.ON_BOUND], flaws[Flaw.NOT_STATIONARY] = on_bound, distances > _slack(likelihood)
    flaws[Flaw.NOISY] = broken = movable & ~on_bound & ~np.isfinite(slopes + curvatures)
    flaws[Flaw.UNDETERMINED] = idle = movable & ~(on_bound | broken | felt)
    variances = np.where(on_bound | broken, nan, np.where(idle, inf, 0.0))
    units = np.where(felt & ~broken, 1 / np.sqrt(sizes), np.maximum(abs(x), 1.0))
    found = Estimate(np.diag(variances), on_bound, flaws, distances.max(), units, np.eye(len(x)))
    return found, np.flatnonzero(movable & ~(on_bound | broken | idle))


def _slack(likelihood: Likelihood) -> float:
    """Noise hides a minimum that is lower by no more than itself."""
    return NEAR + (2 * likelihood.noise) ** 0.5


class _Directions:
    """Sorts the principal directions by what is wrong with them. Each field is a mask."""

    def __init__(self, principal: Principal, likelihood: Likelihood) -> None:
        sizes, drifts = abs(principal.curvatures), principal.drifts
        self.vague = ~(principal.errors < _TRUSTED * sizes)
        unknown, firm = self.vague | ~(drifts < _FADING * sizes), sizes > _LOUD
        erratic = principal.rough | (drifts > _ERRATIC * sizes)
        loud = likelihood.noise > _LOUD or (firm & erratic & unknown).any()
        self.noisy = unknown & (principal.rough | (firm & loud))
        self.flat = unknown & ~self.noisy
        self.concave = ~unknown & (principal.curvatures < 0)
        self.usable = ~self.flat & (principal.curvatures > 0)
        self.unsteady = ~unknown & (drifts > _TRUSTED * sizes)
        self.miscurved = ~unknown & (abs(principal.misses) > _TRUSTED * sizes)
        errors = abs(principal.slopes - principal.given_slopes) / np.sqrt(sizes)
        self.missloped = ~unknown & firm & ~(errors <= _slack(likelihood))
        self.firm = firm


def _add_free(found: Estimate, information: Information, principal: Principal) -> None:
    """Fill in the variables that the Hessian covers."""
    likelihood, free, units = information.likelihood, information.free, information.units
    directions, sizes = principal.directions, abs(principal.curvatures)
    kinds, shares = _Directions(principal, likelihood), directions**2

    def blame(flaw: Flaw, parts: np.ndarray) -> None:
        found.flaws[flaw][free] |= parts > _PROMINENT * parts.max()

    def involved(chosen: np.ndarray) -> np.ndarray:
        """The variables whose variance these directions would add to."""
        least = np.maximum(_TRUSTED * np.minimum(sizes[chosen], 1 / len(sizes)), _INVOLVED)
        return np.any(shares[chosen] > least[:, None], axis=0)

    # Differences of a right gradient may well miss the curvature of a flat direction.
    wrong = kinds.missloped | (kinds.miscurved & kinds.firm & (not information.exact))
    blame(Flaw.WRONG_GRADIENT, wrong @ shares)
    blame(Flaw.WRONG_HESSIAN, (kinds.miscurved & information.exact) @ shares)
    blame(Flaw.CONCAVE, kinds.concave @ shares)
    blame(Flaw.NOISY, kinds.noisy @ shares)
    found.flaws[Flaw.UNDETERMINED][free] = unknown = involved(kinds.flat)
    likelihood.has_gradient &= not wrong.any()

    # Where the curvature is lost in its error, a slope still shows the least that can be gained.
    limits = np.maximum(sizes, np.where(kinds.vague, principal.errors, 0.0))
    slopes = principal.given_slopes if likelihood.has_gradient else principal.slopes
    distances = np.where(kinds.noisy, 0.0, slopes / np.sqrt(limits))
    found.distance = max(found.distance, distance := float(np.linalg.norm(distances)))
    if distance > _slack(likelihood):
        step = distances / np.sqrt(limits) @ directions
        blame(Flaw.NOT_STATIONARY, step**2 / (1 / limits @ shares))
    else:
        blame(Flaw.UNSTEADY, kinds.unsteady @ shares)

    basis, block = directions[kinds.usable], np.ix_(free, free)
    covariance = basis.T @ _inverse(basis @ information.matrix @ basis.T) @ basis
    senseless = involved(~(kinds.usable | kinds.flat))
    covariance[np.outer(senseless, senseless)], covariance[np.outer(unknown, unknown)] = nan, inf
    found.covariance[block] = (covariance + covariance.T) / 2 * np.outer(units, units)
    stand_ins = np.where(kinds.usable, sizes, np.clip(np.nan_to_num(limits), _FLATTEST, 1.0))
    found.units[free], found.model[block] = units, directions.T * stand_ins @ directions


def _inverse(matrix: np.ndarray) -> np.ndarray:
    """That of a matrix which is close to its positive diagonal, whose entries may differ widely."""
    roots = np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))
    return np.linalg.pinv(matrix / roots, hermitian=True) / roots
