"""The objective of a batch: counting, limits and differences, for some or all of its problems."""

from collections.abc import Callable, Sequence
from functools import partial
from math import inf, nan
from typing import Any, Self

from .._parts.arrays import Array
from .._parts.batch.differences import BatchDifferences, BatchScales
from .._parts.batch.per_problem import PerProblem
from .._parts.box import Box, limits_of
from .._parts.measure.differences import DifferenceOptions
from .._parts.measure.scales import DEVIATIONS, ROUNDINGS, Scales
from .batch_functions import BatchFunctions

Job = Callable[..., Sequence[Array]]
"""`job(objective, *arrays)` works on a block. All arrays, in and out, have the problems last."""


class BatchObjective(PerProblem):
    """Each method evaluates only the problems that are `wanted`, and gives NaN for the others.

    It is also the `Landscape` that the verification sees.
    """

    vector = False
    """Whether `fun` gives each problem a vector of values."""
    usable: Array | None = None
    """The problems that may be evaluated at all, unless all may."""

    per_problem: tuple[str, ...] = (
        "index",
        "lower",
        "upper",
        "nfev",
        "njev",
        "exhausted",
        "usable",
        "derivatives",
        "own_scales",
    )

    def __init__(
        self,
        functions: BatchFunctions,
        x0: Array,
        box: Box | None,
        options: DifferenceOptions | None,
        maxfev: float,
        gradient: bool,
    ) -> None:
        """With `options`, derivatives come from differences."""
        self.functions, self.op = functions, functions.op
        self.exact = gradient and options is None
        self.derivatives = self.own_scales = None
        if options is not None:
            self.derivatives = BatchDifferences(BatchScales(self.op, box, x0), options, self.vector)
        if options is None or self.vector:
            self.own_scales = BatchScales(self.op, box, x0)
        op, size = self.op, x0.shape[-1]
        self.index = op.xp.arange(size, device=op.device)
        """The row that each problem has in the user's arrays."""
        self.lower, self.upper = limits_of(box)
        self.nfev, self.njev = op.counters(size), op.counters(size)
        self.maxfev = maxfev
        self.exhausted = op.flags(size)
        """Whether `maxfev` has denied the problem a call."""
        self._data: tuple[Array, ...] | None = functions.data

    @property
    def size(self) -> int:
        return self.index.shape[0]

    @property
    def box(self) -> Box | None:
        return None if self.lower is None or self.upper is None else Box(self.lower, self.upper)

    @property
    def differences(self) -> BatchDifferences | None:
        """Those of f itself."""
        return None if self.vector else self.derivatives

    @property
    def scales(self) -> Scales:
        return self.own_scales or self.derivatives.scales  # type: ignore[union-attr]

    @property
    def precision(self) -> float:
        return self.functions.precision

    @property
    def data(self) -> tuple[Array, ...]:
        """The problems' rows of the user's data, which are gathered only once they are needed."""
        if self._data is None:
            take = self.op.xp.take
            self._data = tuple(take(array, self.index, axis=0) for array in self.functions.data)
        return self._data

    def combine(self, function: Callable[..., Array], others: Sequence[Any] = ()) -> Self:
        result = super().combine(function, others)
        result._data = None
        return result

    def value(self, x: Array, wanted: Array | None = None) -> Array:
        return self._apply(type(self)._value, self._allow(wanted), [()], x)[0]

    def evaluate(
        self, x: Array, wanted: Array | None = None, ceiling: Array | None = None
    ) -> Sequence[Array]:
        """f and its derivatives. Those may be NaN, uncomputed, where f is above `ceiling`."""
        shapes, wanted = [(), *self._derivative_shapes()], self._allow(wanted)
        if self.derivatives is None:
            return self._apply(type(self)._supplied, wanted, shapes, x)
        ceiling = self.op.full(self.size, inf) if ceiling is None else ceiling
        return self._apply(type(self)._differenced, wanted, shapes, x, ceiling)

    def value_and_gradient(self, x: Array, wanted: Array) -> tuple[Array, Array]:
        f, g, *_ = self.evaluate(x, wanted)
        return f, g

    def sweep(self, x: Array, moved: Array, wanted: Array | None) -> Array:
        return self._each_variable(self.value, x, moved, wanted)

    def noise(self, f: Array) -> Array:
        """How far rounding or noise may move values near `f`."""
        return self.op.maximum(ROUNDINGS * self.precision * abs(f), DEVIATIONS * self.scales.noise)

    def refine(self, wanted: Array) -> Array:
        return wanted & False if self.derivatives is None else self.derivatives.refine(wanted)

    def _each_variable(
        self,
        values: Callable[[Array, Array | None], Array],
        x: Array,
        moved: Array,
        wanted: Array | None,
    ) -> Array:
        """A `Sweep`, in which one call moves the same variable in every problem."""
        op = self.op
        index = op.column(op.xp.arange(op.n, device=op.device))
        return op.stack(
            [
                values(op.xp.where(index == i, moved, x), None if wanted is None else wanted[i, :])
                for i in range(op.n)
            ]
        )

    def _magnitude(self, values: Array) -> Array:
        """The size of the terms that make up the (m, B) `values`."""
        return abs(values[0, :])

    # What the values of `fun`, (B, m), and their derivatives, (B, m, n), are boiled down to

    def _derivative_shapes(self) -> list[tuple[int, ...]]:
        return [(self.op.n,)]

    def _kept(self, values: Array) -> Array:
        """The `values` of the call just made, with zero for those that do not count."""
        return values

    def _total(self, values: Array) -> Array:
        return values[:, 0]

    def _derivatives(self, values: Array, jacobians: Array) -> Sequence[Array]:
        return [self.op.transpose(jacobians[:, 0, :])]

    # Jobs

    def _outputs(self, x: Array) -> Sequence[Array]:
        self.nfev = self.nfev + 1
        return [self._kept(self.functions.values(x, self.data)).T]

    def _value(self, x: Array) -> Sequence[Array]:
        return [self._total(self._outputs(x)[0].T)]

    def _supplied(self, x: Array) -> Sequence[Array]:
        self.nfev, self.njev = self.nfev + 1, self.njev + 1
        values, jacobians = self.functions.with_derivatives(x, self.data)
        values = self._kept(values)
        return self._total(values), *self._derivatives(values, jacobians)

    def _differenced(self, x: Array, ceiling: Array) -> Sequence[Array]:
        (values,) = self._outputs(x)
        f = self._total(values.T)
        useful, shapes = (f <= ceiling) & self.op.xp.isfinite(f), self._derivative_shapes()
        return f, *self._apply(type(self)._differentiate, useful, shapes, x, values)

    def _differentiate(self, x: Array, values: Array) -> Sequence[Array]:
        def outputs(points: Array, wanted: Array | None) -> Array:
            return self._apply(job, self._allow(wanted), [values.shape[:1]], points)[0]

        job, differences = type(self)._outputs, self.derivatives
        assert differences is not None
        sweep = partial(self._each_variable, outputs)
        magnitude = self._magnitude(values)
        jacobians = differences.derivative(sweep, x, values, magnitude, self.precision)
        self.njev = self.njev + 1
        return self._derivatives(values.T, self.op.flip(jacobians))

    # Running them

    def _allow(self, wanted: Array | None) -> Array | None:
        """Those of the `wanted` problems that have a call left."""
        if self.usable is not None:
            wanted = self.usable if wanted is None else wanted & self.usable
        if self.maxfev == inf:
            return wanted
        spent = self.nfev >= min(self.maxfev, 2**31 - 1)
        self.exhausted = self.exhausted | (spent if wanted is None else spent & wanted)
        return ~spent if wanted is None else wanted & ~spent

    def _apply(
        self, job: Job, wanted: Array | None, shapes: list[Any], *arrays: Array
    ) -> Sequence[Array]:
        """Run `job` for the `wanted` problems. `shapes` are those of one problem's results."""
        op = self.op
        if wanted is None or (chosen := op.indices(wanted)).shape[0] == self.size:
            return self._in_blocks(job, arrays)
        if not chosen.shape[0]:
            like = {"dtype": arrays[0].dtype, "device": op.device}
            return [op.xp.full((*shape, self.size), nan, **like) for shape in shapes]
        part, spread = self.take(chosen), op.spreader(wanted)
        results = part._in_blocks(job, [op.take(array, chosen) for array in arrays])
        self._adopt([part], lambda old, new: spread(new, old), job)
        return [spread(result, nan) for result in results]

    def _in_blocks(self, job: Job, arrays: Sequence[Array]) -> Sequence[Array]:
        size, concat = self.size, self.op.xp.concat
        count = -(-size // self.functions.block)
        if count == 1:
            return job(self, *arrays)
        parts, results = [], []
        for k in range(count):
            block = slice(size * k // count, size * (k + 1) // count)
            parts.append(part := self.take(block))
            part._data = tuple(array[block, ...] for array in self.data)
            results.append(job(part, *(array[..., block] for array in arrays)))
        self._adopt(parts, lambda _, *pieces: concat(pieces, axis=-1), job)
        return [concat(pieces, axis=-1) for pieces in zip(*results, strict=True)]

    def _adopt(self, parts: list[Self], merge: Callable[..., Array], job: Job) -> None:
        """Take over, as `merge(ours, *theirs)`, what `job` may have changed in `parts`."""
        self.nfev = merge(self.nfev, *(part.nfev for part in parts))
        self.njev = merge(self.njev, *(part.njev for part in parts))
        self.exhausted = merge(self.exhausted, *(part.exhausted for part in parts))
        if self.derivatives is not None and job in _ADAPTING:
            self.derivatives = self.derivatives.combine(merge, [part.derivatives for part in parts])


# Only these jobs change the difference steps. The others run in the middle of such a change.
_ADAPTING = BatchObjective._differenced, BatchObjective._differentiate
