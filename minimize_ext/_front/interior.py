"""What SciPy's trust-constr alone shows of a run: its whole state, after every iteration."""

from collections.abc import Callable
from inspect import Signature
from time import monotonic
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._parts.stop import Cause, Stop
from .._run.callback import signature_of, wants_result
from .._run.driver import Observer, Run


def run_fields(run: Run) -> dict[str, Any]:
    """The fields of its result that the solver does not know."""
    return {"niter": run.nit, "execution_time": monotonic() - run.began}


def _state_of(run: Run) -> OptimizeResult:
    """All that a result would say at this iterate."""
    solver, objective, copy = run.solver, run.objective, run.solver.space.copy
    point = {"x": copy(solver.x), "fun": solver.f, "grad": copy(solver.g)}
    counts = {"nit": run.nit, "nfev": objective.nfev, "njev": objective.njev, "status": None}
    return OptimizeResult(point | counts | solver.fields() | run_fields(run))


def print_iteration(run: Run) -> None:
    """A row of the table that `verbose` asks for."""
    state = _state_of(run)
    names = "fun", "optimality", "constr_violation", "tr_radius", "barrier_parameter"
    figures = {name: state[name] for name in names if name in state}
    if run.nit == 1:
        print(f"{'nit':>5} {'nfev':>7}", *(f"{name:>17}" for name in figures))
    print(f"{run.nit:5} {state.nfev:7}", *(f"{value:17.8e}" for value in figures.values()))


def state_observer(
    callback: Callable[..., Any], convert: Callable[[OptimizeResult], None]
) -> Observer:
    """Calls back with the state, once `convert` has put it in the user's form. True ends a run."""
    signature = signature_of(callback)
    by_name, count = wants_result(signature), 2 if _takes_two(signature) else 1

    def observer(run: Run) -> None:
        state, call = _state_of(run), run.objective.call
        convert(state)
        try:
            if by_name:
                stop = call(callback, intermediate_result=state)
            else:
                stop = call(callback, *(state.x, state)[:count])
        except StopIteration:
            raise Stop(Cause.CALLBACK) from None
        if isinstance(stop, int | np.bool_) and stop:
            raise Stop(Cause.CALLBACK, "`callback` returned True.")

    return observer


def _takes_two(signature: Signature) -> bool:
    try:
        signature.bind(None, None)
    except TypeError:
        return False
    return True


def plain(callback: Callable[..., Any]) -> Callable[..., None]:
    """`callback` as other methods treat it: it gets one argument, and its return is ignored."""

    def with_result(intermediate_result: OptimizeResult) -> None:
        callback(intermediate_result=intermediate_result)

    def with_x(x: Any) -> None:
        callback(x)

    return with_result if wants_result(signature_of(callback)) else with_x
