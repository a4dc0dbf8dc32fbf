"""The values of several functions along each axis, and the derivatives and units that they show."""

from collections.abc import Callable
from itertools import combinations
from math import inf, nan
from typing import NamedTuple

import numpy as np

from ..arrays import NumPySpace
from ..box import Box
from ..measure.scales import Scales

# An edge has to change a function by this many times its noise to show a slope.
CLEAR = 100.0
# A change of this many times a function's size says nothing of the centre.
_SOARING = 1e6
# An edge is shortened as if f were a parabola, which for an exponential would leave nothing of it.
_MOST_OVERSHOOT = 100.0


class Stencil(NamedTuple):
    points: np.ndarray
    """The centre, then a neighbour along each axis."""
    values: np.ndarray
    lengths: np.ndarray
    """How far each neighbour is from the centre."""
    slopes: np.ndarray
    curvatures: np.ndarray
    """First and second derivatives: a row for each function. Unmeasured ones are zero."""
    widest: np.ndarray
    """For each variable, a distance beyond which the functions soar or are not finite."""


class Sampler(NamedTuple):
    visit: Callable[[np.ndarray], np.ndarray | None]
    """All the functions' values at a point, or None if one is not finite."""
    centre: np.ndarray
    here: np.ndarray
    sizes: np.ndarray
    noise: np.ndarray
    """The values at the centre, the objective's first; how large each function is; its noise."""
    lower: np.ndarray
    upper: np.ndarray

    def along_axes(self, edges: np.ndarray, response: float, both_sides: bool) -> Stencil | None:
        """Move each variable by about its edge, so as to change a function by a share `response`.

        Gives None if some variable cannot move without making a function infinite or NaN.
        """
        centre, here, n = self.centre, self.here, len(edges)
        shortest = 16 * np.finfo(centre.dtype).eps * abs(centre)
        edges = np.copysign(np.maximum(abs(edges), shortest), edges)
        places, changes = self._neighbours(edges, response)
        near = (places - centre).astype(float)
        if not (np.isfinite(changes).all() and near.all()):
            return None
        room = np.maximum(centre - self.lower, self.upper - centre)
        widest = np.where(2 * abs(near) < np.minimum(abs(edges), room), 3 * abs(near), inf)

        far, far_changes = np.zeros(n), np.zeros_like(changes)
        fits = (self.lower <= centre - near) & (centre - near <= self.upper)
        others = np.where(fits, centre - near, centre + near / 2).astype(centre.dtype)
        usual = abs(changes) + np.where(here == 0, inf, self.sizes)  # zero is no yardstick
        for i in range(n * both_sides):
            change = self._change(i, others[i])
            if (abs(change) > _SOARING * usual[i]).any():
                widest[i] = abs(near[i])
            elif np.isfinite(change).all():
                far[i], far_changes[i] = others[i] - centre[i], change
        slopes = changes.T / near
        excess = slopes - far_changes.T / far
        measured = (far != 0) & (far != near) & (abs(excess * near) > self.noise[:, None])
        curvatures = np.where(measured, 2 * excess / (near - far), 0.0)

        points = np.tile(centre.astype(float), (n + 1, 1))
        np.fill_diagonal(points[1:], places)
        values = np.vstack((here, here + changes))
        slopes -= curvatures * (near / 2)
        return Stencil(points, values, abs(near), slopes, curvatures, widest)

    def hessians(self, stencil: Stencil, mixed: bool) -> np.ndarray:
        """`mixed` derivatives take a call for each pair of variables. Otherwise they are zero."""
        places, changes = stencil.points[1:].diagonal(), stencil.values[1:] - self.here
        offsets, n = places - self.centre, len(places)
        hessians = np.zeros((len(self.here), n, n))
        hessians[:, range(n), range(n)] = stencil.curvatures
        for i, j in combinations(range(n * mixed), 2):
            point = stencil.points[i + 1].copy()
            point[j] = places[j]
            if (values := self.visit(point)) is not None:
                extra = values - self.here - changes[i] - changes[j]
                extra *= (abs(extra) > self.noise) / (offsets[i] * offsets[j])
                hessians[:, i, j] = hessians[:, j, i] = extra
        return hessians

    def _change(self, i: int, place: float) -> np.ndarray:
        point = self.centre.copy()
        point[i] = place
        values = self.visit(point)
        return self.here * nan if values is None else values - self.here

    def _neighbours(self, edges: np.ndarray, response: float) -> tuple[np.ndarray, np.ndarray]:
        """A place for each variable, and the changes of the values there."""
        centre, sizes = self.centre, self.sizes
        changes = np.full((len(edges), len(sizes)), nan)
        faint = np.maximum(response * sizes, CLEAR * self.noise)
        most = _SOARING * float(sizes[0] / faint[0]) if faint[0] else inf

        def sweep(x: np.ndarray, moved: np.ndarray, wanted: np.ndarray | None) -> np.ndarray:
            """One number stands for all the functions: their largest change, over what is faint."""
            for i in np.flatnonzero(np.asarray(wanted)).tolist():
                changes[i] = self._change(i, moved[i])
            shares = np.where(faint > 0, abs(changes) / faint, 2 * np.sign(abs(changes)))
            # A constraint is often zero but for rounding, so that any change would seem to soar.
            own = np.minimum(shares[:, 0], _MOST_OVERSHOOT * most)
            return np.maximum(own, np.minimum(shares.max(axis=1), 2.0))

        box = Box(self.lower.astype(centre.dtype), self.upper.astype(centre.dtype))
        scales = Scales(NumPySpace(centre), box)
        places, _ = scales.reach(sweep, centre, 0.0, edges.astype(centre.dtype), 1.0, (1.0, most))  # type: ignore[arg-type]
        return places, changes  # type: ignore[return-value]


def balanced_scale(stencil: Stencil, multipliers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """How far each variable must move to change the Lagrangian as much as any does by its size."""
    importance = np.append(1.0, abs(multipliers))
    slopes = importance.dot(abs(stencil.slopes))
    curvatures = importance.dot(abs(stencil.curvatures))
    widest = np.minimum(stencil.widest, max(sizes.max(), stencil.lengths.max()))
    # A variable may have no effect only because another is zero, which says nothing of its size.
    widest = np.where(stencil.slopes.any(axis=0), widest, np.minimum(widest, sizes))
    effect = ((slopes + 0.5 * curvatures * sizes) * sizes).max()
    if not 0 < effect < inf:
        return widest
    slopes, curvatures = slopes / effect, curvatures / effect
    return np.minimum(2 / (slopes + np.sqrt(slopes * slopes + 2 * curvatures)), widest)
