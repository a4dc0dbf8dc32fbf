"""The trust-region loop, and the four methods that differ only in how they find its step."""

from dataclasses import dataclass
from functools import partial
from inspect import cleandoc
from math import inf, isfinite, nan
from typing import Any

from .._parts import checks
from .._parts.arrays import Array
from .._parts.arrays.linear import inner, norm
from .._parts.hessians.curvature import Curvature, Matrix
from .._parts.lines.line_search import interpolate
from .._parts.problem import Problem
from .._parts.report import STALLED, Report
from .._parts.stop import Cause, Stop
from .._parts.subproblems.dogleg import dogleg_step
from .._parts.subproblems.exact import MOST_FACTORISATIONS, exact_step
from .._parts.subproblems.krylov import krylov_step
from .._parts.subproblems.step import Step, newton_step
from .._parts.tolerances import Tolerances, tolerances
from .second_order import SecondOrder
from .solver import NO_DESCENT, Options, Spec, headed

# Differences that are too coarse make every trial fail. Under noise, giving up early saves a fifth.
_MOST_TRIALS, _MOST_TRIALS_ON_DIFFERENCES = 40, 8
# After a trial that fails, the radius is between these shares of its length.
_DEEPEST_CUT, _MILDEST_CUT = 0.2, 0.5
# The radius is at most this multiple of an exact step, which would roam a flat direction.
_MOST_LENGTHS = 10.0
# Newton's step gains this multiple of its promise, or more, where f flattens like a cube or an
# exponential. Trying twice the step then saves a sixth of the calls on CUTEst.
_TOO_SHORT = 1.15

_PARAMETERS = """

    Parameters
    ----------
    gtol : float, optional
        Stop when the gradient's 2-norm is at most this. The default test is free of units.
    initial_trust_radius : float, optional
        By default it comes from the size of x, the gradient and the curvature at the start.
    max_trust_radius : float, optional
        By default there is no limit.
    eta : float
        A step is accepted if it gains more than this share of what the model predicts.
    inexact : bool
        For `trust_krylov`. False solves each subproblem to full accuracy, hard case included.
    subproblem_maxiter : int, optional
        For `trust_exact`. The most factorisations for one step.

    References
    ----------
    Conn, Gould and Toint (2000), Trust-Region Methods, chapters 6 and 7.
    """
_HEADINGS = headed("A bad approximation caused failure to predict improvement.", *NO_DESCENT)


@dataclass(slots=True, kw_only=True)
class TrustOptions(Options):
    gtol: float | None = None
    initial_trust_radius: float | None = None
    max_trust_radius: float = inf
    eta: float = 0.1
    inexact: bool = True
    subproblem_maxiter: int | None = None

    def __post_init__(self) -> None:
        self.initial_trust_radius = checks.positive(
            "initial_trust_radius", self.initial_trust_radius
        )
        self.max_trust_radius = checks.number("max_trust_radius", self.max_trust_radius, 1e-300)
        if (self.initial_trust_radius or 0) > self.max_trust_radius:
            raise ValueError("`initial_trust_radius` must not exceed `max_trust_radius`.")
        self.eta = checks.number("eta", self.eta, 0, 0.25)
        self.subproblem_maxiter = checks.count("subproblem_maxiter", self.subproblem_maxiter, 1)

    def tolerances(self) -> Tolerances:
        return tolerances(checks.tolerance("gtol", self.gtol), 2, needs_gtol=True)


