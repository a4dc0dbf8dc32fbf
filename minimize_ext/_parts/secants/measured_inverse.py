"""The inverse Hessian from differences, for a run that has moved too little to learn it."""

from typing import Any

from ..arrays import Array
from ..box import free_variables, limits_of, step_inside
from ..hessians.curvature import Dense
from ..hessians.scaling import unit_scales
from ..problem import Problem


def measured_inverse(problem: Problem, x: Array, f: float, g: Array) -> Array | None:
    """A positive definite matrix, or None if there is nothing finite to measure.

    As in the solver's own, the variables that a bound holds are not coupled to the others.
    """
    space, objective, xp = problem.space, problem.objective, problem.space.xp
    free = free_variables(space, x, g, problem.box)
    if free is not None and not space.any(free):
        return None
    rows = _from_values(problem, x, f) if objective.differenced else _from_gradients(problem, x, g)
    if space.any(~xp.isfinite(rows)) or not space.any(rows != 0):
        return None
    hessian = Dense(space, rows).dense()
    if free is not None:
        hessian = space.keep(hessian, (free[:, None] & free) | (space.eye(space.n) > 0))
    units = unit_scales(space, space.diagonal(hessian))
    curvatures, vectors = xp.linalg.eigh(hessian * units * units[:, None])
    flattest = objective.precision**0.6  # a little below what the differences resolve
    root = vectors * units[:, None] / space.sqrt(space.maximum(abs(curvatures), flattest))
    return Dense(space, space.matmul(root, root.T)).dense()


def _from_gradients(problem: Problem, x: Array, g: Array) -> Array:
    """Forward differences, of one gradient for each variable."""
    space, objective = problem.space, problem.objective
    precision, axes = objective.precision, space.eye(space.n) > 0
    # A variable next to zero borrows a size from the others.
    sizes = space.maximum(abs(x), precision ** (1 / 3) * (space.floats(space.max_abs(x))[0] or 1.0))
    moved = step_inside(space, x, sizes * (10 * precision**0.5), *limits_of(problem.box))
    points = (space.where(axes[k, :], moved, x) for k in range(space.n))
    changes = space.stack([objective.borrow_gradient(point) - g for point in points])
    return objective.scales.over(changes, moved - x)


def _from_values(problem: Problem, x: Array, f: float) -> Array:
    """Central differences along the axes, and one more value for each pair of variables."""
    space, objective, scales = problem.space, problem.objective, problem.objective.scales
    n, index = space.n, space.xp.arange(space.n, device=space.device)
    objective.reserve(n * (n + 3) // 2)
    level: Any = f
    axes = scales.measure(objective.sweep, x, level, abs(f), objective.precision, thorough=True)
    offsets, changes, _, curvatures = axes
    moved, lower = step_inside(space, x, offsets, *limits_of(problem.box)), space.zeros((n, n))
    for k in range(1, n):
        wanted = (index < k) & (offsets != 0)
        rises = space.asarray(objective.sweep(space.where(index == k, moved, x), moved, wanted) - f)
        lower[k, :] = scales.over(space.where(wanted, rises - changes - changes[k], 0.0), offsets)
    lower = scales.over(lower, offsets)
    return lower + lower.T + space.eye(n) * curvatures
