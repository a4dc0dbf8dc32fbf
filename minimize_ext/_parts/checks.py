"""Validation of option values. Each returns the clean value, and lets None through."""

import math
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from .arrays import Space

_FLOATS = partial(np.array, dtype=float)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> Any:
    """A float from `low` to `high`, both included."""
    if value is None:
        return None
    try:
        clean = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise TypeError(f"`{name}` must be a number, not {value!r}.") from None
    except OverflowError:
        raise ValueError(f"`{name}` is too large for a float.") from None
    if not low <= clean <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        allowed = "a number" if (low, high) == (-math.inf, math.inf) else allowed
        raise ValueError(f"`{name}` must be {allowed}, not {value!r}.")
    return clean


def tolerance(name: str, value: Any) -> Any:
    """A float of at least zero. SciPy's users give a negative one for a test that is never met."""
    return None if value is None else max(number(name, value), 0.0)


def positive(name: str, value: Any) -> Any:
    """A finite float above zero."""
    clean = number(name, value)
    if clean is not None and not 0 < clean < math.inf:
        raise ValueError(f"`{name}` must be positive and finite, not {value!r}.")
    return clean


def fraction(name: str, value: Any) -> Any:
    """A float in [0, 1)."""
    clean = number(name, value)
    if clean is not None and not 0 <= clean < 1:
        raise ValueError(f"`{name}` must be at least 0 and below 1, not {value!r}.")
    return clean


def count(name: str, value: Any, least: int = 0, most: float = math.inf) -> Any:
    """An int, given as any number; infinity stays as it is."""
    clean = number(name, value, least, most)
    return clean if clean is None or clean == math.inf else int(clean)


def choice(name: str, value: Any, choices: Collection[str]) -> Any:
    """One of `choices`, in any letter case."""
    if value is None:
        return None
    if not isinstance(value, str) or value.lower() not in choices:
        raise ValueError(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value.lower()


def switch(name: str, value: Any) -> Any:
    """True or False, or a whole number that stands for one. It is returned as it is."""
    if value is None or isinstance(value, int | np.bool_ | np.integer):
        return value
    if not (isinstance(value, float) and value.is_integer()):
        raise TypeError(f"`{name}` must be True or False, not {value!r}.")
    return value


def converted(name: str, value: Any, convert: Callable[[Any], Any]) -> Any:
    """What another library's `convert` makes of an array or a seed."""
    try:
        return None if value is None else convert(unmasked(value))
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"`{name}` cannot be used: {error}") from None


def array(name: str, value: Any, space: Space) -> Any:
    """An array of `space`, of any shape."""
    values = value if hasattr(value, "shape") else converted(name, value, _FLOATS)
    return converted(name, values, space.asarray)


def unmasked(value: Any) -> Any:
    """`value`, with NaN for any masked entries. NumPy's conversions would show what they hide."""
    if isinstance(value, np.ma.MaskedArray):
        return np.where(value.mask, math.nan, value.data) if value.mask.any() else value.data
    return value


def stacked(rows: Any) -> np.ndarray:
    """`rows` as one array. Unlike NumPy's conversion, this keeps the masks of a list's rows."""
    masked = isinstance(rows, list | tuple) and any(map(np.ma.isMaskedArray, rows))
    return np.ma.array(rows) if masked else np.asanyarray(rows)
