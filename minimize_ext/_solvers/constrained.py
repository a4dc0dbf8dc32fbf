"""What the methods for general constraints share: points on the host, and what is feasible."""

from math import inf, isfinite
from typing import Any

import numpy as np

from .._parts.arrays import Array
from .._parts.constraints import EMPTY, Derivatives, Sample, violation_of
from .._parts.matrices import HostMatrix, entries, in_columns
from .._parts.problem import Problem
from .._parts.state import UNSET, stored
from .._parts.stop import Cause, Stop
from .solver import Options, Solver

# A run that can get no further may end this many times its tolerance away from a constraint.
_LENIENCE = 100.0
# The tolerance is this share of the terms that a constraint sums, whatever their units, but no
# more than an absolute limit that is stricter than SciPy's, and no less than their rounding error.
_RELATIVE, _ABSOLUTE, _ROUNDINGS = 1e-9, 1e-10, 4
# A variable near zero is taken to have this share of the size that `Scales` gives it.
_NEAR_ZERO = 1e-2
# A row of zeros has this size, whose tolerance can still be inverted.
_LEAST_MAGNITUDE = 1e-150
# A value of -inf means unbounded only once f is below minus this power of the largest number.
_PLUNGED = 0.2
_LIMITS = (Cause.ITERATIONS, Cause.EVALUATIONS, Cause.TIME)


