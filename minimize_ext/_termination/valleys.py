"""Bounds the gain that is left, probing the gradient only in directions that leave doubt.

This is the conjugate gradient method on differences of the gradient, preconditioned by a lower
bound on the Hessian. What it has gained is a lower bound on what is left, and adding the
residual's part gives an upper one. The run's own steps often make the upper bound small at once.
"""

from dataclasses import dataclass
from math import inf

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.box import room_along, step_inside
from .._parts.patterns import scattered
from .._parts.state import UNSET
from .accuracy import SLACK, SURE
from .curvature_bound import DiagonalBound, SecantBound
from .site import Site

_POLISHING_PROBES = 3
# A step is good enough once it leaves this share of its gain.
_MOST_OF_IT = 1e-2
_MOST_RETREATS = 6
# What is left of the way, squared and in units of the curvature, as a share of the span.
_NEAR = 1e-5
# A step of up to this many roundings of x is near, however little the run has moved.
_LAST_DIGITS = 1e4
# Differences along the axes cannot resolve a valley that is flatter than this beside its walls.
_FLATTEST_FOR_DIFFERENCES = 1e-5


@dataclass(slots=True)
class Exploration:
    passed: Each
    """Whether the upper bound is negligible."""
    rough: Each
    """Whether a probe found f unlike a quadratic."""
    step: Array
    gain: Each
    """What `step` promises."""
    bound: Each
    curvature: Array
    """The Hessian's diagonal, roughly."""
    concave: Each = False
    """Whether `step` ends along a direction that does not curve upwards, so more may follow."""


def is_regular(drop: Each, gain: Each, sy: Each, noise: Each) -> Each:
    """Whether f fell by the `gain` that a step's two slopes imply, as a quadratic does."""
    return abs(drop - gain) <= 0.1 * abs(sy) + 2 * noise


def explore(
    site: Site, bound: SecantBound | DiagonalBound, wanted: Each, polish: bool
) -> Exploration:
    """Also narrows the span of `site.accuracy`. To `polish`, it finds a step in any case."""
    op, each, landscape, g = site.op, site.op.each, site.landscape, site.g
    free = site.free(g)
    r = g if free is None else op.keep(g, free)
    passed = wanted & (site.largest(r) == 0) & (landscape.differences is None)
    wanted, rough = wanted & each.negate(passed), wanted & False
    concave = rough
    gain = left = each.filled(site.f, 0.0)
    step: Array = UNSET
    probes: list[tuple[Array, Array, Each]] = []
    if bound.diagonal is None and each.any(wanted):
        s, y, sy, regular = _probe(site, [_first_offset(site, free)], wanted)
        bound.add(s, y, sy, wanted & (abs(sy) < inf))
        rough = wanted & each.negate(regular)
        del s, y
    if bound.diagonal is None:
        return Exploration(passed, rough, step, gain, left, UNSET)
    site.narrow_span(bound.diagonal, g)
    accuracy = site.accuracy
    if (free := site.free(g, bound.diagonal)) is not None:
        r = op.keep(g, free)

    for done in range(bound.most_probes + 1):
        doubt = r if landscape.differences is None else r + _error(site, bound.diagonal, free)
        z = bound.solve(doubt, free, _least_curvature(site, doubt, bound.diagonal))
        left = each.where(wanted, abs(site.dot(doubt, z)) / 2, left)
        walls = site.dot(z * bound.diagonal, z)
        small = _is_small(site, step, z, bound.diagonal, gain, left, walls, wanted)
        if landscape.differences is not None:
            steep = 2 * left >= _FLATTEST_FOR_DIFFERENCES * walls
            wanted = wanted & (steep | each.negate(small)) & (left > 0)
        passed = each.where(wanted, small, passed)
        small = small & ((left <= accuracy.noise) | (done >= bound.least_probes))
        if polish and done < _POLISHING_PROBES:
            small = small & (left <= accuracy.noise + _MOST_OF_IT * gain)
        enough = (gain > accuracy.tolerance(SURE)) & (left <= _MOST_OF_IT * gain)
        wanted = wanted & each.negate(small | enough) & (left < inf)
        if done == bound.most_probes or not each.any(wanted):
            break

        offset = [_offset(site, _conjugated(site, z, probes, free), bound.diagonal)]
        probes = probes if bound.keeps_probes else []
        del z, doubt
        s, y, sy, regular = _probe(site, offset, wanted)
        wanted = wanted & (abs(sy) < inf)
        rough = rough | (wanted & each.negate(regular))
        y = y if free is None else op.keep(y, free)
        if wanted is not True:
            s, y, sy = (
                each.where(wanted, s, op.xp.zeros_like(s)),
                each.where(wanted, y, op.xp.zeros_like(y)),
                each.where(wanted, sy, 0.0),
            )
        bound.add(s, y, sy, wanted)
        probes.append((s, y, sy))

        # Where f is flat or curves downwards, go far enough to show a gain, and leave it at that.
        slope = site.dot(r, s)
        far = each.divide(-SLACK * (accuracy.tolerance(SLACK) + site.energy()), slope)
        t = each.where(sy > 0, each.divide(-slope, sy), far)
        t = each.where(wanted & (abs(t) < inf), t, 0.0)
        step, going = op.xp.zeros_like(g) if step is None else step, sy > 0
        if free is not None:
            free, share = _up_to_bound(site, step, s * t, free)
            t, going = t * share, going | (share < 1)
            probes = [(s, y, each.where(share < 1, 0.0, sy)) for s, y, sy in probes]
        wanted, concave = wanted & going, concave | (wanted & each.negate(going))
        if each.any(alone := concave & (gain < -t * slope)):  # a search would overshoot the rest
            step, gain = each.where(alone, step * 0.0, step), each.where(alone, 0.0, gain)
        step += s * t
        gain = gain - t * (slope + 0.5 * t * each.maximum(sy, 0.0))
        r = r + y * t if free is None else op.keep(r + y * t, free)
        del s, y
    return Exploration(passed, rough, step, gain, gain + left, bound.diagonal, concave)


