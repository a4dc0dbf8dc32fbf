"""Race the methods on the test problems, and draw their paths and their convergence.

Writes race_NAME.png for each problem.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import minimize_ext
from minimize_ext import plot, problems

METHODS = ("newton", "bfgs", "nelder_mead", "momentum", "adam")
# Each problem, with its start and the region to draw.
PROBLEMS = {
    "Ellipse": (problems.ellipse, (-4, 1), [(-4.5, 1.5), (-1.2, 1.2)]),
    "Rosenbrock": (problems.rosenbrock, (-1.2, 1), [(-1.6, 1.5), (-0.5, 1.6)]),
    "Saddle": (problems.saddle, (1.5, 1e-3), [(-0.7, 1.7), (-1.4, 1.7)]),
    "Rastrigin": (problems.rastrigin, (2.6, -1.4), None),
}


def race(problem, x0):
    """Each method's result, with default settings."""
    results = {}
    for name in METHODS:
        method = getattr(minimize_ext, name)
        results[name] = minimize_ext.minimize(
            problem,
            x0,
            method=method,
            jac=None if name == "nelder_mead" else problem.jac,
            hess=problem.hess if name == "newton" else None,
            options={"history": True, "return_all": True},
        )
    return results


def main():
    failed = False
    for title, (problem, x0, region) in PROBLEMS.items():
        results = race(problem, x0)
        figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
        plot.trajectory(problem, results, left, bounds=region).get_legend().remove()
        plot.convergence(results, right, x="nfev", f_min=0.0)
        left.set_title(f"{title}: paths")
        right.set_title(f"{title}: convergence, with default settings")
        figure.savefig(f"race_{title.lower()}.png", dpi=100)
        plt.close(figure)

        print(title)
        for name, result in results.items():
            print(f"  {name:<12} f = {result.fun:<9.2g} after {result.nfev:>5} calls")
            # On Rastrigin's function a local method ends in whichever minimum it comes to.
            at_minimum = np.linalg.eigvalsh(problem.hess(result.x))[0] > 0
            failed |= not (
                result.success and at_minimum and abs(problem.jac(result.x)).max() < 0.01
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
