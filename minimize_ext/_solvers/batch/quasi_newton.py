"""BFGS and L-BFGS-B for a batch."""

from collections.abc import Sequence
from math import inf

from ..._parts.arrays import Array
from ..._parts.arrays.columns import Columns
from ..._parts.box import project
from ..._parts.lines.first_step import first_rate
from ..._parts.lines.line_search import is_lowered
from ..._parts.lines.projected_step import bounded_step, split_variables
from ..._parts.report import Lead, Report
from ..._parts.secants.secant import curvature_at_end, secant_pair
from ..._parts.state import UNSET
from ..bfgs import BFGSOptions
from ..lbfgsb import LBFGSBOptions
from .inverse import BatchInverse, DenseInverses, LimitedInverses
from .solver import BatchSolver, Objectives

# Up to this many variables a full matrix is cheaper to apply and to update than ten pairs.
_FULL_MEMORY_UP_TO = 32
# A pair whose s'y is below this share of the step's slope shows only rounding, as on a linear f.
_LEAST_CURVATURE = 1e-8
# The values of f correct a secant pair only if they differ by this many times their noise.
_CLEAR_DROP = 1000.0


def _growth(op: Columns, before: Array, after: Array) -> Array:
    """To where the slope would reach zero at its present rate, or fourfold where f is concave."""
    rise = after - before
    return op.where(rise < 1e-3 * before, 4.0, -after / op.maximum(rise, -0.01 * after))


def _shrinkage(op: Columns, change: Array, before: Array, after: Array) -> Array:
    """The lowest point of before * t + height * t**power, which fits a step's value and slopes."""
    height = change - before
    power = (after - before) / height
    fitted = (before / (before - after)) ** (1 / (power - 1))
    parabola = op.maximum(-before / (2 * height), 0.01)
    share = op.where((power > 1.5) & (after > 0), fitted, parabola)
    known = (height > 0) & op.xp.isfinite(height + share)
    return op.where(known, project(op, share, 1e-6, 0.9), 0.25)


