"""The five first-order methods for a batch, at a given learning rate or finding their own."""

from collections.abc import Sequence
from math import inf

from ..._parts.arrays import Array
from ..._parts.arrays.columns import Columns
from ..._parts.batch.per_problem import PerProblem
from ..._parts.box import project
from ..._parts.lines.first_step import first_rate
from ..._parts.report import Lead, Report
from ..._parts.state import UNSET
from ..._parts.updates import step_size
from ..._parts.updates.update_rule import TEXTBOOK_EPSILON, Recipe, direction
from ..first_order_options import FirstOrderOptions
from ..solver import Options, Pace
from .solver import BatchSolver, Objectives

# A step is taken to gain this small a part of what is left. A single run's 1e6 would have `adam`
# use up its calls on three more of the bad starts in the benchmark of verdicts.
_STEPS_LEFT = 1e4


class Moments(PerProblem):
    """The decaying sums that `recipe` asks for. `direction` updates them in place."""

    per_problem = ("first", "second", "peak")

    def __init__(self, op: Columns, recipe: Recipe, x0: Array) -> None:
        self.op, self.recipe = op, recipe
        kept = recipe.beta is not None, recipe.rho is not None, recipe.amsgrad
        self.first, self.second, self.peak = (op.xp.zeros_like(x0) if k else UNSET for k in kept)

    def clear(self, mask: Array, names: tuple[str, ...] = per_problem) -> None:
        for name in names:
            if getattr(self, name) is not None:
                setattr(self, name, self.op.where(mask, 0.0, getattr(self, name)))

    def direction(self, g: Array, epsilon: Array | float) -> Array:
        """Take in `g`, and give the direction to step against."""
        recipe, sums = self.recipe, (self.first, self.second, self.peak)
        floor = epsilon + self.op.tiny
        return direction(self.op, g, *sums, recipe.beta, recipe.rho, floor, recipe.nesterov)  # type: ignore[arg-type]


class BatchGivenRate(BatchSolver):
    """The textbook's iterates. Each problem counts its own updates."""

    per_problem = (*BatchSolver.per_problem, "moments", "steps")
    pace = Pace(knows_curvature=False, may_move=False)

    def __init__(self, options: FirstOrderOptions, objective: Objectives, x0: Array) -> None:
        super().__init__(options, objective, x0)
        schedule = options.schedule()
        assert schedule is not None
        self.moments, self.schedule = Moments(self.op, options.recipe(), x0), schedule
        self.steps = self.op.counters(objective.size)

    def follow(self, mask: Array, lead: Lead, derivatives: Sequence[Array]) -> None:
        self.move(mask, lead.x, lead.f, derivatives[0])

    def step(self) -> Report:
        op, recipe, x, f = self.op, self.moments.recipe, self.x, self.f
        rate = self._rates()
        self.steps = self.steps + 1
        for_rate, for_epsilon = recipe.scales(op.xp.astype(self.steps, op.dtype))
        epsilon = TEXTBOOK_EPSILON if recipe.epsilon is None else recipe.epsilon
        shrink, pull = recipe.decay(x, rate) if recipe.weight_decay else (None, None)
        d = self.moments.direction(self.g if pull is None else self.g + pull, epsilon * for_epsilon)
        ahead = x if shrink is None else x * shrink
        ahead = project(op, ahead - rate * for_rate * d, *self.limits)
        slope = op.dot(self.g, ahead - x)
        f_new, g = self.objective.evaluate(op.where(op.xp.isfinite(slope), ahead, x))
        finite = op.xp.isfinite(f_new + slope + op.max_abs(g))
        moved = self.move(finite, ahead, f_new, g)
        return Report(moved, ~finite, x, f, None, abs(slope), _STEPS_LEFT * abs(slope))

    def _rates(self) -> Array | float:
        """Problems that have waited for a verification are at other points of the schedule."""
        op, xp = self.op, self.op.xp
        first, last = map(int, op.single.floats(xp.min(self.steps), xp.max(self.steps)))
        if first == last:
            return self.schedule(first)
        rates = op.asarray([self.schedule(step) for step in range(first, last + 1)])
        return op.take(rates, xp.astype(self.steps - first, xp.int64))


