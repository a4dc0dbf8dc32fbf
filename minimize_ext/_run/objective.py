"""The one wrapper around the user's objective: counting, copies, checks and differences."""

import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from math import inf, isfinite, nan
from time import monotonic
from typing import Any
from weakref import proxy

import array_api_compat
import numpy as np

from .._parts import checks
from .._parts.arrays import Array, Scalar, Space
from .._parts.box import Box
from .._parts.lines.line_search import Wolfe
from .._parts.measure.differences import DifferenceOptions, Differences
from .._parts.measure.scales import DEVIATIONS, ROUNDINGS, Scales
from .._parts.problem import Combine, Outputs
from .._parts.state import UNSET, Stateful, stored
from .._parts.stop import Cause, Stop
from .returns import (
    HALF_PRECISION,
    as_own_array,
    as_real,
    as_single,
    as_vector,
    rounding_of,
    split_pair,
)
from .sweep import Mapper, WithArgs, chunks, moved_points, moved_rows, sweep_some

_ROWS = "With vectorized=True the points are the rows of x."
_SQUARES = "To minimise a sum of squares, use `gauss_newton`."
# A slope from forward differences is worth a whole line search at this many times their error.
_TRUSTED_SLOPE = 1e3


def _at_one_row(fun: Callable[..., Any], x: Array, *args: Any) -> Any:
    return fun(x[None, :], *args)


def check_step(space: Space, name: str, step: Any) -> None:
    if step is None or (isinstance(step, float) and isfinite(step)):
        return
    steps = checks.array(name, step, space)
    if tuple(steps.shape) not in ((), (1,), (space.n,)) or not space.xp.all(abs(steps) < inf):
        raise ValueError(f"`{name}` must be a finite number, or one for each variable.")


