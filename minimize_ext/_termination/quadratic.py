"""Newton's step from values alone, by differences along directions that are made conjugate.

Each axis in turn is made conjugate to the directions before it (Gram and Schmidt), and lengthened
until its own curvature shows. Unlike differences along the axes, that resolves any valley.
"""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.box import room_along
from .._parts.measure.scales import ROUNDINGS
from .._parts.state import UNSET
from .site import Site

# The n² / 2 calls stop being a small part of a run from about here.
COUPLED_UP_TO = 32
# A direction that keeps less than this share of its curvature is lengthened, and conjugated again.
_CANCELLED = 1e-2
_MOST_LENGTHENINGS = 5
# So is one whose curvature is below this many times the noise.
_CLEAR_OF_NOISE = 100.0


class Direction(NamedTuple):
    """An offset from x, with the change of f over it, and its first and second derivative."""

    offset: Array
    change: Each
    slope: Each
    curvature: Each


@dataclass(slots=True)
class Quadratic:
    step: Array
    slope: Each
    gain: Each
    """What `step` promises where f curves upwards."""
    concave: Each
    directions: list[Array]
    """Conjugate directions, each of unit curvature."""
    curvature: Array
    """The Hessian's diagonal."""
    slopes: Array = UNSET
    cramped: Each = False
    """Whether bounds got in the way of the differences."""
    whole: Each = True
    """Whether the bounds have left the step as it was."""
    flat: Each = False
    """Whether no variable changes f by more than its noise."""


def fit_quadratic(site: Site, wanted: Each) -> Quadratic:
    """Beyond `COUPLED_UP_TO` variables, the mixed derivatives are left out."""
    op, each, landscape, x = site.op, site.op.each, site.landscape, site.x
    noise, lower, upper = site.accuracy.noise + op.tiny, landscape.lower, landscape.upper
    scales, precision = landscape.scales, landscape.precision
    terms = each.where(scales.noise > 0, abs(site.f), site.accuracy.noise / (ROUNDINGS * precision))
    axes = scales.measure(landscape.sweep, x, site.f, terms, precision, wanted, thorough=True)
    offsets, changes, slopes, curvatures = axes
    usable = op.xp.isfinite(slopes + curvatures) & (offsets != 0)
    slopes, curvatures = op.where(usable, slopes, 0.0), op.where(usable, curvatures, 0.0)
    resolved = abs(changes) + abs(curvatures) * offsets * offsets > 4 * noise
    free, to_bounds = usable & resolved, op.xp.zeros_like(x)
    if lower is not None and upper is not None:
        # A variable goes to a bound that its slope leads to within its offsets.
        distance = op.where(slopes > 0, lower, upper) - x
        held = (abs(distance) <= 10 * abs(offsets)) & (abs(distance) * curvatures < abs(slopes))
        free, to_bounds = free & ~held, op.where(held & usable, distance, 0.0)
    along = Direction(offsets, changes, slopes * offsets, curvatures * offsets * offsets)
    if op.n > COUPLED_UP_TO:
        step = op.keep(-offsets * along.slope / op.maximum(abs(along.curvature), noise), free)
        slope = site.dot(slopes, step := site.inside(x + step + to_bounds) - x)
        return Quadratic(step, slope, -slope / 2, wanted & False, [], abs(curvatures), slopes)

    directions = _conjugate(site, along, free, wanted)
    found = _solve(site, directions, abs(curvatures))
    found.slopes = slopes
    if lower is not None and upper is not None:
        needed = 3 * sum((abs(direction.offset) for direction in directions), abs(offsets))
        close = free & (op.minimum(x - lower, upper - x) < needed)
        found.cramped = site.largest(op.keep(offsets, close)) > 0
        _keep_inside(site, found, lower, upper, wanted)
        linear = site.dot(slopes, to_bounds)
        found.step, found.slope = found.step + to_bounds, found.slope + linear
        found.gain = found.gain - linear
        found.whole = found.whole & (site.largest(to_bounds) == 0)
    found.flat = site.largest(op.keep(offsets, resolved)) == 0
    return found


