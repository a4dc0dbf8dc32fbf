"""Nonlinear conjugate gradients."""

from math import inf

from .._parts.arrays.linear import blas_of
from .._parts.lines.line_search import Wolfe
from .._parts.problem import Problem
from .._parts.report import Lead
from .._parts.secants.conjugate_directions import ConjugateDirections
from .._parts.state import UNSET, stored
from .quasi_newton import QuasiNewton
from .solver import NO_DESCENT, PRECISION_LOSS, Pace, SearchOptions, Spec, headed


class CG(QuasiNewton):
    r"""Nonlinear conjugate gradients, with guaranteed descent and the least memory.

    As in Shanno's method, the direction is :math:`-Hg` for a positive definite :math:`H` made by
    BFGS updates with the last two steps, so it goes downhill however loose the line search. Where
    f is close to a quadratic, each step :math:`s`, with change of gradient :math:`y`, is first made
    conjugate to the one before: :math:`s \leftarrow s - p \, s^T q / p^T q` and
    :math:`y \leftarrow y - q \, p^T y / p^T q`. Most iterations take one call of `fun`. A diagonal
    preconditioner is learnt on the way, and is used if the variables' scales differ.

    Parameters
    ----------
    gtol : float, optional
        Stop when the gradient's norm is at most this. The default test is free of units.
    norm : float
        The order of that norm.
    c1, c2 : float, optional
        The constants of the Wolfe conditions, 1e-4 and 0.9 by default.

    References
    ----------
    Shanno (1978), Conjugate gradient methods with inexact searches.
    Vlček and Lukšan (2012), A conjugate directions approach to improve the limited-memory BFGS
    method.
    """

    spec = Spec("cg", "CG", headings=headed(PRECISION_LOSS, *NO_DESCENT))
    options_type = SearchOptions
    pace = Pace(checkup=500)
    inverse: ConjugateDirections = stored("inverse")

    def __init__(self, problem: Problem, options: SearchOptions) -> None:
        wolfe = Wolfe().with_options(options.c1, options.c2)
        super().__init__(problem, options, ConjugateDirections(problem.space), wolfe)
        self._waits = blas_of(self.space) is None or options.gtol is not None
        """Whether scalars have to be fetched. With BLAS they are Python's own already."""

    def aim(self, share: float = 1.0) -> None:
        inverse = self.inverse
        self.target = self._spare = UNSET  # freed before the next are made
        products = inverse.products(self.g)
        if self._waits:
            products = self.fetch(*products)
        slope, (self.target, self._spare) = inverse.aim(self.x, self.g, products)  # type: ignore[arg-type]
        self.slope, self.uncut_slope, self.direction = slope, slope, inverse.direction

    def pause(self) -> None:
        self._spare = UNSET

    def follow(self, lead: Lead) -> None:
        """The model learns only from its own steps. Its scaling is kept unless those failed."""
        self.x, self.f, self.g, self.last_gain = lead.x, lead.f, lead.g, inf
        if lead.overlooked and not self.reshape_model(lead):
            self.begin_model()
        self.aim()
