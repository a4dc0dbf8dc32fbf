"""`cmaes` on functions with many minima, beside pycma and SciPy's `dual_annealing`.

    python -m benchmarks.global_search [bbob] [rastrigin] [overhead] [--instances 11 12 13]

On COCO's BBOB suite, a run scores the share of 51 targets, from 100 down to 1e-8 above the least
value, that the point it returns has reached. `cmaes` was tuned on instances 1 to 10.
"""

import argparse
import warnings
from contextlib import suppress

import numpy as np
import scipy.optimize

from minimize_ext import cmaes
from minimize_ext.problems import ellipse, rastrigin

from .harness import processor_time_per_call, report

MULTIMODAL = 3, 4, *range(15, 25)
UNIMODAL = 7, 8, 10, 13
TARGETS = np.logspace(2, -8, 51)
N, BUDGET = 10, 50_000


class Spent(Exception):
    """pycma looks at its limit only between generations."""


def ours(fun, x0, seed):
    options = {"maxfev": BUDGET, "rng": seed}
    return scipy.optimize.minimize(fun, x0, method=cmaes, bounds=[(-5, 5)] * N, options=options).x


def pycma(fun, x0, seed, bipop=False):
    """As its authors run it on this suite: each restart from a new point, with sigma0 = 2."""
    import cma

    rng, seen = np.random.default_rng(seed), []

    def limited(x):
        if len(seen) == BUDGET:
            raise Spent
        seen.append((fun(x), x.copy()))
        return seen[-1][0]

    def start():
        return rng.uniform(-4, 4, N) if seen else x0

    options = {"bounds": [-5, 5], "seed": seed, "verbose": -9}
    with suppress(Spent):
        cma.fmin2(limited, start, 2.0, options, restarts=20, bipop=bipop)
    return min(seen, key=lambda pair: pair[0])[1]


def annealing(fun, x0, seed):
    box = [(-5, 5)] * N
    return scipy.optimize.dual_annealing(fun, box, maxfun=BUDGET, rng=seed, x0=x0).x


SOLVERS = {
    "cmaes": ours,
    "IPOP": pycma,
    "BIPOP": lambda *given: pycma(*given, bipop=True),
    "annealing": annealing,
}


def bbob_gap(solver, function, instance):
    import cocoex

    problem, seed = cocoex.BareProblem("bbob", function, N, instance), 100 * instance + function
    x0 = np.random.default_rng([seed, 1]).uniform(-4, 4, N)
    return problem(SOLVERS[solver](problem, x0, seed)) - problem.best_value()


def bbob(solvers, instances, functions):
    print(f"{'BBOB function':14}", *(f"{name:>10}" for name in solvers))
    rows = {}
    for function in functions:
        gaps = [[bbob_gap(name, function, instance) for instance in instances] for name in solvers]
        rows[function] = (np.array(gaps)[..., None] <= TARGETS).mean(axis=(1, 2))
        print(f"{function:<14}", *(f"{share:10.2f}" for share in rows[function]), flush=True)
    for label, group in ("multimodal", MULTIMODAL), ("all", functions):
        if chosen := [rows[function] for function in group if function in rows]:
            print(f"{label:14}", *(f"{share:10.3f}" for share in np.mean(chosen, axis=0)))


def shifted_rastrigin(solvers, seeds):
    for rotated in (False, True):
        found = dict.fromkeys(solvers, 0)
        for seed in seeds:
            rng = np.random.default_rng([seed, 2])
            shift, x0 = rng.uniform(-3, 3, N), rng.uniform(-4, 4, N)
            turn = np.linalg.qr(rng.normal(size=(N, N)))[0] if rotated else np.eye(N)

            def fun(x, shift=shift, turn=turn):
                return float(rastrigin(turn @ (x - shift)))

            for name in solvers:
                found[name] += fun(SOLVERS[name](fun, x0, seed)) < 1e-6
        counts = ", ".join(f"{name} {count}" for name, count in found.items())
        print(
            f"Rastrigin, shifted{' and rotated' * rotated}, of {len(seeds)}: {counts}", flush=True
        )


def overheads():
    """Processor time for each call, less the function's. A kink keeps `cmaes` to generations."""
    import cma

    for n, diagonal in (10, False), (200, False), (200, True):
        weights, x0, calls = ellipse.jac(np.ones(n)), np.linspace(1, 2, n), 300 * min(n, 30)

        def fun(x, weights=weights):
            return weights.dot(abs(x))

        def theirs(x0=x0, calls=calls, diagonal=diagonal):
            options = {"maxfevals": calls, "verbose": -9, "seed": 1, "CMA_diagonal": diagonal}
            return cma.fmin2(fun, x0, 1.0, options)[1].countevals

        def mine(x0=x0, calls=calls, diagonal=diagonal):
            return cmaes(fun, x0, sigma0=1.0, maxfev=calls, diagonal=diagonal).nfev

        def bare(x0=x0, calls=calls):
            return len([fun(x0) for _ in range(calls)])

        rounds = [
            [processor_time_per_call(solve) for solve in (mine, theirs, bare)] for _ in range(5)
        ]
        *times, inside = np.median(rounds, axis=0)
        case = f"cmaes, n = {n}, {'diagonal' if diagonal else 'full'} model"
        report(case, [seconds - inside for seconds in times], 2, 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", default=["bbob", "rastrigin", "overhead"])
    parser.add_argument("--solvers", nargs="+", default=list(SOLVERS), choices=SOLVERS)
    parser.add_argument("--instances", nargs="+", type=int, default=[11, 12, 13, 14, 15])
    parser.add_argument("--functions", nargs="+", type=int, default=sorted(MULTIMODAL + UNIMODAL))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if "bbob" in options.parts:
        bbob(options.solvers, options.instances, options.functions)
    if "rastrigin" in options.parts:
        shifted_rastrigin(options.solvers, options.instances)
    if "overhead" in options.parts:
        overheads()


if __name__ == "__main__":
    main()
