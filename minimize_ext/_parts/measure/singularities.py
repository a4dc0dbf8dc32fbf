"""Signs, in a few values along a line, of a pole or of a wrong slope. They work on arrays too."""

from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from operator import and_

from ..arrays.floats import Each

POLE_STATIONS = (243, 81, 27, 9, 3, 1)
POLE = (
    "`fun` seems unbounded below: it has a pole at x, towards which it falls without levelling "
    "off. Add bounds that keep x away from it."
)
# How far along a step a second value is taken, to see whether an error grows with distance.
PART = 0.375


def is_pole(values: Sequence[Each], noise: Each) -> Each:
    """Whether f, given at `POLE_STATIONS` times some tiny distance from x, never levels off.

    Each step inwards then gains at least as much as the outermost, as it does for a logarithm.
    At a cusp as sharp as the tenth root, the last gains 0.64 as much.
    """
    outermost, *inner = (far - near for far, near in pairwise(values))
    return reduce(and_, (fall > 0.8 * outermost for fall in inner), outermost > noise)


def is_proportional(change_part: Each, start: Each, end: Each, error: Each) -> Each:
    """Whether `error` grows with distance, as a wrong slope's does; noise and kinks do not.

    A step has slopes `start` and `end`, and f changes by `change_part` over `PART` of it.
    """
    error_part = change_part - PART * (start + PART / 2 * (end - start))
    return abs(error_part - PART * error) < 0.02 * abs(error)
