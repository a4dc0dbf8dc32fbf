"""What keeps f from looking like a quadratic: noise, a kink, a wall, a pole or a wrong gradient."""

from dataclasses import dataclass
from math import inf

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.box import step_inside
from .._parts.measure.noise import Line, measure_noise
from .._parts.measure.singularities import PART, POLE_STATIONS, is_pole, is_proportional
from .._parts.patterns import scattered
from .accuracy import SLACK
from .site import Site

# The shorter step of the test, as a share of the longer.
_NARROW = 1 / 8
# The second difference may miss the energy that it aims at by this factor.
_WINDOW = 30.0
# It aims at this many times the noise at least, as a smaller kink passes for a parabola.
_CLEAR_OF_NOISE = 200.0
_MOST_PASSES = 7
# No variable moves by fewer than this many of its last digits.
_DIGITS = 1e3
# A smooth function shrinks as expected to within this share. A kink does so only by chance.
_MISFIT = 0.05


@dataclass(slots=True)
class Smoothness:
    smooth: Each
    walled: Each
    """Whether f is not finite right beside x."""
    radius: Each
    """The share of their sizes by which the variables moved."""
    rise: Each
    """The second difference over that distance."""


def examine(site: Site, sizes: Array, wanted: Each) -> Smoothness:
    """Whether a second difference shrinks with the square of its step. Near a bound, x stays."""
    op, each, noise = site.op, site.op.each, site.accuracy.noise
    pattern, finest = scattered(op), abs(site.x) * (_DIGITS * op.eps)

    def offset_at(radius: Each) -> Array:
        return _with_room(site, op.maximum(sizes * radius, finest) * pattern)

    def second_difference(offset: Array, wanted: Each) -> Each:
        return site.value(offset, wanted) + site.value(-offset, wanted)

    radius, rise = each.filled(site.f, op.eps**0.3), each.filled(site.f, inf)
    redo, walled = wanted, wanted & False
    for passes_left in reversed(range(_MOST_PASSES)):
        rise = each.where(redo, second_difference(offset_at(radius), redo), rise)
        finite = abs(rise) < inf
        walled = walled | (redo & each.negate(finite))
        if each.any(site.vanishing):
            site.compare_with(abs(rise) / radius / radius, redo & (abs(rise) > noise))
        energy = each.maximum(site.energy(), _CLEAR_OF_NOISE * noise)
        ratio = each.where(finite, each.divide(energy, abs(rise)), 1e-5)
        redo = redo & ((ratio > _WINDOW) & (radius < 0.1) | (_WINDOW * ratio < 1))
        if not (passes_left and each.any(redo)):
            break
        # The power lies between that for a kink and that for a parabola.
        factor = each.minimum(each.maximum(ratio**0.6, 1e-30), 100.0)
        radius = each.where(redo, radius * factor, radius)
    offset, found = offset_at(radius), wanted & (abs(rise) < inf)
    narrow = second_difference(offset * _NARROW, found) if each.any(found) else rise
    expected = _NARROW**2 * rise
    smooth = found & (abs(narrow - expected) <= _MISFIT * abs(expected) + 2 * noise)
    # Values that do not bend at all may be rounded. With no room to move, there is no telling.
    smooth = smooth & ((abs(rise) > noise) | (site.largest(offset) == 0))
    # Where the last digit of x changes f by a gain that matters, nothing can be shown.
    resolved = site.vanishing | (
        abs(rise) <= _DIGITS**2 * (site.accuracy.tolerance(SLACK) + energy)
    )
    return Smoothness(smooth & resolved, walled & each.negate(smooth), radius, rise)


def _with_room(site: Site, offset: Array) -> Array:
    """`offset` in the variables that can go that far both ways."""
    op, lower, upper = site.op, site.landscape.lower, site.landscape.upper
    if lower is None or upper is None:
        return offset
    return op.keep(offset, abs(offset) <= op.minimum(site.x - lower, upper - site.x))


def _line(site: Site, sizes: Array) -> Line:
    """From x, towards the side where each variable has more room."""
    op, landscape, x = site.op, site.landscape, site.x
    direction = sizes * scattered(op, 1)
    if landscape.lower is not None:
        direction = step_inside(op, x, direction, landscape.lower, landscape.upper) - x
    return lambda t, wanted: site.value(direction * t, wanted)


def noise_at(site: Site, sizes: Array, wanted: Each) -> Each:
    rounding, scale = 4 * site.landscape.precision * abs(site.f), site.accuracy.span + abs(site.f)
    return measure_noise(site.op, _line(site, sizes), rounding, scale, wanted)


def has_pole(site: Site, sizes: Array, wanted: Each) -> Each:
    """The stations are just further from x than a run ends from its goal."""
    line, distance = _line(site, sizes), site.op.eps**0.7
    rises = [line(distance * k, wanted) for k in POLE_STATIONS]
    return wanted & is_pole(rises, site.accuracy.noise)


def is_isolated(site: Site, sizes: Array, wanted: Each) -> Each:
    """Whether f is not finite to either side along any axis."""
    op, isolated = site.op, wanted
    for side in (1.0, -1.0):
        moved = site.inside(site.x + sizes * (side * op.eps**0.5))
        rises = op.asarray(
            site.landscape.sweep(site.x, moved, (moved != site.x) & isolated) - site.f
        )
        finite = op.keep(sizes, (moved != site.x) & op.xp.isfinite(rises))
        if not op.each.any(isolated := isolated & (site.largest(finite) == 0)):
            break
    return isolated


def gradient_error(site: Site, sizes: Array, radius: Each, wanted: Each) -> Each:
    """The gain that an error in the gradient hides; zero if the values show none."""
    op, each, landscape, x = site.op, site.op.each, site.landscape, site.x
    offset = abs(sizes * scattered(op)) * each.minimum(radius, op.eps**0.3)
    near = step_inside(
        op, x, op.where(site.g > 0, -offset, offset), landscape.lower, landscape.upper
    )
    f, g = landscape.value_and_gradient(near, wanted)
    start, end = op.floats(op.dot(site.g, near - x), op.dot(g, near - x))
    error, usual = f - site.f - (start + end) / 2, abs(end - start) + site.accuracy.noise + op.tiny
    suspect = wanted & (usual + 0.1 * abs(start) < abs(error)) & (abs(error) < inf)
    if each.any(suspect):
        change = site.value((near - x) * PART, suspect)
        suspect = suspect & is_proportional(change, start, end, error)
    return each.where(suspect, error / usual * error / 2, 0.0)
