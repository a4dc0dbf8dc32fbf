"""Vector operations for any array API library."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import array_api_compat
import numpy as np

from .floats import FLOATS, PerProblemOps
from .protocol import Array, Operand

Scalar = Array | float
"""A number that may still be on the device. `Space.floats` fetches it."""
Rule = Callable[..., Any]
"""A formula `rule(op, *operands)` over whole vectors. See `Space.compile`."""

HOST_NUMBERS = (float, int, np.generic)
# Asking the system how much memory is free costs more than a small solve does.
_ALWAYS_FITS = 2**26


def inner_product(op: "Space", a: Array, b: Array) -> tuple[Scalar]:
    return (op.dot(a, b),)


def to_numpy(array: Any) -> np.ndarray:
    """An array of any library, dtype and shape, on the host. It may share memory with `array`."""
    if isinstance(array, np.ndarray):
        return array
    if array_api_compat.is_cupy_array(array):
        return array.get(order="A")
    if array_api_compat.is_torch_array(array):  # its DLPack takes no device before PyTorch 2.9
        return array.numpy(force=True)
    return np.from_dlpack(array, device="cpu")


class Space:
    """The vectors of one problem: their library, device, dtype and length.

    Nothing here waits for the device except `floats` and `to_host`.
    """

    on_host = False
    """Whether reading a scalar is free."""
    vector_ndim = 1
    each: PerProblemOps = FLOATS
    """Operations on the numbers that a problem has one of."""

    def __init__(self, x: Array) -> None:
        self.xp: Any = array_api_compat.array_namespace(x)
        self.device: Any = array_api_compat.device(x)
        self.dtype: Any = x.dtype
        self.n: int = x.shape[-1]
        limits = self.xp.finfo(x.dtype)
        self.eps, self.tiny = float(limits.eps), float(limits.smallest_normal)
        self.huge = float(limits.max)
        self.array_type: type[Any] = type(x)

    def active(self) -> AbstractContextManager[Any]:
        """A context in which new arrays land on this space's device."""
        return nullcontext()

    def for_any_thread(self, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        """`function`, run on this space's device and this thread's stream whoever calls it."""
        return function

    def asarray(self, values: Any) -> Array:
        """`values` with this space's library, device and dtype; not a copy if it has them."""
        return self.xp.asarray(values, dtype=self.dtype, device=self.device)

    def holds(self, value: Any, shape: tuple[int, ...] | None = None) -> bool:
        """Whether `value` is ready for use as a vector (or an array of `shape`) of this space."""
        return (
            type(value) is self.array_type
            and value.dtype == self.dtype
            and value.shape == ((self.n,) if shape is None else shape)
            and not getattr(value, "requires_grad", False)
        )

    def contiguous(self, a: Array) -> Array:
        """`a`, laid out as a fused kernel needs it."""
        return a

    def zeros(self, shape: int | tuple[int, ...]) -> Array:
        return self.xp.zeros(shape, dtype=self.dtype, device=self.device)

    def full(self, shape: int | tuple[int, ...], value: float) -> Array:
        return self.xp.full(shape, value, dtype=self.dtype, device=self.device)

    def eye(self, size: int) -> Array:
        return self.xp.eye(size, dtype=self.dtype, device=self.device)

    def stack(self, rows: list[Array]) -> Array:
        return self.xp.stack(rows)

    def diagonal(self, matrix: Array) -> Array:
        return self.xp.linalg.diagonal(matrix)

    def column(self, v: Array) -> Array:
        """An entry for each variable, in the shape that broadcasts against this space's vectors."""
        return v

    def any(self, mask: Array) -> bool:
        """Whether the mask holds anywhere. This waits for the device."""
        return self.floats(self.xp.sum(self.xp.astype(mask, self.dtype)))[0] > 0

    def to_host(self, a: Array) -> np.ndarray:
        """A NumPy array with the values of `a`, which it may share memory with."""
        return to_numpy(a)

    def floats(self, *scalars: Scalar) -> list[float]:
        """The scalars as Python floats, all fetched in one transfer."""
        remote = [s for s in scalars if not isinstance(s, HOST_NUMBERS)]
        fetched = iter(self._fetch(remote) if remote else ())
        return [float(s) if isinstance(s, HOST_NUMBERS) else next(fetched) for s in scalars]

    def scalar(self, value: Scalar) -> Scalar:
        """`value` in the form that is cheapest for arithmetic, without waiting for the device."""
        return value

    def _fetch(self, scalars: list[Array]) -> list[float]:
        xp = self.xp
        widest = xp.result_type(self.dtype, *(s for s in scalars if s.dtype == xp.float64))
        return self.to_host(xp.stack([xp.astype(s, widest) for s in scalars])).tolist()

    def require(self, elements: int, what: str, advice: str) -> None:
        """Refuse, before allocating them, `elements` numbers that would not fit in memory."""
        needed = elements * self.xp.finfo(self.dtype).bits // 8
        if needed > _ALWAYS_FITS and needed > (free := self._free_bytes()):
            raise MemoryError(
                f"{what} needs {needed / 2**30:.1f} GiB for {self.n} variables, but "
                f"{free / 2**30:.1f} GiB of memory is free. {advice}"
            )

    def _free_bytes(self) -> int:
        from .machine import free_memory  # only large problems pay for the import

        return free_memory()

    def compile(self, rule: Rule) -> Callable[..., Any]:
        """`rule(op, *operands)` as a function of its operands, in one pass over memory if possible.

        A rule is plain array code, limited to arithmetic, comparisons, `&`, `|`, `abs` and the
        methods of `op` below. It may update an operand in place (`m *= beta`, `out[...] = v`).
        It returns nothing or a tuple of new vectors and reductions; a reduction cannot be used
        again inside the rule. It may branch on operands that are `None`, `True` or `False`.
        Vector operands should be contiguous, or one number broadcast; those updated must be.
        """
        return partial(rule, self)

    # What a rule may ask of `op`. Each also works alone, outside a rule.

    def copy(self, a: Array) -> Array:
        return self.xp.asarray(a, copy=True)

    def sqrt(self, a: Array) -> Array:
        return self.xp.sqrt(a)

    def minimum(self, a: Array, b: Operand) -> Array:
        return self.xp.minimum(a, self.asarray(b))

    def maximum(self, a: Array, b: Operand) -> Array:
        return self.xp.maximum(a, self.asarray(b))

    def where(self, condition: Array, a: Operand, b: Operand) -> Array:
        return self.xp.where(condition, self.asarray(a), self.asarray(b))

    def blend(self, condition: Array, a: Array, scratch: Array) -> Array:
        """`where` for two vectors, of which the second may be overwritten."""
        return self.where(condition, a, scratch)

    def keep(self, a: Array, mask: Array) -> Array:
        """`a` where `mask` holds and zero elsewhere, for finite `a`."""
        return self.where(mask, a, 0.0)

    def dot(self, a: Array, b: Array) -> Scalar:
        """The inner product of two vectors."""
        return a @ b

    def max_abs(self, a: Array) -> Scalar:
        """The largest magnitude in a vector; NaN if it holds one."""
        return self.xp.max(abs(a))

    def matmul(self, a: Array, b: Array) -> Array:
        """`a @ b`. In a rule: rows times a vector, or weights times rows."""
        return a @ b
