"""BFGS."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.box import Box, limits_of
from .._parts.lines.first_step import first_rate
from .._parts.lines.line_search import Wolfe
from .._parts.problem import Problem
from .._parts.secants.dense_inverse import InverseWithPairs
from .._parts.secants.hindsight import with_hindsight
from .._parts.state import stored
from .._parts.tolerances import StepTolerance, Tolerances, relative_step
from .quasi_newton import ACCURATE_UP_TO, WithInverse
from .solver import NO_DESCENT, PRECISION_LOSS, SearchOptions, Spec, headed

_WOLFE = Wolfe(c2=0.8)
# With up to this many variables, the steps of any run go in every direction. With up to the
# second, those of a short run do.
_SURE_UP_TO, _EXPLORED_UP_TO = 6, 10
# H is suspect if most variances are this many times what its last steps alone make them.
_INFLATED = 2.0
# H explains a step if it predicts it from the change of the gradient to within this share.
_EXPLAINED = 0.01


@dataclass(slots=True, kw_only=True)
class BFGSOptions(SearchOptions):
    xrtol: float = 0.0
    hess_inv0: Any = None

    def __post_init__(self) -> None:
        SearchOptions.__post_init__(self)
        self.xrtol = checks.tolerance("xrtol", self.xrtol)

    def tolerances(self) -> Tolerances:
        given = SearchOptions.tolerances(self)
        if not self.xrtol:
            return given
        return replace(
            given, steps=(StepTolerance("xrtol", self.xrtol, relative_step(self.xrtol)),)
        )

    def wolfe(self) -> Wolfe:
        return _WOLFE.with_options(self.c1, self.c2)

    def first_inverse(self, space: Space, box: Box | None = None) -> Array | None:
        if self.hess_inv0 is None:
            return None
        xp, n = space.xp, space.n
        matrix = checks.array("hess_inv0", self.hess_inv0, space)
        if tuple(matrix.shape) != (n, n):
            raise ValueError(f"'hess_inv0' must have shape {(n, n)}, not {tuple(matrix.shape)}.")
        matrix = (matrix + matrix.T) / 2
        if box is not None:  # an earlier result may have zeros for a fixed variable
            empty = (box.lower == box.upper) & (space.diagonal(matrix) == 0)
            matrix = matrix + space.eye(n) * xp.astype(empty, space.dtype)
        if not (xp.all(xp.isfinite(matrix)) and xp.linalg.eigvalsh(matrix)[0] > 0):
            raise ValueError("'hess_inv0' matrix isn't positive definite.")
        return matrix


class BFGS(WithInverse):
    r"""The BFGS quasi-Newton method, with a full inverse Hessian.

    Each iteration searches along :math:`-Hg`, then sets
    :math:`H \leftarrow (I - \rho s y^T) H (I - \rho y s^T) + \rho s s^T` with
    :math:`\rho = 1 / s^T y`, in O(n²) time. Where :math:`H` proves too small, it is scaled up
    first, or takes the symmetric rank-one update instead. Beyond a few thousand variables, use
    `lbfgsb`.

    Parameters
    ----------
    gtol : float, optional
        Stop when the gradient's norm is at most this. The default test is free of units.
    norm : float
        The order of that norm.
    xrtol : float
        Stop when a step is shorter than ``xrtol * (xrtol + norm(x))``.
    c1, c2 : float, optional
        The constants of the Wolfe conditions, 1e-4 and 0.8 by default.
    hess_inv0 : array, optional
        A positive definite inverse Hessian to start from.

    References
    ----------
    Nocedal and Wright, Numerical Optimization, 2nd edition, section 6.1.
    """

    spec = Spec(
        "bfgs", "BFGS", bounds=True, dense=True, headings=headed(PRECISION_LOSS, *NO_DESCENT)
    )
    options_type = BFGSOptions
    inverse: InverseWithPairs = stored("inverse")

    def __init__(self, problem: Problem, options: BFGSOptions) -> None:
        space = problem.space
        initial = options.first_inverse(space, problem.box)
        memory = 2 * space.n if initial is None and _SURE_UP_TO < space.n <= ACCURATE_UP_TO else 0
        inverse = InverseWithPairs(space, problem.box is not None, memory, initial)
        super().__init__(problem, options, inverse, options.wolfe())

    def start(self, x0: Array) -> None:
        self.evaluate_start(x0)
        if self.inverse.fresh:
            self.begin_model()
        else:  # `hess_inv0`
            self.inverse.gamma, _ = first_rate(self.space, x0, self.f, self.g, *limits_of(self.box))
        self.aim()

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        if not (self.inverse.fresh or self.inverse.recent):
            self.inverse.memory = 0  # the first release kept no pairs, and later ones are too few

    def is_unexplored(self) -> bool:
        """A long run may have enlarged H far too much, in directions that it did not explore."""
        inverse, space = self.inverse, self.space
        if super().is_unexplored():
            return True
        if inverse.fresh or not 0 < inverse.memory == len(inverse.recent):
            return False
        own, replayed = map(space.diagonal, (inverse.to_matrix(), self._replayed()))
        inflated = own > _INFLATED * replayed
        return space.floats(space.xp.mean(space.xp.astype(inflated, space.dtype)))[0] > 0.5

    def fields(self) -> dict[str, Any]:
        inverse, matrix = self.inverse, self.measured
        short = not inverse.fresh and 0 < len(inverse.recent) < inverse.memory
        if matrix is None and short and self.space.n > _EXPLORED_UP_TO and not self._is_exact():
            matrix = self._replayed()
        return {"hess_inv": inverse.to_matrix() if matrix is None else matrix}

    def _is_exact(self) -> bool:
        """Whether H still explains its last n steps, as the inverse Hessian of a quadratic does."""
        space, matrix = self.space, self.inverse.to_matrix()
        if len(self.inverse.recent) < space.n:
            return False
        steps, changes = (rows[-space.n :, :] for rows in self.inverse.ring()[:2])
        misses, weights = space.matmul(changes, matrix) - steps, 1 / space.diagonal(matrix)
        squares = space.matmul(misses * misses, weights) / space.matmul(steps * steps, weights)
        return space.floats(space.max_abs(squares))[0] < _EXPLAINED**2

    def _replayed(self) -> Array:
        steps, changes, _ = self.inverse.ring()
        return with_hindsight(self.space, steps, changes, self.inverse.diagonal)
