"""Problems in PyTorch tensors: derivatives by autograd, and NumPy's speed on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array
from .._parts.problem import Objective
from .._parts.secants.inverse_operator import DeviceInverseHessian, InverseHessian
from .._run.autograd import SecondDerivatives, WithGradient
from .._solvers.solver import Spec
from .functions import Functions
from .options import is_plain


class TensorProblem:
    """The start and the functions that the solver is given for a problem in tensors.

    A CPU tensor shares its memory with a NumPy array, on which an operation costs a tenth as much
    and rules are fused. So the solver works on such views, unless tensors also reach it through
    constraints or options.
    """

    def __init__(
        self,
        spec: Spec,
        x0: Any,
        functions: Functions,
        constraints: Any,
        difference_options: dict[str, Any],
        solver_options: dict[str, Any],
    ) -> None:
        self.second: SecondDerivatives | None = None
        differences_asked = any(value is not False for value in difference_options.values())
        if spec.gradient and functions.jac is None and not differences_asked:
            functions = self._with_autograd(spec, functions)
        self.viewed = x0.is_cpu and not constraints and all(map(is_plain, solver_options.values()))
        self.functions = _on_views(functions) if self.viewed else functions

    def _with_autograd(self, spec: Spec, functions: Functions) -> Functions:
        twice = spec.hessian != "none" and functions.hess is None and functions.hessp is None
        joint = WithGradient(functions.fun, spec.residuals, twice)
        functions = functions._replace(fun=joint, jac=True)
        if not twice:
            return functions
        self.second = SecondDerivatives(joint)
        if spec.hessian == "matrix":
            return functions._replace(hess=self.second.hess)
        return functions._replace(hessp=self.second.hessp)

    def charge_to(self, objective: Objective) -> None:
        """Have `objective` count the calls of `fun` that second derivatives take."""
        if self.second is not None:
            self.second.charge_to(objective)

    def convert(self, result: OptimizeResult) -> None:
        """Give the result tensors in place of the solver's views."""
        if self.viewed:
            result.update({k: _as_tensors(value) for k, value in result.items() if k != "history"})


class _OnViews:
    """A function of tensors as one of NumPy arrays. Its first `count` arguments are converted."""

    def __init__(self, function: Callable[..., Any], count: int) -> None:
        self.function, self.count = function, count

    def __call__(self, *args: Any) -> Any:
        count = self.count
        return _as_views(self.function(*map(torch.from_numpy, args[:count]), *args[count:]))


class _OperatorOnViews:
    """The same for a linear operator that `jac` or `hess` returned."""

    def __init__(self, operator: Any) -> None:
        self.operator, self.shape = operator, operator.shape

    def matvec(self, v: Array) -> Array:
        return _OnViews(self.operator.matvec, 1)(v)

    def rmatvec(self, v: Array) -> Array:
        return _OnViews(self.operator.rmatvec, 1)(v)


def _on_views(functions: Functions) -> Functions:
    def wrap(function: Any, count: int = 1) -> Any:
        return _OnViews(function, count) if callable(function) else function

    fun, jac, hess, hessp, show = functions
    shown = torch.from_numpy if show is None else lambda x: show(torch.from_numpy(x))
    return Functions(wrap(fun), wrap(jac), wrap(hess), wrap(hessp, 2), shown)


def _as_views(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.dtype is torch.float64 and not value.ndim:
            return value.item()
        return value.numpy(force=True)[()]
    if type(value) in (tuple, list):
        return type(value)(map(_as_views, value))
    return _OperatorOnViews(value) if hasattr(value, "matvec") else value


def _as_tensors(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, _OperatorOnViews):
        return value.operator
    if isinstance(value, InverseHessian):
        steps, changes = torch.from_numpy(value._steps), torch.from_numpy(value._changes)
        return DeviceInverseHessian(steps, changes, value._rows)
    return type(value)(map(_as_tensors, value)) if type(value) in (tuple, list) else value
