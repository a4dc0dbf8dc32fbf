"""Very many small linear systems, eliminated side by side.

LAPACK and cuSOLVER spend far longer on each tiny matrix than its arithmetic takes.
"""

from ..arrays import Array
from ..arrays.columns import Columns


class Factored:
    """L D L' of semidefinite (n, n, B) matrices, with (n, B) `shifts` added to their diagonals."""

    def __init__(self, op: Columns, matrices: Array, shifts: Array) -> None:
        self.op, self.pivots, self.columns = op, [], []
        size = shifts.shape[0]
        for k in range(size):
            self.pivots.append(op.maximum(matrices[0, 0, :], 0.0) + shifts[k, :])
            if k < size - 1:
                self.columns.append(column := matrices[1:, 0, :] / self.pivots[-1])
                matrices = matrices[1:, 1:, :] - column[:, None, :] * matrices[1:, 0, :]

    def solve(self, b: Array) -> Array:
        op, heads = self.op, []
        for column, pivot in zip(self.columns, self.pivots, strict=False):
            heads.append(b[0, :] / pivot)
            b = b[1:, :] - column * b[0, :]
        x = b / self.pivots[-1]
        for column, head in zip(reversed(self.columns), reversed(heads), strict=True):
            x = op.xp.concat([(head - op.dot(column, x))[None, :], x])
        return x
