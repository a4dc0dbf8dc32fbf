"""A quadratic fitted to noisy values by generalised least squares.

What a quadratic misses is taken to be random too: cubic and quartic terms, and a rest that grows
fast with the distance. So close points count by their noise, and far ones hardly at all. The
variance of each part follows the evidence (MacKay 1992, Bayesian interpolation).
"""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

# The variances are those of the terms of degree 2, 3 and 4, of the rest, and of the noise: a part
# that is constant, and one in proportion to the value. Each goes as this power of the unit of u.
POWERS = np.array([4, 6, 8, 10, 0, 0])
_FIRST = np.array([1e-1, 1e-2, 1e-3, 1e-4, 1e-4, 1e-4])
_LEAST, _MOST = np.array([1e-6, 1e-12, 1e-13, 1e-16]), 1e3
# The variance of the terms that are all but free: the constant, the slopes, and |u|².
_FREE = 1e2
# No change is trusted to more than this variance, as a share of its square.
_DOUBT = 1e-5
# A rise of this many times the usual one is cut, as it may be a wall or an exponential.
_WILD = 30.0
# The noise in proportion to a value is at most this share of it. More could explain away a plateau
# around a dip, and the region would then grow until it lost the dip.
_LOUDEST_SHARE = 0.1
_ROUNDING = 1e-12
_PASSES = 2


class Regression:
    """Models of the columns of `values`, at the rows of `u`. They share their variances.

    The unit ball is where they should hold. `levels` are about the values at its centre.
    `variances` are those of an earlier fit, and `noise` is the range of the first column's.
    """

    def __init__(
        self,
        u: np.ndarray,
        values: np.ndarray,
        levels: np.ndarray,
        variances: np.ndarray,
        noise: tuple[float, float],
    ) -> None:
        count, n = u.shape
        self.u, self.levels = u, levels
        self.squares = squares = np.vecdot(u, u)
        rises = np.nan_to_num(values - levels, nan=np.inf, posinf=np.inf, neginf=np.inf)
        near = squares <= max(np.sort(squares)[min(2 * n + 8, count - 1)], 2.0)
        usual = np.sort(abs(rises[near & (rises < np.inf).all(axis=1)]), axis=0)
        sizes = usual[3 * len(usual) // 4] if len(usual) else abs(levels)
        self.sizes = sizes = np.maximum(sizes, 1e-14 * abs(levels) + noise[0] + 1e-150)
        limits = _WILD * (1 + squares[:, None])
        wild = (rises > limits * sizes).any(axis=1)
        y = np.minimum(rises / sizes, limits)

        products = u.dot(u.T)
        second = products * products
        kernels = np.array([second, second * products, second * second])
        free = _FREE * (1 + products + squares[:, None] * squares)
        magnitude = abs(levels[0]) + sizes[0]
        # Near zero a value is large only by its noise, which must not pass for the cause of it.
        blur = 3 * variances[4] ** 0.5 if variances.size else 0.0
        relative = np.maximum(abs(np.where(wild, levels[0], values[:, 0])) - blur, 0.0) / magnitude
        diagonals = np.array([squares**5, np.ones(count), relative * relative])
        doubt = (_DOUBT + wild) * (y * y).max(axis=1)

        unit = sizes[0] ** 2
        quietest, loudest = np.minimum(np.square(noise) / unit, _MOST) + _ROUNDING
        share = (levels[0] / magnitude) ** 2 + _ROUNDING
        relative_limit = (_LOUDEST_SHARE * magnitude) ** 2 / unit
        most = np.array([loudest, min(loudest / share, relative_limit, _MOST)])
        t = variances / unit if variances.size else np.append(_FIRST[:4], [loudest / 8] * 2)
        for _ in range(_PASSES):
            t[:4] = t[:4].clip(_LEAST, _MOST)
            t[4:] = t[4:].clip(max(1e-3 * t[4:].sum(), _ROUNDING), most)
            t[4] = max(t[4], quietest)
            covariance = free + np.tensordot(t[:3], kernels, 1)
            covariance.ravel()[:: count + 1] += t[3:].dot(diagonals) + doubt
            inverse = _inverse(covariance)
            self.weights, self.terms = inverse.dot(y), t[:3]
            # Each part should explain as much of the values as its variance leads one to expect.
            pattern = self.weights.dot(self.weights.T) / y.shape[1]
            flat = kernels.reshape(3, -1)
            seen = np.append(flat.dot(pattern.ravel()), diagonals.dot(pattern.diagonal()))
            expected = np.append(flat.dot(inverse.ravel()), diagonals.dot(inverse.diagonal()))
            t = t * ((seen * t + 1e-2) / (expected * t + 1e-2)).clip(0.1, 10)
        t[4:] = np.minimum((max(t[4], quietest), t[5]), most)
        self.variances = t * unit
        self.noise = float(np.sqrt((t[4] + t[5] * share) * unit))
        self.misfit = float(np.sqrt(t[1:4].sum() * unit))
        """For the first column: the noise, and what a quadratic misses at the edge of the ball."""

    @property
    def noises(self) -> np.ndarray:
        """The noise in each column."""
        return self.sizes * (self.noise / self.sizes[0])

    def values(self, point: np.ndarray) -> np.ndarray:
        z, (a, b, c) = self.u.dot(point), self.terms
        kernel = _FREE * (1 + z + self.squares * point.dot(point)) + z * z * (a + z * (b + z * c))
        return self.levels + kernel.dot(self.weights) * self.sizes

    def derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A gradient and a Hessian for each column."""
        u, z, (a, b, c) = self.u, self.u.dot(point), self.terms
        weights = (self.weights * self.sizes).T
        round_ = 2 * _FREE * weights.dot(self.squares)[:, None]
        gradients = (weights * (_FREE + z * (2 * a + z * (3 * b + 4 * c * z)))).dot(u)
        hessians = (u.T * (weights * (2 * a + z * (6 * b + 12 * c * z)))[:, None, :]) @ u
        return gradients + round_ * point, hessians + round_[:, None] * np.eye(len(point))


def _inverse(covariance: np.ndarray) -> np.ndarray:
    """Of a matrix that rounding may have made indefinite."""
    for ridge in (_ROUNDING, 1e-9, 1e-6, 1e-3):
        covariance.ravel()[:: len(covariance) + 1] *= 1 + ridge
        factor, failed = dpotrf(covariance, lower=True)
        if not failed:
            break
    lower = dpotri(factor, lower=True)[0]
    inverse = lower + lower.T
    inverse.ravel()[:: len(inverse) + 1] /= 2
    return inverse
