"""The BFGS matrix of a finished run, from an initial matrix that is chosen with hindsight.

A run scales its initial matrix by its first step, and so to the stiffest direction. That scale is
left wherever no step has gone. All the steps together show what curvature is usual.
"""

from scipy.linalg import blas

from ..arrays import Array, Space

# s's / s'y is the better guess, but a few flat directions can make it this many times s'y / y'y.
_MOST_SPREAD = 2.0


def with_hindsight(space: Space, steps: Array, changes: Array, shape: Array | None) -> Array:
    """The updates of a multiple of the diagonal `shape` by these rows, oldest first.

    This is the compact form of Byrd, Nocedal and Schnabel (1994).
    """
    matmul, sort, middle = space.matmul, space.xp.sort, steps.shape[0] // 2
    shape = space.full(space.n, 1.0) if shape is None else shape
    products = matmul(steps, changes.T)
    sy = space.diagonal(products)
    long, short = matmul(steps * steps, 1 / shape) / sy, sy / matmul(changes * changes, shape)
    gamma = space.minimum(sort(long)[middle], _MOST_SPREAD * sort(short)[middle])
    solved = _solve_upper(space, products, steps)
    left = (space.eye(space.n) - matmul(changes.T, solved)) * space.sqrt(gamma * shape)[:, None]
    root = space.xp.concat([left, solved * space.sqrt(sy)[:, None]])
    matrix = matmul(root.T, root)
    return matrix if space.on_host else (matrix + matrix.T) / 2  # NumPy's is symmetric as it is


def _solve_upper(space: Space, matrix: Array, right: Array) -> Array:
    """Solves with the upper triangle of `matrix`."""
    if not space.on_host:
        return space.xp.linalg.solve(space.xp.triu(matrix), right)
    trsm = blas.dtrsm if space.eps < 1e-10 else blas.strsm  # a quarter of the cost
    return trsm(1.0, matrix.T, right.T, 1, 1).T
