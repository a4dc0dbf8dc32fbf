"""The methods without a gradient on noisy functions, beside Py-BOBYQA, COBYQA and pycma.

    python -m benchmarks.noisy [--solvers cobyqa Py-BOBYQA] [--seeds 101 102] [--calls 100] [-v]

The problems are Moré, Garbow and Hillstrom's, with `--calls` calls for each variable. A run is
scored by the share of the first gap that the true function has left at the point it returns: solved
below 1e-4, and a false success above 1e-2. `cobyqa` was tuned on seeds below 100.

Py-BOBYQA is told of the noise. "pycma" is not, and "pycma-noise" has pycma's `NoiseHandler`. Both
return their mean. pycma gives no verdict, so none is scored. It looks at its limit only between
generations, and so gets a few calls more. A peer's run that raises is listed, and counts as
unsolved.
"""

import argparse
import warnings
from functools import partial

import numpy as np
import scipy.optimize

import minimize_ext

from .harness import processor_time_per_call, report, side_by_side
from .more_garbow_hillstrom import PROBLEMS

NOISES = {
    "1% relative": lambda f, gap, z: f * (1 + 0.01 * z),
    "1e-4 of the gap": lambda f, gap, z: f + 1e-4 * gap * z,
}
OURS = "cobyqa", "cmaes", "cobyla", "nelder_mead", "powell"
PEERS = "Py-BOBYQA", "COBYQA", "pycma", "pycma-noise"


def solve(solver, fun, x0, calls, seed):
    """The point returned, and whether that was called a success: NaN if there is no verdict."""
    if solver == "Py-BOBYQA":
        import pybobyqa

        np.random.seed(seed)  # noqa: NPY002, as it draws from this
        found = pybobyqa.solve(fun, x0, maxfun=calls, objfun_has_noise=True)
        return found.x, found.flag == found.EXIT_SUCCESS
    if solver.startswith("pycma"):
        import cma

        options = {"maxfevals": calls, "seed": seed + 1, "verbose": -9}
        options["CMA_stds"] = np.where(x0 == 0, 1, abs(x0))
        handler = cma.NoiseHandler(len(x0)) if solver == "pycma-noise" else None
        _, strategy = cma.fmin2(fun, x0, 0.3, options, noise_handler=handler)
        return strategy.result.xfavorite, np.nan
    method = getattr(minimize_ext, solver) if solver in OURS else solver
    result = scipy.optimize.minimize(fun, x0, method=method, options={"maxfev": calls})
    return result.x, result.success


def noisy_run(solver, name, noise, calls, seed):
    """The share of the gap that is left, or NaN if a peer raised; and the success."""
    problem, rng = PROBLEMS[name], np.random.default_rng([seed, *name.encode()])
    gap = problem(problem.x0) - problem.least

    def fun(x):
        return NOISES[noise](problem(x), gap, rng.normal())

    try:
        x, success = solve(solver, fun, problem.x0.copy(), calls * len(problem.x0), seed)
    except (ArithmeticError, ValueError) as error:
        if solver in OURS:
            raise
        print(f"    {solver} raised on {name}, seed {seed}: {error!r}", flush=True)
        return np.nan, False
    return (problem(x) - problem.least) / gap, success


def overheads():
    """Processor time for each call, less that of the function, on smooth problems and on noisy."""
    ball = {"type": "ineq", "fun": lambda x: len(x) / 2 - x.dot(x)}
    for n, kind, given in [
        (2, "", {}),
        (10, "", {}),
        (10, ", bounds", {"bounds": [(-2, 0.8)] * 10}),
        (10, ", a constraint", {"constraints": ball}),
        (25, "", {}),
        (2, ", noise", {}),
        (10, ", noise", {}),
    ]:
        rng, level = np.random.default_rng(0), 1.0 * (kind == ", noise")

        def fun(x, rng=rng, level=level):
            rise, way = x[1:] - x[:-1] ** 2, 1 - x[:-1]
            return 100 * rise.dot(rise) + way.dot(way) + (level and level * rng.normal())

        def calls(method, n=n, given=given, fun=fun):
            x0, options = np.linspace(-1.2, 0.5, n), {"maxfev": 600}
            return scipy.optimize.minimize(fun, x0, method=method, options=options, **given).nfev

        def bare(n=n, fun=fun):
            return len([fun(x) for x in np.ones((600, n))])

        solves = partial(calls, minimize_ext.cobyqa), partial(calls, "COBYQA")
        times = np.array(side_by_side(processor_time_per_call, *solves))
        report(f"cobyqa, n = {n}{kind}", times - processor_time_per_call(bare), 10, 20)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--solvers", nargs="+", default=OURS + PEERS, choices=OURS + PEERS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--calls", type=int, default=100)
    parser.add_argument("--overhead", action="store_true", help="time `cobyqa` beside COBYQA")
    parser.add_argument("-v", "--verbose", action="store_true", help="list the runs not solved")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.overhead:
        overheads()
        return
    for noise in NOISES:
        print(f"{noise:16} solved  successes  false successes  raised")
        for solver in options.solvers:
            ends = [
                [noisy_run(solver, name, noise, options.calls, seed) for seed in options.seeds]
                for name in PROBLEMS
            ]
            left, success = np.moveaxis(ends, 2, 0)
            verdicts = f"{success.mean():10.0%} {(success * (left > 1e-2)).mean():16.1%}"
            if np.isnan(success).any():
                verdicts = f"{'no verdict':>27}"
            solved, raised = (left < 1e-4).mean(), np.isnan(left).sum()
            print(f"  {solver:14} {solved:6.0%} {verdicts} {raised:7}", flush=True)
            for name, row in zip(PROBLEMS, ends, strict=True):
                if options.verbose and not all(share < 1e-4 for share, _ in row):
                    print(
                        f"    {name:22}", *(f"{share:.0e}{' +'[int(ok == 1)]}" for share, ok in row)
                    )


if __name__ == "__main__":
    main()
