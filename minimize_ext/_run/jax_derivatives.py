"""Derivatives of a JAX function of the solver's vector, compiled where the function allows it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .complex_pairs import to_pairs
from .returns import NoSecondDerivative, refuse_odd_value, untraceable

# So many traces must agree for `fun` to be compiled. One tossed coin passes once in 128 times.
_TRACES = 8

Function = Callable[..., Any]
Way = Callable[..., Any]
"""`way(f, x, *vectors)` takes a derivative of the function `f` of x alone."""


def _scalar(f: Function, x: Any) -> tuple[Any, Any]:
    """What to differentiate, and the value as it was returned, which the caller checks."""
    value = f(x)
    refuse_odd_value(value)
    return jnp.asarray(value).real.sum() * 1.0, value


def _vector(f: Function, x: Any) -> tuple[Any, Any]:
    value = jnp.asarray(f(x))
    return to_pairs(value.ravel()) if jnp.iscomplexobj(value) else value.ravel(), value


def _value(f: Function, x: Any, *vectors: Any) -> Any:
    return f(x)


def with_gradient(f: Function, x: Any) -> tuple[Any, Any]:
    return jax.grad(partial(_scalar, f), has_aux=True)(x)[::-1]


def with_columns(f: Function, x: Any) -> tuple[Any, Any]:
    return jax.jacfwd(partial(_vector, f), has_aux=True)(x)[::-1]


def with_rows(f: Function, x: Any) -> tuple[Any, Any]:
    return jax.jacrev(partial(_vector, f), has_aux=True)(x)[::-1]


def with_forward_gradient(f: Function, x: Any) -> tuple[Any, Any]:
    """A pass for each variable, for loops of unknown length, which reverse mode cannot follow."""

    def slope(k: Any) -> Any:
        axis = jnp.zeros_like(x).at[k].set(1)
        return jax.jvp(partial(_scalar, f), (x,), (axis,), has_aux=True)[1]

    return f(x), jax.lax.map(slope, jnp.arange(len(x)))


def _product(gradient: Way, f: Function, x: Any, p: Any) -> Any:
    return jax.jvp(lambda x: gradient(f, x)[1], (x,), (p,))[1]


def _matrix(gradient: Way, f: Function, x: Any) -> Any:
    return jax.jacfwd(lambda x: gradient(f, x)[1])(x)


GRADIENT = with_gradient, with_forward_gradient
JACOBIAN = with_columns, with_rows
"""Forward mode suits many residuals, but cannot follow a `custom_vjp`."""
PRODUCT = tuple(partial(_product, gradient) for gradient in GRADIENT)
HESSIAN = tuple(partial(_matrix, gradient) for gradient in GRADIENT)


class Traceable:
    """`fun(x, *batch, *args)`. The arrays in `args` are inputs of its compiled code.

    A function that is jitted already cannot change, so its code may be `kept` for later runs.
    """

    def __init__(
        self, fun: Function, args: tuple[Any, ...], kept: dict[Any, Function] | None
    ) -> None:
        self.fun, self.args = fun, args
        leaves, self.layout = jax.tree.flatten(args)
        traced = [_is_array(v) or (kept is not None and type(v) is float) for v in leaves]
        self.arrays = [jnp.asarray(v) for v, yes in zip(leaves, traced, strict=True) if yes]
        self.fixed = [None if yes else v for v, yes in zip(leaves, traced, strict=True)]
        plain = all(v is None or type(v) in (bool, int, str) for v in self.fixed)
        self.kept = kept if plain else None
        self.is_random: bool | None = None if kept is None else False

    def versions(self, ways: Sequence[Way], *inputs: Any) -> Iterator[Function]:
        """Each way as a function of (x, vectors, batch): compiled at first, then as it is."""
        apply = partial(_apply, self.fun, self.layout, self.fixed)
        if self.is_random is None:
            self.is_random = _is_random(partial(apply, _value), self.arrays, *inputs)
        for way in () if self.is_random else ways:
            code: Function = jax.jit(partial(apply, way))
            if self.kept is not None:
                code = self.kept.setdefault((way, self.layout, repr(self.fixed)), code)
            yield partial(code, self.arrays)
        for way in ways:
            yield partial(self._eagerly, way)

    def _eagerly(self, way: Way, x: Any, vectors: Any, batch: Any) -> Any:
        return way(lambda x: self.fun(x, *batch, *self.args), jnp.asarray(x), *vectors)


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) or (type(leaf) is np.ndarray and leaf.dtype.kind in "biufc")


def _apply(
    fun: Function,
    layout: Any,
    fixed: list[Any],
    way: Way,
    arrays: list[Any],
    x: Any,
    vectors: Any,
    batch: Any,
) -> Any:
    given = iter(arrays)
    args = layout.unflatten([next(given) if leaf is None else leaf for leaf in fixed])
    return way(lambda x: fun(x, *batch, *args), x, *vectors)


class Derivative:
    """The first of `ways` that works, as a function of x, so many `vectors`, a batch and args."""

    def __init__(self, function: Traceable, ways: Sequence[Way], vectors: int = 0) -> None:
        self.function, self.ways, self.vectors = function, ways, vectors
        self._chosen: Function | None = None

    def __call__(self, x: Any, *rest: Any) -> Any:
        function, count = self.function, self.vectors
        inputs = x, rest[:count], rest[count : len(rest) - len(function.args)]
        if self._chosen is not None:
            return _on_host(self._chosen(*inputs))
        error = None
        for version in function.versions(self.ways, *inputs):
            try:
                found = _on_host(version(*inputs))
            except Exception as failure:
                error = error or failure
            else:
                self._chosen = version
                return found
        if self.ways in (PRODUCT, HESSIAN):  # the gradient has worked
            raise NoSecondDerivative from error
        refuse_odd_value(function.fun(x, *rest[count:]))  # an error of its own comes first
        raise untraceable("JAX", "JAX", "`float()`, `.item()`, `math`") from error


def _on_host(found: Any) -> Any:
    """NumPy's views of what a way gave."""
    if type(found) is not tuple:
        return np.asarray(found)[()]
    value, derivative = found
    return np.asarray(value)[()], np.asarray(derivative)


def _is_random(function: Function, *inputs: Any) -> bool:
    """Whether traces differ. Compiling would then freeze the numbers that one of them drew."""

    def run(*inputs: Any) -> Any:
        with jax.ensure_compile_time_eval():  # so a key that `fun` splits and keeps is a real one
            return function(*inputs)

    with suppress(Exception):  # what cannot be traced cannot be compiled either
        # Each is a new function, or JAX would reuse its first trace.
        traces = (jax.make_jaxpr(partial(run))(*inputs) for _ in range(_TRACES))
        first = next(traces)
        text = str(first)
        for other in traces:
            pairs = zip(first.consts, other.consts, strict=False)
            if text != str(other) or not all(a is b or (a == b).all() for a, b in pairs):
                return True
    return False
