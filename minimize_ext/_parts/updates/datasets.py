"""The user's `data`: arrays with a row for each sample, or a source of ready batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from copy import copy, deepcopy
from functools import cached_property
from itertools import islice, pairwise
from math import inf, prod
from typing import Any

import array_api_compat
import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from .. import checks
from ..arrays import Array

Batch = tuple[Any, ...]
Pieces = Iterator[tuple[Batch, int]]
"""Batches, each with the number of its rows."""
Gatherer = Callable[[int, int], Array]

# A loader's first batches show the form of the loss, and at least so many others make a subset.
_FIRST, _SPREAD = 3, 8


def dataset(data: Any) -> "Dataset":
    if isinstance(data, tuple | list):
        batches = data and all(_is_batch(item, type(data) is list) for item in data)
        return Loader(data) if batches else Table(data)
    if isinstance(data, Iterable) and not (
        hasattr(data, "shape") or isinstance(data, Mapping | str)
    ):
        return Loader(data)
    return Table([data])


def _is_batch(item: Any, in_list: bool) -> bool:
    """Whether an item of `data` is a batch of several arrays, and not the rows of one array."""
    if not isinstance(item, tuple | list):
        return isinstance(item, Mapping)
    shapes = {getattr(part, "shape", ()) for part in item}
    if type(item) is not list:
        return any(shapes)
    return any(shapes) and (len(shapes) > 1 or (in_list and type(item[0]) is not np.ndarray))


class Table:
    """Arrays, from which any rows can be gathered."""

    largest_subset = inf

    def __init__(self, parts: Iterable[Any]) -> None:
        self.parts: Batch = tuple(map(_by_rows, parts))
        if not self.parts or not all(getattr(part, "shape", None) for part in self.parts):
            raise TypeError(
                "`data` must be a tuple of arrays with a row for each sample, or a source of "
                "batches such as a DataLoader."
            )
        lengths = [part.shape[0] for part in self.parts]
        if len(set(lengths)) > 1 or not lengths[0]:
            raise ValueError(
                f"The arrays in `data` must have the same number of rows, at least 1: {lengths}."
            )
        self.rows = self.sampled = int(lengths[0])
        self.is_taped = any(is_torch_array(part) or is_jax_array(part) for part in self.parts)
        """Whether `fun` is likely to run under automatic differentiation."""
        self.entries = sum(prod(part.shape) for part in self.parts)

    @cached_property
    def take(self) -> Callable[[int, int], Batch]:
        """A stretch of the rows in a fixed random order, as data are often sorted."""
        return self._in_order(np.random.default_rng(0).permutation(self.rows))

    def _in_order(self, order: np.ndarray) -> Callable[[int, int], Batch]:
        gatherers = [_gatherer(part, order) for part in self.parts]
        return lambda start, stop: tuple([gather(start, stop) for gather in gatherers])

    def pieces(self, size: int, subset: int) -> Pieces:
        """All the rows, or the first `subset`. JAX compiles for each size, so most are `size`."""
        rows = subset or self.rows
        cuts = [*range(0, rows, size), rows]
        if rows % size == 1 and rows > 1:  # a loss may fail on a lone row
            cuts[-2] -= size // 2
        for start, stop in pairwise(cuts):
            yield self.take(start, stop), stop - start

    def deal(self, size: int, position: int, shuffle: Callable[[int], np.ndarray]) -> Pieces:
        """An epoch's batches, from a `position` among its rows."""
        take = self._in_order(shuffle(self.rows))
        for start in range(position, self.rows, size):
            stop = min(start + size, self.rows)
            yield take(start, stop), stop - start


