"""The user's problem at one point, for the functions that examine a point and solve nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
from scipy.optimize import OptimizeResult

from .._parts import checks
from .._parts.arrays import Array, space_of
from .._parts.box import limits_of, project
from .._parts.measure.differences import SCHEMES
from .._parts.problem import Problem
from .._run.hessian import make_hessian
from .._run.returns import NoSecondDerivative
from .._solvers.solver import Spec
from .form import flatten, is_module
from .form_bounds import flat_bounds
from .functions import Functions, resolve_jac
from .inputs import make_box, reusable
from .translation import Translation

T = TypeVar("T")


class Point:
    """`x` as a vector, and a `problem` with automatic derivatives up to `order` if it has any."""

    def __init__(
        self, spec: Spec, given: Functions, x: Any, args: Any, bounds: Any, order: int
    ) -> None:
        if hasattr(given.hess, "get_matrix"):
            raise ValueError(
                "A `HessianUpdateStrategy` knows nothing of one point. Leave `hess` out."
            )
        scheme, jac = "3-point", given.jac
        if isinstance(jac, str):
            scheme, jac, order = checks.choice("jac", jac, SCHEMES), None, 0
        given = Functions(*resolve_jac(given.fun, jac), given.hess, given.hessp)
        self._given = x
        self._translation = translation = Translation(x)
        translation.adapt(spec, given, args, order, views=True)
        self.form, self.x = translation.form, translation.start[0]
        space = space_of(self.x)
        with space.active():
            box = make_box(space, flat_bounds(self.form, bounds))
            if not space.xp.all(project(space, self.x, *limits_of(box)) == self.x):
                raise ValueError("`x` is outside the bounds, or holds NaN.")
            objective = translation.make_objective(space, box, {"diff": scheme})
            self.problem = Problem(space, objective, box)
            hess, hessp = translation.functions.hess, translation.functions.hessp
            hess = "3-point" if hess is None and hessp is None else hess
            self.problem.hessian = make_hessian(self.problem, spec, hess, hessp)

    @contextmanager
    def active(self) -> Iterator[None]:
        """The context for calls of the problem's functions."""
        with left_as_found(self._given), self.problem.space.active(), np.errstate(all="ignore"):
            yield

    def name(self, index: int) -> str:
        return f"x[{index}]" if self.form is None else self.form.name(index)

    def for_user(self, values: Array) -> Any:
        """An array of the problem's space, in the user's library."""
        return self._converted("values", values)

    def in_form(self, vector: Array) -> Any:
        """A vector in the form of x. For a module, that is a dict by parameter name."""
        return self._converted("jac", vector)

    def _converted(self, field: str, values: Array) -> Any:
        result = OptimizeResult({"x": self.x, field: values})
        with left_as_found(self._given):
            self._translation.convert(result)
        return result[field]


@contextmanager
def left_as_found(x: Any) -> Iterator[None]:
    """A module holds each point at which it is evaluated. This gives it its own values back."""
    form, held = flatten(x) if is_module(x) else (None, x)
    try:
        yield
    finally:
        if form is not None:
            form.load(held)


def examine(
    look: Callable[[Point], T], spec: Spec, given: Functions, x: Any, args: Any, bounds: Any
) -> T:
    """What `look` finds at `x`. Differences stand in for what autodiff cannot give."""
    order, bounds = 2, reusable(bounds)
    while True:
        point = Point(spec, given, x, args, bounds, order)
        try:
            with point.active():
                return look(point)
        except NoSecondDerivative:
            order = 1
        except (TypeError, RuntimeError):  # an error of the function's own will come again
            if given.jac is not None or point.problem.objective.differenced:
                raise
            order = 0
