"""Calls the user's batched functions, and checks what they return."""

import contextvars
from collections.abc import Callable
from math import prod
from typing import Any

from numpy.ma import MaskedArray

from .._parts.arrays import Array
from .._parts.arrays.columns import Columns
from .returns import as_own_array, as_real, rounding_of

# How many numbers of x or of the data go into one call. On a CPU the function's temporaries then
# stay in the cache, which made a curve fit four times faster. On a GPU they stay of bounded size.
_HOST_BLOCK, _DEVICE_BLOCK = 2**16, 2**24
# Fewer problems than this would not repay a function's own overhead.
_LEAST_BLOCK = 1024


class BatchFunctions:
    """`fun` and `jac` for points that are columns. What they give has the problems as rows.

    `jac` is a function, True if `fun` returns the derivatives too, or None.
    """

    def __init__(
        self,
        op: Columns,
        fun: Callable[..., Any],
        jac: Any,
        data: tuple[Array, ...],
        args: tuple[Any, ...],
        residuals: bool,
    ) -> None:
        self.op, self.fun, self.jac, self.data, self.args = op, fun, jac, data, args
        self.call = contextvars.copy_context().run
        self.precision = op.eps
        self.outputs = None if residuals else 1
        """How many values `fun` gives for a problem."""
        self.residuals = residuals
        self.masked: Any = None
        """What the last call of `fun` returned, if that was a masked array."""
        width = max([op.n, *(prod(array.shape[1:]) for array in data)])
        on_cpu = op.on_host or str(op.device) == "cpu"
        self.block = max((_HOST_BLOCK if on_cpu else _DEVICE_BLOCK) // width, _LEAST_BLOCK)

    def values(self, x: Array, data: tuple[Array, ...]) -> Array:
        """A new (B, m) array."""
        returned = self._call(self.fun, x, data)
        return self._as_values(self._pair(returned)[0] if self.jac is True else returned, x)

    def with_derivatives(self, x: Array, data: tuple[Array, ...]) -> tuple[Array, Array]:
        """The values, and (B, m, n) derivatives that are valid until the next call."""
        if self.jac is True:
            values, derivatives = self._pair(self._call(self.fun, x, data))
            values = self._as_values(values, x)
        else:
            values, derivatives = self.values(x, data), self._call(self.jac, x, data)
        op, (count, m) = self.op, values.shape
        derivatives = op.asarray(as_real(op, derivatives, "`jac`"))
        expected = (count, m, op.n) if self.residuals else (count, op.n)
        if tuple(derivatives.shape) != expected:
            raise ValueError(
                f"`jac` returned shape {tuple(derivatives.shape)}, but x has shape "
                f"{(count, op.n)}, which needs {expected}."
            )
        return values, derivatives if self.residuals else derivatives[:, None, :]

    def _call(self, function: Callable[..., Any], x: Array, data: tuple[Array, ...]) -> Any:
        try:
            return self.call(function, self.op.transpose(x), *data, *self.args)
        except (ValueError, IndexError, RuntimeError) as error:  # as unequal shapes raise
            error.add_note(
                f"x had {x.shape[-1]} rows. A batch's functions are called with any number of its "
                "problems, so arrays with a row for each problem must be passed as `data`."
            )
            raise

    def _pair(self, returned: Any) -> Any:
        if not isinstance(returned, tuple | list) or len(returned) != 2:
            raise ValueError("With jac=True, `fun` must return (values, derivatives).")
        return returned

    def _as_values(self, returned: Any, x: Array) -> Array:
        op, count = self.op, x.shape[-1]
        if isinstance(returned, tuple) and len(returned) == 2 and hasattr(returned[0], "shape"):
            raise ValueError(
                "`fun` returned a pair. If it is (values, derivatives), pass jac=True."
            )
        values = (as_real if x.dtype == op.dtype else as_own_array)(op, returned, "`fun`")
        shape = tuple(values.shape)
        if self.outputs is None and len(shape) == 2:
            self.outputs = shape[1]
        if self.residuals and shape != (count, self.outputs):
            raise ValueError(
                f"`fun` must return a row of residuals for each of the {count} rows of x, as "
                f"many every time, not shape {shape}."
            )
        if not self.residuals and shape not in ((count,), (count, 1)):
            raise ValueError(
                f"`fun` must return one value for each of the {count} rows of x, not shape "
                f"{shape}. Sum with axis=1, and pass arrays with a row for each problem as `data`."
            )
        self.masked = returned if isinstance(returned, MaskedArray) else None
        if values.dtype != x.dtype:
            self.precision = max(self.precision, rounding_of(op, returned, values))
        values = op.xp.astype(values, x.dtype, copy=True)
        return values if values.ndim == 2 else values[:, None]
