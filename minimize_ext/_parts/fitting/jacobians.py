"""The Jacobian of m residuals in n variables: a dense array, a sparse matrix or an operator."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..arrays import Array, Space
from ..measure.colouring import filled
from ..measure.entries import Entries

Product = Callable[[Array], Array]

# A sparse Jacobian with up to this many entries, zeros included, is quicker to treat as dense.
DENSE_UP_TO = 2**15
_PROBES = 8
# Eight probes put a norm within this factor of the truth 999 times in 1000.
_PROBE_ERROR = 3.0


class Jacobian:
    """A Jacobian that is known only by its products."""

    def __init__(self, space: Space, m: int, times: Product, transposed_times: Product) -> None:
        self.space, self.m = space, m
        self.times, self.transposed_times = times, transposed_times

    def weighted(self, weights: Array) -> "Jacobian":
        """The Jacobian with each row multiplied by its weight."""
        return Jacobian(
            self.space,
            self.m,
            lambda v: self.times(v) * weights,
            lambda u: self.transposed_times(u * weights),
        )

    @cached_property
    def norms(self) -> Array:
        """The length of each column, estimated from products with random vectors."""
        space, xp = self.space, self.space.xp
        noise = space.asarray(np.random.default_rng(0).standard_normal(self.m + _PROBES))
        probes = (noise[k : k + self.m] for k in range(_PROBES))
        norms = xp.sqrt(sum(self.transposed_times(u) ** 2 for u in probes) / _PROBES)
        # Scatter alone would spoil a well-scaled problem, so only clear differences are kept.
        known = xp.astype(norms > 0, space.dtype)
        typical = xp.exp(xp.sum(xp.log(norms + (1 - known))) / space.maximum(xp.sum(known), 1.0))
        return xp.minimum(xp.maximum(norms / _PROBE_ERROR, typical), norms * _PROBE_ERROR)

    def gram(self, factors: Array) -> Array:
        """J'J as a dense array, with each column of J first multiplied by its factor."""
        axes = self.space.eye(self.space.n) * factors
        rows = [self.transposed_times(self.times(axes[k, :])) for k in range(self.space.n)]
        return self.space.xp.stack(rows) * factors


class SparseJacobian(Jacobian):
    """`matrix` is SciPy's or CuPy's, in CSR format and without duplicate entries."""

    def __init__(self, space: Space, matrix: Any) -> None:
        super().__init__(space, matrix.shape[0], matrix.dot, matrix.T.dot)
        self.matrix = matrix

    def weighted(self, weights: Array) -> Jacobian:
        weighted = super().weighted(weights)
        weighted.norms = self._norms(weights)
        return weighted

    @cached_property
    def norms(self) -> Array:
        return self._norms(self.space.full(self.m, 1.0))

    def _norms(self, weights: Array) -> Array:
        return self.space.sqrt(self.matrix.power(2).T.dot(weights * weights))


class GatheredJacobian(SparseJacobian):
    """A sparse Jacobian in a library that has no sparse matrices: the `values` of its `entries`."""

    def __init__(self, entries: Entries, values: Array) -> None:
        products = partial(entries.times, values), partial(entries.transposed_times, values)
        Jacobian.__init__(self, entries.space, entries.pattern.shape[0], *products)
        self.entries, self.values = entries, values

    def _norms(self, weights: Array) -> Array:
        return self.space.sqrt(self.entries.transposed_times(self.values**2, weights * weights))


class DenseJacobian(Jacobian):
    def __init__(self, space: Space, matrix: Array) -> None:
        self.space, self.m, self.matrix = space, matrix.shape[0], matrix

    def times(self, v: Array) -> Array:
        return self.space.matmul(self.matrix, v)

    def transposed_times(self, u: Array) -> Array:
        return self.space.matmul(u, self.matrix)

    def weighted(self, weights: Array) -> Jacobian:
        return DenseJacobian(self.space, self.matrix * weights[:, None])

    @cached_property
    def norms(self) -> Array:
        space = self.space
        if self.m < space.n:  # J'J would be larger than J
            units, matrix = self._in_range()
            return space.sqrt(space.xp.sum(matrix * matrix, axis=0)) * units
        units, gram = self._gram
        return space.sqrt(space.xp.linalg.diagonal(gram)) * units

    def gram(self, factors: Array) -> Array:
        units, gram = self._gram
        factors = factors * units
        return gram * factors * factors[:, None]

    @cached_property
    def _gram(self) -> tuple[Any, Array]:
        units, matrix = self._in_range()
        return units, self.space.matmul(matrix.T, matrix)

    def _in_range(self) -> tuple[Any, Array]:
        """Units for the columns, and J in them, whose squares neither overflow nor vanish."""
        space = self.space
        if space.huge > 1e300:  # only float32 is too narrow for the sizes that people use
            return 1.0, self.matrix
        units = space.xp.max(abs(self.matrix), axis=0) + space.tiny
        return units, self.matrix / units


def from_entries(entries: Entries, values: Array) -> Jacobian:
    """The Jacobian with these `values` in its pattern, in the form that suits size and device."""
    space, (m, n) = entries.space, entries.pattern.shape
    if m * n <= DENSE_UP_TO:
        return DenseJacobian(space, entries.dense(values))
    if space.on_host:
        return SparseJacobian(space, filled(entries.pattern, values))
    return GatheredJacobian(entries, values)
