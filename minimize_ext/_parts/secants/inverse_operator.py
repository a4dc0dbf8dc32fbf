"""The `hess_inv` of an L-BFGS result."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import LbfgsInvHessProduct
from scipy.sparse.linalg import LinearOperator

from ..arrays import Array, Space, space_of


class InverseHessian(LbfgsInvHessProduct):
    """The BFGS updates of the identity by the pairs `sk` and `yk`, oldest first, as in SciPy.

    It shares the solver's ring of pairs, and puts them in order only when asked for them.
    """

    def __init__(self, steps: Array, changes: Array, rows: list[int]) -> None:
        n = steps.shape[1]
        dtype = steps.dtype if isinstance(steps.dtype, np.dtype) else np.float64
        LinearOperator.__init__(self, dtype, (n, n))
        self._steps, self._changes, self._rows = steps, changes, rows
        self.n_corrs = len(rows)

    # SciPy's own attributes differ between its releases, and a pickle must open under any of them.

    def __getstate__(self) -> dict[str, Any]:
        return {"_steps": self._steps, "_changes": self._changes, "_rows": self._rows}

    def __setstate__(self, state: dict[str, Any]) -> None:
        InverseHessian.__init__(self, state["_steps"], state["_changes"], state["_rows"])

    @property
    def _space(self) -> Space:
        return space_of(self._steps)

    def _in_order(self, ring: Array) -> Array:
        return self._space.xp.concat([ring[:0, :], *(ring[k : k + 1, :] for k in self._rows)])

    @cached_property
    def sk(self) -> Array:
        return self._in_order(self._steps)

    @cached_property
    def yk(self) -> Array:
        return self._in_order(self._changes)

    @cached_property
    def rho(self) -> Array:
        space = self._space
        products = [space.dot(self._steps[k, :], self._changes[k, :]) for k in self._rows]
        return 1 / space.xp.stack(products) if products else space.zeros(0)

    def _matmat(self, v: Array) -> Array:
        """The two-loop recursion, for a vector or for the columns of a matrix."""
        q = self._space.asarray(v)
        if q.ndim == 1:
            return self._matmat(q[:, None])[:, 0]
        pairs = [
            (self._steps[k, :], self._changes[k, :], self.rho[j]) for j, k in enumerate(self._rows)
        ]
        alphas = []
        for s, y, rho in reversed(pairs):
            alphas.append(rho * (s @ q))
            q = q - y[:, None] * alphas[-1]
        for s, y, rho in pairs:
            q = q + s[:, None] * (alphas.pop() - rho * (y @ q))
        return q if pairs else self._space.copy(q)

    _matvec = _rmatvec = _rmatmat = _matmat

    def todense(self) -> Array:
        """The operator as a full matrix."""
        space = self._space
        space.require(3 * space.n**2, "A full inverse Hessian", "Multiply by `hess_inv` instead.")
        return self._matmat(space.eye(space.n))


class DeviceInverseHessian(InverseHessian):
    """The same for other array libraries, whose vectors SciPy's wrappers would refuse."""

    matvec = rmatvec = matmat = rmatmat = dot = InverseHessian._matmat
    __call__ = __mul__ = __matmul__ = InverseHessian._matmat
