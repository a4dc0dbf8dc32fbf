"""Which of many local minima are the same one."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

# Minima further apart than this share of the box in some variable are distinct.
APART = 1e-3
# A hill is looked for at the golden section: with regular minima, a third may lie half way.
_BETWEEN = 0.382


def distinct_minima(
    x: np.ndarray, f: np.ndarray, width: np.ndarray, values: Callable[..., np.ndarray] | None
) -> tuple[list[int], list[int]]:
    """The lowest row of `x` at each minimum, best first, and how many rows are at that minimum.

    `width` is the size of the box. It may dwarf the distance between minima, so close ones are
    still distinct if the function, which `values` gives for rows, has a hill between them.
    """
    if not len(x):
        return [], []
    eps, scaled = np.finfo(x.dtype).eps, x / np.where(width > 0, width, 1.0)
    apart = max(APART, 10 * eps**0.5)
    tree, unclaimed = KDTree(scaled), np.ones(len(x), bool)
    lowest, counts = [], []
    for row in np.argsort(f, kind="stable").tolist():
        if not unclaimed[row]:
            continue
        near = np.array(tree.query_ball_point(scaled[row], apart, p=np.inf))
        near = near[unclaimed[near]]
        unsure = near[abs(scaled[near] - scaled[row]).max(axis=1) > eps**0.5]
        unclaimed[near] = False
        hills = unsure[:0]
        if values is not None and unsure.size:
            between = values(x[unsure] + _BETWEEN * (x[row] - x[unsure]))
            hills = unsure[between > f[unsure] + 1e3 * eps * abs(f[unsure])]
            unclaimed[hills] = True
        lowest.append(row)
        counts.append(near.size - hills.size)
    return lowest, counts
