"""Groups of variables that one call can move together, given which entries of a matrix are there.

A *pattern* is a boolean CSR array with sorted indices, as `as_pattern` makes. Colours count from
zero, and a variable that has no entries gets -1: it need never be moved.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ..arrays.compiled import run_loop

# A row of up to this many entries is cheaper to colour than to treat apart.
_NEVER_DENSE = 20
# Comparing all pairs of a row's columns takes too long beyond this length.
_PAIRED_UP_TO = 1000


def as_pattern(matrix: Any) -> csr_array:
    """Where an array is not zero, or where a sparse matrix stores an entry, be it zero."""
    matrix = csr_array(matrix if issparse(matrix) else np.asarray(matrix) != 0, copy=True)
    matrix.sum_duplicates()
    return csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)


def row_counts(pattern: csr_array) -> np.ndarray:
    """How many entries each row has."""
    return np.diff(pattern.indptr).astype(np.int64)


def entry_rows(pattern: csr_array) -> np.ndarray:
    """The row of each entry, as `pattern.indices` is its column."""
    return np.repeat(np.arange(pattern.shape[0]), row_counts(pattern))


def filled(pattern: csr_array, entries: Any) -> csr_array:
    """A matrix with these entries, which shares no indices with the pattern. Zeros stay stored."""
    return csr_array((entries, pattern.indices.copy(), pattern.indptr.copy()), pattern.shape)


def only(pattern: csr_array, kept: np.ndarray) -> csr_array:
    """The pattern with just the entries that are `kept`."""
    part = filled(pattern, kept.copy())
    part.eliminate_zeros()
    return part


def dense_rows(pattern: csr_array) -> np.ndarray:
    """A mask of the rows that have more pairs of entries than there are variables."""
    return row_counts(pattern) > max(_NEVER_DENSE, pattern.shape[1] ** 0.5)


def column_colours(pattern: csr_array) -> np.ndarray:
    """A colour for each column, such that no row has two entries of one colour.

    It is the greedy method of Curtis, Powell and Reid (1974), which is optimal on a band.
    """
    lengths, n = row_counts(pattern), pattern.shape[1]
    long = lengths > max(_PAIRED_UP_TO, n / 8)
    turns = n + np.where(long, lengths, lengths**2).sum()
    return run_loop(_colour_columns, turns, *_lists(pattern), *_lists(pattern.tocsc()), long)


def star_colours(pattern: csr_array) -> np.ndarray:
    """A colour for each variable of a symmetric pattern, from which every entry can be read.

    Entry (i, j) is the only one of its colour in row i if j's colour is no higher than i's, and
    otherwise its mirror image is (Powell and Toint 1979; Coleman and Moré 1984). Each dense row
    takes one of the lowest colours for itself, so it is read from its column in one call.
    """
    hubs, used = dense_rows(pattern), row_counts(pattern) > 0
    hubs &= hubs.sum() < row_counts(pattern)  # so many may as well share colours
    rest = only(pattern, ~(hubs[entry_rows(pattern)] | hubs[pattern.indices]))
    colours = run_loop(_colour_stars, (row_counts(rest) ** 2 + 1).sum(), *_lists(rest))
    return np.where(hubs, hubs.cumsum() - 1, np.where(used, colours + hubs.sum(), -1))


def _lists(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """The starts and members of its rows or columns, in one type so that a loop compiles once."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)


def _colour_columns(
    row_starts: np.ndarray,
    columns: np.ndarray,
    column_starts: np.ndarray,
    rows: np.ndarray,
    long: np.ndarray,
) -> np.ndarray:
    n = len(column_starts) - 1
    colours, barred_for = np.full(n, -1), np.full(n + 1, -1)
    unused_from = np.zeros(len(long), np.int64)  # along a long row, the colours simply rise
    for j in range(n):
        own, colour = rows[column_starts[j] : column_starts[j + 1]], 0
        for i in own:
            if long[i]:
                colour = max(colour, int(unused_from[i]))
                continue
            for k in columns[row_starts[i] : row_starts[i + 1]]:
                if k >= j:
                    break
                barred_for[colours[k]] = j
        while barred_for[colour] == j:
            colour += 1
        for i in own:
            colours[j], unused_from[i] = colour, colour + 1
    return colours


def _colour_stars(starts: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Two variables with a common neighbour may share a colour only if the neighbour's is lower."""
    n = len(starts) - 1
    colours, barred_for = np.full(n, -1), np.full(n + 1, -1)
    for j in range(n):
        for i in neighbours[starts[j] : starts[j + 1]]:
            if i < j:
                barred_for[colours[i]] = j
            for k in neighbours[starts[i] : starts[i + 1]]:
                if k >= j:
                    break
                if i > j or colours[k] < colours[i]:
                    barred_for[colours[k]] = j
        colour = 0
        while barred_for[colour] == j:
            colour += 1
        colours[j] = colour
    return colours
