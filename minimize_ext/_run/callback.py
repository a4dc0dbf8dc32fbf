"""The user's callback, which as in SciPy takes either x or an `intermediate_result`."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

from scipy.optimize import OptimizeResult

from .._parts.stop import Cause, Stop
from .driver import Observer, Run

_UNEVALUATED: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # where a signature evaluates annotations, defined or not
    from annotationlib import Format

    _UNEVALUATED["annotation_format"] = Format.STRING


def signature_of(callback: Callable[..., Any]) -> inspect.Signature:
    if not callable(callback):
        raise TypeError(f"`callback` must be a function, not {type(callback).__name__}.")
    try:
        return inspect.signature(callback, **_UNEVALUATED)
    except ValueError:  # some built-ins have no signature
        return inspect.Signature()


def wants_result(signature: inspect.Signature) -> bool:
    return set(signature.parameters) == {"intermediate_result"}


def callback_observer(callback: Callable[..., Any], show: Callable[[Any], Any]) -> Observer:
    """`show` gives x the user's form."""
    by_name = wants_result(signature_of(callback))

    def observer(run: Run) -> None:
        solver, call = run.solver, run.objective.call
        x, f = solver.incumbent()
        x = show(solver.space.copy(x))
        try:
            if by_name:
                result = OptimizeResult(x=x, fun=f, nit=run.nit, **solver.figures())
                if "epochs" in result:  # whole ones, as in the final result
                    result["epochs"] = int(result["epochs"])
                call(callback, intermediate_result=result)
            else:
                call(callback, x)
        except StopIteration:
            raise Stop(Cause.CALLBACK) from None

    return observer