class Loader:
    """Anything that gives batches each time that it is iterated over."""

    def __init__(self, source: Iterable[Any]) -> None:
        if isinstance(source, Iterator):
            raise TypeError(
                f"`data` is a {type(source).__name__}, which can be read only once. Give something "
                "that starts again for each epoch, such as a DataLoader or a list of batches."
            )
        self.source, self.parts = source, (object(),)  # a mark for calls on all the data
        self.openings = 0
        first = [(_copied(batch), rows) for batch, rows in islice(self._open(), _FIRST)]
        if not first:
            raise ValueError("`data` gives no batches.")
        self.size = max(rows for _, rows in first)
        self._first = [batch for batch, rows in first if rows == self.size]
        self.sampled = self.size // 2 * 2 * len(self._first)
        self.largest_subset = _SPREAD * self.size
        self._rows = 0
        self._spread: list[tuple[Batch, int]] = []

    def _open(self) -> Pieces:
        self.openings += 1
        for item in self.source:
            batch = tuple(item) if isinstance(item, tuple | list) else (item,)
            yield batch, _rows_of(batch) or 1

    def _survey(self) -> Pieces:
        """The first whole pass. It counts the rows, and keeps batches from all over the data."""
        total, stride, kept = 0, 1, []
        for k, (batch, rows) in enumerate(self._open()):
            total += rows
            if not k % stride:
                kept.append((_copied(batch), rows))
            if len(kept) == 2 * _SPREAD:
                stride, kept = 2 * stride, kept[::2]
            yield batch, rows
        # In this order, the first few are spread out too.
        self._rows, self._spread = total, [*kept[::4], *kept[2::4], *kept[1::2]]

    @property
    def rows(self) -> int:
        return self._rows or sum(rows for _, rows in self._survey())

    def take(self, start: int, stop: int) -> Batch:
        """Rows from within one of the first batches."""
        k, first = divmod(start, self.size // 2 * 2)
        return _copied(self._first[k], slice(first, first + stop - start), self.size)

    def pieces(self, size: int, subset: int) -> Pieces:
        """A whole pass, or batches that were kept, up to `subset` rows."""
        if not subset:
            yield from self._open() if self._rows else self._survey()
        for batch, rows in self._spread:
            if subset <= 0:
                return
            yield _copied(batch), rows
            subset -= rows

    def deal(self, size: int, position: int, shuffle: Callable[[int], np.ndarray]) -> Pieces:
        """As `Table.deal`. A loader's workers serve one pass, so another pass means a new start."""
        while True:
            passed, opening = 0, self.openings + 1
            for batch, rows in self._open():
                if (passed := passed + rows) > position:
                    position = passed
                    yield batch, rows
                    if self.openings > opening:
                        break
            else:
                if not passed:
                    raise ValueError("`data` gives no batches when it is iterated over again.")
                position = 0  # this pass was shorter than the first


Dataset = Table | Loader


def _rows_of(part: Any) -> int:
    """The length of the first array in a batch, or zero."""
    if isinstance(part, tuple | list | Mapping):
        items = part.values() if isinstance(part, Mapping) else part
        return next(filter(None, map(_rows_of, items)), 0)
    return int(part.shape[0]) if getattr(part, "shape", None) else 0


def _copied(part: Any, rows: slice | None = None, length: int = -1) -> Any:
    """A batch that `fun` may overwrite, with only these `rows` of all that has this `length`."""
    if isinstance(part, MutableMapping):
        part = copy(part)
        for key in [*part]:
            part[key] = _copied(part[key], rows, length)
        return part
    if isinstance(part, tuple | list) and _rows_of(part):
        build = getattr(part, "_make", type(part))
        return build([_copied(item, rows, length) for item in part])
    if (len(part) if isinstance(part, tuple | list) else _rows_of(part)) == length:
        part = part[rows]
    # A deep copy of a tensor that is a view takes all that it is a view of.
    return part.detach().clone() if is_torch_array(part) else deepcopy(part)


def _by_rows(part: Any) -> Any:
    """`part` in a form whose rows are quick to take. Among sparse formats, only CSR is one."""
    if isinstance(part, list):
        return checks.stacked(part)
    return part.tocsr() if hasattr(part, "tocsr") else part


def _gatherer(part: Array, order: np.ndarray) -> Gatherer:
    """A function that copies a stretch of `order` out of `part`, on the device that holds it."""
    if isinstance(part, np.ndarray):
        part = np.asarray(part) if isinstance(part, np.memmap) else part  # type: ignore[assignment, unused-ignore]
        # `take` is the quicker, but first copies the whole of an array with any other layout.
        if part.flags.c_contiguous:
            return lambda start, stop: part.take(order[start:stop], 0)
    elif is_jax_array(part):  # where a slice of indices would cost more than the gathering
        return lambda start, stop: part.take(order[start:stop], 0, mode="clip")  # type: ignore[attr-defined]
    elif array_api_compat.is_array_api_obj(part):
        xp = array_api_compat.array_namespace(part)
        moved = xp.asarray(order, device=array_api_compat.device(part))
        if is_torch_array(part):  # `xp.take` would look for negative indices each time
            return lambda start, stop: part.index_select(0, moved[start:stop])  # type: ignore[attr-defined]
        return lambda start, stop: xp.take(part, moved[start:stop], axis=0)
    rows: Array = getattr(part, "iloc", part)  # pandas; sparse matrices index as NumPy does
    return lambda start, stop: rows[order[start:stop]]
