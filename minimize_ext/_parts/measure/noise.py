"""The noise in f, from its scatter about a smooth curve (Moré and Wild 2011).

It works on one problem or on the columns of a batch.
"""

from collections.abc import Callable
from functools import cache, reduce
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np

from ..arrays import Space
from ..arrays.floats import Each

Line = Callable[[Each, Each], Each]
"""`line(t, wanted)` is the change of f over a distance of t times the variables' sizes from x."""

# Uneven, so that no ripple can keep in step. x is left out, as it may be the luckiest sample.
_STATIONS = [1.0, 1.618, 3.142, 3.606, 5.196, 5.916, 7.389, 8.0]
_DEGREE = 3
# Scatter that changes this little with the spacing is noise. That of a kink grows in proportion.
_ALIKE, _WIDER = 12.0, 100.0
_MOST_WIDENINGS = 8


class Scatter(NamedTuple):
    deviation: Each
    """The standard deviation about a cubic."""
    tied: Each
    """Whether most neighbours have equal values."""
    wavy: Each
    """Whether f is not convex. If it is, it may scatter about a cubic, but has no ripple."""
    kinked: Each
    """Whether f is convex, and bends too little for that to hide a noise of this size."""


@cache
def _contrasts() -> list[list[float]]:
    """Orthonormal weights that cancel any cubic through the stations."""
    basis = np.linalg.qr(np.vander(_STATIONS, _DEGREE + 1), mode="complete")[0]
    return basis[:, _DEGREE + 1 :].T.tolist()


def scatter_along(op: Space, line: Line, spacing: Each, wanted: Each) -> Scatter:
    """From eight values, about `spacing` apart."""
    each, first = op.each, line(spacing * _STATIONS[0], wanted)
    values = [first - first, *(line(spacing * t, wanted) - first for t in _STATIONS[1:])]
    parts = [abs(sum(w * v for w, v in zip(row, values, strict=True))) for row in _contrasts()]
    ties = sum(each.where(a == b, 1.0, 0.0) for a, b in pairwise(values))
    scatter = 1.25 * sum(parts) / len(parts)
    # Beside a pole or a cusp, the values scatter too, but do not lead back to f.
    reach = reduce(each.maximum, map(abs, values)) + 10 * scatter
    scatter = each.where((scatter < inf) & (abs(first) <= reach), scatter, 0.0)
    slopes = [(b - a) / (t - s) for (s, a), (t, b) in pairwise(zip(_STATIONS, values, strict=True))]
    dip = reduce(each.maximum, (a - b for a, b in pairwise(slopes)))
    wavy, bend = dip > scatter / 10, slopes[-1] - slopes[0]
    return Scatter(scatter, ties > 3, wavy, each.negate(wavy) & (100 * scatter > bend))


def measure_noise(op: Space, line: Line, rounding: Each, scale: Each, wanted: Each) -> Each:
    """The noise, or zero where it does not exceed `rounding`. `scale` is the size of f."""
    each = op.each
    spacing = each.filled(rounding, op.eps ** (1 / 3) / 16)
    scatter, coarse, _, kinked = scatter_along(op, line, spacing, wanted)
    stepped = coarse
    for _ in range(_MOST_WIDENINGS):  # f is rounded more coarsely than these steps change it
        if not each.any(coarse := coarse & wanted):
            break
        spacing = each.where(coarse, spacing * 10, spacing)
        wider, still, wavy, _ = scatter_along(op, line, spacing, coarse)
        # Stairs are not convex. A large scatter that is shows the wall around a flat minimum.
        wider = each.where(wavy | (wider <= 1e-3 * scale), wider, 0.0)
        scatter, coarse = each.where(coarse, wider, scatter), coarse & still
    noisy = wanted & (scatter > rounding)
    if each.any(unsure := noisy & each.negate(stepped)):
        wider, _, _, again = scatter_along(op, line, spacing * _WIDER, unsure)
        alike = unsure & (wider < _ALIKE * scatter) & (scatter < _ALIKE**2 * wider)
        alike = alike & each.negate(kinked & again)  # two kinks may scatter alike by chance
        scatter = each.where(alike, (scatter + wider) / 2, scatter)
        noisy = (noisy & stepped) | alike
    return each.where(noisy, scatter, 0.0)
