"""A symmetric matrix that takes updates of rank two, at O(n²) for each."""

from typing import Any

from ..arrays import Array, Scalar, Space
from ..arrays.linear import blas_of
from ..state import Stateful, stored

# Up to this size BLAS updates a matrix in a third of NumPy's time, and does not wake its threads.
_IN_PLACE_UP_TO = 90
_DEFERRED_UPDATES = 16


class SymmetricMatrix(Stateful):
    """The sum of `matrix` and left' right.

    Small NumPy matrices are updated in place. The others collect several updates in `left` and
    `right`, then add them in one product.
    """

    matrix: Array = stored("matrix")
    left: Array = stored("left")
    right: Array = stored("right")
    pending: int = stored("pending", 0)

    def __init__(self, space: Space, matrix: Array) -> None:
        self.space, self.matrix = space, matrix
        self.blas: Any = blas_of(space) if space.n <= _IN_PLACE_UP_TO else None

    def assign(self, matrix: Array) -> None:
        self.matrix, self.pending = matrix, 0

    def times(self, v: Array, factor: Scalar) -> Array:
        if self.blas and not self.pending:
            return self.blas.gemv(factor, self.matrix, v)
        matmul = self.space.matmul
        product = matmul(self.matrix, v)
        if k := self.pending:
            product += matmul(matmul(self.right[:k, :], v), self.left[:k, :])
        return product * factor

    def add(self, v: Array, s: Array, of_s: Scalar, scratch: Array, of_scratch: Scalar) -> None:
        """Add v u' + u v', where u is a mixture of `s` and `scratch`."""
        space, blas, k = self.space, self.blas, self.pending
        if blas and not k:
            u, ger = blas.axpy(s, blas.scal(of_scratch, scratch), space.n, of_s), blas.ger
            self.matrix = ger(1.0, u, v, 1, 1, ger(1.0, v, u, 1, 1, self.matrix, 1, 1, 1), 1, 1, 1)
            return
        if self.left is None:
            shape = 2 * _DEFERRED_UPDATES, space.n
            self.left, self.right = space.zeros(shape), space.zeros(shape)
        self.left[k, ...] = self.right[k + 1, ...] = v
        self.left[k + 1, ...] = self.right[k, ...] = s * of_s + scratch * of_scratch
        self.pending = (k + 2) % self.left.shape[0]
        if not self.pending:
            self.matrix += space.matmul(self.left.T, self.right)

    def full(self, factor: Scalar) -> Array:
        """A multiple of the matrix that is exactly symmetric."""
        total = self.matrix
        if k := self.pending:
            total = total + self.space.matmul(self.left[:k, :].T, self.right[:k, :])
        total = total + total.T
        total *= 0.5 * factor
        return total
