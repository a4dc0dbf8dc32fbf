"""`minimize_batch`."""

import importlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import array_api_compat
import numpy as np
from scipy.optimize import OptimizeResult

from .._parts import checks
from .._parts.arrays import Array, space_of
from .._parts.arrays.columns import Columns, columns_of
from .._parts.box import limits_of, project
from .._parts.measure.differences import SCHEMES, DifferenceOptions
from .._parts.stop import Cause
from .._run.batch_driver import BatchRun
from .._run.batch_functions import BatchFunctions
from .._run.batch_objective import BatchObjective
from .._run.batch_residuals import BatchResiduals
from .._run.objective import check_step
from .._solvers.batch.solver import BatchSolver
from .._solvers.solver import STATUS, Spec
from .._termination.batch import CODES, BatchTermination
from .batch_inputs import batch_box, data_rows, start_rows
from .form_bounds import flat_bounds
from .functions import resolve_jac
from .method import Method
from .methods import bfgs, find_method, lbfgsb
from .options import settle_eps, sort_options
from .warn import warn

_FIRST_ORDER = ("gradient_descent", "sgd", "momentum", "rmsprop", "adam")
BATCH_SOLVERS = {
    "bfgs": "quasi_newton.BatchBFGS",
    "lbfgsb": "quasi_newton.BatchLBFGSB",
    "gauss_newton": "gauss_newton.BatchGaussNewton",
    "nelder_mead": "nelder_mead.BatchNelderMead",
} | dict.fromkeys(_FIRST_ORDER, "first_order.BatchSelfTuning")
_SINGLE_RUN_OPTIONS = (
    *("return_all", "history", "resume", "checkpoint", "checkpoint_every", "workers"),
    *("initial_simplex", "line_search", "noise", "data", "batch_size", "epochs", "rng", "l1"),
    *("chunk_size", "jac_sparsity"),
)
_DIFFERENCE_OPTIONS = ("diff", "eps", "finite_diff_rel_step")
_NO_ROOM = (
    "The `bounds` hold no point: an upper bound is less than the lower one, or both are the same "
    "infinity. Check what they were computed from."
)


def minimize_batch(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    bounds: Any = None,
    data: Any = (),
    options: Mapping[str, Any] | None = None,
    tol: float | None = None,
) -> OptimizeResult:
    """Minimise many independent problems at once, on the device that holds `x0`.

    Parameters
    ----------
    fun : callable
        ``fun(x, *data, *args)`` gives a value for each row of `x`, or for `gauss_newton` a row of
        residuals. It is called with any number of the problems, in any order.
    x0 : array, shape (B, n)
        A start for each problem.
    args : tuple
        What all problems share.
    method : method or str, optional
        `bfgs`, `lbfgsb`, `gauss_newton`, `nelder_mead` or a first-order method. The default is
        `lbfgsb` with bounds, and otherwise `bfgs`.
    jac : callable, True or str, optional
        Called as `fun` is, it gives gradients as rows, or (B, m, n) Jacobians of the residuals.
        True if `fun` returns them after its values. Otherwise differences are taken.
    bounds : sequence, array or Bounds, optional
        As for `minimize`, to bound all problems alike. A limit may also have an entry for each
        problem: in a (lower, upper) pair, as a (B, n, 2) array, or as a `Bounds` of (B, n) arrays.
    data : tuple of arrays
        Arrays with a row for each problem. `fun` gets the rows that go with those of `x`.
    options : dict, optional
        The method's options. `maxiter` and `maxfev` apply to each problem, `maxtime` to all.
    tol : float, optional
        As for `minimize`.

    Returns
    -------
    OptimizeResult
        `x`, `fun`, `success`, `status`, `nit`, `nfev` and the method's own fields are arrays with
        a row for each problem. `message` counts the problems that ended in each way.
    """
    method, solver_type = _choose(method, bounds)
    spec, given = method.spec, {"tol": tol} | dict(options or {})
    if isinstance(jac, str):
        scheme, jac = checks.choice("jac", jac, SCHEMES), None
        given = {"diff": scheme} | given if spec.gradient else given
    _refuse_single_run_options(given)
    run_options, for_objective, for_solver = sort_options(method.solver, given)
    fun, jac = resolve_jac(fun, jac)
    if jac is not None and not spec.gradient:
        warn(f"Method {spec.name} does not use gradient information (jac).", RuntimeWarning)
    x = start_rows(x0, run_options.xp)
    settle_eps(method.solver, jac, array_api_compat.is_torch_array(x), for_objective, for_solver)
    space, size = space_of(x), x.shape[0]

    with space.active(), ExitStack() as cleanup:
        op = columns_of(space)
        box, usable = batch_box(op, flat_bounds(None, bounds), x, spec.residuals)
        x = project(op, op.transpose(x), *limits_of(box))
        args = args if isinstance(args, tuple) else (args,)
        data = data_rows(op, data, size)
        own = method.solver.options_type(**for_solver)
        maxiter, maxfev = method.solver.default_limits(
            op.n, run_options.maxiter, run_options.maxfev
        )
        functions, differences = _make_functions(spec, op, fun, jac, data, args, x, for_objective)
        objective_type = BatchResiduals if spec.residuals else BatchObjective
        on_finish = None
        if run_options.progress:
            from .._run.progress_bar import tqdm  # optional

            on_finish = cleanup.enter_context(tqdm(desc=spec.name, total=size)).update
        # Overflow and NaN at trial points are expected, and are dealt with where they arise.
        with np.errstate(all="ignore"):
            objective = objective_type(functions, x, box, differences, maxfev, spec.gradient)
            solver = solver_type.suited_to(own)(own, objective, x)
            groups = [BatchTermination(solver, own.tolerances())]
            if usable is not None:
                objective.usable = usable
                groups[0].stop(~usable, Cause.INFEASIBLE)
            del solver, objective  # so that the run can free the arrays of finished problems
            run = BatchRun(maxiter, run_options.maxtime, on_finish)
            result = _make_result(spec, run.drive(groups))

    if run_options.disp:
        print(result.message)
    return result


