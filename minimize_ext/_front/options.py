"""Sorts a call's options into those of the run, of the objective and of the solver."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from functools import cache
from math import inf
from sys import float_info
from typing import Any

import numpy as np
from scipy.optimize import OptimizeWarning

from .._parts import checks
from .._parts.measure.differences import SCHEMES
from .._solvers.solver import Solver, Spec
from .warn import warn


@dataclass(slots=True)
class RunOptions:
    """The options that every method takes."""

    maxiter: float | None = None
    maxfev: float | None = None
    maxtime: float | None = None
    disp: Any = False
    return_all: bool = False
    history: bool = False
    progress: bool = False
    resume: Any = None
    checkpoint: Any = None
    checkpoint_every: float | None = None
    xp: Any = None
    prints_iterations: bool = field(default=False, init=False)
    """No option of its own: `verbose` sets it."""


RUN_OPTIONS = {each.name: each.default for each in fields(RunOptions) if each.init}
DIFFERENCE_OPTIONS: dict[str, Any] = {
    "diff": None,
    "eps": None,
    "finite_diff_rel_step": None,
    "workers": None,
    "vectorized": False,
}


def _for_each_solver(lookup: Callable[[type[Solver]], dict[str, Any]]) -> Callable[..., Any]:
    return cache(lookup)  # typed anew, as mypy doubts that a class is hashable


@_for_each_solver
def solver_options(solver: type[Solver]) -> dict[str, Any]:
    """The method's own options with their defaults."""
    parameters = inspect.signature(getattr(solver, "options_type", solver)).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


@_for_each_solver
def all_options(solver: type[Solver]) -> dict[str, Any]:
    spec = solver.spec
    shared = RUN_OPTIONS | {spec.evaluations_option: None, "tol": None}
    if spec.scipy_name == "L-BFGS-B":  # SciPy has dropped it, but callers still send it
        shared["iprint"] = None
    if spec.populations:
        shared |= {name: DIFFERENCE_OPTIONS[name] for name in ("workers", "vectorized")}
    if spec.residuals:
        shared["jac_sparsity"] = None
    return solver_options(solver) | shared | (DIFFERENCE_OPTIONS if spec.gradient else {})


def sort_options(
    solver: type[Solver], given: dict[str, Any]
) -> tuple[RunOptions, dict[str, Any], dict[str, Any]]:
    """The run's options, the objective's and the solver's. None stands for the default."""
    run = RunOptions()
    if not given:
        return run, {}, {}
    spec, own, known = solver.spec, solver_options(solver), all_options(solver)
    for_objective, for_solver, unknown = {}, {}, []
    for name, value in given.items():
        if type(known.get(name)) is bool:
            checks.switch(name, value)
        if name not in known:
            unknown.append(name)
        elif value is None or name == "tol":
            continue
        elif name in own:
            for_solver[name] = value
        elif name in ("maxfev", spec.evaluations_option):
            limit = checks.count(name, value)
            run.maxfev = limit if run.maxfev is None else min(run.maxfev, limit)
        elif name in RUN_OPTIONS:
            setattr(run, name, value)
        elif name in DIFFERENCE_OPTIONS or name == "jac_sparsity":
            for_objective[name] = value
    if "l1" in unknown and given["l1"] is not None:  # a warning would not do: it changes f
        raise ValueError(f"Method {spec.name} cannot handle `l1`. Use `lbfgsb`, which can.")
    if unknown:
        warn_unknown(known, unknown)
    if (tol := given.get("tol")) is not None:
        for_solver = dict.fromkeys(spec.tol, checked_tol(spec, tol)) | for_solver
    if "diff" in for_objective:
        for_objective["diff"] = checks.choice("diff", for_objective["diff"], SCHEMES)
    _check_limits(spec, run)
    if given.get("iprint") is not None and "iprint" in known:
        prints = checks.number("iprint", given["iprint"]) > 0
        run.disp = run.disp and prints if "iprint" in own else run.disp or prints
    if "verbose" in for_solver:
        verbose = checks.count("verbose", for_solver["verbose"])
        run.disp, run.prints_iterations = run.disp or verbose, verbose > 1
    return run, for_objective, for_solver


def _check_limits(spec: Spec, run: RunOptions) -> None:
    if run.maxiter is not None:
        if spec.scipy_name:  # SciPy takes a negative limit for zero
            run.maxiter = max(checks.number("maxiter", run.maxiter), 0)
        run.maxiter = checks.count("maxiter", run.maxiter)
    run.maxtime = checks.number("maxtime", run.maxtime, 0)
    if run.checkpoint_every is not None:
        run.checkpoint_every = checks.number("checkpoint_every", run.checkpoint_every, 0)
        if run.checkpoint is None:
            raise ValueError("`checkpoint_every` needs `checkpoint`, the path of a file to write.")


def settle_eps(
    solver: type[Solver],
    jac: Any,
    automatic: bool,
    for_objective: dict[str, Any],
    for_solver: dict[str, Any],
) -> None:
    """Hand `eps` to a method with a stabiliser, as in PyTorch, unless differences are taken.

    `automatic` says whether the library of x has derivatives of its own.
    """
    if "eps" not in for_objective or "epsilon" not in solver_options(solver):
        return
    if jac is None and (not automatic or asks_for_differences(for_objective | {"eps": False})):
        return
    eps = checks.number("eps", for_objective.pop("eps"), 0, float_info.max)
    if for_solver.setdefault("epsilon", eps) != eps:
        raise ValueError(
            f"`eps` is {eps} and `epsilon` is {for_solver['epsilon']}, but both name the "
            "stabiliser unless the gradient comes from differences. Leave one out."
        )


def asks_for_differences(for_objective: dict[str, Any]) -> bool:
    return any(value is not False for value in for_objective.values())


def meets_x(for_solver: dict[str, Any]) -> bool:
    """Whether an option may hold an array that the solver combines with x."""
    apart = "data", "batch_size", "learning_rate", "noise", "rng"
    return not all(name in apart or is_plain(value) for name, value in for_solver.items())


def checked_tol(spec: Spec, tol: Any) -> float | None:
    """What a negative `tol` means is for each namesake to say."""
    return checks.number("tol", tol, -inf if spec.scipy_name else 0)


def is_plain(value: Any) -> bool:
    """Whether an option's value is a number, a switch or a name."""
    return isinstance(value, (int, float, str, np.number, np.bool_))


def warn_unknown(known: Collection[str], names: list[str]) -> None:
    """Warn of options that are not among `known`, and suggest those that were meant."""
    import difflib  # only a mistake pays for the import

    habits = {"lr": "learning_rate", "maxfun": "maxfev", "iprint": "disp"}
    hints = ""
    for name in names:
        close = difflib.get_close_matches(habits.get(name, name.lower()), known, n=1)
        hints += f" Did you mean {close[0]!r} for {name!r}?" if close else ""
    warn(
        f"Unknown solver options: {', '.join(names)}" + (f".{hints}" if hints else ""),
        OptimizeWarning,
    )
