"""`gauss_newton` against `scipy.optimize.least_squares`: accuracy, time and memory.

    python -m benchmarks.least_squares [FOLDER]

The folder holds the files of NIST's nonlinear regressions (see `nist.py`). Each is fitted from both
of its starts without a Jacobian, and counts as solved with four digits of every parameter.
Without a folder, only the fits with `jac_sparsity` are run.
"""

import argparse
import time
import warnings

import numpy as np
from scipy.optimize import least_squares, minimize
from scipy.sparse import coo_array, diags_array, eye_array, kron, vstack
from scipy.sparse.linalg import aslinearoperator

from minimize_ext import gauss_newton

from . import nist
from .harness import geometric_mean, peak_vectors, report, side_by_side, wall_time


def ours(fun, x0, jac=None, bounds=None, **options):
    return minimize(fun, x0, method=gauss_newton, jac=jac, bounds=bounds, options=options)


def tightened(tolerance, **options):
    tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), tolerance)
    return lambda fun, x0: least_squares(fun, x0, max_nfev=10_000, **tolerances, **options)


def regressions(folder):
    fits = [
        (problem, x0)
        for problem in (nist.load(folder, name) for name in nist.MODELS)
        for x0 in problem.starts
    ]

    def solve_all(solver):
        return [nist.digits(solver(p.residuals, x0).x, p.certified) >= 4 for p, x0 in fits]

    print(f"NIST, solved of {len(fits)}: ours {sum(solve_all(ours))} (target 53, aim 54), ", end="")
    print(f"least_squares by default {sum(solve_all(least_squares))}")
    peers = {
        "1e-12": tightened(1e-12),
        "1e-12, 3-point": tightened(1e-12, jac="3-point"),
        "1e-12, lm": tightened(1e-12, method="lm"),
    }
    for name, peer in peers.items():
        times = side_by_side(wall_time, lambda: solve_all(ours), lambda p=peer: solve_all(p))
        targets = {} if "lm" in name else {"at_least": 1, "aim": 2}
        report(f"NIST in all; peer at {name}, solving {sum(solve_all(peer))}", times, **targets)
    pairs = [
        side_by_side(
            wall_time,
            lambda p=p, x0=x0: ours(p.residuals, x0),
            lambda p=p, x0=x0: least_squares(p.residuals, x0),
            seconds=0,
        )
        for p, x0 in fits
    ]
    report("NIST, geometric mean; peer by default", [*map(geometric_mean, np.transpose(pairs))])


def compare(case, fun, x0, jac=None, box=None, **options):
    def mine():
        return ours(fun, x0, jac, box and [box], **options)

    def peer():
        return least_squares(fun, x0, jac or "2-point", box or (-np.inf, np.inf), **options)

    report(case, side_by_side(wall_time, mine, peer, seconds=0.5))
    print(f"    f: ours {mine().fun:.10g}, peer {peer().cost:.10g}")


def many_points(m=200_000):
    rng, t = np.random.default_rng(0), np.linspace(0, 10, m)
    y = 3 * np.exp(-0.7 * t) + 1 + 0.05 * rng.standard_t(2, m)

    def residuals(b):
        return b[0] * np.exp(-b[1] * t) + b[2] - y

    compare(f"A decay through {m} points", residuals, np.ones(3))
    compare("The same, with Huber's loss", residuals, np.ones(3), loss="huber", f_scale=0.05)


def many_variables(n=400):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(3 * n, n)) / n**0.5
    y = np.tanh(a @ rng.normal(size=n)) + 0.01 * rng.normal(size=3 * n)
    problem = lambda x: np.tanh(a @ x) - y, np.zeros(n), lambda x: a / np.cosh(a @ x)[:, None] ** 2
    compare(f"Dense, {n} variables", *problem)
    compare("The same, with bounds", *problem, box=(-1, 1))


def broyden(n, form):
    """Broyden's tridiagonal system, with a Jacobian in the given form."""

    def residuals(x):
        r = (3 - 2 * x) * x + 1
        r[1:] -= x[:-1]
        r[:-1] -= 2 * x[1:]
        return r

    def jacobian(x):
        return form(diags_array([-1.0, 3 - 4 * x, -2.0], offsets=[-1, 0, 1], shape=(n, n)))

    return residuals, np.full(n, -1.0), jacobian


def large():
    for name, form in (("Sparse", lambda matrix: matrix.tocsr()), ("Operator", aslinearoperator)):
        compare(f"{name}, 100,000 variables", *broyden(100_000, form))
        problem = broyden(1_000_000, form)
        vectors = peak_vectors(lambda problem=problem: ours(*problem), 1_000_000)
        print(f"{name}, 1,000,000 variables: {vectors:.0f} vectors at the peak, Jacobians included")


