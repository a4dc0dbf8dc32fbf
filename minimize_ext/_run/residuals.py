"""The wrapper around a `fun` that returns residuals, and a `jac` that returns their Jacobian."""

from collections.abc import Mapping
from math import isfinite, sqrt
from typing import Any

import array_api_compat
import numpy as np

from .._parts.arrays import Array, Scalar, Space
from .._parts.arrays.linear import norm
from .._parts.fitting.fit_point import FitPoint, size_of_terms
from .._parts.fitting.jacobians import DenseJacobian, Jacobian, from_entries
from .._parts.fitting.losses import Loss
from .._parts.fitting.probes import row_beyond_pattern
from .._parts.fitting.wide_differences import WideDifferences
from .._parts.measure.differences import Differences
from .._parts.measure.scales import Scales
from .._parts.measure.sparse_differences import SparseDifferences
from .._parts.state import stored
from .._parts.stop import Cause, Stop
from .complex_pairs import from_pairs
from .objective import CountedObjective
from .residual_layout import ResidualLayout
from .returns import as_real, left_out, rounding_of
from .sparsity import checksum, for_real_rows, read_pattern

_INCOMPLETE = (
    "`jac_sparsity` misses an entry: residual {} changes with a variable that its row leaves out. "
    "Add that entry, or leave `jac_sparsity` out."
)
_SMALLER = (
    "Give `jac_sparsity`, or a `jac` that returns a sparse matrix or an operator, or use `lbfgsb`."
)


