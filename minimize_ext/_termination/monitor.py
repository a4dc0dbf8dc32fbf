"""Watches a run's steps, and says when its end should be verified."""

from math import inf

from .._parts.arrays import Array, Scalar, Space
from .._parts.arrays.floats import Each
from .._parts.report import Report
from .._parts.state import Stateful, stored
from .._parts.stop import is_unbounded
from .._parts.tolerances import Tolerances
from .._solvers.solver import Pace
from .accuracy import FTOL, SLACK, Accuracy
from .landscape import Landscape
from .site import Site
from .valleys import is_regular

# A step that gains over this share of the run's fall may be irregular on a smooth function too.
_SMALL_STEP = 1e-5
# So many regular steps make up for a small one that was not.
_ROUGH_MEMORY = 4
# Slopes can guide a run that f is too coarse to follow, but not for ever.
_MOST_IDLE_STEPS = 20
# The steps that a well-conditioned problem takes. A run's length goes as the root of the condition.
_SHORT_RUN = 30.0
_FLATTEST_UNMODELLED = 1e-4
# Each false alarm divides the gain that raises the next by this, down to this share. A run that is
# asked again and again in a curved valley would sooner or later pass by chance.
_BACK_OFF, _LEAST_SLACK = 30.0, 1e-6
# The most steps that false alarms put off the next verification, and that lie between checkups.
_LONGEST_WAIT, _LONGEST_GAP = 16.0, 2500.0
# A solver has overlooked a gain that is this many times what it thought was left.
_OVERLOOKED = 1e4
# So many revisions of the noise in a row, with no step between, each call for the next.
_MOST_REVISIONS = 10
# x is heading for the origin once it has shrunk to this share of its start.
_NEAR_ORIGIN = 1e-2
# The size of x is looked at after every so many steps, and whenever f is below this.
_LOOK_EVERY, _PLUNGING = 64, -1e15


def step_and_size(op: Space, before: Array, x: Array) -> tuple[Scalar, Scalar]:
    return op.max_abs(x - before), op.max_abs(x)


