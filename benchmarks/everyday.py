"""Whole solves of everyday problems with default options, beside the SciPy namesake.

    python -m benchmarks.everyday [--methods bfgs] [--seed 1] [--calls-only] [-v]

Each run goes through `scipy.optimize.minimize` until it returns. Speed is SciPy's time over ours,
and calls of `fun` are ours over SciPy's, as geometric means over the problems that both
solve: all but 1e-6 of the gap is closed. A success short of that is false. The methods were tuned
on the data of seed 0.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy.optimize import minimize, rosen, rosen_der
from scipy.special import digamma, expit, gammaln

import minimize_ext

from .harness import Meter, geometric_mean, side_by_side, wall_time

# The least speed and the most calls, with `jac` and without.
TARGETS = {
    "bfgs": {True: (2, 0.9), False: (2, 0.85)},
    "lbfgsb": {True: (1, 1), False: (1.4, 1)},
    "slsqp": {True: (1.2, 0.9), False: (1.3, 1.1)},
    "tnc": {True: (1, 0.36)},
    "newton_cg": {True: (2, 0.85)},
    "nelder_mead": {False: (1.5, 0.9)},
    "powell": {False: (2, 0.65)},
}
MOST_VARIABLES = {"nelder_mead": 10, "powell": 30}


def regression(rng, m, n, draw, loss, slope, ridge=0.0):
    """A generalised linear model with an intercept and mildly correlated features."""
    features = rng.normal(size=(m, n)) + 0.5 * rng.normal(size=(m, 1))
    features[:, 0] = 1
    y = draw(features @ rng.normal(size=n) / n**0.5)
    return (
        lambda w: loss(features @ w, y).sum() + ridge * (w @ w),
        lambda w: slope(features @ w, y) @ features + 2 * ridge * w,
        np.zeros(n),
    )


def curve_fit(rng, curve, columns, truth, x0):
    y = curve(*truth)
    y += 0.05 * y.std() * rng.normal(size=y.size)
    return (
        lambda p: np.sum((curve(*p) - y) ** 2),
        lambda p: 2 * np.array(columns(*p)) @ (curve(*p) - y),
        np.array(x0, float),
    )


def problems(rng):
    """Each problem's name, with its function, gradient and start."""
    sample = rng.normal(3, 2, 200)
    yield "normal likelihood", (
        lambda p: 200 * p[1] + np.sum((sample - p[0]) ** 2) * np.exp(-2 * p[1]) / 2,
        lambda p: np.array([np.sum(p[0] - sample), -np.sum((sample - p[0]) ** 2)])
        * np.exp(-2 * p[1]) + [0, 200],
        np.array([1.0, 0.5]),
    )  # fmt: skip
    waits = rng.gamma(2.5, 1.5, 300)
    yield "gamma likelihood", (
        lambda p: np.sum(gammaln(np.exp(p[0])) + np.exp(p[0]) * p[1]
                         - (np.exp(p[0]) - 1) * np.log(waits) + waits * np.exp(-p[1])),
        lambda p: np.array([
            np.exp(p[0]) * np.sum(digamma(np.exp(p[0])) + p[1] - np.log(waits)),
            np.sum(np.exp(p[0]) - waits * np.exp(-p[1])),
        ]),
        np.zeros(2),
    )  # fmt: skip
    yield "Rosenbrock", (rosen, rosen_der, np.array([-1.2, 1]) + 0.1 * rng.normal(size=2))
    t = np.linspace(0, 5, 50)
    yield "decay", curve_fit(
        rng,
        lambda a, k, c: a * np.exp(-k * t) + c,
        lambda a, k, c: [np.exp(-k * t), -a * t * np.exp(-k * t), t**0],
        (2.5, 1.3, 0.5), (1, 1, 0),
    )  # fmt: skip

    def bell(m, s):
        return np.exp(-(((t - m) / s) ** 2) / 2)

    yield "peak", curve_fit(
        rng,
        lambda a, m, s, c: a * bell(m, s) + c,
        lambda a, m, s, c: [*bell(m, s) * [t**0, a * (t - m) / s**2, a * (t - m)**2 / s**3], t**0],
        (4, 2.4, 0.5, 1), (3, 2, 1, 0.5),
    )  # fmt: skip
    logistic = (
        lambda z: rng.random(z.size) < expit(2 * z),
        lambda z, y: np.logaddexp(0, z) - y * z,
        lambda z, y: expit(z) - y,
    )
    yield "logistic", regression(rng, 300, 5, *logistic)
    yield "robust line", regression(
        rng, 200, 6, lambda z: 3 * z + rng.standard_t(2, z.size),
        lambda z, y: np.sqrt(1 + (z - y) ** 2), lambda z, y: (z - y) / np.sqrt(1 + (z - y) ** 2),
    )  # fmt: skip
    yield "Poisson", regression(
        rng, 400, 10, lambda z: rng.poisson(np.exp(z)),
        lambda z, y: np.exp(z) - y * z, lambda z, y: np.exp(z) - y,
    )  # fmt: skip
    yield "logistic with a ridge", regression(rng, 500, 20, *logistic, ridge=0.5)
    squares = lambda z: z + rng.normal(size=z.size), lambda z, y: (z - y) ** 2
    yield "ridge", regression(rng, 200, 50, *squares, lambda z, y: 2 * (z - y), ridge=1)
    yield "wide logistic", regression(rng, 500, 100, *logistic, ridge=0.5)


