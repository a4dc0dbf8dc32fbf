"""A sparse Hessian whose pattern nobody gave, from coloured differences of a gradient."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array

from ..arrays import NumPySpace, Space
from ..box import Box, limits_of, project, step_inside
from ..patterns import scattered
from ..state import Stateful, stored
from .colouring import as_pattern, dense_rows, entry_rows, filled, only, row_counts, star_colours
from .group_testing import DENSE_FROM, find_pattern
from .pattern_check import incomplete_row
from .scales import ROUNDINGS, Scales

Gradient = Callable[[np.ndarray], np.ndarray]

# A variable that starts next to zero is taken to be at least this share of the mean size.
_LEAST_SIZE = 1e-3
# Entries that make up less than this share of a row hardly slow Newton's method.
_NEGLIGIBLE = 1e-4
# A pattern is sought this share of the sizes away: enough to lift a product of zeros from rounding.
_NEARBY = 1e-3
# A gradient is noisy if this share of its change is out of line. The steps then grow, up to those
# for this precision.
_NOISY, _COARSEST = 0.1, 1e-4


class _Site(NamedTuple):
    """The gradient around one point."""

    space: NumPySpace
    box: Box | None
    gradient: Gradient
    x: Any
    g: Any
    noise: Any
    sizes: Any
    precision: float

    @property
    def steps(self) -> Any:
        return self.sizes * self.precision**0.5

    def moved(self, offsets: Any) -> Any:
        return step_inside(self.space, self.x, offsets, *limits_of(self.box))

    def change_at(self, point: Any) -> Any:
        return self.gradient(point.copy()) - self.g

    def measured_precision(self, terms: np.ndarray) -> float:
        """Zero, unless the gradient's noise would spoil differences over the usual steps."""
        ahead = self.moved(self.steps * scattered(self.space, 4))
        change = self.change_at(ahead)
        noise = np.linalg.norm((change - 2 * self.change_at((self.x + ahead) / 2)) * self.sizes)
        if not noise > _NOISY * np.linalg.norm(change * self.sizes):
            return 0.0
        return min(float(noise / (np.linalg.norm(terms * self.sizes) + noise)), _COARSEST)

    def nearby(self) -> "_Site":
        """A point with no special values, at which entries would vanish by chance."""
        x = self.moved(self.sizes * scattered(self.space, 1) * _NEARBY)
        return self._replace(x=x, g=np.array(self.gradient(x.copy())))


class _Plan:
    """Which call shows each entry of a symmetric pattern."""

    def __init__(self, pattern: csr_array) -> None:
        self.pattern, self.colours = pattern, star_colours(pattern)
        rows, columns = entry_rows(pattern), pattern.indices
        direct = self.colours[columns] <= self.colours[rows]
        self.read, self.moved = np.where(direct, rows, columns), np.where(direct, columns, rows)
        labels = self.colours[self.moved]
        self.shown = np.split(labels.argsort(stable=True), np.bincount(labels).cumsum())[:-1]

    def measure(self, site: _Site) -> csr_array:
        """An entry is zero if the gradient is not finite to either side."""
        x, entries = site.x, np.zeros(self.pattern.nnz)
        ahead = site.moved(site.steps)
        behind = project(site.space, 2 * x - ahead, *limits_of(site.box))
        for colour, shown in enumerate(self.shown):
            for end in (ahead, behind):  # the other way only at the edge of the domain
                if len(shown):
                    change = site.change_at(np.where(self.colours == colour, end, x))
                    slopes = change[self.read[shown]] / (end - x)[self.moved[shown]]
                    finite = np.isfinite(slopes)
                    entries[shown[finite]], shown = slopes[finite], shown[~finite]
        return filled(self.pattern, entries)


