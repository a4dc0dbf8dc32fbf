"""Steps that are never refused, as those at a given rate and those on mini-batches are."""

from math import inf, isfinite
from typing import NamedTuple

from ..arrays import Array, Scalar
from ..problem import Problem
from ..report import BUSY, ITERATED
from ..state import UNSET, stored
from ..stop import Cause, Stop
from .policy import Outcome, Policy, report_gain
from .randomness import Randomness
from .sources import MiniBatches, Source
from .stepper import Stepper
from .update_rule import Recipe

WINDOW = 16
"""Steps between two looks at a run, each of which waits for the device."""


class Setup(NamedTuple):
    """All that such steps need but their rate."""

    problem: Problem
    recipe: Recipe
    source: Source
    randomness: Randomness
    gtol: float | None


class Unchecked(Policy):
    """Takes every step that it proposes, with gradients from any source.

    On a device f stays there. Should the run end between two looks, the guarded update holds the
    iterates at its last point until `catch_up`.
    """

    keeps_gradient = False

    stepper: Stepper = stored("stepper")
    origin: Array = stored("origin")
    """Where the proposal was made, to go back to."""
    previous_f: Scalar = stored("previous_f", inf)
    previous_norm: Scalar = stored("previous_norm", inf)
    """The value and the gradient's norm at the origin before that."""
    diverged: bool = stored("diverged", False)

    def __init__(self, setup: Setup) -> None:
        problem, recipe, self.source, self.randomness, self.gtol = setup
        super().__init__(problem)
        self.measured = self.gtol is not None and not self.source.samples
        self.stepper = Stepper(self.space, problem.box, recipe, self.measured)

    def rate_and_weight(self, step: int) -> tuple[float, float | None]:
        """The rate of an update, and what multiplies its gradient."""
        raise NotImplementedError

    def last_rate(self) -> float:
        return self.rate_and_weight(self.steps - 1)[0]

    def is_review_due(self, batches: MiniBatches) -> bool:
        raise NotImplementedError

    def review(self, batches: MiniBatches) -> Outcome:
        """Evaluate the run on all the data."""
        raise NotImplementedError

    def candidates(self, stop: Stop) -> tuple[list[Array], bool]:
        """The points that a run on batches may return, and whether it returns the lowest seen."""
        return [self.proposal, self.origin], False

    def begin(self, x: Array, f: float, g: Array) -> None:
        self.start_f, self.origin = f, x
        self.proposal = x if self.source.samples else UNSET  # which awaits its batch's gradient
        self.stepper.clear()
        self.objective.forget_best(keep_looking=False)  # the result is the last iterate

    def propose(self, x: Array, f: Scalar, g: Array) -> float:
        stepper, randomness, on_host = self.stepper, self.randomness, self.space.on_host
        step = self.steps - self.source.samples
        rate, weight = self.rate_and_weight(step)
        guard = jitter = None
        if not on_host:
            guard = self.origin, f, self._least_norm() if self.measured else None
        if randomness.noise is not None:
            jitter = randomness.jitter(self.space, step)
        self.origin = x
        self.proposal = stepper.advance(x, g, rate, jitter, weight, guard)
        if not on_host:
            return inf
        if not isfinite(stepper.slope):
            self._go_back()
        return self.discount(float(stepper.norm)) if self.measured else inf

    def attempt(self, x: Array, f: Scalar, g: Array) -> Outcome:
        if self.diverged:
            raise Stop(Cause.DIVERGED)
        stepper, trial, on_host = self.stepper, self.proposal, self.space.on_host
        f_new, g = self.source.evaluate(trial, stepper.take_spare())
        if not on_host:
            self.previous_f, self.previous_norm = f, stepper.norm
        elif not isfinite(f_new):
            if f_new < 0 and not self.source.samples:
                raise Stop(Cause.UNBOUNDED)
            self._go_back()
            return BUSY, self.origin, f, UNSET
        self.proposal = UNSET
        self.steps += 1
        if self.steps % WINDOW or self.gtol is not None or self.source.samples:
            return ITERATED, trial, f_new, g
        f, f_new, slope, halted = self.space.floats(f, f_new, stepper.slope, stepper.halted)
        if halted or not isfinite(f_new + slope):  # `catch_up` deals with that
            return ITERATED, trial, f_new, g
        self.origin = trial  # which is sound, and this frees a vector for a verification
        return report_gain(x, f, abs(slope)), trial, f_new, self.space.copy(g)

    def catch_up(self, x: Array, f: Scalar, g: Array) -> tuple[Array, float, Array, float]:
        """Wait for the device, and give x, f, g and the gradient's norm where the run stands."""
        stepper, floats = self.stepper, self.space.floats
        f, slope, norm, halted = floats(f, stepper.slope, stepper.norm, stepper.halted)
        if halted:
            self.origin = self.proposal
        if halted == 1:  # the point that is held has not been evaluated again yet
            x, g = self.proposal, UNSET
            f, norm = floats(self.previous_f, self.previous_norm)
        if (halted or not isfinite(slope)) and not norm <= self._least_norm():
            self._go_back()
        return self.proposal if self.source.samples else x, f, g, self.discount(norm)

    def discount(self, norm: float) -> float:
        """The gradient's `norm`, which says nothing while the added noise is louder than `gtol`."""
        return norm if self._least_norm() >= 0 else inf

    def _least_norm(self) -> float:
        """The norm at which `gtol` will end the run; negative if none will."""
        gtol, randomness = self.gtol, self.randomness
        if gtol is None or (randomness.noise and randomness.level(self.steps) > gtol):
            return -1.0
        return gtol

    def _go_back(self) -> None:
        self.proposal, self.diverged = self.origin, True
        self.stepper.take_spare()

    def release(self) -> None:
        self.stepper.take_spare()
