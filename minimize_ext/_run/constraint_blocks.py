"""The wrapper around one of the user's constraints: copies, checks and differences.

The solvers work on the host, so points come in and values go out as NumPy arrays. The user's
functions still get arrays of the problem's own library, device and dtype.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import nan, prod
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from .._parts.arrays import NumPySpace, Space
from .._parts.box import Box
from .._parts.hessians.curvature import Curvature
from .._parts.matrices import HostMatrix, dense, entries, fetched, with_entries
from .._parts.measure.coloured_sweep import in_turn
from .._parts.measure.colouring import entry_rows
from .._parts.measure.differences import DifferenceOptions
from .._parts.measure.row_differences import RowDifferences
from .._parts.measure.sparse_differences import SparseRowDifferences
from .._parts.problem import Problem
from .returns import as_own_array, as_real, as_vector
from .sparsity import check_shape
from .sweep import moved_points, sweep_some

_FLOAT64 = np.dtype(float)


def on_host(space: Space, value: Any, source: str, real: bool = True) -> np.ndarray:
    """Numbers, lists, sparse matrices and the space's arrays, as a NumPy array."""
    if issparse(value):
        return value.toarray()
    if isinstance(value, list | tuple) and not space.on_host:
        return np.array([on_host(space, entry, source, real) for entry in value])
    if isinstance(value, np.ndarray | np.generic | float | int):
        space = NumPySpace(np.empty(1))
    return space.to_host((as_real if real else as_own_array)(space, value, source))


def host_matrix(space: Space, value: Any, source: str) -> HostMatrix:
    """A copy on the host, in float64. The sparse matrices of SciPy, CuPy and PyTorch stay so."""
    value = fetched(value)
    if not issparse(value) or value.ndim == 1:
        return np.array(on_host(space, value, source), float)
    if value.dtype.kind == "c":
        raise TypeError(f"{source} must be real, not {value.dtype}.")
    if type(value) is csr_array and value.dtype == float:
        value = with_entries(value, value.data.copy())
        value.indices, value.indptr = value.indices.copy(), value.indptr.copy()
    else:
        value = csr_array(value, dtype=float, copy=True)
    value.sum_duplicates()  # or SciPy might do so later, in indices that are shared
    return value


