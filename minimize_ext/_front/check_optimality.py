"""`check_optimality`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import inf, isfinite, nan
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.arrays.linear import inner, norm
from .._parts.box import free_variables, limits_of, project
from .._parts.hessians.curvature import Curvature, Product
from .._parts.hessians.lanczos import lanczos
from .._parts.hessians.scaling import rounding_of_eigenvalues, unit_scales
from .._parts.patterns import scattered
from .._parts.problem import Problem
from .._run.objective import CountedObjective
from .._solvers.solver import Spec
from .functions import Functions
from .point import Point, examine

_SPEC = Spec("check_optimality", hessian="products")
_DENSE_UP_TO = 300
_MOST_LANCZOS_STEPS = 300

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


class Spectrum(NamedTuple):
    least: float
    greatest: float
    condition: float
    signed: np.ndarray
    """Rising numbers with the signs of the eigenvalues found; zero where a sign is lost."""
    scales: Array | None
    """The units of the variables that `signed` is in, unless they are the user's."""
    step: Array
    """Newton's step."""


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
    here = _spectrum(problem.hessian.at(x, whole_g), g, free)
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
        # The origin has no size to compare with. What tells is that the step heads there, and
        # arrives too unless the curvature is fading.
        units = 1.0 if here.scales is None else here.scales
        x_in, step_in = x / units, step / units
        whole, astray, short = space.floats(
            space.max_abs(step_in),
            space.max_abs(abs(x_in + step_in) + abs(step_in) - abs(x_in)),
            space.max_abs(space.minimum(abs(x_in + step_in), abs(step_in))),
        )
        if astray <= whole / 10:
            found = _verdict(problem, x + step, here, free)
            verdict = found if short <= whole / 10 or found == "inconclusive" else verdict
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
    there = _spectrum(hessian.varied().at(better, g), space.zeros(space.n), free, here.scales)
    signed = here.signed * (abs(here.signed - there.signed) <= abs(here.signed) / 4)
    if signed.min() >= 0:
        return "strict minimum" if signed.all() else "inconclusive"
    held = free is not None and not space.xp.all(free)
    return "maximum" if signed.max() < 0 and not held else "saddle"


def _spectrum(
    hessian: Curvature, g: Array, free: Array | None, scales: Array | None = None
) -> Spectrum:
    space = hessian.space
    if space.n > _DENSE_UP_TO:
        product = hessian.product
        masked = product if free is None else lambda p: space.keep(product(p), free)
        return _lanczos_spectrum(space, masked, g, free)
    matrix, xp = hessian.dense(), space.xp
    # Scaling keeps the signs of the eigenvalues, and saves those that mere units would swamp.
    if scales is None:
        diagonal = xp.linalg.diagonal(matrix)
        scales = unit_scales(space, diagonal if free is None else space.where(free, diagonal, 0.0))
    if free is None:
        return _dense_spectrum(space, matrix, g, scales)
    (kept,) = xp.nonzero(free)
    choice = xp.take(space.eye(space.n), kept, axis=0)
    part = xp.take(xp.take(matrix, kept, axis=0), kept, axis=1)
    found = _dense_spectrum(space, part, choice @ g, choice @ scales)
    return found._replace(scales=scales, step=found.step @ choice)


def _dense_spectrum(space: Space, matrix: Array, g: Array, scales: Array) -> Spectrum:
    xp = space.xp
    if not xp.all(xp.isfinite(matrix)):
        raise ValueError("The Hessian is not finite at or near `x`.")
    values = xp.linalg.eigvalsh(matrix)
    least, greatest, smallest = space.floats(values[0], values[-1], xp.min(abs(values)))
    condition = max(-least, greatest) / smallest if smallest else inf
    scaled, vectors = xp.linalg.eigh(scales[:, None] * matrix * scales)
    signed = space.to_host(scaled)
    rounding = rounding_of_eigenvalues(space.eps, len(signed), float(abs(signed).max()))
    floor = rounding**0.5 / 100  # keeps rounding in the gradient from becoming a long step
    parts = (g * scales) @ vectors / space.where(abs(scaled) > floor, scaled, floor)
    signed = signed * (abs(signed) > rounding)
    return Spectrum(least, greatest, condition, signed, scales, -scales * (vectors @ parts))


def _lanczos_spectrum(space: Space, product: Product, g: Array, free: Array | None) -> Spectrum:
    start = scattered(space) if free is None else space.keep(scattered(space), free)
    values, vectors, below = _ritz_pairs(space, product, start)
    least, greatest = float(values[0]), float(values[-1])
    rounding = 100 * space.eps * max(-least, greatest)
    # The estimates lie inside the spectrum, which may reach further by about their residuals.
    doubt = below * abs(vectors[-1]) + rounding
    low = least if not -rounding <= least <= doubt[0] else 0.0
    high = greatest if not -doubt[-1] <= greatest <= rounding else 0.0
    sizes = sorted(map(abs, (least, greatest)))
    condition = nan if least < 0 < greatest else sizes[1] / sizes[0] if sizes[0] else inf

    step = space.zeros(space.n)
    if steepness := norm(space, g):
        values, vectors, _ = _ritz_pairs(space, product, g)
        floor = (rounding * max(-least, greatest)) ** 0.5 / 100 or space.eps * steepness
        weights = vectors @ (steepness * vectors[0] / np.where(abs(values) > floor, values, floor))
        # Running the process again spares keeping its basis.
        again = lanczos(space, product, g / steepness)
        for weight, (q, _, _) in zip(weights.tolist(), again, strict=False):
            step -= q * weight
    return Spectrum(least, greatest, condition, np.array([low, high]), None, step)


def _ritz_pairs(space: Space, product: Product, start: Array) -> tuple[Any, Any, float]:
    """The eigenpairs of Lanczos's matrix once its extremes settle, and the entry below it."""
    on_diagonal, below = [], []
    pairs: Any = None
    process = lanczos(space, product, start / norm(space, start))
    for _, alpha, beta in islice(process, _MOST_LANCZOS_STEPS):
        on_diagonal.append(alpha)
        below.append(beta)
        if not len(below) % 20:
            before, pairs = pairs, eigh_tridiagonal(on_diagonal, below[:-1])
            if before and np.allclose(before[0][[0, -1]], pairs[0][[0, -1]], 1e-3, 0):
                break
    if not below:
        raise ValueError("The Hessian is not finite at or near `x`.")
    values, vectors = eigh_tridiagonal(on_diagonal, below[:-1])
    return values, vectors, below[-1]
