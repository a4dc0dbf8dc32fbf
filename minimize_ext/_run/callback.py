"""The user's callback, in any of SciPy's forms."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._parts.stop import Cause, Stop
from .driver import Observer, Run

_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # where a signature evaluates annotations, defined or not
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.STRING


def _takes_two(signature: inspect.Signature) -> bool:
    try:
        signature.bind(None, None)
    except TypeError:
        return False
    return True


def state_of(run: Run, x: Any) -> OptimizeResult:
    """All that a result would say at this iterate."""
    solver, objective = run.solver, run.objective
    counts = {"nit": run.nit, "nfev": objective.nfev, "njev": objective.njev, "status": None}
    return OptimizeResult(
        x=x, fun=solver.f, grad=solver.space.copy(solver.g), **counts | run.fields()
    )


def print_iteration(run: Run) -> None:
    """A row of the table that `verbose` asks for."""
    state = state_of(run, None)
    names = "fun", "optimality", "constr_violation", "tr_radius", "barrier_parameter"
    figures = {name: state[name] for name in names if name in state}
    if run.nit == 1:
        print(f"{'nit':>5} {'nfev':>7}", *(f"{name:>17}" for name in figures))
    print(f"{run.nit:5} {state.nfev:7}", *(f"{value:17.8e}" for value in figures.values()))


def _signature(callback: Callable[..., Any]) -> inspect.Signature:
    if not callable(callback):
        raise TypeError(f"`callback` must be a function, not {type(callback).__name__}.")
    try:
        return inspect.signature(callback, **_UNEVALUATED)
    except ValueError:  # some built-ins have no signature
        return inspect.Signature()


def _wants_result(signature: inspect.Signature) -> bool:
    return set(signature.parameters) == {"intermediate_result"}


def plain(callback: Callable[..., Any]) -> Callable[..., None]:
    """`callback` as most methods treat it: it gets one argument, and what it returns is ignored."""

    def with_result(intermediate_result: OptimizeResult) -> None:
        callback(intermediate_result=intermediate_result)

    def with_x(x: Any) -> None:
        callback(x)

    return with_result if _wants_result(_signature(callback)) else with_x


def callback_observer(
    callback: Callable[..., Any],
    convert: Callable[[Any], Any] | None = None,
    convert_result: Callable[[OptimizeResult], None] | None = None,
) -> Observer:
    """`convert` gives x the user's form, and `convert_result` the vectors of a whole state."""
    signature = _signature(callback)
    wants_result = _wants_result(signature)

    def observer(run: Run) -> None:
        solver, call = run.solver, run.objective.call
        x, f = solver.incumbent()
        x = solver.space.copy(x)
        x = x if convert is None else convert(x)
        try:
            if solver.spec.interior:
                state = state_of(run, solver.space.copy(solver.x))
                if convert_result is not None:
                    convert_result(state)
                state.x = x
                if wants_result:
                    stop = call(callback, intermediate_result=state)
                else:
                    stop = call(callback, x, state) if _takes_two(signature) else call(callback, x)
                if isinstance(stop, int | np.bool_) and stop:
                    raise Stop(Cause.CALLBACK, "`callback` returned True.")
            elif wants_result:
                result = OptimizeResult(x=x, fun=f, nit=run.nit, **solver.figures())
                if "epochs" in result:  # whole ones, as in the final result
                    result["epochs"] = int(result["epochs"])
                call(callback, intermediate_result=result)
            else:
                call(callback, x)
        except StopIteration:
            raise Stop(Cause.CALLBACK) from None

    return observer
