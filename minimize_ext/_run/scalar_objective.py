"""The wrapper around an objective of one variable: counting, limits and host floats."""

from collections.abc import Callable
from math import inf, nan
from time import monotonic
from typing import Any

import array_api_compat
import numpy as np

from .._parts.checks import unmasked
from .._parts.measure.scales import ROUNDINGS
from .._parts.stop import Cause, Stop
from .returns import real_part

_FLOAT64 = np.float64
ONE = np.float64(1.0)  # a product with it is a third of the cost of a conversion


class ScalarObjective:
    """Calls the user's functions with a NumPy scalar, as SciPy does, and returns Python floats."""

    precision = 2.0**-52
    """The relative rounding error of the values returned."""
    shape: tuple[int, ...] = ()
    """Their shape, if they are NumPy arrays."""

    def __init__(
        self,
        fun: Callable[..., Any],
        args: tuple[Any, ...],
        maxiter: float,
        maxfev: float,
        maxtime: float | None,
    ) -> None:
        self.fun, self.args, self.maxiter, self.maxfev = fun, args, maxiter, maxfev
        self.deadline = inf if maxtime is None else monotonic() + maxtime
        self._unchecked_calls = (
            0 if maxtime is not None else maxiter if maxiter < maxfev else maxfev
        )
        self.nfev = self.nit = 0
        self.best_x, self.best_f = nan, inf

    def trial(self, x: float, iterations: int = 1) -> float:
        """f(x), counted as an iteration."""
        if self.nfev >= self._unchecked_calls:
            self._check_limits(iterations)
        self.nfev += 1
        self.nit += iterations
        f = self.fun(ONE * x, *self.args) if self.args else self.fun(ONE * x)
        if type(f) is not float:
            f = float(f) if type(f) is _FLOAT64 else self._as_float(f, "fun")
        if f < self.best_f:
            if f == -inf:
                raise Stop(Cause.UNBOUNDED)
            self.best_x, self.best_f = x, f
        return f

    def value(self, x: float) -> float:
        """f(x), where that is no iteration."""
        return self.trial(x, 0)

    def _check_limits(self, iterations: int) -> None:
        if self.nit + iterations > self.maxiter:
            raise Stop(Cause.ITERATIONS)
        if self.nfev >= self.maxfev:
            raise Stop(Cause.EVALUATIONS)
        if self.nfev and monotonic() > self.deadline:
            raise Stop(Cause.TIME)

    def derivative(self, function: Callable[..., Any], name: str, x: float) -> float:
        return self._as_float(function(ONE * x, *self.args), name)

    def noise(self, f: float) -> float:
        """How far rounding may move a value near `f`."""
        return ROUNDINGS * self.precision * abs(f)

    def _as_float(self, value: Any, name: str) -> float:
        if isinstance(value, float | int):
            return float(value)
        if value is None:
            raise TypeError(f"`{name}` returned None. Is a `return` missing?")
        if array_api_compat.is_torch_array(value):
            value = value.detach()
        value = unmasked(value)
        array = value if array_api_compat.is_array_api_obj(value) else np.asarray(value)
        xp = array_api_compat.array_namespace(array)
        if array_api_compat.size(array) != 1:
            raise ValueError(f"`{name}` must return a scalar, not shape {tuple(array.shape)}.")
        if xp.isdtype(array.dtype, "complex floating"):
            array = real_part(xp, array, f"`{name}`")
        if name == "fun":
            self.shape = array.shape if isinstance(array, np.ndarray) else ()
            if xp.isdtype(array.dtype, "real floating"):
                self.precision = max(self.precision, float(xp.finfo(array.dtype).eps))
        return float(xp.reshape(array, ()))
