"""Factorisations of [[H, J'], [J, 0]] plus a diagonal, which also show its inertia.

H is given as a list of symmetric terms. The inertia is right if the matrix has a negative
eigenvalue for each row of J, and no others that are not positive.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csc_array, csr_array

from ..hessians.cholesky import factor_on_host
from ..matrices import DENSE_UP_TO, HostMatrix, dense, sparse

Solve = Callable[[np.ndarray], np.ndarray]

# From this many variables, Cholesky's method saves more than a second factorisation costs.
_CHOLESKY_FROM = 150
# Without pivoting, the variables' and the rows' pivots must be kept from zero. Refinement wins back
# the digits that these cost. Larger ones would hide the weakest modes of a fine mesh.
_LEAST_PIVOTS = 1e-12, -1e-14
# Where rounding then spoils the factors, as with dependent rows, these take their place.
_SAFE_PIVOTS = 1e-12, -1e-9
# The least pivot of a row where all rows are eliminated first.
_CONDENSED_PIVOT = -1e-11


class DenseFactors:
    def __init__(self, hessians: Sequence[HostMatrix], jacobian: HostMatrix) -> None:
        self.jacobian, n = dense(jacobian), jacobian.shape[1]
        self.hessian = reduce(np.add, map(dense, hessians)) if hessians else np.zeros((n, n))

    def factor(self, diagonal: np.ndarray, scale: np.ndarray) -> Solve | None:
        """None unless the inertia is right. `scale` brings the rows and columns to unit size."""
        m, n = self.jacobian.shape
        if m > 2 * n and m + n > DENSE_UP_TO:
            return self._condensed(diagonal, scale)
        solve = self._by_blocks(diagonal) if n >= _CHOLESKY_FROM else None
        return solve or self._whole(diagonal, scale)

    def make_safer(self) -> bool:
        return False

    def _condensed(self, diagonal: np.ndarray, scale: np.ndarray) -> Solve | None:
        """With the rows eliminated, as they far outnumber the variables. It is approximate."""
        jacobian, n = self.jacobian, len(self.hessian)
        weights = -1 / (diagonal[n:] + _CONDENSED_PIVOT / scale[n:] ** 2)
        weighted = jacobian * np.sqrt(weights)[:, None]
        upper: Any = factor_on_host(self.hessian + weighted.T @ weighted, diagonal[:n])

        def solve(b: np.ndarray) -> np.ndarray:
            dx = upper(b[:n] + (weights * b[n:]) @ jacobian)
            return np.concatenate((dx, weights * (jacobian @ dx - b[n:])))

        return None if upper is None else solve

    def _by_blocks(self, diagonal: np.ndarray) -> Solve | None:
        """Through the Schur complement, if the upper block is positive definite."""
        jacobian, n = self.jacobian, len(self.hessian)
        upper: Any
        lower: Any
        if (upper := factor_on_host(self.hessian, diagonal[:n])) is None:
            return None
        across = upper(jacobian.T)
        if (lower := factor_on_host(jacobian @ across, -diagonal[n:])) is None:
            return None

        def solve(b: np.ndarray) -> np.ndarray:
            dy = lower(b[:n] @ across - b[n:])
            return np.concatenate((upper(b[:n]) - across @ dy, dy))

        return solve

    def _whole(self, diagonal: np.ndarray, scale: np.ndarray) -> Solve | None:
        """By Bunch and Kaufman's pivoting."""
        (m, n), size = self.jacobian.shape, len(diagonal)
        matrix = np.zeros((size, size))
        matrix[:n, :n], matrix[n:, :n] = self.hessian, self.jacobian
        matrix.ravel()[:: size + 1] += diagonal
        matrix *= scale
        matrix *= scale[:, None]
        factors, pivots, singular = lapack.dsytrf(matrix.T, lwork=64 * size, overwrite_a=True)
        single = pivots > 0  # each block of two has one eigenvalue of either sign
        positive = np.count_nonzero(factors.diagonal()[single] > 0) + (size - single.sum()) // 2
        if singular or positive != size - m:
            return None
        return lambda b: lapack.dsytrs(factors, pivots, b * scale)[0] * scale


class SparseFactors:
    """QDLDL's LDL' without pivoting. Its ordering is kept while the pattern stays the same."""

    def __init__(self) -> None:
        self._pattern: list[np.ndarray] = []

    def load(self, hessians: Sequence[HostMatrix], jacobian: HostMatrix) -> "SparseFactors":
        terms = [*map(sparse, hessians), sparse(jacobian)]
        pattern = [array for term in terms for array in (term.indptr, term.indices)]
        known = self._pattern
        if len(pattern) != len(known) or not all(map(np.array_equal, pattern, known)):
            self._lay_out(terms)
            self._pattern = pattern
        values = np.concatenate([term.data for term in terms])
        self._pivots = _LEAST_PIVOTS
        self._values = np.bincount(self._slots, values, self._matrix.nnz + 1)[:-1].astype(float)
        return self

    def make_safer(self) -> bool:
        """Whether the next factors of this matrix can be more stable, at a cost in accuracy."""
        before, self._pivots = self._pivots, _SAFE_PIVOTS
        return before != _SAFE_PIVOTS

    def _lay_out(self, terms: list[csr_array]) -> None:
        """Find the place of each entry in the upper triangle. The others get one past its end."""
        m, self._n = terms[-1].shape
        size, keys = m + self._n, []
        for term in terms:  # each row is taken for a column
            first = self._n if term is terms[-1] else 0
            columns = np.repeat(np.arange(term.shape[0]) + first, np.diff(term.indptr))
            keys.append(np.where(term.indices <= columns, columns * size + term.indices, size**2))
        keys.append(np.append(np.arange(size) * (size + 1), size**2))
        places, slots = np.unique(np.concatenate(keys), return_inverse=True)
        self._slots, self._diagonal = slots[: -size - 1], slots[-size - 1 : -1]
        starts = np.append(0, self._diagonal + 1)
        self._matrix = csc_array((np.zeros(len(places) - 1), places[:-1] % size, starts))
        self._solver: Any = None

    def factor(self, diagonal: np.ndarray, scale: np.ndarray) -> Solve | None:
        """As for `DenseFactors`, but the solves are approximate."""
        import qdldl  # only a sparse problem pays for the import

        matrix = self._matrix
        least = np.repeat(self._pivots, [self._n, len(scale) - self._n]) / (scale * scale)
        matrix.data[:] = self._values
        matrix.data[self._diagonal] += diagonal + least
        try:
            if self._solver is None:
                self._solver = qdldl.Solver(matrix, upper=True)
            else:
                self._solver.update(matrix, upper=True)
            pivots = self._solver.factors()[1]
        except RuntimeError:  # a pivot of zero
            pivots = np.zeros(1)
        positive = np.count_nonzero(pivots > 0)
        if positive > self._n or not np.isfinite(1 / pivots).all():  # only rounding does that
            return self.factor(diagonal, scale) if self.make_safer() else None
        return self._solver.solve if positive == self._n else None
