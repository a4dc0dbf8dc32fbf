"""Ordinary fits by statsmodels, scikit-learn and scipy.stats, with and without `replace_scipy()`.

    python -m benchmarks.libraries [--seeds 0 5] [--models ARIMA] [--untimed] [-v]

Each model is fitted to simulated data with its library's defaults. A fit is worse, or better, if
its log-likelihood differs from the one reached with SciPy by more than 0.01. Speed is the time of
the whole fit with SciPy over that with us. The methods were tuned on the seeds 0 to 4.
"""

import argparse
import warnings
from collections import Counter
from functools import partial

import numpy as np
import statsmodels.api as sm
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit, log_expit
from sklearn import gaussian_process, linear_model
from sklearn.exceptions import ConvergenceWarning
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.tsa import holtwinters

from minimize_ext import replace_scipy

from .harness import geometric_mean, side_by_side, wall_time

DIFFERENT = 0.01


def likelihood(fit, **options):
    """A fit by statsmodels, as a function that gives its log-likelihood and convergence flag."""

    def run():
        result = fit(**options)
        flag = getattr(result, "converged", None)
        return result.llf, result.mle_retvals["converged"] if flag is None else flag

    return run


def series(rng):
    unit = 10 ** rng.uniform(-0.5, 1.5)

    def shocks(size=120):
        return unit * rng.normal(size=size)

    def arma(ar, ma=()):
        return lfilter([1, *ma], [1, *np.negative(ar)], shocks())

    quiet = partial(likelihood, disp=0)
    season = unit * np.tile(3 * rng.normal(size=4), 30)
    drifting = 40 * unit + (0.1 * unit + 0.4 * shocks()).cumsum() + shocks()
    tsa = sm.tsa
    yield "ARIMA(1,1,0) on a walk", likelihood(tsa.ARIMA(shocks().cumsum(), order=(1, 1, 0)).fit)
    yield "ARIMA(2,0,1)", likelihood(tsa.ARIMA(9 + arma([0.5, -0.3], [0.4]), order=(2, 0, 1)).fit)
    yield "ARIMA(1,1,1)", likelihood(tsa.ARIMA(arma([0.6], [0.3]).cumsum(), order=(1, 1, 1)).fit)
    x = rng.normal(size=120)
    yield (
        "SARIMAX with a regressor",
        quiet(tsa.SARIMAX(unit * x + season + arma([0.7]), x, (1, 0, 0), (0, 1, 1, 4)).fit),
    )
    yield "local level", quiet(tsa.UnobservedComponents(drifting, "llevel").fit)
    yield (
        "trend and season",
        quiet(tsa.UnobservedComponents(drifting + season, "lltrend", seasonal=4).fit),
    )
    pair = np.c_[arma([0.6]), arma([0.3])] @ [[1, 0.5], [0, 1]]
    yield "VARMAX(1,0)", quiet(tsa.VARMAX(pair, order=(1, 0)).fit)
    three = arma([0.8])[:, None] / unit * [1, 0.7, -0.5] + rng.normal(size=(120, 3))
    yield "dynamic factor", quiet(tsa.DynamicFactor(three, k_factors=1, factor_order=1).fit)
    yield "ETS", quiet(tsa.ETSModel(drifting, trend="add").fit)
    yield "state space smoothing", quiet(tsa.statespace.ExponentialSmoothing(drifting).fit)
    levels = 9 + arma([0.6], [0.3])
    earlier = tsa.ARIMA(levels[:-1], order=(1, 0, 1)).fit().params
    for name, rows in (("ARIMA again with one more row", levels), ("ARIMA again", levels[:-1])):
        yield name, likelihood(tsa.ARIMA(rows, order=(1, 0, 1)).fit, start_params=earlier)
    winters = holtwinters.ExponentialSmoothing(
        drifting + season, "add", False, "add", seasonal_periods=4
    )

    def holt_winters():
        result = winters.fit()
        return -60 * np.log(result.sse), result.mle_retvals.success

    yield "Holt-Winters", holt_winters


def design(rng, m=200, n=3):
    """Columns in mildly different units, and a linear predictor of size one."""
    plain = rng.normal(size=(m, n))
    return plain * 10 ** rng.uniform(-0.5, 1, n), plain @ rng.normal(size=n) / n**0.5


def regressions(rng):
    quiet = partial(likelihood, disp=0)
    x, z = design(rng)
    x, mean = sm.add_constant(x), np.exp(1 + z / 2)
    spread = rng.negative_binomial(2, 2 / (2 + mean))
    yield "negative binomial", quiet(sm.NegativeBinomial(spread, x).fit)
    yield "negative binomial P", quiet(sm.NegativeBinomialP(spread, x).fit)
    yield "generalised Poisson", quiet(sm.GeneralizedPoisson(spread, x).fit)
    inflated = rng.poisson(mean) * (rng.random(200) < 0.7)
    yield "zero-inflated Poisson", quiet(sm.ZeroInflatedPoisson(inflated, x).fit)
    yield "logit by L-BFGS", quiet(sm.Logit(rng.random(200) < expit(z), x).fit, method="lbfgs")
    ranks = np.digitize(z + rng.normal(size=200), [-1, 0, 1])
    yield "ordered probit", quiet(OrderedModel(ranks, x[:, 1:]).fit, method="bfgs")
    groups = np.repeat(np.arange(25), 8)
    for name, deviation in (("mixed model", 1.0), ("mixed model, small variance", 0.2)):
        y = z + deviation * rng.normal(size=25)[groups] + rng.normal(size=200)
        yield name, likelihood(sm.MixedLM(y, x, groups).fit)
    slopes = np.c_[np.ones(200), rng.normal(size=200)]
    y = z + (slopes * rng.normal(size=(25, 2))[groups]).sum(1) + rng.normal(size=200)
    yield "mixed model with slopes", likelihood(sm.MixedLM(y, x, groups, slopes).fit)


