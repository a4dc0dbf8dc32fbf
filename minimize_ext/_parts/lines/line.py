"""The objective's values along a line, bent along the bounds where it meets them."""

from math import inf, nan
from typing import Any

from ..arrays import Array, Space
from ..box import limits_of, project
from ..problem import Problem
from ..stop import Cause, Stop


def along(op: Space, x: Array, d: Array, t: float, lower: Array | None, upper: Array | None) -> Any:
    return (project(op, x + t * d, lower, upper),)


def room(op: Space, x: Array, d: Array, infinity: float, lower: Array, upper: Array) -> Any:
    """For finite limits, how far back and ahead some variable is still free to move."""
    rate = op.where(d == 0, infinity, d)
    first, second = (lower - x) / rate, (upper - x) / rate
    return op.max_abs(op.minimum(first, second)), op.max_abs(op.maximum(first, second))


class Line:
    """f(x + t d) as a function of t. One object serves for line after line."""

    def __init__(self, problem: Problem) -> None:
        space = self.space = problem.space
        self.objective = problem.objective
        self.lower, self.upper = limits_of(problem.box)
        self.best_t, self.best_f = 0.0, nan
        self._along, self._room = space.compile(along), space.compile(room)
        self._finite = [project(space, side, -space.huge, space.huge) for side in problem.box or ()]
        # On the host, one product with the rows x and d costs half as much as x + t * d.
        self._rows: Any = space.zeros((2, space.n)) if space.on_host else [None, None]
        self._weights: Any = space.full(2, 1.0) if space.on_host else None
        self._plain = space.on_host and problem.box is None

    def aim(self, x: Array, f: float, d: Array) -> tuple[float, float]:
        """Turn to a new line, and give the range of t beyond which no variable can move."""
        self._rows[0], self._rows[1], self.best_t, self.best_f = x, d, 0.0, f
        if self.lower is None:
            return -inf, inf
        back, ahead = self.space.floats(*self._room(x, d, inf, *self._finite))
        return -back, ahead

    def point(self, t: float) -> Array:
        weights, lower = self._weights, self.lower
        if weights is None:
            return self._along(*self._rows, t, lower, self.upper)[0]
        weights[1] = t
        point = weights.dot(self._rows)
        return point if lower is None else project(self.space, point, lower, self.upper)

    def value(self, t: float) -> float:
        if self._plain:  # `point`, without the cost of calling it
            self._weights[1] = t
            f = self.objective.spend(self._weights.dot(self._rows))
        else:
            f = self.objective.spend(self.point(t))
        if f < self.best_f:
            if f == -inf:
                raise Stop(Cause.UNBOUNDED)
            self.best_t, self.best_f = t, f
        return f
