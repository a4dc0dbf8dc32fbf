"""Whole solves with `l1`, beside liblbfgs's OWL-QN (PyLBFGS).

    python -m benchmarks.lasso

Both run with their default tolerances. Calls are counted until each returns, and until it has
closed all but 1e-6 of the gap.
"""

import time
from contextlib import suppress

import lbfgs
import numpy as np
from scipy.special import expit

from minimize_ext import lbfgsb

from .harness import geometric_mean

SHAPES = [(500, 5000, 0.0), (2000, 300, 0.5), (200, 1000, 0.3), (100, 20, 0.5)]


def problems(rng):
    """Sparse regressions, with weights of a tenth and a hundredth of that which zeroes all."""
    for m, n, shared in SHAPES:
        table = rng.normal(size=(m, n)) + shared * rng.normal(size=(m, 1))
        z = table[:, :10] @ rng.normal(size=10)
        y, labels = z + rng.normal(size=m), rng.random(m) < expit(z)

        def squares(w, table=table, y=y):
            r = table @ w - y
            return r @ r / 2, r @ table

        def logistic(w, table=table, labels=labels):
            z = table @ w
            return (np.logaddexp(0, z) - labels * z).sum(), (expit(z) - labels) @ table

        for fun in (squares, logistic):
            for share in (0.1, 0.01):
                weight = share * abs(fun(np.zeros(n))[1]).max()
                yield f"{fun.__name__}, {m} x {n}, {share}", fun, weight, np.zeros(n)


def traced(solve, fun, weight):
    """The value of the whole objective at each call, and the time by then."""
    trace, began = [], time.perf_counter()

    def recorded(w):
        f, g = fun(w)
        trace.append((f + weight * abs(w).sum(), time.perf_counter() - began))
        return f, g

    solve(recorded)
    return np.transpose(trace)


def owlqn(fun, x0, weight):
    def filling(w, g):
        f, g[:] = fun(w)
        return f

    with suppress(lbfgs.LBFGSError):  # its line search ends in rounding
        lbfgs.fmin_lbfgs(filling, x0, orthantwise_c=weight, line_search="wolfe")


def main():
    ratios = []
    for name, fun, weight, x0 in problems(np.random.default_rng(0)):
        ours = traced(lambda f, w=weight, x=x0: lbfgsb(f, x, jac=True, l1=w), fun, weight)
        peer = traced(lambda f, w=weight, x=x0: owlqn(f, x, w), fun, weight)
        least = min(ours[0].min(), peer[0].min())
        goal = least + 1e-6 * (ours[0, 0] - least)
        a, b = (np.argmax(np.r_[values[:-1], -np.inf] <= goal) for values in (ours[0], peer[0]))
        calls, gaps = (
            [run.shape[1] for run in (ours, peer)],
            [(run[0].min() - least) / (ours[0, 0] - least) for run in (ours, peer)],
        )
        ratios.append(((a + 1) / (b + 1), calls[0] / calls[1], peer[1, -1] / ours[1, -1]))
        print(
            f"{name:28} calls to 1e-6 {a + 1:4} {b + 1:4}, to return {calls[0]:4} {calls[1]:4}; "
            f"gap {gaps[0]:.0e} {gaps[1]:.0e}"
        )
    early, whole, speed = map(geometric_mean, zip(*ratios, strict=True))
    print(f"Calls: {whole:.2f} to return (target 0.5), {early:.2f} to 1e-6. Speed {speed:.2f}")


if __name__ == "__main__":
    main()