def _choose(method: Any, bounds: Any) -> tuple[Method, type[BatchSolver]]:
    if method is None:
        method = bfgs if bounds is None else lbfgsb
    found = find_method(method) if isinstance(method, str) else method
    if not isinstance(found, Method) or found.__name__ not in BATCH_SOLVERS:
        raise ValueError(
            f"{method!r} cannot solve a batch. Use one of {', '.join(BATCH_SOLVERS)}, or call "
            "`minimize` for each problem."
        )
    module, _, name = BATCH_SOLVERS[found.__name__].partition(".")
    return found, getattr(importlib.import_module(f"minimize_ext._solvers.batch.{module}"), name)


def _refuse_single_run_options(given: dict[str, Any]) -> None:
    for name in _SINGLE_RUN_OPTIONS:
        if given.get(name) is not None and given[name] is not False:
            raise ValueError(f"The option `{name}` is for single problems, not for a batch.")


def _make_functions(
    spec: Spec,
    op: Columns,
    fun: Callable[..., Any],
    jac: Any,
    data: tuple[Array, ...],
    args: tuple[Any, ...],
    x0: Array,
    options: dict[str, Any],
) -> tuple[BatchFunctions, DifferenceOptions | None]:
    differences, asked = None, [options.get(name) for name in _DIFFERENCE_OPTIONS]
    if spec.gradient and jac is None:
        automatic = not spec.residuals and all(option is None for option in asked)
        if automatic and array_api_compat.is_torch_array(x0):
            from .._run.autograd import WithGradient  # imports PyTorch

            fun, jac = WithGradient(fun, residuals=False, keep_graph=False), True
        else:
            for name in _DIFFERENCE_OPTIONS[1:]:
                check_step(op.single, name, options.get(name))
            differences = DifferenceOptions(*asked)
    return BatchFunctions(op, fun, jac, data, args, spec.residuals), differences


def _make_result(spec: Spec, group: BatchTermination) -> OptimizeResult:
    op, solver, verdict = group.op, group.solver, group.standing
    ended_by = {cause: verdict == code for cause, code in CODES.items()}
    messages = {Cause.INFEASIBLE: _NO_ROOM, **({} if spec.scipy_name else spec.messages)}
    status, lines = op.xp.zeros_like(verdict), []
    for (cause, mask), count in zip(ended_by.items(), op.count(*ended_by.values()), strict=True):
        if count:
            status = op.where(mask, spec.status.get(cause, STATUS[cause]), status)
            where = ""
            if cause is not Cause.CONVERGED:
                where = f", first in row {int(op.indices(mask)[0])}"
            lines.append(
                f"{count} of {verdict.shape[0]}{where}: {messages.get(cause, cause.value)}"
            )
    fields = {"success": group.succeeded, "status": status, "fun": solver.f}
    fields |= {"x": solver.x, "nit": group.nit, "nfev": solver.objective.nfev} | solver.fields()
    arrays = {name: op.transpose(value) for name, value in fields.items()}
    return OptimizeResult(message="\n".join(lines), **arrays)
