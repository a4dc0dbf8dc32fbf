"""Small positive definite systems, of one problem or of each problem in a batch."""

from math import nan

from .arrays import Array, Space
from .arrays.columns import Columns
from .batch.small_systems import Factored
from .hessians.cholesky import factor_on_host


def solve_definite(op: Space, matrix: Array, shifts: Array, b: Array) -> Array:
    """Solve with a semidefinite matrix that has positive `shifts` added to its diagonal."""
    if isinstance(op, Columns):
        return Factored(op, matrix, shifts).solve(b)
    if op.on_host:
        solve = factor_on_host(matrix, shifts)  # type: ignore[arg-type]
        return b * nan if solve is None else solve(b)
    roots = op.sqrt(op.diagonal(matrix) + shifts)  # pivoting needs the rows to be of one size
    scaled = (matrix + op.eye(b.shape[0]) * shifts) / roots / roots[:, None]
    scaled = op.where(op.xp.isfinite(scaled), scaled, op.eye(b.shape[0]))
    return op.xp.linalg.solve(scaled, b / roots) / roots
