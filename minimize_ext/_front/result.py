"""The `OptimizeResult` of a finished run."""

from math import nan
from typing import Any

from scipy.optimize import OptimizeResult, OptimizeWarning

from .._parts.state import VERSION
from .._parts.stop import Cause, Stop
from .._run.driver import Run
from .._solvers.solver import STATUS, Solver
from .._termination.noise_floor import advice_on_noise
from .form import Form
from .interior import run_fields
from .options import is_plain
from .warn import warn

SNAPSHOT = "_snapshot"
"""Where a result keeps the state of its run: an attribute, so it pickles but is not a field."""
SCALAR_BOUNDS = "_bounds"
"""Where a result of `minimize_scalar`, which has no snapshot, keeps its bounds."""


def label_run(
    solver: Solver, form: Form | None, constraints: Any, options: dict[str, Any]
) -> dict[str, Any]:
    """What a snapshot says of the problem and of the `options` that steer its run."""
    space, box = solver.space, solver.box
    plain, functions = {}, []
    for name, value in options.items():
        if name == "workers":  # which change no step
            continue
        if is_plain(value):
            plain[name] = value
        elif callable(value):
            functions.append(name)
    labels = {
        "version": VERSION,
        "method": solver.spec.name,
        "n": space.n,
        "bits": 64 if space.eps < 1e-10 else 32,
        "bounds": None if box is None else list(box),
        "n_constraints": len(constraints),
        "options": plain,
        "functions": functions,
    }
    return labels if form is None else labels | {"form": str(form)}


def method_name(result: OptimizeResult) -> str | None:
    """The name of the method that gave `result`, if it is one of this package's."""
    return vars(result).get(SNAPSHOT, {}).get("method")


def make_result(run: Run, stop: Stop) -> OptimizeResult:
    solver, objective = run.solver, run.objective
    spec, space, cause = solver.spec, solver.space, stop.cause
    x, f, g = run.x0 if solver.x is None else solver.x, solver.f, solver.g
    failed = cause is not Cause.CONVERGED and cause is not Cause.CALLBACK
    if (
        failed
        and solver.returns_best
        and objective.best_x is not None
        and not f <= objective.best_f
    ):
        x, f, g = objective.best_x, objective.best_f, objective.best_g  # type: ignore[assignment]
    first_f = run.termination.monitor.start_f
    result = OptimizeResult(
        message=spec.message(stop) + advice_on_noise(solver, stop, first_f),
        success=cause is Cause.CONVERGED,
        status=spec.status.get(cause, STATUS[cause]) if stop.status is None else stop.status,
        fun=f,
        x=space.copy(x),
        nit=run.nit,
        nfev=objective.nfev,
    )
    if spec.gradient:
        result[spec.gradients[0]], result["njev"] = _reported_gradient(run, g), objective.njev
    result.update(solver.fields())
    if spec.interior:
        result.update(run_fields(run))
    for name, recorder in run.recorders.items():
        result[name] = recorder.field()
    if spec.residuals:
        objective.convert(result)  # type: ignore[attr-defined]
    return result


def _reported_gradient(run: Run, g: Any) -> Any:
    """A copy of `g`, with NaN for what is not known."""
    space, box = run.solver.space, run.solver.box
    if g is None:
        return space.full(space.n, nan)
    if box is not None and run.objective.differenced:
        return space.where(box.lower == box.upper, nan, g)
    return space.copy(g)


class FailureWarning(OptimizeWarning, RuntimeWarning):
    """SciPy's methods warn of a failure in one of these two categories."""


def print_summary(result: OptimizeResult) -> None:
    """What `disp` shows. As in SciPy, a failure also warns."""
    if result.success:
        print(result.message)
    else:
        warn(result.message, FailureWarning)
    print(f"         Current function value: {result.fun:g}")
    counters = {"nit": "Iterations", "nfev": "Function evaluations"}
    counters |= {"njev": "Gradient evaluations", "nhev": "Hessian evaluations"}
    for name, label in counters.items():
        if name in result:
            print(f"         {label}: {result[name]}")
