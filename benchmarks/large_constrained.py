"""`trust_constr` beside IPOPT and SciPy's trust-constr, on the same derivatives.

    python -m benchmarks.large_constrained ipopt [NAME ...] [--sizes N ...]
    python -m benchmarks.large_constrained scipy [NAME ...] [--sizes N ...] [--limit SECONDS]
    python -m benchmarks.large_constrained portfolio
    python -m benchmarks.large_constrained growth

Times are processor times. Those of runs with Hessians leave out the problem's own functions.
Those of runs without include them, as differences are paid for in calls.
"""

import argparse
import time
import tracemalloc
import warnings
from typing import NamedTuple

import numpy as np
from scipy.optimize import NonlinearConstraint, OptimizeResult, minimize
from scipy.sparse import csc_matrix, eye, triu, vstack

from minimize_ext import slsqp, trust_constr

from .casadi_problem import ipopt
from .harness import geometric_mean
from .large_problems import PROBLEMS, SIZES, oscillator, portfolio

# A run has the optimum if it is this feasible, and f is no more than this share above the peer's.
FEASIBLE, SAME = 1e-6, 1e-5


class Run(NamedTuple):
    result: OptimizeResult
    seconds: float
    solver_seconds: float

    def reaches(self, f):
        return self.result.maxcv <= FEASIBLE and self.result.fun <= f + SAME * abs(f)


def solve(problem, method, hessians=True, limit=np.inf):
    """A default solve, which is stopped once it has taken `limit` seconds."""
    inside = 0.0

    def timed(function):
        def call(*arguments):
            nonlocal inside
            inside -= time.process_time()
            value = function(*arguments)
            inside += time.process_time()
            return value

        return call

    def wrapped(rows):
        if not isinstance(rows, NonlinearConstraint):
            return rows
        hess = timed(rows.hess) if hessians else None
        return NonlinearConstraint(timed(rows.fun), rows.lb, rows.ub, timed(rows.jac), hess)

    def watch(intermediate_result):
        if time.process_time() > began + limit:
            raise StopIteration

    began = time.process_time()
    result = minimize(
        timed(problem.fun),
        problem.x0,
        method=method,
        jac=timed(problem.jac),
        hess=timed(problem.hess) if hessians else None,
        bounds=problem.bounds,
        constraints=[*map(wrapped, problem.constraints)],
        callback=watch if limit < np.inf else None,
    )
    seconds = time.process_time() - began
    result.setdefault("maxcv", result.get("constr_violation"))
    return Run(result, seconds, seconds - inside)


def quickest(measure, *arguments):
    """The best of three runs, unless the first takes a second."""
    runs = [measure(*arguments)]
    runs += [measure(*arguments) for _ in range(2 * (runs[0].seconds < 1))]
    return min(runs, key=lambda run: run.seconds)


def cases(names, sizes):
    solve(oscillator(3000), trust_constr, hessians=False)  # imports are not timed
    for build in map(PROBLEMS.get, names):
        for size in sizes or SIZES[build]:
            yield build(size)


def against_ipopt(names, sizes, limit):
    ratios = {True: [], False: []}
    for problem in cases(names, sizes):
        peer = quickest(ipopt, problem)
        line = (
            f"{problem.name:<11}{len(peer.x):>6}  IPOPT {peer.nit:3} {peer.solver_seconds:6.2f} s"
        )
        for hessians, found in ratios.items():
            run = quickest(solve, problem, trust_constr, hessians, limit)
            own, other = (r.solver_seconds if hessians else r.seconds for r in (run, peer))
            solved = run.result.success and run.reaches(peer.fun)
            found += [other / own] * solved
            line += f" | {run.result.nit:3} {own:6.2f} s {other / own:5.2f}x"
            line += f" {run.result.fun / peer.fun - 1:+.0e}{'' if solved else ' NOT SOLVED'}"
        print(line, flush=True)
    for label, found in zip(("With", "Without"), ratios.values(), strict=True):
        print(
            f"{label} Hessians: {len(found)} solved, {geometric_mean(found):.2f}x IPOPT, median "
            f"{np.median(found):.2f}x, at worst {min(found):.2f}x"
        )


def against_scipy(names, sizes, limit):
    """Where SciPy stops short of the optimum, or is stopped, the ratio is a lower bound."""
    ratios = []
    for problem in cases(names, sizes):
        own = quickest(solve, problem, trust_constr)
        peer = quickest(solve, problem, "trust-constr", True, limit)
        ratios.append(peer.solver_seconds / own.solver_seconds)
        excess = (peer.result.fun - own.result.fun) / abs(own.result.fun)
        print(
            f"{problem.name:<11}{len(problem.x0):>6} {own.solver_seconds:6.2f} s, SciPy "
            f"{peer.solver_seconds:6.2f} s: {ratios[-1]:6.1f}x. SciPy's status {peer.result.status}"
            f", violation {peer.result.maxcv:.0e}, f higher by {excess:.0e}",
            flush=True,
        )
    print(f"At least {geometric_mean(ratios):.1f}x SciPy, at worst {min(ratios):.1f}x")


def by_osqp(problem, **settings):
    import osqp

    (rows,), box, zeros = problem.constraints, problem.bounds, np.zeros(len(problem.x0))
    began, solver = time.process_time(), osqp.OSQP()
    matrices = triu(problem.hess(zeros)), vstack([rows.A, eye(len(zeros))])
    hessian, matrix = map(csc_matrix, matrices)
    limits = np.append(rows.lb, box.lb), np.append(rows.ub, box.ub)
    solver.setup(hessian, problem.jac(zeros), matrix, *limits, verbose=False, **settings)
    return solver.solve().info.obj_val, time.process_time() - began


def on_the_portfolio(limit):
    problem = portfolio(2000)
    own = solve(problem, trust_constr)
    print(f"trust_constr {own.seconds:.2f} s, f = {own.result.fun:.10g}")
    peers = {f"OSQP to {eps}": by_osqp(problem, eps_abs=eps, eps_rel=eps) for eps in (1e-3, 1e-8)}
    dense = solve(problem, slsqp, hessians=False, limit=limit)
    peers[f"slsqp, status {dense.result.status}"] = dense.result.fun, dense.seconds
    for label, (f, seconds) in peers.items():
        print(f"{label} {seconds:.2f} s, f = {f:.10g}: {seconds / own.seconds:.1f}x ours")


def growth(sizes):
    """The memory is that of Python's and NumPy's allocations, so it leaves out QDLDL's factor."""
    for problem in cases(["oscillator"], sizes or (20_000, 200_000)):
        for hessians in (True, False):
            run = solve(problem, trust_constr, hessians)
            tracemalloc.start()
            solve(problem, trust_constr, hessians)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(
                f"n = {len(problem.x0)}, Hessians {hessians}: success {run.result.success}, "
                f"{run.result.nit} iterations, {run.solver_seconds:.2f} s, {peak / 1e6:.0f} MB"
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=["ipopt", "scipy", "portfolio", "growth"])
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--sizes", nargs="+", type=int)
    parser.add_argument("--limit", type=float, default=np.inf, help="seconds for one run")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    if given.case == "portfolio":
        on_the_portfolio(given.limit)
    elif given.case == "growth":
        growth(given.sizes)
    else:
        compare = against_ipopt if given.case == "ipopt" else against_scipy
        compare(given.names, given.sizes, given.limit)


if __name__ == "__main__":
    main()
