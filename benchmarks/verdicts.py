"""Is `success` true? Every method, alone and in a batch, against every pathology.

    python -m benchmarks.verdicts [--methods bfgs batch:bfgs] [--kinds valleys] [-v]

A method with a gradient gets each problem with and without `jac`. Each cell has the runs solved,
the false successes, the false failures (at the answer, with no success), and the geometric mean of
the calls. Where there is no minimum, a failure counts as solved.
"""

import argparse
import warnings
from collections import Counter

import numpy as np

import minimize_ext
from minimize_ext._front.batch import BATCH_SOLVERS
from minimize_ext._front.methods import METHODS

from .harness import geometric_mean
from .pathologies import KINDS, NO_MINIMUM

MOST_CALLS = 5000


def judge(problem, x, success):
    if problem.least == NO_MINIMUM:
        return "false success" if success else "solved"
    there = problem.exact(x) <= problem.least + problem.slack
    if success:
        return "solved" if there else "false success"
    return "false failure" if there else "failed"


def solve(label, problem, exact):
    """The end of one run: x, its success, its calls and its message."""
    method = getattr(minimize_ext, label.removeprefix("batch:"))
    squares = method.spec.residuals
    fun, jac = (problem.model, problem.residual_jac) if squares else (problem.fun, problem.jac)
    given = {"method": method, "jac": jac if exact else None, "bounds": problem.bounds}
    given["options"] = {"maxfev": MOST_CALLS}
    if label.startswith("batch:"):
        result = minimize_ext.minimize_batch(fun, problem.x0[None], **given)
        return result.x[0], result.success[0], result.nfev[0], result.message
    result = minimize_ext.minimize(fun, problem.x0, **given)
    return result.x, result.success, result.nfev, result.message


def cell(label, kind, seed, verbose):
    spec = getattr(minimize_ext, label.removeprefix("batch:")).spec
    tally, calls = Counter(), []
    for problem in kind(np.random.default_rng(seed)):
        if (spec.residuals and not problem.squares) or (problem.bounds and not spec.bounds):
            continue
        for exact in (True, False) if spec.gradient and not problem.spoil else (False,):
            x, success, nfev, message = solve(label, problem, exact)
            tally[verdict := judge(problem, x, success)] += 1
            calls.append(nfev)
            if verbose > (verdict == "solved"):
                gap = problem.exact(x) - problem.least
                run = f"{label}, {problem.name}{', jac' * exact}"
                print(f"  {run}: {verdict}, gap {gap:.1e}, {nfev} calls. {message[:50]}")
    return tally, calls


def show(tally, calls):
    if not calls:
        return f"{'':17}"
    wrong = f"{tally['false success']} {tally['false failure']}"
    return f"{tally['solved']:3}/{len(calls):<4}{wrong:4}{geometric_mean(calls):5.0f}"


def main():
    labels = [method.__name__ for method in METHODS] + [f"batch:{name}" for name in BATCH_SOLVERS]
    kinds = {kind.__name__: kind for kind in KINDS}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--methods", nargs="+", default=labels)
    parser.add_argument("--kinds", nargs="+", default=list(kinds), choices=kinds)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-v", action="count", default=0, help="list the runs not solved; -vv all")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"{'':22}", *(f"{name:^17}" for name in [*options.kinds, "all"]), sep="|")
    total = Counter()
    for label in options.methods:
        cells = [cell(label, kinds[name], options.seed, options.v) for name in options.kinds]
        row = sum((tally for tally, _ in cells), Counter()), [n for _, c in cells for n in c]
        total += row[0]
        print(f"{label:22}", *(show(*each) for each in [*cells, row]), sep="|", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in total.most_common()))


if __name__ == "__main__":
    main()
