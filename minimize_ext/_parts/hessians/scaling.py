"""Units for the variables, from the Hessian's diagonal."""

from math import inf
from typing import Any

from ..arrays import Array, Space
from .curvature import Curvature


def unit_scales(space: Space, diagonal: Array) -> Array:
    """Units for the variables in which a Hessian with this diagonal has a diagonal of ±1."""
    (largest,) = space.floats(space.max_abs(diagonal))
    return 1 / space.sqrt(space.where(abs(diagonal) > space.tiny, abs(diagonal), largest or 1.0))


def rounding_of_eigenvalues(eps: float, n: int, largest: float) -> float:
    """In such units, an eigenvalue below this has lost its sign beside the `largest`."""
    return 10 * eps * n**0.5 * (largest or 1.0)


def inverse_sizes(op: Space, sizes: Array, largest: float, least: float) -> Any:
    return (largest / op.where(sizes > least, sizes, largest),)


def jacobi(hessian: Curvature) -> Array | None:
    """Weights that divide by the Hessian's diagonal, where that is known and finite."""
    space, diagonal = hessian.space, hessian.diagonal()
    if diagonal is None:
        return None
    sizes = abs(diagonal)
    (largest,) = space.floats(space.xp.max(sizes))
    if not space.tiny < largest < inf:
        return None
    return space.compile(inverse_sizes)(sizes, largest, largest * space.eps**2)[0]
