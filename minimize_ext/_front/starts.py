"""Where `multistart` starts from, and the task that it runs for each start."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from math import inf, prod
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from .._parts import checks
from .._parts.arrays import Array, Space, space_of
from .._run.returns import as_real, left_out, split_pair
from .inputs import TWO_FORMS, is_foreign, make_box, refuse_transposed, start_vector
from .minimize import minimize

# Half of the starts are each the lowest of this many points. That costs fewer calls than a local
# search. For 32 starts on Rastrigin's function with n = 2, it lifts the odds from 39% to 85%.
_CANDIDATES = 32
_NEEDS_BOUNDS = "`multistart` needs finite `bounds` on every variable, to draw its starts in."


def search_box(bounds: Any, x0: Any, xp: Any) -> tuple[Space, Array, Array]:
    """The space to search, which `x0` or else the bounds imply, and its finite limits."""
    if bounds is None:
        raise ValueError(_NEEDS_BOUNDS)
    like = x0
    if x0 is None:
        side = bounds.lb if isinstance(bounds, Bounds) else bounds
        if is_foreign(side) or (isinstance(side, np.ndarray) and side.dtype == np.float32):
            like = side if isinstance(bounds, Bounds) else side[..., 0]
        else:
            like = np.zeros(len(side))
    space = space_of(like := start_vector(like, xp))
    with space.active():
        box = make_box(space, bounds)
        if box is None or not space.xp.all(space.xp.isfinite(box.upper - box.lower)):
            raise ValueError(_NEEDS_BOUNDS)
        if x0 is not None:
            refuse_transposed(space, bounds, like, False)
        if not space.any(box.lower < box.upper):
            raise ValueError(f"`bounds` fix every variable. {TWO_FORMS}")
    return space, *box


def draw_candidates(
    lower: np.ndarray, upper: np.ndarray, count: int, rng: Any
) -> tuple[np.ndarray, np.ndarray]:
    """From one Sobol sequence: rows to start from, and groups of rows to start from the best of."""
    from scipy.stats import qmc  # slow to import

    plain, n = count // 2, len(lower)
    sobol = checks.converted("rng", 0 if rng is None else rng, lambda seed: qmc.Sobol(n, rng=seed))
    sizes = plain, (count - plain) * _CANDIDATES
    unit = sobol.random_base2((sum(sizes) - 1).bit_length())[: sum(sizes)]
    points = (lower + unit * (upper - lower)).astype(lower.dtype).clip(lower, upper)
    return points[:plain], points[plain:].reshape(-1, _CANDIDATES, n)


@dataclass
class Score:
    """f on the host, at rows of points. It can be sent to another process."""

    fun: Callable[..., Any]
    args: tuple[Any, ...]
    joint: bool
    """Whether `fun` returns derivatives too."""
    residuals: bool
    vectorized: bool

    def __call__(self, points: Array) -> np.ndarray:
        space, count = space_of(points), points.shape[0]
        if self.vectorized:
            values = self._at(space, points)
        else:
            values = space.xp.stack([self._at(space, points[k, :]) for k in range(count)])
        if values.shape[0] != count or not (self.residuals or prod(values.shape) == count):
            raise ValueError(
                f"`fun` must return one value for each point, but gave shape "
                f"{tuple(values.shape)} for {count} points."
            )
        rows = space.xp.reshape(values, (count, -1))
        with np.errstate(all="ignore"):
            f = space.to_host(
                space.xp.sum(rows * rows, axis=1) / 2 if self.residuals else rows[:, 0]
            )
        return np.where(np.isfinite(f), f, inf)

    def _at(self, space: Space, x: Array) -> Array:
        returned = self.fun(space.copy(x), *self.args)
        returned = split_pair(returned)[0] if self.joint else returned
        value = as_real(space, returned, "`fun`")
        if self.residuals and np.ma.isMaskedArray(returned):
            mask = left_out(returned, x.shape[0] if self.vectorized else 1)
            value = space.where(mask.reshape(value.shape), 0.0, value)
        return space.xp.astype(value if value.ndim else value[None], space.dtype, copy=True)


@dataclass
class LocalSearch:
    """Minimises from the lowest of some rows. It can be sent to another process."""

    score: Score
    arguments: dict[str, Any]
    """Those of `minimize`, but for `x0`."""
    calls: float
    """The most that it may make, those at the rows included."""
    deadline: float
    """By the wall clock, which machines share."""

    def __call__(self, candidates: Array) -> OptimizeResult:
        count, arguments = candidates.shape[0], self.arguments
        screened = count if count > 1 and time.time() < self.deadline else 0
        best = int(self.score(candidates).argmin()) if screened else 0
        options = limited(arguments["options"], self.calls - screened, self.deadline)
        arguments = arguments | {"options": options}
        result = minimize(x0=candidates[best, :], **arguments)
        result["nfev"] += screened
        return result


def limited(options: dict[str, Any], calls: float, deadline: float) -> dict[str, Any]:
    """`options`, with no more than so many calls, and the time that is left."""
    if calls < inf:
        own = checks.count("maxfev", options.get("maxfev"))
        options = options | {"maxfev": calls if own is None else min(own, calls)}
    if deadline < inf:
        options = options | {"maxtime": max(deadline - time.time(), 0.0)}
    return options
