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
from .._run.callback import callback_observer
from .._run.driver import Observer, Run
from .._run.history import History, Iterates
from .._run.returns import NoSecondDerivative
from .._run.workers import open_workers
from .._solvers.solver import Solver, Spec
from . import interior
from .form_bounds import flat_bounds, flat_weights
from .functions import Functions, resolve_jac, without_gradient
from .inputs import make_box, refuse_transposed, reusable
from .options import RunOptions, asks_for_differences, meets_x, settle_eps, sort_options
from .result import SNAPSHOT, label_run, make_result, print_summary
from .translation import Translation
from .warn import warn

# What only some runs need is imported where it is used, to keep the package quick to load.


class _Call(NamedTuple):
    """A method's arguments, with its options sorted."""

    solver_type: type[Solver]
    functions: Functions
    args: Any
    bounds: Any
    constraints: Any
    callback: Callable[..., Any] | None
    options: RunOptions
    for_objective: dict[str, Any]
    for_solver: dict[str, Any]
    saved: dict[str, Any] | None
    """The snapshot to resume from."""


class _Spent(NamedTuple):
    """What a run had used up when it met an operation with no second derivative."""

    nfev: int
    nit: int
    seconds: float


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
    options, for_objective, for_solver = sorted_options = sort_options(solver_type, given)
    functions = _drop_unused(spec, Functions(*resolve_jac(fun, jac), hess, hessp))

    translation = Translation(x0, options.xp)
    if bounds is not None:
        bounds = flat_bounds(translation.form, reusable(bounds))
    if translation.form is not None:
        translation.form.check_options(given)
        if "l1" in for_solver:
            for_solver["l1"] = flat_weights(translation.form, for_solver["l1"])
    if for_objective and not (saved and "eps" in saved["options"]):  # a saved one was a step
        settle_eps(solver_type, functions.jac, translation.has_autodiff, for_objective, for_solver)

    call = _Call(
        solver_type, functions, args, bounds, constraints, callback, *sorted_options, saved
    )
    outcome = _run(call, translation, None)
    while isinstance(outcome, _Spent):
        translation = Translation(x0, options.xp)
        outcome = _run(call, translation, outcome)
    if options.disp:
        print_summary(outcome)
    return outcome


def _run(call: _Call, translation: Translation, spent: _Spent | None) -> OptimizeResult | _Spent:
    """After a run that was `spent`, only first derivatives are automatic."""
    solver_type, options = call.solver_type, call.options
    order, views = 0, False
    if translation.has_autodiff:
        order = 0 if asks_for_differences(call.for_objective) else 2 if spent is None else 1
        views = not call.constraints and not meets_x(call.for_solver)
    translation.adapt(solver_type.spec, call.functions, call.args, order, views)
    space = space_of(translation.start[0])

    with space.active(), ExitStack() as cleanup:
        problem, checkpoint = _make_problem(call, translation, space, cleanup), None
        if options.checkpoint is not None:
            from .._run.checkpoint import Checkpoint

            checkpoint = Checkpoint(options.checkpoint, options.checkpoint_every, warn)
            problem.objective.call = checkpoint.guard(problem.objective.call)

        # Overflow and NaN at trial points are expected, and are dealt with where they arise.
        with np.errstate(all="ignore"):
            _complete(problem, call, translation)
            solver_options = solver_type.options_type(**call.for_solver)
            solver = solver_type.suited_to(problem)(problem, solver_options)
            run = Run(solver, options.maxiter, options.maxfev, options.maxtime)
            if spent is not None and not call.saved:
                run.objective.nfev = spent.nfev
                run.go_on_from(spent.nit, spent.seconds)
            try:
                return _drive(run, call, translation, checkpoint, cleanup)
            except NoSecondDerivative:
                return _Spent(run.objective.nfev, run.nit, monotonic() - run.began)


def _make_problem(
    call: _Call, translation: Translation, space: Space, cleanup: ExitStack
) -> Problem:
    """The bounds and the objective. The start is moved inside the bounds."""
    spec, start, for_objective = call.solver_type.spec, translation.start, call.for_objective
    box = make_box(space, call.bounds)
    _refuse_unusable(spec, box, call.constraints)
    if box is not None:
        refuse_transposed(space, call.bounds, start[0], spec.residuals)
        start[0] = _move_inside(spec, space, box, start[0])
    if "l1" in call.for_solver:
        box = translation.add_l1(space, box, call.for_solver["l1"], for_objective)
        space = space_of(start[0])
    if "workers" in for_objective:
        workers = open_workers(for_objective["workers"], space, cleanup)
        for_objective = for_objective | {"workers": workers}
    return Problem(space, translation.make_objective(space, box, for_objective), box)


def _complete(problem: Problem, call: _Call, translation: Translation) -> None:
    """Add the second derivatives and the constraints, for a method that takes them."""
    spec, constraints = call.solver_type.spec, call.constraints
    if spec.hessian != "none":
        from .._run.hessian import make_hessian

        hess, hessp = translation.functions.hess, translation.functions.hessp
        problem.hessian = make_hessian(problem, spec, hess, hessp, constrained=bool(constraints))
    if spec.constraints:
        from .constraints import make_constraints

        problem.constraints = make_constraints(problem, spec, constraints, translation.form)


def _drive(
    run: Run, call: _Call, translation: Translation, checkpoint: Any, cleanup: ExitStack
) -> OptimizeResult:
    """Take `run` from its start or its snapshot to a result, with all who watch it."""
    start, form = translation.start, translation.form
    labels = label_run(run.solver, form, call.constraints, call.for_solver | call.for_objective)
    if call.options.history:
        run.recorders["history"] = History()
    if call.options.return_all:
        run.recorders["allvecs"] = Iterates([] if call.saved else [run.solver.space.copy(start[0])])
    if form is not None:
        cleanup.push(partial(_leave_iterate, translation, run))
    if call.saved:
        from .resume import resume

        start = resume(run, call.saved, labels)
    observers = _make_observers(run, call, translation, cleanup)
    if checkpoint is not None:
        cleanup.enter_context(checkpoint.keeping(run, labels))
    result = make_result(run, run.drive(start, observers))
    vars(result)[SNAPSHOT] = labels | run.snapshot()
    translation.convert(result)
    return result


def _make_observers(
    run: Run, call: _Call, translation: Translation, cleanup: ExitStack
) -> list[Observer]:
    options, callback = call.options, call.callback
    observers: list[Observer] = [interior.print_iteration] if options.prints_iterations else []
    if options.progress:
        from .._run.progress_bar import progress_bar

        observers.append(cleanup.enter_context(progress_bar(run, options.maxiter is not None)))
    if callback is not None and run.solver.spec.interior:
        observers.append(interior.state_observer(callback, translation.convert))
    elif callback is not None:
        observers.append(callback_observer(callback, translation.show))
    return observers


def _leave_iterate(translation: Translation, run: Run, error: type | None, *_: Any) -> None:
    """After an error or Ctrl-C, a module holds the run's point, and not the trial that failed."""
    if error is not None and (x := run.solver.x if run.x0 is None else run.x0) is not None:
        translation.load(x)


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
        warn(f"Method {spec.scipy_name or spec.name} does not use {what}.", RuntimeWarning)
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


def _move_inside(spec: Spec, space: Space, box: Box, x0: Array) -> Array:
    """The nearest start within the bounds. As in SciPy, Nelder-Mead and Powell mention a move."""
    inside = project(space, x0, *box)
    if spec.scipy_name in ("Nelder-Mead", "Powell") and space.xp.any(inside != x0):
        warn("Initial guess is not within the specified bounds", OptimizeWarning)
    return inside
