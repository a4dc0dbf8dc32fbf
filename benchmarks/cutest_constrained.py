"""Constrained CUTEst problems solved by `trust_constr`, `slsqp` and IPOPT.

    python -m benchmarks.cutest_constrained constrained [--seeds 0 1 2] [-v]

The methods may well end at different local minima. So a run has *solved* its problem if it reports
success at a feasible point from which `slsqp` and SciPy's SLSQP gain less than 1e-6 of the scale of
f nearby. What they gain by violating the constraints is taken off, at their multipliers' price. A
success anywhere else is false, and so is a failure at such a point. A success from which neither
ends at a feasible point is *unchecked*, and does not count as solved. The *best* runs have come as
close to the lowest value that any method found.

Beside the tuning set, `wider` and `unseen` are alternate halves of S2MPJ's other constrained
problems that have up to 30 variables and 60 constraints, and that take at most seconds to load and
for the peers to solve. `trust_constr` was tuned on `wider` too. Of `unseen`, only SNAKE,
LUKVLI11, LUKVLI15 and KIWCRESC have had a say in the code.
"""

import argparse
import json
import warnings
from collections import Counter
from functools import partial

import casadi as ca
import numpy as np
import scipy.optimize
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint

from minimize_ext import slsqp, trust_constr

from . import cutest, straight_line
from .cutest import FEASIBLE, HERE, start_of
from .harness import geometric_mean

NEARBY, ACCURACY = 1e-2, 1e-6
SETS = {"constrained": cutest.SETS["constrained"]}
SETS |= json.loads((HERE / "cutest_constrained.json").read_text())


def inputs(problem, order):
    """SciPy's arguments, with derivatives up to this order."""
    constraints = []
    for count, fun, jac, hess, lower in (
        (problem.m_nonlinear_ub, problem.cub, problem.jcub, problem.hcub, -np.inf),
        (problem.m_nonlinear_eq, problem.ceq, problem.jceq, problem.hceq, 0.0),
    ):
        if count:
            weighted = partial(lambda hess, x, v: np.tensordot(v, hess(x), 1), hess)
            constraints.append(NonlinearConstraint(fun, lower, 0.0, *(jac, weighted)[:order]))
    if problem.m_linear_ub:
        constraints.append(LinearConstraint(problem.aub, -np.inf, problem.bub))
    if problem.m_linear_eq:
        constraints.append(LinearConstraint(problem.aeq, problem.beq, problem.beq))
    derivatives = dict([("jac", problem.grad), ("hess", problem.hess)][:order])
    bounds = Bounds(problem.xl, problem.xu)
    return {"fun": problem.fun, "bounds": bounds, "constraints": constraints, **derivatives}


def minimize(method, order, problem, x0, **changes):
    given = inputs(problem, order) | {"options": {"maxiter": 1000}} | changes
    return scipy.optimize.minimize(x0=x0, method=method, **given)


def by_scipy(method, order, problem, x0):
    result = minimize(method, order, problem, x0)
    return result.x, result.success, result.nfev, result.message


class Wrapped(ca.Callback):
    """A NumPy function as one of CasADi's."""

    def __init__(self, name, function, sizes, outputs):
        super().__init__()
        self.function, self.sizes, self.outputs = function, sizes, outputs
        self.construct(name, {})

    def get_n_in(self):
        return len(self.sizes)

    def get_n_out(self):
        return len(self.outputs)

    def get_sparsity_in(self, k):
        return ca.Sparsity.dense(self.sizes[k])

    def get_sparsity_out(self, k):
        return self.outputs[k]

    def eval(self, arguments):
        values = self.function(*(argument.full().ravel() for argument in arguments))
        return [ca.project(ca.DM(v), s) for v, s in zip(values, self.outputs, strict=True)]


def by_ipopt(problem, x0):
    """With the same first and second derivatives."""
    blocks, n, dense = inputs(problem, 2)["constraints"], problem.n, ca.Sparsity.dense

    def parts(x):
        return [np.atleast_1d(b.A @ x if hasattr(b, "A") else b.fun(x)) for b in blocks]

    sizes = [*map(len, parts(x0))]
    m = sum(sizes)

    def linearised(x, _):
        rows = [b.A if hasattr(b, "A") else b.jac(x) for b in blocks]
        return np.concatenate(parts(x)), np.vstack(rows)

    def hessian(x, _, weight, v):
        pairs = zip(blocks, np.split(v, np.cumsum(sizes)), strict=False)
        terms = [b.hess(x, own) for b, own in pairs if hasattr(b, "hess")]
        return [sum(terms, weight * problem.hess(x))]

    def values(x):
        return problem.fun(x), np.concatenate(parts(x))

    def sloped(x, _):
        return problem.fun(x), problem.grad(x)

    nlp, x = Wrapped("nlp", values, [n], [dense(1), dense(m)]), ca.MX.sym("x", n)
    settings = {
        "grad_f": Wrapped("grad_f", sloped, [n, 0], [dense(1), dense(n)]),
        "jac_g": Wrapped("jac_g", linearised, [n, 0], [dense(m), dense(m, n)]),
        "hess_lag": Wrapped("hess_lag", hessian, [n, 0, 1, m], [ca.Sparsity.upper(n)]),
        "ipopt": {"print_level": 0, "sb": "yes", "max_iter": 1000},
    }
    quiet = dict.fromkeys(("print_time", "calc_lam_p", "show_eval_warnings"), False)
    expressions = dict(zip("fg", nlp(x), strict=True), x=x)
    solver = ca.nlpsol("solver", "ipopt", expressions, settings | quiet | {"no_nlp_grad": True})
    lower, upper = (
        np.concatenate([np.broadcast_to(getattr(b, side), k) for b, k in zip(blocks, sizes)])  # noqa: B905
        for side in ("lb", "ub")
    )
    x = solver(x0=x0, lbx=problem.xl, ubx=problem.xu, lbg=lower, ubg=upper)["x"].full().ravel()
    stats = solver.stats()
    return x, stats["success"], stats["n_call_nlp_f"], stats["return_status"]