def _keep_inside(site: Site, model: Quadratic, lower: Array, upper: Array, wanted: Each) -> None:
    """Hold each variable where the step takes it to a bound, and go on with the others.

    The inverse Hessian is the sum of d d' over the directions, so this takes no calls.
    """
    op, each = site.op, site.op.each
    index, rows = op.column(op.xp.arange(op.n, device=op.device)), op.stack(model.directions)
    rest, left, slope = model.step, model.gain, model.slope
    model.step, model.gain, model.slope = rest * 0.0, left * 0.0, left * 0.0
    for _ in range(op.n):
        here = site.inside(site.x + model.step)
        share = each.minimum(room_along(op, here, rest, lower, upper), 1.0)
        model.step = model.step + each.where(wanted, rest * share, model.step * 0.0)
        model.gain = model.gain + each.where(wanted, left * share * (2 - share), 0.0)
        model.slope = model.slope + each.where(wanted, slope * share, 0.0)
        model.whole = model.whole & ((share == 1) | each.negate(wanted))
        if not each.any(wanted := wanted & (share < 1)):
            break
        gaps = abs(op.where(rest > 0, upper, lower) - here) + op.tiny
        held = index == op.xp.argmax(abs(rest) / gaps, axis=0)
        parts = op.xp.sum(op.keep(rows, held), axis=1)[:, None, ...]
        column, rest = op.xp.sum(rows * parts, axis=0), rest * (1 - share)
        pivot, excess = op.floats(*(op.xp.sum(op.keep(v, held), axis=0) for v in (column, rest)))
        column = column * each.divide(1.0, pivot)
        rest, rows = op.keep(rest - column * excess, ~held), op.keep(rows - parts * column, ~held)
        left = each.maximum(left * (1 - share) ** 2 - each.divide(excess * excess, 2 * pivot), 0.0)
        slope, wanted = -2 * left, wanted & (pivot > 0)


def _solve(site: Site, directions: list[Direction], diagonal: Array) -> Quadratic:
    each, noise = site.op.each, site.accuracy.noise + site.op.tiny
    zero = each.filled(site.f, 0.0)
    found = Quadratic(site.op.xp.zeros_like(site.x), zero, zero, zero > 0, [], diagonal)
    for offset, _, slope, curvature in directions:
        size, concave = each.maximum(abs(curvature), 4 * noise), curvature < -20 * noise
        t = -slope / size
        far = each.maximum((100 * site.energy() / size) ** 0.5, abs(t))
        t = each.where(concave, each.where(slope > 0, -far, far), t)
        found.step = found.step + offset * t
        found.slope = found.slope + t * slope + each.where(concave, t * t * curvature, 0.0)
        found.gain = found.gain - each.where(concave, 0.0, t * slope / 2)
        found.concave = found.concave | concave
        found.directions.append(offset / size**0.5)
    return found


def _conjugate(site: Site, axes: Direction, free: Array, wanted: Each) -> list[Direction]:
    """A direction for each variable. Those of variables that are not `free` are zero."""
    op, each, noise = site.op, site.op.each, site.accuracy.noise
    index = op.column(op.xp.arange(op.n, device=op.device))
    axes = Direction(*(op.where(free, field, 0.0) for field in axes))
    directions: list[Direction] = []
    for j in range(op.n):
        length, *numbers = op.floats(*(field[j, ...] for field in axes))
        new = Direction(op.where(index == j, axes.offset, 0.0), *numbers)
        target = each.maximum(abs(new.curvature), 1e3 * noise)
        least = each.maximum(_CANCELLED * target, _CLEAR_OF_NOISE * noise)
        redo = wanted & (length != 0) & (j > 0)
        for lengthenings_left in reversed(range(_MOST_LENGTHENINGS + 1)):
            if not each.any(redo):
                break
            offset, left = new.offset, new.curvature
            for old in directions:
                if each.any(pivot := redo & (abs(old.curvature) > 20 * noise)):
                    cross = site.value(new.offset + old.offset, pivot) - new.change - old.change
                    share = each.divide(cross, old.curvature)
                    share = each.where(pivot & (abs(share) < inf), share, 0.0)
                    offset = offset - old.offset * share
                    left = left - share * share * old.curvature
            cancelled = (abs(left) < least) & (lengthenings_left > 0)
            growth = each.divide(target, each.maximum(abs(left), 1e-4 * target)) ** 0.5
            shrinkage = each.minimum(each.divide(target, abs(left)) ** 0.5, 1.0)
            measured = _measure(site, offset * each.where(cancelled, growth, shrinkage), redo)
            redo = redo & (abs(measured.curvature) < inf)
            new = Direction(*map(each.where, [redo] * 4, measured, new))
            redo = redo & (cancelled | (abs(measured.curvature) < least))
        directions.append(new)
    return directions


def _measure(site: Site, offset: Array, wanted: Each) -> Direction:
    """Differences on both sides of x if there is room for twice the offset, else on the roomier."""
    op, each, limits = site.op, site.op.each, (site.landscape.lower, site.landscape.upper)
    ahead, behind = (room_along(op, site.x, way, *limits) for way in (offset, -offset))
    both = (ahead >= 2) & (behind >= 2)
    share = each.minimum(each.maximum(ahead, behind) / 2, 1.0)
    offset = offset * each.where(ahead >= behind, share, -share)
    near, far = site.value(offset, wanted), site.value(offset * each.where(both, -1.0, 2.0), wanted)
    curvature = each.where(both, near + far, far - 2 * near)
    return Direction(offset, near, near - curvature / 2, curvature)
