"""Vector operations for NumPy: the cheapest calls when small, compiled loops when large."""

from collections.abc import Callable
from functools import cache
from types import MethodType
from typing import Any

import numpy as np

from .space import Array, Rule, Scalar, Space, inner_product

# Below this length a whole solve is usually over before Numba has started (0.3 s). The choice
# depends on the length alone, so that a run gives the same bits every time.
COMPILED_FROM = 50_000


@cache
def _limits(dtype: np.dtype) -> tuple[float, float, float]:
    limits = np.finfo(dtype)
    return float(limits.eps), float(limits.smallest_normal), float(limits.max)


class NumPySpace(Space):
    on_host = True
    xp = np
    device = "cpu"
    array_type = np.ndarray

    # A small problem's time goes into calls, so these skip every layer of Python.
    scalar: Any = float
    copy: Any = staticmethod(np.ndarray.copy)
    sqrt: Any = staticmethod(np.sqrt)
    minimum: Any = staticmethod(np.minimum)
    maximum: Any = staticmethod(np.maximum)
    where: Any = staticmethod(np.where)
    keep: Any = staticmethod(np.multiply)
    dot: Any = staticmethod(np.ndarray.dot)
    stack: Any = staticmethod(np.array)
    diagonal: Any = staticmethod(np.ndarray.diagonal)
    matmul: Any = staticmethod(np.ndarray.dot)

    def __init__(self, x: np.ndarray) -> None:
        self.dtype = x.dtype
        self.n = x.shape[-1]
        self.shape = (self.n,)
        self.eps, self.tiny, self.huge = _limits(x.dtype)

    def holds(self, value: Any, shape: tuple[int, ...] | None = None) -> bool:
        return (
            type(value) is np.ndarray
            and value.dtype is self.dtype
            and value.shape == (self.shape if shape is None else shape)
        )

    def contiguous(self, a: Array) -> Array:
        return np.ascontiguousarray(a)  # type: ignore[return-value]

    def asarray(self, values: Any) -> Array:
        return np.asarray(values, self.dtype)

    def zeros(self, shape: int | tuple[int, ...]) -> Array:
        return np.zeros(shape, self.dtype)

    def eye(self, size: int) -> Array:
        identity = np.zeros((size, size), self.dtype)
        identity.ravel()[:: size + 1] = 1
        return identity

    def to_host(self, a: Array) -> np.ndarray:
        return a  # type: ignore[return-value]

    def floats(self, *scalars: Scalar) -> list[float]:
        if len(scalars) == 2:  # by far the commonest, and `map` would triple its cost
            a, b = scalars
            return [float(a), float(b)]
        return [*map(float, scalars)]

    def any(self, mask: Array) -> bool:
        return np.count_nonzero(mask) > 0  # type: ignore[return-value]

    def blend(self, condition: Array, a: Array, scratch: Array) -> Array:
        # A third of the cost of `where` when small.
        np.putmask(scratch, condition, a)  # type: ignore[arg-type]
        return scratch

    def max_abs(self, a: Array) -> Scalar:
        magnitudes: Any = abs(a)
        return magnitudes.item(magnitudes.argmax())  # a third of the cost of `max` when small

    def compile(self, rule: Rule) -> Callable[..., Any]:
        return MethodType(rule, self)  # the interpreter calls this faster than a `partial`


class CompiledSpace(NumPySpace):
    """Long vectors, for which passes over memory are what costs."""

    def __init__(self, x: np.ndarray) -> None:
        from .cpu_kernel import thread_count  # imports Numba

        super().__init__(x)
        self.threads = thread_count(self.n)
        self._inner_product = self.compile(inner_product)

    def holds(self, value: Any, shape: tuple[int, ...] | None = None) -> bool:
        return super().holds(value, shape) and value.flags.c_contiguous

    def compile(self, rule: Rule) -> Callable[..., Any]:
        from .cpu_kernel import CpuKernel

        return CpuKernel(rule, self, self.threads)

    def dot(self, a: Array, b: Array) -> Scalar:
        # BLAS would wake its own threads, which then spin against the kernels' and the user's.
        return self._inner_product(a, b)[0] if self.holds(a) and self.holds(b) else a.dot(b)  # type: ignore[attr-defined]