class BatchSelfTuning(BatchSolver):
    """Each problem has its own rate, and refuses the steps that raise its f."""

    per_problem = (
        *BatchSolver.per_problem,
        *("moments", "rate", "unit", "streak", "refusals"),
        *("recent", "best_x", "best_f", "best_g"),
    )
    pace = Pace(checkup=250, knows_curvature=False)

    def __init__(self, options: FirstOrderOptions, objective: Objectives, x0: Array) -> None:
        super().__init__(options, objective, x0)
        op, recipe = self.op, options.recipe()
        self.moments = Moments(op, recipe, x0)
        self.rate = self.streak = self.refusals = op.zeros(objective.size)
        self.unit = op.full(objective.size, 1.0)
        """What gradients are multiplied by, to keep their squares in range."""
        self.recent: Array | None = None
        self.best_x: Array = UNSET
        self.best_f: Array = UNSET
        self.best_g: Array = UNSET
        if not recipe.beta:
            self.recent = op.zeros((step_size.MEMORY, objective.size))
            self.best_x, self.best_f, self.best_g = x0, op.full(objective.size, inf), x0

    @classmethod
    def suited_to(cls, options: Options) -> type[BatchSolver]:
        assert isinstance(options, FirstOrderOptions)
        return cls if options.learning_rate is None else BatchGivenRate

    def follow(self, mask: Array, lead: Lead, derivatives: Sequence[Array]) -> None:
        op = self.op
        self.move(mask, lead.x, lead.f, derivatives[0])
        rate, steepest = first_rate(op, self.x, self.f, self.g, *self.limits)
        if self.moments.second is not None:  # the rate is then a length
            steepest = op.where(steepest > op.tiny, steepest, 1.0)
            rate, self.unit = rate * steepest, op.where(mask, 1 / steepest, self.unit)
        self.rate = op.where(mask, rate, self.rate)
        self.moments.clear(mask)
        self.streak = op.where(mask, 0.0, self.streak)
        self.refusals = op.where(mask, 0.0, self.refusals)
        if self.recent is not None:
            self.recent = op.where(mask, self.f, self.recent)
            self._keep_as_best(self.f < self.best_f)

    def step(self) -> Report:
        op, x, f, given = self.op, self.x, self.f, self.moments.recipe.epsilon
        epsilon = op.eps if given is None else given * self.unit
        d = self.moments.direction(self.g * self.unit, epsilon)
        ahead = project(op, x - self.rate * d, *self.limits)
        slope = op.dot(self.g, ahead - x)
        downhill = (slope < 0) & (slope > -inf)
        ahead = op.where(downhill, ahead, x)
        ceiling = f if self.recent is None else op.max(self.recent)
        noise = self.objective.noise(ceiling)
        f_new, g = self.objective.evaluate(ahead, ceiling=ceiling + noise)

        end = op.dot(g, ahead - x)
        allowed = downhill & (f_new <= ceiling + noise) & op.xp.isfinite(f_new + end)
        coarse = allowed & (abs(f - f_new) < step_size.UNRESOLVED * noise)
        gain = op.where(coarse, -(slope + end) / 2, f - f_new)
        moved = allowed & (~coarse | (gain > (0 if self.recent is None else -inf)))
        had_momentum = self._tune(moved, downhill, gain / -slope)
        hidden = ~allowed & (-slope < step_size.SHORTEST * noise) & (self.refusals > 1)
        stalled = (~downhill & ~had_momentum) | hidden | (self.refusals > step_size.MOST_REFUSALS)
        moved = self.move(moved, ahead, f_new, g)
        if self.recent is not None:
            pushed = op.xp.concat([self.recent[1:, :], self.f[None, :]])
            self.recent = op.where(moved, pushed, self.recent)
            self._keep_as_best(self.f < self.best_f)
        left = op.where(moved, _STEPS_LEFT * abs(gain), inf)
        return Report(moved, stalled, x, f, None, abs(gain), left)

    def _tune(self, moved: Array, downhill: Array, share: Array) -> Array:
        """Set each rate by the `share` of its promise that a step kept; say which had momentum."""
        op, larger = self.op, self.op.maximum
        share = op.where(op.xp.isfinite(share), share, -inf)
        had_momentum = (self.streak > 0) & (self.recent is None)
        self.streak = op.where(moved, self.streak + 1, 0.0)
        self.refusals = op.where(moved, 0.0, self.refusals + 1)
        kept = step_size.GROW if self.recent is None else step_size.secant_factor(share, larger)
        refused = op.where(had_momentum, step_size.CUT, step_size.refusal_factor(share, larger))
        self.rate = self.rate * op.where(moved, kept, op.where(downhill, refused, 1.0))
        self.moments.clear(~moved, ("first",))
        return had_momentum

    def _keep_as_best(self, mask: Array) -> None:
        where = self.op.where
        self.best_x = where(mask, self.x, self.best_x)
        self.best_g = where(mask, self.g, self.best_g)
        self.best_f = where(mask, self.f, self.best_f)

    def finish(self, succeeded: Array) -> None:
        if self.recent is not None:  # a failure gives the lowest point seen
            self._keep_as_best(succeeded | ~(self.best_f < self.f))
            self.x, self.f, self.g = self.best_x, self.best_f, self.best_g
