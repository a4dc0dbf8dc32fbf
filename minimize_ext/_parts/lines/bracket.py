"""Encloses a minimum of a function of one variable. Everything here is a host float."""

import sys
from collections.abc import Callable
from math import inf, nan

from ..stop import Cause, Stop, is_unbounded

Curve = Callable[[float], float]
"""A function of one variable. NaN counts as higher than any number. It may raise `Stop`."""
Bracket = tuple[float, float, float, float, float, float]
"""(a, x, b, f(a), f(x), f(b)), with x between a and b or on one of them, and f(x) the lowest.

The ends come in either order. One that has not been evaluated has the value inf.
"""

GOLDEN_RATIO = (1 + 5**0.5) / 2
_LONGEST_STRIDE = 100.0
# Modest strides keep to the nearest valley. After this many, the scale itself is in doubt.
_MODEST_STRIDES = 8


def parabola(x: float, fx: float, w: float, fw: float, v: float, fv: float) -> tuple[float, float]:
    """The move from x to the lowest point of the parabola through three points, and its gain.

    Both are NaN if there is no such point.
    """
    try:
        slope = (fw - fx) / (w - x)
        curvature = (slope - (fv - fx) / (v - x)) / (w - v)
    except ZeroDivisionError:  # two of the points are one
        return nan, nan
    if not 0.0 < curvature < inf:
        return nan, nan
    move = 0.5 * (w - x - slope / curvature)
    return move, curvature * move * move


def find_bracket(
    f: Curve,
    x: float,
    fx: float,
    step: float,
    low: float = -inf,
    high: float = inf,
    noise: float = 0.0,
    reach: float = 0.0,
    share: float = 0.0,
    huge: float = sys.float_info.max,
    curvature: float = 0.0,
) -> Bracket:
    """Go downhill from `x`, by `step` at first, until f rises or `low` or `high` is met.

    Values that differ by no more than `noise` show no slope, and `step` grows until they do or it
    is as long as `reach`. Given a `share`, the walk ends early, with a bracket of no width, where
    a parabola promises less than that share of the fall so far. `huge` is the largest number that
    the caller's arrays hold. If f falls without end, this raises `Stop`.

    Half the second derivative, if known as `curvature`, puts the second trial on the minimum
    (Powell 1964, section 8).
    """
    while True:
        a = x + step
        a = low if a < low else high if a > high else a
        fa = fx if a == x else f(a)
        u = 0.5 * (x + a - (fa - fx) / (a - x) / curvature) if curvature and a != x else nan
        near = low < u < high and u != a and abs(u - x) < _LONGEST_STRIDE * abs(step)
        if near and abs(fa - fx) > noise and (fu := f(u)) <= fa and fu <= fx:
            if parabola(u, fu, x, fx, a, fa)[1] < share * (fx - fu) + noise:
                return u, u, u, fu, fu, fu
            if (x - u) * (a - u) < 0:
                return x, u, a, fx, fu, fa
            if fu < fx - noise:
                v, fv, w, fw = (x, fx, a, fa) if abs(u - x) > abs(u - a) else (a, fa, x, fx)
                return _walk(f, v, fv, w, fw, u, fu, low, high, share, huge)
        if fa < fx - noise:
            return _walk(f, x, fx, x, fx, a, fa, low, high, share, huge)
        b = x - GOLDEN_RATIO * step
        b = low if b < low else high if b > high else b
        fb = fx if b == x else f(b)
        if fb < fx - noise:
            return _walk(f, a, fa, x, fx, b, fb, low, high, share, huge)
        flat = fa - fx <= 100.0 * noise >= fb - fx
        if not flat or abs(step) >= reach or abs(b - a) >= high - low:
            return a, x, b, fa, fx, fb
        step, curvature = 30 * step, 0.0


def _walk(
    f: Curve,
    v: float,
    fv: float,
    w: float,
    fw: float,
    x: float,
    fx: float,
    low: float,
    high: float,
    share: float,
    huge: float,
) -> Bracket:
    """Carry on past v, w and x, which lie in that order and lead downhill."""
    start_f, start_size = fw, abs(w) + abs(x)
    limit = high if x > w else low
    growth, strides, aimed = GOLDEN_RATIO, 0, False
    while x != limit:
        move, gain = parabola(x, fx, w, fw, v, fv)
        if aimed and gain < share * (start_f - fx):
            return x, x, x, fx, fx, fx
        strides += 1
        if strides > _MODEST_STRIDES:
            growth = min(2 * growth, _LONGEST_STRIDE)
            if abs(limit) > huge**0.5 and is_unbounded(fx, start_f, abs(x), start_size, huge):
                raise Stop(Cause.UNBOUNDED)
        ahead = move / (x - w)
        aimed = ahead > growth
        stride = growth if not aimed else ahead if ahead < _LONGEST_STRIDE else _LONGEST_STRIDE
        u = x + stride * (x - w)
        u = low if u < low else high if u > high else u
        fu = f(u)
        if not fu < fx:
            return w, x, u, fw, fx, fu
        v, fv, w, fw, x, fx = w, fw, x, fx, u, fu
    return w, x, x, fw, fx, fx
