"""The point under verification, and the ways to look around it.

The verification is written once, with a mask of the problems that each line applies to. For a
single problem the mask is a bool, and the numbers are floats.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from math import inf
from typing import Any, TypeVar

from .._parts.arrays import Array, Space
from .._parts.arrays.floats import Each
from .._parts.box import project
from .accuracy import SLACK, Accuracy
from .landscape import Landscape

_MOST_TRIALS = 40
# A few secant pairs show about this many variables' share of the curvature.
_PAIRS_SEE = 4
# A variable counts as zero below this share of the others, both in size and in its effect on f.
_ZERO = 1e-3
_DETERMINED = 1e-3
# With a gradient, a call for each variable is affordable up to this many.
_MEASURED_UP_TO = 64
# A move should change f by this share of its scale, or where f vanishes by so many energies.
_FAINT, _ENERGIES = 1e-4, 10.0
# An f that vanishes is below this share of how much it varies over the size of x.
_VANISHING = 1e-4
_REMEMBERED_UP_TO = 1000

T = TypeVar("T")


def _once(method: Callable[["Site"], T]) -> Callable[["Site"], T]:
    """Every probe asks for these. Long vectors are not kept, as memory counts for more there."""

    @wraps(method)
    def remembered(site: "Site") -> T:
        if (value := site.known.get(method)) is None:
            value = method(site)
            if site.op.n <= _REMEMBERED_UP_TO or not site.op.holds(value):
                site.known[method] = value
        return value

    return remembered


@dataclass(slots=True)
class Site:
    landscape: Landscape
    op: Space
    x: Array
    f: Each
    g: Array
    """None for a method without a gradient."""
    accuracy: Accuracy
    vanishing: Each
    """Whether f seems to be heading for zero."""
    start_size: Each
    known: dict[object, Any] = field(default_factory=dict, init=False)

    @_once
    def energy(self) -> Each:
        """How much a probe should change f: well above the noise, and still close by."""
        each, accuracy = self.op.each, self.accuracy
        noise = accuracy.noise
        clear = each.maximum(each.minimum(1e4 * noise, 1e-2 * accuracy.span), 30 * noise)
        energy = each.maximum(accuracy.tolerance(SLACK), clear)
        energy = each.where(self.vanishing, each.maximum(energy, abs(self.f)), energy)
        return each.where(energy > 0, energy, self.op.eps**2 * accuracy.span + self.op.tiny**0.5)

    def scale(self) -> Each:
        """The size of f's variation around x."""
        each, span = self.op.each, self.accuracy.span
        return each.where(self.vanishing, span, each.minimum(span, abs(self.f)))

    def extent(self, curvature: Array) -> Each:
        """How much f varies over the size of x, given a lower bound on the Hessian's diagonal."""
        return self.dot(self.x * curvature, self.x) * self.unseen_variables()

    def unseen_variables(self) -> float:
        """By about this factor, a few secant pairs understate the Hessian's diagonal."""
        return max(self.op.n / _PAIRS_SEE, 1.0)

    def narrow_span(self, curvature: Array, slopes: Array) -> None:
        """However bad the start was, the scale of f is at most its extent."""
        extent, span = self.extent(curvature), self.accuracy.span
        if not self.op.each.any(extent < span):
            return
        extent = extent + self.largest(slopes * self.x)
        # Variables that are exactly at their answer show no curvature, and the rest may tend to 0.
        exact = self.largest(self.op.keep(self.x, (curvature == 0) & (slopes == 0)))
        extent = extent + self.op.each.where(
            self.vanishing, self.largest(curvature) * (_ZERO * exact) ** 2, 0.0
        )
        sized = self.size() == self.largest_variable()
        if self.op.each.any(narrower := sized & (extent > 0) & (extent < span)):
            self.accuracy = replace(self.accuracy, span=self.op.each.where(narrower, extent, span))
            self.compare_with(extent, narrower)

    def compare_with(self, extent: Each, wanted: Each) -> None:
        """After a steep start, any f seems to vanish until it is set beside its `extent`."""
        sizable = wanted & (abs(self.f) > _VANISHING * extent)
        self.vanishing = self.vanishing & self.op.each.negate(sizable)
        self.known.clear()

    def damping(self) -> Each:
        """The s'y below which a secant pair is mostly the gradient's error."""
        accuracy = self.accuracy
        if self.landscape.exact:
            return accuracy.noise
        return self.op.each.maximum(accuracy.tolerance(SLACK / 10), 10 * accuracy.noise)

    def may_be_noisier(self, curvature: Array, factor: float) -> Each:
        """Whether terms cancel whose rounding may be `factor` times the noise that is assumed.

        Regressions on raw columns, such as a year and its square, end too early without this.
        """
        rounding = self.landscape.precision * (abs(self.f) * self.extent(curvature)) ** 0.5
        unmeasured = (self.landscape.scales.noise == 0) & self.op.each.negate(self.vanishing)
        return unmeasured & (rounding > factor * self.accuracy.noise)

    def inside(self, x: Array) -> Array:
        return project(self.op, x, self.landscape.lower, self.landscape.upper)

    def value(self, offset: Array, wanted: Each) -> Each:
        """The change of f over `offset`, as far as the bounds allow it."""
        return self.landscape.value(self.inside(self.x + offset), wanted) - self.f

    def largest(self, v: Array) -> Each:
        return self.op.floats(self.op.max_abs(v))[0]

    def dot(self, a: Array, b: Array) -> Each:
        return self.op.floats(self.op.dot(a, b))[0]

    @_once
    def largest_variable(self) -> Each:
        return self.largest(self.x)

    @_once
    def size(self) -> Each:
        """That of the largest variable. Next to the origin, the start has to stand in for it."""
        each, size = self.op.each, self.largest_variable()
        usual = each.where(self.start_size > 0, each.minimum(self.start_size, 1.0), 1.0)
        return each.where(size > _ZERO * each.minimum(self.start_size, 1.0), size, usual)

    @_once
    def sizes(self) -> Array:
        """The size of each variable. One near zero borrows from the rest, or from the start."""
        op, least = self.op, 1e-2 * self.size()
        if self.g is not None:  # no further than it takes to undo the whole run
            least = op.minimum((self.accuracy.span + abs(self.f) + op.tiny) / abs(self.g), least)
        return op.maximum(abs(self.x), least)

    def measured_sizes(self, wanted: Each) -> tuple[Array, Array]:
        """`sizes`, revised until a tenth of each changes f by a fair share of its scale.

        Also the variables that had no effect at all.
        """
        op, x = self.op, self.x
        if op.n > _MEASURED_UP_TO and self.landscape.exact:
            return self.sizes(), x != x
        scale = self.scale() + abs(self.f)
        sizes = self.sizes()
        offsets = op.where(x < 0, -sizes, sizes) / 10  # away from zero, where domains tend to end
        landscape = self.landscape
        least = op.each.minimum(_FAINT, self.energy() / (scale + op.tiny) * _ENERGIES)
        shares = op.each.where(self.vanishing, least, _FAINT), 1.0
        moved, values = landscape.scales.reach(
            landscape.sweep, x, self.f, offsets, scale, shares, wanted
        )
        idle = (moved != x) & (abs(values - self.f) <= self.accuracy.tolerance())
        return op.where(moved == x, sizes, 10 * abs(moved - x)), idle

    def stride(self, step: Array, curvature: Array | None = None) -> Each:
        """The largest share of its own size by which `step` moves a variable.

        `curvature` is the Hessian's diagonal.
        """
        units = self._plain_units() if curvature is None else self._units(self._evened(curvature))
        return self.largest(step / units)

    @_once
    def _plain_units(self) -> Array:
        return self._units(self.largest_variable())

    def _evened(self, curvature: Array) -> Array:
        """The size at which each variable would matter as much as the one that matters most."""
        op, sizes = self.op, self.op.sqrt(curvature)
        most = op.max_abs(sizes * self.x)
        sizes += op.tiny
        sizes = most / sizes
        return op.minimum(sizes, self.largest_variable())

    def _units(self, others: Each) -> Array:
        op, each = self.op, self.op.each
        at_origin = each.where(self.largest_variable() > 0, 0.0, each.minimum(self.start_size, 1.0))
        others = _ZERO * others
        others += _ZERO * at_origin + op.tiny
        return op.maximum(abs(self.x), others)

    def beyond_rounding(self, gain: Each, promised: Each, step: Array, curvature: Array) -> Each:
        """`gain`, or zero if it was not foreseen, and so long a `step` may owe it to rounding."""
        rounding = self.op.eps * self.dot(step * curvature, step)
        real = (gain > rounding) | (gain == inf) | (abs(gain - promised) < promised / 5)
        return self.op.each.where(real, gain, 0.0)

    def is_determined(self, direction: Array, curvature: Array) -> Each:
        """Whether a move along a `direction` of unit curvature is short if it changes f by |f|.

        If not, what is left of an f that seems to vanish may hide a long valley.
        """
        return self.stride(direction * (2 * abs(self.f)) ** 0.5, curvature) <= _DETERMINED

    def free(self, slopes: Array, curvature: Array | None = None) -> Array | None:
        """The variables that no bound holds, or None without bounds.

        One is held if its slope leads to a bound, and getting there would change next to nothing.
        """
        op, lower, upper = self.op, self.landscape.lower, self.landscape.upper
        if lower is None or upper is None:
            return None
        way = self.x - op.where(slopes > 0, lower, upper)
        held = (abs(slopes * way) <= self.accuracy.tolerance() / op.n) & (slopes != 0)
        if curvature is not None:  # on the floor of a valley, a slope is as slight far from a bound
            held = held & (curvature * way * way <= self.energy())
        near = op.minimum(self.x - lower, upper - self.x) <= 1e-3 * (upper - lower)
        return (lower < upper) & ~(held & near)

    def search(self, step: Array, slope: Each, promised: Each, wanted: Each) -> tuple[Each, Each]:
        """The multiple of `step` that was lowest, and its gain; zeros if none was lower.

        A step that keeps its promise is taken. Otherwise it grows while f falls or is too coarse
        to show it, and shrinks while f rises.
        """
        each, noise = self.op.each, self.accuracy.noise
        least = self.accuracy.tolerance()
        t, high = each.filled(self.f, 1.0), each.filled(self.f, inf)
        low = best = gain = each.filled(self.f, 0.0)
        for trial in range(_MOST_TRIALS):
            if not each.any(wanted):
                break
            found = -self.value(step * t, wanted)
            lower = wanted & (found > gain)
            unseen = (abs(found) <= noise) & (-slope * t <= 10 * noise) & (gain <= noise)
            short = (found > gain + noise) | unseen
            best, gain = each.where(lower, t, best), each.where(lower, found, gain)
            low, high = each.where(short, t, low), each.where(short, high, t)
            kept = (abs(found - promised) < 0.5 * promised) & (trial == 0)
            bracketed = (high < inf) & (
                (gain > least) | (-slope * high <= least) | (high < 2 * low)
            )
            wanted = wanted & each.negate(kept | bracketed | (gain == inf))
            growth = each.where(unseen, 100.0, min(4.0 * (trial + 1), 100.0))
            between = each.where(low > 0, (low * high) ** 0.5, high * (0.2 if trial < 4 else 0.01))
            t = each.where(high < inf, between, low * growth)
        return best, gain
