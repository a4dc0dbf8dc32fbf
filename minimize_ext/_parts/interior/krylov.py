"""Newton's system where a part of the Hessian is dense, and is known only by its products."""

from collections.abc import Callable, Sequence
from math import inf

import numpy as np
from scipy.sparse import diags_array

from ..arrays import NumPySpace
from ..matrices import HostMatrix
from ..measure.group_testing import DENSE_FROM
from ..patterns import scattered
from .newton_system import Frame, NewtonSystem

# The iteration ends once the square of its residual has fallen to this share, or after so long.
_RESIDUAL, _MOST_STEPS = 1e-8, 500
# In this range of n, the matrix is formed once the iteration has taken a quarter of the products
# that that takes. A smaller problem comes here only to look for a saddle, in so many steps.
_FORMED, _BRIEF = range(DENSE_FROM, 3000), 20
# The preconditioner has at least this share of the curvature that counts as one.
_LEAST_GUESS = 1e-8


class KrylovSystem(NewtonSystem):
    """Conjugate gradients, preconditioned by the system with a diagonal in place of that part.

    Every iterate then meets the linearised constraints (Gould, Hribar and Nocedal 2001). Negative
    curvature shows only as a system is solved, so `shift` may rise then.
    """

    def __init__(
        self,
        hessians: Sequence[HostMatrix],
        frame: Frame,
        product: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        n, movable, curvature = frame.jacobian.matrix.shape[1], frame.movable, frame.curvature
        pattern = np.asarray(scattered(NumPySpace(curvature)))
        self._scattered: np.ndarray = pattern * movable / np.sqrt(curvature)
        probe = self._scattered[:n]
        mean = abs(probe @ product(probe)) / (curvature[:n] @ (probe * probe))
        guess = curvature[:n] * (mean if _LEAST_GUESS < mean < inf else _LEAST_GUESS)
        terms = [*hessians, diags_array(guess, format="csr")]
        super().__init__(terms, frame)
        self._beyond_guess = lambda p: product(p) - guess * p
        self._most = n // 4 if n in _FORMED else _BRIEF if n < _FORMED.start else _MOST_STEPS
        self._exhausted = self._formed = False
        self._deficit = 0.0
        """The negative curvature that the last solve met, as a shift."""

    def seek_negative_curvature(self) -> None:
        self.solve(self._scattered * self.curvature, np.zeros(len(self.curvature) - self.n))

    def solve(self, b: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        while True:
            step = super().solve(b, r)
            if self._exhausted and self.n in _FORMED:
                self._form()
            elif not self._deficit or not self.shift_to(2 * (self.shift + self._deficit)):
                return step

    def _form(self) -> None:
        """From here on, this is a system like any other."""
        rows = np.diag(self.movable[: self.n].astype(float))
        for row in rows:
            row[:] = self._beyond_guess(row)
        rows[~np.isfinite(rows)] = 0.0
        self._load([*self.hessians, (rows + rows.T) / 2])
        self._exhausted, self._formed = False, True
        self.correct_inertia(*self._unshifted, 0.0)

    def curvature_along(self, dw: np.ndarray) -> float:
        dx = dw[: self.n]
        return super().curvature_along(dw) + (
            0.0 if self._formed else float(dx @ self._beyond_guess(dx))
        )

    def _solution(self, b: np.ndarray) -> np.ndarray:
        n, precondition, self._deficit = self.n, super()._solution, 0.0
        if self._formed:
            return precondition(b)
        upper, zeros = self.movable[:n], np.zeros(len(b) - n)

        def image(p: np.ndarray) -> np.ndarray:  # its lower part is zero
            return (self._product(p)[:n] + self._beyond_guess(p[:n] * upper)) * upper

        solution = precondition(np.concatenate((np.zeros(n), b[n:])))
        residual = b[:n] * upper - image(solution)
        direction, before, goal = np.zeros(len(b)), inf, None
        for _ in range(self._most):
            z = precondition(np.concatenate((residual, zeros)))
            # What the equalities' multipliers can take up would swamp the rest in rounding.
            taken = z[n:] * ~self.movable[n:]
            solution[n:] += taken
            z[n:] -= taken
            residual -= (self.jacobian.transposed @ taken) * upper
            size = float(residual @ z[:n])
            goal = _RESIDUAL * size if goal is None else goal
            if not size > max(goal, 0.0):
                break
            direction, before = z + size / before * direction, size
            change = image(direction)
            if not (along := float(direction[:n] @ change)) > 0:
                length = self.curvature[:n] @ direction[:n] ** 2
                self._deficit = max(-along / length, _LEAST_GUESS) if along <= 0 else 0.0
                break
            solution += size / along * direction
            residual -= size / along * change
        else:
            self._exhausted = True
        return solution
