"""Matrices on the host that may be dense or sparse."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse, vstack

HostMatrix: TypeAlias = Any
"""A NumPy array or a `csr_array`."""


def dense(matrix: HostMatrix) -> np.ndarray:
    return matrix if type(matrix) is np.ndarray else matrix.toarray()


def sparse(matrix: HostMatrix) -> csr_array:
    return matrix if type(matrix) is csr_array else csr_array(matrix)


def entries(matrix: HostMatrix) -> np.ndarray:
    """Those that are stored. Changing them changes the matrix."""
    return matrix if type(matrix) is np.ndarray else matrix.data


def in_columns(matrix: HostMatrix, kept: np.ndarray) -> HostMatrix:
    """A copy with zeros outside the `kept` columns, whatever was there."""
    if type(matrix) is np.ndarray:
        return np.where(kept, matrix, 0)
    values = np.where(kept[matrix.indices], matrix.data, 0)
    return csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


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
