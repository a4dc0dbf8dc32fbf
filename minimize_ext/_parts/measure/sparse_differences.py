"""A Jacobian with a given pattern, from a call for each colour of its columns.

The steps are those of `Differences`, which here works on the vector of the pattern's entries. So
the schemes, the bounds and the saved state are as they are there, and memory goes by the entries.

Dense rows, such as a total, are left out of the colouring while they prove linear, and then cost
one call for each Jacobian (see `linear_rows`). Once one of them curves, every Jacobian takes at
least a call for each of its entries, which nothing can avoid.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Array, NumPySpace, Space
from ..arrays.floats import Each
from ..box import Box
from ..state import stored
from .coloured_sweep import ColouredSweep, GroupSweep, in_turn
from .colouring import filled
from .differences import DifferenceOptions, Differences
from .entries import Entries, placed
from .linear_rows import LinearRows
from .row_differences import HostScales, RowDifferences
from .scales import Sweep


class EntryScales(HostScales):
    """`Scales` for values that are laid out as `entries`, not as a row for each variable."""

    def __init__(self, entries: Entries, box: Box | None) -> None:
        super().__init__(entries.space, box)
        self.entries = entries

    def largest(self, values: Array) -> Array:
        return self.entries.column_sizes(values)

    def per_value(self, factors: Array, values: Array) -> Array:
        return self.entries.of_columns(factors)

    def unmoved(self, f: Array) -> Array:
        return f


class SparseDifferences(Differences):
    """Differentiates values of one unit, such as residuals, on any device.

    `pattern` is m by n, as from `as_pattern`. Save and restore both this and its `scales`.
    """

    linear_slopes: Array | None = stored("linear_slopes")
    """Those of the dense rows, while these prove linear."""
    curved: bool = stored("dense_rows_curve", False)

    def __init__(
        self, space: Space, box: Box | None, options: DifferenceOptions, pattern: csr_array
    ) -> None:
        self.entries = Entries(space, pattern)
        Differences.__init__(self, EntryScales(self.entries, box), options, vector=True)
        self.linear = LinearRows(self.entries, self.scales)
        self.used = placed(space, np.bincount(pattern.indices, minlength=space.n) > 0)
        """A mask of the variables that have entries."""

    @cached_property
    def _sparse_rows(self) -> ColouredSweep:
        return ColouredSweep(self.entries, ~self.linear.kept)

    @cached_property
    def _all_rows(self) -> ColouredSweep:
        return ColouredSweep(self.entries, np.ones_like(self.linear.kept))

    def least_calls(self) -> int:
        colours = (self._all_rows if self.curved else self._sparse_rows).count
        return colours * (2 if self.central else 1)

    def slopes(
        self, evaluate: GroupSweep, x: Array, values: Array, magnitude: Each, precision: float
    ) -> Array:
        """The Jacobian's entries at `x`, where the function has these `values`.

        `magnitude` is the size of the terms that make up the values.
        """
        sweep = self.sweep_at(evaluate, x, values, precision)
        f = self.entries.of_rows(values)
        return self._with_linear(self.derivative(sweep, x, f, magnitude, precision))

    def sweep_at(self, evaluate: GroupSweep, x: Array, values: Array, precision: float) -> Sweep:
        """A sweep from `x` that gives a value for each entry. Linear rows' are worked out."""
        entries, linear = self.entries, self.linear
        if linear.kept.any() and not self.curved:
            self.linear_slopes = linear.slopes(evaluate, x, values, precision, self.linear_slopes)
            self.curved = self.linear_slopes is None
        else:
            self.linear_slopes = None
        if (slopes := self.linear_slopes) is None:
            return partial(self._all_rows if self.curved else self._sparse_rows, evaluate)
        here = self.space.xp.where(linear.mask, entries.of_rows(values), slopes)
        return lambda x, moved, wanted: (
            self._sparse_rows(evaluate, x, moved, wanted)
            + (here + slopes * entries.of_columns(moved - x))
        )

    def _with_linear(self, slopes: Array) -> Array:
        """Linear rows have better slopes than their differences over short steps."""
        if self.linear_slopes is None:
            return slopes
        return self.space.where(self.linear.mask, self.linear_slopes, slopes)

    def _out_of_range(
        self, changes: Array, magnitude: Each, precision: float
    ) -> tuple[Array, Array]:
        faint, strong = super()._out_of_range(changes, magnitude, precision)
        return faint & self.used, strong


class SparseRowDifferences(SparseDifferences, RowDifferences):
    """`RowDifferences` for constraints with a pattern: rows in units of their own, on the host."""

    space: NumPySpace

    def sparse_jacobian(
        self,
        rows: Callable[[np.ndarray], np.ndarray],
        x: np.ndarray,
        values: np.ndarray,
        precision: float,
    ) -> csr_array:
        """The Jacobian of `rows`, whose `values` at `x` are known. It stores the whole pattern.

        `rows` gets a new array at each call, which is complex for the scheme "cs".
        """
        sweep = self.sweep_at(in_turn(rows), x, values, precision)
        slopes = self._with_linear(self._slopes(sweep, x, values, precision))
        return filled(self.entries.pattern, slopes)

    def _spread(self, per_row: np.ndarray) -> Any:
        return self.entries.of_rows(per_row)

    def _terms(self, x: Any, slopes: Array) -> Any:
        return self.entries.times(abs(slopes), abs(x))
