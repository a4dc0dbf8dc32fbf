"""From the arguments of `minimize_scalar`, through a search, to a result."""

from collections.abc import Callable
from math import inf, isfinite, isnan, nan
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult

from .._parts import checks
from .._parts.stop import Stop
from .._run.scalar_objective import ONE, ScalarObjective
from .._solvers.solver import STATUS
from .inputs import as_number
from .options import checked_tol, solver_options, warn_unknown
from .result import SCALAR_BOUNDS, print_summary
from .warn import warn

SHARED_OPTIONS = ("maxiter", "maxfev", "maxtime", "disp", "tol")
_NO_OPTIONS: tuple[Any, ...] = (None, None, None, {})


def solve_scalar(
    solver_type: Any,
    fun: Callable[..., Any],
    args: Any,
    bracket: Any,
    bounds: Any,
    given: dict[str, Any],
) -> OptimizeResult:
    spec = solver_type.spec
    if not callable(fun):
        raise TypeError(f"`fun` must be a function, not {type(fun).__name__}.")
    if bounds is not None and not spec.bounds:
        raise ValueError(
            f"Use of `bounds` is incompatible with method `{spec.name}`. Use `bounded`."
        )
    if bracket is not None and spec.name == "bounded":
        warn("Method bounded does not use `bracket`.", RuntimeWarning)
        bracket = None
    maxiter, maxfev, maxtime, own = _sort_options(solver_type, given) if given else _NO_OPTIONS
    objective = ScalarObjective(
        fun,
        args if isinstance(args, tuple) else (args,),
        solver_type.default_maxiter if maxiter is None else max(maxiter, solver_type.least_nit),
        inf if maxfev is None else maxfev,
        maxtime,
    )
    solver = solver_type(
        objective,
        None if bracket is None else _checked_bracket(bracket),
        limits := None if bounds is None else _checked_bounds(bounds),
        **own,
    )
    try:
        x, f = solver.solve()
        status, message = 0, solver.success_message
    except Stop as stop:
        x, f = objective.best_x, objective.best_f if objective.best_f < inf else nan
        status, message = spec.status.get(stop.cause, STATUS[stop.cause]), spec.message(stop)
    shape = objective.shape
    result = OptimizeResult(
        message=message,
        success=not status,
        status=status,
        fun=np.full(shape, f) if shape else ONE * f,
        x=np.full(shape, x) if shape else ONE * x,
        nit=objective.nit,
        nfev=objective.nfev,
    )
    if limits is not None:
        vars(result)[SCALAR_BOUNDS] = np.array(limits)[:, None]
    if spec.gradient:
        result.update(njev=solver.njev, nhev=solver.nhev)
    # As in SciPy, disp=1 reports only a failure.
    if (disp := given.get("disp")) and (disp is True or disp > 1 or not result.success):
        print_summary(OptimizeResult(result | {"fun": f}))
    return result


def _sort_options(solver_type: Any, given: dict[str, Any]) -> tuple[Any, ...]:
    """The three limits, and the method's own options. None stands for the default."""
    own = solver_options(solver_type)
    if unknown := [name for name in given if name not in own and name not in SHARED_OPTIONS]:
        warn_unknown([*own, *SHARED_OPTIONS], unknown)
    from_tol = dict.fromkeys(solver_type.spec.tol, checked_tol(solver_type.spec, given.get("tol")))
    checks.switch("disp", given.get("disp"))
    return (
        checks.count("maxiter", given.get("maxiter")),
        checks.count("maxfev", given.get("maxfev")),
        checks.number("maxtime", given.get("maxtime"), 0),
        from_tol | {name: given[name] for name in own if given.get(name) is not None},
    )


def _checked_bracket(bracket: Any) -> list[float]:
    try:
        points = [as_number(point) for point in bracket]
    except (TypeError, ValueError):
        points = []
    if len(points) not in (2, 3) or not all(map(isfinite, points)) or points[0] == points[-1]:
        raise ValueError(
            f"`bracket` must be a sequence of 2 or 3 distinct finite numbers, not {bracket!r}."
        )
    if len(points) == 3 and not min(points) < points[1] < max(points):
        raise ValueError(
            "Bracketing values (xa, xb, xc) do not fulfill this requirement: "
            "(xa < xb) and (xb < xc)."
        )
    return points


def _checked_bounds(bounds: Any) -> tuple[float, float]:
    try:
        low, high = (bounds.lb, bounds.ub) if isinstance(bounds, Bounds) else bounds
        low, high = (nan if side is None else as_number(side) for side in (low, high))
        low, high = -inf if isnan(low) else low, inf if isnan(high) else high
    except (TypeError, ValueError):
        low = high = nan
    if not (low < inf and high > -inf):
        raise ValueError(
            f"Optimization bounds must be finite scalars. Give (lower, upper), not {bounds!r}."
        )
    if low > high:
        raise ValueError("The lower bound exceeds the upper bound.")
    return low, high
