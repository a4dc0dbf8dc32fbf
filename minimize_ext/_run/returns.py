"""Checks on what the user's functions return."""

from typing import Any

import array_api_compat
import numpy as np
from array_api_compat import is_torch_array

from .._parts.arrays import Array, Space
from .._parts.arrays.space import HOST_NUMBERS
from .._parts.checks import unmasked

GPU_ADVICE = (
    "To solve on the GPU, pass options={'xp': cupy}, or call minimize_ext.minimize with a CuPy x0."
)
HALF_PRECISION = 1e-6
"""A rounding error of this or more is that of half precision."""
_NOT_SCALAR = "The user-provided objective function must return a scalar value, not"


class NoSecondDerivative(Exception):
    """An operation in `fun` can be differentiated only once, so differences must do the rest."""


class NotScalarError(ValueError, TypeError):
    """SciPy's COBYQA raises the second of these, and its other methods the first."""


def untraceable(tool: str, library: str, ways_out: str) -> TypeError:
    return TypeError(
        f"{tool} cannot follow `fun`: its value is not computed from x by {library} operations "
        f"alone. Avoid {ways_out} and NumPy in it, or give `jac`, or pass jac='2-point' or "
        "jac='3-point' for finite differences."
    )


def refuse_odd_value(value: Any) -> None:
    """Raise for what automatic differentiation would otherwise be blamed for."""
    if isinstance(value, tuple):
        raise ValueError("`fun` returned a tuple. If it is (value, gradient), pass jac=True.")
    if value is None:
        raise TypeError("`fun` returned None. Is a `return` missing?")


def split_pair(returned: Any) -> tuple[Any, Any]:
    """The value and the gradient from a `fun` that returns both. As in SciPy, more may follow."""
    try:
        return returned[0], returned[1]
    except (TypeError, IndexError):
        raise ValueError("With jac=True, `fun` must return (value, gradient).") from None


def as_own_array(space: Space, value: Any, source: str) -> Array:
    """`value` as an array of the space's library, with its dtype kept.

    An array on the wrong side of the bus is refused: moving it on every call would be slow.
    """
    if space.on_host:
        if array_api_compat.is_cupy_array(value):
            raise TypeError(f"{source} returned a CuPy array, but x is a NumPy array. {GPU_ADVICE}")
        if _is_bfloat16(value):  # which NumPy lacks
            value = value.float() if is_torch_array(value) else np.asarray(value, np.float32)
        array = np.asarray(value.detach() if is_torch_array(value) else unmasked(value))
        if array.ndim > 1 and isinstance(value, list | tuple):  # whose rows may be masked
            return np.array([*map(unmasked, value)])
        return array
    if isinstance(value, space.array_type):
        return value.detach() if is_torch_array(value) else value
    if isinstance(value, list | tuple) and value and not isinstance(value[0], HOST_NUMBERS):
        return space.xp.stack([space.asarray(as_own_array(space, v, source)) for v in value])
    if isinstance(value, np.ndarray) and value.ndim:
        library = space.array_type.__module__.partition(".")[0]
        raise TypeError(
            f"{source} returned a NumPy array, but x is a {library} array. Compute it with "
            f"{library}, or convert it with {library}.asarray."
        )
    return space.asarray(unmasked(value))


def as_real(space: Space, value: Any, source: str) -> Array:
    """As `as_own_array`, for values that must be real numbers."""
    if value is None:
        raise TypeError(f"{source} returned None. Is a `return` missing?")
    if isinstance(value, complex):  # which a device would refuse to take for its own dtype
        value = real_part(np, np.asarray(value), source)
    array = as_own_array(space, value, source)
    if space.on_host:  # far quicker than `isdtype`
        unreal = array.dtype.kind in "cSU"
    else:
        unreal = space.xp.isdtype(array.dtype, "complex floating")
    return real_part(space.xp, array, source) if unreal else array


def real_part(xp: Any, array: Array, source: str) -> Array:
    """Complex values, such as those of a Hermitian form, are real if they are so to rounding."""
    if xp.isdtype(array.dtype, "complex floating"):
        real = xp.real(array)
        rounding = float(xp.finfo(real.dtype).eps) ** 0.5 * (1 + xp.sum(abs(real)))
        if not xp.any(abs(xp.imag(array)) > rounding):
            return xp.asarray(real, copy=True)
    raise TypeError(f"{source} must return real numbers, but returned {array.dtype}.")


def left_out(residuals: Any, rows: int) -> np.ndarray:
    """Which of the `residuals` of each of `rows` points are masked, and so are no part of a fit.

    Where all are, nothing is left to fit: they stay, as NaN.
    """
    mask = np.ma.getmaskarray(residuals).reshape(rows, -1)
    return mask & ~mask.all(axis=1, keepdims=True)


def require_masked(residuals: Any, before: np.ndarray) -> None:
    """A residual that was left out at the start, but only for want of a value, would be lost."""
    mask = np.ma.getmaskarray(residuals).reshape(-1, before.shape[-1])
    if (before & ~mask).any():
        raise ValueError(
            "A residual that was masked at `x0` is not masked at another point. Mask the data "
            "that are to be left out, and choose an `x0` where the model is defined for the rest."
        )


def as_single(space: Space, value: Any, advice: str) -> Array:
    """The value of `fun` as an array of one real number. `advice` is for when there are more."""
    if isinstance(value, tuple) and len(value) == 2:
        raise ValueError(f"{_NOT_SCALAR} a pair. If the pair is (value, gradient), pass jac=True.")
    array = as_real(space, value, "`fun`")
    if array_api_compat.size(array) != 1:
        raise NotScalarError(f"{_NOT_SCALAR} shape {tuple(array.shape)}. {advice}")
    return array


def as_vector(space: Space, value: Any, source: str) -> Array:
    """One real number for each variable, contiguous. It may share memory with `value`."""
    vector = as_real(space, value, source)
    if array_api_compat.size(vector) != space.n:
        raise ValueError(
            f"{source} returned shape {tuple(vector.shape)}, but x has shape {(space.n,)}."
        )
    return space.contiguous(space.asarray(space.xp.reshape(vector, (-1,))))


def _is_bfloat16(value: Any) -> bool:
    dtype = getattr(value, "dtype", None)
    return getattr(dtype, "itemsize", 0) == 2 and str(dtype).endswith("bfloat16")


def rounding_of(space: Space, returned: Any, array: Array) -> float:
    """The relative rounding error of what was `returned`, and is now `array`; zero if exact."""
    xp = space.xp
    if _is_bfloat16(returned):
        return 2.0**-7
    if array.dtype == space.dtype:
        return space.eps
    return float(xp.finfo(array.dtype).eps) if xp.isdtype(array.dtype, "real floating") else 0.0
