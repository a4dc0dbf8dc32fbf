"""Rules that are written with BLAS's `axpy` and `scal`, for the innermost loops.

On short NumPy vectors a BLAS call costs a fifth of the NumPy calls that it stands for. Everywhere
else the rule is fused as usual.
"""

from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import numpy as np
from scipy.linalg import blas

from . import Array, Rule, Scalar, Space

# Longer vectors would wake the threads of SciPy's BLAS, which then compete with NumPy's.
_BLAS_UP_TO = 5000


class Linear:
    """The `op` of such a rule: an ordinary `op`, with two more operations."""

    n = 0
    """What `axpy` takes as the length."""

    def __init__(self, op: Any) -> None:
        self.copy, self.dot, self.keep = op.copy, op.dot, op.keep
        self.minimum, self.maximum = op.minimum, op.maximum

    def axpy(self, x: Array, y: Array, n: int, a: Scalar) -> None:
        y += x * a

    def scal(self, a: Scalar, x: Array) -> None:
        x *= a


class Blas:
    copy = staticmethod(np.ndarray.copy)
    keep, minimum, maximum = np.multiply, np.minimum, np.maximum

    def __init__(self, n: int, dtype: np.dtype) -> None:
        self.n = n
        names = "dot", "axpy", "scal", "nrm2"
        self.dot, self.axpy, self.scal, self.nrm2 = blas.get_blas_funcs(names, dtype=dtype)
        self.gemv, self.ger = blas.get_blas_funcs(("gemv", "ger"), dtype=dtype)
        self.iamax = blas.idamax if dtype == np.float64 else blas.isamax


_blas = cache(Blas)


def blas_of(space: Space) -> Blas | None:
    """BLAS's routines, if they suit this space. Their scalars are Python floats."""
    return _blas(space.n, space.dtype) if space.on_host and space.n <= _BLAS_UP_TO else None


@cache
def _as_ordinary(rule: Rule) -> Rule:
    return wraps(rule)(lambda op, *operands: rule(Linear(op), *operands))


def compile_linear(space: Space, rule: Rule) -> Callable[..., Any]:
    """As `Space.compile`, for a rule whose `op` is a `Linear`."""
    op = blas_of(space)
    return space.compile(_as_ordinary(rule)) if op is None else partial(rule, op)


def norm(space: Space, v: Array) -> float:
    """The 2-norm, even where the squares would overflow or vanish."""
    if space.on_host and space.n <= _BLAS_UP_TO:
        return _blas(space.n, space.dtype).nrm2(v)
    (square,) = space.floats(space.dot(v, v))
    if space.tiny < square * space.eps and square < np.inf:
        return square**0.5
    (largest,) = space.floats(space.max_abs(v))
    if not space.tiny < largest < np.inf:
        return largest
    shares = v / largest
    return largest * space.floats(space.dot(shares, shares))[0] ** 0.5


def inner(space: Space, a: Array, b: Array) -> float:
    """The inner product, fetched to the host."""
    if space.on_host and space.n <= _BLAS_UP_TO:
        return _blas(space.n, space.dtype).dot(a, b)
    return space.floats(space.dot(a, b))[0]
