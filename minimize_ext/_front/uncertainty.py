"""`uncertainty`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning
from scipy.special import ndtri

from .._parts import checks
from .._parts.arrays import to_numpy
from .._parts.hessians.curvature import require_dense
from .._parts.likelihood.estimate import NEAR, Estimate, Flaw, estimate
from .._parts.likelihood.likelihood import Likelihood
from .._parts.likelihood.profile import End, Profile
from .._solvers.solver import Spec
from .functions import Functions
from .point import Point, examine
from .result import SNAPSHOT
from .warn import warn

_SPEC = Spec("uncertainty", hessian="matrix")
_VALID = "The point is a minimum, and its curvature is well determined."
# A note for the table, and a message.
_FLAWS = {
    Flaw.NOT_STATIONARY: (
        "not at a minimum",
        "The point is not at a minimum: f still falls along {}, for about {distance:.2g} standard "
        "errors. Minimise again from it, or give the bounds that hold it.",
    ),
    Flaw.CONCAVE: (
        "curves downwards",
        "The point is not at a minimum: f curves downwards along {}. Minimise again from it with "
        "`newton`, which leaves saddles.",
    ),
    Flaw.UNDETERMINED: (
        "not determined",
        "The data do not determine {}: in some direction f is flat, or flattens out. Fix or remove "
        "a variable, or see what `interval` finds.",
    ),
    Flaw.UNSTEADY: (
        "no parabola",
        "The curvature along {} changes within a small part of a standard error, so that says "
        "little. Use `interval`.",
    ),
    Flaw.NOISY: (
        "noisy",
        "There is too much noise in f, or it is not smooth, to find its curvature along {}. "
        "Compute it more accurately, or use `interval`.",
    ),
    Flaw.WRONG_GRADIENT: (
        "wrong gradient",
        "The gradient disagrees with the values of `fun` along {}, and so has not been used. Run "
        "`check_gradient`.",
    ),
    Flaw.WRONG_HESSIAN: (
        "wrong Hessian",
        "The Hessian disagrees with the values of `fun` along {}. Check `hess`, or leave it out.",
    ),
    Flaw.ON_BOUND: (
        "on a bound",
        "There is no standard error for {}, on a bound; the others take that as fixed. Use "
        "`interval`, which does not.",
    ),
}
_LOWER = (
    "The point is not the lowest minimum: the profile of {} found one where f is lower by {:.3g}. "
    "Minimise again from `lower_point`."
)
_ENDS = {
    End.EDGE: "The {} limit of {} is where `fun` stops being finite. Give that as a bound.",
    End.FAILED: "The {} limit of {} was not found, as f could not be minimised over the other "
    "variables. It may be noisy or have kinks there.",
}
_MOST_NAMED, _MOST_ROWS = 6, 60


@dataclass(repr=False, eq=False)
class Uncertainty:
    """The findings of `uncertainty`. It prints as a table, and is true if it is valid."""

    std: Any
    """The standard errors, in the form of x."""
    covariance: Any
    correlation: Any
    """Matrices with a row for each of `names`."""
    valid: bool
    message: str
    at_bound: Any
    """A mask with an entry for each of `names`."""
    names: list[str]
    """The variables, as they would be typed."""
    estimates: np.ndarray
    """Their values, in NumPy."""
    _estimate: Estimate
    _source: tuple[Point, Likelihood] | None
    lower_point: Any = None
    """A point where f is lower than at x, in the form of `std`, if a profile has met one."""
    _lowest: float = 0.0

    def interval(self, variable: Any, level: float = 0.95) -> tuple[float, float]:
        """The profile-likelihood interval of one variable, within the bounds.

        Its limits are where f, minimised over the other variables, has risen by half the `level`
        quantile of chi-square with one degree of freedom. A side on which f never rises so far
        ends at the bound, or at infinity. A lower minimum on the way gives a warning, and changes
        `valid`, `message` and `lower_point`.

        Parameters
        ----------
        variable : int, str or tuple
            An index into `names`, one of them, or its keys: ``"rate"``, ``"w[2]"``, ``("w", 2)``.
        level : float
            The confidence level. One standard error, as in MINOS, is 0.6827.
        """
        k, root = self.index(variable), root_of_level(level)
        ends = self._follow(k, lambda profile: [profile.limit(side, root) for side in (-1, 1)])
        for side, (_, end) in zip(("lower", "upper"), ends, strict=True):
            if end is not End.FOUND:
                warn(_ENDS[end].format(side, self.names[k]), OptimizeWarning)
        return float(ends[0][0]), float(ends[1][0])

    def profile(self, variable: Any, values: Any) -> np.ndarray:
        """How far the negative log-likelihood rises with `variable` held at each of `values`.

        It is minimised over the other variables. For a chi-square, this is half of its rise.
        """
        k = self.index(variable)
        points = checks.converted("values", values, lambda v: np.array(v, float))
        lower, upper = self.bounds(k)
        if not ((lower <= points) & (points <= upper) & np.isfinite(points)).all():
            raise ValueError(f"`values` must be finite, and within the bounds of {self.names[k]}.")
        return self._follow(k, lambda profile: profile.rises(points.ravel())).reshape(points.shape)

    def bounds(self, variable: Any) -> tuple[float, float]:
        """Those that hold for `variable`."""
        k, likelihood = self.index(variable), self._problem()[1]
        return float(likelihood.lower[k]), float(likelihood.upper[k])

    def index(self, variable: Any) -> int:
        """The place in `names` of a variable, given as for `interval`."""
        count = len(self.names)
        if isinstance(variable, Integral):
            if not -count <= int(variable) < count:
                raise IndexError(f"There are {count} variables, so none has the index {variable}.")
            return int(variable) % count
        if not isinstance(variable, str | tuple):
            raise TypeError(f"A variable is given by its index or name, not by {variable!r}.")
        wanted, known = _keys(str(variable)), [*map(_keys, self.names)]
        for keys in (["x", *wanted], wanted):
            if keys in known:
                return known.index(keys)
        raise KeyError(f"{variable!r} is not one of the variables: {_listed(self.names)}.")

    def _problem(self) -> tuple[Point, Likelihood]:
        if self._source is None:
            raise RuntimeError("A pickle or copy does not hold `fun`. Call `uncertainty` again.")
        return self._source

    def _follow(self, k: int, walk: Callable[[Profile], Any]) -> Any:
        point, likelihood = self._problem()
        with point.active():
            profile = Profile(likelihood, self._estimate, k)
            found, (x, rise) = walk(profile), profile.lowest
            is_lower = rise < -((2 * NEAR) ** 2) - 4 * likelihood.noise
            if is_lower and rise < self._lowest:
                self.lower_point, self._lowest = point.in_form(likelihood.space.asarray(x)), rise
        if is_lower:
            self.valid = False
            self.message = _LOWER.format(self.names[k], -self._lowest / likelihood.weight)
            warn(self.message, OptimizeWarning)
        return found

    def __bool__(self) -> bool:
        return self.valid

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}  # functions seldom pickle

    def __repr__(self) -> str:
        found, rows = self._estimate, [("", "estimate", "std", "")]
        errors = np.sqrt(found.covariance.diagonal())
        for k, name in enumerate(self.names[:_MOST_ROWS]):
            notes = [_FLAWS[flaw][0] for flaw, blamed in found.flaws.items() if blamed[k]]
            note = ", ".join(notes) if errors[k] else "fixed"
            error = f"{errors[k]:#.3g}".rstrip(".") if errors[k] else "0"
            rows.append((name, _rounded(self.estimates[k], errors[k]), error, note))
        a, b, c = (max(len(row[column]) for row in rows) for column in range(3))
        lines = [
            f"{name:{a}}  {x:>{b}}  {std:>{c}}  {note}".rstrip() for name, x, std, note in rows
        ]
        if (more := len(self.names) - _MOST_ROWS) > 0:
            lines.append(f"and {more} more")
        return "\n".join([*lines, f"{'Valid' if self.valid else 'NOT VALID'}. {self.message}"])


def uncertainty(
    fun: Callable[..., Any],
    x: Any,
    args: Any = (),
    jac: Any = None,
    hess: Any = None,
    bounds: Any = None,
    *,
    chi_square: bool = False,
) -> Uncertainty:
    """Standard errors, correlations and profile intervals of a maximum-likelihood estimate.

    The covariance is the inverse of the Hessian, which is checked against the values of `fun`
    along each of its principal directions. Without derivatives that takes about n² / 2 + 6 n calls.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args)``, the negative log-likelihood: summed over the data, not averaged.
    x : OptimizeResult, array or dict
        The result of any method, or the estimate in any form that `minimize` takes.
    args : tuple
        Further arguments of `fun` and its derivatives.
    jac, hess : optional
        As for `minimize`. What is missing comes from automatic differentiation in PyTorch and JAX,
        and else from differences.
    bounds : optional
        As for `minimize`. By default, those of the run that gave the result `x`.
    chi_square : bool
        Whether `fun` is a chi-square or a deviance, which is twice a negative log-likelihood.

    Returns
    -------
    Uncertainty
        With the fields ``std``, ``covariance``, ``correlation``, ``valid``, ``message``,
        ``at_bound``, ``names`` and ``estimates``, and the methods ``interval`` and ``profile``.
    """
    weight = 0.5 if checks.switch("chi_square", chi_square) else 1.0
    if isinstance(x, OptimizeResult):
        x, bounds = x["x"], _bounds_of(x) if bounds is None else bounds
    return examine(
        partial(_measure, weight), _SPEC, Functions(fun, jac, hess, None), x, args, bounds
    )


def root_of_level(level: float) -> float:
    """How many standard errors an interval of this confidence reaches, for a parabola."""
    if not 0 < (checks.number("level", level) or 0) < 1:
        raise ValueError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(-ndtri((1 - level) / 2))


def _bounds_of(result: OptimizeResult) -> Bounds | None:
    """Those of the run, if it was this package's. With `l1`, they bound other variables."""
    run = vars(result).get(SNAPSHOT, {})
    if run.get("bounds") is None or run["options"].get("l1") is not None:
        return None
    return Bounds(*map(to_numpy, run["bounds"]))


