"""Truncated Newton with bounds, under the options and status codes of SciPy's TNC."""

from dataclasses import dataclass
from math import inf
from typing import Any

from .._parts import checks
from .._parts.arrays import Array, Scalar, Space
from .._parts.hessians.curvature import Curvature
from .._parts.hessians.scaling import jacobi
from .._parts.lines.line_search import Wolfe
from .._parts.problem import Problem
from .._parts.stop import Cause
from .._parts.subproblems.step import Step, steepest_step
from .._parts.tolerances import Tolerances, decrease, length, tolerances
from .newton_search import NewtonSearch
from .solver import NO_DESCENT, SUCCESS, Options, Spec, headed

_LIMITS = dict.fromkeys((Cause.ITERATIONS, Cause.EVALUATIONS, Cause.TIME), 3)
_NO_WAY_DOWN = dict.fromkeys(NO_DESCENT, 4) | {Cause.UNBOUNDED: 6, Cause.NOT_FINITE: 6}


@dataclass(slots=True, kw_only=True)
class TNCOptions(Options):
    gtol: float | None = None
    ftol: float | None = None
    xtol: float | None = None
    maxCGit: int | None = None
    eta: float | None = None
    stepmx: float | None = None
    scale: Any = None
    accuracy: float | None = None
    offset: Any = None
    minfev: float | None = None
    rescale: float | None = None
    mesg_num: int | None = None

    def __post_init__(self) -> None:
        for name in ("gtol", "ftol", "xtol", "maxCGit", "eta", "stepmx", "accuracy"):
            value = checks.number(name, getattr(self, name))
            setattr(self, name, None if value is None or value < 0 else value)
        for name in ("minfev", "rescale", "mesg_num"):
            checks.number(name, getattr(self, name))

    def tolerances(self) -> Tolerances:
        def scaled_step(space: Space, before: Array, _: float, x: Array, __: float) -> Scalar:
            return length(space, (x - before) / (1.0 if scale is None else space.asarray(scale)))

        scale = self.scale
        steps = (
            ("ftol", self.ftol or None, decrease, 1),
            ("xtol", self.xtol or None, scaled_step, 2),
        )
        return tolerances(self.gtol, inf, *steps)

    def wolfe(self) -> Wolfe:
        wolfe = Wolfe()
        if self.eta is not None and self.eta < 1:
            wolfe = wolfe.with_options(None, max(self.eta, 2 * wolfe.c1))
        return wolfe._replace(c2=inf) if self.stepmx else wolfe  # which never lengthens a step


class TNC(NewtonSearch):
    r"""Truncated Newton within bounds, from gradients alone.

    Variables that are heading for a bound go to it. The rest follow a rough Newton step, found by
    conjugate gradients from differences of the gradient, or from `hess` or `hessp` if given.
    That step solves :math:`H s = -g` in those variables, where without a Hessian
    :math:`H p \approx (g(x + h p) - g(x)) / h`. As in SciPy, a negative option stands for its
    default.

    Parameters
    ----------
    gtol : float, optional
        Stop, with status 0, when no component of the projected gradient exceeds this.
    ftol : float, optional
        Stop, with status 1, when a step lowers f by at most this.
    xtol : float, optional
        Stop, with status 2, when a step divided by `scale` is at most this long. Without any of
        the three tolerances, the test is free of units.
    maxCGit : int, optional
        The most products with the Hessian in one iteration. Zero gives steepest descent.
    eta : float, optional
        The share of the slope, between 0 and 1, that a line search may leave.
    stepmx : float, optional
        The longest step.
    scale : array, optional
        The typical size of each variable, which preconditions the conjugate gradients.
    accuracy : float, optional
        The relative error of `fun` and `jac`, if it is more than rounding.
    offset, minfev, rescale, mesg_num
        Accepted for SciPy's sake. The method needs no origin, estimate or rescaling of f.

    References
    ----------
    Nash (1984), Newton-type minimization via the Lanczos method.
    Bertsekas (1982), Projected Newton methods for optimization problems with simple constraints.
    """

    spec = Spec(
        "tnc",
        "TNC",
        hessian="products",
        bounds=True,
        tol=("xtol", "ftol", "gtol"),
        evaluations_option="maxfun",
        status=_LIMITS | _NO_WAY_DOWN,
        headings={
            "within `ftol`": "Converged (|f_n-f_(n-1)| ~= 0).",
            "within `xtol`": "Converged (|x_n-x_(n-1)| ~= 0).",
            SUCCESS: "Local minimum reached (|pg| ~= 0).",
            Cause.EVALUATIONS: "Max. number of function evaluations reached.",
            **headed("Linear search failed.", Cause.STALLED, Cause.BAD_GRADIENT, Cause.NOISY),
            **headed("Unable to progress.", Cause.UNBOUNDED, Cause.NOT_FINITE),
        },
    )
    options_type = TNCOptions

    def __init__(self, problem: Problem, options: TNCOptions) -> None:
        super().__init__(problem, options, options.wolfe(), options.maxCGit, options.stepmx or inf)
        self.may_factorise = options.maxCGit is None
        if options.accuracy:
            self.objective.coarsen(checks.fraction("accuracy", options.accuracy))
        offset = checks.array("offset", options.offset, self.space)
        if offset is not None and tuple(offset.shape) not in ((0,), (self.space.n,)):
            raise ValueError(f"`offset` must hold {self.space.n} numbers.")
        self.weights = None if options.scale is None else self._as_scale(options.scale) ** 2

    def _as_scale(self, values: Any) -> Array:
        space = self.space
        scale = abs(checks.array("scale", values, space))
        if tuple(scale.shape) != (space.n,) or not space.xp.all((scale > 0) & (scale < inf)):
            raise ValueError(
                f"`scale` must hold {space.n} finite numbers other than zero. To fix a variable, "
                "give it equal bounds."
            )
        return scale

    def propose(self, curvature: Curvature, g: Array, free: Array | None) -> Step:
        if not self.cg.most_steps:
            return steepest_step(self.space, g, self.reach())
        if self.may_factorise and (step := self.factorised_newton(curvature, g, free)):
            return step
        weights = jacobi(curvature) if self.weights is None else self.weights
        return self.truncated_newton(curvature, g, free, weights)
