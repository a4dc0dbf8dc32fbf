"""Where a global search looks: its start, its first spreads, and the bounds that it folds in."""

from collections.abc import Callable
from math import inf

from ..arrays import Array, Space
from ..box import Box, limits_of, project
from ..state import Stateful, stored
from .folding import Folding

# The first spreads, as a share of the range between bounds, unless that is so many sizes of x.
_OF_WIDTH, _WIDEST = 0.2, 1e6


class Region(Stateful):
    origin: Array = stored("origin")
    spreads: Array = stored("spreads")
    """The standard deviations of the first generation."""

    def __init__(self, space: Space, box: Box | None) -> None:
        self.space, self.box = space, box
        self.widths = space.full(space.n, inf) if box is None else box.upper - box.lower
        self._folding: Folding | None = None

    def begin(self, origin: Array, spreads: Array) -> None:
        self.origin, self.spreads = origin, self.space.minimum(spreads, self.widths / 2)
        self._folding = None

    def default_spreads(self, sizes: Array, steps: Callable[[], Array]) -> Array:
        """From the bounds where they suit the variables' `sizes`, and elsewhere from `steps()`."""
        space = self.space
        spanned = self.widths <= _WIDEST * space.maximum(sizes, 1.0)
        of_bounds = self.widths * _OF_WIDTH
        return space.where(spanned, of_bounds, steps()) if space.any(~spanned) else of_bounds

    def middle(self) -> Array:
        """That of the bounds where the first run spanned them, and otherwise the start."""
        if self.box is None:
            return self.origin
        spanned = 4 * self.spreads >= self.widths * _OF_WIDTH
        return self.space.where(spanned, self.box.lower + self.widths / 2, self.origin)

    def inside(self, x: Array) -> Array:
        return project(self.space, x, *limits_of(self.box))

    def fold(self, u: Array) -> Array:
        return u if self.box is None else self._folded(self.box).fold(u)

    def unfold(self, x: Array) -> Array:
        return x if self.box is None else self._folded(self.box).unfold(x)

    def _folded(self, box: Box) -> Folding:
        self._folding = self._folding or Folding(self.space, box, self.spreads)
        return self._folding
