"""Whether a point on a kink is a minimum, by gradient sampling.

The shortest mixture of the gradients on all sides of a point is downhill on all of them, and
vanishes at a minimum. Where a step against it stops going downhill, the gradient there joins the
bundle (Wolfe 1975, A method of conjugate subgradients; 1976, Finding the nearest point in a
polytope).
"""

from dataclasses import dataclass, replace
from math import inf

from .._parts.arrays import Array, Space
from .._parts.arrays.floats import Each
from .._parts.box import step_inside
from .._parts.definite_systems import solve_definite
from .._parts.patterns import scattered
from .accuracy import SLACK
from .site import Site

# A minimum in n variables can need n + 1 gradients. Beyond this many, only two are kept.
_BUNDLED_UP_TO = 64
# A difference step, as a share of the distance at which gradients are sampled.
_SHORT_STEP = 2e-3
# Steps run along a kink, so samples are taken this share of the way to one side.
_ASIDE = 0.1
# So many normals join the bundle in a turn. Long ones need little weight in the mixture.
_NORMALS, _NORMAL_LENGTH = 3, 10.0
# The changes over all difference steps at once should add up to within this share.
_STRADDLED = 1e-2
# A slope is level if over the sizes of the variables it changes f by this share of its scale.
_LEVEL = 1e-3
# The errors of differences excuse a mixture of at most this share of a gradient.
_MOST_BLUR = 1e-3
# Differences with errors of this share may cancel by rounding alone.
_BLIND = 0.1
# Samples are spread out to clear the rounding of f, as far as that of a number with 12 digits.
_FINEST = 1e-12
# An f that vanishes may itself count as close once it is this share of its span.
_NEAR_ZERO = 1e-6
# Right on a kink, a gradient such as r / |r| is NaN.
_SHORT_OF_KINK = 1e-9
# A trial step grows by this factor while f keeps to its slope.
_GROWTH = 6.0


@dataclass(slots=True)
class Sampling:
    cancelled: Each
    """Whether the gradients surround zero at the end of `step`."""
    step: Array
    gain: Each
    """What `step` was found to gain, if that matters; else zero."""


def sample_gradients(site: Site, sizes: Array, radius: Each, rise: Each, wanted: Each) -> Sampling:
    """Walk down from kink to kink, until the gradients cancel or the turns run out.

    f rises by `rise` at `radius` times the `sizes` from x. Those are the bundle's units.
    """
    op, each, accuracy, exact = site.op, site.op.each, site.accuracy, site.landscape.exact
    steepness = abs(rise) / radius + op.tiny
    radius, close = _neighbourhood(site, sizes, radius, steepness)
    aside = 0.0 if exact else _ASIDE

    first, error = _sample(site, sizes, sizes * scattered(op) * radius, radius, wanted)
    unit = site.largest(first)
    unit = each.where(unit > 0, unit, steepness)
    # A variable at zero has too small a size, and kinks that meet there would seem parallel.
    growth = op.maximum(op.minimum(unit / (abs(first) + op.tiny), site.size() / sizes), 1.0)
    first, sizes = first * growth, sizes * growth
    bundle = Bundle(op, first / unit, error, op.n + 2 if op.n <= _BUNDLED_UP_TO else 2)
    found = Sampling(wanted & False, op.xp.zeros_like(site.x), each.filled(site.f, 0.0))
    wanted = wanted & (unit < inf)
    start, sampled_at = site, site.f
    for turn in range(1, 4 * min(op.n, _BUNDLED_UP_TO) + 30):
        mixture = _shortest_within_bounds(site, bundle, sizes * radius)
        length, error = site.largest(mixture), bundle.error()
        blur = 0.0 if exact else each.divide(accuracy.noise, radius * _SHORT_STEP * unit)
        shortest = each.maximum(each.minimum(blur, _MOST_BLUR), op.eps ** (1 / 3))
        cancelled = wanted & (length <= shortest)
        # The floor of a smooth valley can be as level as that beside its walls, yet lead far down.
        cancelled = cancelled & (
            length <= each.maximum(blur, _LEVEL * (site.scale() + abs(site.f)) / unit)
        )
        ended = cancelled & (error <= close)
        # After a walk, the slopes must be clear and the tolerances still those of the place.
        clear = blur < each.where(found.gain <= close, _BLIND, _MOST_BLUR)
        valid = (clear | (abs(rise) <= accuracy.noise)) & (2 * found.gain <= abs(start.f))
        found.cancelled = found.cancelled | (ended & valid)
        if not each.any(wanted := wanted & each.negate(ended)):
            break
        # Where the samples were too far out, start again from closer ones.
        closer = radius * each.maximum(each.divide(close / 5, error), 1e-4)
        radius = each.where(cancelled & (site.f == sampled_at), closer, radius)
        sampled_at = each.where(cancelled, site.f, sampled_at)
        way = each.where(cancelled, scattered(op, turn) + 0 * mixture, mixture / (length + op.tiny))
        step, slope = sizes * way * -radius, -site.dot(mixture, way) * unit * radius
        t, best, gain = _follow(site, step, slope, radius, wanted & each.negate(cancelled))
        offset = (step + sizes * scattered(op, turn) * (radius * aside)) * t
        if each.any(lead := gain > 0):
            x = each.where(lead, site.inside(site.x + step * best), site.x)
            site, offset = replace(site, x=x, f=site.f - gain), offset / each.where(lead, t, 1.0)
            found.step, found.gain = x - start.x, each.where(lead, start.f - site.f, found.gain)
            bundle.move(each.where(lead, way * (-radius * best * unit), way * 0.0), gain)
        if each.any(wanted := wanted & (gain < inf)):
            new, error = _sample(site, sizes, offset, radius, wanted)
            wanted = wanted & (site.largest(new) / unit < op.huge**0.25)
            sound = wanted & (error < inf)
            bundle.add(each.where(sound, new / unit, mixture), error, cancelled & sound, sound)
    slight = accuracy.is_negligible(found.gain, start.stride(found.step), 10 * SLACK)
    found.gain = each.where(slight, 0.0, found.gain)
    return found


