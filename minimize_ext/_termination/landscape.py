"""The function as the verification sees it."""

from typing import Protocol

from .._parts.arrays import Array, Space
from .._parts.arrays.floats import Each
from .._parts.box import limits_of
from .._parts.measure.differences import Differences
from .._parts.measure.scales import Scales
from .._parts.problem import Problem
from .._solvers.solver import Spec


class Landscape(Protocol):
    """One problem or a batch. Only the `wanted` problems are evaluated."""

    lower: Array | None
    upper: Array | None
    exact: bool
    """Whether the gradient is the user's."""

    @property
    def op(self) -> Space: ...

    @property
    def scales(self) -> Scales: ...

    @property
    def differences(self) -> Differences | None:
        """Where gradients come from, if they are differences of f."""

    @property
    def precision(self) -> float: ...

    def value(self, x: Array, wanted: Each, /) -> Each: ...

    def value_and_gradient(self, x: Array, wanted: Each, /) -> tuple[Each, Array]:
        """The gradient is valid only until the next call."""

    def sweep(self, x: Array, moved: Array, wanted: Array | None, /) -> Array:
        """See `Sweep`."""

    def refine(self, wanted: Each, /) -> Each:
        """Make differences more accurate from here on, and say where that was still possible."""


class OneProblem:
    """Implements `Landscape`. The verification never asks for a point that is not `wanted`."""

    def __init__(self, problem: Problem, spec: Spec) -> None:
        self.objective = objective = problem.objective
        self.op, self.scales, self.precision = problem.space, objective.scales, objective.precision
        self.lower, self.upper = limits_of(problem.box)
        self.has_gradient = spec.gradient
        self.exact = spec.gradient and not objective.differenced
        self.differences = objective.differences if spec.gradient and not spec.residuals else None
        self.sweep = objective.sweep_values if self.differences is None else objective.sweep

    def value(self, x: Array, wanted: Each) -> float:
        return self.objective.value(x)

    def value_and_gradient(self, x: Array, wanted: Each) -> tuple[float, Array]:
        objective = self.objective
        f, g = objective.borrow(x, None)
        (f,) = self.op.floats(f)
        if f < objective.best_f and self.op.n <= 10_000:  # a probe is not worth a long vector
            objective.remember(x, f, self.op.copy(g))
        return f, g

    def refine(self, wanted: Each) -> bool:
        differences = self.objective.differences
        return self.has_gradient and differences is not None and differences.refine(wanted)
