"""Matrices on the host that may be dense or sparse."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

HostMatrix: TypeAlias = Any
"""A NumPy array or a `csr_array`."""

# Up to this many rows and columns in all, a dense factorisation is the quicker, and it can pivot.
DENSE_UP_TO = 200
# A matrix with more than this share of its entries set gains nothing from being sparse.
_FULL_SHARE = 0.1


def dense(matrix: HostMatrix) -> np.ndarray:
    return matrix if type(matrix) is np.ndarray else matrix.toarray()


def sparse(matrix: HostMatrix) -> csr_array:
    return matrix if type(matrix) is csr_array else csr_array(matrix)


def fetched(value: Any) -> Any:
    """SciPy's form of one of CuPy's or PyTorch's sparse matrices. Anything else stays as it is."""
    if getattr(value, "is_sparse", False) or getattr(value, "is_sparse_csr", False):
        value = value.detach().cpu().to_sparse_coo().coalesce()
        return csr_array((value.values().numpy(), value.indices().numpy()), tuple(value.shape))
    return value.get() if hasattr(value, "tocsr") and not issparse(value) else value


def entries(matrix: HostMatrix) -> np.ndarray:
    """Those that are stored. Changing them changes the matrix."""
    return matrix if type(matrix) is np.ndarray else matrix.data


def with_entries(matrix: HostMatrix, values: np.ndarray) -> HostMatrix:
    """A matrix of the same pattern. The constructor's checks would take longer than a product."""
    if type(matrix) is np.ndarray:
        return values
    matrix = copy(matrix)
    matrix.data = values
    return matrix


def in_columns(matrix: HostMatrix, kept: np.ndarray) -> HostMatrix:
    """A copy with zeros outside the `kept` columns, whatever was there."""
    kept = kept if type(matrix) is np.ndarray else kept[matrix.indices]
    return with_entries(matrix, np.where(kept, entries(matrix), 0))


def is_full(matrix: HostMatrix) -> bool:
    """A dense matrix is judged by about fifty of its rows."""
    if type(matrix) is not np.ndarray:
        return matrix.nnz > 2 * _FULL_SHARE * matrix.shape[0] * matrix.shape[1]
    rows = matrix[:: 1 + len(matrix) // 50]
    return bool(np.count_nonzero(rows) > _FULL_SHARE * rows.size)


def in_best_form(matrix: HostMatrix) -> HostMatrix:
    """Dense if it is small, and sparse if it is large and mostly zeros."""
    if sum(matrix.shape) <= DENSE_UP_TO:
        return dense(matrix)
    return matrix if is_full(matrix) else sparse(matrix)


class Jacobian:
    """A matrix, with the other forms of it that an iteration needs again and again."""

    def __init__(self, matrix: HostMatrix) -> None:
        self.matrix, self.magnitudes = matrix, with_entries(matrix, abs(entries(matrix)))

    @cached_property
    def transposed(self) -> HostMatrix:
        return self.matrix.T


def stack_rows(parts: Sequence[HostMatrix]) -> HostMatrix:
    """Sparse if any part is."""
    if len(parts) == 1:
        return parts[0]
    return vstack([*map(sparse, parts)]) if any(map(issparse, parts)) else np.concatenate(parts)


def packed(matrix: HostMatrix) -> list[np.ndarray]:
    """Plain arrays, which a checkpoint can hold."""
    if type(matrix) is np.ndarray:
        return [matrix]
    return [matrix.data, matrix.indices, matrix.indptr, np.array(matrix.shape)]


def unpacked(arrays: Sequence[np.ndarray]) -> HostMatrix:
    return arrays[0] if len(arrays) == 1 else csr_array(tuple(arrays[:3]), tuple(arrays[3]))
