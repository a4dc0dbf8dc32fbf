"""What a few calls around the mean show: whether f is one smooth valley, and whether it repeats."""

from collections.abc import Callable
from math import inf, sqrt
from statistics import fmean, variance

import numpy as np

from ..arrays import Array
from ..problem import Problem

# f is one valley if its curvature close by is within this factor of that over the whole sample.
_ALIKE = 2.0
# Close by is where f rises by so many times its noise, which must be within this share of the way.
_CLEAR, _NEAR = 30.0, 0.3
# Values that differ by more than so many roundings are random.
_ROUNDINGS = 1e3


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
    space, objective = problem.space, problem.objective
    found = space.to_host(objective.values(space.stack([x] * calls)))
    values = [f, *found[np.isfinite(found)].tolist()]
    if max(values) - min(values) <= _ROUNDINGS * objective.precision * abs(f):
        return f, 0.0
    return fmean(values), variance(values)
