"""Tells entries that a pattern lacks from the errors that differences have anyway."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array, Space
from .entries import placed
from .singularities import PART

# How many of the worst rows are examined, at one call each unless they prove incomplete.
_SUSPECTS = 3
# The change from a slope is this nearly in proportion to the move. That from noise is not.
_PROPORTIONAL = 0.02


def incomplete_row(
    space: Space,
    pattern: csr_array,
    change_at: Callable[[Array], Array],
    x: Array,
    moved: Array,
    errors: Array,
    allowed: Array,
) -> int | None:
    """A row that depends on a variable outside its pattern, if one is found.

    `errors` are those with which the matrix predicted the change of the values from `x` to `moved`.
    A row whose error is more than `allowed` gets the same move with its own variables held still,
    under which neither curvature nor a kink could change it.
    """
    xp = space.xp
    excess = space.where(abs(errors) > allowed, abs(errors) / (allowed + space.tiny), 0.0)
    for _ in range(_SUSPECTS):
        if not space.any(excess > 0):
            break
        row, own = int(xp.argmax(excess)), np.zeros(space.n, bool)
        own[pattern.indices[pattern.indptr[row] : pattern.indptr[row + 1]]] = True
        others = xp.where(placed(space, own), x, moved)
        change = float(change_at(others)[row])
        if change and all(
            abs(float(change_at(x + share * (others - x))[row]) - share * change)
            < _PROPORTIONAL * abs(change)
            for share in (PART, 1 - PART)
        ):
            return row
        excess = space.keep(excess, xp.arange(pattern.shape[0], device=space.device) != row)
    return None
