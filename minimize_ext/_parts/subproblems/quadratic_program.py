"""Dense convex quadratic programs on the host, solved by DAQP's dual active-set method.

Arnström, Bemporad and Axehill (2022), A dual active-set solver for embedded quadratic programming
using recursive LDL' updates.
"""

from typing import NamedTuple

import daqp
import numpy as np

# DAQP's tolerances are absolute, so rows are given unit length and steps a length of about one.
_EXACT = 1e-14
# Differences leave dependent rows apart by about 1e-8. Rows at their limits stay exact regardless.
_FORGIVING = (1e-10, 1e-7, 1e-5)
# Keeps the step to least violation short along directions that barely change the rows.
_DAMPING = 1e-6


class Region(NamedTuple):
    """The steps d with lower <= rows @ d <= upper.

    If there are more limits than rows, the first of them bound the entries of d itself.
    """

    rows: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    soft: int
    """How many rows, the last ones, may give way. The step zero satisfies all other limits."""


class Solution(NamedTuple):
    step: np.ndarray
    multipliers: np.ndarray
    """One for each limit: positive at the lower end, negative at the upper."""
    relaxed: bool
    """Whether the soft rows could not all be met, and were met as nearly as possible."""


def row_lengths(rows: np.ndarray) -> np.ndarray:
    """The Euclidean length of each row, with one for a row of zeros."""
    lengths = np.sqrt(np.vecdot(rows, rows))
    return lengths if np.count_nonzero(lengths) == len(lengths) else lengths + (lengths == 0)


def solve_qp(
    hessian: np.ndarray,
    gradient: np.ndarray,
    region: Region,
    guess: np.ndarray | None = None,
) -> Solution:
    """Minimise gradient @ d + d @ hessian @ d / 2 over a region whose rows have unit length.

    `guess` holds the multipliers of a similar problem. If the region is empty, its soft limits
    move just far enough to take in the step of least violation (Byrd 1987, Omojokun 1989).
    """
    if found := _solve(hessian, gradient, region, _EXACT, guess):
        return Solution(*found, False)
    rows, lower, upper, soft = region
    for tolerance in _FORGIVING[:2]:
        if found := _solve(hessian, gradient, region, tolerance):
            return Solution(*found, False)
    nearest = least_violation(region, _damping(region))
    reached = np.concatenate((nearest[: len(lower) - len(rows)], rows.dot(nearest)))
    equal = lower == upper
    lower = np.where(equal, reached, np.minimum(lower, reached))
    upper = np.where(equal, reached, np.maximum(upper, reached))
    for tolerance in _FORGIVING:
        if found := _solve(hessian, gradient, Region(rows, lower, upper, soft), tolerance):
            return Solution(*found, True)
    return Solution(nearest, np.zeros(len(lower)), True)


def _damping(region: Region) -> float:
    """For steps that are bounded by one, the damping that makes them about that long."""
    rows, lower, upper, _ = region
    if not (n := len(lower) - len(rows)):
        return _DAMPING
    downhill = (np.maximum(lower[n:], 0) + np.minimum(upper[n:], 0)).dot(rows)
    downhill *= np.where(downhill > 0, upper[:n], -lower[:n])
    return max(0.5 * float(np.linalg.norm(downhill)) - 0.25, _DAMPING)


def least_violation(region: Region, damping: float) -> np.ndarray:
    """The step d that minimises the soft rows' squared violations plus damping * d @ d."""
    rows, lower, upper, soft = region
    (count, n), hard = rows.shape, len(lower) - soft
    size = np.maximum(lower[hard:], -upper[hard:]).max(initial=0.0)
    if not 0 < size < np.inf:
        return np.zeros(n)
    with_slacks = np.hstack((rows, np.eye(count, soft, soft - count) * damping**0.5))
    scaled = Region(with_slacks, lower / size, upper / size, 0)
    found = _solve(np.eye(n + soft), np.zeros(n + soft), scaled, _EXACT)
    return found[0][:n] * size if found else np.zeros(n)


def _solve(
    hessian: np.ndarray,
    gradient: np.ndarray,
    region: Region,
    tolerance: float,
    guess: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray] | None:
    rows, lower, upper, _ = region
    start = None if guess is None else -guess
    step, value, flag, info = daqp.solve(
        hessian, gradient, rows, upper, lower, dual_start=start, primal_tol=tolerance
    )
    return (step, -info["lam"]) if flag > 0 and value < np.inf else None
