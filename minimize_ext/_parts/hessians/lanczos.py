"""Lanczos's process, which shows a symmetric operator as a small tridiagonal matrix."""

from collections.abc import Iterator, Sequence
from math import inf

import numpy as np
from scipy.linalg import lapack

from ..arrays import Array, NumPySpace, Operand, Space
from ..arrays.linear import norm
from .cholesky import Solve
from .curvature import Matrix, Product


def lanczos(
    space: Space, product: Product, q: Array, against: Sequence[Array] = ()
) -> Iterator[tuple[Array, float, float]]:
    """From the unit vector `q`: each basis vector, its diagonal entry, and the entry below that.

    It ends when the basis spans an invariant subspace, or a product is not finite. Rounding spoils
    the basis's orthogonality, unless the caller collects it in `against`.
    """
    previous, below = q, 0.0
    while True:
        w = product(q) - previous * below
        along = space.scalar(space.dot(q, w))
        w -= q * along
        for earlier in against:
            w -= earlier * space.dot(earlier, w)
        on_diagonal, square = space.floats(along, space.dot(w, w))
        if not abs(on_diagonal) < inf:
            return
        rounding = 10 * space.eps * (abs(on_diagonal) + below)
        below = square**0.5 if space.tiny < square < inf else norm(space, w)
        yield q, on_diagonal, below
        if not below > max(rounding, space.tiny):
            return
        previous, q = q, w / below


class Tridiagonal(Matrix):
    """The matrix that `lanczos` builds. It lives on the host."""

    def __init__(self, on_diagonal: list[float], below: list[float]) -> None:
        self.main = np.array(on_diagonal)
        self.side = np.array(below[: len(on_diagonal) - 1] or [0.0])  # LAPACK takes no empty one
        self.space = NumPySpace(self.main)
        self.bound = max(map(abs, on_diagonal)) + 2 * max(below)

    def diagonal(self) -> Array:
        return self.main

    def norm_bound(self) -> float:
        return self.bound

    def factor(self, shift: Operand | None) -> Solve | None:
        main = self.main if shift is None else self.main + shift
        pivots, multipliers, failed = lapack.dpttrf(main, self.side)
        return None if failed else lambda b: lapack.dpttrs(pivots, multipliers, b)[0]
