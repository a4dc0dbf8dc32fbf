"""The trust region of a search by regression: an ellipsoid that follows the curvature."""

from math import inf, sqrt

import numpy as np

from ..constraints import EMPTY
from ..state import Stateful, stored
from ..subproblems.quadratic_program import row_lengths
from .host_view import HostView, Visits
from .stencil import CLEAR, Sampler

# An axis changes by this power of its share of the curvature, and by no more than this factor.
_RESHAPING, _MOST_STRETCH = 0.2, 1.5
# No variable ranges over more than so many times its size, nor over fewer of its last digits.
_WIDEST, _DIGITS = 1e8, 10.0
# x has settled once each variable ranges over no more than this share of its size.
_SETTLED = 1e-5
# A variable that is small only by chance has no size to go by.
_FAR_LENGTHS = 1e1, 1e2, 1e3, 1e4, 1e5


class Ellipsoid(Stateful):
    """Its points are centre + frame @ u, for u in the unit ball. The search keeps the centre."""

    frame: np.ndarray = stored("frame", EMPTY, on_host=True)
    first_sizes: np.ndarray = stored("first_sizes", EMPTY, on_host=True)
    cap: np.ndarray | float = stored("cap", inf, on_host=True)
    """The most that each variable's extent may be for now."""

    def __init__(self, view: HostView) -> None:
        lower, upper = view.bounds
        self.widths, self.eps = upper - lower, view.space.eps

    def extents(self) -> np.ndarray:
        """How far each variable ranges from the centre."""
        return row_lengths(self.frame)

    def coordinates(self, offsets: np.ndarray) -> np.ndarray:
        """A row of u for each row of `offsets`."""
        return np.linalg.solve(self.frame, offsets.T).T

    def has_settled(self, centre: np.ndarray) -> bool:
        sizes = np.maximum(abs(centre), np.minimum(self.first_sizes, 1.0))
        return bool((abs(self.frame).max(axis=1) <= _SETTLED * sizes).all())

    def reshaped(self, gradient: np.ndarray, hessian: np.ndarray, noise: float) -> np.ndarray:
        """A frame of the same volume, over which f changes more alike in all directions."""
        curvatures, axes = np.linalg.eigh(hessian)
        logs = np.log((abs(curvatures) + abs(gradient.dot(axes))) / 2 + 0.3 * noise + 1e-300)
        most = np.log(_MOST_STRETCH)
        logs = (_RESHAPING * (logs.mean() - logs)).clip(-most, most)
        return self.frame.dot(axes) * np.exp(logs - logs.mean())

    def adopt(self, frame: np.ndarray, centre: np.ndarray) -> None:
        """Take on `frame`, as far as the bounds, the cap and the digits of x allow."""
        widest = np.minimum(_WIDEST * self.first_sizes + abs(centre), self.widths)
        frame = frame * np.minimum(np.minimum(widest, self.cap) / row_lengths(frame), 1.0)[:, None]
        sizes = np.maximum(abs(centre), self.first_sizes)
        units = row_lengths(frame) + _DIGITS * self.eps * sizes * (centre != 0)
        left, lengths, _ = np.linalg.svd(frame / units[:, None])
        if lengths[-1] < (least := sqrt(self.eps) / 100):
            frame = units[:, None] * left * np.maximum(lengths, least)
        self.frame = frame


def edges_for(
    change: float,
    sample: Visits,
    centre: np.ndarray,
    levels: np.ndarray,
    edges: np.ndarray,
    far: bool = False,
) -> np.ndarray:
    """`edges`, resized until f changes along each by `change` from its level at the `centre`.

    A variable that shows nothing goes beyond a length of one only if it may go `far`.
    """
    noise = np.append(change / CLEAR, 0 * levels[1:])
    sampler = Sampler(sample.if_finite, centre, levels, abs(levels), noise, *sample.view.bounds)
    if (stencil := sampler.along_axes(edges, 0.0, both_sides=True)) is None:
        return edges
    lengths = stencil.lengths.copy()
    for i, offset in enumerate(stencil.points[1:] - centre):
        if far and (abs(stencil.values[i + 1] - levels) <= noise * CLEAR / 2).all():
            lengths[i] = max(_first_felt(change, sample, centre, levels[0], i), lengths[i])
        # Where f saturates, an edge that grew may have leapt far out onto the plateau.
        rise = stencil.values[i + 1, 0] - levels[0]
        while lengths[i] > 3 * edges[i] and rise > change:
            offset = offset / 3
            if not sample.visit(centre + offset)[0] - levels[0] > rise / 2:
                break
            lengths[i] /= 3
    return np.minimum(lengths, stencil.widest)


def _first_felt(change: float, sample: Visits, centre: np.ndarray, f: float, i: int) -> float:
    """The shortest of `_FAR_LENGTHS` over which variable i changes f so much; zero if none does."""
    for length in _FAR_LENGTHS:
        point = centre.copy()
        point[i] += length
        if not abs(found := sample.visit(point)[0] - f) <= change:
            return length if abs(found) < inf else 0.0
    return 0.0