class TrustRegion(SecondOrder):
    """Minimises a quadratic model within a radius, which follows how well the model predicts f.

    An iteration ends when a step is accepted. A Newton step that gains clearly more than it
    promised is doubled, if that gains more still.
    """

    options_type = TrustOptions

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # Python indents docstrings up to 3.12, and not after.
        cls.__doc__ = "\n\n".join(map(cleandoc, (cls.__doc__ or "", _PARAMETERS)))

    def __init__(self, problem: Problem, options: TrustOptions) -> None:
        super().__init__(problem, options)
        self.options, blas = options, self.local.blas
        self.inner = blas.dot if blas else partial(inner, self.space)
        self.reported: dict[str, Any] = {}

    def start(self, x0: Array) -> None:
        super().start(x0)
        if not self.space.floats(self.space.max_abs(self.g))[0] < inf:
            raise Stop(Cause.NOT_FINITE)

    def subproblem(self, curvature: Any, radius: float) -> Step:
        """A step that lowers the model, and is no longer than `radius`."""
        raise NotImplementedError

    def opening_radius(self, curvature: Curvature) -> float:
        """As far as Newton's step; failing that, as the model keeps falling along the gradient.

        On CUTEst, trusting Newton's step at the start saves a tenth of the calls.
        """
        if self.options.initial_trust_radius is not None and not self.local.steps:
            return self.options.initial_trust_radius
        space, g = self.space, self.g
        factorised: Any = curvature if curvature.small or self.spec.dense else None
        if factorised and (step := newton_step(space, factorised.inverse(), g)):
            radius = step.length
        else:
            steepness = norm(space, g)
            uphill = g / steepness
            second = self.inner(uphill, curvature.product(uphill))
            to_cauchy_point = steepness / second if second > space.tiny else 0.0
            radius = max(self.local.first_radius(self.x, self.f, g), to_cauchy_point)
        return min(radius, space.huge**0.4)  # whose square is finite

    def longest(self) -> float:
        """The user's limit on the next step."""
        options = self.options
        return (not self.local.steps and options.initial_trust_radius) or options.max_trust_radius

    def step(self) -> Report:
        space, objective, local = self.space, self.objective, self.local
        x, f, g, eta = self.x, self.f, self.g, self.options.eta
        if not local.slope > space.tiny:
            return STALLED
        curvature = local.at(x, g)
        if self.spec.dense and not curvature.small:
            curvature = curvature.as_matrix()
        radius = min(self.radius or self.opening_radius(curvature), self.options.max_trust_radius)
        noise = objective.noise(f)
        for trials in range(_MOST_TRIALS_ON_DIFFERENCES if objective.differenced else _MOST_TRIALS):
            step = self.subproblem(curvature, radius)
            s, length, predicted, interior = step.vector, step.length, step.gain, step.interior
            if not trials and local.follows_rounding(x, f, g, step):
                break
            if not predicted > (noise if trials else 0.0):
                break
            trial, before = x + s, self.inner(g, s)
            if trials > 2 and space.xp.all(trial == x):
                break
            f_trial = objective.value(trial)
            too_short = interior and not trials and f - f_trial > _TOO_SHORT * predicted + noise
            if too_short and 2.0 * length <= self.longest():
                further = trial + s
                if -inf < (f_further := objective.value(further)) < f_trial:
                    trial, f_trial = further, f_further
                    s, length, before = s + s, 2.0 * length, 2.0 * before
            drop, after = f - f_trial, nan
            if eta * predicted - noise < drop < inf:
                g_trial = objective.gradient(trial, f_trial)
                after = self.inner(g_trial, s)
                # Where f is too coarse to show the gain, the slopes still do.
                gain = -0.5 * (before + after)
                ratio = (gain if -noise <= drop <= noise else drop) / predicted
                if ratio > eta and isfinite(after):
                    self.radius = next_radius(radius, length, ratio)
                    if self.spec.dense:
                        self.radius = min(self.radius, _MOST_LENGTHS * length)
                    gain, sy = gain if gain > 0 else drop, after - before
                    return self.accept(step, trial, f_trial, g_trial, gain, sy, interior)
            share = interpolate(-drop, -abs(before), after)
            radius = length * min(max(share, _DEEPEST_CUT), _MILDEST_CUT)
            if not radius > space.tiny:
                break
        return STALLED

    def finish(self, stop: Stop) -> Stop:
        """As in SciPy, the result holds the user's Hessian at its point."""
        local, objective = self.local, self.objective
        if local.hessian.given and stop.cause is not Cause.NOT_FINITE and self.g is not None:
            x, g = self.x, self.g
            if stop.cause not in (Cause.CONVERGED, Cause.CALLBACK) and objective.best_f < self.f:
                x, g = objective.best_x, objective.best_g  # type: ignore[assignment]
            known = local.known_at(g)
            curvature = known or local.hessian.uncounted_at(x, g)
            self.reported = {"hess": curvature.matrix, "nhev": local.hessian.nhev + (not known)}
        return super().finish(stop)

    def fields(self) -> dict[str, Any]:
        return super().fields() | self.reported


