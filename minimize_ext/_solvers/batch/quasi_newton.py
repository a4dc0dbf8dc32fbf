"""BFGS and L-BFGS-B for a batch."""

from collections.abc import Sequence
from math import inf

from ..._parts.arrays import Array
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
        op, wolfe, x, f, g = self.op, self.wolfe, self.x, self.f, self.g
        trial = project(op, x + self.t * self.direction, *self.limits)
        before = op.dot(g, trial - x)
        downhill = (before < 0) & op.xp.isfinite(before)
        trial = op.where(downhill, trial, x)
        noise = self.objective.noise(f)
        f_new, g_new = self.objective.evaluate(trial, ceiling=f + noise)

        s, y = secant_pair(op, x, g, trial, g_new, self.share is not None)
        after = onward = op.dot(g_new, s)
        if self.share is not None:
            onward = op.dot(g_new, op.keep(s, (trial > self.limits[0]) & (trial < self.limits[1])))  # type: ignore[operator]
        moved = downhill & is_lowered(f_new, f, before, after, noise, wolfe.c1)
        moved = moved & op.xp.isfinite(f_new + after)
        if wolfe.strong:
            moved = moved & (after <= -wolfe.c2 * before)
        sound, backtracked = moved & (onward >= wolfe.c2 * before), self.trials > 0
        # A search that has come back to where f cannot tell points apart has found nothing.
        lost = moved & ~sound & backtracked & (f_new >= f)
        moved = moved & ~lost

        drop, sy = f - f_new, after - before
        at_end = project(op, curvature_at_end(drop, before, after), 0.1, 2.0)
        stretch = op.where(drop > 1000 * noise, 1 / at_end, 1.0)
        self.inverse.update(sound & (sy > op.maximum(-1e-8 * before, op.tiny)), s, y, sy, stretch)

        longer = op.where(backtracked, 2.0, self._growth(before, after))
        factor = op.where(moved, longer, self._shrinkage(-drop, before, after))
        stalled = lost | self._search_on(downhill, moved, sound, factor, self.room)
        moved = self.move(moved, trial, f_new, g_new)
        self._aim()
        left = op.where(sound, abs(op.dot(self.g, self.direction)) / 2, inf)
        left = op.where(moved & backtracked & ~sound, drop, left)
        return Report(moved, stalled, x, f, None, -0.5 * (before + after), left, sy, sound)

    def _search_on(
        self, downhill: Array, moved: Array, sound: Array, factor: Array, room: Array
    ) -> Array:
        """Set up the next trial, `factor` times this one, and say which searches have failed."""
        op, tried = self.op, self.t
        self.t = op.where(sound | ~downhill, 1.0, tried * factor)
        self.trials = op.where(moved, 0, self.trials + 1)
        stuck = ~downhill & ~self.extending
        self.extending = (moved | self.extending) & downhill & ~sound
        if self.share is not None:
            # The bounds have bent a step that failed, so shorten it before it meets them: as far
            # as the first, or else a variable would creep up to its bound without ever arriving.
            bent = ~moved & (room < 0.99)
            share = self.share * op.maximum(1.001 * room, 0.25)
            landed = moved & (self.share < 1) & (tried >= op.minimum(room, 1.0))
            self.t = op.where(bent | landed, 1.0, self.t)
            self.share = op.where(sound | landed, 1.0, op.where(bent, share, self.share))
            self.extending, stuck = self.extending & ~landed, stuck & ~bent
        return stuck | (self.trials >= min(self.wolfe.max_trials, 1000))

    def _direction(self, g: Array) -> tuple[Array, Array]:
        """The step, and what share of the free variables' part of it reaches the first bound."""
        op, x, model, (lower, upper) = self.op, self.x, self.inverse, self.limits
        if self.share is None or lower is None or upper is None:
            return model.descent(g), UNSET
        gamma = 0.1 * model.gamma  # cautious
        cautious, free, d = split_variables(op, x, g, gamma, model.diagonal, lower, upper)
        d = model.descent(d * self.share)
        demand = d / (op.where(d > 0, upper, lower) - x)
        room = 1 / op.max(op.keep(demand, free & op.xp.isfinite(demand)))
        bounded_step(op, x, g, d, cautious, free, lower, upper, 1 + 4 * op.eps)
        return d, abs(room)

    def _growth(self, before: Array, after: Array) -> Array:
        """To where the slope would reach zero at its present rate, within reason."""
        op, rise = self.op, after - before
        return op.where(rise < 1e-3 * before, 4.0, -after / op.maximum(rise, -0.01 * after))

    def _shrinkage(self, change: Array, before: Array, after: Array) -> Array:
        """To the lowest point of before * t + height * t**power, which fits what is known."""
        op, height = self.op, change - before
        power = (after - before) / height
        fitted = (before / (before - after)) ** (1 / (power - 1))
        share = op.where(
            (power > 1.5) & (after > 0), fitted, op.maximum(-before / (2 * height), 0.01)
        )
        known = (height > 0) & op.xp.isfinite(height + share)
        return op.where(known, project(op, share, 1e-6, 0.9), 0.25)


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
