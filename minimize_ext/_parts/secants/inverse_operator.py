"""The `hess_inv` of an L-BFGS result."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import LbfgsInvHessProduct
from scipy.sparse.linalg import LinearOperator

from ..arrays import Array, Space, space_of


class Parts(NamedTuple):
    """A full `matrix`, or else the BFGS updates of a `diagonal` by a ring of pairs.

    Without either, the updates are of the identity, as in SciPy and in the first release.
    """

    steps: Array
    changes: Array
    rows: list[int]
    """Those that are in use, oldest first."""
    matrix: Array | None = None
    diagonal: Array | None = None
    weights: Array | None = None
    """s'y of each pair, times its stretch."""


class InverseHessian(LbfgsInvHessProduct):
    """The solver's own approximation. `sk` and `yk` hold its last pairs, oldest first.

    Most results are never asked for it, so its parts are gathered only on first use.
    """

    def __init__(self, like: Array, gather: Callable[[], Parts]) -> None:
        n = like.shape[-1]
        dtype = like.dtype if isinstance(like.dtype, np.dtype) else np.float64
        LinearOperator.__init__(self, dtype, (n, n))
        self._like, self._gather = like, gather

    @classmethod
    def of(cls, parts: Parts) -> Self:
        return cls(parts.steps, lambda: parts)

    @cached_property
    def parts(self) -> Parts:
        with self._space.active(), np.errstate(all="ignore"):
            return self._gather()

    # SciPy's own attributes differ between its releases, and a pickle must open under any of them.

    def __getstate__(self) -> dict[str, Any]:
        return {f"_{name}": part for name, part in self.parts._asdict().items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        parts = Parts(**{name: state.get(f"_{name}") for name in Parts._fields})  # type: ignore[arg-type]
        InverseHessian.__init__(self, parts.steps, lambda: parts)

    def moved(self, convert: Callable[[Any], Array]) -> "DeviceInverseHessian":
        """This operator with its arrays converted to another library."""
        parts: Any = (convert(part) if hasattr(part, "shape") else part for part in self.parts)
        return DeviceInverseHessian.of(Parts(*parts))

    @property
    def _space(self) -> Space:
        return space_of(self._like)

    def _in_order(self, ring: Array) -> Array:
        rows = self.parts.rows
        return self._space.xp.concat([ring[:0, :], *(ring[k : k + 1, :] for k in rows)])

    @cached_property
    def n_corrs(self) -> int:
        return len(self.parts.rows)

    @cached_property
    def sk(self) -> Array:
        return self._in_order(self.parts.steps)

    @cached_property
    def yk(self) -> Array:
        return self._in_order(self.parts.changes)

    @cached_property
    def rho(self) -> Array:
        space, (steps, changes, rows, *_) = self._space, self.parts
        products = [space.dot(steps[k, :], changes[k, :]) for k in rows]
        return 1 / space.xp.stack(products) if products else space.zeros(0)

    def _matmat(self, v: Array) -> Array:
        """For a vector or for the columns of a matrix. With pairs, it is the two-loop recursion."""
        q, (steps, changes, rows, matrix, diagonal, weights) = self._space.asarray(v), self.parts
        if matrix is not None:
            return matrix @ q
        if q.ndim == 1:
            return self._matmat(q[:, None])[:, 0]
        pairs = [(k, steps[k, :], changes[k, :], self.rho[j]) for j, k in enumerate(rows)]
        alphas = []
        for _, s, y, rho in reversed(pairs):
            alphas.append(rho * (s @ q))
            q = q - y[:, None] * alphas[-1]
        q = q * (1.0 if diagonal is None else diagonal[:, None])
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
