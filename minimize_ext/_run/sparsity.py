"""The pattern of a Jacobian, from `jac_sparsity` or `finite_diff_jac_sparsity`."""

import zlib
from typing import Any

import array_api_compat
import numpy as np
from scipy.sparse import csr_array, issparse

from .._parts.arrays import to_numpy
from .._parts.matrices import fetched
from .._parts.measure.colouring import as_pattern


def read_pattern(value: Any, source: str = "`jac_sparsity`", row: str = "residual") -> csr_array:
    """From a sparse matrix, SciPy's or CuPy's, an array of any library, or nested lists."""
    if not issparse(value := fetched(value)):
        value = to_numpy(value) if array_api_compat.is_array_api_obj(value) else np.asarray(value)
    if value.ndim != 2 or value.dtype.kind not in "biufc":
        raise ValueError(
            f"{source} must be a sparse matrix or a 2-D array of numbers, with a row for each "
            f"{row} and a column for each variable. It has shape {value.shape} and dtype "
            f"{value.dtype}."
        )
    return as_pattern(value)


def check_shape(
    source: str, pattern: csr_array, shape: tuple[int, ...], row: str = "value"
) -> None:
    if pattern.shape != shape:
        raise ValueError(
            f"{source} has shape {pattern.shape}, but the Jacobian has a row for each {row} "
            f"and a column for each variable: shape {shape}."
        )


def checksum(pattern: csr_array) -> int:
    """A positive number that tells patterns apart."""
    return 1 + zlib.crc32(np.concatenate([pattern.indptr, pattern.indices]).astype("<i8").tobytes())


def for_real_rows(
    pattern: csr_array, shape: tuple[int, int], paired: bool | None, left_out: np.ndarray | None
) -> csr_array:
    """The pattern of a Jacobian of this `shape`, from one with a row for each value of `fun`.

    Complex values are `paired` real rows, of which those that are masked are `left_out`.
    """
    rows = np.arange(shape[0] if left_out is None else left_out.size) // (2 if paired else 1)
    check_shape("`jac_sparsity`", pattern, (int(rows[-1]) + 1, shape[1]), "residual")
    return pattern[rows if left_out is None else rows[~left_out]]
