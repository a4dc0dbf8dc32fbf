"""Damped BFGS for a Hessian B that is kept as a factor Z of its inverse, Z Z'.

Brodlie, Gourlay and Greenstadt (1973), Rank-one and rank-two corrections to positive definite
matrices expressed in product form. Rounding cannot make such a B indefinite.
"""

from math import inf, sqrt

import numpy as np

from .hessian_updates import LEAST_SHARE, damped

# Unlike in `DenseInverse`, small curvature may be the multipliers' fault, so growth is limited.
_MOST_GROWTH = 5.0


def update_factor(
    factor: np.ndarray, u: np.ndarray, w: np.ndarray, fresh: bool
) -> tuple[np.ndarray, bool]:
    """The factor after a step Z u changed the gradient by y, where w = Z' y.

    A `fresh` factor is a mere guess, and is first scaled to the curvature along the step. Also says
    whether the step met about the curvature that B expected, or more.
    """
    expected, seen, squared = float(u.dot(u)), float(u.dot(w)), float(w.dot(w))
    if not (expected > 0 and squared < inf):
        return factor, False
    curved, growth = seen >= LEAST_SHARE * expected, 1.0
    if seen > 1e-8 * expected and squared:
        # BFGS is slow to enlarge an inverse that is too small (Al-Baali 1998). On Hock and
        # Schittkowski's problems these two ratios take a tenth fewer calls than seen / squared.
        later = min(max(sqrt(expected / squared), 1.0), _MOST_GROWTH)
        growth = expected / seen if fresh else later
    # From here on B stands for B / growth.
    expected /= growth
    share = 1.0
    if seen < LEAST_SHARE * expected:
        share, seen = damped(expected, seen)
    along = (1 / (sqrt(seen) * sqrt(expected)) - (1 - share) / seen) / growth
    updated = factor.dot(u)[:, None] * (u * along - w * (share / seen))
    updated += factor
    if growth != 1:
        updated *= sqrt(growth)
    return updated, curved