def _neighbourhood(site: Site, sizes: Array, radius: Each, steepness: Each) -> tuple[Each, Each]:
    """The radius to sample at, and how close to f at x a gradient's tangent must pass to count."""
    op, each, accuracy, energy = site.op, site.op.each, site.accuracy, site.energy()
    near_zero = each.minimum(energy, each.maximum(_NEAR_ZERO * accuracy.span, 1e4 * accuracy.noise))
    close = each.where(site.vanishing, near_zero, energy)
    close = each.maximum(close, accuracy.tolerance(30 * SLACK))
    radius = each.minimum(close / 10 / steepness, 100 * radius)
    if site.landscape.exact:
        return radius, close
    # A difference must span many of the last digits of x, and of f.
    error = 1e2 * min(site.landscape.precision, _FINEST) * abs(site.f) / _SHORT_STEP
    radius = each.maximum(radius, op.eps**0.75 / _SHORT_STEP * site.largest(site.x / sizes))
    radius = each.maximum(radius, each.minimum(error / _MOST_BLUR / steepness, 1e-3))
    return radius, each.maximum(close, error)


def _shortest_within_bounds(site: Site, bundle: "Bundle", distances: Array) -> Array:
    """The part of the shortest mixture that no bound blocks.

    A bound takes up any push against it, so a mixture plus its normal is a subgradient too.
    """
    each, mixture = site.op.each, bundle.shortest()
    for _ in range(0 if site.landscape.lower is None else _NORMALS):
        blocked = mixture - _unblocked(site, mixture, distances)
        size = site.largest(blocked)
        if not each.any(pushing := size > 0):
            break
        normal = blocked * each.where(pushing, each.divide(_NORMAL_LENGTH, size), 0.0)
        bundle.add(mixture - normal, bundle.error(), pushing & False, pushing)
        mixture = bundle.shortest()
    return _unblocked(site, mixture, distances)


def _follow(
    site: Site, step: Array, slope: Each, radius: Each, wanted: Each
) -> tuple[Each, Each, Each]:
    """The first multiple of `step` that `slope` did not foresee, the lowest one, and its gain.

    The last two are zero unless that gain matters.
    """
    each, accuracy = site.op.each, site.accuracy
    t, best = each.filled(site.f, 1.0), each.filled(site.f, 0.0)
    gain, last, falling = best, best, slope
    while each.any(wanted):
        last = each.where(wanted, site.value(step * t, wanted), last)
        lower = wanted & (-last > gain)
        best, gain = each.where(lower, t, best), each.where(lower, -last, gain)
        wanted = lower & (last < 0.5 * slope * t + accuracy.noise) & (t * radius < 1e6)
        falling, t = each.where(wanted, last / t, falling), each.where(wanted, t * _GROWTH, t)
    matters = each.negate(accuracy.is_negligible(gain, site.stride(step * best), SLACK))
    if each.any(matters := matters & (gain > 0)):  # the kink is where the lines on its sides cross
        rising = (site.value(step * (1.1 * t), matters) - last) / (0.1 * t)
        kink = each.divide(last - rising * t, falling - rising) * (1 - _SHORT_OF_KINK)
        if each.any(between := matters & (t / _GROWTH < kink) & (kink < t)):
            there = -site.value(step * kink, between)
            lower = between & (there > gain)
            best, gain = each.where(lower, kink, best), each.where(lower, there, gain)
    return t, each.where(matters, best, 0.0), each.where(matters, gain, 0.0)