class ResidualObjective(CountedObjective):
    """Implements `Residuals`, where its methods are described."""

    m: int = stored("residual_count", 0)
    """The number of residuals, once it is known."""
    terms: float = stored("terms", 0.0)
    """The size of the terms that a residual is the difference of."""
    largest: float = stored("largest_residual", 0.0)
    best_r: Array = stored("best_residuals")
    pattern_checksum: int = stored("pattern_checksum", 0)
    """That of `jac_sparsity`, if it is in use."""
    is_vector = True
    loss: Loss | None = None
    loss_scale = 1.0
    latest: FitPoint | None = None
    """The point behind the last `value` or `gradient`."""

    _given_pattern: Any = None
    """`jac_sparsity`, until the first residuals show which rows it should have."""
    _sparse: SparseDifferences | None = None
    """The `differences`, from then on."""
    _checked_at: Array | None = None

    def __init__(self, *arguments: Any, jac_sparsity: Any = None, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if jac_sparsity is not None and self.differenced:
            self._given_pattern = read_pattern(jac_sparsity)
            self.pattern_checksum = checksum(self._given_pattern)
        complex_steps = self.differenced and self.difference_options.scheme == "cs"
        self.layout = ResidualLayout(self.space, complex_steps)
        applies = bool(self.differences and self.differences.adaptive and not complex_steps)
        self.wide = WideDifferences(self.space, self.scales.box, applies and jac_sparsity is None)
        self.measurements["wide"] = self.wide

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        own = self.pattern_checksum
        if self.differenced and saved.get("pattern_checksum", 0) not in (0, own):
            raise ValueError(
                "Cannot resume after changing `jac_sparsity`. Give the same pattern again; or, to "
                "start afresh from where the run ended, pass its `x` as `x0`."
            )
        super().restore(saved, space)
        self.pattern_checksum = own

    def _adopt_pattern(self) -> None:
        space, box, layout = self.space, self.scales.box, self.layout
        shape = self.m, space.n
        pattern = for_real_rows(self._given_pattern, shape, layout.paired, layout.left_out)
        sparse = SparseDifferences(space, box, self.difference_options, pattern)
        self.measurements |= {"residual_scales": sparse.scales, "differences": sparse}
        self.differences, self._sparse, self._given_pattern = sparse, sparse, None

    def _make_differences(self) -> Differences:
        scales = self.measurements["residual_scales"] = Scales(self.space, self.scales.box)
        return Differences(scales, self.difference_options, vector=True)

    def note_terms(self, length: float) -> None:
        self.terms = length / sqrt(self.m)

    def use_loss(self, loss: Loss | None, scale: float) -> None:
        self.loss, self.loss_scale = loss, scale

    def evaluate(self, x: Array, base: FitPoint | None = None) -> tuple[FitPoint, float]:
        space, joint = self.space, None
        returned = self._call_fun(space.copy(x))
        if self.jac is True:
            self.njev += 1
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise ValueError("With jac=True, `fun` must return (residuals, Jacobian).")
            returned, joint = returned
        r = space.copy(
            returned if space.holds(returned, (self.m,)) else self._as_residuals(returned)
        )
        if self._given_pattern is not None:
            self._adopt_pattern()
        # Subtracting before summing keeps a gain that is small beside f.
        if self.loss is None:
            terms, fall = None, 0.0 if base is None else space.dot(base.r - r, base.r + r)
            f, gain = space.floats(space.dot(r, r), fall)
            f, gain = f / 2, gain / 2
        else:
            terms, total = self.loss(space.xp, r, self.loss_scale), space.xp.sum
            fall = 0.0 if base is None else total(base.terms.cost - terms.cost)  # type: ignore[union-attr]
            f, gain = space.floats(total(terms.cost), fall)
        if f < self.best_f:
            self.remember(x, f, None)
            self.best_r = r
        point = FitPoint(x, f, r, terms)
        if self.jac is True and isfinite(f):
            point.jacobian = self.layout.jacobian(joint, self.m, self.call)
        return point, gain

    def residuals(self, x: Array) -> Array:
        return self._own(self._call_fun(self.space.copy(x)))

    def differentiate(self, point: FitPoint) -> None:
        space, x = self.space, point.x
        if self.differences is not None:
            self._difference(point, self.differences)
            self.njev += 1
        elif self.jac is not True:
            self.njev += 1
            returned = self.call(self.jac, space.copy(x), *self.args)
            point.jacobian = self.layout.jacobian(returned, self.m, self.call)
        point.g = point.jacobian.transposed_times(point.pull)
        if x is self.best_x:
            self.best_g = point.g
        self.latest = point

    def _difference(self, point: FitPoint, differences: Differences) -> None:
        """Give `point` a Jacobian from wide, ordinary or sparse differences."""
        space, x, r, wide, scales = self.space, point.x, point.r, self.wide, self.scales
        if wide.jump and wide.applies:
            matrix = wide.jacobian(self.residuals, x, point.f, r, norm(space, point.pull))
            if matrix is not None:
                point.jacobian = DenseJacobian(space, matrix)
                return
        if (sparse := self._sparse) is None:
            space.require(4 * self.m * space.n, "A Jacobian from finite differences", _SMALLER)
        self.reserve(differences.least_calls())
        (size,) = space.floats(space.max_abs(r))
        largest = max(self.largest, size)
        size = size_of_terms(space.each, size, self.terms, largest)
        if scales.noise or differences.scales.noise:  # that of f, as that of a residual
            noise = scales.noise / sqrt(2 * scales.noise_at) if scales.noise else 0.0
            differences.scales.note_noise(noise, point.f, True)
        if sparse is None:
            columns = differences.derivative(self.sweep, x, r, size, self.precision)
            point.jacobian = DenseJacobian(space, space.asarray(columns).T)
        else:
            point.entries = sparse.slopes(self._outputs_at, x, r, size, self.precision)
            point.jacobian = self.jacobian_from(point.entries)
        self.largest = largest

    def gradient_at(self, point: FitPoint) -> Array:
        self.latest = None if self.jac is True else FitPoint(point.x, point.f, point.r, point.terms)
        return self.gradient(point.x, point.f)

    def jacobian_from(self, entries: Array | None) -> Jacobian | None:
        if entries is None or self._sparse is None:
            return None
        return from_entries(self._sparse.entries, entries)

    def check_pattern(self, point: FitPoint) -> None:
        if self._sparse is None or point.entries is None or point.x is self._checked_at:
            return
        if point.f <= self.noise(point.f):  # zero is least, whatever the Jacobian
            return
        if (row := row_beyond_pattern(self, self._sparse, point)) is not None:
            raise Stop(Cause.BAD_GRADIENT, _INCOMPLETE.format(self.layout.given_index(row)))
        self._checked_at = point.x

    def take_latest(self) -> FitPoint:
        point, self.latest = self.latest, None
        assert point is not None
        return point

    def convert(self, result: dict[str, Any]) -> None:
        """Give a result complex residuals if `fun` returns such."""
        if self.layout.paired and result["residuals"] is not None:
            result["residuals"] = from_pairs(result["residuals"])

    # What makes it an `Objective`

    def value(self, x: Array) -> float:
        self.latest, _ = self.evaluate(x)
        return self.latest.f

    def gradient(self, x: Array, f: float) -> Array:
        point = self.latest
        if point is None or point.x is not x or point.g is not None:
            self.latest = point = self.evaluate(x)[0]
        self.differentiate(point)
        return point.g

    def value_and_gradient(self, x: Array) -> tuple[float, Array]:
        f = self.value(x)
        return f, self.gradient(x, f) if isfinite(f) else self._nan_gradient()

    def borrow(self, x: Array, spare: Array | None) -> tuple[Scalar, Array]:
        return self.value_and_gradient(x)

    def sweep_values(self, x: Array, moved: Array, wanted: Array | None) -> Array:
        if (sparse := self._sparse) is None:
            return super().sweep_values(x, moved, wanted)
        # A variable changes only the terms of its own rows, so a call for each colour shows all.
        space, xp, (point, _) = self.space, self.space.xp, self.evaluate(x)
        sweep = sparse.sweep_at(self._outputs_at, x, point.r, self.precision)
        before, after = sparse.entries.of_rows(point.r), space.asarray(sweep(x, moved, wanted))
        if self.loss is None:
            rises = (after - before) * (after + before) / 2
        else:
            rises = self.loss(xp, after, self.loss_scale).cost
            rises = rises - self.loss(xp, before, self.loss_scale).cost
        return xp.astype(sparse.entries.column_sums(rises), xp.float64) + point.f

    def noise(self, f: float, length: float | None = None) -> float:
        error = self.precision * (self.terms if length is None else length / sqrt(self.m))
        if self.wide.jump:
            error = max(error, self.wide.error(self.m))
        return super().noise(f) + error * (4 * sqrt(2 * abs(f)) + self.m * error)

    # Checks on what the user's functions return

    def _as_residuals(self, value: Any) -> Array:
        space = self.space
        if (
            isinstance(value, tuple)
            and len(value) == 2
            and len(getattr(value[1], "shape", ())) == 2
        ):
            raise ValueError(
                "`fun` returned a pair. If it is (residuals, Jacobian), pass jac=True."
            )
        value = self.layout.in_pairs(value)
        if not self.m and np.ma.isMaskedArray(value) and (mask := left_out(value, 1)[0]).any():
            self.layout.left_out = mask
        array = as_real(space, self.layout.kept(value), "`fun`")
        if array.ndim == (1 if self.vectorized else 0):
            raise ValueError(
                "`gauss_newton` expects `fun` to return the vector of residuals, but it returned "
                "a scalar. Return the residuals without squaring or summing them, or minimise "
                "the scalar with `lbfgsb`."
            )
        r = space.xp.reshape(array, (-1,))
        self.m = self.m or r.shape[0]
        if not self.m:
            raise ValueError("`fun` returned no residuals.")
        if r.shape[0] != self.m:
            raise ValueError(f"`fun` returned {self.m} residuals at first, but now {r.shape[0]}.")
        self.precision = max(self.precision, rounding_of(space, value, r))
        return space.asarray(r)

    def _own(self, value: Any) -> Array:
        space = self.space
        if space.holds(value, (self.m,)):
            return space.copy(value)
        if self.difference_options.scheme != "cs":
            return space.copy(self._as_residuals(value))
        return space.copy(space.xp.reshape(self._as_array(self.layout.kept(value)), (-1,)))

    def _as_rows(self, values: Any, rows: int, x: Array) -> Array:
        space, xp = self.space, self.space.xp
        if not self.vectorized:
            return xp.reshape(xp.concat(values), (rows, self.m))
        values = self._as_array(self.layout.kept(self.layout.in_pairs(values)))
        if values.shape[0] != rows or array_api_compat.size(values) != rows * self.m:
            raise ValueError(
                f"With vectorized=True, `fun` must return a row of {self.m} residuals for each of "
                f"the {rows} rows of x, not shape {tuple(values.shape)}."
            )
        return space.copy(xp.reshape(values, (rows, self.m)))