class SparseHessian(Stateful):
    """The Hessian of a function, such as a Lagrangian, from its gradient alone. On the host.

    Each Hessian takes a call for each colour, and one along a scattered direction that checks the
    pattern. Where entries are missing, as at the first point, the pattern grows: by the pairs of
    variables that share a constraint if those suffice, and otherwise by group testing. No call is
    outside the bounds. A dense row with its column costs one call.

    Its state belongs among the objective's `measurements`, as it changes within a step.
    """

    starts: np.ndarray | None = stored("row_starts", on_host=True)
    columns: np.ndarray | None = stored("columns", on_host=True)
    least: np.ndarray | None = stored("least_sizes", on_host=True)
    dense: bool = stored("dense", False)
    """Whether the Hessian has proved dense."""
    precision: float = stored("precision", 0.0)
    """The gradient's, if it has proved noisier than it was said to be."""

    def __init__(self, host: NumPySpace, box: Box | None) -> None:
        self.space, self.box = host, box
        self.free = np.ones(host.n, bool) if box is None else np.asarray(box.lower < box.upper)
        self._plan: _Plan | None = None

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        self._plan = None

    def at(
        self,
        gradient: Gradient,
        x: np.ndarray,
        g: np.ndarray,
        precision: float,
        jacobian: Any = None,
        terms: np.ndarray | None = None,
    ) -> csr_array | None:
        """Both triangles of the Hessian at `x`, where the `gradient` is `g`; or None if dense.

        Dense means that over 80 rows have over 80 entries each, as with a portfolio's risk or
        (Σx)². Finding that takes about 130 calls and 81 n indices, once; from then on the answer
        is None at no cost, and the caller should turn to a quasi-Newton model or to products.

        `gradient` gets a new array at each call, and has this relative `precision`. `jacobian` is
        that of the nonlinear constraints, or its pattern, and only saves calls. `terms` is the size
        of what each slope sums, if that is more than `abs(g)`: |∇f| + |J|'|v| for a Lagrangian.
        The pattern is found soonest if no multiplier is zero at the first point.

        The diagonal is always stored, but fixed variables have no entries at all.
        """
        if self.dense:
            return None
        terms = abs(g) if terms is None else terms

        def site_for(precision: float) -> _Site:
            noise = ROUNDINGS * precision * terms
            return _Site(self.space, self.box, gradient, x, g, noise, self.sizes(x), precision)

        if self.columns is None:
            self.precision = site_for(precision).nearby().measured_precision(terms)
        site = site_for(max(precision, self.precision))
        if self.columns is not None:
            hessian = self._planned().measure(site)
            if self._is_complete(hessian, site):
                return hessian
        self._grow(site, jacobian)
        return None if self.dense else self._planned().measure(site)

    def products(self, gradient: Gradient, x: np.ndarray, precision: float) -> Gradient:
        """Those of the Hessian, at a call each. They are taken where the bounds leave room."""
        room = self.sizes(x) * max(precision, self.precision) ** 0.5
        if (box := self.box) is not None:
            room = np.minimum(room, (box.upper - box.lower) / 2)
            x = np.minimum(np.maximum(x, box.lower + room), box.upper - room)
        g, weights = gradient(x.copy()), np.divide(1, room, np.zeros(len(x)), where=room > 0)

        def product(p: np.ndarray) -> np.ndarray:
            if not (length := abs(p * weights).max()):
                return np.zeros(len(p))
            ahead: Any = project(self.space, x + p / length, *limits_of(box))
            return np.where(self.free, (gradient(ahead) - g) * length, 0.0)

        return product

    def sizes(self, x: np.ndarray) -> np.ndarray:
        if self.least is None:
            guess: Any = Scales(self.space, self.box).guess(x)
            self.least = np.minimum(np.maximum(guess, _LEAST_SIZE * guess.mean()), 1.0)
        return np.maximum(abs(x), self.least)

    def _planned(self) -> _Plan:
        if self._plan is None:
            assert self.columns is not None
            ones = np.ones(len(self.columns), bool)
            self._plan = _Plan(csr_array((ones, self.columns, self.starts), (self.space.n,) * 2))
        return self._plan

    def _is_complete(self, hessian: csr_array, site: _Site) -> bool:
        x, sizes = site.x, abs(hessian)
        moved = site.moved(site.steps * scattered(self.space, 2))
        errors = (site.change_at(moved) - hessian @ (moved - x)) * self.free
        allowed = sizes @ (_NEGLIGIBLE * site.steps) + site.noise * (row_counts(hessian) + 1)
        row = incomplete_row(self.space, hessian, site.change_at, x, moved, errors, allowed)
        return row is None

    def _search(self, site: _Site) -> csr_array | None:
        ahead = site.moved(site.steps * scattered(self.space, 3))

        def responds(mask: np.ndarray) -> np.ndarray:
            return self.free & (abs(site.change_at(np.where(mask, ahead, site.x))) > site.noise)

        return find_pattern(responds, self.space.n)

    def _grow(self, site: _Site, jacobian: Any) -> None:
        """Add the entries that are there near the site."""
        n, near = self.space.n, site.nearby()
        known = eye_array(n, dtype=bool) if self.columns is None else self._planned().pattern
        if np.isfinite(near.g).all():
            guess = _Plan(self._among_free(known + _sharing_a_row(jacobian, n)))
            # Long steps show best which entries are there at all, as none is lost in rounding.
            wide = near._replace(precision=near.precision**0.5)
            complete = self._is_complete(guess.measure(near), near)
            found = guess.measure(wide) != 0 if complete else self._search(wide)
        else:
            found = self._search(site)
        if found is None:
            self.dense = True
            return
        pattern = self._among_free(known + found)
        self.starts, self.columns, self._plan = pattern.indptr, pattern.indices, None

    def _among_free(self, matrix: Any) -> csr_array:
        pattern = as_pattern(matrix)
        return only(pattern, self.free[entry_rows(pattern)] & self.free[pattern.indices])


def _sharing_a_row(jacobian: Any, n: int) -> csr_array:
    """The pairs of variables that a constraint may couple. Long rows would give too many."""
    pattern = csr_array((0, n), dtype=bool) if jacobian is None else as_pattern(jacobian)
    long = dense_rows(pattern) | (row_counts(pattern) > DENSE_FROM)
    pattern = only(pattern, ~long[entry_rows(pattern)])
    return pattern.T @ pattern
