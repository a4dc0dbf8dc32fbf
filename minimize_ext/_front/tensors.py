"""Problems in PyTorch tensors: derivatives by autograd, and NumPy's speed on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array
from .._parts.problem import Objective
from .._parts.secants.inverse_operator import InverseHessian
from .._run.autograd import SecondDerivatives, WithGradient
from .._solvers.solver import Spec
from .form import Form
from .functions import Functions
from .module_form import ModuleForm


class TensorProblem:
    """Makes the start and the functions that the solver is given for a problem in tensors.

    A CPU tensor shares its memory with a NumPy array, on which an operation costs a tenth as much
    and rules are fused. So the solver works on such views, unless tensors also reach it through
    constraints or options.
    """

    def __init__(self, viewed: bool) -> None:
        self.viewed = viewed
        self.second: SecondDerivatives | None = None

    def differentiate(
        self, spec: Spec, functions: Functions, form: Form | None, order: int
    ) -> Functions:
        twice, module = order > 1, form if isinstance(form, ModuleForm) else None
        joint = WithGradient(functions.fun, spec.residuals, twice, module)
        functions = functions._replace(fun=joint, jac=True, value=joint.value)
        if not twice:
            return functions
        self.second = SecondDerivatives(joint)
        if spec.hessian == "matrix":
            return functions._replace(hess=self.second.hess)
        return functions._replace(hessp=self.second.hessp)

    def for_solver(self, x0: Any, functions: Functions) -> tuple[Array, Functions]:
        return (x0.numpy(), _on_views(functions)) if self.viewed else (x0, functions)

    def charge_to(self, objective: Objective) -> None:
        """Have `objective` count the calls of `fun` that second derivatives take."""
        if self.second is not None:
            self.second.charge_to(objective)

    def show(self, x: Array) -> Any:
        return torch.from_numpy(x) if self.viewed else x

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

    fun, jac, hess, hessp, value = functions
    return Functions(wrap(fun), wrap(jac), wrap(hess), wrap(hessp, 2), wrap(value))


def _as_views(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        if value.dtype is torch.float64 and not value.ndim:
            return value.item()
        return value if value.dtype is torch.bfloat16 else value.numpy(force=True)[()]
    if type(value) in (tuple, list):
        return type(value)(map(_as_views, value))
    return _OperatorOnViews(value) if hasattr(value, "matvec") else value


def _as_tensors(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value)
    if isinstance(value, _OperatorOnViews):
        return value.operator
    if isinstance(value, InverseHessian):
        return value.moved(torch.from_numpy)
    return type(value)(map(_as_tensors, value)) if type(value) in (tuple, list) else value
