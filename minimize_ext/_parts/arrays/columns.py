"""Vector operations for a batch, whose vectors are the columns of (n, B) arrays.

With the problems along the last axis, a number for each problem broadcasts against their vectors,
so rules written for one problem work unchanged. Sums over the variables then add whole rows, which
is several times faster on a CPU or a GPU than reducing a short last axis.
"""

from collections.abc import Callable
from functools import partial, reduce
from itertools import combinations_with_replacement
from operator import add
from typing import Any

import array_api_compat
import numpy as np

from .protocol import Array, Operand
from .space import HOST_NUMBERS, Rule, Space

# Up to this many rows are combined one by one, in the same order whatever the size of the batch.
_UNROLLED_UP_TO = 32
# Up to this size, NumPy's inner products beat its matrix product: twice over for 3 by 3.
_ENTRYWISE_UP_TO = 4


class Columns(Space):
    """The `op` of a batch: its reductions give a number for each problem."""

    vector_ndim = 2

    def __init__(self, single: Space) -> None:
        self.single = single
        """The space of one problem."""
        self.xp, self.device, self.dtype, self.n = single.xp, single.device, single.dtype, single.n
        self.eps, self.tiny, self.huge = single.eps, single.tiny, single.huge
        self.on_host, self.array_type = single.on_host, single.array_type
        self.each = self
        self._constants: dict[tuple[Any, Any], Array] = {}

    def _array(self, value: Any, other: Any) -> Array:
        """A number as an array with the dtype of `other`, sent to the device only once."""
        if not isinstance(value, HOST_NUMBERS):
            return value
        key = value, getattr(other, "dtype", self.dtype)
        if key not in self._constants:
            self._constants[key] = self.xp.asarray(value, dtype=key[1], device=self.device)
        return self._constants[key]

    def _fold(self, pairwise: Callable[..., Array], whole: Callable[..., Array], a: Array) -> Array:
        if a.shape[0] > _UNROLLED_UP_TO:
            return whole(a, axis=0)
        return reduce(pairwise, (a[k, ...] for k in range(a.shape[0])))

    def copy(self, a: Array) -> Array:
        return self.single.copy(a)

    def minimum(self, a: Operand, b: Operand) -> Array:
        return self.xp.minimum(self._array(a, b), self._array(b, a))

    def maximum(self, a: Operand, b: Operand) -> Array:
        return self.xp.maximum(self._array(a, b), self._array(b, a))

    def where(self, condition: Array | bool, a: Operand, b: Operand) -> Array:
        if isinstance(condition, bool):
            return a if condition else b  # type: ignore[return-value]
        return self.xp.where(condition, self._array(a, b), self._array(b, a))

    def divide(self, a: Operand, b: Operand) -> Array:
        return a / self._array(b, a)

    def negate(self, mask: Array) -> Array:
        return mask ^ True

    def filled(self, like: Array, value: float) -> Array:
        return self.full(like.shape[-1], value)

    def floats(self, *scalars: Array) -> list[Array]:  # type: ignore[override]
        """A batch's numbers stay where they are."""
        return list(scalars)

    def perhaps(self, mask: Array) -> bool:
        return not self.on_host or self.any(mask)

    def column(self, v: Array) -> Array:
        return v[:, None] if v.ndim else v

    def compile(self, rule: Rule) -> Callable[..., Any]:
        return partial(rule, self)

    def sum(self, a: Array) -> Array:
        """The sum over the first axis."""
        return self._fold(add, self.xp.sum, a)

    def max(self, a: Array) -> Array:
        """The maximum over the first axis."""
        return self._fold(self.xp.maximum, self.xp.max, a)

    def dot(self, a: Array, b: Array) -> Array:
        return self.sum(a * b)

    def max_abs(self, a: Array) -> Array:
        return self.max(abs(a))

    def matmul(self, a: Array, b: Array) -> Array:
        """Symmetric (n, n, B) matrices times vectors."""
        return self.sum(a * b[:, None, :])

    def take(self, a: Array, which: Array | slice) -> Array:
        """Some of the problems, by their indices or as a view."""
        if isinstance(which, slice):
            return a[..., which]
        return self.xp.take(a, which, axis=a.ndim - 1)

    def indices(self, mask: Array) -> Array:
        """Where `mask` holds. This waits for the device."""
        return self.xp.nonzero(mask)[0]

    def flip(self, a: Array) -> Array:
        """A view with the axes reversed, which moves the problems from one end to the other."""
        return self.xp.permute_dims(a, tuple(reversed(range(a.ndim))))

    def transpose(self, a: Array) -> Array:
        """As `flip`, in a new array that is laid out in row order."""
        flipped = self.flip(a)
        if self.on_host or array_api_compat.is_cupy_array(a):
            return flipped.copy(order="C")  # type: ignore[attr-defined]
        return self.copy(self.xp.reshape(self.xp.reshape(flipped, (-1,)), flipped.shape))

    def count(self, *masks: Array) -> list[int]:
        """How often each mask holds, waiting for the device once."""
        xp = self.xp
        if self.on_host:
            return [int(np.count_nonzero(mask)) for mask in masks]
        counts = [xp.sum(xp.astype(mask, xp.int32)) for mask in masks]
        return self.single.to_host(xp.stack(counts)).tolist()

    def any(self, mask: Array | bool) -> bool:
        return mask if isinstance(mask, bool) else self.count(mask)[0] > 0

    def ones_where(self, mask: Array) -> Array:
        """A mask as counts."""
        return self.xp.astype(mask, self.xp.int32)

    def counters(self, size: int) -> Array:
        return self.xp.zeros(size, dtype=self.xp.int32, device=self.device)

    def flags(self, size: int) -> Array:
        return self.xp.zeros(size, dtype=self.xp.bool, device=self.device)

    def spreader(self, mask: Array) -> Callable[[Array, Any], Array]:
        """`spread(values, others)` puts `values`, of the problems in `mask`, among `others`."""
        places = self.maximum(self.xp.cumulative_sum(self.ones_where(mask)) - 1, 0)
        return lambda values, others: self.where(mask, self.take(values, places), others)

    def squares(self, residuals: Array) -> Array:
        """The sum of squares of each row of a (B, m) array."""
        return self.xp.vecdot(residuals, residuals)

    def products(self, left: Array, right: Array) -> Array:
        """left' right for each of (B, m, j) and (B, m, k) matrices, as a (k, j, B) array."""
        return self.transpose(left.mT @ right)

    def symmetric_products(self, left: Array, right: Array) -> Array:
        """As `products`, where they are known to be symmetric."""
        n = right.shape[2]
        if not self.on_host or n > _ENTRYWISE_UP_TO:
            return self.products(left, right)
        result = np.empty((n, n, right.shape[0]), self.dtype)
        for j, k in combinations_with_replacement(range(n), 2):
            result[j, k] = result[k, j] = np.vecdot(left[:, :, j], right[:, :, k])
        return result


def columns_of(single: Space) -> Columns:
    """The batch operations that go with a space."""
    if array_api_compat.is_cupy_namespace(single.xp):
        from .cupy_columns import CuPyColumns  # CuPy is optional

        return CuPyColumns(single)
    return Columns(single)
