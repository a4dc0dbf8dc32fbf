"""The policy that finds a learning rate for mini-batches."""

from enum import Enum
from functools import cached_property
from math import inf, isfinite, nan
from typing import Any, NamedTuple

from ..arrays import Array, Scalar, Space
from ..arrays.space import Rule
from ..box import project
from ..report import BUSY
from ..state import UNSET, stored
from ..stop import Cause, Stop
from .policy import Outcome
from .sources import MiniBatches
from .starting_rate import starting_rate
from .unchecked import WINDOW, Unchecked

# What the rate is multiplied or divided by after a round. On nine regressions and classifiers,
# others up to 3 did no better.
_FACTOR = 2.0
# Batches have done their part once a round gains less than this share of the run's fall, or an
# epoch would get this share as far as one step on all the data.
_LEAST_GAIN, _LEAST_REACH = 1e-9, 0.1
# On a rugged loss, short rounds would lower the rate for a gain that does not last. So they take so
# many steps, or this share of the run so far.
_RUGGED_STEPS, _RUGGED_SHARE = 48, 0.125
# There, a plain step's gradient is clipped at this many times its mean length over so many steps.
_CLIP, _CLIP_MEMORY = 2.0, 20
# A subset has at least so many batches and rows, and this share of those of a round.
_SUBSET_BATCHES, _SUBSET_ROWS, _SUBSET_SHARE = 4, 128, 0.12
# A subset is believed that a round was bad, if that lost this share of the run's fall.
_CLEAR_LOSS = 0.1
# The rate is too high where the iterates lie above their mean by this many times a round's gain,
# and is raised only where they lie within this share of it.
_WIDE_GAP, _NARROW_GAP = 2.0, 0.05
# A round is undone if this share of the variables stop affecting f, as when ReLU units die; and
# more may, by this many times the share of f that it gained. This share lowers the rate, without
# which deep networks end a quarter higher.
_KILLED, _KILLED_PER_GAIN, _WEAKENED = 0.25, 1.6, 0.15
# Deep ReLU networks start on a plateau, which a lower rate only leaves later. So where some slopes
# are zero, the rate is held for so many epochs while f is within this share of its first value.
_PATIENCE, PLATEAU = 20, 0.02
# Under noise, each round with no clear gain makes the next last this share of the run so far, and
# changes the rate by this factor. So many in a row end the run; twice as many on a rugged loss.
_IDLE_SHARE, _IDLE_FACTOR, MOST_IDLE = 0.5, 1.3, 4
# The rounding error of float32. Values that are coarser than that are treated as random.
_SINGLE = 2.0**-23
# The noise falls with f, so its variance is a moving average over only a few rounds.
_SCATTER_DECAY = 0.7


def blend(op: Space, mean: Array, x: Array, share: Scalar) -> None:
    mean += (x - mean) * share


