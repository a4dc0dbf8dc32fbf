"""Fits of noisy models by `gauss_newton`, beside `least_squares`.

    python -m benchmarks.noisy_fits [--seed 1 2] [-v]

The noise is that of `solve_ivp` at its default tolerance, of rounding, or random. The right answer
and its standard errors come from the same model without noise. A fit counts as solved within half a
standard error of that in every variable. The code was tuned on seeds 0 and 100 to 124.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import Bounds, least_squares

from minimize_ext import gauss_newton

from .harness import Meter, geometric_mean


def integrated(rates, times, start, method="RK45"):
    def model(p, exact):
        tight = {"rtol": 1e-10, "atol": 1e-12, "method": "DOP853"}
        how = tight if exact else {"method": method}
        run = solve_ivp(partial(rates, p), times[[0, -1]], start(p), t_eval=times, **how)
        return run.y.ravel() if run.success else np.full(len(start(p)) * len(times), np.nan)

    return model


def models(rng):
    """Each one's name, `model(p, exact)`, true parameters and error of measurement."""

    def predators(p, _, y):
        return (p[0] - p[1] * y[1]) * y[0], (p[3] * y[0] - p[2]) * y[1]

    def epidemic(p, _, y):
        return -p[0] * y[0] * y[1] / 1e3, (p[0] * y[0] / 1e3 - p[1]) * y[1]

    def pendulum(p, _, y):
        return y[1], -p[0] * np.sin(y[0]) - p[1] * y[1]

    def drug(p, _, y):
        return -p[0] * y[0], p[0] * y[0] - p[1] * y[1] / (p[2] + y[1])

    years, days, t = np.arange(21.0), np.arange(30.0), np.linspace(0, 10, 40)
    truth = [0.5, 0.025, 0.9, 0.027, 35, 4]
    yield "predators", integrated(predators, years, lambda p: p[4:]), truth, 4
    yield "predators, LSODA", integrated(predators, years, lambda p: p[4:], "LSODA"), truth, 4
    yield "epidemic", integrated(epidemic, days, lambda p: [1e3, p[2]]), [0.8, 0.25, 3], 20
    yield "pendulum", integrated(pendulum, t, lambda p: [p[2], 0]), [4, 0.2, 1.5], 0.15
    yield "drug", integrated(drug, t, lambda p: [p[3], 0]), [1.2, 3, 2, 10], 0.2
    yield "drug, BDF", integrated(drug, t, lambda p: [p[3], 0], "BDF"), [1.2, 3, 2, 10], 0.2

    def decay(spoil, p, exact):
        values = p[0] * np.exp(-p[1] * t) + p[2]
        return values if exact else spoil(values)

    for name, spoil in {
        "rounded to 8 places": lambda v: v.round(8),
        "rounded to 4 places": lambda v: v.round(4),
        "through float32": lambda v: v.astype("float32").astype(float),
        "random, 1e-9": lambda v: v + 1e-9 * rng.normal(size=v.size),
        "random, 1e-6": lambda v: v + 1e-6 * rng.normal(size=v.size),
        "random, 1e-3": lambda v: v + 1e-3 * rng.normal(size=v.size),
    }.items():
        yield f"decay, {name}", partial(decay, spoil), [3, 0.7, 1], 0.05


def errors_of(fit):
    variance = 2 * fit.cost / np.subtract(*fit.jac.shape)
    return np.diag(variance * np.linalg.pinv(fit.jac.T @ fit.jac, rcond=0)) ** 0.5


def compare(rng, model, truth, scatter):
    """For us and for SciPy: success, calls, distance from the answer, and the errors' factor."""
    truth = np.array(truth, float)
    data = model(truth, True)
    data += scatter * rng.normal(size=data.size)
    bounds = Bounds(truth / 20, truth * 20)
    x0 = truth * rng.uniform(0.85, 1.15, truth.size)
    right = least_squares(lambda p: model(p, True) - data, truth, bounds=bounds, x_scale="jac")
    exact, rows = errors_of(right), []
    for solve in (gauss_newton, least_squares):
        meter = Meter()
        fit = solve(meter(lambda p: model(p, False) - data), x0, bounds=bounds)
        if solve is least_squares:
            errors = errors_of(fit)
        else:
            errors = np.nan if fit.covariance is None else np.diag(fit.covariance) ** 0.5
        factor = np.exp(np.nan_to_num(abs(np.log(errors / exact)).max(), nan=np.inf))
        rows.append((fit.success, meter.calls, abs((fit.x - right.x) / exact).max(), factor))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, nargs="+", default=[1])
    parser.add_argument("-v", action="store_true", help="print every fit")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    fits, is_ode = [], []
    row = "success {:d} calls {:4} distance {:6.2f} errors off by {:8.3g}"
    for rng in map(np.random.default_rng, options.seed):
        for name, *problem in models(rng):
            fits.append(both := compare(rng, *problem))
            is_ode.append(not name.startswith("decay"))
            if options.v:
                print(f"{name:27}", " | ".join(row.format(*one) for one in both), flush=True)
    success, calls, distance, factor = np.transpose(fits)
    solved = distance < 0.5
    for k, name in enumerate(("gauss_newton", "least_squares")):
        print(
            f"{name:14} of {len(fits)} fits: {success[k].sum():.0f} successes, {solved[k].sum()} "
            f"solved; errors within 25% in {np.sum(factor[k] < 1.25)}, off by a factor of "
            f"{np.median(factor[k]):.3g} in the median"
        )
    for which, chosen in (("through solve_ivp", is_ode), ("where both solve", solved.all(axis=0))):
        ratios = (calls[0] / calls[1])[chosen]
        print(
            f"calls over SciPy's {which}: {geometric_mean(ratios):.2f}, at most "
            f"{ratios.max():.2f}; within the target of 2 in {np.sum(ratios <= 2)} of {len(ratios)}"
        )


if __name__ == "__main__":
    main()
