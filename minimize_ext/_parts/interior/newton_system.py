"""The linear system of one iteration (13), with inertia correction and iterative refinement."""

from collections.abc import Sequence
from math import inf, nan, sqrt
from typing import NamedTuple

import numpy as np

from ..matrices import DENSE_ORDER, HostMatrix, Jacobian, is_full
from .factorisations import DenseFactors, Solve, SparseFactors

# Algorithm IC: the first, least and largest shift of the Hessian, and the factors between trials.
_FIRST_SHIFT, _LEAST_SHIFT, _LARGEST_SHIFT = 1e-4, 1e-20, 1e40
_DOWN, _UP, _FIRST_UP = 1 / 3, 8.0, 100.0
# The curvature that holds a fixed variable, and the least that any has.
_HELD, _FLAT = 1e40, 1e-20
# Refinement ends at this share of the right-hand side, after so many steps, or once two steps leave
# this share of the residual.
_RESIDUAL, _MOST_REFINEMENTS, _STAGNANT = 1e-9, 12, 0.7
# A residual above this shows that the factors are of no use.
_SPOILT = 1e-5
# A slack with less than this share of the unit curvature takes its step from its constraint's.
_LOOSE = 1e-3


def _is_dense(hessians: Sequence[HostMatrix], jacobian: HostMatrix) -> bool:
    m, n = jacobian.shape
    if m + n <= DENSE_ORDER:
        return True
    if m > 2 * n:  # the sparse ordering, too, eliminates such rows first
        return is_full(jacobian)
    return any(map(is_full, hessians)) or (m >= n / 4 and is_full(jacobian))


class Frame(NamedTuple):
    """All that a system is made of but its Hessian."""

    jacobian: Jacobian
    movable: np.ndarray
    curvature: np.ndarray
    """The one that counts as one for each unknown. Shifts are multiples of it."""
    sparse_factors: SparseFactors


class NewtonSystem:
    """(H + Σ) dw + A' dy = b and A dw - δ dy = -r, with A = [J, -I]. The slacks are eliminated."""

    def __init__(self, hessians: Sequence[HostMatrix], frame: Frame) -> None:
        self.jacobian, self.movable, self.curvature = frame.jacobian, frame.movable, frame.curvature
        self.n, self._sparse_factors = self.jacobian.matrix.shape[1], frame.sparse_factors
        self._load(hessians)

    def _load(self, hessians: Sequence[HostMatrix]) -> None:
        self.hessians, self.shift, matrix = hessians, 0.0, self.jacobian.matrix
        self.factors = (
            DenseFactors(hessians, matrix)
            if _is_dense(hessians, matrix)
            else self._sparse_factors.load(hessians, matrix)
        )
        self._solve: Solve | None = None

    def factor(
        self, sigma: np.ndarray, delta: np.ndarray | float, shift: np.ndarray | float
    ) -> bool:
        """Factorise with H + `shift`, and say whether the inertia is right.

        `delta` is given for each row, or as one share of the size that the rows have.
        """
        n, curvature = self.n, self.curvature
        self.sigma = sigma = np.where(self.movable, sigma + (shift + _FLAT) * curvature, inf)
        upper = np.minimum(sigma[:n], _HELD * curvature[:n])
        columns = 1 / np.sqrt(upper + curvature[:n])
        rows = np.square(self.jacobian.magnitudes @ columns) + 1 / (_HELD**0.5 * curvature[n:])
        lower = 1 / sigma[n:] + (delta * rows if isinstance(delta, float) else delta)
        self.diagonal = np.concatenate((upper, -lower))
        self.scale = np.concatenate((columns, 1 / np.sqrt(rows + lower)))
        self._solve = self.factors.factor(self.diagonal, self.scale)
        return self._solve is not None

    def correct_inertia(self, sigma: np.ndarray, delta: float, last: float) -> bool:
        """Factorise with about the least shift that will do, if any does (Algorithm IC)."""
        self._unshifted = sigma, delta
        if self.factor(sigma, delta, 0.0):
            return True
        if last:
            return self.shift_to(max(last * _DOWN, _LEAST_SHIFT))
        return self.shift_to(_FIRST_SHIFT, _FIRST_UP)

    def shift_to(self, shift: float, growth: float = _UP) -> bool:
        """Factorise again, with at least this `shift`."""
        while shift < _LARGEST_SHIFT:
            if self.factor(*self._unshifted, shift):
                self.shift = shift
                return True
            shift *= growth
        return False

    def seek_negative_curvature(self) -> None:
        """Make sure that `shift` shows any, as after a factorisation it does."""

    def solve(self, b: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """dw and dy."""
        n, sigma = self.n, self.sigma[self.n :]
        solution = self._solution(np.concatenate((b[:n], b[n:] / sigma - r)))
        dx, dy = solution[:n] * self.movable[:n], solution[n:]
        # Of the two equations that give a slack's step, each cancels where the other does not.
        loose, ds = sigma < _LOOSE * self.curvature[n:], (b[n:] + dy) / sigma
        if loose.any():
            ds = np.where(loose, self.jacobian.matrix @ dx + r, ds)
        return np.concatenate((dx, ds)), dy

    def curvature_along(self, dw: np.ndarray) -> float:
        """dw' (H + Σ) dw."""
        dx, free = dw[: self.n], self.movable
        return float(
            sum(dx @ (term @ dx) for term in self.hessians) + self.sigma[free] @ dw[free] ** 2
        )

    def _product(self, v: np.ndarray) -> np.ndarray:
        n, product = self.n, self.diagonal * v
        product[:n] += self.jacobian.transposed @ v[n:]
        product[n:] += self.jacobian.matrix @ v[:n]
        for term in self.hessians:
            product[:n] += term @ v[:n]
        return product

    def _solution(self, b: np.ndarray) -> np.ndarray:
        solution, error = self._refined(b)
        if error > _SPOILT and self.factors.make_safer():
            # Sparse factors are overwritten in place. Larger pivots keep the inertia.
            self._solve = self.factors.factor(self.diagonal, self.scale) or self._solve
            second, its_error = self._refined(b)
            return second if its_error < error else solution
        return solution

    def _refined(self, b: np.ndarray) -> tuple[np.ndarray, float]:
        """The solution and its relative residual.

        This is the generalised conjugate residual method, preconditioned by the factors. Plain
        refinement would crawl wherever an eigenvalue is below the factors' error.
        """
        if self._solve is None:
            return b * nan, inf
        solve, scale = self._solve, self.scale
        solution = solve(b)
        goal = _RESIDUAL * np.linalg.norm(b * scale)
        residual = (b - self._product(solution)) * scale
        basis: list[tuple[np.ndarray, np.ndarray]] = []
        sizes = [sqrt(residual @ residual)]
        while sizes[-1] > goal and len(basis) < _MOST_REFINEMENTS:
            if len(sizes) > 2 and sizes[-1] > _STAGNANT * sizes[-3]:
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
        return solution, _RESIDUAL * sizes[-1] / goal if goal else 0.0