class Round(Enum):
    """How the mean of a round compares with the base. The last two are undone."""

    GAINED = "lower"
    LEVEL = "on the plateau of the start"
    UNCLEAR = "within the scatter"
    SLIPPED = "a little higher, but only on a subset"
    WORSE = "higher"
    WILD = "above the start or not finite, or many variables have stopped affecting f"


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
    stay high. It is compared with the last one that was kept, the base: on a subset of rows while
    that tells them apart, and then on all the data. A round that is clearly worse is undone.
    """

    source: MiniBatches
    mean: Array = stored("mean")
    rate: float = stored("rate", 0.0)
    top_rate: float = stored("top_rate", 0.0)
    """The highest rate at which a round, or a single step, has gained."""
    round_length: int = stored("round_length", WINDOW)
    began: int = stored("began", 0)
    """The steps before this round."""
    exhausted: bool = stored("exhausted", False)
    """Whether batches have done all that they can."""
    subset: int = stored("subset", 0)
    """The rows on which rounds are compared; zero for all."""
    base_x: Array = stored("base_x")
    base_f: float = stored("base_f", nan)
    """The value to beat. Gains that are lost in the scatter add up against it."""
    base_live: float = stored("base_live", 0.0)
    scatter: float = stored("scatter", 0.0)
    """How far two values at one point differ, as under dropout."""
    is_stale: bool = stored("is_stale", True)
    """Whether the base has yet to be read on the present subset."""
    is_rugged: bool = stored("is_rugged", False)
    """Whether f has shown a kink or a concave stretch, as a network's loss does."""
    usual_length: Scalar | None = stored("usual_length")
    """That of a batch's gradient, where those are clipped."""
    _clipping: Any = 1.0
    """What that multiplies the present one by."""
    in_noise: bool = stored("in_noise", False)
    """Whether a gain on all the data has been lost in the scatter."""
    idle: int = stored("idle_rounds", 0)
    """Such rounds in a row."""

    @cached_property
    def _blend(self) -> Rule:
        return self.space.compile(blend)

    def begin(self, x: Array, f: float, g: Array) -> None:
        super().begin(x, f, g)
        batches, self.base_x, self.mean = self.source, x, self.space.copy(x)
        rows = max(_SUBSET_BATCHES * batches.size(), _SUBSET_ROWS)
        self.subset = batches.subset_for(min(rows, batches.data.largest_subset))

    def rate_and_weight(self, step: int) -> tuple[float, float | None]:
        # The few rows left at the end of an epoch must not count as much as a full batch.
        return self.rate, self.source.share * self._clipping

    def propose(self, x: Array, f: Scalar, g: Array) -> float:
        if self.is_rugged and self.stepper.recipe.rho is None:
            self._clip(g)
        super().propose(x, f, g)
        # Each iterate counts in proportion to its number in the round.
        self._blend(self.mean, self.proposal, 2 / (self.steps - self.began + 1))
        return inf

    def _clip(self, g: Array) -> None:
        """One steep batch can undo many epochs (Pascanu, Mikolov and Bengio 2013)."""
        space = self.space
        length = space.dot(g, g) ** 0.5 * self.source.share + space.tiny
        usual = length if self.usual_length is None else self.usual_length
        clipped = space.minimum(length, _CLIP * usual)
        self._clipping = clipped / length
        self.usual_length = space.maximum(
            usual + (clipped - usual) / _CLIP_MEMORY, length * space.eps**0.5
        )

    def is_review_due(self, batches: MiniBatches) -> bool:
        if self.exhausted:
            return False
        if self.diverged or self.is_stale:
            return True
        taken = self.steps - self.began
        if self.in_noise:
            return not batches.position and taken >= max(_IDLE_SHARE * self.began, WINDOW)
        if batches.position:
            return taken >= self.round_length and self.round_length < batches.steps_per_epoch()
        if self.is_rugged:
            return taken >= max(min(self.round_length, _RUGGED_STEPS), _RUGGED_SHARE * self.began)
        # The few steps that are left of an epoch would say little.
        return taken >= (WINDOW if self.scatter else min(WINDOW, batches.steps_per_epoch()))

    def review(self, batches: MiniBatches) -> Outcome:
        """Each kind makes all its calls before it changes the state, so that a run can resume."""
        on_all_data = not self.subset
        kept = self._read_base() if self.is_stale else self._end_round()
        self.began = self.steps
        if on_all_data and kept is not None:
            batches.record_review(kept.x, kept.f, kept.g, self.steps)
        if not on_all_data:
            return BUSY, self.base_x, self.base_f, UNSET
        return BUSY, batches.reviewed_x, batches.reviewed_f, batches.reviewed_g

    def _read(self, x: Array) -> Reading:
        space = self.space
        with self.source.on_subset(self.subset):
            f, g = self.objective.value_and_gradient(x)
        slope, live = space.floats(space.dot(g, x - self.base_x), space.xp.count_nonzero(g))
        return Reading(x, f, g, slope if isfinite(f) else nan, live)

    def _value(self, x: Array) -> float:
        with self.source.on_subset(self.subset):
            return self.objective.value_alone(x)

    def _scatter_with(self, at: Reading) -> float:
        """`scatter`, revised by a second value at one point."""
        precision, old = self.objective.precision, self.scatter
        change = abs(self._value(at.x) - at.f)
        if precision > _SINGLE:
            change = max(change, precision * abs(at.f) / 4)
        elif not (old or change > self.objective.noise(at.f)):
            return old
        variance = _SCATTER_DECAY * (old or change) ** 2 + (1 - _SCATTER_DECAY) * change**2
        return variance**0.5 if isfinite(change) else old

    def _read_base(self) -> Reading:
        base = self._read(self.base_x)
        if not (self.rate or isfinite(base.slope)):
            raise Stop(Cause.NOT_FINITE)
        scatter = self._scatter_with(base)
        if not self.rate:
            with self.source.on_subset(self.subset):
                self._find_rate(base, scatter)
        self.base_f, self.base_live, self.scatter, self.is_stale = base.f, base.live, scatter, False
        if not self.rate:
            self.exhausted = True
            self._revise_subset(in_doubt=False)
        return base

    def _find_rate(self, base: Reading, scatter: float) -> None:
        """It stays zero if batches cannot help."""
        if not scatter and self.source.size() == self.source.rows:
            return
        found = starting_rate(self.problem, self.stepper.recipe, base.x, base.f, base.g, scatter)
        if found is not None:
            self.rate, self.top_rate, steepest = found
            self.stepper.scale_to(steepest)

    def _end_round(self) -> Reading | None:
        """Keep or undo it, and set the rate. Gives the new base, if there is one."""
        space, mean, scatter, gap = self.space, None, self.scatter, 0.0
        if not self.diverged:
            mean = self._read(space.copy(project(space, self.mean, self.lower, self.upper)))
            # A last layer of zeros hides dropout at the start. A wild value says nothing of it.
            if (scatter or not self.began) and mean.f < max(self.start_f, self.base_f):
                scatter = self._scatter_with(mean)
        is_rugged = self.is_rugged or (mean is not None and self._shows_rugged(mean, scatter))
        finding = self._judge(mean, scatter, is_rugged)
        # On all the data, another pass would cost more than it tells.
        if mean is not None and finding is Round.GAINED and (self.subset or scatter):
            gap = self._value(self.proposal) - mean.f

        self.scatter, self.is_rugged, kept = scatter, is_rugged, None
        if mean is None or finding in (Round.WORSE, Round.WILD):
            self._undo_round(finding, mean)
        else:
            self._keep_round(finding, kept := mean, gap)
        least = space.eps if scatter else _LEAST_REACH / self.source.steps_per_epoch()
        self.exhausted |= self.rate < max(least * self.top_rate, space.tiny)
        self._revise_subset(in_doubt=finding in (Round.UNCLEAR, Round.SLIPPED))
        return kept

    def _judge(self, mean: Reading | None, scatter: float, is_rugged: bool) -> Round:
        if mean is None or not isfinite(mean.slope):
            return Round.WILD
        f, start_f = self.base_f, self.start_f
        gain, fall = f - mean.f, max(start_f - f, 0.0)
        if (self._died(mean) - _KILLED) * abs(f) > _KILLED_PER_GAIN * max(gain, 0.0):
            return Round.WILD
        is_level = max(abs(start_f - mean.f), fall) < PLATEAU * abs(start_f)
        may_wait = (is_rugged or mean.live < self.space.n) and self.source.epoch < _PATIENCE
        if is_level and may_wait and not self._is_steep(mean):
            return Round.LEVEL
        if abs(gain) < 2 * scatter:
            return Round.UNCLEAR
        if gain > 0:
            return Round.GAINED
        if self.subset and -gain < _CLEAR_LOSS * fall:
            return Round.SLIPPED
        return Round.WORSE if -gain < fall else Round.WILD

    def _shows_rugged(self, mean: Reading, scatter: float) -> bool:
        """A convex f falls by at least its final slope, and a smooth one keeps its zero slopes."""
        noise = 4 * scatter + 100 * self.objective.noise(self.base_f)
        changed = bool(self.base_live) and abs(mean.live - self.base_live) > 1
        return changed or -mean.slope > self.base_f - mean.f + noise

    def _died(self, mean: Reading) -> float:
        """The share of the variables that have stopped affecting f."""
        return 1 - mean.live / max(self.base_live, 1)

    def _is_steep(self, mean: Reading) -> bool:
        """Whether f still falls almost as it did."""
        return -2 * mean.slope > self.base_f - mean.f > 0

    def _keep_round(self, finding: Round, mean: Reading, gap: float) -> None:
        """The last iterate lies `gap` above the mean."""
        gain, to_beat = self.base_f - mean.f, mean.f
        if finding is Round.GAINED:
            self.top_rate, self.idle = max(self.top_rate, self.rate), 0
            self.exhausted = not self.scatter and gain <= _LEAST_GAIN * (self.start_f - mean.f)
            self.rate *= self._factor_after_gain(mean, gain, gap)
        elif finding is Round.SLIPPED:
            self.rate /= _FACTOR
        elif finding is Round.UNCLEAR and not self.subset:
            if self.is_rugged and mean.slope < 0:  # which is the less noisy witness
                self.rate *= _IDLE_FACTOR
            else:
                self.rate /= _IDLE_FACTOR
            self.idle, self.in_noise, to_beat = self.idle + 1, True, self.base_f
            self.exhausted = self.idle >= MOST_IDLE * (2 if self.is_rugged else 1)
        self.base_x, self.base_f, self.base_live = mean.x, to_beat, mean.live
        self.round_length = min(2 * self.round_length, max(self.source.rows, _RUGGED_STEPS))

    def _factor_after_gain(self, mean: Reading, gain: float, gap: float) -> float:
        noise = 2 * self.scatter
        overshot, is_noisy = mean.slope > noise, not gap <= _WIDE_GAP * gain + noise
        if overshot or is_noisy or self._died(mean) > _WEAKENED:
            return 1 / _FACTOR
        return _FACTOR if self._is_steep(mean) and gap <= _NARROW_GAP * gain else 1.0

    def _revise_subset(self, in_doubt: bool) -> None:
        """A subset grows with the rounds, and with doubt. Only all the data can end the rounds."""
        if not self.subset:
            return
        batches = self.source
        rows = min(self.round_length * batches.size(), batches.rows) * _SUBSET_SHARE
        rows = min(rows, batches.data.largest_subset)
        # A new subset has to read the base again, so it must be twice the size to be worth it.
        rows = max(rows, 2 * self.subset) if in_doubt or rows >= 2 * self.subset else self.subset
        if (subset := 0 if self.exhausted else batches.subset_for(rows)) != self.subset:
            self.subset, self.exhausted, self.is_stale = subset, False, True

    def _undo_round(self, finding: Round, mean: Reading | None) -> None:
        if self.scatter:
            self.is_stale = True  # the value to beat may have been a lucky one
        elif mean is not None:  # as from a start at the answer
            self.exhausted = abs(mean.f - self.base_f) <= self.objective.noise(self.base_f)
        self.proposal = self.origin = self.base_x
        self.mean, self.diverged = self.space.copy(self.base_x), False
        if finding is Round.WORSE:
            self.rate /= _FACTOR
            self.stepper.halt_momentum()
        else:
            self.rate, self.round_length = self.rate / _FACTOR**2, WINDOW
            self.stepper.clear()
            self.usual_length = None

    def forget(self) -> None:
        self.stepper.release()
        self.proposal = self.origin = self.mean = self.base_x = UNSET

    def candidates(self, stop: Stop) -> tuple[list[Array], bool]:
        if stop.cause is Cause.CALLBACK:
            return [self.proposal], False
        points = [self.base_x] if self.began > self.source.reviewed_at else []
        if self.steps > self.began and not self.diverged:
            points.insert(0, project(self.space, self.mean, self.lower, self.upper))
        return points, True
