"""Evaluates a function at x with one variable moved at a time: in turn, in parallel or at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from .._parts.arrays import Array, Space

Mapper = Callable[[Callable[[Array], Any], Iterable[Array]], Iterable[Any]]

# The points that exist at one time hold at most about this many numbers.
_CHUNK_ELEMENTS = 2**22


class WithArgs:
    """`fun(x, *args)` as a function of x that another process can be sent."""

    def __init__(self, fun: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self.fun, self.args = fun, args

    def __call__(self, x: Array) -> Any:
        return self.fun(x, *self.args)


def sweep_some(
    space: Space,
    evaluate: Callable[[Array, Array, Sequence[int]], Array],
    x: Array,
    moved: Array,
    wanted: Array | None,
) -> Array:
    """A `Sweep`, from a function that stacks the values for some indices."""
    # On a device every variable is done: a list of indices would have to cross to the host.
    if wanted is None or not space.on_host or np.count_nonzero(wanted) == space.n:
        return evaluate(x, moved, range(space.n))
    indices = np.flatnonzero(wanted).tolist() or [0]
    some = evaluate(x, moved, indices)
    values = np.zeros((space.n, *some.shape[1:]), some.dtype)
    values[indices] = some
    return values


def chunks(indices: Sequence[int], n: int) -> Iterator[Sequence[int]]:
    size = max(1, _CHUNK_ELEMENTS // n)
    return (indices[start : start + size] for start in range(0, len(indices), size))


def moved_points(
    space: Space, x: Array, moved: Array, indices: Sequence[int], groups: Array | None = None
) -> Iterator[Array]:
    """A new copy of x for each index, with that entry, or that of `groups`, taken from `moved`."""
    if groups is not None:
        yield from (space.xp.where(groups == k, moved, x) for k in indices)
        return
    copy = space.copy
    for i in indices:
        point = copy(x)
        point[i] = moved[i]
        yield point


def moved_rows(
    space: Space, x: Array, moved: Array, indices: Sequence[int], groups: Array | None = None
) -> Array:
    """The same points, as the rows of one array."""
    xp, device = space.xp, space.device
    if isinstance(indices, range):
        chosen = xp.arange(indices.start, indices.stop, device=device)
    else:
        chosen = xp.asarray(indices, device=device)
    groups = xp.arange(space.n, device=device) if groups is None else groups
    return xp.where(chosen[:, None] == groups, moved, x)
