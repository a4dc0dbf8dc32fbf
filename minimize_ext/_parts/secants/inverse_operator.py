"""The `hess_inv` of an L-BFGS result."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import LbfgsInvHessProduct
from scipy.sparse.linalg import LinearOperator

from ..arrays import Array, Space, space_of

_STATE = "_steps", "_changes", "_rows", "_matrix", "_diagonal", "_weights"


class InverseHessian(LbfgsInvHessProduct):
    """The solver's own approximation. `sk` and `yk` hold its last pairs, oldest first.

    It is a full `matrix`, or else the BFGS updates of a `diagonal` by the pairs, each of which
    sends y to s times its entry of `weights` over s'y. Without any of these it is SciPy's operator.
    It shares the solver's ring of pairs, and puts them in order only when asked for them.
    """

    def __init__(
        self,
        steps: Array,
        changes: Array,
        rows: list[int],
        matrix: Array | None = None,
        diagonal: Array | None = None,
        weights: Array | None = None,
    ) -> None:
        n = steps.shape[1]
        dtype = steps.dtype if isinstance(steps.dtype, np.dtype) else np.float64
        LinearOperator.__init__(self, dtype, (n, n))
        self._steps, self._changes, self._rows = steps, changes, rows
        self._matrix, self._diagonal, self._weights = matrix, diagonal, weights
        self.n_corrs = len(rows)

    # SciPy's own attributes differ between its releases, and a pickle must open under any of them.

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _STATE}

    def __setstate__(self, state: dict[str, Any]) -> None:
        InverseHessian.__init__(self, *map(state.get, _STATE))  # type: ignore[arg-type]

    def moved(self, convert: Callable[[Any], Array]) -> "DeviceInverseHessian":
        """This operator with its arrays converted to another library."""
        parts = self.__getstate__().values()
        return DeviceInverseHessian(*(convert(v) if hasattr(v, "shape") else v for v in parts))  # type: ignore[arg-type]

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
        """For a vector or for the columns of a matrix. With pairs, it is the two-loop recursion."""
        q, weights = self._space.asarray(v), self._weights
        if self._matrix is not None:
            return self._matrix @ q
        if q.ndim == 1:
            return self._matmat(q[:, None])[:, 0]
        pairs = [
            (k, self._steps[k, :], self._changes[k, :], self.rho[j])
            for j, k in enumerate(self._rows)
        ]
        alphas = []
        for _, s, y, rho in reversed(pairs):
            alphas.append(rho * (s @ q))
            q = q - y[:, None] * alphas[-1]
        q = q * (1.0 if self._diagonal is None else self._diagonal[:, None])
        for k, s, y, rho in pairs:
            stretch = 1.0 if weights is None else weights[k] * rho
            q = q + s[:, None] * (stretch * alphas.pop() - rho * (y @ q))
        return q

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
