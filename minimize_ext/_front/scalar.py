"""`minimize_scalar`, and the callables that SciPy's function of that name takes as `method`."""

import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

from scipy.optimize import OptimizeResult

from .method import Method, Namesake
from .options import solver_options
from .solve_scalar import SHARED_OPTIONS, solve_scalar


class ScalarMethod(Method):
    def __call__(
        self,
        fun: Callable[..., Any],
        *misplaced: Any,
        args: Any = (),
        bracket: Any = None,
        bounds: Any = None,
        **options: Any,
    ) -> OptimizeResult:
        if misplaced:
            raise TypeError(
                f"`{self.__name__}` is a method for `minimize_scalar`, not `minimize`. "
                "It takes everything but `fun` by keyword."
            )
        return solve_scalar(self.solver, fun, args, bracket, bounds, options)

    @cached_property
    def __signature__(self) -> inspect.Signature:
        parameter = inspect.Parameter
        defaults = {"args": (), "bracket": None, "bounds": None}
        defaults |= solver_options(self.solver) | dict.fromkeys(SHARED_OPTIONS)
        keywords = [parameter(k, parameter.KEYWORD_ONLY, default=v) for k, v in defaults.items()]
        return inspect.Signature([parameter("fun", parameter.POSITIONAL_OR_KEYWORD), *keywords])


class ScalarNamesake(ScalarMethod, Namesake):
    """A scalar method that SciPy has too."""


brent = ScalarNamesake("brent", "scalar.Brent")
bounded = ScalarNamesake("bounded", "scalar.Bounded")
golden = ScalarNamesake("golden", "scalar.Golden")
newton_scalar = ScalarMethod("newton_scalar", "scalar.NewtonScalar")

SCALAR_METHODS = {method.__name__: method for method in (brent, bounded, golden, newton_scalar)}


def minimize_scalar(
    fun: Callable[..., Any],
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
) -> OptimizeResult:
    """Minimise a function of one variable, with the arguments of SciPy's `minimize_scalar`.

    `method` is `brent`, `bounded`, `golden`, `newton_scalar`, one of those names, or any callable
    that SciPy would take. The default is `bounded` with `bounds`, and otherwise `brent`.

    `fun` is given a host scalar, and may return a scalar of any array library on any device. Every
    method takes the options `maxiter`, `maxfev`, `maxtime` and `disp`.
    """
    if method is None:
        method = brent if bounds is None else bounded
    elif isinstance(method, str):
        method = SCALAR_METHODS.get(method.lower().replace("-", "_"), method)
    if not callable(method) or (
        isinstance(method, Method) and method.__name__ not in SCALAR_METHODS
    ):
        raise ValueError(f"Unknown solver {method!r}. Choose from {', '.join(SCALAR_METHODS)}.")
    given = ({} if tol is None else {"tol": tol}) | dict(options or {})
    args = args if isinstance(args, tuple) else (args,)
    return method(fun, args=args, bracket=bracket, bounds=bounds, **given)