def _sample(
    site: Site, sizes: Array, offset: Array, radius: Each, wanted: Each
) -> tuple[Array, Each]:
    """The gradient at an offset, in units of `sizes`, and how far its tangent misses f at x."""
    op, landscape, x = site.op, site.landscape, site.x
    near, lower, upper = site.inside(x + offset), landscape.lower, landscape.upper
    if landscape.exact:
        f, g = landscape.value_and_gradient(near, wanted)
    else:  # the run's own differences may straddle the kink
        f = landscape.value(near, wanted)
        moved = step_inside(op, near, sizes * (radius * _SHORT_STEP), lower, upper)
        changes = op.asarray(landscape.sweep(near, moved, (moved != near) & wanted) - f)
        g = op.where(moved == near, 0.0, changes / (moved - near))
        # Differences across a kink give a slope that f has on neither side of it.
        total, parts = site.dot(g, moved - near), site.dot(abs(g), abs(moved - near))
        misfit = abs(landscape.value(moved, wanted) - f - total)
        f = op.each.where(misfit > _STRADDLED * parts + op.n * site.accuracy.noise, inf, f)
    error = abs(f - site.f - site.dot(g, near - x))
    return g * sizes, error


def _unblocked(site: Site, v: Array, distances: Array) -> Array:
    """`v` without the parts that push x against a bound within `distances`."""
    op, x, lower, upper = site.op, site.x, site.landscape.lower, site.landscape.upper
    if lower is None or upper is None:
        return v
    return op.keep(v, op.where(v > 0, x - lower, upper - x) >= distances)


class Bundle:
    """Gradients as rows of an array, their errors, and the weights of their shortest mixture."""

    def __init__(self, op: Space, first: Array, error: Each, size: int) -> None:
        self.op, self.rows = op, op.xp.stack([first] * size)
        self.index = op.column(op.xp.arange(size, device=op.device))
        self.weights = op.where(self.index == 0, op.xp.ones_like(self.rows[:, 0, ...]), 0.0)
        self.gram = self._products(first)[:, None, ...] + op.xp.zeros_like(self.weights)
        self.errors = op.xp.zeros_like(self.weights) + error

    def error(self) -> Each:
        op = self.op
        return op.floats(
            op.xp.sum(op.where(self.weights > 0, self.errors * self.weights, 0.0), axis=0)
        )[0]

    def _products(self, v: Array) -> Array:
        return self.op.xp.sum(self.rows * v, axis=1)

    def shortest(self) -> Array:
        return self.op.xp.sum(self.rows * self.weights[:, None, ...], axis=0)

    def move(self, step: Array, gain: Each) -> None:
        """Refer the errors to the end of a `step` that lowered f by `gain`."""
        self.errors = abs(self.errors - gain - self._products(step))

    def _put(self, place: Array, v: Array, error: Each) -> None:
        op = self.op
        self.errors = op.where(place, error, self.errors)
        self.rows = op.where(place[:, None, ...], v, self.rows)
        products = self._products(v)
        self.gram = op.where(place[:, None, ...], products, self.gram)
        self.gram = op.where(place, products[:, None, ...], self.gram)

    def add(self, v: Array, error: Each, afresh: Each, wanted: Each) -> None:
        op, xp, each = self.op, self.op.xp, self.op.each
        full = op.floats(xp.min(self.weights, axis=0))[0] > 0
        if each.any(full := (full | afresh) & wanted):  # their mixture stands in for them all
            stand_in = (
                each.where(afresh, v, self.shortest()),
                each.where(afresh, error, self.error()),
            )
            self._put((self.index == 0) & full, *stand_in)
            merged = op.where(self.index == 0, xp.ones_like(self.weights), 0.0)
            self.weights = each.where(full, merged, self.weights)
        place = (self.index == xp.argmin(self.weights, axis=0)) & wanted
        self._put(place, v, error)
        weights, active = self.weights, (self.weights > 0) | place
        for _ in range(weights.shape[0]):
            # The shortest point of the active rows' affine hull; go towards it until one drops out.
            ones = xp.astype(active, op.dtype)
            matrix = op.keep(self.gram + 1, active[:, None, ...] & active)
            shifts = op.where(active, 16 * op.eps * (xp.max(abs(self.gram), axis=1) + 1), 1.0)
            target = solve_definite(op, matrix, shifts, ones)
            target = target / xp.sum(target, axis=0)
            shares = op.where(active & (target < 0), weights / (weights - target), 1.0)
            share = xp.min(shares, axis=0)
            dropped = (shares == share) & (share < 1)
            active = active & ~dropped
            weights = op.where(active, op.maximum(weights + share * (target - weights), 0.0), 0.0)
            if not op.any(dropped):
                break
        self.weights = op.where(xp.isfinite(weights) & wanted, weights, self.weights)
