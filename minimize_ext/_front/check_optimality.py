"""`check_optimality`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import isfinite, nan
from typing import Any

from .._parts import checks
from .._parts.arrays import Array
from .._parts.arrays.linear import inner, norm
from .._parts.box import free_variables, limits_of, project
from .._parts.hessians.spectrum import Spectrum, spectrum
from .._parts.problem import Problem
from .._run.objective import CountedObjective
from .._solvers.solver import Spec
from .functions import Functions
from .point import Point, examine

_SPEC = Spec("check_optimality", hessian="products")

_ADVICE = {
    "strict minimum": "The point is stationary, and f curves upwards in every free direction.",
    "maximum": "The point is stationary, but f curves downwards in every direction.",
    "saddle": "The point is stationary, but f curves downwards in some direction. Start again "
    "from it with `trust_exact` or `newton`, which leave saddles.",
    "inconclusive": "The point is stationary, but in some direction the curvature is too slight to "
    "tell whether f rises or falls.",
    "not stationary": "The gradient is not negligible: the point is not a minimum.",
}


@dataclass(frozen=True)
class Optimality:
    """The findings of `check_optimality`. It is true for a strict minimum."""

    verdict: str
    """"strict minimum", "saddle", "maximum", "not stationary" or "inconclusive"."""
    message: str
    gradient_norm: float
    """The 2-norm, without the components that push against a bound."""
    min_eigenvalue: float
    max_eigenvalue: float
    condition_number: float
    """The ratio of the largest and smallest sizes of an eigenvalue. Beyond 300 variables it is NaN
    for an indefinite Hessian, whose inner eigenvalues are not sought."""
    distance: float
    """The largest entry of Newton's step: about how far away a stationary point is."""

    def __bool__(self) -> bool:
        return self.verdict == "strict minimum"


def check_optimality(
    fun: Callable[..., Any],
    x: Any,
    args: Any = (),
    *,
    jac: Any = None,
    hess: Any = None,
    hessp: Callable[..., Any] | None = None,
    bounds: Any = None,
    gtol: float | None = None,
) -> Optimality:
    """Say what kind of point `x` is, from the gradient and the Hessian there.

    The point counts as stationary if Newton's step would move no variable by more than about 1e-4
    of its size, or would gain less than rounding can show. The sign of an eigenvalue counts only if
    it is much the same at the end of that step. Beyond 300 variables, Lanczos's method estimates
    the extreme eigenvalues from the inside, in O(n) memory.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args)``.
    x : array or dict
        The point, in any array library and any form that `minimize` takes.
    args : tuple
        Further arguments of `fun` and its derivatives.
    jac, hess, hessp : optional
        As for `minimize`. What is missing comes from automatic differentiation in PyTorch and JAX,
        and else from differences.
    bounds : optional
        As for `minimize`. Variables that the gradient holds against a bound are left out.
    gtol : float, optional
        Count the point as stationary if the gradient's norm is at most this instead.

    Returns
    -------
    Optimality
        With the fields ``verdict``, ``message``, ``gradient_norm``, ``min_eigenvalue``,
        ``max_eigenvalue``, ``condition_number`` and ``distance``. The verdict is "strict minimum",
        "saddle", "maximum", "not stationary" or "inconclusive".
    """
    gtol = checks.number("gtol", gtol, 0)
    given = Functions(fun, jac, hess, hessp)
    return examine(partial(_judge, gtol), _SPEC, given, x, args, bounds)


def _judge(gtol: float | None, point: Point) -> Optimality:
    problem, x = point.problem, point.x
    space, objective = problem.space, problem.objective
    f, whole_g = objective.value_and_gradient(x)
    if not isfinite(f + norm(space, whole_g)):
        raise ValueError("`fun` or its gradient is not finite at `x`.")
    g = _resolved_gradient(problem, x, f) if objective.differenced else whole_g
    free = free_variables(space, x, g, problem.box)
    if free is not None:
        if not space.xp.any(free):
            message = "Every variable is held by a bound."
            return Optimality("strict minimum", message, 0.0, nan, nan, nan, 0.0)
        g = space.keep(g, free)

    assert problem.hessian is not None
    here = spectrum(problem.hessian.at(x, whole_g), g, free)
    step, steepness = here.step, norm(space, g)
    size, distance = space.floats(space.max_abs(x), space.max_abs(step))
    share = objective.precision**0.25
    if gtol is None:
        scales = space.maximum(abs(x), min(size, 1.0) or 1.0)
        small = space.floats(space.max_abs(step / scales))[0] <= share
        stationary = small or inner(space, abs(g), abs(step)) <= 4 * objective.noise(f)
    else:
        stationary = steepness <= gtol
    verdict = "not stationary"
    if stationary:
        verdict = _verdict(problem, x + step if gtol is None else x, here, free)
    elif gtol is None and size <= share:
        verdict = _verdict_near_origin(problem, x, here, free)
    return Optimality(verdict, _ADVICE[verdict], steepness, *here[:3], distance)


def _resolved_gradient(problem: Problem, x: Array, f: float) -> Array:
    """A differenced gradient, with zeros for the entries that its own error accounts for."""
    space, objective = problem.space, problem.objective
    scales, precision = objective.scales, objective.precision
    step = space.maximum(scales.sizes(x) * precision ** (1 / 3), scales.central_steps(x, precision))
    given = space, problem.box, objective.fun, None, objective.args
    fine, coarse = (
        CountedObjective(*given, diff="3-point", eps=h).gradient(x, f) for h in (step, 2 * step)
    )
    error = (coarse - fine) / 3
    g = fine - error
    return space.where(abs(g) > abs(error) + objective.noise(f) / step, g, 0.0)


def _verdict(problem: Problem, better: Array, here: Spectrum, free: Array | None) -> str:
    """A sign that a `better` point or other differences would change is no evidence."""
    space, hessian = problem.space, problem.hessian
    assert hessian is not None
    better = project(space, better, *limits_of(problem.box))
    f, g = problem.objective.value_and_gradient(better)
    if not isfinite(f):
        return "inconclusive"
    there = spectrum(hessian.varied().at(better, g), space.zeros(space.n), free, here.scales)
    signed = here.signed * (abs(here.signed - there.signed) <= abs(here.signed) / 4)
    if signed.min() >= 0:
        return "strict minimum" if signed.all() else "inconclusive"
    held = free is not None and not space.xp.all(free)
    return "maximum" if signed.max() < 0 and not held else "saddle"


def _verdict_near_origin(problem: Problem, x: Array, here: Spectrum, free: Array | None) -> str:
    """The origin has no size to compare a step with.

    What tells is that the step heads there, and arrives too unless the curvature is fading.
    """
    space, units = problem.space, 1.0 if here.scales is None else here.scales
    start, step = x / units, here.step / units
    whole, astray, short = space.floats(
        space.max_abs(step),
        space.max_abs(abs(start + step) + abs(step) - abs(start)),
        space.max_abs(space.minimum(abs(start + step), abs(step))),
    )
    if astray <= whole / 10:
        verdict = _verdict(problem, x + here.step, here, free)
        if short <= whole / 10 or verdict == "inconclusive":
            return verdict
    return "not stationary"
