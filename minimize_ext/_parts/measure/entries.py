"""A sparse matrix as one vector of its entries, in the order of CSR, on any device.

The array API can gather but not scatter, so sums over rows and columns are made of gathers.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array, Space
from .colouring import entry_rows, filled


def placed(space: Space, values: np.ndarray) -> Array:
    """Indices or a mask, on the space's device."""
    return space.xp.asarray(
        values if values.dtype == bool else values.astype(np.int64), device=space.device
    )


class _Sets:
    """Reduces the entries that have the same label. Sets of like size are padded into one table."""

    def __init__(self, space: Space, labels: np.ndarray, count: int) -> None:
        self.space, self.tables = space, []
        lengths, padding = np.bincount(labels, minlength=count), len(labels)
        starts = lengths.cumsum() - lengths
        members = np.append(labels.argsort(stable=True), padding)
        classes = np.frexp(lengths)[1]  # within a class, padding less than doubles a set
        for size in np.unique(classes):
            sets = np.flatnonzero(classes == size)
            ranks = np.arange(int(lengths[sets].max(initial=1)))[:, None]
            table = members[np.where(ranks < lengths[sets], starts[sets] + ranks, padding)]
            self.tables.append((placed(space, table.ravel()), table.shape))
        self.positions = placed(space, classes.argsort(stable=True).argsort())

    def reduce(self, how: Callable[..., Array], entries: Array) -> Array:
        xp = self.space.xp
        padded = xp.concat([entries, xp.zeros(1, dtype=entries.dtype, device=self.space.device)])
        parts = [how(xp.reshape(xp.take(padded, at), shape), axis=0) for at, shape in self.tables]
        return xp.take(xp.concat(parts), self.positions)


class Entries:
    """Moves numbers between the entries of `pattern` and its rows or columns."""

    def __init__(self, space: Space, pattern: csr_array) -> None:
        self.space, self.pattern, self.rows = space, pattern, entry_rows(pattern)
        self._rows, self._columns = placed(space, self.rows), placed(space, pattern.indices)

    @cached_property
    def _by_row(self) -> _Sets:
        return _Sets(self.space, self.rows, self.pattern.shape[0])

    @cached_property
    def _by_column(self) -> _Sets:
        return _Sets(self.space, self.pattern.indices, self.space.n)

    @cached_property
    def _places(self) -> Array:
        return placed(
            self.space, filled(self.pattern, np.arange(self.pattern.nnz) + 1).toarray().ravel()
        )

    def of_rows(self, values: Array) -> Array:
        """For each entry, the value that belongs to its row."""
        return self.space.xp.take(values, self._rows)

    def of_columns(self, values: Array) -> Array:
        return self.space.xp.take(values, self._columns)

    def row_sums(self, entries: Array) -> Array:
        return self._by_row.reduce(self.space.xp.sum, entries)

    def column_sums(self, entries: Array) -> Array:
        return self._by_column.reduce(self.space.xp.sum, entries)

    def column_sizes(self, entries: Array) -> Array:
        """The largest magnitude in each column."""
        return self._by_column.reduce(self.space.xp.max, abs(entries))

    def times(self, entries: Array, v: Array) -> Array:
        return self.row_sums(entries * self.of_columns(v))

    def transposed_times(self, entries: Array, u: Array) -> Array:
        return self.column_sums(entries * self.of_rows(u))

    def dense(self, entries: Array) -> Array:
        """The whole matrix, which should be small."""
        xp = self.space.xp
        padded = xp.concat([self.space.zeros(1), entries])
        return xp.reshape(xp.take(padded, self._places), self.pattern.shape)
