"""SciPy's older functions, such as `fmin`, in terms of our methods, for `replace_scipy`.

Each takes the arguments that its caller gave, by name. An argument left out stays out, so that our
default applies.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._parts.checks import unmasked
from .inputs import start_vector, unpacked
from .method import Method
from .methods import bfgs, cg, cobyla, lbfgsb, nelder_mead, newton_cg, powell, slsqp, tnc
from .scalar import bounded, brent, golden

_COMMON_NAMES = {
    "func": "fun",
    "f": "fun",
    "fprime": "jac",
    "epsilon": "eps",
    "maxfun": "maxfev",
    "retall": "return_all",
    "pgtol": "gtol",
    "brack": "bracket",
}


def _solve(method: Method, names: dict[str, str], given: dict[str, Any]) -> OptimizeResult:
    names = _COMMON_NAMES | names
    if "x0" in given:
        given["x0"] = start_vector(np.ravel(unmasked(given["x0"])))
    given["args"] = () if given.get("args") is None else unpacked(given["args"])
    return method(**{names.get(name, name): value for name, value in given.items()})


def _fmin(method: Method, names: dict[str, str], outputs: str, given: dict[str, Any]) -> Any:
    """`names` maps arguments to options, and `outputs` lists the fields of the full output."""
    full_output = given.pop("full_output", False)
    return _outputs(_solve(method, names, {"disp": 1} | given), outputs if full_output else "")


def _outputs(result: OptimizeResult, outputs: str) -> Any:
    fields = ["x", *outputs.split(), *(["allvecs"] if "allvecs" in result else ())]
    return result.x if len(fields) == 1 else tuple(result[name] for name in fields)


def _choose_gradient(given: dict[str, Any]) -> None:
    """Without `fprime` or `approx_grad`, these functions take the gradient from `func`."""
    given["fprime"] = None if given.pop("approx_grad", False) else given.get("fprime") or True


def _fmin_l_bfgs_b(given: dict[str, Any]) -> tuple[Any, float, dict[str, Any]]:
    _choose_gradient(given)
    if "factr" in given:
        given["ftol"] = given.pop("factr") * np.finfo(float).eps
    given.pop("disp", None)  # SciPy's prints nothing
    result = _solve(lbfgsb, {"m": "maxcor"}, given)
    names = {"grad": "jac", "task": "message", "funcalls": "nfev", "nit": "nit"}
    report = {name: result[field] for name, field in names.items()}
    return result.x, result.fun, report | {"warnflag": result.status}


def _fmin_tnc(given: dict[str, Any]) -> Any:
    _choose_gradient(given)
    given.pop("disp", None)  # like `messages`, it only sets how much SciPy's C code prints
    return _outputs(_solve(tnc, {"fmin": "minfev", "messages": "mesg_num"}, given), "nfev status")


def _fmin_slsqp(given: dict[str, Any]) -> Any:
    if (disp := given.pop("disp", None)) is not None:
        given["iprint"] = disp
    args, given["constraints"] = unpacked(given.get("args", ())), []
    for kind, name in (("eq", "eqcons"), ("ineq", "ieqcons")):
        vector, jac = given.pop(f"f_{name}", None), given.pop(f"fprime_{name}", None)
        pairs = [(fun, None) for fun in given.pop(name, ())] + ([(vector, jac)] if vector else [])
        given["constraints"] += [{"type": kind, "fun": c, "jac": j, "args": args} for c, j in pairs]
    return _fmin(slsqp, {"iter": "maxiter", "acc": "ftol"}, "fun nit status message", given)


def _fmin_cobyla(given: dict[str, Any]) -> Any:
    functions, args = given.pop("cons"), given.pop("consargs", None)
    args = given.get("args", ()) if args is None else args
    given["constraints"] = [{"type": "ineq", "fun": c, "args": args} for c in unpacked(functions)]
    return _solve(cobyla, {"rhoend": "tol", "maxfun": "maxiter"}, given).x


def _fminbound(given: dict[str, Any]) -> Any:
    given["bounds"] = given.pop("x1"), given.pop("x2")
    zero, func = np.zeros(np.broadcast(*given["bounds"]).shape), given["func"]
    if zero.ndim:  # SciPy gives x the shape of the bounds
        given["func"] = lambda x, *args: func(x + zero, *args)
    outputs = "fun status nfev" if given.pop("full_output", False) else ""
    result = _solve(bounded, {"xtol": "xatol", "maxfun": "maxiter"}, {"disp": 1} | given)
    result.x = result.x + zero
    return _outputs(result, outputs)


def _from_bracket(method: Method, outputs: str, given: dict[str, Any]) -> Any:
    full_output = given.pop("full_output", False)
    result = _solve(method, {}, given)
    if result.status > 1:  # no minimum was enclosed, and these functions return no status
        raise RuntimeError(result.message)
    return _outputs(result, outputs if full_output else "")


REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "fmin": partial(_fmin, nelder_mead, {"xtol": "xatol", "ftol": "fatol"}, "fun nit nfev status"),
    "fmin_powell": partial(_fmin, powell, {}, "fun direc nit nfev status"),
    "fmin_cg": partial(_fmin, cg, {}, "fun nfev njev status"),
    "fmin_bfgs": partial(_fmin, bfgs, {}, "fun jac hess_inv nfev njev status"),
    "fmin_ncg": partial(
        _fmin,
        newton_cg,
        {"fhess": "hess", "fhess_p": "hessp", "avextol": "xtol"},
        "fun nfev njev nhev status",
    ),
    "fmin_l_bfgs_b": _fmin_l_bfgs_b,
    "fmin_tnc": _fmin_tnc,
    "fmin_slsqp": _fmin_slsqp,
    "fmin_cobyla": _fmin_cobyla,
    "fminbound": _fminbound,
    "brent": partial(_from_bracket, brent, "fun nit nfev"),
    "golden": partial(_from_bracket, golden, "fun nfev"),
}
