"""Models of several functions that interpolate their values at the vertices of a simplex.

The values fix the gradients. Each new point is one more condition, which is met by the least change
of the Hessians (Powell 2013, Beyond symmetric Broyden for updating quadratic models in minimization
without derivatives).
"""

from math import sqrt

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetri

from ..constraints import EMPTY
from ..state import Stateful, stored

# How much of the record of curvature survives each step.
_MEMORY = 0.84


class SimplexModel(Stateful):
    """Row j of `gradients` and `hessians` belongs to column j of `values`.

    Derivatives and steps are in units of `scale`, and are taken at the first vertex, the centre.
    """

    points: np.ndarray = stored("points", EMPTY, on_host=True)
    values: np.ndarray = stored("values", EMPTY, on_host=True)
    scale: np.ndarray = stored("scale", EMPTY, on_host=True)
    gradients: np.ndarray = stored("gradients", EMPTY, on_host=True)
    hessians: np.ndarray = stored("hessians", EMPTY, on_host=True)
    edges: np.ndarray = stored("edges", EMPTY, on_host=True)
    rises: np.ndarray = stored("rises", EMPTY, on_host=True)
    """The change of each function along each edge."""
    inverse: np.ndarray = stored("inverse", EMPTY, on_host=True)
    """Of `edges`: column i is the gradient of the linear function that is 1 at vertex i + 1."""
    predicted: np.ndarray = stored("predicted", EMPTY, on_host=True)
    observed: np.ndarray = stored("observed", EMPTY, on_host=True)
    """The size of each function's curvature over the last few steps."""

    def begin(
        self, points: np.ndarray, values: np.ndarray, scale: np.ndarray, hessians: np.ndarray
    ) -> None:
        """Start from a new simplex. The arrays must not change afterwards."""
        self._fit(points, values, scale, hessians)
        self.predicted = self.observed = np.zeros(values.shape[1])

    def _fit(
        self, points: np.ndarray, values: np.ndarray, scale: np.ndarray, hessians: np.ndarray
    ) -> None:
        edges = (points[1:] - points[0]) / scale
        factors, pivots, singular = dgetrf(edges)  # half the cost of `numpy.linalg.inv` when small
        if singular:
            raise np.linalg.LinAlgError("The simplex is flat.")
        self.inverse = dgetri(factors, pivots)[0]
        self.points, self.values, self.scale, self.hessians = points, values, scale, hessians
        second_order = np.vecdot(edges @ hessians, edges * 0.5)
        self.edges, self.rises = edges, values[1:] - values[0]
        self.gradients = (self.rises.T - second_order).dot(self.inverse.T)

    def second_order(self, step: np.ndarray) -> np.ndarray:
        """What curvature adds to each function over a step."""
        return (self.hessians @ step).dot(step) * 0.5

    def changes(self, step: np.ndarray) -> np.ndarray:
        """The change of each function over a step."""
        return (self.gradients + self.hessians.dot(step * 0.5)).dot(step)

    def add(
        self,
        point: np.ndarray,
        values: np.ndarray,
        noise: np.ndarray,
        as_centre: bool,
        radius: float,
        vertex: int | None = None,
    ) -> None:
        """Learn from a point, and put it in the place of `vertex`, or of the least useful one."""
        step = (point - self.points[0]) / self.scale
        shares = step.dot(self.inverse)
        hessians = self._learn(step, shares, values, noise * (1 + sum(map(abs, shares.tolist()))))
        if vertex is None:
            vertex = self._least_useful(step, shares, as_centre, radius)
        points, table = self.points.copy(), self.values.copy()
        leaving = point, values
        if vertex is not None:
            leaving = self.points[vertex], self.values[vertex]
            if as_centre:
                points[vertex], table[vertex], vertex = points[0], table[0], 0
            points[vertex], table[vertex] = point, values
        self._fit(points, table, self.scale, hessians)
        self._retire(*leaving, noise)

    def _retire(self, point: np.ndarray, values: np.ndarray, noise: np.ndarray) -> None:
        """Part with a point that has no place in the simplex."""

    def _least_useful(
        self, step: np.ndarray, shares: np.ndarray, as_centre: bool, radius: float
    ) -> int | None:
        """A vertex's share of `step` is the factor by which its removal changes the volume."""
        offsets, area = self.edges - step if as_centre else self.edges, radius * radius
        scores = abs(shares) * np.maximum(np.vecdot(offsets, offsets), area)
        vertex = 1 + int(scores.argmax())
        score = scores.item(vertex - 1)
        if as_centre and abs(1 - sum(shares.tolist())) * max(step.dot(step), area) > score:
            return 0
        return None if not as_centre and score < 0.5 * area else vertex

    def _learn(
        self, step: np.ndarray, shares: np.ndarray, values: np.ndarray, noise: np.ndarray
    ) -> np.ndarray:
        """The Hessians that also explain `values`, at the step that is `shares` of the edges."""
        edges, hessians = self.edges, self.hessians
        # Of all quadratics that vanish at the vertices but not at the step, this curves least.
        shape = step[:, None] * step - (edges.T * shares).dot(edges)
        size = sqrt(np.vdot(shape, shape))
        if not size > 1e-4 * step.dot(step):
            return hessians
        shape /= size
        seen = values - self.values[0] - shares.dot(self.rises)
        seen *= 2 / size
        expected = hessians.reshape(len(values), -1).dot(shape.ravel())
        errors = seen - expected
        errors *= abs(errors) > noise * (2 / size)
        # Least changes take very long to forget the curvature of a steep start. So a Hessian is
        # scaled down once it has long predicted twice what was seen.
        self.predicted = np.hypot(self.predicted * _MEMORY, expected)
        self.observed = np.hypot(self.observed * _MEMORY, expected + errors)
        if np.count_nonzero(stale := self.predicted > 2 * self.observed):
            kept = np.where(stale, np.maximum(self.observed / self.predicted, 0.1), 1.0)
            hessians, self.predicted = hessians * kept[:, None, None], self.predicted * kept
            errors += (1 - kept) * expected
        return hessians + errors[:, None, None] * shape

    def is_wild(self, values: np.ndarray) -> bool:
        """Whether `values` are so far beyond those at the vertices that they would swamp them."""
        sizes = abs(self.values).max(axis=0)
        return bool(((abs(values) > 1e6 * sizes) & (sizes > 0)).any())

    def worst_vertex(self, farthest: float, flattest: float) -> int:
        """A vertex too far from the centre, or else one too close to the opposite face; else 0."""
        distances = abs(self.edges).ravel()
        if distances[far := int(distances.argmax())] > farthest:
            return 1 + far // len(self.edges)
        steepness = np.vecdot(self.inverse.T, self.inverse.T)
        flat = int(steepness.argmax())
        return 1 + flat if steepness[flat] * flattest * flattest > 1 else 0

    def places_for(
        self, vertex: int, length: float, box: tuple[np.ndarray, np.ndarray] | None
    ) -> list[np.ndarray]:
        """Points in the `box` that are far from the face opposite `vertex`, the lower one first."""
        normal, centre = self.inverse[:, vertex - 1], self.points[0]
        step = normal * (length / sqrt(normal.dot(normal)))
        step *= -self.scale if self.gradients[0].dot(step) > 0 else self.scale
        sides = [centre + step, centre - step]
        if box is None:
            return sides
        sides = [np.minimum(np.maximum(side, box[0]), box[1]) for side in sides]
        heights = [abs(((side - centre) / self.scale).dot(normal)) for side in sides]
        enough = 0.7 * max(heights)
        return [side for side, height in zip(sides, heights, strict=True) if height >= enough]
