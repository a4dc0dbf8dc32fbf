"""All of the user's constraints, as one vector of rows on the host."""

from collections.abc import Mapping
from math import inf, isfinite
from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._parts.arrays import Space
from .._parts.constraints import Patterned
from .._parts.hessians.curvature import Curvature
from .._parts.matrices import HostMatrix, stack_rows
from .._parts.measure.sparse_differences import SparseRowDifferences
from .._parts.state import Stateful, stored
from .constraint_blocks import Block, LinearBlock


class StackedConstraints(Stateful):
    """Implements `Constraints`, where its members are described."""

    sizes: list[int] = stored("sizes", [])
    """How many rows each block has. Only its first call tells."""
    precisions: list[float] = stored("precisions", [])
    first: list[np.ndarray] = stored("first_values", [], on_host=True)
    """The values of that call, if some were infinite."""
    calls: list[list[int]] = stored("calls", [])
    sparse: bool = stored("sparse", False)

    def __init__(self, blocks: list[Block | LinearBlock]) -> None:
        self.blocks = blocks
        self.differenced = any(block.differences is not None for block in blocks)
        self.hess_scheme = any(isinstance(block.hess, str) for block in blocks)
        self.keeps_feasible = any(np.any(block.keep_feasible) for block in blocks)
        self.calls = [block.calls for block in blocks]
        self._lay_out([])

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        for block, calls in zip(self.blocks, self.calls, strict=True):
            block.calls = calls
        for block, precision in zip(self.blocks, self.precisions, strict=False):
            if isinstance(block, Block):
                block.coarsen(precision)
        self._lay_out(self.sizes)
        self._excuse_infinities([part.copy() for part in self.first])

    def _excuse_infinities(self, parts: list[np.ndarray]) -> None:
        for block, part in zip(self.blocks, parts, strict=False):
            if isinstance(block, Block):
                block.excuse_infinities(part)

    def _lay_out(self, sizes: list[int]) -> None:
        self.sizes, self.precisions = sizes, [block.precision for block in self.blocks]
        self.precision = max(self.precisions)
        self.rows: list[slice] = []
        self._filled: list[tuple[Any, slice]] = []
        """The blocks that have any rows, with those."""
        self.lower, self.upper = np.empty((2, sum(sizes)))
        start = 0
        for block, size in zip(self.blocks, sizes, strict=False):
            if not {block.lower.size, block.upper.size} <= {1, size}:
                limits = max(block.lower.size, block.upper.size)
                raise ValueError(f"{block.name} has {size} values, but {limits} limits.")
            rows = slice(start, start + size)
            self.lower[rows], self.upper[rows], start = block.lower, block.upper, rows.stop
            self.rows.append(rows)
            if size:
                self._filled.append((block, rows))

    def values(self, x: np.ndarray) -> np.ndarray:
        parts = [block.values(x) for block in self.blocks]
        if (sizes := [*map(len, parts)]) != self.sizes:
            if self.sizes:
                raise ValueError(
                    f"The constraints returned {self.sizes} values at first, but now {sizes}."
                )
            self._lay_out(sizes)
            if not isfinite(sum(part.dot(part) for part in parts)):
                self.first = [part.copy() for part in parts]
                self._excuse_infinities(parts)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def jacobian(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        parts = [block.jacobian(x, values[rows]) for block, rows in self._filled]
        return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty((0, len(x)))])

    def matrix(self, x: np.ndarray, values: np.ndarray) -> HostMatrix:
        parts = [block.matrix(x, values[rows]) for block, rows in self._filled]
        matrix = stack_rows(parts or [np.empty((0, len(x)))])
        self.sparse = issparse(matrix)
        return matrix

    def hessians(self, x: np.ndarray, y: np.ndarray) -> list[HostMatrix | Curvature]:
        return [block.hessian(x, y[rows]) for block, rows in self._filled if callable(block.hess)]

    def _without_hessian(self) -> list[tuple[Block, slice]]:
        return [(b, rows) for b, rows in self._filled if type(b) is Block and not callable(b.hess)]

    def lack_hessian(self) -> np.ndarray:
        lacking = np.zeros(len(self.lower), bool)
        for _, rows in self._without_hessian():
            lacking[rows] = True
        return lacking

    def lacking_gradient(
        self, x: np.ndarray, c: np.ndarray, y: np.ndarray, moved: np.ndarray
    ) -> np.ndarray:
        total = np.zeros(len(x))
        for block, rows in self._without_hessian():
            if block.differences is None:
                total += block.matrix(x, c[rows]).T @ y[rows]
            else:
                total += block.changes(x, moved, y[rows]) / np.where(moved != x, moved - x, inf)
        return total

    def kept_feasible(self) -> np.ndarray:
        kept = np.zeros(len(self.lower), bool)
        for block, rows in self._filled:
            kept[rows] = block.keep_feasible
        return kept & (self.lower < self.upper)

    def name_of(self, row: int) -> str:
        block, rows = next(pair for pair in self._filled if row < pair[1].stop)
        return block.name + (f", row {row - rows.start}" if rows.stop > rows.start + 1 else "")

    def refine(self, x: np.ndarray, stalled: bool) -> bool:
        gained = [
            block.differences.refine_rows(x, block.values if stalled else None, block.precision)
            for block, _ in self._filled
            if block.differences is not None
        ]
        return any(gained)

    def given_jacobians(self) -> dict[str, slice]:
        return {block.name: rows for block, rows in self._filled if block.jac is not None}

    def patterns(self) -> dict[str, Patterned]:
        return {
            block.name: Patterned(rows, block.differences.entries.pattern, block.values)
            for block, rows in self._filled
            if isinstance(block.differences, SparseRowDifferences)
        }

    def one_sided(self, multipliers: np.ndarray) -> np.ndarray:
        equalities = []
        inequalities: list[np.ndarray] = []
        last: list[np.ndarray] = []  # where SciPy puts those that share a block with equalities
        for rows in self.rows:
            lower, upper, own = self.lower[rows], self.upper[rows], multipliers[rows]
            equal = lower == upper
            equalities.append(own[equal])
            sides = own[(lower > -inf) & ~equal], -own[(upper < inf) & ~equal]
            (last if equal.any() else inequalities).append(np.maximum(np.concatenate(sides), 0))
        return np.concatenate([np.empty(0), *equalities, *inequalities, *last]) + 0.0
