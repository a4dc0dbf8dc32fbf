"""Step lengths along a line, from values and slopes alone.

The conditions are Wolfe's (Nocedal and Wright, Numerical Optimization, chapter 3), with Hager
and Zhang's (2005) approximate form once differences of f are lost in rounding.
"""

from collections.abc import Callable
from math import inf, isfinite, nan, sqrt
from typing import Any, NamedTuple

from .. import checks

# Where f is concave a step grows by the first factor, and once it is long by the second.
_GROWTH, _BOLD_GROWTH, _BOLD_FROM = 4.0, 30.0, 50.0
# A search that fails has found nothing unless it gained this many times the noise.
_CLEAR = 10.0

Line = Callable[[float], tuple[float, float]]
"""`line(t)` gives the value and slope at t. Where f has risen, the slope may be NaN."""


class Wolfe(NamedTuple):
    """What makes a step acceptable, and how many trials it may take to find one."""

    c1: float = 1e-4
    c2: float = 0.9
    strong: bool = False
    max_trials: int = 30

    def with_options(self, c1: float | None, c2: float | None) -> "Wolfe":
        """These conditions with the user's constants. As in SciPy, a given `c2` is two-sided."""
        if c1 is None and c2 is None:
            return self
        c1 = self.c1 if c1 is None else checks.number("c1", c1)
        own_c2 = self.c2 if c1 < self.c2 else (1 + c1) / 2  # our default yields to the user's c1
        chosen = self._replace(
            c1=c1,
            c2=own_c2 if c2 is None else checks.number("c2", c2),
            strong=self.strong or c2 is not None,
        )
        if not 0 < chosen.c1 < chosen.c2 < 1:
            raise ValueError("'c1' and 'c2' do not satisfy '0 < c1 < c2 < 1'.")
        return chosen


def is_lowered(f: Any, f0: Any, before: Any, after: Any, noise: Any, c1: float) -> Any:
    """Sufficient decrease over a step with slopes `before` and `after`. Works on arrays too."""
    return (f <= f0 + c1 * before) | ((abs(f - f0) <= noise) & (after <= -0.8 * before))


def wolfe_search(
    line: Line,
    f0: float,
    slope0: float,
    t: float,
    first: tuple[float, float],
    noise: float,
    wolfe: Wolfe,
) -> tuple[float, bool]:
    """A step, and whether it meets the conditions; if it does, it was the last one tried.

    Otherwise the step is the best that lowered f, or zero. `first` is `line(t)`.
    """
    c1, c2, strong, trials = wolfe
    low, f_low, slope_low = 0.0, f0, slope0
    high, f_high, slope_high = inf, nan, nan
    while trials:
        f, slope = first if high == inf and not low else line(t)
        trials -= 1
        lowered = is_lowered(f, f0, t * slope0, t * slope, noise, c1)
        if not (lowered and f <= f_low + noise and isfinite(f + slope)):
            high, f_high, slope_high = t, f, slope
        elif slope < c2 * slope0:
            if high == inf:
                reach = _extrapolate(low, slope_low, t, slope)
                low, f_low, slope_low, t = t, f, slope, reach
                continue
            low, f_low, slope_low = t, f, slope
        elif strong and slope > -c2 * slope0:
            high, f_high, slope_high = t, f, slope
        else:
            return t, True
        width = high - low
        if width <= 1e-9 * high:
            break
        if 0 < 100 * low < high:
            t = sqrt(low * high)  # the bracket spans orders of magnitude
        else:
            share = interpolate(f_high - f_low, slope_low * width, slope_high * width)
            # Staying this far from the ends saves 3% of the calls where bounds bend the line.
            t = low + width * min(max(share, 0.3 if low else 1e-6), 0.7)
    return (low if f_low < f0 - _CLEAR * noise else 0.0), False


def _extrapolate(before: float, slope_before: float, t: float, slope: float) -> float:
    """Where the slope would reach zero at its present rate, within reason."""
    rise = slope - slope_before
    if rise < 1e-3 * slope_before:  # concave: a leap could land on a plateau beyond the minimum
        return (_BOLD_GROWTH if t > _BOLD_FROM else _GROWTH) * t
    reach = t - slope * (t - before) / rise if rise > 0 else inf
    return min(max(reach, 1.5 * t), 100 * t)


def interpolate(change: float, start: float, end: float) -> float:
    """Where on [0, 1] a curve is lowest that changes by `change` between two known slopes.

    `start` is negative. `end` may be NaN, and `change` too.
    """
    height = change - start  # above the tangent
    if not 0 < height < inf:
        return 0.25
    parabola = -start / (2 * height)
    if not isfinite(end):
        return max(parabola, 0.01)
    power = (end - start) / height
    if power > 3 and end > 0:
        # Steeper than a cubic can follow: fit start * t + height * t**power.
        return (start / (start - end)) ** (1 / (power - 1))
    quadratic, cubic = 3 - power, power - 2  # coefficients, in units of `height`
    discriminant = quadratic * quadratic + 6 * cubic * parabola
    if discriminant < 0 or (denominator := quadratic + sqrt(discriminant)) <= 0:
        return parabola
    return 2 * parabola / denominator