class Constrained(Solver):
    """Evaluates points, and keeps the best: the lowest feasible one, or else the least violated."""

    point: np.ndarray = stored("point", EMPTY, on_host=True)
    c: np.ndarray = stored("constraint_values", EMPTY, on_host=True)
    violation: np.ndarray = stored("violation", EMPTY, on_host=True)
    best_point: np.ndarray = stored("best_point", EMPTY, on_host=True)
    best_f: float = stored("best_f", inf)
    best_violation: np.ndarray = stored("best_violation", EMPTY, on_host=True)
    magnitudes: np.ndarray = stored("row_magnitudes", EMPTY, on_host=True)
    rounding: np.ndarray = stored("row_rounding", EMPTY, on_host=True)
    """The size of the terms that each row sums, and its rounding error."""
    strictness: np.ndarray = stored("row_strictness", EMPTY, on_host=True)
    """One over the violation that each row is allowed."""

    def __init__(self, problem: Problem, options: Options, allowed: float | None) -> None:
        """`allowed` is the violation that the user accepts, if they have said."""
        super().__init__(problem, options)
        space = self.space
        if self.spec.dense:
            advice = "Use `trust_constr`, or with bounds alone `lbfgsb`."
            space.require(8 * space.n**2, self.spec.name, advice)
        self.constraints, self.allowed = problem.constraints, allowed
        self.returns_best = self.constraints is None
        self.lenience = _LENIENCE if allowed is None else 1.0
        self.dtype = np.dtype(np.float64 if space.eps < 1e-10 else np.float32)
        self.low, self.high = np.full(space.n, -inf), np.full(space.n, inf)
        """The bounds on the host."""
        if self.box is not None:
            self.low, self.high = (space.to_host(side).astype(float) for side in self.box)
        self.free = self.low < self.high

    def merit(self, f: float, violation: np.ndarray) -> float:
        """What the steps lower, with the present penalties."""
        raise NotImplementedError

    def linearise(self) -> Derivatives | None:
        """The derivatives at `x`, as accurate as the method can take them; None unless finite."""
        raise NotImplementedError

    def differentiate(self, sample: Sample) -> Derivatives | None:
        """For a method with gradients: those at `sample`, or None unless they are finite."""
        return self.derivatives_at(sample, self.objective.gradient(sample.x, sample.f))

    def derivatives_at(self, sample: Sample, g: Array) -> Derivatives | None:
        """The same, where the objective's gradient is known."""
        gradient = self.space.to_host(g).astype(float, copy=False)
        jacobian = self.jacobian_at(sample.point, sample.c)
        jacobian = jacobian if jacobian.dtype == float else jacobian.astype(float)
        if isfinite(jacobian.dot(gradient).sum() + gradient.dot(gradient)):
            return Derivatives(g, gradient, jacobian)
        gradient, jacobian = np.where(self.free, gradient, 0), in_columns(jacobian, self.free)
        finite = np.isfinite(gradient).all() and np.isfinite(entries(jacobian)).all()
        return Derivatives(g, gradient, jacobian) if finite else None

    def jacobian_at(self, point: np.ndarray, c: np.ndarray) -> HostMatrix:
        assert self.constraints is not None
        return self.constraints.jacobian(point, c)

    def differentiate_start(self) -> Derivatives:
        if (derivatives := self.differentiate(self.here())) is None:
            raise Stop(
                Cause.NOT_FINITE,
                "The gradient or a constraint's Jacobian is not finite at the start. "
                "Choose an `x0` where all are finite.",
            )
        return derivatives

    @property
    def precision(self) -> float:
        """The relative rounding error of the coarsest of x, the objective and the constraints."""
        own = self.objective.precision
        return own if self.constraints is None else max(own, self.constraints.precision)

    def sizes(self, point: np.ndarray | None = None) -> np.ndarray:
        """The size of each variable. One that f hardly feels may still matter to a constraint."""
        least = np.minimum(self.space.to_host(self.objective.scales.least), 1.0, dtype=float)
        return np.maximum(abs(self.point if point is None else point), least * _NEAR_ZERO)

    def evaluate_start(self, x0: Array) -> None:
        """Move to `x0`, where f and the constraints must be finite."""
        self.x, point = x0, np.array(self.space.to_host(x0))
        self.objective.scales.begin(x0)
        self.f = self.best_f = self.objective.value(x0)
        c = self.constraints.values(point) if self.constraints else EMPTY
        self.move_to(Sample(x0, point, self.f, c, self.violation_of(c), 0.0))
        self.best_point, self.best_violation = point, self.violation
        self.set_tolerances(np.where(np.isfinite(c), abs(c), 0.0))
        if not isfinite(self.f):
            raise Stop(Cause.NOT_FINITE)
        if not np.isfinite(c).all():
            raise Stop(
                Cause.NOT_FINITE,
                "A constraint is not finite at the start. Choose an `x0` where all are finite.",
            )

    def inside(self, point: np.ndarray) -> np.ndarray:
        """The nearest point that is within the bounds and has the problem's dtype."""
        if self.box is not None:
            point = np.minimum(np.maximum(point, self.low), self.high)
        return point if point.dtype is self.dtype else point.astype(self.dtype)

    def evaluate(self, point: np.ndarray, c: np.ndarray | None = None) -> Sample:
        """Evaluate at the nearest point `inside`. `c` holds the constraints there, if known."""
        point = self.inside(point)
        x = point if self.space.on_host else self.space.asarray(point)
        f = self.objective.value(x)
        if not -inf < f < inf:  # the constraints may well raise outside the domain
            if f < 0 and self.is_feasible(self.violation) and self.f < -(self.space.huge**_PLUNGED):
                raise Stop(Cause.UNBOUNDED)
            return Sample(x, point, f, self.c, self.violation, inf)
        if self.constraints is None:
            return Sample(x, point, f, EMPTY, EMPTY, 0.0)
        c = self.constraints.values(point) if c is None else c
        violation = violation_of(self.constraints, c)
        excess = float(self.strictness.dot(violation))
        # A feasible best gives way only to a lower feasible point, and any other to a nearer one.
        best_excess = float(self.strictness.dot(self.best_violation))
        lower = f < self.best_f and excess <= self.lenience
        better = lower if best_excess <= self.lenience else excess < best_excess
        if better:
            self.best_point, self.best_f, self.best_violation = point, f, violation
        return Sample(x, point, f, c, violation, excess)

    def here(self) -> Sample:
        excess = float(self.strictness.dot(self.violation))
        return Sample(self.x, self.point, self.f, self.c, self.violation, excess)

    def move_to(self, sample: Sample) -> None:
        self.x, self.point, self.f, self.c, self.violation, _ = sample

    def violation_of(self, c: np.ndarray) -> np.ndarray:
        return EMPTY if self.constraints is None else violation_of(self.constraints, c)

    def set_tolerances(self, magnitudes: np.ndarray) -> None:
        """Judge each row from now on by the size of the terms that it sums."""
        self.magnitudes = magnitudes = magnitudes + _LEAST_MAGNITUDE
        self.rounding = magnitudes * (_ROUNDINGS * self.precision)
        wanted = self.allowed
        allowed = np.minimum(magnitudes * _RELATIVE, _ABSOLUTE) if wanted is None else wanted
        self.strictness = 1 / np.maximum(allowed, self.rounding)

    def is_feasible(self, violation: np.ndarray) -> bool:
        return bool((violation * self.strictness <= self.lenience).all())

    def is_strictly_feasible(self, violation: np.ndarray) -> bool:
        return bool((violation * self.strictness <= 1).all())

    def finish(self, stop: Stop) -> Stop:
        at_iterate = self.returns_best or stop.cause in (Cause.CONVERGED, Cause.CALLBACK)
        if at_iterate or not self.best_point.size:
            return stop
        if not np.array_equal(self.best_point, self.point):
            self.x, self.f, self.g = self.space.asarray(self.best_point), self.best_f, UNSET
        self.violation = self.best_violation
        if stop.cause is Cause.INFEASIBLE and self.constraints is not None:
            worst = int((self.violation / self.magnitudes).argmax())
            name, by = self.constraints.name_of(worst), self.violation[worst]
            return Stop(stop.cause, f"{stop.message} The worst is {name}, violated by {by:.3g}.")
        if stop.cause in _LIMITS and not self.is_feasible(self.violation):
            usual = self.spec.messages.get(stop.cause, stop.message)
            return Stop(stop.cause, f"{usual} No feasible point has been found so far.")
        return stop

    def fields(self) -> dict[str, Any]:
        return {"maxcv": float(self.violation.max(initial=0.0))}
