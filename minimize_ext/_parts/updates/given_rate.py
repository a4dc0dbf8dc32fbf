"""The policy that steps at the user's learning rate."""

from collections.abc import Mapping
from contextlib import suppress
from math import inf, isfinite
from typing import Any

from ..arrays import Space
from ..report import ITERATED
from ..state import UNSET
from ..stop import Cause, Stop
from .policy import Outcome, Schedule, report_gain
from .sources import MiniBatches
from .unchecked import WINDOW, Setup, Unchecked

# Reviews on all the data only serve to end the run, so they grow rarer to cost next to nothing.
_REVIEW_GROWTH, _REVIEW_GAP = 1.2, 8 * WINDOW
# Unless `gtol` is given, they wait for an epoch to promise under this share of the loss, or for the
# run to have doubled its steps and gone on for so many epochs.
_AT_REST, _IDLE_EPOCHS = 1e-7, 50
_RISEN = (
    " `fun` is higher than at the start, so the step size is probably too large: lower "
    "`learning_rate`, or leave it out. Otherwise check `jac` with `minimize_ext.check_gradient`."
)


class GivenRate(Unchecked):
    """The textbook's iterates, never altered."""

    def __init__(self, setup: Setup, schedule: Schedule) -> None:
        super().__init__(setup)
        self.schedule = schedule

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        if not self.source.samples:  # under another `gtol`, the run may not end here
            self.stepper.lift_guard()

    def rate_and_weight(self, step: int) -> tuple[float, float | None]:
        return self.schedule(step), None

    def is_review_due(self, batches: MiniBatches) -> bool:
        last = batches.reviewed_at
        if batches.position or self.steps < _REVIEW_GROWTH * last + _REVIEW_GAP:
            return False
        epoch = batches.steps_per_epoch()
        if self.gtol is not None or self.steps >= 2 * last + _IDLE_EPOCHS * epoch:
            return True
        if self.steps % _REVIEW_GAP >= epoch:  # a look waits for the device
            return False
        (slope,) = self.space.floats(self.stepper.slope)
        return not abs(slope) * epoch > _AT_REST * abs(self.start_f)

    def review(self, batches: MiniBatches) -> Outcome:
        """It completes the iteration that made it due, and reports the gain since the last one."""
        x, x_before, f_before = self.proposal, batches.reviewed_x, batches.reviewed_f
        f, g = (inf, UNSET) if self.diverged else self.objective.value_and_gradient(x)
        if not isfinite(f):
            raise Stop(Cause.DIVERGED)
        batches.record_review(x, f, g, self.steps)
        if self.gtol is not None:
            return ITERATED, x, f, g
        return report_gain(x_before, f_before, abs(f_before - f)), x, f, g

    def explain(self, stop: Stop, f: float) -> Stop:
        if self.diverged or stop.cause is Cause.DIVERGED:
            return Stop(Cause.NOT_FINITE if self._had_bad_start() else Cause.DIVERGED)
        if stop.cause is Cause.ITERATIONS and f > self.start_f:
            return Stop(stop.cause, stop.message + _RISEN)
        return stop

    def _had_bad_start(self) -> bool:
        """A run in its first epoch may have set out from a gradient that was never checked."""
        batches, space = self.source, self.space
        if (
            isinstance(batches, MiniBatches)
            and batches.reviewed_g is None
            and batches.passes() <= 1
        ):
            with suppress(Stop):  # a limit on calls
                g = self.objective.borrow_gradient(batches.reviewed_x)
                return not isfinite(*space.floats(space.max_abs(g)))
        return False
