"""Simplex models whose curvature also explains the points that have lately left the simplex.

Each change of the Hessians is the least that fits all of those points, as in Powell's NEWUOA. But
they need no good geometry: the fit allows for a cubic term, so that one which is far off, or says
the same as others, counts for little.
"""

import numpy as np
from scipy.linalg.lapack import dposv, dsyevd

from ..constraints import EMPTY
from ..state import stored
from .simplex_model import SimplexModel

# So many points are recalled: as many as a quadratic has terms and a few more, up to a limit.
_MOST_RECALLED = 60
# They are fitted every so many steps. A fit at each saves 5% of the calls, at twice the overhead.
_BETWEEN_FITS = 4
# Over an edge, the variance of the cubic term and of the rest, beside that of the Hessian's error.
_CUBIC, _BEYOND = 2e-3, 2e-7
# Changes are measured relative to the objective's curvature, as in BFGS, down to this share of it.
_FLATTEST = 0.05
_ROUNDING = 1e-10


class RecallingModel(SimplexModel):
    old_points: np.ndarray = stored("old_points", EMPTY, on_host=True)
    old_values: np.ndarray = stored("old_values", EMPTY, on_host=True)
    """The newest first."""
    pending: list[np.ndarray] = stored("pending", (), on_host=True)
    """Those that have left since the last fit, each followed by its values."""

    def _retire(self, point: np.ndarray, values: np.ndarray, noise: np.ndarray) -> None:
        self.pending = pending = [point, values, *self.pending]
        if len(pending) < 2 * _BETWEEN_FITS:
            return
        n = len(point)
        kept = max(min(n * (n + 5) // 2, _MOST_RECALLED), _BETWEEN_FITS)
        self.old_points = np.append(pending[::2], self.old_points).reshape(-1, n)[:kept]
        self.old_values = np.append(pending[1::2], self.old_values).reshape(-1, len(values))[:kept]
        self.pending = []
        self._explain_old_points(noise)

    def _explain_old_points(self, noise: np.ndarray) -> None:
        steps = (self.old_points - self.points[0]) / self.scale
        m, n = steps.shape
        shares = steps.dot(self.inverse)
        errors = self.old_values - self.values[0] - steps.dot(self.gradients.T)
        errors -= 0.5 * np.vecdot(steps @ self.hessians, steps).T
        errors *= abs(errors) > noise * n

        # The covariance of what the models miss, at the old points and then at the vertices.
        offsets = np.concatenate((steps, self.edges))
        duals = offsets.dot(self._metric())
        duals *= n / np.vdot(duals[m:], self.edges)
        products = duals.dot(offsets.T)
        kernel = products * products
        beyond = _BEYOND * kernel.diagonal() ** 2
        kernel *= 1 + _CUBIC * products
        kernel.ravel()[:: m + n + 1] += beyond
        # The gradients take up whatever a change does at the vertices.
        rows = kernel[:m] - shares.dot(kernel[m:])
        system = rows[:, :m] - rows[:, m:].dot(shares.T)
        system.ravel()[:: m + 1] += _ROUNDING * (system.diagonal() + kernel.diagonal()[:m] + 1e-2)
        _, weights, failed = dposv(system, errors)
        if failed or not np.isfinite(weights.sum()):
            return
        self.gradients = self.gradients - self.inverse.dot(rows[:, m:].T.dot(weights)).T
        weights = np.concatenate((weights, -shares.T.dot(weights)))
        self.hessians = self.hessians + (duals.T * (2 * weights.T[:, None, :])) @ duals

    def _metric(self) -> np.ndarray:
        curvatures, axes, _ = dsyevd(self.hessians[0])
        largest = max(-curvatures.item(0), curvatures.item(-1))
        return (axes * (abs(curvatures) + (_FLATTEST * largest or 1.0))).dot(axes.T)
