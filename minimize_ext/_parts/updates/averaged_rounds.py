"""The policy that finds a learning rate for mini-batches."""

from functools import cached_property
from math import inf, isfinite, nan
from typing import NamedTuple

from ..arrays import Array, Scalar, Space
from ..arrays.space import Rule
from ..box import project
from ..lines.first_step import REACH, first_step_size
from ..lines.line_search import Wolfe
from ..lines.ray import Ray
from ..report import BUSY
from ..state import UNSET, stored
from ..stop import Cause, Stop, converged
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
# Only these shares of the best single step are safe for many: Adam's momentum carries a step on,
# and a plain one is amplified along directions that curve more than the gradient's.
_ADAM_SHARE, _PLAIN_SHARE = 0.25, 0.125
# A panel has at least so many batches and rows, and this share of those of a round.
_PANEL_BATCHES, _PANEL_ROWS, _PANEL_SHARE = 4, 128, 0.12
# A panel is believed that a round was bad, if that lost this share of the run's fall.
_CLEAR_LOSS = 0.1
# The rate is too high where the iterates lie above their mean by this many times a round's gain,
# and is raised only where they lie within this share of it.
_WIDE_GAP, _NARROW_GAP = 2.0, 0.05
# A round is undone if this share of the variables stop affecting f, as when ReLU units die; and
# more may, by this many times the share of f that it gained. This share lowers the rate.
_KILLED, _KILLED_PER_GAIN, _WEAKENED = 0.25, 1.6, 0.15
# Deep ReLU networks start on a plateau, which a lower rate only leaves later. So where some slopes
# are zero, the rate is held for so many epochs while f is within this share of its first value.
_PATIENCE, _PLATEAU = 20, 0.02
# Under noise, each round with no clear gain makes the next last this share of the run so far, and
# lowers the rate by this factor. So many in a row end the run.
_IDLE_SHARE, _IDLE_FACTOR, _MOST_IDLE = 0.5, 1.3, 4
# The rounding error of float32. Values that are coarser than that are treated as random.
_SINGLE = 2.0**-23


def blend(op: Space, mean: Array, x: Array, share: Scalar) -> None:
    mean += (x - mean) * share


class Reading(NamedTuple):
    """What a review finds at a point."""

    x: Array
    f: float
    g: Array
    slope: float
    """Along the way from the base to here. It is not finite if f or g is not."""
    live: float
    """The entries of g that are not zero."""


