"""What a few more evaluations show of how well a Jacobian predicts the residuals."""

from math import inf

from ..arrays import Array, Space
from ..arrays.linear import norm
from ..box import limits_of, step_inside
from ..measure.pattern_check import incomplete_row
from ..measure.scales import DEVIATIONS, ROUNDINGS
from ..measure.singularities import PART
from ..measure.sparse_differences import SparseDifferences
from ..patterns import scattered
from ..problem import Problem
from .fit_point import FitPoint, Residuals

# An error of this share in a row of the Jacobian moves f by about its square.
_HARMLESS = 1e-6


def _unexplained(objective: Residuals, point: FitPoint, x: Array) -> Array:
    """How the residuals at `x` differ from what the Jacobian at `point` predicts."""
    return objective.evaluate(x)[0].r - point.r - point.jacobian.times(x - point.x)


def nonlinear_variables(problem: Problem, objective: Residuals, point: FitPoint) -> Array:
    """A mask of the variables that the residuals are not linear in, from one call for each."""
    space, x, norms = problem.space, point.x, point.jacobian.norms
    shortest = 1e-4 * (objective.precision * point.f) ** 0.5 / space.where(norms > 0, norms, inf)
    move = space.maximum(space.where(x == 0, 1.0, abs(x) / 2), shortest)
    # Away from zero, where a rate or a width is least likely to cause an overflow.
    moved = step_inside(space, x, space.where(x < 0, -move, move), *limits_of(problem.box))
    axes = space.eye(space.n) > 0
    errors = (
        _unexplained(objective, point, space.where(axes[k, :], moved, x)) for k in range(space.n)
    )
    lengths = space.sqrt(space.xp.stack([space.asarray(space.dot(e, e)) for e in errors]))
    return ~(lengths < 1e-3 * norms * abs(moved - x))


def contradicts(problem: Problem, objective: Residuals, point: FitPoint, peak: Array) -> bool:
    """Whether the residuals move in a way that the Jacobian misses and that could lower f.

    Near a fit, f is too flat for its own values to expose a wrong column. `peak` is the largest
    size that each variable has had.
    """
    space, x, noise = problem.space, point.x, objective.noise(point.f)
    if point.f <= noise:
        return False

    def misses(move: Array, least_gain: float) -> bool:
        near = step_inside(space, x, move, *limits_of(problem.box))
        error, effects = _unexplained(objective, point, near), point.jacobian.norms * (near - x)
        size, expected, along = space.floats(
            space.dot(error, error), space.dot(effects, effects), space.dot(error, point.pull)
        )
        visible = size > 1e-5 * expected and abs(along) > noise
        if not (visible and along / size * along > least_gain):
            return False
        return _is_proportional(space, _unexplained(objective, point, x + PART * (near - x)), error)

    move = space.where(x == 0, space.where(peak == 0, 1.0, peak), abs(x))
    move = move * objective.precision ** (1 / 3)
    if misses(move, 1e-8 * point.f + 100 * noise):
        return True
    # A column that was left out may be weak, or nearly a sum of the others, and still matter.
    blank = point.jacobian.norms == 0
    blank = blank if problem.box is None else blank & (problem.box.lower < problem.box.upper)
    return space.any(blank) and misses(space.keep(move, blank), 0.0)


def row_beyond_pattern(
    objective: Residuals, differences: SparseDifferences, point: FitPoint
) -> int | None:
    """A residual that depends on a variable outside its row of the pattern, if one is found."""
    space, entries, scales = differences.space, differences.entries, differences.scales
    x, precision = point.x, objective.precision
    assert point.entries is not None
    # Nothing has measured the step of a variable without entries.
    steps = scales.central_steps(x, precision)
    steps = space.where(differences.used, steps, space.maximum(steps, precision ** (1 / 3)))
    # In the proportions of the Jacobian's own steps, a slope in the wrong column would pass.
    moved = step_inside(space, x, steps * scattered(space), *limits_of(scales.box))
    whole, part = (_unexplained(objective, point, at) for at in (moved, x + PART * (moved - x)))
    errors = (part - PART**2 * whole) / (PART - PART**2)  # without the share of curvature
    slopes = abs(point.entries)
    terms = entries.times(slopes, abs(x)) + abs(point.r)
    noise = terms * (ROUNDINGS * precision) + DEVIATIONS * scales.noise
    levers = entries.of_columns(steps / scales.forward_steps(x, precision))
    allowed = _HARMLESS * entries.times(slopes, steps) + noise * (1 + entries.row_sums(levers))

    def change_at(at: Array) -> Array:
        return objective.evaluate(at)[0].r - point.r

    return incomplete_row(space, entries.pattern, change_at, x, moved, errors, allowed)


def _is_proportional(space: Space, part: Array, whole: Array) -> bool:
    """Whether a change grows with distance, as a slope's does, unlike noise and curvature."""
    return norm(space, part - PART * whole) < 1e-2 * norm(space, whole)
