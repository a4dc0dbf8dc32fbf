"""The global minimum of a function of one variable, a handful of trials at a time.

Trials go where a parabola through a dip promises most, and where the least curvature would let f
drop below the best value (Baudiš and Pošík 2015, Global line search algorithm hybridized with
quadratic interpolation and its extension to separable functions).
"""

from collections.abc import Callable
from math import inf

import numpy as np

# The first trials: so many across the range, and some to either side at these shares of it.
_GRID, _CLOSE = 12, 0.5 ** np.arange(4, 9)
# Each later round tries the bottoms of so many dips, and halves so many gaps.
_ROUNDS, _DIPS, _GAPS = 12, 4, 4
# Points that are closer than this share of the range are left to a local search.
_FINEST = 1e-4
# A gap must promise to beat the best value by this share of that value's lead over the median.
_MARGIN = 1e-2


def search_axis(
    values_at: Callable[[np.ndarray], np.ndarray],
    here: tuple[float, float],
    ends: tuple[float, float],
    phase: float,
) -> tuple[float, float]:
    """The lowest place between the `ends` that was found, and its value. `here` is such a pair.

    `phase`, between zero and one, shifts the grid.
    """
    (low, high), width = ends, ends[1] - ends[0]
    close = here[0] + width * np.concatenate((-_CLOSE, _CLOSE))
    trials = np.append(low + width * (np.arange(_GRID) + phase) / _GRID, close)
    trials, t, f = trials[(low < trials) & (trials < high)], np.array(here[:1]), np.array(here[1:])
    for _ in range(_ROUNDS + 1):
        if not trials.size:
            break
        found = values_at(trials)
        t, f = np.append(t, trials), np.append(f, np.where(abs(found) < inf, found, inf))
        t, first = np.unique(t, return_index=True)
        f = f[first]
        if f.min() == here[1] and _has_one_dip(f):
            break
        trials = np.append(_bottoms(t, f, _FINEST * width), _middles(t, f, _FINEST * width))
    lowest = int(f.argmin())
    return (float(t[lowest]), float(f[lowest])) if f[lowest] < here[1] else here


def _has_one_dip(f: np.ndarray) -> bool:
    lowest = int(f.argmin())
    return not ((np.diff(f[: lowest + 1]) > 0).any() or (np.diff(f[lowest:]) < 0).any())


def _bottoms(t: np.ndarray, f: np.ndarray, finest: float) -> np.ndarray:
    slopes = np.diff(f) / np.diff(t)
    curvatures = np.diff(slopes) / (t[2:] - t[:-2])
    offsets = -(slopes[:-1] / curvatures + np.diff(t)[:-1]) / 2
    promises = f[1:-1] - curvatures * offsets * offsets
    # A dip whose bottom is known well enough to lose is done with.
    open_ = (abs(offsets) > finest) & (10 * (f[1:-1] - promises) > f[1:-1] - f.min())
    dips = np.flatnonzero((slopes[:-1] < 0) & (slopes[1:] > 0) & open_)
    return (t[1:-1] + offsets)[dips[np.argsort(promises[dips])[:_DIPS]]]


def _middles(t: np.ndarray, f: np.ndarray, finest: float) -> np.ndarray:
    lead = np.median(f[f < inf]) - f.min()
    heights, gaps = np.sqrt(f - f.min() + _MARGIN * lead), np.diff(t)
    difficulty = np.where(gaps > finest, (heights[1:] + heights[:-1]) / gaps, inf)
    easiest = np.argsort(difficulty)[:_GAPS]
    return (t[:-1] + gaps / 2)[easiest[difficulty[easiest] < inf]]
