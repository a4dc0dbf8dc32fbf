"""A problem as functions on the host, of the variables that the bounds let move."""

from math import inf, nan

import numpy as np

from ..arrays import Array, NumPySpace
from ..box import step_inside
from ..constraints import EMPTY, violation_of
from ..measure.noise import measure_noise
from ..patterns import scattered
from ..problem import Problem
from ..stop import Cause, Stop

# So many calls at one point measure the noise to about a quarter.
_REPEATS = 8
# A sampled rate may repeat by chance, but hardly so many times in a row.
_TIES = 6
# Points this power of the precision apart have other digits, and yet lie on one step of a stair.
_BESIDE = 0.75


class HostView:
    def __init__(self, problem: Problem) -> None:
        self.space, self.objective = problem.space, problem.objective
        self.constraints, box = problem.constraints, problem.box
        unbounded = np.full(self.space.n, -inf), np.full(self.space.n, inf)
        low, high = unbounded if box is None else [self._on_host(side) for side in box]
        self.low, self.moving = low, low < high
        self.bounds = low[self.moving], high[self.moving]
        self.dtype = np.float64 if self.space.eps < 1e-10 else np.float32

    def _on_host(self, x: Array) -> np.ndarray:
        return self.space.to_host(x).astype(float)

    def part(self, x: Array) -> np.ndarray:
        return self._on_host(x)[self.moving]

    def whole(self, point: np.ndarray) -> np.ndarray:
        """All the variables, inside the bounds and in the problem's dtype."""
        whole = self.low.copy()
        whole[self.moving] = point.clip(*self.bounds)
        return whole.astype(self.dtype)

    def violation(self, c: np.ndarray) -> np.ndarray:
        return EMPTY if self.constraints is None else violation_of(self.constraints, c)

    def inwards(self, point: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """`offset`, turned round in each variable that has more room that way."""
        return step_inside(NumPySpace(point), point, offset, *self.bounds) - point  # type: ignore[return-value]

    def noise_at(self, point: np.ndarray, f: float, sizes: np.ndarray) -> float:
        """The noise in f, where one call gave `f`; zero if there is none beyond rounding."""
        op, objective = NumPySpace(point.astype(self.dtype)), self.objective
        direction = self.inwards(point, sizes * scattered(op, 1))

        def line(t: float, wanted: bool) -> float:
            return objective.value(self.space.asarray(self.whole(point + t * direction))) - f

        return measure_noise(op, line, 4 * objective.precision * abs(f), abs(f), True)

    def scatter_at(self, x: Array, f: float, negligible: float = 0.0) -> float:
        """The deviation of calls at `x`; zero if one gives `f` again, to the known noise."""
        objective = self.objective
        values = [f, objective.value(x)]
        if abs(values[1] - f) <= max(objective.noise(f), negligible):
            return 0.0
        values += [objective.value(x) for _ in range(_REPEATS - 1)]
        changes = np.array(values) - f
        return float(changes[np.isfinite(changes)].std())

    def is_on_step(self, x: Array, f: float) -> bool:
        """Whether calls right beside `x` all give `f`. Such values are exact, and not noisy."""
        objective, point = self.objective, self.part(x)
        sizes, rounding = self.part(objective.scales.guess(x)), 4 * objective.precision * abs(f)
        offset = self.inwards(point, sizes * self.space.eps**_BESIDE)
        places = (self.space.asarray(self.whole(point + k * offset)) for k in range(1, _TIES + 1))
        return all(abs(objective.value(place) - f) <= rounding for place in places)


class Visits:
    """Points with their values: f, followed by the constraints."""

    def __init__(self, view: HostView) -> None:
        self.view = view
        self.points: list[np.ndarray] = []
        self.values: list[np.ndarray] = []

    def visit(self, point: np.ndarray) -> np.ndarray:
        """Evaluate at the nearest point that is allowed."""
        view, constraints = self.view, self.view.constraints
        whole = view.whole(point)
        f, c = view.objective.value(view.space.asarray(whole)), EMPTY
        if f == -inf:
            raise Stop(Cause.UNBOUNDED)
        if constraints is not None:  # which may well raise outside the domain
            c = constraints.values(whole) if f < inf else constraints.lower * nan
        self.points.append(whole[view.moving].astype(float))
        self.values.append(np.append(f, c))
        return self.values[-1]

    def if_finite(self, point: np.ndarray) -> np.ndarray | None:
        values = self.visit(point)
        return values if np.isfinite(values).all() else None
