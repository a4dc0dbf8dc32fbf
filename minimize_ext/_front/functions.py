"""The user's functions, from the forms that SciPy passes them in."""

from collections.abc import Callable
from math import isfinite, nan
from typing import Any, NamedTuple

import numpy as np

from .._parts.arrays import Array
from .._run.complex_pairs import library_of
from .._run.returns import split_pair
from .inputs import as_number


class Functions(NamedTuple):
    fun: Callable[..., Any]
    jac: Any
    """A function, True if `fun` returns the gradient too, or None."""
    hess: Any
    hessp: Any
    value: Callable[..., Any] | None = None
    """The value alone, where `fun` adds a gradient that costs time."""


def resolve_jac(fun: Callable[..., Any], jac: Any) -> tuple[Callable[..., Any], Any]:
    """The user's own `fun`, and `jac` as a function, True or None."""
    if not callable(fun):
        raise TypeError(f"`fun` must be a function, not {type(fun).__name__}.")
    # For jac=True SciPy wraps `fun` in a cache that is slow and cannot hold device arrays.
    if getattr(jac, "__self__", None) is fun and type(fun).__name__ == "MemoizeJac":
        return fun.fun, True
    if callable(jac) or jac is None:
        return fun, jac
    if isinstance(jac, bool | int | np.bool_):
        return fun, True if jac else None
    raise TypeError(f"`jac` must be a function, True or a difference scheme, not {jac!r}.")


def without_gradient(functions: Functions) -> Functions:
    """The functions for a method that takes only values."""
    fun = functions.fun

    def value(*args: Any) -> Any:
        return split_pair(fun(*args))[0]

    return functions._replace(fun=value if functions.jac is True else fun, jac=None)


def gradient_with(value: Any, convert: Callable[[], Array], x: Array) -> Array:
    """Convert the gradient that came with `value` at `x`. Outside the domain, anything will do."""
    try:
        return convert()
    except (TypeError, ValueError):
        if isfinite(as_number(value)):
            raise
        return library_of(x).full_like(x, nan)
