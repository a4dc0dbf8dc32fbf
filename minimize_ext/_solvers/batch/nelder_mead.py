"""Nelder and Mead's simplex method for a batch."""

from collections.abc import Sequence
from math import inf

from ..._parts.arrays import Array
from ..._parts.box import project
from ..._parts.direct.simplex import (
    FIRST_EDGE,
    FIRST_RESPONSE,
    RETREATS,
    coefficients,
    shrunk,
    trial_point,
    vertex_along,
)
from ..._parts.report import Lead, Report
from ..direct_search import RESTART_STEPS, restart_sizes
from ..nelder_mead import NelderMead, NelderMeadOptions
from .solver import BatchSolver, Objectives


class BatchNelderMead(BatchSolver):
    """`vertices` is (n + 1, n, B) and `values` (n + 1, B), both from best to worst."""

    per_problem = (*BatchSolver.per_problem, "vertices", "values")
    pace = NelderMead.pace

    def __init__(self, options: NelderMeadOptions, objective: Objectives, x0: Array) -> None:
        super().__init__(options, objective, x0)
        op = self.op
        op.single.require(
            5 * op.n * (op.n + 1) * self.objective.size,
            f"A simplex for each of {self.objective.size} problems",
            "Use `lbfgsb`, whose memory grows as n, or a smaller batch.",
        )
        # A new simplex may take a turn of every vertex, many times over, to better its first.
        self.stride = op.n + 1
        self.sizes = coefficients(op.n, bool(options.adaptive))

    def start(self) -> None:
        op, x, scales = self.op, self.x, self.objective.scales
        self.f = f = self.objective.value(x)
        edges, sweep = FIRST_EDGE * scales.guess(x), self.objective.sweep
        moved, values = scales.reach(sweep, x, f, edges, abs(f), FIRST_RESPONSE, abs(f) < inf)
        self.vertices, self.values = x[None, ...], f[None, :]
        values = op.where(values < inf, values, inf)
        index = op.column(op.xp.arange(op.n, device=op.device))
        for i in range(op.n):
            self._insert(op.where(index == i, moved, x), values[i, :])
        self.x, self.f = op.where(abs(f) < inf, self.x, x), op.where(abs(f) < inf, self.f, f)

    def step(self) -> Report:
        op, values, sizes = self.op, self.values, self.sizes
        worst, f_worst = self.vertices[-1, ...], values[-1, :]
        centroid = op.sum(self.vertices[:-1, ...]) / op.n
        x = trial_point(op, centroid, worst, sizes.reflect, *self.limits)
        f = self._value(x)

        expands, contracts, outside = f < values[0, :], f >= values[-2, :], f < f_worst
        length = op.where(expands, sizes.expand, op.where(outside, sizes.outside, sizes.inside))
        second = trial_point(op, centroid, worst, length, *self.limits)
        f_second = self._value(second, expands | contracts)
        better = (f_second < op.minimum(f, f_worst)) | (contracts & outside & (f_second == f))
        shrinks = contracts & ~better
        x = op.where(shrinks, worst, op.where(better, second, x))
        f = op.where(shrinks, f_worst, op.where(better, f_second, f))
        self._keep(op.n)
        self._insert(x, f)
        self.within(shrinks, type(self)._shrink)
        worst = op.minimum(self.values[-1, :], op.huge)
        spread, extents = worst - self.values[0, :], op.max_abs(self.vertices - self.x)
        # As in `NelderMead`, the simplex's extents and its worst value stand for the last point.
        return Report(spread == spread, False, self.x + extents, worst, None, spread, spread)

    def follow(self, mask: Array, lead: Lead, derivatives: Sequence[Array]) -> None:
        op = self.op
        lengths = op.maximum(abs(lead.x - self.x), 10 * op.max_abs(self.vertices - self.x))
        edges = self._axes(lengths + 1e-2 * op.max_abs(lengths))
        if lead.directions:
            found = op.stack(list(lead.directions))
            edges = op.where(op.xp.max(abs(found), axis=1, keepdims=True) > 0, found, edges)
        self.x, self.f = op.where(mask, lead.x, self.x), op.where(mask, lead.f, self.f)
        self.within(mask, type(self)._surround, edges)

    def restart(self, mask: Array, turns: Array) -> None:
        op, f = self.op, self.f
        steps = op.take(
            op.asarray(RESTART_STEPS), op.xp.astype(turns, op.xp.int64) % len(RESTART_STEPS)
        )
        edges = self._axes(restart_sizes(self.objective.scales, self.x) * steps)
        self.within(mask, type(self)._surround, edges)
        self.within(mask & (turns > 0) & (self.f == f), type(self)._recentre)

    def _axes(self, lengths: Array) -> Array:
        return self.op.eye(self.op.n)[:, :, None] * lengths

    def _surround(self, edges: Array) -> None:
        """A new simplex along the `edges`, each cut short until its end has a value."""
        op, x = self.op, self.x
        self.vertices, self.values = x[None, ...], self.f[None, :]
        for i in range(op.n):
            point, value = x, op.filled(x, inf)
            for share in RETREATS:
                if not op.any(lost := (value == inf) & ~self.objective.exhausted):
                    break
                trial = vertex_along(op, x, edges[i, ...] * share, i, 0.0, *self.limits)
                point = op.where(lost, trial, point)
                value = op.where(lost, self._value(trial, lost), value)
            self._insert(point, value)

    def _recentre(self) -> None:
        """Move the best vertex to the centre. Against a wall, the rest would shrink back to it."""
        op = self.op
        centre = project(op, op.sum(self.vertices) / (op.n + 1), *self.limits)
        self.vertices, self.values = self.vertices[1:, ...], self.values[1:, :]
        self._insert(centre, self._value(centre))

    def _shrink(self) -> None:
        op, best, vertices = self.op, self.vertices[0, ...], self.vertices
        share = self.sizes.shrink
        self._keep(1)
        for k in range(1, op.n + 1):
            point = project(op, shrunk(best, vertices[k, ...], share), *self.limits)
            self._insert(point, self._value(point))

    def _keep(self, count: int) -> None:
        self.vertices, self.values = self.vertices[:count, ...], self.values[:count, :]

    def _insert(self, x: Array, f: Array) -> None:
        """Add a vertex at its rank, after any that are as good."""
        op, concat = self.op, self.op.xp.concat
        ahead = self.values <= f

        def merged(rows: Array, new: Array, stays: Array) -> Array:
            # Each place gets the row before it if that is displaced, or else the new one.
            pushed = concat([new[None, ...], op.where(stays, new, rows)])
            return concat([op.where(stays, rows, pushed[:-1, ...]), pushed[-1:, ...]])

        self.vertices = merged(self.vertices, x, ahead[:, None, :])
        self.values = merged(self.values, f, ahead)
        lower = self.values[0, :] <= self.f
        self.x = op.where(lower, self.vertices[0, ...], self.x)
        self.f = op.where(lower, self.values[0, :], self.f)

    def _value(self, x: Array, wanted: Array | None = None) -> Array:
        f = self.objective.value(x, wanted)
        return self.op.where(f < inf, f, inf)
