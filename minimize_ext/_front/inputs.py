"""The start, the bounds and other arguments, from the forms that people give them in."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from math import inf
from operator import is_
from typing import Any

import array_api_compat
import numpy as np
from scipy.optimize import Bounds

from .._parts.arrays import Array, Space, on_device_of
from .._parts.box import Box
from .._parts.checks import unmasked
from .._run.returns import GPU_ADVICE

# From this length on, a limit that is the same for all variables is not stored for each.
_BROADCAST_FROM = 10_000
TWO_FORMS = (
    "A sequence is read as a (lower, upper) pair for each variable. To give all the lower limits "
    "and then all the upper ones, as for `least_squares`, write `Bounds(lower, upper)`."
)


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array of a library other than NumPy."""
    return not isinstance(value, np.ndarray | np.generic) and array_api_compat.is_array_api_obj(
        value
    )


def as_number(value: Any) -> float:
    """A number, or an array of one in any library, as a float."""
    value = unmasked(value)
    return float(value.item() if getattr(value, "ndim", 0) else value)


def unpacked(items: Any) -> tuple[Any, ...]:
    """What `*items` would give. Anything that is no sequence is the one item."""
    return tuple(items) if isinstance(items, Iterable) and not isinstance(items, str) else (items,)


def each_constraint(constraints: Any) -> tuple[Any, ...]:
    """From None, one constraint, or any sequence or array of them."""
    if isinstance(constraints, np.ndarray):
        return tuple(constraints.flat)
    if not constraints:
        return ()
    return (constraints,) if isinstance(constraints, Mapping) else unpacked(constraints)


def start_vector(x0: Any, xp: Any = None) -> Array:
    """A new 1-D float32 or float64 array, in the library `xp` or else in that of `x0`."""
    if type(x0) is np.ndarray and x0.dtype == float and x0.ndim == 1 and x0.size and xp is None:
        return x0.astype(float)
    x0 = start_array(x0)
    if xp is not None:
        if not hasattr(xp, "asarray"):
            raise TypeError(f"`xp` must be an array library, such as the module cupy, not {xp!r}.")
        with on_device_of(x0):
            x0 = xp.asarray(x0)
    xp = np if isinstance(x0, np.ndarray) else array_api_compat.array_namespace(x0)
    if x0.ndim > 1:
        raise ValueError(f"'x0' must only have one dimension, but has shape {tuple(x0.shape)}.")
    dtype = x0.dtype
    if dtype != xp.float64 and dtype != xp.float32:
        if xp.isdtype(dtype, "complex floating"):
            raise TypeError("'x0' must be real. Give real and imaginary parts as two variables.")
        dtype = xp.float32 if xp.isdtype(dtype, "real floating") else xp.float64
    with on_device_of(x0):
        x = xp.astype(x0 if x0.ndim else xp.reshape(x0, (1,)), dtype, copy=True)
    if not x.shape[0]:
        raise ValueError("'x0' is empty: there is nothing to minimise over.")
    return x


def start_array(x0: Any, name: str = "'x0'") -> Any:
    """`x0` as an array of numbers in a library that solvers work in. It may share its memory."""
    if array_api_compat.is_torch_array(x0):
        return x0.detach()
    if is_foreign(x0) and not array_api_compat.is_jax_array(x0):  # JAX's cannot be updated
        return x0
    array = np.asarray(unmasked(x0))
    if array.dtype.kind == "c" or (array.dtype.kind == "f" and array.dtype.itemsize <= 8):
        return array.astype(array.dtype.newbyteorder("="), copy=False)  # FITS data is big-endian
    try:
        # NumPy would make NaN of None.
        numbers = array if array.dtype.kind in "iub" else [float(item) for item in array.flat]
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{name} must hold numbers, as an array or a dict of arrays, or be a whole "
            f"`torch.nn.Module`: {error}."
        ) from None
    return np.asarray(numbers, float).reshape(array.shape)


def reusable(bounds: Any) -> Any:
    """`bounds`, such that they can be read twice. A spent `zip` would pass for no bounds."""
    return list(bounds) if isinstance(bounds, Iterator) else bounds


def make_box(space: Space, bounds: Any) -> Box | None:
    """The bounds as vectors of the space, or None if they bound nothing."""
    if bounds is None:
        return None
    sides = (bounds.lb, bounds.ub) if isinstance(bounds, Bounds) else _split_pairs(bounds, space.n)
    if sides is None:
        return None
    xp = space.xp
    lower, upper = _limit(space, sides[0], -inf), _limit(space, sides[1], inf)
    # `count_nonzero` costs NumPy a fifth of what `any` does.
    roomy = lower < upper
    if xp.count_nonzero(roomy) < roomy.shape[0]:
        # NaN is no bound: NumPy makes it of None.
        lower = xp.where(xp.isnan(lower), xp.full_like(lower, -inf), lower)
        upper = xp.where(xp.isnan(upper), xp.full_like(upper, inf), upper)
        if xp.any(is_empty(lower, upper)):
            raise ValueError(
                f"An upper bound is less than the corresponding lower bound. {TWO_FORMS}"
            )
    if not (xp.count_nonzero(lower > -inf) or xp.count_nonzero(upper < inf)):
        return None
    if lower.dtype != space.dtype or upper.dtype != space.dtype:
        lower, upper = _round_inwards(space, lower, upper)
    return Box(_spread(space, lower), _spread(space, upper))


