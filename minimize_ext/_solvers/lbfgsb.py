"""L-BFGS-B."""

from dataclasses import dataclass
from functools import partial
from math import inf
from typing import Any

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.arrays.floats import Each
from .._parts.lines.line_search import Wolfe
from .._parts.problem import Problem
from .._parts.report import Lead
from .._parts.secants.dense_inverse import FullMemory
from .._parts.secants.inverse_operator import DeviceInverseHessian, InverseHessian, Parts
from .._parts.secants.limited_memory import LimitedMemory
from .._parts.state import stored
from .._parts.stop import Cause, Stop
from .._parts.tolerances import Tolerances, tolerances
from .quasi_newton import WithInverse
from .solver import NO_DESCENT, SUCCESS, Options, Spec, headed

# Up to this many variables a full matrix is cheaper to apply than ten pairs, and forgets nothing.
_FULL_MEMORY_UP_TO = 64
# With fewer trials than this, a line search that fails has likely just run out of them.
_ENOUGH_TRIALS = 10


def relative_decrease(space: Space, x_before: Array, f_before: Each, x: Array, f: Each) -> Each:
    larger = space.each.maximum
    return (f_before - f) / larger(larger(abs(f_before), abs(f)), 1.0)


@dataclass(slots=True, kw_only=True)
class LBFGSBOptions(Options):
    maxcor: int | None = None
    ftol: float | None = None
    gtol: float | None = None
    maxls: int = 30
    l1: Any = None
    """The front turns this into a problem within bounds."""

    def __post_init__(self) -> None:
        self.maxcor = checks.count("maxcor", self.maxcor, 1, 1e6)
        self.ftol = checks.tolerance("ftol", self.ftol)
        self.gtol = checks.tolerance("gtol", self.gtol)
        if checks.number("maxls", self.maxls) <= 0:
            raise ValueError("maxls must be positive.")
        self.maxls = checks.count("maxls", self.maxls, 1)

    def tolerances(self) -> Tolerances:
        return tolerances(self.gtol, inf, ("ftol", self.ftol, relative_decrease))

    def wolfe(self) -> Wolfe:
        return Wolfe(1e-4, 0.8, False, self.maxls)


class LBFGSB(WithInverse):
    r"""Limited-memory BFGS, with or without bounds: the first method to try on a smooth problem.

    Each iteration searches towards :math:`P(x - H g)`, where :math:`P` projects onto the box and
    :math:`H` is the result of BFGS updates of a learnt diagonal by the last `maxcor` steps. That
    takes O(n) memory. Variables that are heading for a bound are left out of :math:`H g`, and go
    straight to it.

    Parameters
    ----------
    maxcor : int, optional
        How many steps to remember. By default 10, or all of them for up to 64 variables.
    ftol : float, optional
        Stop when a step lowers f by at most ``ftol * max(abs(f), 1)``.
    gtol : float, optional
        Stop when no component of the projected gradient exceeds this. Without `ftol` and `gtol`,
        the test is free of units.
    maxls : int
        The most trials in one line search.
    l1 : float or array, optional
        A weight, or one for each variable. The method then minimises ``fun(x) + sum(l1 * abs(x))``,
        with exact zeros. The result's `fun` includes that term, and its `jac` does not.

    References
    ----------
    Liu and Nocedal (1989), On the limited memory BFGS method for large scale optimization.
    Bertsekas (1982), Projected Newton methods for optimization problems with simple constraints.
    """

    spec = Spec(
        "lbfgsb",
        "L-BFGS-B",
        bounds=True,
        tol=("ftol", "gtol"),
        evaluations_option="maxfun",
        status={Cause.NOT_FINITE: 2},
        messages={Cause.ITERATIONS: "STOP: TOTAL NO. OF ITERATIONS REACHED LIMIT"},
        headings={
            "within `gtol`": "CONVERGENCE: NORM OF PROJECTED GRADIENT <= PGTOL.",
            "within `ftol`": "CONVERGENCE: RELATIVE REDUCTION OF F <= FACTR*EPSMCH.",
            SUCCESS: "CONVERGENCE:",
            Cause.EVALUATIONS: "STOP: TOTAL NO. OF F,G EVALUATIONS EXCEEDS LIMIT.",
            **headed("ABNORMAL:", Cause.NOT_FINITE, *NO_DESCENT),
        },
    )
    options_type = LBFGSBOptions
    inverse: FullMemory | LimitedMemory = stored("inverse")

    def __init__(self, problem: Problem, options: LBFGSBOptions) -> None:
        full = options.maxcor is None and problem.space.n <= _FULL_MEMORY_UP_TO
        memory = FullMemory if full else LimitedMemory
        inverse = memory(problem.space, problem.box is not None, options.maxcor or 10)
        super().__init__(problem, options, inverse, options.wolfe())

    @classmethod
    def default_limits(
        cls, n: int, maxiter: float | None, maxfev: float | None
    ) -> tuple[float, float]:
        # SciPy's limit of 15,000 calls would end a differenced run of any size too early.
        return 15000 if maxiter is None else maxiter, inf if maxfev is None else maxfev

    def follow(self, lead: Lead) -> None:
        if lead.overlooked and self.wolfe.max_trials < _ENOUGH_TRIALS:
            raise Stop(Cause.STALLED, "ABNORMAL: the line search needs more trials. Raise `maxls`.")
        super().follow(lead)

    def fields(self) -> dict[str, Any]:
        operator = InverseHessian if self.space.on_host else DeviceInverseHessian
        return {"hess_inv": operator(self.x, partial(_parts_of, self.inverse, self.measured))}


def _parts_of(inverse: FullMemory | LimitedMemory, measured: Array | None) -> Parts:
    if measured is not None:
        return Parts(*inverse.ring(), measured)
    if isinstance(inverse, FullMemory):
        return Parts(*inverse.ring(), inverse.to_matrix())
    return Parts(*inverse.ring(), None, inverse.diagonal * inverse.gamma, inverse.weights)
