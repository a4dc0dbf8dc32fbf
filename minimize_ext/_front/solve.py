"""From SciPy's arguments to a problem, through a run, to a result."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, OptimizeWarning

from .._parts import checks
from .._parts.arrays import Array, Space, space_of
from .._parts.box import Box, project
from .._parts.measure.differences import SCHEMES
from .._parts.problem import Problem
from .._run.callback import callback_observer, print_iteration
from .._run.driver import Observer, Run
from .._run.history import History, Iterates
from .._run.objective import CountedObjective
from .._run.returns import NoSecondDerivative
from .._run.workers import open_workers
from .._solvers.solver import Solver, Spec
from .form import Form
from .form_bounds import flat_bounds, flat_weights
from .functions import Functions, resolve_jac, without_gradient
from .inputs import make_box, refuse_transposed
from .options import RunOptions, asks_for_differences, meets_x, settle_eps, sort_options
from .result import SNAPSHOT, label_run, make_result, print_summary
from .translation import Translation
from .warn import warn

# What only some runs need is imported where it is used, to keep the package quick to load.


def solve(
    solver_type: type[Solver],
    fun: Callable[..., Any],
    x0: Any,
    args: Any,
    jac: Any,
    hess: Any,
    hessp: Any,
    bounds: Any,
    constraints: Any,
    callback: Callable[..., Any] | None,
    given: dict[str, Any],
) -> OptimizeResult:
    spec, saved = solver_type.spec, None
    if isinstance(jac, str):
        scheme, jac = checks.choice("jac", jac, SCHEMES), None
        given = {"diff": scheme} | given if spec.gradient else given
    if given.get("resume") is not None:
        from . import resume

        saved = resume.find_snapshot(given["resume"], solver_type)
        given = resume.inherit_options(saved, solver_type, given)
    if given.get("l1") is not None and spec.name != "lbfgsb":
        raise ValueError(f"Method {spec.name} cannot handle `l1`. Use `lbfgsb`, which can.")
    options = sort_options(solver_type, given)
    functions = _drop_unused(spec, Functions(*resolve_jac(fun, jac), hess, hessp))
    args = args if isinstance(args, tuple) else (args,)
    call = _Call(solver_type, functions, x0, args, bounds, constraints, callback, given, saved)
    outcome = _run(call, *options, None)
    result = _run(call, *options, outcome) if isinstance(outcome, _Spent) else outcome
    assert not isinstance(result, _Spent)
    if options[0].disp or options[2].get("verbose"):
        print_summary(result)
    return result


class _Call(NamedTuple):
    solver_type: type[Solver]
    functions: Functions
    x0: Any
    args: tuple[Any, ...]
    bounds: Any
    constraints: Any
    callback: Callable[..., Any] | None
    given: dict[str, Any]
    saved: Any


class _Spent(NamedTuple):
    """What a run had used up when it met an operation with no second derivative."""

    nfev: int
    nit: int
    seconds: float


def _run(
    call: _Call,
    options: RunOptions,
    for_objective: dict[str, Any],
    for_solver: dict[str, Any],
    spent: _Spent | None,
) -> OptimizeResult | _Spent:
    """After a run that was `spent`, only first derivatives are automatic."""
    solver_type, functions, x0, args, bounds, constraints, callback, given, saved = call
    spec, translation = solver_type.spec, Translation(x0, options.xp)
    form, start, order = translation.form, translation.start, 2 if spent is None else 1
    bounds = flat_bounds(form, bounds)
    if form is not None:
        form.check_options(given)
        if for_solver.get("l1") is not None:
            for_solver = for_solver | {"l1": flat_weights(form, for_solver["l1"])}
    if for_objective:
        for_objective = for_objective.copy()
        if not (saved and "eps" in saved["options"]):  # a saved one was a step
            settle_eps(
                solver_type, functions.jac, translation.has_autodiff, for_objective, for_solver
            )
        order = 0 if asks_for_differences(for_objective) else order
    if form is not None or translation.has_autodiff:
        views = not constraints and not meets_x(for_solver)
        functions = translation.functions(spec, functions, args, order, views)
    space = space_of(start[0])

    with space.active(), ExitStack() as cleanup:
        box = make_box(space, bounds)
        _refuse_unusable(spec, box, constraints)
        if box is not None:
            refuse_transposed(space, bounds, start[0], spec.residuals)
        start[0] = _move_inside(spec, space, box, start[0])
        split = None
        if for_solver.get("l1") is not None:
            from .l1 import Split

            split = Split(space, for_solver["l1"], functions)
            start[0], box, functions = split.problem(start[0], box, for_objective)
            space = space_of(start[0])
        steering = for_solver | for_objective
        if steering.pop("workers", None) is not None:
            for_objective["workers"] = open_workers(for_objective["workers"], space, cleanup)
        objective = _make_objective(spec, space, box, functions, args, for_objective)
        translation.charge_to(objective)
        if options.checkpoint is not None:
            from .._run.checkpoint import Checkpoint

            checkpoint = Checkpoint(options.checkpoint, options.checkpoint_every, warn)
            objective.call = checkpoint.guard(objective.call)

        # Overflow and NaN at trial points are expected, and are dealt with where they arise.
        with np.errstate(all="ignore"):
            problem = _complete(Problem(space, objective, box), spec, functions, constraints, form)
            solver = solver_type.suited_to(problem)(problem, solver_type.options_type(**for_solver))
            run = Run(solver, options.maxiter, options.maxfev, options.maxtime)
            if spent is not None and not saved:
                objective.nfev = spent.nfev
                run.go_on_from(spent.nit, spent.seconds)
            labels = label_run(solver, constraints, steering)
            if form is not None:
                labels["form"] = str(form)
            _add_recorders(run, options, [] if saved else start)
            if form is not None:
                cleanup.push(partial(_leave_iterate, form, run, split))
            try:
                if saved:
                    from .resume import resume

                    start = resume(run, saved, labels)
                observers = _make_observers(run, options, callback, functions, translation, cleanup)
                if for_solver.get("verbose", 0) > 1:
                    observers.insert(0, print_iteration)
                if options.checkpoint is not None:
                    cleanup.enter_context(checkpoint.keeping(run, labels))
                result = make_result(run, run.drive(start, observers))
            except NoSecondDerivative:
                return _Spent(objective.nfev, run.nit, monotonic() - run.began)
            vars(result)[SNAPSHOT] = labels | run.snapshot()
            if split is not None:
                split.convert(result)
            if spec.residuals:
                objective.convert(result)  # type: ignore[attr-defined]
    translation.convert(result)
    return result


def _leave_iterate(form: Form, run: Run, split: Any, error: type | None, *_: Any) -> None:
    """After an error or Ctrl-C, a module holds the run's point, and not the trial that failed."""
    if error is not None and (x := run.solver.x if run.x0 is None else run.x0) is not None:
        form.load(x if split is None else split.join(x))