def _measure(weight: float, point: Point) -> Uncertainty:
    space = point.problem.space
    require_dense(space)
    likelihood = Likelihood(point.problem, point.x, weight)
    found = estimate(likelihood)
    names = [*map(point.name, range(space.n))]
    reasons = [
        _FLAWS[flaw][1].format(_listed(np.array(names)[blamed].tolist()), distance=found.distance)
        for flaw, blamed in found.flaws.items()
    ]
    std = np.sqrt(found.covariance.diagonal())
    correlation = np.clip(found.covariance / np.outer(std, std), -1, 1)
    correlation[np.diag_indices(space.n)] = std / std
    return Uncertainty(
        point.in_form(space.asarray(std)),
        point.for_user(space.asarray(found.covariance.copy())),
        point.for_user(space.asarray(correlation)),
        not reasons,
        " ".join(reasons) or _VALID,
        point.for_user(space.asarray(found.on_bound * 1.0) > 0),
        names,
        likelihood.x.copy(),
        found,
        (point, likelihood),
    )


def _keys(name: str) -> list[str]:
    return re.findall(r"[^][()'\",. ]+", name)


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _rounded(value: float, error: float) -> str:
    """`value` down to the last of the three digits that are shown of its `error`."""
    if not (0 < error < np.inf and value):
        return f"{value:.6g}"
    digits = 3 + int(np.floor(np.log10(abs(value))) - np.floor(np.log10(error)))
    return f"{value:#.{min(max(digits, 1), 16)}g}".replace(".e", "e").rstrip(".")
