"""The callables that `scipy.optimize.minimize` takes as `method`."""

import importlib
import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from scipy.optimize import OptimizeResult

from .._solvers.solver import Solver, Spec
from .inputs import each_constraint
from .options import all_options
from .solve import solve


class _SolverDocstring:
    """Gives each method the docstring of its solver."""

    def __get__(self, method: "Method | None", owner: type) -> str | None:
        if method is None:
            return "A minimisation method. Pass it as `method`, or call it as `method(fun, x0)`."
        return inspect.getdoc(method.solver)


class Method:
    __doc__ = _SolverDocstring()
    __module__ = "minimize_ext"

    def __init_subclass__(cls) -> None:
        # Python gives every class its own of these two.
        cls.__doc__, cls.__module__ = vars(Method)["__doc__"], Method.__module__

    def __init__(self, name: str, location: str) -> None:
        """`location` is "module.Class" among the solvers, which is imported on first use."""
        self.__name__, self._location = name, location

    @cached_property
    def solver(self) -> type[Solver]:
        module, _, name = self._location.rpartition(".")
        return getattr(importlib.import_module(f"minimize_ext._solvers.{module}"), name)

    @property
    def spec(self) -> Spec:
        """What the method takes and returns."""
        return self.solver.spec

    def __call__(
        self,
        fun: Callable[..., Any],
        x0: Any,
        args: Any = (),
        *,
        jac: Any = None,
        hess: Any = None,
        hessp: Any = None,
        bounds: Any = None,
        constraints: Any = (),
        callback: Callable[..., Any] | None = None,
        **options: Any,
    ) -> OptimizeResult:
        if type(constraints) is not tuple:
            constraints = each_constraint(constraints)
        return solve(
            self.solver, fun, x0, args, jac, hess, hessp, bounds, constraints, callback, options
        )

    @cached_property
    def __signature__(self) -> inspect.Signature:
        *fixed, _ = inspect.signature(self.__call__).parameters.values()
        fixed = [p.replace(annotation=p.empty) for p in fixed]
        options = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default)
            for name, default in all_options(self.solver).items()
        ]
        return inspect.Signature(fixed + options)

    def __repr__(self) -> str:
        return f"<minimize_ext.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__  # pickled and copied by name, as a function is


class Namesake(Method):
    """A method that SciPy has too. It answers to SciPy's name, which other libraries test for."""

    def lower(self) -> str:
        return str(self.spec.scipy_name).lower()

    def __eq__(self, other: object) -> bool:
        return other.lower() == self.lower() if isinstance(other, str) else other is self

    def __hash__(self) -> int:
        return hash(self.lower())