def _drop_unused(spec: Spec, functions: Functions) -> Functions:
    """Warn of derivatives that the method has no use for."""
    unused = []
    if functions.jac is not None and not spec.gradient:
        unused.append("gradient information (jac)")
        functions = without_gradient(functions)
    if functions.hess is not None and spec.hessian == "none":
        unused.append("Hessian information (hess)")
    if functions.hessp is not None and spec.hessian == "none":
        unused.append("Hessian-vector product information (hessp)")
    for what in unused:
        name = spec.scipy_name or spec.name
        warn(f"Method {name} does not use {what}.", RuntimeWarning)
    return functions


def _refuse_unusable(spec: Spec, box: Box | None, constraints: Any) -> None:
    """Raise for what would change the answer if it were ignored."""
    name = spec.scipy_name or spec.name
    if box is not None and not spec.bounds:
        raise ValueError(f"Method {name} cannot handle bounds. Use `lbfgsb` or `tnc`, which can.")
    if constraints and not spec.constraints:
        raise ValueError(
            f"Method {name} cannot handle constraints. Use `slsqp` or `cobyqa`, which can."
        )


def _move_inside(spec: Spec, space: Space, box: Box | None, x0: Array) -> Array:
    """The nearest start within the bounds. As in SciPy, Nelder-Mead and Powell mention a move."""
    if box is None:
        return x0
    inside = project(space, x0, *box)
    if spec.scipy_name in ("Nelder-Mead", "Powell") and space.xp.any(inside != x0):
        message = "Initial guess is not within the specified bounds"
        warn(message, OptimizeWarning)
    return inside


def _make_objective(
    spec: Spec,
    space: Space,
    box: Box | None,
    functions: Functions,
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> CountedObjective:
    objective_type: type[CountedObjective] = CountedObjective
    if spec.residuals:
        from .._run.residuals import ResidualObjective as objective_type
    objective = objective_type(space, box, functions.fun, functions.jac, args, **options)
    objective.alone = functions.value
    return objective


def _complete(
    problem: Problem, spec: Spec, functions: Functions, constraints: Any, form: Form | None
) -> Problem:
    """Add the second derivatives and the constraints, for a method that takes them."""
    if spec.hessian != "none":
        from .._run.hessian import make_hessian

        hess, hessp = functions.hess, functions.hessp
        problem.hessian = make_hessian(problem, spec, hess, hessp, constrained=bool(constraints))
    if spec.constraints:
        from .constraints import make_constraints

        problem.constraints = make_constraints(problem, spec, constraints, form)
    return problem


def _add_recorders(run: Run, options: RunOptions, start: list[Array]) -> None:
    if options.history:
        run.recorders["history"] = History()
    if options.return_all:
        run.recorders["allvecs"] = Iterates([run.solver.space.copy(x0) for x0 in start])


def _make_observers(
    run: Run,
    options: RunOptions,
    callback: Any,
    functions: Functions,
    translation: Translation,
    cleanup: ExitStack,
) -> list[Observer]:
    observers = []
    if options.progress:
        from .._run.progress_bar import progress_bar

        observers.append(cleanup.enter_context(progress_bar(run, options.maxiter is not None)))
    if callback is not None:
        observers.append(callback_observer(callback, functions.for_callback, translation.convert))
    return observers