class CountedObjective(Stateful):
    """Implements `Objective`, where its methods are described.

    `jac` is a function, True if `fun` returns the gradient too, or None for differences.
    """

    nfev: int = stored("nfev", 0)
    njev: int = stored("njev", 0)
    precision: float = stored("precision")
    best_f: float = stored("best_f", inf)
    best_x: Array = stored("best_x")
    best_g: Array | None = stored("best_g")
    maxfev = deadline = inf
    is_vector = False
    """Whether `fun` returns many values."""
    differences: Differences | None = None
    alone: Callable[..., Any] | None = None
    after_value: Callable[[], None] | None = None
    aside: Callable[[], AbstractContextManager[Any]] = nullcontext
    """A block in which calls of `fun` leave no trace in the user's object."""
    _joint: tuple[Array, Array] | None = None

    def __init__(
        self,
        space: Space,
        box: Box | None,
        fun: Callable[..., Any],
        jac: Any,
        args: tuple[Any, ...],
        *,
        diff: str | None = None,
        eps: Any = None,
        finite_diff_rel_step: Any = None,
        workers: Mapper | None = None,
        vectorized: bool = False,
    ) -> None:
        self.space, self.fun, self.jac, self.args = space, fun, jac, args
        self.workers, self.vectorized = workers, vectorized
        self._at_point = partial(_at_one_row, fun) if vectorized else fun
        self._one_by_one = space.on_host and workers is None and not (vectorized or self.is_vector)
        self._copy, self._holds = space.copy, space.holds
        self.differenced = jac is None
        self.scales = Scales(space, box)
        self.measurements: dict[str, Stateful] = {"scales": self.scales}
        """All that adapts in the middle of a step. The driver saves it as each step left it."""
        if vectorized and workers is not None:
            raise ValueError("Give `workers` or `vectorized`, not both.")
        if eps is not None or finite_diff_rel_step is not None:
            check_step(space, "eps", eps)
            check_step(space, "finite_diff_rel_step", finite_diff_rel_step)
        self.difference_options = DifferenceOptions(diff, eps, finite_diff_rel_step)
        """They also govern the differences of constraints."""
        if jac is None:
            self.differences = self.measurements["differences"] = self._make_differences()
        self.call: Callable[..., Any] = contextvars.copy_context().run
        """Calls user code under the user's own `numpy.errstate`; the solver's is silent."""
        self.precision = space.eps
        self._plain = (float, np.float64, np.float32) if space.eps > 1e-10 else (float, np.float64)
        """Types of value that need no check, and are no coarser than x."""

    def _make_differences(self) -> Differences:
        return Differences(self.scales, self.difference_options)

    # Limits

    def limit(self, maxfev: float, deadline: float) -> None:
        self.maxfev, self.deadline = maxfev, deadline

    def reserve(self, calls: int) -> None:
        if self.nfev + calls > self.maxfev:
            raise Stop(Cause.EVALUATIONS)
        if self.nfev and monotonic() > self.deadline:
            raise Stop(Cause.TIME)

    def count_call(self) -> None:
        self.reserve(1)
        self.nfev += 1

    def _call_fun(self, x: Array) -> Any:
        if self.nfev >= self.maxfev or self.deadline < inf:
            self.reserve(1)
        self.nfev += 1
        if self.args:
            return self.call(self._at_point, x, *self.args)
        return self.call(self._at_point, x)

    # One point

    def value(self, x: Array) -> float:
        if self.jac is True:  # keep the gradient, which is likely to be asked for next
            self._joint = None  # frees two vectors
            f, g = self.value_and_gradient(x)
            self._joint = x, g
            return f
        f = self.spend(self._copy(x))
        if f < self.best_f:
            self.remember(x, f, None)
        if self.after_value is not None:
            self.after_value()
        return f

    def value_alone(self, x: Array) -> float:
        if self.alone is None:
            return self.value(x)
        self.count_call()
        f = self.call(self.alone, self._copy(x), *self.args)
        return self.space.floats(self._as_value(f))[0]

    def gradient(self, x: Array, f: float) -> Array:
        if (differences := self.differences) is not None:
            self.reserve(differences.least_calls())
            g = self.space.asarray(differences.derivative(self.sweep, x, f, abs(f), self.precision))
            self.njev += 1
        elif self.jac is not True:
            g = self.space.copy(self.borrow_gradient(x))
        elif self._joint is not None and self._joint[0] is x:
            g = self._joint[1]
        else:
            g = self.value_and_gradient(x)[1]
        if x is self.best_x:
            self.best_g = g
        return g

    def value_and_gradient(self, x: Array) -> tuple[float, Array]:
        if self.jac is None:
            f = self.value(x)
            return f, self.gradient(x, f) if isfinite(f) else self._nan_gradient()
        f, g = self.borrow(x, None)  # type: ignore[assignment]
        g = self.space.copy(g)
        (f,) = self.space.floats(f)
        if f < self.best_f:
            self.remember(x, f, g)
        return f, g

    # `borrow` and `spend` repeat `_call_fun`, as calling it would add a third to their cost.

    def borrow(self, x: Array, spare: Array | None) -> tuple[Scalar, Array]:
        f: Scalar
        jac, call, args = self.jac, self.call, self.args
        if jac is None:
            f = self.spend(self._copy(x))
            return f, self.gradient(x, f) if isfinite(f) else self._nan_gradient()
        if self.nfev >= self.maxfev or self.deadline < inf:
            self.reserve(1)
        self.nfev += 1
        if spare is None:
            spare = self._copy(x)
        f = call(self._at_point, spare, *args) if args else call(self._at_point, spare)
        if jac is True:
            self.njev += 1
            f, g = f if type(f) is tuple and len(f) == 2 else split_pair(f)
            f = float(f) if type(f) in self._plain else self._as_scalar(f)
            if self._holds(g):
                return f, g
        else:
            del spare
            f = float(f) if type(f) in self._plain else self._as_scalar(f)
        if type(f) is float and not isfinite(f):
            return f, self._nan_gradient()  # outside the domain, `jac` may raise or give anything
        if jac is not True:
            self.njev += 1
            g = call(jac, self._copy(x), *args) if args else call(jac, self._copy(x))
        return f, g if self._holds(g) else self._as_gradient(g)

    def spend(self, x: Array) -> float:
        if self.nfev >= self.maxfev or self.deadline < inf:
            self.reserve(1)
        self.nfev += 1
        f = self.call(self._at_point, x, *self.args) if self.args else self.call(self._at_point, x)
        return float(f) if type(f) in self._plain else self.space.floats(self._as_scalar(f))[0]

    def borrow_gradient(self, x: Array, spare: Array | None = None) -> Array:
        jac, args = self.jac, self.args
        if jac is None or jac is True:
            return self.borrow(x, spare)[1]
        self.njev += 1
        if spare is None:
            spare = self._copy(x)
        g = self.call(jac, spare, *args) if args else self.call(jac, spare)
        return g if self._holds(g) else self._as_gradient(g)

    def unchecked_gradient(self, x: Array) -> Any:
        self.njev += 1
        if self.jac is True:
            return self._call_fun(x)[1]
        return self.call(self.jac, x, *self.args)

    def remember(self, x: Array, f: float, g: Array | None) -> None:
        if f > -inf:
            self.best_f, self.best_x, self.best_g = f, x, g

    def forget_best(self, keep_looking: bool = True) -> None:
        self.best_f, self.best_x, self.best_g = inf if keep_looking else -inf, UNSET, None
        self._joint = None

    # What the values can resolve

    def coarsen(self, precision: float) -> None:
        self.precision = max(self.space.eps, precision)

    def noise(self, f: float) -> float:
        rounding, measured = ROUNDINGS * self.precision * abs(f), DEVIATIONS * self.scales.noise
        return rounding if rounding > measured else measured

    def measured_shape(self) -> Array | None:
        if not (self.differenced and self.scales.share):
            return None
        lengths = self.scales.least
        return lengths / self.space.max_abs(lengths)

    def patience_for(self, wolfe: Wolfe, slope: float, f: float) -> Wolfe:
        differences = self.differences
        if differences is None or differences.central:
            return wolfe
        error = max(differences.noise_then, differences.truncation, self.precision * abs(f))
        if -slope > _TRUSTED_SLOPE * error:
            return wolfe
        return wolfe._replace(max_trials=min(2, wolfe.max_trials))

    # Many points, for differences and populations

    def sweep_values(self, x: Array, moved: Array, wanted: Array | None) -> Array:
        return sweep_some(self.space, self._values_at, x, moved, wanted)

    def _values_at(self, x: Array, moved: Array, indices: Sequence[int]) -> Array:
        space = self.space
        values = [*map(self.value, moved_points(space, x, moved, indices))]
        return space.xp.asarray(values, dtype=space.xp.float64, device=space.device)

    def values(self, rows: Array) -> Array:
        space, count = self.space, rows.shape[0]
        self.reserve(count)
        if self._one_by_one:
            return np.array([self.spend(row.copy()) for row in rows])  # type: ignore[attr-defined, return-value]
        if self.vectorized:
            return self._at_once(space.copy(rows))
        return self._at_each((space.copy(rows[k, :]) for k in range(count)), count, rows)

    def _at_once(self, rows: Array) -> Array:
        self.nfev += (count := rows.shape[0])
        return self._as_rows(self.call(self.fun, rows, *self.args), count, rows)

    def _at_each(self, points: Iterator[Array], count: int, like: Array) -> Array:
        if self.workers is None:
            values = [self._own(self._call_fun(point)) for point in points]
        else:
            self.nfev += count
            values = self.call(self._by_workers, list(points), *self.args)
        return self._as_rows(values, count, like)

    def _by_workers(self, points: list[Array], *args: Any) -> list[Any]:
        assert self.workers is not None
        return [*map(self._own, self.workers(WithArgs(self.fun, args), points))]

    def sweep(self, x: Array, moved: Array, wanted: Array | None) -> Array:
        return sweep_some(self.space, self._outputs_at, x, moved, wanted)

    def _outputs_at(
        self, x: Array, moved: Array, indices: Sequence[int], groups: Array | None = None
    ) -> Array:
        space, parts = self.space, []
        if self._one_by_one and x.dtype is space.dtype:  # the usual case, without the layers below
            self.reserve(len(indices))
            return np.array([*map(self.spend, moved_points(space, x, moved, indices))])  # type: ignore[return-value]
        for chunk in chunks(indices, space.n):
            self.reserve(len(chunk))
            if self.vectorized:
                parts.append(self._at_once(moved_rows(space, x, moved, chunk, groups)))
            else:
                points = moved_points(space, x, moved, chunk, groups)
                parts.append(self._at_each(points, len(chunk), x))
        if x.dtype != space.dtype and not space.xp.isdtype(parts[0].dtype, "complex floating"):
            raise TypeError(
                "Complex steps need a `fun` that keeps the imaginary part of x, but it returned "
                "real numbers. Avoid `abs` and `norm` in it, or use '3-point'."
            )
        return parts[0] if len(parts) == 1 else space.xp.concat(parts)

    # Mini-batches

    def use_data(self, data: tuple[Any, ...], combine: Combine | None, aside: bool) -> None:
        self._own_args, self.args = self.args, (*data, *self.args)
        self.aside = self.aside if aside else nullcontext
        if combine is not None or self.aside is not nullcontext:
            # A cycle would keep the data and the vectors alive after the run.
            self.call = partial(type(self)._call_in_chunks, proxy(self), self.call, data, combine)

    def borrow_with(
        self, first: tuple[Any, ...], x: Array, spare: Array | None
    ) -> tuple[Scalar, Array]:
        usual, self.args = self.args, first + self._own_args
        try:
            return self.borrow(x, spare)
        finally:
            self.args = usual

    def _call_in_chunks(
        self,
        call: Callable[..., Any],
        data: tuple[Any, ...],
        combine: Combine | None,
        function: Callable[..., Any],
        /,
        *args: Any,
        **keywords: Any,
    ) -> Any:
        """`call`, but one that would be on all the data is made a chunk at a time."""
        if len(args) < 2 or args[1] is not data[0]:
            return call(function, *args, **keywords)
        evaluate = partial(self._on_chunk, call, function, args[0])
        with self.aside():
            outputs = combine(evaluate, function is not self.jac) if combine else None
            if outputs is None:
                return call(function, *args)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _on_chunk(
        self, call: Callable[..., Any], function: Callable[..., Any], x: Any, rows: tuple[Any, ...]
    ) -> Outputs:
        """What `function` returns for some `rows` of the data, in a form that can be added up."""
        if self.nfev > 1 and monotonic() > self.deadline:  # a result needs the first value
            raise Stop(Cause.TIME)
        args = rows + self._own_args
        if function == self._by_workers:
            return [self._as_rows(call(function, [*map(self._copy, x)], *args), len(x), x[0])]
        returned = call(function, self._copy(x), *args)
        if function is self.jac:
            return [self._as_gradient(returned)]
        if self.jac is not True or function is self.alone:
            many = x.ndim > 1 or x.dtype != self.space.dtype
            return [self._as_array(returned) if many else self._as_value(returned)]
        f, g = split_pair(returned)
        if type(f := self._as_value(f)) is float and not isfinite(f):
            return [f, self._nan_gradient()]
        return [f, g if self._holds(g) else self._as_gradient(g)]

    # Checks on what the user's functions return

    def _own(self, value: Any) -> Any:
        """A returned value that later calls cannot overwrite."""
        if isinstance(value, float):
            return value
        if isinstance(value, complex):
            return value if self.difference_options.scheme == "cs" else self._as_scalar(value)
        return self.space.copy(self._as_array(value))

    def _as_array(self, value: Any) -> Array:
        """Values for differences, which are complex only if the step is."""
        convert = as_own_array if self.difference_options.scheme == "cs" else as_real
        return convert(self.space, value, "`fun`")

    def _as_rows(self, values: Any, rows: int, x: Array) -> Array:
        """The values at `rows` points, as one array. They keep their own precision."""
        space, xp = self.space, self.space.xp
        if isinstance(values, list) and not isinstance(values[0], (float, complex)):
            values = xp.stack(values)
        elif isinstance(values, list):
            real = x.dtype == space.dtype or isinstance(values[0], float)
            values = xp.asarray(
                values, device=space.device, dtype=xp.float64 if real else xp.complex128
            )
        values = self._as_array(values)
        if array_api_compat.size(values) != rows:
            raise ValueError(
                f"`fun` must return one value for each of {rows} points, not shape "
                f"{tuple(values.shape)}. {_ROWS if self.vectorized else ''}"
            )
        return space.copy(values if values.ndim == 1 else xp.reshape(values, (rows,)))

    def _nan_gradient(self) -> Array:
        return self.space.full(self.space.n, nan)

    def _as_gradient(self, value: Any) -> Array:
        return as_vector(self.space, value, "`jac`")

    def _as_value(self, value: Any) -> Scalar:
        return float(value) if type(value) in self._plain else self._as_scalar(value)

    def _as_scalar(self, value: Any) -> Scalar:
        space = self.space
        if isinstance(value, int):
            return float(value)
        if not space.on_host and space.holds(value, ()):
            return value
        array = as_single(space, value, _ROWS if self.vectorized else _SQUARES)
        rounding = rounding_of(space, value, array)
        self.precision = max(self.precision, rounding)
        if space.on_host:
            return float(array.item())  # type: ignore[attr-defined]
        array = space.xp.reshape(array, ())
        # Values in single or double precision keep it, whatever that of x is.
        return array if 0 < rounding < HALF_PRECISION else space.xp.astype(array, space.dtype)
