"""A batch's starts, bounds and data, from the forms that people give them in."""

from math import inf, nan
from typing import Any

import array_api_compat
import numpy as np
from scipy.optimize import Bounds

from .._parts.arrays import Array, on_device_of, space_of
from .._parts.arrays.columns import Columns
from .._parts.box import Box
from .._parts.checks import stacked, unmasked
from .._run.returns import as_own_array
from .inputs import is_empty, is_foreign, make_box, refuse_transposed, start_vector

_BOUNDS_ADVICE = (
    "`bounds` must be a (lower, upper) pair for each variable, whose limits are numbers or have an "
    "entry for each problem; an array of shape (B, n, 2); or a `Bounds` of (B, n) arrays."
)


def start_rows(x0: Any, xp: Any) -> Array:
    """A new (B, n) float32 or float64 array, in the library `xp` or else in that of `x0`."""
    x0 = x0 if is_foreign(x0) else np.asarray(unmasked(stacked(x0)))
    shape = tuple(x0.shape)
    if len(shape) != 2:
        raise ValueError(
            f"`x0` must have shape (B, n), a row for each problem, not {shape}. "
            "Repeat one start with `tile(x0, (B, 1))`."
        )
    with on_device_of(x0):
        flat = start_vector(_library(x0).reshape(x0, (-1,)), xp)
        return _library(flat).reshape(flat, shape)


def _library(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else array_api_compat.array_namespace(array)


def data_rows(op: Columns, data: Any, size: int) -> tuple[Array, ...]:
    """Each array of `data` on the batch's device, with its dtype kept."""
    arrays = []
    for k, array in enumerate(data if isinstance(data, tuple | list) else (data,)):
        array = as_own_array(op, array, "`data`") if is_foreign(array) else stacked(array)
        if tuple(array.shape[:1]) != (size,):
            raise ValueError(
                f"`data[{k}]` has shape {tuple(array.shape)}, but needs a row for each of the "
                f"{size} problems. What all problems share goes in `args`."
            )
        arrays.append(array if op.on_host else op.xp.asarray(unmasked(array), device=op.device))
    return tuple(arrays)


def batch_box(op: Columns, bounds: Any, x0: Array, fit: bool) -> tuple[Box | None, Array | None]:
    """The bounds as (n, B) arrays, and which problems' own bounds hold a point, unless all do."""
    xp, sides, size = op.xp, _own_sides(op, bounds), x0.shape[0]
    if sides is None:
        box = make_box(op.single, bounds)
        if box is None:
            return None, None
        refuse_transposed(op, bounds, x0, fit)
        return Box(*(xp.broadcast_to(side[:, None], (op.n, size)) for side in box)), None
    try:
        sides = [xp.broadcast_to(side, (size, op.n)) for side in sides]
    except (ValueError, RuntimeError):
        shapes = " and ".join(str(tuple(side.shape)) for side in sides)
        raise ValueError(
            f"The bounds have shapes {shapes}, but `x0` has shape {(size, op.n)}."
        ) from None
    pairs, usable = xp.stack(sides, axis=-1), None
    if xp.any(empty := is_empty(*sides)):
        usable = ~xp.any(empty, axis=1)
        pairs = xp.where(usable[:, None, None], pairs, xp.full_like(pairs, nan))
    box = make_box(space_of(op.zeros(size * op.n)), xp.reshape(pairs, (-1, 2)))
    return box and Box(*(op.transpose(xp.reshape(side, (size, op.n))) for side in box)), usable


def _own_sides(op: Columns, bounds: Any) -> list[Array] | None:
    """The lower and upper limits with the problems as rows, or None if the problems share them."""

    def limit(values: Any, missing: float) -> Array:
        if is_foreign(values):
            values = as_own_array(op, values, "`bounds`")
        else:
            values = np.asarray(missing if values is None else unmasked(values))
            if values.dtype == object:
                values = np.where(np.equal(values, np.array(None)), missing, values).astype(float)
        return op.xp.asarray(values, dtype=op.xp.float64, device=op.device)

    if isinstance(bounds, Bounds):
        sides = [limit(bounds.lb, -inf), limit(bounds.ub, inf)]
        return sides if max(side.ndim for side in sides) > 1 else None
    if isinstance(bounds, list | tuple) and bounds:
        if not all(_is_pair(pair) for pair in bounds):
            raise ValueError(_BOUNDS_ADVICE)
        lower = [limit(pair[0], -inf) for pair in bounds]
        upper = [limit(pair[1], inf) for pair in bounds]
        if all(value.ndim == 0 for value in lower + upper):
            return None
        if len({tuple(value.shape) for value in lower + upper} - {(), (1,)}) > 1:
            raise ValueError(_BOUNDS_ADVICE)
        return [op.xp.stack(op.xp.broadcast_arrays(*side), axis=-1) for side in (lower, upper)]
    if getattr(bounds, "ndim", 0) == 3 and bounds.shape[-1] == 2:
        return [limit(bounds[..., 0], -inf), limit(bounds[..., 1], inf)]
    return None


def _is_pair(pair: Any) -> bool:
    if isinstance(pair, list | tuple):  # nested lists could be either form of per-problem bounds
        return len(pair) == 2 and not any(isinstance(limit, list | tuple) for limit in pair)
    return tuple(getattr(pair, "shape", ())) == (2,)
