"""The policy that finds a learning rate for mini-batches."""

from functools import cached_property
from math import inf, isfinite, nan

from ..arrays import Array, Scalar, Space
from ..arrays.space import Rule
from ..box import project
from ..lines.first_step import REACH, first_step_size
from ..lines.line_search import Wolfe
from ..lines.ray import Ray
from ..report import BUSY
from ..state import UNSET, stored
from ..stop import Cause, Stop
from .given_rate import WINDOW, Unchecked
from .policy import Outcome
from .self_tuning import slope_at_end
from .sources import MiniBatches

# What the rate is multiplied or divided by after a round. On nine regressions and classifiers,
# others up to 3 did no better.
_FACTOR = 2.0
# Batches have done their part once a round gains less than this share of the run's fall, or an
# epoch would get this share as far as one step on all the data.
_LEAST_GAIN, _LEAST_REACH = 1e-9, 0.1
# Adam's momentum carries a step on, so only this share of the best single step is safe.
_ADAM_SHARE = 0.25


def blend(op: Space, mean: Array, x: Array, share: Scalar) -> None:
    mean += (x - mean) * share


class AveragedRounds(Unchecked):
    """Goes in rounds of up to an epoch, and tunes the rate by the mean of each round's iterates.

    The mean is free of most of the sampling noise (Polyak and Juditsky 1992), so the rate can
    stay high. A round whose mean is no lower than the last is undone.
    """

    source: MiniBatches
    mean: Array = stored("mean")
    rate: float = stored("rate", 0.0)
    top_rate: float = stored("top_rate", 0.0)
    """The highest rate at which a round has gained."""
    round_length: int = stored("round_length", WINDOW)
    exhausted: bool = stored("exhausted", False)

    @cached_property
    def _blend(self) -> Rule:
        return self.space.compile(blend)

    def begin(self, x: Array, f: float, g: Array) -> None:
        super().begin(x, f, g)
        self.mean = self.space.copy(x)

    def rate_and_weight(self, step: int) -> tuple[float, float | None]:
        # The few rows left at the end of an epoch must not count as much as a full batch.
        return self.rate, self.source.share

    def propose(self, x: Array, f: Scalar, g: Array) -> float:
        super().propose(x, f, g)
        # Each iterate counts in proportion to its number in the round.
        share = 2 / (self.steps - self.source.reviewed_at + 1)
        self._blend(self.mean, self.proposal, share)
        return inf

    def is_review_due(self, batches: MiniBatches) -> bool:
        taken = self.steps - batches.reviewed_at
        ended = taken >= self.round_length or (taken > 0 and not batches.position)
        return ended or self.diverged or not self.rate

    def review(self, batches: MiniBatches) -> Outcome:
        x, f, g = batches.reviewed_x, batches.reviewed_f, batches.reviewed_g
        if not self.rate:
            self._find_rate(x, f, g)
            return BUSY, x, f, g
        space, mean, f_mean, g_mean, end = self.space, UNSET, inf, UNSET, nan
        if not self.diverged:
            mean = space.copy(project(space, self.mean, self.lower, self.upper))
            f_mean, g_mean = self.objective.value_and_gradient(mean)
            (end,) = space.floats(*slope_at_end(space, x, mean, g_mean))
        gain = f - f_mean
        if gain > 0 and isfinite(gain + end):
            x, f, g = mean, f_mean, g_mean
            self._keep_round(gain, end)
            self.exhausted = gain <= _LEAST_GAIN * (self.start_f - f)
        else:
            self._undo_round(x, wild=not -gain < self.start_f - f)
            self.exhausted = abs(gain) <= self.objective.noise(f) or self.rate < space.tiny
        if self.rate * batches.rows / batches.size() < _LEAST_REACH * self.top_rate:
            self.exhausted = True
        batches.record_review(x, f, g, self.steps)
        return BUSY, x, f, g

    def _keep_round(self, gain: float, slope_at_end: float) -> None:
        self.top_rate = max(self.top_rate, self.rate)
        if -slope_at_end > gain / 2:  # f still falls almost as steeply as it did
            self.rate *= _FACTOR
        elif slope_at_end > 0:  # the round overshot, or its mean is mostly noise
            self.rate /= _FACTOR
        self.round_length = min(2 * self.round_length, self.source.rows)

    def _undo_round(self, x: Array, wild: bool) -> None:
        """Go back to `x`. A `wild` round lost more than the whole run had gained."""
        self.proposal = self.origin = x
        self.mean, self.diverged = self.space.copy(x), False
        self.rate /= _FACTOR**2 if wild else _FACTOR
        if wild:
            self.stepper.clear()
            self.round_length = WINDOW
        else:
            self.stepper.halt_momentum()

    def _find_rate(self, x: Array, f: float, g: Array) -> None:
        """Start from the rate that is best for one step on all the data."""
        space, recipe = self.space, self.stepper.recipe
        size, steepest = space.floats(space.max_abs(x), space.max_abs(g))
        point = None
        if steepest and self.source.size() < self.source.rows:
            d = -g / (steepest if recipe.rho is None else abs(g) + space.eps * steepest)
            (slope,) = space.floats(space.dot(g, d))
            size = (size or 1.0) / REACH  # the shares below were tuned with all of it as the trial
            length = first_step_size(space.each, f, size, steepest, -slope / steepest) * steepest
            point = Ray(self.problem).search(x, f, g, d, slope, Wolfe(c2=0.5, strong=True), length)
        if point is None:
            self.exhausted = True
            return
        self.stepper.scale_to(steepest)
        if recipe.rho is None:
            self.rate = point.length * (1 - (recipe.beta or 0.0)) / steepest
        else:
            self.rate = point.length * (_ADAM_SHARE if recipe.unbiased else (1 - recipe.rho) ** 0.5)

    def forget(self) -> None:
        self.stepper.release()
        self.proposal = self.origin = self.mean = UNSET

    def candidates(self, stop: Stop, reviewed_f: float) -> tuple[list[Array], float]:
        if stop.cause is Cause.CALLBACK:
            return [self.proposal], inf
        mean = project(self.space, self.mean, self.lower, self.upper)
        return [] if self.diverged else [mean], reviewed_f
