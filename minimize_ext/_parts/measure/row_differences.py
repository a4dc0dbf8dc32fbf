"""The Jacobian of constraints by differences, on the host wherever x is."""

from collections.abc import Callable, Mapping
from math import inf
from typing import Any

import numpy as np

from ..arrays import Array, NumPySpace, Space
from ..box import Box, limits_of, step_inside
from ..patterns import scattered
from ..state import stored
from .differences import DifferenceOptions, Differences
from .noise import measure_noise
from .scales import Scales, Sweep


class HostScales(Scales):
    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, self.space)


class RowDifferences(Differences):
    """Each row is measured in the size of the terms that it sums.

    The values are no guide to the steps: they are near zero, and their units differ.
    """

    units: np.ndarray | None = stored("row_units")

    def __init__(self, host: NumPySpace, box: Box | None, options: DifferenceOptions) -> None:
        super().__init__(HostScales(host, box), options, vector=True)

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, self.space)

    def jacobian(
        self, sweep: Sweep, x: np.ndarray, values: np.ndarray, precision: float
    ) -> np.ndarray:
        return self._slopes(sweep, x, values, precision).T  # type: ignore[return-value]

    def _slopes(self, sweep: Sweep, x: np.ndarray, values: np.ndarray, precision: float) -> Array:
        f = self._spread(values)
        if not self.adaptive:
            return self.derivative(sweep, x, f, 1.0, precision)
        if self.units is None:
            self._revise_units(x, values, self._forward(sweep, x, f, precision, True)[0])
        assert self.units is not None
        units = self._spread(self.units)
        slopes = self.derivative(lambda *at: sweep(*at) / units, x, f / units, 1.0, precision)
        self._revise_units(x, values, slopes := slopes * units)
        return slopes

    def _spread(self, per_row: np.ndarray) -> Any:
        """A number for each row, shaped to broadcast against the values of a sweep."""
        return per_row

    def _terms(self, x: np.ndarray, slopes: Array) -> Any:
        return abs(x).dot(abs(slopes))

    def _revise_units(self, x: np.ndarray, values: np.ndarray, slopes: Array) -> None:
        terms = self._terms(x, slopes) + abs(values)
        self.units = np.where((terms > 0) & (terms < inf), terms, 1.0)

    def refine_rows(
        self, x: np.ndarray, rows: Callable[[np.ndarray], np.ndarray] | None, precision: float
    ) -> bool:
        """As `refine`, given the function of all the rows if their noise is to be measured."""
        refined, op, scales = self.refine(), self.space, self.scales
        if rows is None or self.units is None or scales.noise:
            return refined
        direction = step_inside(op, x, scales.sizes(x) * scattered(op), *limits_of(scales.box)) - x

        here = rows(x)

        def total(t: float, wanted: bool) -> float:
            return float(((rows(x + min(t, 1.0) * direction) - here) / self.units).sum())

        rounding = 4 * precision * len(self.units)
        scales.note_noise(measure_noise(op, total, rounding, 1.0, True), 1.0, True)
        return refined or scales.noise > 0