def learned(model, x, y, score):
    """A fit by scikit-learn. `score` is minus the loss that it minimises, summed over the rows."""

    def run():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ConvergenceWarning)
            model.fit(x, y)
        return score(model), not any(w.category is ConvergenceWarning for w in caught)

    return run


def learning(rng):
    x, z = design(rng, 500, 15)
    signs = np.where(rng.random(500) < expit(2 * z), 1, -1)
    yield "LogisticRegression", learned(
        linear_model.LogisticRegression(), x, signs,
        lambda m: log_expit(signs * m.decision_function(x)).sum() - (m.coef_**2).sum() / 2,
    )  # fmt: skip
    classes = np.digitize(z + rng.normal(size=500), [-1, 0, 1])
    yield "LogisticRegression, 4 classes", learned(
        linear_model.LogisticRegression(), x, classes,
        lambda m: m.predict_log_proba(x)[range(500), classes].sum() - (m.coef_**2).sum() / 2,
    )  # fmt: skip
    counts = rng.poisson(np.exp(z / 2))
    yield "PoissonRegressor", learned(
        linear_model.PoissonRegressor(), x, counts,
        lambda m: stats.poisson.logpmf(counts, m.predict(x)).sum() - 250 * m.coef_ @ m.coef_,
    )  # fmt: skip
    y = z + rng.standard_t(2, 500)

    def huber(m):
        r = abs(y - m.predict(x)) / m.scale_
        loss = np.where(r < m.epsilon, r * r, 2 * m.epsilon * r - m.epsilon**2)
        return -(1 + loss).sum() * m.scale_ - m.alpha * m.coef_ @ m.coef_

    yield "HuberRegressor", learned(linear_model.HuberRegressor(), x, y, huber)
    kernels, points = gaussian_process.kernels, rng.uniform(0, 5, (60, 2))
    kernel = kernels.ConstantKernel() * kernels.RBF([1, 1]) + kernels.WhiteKernel()
    heights = np.sin(points @ [2, 0.7]) + 0.2 * rng.normal(size=60)
    yield "GaussianProcessRegressor", learned(
        gaussian_process.GaussianProcessRegressor(kernel), points, heights,
        lambda m: m.log_marginal_likelihood_value_,
    )  # fmt: skip
    yield "GaussianProcessClassifier", learned(
        gaussian_process.GaussianProcessClassifier(1.0 * kernels.RBF()), points, heights > 0,
        lambda m: m.log_marginal_likelihood_value_,
    )  # fmt: skip


def distributions(rng):
    for law, shapes in [
        (stats.gamma, [3]), (stats.t, [4]), (stats.weibull_min, [2]), (stats.genextreme, [-0.1]),
        (stats.beta, [3, 5]), (stats.skewnorm, [3]), (stats.cauchy, []), (stats.gennorm, [1.5]),
    ]:  # fmt: skip
        sample = law.rvs(*shapes, 5 * rng.normal(), 10 ** rng.uniform(-1, 1), 300, random_state=rng)
        yield f"stats.{law.name}", lambda law=law, s=sample: (-law.nnlf(law.fit(s), s), True)


KINDS = {kind.__name__.upper(): kind for kind in (series, regressions, learning, distributions)}


def replaced(fit):
    with replace_scipy():
        return fit()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, nargs=2, default=[15, 25], help="first, and last + 1")
    parser.add_argument("--models", nargs="+", default=[""], help="parts of their names")
    parser.add_argument("--untimed", action="store_true")
    parser.add_argument("-v", action="store_true", help="print every fit that is worse")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tallies, speeds = {}, {}
    for title, kind in KINDS.items():
        for seed in range(*options.seeds):
            for name, fit in kind(np.random.default_rng(seed)):
                if not any(part in name for part in options.models):
                    continue
                (ours, converged), (theirs, flag) = replaced(fit), fit()
                worse, newly = not ours >= theirs - DIFFERENT, bool(flag and not converged)
                outcome = Counter(
                    fits=1, worse=worse, newly_unconverged=newly, either=worse or newly
                )
                outcome.update(better=ours > theirs + DIFFERENT, newly_converged=converged > flag)
                if options.v and (worse or newly):
                    print(
                        f"  {name}, seed {seed}: {ours:.3f} {converged}, SciPy {theirs:.3f} {flag}"
                    )
                times = (1, 1)
                if not options.untimed:
                    times = side_by_side(wall_time, partial(replaced, fit), fit, 0.1, 1)
                for key in (name, title, "ALL"):
                    tallies.setdefault(key, Counter()).update(outcome)
                    speeds.setdefault(key, []).append(times[1] / times[0])
    for name in sorted(tallies, key=lambda name: (name == "ALL", name in KINDS)):
        counts = ", ".join(f"{v:d} {k.replace('_', ' ')}" for k, v in tallies[name].items() if v)
        speed = "" if options.untimed else f"speed {geometric_mean(speeds[name]):.2f}  "
        print(f"{name:32}{speed}{counts}")
    print("Targets: speed 1, and at most 1 fit in 40 either worse or newly unconverged")


if __name__ == "__main__":
    main()
