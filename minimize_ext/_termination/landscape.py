"""A single problem as the verification sees it."""

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.box import limits_of
from .._parts.problem import Problem
from .._solvers.solver import Spec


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
