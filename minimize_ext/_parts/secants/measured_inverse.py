"""The inverse Hessian from differences, for a run that has moved too little to learn it."""

from typing import Any

from ..arrays import Array
from ..box import free_variables, limits_of, step_inside
from ..hessians.curvature import Dense
from ..hessians.scaling import unit_scales
from ..hessians.second_differences import hessian_from_values, kept_inside
from ..problem import Problem

# A step is this many times the geometric mean of the rounding and the length over which f doubles,
# as gradients are sums that round more than once. It is at least the second times the rounding.
_BALANCED, _ROUNDINGS = 10.0, 1e3
# One that is off by this factor is taken again, in at most so many passes.
_FAR_OFF, _MOST_PASSES = 100.0, 5


def measured_inverse(problem: Problem, x: Array, f: float, g: Array) -> Array | None:
    """A positive definite matrix, or None if there is nothing finite to measure.

    As in the solver's own, the variables that a bound holds are not coupled to the others. One
    that they fix has zeros.
    """
    space, objective, xp = problem.space, problem.objective, problem.space.xp
    free = free_variables(space, x, g, problem.box)
    if free is not None and not space.any(free):
        return None
    if objective.differenced:
        rows = _from_values(problem, x, f)
    else:
        rows = _from_gradients(problem, x, f, g)
    if space.any(~xp.isfinite(rows)) or not space.any(rows != 0):
        return None
    hessian = Dense(space, rows).dense()
    if free is not None:
        hessian = space.keep(hessian, (free[:, None] & free) | (space.eye(space.n) > 0))
    units = unit_scales(space, space.diagonal(hessian))
    curvatures, vectors = xp.linalg.eigh(hessian * units * units[:, None])
    flattest = objective.precision**0.6  # a little below what the differences resolve
    root = vectors * units[:, None] / space.sqrt(space.maximum(abs(curvatures), flattest))
    if (box := problem.box) is not None:
        root = space.where((box.lower < box.upper)[:, None], root, 0.0)
    return Dense(space, space.matmul(root, root.T)).dense()


def _from_gradients(problem: Problem, x: Array, f: float, g: Array) -> Array:
    """Forward differences of the gradient, whose steps are fitted to the curvature they show."""
    space, objective, limits = problem.space, problem.objective, limits_of(problem.box)
    precision, axes = objective.precision, space.eye(space.n) > 0
    # At first, a variable next to zero borrows a size from the others.
    sizes = space.maximum(abs(x), precision ** (1 / 3) * (space.floats(space.max_abs(x))[0] or 1.0))
    steps, rows = sizes * (_BALANCED * precision**0.5), space.zeros((space.n, space.n))
    redo = (moved := step_inside(space, x, steps, *limits)) != x
    for _ in range(_MOST_PASSES):
        for k in space.to_host(redo).nonzero()[0].tolist():
            change = objective.borrow_gradient(space.where(axes[k, :], moved, x)) - g
            rows[k, :] = change / (moved[k] - x[k])
        # Lengths are in units that make every curvature one.
        roots = space.sqrt(abs(space.diagonal(rows)))
        (terms,) = space.floats(space.max_abs(space.keep(roots * x, space.xp.isfinite(roots))))
        rounding = precision * (abs(f) ** 0.5 + terms)
        length = max(_BALANCED * (rounding * abs(f) ** 0.5) ** 0.5, _ROUNDINGS * rounding)
        if not (length and space.any(rows != 0)):
            break
        ideal = space.where(roots > 0, length / roots, steps * _FAR_OFF**2)
        redo = (ideal > _FAR_OFF * steps) | ((ideal > 0) & (steps > _FAR_OFF * ideal))
        steps = space.where(redo, ideal, steps)
        before, moved = moved, step_inside(space, x, steps, *limits)
        if not space.any(redo := redo & (moved != before) & (moved != x)):
            break
    return rows


def _from_values(problem: Problem, x: Array, f: float) -> Array:
    """Central differences along the axes, and one more value for each pair of variables."""
    space, objective = problem.space, problem.objective
    objective.reserve(space.n * (space.n + 3) // 2)
    level: Any = f
    measure = objective.scales.measure
    axes = measure(objective.sweep, x, level, abs(f), objective.precision, thorough=True)
    return hessian_from_values(space, kept_inside(space, problem.box, objective.sweep), x, f, axes)