class BatchQuasiNewton(BatchSolver):
    """Each problem tries one point a round, so that none waits for another's line search.

    A trial that lowers f enough is kept. If the slope there is still too steep for Wolfe's second
    condition, H learns nothing from it and the next trial goes further along the same line.
    """

    per_problem = (
        *BatchSolver.per_problem,
        *("inverse", "direction", "room", "t", "share", "trials", "extending", "g_line"),
    )

    def __init__(
        self,
        options: BFGSOptions | LBFGSBOptions,
        objective: Objectives,
        x0: Array,
        inverse: BatchInverse,
    ) -> None:
        super().__init__(options, objective, x0)
        self.inverse, self.wolfe = inverse, options.wolfe()
        self.t = self.op.full(objective.size, 1.0)
        """The next trial, as a multiple of the direction."""
        self.share = None if objective.box is None else self.t
        """How much of the quasi-Newton step goes into the direction, before it meets the bounds."""
        self.trials = self.op.counters(objective.size)
        self.extending, self.g_line = self.op.flags(objective.size), x0
        """Whether the problem keeps to its last direction, and the gradient that gave that."""

    def follow(self, mask: Array, lead: Lead, derivatives: Sequence[Array]) -> None:
        op, x, g = self.op, self.x, self.g
        self.move(mask, lead.x, lead.f, derivatives[0])
        rate, _ = first_rate(op, self.x, self.f, self.g, *self.limits)
        shape = op.xp.ones_like(x)
        if lead.curvature is not None:  # start again in each variable's own units
            largest = op.max_abs(lead.curvature)
            known = (largest > 0) & (largest < inf)
            shape = op.where(known & (lead.curvature > 0), largest / lead.curvature, shape)
            rate = op.where(known, 1 / largest, rate)
        self.inverse.reset(mask & lead.overlooked, rate, shape)
        s, y = secant_pair(op, x, g, self.x, self.g, self.share is not None)
        sy = op.dot(s, y)
        self.inverse.update(mask & (sy > op.tiny), s, y, sy, op.xp.ones_like(sy))
        self.t, self.trials = op.where(mask, 1.0, self.t), op.where(mask, 0, self.trials)
        self.share = None if self.share is None else op.where(mask, 1.0, self.share)
        self.extending = self.extending & ~mask
        self._aim()

    def _aim(self) -> None:
        self.g_line = self.op.where(self.extending, self.g_line, self.g)
        self.direction, self.room = self._direction(self.g_line)

    def step(self) -> Report:
        op, x, f, g = self.op, self.x, self.f, self.g
        trial = project(op, x + self.t * self.direction, *self.limits)
        before = op.dot(g, trial - x)
        downhill = (before < 0) & op.xp.isfinite(before)
        trial = op.where(downhill, trial, x)
        noise = self.objective.noise(f)
        f_new, g_new = self.objective.evaluate(trial, ceiling=f + noise)

        s, y = secant_pair(op, x, g, trial, g_new, self.share is not None)
        after, drop, backtracked = op.dot(g_new, s), f - f_new, self.trials > 0
        moved = downhill & self._is_acceptable(f_new, before, after, noise)
        wolfe = moved & (self._slope_onward(trial, g_new, s, after) >= self.wolfe.c2 * before)
        # A search that has come back to where f cannot tell points apart has found nothing.
        futile = moved & ~wolfe & backtracked & (drop <= 0)
        moved = moved & ~futile

        sy, at_end = after - before, project(op, curvature_at_end(drop, before, after), 0.1, 2.0)
        stretch = op.where(drop > _CLEAR_DROP * noise, 1 / at_end, 1.0)
        curved = sy > op.maximum(-_LEAST_CURVATURE * before, op.tiny)
        self.inverse.update(wolfe & curved, s, y, sy, stretch)

        longer = op.where(backtracked, 2.0, _growth(op, before, after))
        factor = op.where(moved, longer, _shrinkage(op, -drop, before, after))
        stalled = futile | self._search_on(downhill, moved, wolfe, factor)
        moved = self.move(moved, trial, f_new, g_new)
        self._aim()
        left = op.where(wolfe, abs(op.dot(self.g, self.direction)) / 2, inf)
        left = op.where(moved & backtracked & ~wolfe, drop, left)  # as beside a kink
        return Report(moved, stalled, x, f, None, -0.5 * (before + after), left, sy, wolfe)

    def _is_acceptable(self, f: Array, before: Array, after: Array, noise: Array) -> Array:
        """Whether a trial with value `f`, and these slopes at the ends of its step, is kept."""
        wolfe = self.wolfe
        kept = is_lowered(f, self.f, before, after, noise, wolfe.c1)
        kept = kept & self.op.xp.isfinite(f + after)
        return kept & (after <= -wolfe.c2 * before) if wolfe.strong else kept

    def _slope_onward(self, x: Array, g: Array, s: Array, slope: Array) -> Array:
        """The `slope` at the end `x` of the step, less that of variables which a bound stops."""
        op, (lower, upper) = self.op, self.limits
        if lower is None or upper is None:
            return slope
        return op.dot(g, op.keep(s, (x > lower) & (x < upper)))

    def _search_on(self, downhill: Array, moved: Array, wolfe: Array, factor: Array) -> Array:
        """Set up the next trial, `factor` times this one, and say which searches have failed."""
        op, room = self.op, self.room
        self.t = op.where(wolfe | ~downhill, 1.0, self.t * factor)
        self.trials = op.where(moved, 0, self.trials + 1)
        failed = ~downhill & ~self.extending
        self.extending = (moved | self.extending) & downhill & ~wolfe
        if self.share is not None:
            # The bounds have clipped a step that failed, so shorten it before it meets them: as far
            # as the first, or else a variable would creep up to its bound without ever arriving.
            clipped = ~moved & (room < 0.99)
            share = self.share * op.maximum(1.001 * room, 0.25)
            self.t = op.where(clipped, 1.0, self.t)
            self.share = op.where(wolfe, 1.0, op.where(clipped, share, self.share))
            failed = failed & ~clipped
        return failed | (self.trials >= min(self.wolfe.max_trials, 1000))

    def _direction(self, g: Array) -> tuple[Array, Array]:
        """The step, and what share of the free variables' part of it reaches the first bound."""
        op, x, model, (lower, upper) = self.op, self.x, self.inverse, self.limits
        if self.share is None or lower is None or upper is None:
            return model.descent(g), UNSET
        gamma = 0.1 * model.gamma  # with all of it, more variables are wrongly sent to their bounds
        cautious, free, d = split_variables(op, x, g, gamma, model.diagonal, lower, upper)
        d = model.descent(d * self.share)
        demand = d / (op.where(d > 0, upper, lower) - x)
        room = 1 / op.max(op.keep(demand, free & op.xp.isfinite(demand)))
        bounded_step(op, x, g, d, cautious, free, lower, upper, 1 + 4 * op.eps)
        return d, abs(room)


class BatchBFGS(BatchQuasiNewton):
    inverse: DenseInverses

    def __init__(self, options: BFGSOptions, objective: Objectives, x0: Array) -> None:
        super().__init__(options, objective, x0, DenseInverses(objective.op, objective.size))
        self.given = options.first_inverse(self.op.single)

    def start(self) -> None:
        super().start()
        if self.given is not None:
            self.inverse.adopt(self.given)
            self._aim()

    def fields(self) -> dict[str, Array]:
        return super().fields() | {"hess_inv": self.inverse.matrices}


class BatchLBFGSB(BatchQuasiNewton):
    def __init__(self, options: LBFGSBOptions, objective: Objectives, x0: Array) -> None:
        op, size = objective.op, objective.size
        full = op.n <= _FULL_MEMORY_UP_TO and options.maxcor is None
        inverse = (
            DenseInverses(op, size) if full else LimitedInverses(op, size, options.maxcor or 10)
        )
        super().__init__(options, objective, x0, inverse)
