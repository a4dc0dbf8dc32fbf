"""The Gauss-Newton model of a least-squares problem at one point, and the steps it suggests."""

from copy import copy
from math import inf
from typing import NamedTuple

from ..arrays import Array
from ..box import Box, limits_of, project
from ..problem import Problem
from ..stop import Cause, Stop
from .damping import column_scale, guarded_norms
from .fit_point import FitPoint
from .jacobians import DenseJacobian
from .linear_fit import DirectFit, IterativeFit

_NOT_FINITE = (
    "The Jacobian is not finite at the present point, or is too large to square. `fun` may not be "
    "finite nearby; try bounds, or rescale the residuals."
)
# How often a step is solved for again, with the variables that met a bound held there.
_MOST_PASSES = 3
# A correction may be this long beside its step. Anything from 0.3 to 1 does about as well.
_MOST_CURVING = 0.5
# A step is stretched by at most this factor.
_MOST_STRETCH = 4.0
# A second trial must add this share of the step's promise. With 0.3, NIST takes 10% more calls.
_WORTH_A_CALL = 0.05


class Step(NamedTuple):
    x: Array
    """Where it ends, inside the bounds."""
    s: Array
    change: Array
    """The change of the model's residuals."""
    slope: float
    promised: float
    """The fall of the model."""
    free_gain: float
    """The fall if no bound were in the way, which unlike `promised` is small only at the end."""
    curvature: float
    fit: DirectFit | IterativeFit
    """The linear solver that gave it."""


def held_variables(box: Box | None, x: Array, g: Array) -> Array | None:
    """The variables that are on a bound and not drawn away from it; None without bounds."""
    if box is None:
        return None
    return ((x == box.lower) & (g >= 0)) | ((x == box.upper) & (g <= 0))


class FitModel:
    """Half of |r + J s|². Under a robust loss, r and J are weighted to give it the right slope.

    The loss's own curvature gives quick convergence but may be zero or negative, so it is kept
    above `caution` times the weights of iteratively reweighted least squares.
    """

    def __init__(
        self,
        problem: Problem,
        point: FitPoint,
        previous_scale: Array,
        x_scale: Array | None,
        caution: float,
    ) -> None:
        space, x = problem.space, point.x
        self.problem, self.space, self.box, self.point = problem, space, problem.box, point
        self.jacobian, self.r, self.weights = point.jacobian, point.r, None
        if (terms := point.terms) is not None:
            curvature = space.maximum(terms.curvature, terms.weight * caution + space.tiny)
            self.weights = space.sqrt(curvature)
            self.jacobian = point.jacobian.weighted(self.weights)
            self.r = point.pull / self.weights
        norms = self.jacobian.norms
        effects = norms * x
        largest, squares, squared_x = space.floats(
            space.max_abs(effects), space.dot(effects, effects), space.dot(x, x)
        )
        if not largest < inf:
            raise Stop(Cause.STALLED, _NOT_FINITE)
        self.size = squares**0.5 if squares < inf else largest
        """The length of the terms that make up the residuals."""
        if x_scale is None:
            slope = (2 * point.f / squared_x) ** 0.5 if squared_x else 0.0
            norms = guarded_norms(space, norms, x, largest, slope)
            self.scale: Array = column_scale(space, norms, previous_scale)
        else:
            self.scale = space.max_abs(norms * x_scale) / x_scale
        self.held = held_variables(self.box, x, point.g)
        self.fit = self._linear_fit(self.held)

    def step(self, damping: float, tolerance: float) -> Step:
        """The step for this damping. `tolerance` is that of an iterative linear solver."""
        space, x = self.space, self.point.x
        s = self.fit.solve(self.r, damping, tolerance)
        target, change, scaled = x + s, self.jacobian.times(s), s * self.scale
        slope, square, length = space.floats(
            space.dot(self.point.g, s), space.dot(change, change), space.dot(scaled, scaled)
        )
        gain, curvature = -slope - square / 2, damping + (square / length if length else 1.0)
        step = Step(target, s, change, slope, gain, gain, curvature, self.fit)
        return step if self.box is None else self._within_bounds(step, damping, tolerance)

    def holding(self, mask: Array) -> "FitModel":
        """This model with more variables held still."""
        model = copy(self)
        model.held = mask if self.held is None else mask | self.held
        model.fit = self._linear_fit(model.held)
        return model

    def improve(self, step: Step, trial: FitPoint, gain: float, damping: float) -> Array | None:
        """A point that should gain clearly more than `trial` did, or None.

        The residuals at the end of the step show how they curve along it. Either that part is
        fitted away as well, which follows a curved valley as Transtrum and Sethna's (2012)
        geodesic acceleration does, or the step is stretched or shrunk to where f is lowest.
        """
        space = self.space
        change = trial.r - self.point.r
        if self.weights is not None:
            change = change * self.weights
        s = step.fit.solve(change - step.change, damping, 0.1)
        more, scaled, whole = self.jacobian.times(s), s * self.scale, step.s * self.scale
        slope, square, length, whole_length = space.floats(
            space.dot(self.r + change, more),
            space.dot(more, more),
            space.dot(scaled, scaled),
            space.dot(whole, whole),
        )
        by_curving = gain - slope - square / 2 if length < _MOST_CURVING**2 * whole_length else gain
        # A parabola along the step is lowest at this share of it.
        share = -step.slope / (2 * max(-step.slope - gain, -step.slope / (2 * _MOST_STRETCH)))
        by_stretching = -step.slope * share / 2 if gain > 0 else gain
        if not max(by_curving, by_stretching) > max(gain, 0) + _WORTH_A_CALL * step.promised:
            return None
        x = step.x + s if by_curving > by_stretching else self.point.x + step.s * share
        return project(space, x, *limits_of(self.box))

    def _linear_fit(self, held: Array | None) -> DirectFit | IterativeFit:
        if isinstance(self.jacobian, DenseJacobian):
            return DirectFit(self.space, self.jacobian, self.scale, held)
        return IterativeFit(self.problem, self.jacobian, self.scale, held)

    def _within_bounds(self, free: Step, damping: float, tolerance: float) -> Step:
        """The best of the projected step and those that make up for what the bounds cut off."""
        space, point, limits = self.space, self.point, limits_of(self.box)
        target, held, fit, steps = free.x, self.held, self.fit, []
        while True:
            x = project(space, target, *limits)
            s = x - point.x
            change = self.jacobian.times(s)
            slope, square, cut = space.floats(
                space.dot(point.g, s), space.dot(change, change), space.max_abs(x - target)
            )
            promised = -slope - square / 2
            steps.append(Step(x, s, change, slope, promised, free.free_gain, free.curvature, fit))
            if not cut or len(steps) > _MOST_PASSES:
                return max(steps, key=lambda step: step.promised)
            held = held | (x != target)  # type: ignore[operator]
            fit = self._linear_fit(held)
            rest = fit.solve(self.r + self.jacobian.times(space.keep(s, held)), damping, tolerance)
            target = space.where(held, x, point.x + rest)
