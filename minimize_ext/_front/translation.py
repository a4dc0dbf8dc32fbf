"""Between the user's variables and functions, and a solver's vector and functions of it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import is_torch_array
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array, Space, on_device_of
from .._parts.box import Box
from .._run.objective import CountedObjective
from .._solvers.solver import Spec
from .form import flatten
from .functions import Functions

if TYPE_CHECKING:
    from .l1 import Split
    from .tensors import TensorProblem


class Translation:
    """Made from `x0`. Then `adapt` is called once, before `make_objective` or `add_l1`.

    Up to three layers lie between the user and the solver: the form of x, NumPy's views of
    tensors, and the split of x for an L1 term.
    """

    _tensors: "TensorProblem | None" = None
    _split: "Split | None" = None

    def __init__(self, x0: Any, xp: Any = None) -> None:
        self.form, x = flatten(x0, xp)
        self.start: list[Array] = [x]
        """A list, so that a run can take the only reference to the vector."""
        self._in_tensors = type(x) is not np.ndarray and is_torch_array(x)
        self.has_autodiff = self._in_tensors or (self.form is not None and self.form.has_autodiff)

    def adapt(self, spec: Spec, given: Functions, args: Any, order: int, views: bool) -> None:
        """Make `functions` of the vector, with automatic derivatives up to `order` if possible.

        One of those may raise `NoSecondDerivative`, which asks for a run with a lower order. With
        `views`, tensors on the CPU become NumPy's views of them, in `start` too.
        """
        self.spec, self.args, form = spec, args if isinstance(args, tuple) else (args,), self.form
        if not spec.gradient or given.jac is not None or (spec.residuals and order < 2):
            order = 0  # a Jacobian comes from differentiating twice
        elif spec.hessian == "none" or given.hess is not None or given.hessp is not None:
            order = min(order, 1)
        if order and form is not None and form.has_autodiff:
            functions = form.differentiate(spec, given, self.args, order)
        else:
            functions = given if form is None else form.adapt(given, spec.residuals)
        if self._in_tensors:
            from .tensors import TensorProblem  # PyTorch is optional

            tensors = self._tensors = TensorProblem(views and self.start[0].is_cpu)  # type: ignore[attr-defined]
            if order:
                functions = tensors.differentiate(spec, functions, form, order)
            self.start[0], functions = tensors.for_solver(self.start[0], functions)
        self.functions = functions

    def add_l1(self, space: Space, box: Box | None, l1: Any, options: dict[str, Any]) -> Box:
        """Split `start` and the steps in the objective's `options`. Returns the parts' bounds."""
        from .l1 import Split

        self._split = Split(space, l1, self.functions)
        self.start[0], box, self.functions = self._split.problem(self.start[0], box, options)
        return box

    def make_objective(
        self, space: Space, box: Box | None, options: dict[str, Any]
    ) -> CountedObjective:
        """It knows of the calls that derivatives take, of half precision and of buffers."""
        functions, objective_type = self.functions, CountedObjective
        if self.spec.residuals:
            from .._run.residuals import ResidualObjective as objective_type
        objective = objective_type(space, box, functions.fun, functions.jac, self.args, **options)
        objective.alone = functions.value
        if self._tensors is not None:
            self._tensors.charge_to(objective)
        if self.form is not None:
            objective.coarsen(self.form.rounding)
            objective.aside = self.form.aside
        return objective

    def show(self, x: Array) -> Any:
        """The solver's vector as the user's variables."""
        if self._split is not None:
            x = self._split.join(x)
        if self._tensors is not None:
            x = self._tensors.show(x)
        return x if self.form is None else self.form.show(x)

    def load(self, x: Array) -> None:
        """Leave the solver's vector in the user's object, if that is changed in place."""
        if self.form is not None:
            self.form.load(x if self._split is None else self._split.join(x))

    def convert(self, result: OptimizeResult) -> None:
        """Put a result in the user's terms."""
        if self._split is not None:
            self._split.convert(result)
        if self._tensors is not None:
            self._tensors.convert(result)
        if self.form is not None:
            with on_device_of(result["x"]):
                self.form.convert(result, self.spec.gradients)
