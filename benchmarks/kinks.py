"""Default solves of median regressions and hinge losses, beside the SciPy namesake.

    python -m benchmarks.kinks

Calls are ours over SciPy's, which often stops short. The gap is what is left, as a share of f.
"""

import warnings
from itertools import islice

import numpy as np
from scipy.optimize import minimize

from minimize_ext import bfgs, cg, lbfgsb, nelder_mead, powell, slsqp, tnc

from .harness import geometric_mean
from .pathologies import kinks

SEEDS = range(20, 30)


def compare(method, exact):
    runs = []
    for problem in (p for seed in SEEDS for p in islice(kinks(np.random.default_rng(seed)), 4)):
        jac = problem.jac if exact else None
        for chosen in (method, method.spec.scipy_name):
            result = minimize(problem.fun, problem.x0, jac=jac, method=chosen)
            runs.append((result.nfev, result.fun / problem.least - 1, result.success))
    calls, gaps, success = np.reshape(runs, (-1, 2, 3)).T
    ratios = calls[0] / calls[1]
    print(
        f"{method.__name__ + ', jac' * exact:14} calls {geometric_mean(ratios):.1f} (worst "
        f"{ratios.max():.0f}, target 3); ours and SciPy's: successes {success.sum(1)} of "
        f"{len(ratios)}, worst gap {gaps[0].max():.0e} {gaps[1].max():.0e}"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for method in (bfgs, lbfgsb, cg, slsqp, tnc, nelder_mead, powell):
        for exact in (True, False) if method.spec.gradient else (False,):
            compare(method, exact)
