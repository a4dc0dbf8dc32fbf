"""Solves with a symmetric matrix plus a diagonal shift, where the sum is positive definite.

Each function gives a `Solve`, or None if the sum is not positive definite.
"""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csc_array, diags_array
from scipy.sparse.linalg import splu

from ..arrays import Array, Operand, Space

Solve = Callable[[Array], Array]

_LAPACK = {"d": (lapack.dpotrf, lapack.dpotrs), "f": (lapack.spotrf, lapack.spotrs)}


def factor_on_host(matrix: np.ndarray, shift: Operand | None) -> Solve | None:
    factor, solve = _LAPACK[matrix.dtype.char]
    if shift is not None:
        matrix = matrix.copy()
        matrix.ravel()[:: len(matrix) + 1] += shift
    # The transpose is in Fortran's order. The flags are `lower`, `clean` and `overwrite_a`.
    lower, failed = factor(matrix.T, True, False, shift is not None)
    return None if failed else lambda b: solve(lower, b, True)[0]


def factor_on_device(space: Space, matrix: Array, shift: Operand | None) -> Solve | None:
    xp = space.xp
    if shift is not None:
        matrix = matrix + space.eye(space.n) * shift
    try:
        lower = xp.linalg.cholesky(matrix)
    except getattr(xp.linalg, "LinAlgError", np.linalg.LinAlgError):
        return None
    # CuPy hands back an unfinished factor without a word. A true one reproduces the diagonal.
    diagonal = xp.linalg.diagonal(matrix)
    error = abs(xp.sum(lower * lower, axis=1) - diagonal)
    true_rows = (xp.linalg.diagonal(lower) > 0) & (error <= space.eps**0.5 * diagonal)
    if not xp.all(true_rows):
        return None
    if array_api_compat.is_cupy_array(lower):
        from cupyx.linalg import cho_solve

        return lambda b: cho_solve((lower, True), b, check_finite=False)
    inverse = xp.linalg.inv(lower)  # the array API has no triangular solve
    return lambda b: (inverse @ b) @ inverse


def factor_sparse(matrix: Any, shift: Operand | None) -> Solve | None:
    """With its pivots kept on the diagonal, LU is Cholesky's factorisation but for a scaling."""
    if shift is not None:
        matrix = matrix + diags_array(np.full(matrix.shape[0], shift, matrix.dtype))
    if not matrix.diagonal().min() > 0:
        return None
    try:
        factors = splu(csc_array(matrix), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    except RuntimeError as error:
        if "singular" in str(error):
            return None
        raise
    definite = np.array_equal(factors.perm_r, factors.perm_c) and factors.U.diagonal().min() > 0
    return factors.solve if definite else None