class LinearBlock:
    """lower <= matrix @ x <= upper."""

    differences = jac = hess = None
    precision = 0.0
    keep_feasible: Any = False

    def __init__(self, name: str, matrix: HostMatrix, lower: np.ndarray, upper: np.ndarray) -> None:
        self.name, self._matrix, self.lower, self.upper = name, matrix, lower, upper
        self.values = matrix.dot
        self.calls = [0, 0, 0]

    @cached_property
    def _dense(self) -> np.ndarray:
        return dense(self._matrix)

    def matrix(self, x: np.ndarray, values: np.ndarray) -> HostMatrix:
        return self._matrix

    def jacobian(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self._dense


class Block:
    """lower <= fun(x, *args) <= upper."""

    keep_feasible: Any = False
    hess: Any = None
    """A function of x and the multipliers, a difference scheme, or None."""

    def __init__(
        self,
        problem: Problem,
        name: str,
        fun: Callable[..., Any],
        jac: Callable[..., Any] | None,
        args: tuple[Any, ...],
        lower: np.ndarray,
        upper: np.ndarray,
    ) -> None:
        self.space, self.objective, self.box = problem.space, problem.objective, problem.box
        self.name, self.fun, self.jac, self.args = name, fun, jac, args
        self.lower, self.upper = lower, upper
        self.precision = self.space.eps
        self.calls = [0, 0, 0]
        """Of `fun`, `jac` and `hess`."""
        self.differences: RowDifferences | None = None
        self._excused: tuple[np.ndarray, np.ndarray] | None = None
        """The infinity that each row may take, or NaN, and the value that stands in for it."""

    def excuse_infinities(self, values: np.ndarray) -> None:
        """A row of the first `values` that is infinite where it has no limit is met.

        The solvers need numbers, so wherever it is infinite it counts as a constant well inside.
        """
        lower, upper = self.lower, self.upper
        excused = np.isinf(values) & ((values == lower) | (values == upper))
        inside = np.where(values > 0, np.maximum(2 * lower, 0) + 1, np.minimum(2 * upper, 0) - 1)
        self._excused = np.where(excused, values, nan), np.where(excused, inside, nan)
        values[excused] = inside[excused]

    def use_differences(self, scheme: str | None, relative_step: Any, pattern: Any = None) -> None:
        """What is not given follows the options for the objective's differences."""
        space, options = self.space, self.objective.difference_options
        host = NumPySpace(space.to_host(space.zeros(space.n)))
        box = None if self.box is None else Box(*map(space.to_host, self.box))
        given = options.absolute_step, options.relative_step
        steps = given if relative_step is None else (None, relative_step)
        absolute, relative = (s if s is None else on_host(space, s, "A step") for s in steps)
        options = DifferenceOptions(scheme or options.scheme, absolute, relative)
        self.differences = differences = (
            RowDifferences(host, box, options)
            if pattern is None
            else SparseRowDifferences(host, box, options, pattern)
        )
        self.objective.measurements[f"{self.name} scales"] = differences.scales
        self.objective.measurements[f"{self.name} differences"] = differences

    def coarsen(self, precision: float) -> None:
        self.precision = max(self.precision, precision)

    def values(self, x: np.ndarray) -> np.ndarray:
        return self._values_at(x.copy())

    def jacobian(self, x: np.ndarray, values: np.ndarray) -> np.ndarray:
        return dense(self.matrix(x, values))

    def matrix(self, x: np.ndarray, values: np.ndarray) -> HostMatrix:
        if isinstance(self.differences, SparseRowDifferences):
            source = f"{self.name}'s `finite_diff_jac_sparsity`"
            check_shape(source, self.differences.entries.pattern, (len(values), len(x)))
            return self.differences.sparse_jacobian(self._timed_values, x, values, self.precision)
        if self.differences is not None:
            sweep = partial(sweep_some, self.differences.space, self._values_along_axes)  # type: ignore[arg-type]
            return self.differences.jacobian(sweep, x, values, self.precision)
        matrix = self._given_jacobian(x, (len(values), len(x)))
        if self._excused is not None:
            excused = values == self._excused[1]
            entries(matrix)[excused[entry_rows(matrix)] if issparse(matrix) else excused] = 0
        return matrix

    def _given_jacobian(self, x: np.ndarray, shape: tuple[int, int]) -> HostMatrix:
        assert self.jac is not None
        self.calls[1] += 1
        matrix = self._call(self.jac, x.copy())
        if type(matrix) is np.ndarray and matrix.dtype is _FLOAT64:
            matrix = matrix.copy()
        else:
            matrix = host_matrix(self.space, matrix, f"{self.name}'s `jac`")
        if matrix.shape == shape:
            return matrix
        if 1 not in shape or prod(matrix.shape) != prod(shape):
            raise ValueError(
                f"{self.name}'s `jac` returned shape {matrix.shape}, but it must be {shape}: "
                "a row for each value of `fun`, and a column for each variable."
            )
        return dense(matrix).reshape(shape)

    def changes(self, x: np.ndarray, moved: np.ndarray, v: np.ndarray) -> np.ndarray:
        """That of v'c as each variable in turn is `moved`."""
        differences, values, wanted = self.differences, self.values(x), moved != x
        if not isinstance(differences, SparseRowDifferences):
            ends = sweep_some(NumPySpace(x), self._values_along_axes, x, moved, wanted)  # type: ignore[arg-type]
            return (np.asarray(ends) - values) @ v
        sweep = differences.sweep_at(in_turn(self._timed_values), x, values, self.precision)
        rows, columns = differences.entries.rows, differences.entries.pattern.indices
        return np.bincount(columns, (sweep(x, moved, wanted) - values[rows]) * v[rows], len(x))

    def hessian(self, x: np.ndarray, v: np.ndarray) -> HostMatrix | Curvature:
        """That of v'c, from `hess`."""
        space, source, shape = self.space, f"{self.name}'s `hess`", (len(x), len(x))
        self.calls[2] += 1
        call = self.objective.call
        value = call(self.hess, space.asarray(x.copy()), space.asarray(v.copy()))
        if not (operator := hasattr(value, "matvec")):
            value = host_matrix(space, value, source)
            value = value.reshape(shape) if len(x) == prod(value.shape) == 1 else value
        if tuple(value.shape) != shape:
            raise ValueError(f"{source} returned shape {tuple(value.shape)}, but must be {shape}.")
        if not operator:
            return value
        return Curvature(
            space, lambda p: as_vector(space, call(value.matvec, space.copy(p)), source)
        )

    def _call(self, function: Callable[..., Any], spare: np.ndarray) -> Any:
        space = self.space
        x = spare if space.on_host else space.xp.asarray(spare, device=space.device)
        call, args = self.objective.call, self.args
        return call(function, x, *args) if args else call(function, x)

    def _values_at(self, spare: np.ndarray) -> np.ndarray:
        self.calls[0] += 1
        values = self._call(self.fun, spare)
        if isinstance(values, float) and self._excused is None:
            return np.array((values,))
        if type(values) is not np.ndarray or values.dtype is not _FLOAT64:
            real = spare.dtype.kind != "c"
            values = on_host(self.space, values, f"{self.name}'s `fun`", real)
            if values.dtype.kind == "b":
                raise TypeError(
                    f"{self.name}'s `fun` returned True or False. It must return a number that "
                    "says by how much the constraint is met: a - b in place of a >= b."
                )
            if values.dtype.kind == "f":
                self.coarsen(float(np.finfo(values.dtype).eps))
            values = values.astype(float if real else complex)
        values = values.flatten()
        if self._excused is not None and len(values) == len(self._excused[0]):
            return np.where(values.real == self._excused[0], self._excused[1], values)
        return values

    def _timed_values(self, spare: np.ndarray) -> np.ndarray:
        self.objective.reserve(0)  # the time limit
        return self._values_at(spare)

    def _values_along_axes(
        self, x: np.ndarray, moved: np.ndarray, indices: Sequence[int]
    ) -> np.ndarray:
        self.objective.reserve(0)
        points = moved_points(NumPySpace(x), x, moved, indices)
        return np.array([self._values_at(point) for point in points])  # type: ignore[arg-type]
