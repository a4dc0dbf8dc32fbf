"""The covariance of a fit's variables."""

from dataclasses import replace
from math import inf, isfinite

from ..arrays import Array, Space
from ..problem import Problem
from .fit_model import held_variables
from .fit_point import FitPoint, Residuals
from .jacobians import DenseJacobian, Jacobian
from .linear_fit import DirectFit
from .roughness import Roughness
from .wide_differences import wide_jacobian

# Without a dense Jacobian, the covariance takes two products for each variable.
_PRODUCTS_UP_TO = 200
# For a model that jumps about, differences go so many standard errors each way.
_ERRORS_SPANNED = 2.0


def with_checked_slopes(problem: Problem, objective: Residuals, point: FitPoint) -> FitPoint | None:
    """`point` with a Jacobian that holds over a standard error, if need be from wider differences.

    None if there is no such Jacobian.
    """
    space, wide, jacobian = problem.space, objective.wide, point.jacobian
    if not (wide.applies and isinstance(jacobian, DenseJacobian)):
        return point
    if point.f <= objective.noise(point.f):
        return point
    around = Roughness(problem, objective, point)
    change = _ERRORS_SPANNED * around.scatter
    is_wide = wide.change(around.length, jacobian.m) >= change / 2
    if is_wide or around.misleading_move() is None:
        return point
    found = wide_jacobian(
        space, problem.box, objective.residuals, point.x, point.r, jacobian.matrix, change
    )
    return found and replace(point, jacobian=DenseJacobian(space, found[0]))


def covariance(problem: Problem, point: FitPoint) -> Array | None:
    """None where the Jacobian is unknown, not finite, or too dear to square."""
    space, objective, jacobian = problem.space, problem.objective, point.jacobian
    if jacobian is None or (space.n > _PRODUCTS_UP_TO and not isinstance(jacobian, DenseJacobian)):
        return None
    if not isfinite(*space.floats(space.max_abs(jacobian.norms))):
        return None
    squares = 2 * point.f
    if (terms := point.terms) is not None:  # Huber, Robust Statistics, section 7.6
        pull = point.pull
        squares, mean = space.floats(space.dot(pull, pull), space.xp.mean(terms.curvature))
        if not mean > 0:
            return None
        squares /= mean * mean
    accuracy = objective.precision**0.5 if objective.differenced else 100 * space.eps
    held = held_variables(problem.box, point.x, point.g)
    return _scaled_inverse(space, jacobian, held, squares, accuracy)


def _scaled_inverse(
    space: Space, jacobian: Jacobian, held: Array | None, squares: float, accuracy: float
) -> Array:
    """The inverse of J'J, times `squares` over the degrees of freedom.

    Held variables get zeros. A variable that the residuals do not determine, given the relative
    `accuracy` of J, gets an infinite variance.
    """
    xp = space.xp
    fit = DirectFit(space, jacobian, jacobian.norms, held)
    floor = accuracy**2 if fit.left is not None else max(accuracy**2, 100 * space.eps)
    basis = space.keep(fit.basis, fit.curvatures > floor * xp.max(fit.curvatures))
    # How much of each variable lies in the directions that are known; in all, their number.
    shares = xp.sum((basis * jacobian.norms[:, None]) ** 2, axis=1)
    unknown = shares < 1 - max(1e-6, 100 * space.eps)
    freedom = jacobian.m - round(space.floats(xp.sum(shares))[0])
    if not freedom:
        unknown = xp.ones_like(unknown)
    if held is not None:
        unknown = unknown & ~held
    root = basis * space.sqrt(squares / max(freedom, 1) / space.maximum(fit.curvatures, floor))
    return space.where(unknown[:, None] & unknown, inf, space.matmul(root, root.T))
