"""`replace_scipy`."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np
import scipy.optimize

from .._parts.checks import unmasked
from . import fmin
from .inputs import each_constraint, start_vector
from .methods import find_method
from .minimize import minimize, scipys_default
from .scalar import SCALAR_METHODS

_SCALAR_METHODS = {name: SCALAR_METHODS[name] for name in ("brent", "bounded", "golden")}

_lock = threading.Lock()
_open_blocks = 0  # in all threads
_undo = ExitStack()
_signature = cache(inspect.signature)  # reading them all takes as long as a small solve


@contextmanager
def replace_scipy() -> Iterator[None]:
    """Within this context, SciPy's method strings run this package's methods.

    It covers `scipy.optimize.minimize` and `minimize_scalar`, and the older `fmin`, every
    `fmin_*`, `fminbound`, `brent` and `golden`, however and whenever they were imported. So it
    reaches libraries that call SciPy for you. Methods given as callables run as before.

    It holds for all threads of this process, may be nested, and restores SciPy when the last
    block ends.

    Examples
    --------
    >>> with replace_scipy():
    ...     model = LogisticRegression().fit(X, y)
    """
    global _open_blocks
    with _lock:
        if not _open_blocks:
            _divert(scipy.optimize.minimize, _minimize)
            _divert(scipy.optimize.minimize_scalar, _minimize_scalar)
            for name in fmin.REPLACEMENTS:
                _divert(getattr(scipy.optimize, name), partial(_older, name))
        _open_blocks += 1
    try:
        yield
    finally:
        with _lock:
            _open_blocks -= 1
            if not _open_blocks:
                _undo.close()


def _older(name: str, _: Callable[..., Any], given: dict[str, Any]) -> Any:
    return fmin.REPLACEMENTS[name](given)


def _minimize(original: Callable[..., Any], given: dict[str, Any]) -> Any:
    method = given.get("method")
    # Only a namesake equals a string, and only SciPy's spelling of its name.
    if method is None or (isinstance(method, str) and find_method(method) == method):
        # As in SciPy, x0 is a real NumPy vector, whatever else our methods would make of it.
        given["x0"] = start_vector(np.asarray(unmasked(given["x0"])))
        if method is None:  # the caller expects SLSQP's fields and status codes at any size
            given["constraints"] = each_constraint(given.get("constraints", ()))
            given["method"] = scipys_default(given.get("bounds"), given["constraints"])
        return minimize(**given)
    return original(**given)


def _minimize_scalar(original: Callable[..., Any], given: dict[str, Any]) -> Any:
    method = given.get("method") or ("brent" if given.get("bounds") is None else "bounded")
    if isinstance(method, str):
        method = _SCALAR_METHODS.get(method.lower(), method)
    return original(**given | {"method": method})


def _forward(*args: Any, _to: Callable[..., Any], **keywords: Any) -> Any:
    return _to(*args, **keywords)


def _divert(function: Any, replacement: Callable[..., Any]) -> None:
    """Make `function` call `replacement(original, arguments by name)`.

    Callers hold SciPy's functions in their own globals, default arguments and closures, which
    rebinding a name would not reach. So the function object stays, and its body is exchanged.
    """
    function = inspect.unwrap(function)
    code, keyword_defaults = function.__code__, function.__kwdefaults__
    original = FunctionType(code, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = keyword_defaults
    signature = _signature(function)

    def diverted(*args: Any, **keywords: Any) -> Any:
        return replacement(original, signature.bind(*args, **keywords).arguments)

    # In this order, and undone in reverse, the function works at every moment for other threads.
    function.__signature__ = signature
    _undo.callback(delattr, function, "__signature__")
    for name, value in [
        ("__kwdefaults__", {**(keyword_defaults or {}), "_to": diverted}),
        ("__code__", _forward.__code__),
    ]:
        _undo.callback(setattr, function, name, getattr(function, name))
        setattr(function, name, value)
