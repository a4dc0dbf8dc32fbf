"""Finds the pattern of a Hessian from which slopes change when groups of variables move.

The variables are cut into ever smaller blocks. Only the blocks that a row responded to are tested
for it again, and blocks that share no row are tested in the same call. With k entries in a row,
that takes about 3 k log₃ n calls.
"""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from .colouring import column_colours, entry_rows, only, row_counts

# Cutting a block in b takes b / log b calls for each digit of a column, which is least at three.
_PARTS = 3
# A Hessian counts as dense if more than this many rows have more than this many entries each.
# Finding that out takes the 3 + 9 + 27 + 81 calls of four rounds.
DENSE_FROM = 80


def find_pattern(responds: Callable[[np.ndarray], np.ndarray], n: int) -> csr_array | None:
    """The symmetric pattern, or None if it is dense.

    `responds(mask)` moves the variables in the mask, and gives a mask of the slopes that changed.
    """
    variables, rounds = np.arange(n), len(np.base_repr(n - 1, _PARTS))
    felt = csr_array(np.ones((n, 1), bool))  # which blocks each row responds to
    rows, columns, unknown = [], [], np.ones(n, bool)
    for left in range(rounds, 0, -1):
        for i in _crowded(felt, left):  # by symmetry, a row is its column
            columns.append(np.flatnonzero(responds(variables == i)))
            rows.append(np.full(len(columns[-1]), i))
            unknown[i] = False
        felt = only(felt, unknown[entry_rows(felt)])
        blocks = variables * (felt.shape[1] * _PARTS) // n
        if (felt := _refined(felt, blocks, unknown, responds)) is None:
            return None
    real = np.isin(felt.indices, blocks)  # by now a block holds one variable or none
    rows.append(entry_rows(felt)[real])
    columns.append(blocks.searchsorted(felt.indices[real]))
    found = _pattern_of(rows, columns, (n, n))
    return found + found.T


def _crowded(felt: csr_array, rounds: int) -> np.ndarray:
    """The longest rows, as many as save more calls in the `rounds` to come than their one each."""
    lengths = row_counts(felt)
    longest = np.argsort(-lengths, stable=True)[: DENSE_FROM + 1]
    calls = _PARTS * rounds * np.append(lengths[longest], 0)[: DENSE_FROM + 1]
    return longest[: np.argmin(calls + np.arange(len(calls)))]


def _refined(
    felt: csr_array,
    blocks: np.ndarray,
    unknown: np.ndarray,
    responds: Callable[[np.ndarray], np.ndarray],
) -> csr_array | None:
    """Which of the smaller `blocks` each row responds to, or None if that makes it dense."""
    colours, (parents, parts) = column_colours(felt), np.divmod(blocks, _PARTS)
    felt_rows, felt_colours, own_colours = entry_rows(felt), colours[felt.indices], colours[parents]
    rows, columns, lengths = [np.empty(0, np.int32)], [np.empty(0, np.int32)], np.zeros_like(blocks)
    for colour in range(colours.max() + 1):
        tested = np.flatnonzero(felt_colours == colour)
        for part in range(_PARTS):
            if (moved := unknown & (own_colours == colour) & (parts == part)).any():
                hits = tested[responds(moved)[felt_rows[tested]]]
                rows.append(felt_rows[hits].astype(np.int32))
                columns.append(felt.indices[hits] * _PARTS + part)
                lengths[rows[-1]] += 1
    if np.count_nonzero(lengths > DENSE_FROM) > DENSE_FROM:
        return None
    return _pattern_of(rows, columns, (felt.shape[0], felt.shape[1] * _PARTS))


def _pattern_of(
    rows: list[np.ndarray], columns: list[np.ndarray], shape: tuple[int, int]
) -> csr_array:
    places = np.concatenate(rows), np.concatenate(columns)
    return csr_array((np.ones(len(places[0]), bool), places), shape)
