"""The linear subproblem of a fit: the step s that minimises |r + J s|² + damping |scale s|².

`held` marks the variables that must not move, or is None.
"""

from math import inf

from ..arrays import Array, Space
from ..problem import Problem
from ..subproblems.truncated_cg import TruncatedCG
from .jacobians import DenseJacobian, Jacobian


def _inverse(space: Space, scale: Array, held: Array | None) -> Array:
    return 1 / space.where(scale == 0 if held is None else held | (scale == 0), inf, scale)


class DirectFit:
    """Diagonalises the scaled J'J once, after which each damping costs two small products.

    Forming J'J is the quicker way but squares the condition number, so where that would cost too
    many digits the singular values of J are computed instead.
    """

    def __init__(self, space: Space, jacobian: Jacobian, scale: Array, held: Array | None) -> None:
        xp = space.xp
        self.space, self.jacobian = space, jacobian
        self.left: Array | None = None
        """J times `basis`, if it came from the singular vectors."""
        inverse = _inverse(space, scale, held)
        column = inverse[:, None]
        matrix = jacobian.matrix if isinstance(jacobian, DenseJacobian) else None
        if jacobian.m >= space.n or matrix is None:
            gram = jacobian.gram(inverse)
            if held is not None:
                gram = gram + space.eye(space.n) * xp.astype(held, space.dtype)
            self.curvatures, vectors = xp.linalg.eigh(gram)
            self.basis = vectors * column
            least, most = space.floats(self.curvatures[0], self.curvatures[-1])
            if least > space.eps**0.6 * most or matrix is None:
                return
        left, values, right = xp.linalg.svd(matrix * inverse, full_matrices=False)
        values = space.keep(values, values > values[0] * (8 * space.eps))  # the rest is rounding
        self.left, self.curvatures, self.basis = left * values, values * values, right.T * column

    def solve(self, r: Array, damping: float, tolerance: float) -> Array:
        matmul = self.space.matmul
        if self.left is None:
            slopes = matmul(self.jacobian.transposed_times(r), self.basis)
        else:
            slopes = matmul(r, self.left)
        return matmul(self.basis, slopes / (-damping - self.curvatures))


class IterativeFit:
    """Conjugate gradients on the normal equations with a unit diagonal, in O(m + n) memory."""

    def __init__(
        self, problem: Problem, jacobian: Jacobian, scale: Array, held: Array | None
    ) -> None:
        self.space, self.objective = problem.space, problem.objective
        self.jacobian, self.scale, self.held = jacobian, scale, held

    def solve(self, r: Array, damping: float, tolerance: float) -> Array:
        space, jacobian = self.space, self.jacobian
        resistance = self.scale * damping**0.5
        unit = _inverse(space, space.xp.hypot(jacobian.norms, resistance), self.held)
        # Rounding alone must not send the step along a null space.
        shift = (resistance * unit) ** 2 + space.eps

        def product(p: Array) -> Array:
            self.objective.reserve(0)  # heeds the time limit
            result = jacobian.transposed_times(jacobian.times(p * unit))
            result *= unit
            result += shift * p
            return result

        g = jacobian.transposed_times(r) * unit
        (steepest,) = space.floats(space.max_abs(g))
        if not 0 < steepest < inf:
            return space.zeros(space.n)
        return TruncatedCG(space).solve(product, g, steepest, tolerance, 0.0, False).vector * unit