def _is_small(
    site: Site,
    step: Array | None,
    z: Array,
    diagonal: Array,
    gain: Each,
    left: Each,
    walls: Each,
    wanted: Each,
) -> Each:
    """Whether the `gain` of `step`, and the bound on what is `left` along -z, are negligible."""
    each, accuracy = site.op.each, site.accuracy
    if step is not None:
        walls = walls + site.dot(step * diagonal, step)
    near = is_near(site, gain + left, walls)
    within = gain + left <= accuracy.tolerance(SLACK)
    small = near & within & (gain <= accuracy.tolerance(SURE))
    if not each.any(wanted & each.negate(within)):
        return small
    stride = site.stride(z if step is None else step - z, diagonal)
    settled = accuracy.is_negligible(gain + left, stride, SLACK)
    return small | (each.negate(within) & settled & (near | (stride <= _LAST_DIGITS * site.op.eps)))


def is_near(site: Site, gain: Each, walls: Each) -> Each:
    """Whether a step is short, whose square in units of the Hessian's diagonal is `walls`.

    In a valley, little is left of f long before x is right.
    """
    accuracy = site.accuracy
    return (walls <= _NEAR * accuracy.span + accuracy.least) | (gain <= 4 * accuracy.noise)


def _conjugated(
    site: Site, z: Array, probes: list[tuple[Array, Array, Each]], free: Array | None
) -> Array:
    each = site.op.each
    for s, y, sy in probes:
        z -= s * each.where(sy > 0, each.divide(site.dot(z, y), sy), 0.0)
    return z if free is None else site.op.keep(z, free)


def _up_to_bound(site: Site, step: Array, move: Array, free: Array) -> tuple[Array, Each]:
    """The variables that stay free, and the share of a further `move` that the bounds allow."""
    op, landscape, here = site.op, site.landscape, site.inside(site.x + step)
    room = room_along(op, here, move, landscape.lower, landscape.upper)
    beyond = here + move * (1.001 * room + 1e-3)
    return free & ~((site.inside(beyond) != beyond) & (room < 1)), op.each.minimum(room, 1.0)


