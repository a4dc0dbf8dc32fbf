"""How well the `hess_inv` of a default solve gives standard errors, beside the SciPy namesake.

    python -m benchmarks.hess_inv [--seed 2] [--methods bfgs] [-v]

The problems are logistic and Poisson regressions in 2 to 64 variables, on correlated columns. A
fit's error is that of its median standard error, as a factor minus one. The table has the median
and the worst over the fits. The code was tuned on the data of seeds 0, 1 and 100 to 102.
"""

import argparse
import warnings
from itertools import product

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

import minimize_ext

from .harness import Meter

SIZES = 2, 5, 10, 20, 40, 64
UNITS = {
    "unit": lambda n: np.ones(n),
    "all 1e4": lambda n: np.full(n, 1e4),
    "span 1e2": lambda n: np.logspace(-1, 1, n),
    "span 1e6": lambda n: np.logspace(-3, 3, n),
}
# How many standard errors from the minimum each variable starts.
STARTS = {"cold": None, "1 error off": 1.0, "0.001 off": 1e-3, "at the minimum": 0.0}


def regression(rng, poisson, n, units):
    """The function, its gradient, its minimum and the exact standard errors."""
    features = rng.normal(size=(100 + 10 * n, n))
    features += rng.uniform(0, 1) * rng.normal(size=(len(features), 1)) + rng.uniform(-1, 1, n)
    features[:, 0] = 1
    mean, total = (np.exp, np.exp) if poisson else (expit, lambda z: np.logaddexp(0, z))
    z = features @ rng.normal(size=n) / (2 * n) ** 0.5
    y = rng.poisson(mean(z)) if poisson else rng.random(len(z)) < mean(z)
    w = np.zeros(n)
    for _ in range(40):
        fitted = mean(features @ w)
        hessian = features.T * (fitted if poisson else fitted * (1 - fitted)) @ features
        step = np.linalg.solve(hessian, (fitted - y) @ features)
        w -= step / max(abs(features @ step).max(), 1)
    scaled = features * units
    return (
        lambda p: np.sum(total(z := scaled @ p) - y * z),
        lambda p: (mean(scaled @ p) - y) @ scaled,
        w / units,
        np.diag(np.linalg.inv(hessian)) ** 0.5 / units,
    )


def miss_and_calls(method, fun, jac, x0, exact):
    meter = Meter()
    inverse = minimize(meter(fun), x0, jac=jac, method=method).hess_inv
    ratios = np.diag(inverse if isinstance(inverse, np.ndarray) else inverse.todense()) / exact**2
    return np.exp(np.median(abs(np.log(ratios))) / 2) - 1, meter.calls


def compare(method, with_jac, start, units, seeds):
    for seed, n, poisson in product(seeds, SIZES, (False, True)):
        rng = np.random.default_rng([seed, n, poisson])
        fun, jac, x, exact = regression(rng, poisson, n, rng.permutation(UNITS[units](n)))
        x0 = 0 * x if STARTS[start] is None else x + STARTS[start] * exact * rng.normal(size=n)
        both = method, method.spec.scipy_name
        yield [miss_and_calls(m, fun, jac if with_jac else None, x0, exact) for m in both]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=["bfgs", "lbfgsb"])
    parser.add_argument("--seed", type=int, nargs="+", default=[2])
    parser.add_argument("--jac-only", action="store_true", help="ten times as quick")
    parser.add_argument("-v", action="store_true", help="print every fit's error")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gradients = (True,) if options.jac_only else (True, False)
    for name, with_jac, start, units in product(options.methods, gradients, STARTS, UNITS):
        rows = [*compare(getattr(minimize_ext, name), with_jac, start, units, options.seed)]
        (ours, calls), (scipys, scipy_calls) = np.transpose(rows, (1, 2, 0))
        print(
            f"{name + ', jac' * with_jac:12} {start:15} {units:9} off by {np.median(ours):8.3f}, "
            f"worst {ours.max():8.3g}; SciPy {np.median(scipys):8.3g}; calls {calls.mean():5.0f}, "
            f"SciPy {scipy_calls.mean():5.0f}",
            *(f"{miss:.2f}" for miss in ours if options.v),
            flush=True,
        )


if __name__ == "__main__":
    main()
