"""The iteration that BFGS, L-BFGS-B and CG share, over a model of the inverse Hessian."""

from contextlib import suppress
from dataclasses import replace
from math import inf

from .._parts.arrays import Array, Scalar
from .._parts.arrays.linear import compile_linear
from .._parts.lines.first_step import REACH, first_rate
from .._parts.lines.line_search import Wolfe
from .._parts.lines.projected_step import bounded_step, full_step, split_variables
from .._parts.lines.ray import Point, Ray
from .._parts.problem import Problem
from .._parts.report import PAIRS_UP_TO, STALLED, Lead, Report
from .._parts.secants.secant import InverseModel, SecantModel, stretch_of
from .._parts.state import UNSET, stored
from .._parts.stop import Cause, Stop
from .solver import Options, Solver

# Limiting the first trial to this multiple of the last gain saves 2% of the calls on CUTEst.
_MOST_GROWTH = 30.0
# A step that the bounds rob of more than this share of its slope is shortened until it misses them.
_MOST_CLIPPED, _SHORTEST_SHARE = 0.5, 1e-6
# Variables on their way to a bound only creep if they make up no more than this share of s'y.
_CREEPING = 0.01
# f shows the shape of a step only if it falls by this many times its noise.
_RESOLVED = 1e3
# A stretch beyond this is a guess. Among many variables, some one is always about to change sign.
_BOLD, _SIGNS_KEPT_UP_TO = 1.5, 8
# `hess_inv` is to give standard errors for up to this many variables.
ACCURATE_UP_TO = 64
# Steps have not explored every direction if they changed f, or x, by less than these shares.
_SLIGHT_FALL, _SLIGHT_MOVE = 1e-6, 1e-3


class QuasiNewton(Solver):
    """Search along -H g, then update H so that it explains how the gradient changed."""

    inverse: SecantModel = stored("inverse")
    direction: Array = stored("direction")
    target: Array = stored("target")
    """Where the whole step leads. With bounds, x + direction could miss them by a rounding."""
    slope: float = stored("slope", 0.0)
    uncut_slope: float = stored("uncut_slope", 0.0)
    """The gradient times the direction, after and before the bounds cut that."""
    last_gain: float = stored("last_gain", inf)

    def __init__(
        self, problem: Problem, options: Options, inverse: SecantModel, wolfe: Wolfe
    ) -> None:
        super().__init__(problem, options)
        self.inverse, self.wolfe, self.ray = inverse, wolfe, Ray(problem)
        self._spare: Array = UNSET
        if self.box is None:
            self._full_step = compile_linear(self.space, full_step)
        else:
            self._full_step = self.space.compile(bounded_step)
            self._split_variables = self.space.compile(split_variables)

    def start(self, x0: Array) -> None:
        self.evaluate_start(x0)
        self.begin_model()
        self.aim()

    def begin_model(self) -> None:
        """A multiple of the identity, or of the squared sizes that differences have measured."""
        space, g, box = self.space, self.g, self.box
        shape = self.objective.measured_shape()
        if shape is None:
            self.reset_model(first_rate(space, self.x, self.f, g, self.lower, self.upper)[0])
            return
        limits = (None, None) if box is None else (box.lower / shape, box.upper / shape)
        rate, _ = first_rate(space, self.x / shape, self.f, g * shape, *limits)
        # Over each variable's size, its curvature changes f by about |f|.
        (longest,) = space.floats(space.max_abs(self.objective.scales.least))
        newton = longest * longest / abs(self.f) if self.f else inf
        self.reset_model(min(rate, newton) or rate, shape * shape)

    def reset_model(self, gamma: float, shape: Array | None = None) -> None:
        self.inverse.reset(gamma, shape)

    def aim(self, share: float = 1.0) -> None:
        """Prepare the next step, or a `share` of it."""
        x, g = self.x, self.g
        # A method with any other model has its own `aim`.
        inverse: InverseModel = self.inverse  # type: ignore[assignment]
        self.direction = self.target = self._spare = UNSET  # freed before the next are made
        if self.box is None:
            self.direction = d = inverse.descent(g)
            self.target, self._spare, slope = self._full_step(x, g, d)
            if type(slope) is not float or self.tolerances.gtol is not None:
                (slope,) = self.fetch(slope)
            self.slope = self.uncut_slope = slope
            return
        slopes: list[Scalar]
        cautious, free, d = self._split_variables(x, g, inverse.gamma, inverse.diagonal, *self.box)
        self.direction = d = inverse.descent(d if share == 1 else d * share)
        self.target, self._spare, *slopes = self._full_step(
            x, g, d, cautious, free, *self.box, None
        )
        self.slope, self.uncut_slope = self.fetch(*slopes)

    def step(self) -> Report:
        if self.direction is None:
            self.aim()
        share = 1.0
        while self.slope > _MOST_CLIPPED * self.uncut_slope < 0 and share > _SHORTEST_SHARE:
            share /= 4
            self.aim(share)
        x, f, g, slope, wolfe = self.x, self.f, self.g, self.slope, self.wolfe
        if not -inf < slope < 0.0:
            return STALLED
        objective = self.objective
        if objective.differenced:
            if -slope < 1e-3 * objective.noise(f):  # then the slope is itself noise
                return STALLED
            wolfe = objective.patience_for(wolfe, slope, f)
        # A step that promises far more than the last one gained tends to overshoot.
        t, ready = _MOST_GROWTH * self.last_gain / -slope, None
        if not 0.0 < t < 1.0:
            t, ready = 1.0, [self.target, self._spare]
        self._spare = UNSET
        point = self.ray.search(x, f, g, self.direction, slope, wolfe, t, ready)
        if point is None:
            return STALLED
        before, after = point.slope_before, point.slope_after
        self.learn(point)
        if self.space.n > PAIRS_UP_TO:
            g = UNSET  # frees a vector
        self.aim()
        slope = self.slope if self.slope < self.uncut_slope else self.uncut_slope
        gain = -0.5 * (before + after)
        return Report(True, False, x, f, g, gain, abs(0.5 * slope), after - before, point.sound)

    def learn(self, point: Point) -> None:
        """Update the model from the step to `point`, and move there."""
        before, after, drop = point.slope_before, point.slope_after, self.f - point.f
        sy = after - before
        resolved = drop > _RESOLVED * self.objective.noise(self.f) and before < 0.0
        if sy > -1e-8 * before and sy > self.space.tiny:
            stretch = stretch_of(drop, before, after) if resolved else 1.0
            if stretch > _BOLD and after < 0 and self.space.n <= _SIGNS_KEPT_UP_TO:
                stretch = self._keeping_signs(point, -after / sy, stretch)
            end = point
            if self.box is not None and point.length < 1.0:
                end, sy = self._in_free_variables(point, sy)
            self.inverse.update(self.x, self.g, end, sy, stretch)
        elif point.length > 1.0:
            self.inverse.enlarge(point.length)
        self.last_gain = drop if resolved else inf
        self.x, self.f, self.g = point.x, point.f, point.g

    def _in_free_variables(self, point: Point, sy: float) -> tuple[Point, float]:
        """`point` and s'y, less the change in slope of variables that only crept to their bounds.

        A model that learnt from those would overshoot in the free ones. Every step would be cut,
        and so they would never arrive.
        """
        space, x, g, inverse = self.space, self.x, self.g, self.inverse
        limits = self.lower, self.upper
        _, free, _ = self._split_variables(x, g, inverse.gamma, inverse.diagonal, *limits)
        g_free = space.where(free, point.g, g)
        (sy_free,) = space.floats(space.dot(point.x - x, g_free - g))
        crept = abs(sy - sy_free) <= _CREEPING * sy
        return (replace(point, g=g_free), sy_free) if crept else (point, sy)

    def _keeping_signs(self, point: Point, onward: float, stretch: float) -> float:
        """`stretch`, cut if only it would take a variable across zero, where domains tend to end.

        Without it, the next step would be about `onward` times the one to `point`.
        """
        space = self.space
        approach = space.maximum((self.x - point.x) / point.x * onward, 0.0)
        (share,) = space.floats(space.max_abs(space.where(approach < 1, approach, 0.0)))
        return max(REACH / share, 1.0) if share * stretch > REACH else stretch

    def pause(self) -> None:
        self.direction = self.target = self._spare = UNSET

    def follow(self, lead: Lead) -> None:
        space = self.space
        if reshaped := lead.overlooked and self.reshape_model(lead):
            self.aim()
        s = lead.x - self.x
        before, after = space.floats(space.dot(self.g, s), space.dot(lead.g, s))
        self.learn(Point(lead.x, lead.f, lead.g, 1.0, before, after, True))
        if lead.overlooked and not (reshaped or after > before):
            self.begin_model()
        self.last_gain = inf
        self.aim()

    def reshape_model(self, lead: Lead) -> bool:
        """Start the model again in the units that `lead` has measured, if it has any."""
        space, curvature = self.space, lead.curvature
        if curvature is None:
            return False
        (largest,) = space.floats(space.max_abs(curvature))
        if not 0 < largest < inf:
            return False
        self.reset_model(1 / largest, largest / space.where(curvature > 0, curvature, largest))
        return True


