"""Negative log-likelihoods with exact Hessians, for `benchmarks.error_bars`.

Each is written once, for any NumPy-like library, so that JAX can differentiate it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit


class Model(NamedTuple):
    name: str
    fun: Callable
    """``fun(p, xp, special)``."""
    start: np.ndarray
    bounds: list | None = None


def regression(rng, family, n, rows, correlation):
    """A generalised linear model whose columns correlate, and have units that span 1e6."""
    features = rng.normal(size=(rows, n)) * (1 - correlation) ** 0.5
    features += correlation**0.5 * rng.normal(size=(rows, 1))
    features[:, 0] = 1
    z = features @ rng.normal(size=n) / n**0.5
    features *= rng.permutation(np.logspace(-3, 3, n))
    y = rng.random(rows) < expit(z) if family == "logistic" else rng.poisson(np.exp(z))

    def fun(p, xp, special):
        z = features @ p
        if family == "logistic":
            return xp.sum(xp.logaddexp(0, z) - y * z)
        return xp.sum(xp.exp(z) - y * z + special.gammaln(y + 1.0))

    return Model(f"{family}, correlation {correlation}", fun, np.zeros(n))


def distributions(rng):
    sample = rng.normal(3e3, 20, 30)
    yield Model(
        "normal, 30 values",
        lambda p, xp, _: xp.sum(xp.log(p[1]) + ((sample - p[0]) / p[1]) ** 2 / 2),
        np.array([3e3, 20]),
        [(None, None), (1e-3, None)],
    )
    waits = rng.gamma(2.5, 1e-3, 60)
    yield Model(
        "gamma",
        lambda p, xp, special: xp.sum(
            special.gammaln(p[0]) + p[0] * xp.log(p[1]) - (p[0] - 1) * np.log(waits) + waits / p[1]
        ),
        np.array([2.5, 1e-3]),
        [(1e-2, None), (1e-8, None)],
    )
    returns = 1e-2 * rng.standard_t(4, 500)
    yield Model(
        "Student's t",
        lambda p, xp, special: xp.sum(
            special.gammaln(p[2] / 2)
            - special.gammaln((p[2] + 1) / 2)
            + xp.log(p[1] * xp.sqrt(p[2]))
            + (p[2] + 1) / 2 * xp.log1p(((returns - p[0]) / p[1]) ** 2 / p[2])
        ),
        np.array([0, 1e-2, 4]),
        [(None, None), (1e-6, None), (0.5, 1e3)],
    )
    mixed = np.concatenate([rng.normal(0, 1, 300), rng.normal(3.5, 0.7, 150)])

    def bell(xp, mean, width):
        return xp.exp(-(((mixed - mean) / width) ** 2) / 2) / width

    yield Model(
        "mixture",
        lambda p, xp, _: -xp.sum(xp.log(p[0] * bell(xp, *p[1:3]) + (1 - p[0]) * bell(xp, *p[3:]))),
        np.array([0.66, 0, 1, 3.5, 0.7]),
        [(0.01, 0.99), (None, None), (0.05, None), (None, None), (0.05, None)],
    )


def curves(rng):
    energy = np.linspace(100, 160, 60)

    def spectrum(p, xp):
        peak = p[0] * xp.exp(-(((energy - p[1]) / p[2]) ** 2) / 2)
        return peak + p[3] * xp.exp(-p[4] * (energy - 100))

    truth = np.array([80, 125, 2, 500, 0.03])
    counts = rng.poisson(spectrum(truth, np))
    yield Model(
        "peak on a background",
        lambda p, xp, _: xp.sum(spectrum(p, xp) - counts * xp.log(spectrum(p, xp))),
        truth,
        [(0, None), (None, None), (0.1, None), (1, None), (None, None)],
    )
    t = np.linspace(0, 10, 80)

    def decays(p, xp):
        return p[0] * xp.exp(-p[1] * t) + p[2] * xp.exp(-p[3] * t)

    truth = np.array([3e3, 1.5, 2e3, 0.4])
    signal = decays(truth, np) + 20 * rng.normal(size=t.size)
    yield Model("two decays", lambda p, xp, _: xp.sum((decays(p, xp) - signal) ** 2) / 800, truth)
    year = np.repeat(np.arange(1990.0, 2020), 20)
    powers = np.vander(year, 3, increasing=True)
    y = rng.random(year.size) < expit(1 - ((year - 2003) / 10) ** 2)
    yield Model(
        "logistic in year and its square",
        lambda p, xp, _: xp.sum(xp.logaddexp(0, powers @ p) - y * (powers @ p)),
        np.zeros(3),
    )


def models(rng):
    yield from distributions(rng)
    yield from curves(rng)
    for n, rows in ((2, 50), (5, 200), (10, 500), (20, 1000), (30, 2000)):
        yield regression(rng, "logistic", n, rows, 0.3)
        yield regression(rng, "Poisson", n, rows, 0.9)
