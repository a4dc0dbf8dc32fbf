"""What a few calls around the mean show: whether f is one smooth valley, and whether it repeats."""

from collections.abc import Callable
from math import inf, sqrt
from statistics import fmean, median_high, variance

import numpy as np

from ..arrays import Array
from ..problem import Problem

# f is one valley if its curvature close by is within this factor of that over the whole sample.
_ALIKE = 2.0
# Close by is where f rises by so many times its noise, which must be within this share of the way.
_CLEAR, _NEAR = 30.0, 0.3
# Values that differ by more than so many roundings are random.
_ROUNDINGS = 1e3
# The fewest calls that outvote one outlier, whether it is high or low.
_VOTES = 3


def is_one_valley(problem: Problem, at: Callable[[Array], Array], f: float, offsets: Array) -> bool:
    """Whether f curves alike over each of the `offsets` and over a tiny part of it.

    `at(rows)` gives the points at those offsets from the centre, where the value is `f`.
    """
    space, objective = problem.space, problem.objective

    def rise(offset: Array) -> float:
        values = objective.values(at(space.stack([offset, -offset])))
        return space.floats(space.xp.sum(values - f))[0]

    for k in range(offsets.shape[0]):
        if not 0 < (wide := rise(offsets[k, :])) < inf:
            return False
        share = max(objective.precision**0.2, sqrt(_CLEAR * objective.noise(f) / wide))
        if share > _NEAR or not 1 / _ALIKE < rise(offsets[k, :] * share) / wide / share**2 < _ALIKE:
            return False
    return True


def repeat(problem: Problem, x: Array, f: float, calls: int) -> tuple[float, float]:
    """The mean and the variance of `f` and so many more values at `x`."""
    values = [f, *_finite_values(problem, x, calls)]
    if max(values) - min(values) <= _rounding(problem, f):
        return f, 0.0
    return fmean(values), variance(values)


def confirmed(problem: Problem, x: Array, f: float, scatter: float) -> float:
    """`f`, unless most new values at `x` are higher by more than `scatter`: then their median."""
    usual = median_high(_finite_values(problem, x, _VOTES) or [f])
    return usual if usual > f + scatter + _rounding(problem, f) else f


def _finite_values(problem: Problem, x: Array, calls: int) -> list[float]:
    space = problem.space
    found = space.to_host(problem.objective.values(space.stack([x] * calls)))
    return [float(value) for value in found[np.isfinite(found)]]


def _rounding(problem: Problem, f: float) -> float:
    return _ROUNDINGS * problem.objective.precision * abs(f)
