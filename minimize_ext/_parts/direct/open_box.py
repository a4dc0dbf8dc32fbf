"""Bounds that a function may not be finite on, as x log x is not at zero."""

import numpy as np

from ..state import Stateful, stored

# A step goes this share of the way to such a bound.
_TO_BOUNDARY = 0.99


class OpenBox(Stateful):
    shares: np.ndarray | None = stored("shares", on_host=True)
    """For each variable, the share of the way to a bound that steps may go, once one is open."""

    def __init__(self, lower: np.ndarray, upper: np.ndarray) -> None:
        self.lower, self.upper = lower, upper

    def reach_from(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The bounds on the end of a step."""
        if (shares := self.shares) is None:
            return self.lower, self.upper
        return centre + shares * (self.lower - centre), centre + shares * (self.upper - centre)

    def open_at(self, point: np.ndarray, centre: np.ndarray) -> bool:
        """Stop short of the bounds that a step from `centre` met at `point`. True if one is new."""
        gap = np.minimum(point - self.lower, self.upper - point)
        hit = gap < 0.1 * (1 - _TO_BOUNDARY) * abs(point - centre)
        shares = np.ones(len(point)) if self.shares is None else self.shares
        if is_new := bool((hit & (shares == 1)).any()):
            self.shares = np.where(hit, _TO_BOUNDARY, shares)
        return is_new