def _first_offset(site: Site, free: Array | None) -> Array:
    """Each variable a little way downhill, when nothing is known of the curvature."""
    op, landscape = site.op, site.landscape
    if landscape.differences is None:
        offset = site.sizes() * landscape.precision ** (1 / 3)
    else:
        offset = landscape.scales.central_steps(site.x, landscape.precision) * 10
    offset *= abs(scattered(op))
    offset = op.where(site.g > 0, -offset, offset)
    return offset if free is None else op.keep(offset, free)


def _offset(site: Site, z: Array, diagonal: Array) -> Array:
    """The multiple of -z that would change f by the site's energy if the diagonal were all."""
    op, each = site.op, site.op.each
    z /= site.largest(z) + op.tiny
    length = each.divide(site.energy(), site.dot(z * diagonal, z)) ** 0.5
    stride = site.largest(z / site.sizes())
    length = each.minimum(length, each.divide(1e-2, stride))
    length = each.maximum(length, each.divide(100 * op.eps, site.stride(z)))
    z *= -each.where(length < inf, length, 0.0)
    return z


def _error(site: Site, diagonal: Array, free: Array | None) -> Array:
    op, landscape = site.op, site.landscape
    assert landscape.differences is not None
    error = landscape.differences.error(site.x, site.accuracy.noise, diagonal, landscape.precision)
    error = error * scattered(op)
    return error if free is None else op.keep(error, free)


def _least_curvature(site: Site, r: Array, diagonal: Array) -> Array:
    """A curvature for variables that have shown none: any slope of theirs raises doubt."""
    op = site.op
    if not op.any(diagonal <= op.tiny):
        return diagonal
    return r / (1e6 * site.energy()) * r + op.tiny


def _probe(site: Site, given: list[Array], wanted: Each) -> tuple[Array, Array, Each, Each]:
    """The secant pair (s, y) over about an offset, s'y, and whether f is like a quadratic there.

    The offset is taken out of `given`, so that its vector is free while the gradient is computed.
    """
    op, each, landscape, x, offset = site.op, site.op.each, site.landscape, site.x, given.pop()
    limits, noise = (landscape.lower, landscape.upper), site.accuracy.noise
    if landscape.lower is not None:  # the pair is as good the other way, and a shorter one too
        ahead, behind = (room_along(op, x, way, *limits) for way in (offset, -offset))
        room = each.maximum(ahead, behind)
        offset = offset * each.where(room > 1e-3, each.minimum(room, 1.0), 1.0)
        offset = each.where((ahead < 1) & (behind > ahead), -offset, offset)
    close = 1e3 * site.energy()
    local = each.maximum(close, 1e-3 * each.minimum(abs(site.f), site.accuracy.span))
    found: tuple[Array, Array, Each, Each] | None = None
    for retreat in range(_MOST_RETREATS):
        near = step_inside(op, x, offset, *limits)
        del offset
        f, g = landscape.value_and_gradient(near, wanted)
        y = g - site.g
        del g
        s = near - x
        del near
        slope, sy = op.floats(op.dot(site.g, s), op.dot(s, y))
        sy = each.where(abs(f) < inf, sy, inf)
        energy = abs(f - site.f - slope) + abs(sy)
        regular = is_regular(site.f - f, -slope - sy / 2, sy, noise) & (energy <= local)
        if each.any(rounded := site.vanishing & each.negate(regular) & (energy < inf)):
            regular = regular | (rounded & (site.stride(s) <= _LAST_DIGITS * op.eps))
        new = s, y, sy, regular
        found = new if found is None else tuple(map(each.where, [wanted] * 4, new, found))
        if not each.any(wanted := wanted & each.negate(regular | (energy <= close))):
            break
        shrinkage = each.where(energy < inf, each.divide(site.energy(), energy) ** 0.5, -0.1)
        offset = s * each.where(abs(sy) < inf, shrinkage, -0.1 if retreat else -1.0)
        finest = each.divide(100 * op.eps, site.largest(offset / (abs(x) + op.tiny)))
        offset = offset * each.where(finest < inf, each.maximum(finest, 1.0), 1.0)
    assert found is not None
    return found
