"""The quadratic model that a Newton method has at its present point."""

from math import inf, sqrt

from ..arrays import Array, Scalar, Space
from ..arrays.linear import blas_of, inner, norm
from ..box import free_variables, limits_of, project, unblocked
from ..lines.first_step import first_rate
from ..problem import Problem
from ..report import Model
from ..state import Stateful, stored
from ..stop import Cause, Stop
from ..subproblems.step import Step, newton_step
from .curvature import Curvature, Matrix

# The range of an iterative solve's tolerance, and the least that a long run takes it down to.
_LOOSE, _TIGHT, _TIGHTEST = 0.5, 1e-4, 1e-6
# A run that outlasts this many iterations is ill-conditioned, and repays closer inner solves.
_LONG_RUN = 20
# The Hessian is trusted while steps gain what it promises, to within this share.
_AS_PROMISED = 0.3
# A step that is over this share of x while it gains next to nothing may be led by rounding alone.
_LONG_STEP, _SLIGHT_GAIN = 1e-2, 1e-9
# The gradient may be off by so many roundings of the terms in H x.
GRADIENT_ROUNDINGS = 16
# A slope is real if over this share of a step, f falls as it says to within the second share.
_FIRST_PART, _BORNE_OUT = 1e-3, 0.02


def steepest_slope(
    op: Space, x: Array, g: Array, lower: Array | None, upper: Array | None
) -> tuple[Scalar]:
    return (op.max_abs(unblocked(op, x, g, lower, upper)),)


class LocalModel(Stateful):
    slope: float = stored("slope", 0.0)
    start_slope: float = stored("start_slope", 0.0)
    """The largest entry of the gradient that no bound blocks, now and at the start."""
    steps: int = stored("steps", 0)
    gained: float = stored("gained", 0.0)
    """What all the steps together have gained."""
    trusted: bool = stored("trusted", False)
    """Whether the last step went to the model's minimum, and gained what that promised."""

    def __init__(self, problem: Problem, dense: bool) -> None:
        """A `dense` method factorises a Hessian of any size."""
        self.dense = dense
        assert problem.hessian is not None
        self.problem, self.space, self.hessian = problem, problem.space, problem.hessian
        self.limits, self.blas = limits_of(problem.box), blas_of(self.space)
        self._steepest_slope = self.space.compile(steepest_slope)
        self._g: Array | None = None
        self._curvature: Curvature | None = None

    def at(self, x: Array, g: Array) -> Curvature:
        """The Hessian, which is evaluated once for each gradient."""
        if self._g is not g or self._curvature is None:
            self._g = self._curvature = None  # frees one Hessian before the next is made
            self._g, self._curvature = g, self.hessian.after(self.steps).at(x, g)
        return self._curvature

    def known_at(self, g: Array) -> Curvature | None:
        return self._curvature if self._g is g else None

    def steepest(self, x: Array, g: Array) -> Scalar:
        if self.blas and self.limits[0] is None:
            return abs(g.item(self.blas.iamax(g)))  # type: ignore[attr-defined]
        return self._steepest_slope(x, g, *self.limits)[0]

    def set_out(self, slope: float) -> None:
        self.slope, self.start_slope, self.trusted = slope, max(self.start_slope, slope), False

    def arrive(self, slope: float, step: Step, gain: float) -> float:
        """Take in a step that gained `gain`, and estimate the gain that is left."""
        ratio, self.slope = slope / self.slope, slope
        self.steps, self.gained = self.steps + 1, self.gained + gain
        self.trusted = step.interior and abs(gain - step.gain) <= _AS_PROMISED * step.gain
        return gain * ratio * ratio if step.interior and ratio < 1.0 else gain

    def learn_scales(self, x: Array, f: float, y: Array, sy: float) -> None:
        """Differences of the gradient need each variable's scale, which a secant pair bounds."""
        objective = self.problem.objective
        if sy > 0 and not (self.hessian.exact or objective.differenced):
            objective.scales.learn(x, y / sy * y, abs(f) + self.gained)

    def first_radius(self, x: Array, f: float, g: Array) -> float:
        """A length for the first step, in the units of the problem."""
        rate, _ = first_rate(self.space, x, f, g, *self.limits)
        return rate * norm(self.space, unblocked(self.space, x, g, *self.limits))

    def inner_tolerance(self) -> float:
        """The share of the gradient that an iterative solve may leave in its residual.

        It falls with the gradient, for superlinear convergence (Dembo and Steihaug 1983).
        """
        tolerance = sqrt(self.slope / (self.start_slope or inf))
        tolerance = _TIGHT if tolerance < _TIGHT else tolerance if tolerance < _LOOSE else _LOOSE
        if self.steps > _LONG_RUN:
            tolerance *= (_LONG_RUN / self.steps) ** 2
        return tolerance if tolerance > _TIGHTEST else _TIGHTEST

    def newton(self, x: Array, g: Array) -> Model | None:
        """Newton's step, if the user's Hessian is trusted and is cheap to factorise."""
        if not (self.trusted and self.hessian.exact):
            return None
        space, curvature = self.space, self.at(x, g)
        if not (isinstance(curvature, Matrix) and (curvature.small or self.dense)):
            return None
        if (free := free_variables(space, x, g, self.problem.box)) is not None:
            curvature, g = curvature.restricted(free), space.keep(g, free)
        step = newton_step(space, curvature.inverse(), g)
        return None if step is None else Model(step.vector, step.gain, curvature.diagonal())

    def follows_rounding(self, x: Array, f: float, g: Array, step: Step) -> bool:
        """Whether `step` is a long one along a valley of minima, with only rounding to lead it."""
        space, slight = self.space, step.gain <= _SLIGHT_GAIN * (self.gained + abs(f))
        if not slight and step.interior and self.trusted:
            return False
        if step.length < (_LONG_STEP if slight else 1 / _LONG_STEP) * norm(space, x):
            return False
        rounding = inner(space, abs(step.vector), self.at(x, g).magnitudes(x)) * space.eps
        # That is a bound for the worst case. A slope that the values of f bear out is real.
        is_doubtful = abs(inner(space, g, step.vector)) < GRADIENT_ROUNDINGS * rounding < inf
        return is_doubtful and not self._bears_out(x, f, g, step)

    def _bears_out(self, x: Array, f: float, g: Array, step: Step) -> bool:
        """Whether f falls as its gradient says, over the first part of `step`."""
        space, objective = self.space, self.problem.objective
        near = project(space, x + step.vector * _FIRST_PART, *self.limits)
        expected = -inner(space, g, near - x)
        if not expected > objective.noise(f):
            return False
        return abs(f - objective.value(near) - expected) < _BORNE_OUT * expected

    def explain(self, stop: Stop) -> Stop:
        if stop.cause in (Cause.STALLED, Cause.ITERATIONS) and self._curvature is not None:
            space, diagonal = self.space, self._curvature.diagonal()
            if diagonal is not None and not space.floats(space.max_abs(diagonal))[0] < inf:
                return Stop(stop.cause, f"{stop.message} The Hessian is not finite: check `hess`.")
        return stop
