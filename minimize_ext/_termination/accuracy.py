"""The default test: which gains are too small to matter, whatever the units of f and x."""

from dataclasses import dataclass

from .._parts.arrays import Space
from .._parts.arrays.floats import Each

# The share of the scale of f that may be left. SciPy's defaults leave about as much of a
# well-scaled problem.
FTOL = 1e-10
# Where the least value is zero, f has no scale, and x must be known to this share of its size.
XTOL = 1e-7
# The verification has an upper bound on what is left, which may exceed the tolerance by this.
SLACK = 100.0
# A gain that is sure to be had may do so by this.
SURE = 10.0
# A gain of this many tolerances is beyond any doubt, whatever the errors of a model.
CLEAR = 1e5
# A gain or a noise above this share of the scale of f is large.
LARGE = 1e-3


@dataclass(slots=True)
class Accuracy:
    """What is asked of a point with value `f`."""

    op: Space
    f: Each
    span: Each
    """How far f has fallen in the run, but no more than it varies over the size of x."""
    noise: Each
    least: Each = 0.0
    """A gain that the user's own tolerance calls negligible."""

    def tolerance(self, slack: Each = 1.0) -> Each:
        """The largest gain that is negligible whatever step it takes.

        Each scale alone misleads: |f| under a large constant, and the span after a bad start.
        """
        each = self.op.each
        floor = each.maximum(self.noise * each.minimum(each.maximum(slack, 0.1), 4.0), self.least)
        return each.maximum(slack * FTOL * each.minimum(abs(self.f), self.span), floor)

    def is_vanishing(self, gain: Each, slack: Each = 1.0) -> Each:
        """Whether `gain` is much of what is left of f, and all but nothing beside its span."""
        magnitude = abs(self.f)
        rounded = magnitude <= (100 * self.op.eps) ** 2 * self.span
        return (rounded | (magnitude <= 10 * gain)) & (gain <= slack * FTOL * self.span)

    def is_negligible(self, gain: Each, stride: Each, slack: Each = 1.0) -> Each:
        """Whether a step that moves no variable by over `stride` of its size gains too little."""
        eps, magnitude = self.op.eps, abs(self.f)
        settled = stride <= max(XTOL, 100 * eps) * slack**0.5
        # Only at a pole does the last digit of x change a good share of a value that is not zero.
        rounded = (stride <= 8 * eps) & (
            (self.f >= 0) & (magnitude <= 10 * gain) | (gain <= 1e-6 * magnitude)
        )
        return (
            (gain <= self.tolerance(slack)) | (settled & self.is_vanishing(gain, slack)) | rounded
        )
