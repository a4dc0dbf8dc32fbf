"""The slopes of a Jacobian's dense rows, for as long as those prove linear.

A call gives one number for each row, so a dense row that curves takes a call for each entry at
every point. One that is linear takes them once, and a plain total takes two calls in all.
"""

from functools import cached_property

from ..arrays import Array
from ..box import limits_of, step_inside
from ..patterns import scattered
from .coloured_sweep import ColouredSweep, GroupSweep
from .colouring import dense_rows, row_counts
from .entries import Entries, placed
from .scales import ROUNDINGS, Scales

# However coarse the rounding, slopes must predict a change to this share of it to be believed.
_PREDICTED = 1e-5


class LinearRows:
    def __init__(self, entries: Entries, scales: Scales) -> None:
        self.entries, self.scales, self.space = entries, scales, entries.space
        dense = dense_rows(entries.pattern)
        self.kept = dense[entries.rows]
        """Which entries lie in dense rows, on the host."""
        self.mask, self._dense = placed(self.space, self.kept), placed(self.space, dense)
        self._roundings = self.space.asarray(ROUNDINGS * row_counts(entries.pattern) ** 0.5)

    @cached_property
    def _sweep(self) -> ColouredSweep:
        return ColouredSweep(self.entries, self.kept)

    def slopes(
        self, evaluate: GroupSweep, x: Array, values: Array, precision: float, known: Array | None
    ) -> Array | None:
        """The entries, with zeros in the other rows; None if a dense row is not linear.

        Slopes that are `known` from an earlier point are kept if one call bears them out.
        """
        op, entries, limits = self.space, self.entries, limits_of(self.scales.box)
        together = op.xp.zeros(op.n, dtype=op.xp.int64, device=op.device)

        def change_at(moved: Array) -> Array:
            return op.asarray(evaluate(x, moved, range(1), together)[0, :] - values)

        # A straight line has no truncation error, so long steps suit it.
        reach = self.scales.sizes(x) * precision**0.25
        aside = step_inside(op, x, reach * scattered(op, 1), *limits)
        change = change_at(aside)

        def predict(slopes: Array) -> bool:
            effects = slopes * entries.of_columns(aside - x)
            terms = entries.times(abs(slopes), abs(x) + reach) + op.asarray(abs(values))
            length = op.sqrt(entries.row_sums(effects * effects))
            allowed = op.minimum(self._roundings * precision * terms, _PREDICTED * length)
            return self._holds(abs(change - entries.row_sums(effects)) <= allowed)

        if known is not None and known.shape == self.kept.shape and predict(known):
            return known
        ahead = step_inside(op, x, reach, *limits)
        offsets = entries.of_columns(ahead - x)
        alike = entries.of_rows(change_at(ahead) / entries.row_sums(offsets))
        if predict(alike := op.where(self.mask, alike, 0.0)):
            return alike
        curvature = change - 2 * change_at(x + (aside - x) / 2)
        if not self._holds(abs(curvature) <= _PREDICTED * abs(change)):
            return None
        changes = op.asarray(self._sweep(evaluate, x, ahead, ahead != x) - entries.of_rows(values))
        slopes = op.where(self.mask & (offsets != 0), changes / offsets, 0.0)
        return slopes if predict(slopes) else None

    def _holds(self, condition: Array) -> bool:
        """Whether it does in every dense row."""
        return not self.space.any(self._dense & ~condition)
