"""Bounds and L1 weights that are given once for all variables, or in the form of x."""

from collections.abc import Iterator, Mapping
from functools import partial
from math import inf
from numbers import Number
from typing import Any

import numpy as np
from scipy.optimize import Bounds

from .._parts import checks
from .._parts.arrays import to_numpy
from .._parts.checks import unmasked
from .._run.complex_pairs import to_pairs
from .form import Form
from .inputs import is_foreign
from .trees import Leaf, leaves_of


def flat_bounds(form: Form | None, bounds: Any) -> Any:
    """`bounds` over the solver's vector. What is over it already stays as it is."""
    if bounds is None:
        return None
    if form is None:
        if _is_pair(bounds) and all(map(_is_number, bounds)):
            return [bounds]
        if isinstance(bounds, Mapping):
            raise ValueError("`bounds` can be a dict only if `x0` is one.")
        return bounds
    if not (isinstance(bounds, Mapping) or _is_for_all(form, bounds)):
        return bounds
    limits = []
    for branch, given, path in _assigned("bounds", form.tree, bounds, ""):
        several = isinstance(branch, dict) and isinstance(given, tuple | list)
        if several and not all(map(_is_number, given)):
            raise ValueError(
                f"`bounds{path}` must be one pair of numbers, or a dict with keys of `x0{path}`."
            )
        limits += [_limits(leaf, given) for leaf in leaves_of(branch)]
    lower, upper = zip(*limits, strict=True)
    return Bounds(np.concatenate(lower), np.concatenate(upper))


def flat_weights(form: Form, l1: Any) -> Any:
    """The weights of an L1 term over the solver's vector. A missing key has none."""
    if any(leaf.is_complex for leaf in form.leaves):
        raise ValueError("`l1` needs real variables: it cannot weigh the modulus of a complex one.")
    if not isinstance(l1, Mapping):
        return l1
    weights = [
        checks.converted(f"l1{leaf.path}", 0.0 if given is None else given, partial(_spread, leaf))
        for branch, given, _ in _assigned("l1", form.tree, l1, "")
        for leaf in leaves_of(branch)
    ]
    return np.concatenate(weights)


def _assigned(name: str, tree: Any, given: Any, path: str) -> Iterator[tuple[Any, Any, str]]:
    """Each branch or leaf, with what the nested dicts `given` hold for all of it, and its path."""
    if not isinstance(given, Mapping):
        yield tree, given, path
        return
    keys = list(tree) if isinstance(tree, dict) else []
    if unknown := [key for key in given if key not in keys]:
        raise ValueError(
            f"`{name}{path}` has the keys {unknown}, which `x0{path}` lacks. That has "
            f"{keys or 'no keys'}."
        )
    if not keys:
        yield tree, None, path
    for key in keys:
        yield from _assigned(name, tree[key], given.get(key), f"{path}[{key!r}]")


def _spread(leaf: Leaf, given: Any) -> np.ndarray:
    numbers = np.asarray(to_numpy(given) if is_foreign(given) else given, float)
    return np.broadcast_to(numbers, leaf.shape).ravel()


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_number(value: Any) -> bool:
    return value is None or isinstance(value, Number) or getattr(value, "ndim", None) == 0


def _is_for_all(form: Form, bounds: Any) -> bool:
    """Whether `bounds` is one pair, and not a pair for each entry of the vector."""
    if isinstance(bounds, Bounds):
        return bounds.lb.ndim > 1 or bounds.lb.shape[0] != sum(form.sizes)
    if not _is_pair(bounds):
        return False
    rows = (_is_pair(side) or getattr(side, "shape", None) == (2,) for side in bounds)
    return not (sum(form.sizes) == 2 and all(rows))


def _limits(leaf: Leaf, given: Any) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper limits of its entries."""
    path = leaf.path
    pair = (given.lb, given.ub) if isinstance(given, Bounds) else given
    pair = (None, None) if pair is None else pair
    # Two tuples look like a pair for each of two entries, and must not be read the other way.
    if not _is_pair(pair) or all(isinstance(side, tuple) for side in pair):
        raise ValueError(
            f"The bounds of x{path} must be one pair (lower, upper). Each limit is None, a number "
            f"or an array of shape {leaf.shape}."
        )
    lower, upper = _side(leaf, pair[0], -inf), _side(leaf, pair[1], inf)
    if leaf.is_complex:
        fixed = lower == upper
        lower, upper = _for_both_parts(lower, fixed), _for_both_parts(upper, fixed)
    if (lower > upper).any():
        raise ValueError(f"An upper bound of x{path} is less than the corresponding lower bound.")
    return lower, upper


def _side(leaf: Leaf, given: Any, missing: float) -> np.ndarray:
    given = missing if given is None else to_numpy(given) if is_foreign(given) else unmasked(given)
    try:
        paired = leaf.is_complex and np.iscomplexobj(given)
        if np.iscomplexobj(given) and not paired:
            raise TypeError("a limit is complex, but the variable is real")
        limit = np.asarray(given, complex if paired else float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The bounds of x{leaf.path} must be numbers or None: {error}.") from None
    if limit.size != 1 and limit.shape != leaf.shape:
        raise ValueError(
            f"A limit of x{leaf.path} has shape {limit.shape}, but must be a number or have shape "
            f"{leaf.shape}."
        )
    return np.broadcast_to(limit.reshape(()) if limit.size == 1 else limit, leaf.shape).ravel()


def _for_both_parts(limit: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """A real limit holds for both parts, unless it fixes the variable at that real number."""
    if np.iscomplexobj(limit):
        return to_pairs(limit)
    return np.stack([limit, np.where(fixed, 0.0, limit)], axis=-1).ravel()
