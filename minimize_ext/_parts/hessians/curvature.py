"""The Hessian at one point, as products, a dense matrix or a sparse one."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

from scipy.sparse import diags_array

from ..arrays import Array, Operand, Space
from ..patterns import scattered
from .cholesky import Solve, factor_on_device, factor_on_host, factor_sparse

Product = Callable[[Array], Array]
"""p -> H p. The answer is valid only until the next call, and must not be changed."""

# Up to this many variables, factorising a dense matrix costs no more than a few CG steps.
SMALL = 100


def require_dense(space: Space) -> None:
    """Refuse a problem whose Hessian and its factors would not fit in memory."""
    advice = "Return a sparse matrix from `hess`, or use `newton_cg` or `lbfgsb`."
    space.require(4 * space.n**2, "A dense Hessian", advice)


class Curvature:
    """A Hessian known by its products."""

    small = False
    """Whether this is a dense matrix of at most `SMALL` rows."""

    def __init__(self, space: Space, product: Product, source: Any = None) -> None:
        self.space, self.product = space, product
        self.matrix = source
        """The matrix or operator that the products come from, if there is one."""

    def diagonal(self) -> Array | None:
        """The diagonal, if it can be read off."""
        return self.matrix.diagonal() if hasattr(self.matrix, "diagonal") else None

    def magnitudes(self, v: Array) -> Array:
        """|H| |v|, the size of the terms in H v. From products, it is only a rough estimate."""
        if hasattr(self.matrix, "__abs__"):
            return abs(self.matrix) @ abs(v)
        return 2 * abs(self.product(v * scattered(self.space)))

    def as_matrix(self) -> "Matrix":
        """This Hessian in a form that can be factorised, at the cost of n products."""
        space = self.space
        require_dense(space)
        rows = space.eye(space.n)
        for i in range(space.n):
            rows[i, :] = self.product(rows[i, :])
        return Dense(space, (rows + rows.T) / 2)

    def dense(self) -> Array:
        """All the entries, in an array that is exactly symmetric."""
        return Curvature.as_matrix(self).matrix


class Matrix(Curvature):
    """A Hessian that can be factorised."""

    _unshifted: tuple[Solve | None] | None = None

    if TYPE_CHECKING:

        def diagonal(self) -> Array: ...

    def factor(self, shift: Operand | None) -> Solve | None:
        """Solves with H + diag(shift), or None unless that is positive definite."""
        raise NotImplementedError

    def inverse(self) -> Solve | None:
        """Solves with H itself, which is factorised only once."""
        if self._unshifted is None:
            self._unshifted = (self.factor(None),)
        return self._unshifted[0]

    def known_definite(self) -> bool:
        """Whether `inverse` has already shown H to be positive definite."""
        return self._unshifted is not None and self._unshifted[0] is not None

    def norm_bound(self) -> float:
        """At least the size of any eigenvalue; not finite if some entry is not."""
        space = self.space
        return space.floats(space.max_abs(self.magnitudes(space.full(space.n, 1.0))))[0]

    def restricted(self, free: Array) -> "Matrix":
        """The Hessian in the `free` variables, and the identity in the others."""
        raise NotImplementedError

    def as_matrix(self) -> "Matrix":
        return self


class Dense(Matrix):
    def __init__(self, space: Space, matrix: Array) -> None:
        self.space, self.matrix, self.small = space, matrix, space.n <= SMALL
        self.product = matrix.dot if space.on_host else matrix.__matmul__  # type: ignore[attr-defined]

    def diagonal(self) -> Array:
        return self.space.diagonal(self.matrix)

    def dense(self) -> Array:
        return (self.matrix + self.matrix.T) / 2

    def factor(self, shift: Operand | None) -> Solve | None:
        if self.space.on_host:
            return factor_on_host(self.matrix, shift)
        return factor_on_device(self.space, self.matrix, shift)

    def restricted(self, free: Array) -> "Dense":
        space = self.space
        both = free[:, None] & free
        return Dense(space, space.where(both, self.matrix, space.eye(space.n)))


class Sparse(Matrix):
    """One of SciPy's sparse matrices. CuPy's cannot be factorised on the device."""

    def __init__(self, space: Space, matrix: Any) -> None:
        super().__init__(space, matrix.dot, matrix)

    def factor(self, shift: Operand | None) -> Solve | None:
        return factor_sparse(self.matrix, shift)

    def restricted(self, free: Array) -> "Sparse":
        kept = self.space.asarray(free)
        mask = diags_array(kept, format="csr")
        return Sparse(self.space, mask @ self.matrix @ mask + diags_array(1 - kept))


class Hessian(Protocol):
    """Gives the Hessian at one point after another."""

    nhev: int
    """The calls of the user's `hess` or `hessp`."""
    shows_saddles: bool
    """Whether it is worth looking for negative curvature at the end of a run."""
    exact: bool
    """Whether it comes from the user or from autograd, and not from differences or updates."""
    given: bool
    """Whether the user's function returns the Hessian itself."""
    chosen: bool
    """Whether the user has said where it is to come from."""

    def at(self, x: Array, g: Array) -> Curvature:
        """The Hessian at `x`, where the gradient is `g`."""

    def uncounted_at(self, x: Array, g: Array) -> Curvature:
        """The same, for a result. A resumed run makes this call again, and counts it."""

    def varied(self) -> "Hessian":
        """This one with other steps, if it takes differences: what those change is their error."""

    def after(self, steps: int) -> "Hessian":
        """This one, or a cheaper one while a run has taken only so many `steps`."""

    def guarded(self, function: Callable[[Array], Any], source: str) -> Product:
        """The user's function of one vector, timed, checked and called on a copy."""