class Monitor(Stateful):
    """It alone keeps count of a run's progress, for one problem or for each of a batch."""

    start_f: Each = stored("start_f", 0.0)
    start_size: Each = stored("start_size", 0.0)
    lowest: Each = stored("lowest_f", inf)
    extent: Each = stored("extent", inf)
    """How much f varies over the size of x, if a verification found that to be below the fall."""
    left: Each = stored("left", inf)
    """The solver's last estimate of the gain that is left."""
    gain: Each = stored("gain", 0.0)
    """What the last step gained, if it was only a checkup that raised the doubt."""
    steps: Each = stored("steps", 0.0)
    lowest_at: Each = stored("lowest_at", 0.0)
    rough_until: Each = stored("rough_until", 0.0)
    irregular: Each = stored("irregular_steps", 0.0)
    """How far irregular steps have lately outnumbered regular ones."""
    alarms: Each = stored("false_alarms", 0.0)
    wait_until: Each = stored("wait_until", 0.0)
    """After a false alarm, no doubt is raised before this step."""
    checkup_at: Each = stored("checkup_at", inf)
    checkup_gap: Each = stored("checkup_gap", 0.0)
    checkup_f: Each = stored("checkup_f", inf)
    restart_f: Each = stored("restart_f", inf)
    futile: Each = stored("futile_restarts", 0.0)
    revisions: Each = stored("revisions", 0.0)
    revised_at: Each = stored("revised_at", 0.0)
    """How many verifications in a row have only revised a measurement, all at this step."""
    origin_below: Each = stored("origin_below", 0.0)
    """The size of x below which the origin is worth a try."""
    doubtful: Each = stored("doubtful", False)
    """Whether the point should be verified. The next three say more."""
    stalled: Each = stored("stalled", False)
    shrunk: Each = stored("shrunk", False)
    unbounded: Each = stored("unbounded", False)

    def __init__(self, op: Space, tolerances: Tolerances, pace: Pace, exact: bool) -> None:
        self.op, self.slack, self.restarts = op, pace.slack, pace.restarts
        self.by_default, self.needs_gtol = tolerances.by_default, tolerances.needs_gtol
        self.modelled = pace.knows_curvature and pace.slack <= 1
        self.widest = max(pace.slack, _LEAST_SLACK) * FTOL
        """After a regular step, no doubt is raised while this share of the fall is left."""
        self.unseen = 1e-3 if exact else 0.1
        """The share of the noise down to which steps are followed. Exact slopes see below it."""
        self.checkup_at = self.checkup_gap = pace.checkup
        self.may_move, self.knows_curvature = pace.may_move, pace.knows_curvature
        self.look_every = _LOOK_EVERY if op.on_host else _LOOK_EVERY**2 / 4  # a look is a wait
        self.most_irregular = 12.0 + 2 * op.n

    def begin(self, f: Each, size: Each) -> None:
        self.start_f = self.lowest = f
        self.start_size, self.origin_below = size, size * _NEAR_ORIGIN

    def rebase(self, start_f: Each, lowest: Each) -> None:
        """Value the past anew, for a merit function whose weights have changed."""
        self.start_f, self.lowest = start_f, lowest

    @property
    def rough(self) -> Each:
        """Whether f has lately not followed its slopes, as at a kink or in noise."""
        return self.stalled | (self.steps < self.rough_until) | (self.irregular > _ROUGH_MEMORY)

    @property
    def flattest(self) -> Each:
        """The least curvature, beside the diagonal's, that would explain so long a run."""
        if not self.modelled:
            return _FLATTEST_UNMODELLED
        return (_SHORT_RUN / (self.steps + _SHORT_RUN)) ** 2

    @property
    def affordable(self) -> Each:
        """So many more gradients would add little to the run."""
        return self.steps / 2

    def is_early(self, negligible: Each) -> Each:
        """Whether a solver that knows the curvature still expects a gain that matters."""
        return self.op.each.negate(self.stalled) & (self.left > negligible) & self.modelled

    def accuracy(self, f: Each, noise: Each, least: Each = 0.0) -> Accuracy:
        each = self.op.each
        span = each.minimum(each.maximum(self.start_f - f, 0.0), self.extent)
        return Accuracy(self.op, f, span, noise, least)

    def site(self, landscape: Landscape, x: Array, g: Array, accuracy: Accuracy) -> Site:
        each = self.op.each  # a search that gained nothing at all may be stuck on a kink
        left = each.minimum(each.where(self.left > 0, self.left, inf), abs(accuracy.f))
        vanishing = accuracy.is_vanishing(left, SLACK * max(self.slack, 1.0))
        return Site(landscape, landscape.op, x, accuracy.f, g, accuracy, vanishing, self.start_size)

    def is_gaining(self, negligible: Each) -> Each:
        return self.doubtful & (self.gain > negligible)

    def has_overlooked(self, gain: Each) -> Each:
        """Whether the solver had stalled, or had promised next to none of this gain."""
        return self.stalled | (gain > _OVERLOOKED * self.left)

    def watch(self, report: Report, x: Array, f: Each, noise: Each, least: Each = 0.0) -> Each:
        """Take in a step that led to `x`, and say whether f was like a quadratic over it."""
        each, moved, sy = self.op.each, report.moved, report.curvature
        left, gain = abs(report.left), abs(report.gain)  # slopes can imply a loss over a long step
        where, fall, lower = each.where, self.start_f - f, f < self.lowest
        regular = is_regular(report.f - f, report.gain, sy, noise) | (sy == 0)
        self.left, usual = left, moved & lower & regular
        if usual is True:  # as below, at a third of the cost
            self.lowest = f
            self.lowest_at = self.steps = steps = self.steps + 1
            self.irregular = self.irregular and self.irregular - 0.5
        else:
            self.steps = steps = where(moved, self.steps + 1, self.steps)
            self.lowest = where(lower, f, self.lowest)
            self.lowest_at = where(lower, steps, self.lowest_at)
            count = where(regular, each.maximum(self.irregular - 0.5, 0.0), self.irregular + 1)
            self.irregular = where(moved, count, self.irregular)
        stalled = report.stalled | (steps > self.lowest_at + _MOST_IDLE_STEPS)
        checkup = (steps >= self.checkup_at) | (self.irregular > self.most_irregular)
        look = (f < _PLUNGING) | (steps % self.look_every == self.look_every - 1)
        if usual is True and steps >= self.rough_until:
            late = left <= self.widest * fall + noise + least
        else:
            small = _SMALL_STEP * fall + noise + least
            late = (left <= small) | (gain <= small)
            rough = moved & each.negate(regular) & (gain <= small)
            self.rough_until = where(rough, steps + _ROUGH_MEMORY, self.rough_until)
        if each.perhaps(late := late | stalled | checkup | look):
            self._doubt(
                report, x, self.accuracy(f, noise * self.unseen, least), late, look, stalled
            )
            self.doubtful = self.doubtful | checkup
        return regular

    def _doubt(
        self, report: Report, x: Array, accuracy: Accuracy, late: Each, look: Each, stalled: Each
    ) -> None:
        """Decide which of the runs that are `late` in their course should be verified.

        The size of x takes a pass over it, so that is read only where there is a reason to `look`.
        """
        op, each, moved, f, steps = self.op, self.op.each, report.moved, accuracy.f, self.steps
        where, left, gain = each.where, self.left, abs(report.gain)
        slack = each.maximum(self.slack * _BACK_OFF**-self.alarms, _LEAST_SLACK)
        if self.modelled:  # in a long run, a step gains a small part of what is left
            slack = slack * each.minimum(4 * self.flattest, 1.0)
        # At a kink the steps converge slowly, and their last digits would take most of the run.
        slack = where(steps < self.rough_until, SLACK, slack)
        slight = slack * FTOL * (self.start_f - f)
        close = late & (left <= accuracy.tolerance(slack))
        vanishing = each.negate(close) & (left <= slight) & (abs(f) <= 10 * slight)
        look = late & (look | (steps > self.lowest_at) | vanishing)
        if report.x is not None and each.perhaps(look):
            step, size = op.floats(*op.compile(step_and_size)(report.x, x))
            stride = each.divide(step, size) * each.divide(left, gain) ** 0.5
            shrunk = look & (abs(f) <= slight) & (size < self.origin_below) & self.by_default
            close = close | (look & moved & accuracy.is_negligible(left, stride, slack))
            close, self.shrunk = close | (shrunk & (size == 0)), shrunk
            idle = (step <= op.eps * size) & (steps > self.lowest_at + 1)
            stalled = stalled | (look & moved & idle)
            self.unbounded = look & is_unbounded(f, self.start_f, size, self.start_size, op.huge)
        if not self.may_move:  # nothing can be done about a stall, so it waits like any doubt
            close, stalled = close | stalled, stalled & False
        close = close & (steps >= self.wait_until) & self.by_default
        self.gain = where(close | stalled, 0.0, report.f - f)
        self.stalled, self.doubtful = stalled, stalled | close | self.shrunk

    def go_on(self, x: Array, f: Each, gain: Each, span: Each) -> None:
        """The verification lets the run go on from `x`, after a move that gained `gain`."""
        op, each, where, steps = self.op, self.op.each, self.op.each.where, self.steps
        checkup = steps >= self.checkup_at
        # A checkup that gains about as much as the steps before it did is repeated soon.
        paid = (gain > 0.1 * (self.checkup_f - f)) | ((self.checkup_f == inf) & (gain > 0))
        gap = where(
            paid, min(2.0 * op.n + 4, 50.0), each.minimum(2 * self.checkup_gap, _LONGEST_GAP)
        )
        self.checkup_gap = where(checkup, gap, self.checkup_gap)
        self.checkup_at = where(checkup, steps + gap, self.checkup_at)
        self.checkup_f = where(checkup, f, self.checkup_f)
        alarm = each.negate(checkup | self.rough | self.shrunk)
        self.alarms = where(alarm, self.alarms + 1, self.alarms)
        wait = each.minimum(self.alarms, _LONGEST_WAIT)
        self.wait_until = where(alarm, steps + wait, self.wait_until)
        self.extent = where(
            self.rough, inf, where(span < self.start_f - f - gain, span, self.extent)
        )
        self.lowest, self.lowest_at, self.start_f = f, steps, each.maximum(self.start_f, f)
        self.irregular = each.minimum(self.irregular, self.most_irregular / 2)
        self.origin_below = where(
            self.shrunk, self.origin_below * _NEAR_ORIGIN**2, self.origin_below
        )
        (size,) = op.floats(op.max_abs(x))
        self.doubtful = self.shrunk & (size == 0) & (gain > 0)  # the origin is verified at once
        self.stalled = self.shrunk = checkup & False
        self.gain = each.filled(f, 0.0)
        self.unbounded = is_unbounded(f, self.start_f, size, self.start_size, op.huge)

    def is_circling(self, revised: Each) -> Each:
        """Count a verification that has `revised` a measurement. No limit would end such a loop."""
        where = self.op.each.where
        before = where(self.steps == self.revised_at, self.revisions, 0.0)
        self.revisions, self.revised_at = where(revised, before + 1, 0.0), self.steps
        return self.revisions > _MOST_REVISIONS

    def has_arrived(self, f: Each, lower: Each) -> Each:
        """Whether a run that cannot get from `f` to a `lower` value misses nothing by that."""
        return abs(f - lower) <= SLACK * FTOL * self.op.each.minimum(abs(f), self.start_f - f)

    def futile_after(self, accuracy: Accuracy) -> Each:
        """How many fresh starts in a row have gained nothing, if the last has ended here."""
        futile = self.restart_f - accuracy.f <= accuracy.tolerance(10 * SLACK)
        return self.op.each.where(futile, self.futile + 1, 0.0)

    def restarted(self, wanted: Each, accuracy: Accuracy) -> None:
        where = self.op.each.where
        self.futile = where(wanted, self.futile_after(accuracy), self.futile)
        self.restart_f = where(wanted, accuracy.f, self.restart_f)
