"""Probes along the active constraints, where f may be constant or at a maximum.

The verification goes by f's curvature, and takes that to be positive. The site is that of a
`ReducedProblem`, so every move keeps to the constraints.
"""

from math import inf
from typing import Any

from .._parts.box import step_inside
from .._parts.patterns import scattered
from .._parts.report import Lead
from .accuracy import CLEAR, SLACK
from .site import Site

# A probe moves this share of the sizes. If that changes f by a negligible amount, the whole sizes
# change it by no more than the verification allows.
_REACH = 1 / SLACK


def _moves(site: Site) -> tuple[Any, Any]:
    """One onto the near limits that the slopes lead to, and one in all the other coordinates."""
    op, lower, upper = site.op, site.landscape.lower, site.landscape.upper
    offset = site.sizes() * scattered(op) * _REACH
    if lower is None or upper is None:
        return offset * 0, offset
    way = op.where(site.g > 0, lower, upper) - site.x
    held = (abs(way) < abs(offset)) & (site.g != 0)
    across = step_inside(op, site.x, op.keep(offset, ~held), lower, upper) - site.x
    return op.where(held, way, 0.0), across


def level_point(site: Site) -> Lead | None:
    """A minimum at or next to x, if f is constant along the constraints there."""
    onto, across = _moves(site)
    # Noise, or a plateau that the run has never left, would pass for a constant too.
    accuracy = site.accuracy
    if site.landscape.scales.noise or not (across.any() and accuracy.span > CLEAR * accuracy.noise):
        return None
    change, negligible = site.value(onto, True) if onto.any() else 0.0, accuracy.tolerance()
    if change <= negligible and abs(site.value(onto + across, True) - change) <= negligible:
        return Lead(site.inside(site.x + onto), site.f + change)
    return None


def way_down(site: Site, unexplored: Any) -> Lead | None:
    """A clearly lower point, if f curves downwards in the `unexplored` coordinates."""
    across = _moves(site)[1] * unexplored
    if not (across.any() and site.value(across, True) < -site.accuracy.tolerance()):
        return None
    t, gain = site.search(across, 0.0, inf, True)
    if not max(site.accuracy.tolerance(CLEAR), site.energy()) < gain < inf:
        return None
    return Lead(site.inside(site.x + across * t), site.f - gain, overlooked=True)