class AveragedRounds(Unchecked):
    """Goes in rounds, and tunes the rate by the mean of each round's iterates.

    The mean is free of most of the sampling noise (Polyak and Juditsky 1992), so the rate can
    stay high. It is compared with the last one that was kept, the base: on a panel of rows while
    that tells them apart, and then on all the data. A round that is clearly worse is undone.
    """

    source: MiniBatches
    mean: Array = stored("mean")
    rate: float = stored("rate", 0.0)
    top_rate: float = stored("top_rate", 0.0)
    """The highest rate at which a round, or a single step, has gained."""
    safe_rate: float = stored("safe_rate", inf)
    """Well below the last that killed variables. It recovers while none die."""
    round_length: int = stored("round_length", WINDOW)
    began: int = stored("began", 0)
    """The steps before this round."""
    exhausted: bool = stored("exhausted", False)
    panel: int = stored("panel", 0)
    base_x: Array = stored("base_x")
    base_f: float = stored("base_f", nan)
    """The value to beat. Gains that are lost in the scatter add up against it."""
    base_live: float = stored("base_live", 0.0)
    scatter: float = stored("scatter", 0.0)
    """How far two values at one point differ, as under dropout."""
    idle: int = stored("idle_rounds", 0)
    """Zero until a gain on all the data is lost in the scatter; then one more than such rounds."""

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
        self._blend(self.mean, self.proposal, 2 / (self.steps - self.began + 1))
        return inf

    def is_review_due(self, batches: MiniBatches) -> bool:
        if self.diverged or not self.rate:
            return True
        taken = self.steps - self.began
        if self.idle:
            return not batches.position and taken >= max(_IDLE_SHARE * self.began, WINDOW)
        if batches.position:
            return taken >= self.round_length
        # The few steps that are left of an epoch would say little.
        return taken >= (WINDOW if self.scatter else min(WINDOW, batches.steps_per_epoch()))

    def review(self, batches: MiniBatches) -> Outcome:
        if not self.rate:
            return self._set_out(batches.reviewed_x)
        kept, is_unclear = self._judge_round()
        if self.rate * batches.steps_per_epoch() < _LEAST_REACH * self.top_rate:
            self.exhausted = not self.scatter or self.rate < self.space.eps * self.top_rate
        self.exhausted |= self.idle > _MOST_IDLE
        if self.panel:
            rows = min(self.round_length * batches.size(), batches.rows) * _PANEL_SHARE
            rows = max(self.panel * (2 if is_unclear else 1), min(rows, batches.data.largest_panel))
            if (panel := 0 if self.exhausted else batches.panel_for(rows)) != self.panel:
                self.panel, self.exhausted = panel, False
                kept = self._rebase(self.base_x)
        return self._begin_round(kept)

    def _begin_round(self, kept: Reading | None) -> Outcome:
        batches, self.began = self.source, self.steps
        if self.panel:
            return BUSY, self.base_x, self.base_f, UNSET
        if kept is not None:
            batches.record_review(kept.x, kept.f, kept.g, self.steps)
        return BUSY, batches.reviewed_x, batches.reviewed_f, batches.reviewed_g

    def _set_out(self, x: Array) -> Outcome:
        batches = self.source
        rows = min(max(_PANEL_BATCHES * batches.size(), _PANEL_ROWS), batches.data.largest_panel)
        self.panel, self.base_x = batches.panel_for(rows), x
        if not isfinite((start := self._rebase(x)).slope):
            raise Stop(Cause.NOT_FINITE)
        with batches.on_panel(self.panel):
            self._find_rate(x, start.f, start.g)
        if not self.rate and self.panel:
            self.panel = 0
            self._find_rate(*(start := self._rebase(x))[:3])
        self.exhausted = not self.rate
        return self._begin_round(start)

    def _read(self, x: Array) -> Reading:
        space = self.space
        with self.source.on_panel(self.panel):
            f, g = self.objective.value_and_gradient(x)
        slope, live = space.floats(
            *slope_at_end(space, self.base_x, x, g), space.xp.count_nonzero(g)
        )
        return Reading(x, f, g, slope if isfinite(f) else nan, live)

    def _value(self, x: Array) -> float:
        with self.source.on_panel(self.panel):
            return self.objective.value_alone(x)

    def _rebase(self, x: Array) -> Reading:
        """Read the base on a new panel."""
        base = self._read(x)
        self.base_f, self.base_live = base.f, base.live
        self._measure_scatter(base)
        return base

    def _measure_scatter(self, at: Reading) -> None:
        precision = self.objective.precision
        change = abs(self._value(at.x) - at.f)
        if precision > _SINGLE:
            change = max(change, precision * abs(at.f) / 4)
        elif not (self.scatter or change > self.objective.noise(at.f)):
            return
        if isfinite(change):
            self.scatter = (0.7 * (self.scatter or change) ** 2 + 0.3 * change**2) ** 0.5

    def _judge_round(self) -> tuple[Reading | None, bool]:
        """Keep or undo it, and set the rate. Gives a new base, and whether the gain is unclear."""
        if self.diverged:
            self._undo_round(wild=True)
            return None, False
        space, f = self.space, self.base_f
        mean = self._read(space.copy(project(space, self.mean, self.lower, self.upper)))
        gain, fall = f - mean.f, max(self.start_f - f, 0.0)
        dead = 1 - mean.live / max(self.base_live, 1)
        if not isfinite(mean.slope):
            self._undo_round(wild=True)
            return None, False
        if (dead - _KILLED) * abs(f) > _KILLED_PER_GAIN * max(gain, 0.0):
            self.safe_rate = min(self.safe_rate, self.rate / _FACTOR**1.5)
            self._undo_round(wild=True)
            return None, False
        if self.scatter or not self.began:  # a last layer of zeros hides dropout at the start
            self._measure_scatter(mean)

        is_steep = gain > 0 and -mean.slope > gain / 2  # f still falls almost as it did
        is_level = max(abs(self.start_f - mean.f), fall) < _PLATEAU * abs(self.start_f)
        is_unclear, to_beat = False, mean.f
        if is_level and not is_steep and mean.live < space.n and self.source.epoch < _PATIENCE:
            pass
        elif abs(gain) < 2 * self.scatter:
            is_unclear = True
            if not self.panel:
                self.rate, self.idle, to_beat = self.rate / _IDLE_FACTOR, self.idle + 1, f
        elif gain > 0:
            self._adjust_rate(mean, gain, is_steep, dead)
            self.exhausted = not self.scatter and gain <= _LEAST_GAIN * (self.start_f - mean.f)
            self.idle = min(self.idle, 1)
        elif self.panel and -gain < _CLEAR_LOSS * fall:
            self.rate, is_unclear = self.rate / _FACTOR, True
        else:
            self._undo_round(wild=not -gain < fall)
            if self.scatter:  # the value to beat may have been a lucky one
                self.base_f = self._value(self.base_x)
            else:
                self.exhausted |= -gain <= self.objective.noise(f)
            return None, bool(self.panel) and self.source.epoch > 0
        self.base_x, self.base_f, self.base_live = mean.x, to_beat, mean.live
        self.round_length = min(2 * self.round_length, self.source.rows)
        return mean, is_unclear

    def _adjust_rate(self, mean: Reading, gain: float, is_steep: bool, dead: float) -> None:
        self.top_rate, noise = max(self.top_rate, self.rate), 2 * self.scatter
        # On all the data, another pass would cost more than it tells.
        gap = self._value(self.proposal) - mean.f if self.panel or noise else 0.0
        if mean.slope > noise or not gap <= _WIDE_GAP * gain + noise or dead > _WEAKENED:
            self.rate /= _FACTOR  # the round overshot, or its mean is mostly noise
        elif is_steep and gap <= _NARROW_GAP * gain:
            if dead <= 0 and self.safe_rate <= self.rate:
                self.safe_rate = self.rate * _FACTOR**0.5
            self.rate = min(self.rate * _FACTOR, max(self.rate, self.safe_rate))

    def _undo_round(self, wild: bool) -> None:
        """Go back to the base. A `wild` round lost more than the whole run had gained."""
        self.proposal = self.origin = self.base_x
        self.mean, self.diverged = self.space.copy(self.base_x), False
        self.rate /= _FACTOR**2 if wild else _FACTOR
        self.exhausted = self.rate < self.space.tiny
        if wild:
            self.stepper.clear()
            self.round_length = WINDOW
        else:
            self.stepper.halt_momentum()

    def _find_rate(self, x: Array, f: float, g: Array) -> None:
        """Start from the rate that is best for one step. It stays zero if batches cannot help."""
        space, recipe, batches = self.space, self.stepper.recipe, self.source
        size, steepest = space.floats(space.max_abs(x), space.max_abs(g))
        if not steepest or (batches.size() == batches.rows and not self.scatter):
            return
        d = -g / (steepest if recipe.rho is None else abs(g) + space.eps * steepest)
        (slope,) = space.floats(space.dot(g, d))
        size = (size or 1.0) / REACH  # the shares below were tuned with all of it as the trial
        length = first_step_size(space.each, f, size, steepest, -slope / steepest) * steepest
        point = Ray(self.problem).search(x, f, g, d, slope, Wolfe(c2=0.5, strong=True), length)
        if self.scatter:  # a step that seemed best must promise more than luck could give
            length = max(point.length if point else 0.0, min(10 * self.scatter / -slope, length))
        elif point is None:
            return
        else:
            length = point.length
        self.stepper.scale_to(steepest)
        if recipe.rho is None:
            self.top_rate = length * (1 - (recipe.beta or 0.0)) / steepest
            self.rate = min(self.top_rate, _PLAIN_SHARE * length / steepest)
        else:
            self.rate = length * (_ADAM_SHARE if recipe.unbiased else (1 - recipe.rho) ** 0.5)

    def end_in_noise(self) -> Stop:
        """How a run on a random loss ends. One that has gained next to nothing may be stuck."""
        fall = self.start_f - self.base_f
        clear = fall > max(_PLATEAU * abs(self.start_f), 10 * self.scatter)
        noise = f"`fun` varies by about {self.scatter:.1g} at one point"
        if clear and self.idle > _MOST_IDLE and self.gtol is None:
            return converged(f"No more gain can be told from the noise: {noise}.")
        return Stop(
            Cause.NOISY,
            f"No gain can be told from the noise: {noise}. Either x is about as good as that "
            "allows, or the run is stuck: try another start, larger batches or a `learning_rate`.",
        )

    def forget(self) -> None:
        self.stepper.release()
        self.proposal = self.origin = self.mean = self.base_x = UNSET

    def candidates(self, stop: Stop) -> tuple[list[Array], bool]:
        if stop.cause is Cause.CALLBACK:
            return [self.proposal], False
        points = [self.base_x] if self.panel else []
        if self.steps > self.began and not self.diverged:
            points.insert(0, project(self.space, self.mean, self.lower, self.upper))
        return points, True
