"""Overhead and memory of `bfgs` and `lbfgsb`, and the cost of importing the package."""

import subprocess
import sys
from functools import partial

import numpy as np
import torch
from scipy.optimize import Bounds, rosen, rosen_der

from minimize_ext import adam, bfgs, cg, lbfgsb

from .harness import against_namesake, overhead, peak_vectors, report, side_by_side, through_scipy
from .objectives import ACTIVE_BOUNDS, valley

SHORT = {"maxiter": 40}

FIRST_SOLVE = """
import time, scipy.optimize as so
began = time.perf_counter()
import minimize_ext
so.minimize(so.rosen, [-1.2, 1], method=minimize_ext.lbfgsb)
print(time.perf_counter() - began)
"""


def torch_lbfgs(fun, x0, iterations, wrap=torch.from_numpy, unwrap=torch.Tensor.numpy):
    """A solve for `overhead`. The closure counts as the user's function."""

    def solve(meter):
        x = wrap(x0.copy())
        optimizer = torch.optim.LBFGS(
            [x],
            max_iter=iterations,
            max_eval=10 * iterations,
            history_size=10,
            tolerance_grad=0,
            tolerance_change=0,
            line_search_fn="strong_wolfe",
        )

        def closure():
            f, g = fun(unwrap(x))
            x.grad = wrap(g)
            return f

        optimizer.step(meter(closure))

    return solve


def alternate(n):
    """Bounds on every third variable, so that a small problem still takes many iterations."""
    lower, upper = np.full(n, -np.inf), np.full(n, np.inf)
    lower[::3], upper[::3] = ACTIVE_BOUNDS
    return Bounds(lower, upper)


def main():
    for method, n, bounded, options, at_least, aim in [
        (bfgs, 10, False, {}, 3, 5),
        (bfgs, 1000, False, SHORT, 50, 200),
        (lbfgsb, 10, False, {}, 1.5, 2),
        (lbfgsb, 1000, False, {}, 2.5, 4),
        (lbfgsb, 10**6, False, SHORT, 4, 8),
        (lbfgsb, 10, True, {}, 1, 2),
        (lbfgsb, 10**6, True, SHORT, 5, 15),
    ]:
        fun, x0 = valley(n)
        bounds = alternate(n) if bounded else None
        times = against_namesake(method, fun, x0, jac=True, bounds=bounds, options=options)
        case = f"{method.spec.name}{' with active bounds' * bounded}, n = {n:g}, SciPy"
        report(case, times, at_least, aim)
    x0 = np.tile([-1.2, 1], 5)
    for method, at_least, aim in [(bfgs, 3, 5), (lbfgsb, 1.5, 2)]:
        times = against_namesake(method, lambda x: (rosen(x), rosen_der(x)), x0, jac=True)
        report(f"{method.spec.name}, Rosenbrock, n = 10, SciPy", times, at_least, aim)

    n = 10**6
    fun, x0 = valley(n)
    ours = through_scipy(lbfgsb, fun, x0, jac=True, options=SHORT)
    times = side_by_side(overhead, ours, torch_lbfgs(fun, x0, SHORT["maxiter"]))
    report("lbfgsb, n = 1e+06, torch.optim.LBFGS", times, 1.1, 2)

    weight, buffer = np.linspace(1, 100, n), np.empty(n)

    def frugal(x):  # allocates nothing, so that all that is counted is the solver's
        x -= 1
        return np.multiply(weight, x, out=buffer) @ x / 2 + 1, buffer

    for method, bounds in ((lbfgsb, None), (lbfgsb, Bounds(-5, 0.999)), (cg, None), (adam, None)):
        solve = partial(method, frugal, x0, jac=True, bounds=bounds)
        steps, whole = peak_vectors(partial(solve, maxiter=15), n), peak_vectors(solve, n)
        print(
            f"{method.__name__}{' with bounds' * bool(bounds)}, peak memory: {steps:.1f} vectors "
            f"while it steps, {whole:.1f} in a whole solve{', target 30' * (method is lbfgsb)}"
        )

    runs = [float(subprocess.check_output([sys.executable, "-c", FIRST_SOLVE])) for _ in range(5)]
    print(f"Import and first small solve: {np.median(runs):.3f} s, target 0.1 s")


if __name__ == "__main__":
    main()
