"""What a verification can find, and its record of what it has decided so far."""

from dataclasses import dataclass
from enum import IntEnum
from math import inf

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.measure.singularities import POLE
from .._parts.report import Lead
from .._parts.stop import Cause
from .site import Site

_ISOLATED = (
    "NaN result encountered: `fun` is not finite on any side of the best point, so that point "
    "cannot be shown to be a minimum. Check `fun`, or try another `x0`."
)
_UNREACHABLE = (
    "Desired error not necessarily achieved due to precision loss: the point is stationary to "
    "rounding error, but the gradient cannot be brought down to `gtol`. Raise it, or leave it out."
)


class Verdict(IntEnum):
    OPEN = 0
    CONVERGED = 1
    LOWER = 2
    """A lower point was found, and the run goes on from there."""
    REMEASURED = 3
    """The noise or the differences have been revised, and the run goes on with those."""
    UNFINISHED = 4
    """More is left, which the method's own steps can get."""
    UNPROVEN = 5
    """Nothing lower was found, but only a fresh start can show that a search has ended."""
    STALLED = 6
    BAD_GRADIENT = 7
    POLE = 8
    UNBOUNDED = 9
    ISOLATED = 10
    NOISY = 11
    UNREACHABLE = 12
    """The point is stationary, but `gtol` cannot be met."""
    MISLED = 13
    """Nothing was shown, but the method's own steps still work."""


FAILURES = {
    Verdict.STALLED: (Cause.STALLED, None),
    Verdict.BAD_GRADIENT: (Cause.BAD_GRADIENT, None),
    Verdict.POLE: (Cause.UNBOUNDED, POLE),
    Verdict.UNBOUNDED: (Cause.UNBOUNDED, None),
    Verdict.ISOLATED: (Cause.NOT_FINITE, _ISOLATED),
    Verdict.NOISY: (Cause.NOISY, None),
    Verdict.UNREACHABLE: (Cause.STALLED, _UNREACHABLE),
}
"""The cause of each, and its message if that is not the cause's own."""


@dataclass(slots=True)
class Evidence:
    """What the derivatives have shown, for the problems that they left open."""

    passed: Each
    """They show a minimum, if f is smooth."""
    nearly: Each
    """They leave too little to call the run a failure."""
    bounded: Each
    """What they leave is at least not large."""
    promised: Each
    """They are exact, and promise a gain that was not found."""
    winding: Each
    """A valley may hide a gain that no straight step finds, as it curves or runs along a bound."""
    irregular: Each
    """A probe found f unlike a quadratic."""
    coarse: Each
    """They are differences that cannot resolve the valley."""


class Verdicts:
    """A verdict for each problem. The first that a problem gets stands, unless it is overruled."""

    def __init__(self, site: Site, wanted: Each) -> None:
        self.site, self.each, self.open = site, site.op.each, wanted
        self.verdict = self.each.filled(site.f, 0.0)
        self.lead = Lead(site.x, site.f)
        """Where a run goes on from. A converged one may have a lower point here too."""
        no = wanted & False
        self.shown = Evidence(no, no, no, no, no, no, no)

    def any_open(self) -> bool:
        return self.each.any(self.open)

    def gave(self, verdict: Verdict) -> Each:
        return self.verdict == int(verdict)

    def decide(self, mask: Each, verdict: Verdict) -> None:
        mask = mask & self.open
        self.verdict = self.each.where(mask, float(verdict), self.verdict)
        self.open = self.open & self.each.negate(mask)

    def overrule(self, mask: Each, verdict: Verdict, old: Verdict = Verdict.CONVERGED) -> None:
        mask = mask & self.gave(old)
        self.verdict = self.each.where(mask, float(verdict), self.verdict)

    def follow(self, step: Array, gain: Each, mask: Each, verdict: Verdict = Verdict.LOWER) -> None:
        """Decide the problems in `mask` for which `step` was found to gain something."""
        self.decide(mask & (gain == inf), Verdict.UNBOUNDED)
        site, each, lead = self.site, self.each, self.lead
        if not each.any(mask := mask & self.open & (gain > 0)):
            return
        self.decide(mask, verdict)
        lead.x = each.where(mask, site.inside(site.x + step), lead.x)
        lead.f = each.where(mask, site.f - gain, lead.f)
        # A difference of two values is exact only if they are within a factor of two.
        if site.g is None and each.any(rounded := mask & (2 * gain > abs(site.f))):
            exact = site.landscape.value(lead.x, rounded)
            lead.f = each.where(rounded & (exact < site.f), exact, lead.f)
