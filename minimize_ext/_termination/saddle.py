"""The way down from a stationary point that is not a minimum."""

from math import inf, isfinite

from .._parts.arrays import Array
from .._parts.arrays.linear import inner, norm
from .._parts.box import free_variables, limits_of, project
from .._parts.hessians.curvature import Curvature, Dense, Matrix
from .._parts.hessians.scaling import jacobi, unit_scales
from .._parts.patterns import scattered
from .._parts.problem import Problem
from .._parts.report import Lead
from .._parts.subproblems.truncated_cg import TruncatedCG

# CG meets negative curvature after about sqrt(largest eigenvalue / -least eigenvalue) steps.
# Products with a matrix are cheap, whereas the others each cost about as much as a gradient.
_MOST_WITH_MATRIX, _MOST_WITHOUT = 200, 20
_MOST_TRIALS = 25


def least_curved_direction(hessian: Curvature, free: Array | None) -> Array | None:
    """A direction in the `free` variables that may curve downwards, or None if none seems to."""
    space = hessian.space
    if isinstance(hessian, Dense) and free is not None:
        hessian = hessian.restricted(free)
    if isinstance(hessian, Dense):
        if hessian.inverse() is not None or not hessian.norm_bound() < inf:
            return None
        scales = unit_scales(space, hessian.diagonal())
        _, vectors = space.xp.linalg.eigh(scales[:, None] * hessian.matrix * scales)
        return scales * vectors[:, 0]
    if (isinstance(hessian, Matrix) and hessian.known_definite()) or _is_dominant(hessian):
        return None
    cg = TruncatedCG(space, _MOST_WITHOUT if hessian.matrix is None else _MOST_WITH_MATRIX)
    start = scattered(space) if free is None else space.keep(scattered(space), free)
    latest = [start]

    def product(p: Array) -> Array:
        latest[0] = p
        return hessian.product(p)

    tolerance = 1e-2 / space.n**0.5  # well below the start's share of any one eigenvector
    step = cg.solve(product, start, 1.0, tolerance, 1.0, False, jacobi(hessian), free)
    return None if step.interior else latest[0]


def _is_dominant(hessian: Curvature) -> bool:
    """Whether the diagonal outweighs the rest of each row, which rules out negative curvature."""
    space, diagonal = hessian.space, hessian.diagonal()
    if diagonal is None:
        return False
    rows = hessian.magnitudes(space.full(space.n, 1.0))
    return bool(space.xp.all(rows <= 2 * diagonal))


def leave_saddle(
    problem: Problem, hessian: Curvature, x: Array, f: float, g: Array, negligible: float
) -> Lead | None:
    """A point along negative curvature that is lower than `f` by more than `negligible`."""
    space, objective = problem.space, problem.objective
    lower, upper = limits_of(problem.box)
    d = least_curved_direction(hessian, free_variables(space, x, g, problem.box))
    if d is None:
        return None
    d = d / norm(space, d)
    slope, curvature, size = space.floats(
        space.dot(g, d), space.dot(d, hessian.product(d)), space.max_abs(x)
    )
    if not -inf < curvature < 0:
        return None
    if -curvature <= 100 * space.eps * inner(space, abs(d), hessian.magnitudes(d)):
        return None  # rounding can make a singular Hessian look indefinite
    # A shorter step gains nothing that shows, or owes its gain to what is left of the gradient.
    shortest = max(
        (8 * negligible / -curvature) ** 0.5, 4 * abs(slope / curvature), space.eps * size
    )
    t = max(size or 1.0, 4 * (8 * negligible / -curvature) ** 0.5)
    downhill = -1.0 if slope > 0 else 1.0
    for _ in range(_MOST_TRIALS):
        if t < shortest:
            break
        for sign in (downhill,) if lower is None else (downhill, -downhill):
            trial = project(space, x + d * (sign * t), lower, upper)
            f_trial = objective.value(trial)
            if -inf < f_trial < f - max(negligible, -0.01 * curvature * t * t):
                g_trial = objective.gradient(trial, f_trial)
                if isfinite(*space.floats(space.max_abs(g_trial))):
                    return Lead(trial, f_trial, g_trial, overlooked=True)
        t /= 4
    return None
