"""Evaluates a function with one colour of variables moved at a time."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..arrays import Array
from .colouring import column_colours, only
from .entries import Entries, placed

GroupSweep = Callable[[Array, Array, Sequence[int], Array], Array]
"""`evaluate(x, moved, chosen, groups)` stacks the values at `where(groups == k, moved, x)`, for
each k that is `chosen`."""

# The values that exist at one time hold at most about this many numbers.
_CHUNK_ELEMENTS = 2**22


def in_turn(function: Callable[[np.ndarray], np.ndarray]) -> Any:
    """The `GroupSweep` of a function on the host, which may overwrite its argument."""

    def evaluate(x: Any, moved: Any, chosen: Sequence[int], groups: Any) -> np.ndarray:
        return np.array([np.array(function(np.where(groups == k, moved, x))) for k in chosen])

    return evaluate


class ColouredSweep:
    """For each entry that is `kept`, finds its row's value with its column's variable moved."""

    def __init__(self, entries: Entries, kept: np.ndarray) -> None:
        space, pattern = entries.space, entries.pattern
        self.space, self.chunk = space, max(1, _CHUNK_ELEMENTS // max(pattern.shape))
        colours = column_colours(only(pattern, kept))
        self.colours, self.count = placed(space, colours), int(colours.max()) + 1
        labels = np.where(kept, colours[pattern.indices], self.count)
        order = labels.argsort(stable=True)
        self._rows = placed(space, entries.rows[order])
        self._positions = placed(space, order.argsort())
        self._starts = [0, *np.bincount(labels, minlength=self.count + 1).cumsum().tolist()]

    def __call__(self, evaluate: GroupSweep, x: Array, moved: Array, wanted: Array | None) -> Array:
        """Entries that are not kept get zeros, and those of variables not `wanted` any value."""
        space, xp, starts = self.space, self.space.xp, self._starts
        chosen: Sequence[int] = range(self.count)
        if wanted is not None:
            moved = xp.where(wanted, moved, x)
            if space.on_host:  # on a device, the list of colours would have to cross to the host
                chosen = np.unique(self.colours[wanted & (self.colours >= 0)]).tolist()
        found = {}
        for first in range(0, len(chosen), self.chunk):
            chunk = chosen[first : first + self.chunk]
            table = evaluate(x, moved, chunk, self.colours)
            for line, k in enumerate(chunk):
                found[k] = xp.take(table[line, :], self._rows[starts[k] : starts[k + 1]])
        parts = [
            found[k] if k in found else space.zeros(starts[k + 1] - starts[k])
            for k in range(self.count + 1)
        ]
        return xp.take(xp.concat(parts), self._positions)