def is_empty(lower: Array, upper: Array) -> Array:
    """Whether each pair of limits leaves no number between them."""
    return (lower > upper) | (lower == inf) | (upper == -inf)


def refuse_transposed(space: Space, bounds: Any, x0: Array, fit: bool) -> None:
    """For two variables, the `(lower, upper)` of `least_squares` looks like a pair for each.

    The start tells them apart if it lies only in the first box. But SciPy's `minimize` allows a
    start outside the bounds, so what is written as it shows pairs, with tuples, is read as pairs.
    """
    if space.n != 2 or not isinstance(bounds, (tuple, list) if fit else tuple) or len(bounds) != 2:
        return
    as_pairs = isinstance(bounds[0], tuple) and isinstance(bounds[1], tuple)
    if as_pairs and not (fit and isinstance(bounds, tuple)):
        return
    if any(limit is None for side in bounds for limit in side):  # `least_squares` takes no None
        return
    first, second = (np.array([*map(as_number, side)]) for side in bounds)
    x, (lower, upper) = space.to_host(x0), np.transpose([first, second])
    if not ((x < lower) | (x > upper)).any() or ((x < first) | (x > second)).any():
        return
    raise ValueError(
        f"`x0` is outside `bounds` read as a pair for each variable, which is {lower} <= x <= "
        f"{upper}, but inside them read as (lower, upper), which is {first} <= x <= {second}. "
        f"{TWO_FORMS}"
    )


def _split_pairs(bounds: Any, n: int) -> tuple[Any, Any] | None:
    advice = "`bounds` must be a `Bounds`, or a (lower, upper) pair for each variable."
    if hasattr(bounds, "ndim"):
        if bounds.ndim > 2 or tuple(bounds.shape[-1:]) != (2,):
            raise ValueError(f"{advice} It has shape {tuple(bounds.shape)}.")
        if isinstance(bounds, np.ndarray) and bounds.dtype == object:
            return _split_pairs(bounds.reshape(-1, 2).tolist(), n)
        bounds = bounds if is_foreign(bounds) else np.asarray(unmasked(bounds))  # a data frame, say
        return bounds[..., 0], bounds[..., 1]
    try:
        pairs = bounds if isinstance(bounds, list) else list(bounds)
        if len(pairs) == n >= _BROADCAST_FROM and all(map(is_, pairs, repeat(pairs[0]))):
            pairs = pairs[:1]  # from `[pair] * n`
        lower = [-inf if low is None else low for low, _ in pairs]
        upper = [inf if high is None else high for _, high in pairs]
    except (TypeError, ValueError):
        raise ValueError(advice) from None
    return (lower, upper) if pairs else None


def _limit(space: Space, values: Any, missing: float) -> Array:
    """One side, as a new vector of length 1 or n on the space's device, not yet rounded."""
    xp = space.xp
    if not space.on_host and is_foreign(values):
        limit = xp.reshape(xp.asarray(values, device=space.device, copy=True), (-1,))
        limit = limit if xp.isdtype(limit.dtype, "real floating") else xp.astype(limit, xp.float64)
    else:
        limit = _host_limit(values, missing)
        if limit.size == space.n >= _BROADCAST_FROM and (limit == limit[0]).all():
            limit = limit[:1].copy()
        limit = limit if space.on_host else xp.asarray(limit, device=space.device)
    if limit.shape[0] not in (1, space.n):
        raise ValueError(
            "The number of bounds is not compatible with the length of `x0`: "
            f"{limit.shape[0]} bounds for {space.n} variables."
        )
    return limit


def _host_limit(values: Any, missing: float) -> np.ndarray:
    if isinstance(values, np.ndarray):
        if (values := unmasked(values)).dtype == object:
            values = [missing if value is None else value for value in values.flat]
    elif not isinstance(values, list):
        if array_api_compat.is_cupy_array(values):
            raise TypeError(f"The bounds are CuPy arrays, but x is a NumPy array. {GPU_ADVICE}")
        values = np.asarray(values)
    try:
        return np.array(values, dtype=float).ravel()
    except (TypeError, ValueError):  # a mix of numbers and arrays of one element
        pass
    try:
        return np.array([np.asarray(value, dtype=object).item() for value in values], dtype=float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The bounds must be numbers or None: {error}.") from None


def _round_inwards(space: Space, lower: Array | None, upper: Array | None) -> tuple[Array, Array]:
    """The limits in the space's dtype, such that whatever lies within them obeys the originals."""
    xp = space.xp
    with np.errstate(over="ignore"):
        low, high = xp.astype(lower, space.dtype), xp.astype(upper, space.dtype)
        inner_low = xp.where(low < lower, xp.nextafter(low, xp.full_like(low, inf)), low)
        inner_high = xp.where(high > upper, xp.nextafter(high, xp.full_like(high, -inf)), high)
    # Bounds too close to hold a number of this dtype fix the variable at the nearest one.
    empty = inner_low > inner_high
    if xp.any(empty):
        return xp.where(empty, low, inner_low), xp.where(empty, low, inner_high)
    return inner_low, inner_high


def _spread(space: Space, limit: Array) -> Array:
    if limit.shape[0] == space.n:
        return limit
    if space.n < _BROADCAST_FROM:
        return limit + space.zeros(space.n)
    return space.xp.broadcast_to(limit, (space.n,))
