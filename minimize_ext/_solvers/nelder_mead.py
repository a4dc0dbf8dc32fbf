"""Nelder and Mead's simplex method."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, nextafter
from typing import Any

from .._parts import checks
from .._parts.arrays import Array, Scalar, Space
from .._parts.arrays.floats import Each
from .._parts.box import project
from .._parts.direct.simplex import RETREATS, coefficients, shrunk, trial_point, vertex_along
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, Lead, Report
from .._parts.state import stored
from .._parts.stop import Cause, Stop
from .._parts.tolerances import DEFAULT, StepTolerance, Tolerances
from .direct_search import MESSAGES, STATUS, DirectSearch
from .solver import Options, Pace, Spec

_SCIPY_TOLERANCE = 1e-4
# Against a bound, a simplex is rebuilt after so many iterations for each variable. That solves 130
# of 140 bounded CUTEst runs, against 124 without it.
_REBUILD_AFTER = 25


def reflect(
    op: Space, total: Array, worst: Array, share: float, lower: Array | None, upper: Array | None
) -> Any:
    others = total - worst
    centroid = others * share
    return others, centroid, project(op, centroid + (centroid - worst), lower, upper)


@dataclass(slots=True, kw_only=True)
class NelderMeadOptions(Options):
    xatol: float | None = None
    fatol: float | None = None
    adaptive: bool = True
    initial_simplex: Any = None

    def tolerances(self) -> Tolerances:
        if self.xatol is None and self.fatol is None:
            return DEFAULT
        xatol = _SCIPY_TOLERANCE if self.xatol is None else checks.tolerance("xatol", self.xatol)
        fatol = _SCIPY_TOLERANCE if self.fatol is None else checks.tolerance("fatol", self.fatol)

        def excess(space: Space, corner: Array, worst: Each, x: Array, f: Each) -> Scalar:
            (extent,) = space.floats(space.max_abs(corner - x))
            return space.each.maximum(extent - xatol, worst - f - fatol)

        steps = (StepTolerance("xatol", 0.0, excess),)
        return Tolerances(steps=steps, by_default=False, absolute_gain=fatol)


class NelderMead(DirectSearch):
    r"""Nelder and Mead's simplex method, which needs no derivatives and tolerates kinks and noise.

    Each iteration replaces the worst of n + 1 vertices :math:`w` by :math:`c + t (c - w)`, where
    :math:`c` is the centroid of the rest, or else shrinks the simplex towards the best. Trial
    points are projected onto the bounds. A simplex can collapse away from any minimum, so one that
    has settled is verified, which on a smooth function also gets the last digits. It suits up to a
    few dozen variables. As in SciPy, the first simplex counts as an iteration.

    Parameters
    ----------
    xatol, fatol : float, optional
        Stop when the vertices are within `xatol` of the best in every variable, and their values
        within `fatol`. Each is 1e-4 if left out. If both are, the test is free of units.
    adaptive : bool
        Whether the coefficients depend on the dimension, as Gao and Han propose.
    initial_simplex : array of shape (n + 1, n), optional
        The first vertices, in place of `x0`.

    References
    ----------
    Nelder and Mead, A simplex method for function minimization, Computer Journal 7, 1965.

    Gao and Han, Implementing the Nelder-Mead simplex algorithm with adaptive parameters,
    Computational Optimization and Applications 51, 2012.
    """

    spec = Spec(
        "nelder_mead",
        "Nelder-Mead",
        gradient=False,
        bounds=True,
        dense=True,
        tol=("xatol", "fatol"),
        status=STATUS,
        messages=MESSAGES,
    )
    options_type = NelderMeadOptions
    # Newton's step from the verification gets the last digits in far fewer calls than a simplex.
    # Against a wall in two variables, 1 restart lets 21 runs in 300 succeed falsely, and 3 let 2.
    pace = Pace(slack=1e5, checkup=60, restarts=3)
    unwatched = 1

    vertices: Array = stored("vertices")
    """One row for each free variable, and one more. Rows are replaced in place."""
    total: Array = stored("total")
    """Their sum, kept up to date so that an iteration costs O(n)."""
    order: list[int] = stored("order", ())
    values: list[float] = stored("values", ())
    """The rows from best to worst, and f at each, with inf for NaN."""
    age: int = stored("age", 0)
    """Iterations since the simplex was built."""
    edges: Sequence[Array] = stored("next_edges", ())
    """Those of a simplex that is to take this one's place."""
    recentred: bool = stored("recentred", False)
    """Whether that simplex is to leave x out."""
    walled: bool = stored("walled", False)
    """Whether trials outside the bounds are refused. Projecting them is quicker, but can flatten a
    new simplex against a bound before it has seen the way off it. On bounded median regressions,
    that doubles the false successes."""

    def __init__(self, problem: Problem, options: NelderMeadOptions) -> None:
        super().__init__(problem, options)
        space, n, given = self.space, self.space.n, options.initial_simplex
        space.require(3 * n * (n + 1), "The simplex", "Use `lbfgsb`, whose memory grows as n.")
        self.adaptive = bool(options.adaptive)
        self.initial_simplex = None if given is None else _checked(space, given)
        self._reflect = space.compile(reflect)

    def start(self, x0: Array) -> None:
        """Make the first simplex. Any finite vertex will do to go on from."""
        self.x = x0  # for the result, if a limit forbids even the first call
        if self.initial_simplex is not None:
            rows = (self.space.copy(self.initial_simplex[k, :]) for k in range(self.space.n + 1))
            points = [project(self.space, row, self.lower, self.upper) for row in rows]
            self.x, self.f = points[0], self.objective.value(points[0])
            values = [self.f if self.f < inf else inf, *map(self._value, points[1:])]
        else:
            self.x, self.f = x0, self.objective.value(x0)
            f = self.f if self.f < inf else inf
            points, values = self._on_axes(x0, f, *self.first_steps(x0, f))
        first = 0 if values[0] < inf else values.index(min(values))
        self.require_finite(values[first])
        self.x, self.f, self.age = points[first], values[first], -1
        self._sort(points, values)

    def step(self) -> Report:
        if self.age < 0:  # the first simplex counts as an iteration
            self._adopt(self._rows(), self.values)
            return ITERATED
        if self.edges:
            return self._rebuild()
        values, order, value = self.values, self.order, self.objective.value
        count = len(order) - 1
        worst = self.vertices[order[-1], :]
        lower, upper = self.lower, self.upper
        if self.walled:
            lower, upper, value = None, None, self._value_within_walls
        others, centroid, x = self._reflect(self.total, worst, 1 / count, lower, upper)
        f = value(x)
        if not values[0] <= f < values[-2]:
            sizes = coefficients(count, self.adaptive)
            if expands := f < values[0]:
                length, to_beat = sizes.expand, f
            elif f < values[-1]:  # a tie will do for an outside contraction
                length, to_beat = sizes.outside, nextafter(f, inf)
            else:
                length, to_beat = sizes.inside, values[-1]
            second = trial_point(self.space, centroid, worst, length, lower, upper)
            if (f_second := value(second)) < to_beat:
                x, f = second, f_second
            elif not expands:
                self._shrink(sizes.shrink)
                return self._report()

        if f == -inf:
            raise Stop(Cause.UNBOUNDED)
        row = order.pop()
        values.pop()
        rank = bisect_right(values, f)
        order.insert(rank, row)
        values.insert(rank, f)
        self.vertices[row, :] = x
        self.total = others + x
        if f < self.f:
            self.x, self.f = x, f
        self.age += 1
        return ITERATED if self.age % (count + 1) else self._report()

    def _report(self) -> Report:
        """The simplex as a step from the corner of the box around it. This costs O(n²)."""
        space, xp, x, worst = self.space, self.space.xp, self.x, self.values[-1]
        extents = xp.max(abs(self.vertices - x), axis=0)
        self.total = xp.sum(self.vertices, axis=0)  # sheds the rounding errors of its updates
        if self.box is not None and self.age > _REBUILD_AFTER * len(self.order):
            near = space.minimum(x - self.box.lower, self.box.upper - x) <= extents
            # Projection may have flattened it.
            if space.any(near & (self.box.lower < self.box.upper)):
                self.edges = self._axes(3.0 * space.maximum(extents, 1e-2 * space.max_abs(extents)))
        worst = min(worst, space.huge)
        spread = worst - self.values[0]
        return Report(True, False, x + extents, worst, None, spread, spread)

    def follow(self, lead: Lead) -> None:
        if lead.x is self.x:
            self.restart(0)
            return
        moved = abs(lead.x - self.x)
        extents = self.space.xp.max(abs(self.vertices - self.x), axis=0)
        edges = self.space.maximum(moved, 10 * extents)
        self.edges = lead.directions or self._axes(edges + 1e-2 * self.space.max_abs(edges))
        self.x, self.f = lead.x, lead.f

    def restart(self, turn: int) -> None:
        self.edges = self._axes(self.restart_steps(turn))
        self.recentred = turn > 0

    def fields(self) -> dict[str, Any]:
        space = self.space
        order, values = self.order or [0], self.values or [self.f]
        vertices = self.x[None, :] if self.vertices is None else self.vertices
        # Fixed variables have no vertex of their own.
        missing = space.n + 1 - len(order)
        rows = space.xp.asarray(order + order[-1:] * missing, device=space.device)
        points = space.xp.take(vertices, rows, axis=0)
        points[0, :] = self.x  # which a restart may have left out
        values = [self.f, *values[1:], *values[-1:] * missing]
        return {"final_simplex": (points, space.asarray(values))}

    def _value(self, x: Array) -> float:
        return _rankable(self.objective.value(x))

    def _value_within_walls(self, x: Array) -> float:
        space = self.space
        (excess,) = space.floats(space.max_abs(x - project(space, x, self.lower, self.upper)))
        return inf if excess else self.objective.value(x)

    def _axes(self, lengths: Array) -> list[Array]:
        rows = self.space.eye(self.space.n) * lengths
        return [rows[k, :] for k in range(self.space.n)]

    def _rows(self) -> list[Array]:
        return [self.space.copy(self.vertices[row, :]) for row in self.order]

    def _movable(self) -> list[int]:
        if self.box is None:
            return list(range(self.space.n))
        widths = self.box.upper - self.box.lower
        return [i for i in range(self.space.n) if self.space.floats(widths[i])[0]]

    def _on_axes(
        self, x: Array, f: float, moved: Array, found: Array
    ) -> tuple[list[Array], list[float]]:
        """x and a vertex along each free axis, with their values."""
        points, values = [x], [f]
        for i in self._movable():
            points.append(point := self.space.copy(x))
            point[i] = moved[i]
            values.append(_rankable(*self.space.floats(found[i])))
        return points, values

    def _rebuild(self) -> Report:
        space, x, f = self.space, self.x, self.f
        points, values = [x], [f]
        for i in self._movable():
            spare = 1e-3 * space.max_abs(self.vertices[:, i] - x[i]) + 1e3 * space.eps * abs(x[i])
            for share in RETREATS:
                point = vertex_along(
                    space, x, self.edges[i] * share, i, spare, self.lower, self.upper
                )
                if (value := self._value(point)) < inf:
                    break
            points.append(point)
            values.append(value)
        if self.recentred and min(values) == f:
            # Against a wall or in a crease, a simplex would only shrink back onto this vertex.
            centre = space.xp.mean(space.stack(points), axis=0)
            points[0] = project(space, centre, self.lower, self.upper)
            values[0] = self._value(points[0])
        self._adopt(points, values)
        self.edges, self.recentred, self.walled = (), False, self.box is not None
        return BUSY

    def _sort(self, points: list[Array], values: list[float]) -> None:
        self.vertices = self.space.stack(points)
        self.total = self.space.xp.sum(self.vertices, axis=0)
        self.order = sorted(range(len(points)), key=values.__getitem__)
        self.values = sorted(values)

    def _adopt(self, points: list[Array], values: list[float], age: int = 0) -> None:
        self._sort(points, values)
        if self.values[0] <= self.f:
            self.x, self.f = points[self.order[0]], self.values[0]
        self.age = age

    def _shrink(self, share: float) -> None:
        best, *others = self._rows()
        moved = [shrunk(best, vertex, share) for vertex in others]
        moved = [project(self.space, point, self.lower, self.upper) for point in moved]  # rounding
        self._adopt([best, *moved], [self.values[0], *map(self._value, moved)], self.age + 1)


def _rankable(f: float) -> float:
    """A vertex's value, with inf for NaN."""
    if f == -inf:
        raise Stop(Cause.UNBOUNDED)
    return f if f < inf else inf


def _checked(space: Space, simplex: Any) -> Array:
    shape = (space.n + 1, space.n)
    vertices = checks.array("initial_simplex", simplex, space)
    if tuple(vertices.shape) != shape:
        raise ValueError(
            f"`initial_simplex` should be an array of shape (N+1,N), here {shape}, "
            f"not {tuple(vertices.shape)}."
        )
    if not space.xp.all(space.xp.isfinite(vertices)):
        raise ValueError("`initial_simplex` must be finite.")
    return vertices
