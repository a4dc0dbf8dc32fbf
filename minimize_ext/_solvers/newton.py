"""Newton's method."""

from dataclasses import replace
from math import inf

from .._parts.arrays import Array
from .._parts.arrays.linear import inner, norm
from .._parts.box import unblocked
from .._parts.hessians.cholesky import Solve
from .._parts.hessians.curvature import Curvature, Matrix
from .._parts.hessians.local_model import GRADIENT_ROUNDINGS
from .._parts.hessians.scaling import jacobi, unit_scales
from .._parts.lines.line_search import Wolfe
from .._parts.lines.ray import Point
from .._parts.problem import Problem
from .._parts.subproblems.exact import exact_step
from .._parts.subproblems.step import Step, newton_step
from .newton_search import NewtonSearch
from .solver import SearchOptions, Spec

_MOST_REFINEMENTS = 8
# A Hessian is singular, and no worse, if a tiny ridge accounts for at most this share of the gain.
_FROM_RIDGE = 1e-2


class Newton(NewtonSearch):
    r"""Newton's method with a line search: the fewest iterations, when the Hessian is at hand.

    Each iteration searches along :math:`-H^{-1}g`, so a convex quadratic takes one. Where
    :math:`H` is not positive definite, the direction is :math:`-(H + \lambda I)^{-1}g`, with
    :math:`\lambda` such that it is about as long as the last step.

    A dense Hessian and SciPy's sparse ones are factorised. An operator and CuPy's sparse matrices
    are solved with by conjugate gradients, to full accuracy. Without `hess`, the matrix is built
    from `hessp` or from differences of the gradient.

    Parameters
    ----------
    gtol : float, optional
        Stop when the gradient's norm is at most this. The default test is free of units.
    norm : float
        The order of that norm.
    c1, c2 : float, optional
        The constants of the Wolfe conditions.

    References
    ----------
    Nocedal and Wright, Numerical Optimization, 2nd edition, section 3.4.
    """

    spec = Spec("newton", hessian="matrix", bounds=True, dense=True)
    options_type = SearchOptions

    def __init__(self, problem: Problem, options: SearchOptions) -> None:
        super().__init__(problem, options, Wolfe().with_options(options.c1, options.c2))
        self._solve: Solve | None = None

    def propose(self, curvature: Curvature, g: Array, free: Array | None) -> Step:
        space = self.space
        self._solve = None
        if not isinstance(curvature, Matrix):
            return self.truncated_newton(curvature, g, free, jacobi(curvature), 10 * space.eps)
        hessian = curvature if free is None else curvature.restricted(free)
        self._solve = hessian.inverse() or _solve_singular(hessian, g)
        return newton_step(space, self._solve, g) or exact_step(hessian, g, self.reach())

    def _is_rounding(self, point: Point) -> bool:
        """Whether the new gradient is no more than the rounding errors of the step would leave."""
        if abs(point.slope_after) > -0.1 * point.slope_before:
            return False
        space, curvature = self.space, self.local.at(self.x, self.g)
        terms = curvature.magnitudes(abs(self.x) + abs(point.x))
        rounding = terms * (GRADIENT_ROUNDINGS * space.eps)
        g = unblocked(space, point.x, point.g, self.lower, self.upper)
        if curvature.diagonal() is None:
            return norm(space, g) <= norm(space, rounding)
        return bool(space.xp.all(abs(g) <= rounding))

    def refine(self, point: Point, step: Step) -> Point:
        """Iterative refinement, which wins back the digits that an ill-conditioned solve loses."""
        space, solve, length, self._solve = self.space, self._solve, step.length, None
        if solve is None or self.box is not None or not self._is_rounding(point):
            return point
        for _ in range(_MOST_REFINEMENTS):
            more = newton_step(space, solve, point.g)
            if more is None or not 4 * space.eps * norm(space, point.x) < more.length < length / 2:
                break
            x, length = point.x + more.vector, more.length
            f, g = self.objective.value_and_gradient(x)
            if not (-inf < f < self.f and norm(space, g) < inf):
                break
            point = replace(point, x=x, f=f, g=g)
        return point


def _solve_singular(hessian: Matrix, g: Array) -> Solve | None:
    """Solves with a positive semidefinite Hessian, if the gradient is in its range."""
    space, diagonal = hessian.space, hessian.diagonal()
    if not space.floats(space.xp.min(diagonal))[0] >= 0:
        return None
    ridge = space.eps ** (2 / 3) / unit_scales(space, diagonal) ** 2
    solve = hessian.factor(ridge)
    if (step := newton_step(space, solve, g)) is None:
        return None
    from_ridge = inner(space, step.vector * ridge, step.vector)
    if solve is None or not from_ridge <= _FROM_RIDGE * step.gain:
        return None

    def corrected(b: Array) -> Array:  # for the ridge
        s = solve(b)
        return s + solve(s * ridge)

    return corrected
