"""The normal distribution that CMA-ES samples from, and how it learns from a ranked sample.

The symbols are those of Hansen's tutorial (2016). The covariance is kept as a factor, C = B'B, and
each change of C is applied to B to first order (Beyer and Sendhoff 2017). So nothing is ever
factorised, and a generation is two matrix products.
"""

from functools import lru_cache
from math import exp, log, sqrt
from typing import NamedTuple

import numpy as np

from ..arrays import Array, Space
from ..state import Stateful, stored


class Rates(NamedTuple):
    weights: np.ndarray
    """For each rank: positive for the better half, and negative for the rest."""
    total: float
    mu: int
    mu_eff: float
    c_sigma: float
    d_sigma: float
    c_c: float
    c_1: float
    c_mu: float


def default_popsize(n: int) -> int:
    return 4 + int(3 * log(n))


@lru_cache(maxsize=64)
def rates_for(n: int, popsize: int, diagonal: bool) -> Rates:
    """Those of Akimoto and Hansen (2020), which suit either model by its degrees of freedom."""
    raw, mu = log((popsize + 1) / 2) - np.log(np.arange(1.0, popsize + 1)), popsize // 2
    better, worse = raw[:mu] / raw[:mu].sum(), raw[mu:] / -raw[mu:].sum()
    mu_eff, mu_worse = float(1 / better.dot(better)), float(1 / worse.dot(worse))
    freedom = n if diagonal else n * (n + 1) / 2
    c_1 = 1 / (2 * (freedom / n + 1) * (n + 1) ** 0.75 + mu_eff / 2)
    c_mu = min((mu_eff + 1 / mu_eff - 2 + popsize / (2 * popsize + 10)) * c_1, 1 - c_1)
    # The last of these keeps the factor from becoming singular.
    active = min(1 + c_1 / c_mu, 1 + 2 * mu_worse / (mu_eff + 2), (2 - c_1 - c_mu) / (n * c_mu))
    c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
    d_sigma = 1 + c_sigma + 2 * max(0.0, sqrt((mu_eff - 1) / (n + 1)) - 1)
    weights, c_c = np.concatenate((better, active * worse)), sqrt(mu_eff * c_1) / 2
    return Rates(weights, 1 - active, mu, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu)


class Gaussian(Stateful):
    """Its points are mean + sigma * z @ factor, for rows z of standard normal numbers."""

    mean: Array = stored("mean")
    sigma: float = stored("sigma", 1.0)
    factor: Array = stored("factor")
    """A matrix, or the diagonal of one."""
    p_sigma: Array = stored("step_path")
    p_c: Array = stored("shape_path")
    """The evolution paths, both in the coordinates of z."""
    popsize: int = stored("popsize", 0)
    age: int = stored("age", 0)

    def __init__(self, space: Space, diagonal: bool) -> None:
        self.space, self.diagonal = space, diagonal
        n = space.n
        self.chi = sqrt(n) * (1 - 1 / (4 * n) + 1 / (21 * n * n))
        """The mean length of z."""
        self._weights = space.zeros(0)

    def begin(self, mean: Array, spreads: Array, popsize: int) -> None:
        """Start with these standard deviations, and no correlations."""
        self.factor = spreads if self.diagonal else self.space.eye(self.space.n) * spreads
        self.renew(mean, 1.0, popsize)

    def renew(self, mean: Array, sigma: float, popsize: int) -> None:
        """Start again, with the shape that has been learnt."""
        self.mean, self.sigma, self.popsize, self.age = mean, sigma, popsize, 0
        self.p_sigma = self.p_c = self.space.zeros(self.space.n)

    def spreads(self) -> Array:
        """Each variable's standard deviation."""
        space, factor = self.space, self.factor
        own = factor if self.diagonal else space.xp.linalg.vector_norm(factor, axis=0)
        return own * self.sigma

    def shaped(self, z: Array) -> Array:
        return z * self.factor if self.diagonal else self.space.matmul(z, self.factor)

    def learn(self, z: Array, y: Array, usable: int) -> None:
        """Take in a generation, best first. `y` is `shaped(z)`.

        Only the first `usable` of its points had a finite value.
        """
        space, xp, n = self.space, self.space.xp, self.space.n
        rates = rates_for(n, self.popsize, self.diagonal)
        weights, total, mu, mu_eff, c_sigma, d_sigma, c_c, c_1, c_mu = rates
        if self._weights.shape[0] != self.popsize:
            self._weights = space.asarray(weights)
        better, worse = self._weights[:mu], self._weights[mu:]
        if usable < mu:
            better = space.asarray(weights[:mu] * (np.arange(mu) < usable) / weights[:usable].sum())
            mu_eff = 1 / space.floats(space.dot(better, better))[0]

        z_w = space.matmul(better, z[:mu, :])
        self.mean = self.mean + space.matmul(better, y[:mu, :]) * self.sigma
        self.age += 1
        self.p_sigma = self.p_sigma * (1 - c_sigma) + z_w * sqrt(c_sigma * (2 - c_sigma) * mu_eff)
        length = sqrt(space.floats(space.dot(self.p_sigma, self.p_sigma))[0]) / self.chi
        # While sigma is far too small, the path would stretch the shape instead.
        h_sigma = length < (1.4 + 2 / (n + 1)) * sqrt(1 - (1 - c_sigma) ** (2 * self.age))
        self.p_c = p_c = self.p_c * (1 - c_c) + z_w * (h_sigma * sqrt(c_c * (2 - c_c) * mu_eff))
        self.sigma *= exp(min(c_sigma / d_sigma * (length - 1), 1.0))

        # The worse points count as if they had the usual length.
        w = xp.concat((better, worse * n / xp.vecdot(z[mu:, :], z[mu:, :]))) * (c_mu / 2)
        decay = (c_1 + c_mu * total) / 2
        if self.diagonal:
            change = space.matmul(w, z * z) + p_c * p_c * (c_1 / 2) - decay
            self.factor = self.factor * xp.exp(change)
        else:
            left = xp.concat((z * w[:, None], p_c[None, :] * (c_1 / 2)))
            change = space.matmul(left.T, xp.concat((y, self.shaped(p_c)[None, :])))
            change += self.factor * (1 - decay)
            self.factor = change