PEERS = {"IPOPT": by_ipopt, "slsqp": partial(by_scipy, slsqp, 1)}
PEERS["slsqp, differences"] = partial(by_scipy, slsqp, 0)
OURS = {
    f"trust_constr, {label}": partial(by_scipy, trust_constr, order)
    for order, label in ((2, "Hessians"), (1, "gradients"), (0, "differences"))
}


def is_feasible(problem, x):
    return problem.maxcv(x) <= FEASIBLE * max(abs(x).max(), 1.0)


def priced(problem, ends, granted):
    """f at the feasible `ends`, plus what a violation beyond the `granted` one is worth.

    A run that fails may have no multipliers, so it is charged at the other's if those are larger.
    """
    prices = [abs(end.get("multipliers", np.zeros(0))).sum() for end in ends]
    for end, own in zip(ends, prices, strict=True):
        if is_feasible(problem, end.x):
            excess = max(problem.maxcv(end.x) - granted, 0.0)
            yield problem.fun(end.x) + (own if end.success else max(prices)) * excess


def outcome(solve, problem, x0):
    """f where the run ended (inf unless feasible), the least f nearby, and what the run said.

    The least f nearby is inf if it is not known.
    """
    x, *said = solve(problem, x0)
    if not is_feasible(problem, x):
        return np.inf, -np.inf, *said
    reach = NEARBY * np.maximum(abs(x), 1.0)
    box = Bounds(np.maximum(x - reach, problem.xl), np.minimum(x + reach, problem.xu))
    ends = [minimize(method, 1, problem, x, bounds=box) for method in (slsqp, "SLSQP")]
    nearby = priced(problem, ends, problem.maxcv(x))
    return problem.fun(x), min(filter(np.isfinite, nearby), default=np.inf), *said


def verdict_on(success, f, nearby, slack):
    if nearby == np.inf:
        return "unchecked" if success else "failed"
    if f <= nearby + slack:
        return "solved" if success else "false failure"
    return "false success" if success else "failed"


def compare(names, seeds, verbose=False, ours=OURS):
    tallies, calls = ({label: kind() for label in PEERS | ours} for kind in (Counter, list))
    for name in names:
        problem = straight_line.load(name)
        for seed in seeds:
            x0 = start_of(problem, seed)
            runs = {label: outcome(solve, problem, x0) for label, solve in (PEERS | ours).items()}
            best = min(run[0] for run in runs.values())
            for label, (f, nearby, success, nfev, message) in runs.items():
                slack = ACCURACY * max(abs(f), min(abs(problem.fun(x0) - f), 1.0), 1e-6)
                verdict = verdict_on(success, f, nearby, slack)
                there = verdict in ("solved", "false failure")
                tallies[label].update([verdict] + ["best"] * int(there and f <= best + slack))
                calls[label].append(max(nfev, 1))
                if verbose and verdict != "solved" and label in ours:
                    peers = "".join(f"{runs[peer][2]:d}" for peer in PEERS)
                    figures = f"f {f:.8g}, nearby {nearby:.8g}, best {best:.8g}, {nfev} calls"
                    print(f"{name} {seed} {label}: {verdict}, {figures}, {peers} {message[:45]}")
    for label, tally in tallies.items():
        kinds = "best", "false success", "false failure", "unchecked"
        counts = ", ".join(f"{tally[kind]} {kind}" for kind in kinds)
        print(
            f"{label:26} {tally['solved']} of {len(calls[label])} solved, {counts}; "
            f"{geometric_mean(calls[label]):.1f} calls"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("problems", nargs="+", help=f"{', '.join(SETS)}, or problems' names")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("-v", "--verbose", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    names = [name for entry in options.problems for name in SETS.get(entry, [entry])]
    compare(names, options.seeds, options.verbose)


if __name__ == "__main__":
    main()
