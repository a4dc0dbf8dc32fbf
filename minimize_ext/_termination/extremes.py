"""Runs that head for the origin, for infinity or onto a plateau, where local evidence fails."""

from math import inf

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.box import project
from .accuracy import CLEAR, SLACK, XTOL
from .site import Site
from .verdict import Verdict, Verdicts

# x is far out once it has grown by this factor.
_FAR_OUT = 1e6
# A variable that f no longer depends on is tried at these shares of its value.
_WAY_BACK = (0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-8)
# One that has grown by more than that is tried at these multiples of the start's size too.
_NEAR_START = (1e4, 1e2, 1.0)


def is_far_out(site: Site) -> Each:
    return (site.f < 0) & (site.largest(site.x) > _FAR_OUT * (1 + site.start_size))


def try_origin(found: Verdicts, shrunk: Each) -> None:
    site = found.site
    if not found.each.any(shrunk := shrunk & found.open):
        return
    origin = site.inside(site.x * 0.0)
    f = site.landscape.value(origin, shrunk)
    # Seen from very far away, a maximum passes for the least value, and would hold the run.
    if site.g is not None and found.each.any(other := shrunk & (f < site.f) & (f != 0)):
        level = site.largest(site.landscape.value_and_gradient(origin, other)[1]) == 0
        shrunk = shrunk & found.each.negate(other & level)
    found.follow(-site.x, site.f - f, shrunk)


def wait_for_origin(found: Verdicts, shrunk: Each) -> None:
    """An x that may not be moved has arrived once it is all but at a stationary origin."""
    site = found.site
    if found.each.any(near := shrunk & (site.largest(site.x) <= XTOL * site.start_size)):
        f, g = site.landscape.value_and_gradient(site.inside(site.x * 0.0), near)
        found.decide(near & (f <= site.f) & (site.largest(g) == 0), Verdict.CONVERGED)
    found.decide(shrunk, Verdict.UNFINISHED)


def try_further_out(found: Verdicts) -> None:
    """Try multiples of x. Far out, it is too coarse for any other step to follow a trough."""
    site, each = found.site, found.each
    if each.any(site.f < 0) and each.any(far := found.open & is_far_out(site)):
        gain = -site.value(site.x, far)
        t, more = site.search(site.x, site.f, each.filled(site.f, inf), far & (gain > 0))
        t, gain = each.where(more > gain, t, 1.0), each.maximum(more, gain)
        clear = each.minimum(site.accuracy.tolerance(CLEAR), -site.f / 2)
        found.follow(site.x * t, gain, far & (gain > clear))


def accept_exact_zero(found: Verdicts) -> None:
    """No run lands on a value of exactly zero by chance, with no slope left either."""
    site = found.site
    if site.g is not None and found.each.any(zero := found.open & (site.f == 0)):
        change = site.largest(site.g * site.op.maximum(abs(site.x), site.start_size))
        found.decide(zero & (change <= XTOL * site.accuracy.span), Verdict.CONVERGED)


def leave_plateau(found: Verdicts, idle: Array) -> None:
    """Shrink the `idle` variables, and any that are far out.

    A rate or a logit that has grown too large has no slope left, and one that a steep start has
    flung out dwarfs the others.
    """
    site, each = found.site, found.each
    op, size = site.op, each.where(site.start_size > 0, site.start_size, 1.0)
    step = op.keep(site.x, idle | (abs(site.x) > _FAR_OUT * (1 + site.start_size)))
    wanted = found.open & (site.largest(step) > 0)
    for share in _WAY_BACK:
        if not each.any(wanted):
            return
        wanted = _try_shrinking(found, step * (share - 1), wanted)
    for multiple in _NEAR_START:
        if each.any(far := wanted & (site.largest(step) * _WAY_BACK[-1] > multiple * size)):
            near = project(op, step, -multiple * size, multiple * size)
            wanted = each.where(far, _try_shrinking(found, near - step, far), wanted)


def _try_shrinking(found: Verdicts, move: Array, wanted: Each) -> Each:
    """Follow `move` if it gains. Says for which problems it has left f as it was."""
    site = found.site
    gain = -site.value(move, wanted)
    found.follow(move, gain, wanted & (gain > site.accuracy.tolerance(SLACK)))
    return wanted & found.open & (gain >= -site.energy())
