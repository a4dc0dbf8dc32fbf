"""Calls to solve CUTEst problems, against the SciPy namesake.

    python -m benchmarks.cutest lbfgsb bounded

A problem counts as solved once a feasible point has closed all but 1e-6 of the gap between the
start and the best value that either solver found. Calls are those of `fun` and `hess`. A false
success is a run that reports success and has not solved the problem.

The problems are those of Gratton and Toint's S2MPJ, loaded through OptiProfiler and expanded by
`straight_line`. The sets are in cutest_problems.json. The methods were tuned on `unconstrained`,
`bounded` and `constrained`, the *tuning set*. `cobyqa` was never tuned on those named `unseen_`.
"""

import argparse
import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy
from optiprofiler.problem_libs.s2mpj import s2mpj_load

import minimize_ext

from . import straight_line
from .harness import geometric_mean

HERE = Path(__file__).parent
FEASIBLE = 1e-6
SETS = json.loads((HERE / "cutest_problems.json").read_text())


class OutOfCalls(Exception):
    """Ends a run that has used the benchmark's budget, which is the same for both solvers."""


@dataclass
class Trace:
    values: list
    """(calls so far, f) at each feasible point evaluated."""
    start: float
    calls: int
    fun: float
    success: bool
    message: str

    def calls_to_reach(self, level):
        return next((calls for calls, f in self.values if f <= level), None)

    def lowest(self):
        return min((f for _, f in self.values), default=np.inf)


def constraints_of(problem):
    forms = []
    if problem.m_linear_ub:
        forms.append(("ineq", lambda x: problem.bub - problem.aub @ x, lambda x: -problem.aub))
    if problem.m_linear_eq:
        forms.append(("eq", lambda x: problem.aeq @ x - problem.beq, lambda x: problem.aeq))
    if problem.m_nonlinear_ub:
        forms.append(("ineq", lambda x: -problem.cub(x), lambda x: -problem.jcub(x)))
    if problem.m_nonlinear_eq:
        forms.append(("eq", problem.ceq, problem.jceq))
    return [{"type": kind, "fun": fun, "jac": jac} for kind, fun, jac in forms]


def run(problem, x0, method, spec, budget):
    values, calls = [], 0
    constraints = constraints_of(problem)

    def counted(function):
        def call(x):
            nonlocal calls
            if calls >= budget:
                raise OutOfCalls
            calls += 1
            return function(x)

        return call

    def fun(x):
        f = problem.fun(x)
        if np.isfinite(f) and (problem.ptype == "u" or problem.maxcv(x) <= FEASIBLE):
            values.append((calls, f))
        return f

    given = {"jac": problem.grad} if spec.gradient else {}
    if spec.hessian != "none":
        given["hess"] = counted(problem.hess)
    if np.isfinite([problem.xl, problem.xu]).any():
        given["bounds"] = list(zip(problem.xl, problem.xu, strict=True))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            result = scipy.optimize.minimize(
                counted(fun), x0, method=method, constraints=constraints, **given
            )
            outcome = result.fun, result.success, str(result.message)
        except (OutOfCalls, ArithmeticError, ValueError, RuntimeError) as error:
            outcome = np.nan, False, repr(error)
            if not isinstance(error, OutOfCalls):
                print(f"{getattr(method, '__name__', method)} raised on {problem.name}: {error!r}")
    return Trace(values, problem.fun(x0), calls, *outcome)


def start_of(problem, seed):
    """The problem's own start, or for another seed one near it."""
    x0 = problem.x0
    if seed:
        noise = np.random.default_rng(seed).normal(size=(2, problem.n))
        x0 = x0 * (1 + 0.2 * noise[0]) + 0.05 * noise[1] * (x0 == 0)
    return np.clip(x0, problem.xl, problem.xu)


def compare(
    method, names, seed=0, budget=3000, most_variables=np.inf, verbose=False, real_loader=False
):
    """Print the comparison, and return each problem's calls to solve it: ours and SciPy's."""
    solved, wrong, to_solve, to_return, errors, rows = [0, 0], ([], []), [], [], [], []
    for name in names:
        problem = s2mpj_load(name) if real_loader else straight_line.load(name)
        if problem.n > most_variables:
            continue
        ours, _ = traces = [
            run(problem, start_of(problem, seed), solver, method.spec, budget)
            for solver in (method, method.spec.scipy_name)
        ]
        best = min(trace.lowest() for trace in traces)
        gap = abs(ours.start - best) or 1.0
        calls = [trace.calls_to_reach(best + 1e-6 * gap) for trace in traces]
        rows.append(calls)
        for k, trace in enumerate(traces):
            solved[k] += calls[k] is not None
            if trace.success and calls[k] is None:
                wrong[k].append(name)
        if all(calls):
            to_solve.append(calls[0] / calls[1])
            to_return.append(ours.calls / traces[1].calls)
            errors.append([max((trace.lowest() - best) / gap, 1e-16) for trace in traces])
        if verbose:
            columns = (
                f"{c!s:>5} {t.calls:5} {t.lowest():14.7e} {t.success:d}"
                for c, t in zip(calls, traces, strict=True)
            )
            note = "" if ours.success else ours.message[:45]
            print(f"{name:12} {problem.n:4} | {' | '.join(columns)} {note}", flush=True)
    accuracy = [geometric_mean(column) for column in np.transpose(errors)]
    print(
        f"{method.spec.name}, ours and SciPy's: solved {solved[0]} and {solved[1]} of {len(rows)}; "
        f"false successes {len(wrong[0])} and {len(wrong[1])}; share of the gap left "
        f"{accuracy[0]:.0e} and {accuracy[1]:.0e}. Ours over SciPy's: calls to solve "
        f"{geometric_mean(to_solve):.2f}, calls to return {geometric_mean(to_return):.2f}"
        + (f". Our false successes: {', '.join(wrong[0])}" if wrong[0] else ""),
        flush=True,
    )
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("method")
    parser.add_argument(
        "problems",
        nargs="+",
        help=f"sets ({', '.join(SETS)}), each of which gets a line, or problems' names",
    )
    parser.add_argument("--seed", type=int, default=0, help="0 for the standard starts")
    parser.add_argument("--budget", type=int, default=3000, help="most calls for each run")
    parser.add_argument("--most-variables", type=int, default=10**9)
    parser.add_argument("--real-loader", action="store_true", help="S2MPJ's own, slow evaluation")
    parser.add_argument("-v", "--verbose", action="store_true")
    options = vars(parser.parse_args())
    method, entries = getattr(minimize_ext, options.pop("method")), options.pop("problems")
    groups = [SETS[entry] for entry in entries if entry in SETS]
    for names in filter(None, [*groups, [entry for entry in entries if entry not in SETS]]):
        compare(method, names, **options)


if __name__ == "__main__":
    main()
