"""The BFGS matrix of a finished run, from an initial matrix that is chosen with hindsight.

A run scales its initial matrix by its first step, and so to the stiffest direction. That scale is
left wherever no step has gone. All the steps together show what curvature is usual.
"""

from ..arrays import Array, Space

# s's / s'y is the better guess, but a few flat directions can make it this many times s'y / y'y.
_MOST_SPREAD = 2.0


def with_hindsight(space: Space, steps: Array, changes: Array, shape: Array | None) -> Array:
    """The updates of a multiple of the diagonal `shape` by these rows, oldest first.

    This is the compact form of Byrd, Nocedal and Schnabel (1994).
    """
    xp, middle = space.xp, steps.shape[0] // 2
    shape = space.full(space.n, 1.0) if shape is None else shape
    products = steps @ changes.T
    sy = space.diagonal(products)
    long, short = (steps * steps) @ (1 / shape) / sy, sy / ((changes * changes) @ shape)
    gamma = space.minimum(xp.sort(long)[middle], _MOST_SPREAD * xp.sort(short)[middle])
    solved = xp.linalg.inv(xp.triu(products)) @ steps
    left = space.eye(space.n) - changes.T @ solved
    matrix = left.T * (gamma * shape) @ left + solved.T * sy @ solved
    return (matrix + matrix.T) / 2
