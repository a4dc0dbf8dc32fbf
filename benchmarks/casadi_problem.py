"""A problem modelled in CasADi, as SciPy takes it and as IPOPT does."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import casadi as ca
import numpy as np
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array


@dataclass(frozen=True)
class LargeProblem:
    name: str
    x0: np.ndarray
    bounds: Bounds
    fun: Callable
    jac: Callable
    hess: Callable
    """Returns both triangles, as a CSR array unless the Hessian is dense."""
    constraints: list
    """At most one `NonlinearConstraint`, then at most one `LinearConstraint`."""
    nlp: dict
    """The expressions x, f and g for `nlpsol`. g holds the rows of `constraints`, in order."""
    hess_lag: ca.Function | None = None
    """The Lagrangian's Hessian for `nlpsol`, where CasADi would be slow to derive it."""


class IpoptRun(NamedTuple):
    success: bool
    x: np.ndarray
    fun: float
    nit: int
    seconds: float
    """Processor time of the solve, without building the solver and its derivatives."""
    solver_seconds: float
    """The same, less the time inside the problem's functions."""


def evaluator(inputs, output):
    """A function of NumPy vectors that returns the stored entries of `output`, in a new array."""
    function = ca.Function("f", inputs, [output])
    buffer, run = function.buffer()  # a plain call converts to and from DM, at many times the cost
    arguments, result = [np.zeros(symbol.numel()) for symbol in inputs], np.zeros(output.nnz())
    for k, argument in enumerate(arguments):
        buffer.set_arg(k, memoryview(argument))
    buffer.set_res(0, memoryview(result))

    def evaluate(*values, _alive=(function, buffer)):
        for argument, value in zip(arguments, values, strict=True):
            argument[:] = value
        run()
        return result.copy()

    return evaluate


def sparse_evaluator(inputs, matrix):
    """As `evaluator`, for a CSR array whose pattern is the same at every point."""
    columns = matrix.T  # CasADi stores by columns
    entries, pattern, shape = evaluator(inputs, columns), columns.sparsity(), matrix.shape
    indices, starts = np.array(pattern.row(), np.int32), np.array(pattern.colind(), np.int32)
    return lambda *values: csr_array((entries(*values), indices.copy(), starts.copy()), shape)


class Model:
    """Collects variables and constraints."""

    def __init__(self, name, symbols=ca.SX):
        self.name, self.symbols = name, symbols
        self.columns, self.nonlinear, self.linear = [], [], []

    def variables(self, count, start, lower=-np.inf, upper=np.inf, first=None, last=None):
        """A vector of variables. Its `first` and `last` may be fixed, by equal bounds."""
        start, lower, upper = (np.full(count, side, float) for side in (start, lower, upper))
        for index, value in ((0, first), (-1, last)):
            if value is not None:
                start[index] = lower[index] = upper[index] = value
        symbol = self.symbols.sym(f"x{len(self.columns)}", count)
        self.columns.append((symbol, start, lower, upper))
        return symbol

    def require(self, rows, lower=0.0, upper=0.0, linear=False):
        """Keep `rows` within limits. Those that are `linear` must have no constant term."""
        limits = (np.full(rows.numel(), side, float) for side in (lower, upper))
        (self.linear if linear else self.nonlinear).append((ca.densify(ca.vec(rows)), *limits))

    def minimize(self, f, constant_hessian=None):
        """The finished problem. A dense `constant_hessian` needs linear constraints."""
        x, x0, lower, upper = _joined(self.columns)
        value, gradient = evaluator([x], f), ca.densify(ca.gradient(f, x))
        g = ca.vertcat(*(rows for rows, _, _ in self.nonlinear + self.linear))
        hess_lag = None
        if constant_hessian is None:
            hess = sparse_evaluator([x], ca.hessian(f, x)[0])
        else:
            hess, hess_lag = (lambda x: constant_hessian), _scaled(constant_hessian, x, g)
        return LargeProblem(
            self.name,
            x0,
            Bounds(lower, upper),
            lambda x: float(value(x)[0]),
            evaluator([x], gradient),
            hess,
            list(self._constraints(x)),
            {"x": x, "f": f, "g": g},
            hess_lag,
        )

    def _constraints(self, x):
        if self.nonlinear:
            rows, lower, upper = _joined(self.nonlinear)
            v = self.symbols.sym("v", rows.numel())
            jac = sparse_evaluator([x], ca.jacobian(rows, x))
            hess = sparse_evaluator([x, v], ca.hessian(ca.dot(v, rows), x)[0])
            yield NonlinearConstraint(evaluator([x], rows), lower, upper, jac, hess)
        if self.linear:
            rows, lower, upper = _joined(self.linear)
            matrix = sparse_evaluator([x], ca.jacobian(rows, x))(0.0)
            yield LinearConstraint(matrix, lower, upper)


def _joined(blocks):
    expressions, *numbers = zip(*blocks, strict=True)
    return ca.vertcat(*expressions), *map(np.concatenate, numbers)


def _scaled(hessian, x, g):
    """The upper triangle of `hessian` times the objective's weight, as `nlpsol` calls it."""
    x, p, weight, v = (ca.MX.sym("s", size) for size in (x.numel(), 0, 1, g.numel()))
    return ca.Function("hess_lag", [x, p, weight, v], [weight * ca.triu(ca.DM(hessian))])


def ipopt(problem, **options):
    """Solve with IPOPT, silently, and with its defaults but for `options`."""
    settings = {"ipopt": {"print_level": 0, "sb": "yes", **options}, "print_time": False}
    if problem.hess_lag is not None:
        settings["hess_lag"] = problem.hess_lag
    solver = ca.nlpsol("solver", "ipopt", problem.nlp, settings | {"record_time": True})
    limits = {
        "x0": problem.x0,
        "lbx": problem.bounds.lb,
        "ubx": problem.bounds.ub,
        "lbg": np.concatenate([rows.lb for rows in problem.constraints]),
        "ubg": np.concatenate([rows.ub for rows in problem.constraints]),
    }
    solution = solver(**limits)
    stats = solver.stats()
    seconds = stats["t_proc_total"]
    inside = sum(spent for name, spent in stats.items() if name.startswith("t_proc_nlp_"))
    x, f = solution["x"].full().ravel(), float(solution["f"])
    return IpoptRun(stats["success"], x, f, stats["iter_count"], seconds, seconds - inside)
