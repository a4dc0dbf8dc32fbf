"""A search for a feasible point that pays no attention to the objective."""

from collections.abc import Callable
from math import inf

import numpy as np

from ..arrays import NumPySpace
from ..constraints import Constraints, violation_of
from ..patterns import scattered
from .quadratic_program import Region, least_violation

_MOST_STEPS = 100
# Steps that remove less than this share of the squared violation are at a minimum of it.
_LEAST_GAIN = 1e-5
# The share of its size by which each variable is moved to get off a saddle.
_NUDGE = 0.1
# The first and the least damping, as shares of the longest row's square, and the most in all.
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-6, 1e-10, 1e4


def restore_feasibility(
    constraints: Constraints,
    x: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    typical: np.ndarray,
    is_done: Callable[[np.ndarray], bool],
) -> np.ndarray:
    """A point whose violations satisfy `is_done`, or else one where they are least.

    `typical` is the size of each variable. A variable may be small merely by chance, so a search
    that gets stuck goes on with the largest size for all, and then with sizes of one.
    """
    size = float(typical.max())
    scales = [typical, np.full(len(x), size)] + [np.ones(len(x))] * (size < 0.1)
    for scale in scales:
        x, c = _lower_violations(constraints, x, box, scale, is_done)
        if is_done(violation_of(constraints, c)):
            break
    return x


def _lower_violations(
    constraints: Constraints,
    x: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    scale: np.ndarray,
    is_done: Callable[[np.ndarray], bool],
) -> tuple[np.ndarray, np.ndarray]:
    """Levenberg and Marquardt's method on the violations. Returns the last point and its values."""
    lower, upper = box
    c = constraints.values(x)
    jacobian = constraints.jacobian(x, c)
    # Counting the violation in lets a row whose slope vanishes have a finite weight.
    sizes = abs(jacobian).dot(scale) + violation_of(constraints, c)
    weights = 1 / np.where(sizes > 0, sizes, inf)

    def misfit(c: np.ndarray) -> float:
        return float(np.square(weights * violation_of(constraints, c)).sum())

    def lower_point(step: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        trial = np.clip(x + step * scale, lower, upper).astype(x.dtype)
        c_trial = constraints.values(trial)
        return (trial, c_trial) if misfit(c_trial) < (1 - _LEAST_GAIN) * misfit(c) else None

    damping = _FIRST_DAMPING
    for _ in range(_MOST_STEPS):
        rows = jacobian * scale * weights[:, None]
        region = Region(
            np.ascontiguousarray(rows),
            np.concatenate(((lower - x) / scale, (constraints.lower - c) * weights)),
            np.concatenate(((upper - x) / scale, (constraints.upper - c) * weights)),
            len(c),
        )
        found, steepest = None, float(np.vecdot(rows, rows).max())
        while found is None and 0 < damping * steepest < _MOST_DAMPING:
            found = lower_point(least_violation(region, damping * steepest))
            damping = damping * 10 if found is None else max(damping / 10, _LEAST_DAMPING)
        if found is None:  # slopes cannot tell a minimum from a saddle, such as x @ x = 1 has at 0
            shares = _NUDGE * abs(scattered(NumPySpace(x)))
            nudges = (signs * shares for signs in _sign_patterns(len(x)))
            found, damping = next(filter(None, map(lower_point, nudges)), None), _FIRST_DAMPING
        if found is None:
            break
        x, c = found
        if is_done(violation_of(constraints, c)):
            break
        jacobian = constraints.jacobian(x, c)
    return x, c


def _sign_patterns(n: int) -> list[np.ndarray]:
    same, alternating = np.ones(n), (-1.0) ** np.arange(n)
    return [same, -same, alternating, -alternating, *np.eye(n), *-np.eye(n)]
