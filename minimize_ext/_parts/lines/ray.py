"""The objective along a direction, bent along the bounds where it meets them."""

from dataclasses import dataclass
from functools import partial
from math import inf, nan
from typing import Any

from ..arrays import Array, Space
from ..arrays.linear import compile_linear
from ..box import limits_of, project
from ..problem import Problem
from ..state import UNSET
from .line_search import Wolfe, wolfe_search

# A trial is moved to its parabola's minimum if that is this far off, but not by over this factor.
_NEAR_ENOUGH, _MOST_REFINED = 0.2, 4.0
_USUAL_C1 = Wolfe().c1


@dataclass(slots=True)
class Point:
    """Where a step s ended."""

    x: Array
    f: float
    g: Array
    length: float
    """s as a multiple of the direction."""
    slope_before: float
    """s times the gradient at the old point."""
    slope_after: float
    """s times `g`."""
    sound: bool
    """Whether the step was as long as it should be, so that a small gain means something."""


def advance(
    op: Space, x: Array, d: Array, t: float, lower: Array | None, upper: Array | None
) -> Any:
    trial = project(op, x + t * d, lower, upper)
    return trial, op.copy(trial)


def read_slope(op: Space, g: Array, d: Array) -> Any:
    return op.copy(g), op.dot(g, d)


def read_bent_slopes(
    op: Space,
    g: Array,
    d: Array,
    trial: Array,
    x: Array,
    g0: Array,
    lower: Array,
    upper: Array,
) -> Any:
    step = trial - x
    onward = op.keep(d, (trial > lower) & (trial < upper))
    return op.copy(g), op.dot(g0, step), op.dot(g, step), op.dot(g, onward)


class Ray:
    """Runs line searches for a solver. Each trial waits for the device once."""

    def __init__(self, problem: Problem) -> None:
        space = problem.space
        self.objective, self.floats = problem.objective, space.floats
        self.on_host = space.on_host
        self.lower, self.upper = limits_of(problem.box)
        self.advance, self.read_slope = space.compile(advance), compile_linear(space, read_slope)
        self.read_bent_slopes = space.compile(read_bent_slopes)
        self.refines = problem.objective.differenced and space.n > 1
        self._last: Any = None

    def search(
        self,
        x: Array,
        f: float,
        g: Array,
        d: Array,
        slope: float,
        wolfe: Wolfe,
        t: float = 1.0,
        ready: list[Array] | None = None,
    ) -> Point | None:
        """A lower point along `d`, whose product with `g` is `slope`; None if none was found.

        `ready` holds the first trial and a copy of it, from a solver that has them at hand, and is
        emptied. The straight line to that trial must lie within the bounds.
        """
        c1, c2, strong, _ = wolfe
        value = None
        if self.refines and c1 <= _USUAL_C1:  # with a stricter one, the user decides on the steps
            t, ready, value = self._refine(x, f, d, slope, t, ready)
        first = f_t, slope_t = self._try(x, f, g, d, slope, c2, t, ready, value)
        # Most searches end at once, and this spares them the general one's bookkeeping.
        most = -c2 * slope if strong else inf
        if not (-inf < f_t <= f + c1 * t * slope and c2 * slope <= slope_t < most):
            line = partial(self._try, x, f, g, d, slope, c2)
            t, sound = wolfe_search(line, f, slope, t, first, self.objective.noise(f), wolfe)
            if not t:
                self._last = None
            elif not sound and (self._last is None or self._last.length != t):
                line(t)  # rare, and cheaper than holding two more vectors in every search
            if self._last is not None:
                self._last.sound = sound
        point, self._last = self._last, None
        return point

    def _refine(
        self, x: Array, f: float, d: Array, slope: float, t: float, ready: list[Array] | None
    ) -> tuple[float, list[Array], float]:
        """A better first trial from a parabola, as a value is cheap beside a differenced gradient.

        Returns the step, with the point and its value.
        """
        objective = self.objective
        trial = (ready or self.advance(x, d, t, self.lower, self.upper))[0]
        value = objective.value(trial)
        if ready:
            ready.clear()
        rise = value - f - t * slope
        if 100 * objective.noise(f) < rise < -t * slope:
            share = min(-t * slope / (2 * rise), _MOST_REFINED)
            if abs(share - 1) > _NEAR_ENOUGH:
                other = self.advance(x, d, t * share, self.lower, self.upper)[0]
                if (lower := objective.value(other)) < value:
                    return t * share, [other, UNSET], lower
        return t, [trial, UNSET], value

    def _try(
        self,
        x: Array,
        f0: float,
        g0: Array,
        d: Array,
        slope0: float,
        c2: float,
        t: float,
        ready: list[Array] | None = None,
        value: float | None = None,
    ) -> tuple[float, float]:
        objective, lower = self.objective, self.lower
        # On a device, a second look at the gradient would cost a second wait.
        straight = lower is None or (bool(ready) and self.on_host and not self.refines)
        self._last = None
        trial, spare = ready or self.advance(x, d, t, lower, self.upper)
        if ready:
            ready.clear()
        if objective.differenced:
            f = objective.value(trial) if value is None else value
            if not -inf < f <= f0 + objective.noise(f0):  # not worth the price of a gradient
                return f, nan
            g = objective.gradient(trial, f)
        else:
            f, g = objective.borrow(trial, spare)  # type: ignore[assignment]
        del spare
        if straight:
            g, slope = self.read_slope(g, d)
            f, slope = self.floats(f, slope)
            before, after = t * slope0, t * slope
        # Before a search goes further, it must know which variables can still move.
        if lower is not None and (not straight or slope < c2 * slope0):
            g, before, after, slope = self.read_bent_slopes(g, d, trial, x, g0, lower, self.upper)
            f, before, after, slope = self.floats(f, before, after, slope)
        if f < objective.best_f:
            objective.remember(trial, f, g)
        self._last = Point(trial, f, g, t, before, after, True)
        return f, slope
