"""What is known at one point of a least-squares problem."""

from dataclasses import dataclass
from typing import Any, Protocol

from ..arrays import Array
from ..arrays.floats import Each, PerProblemOps
from ..problem import Objective
from ..state import UNSET
from .losses import Loss, Terms
from .wide_differences import WideDifferences

# Terms that seem larger than this beside the residuals are likely an origin, such as a date.
_MOST_CANCELLATION = 1e4


def size_of_terms(each: PerProblemOps, residual: Each, terms: Each, largest: Each) -> Each:
    """Small residuals are differences of large terms, and have the rounding error of those."""
    return each.maximum(residual, each.minimum(terms, _MOST_CANCELLATION * largest))


@dataclass(slots=True)
class FitPoint:
    x: Array
    f: float
    r: Array
    """The residuals."""
    terms: Terms | None
    """Their `Terms` under a robust loss, or None."""
    jacobian: Any = None
    g: Array = UNSET
    entries: Array | None = None
    """Those of the Jacobian, if it comes from differences with a pattern."""

    @property
    def pull(self) -> Array:
        """The slope of f with respect to each residual."""
        return self.r if self.terms is None else self.r * self.terms.weight


class Residuals(Objective, Protocol):
    """An objective whose value is the summed loss of the residuals, which it also hands out."""

    best_r: Array
    wide: WideDifferences

    def use_loss(self, loss: Loss | None, scale: float) -> None: ...

    def evaluate(self, x: Array, base: FitPoint | None = None) -> tuple[FitPoint, float]:
        """The residuals at `x`, and how much lower f is there than at `base`."""

    def residuals(self, x: Array) -> Array:
        """Those at a point that is not offered as the best seen."""

    def differentiate(self, point: FitPoint) -> None:
        """Give `point` its Jacobian and gradient."""

    def gradient_at(self, point: FitPoint) -> Array:
        """The gradient from a new Jacobian, at a point whose residuals are known."""

    def jacobian_from(self, entries: Array | None) -> Any:
        """The Jacobian that had these `FitPoint.entries`, or None if it must be asked for again."""

    def check_pattern(self, point: FitPoint) -> None:
        """Stop the run if the residuals depend on a variable that the user's pattern leaves out."""

    def take_latest(self) -> FitPoint:
        """The point behind the last value or gradient."""

    def note_terms(self, length: float) -> None:
        """The terms that make up all the residuals have this length."""

    def noise(self, f: float, length: float | None = None) -> float:
        """The noise in f, for terms of this `length` or of the last that was noted."""
