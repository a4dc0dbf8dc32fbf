"""The first learning rate for mini-batches, from the rate that is best for a single step."""

from ..arrays import Array
from ..lines.first_step import REACH, first_step_size
from ..lines.line_search import Wolfe
from ..lines.ray import Ray
from ..problem import Problem
from .update_rule import Recipe

# Only these shares of the best single step are safe for many: Adam's momentum carries a step on,
# and a plain one is amplified along directions that curve more than the gradient's.
_ADAM_SHARE, _PLAIN_SHARE = 0.25, 0.125
# The search for that step starts this short, to find the nearest minimum and not a far plateau.
_FIRST_TRIAL = 1 / 256


def starting_rate(
    problem: Problem, recipe: Recipe, x: Array, f: float, g: Array, scatter: float
) -> tuple[float, float, float] | None:
    """A rate for many steps, one known to gain (or zero), and the largest slope.

    None if no step gains. `scatter` is how far two values at one point differ.
    """
    space = problem.space
    size, steepest = space.floats(space.max_abs(x), space.max_abs(g))
    if not steepest:
        return None
    d = -g / (steepest if recipe.rho is None else abs(g) + space.eps * steepest)
    (slope,) = space.floats(space.dot(g, d))
    size = (size or 1.0) / REACH  # the shares were tuned with all of it as the trial
    length = first_step_size(space.each, f, size, steepest, -slope / steepest) * steepest
    trial = length if scatter else length * _FIRST_TRIAL
    point = Ray(problem).search(x, f, g, d, slope, Wolfe(c2=0.1, strong=True), trial)
    if scatter:  # a step that seemed best must promise more than luck could give
        length = max(point.length if point else 0.0, min(10 * scatter / -slope, length))
    elif point is None:
        return None
    else:
        length = point.length
    if recipe.rho is not None:
        return length * (_ADAM_SHARE if recipe.unbiased else (1 - recipe.rho) ** 0.5), 0.0, steepest
    best = length * (1 - (recipe.beta or 0.0)) / steepest
    return min(best, _PLAIN_SHARE * length / steepest), best, steepest