def next_radius(radius: float, length: float, ratio: float) -> float:
    """The radius after a step of `length` that gained `ratio` times what was predicted."""
    if ratio < 0.1:
        return 0.5 * length
    if ratio < 0.75:
        return radius
    # A model that is right to 1% holds much further: growing by 10 saves 4% of the calls on CUTEst.
    wider = length * (10.0 if 0.99 < ratio < 1.01 else 2.0)
    return wider if wider > radius else radius


class Dogleg(TrustRegion):
    r"""The dogleg trust-region method: one factorisation of the Hessian for each iteration.

    The step follows the gradient to the model's lowest point on that line, then turns towards
    Newton's step, as far as the radius allows. Where the Hessian is not positive definite, it is
    the step of `trust_exact`. The path runs from :math:`0` through
    :math:`-(g^T g / g^T H g) \, g` to :math:`-H^{-1} g`.
    """

    spec = Spec("dogleg", "dogleg", hessian="matrix", dense=True, headings=_HEADINGS)

    def subproblem(self, curvature: Matrix, radius: float) -> Step:
        return dogleg_step(curvature, self.g, radius)


class TrustExact(TrustRegion):
    r"""The nearly exact trust-region method: the most reliable, given a Hessian matrix.

    The step solves :math:`(H + \lambda I) s = -g` for the least :math:`\lambda` that makes the
    matrix positive semidefinite and keeps the step within the radius (Moré and Sorensen 1983).
    """

    spec = Spec("trust_exact", "trust-exact", hessian="matrix", dense=True, headings=_HEADINGS)

    def subproblem(self, curvature: Matrix, radius: float) -> Step:
        most = self.options.subproblem_maxiter or MOST_FACTORISATIONS
        return exact_step(curvature, self.g, radius, factorisations=most)


class TrustNCG(TrustRegion):
    """The conjugate-gradient trust-region method, in O(n) memory.

    The step follows conjugate gradients on :math:`Hs = -g` until they converge, meet negative
    curvature or leave the region (Steihaug 1983). For a matrix of at most 100 rows, a
    factorisation first shows whether they would end inside it.
    """

    spec = Spec("trust_ncg", "trust-ncg", hessian="products", headings=_HEADINGS)

    def subproblem(self, curvature: Any, radius: float) -> Step:
        step = newton_step(self.space, curvature.inverse(), self.g) if curvature.small else None
        if step is not None and step.length <= radius:
            return step
        # If Newton's step is known to lie outside, go all the way to the boundary.
        tolerance = self.local.inner_tolerance() if step is None else self.space.eps
        return self.cg.solve(curvature.product, self.g, self.local.slope, tolerance, radius)


class TrustKrylov(TrustRegion):
    r"""The Lanczos trust-region method, in O(n) memory: for indefinite problems.

    It starts as `trust_ncg` does. Where that would stop at the boundary, it goes on to the best
    step in a Krylov subspace (Gould, Lucidi, Roma and Toint 1999). For a matrix of at most 100
    rows, that is the whole space. The step minimises :math:`g^T s + s^T H s / 2` within the radius,
    over the span of :math:`g, Hg, H^2 g, \dots`
    """

    spec = Spec("trust_krylov", "trust-krylov", hessian="products", headings=_HEADINGS)

    def subproblem(self, curvature: Any, radius: float) -> Step:
        if curvature.small:
            return exact_step(curvature, self.g, radius, 0.1 if self.options.inexact else 1e-6)
        tolerance = self.local.inner_tolerance() if self.options.inexact else self.space.eps**0.5
        rough = self.cg.solve(curvature.product, self.g, self.local.slope, tolerance, radius)
        if rough.interior and self.options.inexact:
            return rough
        step = krylov_step(curvature, self.g, radius, tolerance, not self.options.inexact)
        return step if step.gain > rough.gain else rough
