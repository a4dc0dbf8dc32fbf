"""The user's callback, in either of SciPy's two forms."""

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


def callback_observer(
    callback: Callable[..., Any], convert: Callable[[Any], Any] | None = None
) -> Observer:
    if not callable(callback):
        raise TypeError(f"`callback` must be a function, not {type(callback).__name__}.")
    try:
        names = inspect.signature(callback, **_UNEVALUATED).parameters
        wants_result = set(names) == {"intermediate_result"}
    except ValueError:  # some built-ins have no signature
        wants_result = False

    def observer(run: Run) -> None:
        solver, call = run.solver, run.objective.call
        x, f = solver.incumbent()
        x = solver.space.copy(x)
        x = x if convert is None else convert(x)
        try:
            if wants_result:
                result = OptimizeResult(x=x, fun=f, nit=run.nit, **solver.figures())
                if "epochs" in result:  # whole ones, as in the final result
                    result["epochs"] = int(result["epochs"])
                call(callback, intermediate_result=result)
            else:
                call(callback, x)
        except StopIteration:
            raise Stop(Cause.CALLBACK) from None

    return observer
