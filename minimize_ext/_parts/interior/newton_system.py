"""The linear system of one iteration (13), with inertia correction and iterative refinement."""

from collections.abc import Sequence
from math import inf, sqrt

import numpy as np

from ..matrices import HostMatrix
from .barrier import Units
from .factorisations import DenseFactors, Solve, SparseFactors

# Up to this many rows, a dense factorisation is the quicker, and it can pivot.
DENSE_UP_TO = 200
# A dense Hessian with fewer than this share of its entries set is treated as sparse.
_SPARSE_SHARE = 0.05
# Algorithm IC: the first, least and largest shift of the Hessian, and the factors between trials.
_FIRST_SHIFT, _LEAST_SHIFT, _LARGEST_SHIFT = 1e-4, 1e-20, 1e40
_DOWN, _UP, _FIRST_UP = 1 / 3, 8.0, 100.0
# The curvature that holds a fixed variable, and the least that any has.
_HELD, _FLAT = 1e40, 1e-20
# Refinement ends at this share of the right-hand side, or when it has stopped paying.
from .lagrangian import X
_RESIDUAL, _MOST_REFINEMENTS = X("RES", 1e-9), 12


def _is_dense(hessians: Sequence[HostMatrix], jacobian: HostMatrix) -> bool:
    m, n = jacobian.shape
    if m + n <= DENSE_UP_TO:
        return True
    # Rows that far outnumber the variables are eliminated first by the sparse ordering.
    return m <= 2 * n and any(
        type(term) is np.ndarray and np.count_nonzero(term[:: 1 + n // 50]) > _SPARSE_SHARE * 50 * n
        for term in hessians
    )


class NewtonSystem:
    """(H + Σ) dw + A' dy = b and A dw - δ dy = -r, where A = [J, -I]. The slacks are eliminated."""

    def __init__(
        self,
        hessians: Sequence[HostMatrix],
        jacobian: HostMatrix,
        movable: np.ndarray,
        units: Units,
        sparse_factors: SparseFactors,
    ) -> None:
        self.hessians, self.jacobian, self.transposed = hessians, jacobian, jacobian.T
        self.n, self.movable = jacobian.shape[1], movable
        self.curvature = units.f / (units.w * units.w)
        """For each unknown, the curvature that counts as one."""
        self.factors = (
            DenseFactors(hessians, jacobian)
            if _is_dense(hessians, jacobian)
            else sparse_factors.load(hessians, jacobian)
        )
        self._magnitudes = abs(jacobian)
        self._solve: Solve | None = None

    def factor(self, sigma: np.ndarray, shift: float, softness: np.ndarray | float) -> bool:
        """Factorise with H + `shift`, and say whether the inertia is right.

        `softness` is δ: for each row, or as one share of the size that the rows have.
        """
        n, curvature = self.n, self.curvature
        self.sigma = sigma = np.where(self.movable, sigma + (shift + _FLAT) * curvature, inf)
        upper = np.minimum(sigma[:n], _HELD * curvature[:n])
        columns = (upper + curvature[:n]) ** -0.5
        rows = np.square(self._magnitudes @ columns) + 1 / (_HELD**0.5 * curvature[n:])
        lower = 1 / sigma[n:] + (softness * rows if isinstance(softness, float) else softness)
        self.diagonal = np.concatenate((upper, -lower))
        self.scale = np.concatenate((columns, (rows + lower) ** -0.5))
        self._solve = self.factors.factor(self.diagonal, self.scale)
        return self._solve is not None

    def correct_inertia(self, sigma: np.ndarray, last: float, softness: float) -> float:
        """Factorise with about the least shift that will do, or return inf if none does."""
        if self.factor(sigma, 0.0, softness):
            return 0.0
        shift = max(last * _DOWN, _LEAST_SHIFT) if last else _FIRST_SHIFT
        while shift < _LARGEST_SHIFT:
            if self.factor(sigma, shift, softness):
                return shift
            shift *= _UP if last else _FIRST_UP
        return inf

    def solve(self, b: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """dw and dy."""
        n, stiffness = self.n, self.sigma[self.n :]
        solution = self._refined(np.concatenate((b[:n], b[n:] / stiffness - r)))
        dx, dy = solution[:n] * self.movable[:n], solution[n:]
        # Of the two equations that give a slack's step, each cancels where the other does not.
        loose = stiffness < 1e-3 * self.curvature[n:]
        ds = (b[n:] + dy) / stiffness
        if loose.any():
            ds = np.where(loose, self.jacobian @ dx + r, ds)
        return np.concatenate((dx, ds)), dy

    def bend(self, dw: np.ndarray) -> float:
        """dw' (H + Σ) dw."""
        dx, free = dw[: self.n], self.movable
        return float(sum(dx @ (term @ dx) for term in self.hessians) + self.sigma[free] @ dw[free] ** 2)

    def _product(self, v: np.ndarray) -> np.ndarray:
        n, product = self.n, self.diagonal * v
        product[:n] += self.transposed @ v[n:]
        product[n:] += self.jacobian @ v[:n]
        for term in self.hessians:
            product[:n] += term @ v[:n]
        return product

    def _refined(self, b: np.ndarray) -> np.ndarray:
        """The generalised conjugate residual method, with the factors as its preconditioner.

        Plain refinement would crawl wherever an eigenvalue is below the factors' error.
        """
        assert self._solve is not None
        solve, scale = self._solve, self.scale
        solution = solve(b)
        goal = _RESIDUAL * np.linalg.norm(b * scale)
        residual = (b - self._product(solution)) * scale
        basis: list[tuple[np.ndarray, np.ndarray]] = []
        sizes = [sqrt(residual @ residual)]
        while sizes[-1] > goal and len(basis) < _MOST_REFINEMENTS:
            if len(sizes) > 2 and sizes[-1] > 0.7 * sizes[-3]:
                break
            direction = solve(residual / scale)
            image = self._product(direction) * scale
            for earlier, its_image in basis:
                overlap = image @ its_image
                direction -= overlap * earlier
                image -= overlap * its_image
            if not 0 < (length := sqrt(image @ image)) < inf:
                break
            basis.append((direction := direction / length, image := image / length))
            share = residual @ image
            solution += share * direction
            residual -= share * image
            sizes.append(sqrt(residual @ residual))
        self.log = (len(basis), f"{sizes[0]/goal*_RESIDUAL:.0e} {sizes[-1]/goal*_RESIDUAL:.0e}")
        return solution