def denoising(side):
    """An image seen through a saturating sensor, with a penalty on its slopes."""
    rng, ticks = np.random.default_rng(0), np.linspace(0, 6, side)
    seen = np.tanh(np.outer(np.sin(ticks), np.cos(ticks))).ravel() + rng.normal(0, 0.1, side**2)
    steps, same = diags_array([-1.0, 1.0], offsets=[0, 1], shape=(side - 1, side)), eye_array(side)
    slopes = vstack([kron(steps, same, "csr"), kron(same, steps, "csr")])
    pattern = vstack([eye_array(side**2), slopes])
    return lambda x: np.r_[np.tanh(x) - seen, slopes @ x], np.zeros(side**2), pattern


def shared_rate(curves, points=10):
    """Many decays with one rate, which is a dense column."""
    rng, t = np.random.default_rng(0), np.linspace(0, 4, points)
    y = rng.uniform(1, 5, (curves, 1)) * np.exp(-0.7 * t) + rng.normal(0, 0.05, (curves, points))
    own = kron(eye_array(curves), np.ones((points, 1)), "csr")
    pattern = vstack([own.T, np.ones((1, y.size))]).T
    return lambda b: (b[:-1, None] * np.exp(-b[-1] * t) - y).ravel(), np.ones(curves + 1), pattern


def survey(places, links=6):
    """Positions from rough fixes, and from distances to places chosen at random."""
    rng, start = np.random.default_rng(0), np.arange(places).repeat(links)
    true, end = (
        rng.uniform(0, 100, (places, 2)),
        (start + rng.integers(1, places, start.size)) % places,
    )
    fixes = (true + rng.normal(0, 1, true.shape)).ravel()

    def distances(p):
        return np.hypot(*(p[start] - p[end]).T)

    measured, rows = distances(true) + rng.normal(0, 0.1, start.size), np.arange(start.size)
    ends = coo_array((np.ones(2 * rows.size), (np.r_[rows, rows], np.r_[start, end])))
    pattern = vstack([kron(ends, np.ones((1, 2)), "csr"), eye_array(2 * places)])
    return lambda x: np.r_[10 * (distances(x.reshape(-1, 2)) - measured), x - fixes], fixes, pattern


def with_total(n):
    """Shares that should add up to one, which is a dense row."""
    seen = np.random.default_rng(0).uniform(0.5, 2, n) / n
    pattern = vstack([eye_array(n), np.ones((1, n))])
    return lambda x: np.r_[np.log(x / seen), 100 * (x.sum() - 1)], np.full(n, 1 / n), pattern


def compare_patterned(case, fun, x0, pattern, box=None, **options):
    """Whole solves in processor time, with all calls of `fun` counted."""
    options["jac_sparsity"], outcomes = pattern, []

    def counted(x):
        calls.append(None)
        return fun(x)

    def mine():
        fit = ours(counted, x0, None, box and [box], **options)
        return fit.fun, fit.success

    def peer():
        fit = least_squares(counted, x0, bounds=box or (-np.inf, np.inf), **options)
        return fit.cost, fit.success

    for solve in (mine, mine, peer):  # the first solve starts Numba
        calls, began = [], time.process_time()
        outcomes.append((*solve(), len(calls), time.process_time() - began))
    print(f"{case}: peer's time over ours {outcomes[2][3] / outcomes[1][3]:.2f}")
    for name, (f, success, count, seconds) in zip(("ours", "peer"), outcomes[1:], strict=True):
        verdict = "" if success else ", failed"
        print(f"    {name}: f = {f:.10g}, {count} calls, {seconds:.2f} s{verdict}")


def patterned():
    fun, x0, jacobian = broyden(100_000, lambda matrix: matrix)
    compare_patterned("Broyden's system, 100,000 variables", fun, x0, jacobian(x0))
    image = denoising(150)
    compare_patterned("Denoising, 22,500 variables", *image)
    compare_patterned("The same, with bounds", *image, box=(-0.5, 0.5))
    compare_patterned("The same, with a robust loss", *image, loss="soft_l1", f_scale=0.1)
    compare_patterned("5,000 decays with one rate", *shared_rate(5_000))
    compare_patterned("A survey of 5,000 places", *survey(5_000))
    compare_patterned("2,000 shares and their total", *with_total(2_000), box=(1e-9, 1))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", help="where NIST's .dat files are")
    folder = parser.parse_args().folder
    warnings.simplefilter("ignore", RuntimeWarning)  # the models overflow at far trial points
    patterned()
    if folder is None:
        return
    regressions(folder)
    many_points()
    many_variables()
    large()


if __name__ == "__main__":
    main()
