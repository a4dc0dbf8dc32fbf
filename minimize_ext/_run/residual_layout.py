"""The residuals and Jacobians that the user returns, as real rows without the masked ones."""

from collections.abc import Callable
from functools import partial
from typing import Any

import array_api_compat
import numpy as np
from scipy.sparse import eye_array, issparse, kron
from scipy.sparse.linalg import aslinearoperator

from .._parts.arrays import Array, Space
from .._parts.fitting.jacobians import DENSE_UP_TO, DenseJacobian, Jacobian, SparseJacobian
from .complex_pairs import from_pairs, is_complex, library_of, to_pairs
from .returns import as_own_array, as_real, require_masked


class ResidualLayout:
    """What the first call of `fun` showed of its residuals. All later ones are read that way."""

    left_out: np.ndarray | None = None
    """The residuals that it masked. Any that is masked only later is NaN."""
    paired: bool | None = None
    """Whether they were complex. Each then counts as two real ones."""

    def __init__(self, space: Space, complex_steps: bool) -> None:
        self.space, self.complex_steps = space, complex_steps

    def in_pairs(self, value: Any) -> Any:
        """Complex residuals as their real and imaginary parts."""
        if self.paired is False or value is None:
            return value
        array = value if np.ma.isMaskedArray(value) else as_own_array(self.space, value, "`fun`")
        self.paired = self.paired or is_complex(array)
        if not (self.paired and array.ndim):
            return value
        if self.complex_steps:
            raise ValueError("Complex steps ('cs') need real residuals. Use '3-point'.")
        return to_pairs(array)

    def kept(self, value: Any) -> Any:
        """The residuals at one point or at several, without those that are left out."""
        if (mask := self.left_out) is None:
            return value
        if np.size(value) % mask.size:
            raise ValueError(f"`fun` returned {mask.size} residuals at first, but not since.")
        require_masked(value, mask)
        return np.reshape(value, (-1, mask.size))[:, ~mask]

    def given_index(self, row: int) -> int:
        """Where a row stands among the user's residuals."""
        row = row if self.left_out is None else np.flatnonzero(~self.left_out)[row]
        return row // 2 if self.paired else row

    def jacobian(self, value: Any, m: int, call: Callable[..., Any]) -> Jacobian:
        """What `jac` returned, with its `m` rows that count. `call` runs an operator's products."""
        space, mask = self.space, self.left_out
        shape = (m if mask is None else mask.size, space.n)
        if self.paired:
            value = _rows_in_pairs(space, value, shape[0])
        if mask is None and space.holds(value, shape):
            return DenseJacobian(space, space.copy(value))
        sparse, operator = hasattr(value, "tocsr"), hasattr(value, "matvec")
        if not (sparse or operator):
            value = as_real(space, value, "`jac`")
            if value.ndim < 2 and 1 in shape and array_api_compat.size(value) == max(shape):
                value = space.xp.reshape(value, shape)
        if tuple(value.shape) != shape:
            raise ValueError(
                f"`jac` returned shape {tuple(value.shape)}, but the Jacobian has a row for each "
                f"residual and a column for each variable: shape {shape}."
            )
        if mask is not None:
            kept = eye_array(mask.size, format="csr")[~mask]
            value = aslinearoperator(kept) @ aslinearoperator(value) if operator else kept @ value
        if operator:
            guarded = partial(_product, space, call)
            return Jacobian(
                space, m, partial(guarded, value.matvec), partial(guarded, value.rmatvec)
            )
        if not sparse:
            return DenseJacobian(space, space.copy(space.asarray(value)))
        matrix = value.tocsr()
        as_real(space, matrix.data, "`jac`")
        matrix = matrix.astype(space.dtype, copy=True)
        if m * space.n <= DENSE_UP_TO:
            return DenseJacobian(space, matrix.toarray())
        matrix.sum_duplicates()
        return SparseJacobian(space, matrix)


def _product(space: Space, call: Callable[..., Any], product: Any, v: Array) -> Array:
    """One of an operator's two products, which as user code works on copies."""
    returned = call(product, space.copy(v))
    return space.copy(space.asarray(as_real(space, returned, "The operator from `jac`")))


def _rows_in_pairs(space: Space, value: Any, rows: int) -> Any:
    """A Jacobian with a row for each complex residual, as one with `rows` real rows."""
    if hasattr(value, "matvec"):
        return _PairedOperator(value) if 2 * value.shape[0] == rows else value
    if hasattr(value, "tocsr"):
        if 2 * value.shape[0] != rows or not issparse(value):
            return value
        return kron(value.real, [[1], [0]], "csr") + kron(value.imag, [[0], [1]], "csr")
    matrix: Any = value if value is None else as_own_array(space, value, "`jac`")
    if getattr(matrix, "ndim", 0) not in (1, 2) or 2 * matrix.shape[0] != rows:
        return value
    return to_pairs(matrix.T).T if matrix.ndim == 2 else to_pairs(matrix)


class _PairedOperator:
    """An operator from real variables to complex residuals, as one to their two parts."""

    def __init__(self, operator: Any) -> None:
        self.operator, self.shape = operator, (2 * operator.shape[0], operator.shape[1])

    def matvec(self, v: Array) -> Array:
        return to_pairs(self.operator.matvec(v))

    def rmatvec(self, w: Array) -> Array:
        product = self.operator.rmatvec(from_pairs(w))
        return library_of(product).real(product)
