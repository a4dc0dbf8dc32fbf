"""Coloured differences on the large problems, against CasADi's exact derivatives.

    python -m benchmarks.sparse_differences [NAME ...] [--size N]

Each problem is differentiated at five points on the line from its start to IPOPT's solution. An
error is the largest of any entry, as a share of the largest exact entry.
"""

import argparse
import time

import numpy as np
from scipy.optimize import NonlinearConstraint

from minimize_ext._parts.arrays import NumPySpace
from minimize_ext._parts.box import Box
from minimize_ext._parts.measure.colouring import as_pattern
from minimize_ext._parts.measure.differences import DifferenceOptions
from minimize_ext._parts.measure.sparse_differences import SparseRowDifferences
from minimize_ext._parts.measure.sparse_hessian import SparseHessian

from .casadi_problem import ipopt
from .large_problems import PROBLEMS, SIZES

EPS = np.finfo(float).eps


class Counted:
    """Counts the calls of functions, and the time inside them."""

    def __init__(self):
        self.calls, self.seconds = [], 0.0

    def wrap(self, function):
        """For one derivative."""
        self.calls.append(0)

        def counted(x):
            self.calls[-1] += 1
            began, values = time.process_time(), function(x)
            self.seconds += time.process_time() - began
            return values

        return counted


def error(found, exact):
    return abs(found - exact).max() / abs(exact).max()


def jacobians(rows, points, box, counted):
    pattern, host = as_pattern(rows.jac(points[0])), NumPySpace(points[0])
    differences = SparseRowDifferences(host, box, DifferenceOptions(), pattern)
    free = np.flatnonzero(box.lower < box.upper)
    for x in points:
        found = differences.sparse_jacobian(counted.wrap(rows.fun), x, rows.fun(x), EPS)
        yield error(found[:, free], rows.jac(x)[:, free])


def hessians(problem, rows, points, box, counted):
    differences, rng = SparseHessian(NumPySpace(points[0]), box), np.random.default_rng(0)
    free = np.flatnonzero(differences.free)
    for x in points:
        gradient, exact, jacobian, terms = problem.jac, problem.hess(x), None, None
        if rows is not None:
            jacobian, v = rows.jac(x), rng.normal(size=len(rows.lb))
            exact, terms = exact + rows.hess(x, v), abs(gradient(x)) + abs(v) @ abs(jacobian)

            def gradient(x, v=v):
                return problem.jac(x) + v @ rows.jac(x)

        found = differences.at(counted.wrap(gradient), x, gradient(x), EPS, jacobian, terms)
        yield np.nan if found is None else error(found[free][:, free], exact[free][:, free])


def show(name, errors, counted):
    began, worst = time.process_time(), np.max(list(errors))
    outcome = "dense" if np.isnan(worst) else f"error {worst:.0e}"
    own = time.process_time() - began - counted.seconds
    print(f"    {name:<9}calls {counted.calls}, {outcome}, {own:.2f} s besides", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--size", type=int, help="by default, the least of each problem")
    arguments = parser.parse_args()
    np.seterr(all="ignore")  # as in a run
    for build in map(PROBLEMS.get, arguments.names):
        problem = build(arguments.size or SIZES[build][0])
        box = Box(problem.bounds.lb, problem.bounds.ub)
        points = np.clip(np.linspace(problem.x0, ipopt(problem).x, 5), *box)
        rows = first if isinstance(first := problem.constraints[0], NonlinearConstraint) else None
        print(f"{problem.name}, n = {len(problem.x0)}")
        if rows is not None:
            show("Jacobian", jacobians(rows, points, box, counted := Counted()), counted)
        show("Hessian", hessians(problem, rows, points, box, counted := Counted()), counted)


if __name__ == "__main__":
    main()
