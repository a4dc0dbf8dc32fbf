"""Variables that are JAX arrays. Those cannot be updated, so the solver's vector is NumPy's."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, proxy

import jax
import numpy as np
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array
from .._run import jax_derivatives as derivatives
from .._run.jax_derivatives import Derivative, Traceable
from .._solvers.solver import Spec
from .form import Form
from .functions import Functions

_COMPILED: WeakKeyDictionary[Any, dict[str, dict[Any, Any]]] = WeakKeyDictionary()
"""The code made from each jitted function, for each form of x, while that function lives."""


def as_jax(tree: Any, x: Array, like: Any) -> tuple["JaxForm", Array]:
    """The form and the vector for variables that go where the array `like` is, if there is one."""
    device = min(like.devices(), key=str) if like is not None and like.committed else None
    dtype = jax.dtypes.canonicalize_dtype(x.dtype)  # JAX has float64 only if that is switched on
    return JaxForm(tree, device), np.asarray(x, dtype)


class JaxForm(Form):
    has_autodiff = True

    def __init__(self, tree: Any, device: Any) -> None:
        super().__init__(tree)
        self.device = device

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"device": None}  # a worker process has devices of its own

    def unpack(self, x: Any) -> Any:
        variables = super().unpack(x)
        return variables if type(x) is not np.ndarray else self._placed(variables)

    def _placed(self, value: Any) -> Any:
        """`jax.tree.map` would sort the keys of a dict."""
        if isinstance(value, np.ndarray | np.generic):
            return jax.device_put(value, self.device)
        if type(value) is dict:
            return {key: self._placed(item) for key, item in value.items()}
        return jax.tree.map(self._placed, value, is_leaf=lambda item: item is not value)

    def differentiate(
        self, spec: Spec, given: Functions, args: tuple[Any, ...], order: int
    ) -> Functions:
        function = self._traceable(given.fun, args)
        ways = derivatives.JACOBIAN if spec.residuals else derivatives.GRADIENT
        joint = Derivative(function, ways)
        # Code for the value alone would take longer to compile than it saves.
        functions = self.adapt(given, spec.residuals)._replace(
            fun=joint, jac=True, value=lambda *args: joint(*args)[0]
        )
        if order < 2:
            return functions
        if spec.hessian == "matrix":
            return functions._replace(hess=Derivative(function, derivatives.HESSIAN))
        return functions._replace(hessp=Derivative(function, derivatives.PRODUCT, 1))

    def _traceable(self, fun: Callable[..., Any], args: tuple[Any, ...]) -> Traceable:
        if not isinstance(fun, jax.stages.Wrapped):
            return Traceable(self.wrap(fun), args, None)
        kept = _COMPILED.setdefault(fun, {}).setdefault(repr(self.tree), {})
        return Traceable(self.wrap(proxy(fun)), args, kept)

    def convert(self, result: OptimizeResult, gradients: tuple[str, ...]) -> None:
        super().convert(result, gradients)
        for name, value in result.items():
            if type(value) is np.ndarray or name == "final_simplex":
                result[name] = self._placed(value)