def run(method, fun, jac, x0):
    meter = Meter()
    result = minimize(meter(fun), x0, jac=jac, method=method)
    return fun(result.x), result.success, meter.calls


def compare(name, exact, seeds, timed, verbose):
    methods = getattr(minimize_ext, name), getattr(minimize_ext, name).spec.scipy_name
    speeds, calls, solved, wrong = [], [], np.zeros(2, int), np.zeros(2, int)
    for title, (fun, jac, x0) in (p for s in seeds for p in problems(np.random.default_rng(s))):
        if x0.size > MOST_VARIABLES.get(name, np.inf):
            continue
        least = minimize(fun, x0, jac=jac, method="BFGS", tol=1e-12).fun
        jac = jac if exact else None
        values, success, counts = np.transpose([run(method, fun, jac, x0) for method in methods])
        gaps = (values - least) / (fun(x0) - least)
        solved, wrong = solved + (gaps <= 1e-6), wrong + (success * gaps > 1e-6)
        times = np.nan, np.nan
        if timed:
            solves = (partial(minimize, fun, x0, jac=jac, method=method) for method in methods)
            times = side_by_side(wall_time, *solves, seconds=0.2)
        if gaps.max() <= 1e-6:
            speeds.append(times[1] / times[0])
            calls.append(counts[0] / counts[1])
        if verbose:
            print(
                f"  {title:22} n = {x0.size:<4} calls {counts[0]:5.0f} {counts[1]:5.0f}  gap "
                f"{gaps[0]:8.0e} {gaps[1]:8.0e}  success {success}  speed {times[1] / times[0]:.2f}"
            )
    least_speed, most_calls = TARGETS[name][exact]
    print(
        f"{name + (', jac' if exact else ''):16} speed {geometric_mean(speeds):.2f} "
        f"(worst {min(speeds):.2f}, target {least_speed}), calls {geometric_mean(calls):.2f} "
        f"(worst {max(calls):.2f}, target {most_calls}); ours and SciPy's: solved {solved}, "
        f"false successes {wrong}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=list(TARGETS), choices=TARGETS)
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--calls-only", action="store_true")
    parser.add_argument("-v", action="store_true", help="print every run")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.methods:
        for exact in TARGETS[name]:
            compare(name, exact, options.seed, not options.calls_only, options.v)


if __name__ == "__main__":
    main()
