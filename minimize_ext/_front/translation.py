"""Between the user's variables and functions, and a solver's vector and functions of it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import is_torch_array
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array, on_device_of
from .._run.objective import CountedObjective
from .._solvers.solver import Spec
from .form import flatten
from .functions import Functions

if TYPE_CHECKING:
    from .tensors import TensorProblem


class Translation:
    """Made from `x0`. Then `functions` is called once, and `convert` on the result."""

    def __init__(self, x0: Any, xp: Any = None) -> None:
        self.form, x = flatten(x0, xp)
        self.start: list[Array] = [x]
        """A list, so that a run can take the only reference to the vector."""
        self._in_tensors = type(x) is not np.ndarray and is_torch_array(x)
        self.has_autodiff = self._in_tensors or (self.form is not None and self.form.has_autodiff)
        self._tensors: TensorProblem | None = None

    def functions(
        self, spec: Spec, given: Functions, args: tuple[Any, ...], order: int, views: bool
    ) -> Functions:
        """The functions of the vector, with automatic derivatives up to `order` if there are any.

        One of those may raise `NoSecondDerivative`, which asks for a run with a lower order. With
        `views`, tensors on the CPU become NumPy's views of them, in `start` too.
        """
        form = self.form
        if not spec.gradient or given.jac is not None or (spec.residuals and order < 2):
            order = 0  # a Jacobian comes from differentiating twice
        if spec.hessian == "none" or given.hess is not None or given.hessp is not None:
            order = min(order, 1)
        if order and form is not None and form.has_autodiff:
            return form.differentiate(spec, given, args, order)
        functions = given if form is None else form.adapt(given, spec.residuals)
        if not self._in_tensors:
            return functions
        from .tensors import TensorProblem  # PyTorch is optional

        tensors = self._tensors = TensorProblem(views and self.start[0].is_cpu)  # type: ignore[attr-defined]
        if order:
            functions = tensors.differentiate(spec, functions, form, order)
        self.start[0], functions = tensors.for_solver(self.start[0], functions)
        return functions

    def charge_to(self, objective: CountedObjective) -> None:
        """Tell `objective` of the calls that derivatives take, of half precision and of buffers."""
        if self._tensors is not None:
            self._tensors.charge_to(objective)
        if self.form is not None:
            objective.coarsen(self.form.rounding)
            objective.aside = self.form.aside

    def convert(self, result: OptimizeResult) -> None:
        if self._tensors is not None:
            self._tensors.convert(result)
        if self.form is not None:
            with on_device_of(result["x"]):
                self.form.convert(result)
