"""The objective of a batch of least-squares problems."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._parts.arrays import Array
from .._parts.fitting.fit_point import size_of_terms
from .._parts.fitting.losses import Loss
from .batch_objective import BatchObjective
from .returns import left_out, require_masked


class BatchResiduals(BatchObjective):
    """`evaluate` gives f, its gradient and J'J, so no Jacobian outlives its block of problems."""

    per_problem = (*BatchObjective.per_problem, "terms", "largest")
    vector = True
    loss: Loss | None = None
    loss_scale = 1.0

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.terms = self.largest = self.op.zeros(self.size)
        """The size of the terms that a residual is the difference of, and the largest residual."""
        self._whole_size, self._masks = self.size, list[np.ndarray]()
        """Once there is one, the (B, m) mask of each problem's first call. All parts share it."""

    @property
    def residual_count(self) -> Array | int:
        if self._masks:
            return (~self._masks[0][self.index]).sum(axis=1, dtype=self.op.dtype)
        return self.functions.outputs or 0

    def use_loss(self, loss: Loss | None, scale: float) -> None:
        self.loss, self.loss_scale = loss, scale

    def note_terms(self, length: Array, f: Array) -> None:
        """The terms that make up all the residuals have this length, where the cost is `f`."""
        root = (self.functions.outputs or 1) ** 0.5
        self.terms = length / root
        self.largest = self.op.maximum(self.largest, self.op.sqrt(2 * f) / root)

    def noise(self, f: Array) -> Array:
        return super().noise(f) + 4 * self.precision * self.terms * self.op.sqrt(2 * abs(f))

    def _magnitude(self, values: Array) -> Array:
        size = self.op.sqrt(self.op.squares(values.T) / values.shape[0])
        return size_of_terms(self.op, size, self.terms, self.largest)

    def _derivative_shapes(self) -> list[tuple[int, ...]]:
        return [(self.op.n,), (self.op.n, self.op.n)]

    def _kept(self, values: Array) -> Array:
        if (masked := self.functions.masked) is None and not self._masks:
            return values
        if not self._masks:
            self._masks.append(np.zeros((self._whole_size, values.shape[1]), bool))
        returned, first = values if masked is None else masked, self.nfev == 1
        self._masks[0][self.index[first]] = left_out(returned, self.size)[first]
        require_masked(returned, mask := self._masks[0][self.index])
        return self.op.where(mask, 0.0, values)

    def _total(self, values: Array) -> Array:
        if self.loss is None:
            return self.op.squares(values) / 2
        return self.op.xp.sum(self.loss(self.op.xp, values, self.loss_scale).cost, axis=1)

    def _derivatives(self, values: Array, jacobians: Array) -> Sequence[Array]:
        if self._masks:
            jacobians = self.op.where(self._masks[0][self.index][:, :, None], 0.0, jacobians)
        op, weighted = self.op, jacobians
        if self.loss is not None:
            weighted = jacobians * self.loss(op.xp, values, self.loss_scale).weight[:, :, None]
        gradient = op.products(weighted, values[:, :, None])[0, ...]
        return gradient, op.symmetric_products(weighted, jacobians)
