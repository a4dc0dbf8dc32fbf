"""`uncertainty`, and the record that it returns."""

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
from .._parts.likelihood.estimate import Estimate, Flaw, estimate
from .._parts.likelihood.likelihood import ABOVE_NOISE, NEAR, Likelihood
from .._parts.likelihood.profile import End, Profile
from .._solvers.solver import Spec
from . import uncertainty_text as text
from .functions import Functions
from .point import Point, examine
from .result import SCALAR_BOUNDS, SNAPSHOT
from .warn import warn

_SPEC = Spec("uncertainty", hessian="matrix")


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
                warn(text.ENDS[end].format(side, self.names[k]), OptimizeWarning)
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
        rises = self._follow(k, lambda profile: profile.rises(points.ravel()))
        if np.isnan(rises).any():
            warn(text.LOST.format(self.names[k]), OptimizeWarning)
        return rises.reshape(points.shape)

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
        path = variable if isinstance(variable, tuple) else (variable,)
        for name in (variable, "x" + "".join(f"[{key!r}]" for key in path)):
            if name in self.names:
                return self.names.index(name)
        wanted = _keys(str(variable))
        for keys in (["x", *wanted], wanted):
            matches = [name for name in self.names if _keys(name) == keys]
            if len(matches) > 1:
                raise KeyError(f"{variable!r} could be any of {text.listed(matches)}.")
            if matches:
                return self.names.index(matches[0])
        raise KeyError(f"{variable!r} is not one of the variables: {text.listed(self.names)}.")

    def _problem(self) -> tuple[Point, Likelihood]:
        if self._source is None:
            raise RuntimeError("A pickle or copy does not hold `fun`. Call `uncertainty` again.")
        return self._source

    def _follow(self, k: int, walk: Callable[[Profile], Any]) -> Any:
        point, likelihood = self._problem()
        if Flaw.CONSTRAINED in self._estimate.flaws:
            warn(text.CONSTRAINED, OptimizeWarning)
        with point.active():
            profile = Profile(likelihood, self._estimate, k)
            found, (x, rise) = walk(profile), profile.lowest
            is_lower = rise < -((2 * NEAR) ** 2) - ABOVE_NOISE * likelihood.noise
            if is_lower and rise < self._lowest:
                self.lower_point, self._lowest = point.in_form(likelihood.space.asarray(x)), rise
        if is_lower:
            self.valid = False
            self.message = text.LOWER.format(self.names[k], -self._lowest / likelihood.weight)
            warn(self.message, OptimizeWarning)
        return found

    def __bool__(self) -> bool:
        return self.valid

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}  # functions seldom pickle

    def __repr__(self) -> str:
        table = text.table(self._estimate, self.names, self.estimates)
        return f"{table}\n{'Valid' if self.valid else 'NOT VALID'}. {self.message}"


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
    constrained = False
    if isinstance(x, OptimizeResult):
        constrained = bool(vars(x).get(SNAPSHOT, {}).get("n_constraints"))
        x, bounds = x["x"], _bounds_of(x) if bounds is None else bounds
    functions = Functions(fun, jac, hess, None)
    return examine(partial(_measure, weight, constrained), _SPEC, functions, x, args, bounds)


def root_of_level(level: float) -> float:
    """How many standard errors an interval of this confidence reaches, for a parabola."""
    if not 0 < (checks.number("level", level) or 0) < 1:
        raise ValueError(f"`level` must be between 0 and 1, such as 0.95, not {level!r}.")
    return float(-ndtri((1 - level) / 2))


def _bounds_of(result: OptimizeResult) -> Bounds | None:
    """Those of the run, if it was this package's."""
    run = vars(result).get(SNAPSHOT, {})
    if (limits := run.get("bounds", vars(result).get(SCALAR_BOUNDS))) is None:
        return None
    lower, upper = map(to_numpy, limits)
    if run.get("method") == "lbfgsb" and (n := result.hess_inv.shape[0]) < run["n"]:
        # With `l1`, the run had twice the variables: p and q in x = p - q.
        lower, upper = lower[:n] - upper[n:], upper[:n] - lower[n:]
    return Bounds(lower, upper)


def _measure(weight: float, constrained: bool, point: Point) -> Uncertainty:
    space = point.problem.space
    require_dense(space)
    likelihood = Likelihood(point.problem, point.x, weight)
    found = estimate(likelihood)
    fixed = likelihood.lower == likelihood.upper
    if constrained:
        found.flaws[Flaw.CONSTRAINED] = ~fixed
    names = [*map(point.name, range(space.n))]
    std = np.sqrt(found.covariance.diagonal())
    correlation = np.clip(found.covariance / np.outer(std, std), -1, 1)
    correlation[np.diag_indices(space.n)] = std / std
    return Uncertainty(
        std=point.in_form(space.asarray(std)),
        covariance=point.for_user(space.asarray(found.covariance.copy())),
        correlation=point.for_user(space.asarray(correlation)),
        valid=not found.flaws,
        message=text.message(found, names),
        at_bound=point.for_user(space.asarray((found.on_bound | fixed) * 1.0) > 0),
        names=names,
        estimates=likelihood.x.copy(),
        _estimate=found,
        _source=(point, likelihood),
    )


def _keys(name: str) -> list[str]:
    return re.findall(r"[^][()'\",. ]+", name)
