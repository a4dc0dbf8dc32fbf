"""`minimize`, for those who want their arrays and difference schemes to reach the method."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import scipy.optimize
from scipy.optimize import OptimizeResult

from .form import flatten
from .inputs import each_constraint
from .interior import plain
from .method import Method
from .methods import METHODS, bfgs, find_method, lbfgsb, slsqp, trust_constr
from .options import all_options

# Beyond this many variables, `trust_constr` is usually several times as quick as `slsqp`.
_LARGE = 300


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Callable[..., Any] | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResult:
    """Minimise a function of one or more variables, with the arguments of SciPy's `minimize`.

    Unlike SciPy's, it keeps the array type and device of `x0`, and passes ``jac="3-point"`` and
    ``jac="cs"`` on to the method. `x0` may also be an n-D array, a complex array or a nested dict
    of arrays and numbers; the functions and the result then have that form, and so may `bounds`.
    A `torch.nn.Module` is trained in place.

    `method` is one of this package's methods, or its name in either package's spelling. The
    default is `slsqp` with constraints, or `trust_constr` if there are also over 300 variables;
    `lbfgsb` with bounds; and otherwise `bfgs`. A default method calls `callback` with one argument
    and ignores what it returns. A `method` of your own, as a callable, is handed to SciPy.
    """
    if method is None:
        constraints = each_constraint(constraints)
        method = scipys_default(bounds, constraints)
        if method is slsqp and _is_large(x0, options or {}):
            method, callback = trust_constr, None if callback is None else plain(callback)
    elif isinstance(method, str):
        method = find_method(method) or _refuse_unknown(method)
    inputs = {"jac": jac, "hess": hess, "hessp": hessp, "bounds": bounds}
    inputs |= {"constraints": constraints, "callback": callback}
    if tol is not None:  # a call with no options has none to sort
        inputs["tol"] = tol
    if isinstance(method, Method):
        return method(fun, x0, args, **(inputs | dict(options or {})))
    return scipy.optimize.minimize(fun, x0, args, method, options=options, **inputs)


def scipys_default(bounds: Any, constraints: Any) -> Method:
    return slsqp if constraints else bfgs if bounds is None else lbfgsb


def _is_large(x0: Any, options: Mapping[str, Any]) -> bool:
    """Options that only `slsqp` has show that the caller counts on it."""
    if flatten(x0)[1].shape[0] <= _LARGE:
        return False
    own = all_options(slsqp.solver).keys() - all_options(trust_constr.solver).keys()
    return own.isdisjoint(options)


def _refuse_unknown(name: str) -> NoReturn:
    import difflib  # only a mistake pays for the import

    close = difflib.get_close_matches(name.lower(), [method.__name__ for method in METHODS], 1)
    raise ValueError(
        f"Unknown solver {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
    )