class WithInverse(QuasiNewton):
    """A method whose result has `hess_inv`, which people take for a covariance."""

    model_x: Array = stored("model_x")
    model_f: float = stored("model_f", inf)
    """Where the model was last begun. It has learnt only from the way since."""
    measured: Array | None = None
    """The inverse Hessian at the end, if it had to be measured."""

    def reset_model(self, gamma: float, shape: Array | None = None) -> None:
        self.model_x, self.model_f = self.x, self.f
        super().reset_model(gamma, shape)

    def finish(self, stop: Stop) -> Stop:
        if (
            stop.cause is Cause.CONVERGED
            and self.space.n <= ACCURATE_UP_TO
            and self._has_default_accuracy()
            and self.is_unexplored()
        ):
            from .._parts.secants.measured_inverse import measured_inverse  # few runs need it

            with suppress(Stop):  # the run has succeeded, though a limit may forbid this
                self.measured = measured_inverse(self.problem, self.x, self.f, self.g)
        return stop

    def _has_default_accuracy(self) -> bool:
        """A caller that sets a tolerance or a step, as libraries do, has chosen what to spend."""
        given = self.objective.difference_options
        steps = given.absolute_step, given.relative_step
        return self.tolerances.by_default and all(step is None for step in steps)

    def is_unexplored(self) -> bool:
        """Whether the model was begun so near the end that its scale is still arbitrary."""
        if self.model_x is None:
            return False
        space, fall, f = self.space, self.model_f - self.f, abs(self.f)
        if f > fall * _SLIGHT_MOVE:
            return fall <= _SLIGHT_FALL * f
        # A least value of zero gives the fall nothing to compare with.
        moved, size = space.floats(space.max_abs(self.x - self.model_x), space.max_abs(self.x))
        return moved <= _SLIGHT_MOVE * size
