"""Truncated Newton."""

from collections.abc import Callable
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
from .._parts.subproblems.step import Step
from .._parts.tolerances import Tolerances, tolerances
from .newton_search import NewtonSearch
from .solver import NO_DESCENT, PRECISION_LOSS, Options, Spec, headed


def mean_step(space: Space, x_before: Array, f_before: float, x: Array, f: float) -> Scalar:
    return space.xp.mean(abs(x - x_before))


@dataclass(slots=True, kw_only=True)
class NewtonCGOptions(Options):
    xtol: float | None = None
    gtol: float | None = None
    c1: float | None = None
    c2: float | None = None
    preconditioner: Any = None

    def tolerances(self) -> Tolerances:
        xtol, gtol = checks.tolerance("xtol", self.xtol), checks.tolerance("gtol", self.gtol)
        return tolerances(gtol, inf, ("xtol", xtol, mean_step))


class NewtonCG(NewtonSearch):
    """Truncated Newton: for many variables, when products with the Hessian are at hand.

    Each iteration solves :math:`Hs = -g` by conjugate gradients, more accurately as the gradient
    falls, and searches along :math:`s`. It needs O(n) memory. A Hessian matrix is preconditioned
    by its diagonal, or factorised if it is positive definite and has at most 100 rows.

    Parameters
    ----------
    xtol : float, optional
        Stop when the mean size of a step's entries is at most this.
    gtol : float, optional
        Stop when no component of the projected gradient exceeds this. Without `xtol` and `gtol`,
        the test is free of units.
    c1, c2 : float, optional
        The constants of the Wolfe conditions.
    preconditioner : callable, matrix or LinearOperator, optional
        A positive definite approximation to the inverse Hessian. A function is called as
        ``preconditioner(x, v, *args)``, like `hessp`.

    References
    ----------
    Nocedal and Wright, Numerical Optimization, 2nd edition, section 7.1.
    """

    spec = Spec(
        "newton_cg",
        "Newton-CG",
        hessian="products",
        bounds=True,
        tol=("xtol",),
        headings=headed("Warning:", Cause.ITERATIONS, PRECISION_LOSS[:-1])
        | headed(f"Warning: {PRECISION_LOSS}", *NO_DESCENT),
    )
    options_type = NewtonCGOptions

    def __init__(self, problem: Problem, options: NewtonCGOptions) -> None:
        super().__init__(problem, options, Wolfe().with_options(options.c1, options.c2))
        given = options.preconditioner
        self.preconditioner = None if given is None else _as_function(given, self.space.n)

    def propose(self, curvature: Curvature, g: Array, free: Array | None) -> Step:
        if (inverse := self.preconditioner) is None:
            step = self.factorised_newton(curvature, g, free)
            return step or self.truncated_newton(curvature, g, free, jacobi(curvature))
        space, x, args = self.space, self.x, self.objective.args
        apply = self.local.hessian.guarded(
            lambda v: inverse(space.copy(x), v, *args), "`preconditioner`"
        )
        masked = apply if free is None else lambda r: space.keep(apply(r), free)
        return self.truncated_newton(curvature, g, free, masked)


def _as_function(preconditioner: Any, n: int) -> Callable[..., Any]:
    if tuple(getattr(preconditioner, "shape", ())) == (n, n):
        return lambda x, v, *args: preconditioner @ v
    if callable(preconditioner) and not hasattr(preconditioner, "shape"):
        return preconditioner
    raise ValueError(
        f"`preconditioner` must be a function of x and a vector, or a matrix or `LinearOperator` "
        f"of shape {(n, n)}."
    )
