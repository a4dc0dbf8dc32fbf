"""The edge of a function's domain, as a plane between its finite values and the others."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

# Fewer points outside may be calls that failed at random.
_FEWEST = 2
# The edge may curve, so it is taken for a plane only within so many radii.
_NEAR = 3.0
# A residual below this shows that no plane parts the points.
_INSEPARABLE = 1e-7
# Steps stop at this level, where the last finite values are at -1 and the first others at 1.
_AIM = -0.5


class Wall(NamedTuple):
    """The domain is about where normal @ u <= height."""

    normal: np.ndarray
    height: float


def wall_between(u: np.ndarray, inside: np.ndarray) -> Wall | None:
    """The plane of widest margin between the rows of `u` that are `inside` and the rest, if any.

    It is a problem of least distance (Lawson and Hanson 1974, Solving least squares problems).
    """
    near = np.vecdot(u, u) <= _NEAR**2
    u, inside = u[near], inside[near]
    if np.count_nonzero(~inside) < _FEWEST or not inside.any():
        return None
    ones, sides = np.ones(len(u)), np.where(inside, -1.0, 1.0)
    matrix = np.vstack((u.T * sides, sides, ones))
    target = np.append(np.zeros(len(matrix) - 1), 1.0)
    try:
        weights, distance = nnls(matrix, target)
    except RuntimeError:  # its iterations ran out
        return None
    if distance < _INSEPARABLE:
        return None
    plane = matrix[:-1].dot(weights) / distance**2
    length = float(np.linalg.norm(plane[:-1]))
    return Wall(plane[:-1] / length, (_AIM - plane[-1]) / length)
