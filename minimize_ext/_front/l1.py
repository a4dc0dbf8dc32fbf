"""An L1 term as a smooth problem within bounds, in the positive and negative parts of x.

With x = p - q and p, q >= 0, the term is linear, and the bounds give exact zeros (Figueiredo, Nowak
and Wright 2007, Gradient projection for sparse reconstruction).
"""

from functools import cached_property
from math import inf
from typing import Any

from scipy.optimize import OptimizeResult

from .._parts import checks
from .._parts.arrays import Array, Space, space_of
from .._parts.box import Box
from .._parts.secants.inverse_operator import Parts
from .._run.complex_pairs import is_complex
from .._run.objective import check_step
from .._run.returns import HALF_PRECISION, as_own_array, as_real, as_vector, rounding_of, split_pair
from .functions import Functions, gradient_with


class Split:
    """The problem in z = (p, q). A variable with no weight is not split: its q stays at zero."""

    def __init__(self, space: Space, l1: Any, functions: Functions) -> None:
        weights = checks.array("l1", l1, space)
        weights = space.xp.reshape(weights, (-1,)) if weights.ndim > 1 else weights
        if tuple(weights.shape) not in ((), (space.n,)):
            raise ValueError(
                f"`l1` must be a number, or one for each of the {space.n} variables, not of shape "
                f"{tuple(weights.shape)}."
            )
        self.n, self.weights, self.inner = space.n, weights + space.zeros(space.n), functions
        if space.any(~((self.weights >= 0) & (self.weights < inf))):
            raise ValueError("`l1` must be finite, and at least 0.")

    @cached_property
    def _space(self) -> Space:
        return space_of(self.weights)

    def __getstate__(self) -> dict[str, Any]:
        return {"n": self.n, "weights": self.weights, "inner": self.inner}  # for worker processes

    def problem(
        self, x0: Array, box: Box | None, difference_options: dict[str, Any]
    ) -> tuple[Array, Box, Functions]:
        """The start, the bounds and the functions for the solver. Each part gets the steps of x."""
        space, inner = self._space, self.inner
        for name in difference_options.keys() & {"eps", "finite_diff_rel_step"}:
            check_step(space, name, steps := difference_options[name])
            if tuple((steps := space.asarray(steps)).shape) == (self.n,):
                difference_options[name] = space.xp.concat([steps, steps])
        lower, upper = box or (space.full(self.n, -inf), space.full(self.n, inf))
        jac = self._gradient if callable(inner.jac) else inner.jac
        box = Box(self._parts(lower, upper), self._parts(upper, lower))
        return self._parts(x0, x0), box, Functions(self._fun, jac, None, None)

    def _parts(self, positive: Array, negative: Array) -> Array:
        space, weighed = self._space, self.weights > 0
        p = space.where(weighed, space.maximum(positive, 0.0), positive)
        return space.xp.concat([p, space.where(weighed, space.maximum(-negative, 0.0), 0.0)])

    def join(self, z: Array) -> Array:
        return z[..., : self.n] - z[..., self.n :]

    def _spread(self, g: Any) -> Array:
        g = as_vector(space := self._space, g, "`jac`")
        return space.xp.concat([self.weights + g, self.weights - g])

    def _fun(self, z: Array, *args: Any) -> Any:
        value = self.inner.fun(self.join(z), *args)
        if self.inner.jac is not True:
            return self._with_term(value, z)
        value, g = split_pair(value)
        return self._with_term(value, z), gradient_with(value, lambda: self._spread(g), z)

    def _with_term(self, value: Any, z: Array) -> Any:
        """The sum is as coarse as `value`, since its dtype tells the objective of its rounding."""
        space, term = self._space, (z[..., : self.n] + z[..., self.n :]) @ self.weights
        if isinstance(value, tuple):  # the objective has advice for that
            return value
        if z.dtype != space.dtype:  # a complex step
            value = as_own_array(space, value, "`fun`")
            return value + term if is_complex(value) else value  # which the objective refuses
        if isinstance(value, float):
            return value + term
        array = as_real(space, value, "`fun`")
        # In half precision the sum might overflow.
        coarse = space.eps < rounding_of(space, array, array) < HALF_PRECISION
        return space.xp.astype(array + term, array.dtype) if coarse else array + term

    def _gradient(self, z: Array, *args: Any) -> Array:
        return self._spread(self.inner.jac(self.join(z), *args))

    def convert(self, result: OptimizeResult) -> None:
        """Give the result in terms of x."""
        space, n, z, g = self._space, self.n, result.x, result.jac
        result.x = self.join(z)
        overlap = space.keep(space.minimum(z[:n], z[n:]), self.weights > 0)
        result.fun -= 2 * space.floats(space.dot(overlap, self.weights))[0]
        # Differences give no slope for a part that the bounds fix.
        result.jac = space.where(g[:n] == g[:n], g[:n] - self.weights, self.weights - g[n:])
        result.hess_inv = result.hess_inv.of(self._joined_inverse(result.hess_inv.parts, result.x))
        if "allvecs" in result:
            result.allvecs = [*map(self.join, result.allvecs)]

    def _joined_inverse(self, old: Parts, x: Array) -> Parts:
        """Each variable takes the curvature of the part that is in use."""
        space, n, matrix = self._space, self.n, old.matrix
        negative, used = (x < 0) & (self.weights > 0), (x != 0) | (self.weights == 0)

        def chosen(v: Array) -> Array:
            return space.where(negative, -v[..., n:], v[..., :n])

        p, q = old.changes[:, :n], old.changes[:, n:]
        pairs = self.join(old.steps), space.where(p == 0, -q, p), old.rows
        if matrix is None:
            assert old.diagonal is not None
            return Parts(*pairs, None, abs(chosen(old.diagonal)))
        matrix = chosen(chosen(matrix).T)
        if space.any(used):  # the steps have shown nothing of a zero, which is taken to be usual
            usual = space.xp.mean(space.diagonal(matrix)[used])
            matrix = space.where(used[:, None] & used, matrix, space.eye(n) * usual)
        return Parts(*pairs, matrix)
