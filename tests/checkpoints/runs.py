"""The runs that are stored here. They use the public API alone, so any release can write them."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from cases import BOWL, METHODS, linear_case
from scipy.optimize import SR1, LinearConstraint
from scipy.sparse.linalg import aslinearoperator

import minimize_ext

SAVED_AT = 3
BOX = [(-5, 5)] * 3
BALL = {"type": "ineq", "fun": lambda x: 50 - x @ x}
# It holds at the minimum and not at the start.
PLANE = LinearConstraint(np.ones((1, 3)), 1.5, 1.5)
# Beyond the size up to which `lbfgsb` keeps a full matrix.
WIDE = linear_case(np.diag(np.linspace(1, 4, 65)), np.linspace(1, 2, 65), np.zeros(65))
ROWS = np.sin(np.arange(60.0) ** 2).reshape(20, 3)


def batch_loss(x, rows):
    r = rows @ (x - BOWL.solution)
    return r @ r / len(r), 2 * r @ rows / len(r)


def _stop(intermediate_result):
    if intermediate_result.nit >= SAVED_AT:
        raise StopIteration


@dataclass(frozen=True)
class StoredRun:
    """By default `BOWL` without derivatives, stopped after `SAVED_AT` iterations."""

    method: str
    arguments: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    limit: dict | None = None
    """The options that end the stored run instead. With none, it goes on to its end."""
    x0: tuple = BOWL.x0
    solution: tuple = BOWL.solution
    dtype: str = "float64"
    fun: Callable | None = None

    def solve(self, callback=None, **options):
        method = getattr(minimize_ext, self.method)
        fun = self.fun or (BOWL.residuals if method.spec.residuals else BOWL.fun)
        arguments = self.arguments | {"callback": callback, "options": self.options | options}
        return minimize_ext.minimize(fun, np.array(self.x0, self.dtype), method=method, **arguments)

    def begin(self, **options):
        callback = _stop if self.limit is None else None
        return self.solve(callback, history=True, **(self.limit or {}), **options)


def _usual(method):
    """With bounds and constraints where the method takes them."""
    arguments = {"bounds": BOX} if method.spec.bounds else {}
    arguments |= {"constraints": BALL} if method.spec.constraints else {}
    return StoredRun(method.__name__, arguments)


def _on_batches(method, limit=None, **options):
    options |= {"data": (ROWS,), "batch_size": 4, "rng": 1}
    return StoredRun(method, {"jac": True}, options, limit, fun=batch_loss)


_JAC = {"jac": BOWL.jac}
_OPERATOR = {"jac": lambda x: aslinearoperator(BOWL.jacobian(x))}
RUNS = {method.__name__: _usual(method) for method in METHODS} | {
    "adam-batches": _on_batches("adam"),
    "adam-rate": StoredRun("adam", _JAC, {"learning_rate": 0.05, "amsgrad": True}),
    "adam-unstarted": _on_batches("adam", {"maxfev": 0}),
    "bfgs-finished": StoredRun("bfgs", limit={}),
    "bfgs-float32": StoredRun("bfgs", _JAC, {"return_all": True}, dtype="float32"),
    "bfgs-unstarted": StoredRun("bfgs", limit={"maxfev": 2}),
    "cobyla-no-simplex": StoredRun("cobyla", limit={"maxfev": 2}),
    "cobyla-plane": StoredRun("cobyla", {"constraints": PLANE}),
    "gauss_newton-operator": StoredRun("gauss_newton", _OPERATOR),
    "gradient_descent-search": StoredRun("gradient_descent", _JAC, {"line_search": "wolfe"}),
    "lbfgsb-fresh": StoredRun("lbfgsb", _JAC, limit={"maxfev": 1}),
    "lbfgsb-maxcor": StoredRun("lbfgsb", _JAC, {"maxcor": 2}),
    "lbfgsb-wide": StoredRun(
        "lbfgsb", {"jac": WIDE.jac}, x0=WIDE.x0, solution=WIDE.solution, fun=WIDE.fun
    ),
    "momentum-batches-rate": _on_batches("momentum", learning_rate=0.05, epochs=200),
    "nelder_mead-finished": StoredRun("nelder_mead", limit={}),
    "nelder_mead-no-simplex": StoredRun("nelder_mead", limit={"maxfev": 2}),
    "newton-hess": StoredRun("newton", _JAC | {"hess": BOWL.hess}),
    "sgd-noise": StoredRun("sgd", _JAC, {"noise": 0.1, "rng": 1}),
    "slsqp-finished": StoredRun("slsqp", _JAC | {"constraints": PLANE}, limit={}),
    "slsqp-unconstrained": StoredRun("slsqp", _JAC),
    "trust_ncg-sr1": StoredRun("trust_ncg", _JAC | {"hess": SR1()}),
}
PICKLED = ("adam-batches", "bfgs", "lbfgsb", "lbfgsb-maxcor", "lbfgsb-wide", "nelder_mead", "slsqp")
"""The runs whose results are stored too."""


def write(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, run in RUNS.items():
        result = run.begin(checkpoint=folder / f"{name}.npz")
        if name in PICKLED:
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(result, protocol=4))
