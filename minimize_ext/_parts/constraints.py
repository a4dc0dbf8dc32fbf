"""What a constrained solver is given besides the objective, and what it tells its termination."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from .arrays import Array
from .hessians.curvature import Curvature
from .matrices import HostMatrix
from .report import Lead, Report

EMPTY = np.empty(0)
"""The rows of a problem without constraints, and any vector on the host that is not yet set."""


class Patterned(NamedTuple):
    rows: slice
    pattern: HostMatrix
    values: Callable[[np.ndarray], np.ndarray]


class Constraints(Protocol):
    """All the constraints as rows of lower <= c(x) <= upper. Every array is on the host.

    A point has the problem's dtype and lies inside the bounds. Any call may raise `Stop`.
    """

    lower: np.ndarray
    upper: np.ndarray
    """The limits, known from the first call of `values` on. Equal limits make an equality."""
    differenced: bool
    """Whether any Jacobian comes from finite differences."""
    precision: float
    """The relative rounding error of the coarsest of the user's functions."""

    hess_scheme: bool
    """Whether the user has asked for any constraint's Hessian by differences."""
    keeps_feasible: bool
    """Whether any constraint has `keep_feasible`."""
    sparse: bool
    """Whether any Jacobian has come as a sparse matrix."""
    rows: list[slice]
    """Those of each of the user's constraints."""
    calls: list[list[int]]
    """For each, the calls of its `fun`, `jac` and `hess`."""

    def values(self, x: np.ndarray) -> np.ndarray:
        """c(x), as a new vector."""

    def jacobian(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A row for each of the `values` at `x`. The caller must not change it."""

    def matrix(self, x: np.ndarray, values: np.ndarray) -> HostMatrix:
        """The same, but sparse if any constraint's is."""

    def hessians(self, x: np.ndarray, y: np.ndarray) -> list[HostMatrix | Curvature]:
        """The terms of the Hessian of y'c that the user has given."""

    def lack_hessian(self) -> np.ndarray:
        """A mask of the rows that may curve, and are in none of those terms."""

    def lacking_gradient(
        self, x: np.ndarray, c: np.ndarray, y: np.ndarray, moved: np.ndarray
    ) -> np.ndarray:
        """The gradient of y'c over those rows alone. `c` are the values at some point nearby.

        Without a `jac`, it is from plain differences with each variable in turn `moved`.
        """

    def kept_feasible(self) -> np.ndarray:
        """A mask of the inequalities with `keep_feasible`."""

    def name_of(self, row: int) -> str: ...

    def refine(self, x: np.ndarray, stalled: bool) -> bool:
        """Make differenced Jacobians more accurate from here on, if that is still possible."""

    def given_jacobians(self) -> dict[str, slice]:
        """The name and the rows of each constraint whose `jac` is the user's."""

    def patterns(self) -> dict[str, Patterned]:
        """Each constraint that is differenced by its `finite_diff_jac_sparsity`, by name."""

    def one_sided(self, multipliers: np.ndarray) -> np.ndarray:
        """SciPy's multipliers from those of the rows: equalities, then one for each finite side."""


def violation_of(constraints: Constraints, c: np.ndarray) -> np.ndarray:
    """How far each row is outside its limits; NaN for a value that is not finite."""
    return abs(np.minimum(np.maximum(c, constraints.lower), constraints.upper) - c)


class Sample(NamedTuple):
    """A point with everything evaluated there."""

    x: Array
    point: np.ndarray
    """`x` on the host."""
    f: float
    c: np.ndarray
    violation: np.ndarray
    """How far each row of `c` is outside its limits."""
    excess: float
    """The violations as multiples of their tolerances, summed; not finite if `f` or `c` is not."""


class Derivatives(NamedTuple):
    g: Array
    gradient: np.ndarray
    """`g` on the host."""
    jacobian: HostMatrix
    """Dense, unless the method is one for sparse problems."""


@dataclass(slots=True)
class ConstrainedReport(Report):
    """`gain` and `curvature` are the Lagrangian's, and `left` is the merit function's."""

    drop: float = 0.0
    """How far the Lagrangian fell."""
    secant: tuple[np.ndarray, np.ndarray] | None = None
    """The step, and the change of the Lagrangian's gradient, if that shows real curvature."""


@dataclass(slots=True, kw_only=True)
class ConstrainedLead(Lead):
    sample: Sample
    derivatives: Derivatives | None
    """None for a method without them."""
    multipliers: np.ndarray
    restored: bool = False
    """Whether the run had strayed from the constraints, and this point is back on them."""
