"""`check_gradient`."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isfinite, prod
from typing import Any, NamedTuple

import numpy as np

from .._parts import checks
from .._parts.arrays import Array, space_of
from .._parts.box import Box, limits_of, project
from .._run.objective import CountedObjective
from .._run.returns import split_pair
from .._solvers.solver import Spec
from .form import Form, is_module
from .form_bounds import flat_bounds
from .functions import Functions
from .inputs import make_box
from .point import left_as_found
from .translation import Translation

# Beyond this many variables, they are moved in as many groups, so that the cost stays the same.
_MOST_GROUPS = 100
_LONGEST_STEP = 0.1
# Slopes from neighbouring steps can agree by chance, so their scatter is trusted only this far.
_SAFETY = 20


@dataclass(frozen=True)
class GradientCheck:
    """The verdict of `check_gradient`. It is true if the gradient passed."""

    success: bool
    message: str
    error: float
    """The largest relative difference, among the slopes that differences can resolve."""
    wrong: list[int] | list[range]
    """The variables whose entries are wrong; for over 100 variables, the ranges that hold them."""

    def __bool__(self) -> bool:
        return self.success


class Slope(NamedTuple):
    """A derivative along one direction, as `jac` claims it and as the values of f show it."""

    claimed: float
    measured: float
    uncertainty: float

    @property
    def error(self) -> float:
        gap = abs(self.claimed - self.measured)
        if not isfinite(self.claimed):
            return inf
        return gap / max(abs(self.claimed), abs(self.measured)) if gap > self.uncertainty else 0.0


def check_gradient(
    fun: Callable[..., Any],
    x: Any,
    jac: Any,
    args: Any = (),
    *,
    bounds: Any = None,
    rtol: float | None = None,
) -> GradientCheck:
    """Compare a gradient with finite differences of `fun`, and say which entries are wrong.

    Steps of many lengths are tried, so the verdict does not depend on the units of f or x. Choose
    an ordinary point: at a minimum, many wrong gradients are zero as well.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args)``, which returns a number, or residuals as for `gauss_newton`.
    x : array or dict
        The point, in any array library and any form that `minimize` takes.
    jac : callable or True
        The gradient or Jacobian, as for `minimize`.
    args : tuple
        Further arguments of `fun` and `jac`.
    bounds : optional
        Limits that no call goes beyond, as for `minimize`.
    rtol : float, optional
        The relative error allowed in each entry. By default 6e-6, or 5e-3 in float32.

    Returns
    -------
    GradientCheck
        With the fields ``success``, ``message``, ``error`` and ``wrong``. It is true if the
        gradient passed, so ``assert check_gradient(...)`` works.
    """
    if (callable(x) and not is_module(x)) or not (callable(jac) or jac is True):
        raise TypeError("Call check_gradient(fun, x, jac), where `jac` is a function or True.")
    given, translation = x, Translation(x)
    form, (x,) = translation.form, translation.start
    space = space_of(x)
    with left_as_found(given), space.active():
        box = make_box(space, flat_bounds(form, bounds))
        x, args = project(space, x, *limits_of(box)), args if isinstance(args, tuple) else (args,)
        value = fun(translation.show(space.copy(x)), *args)
        residuals = _is_vector(split_pair(value)[0] if jac is True else value)
        spec = Spec("check_gradient", residuals=residuals)
        translation.adapt(spec, Functions(fun, jac, None, None), args, order=0, views=False)
        objective = translation.make_objective(space, box, {})
        with np.errstate(all="ignore"):
            f, g = objective.value_and_gradient(x)
            if not isfinite(f):
                raise ValueError(f"`fun` is {f} at `x`. Choose a point where it is finite.")
            rtol = checks.positive("rtol", rtol) or objective.precision ** (1 / 3)
            edges = np.linspace(0, space.n, min(space.n, _MOST_GROUPS) + 1, dtype=int).tolist()
            groups = [range(*ends) for ends in pairwise(edges)]
            meter = _SlopeMeter(objective, box, x, f, g)
            slopes = [meter.slope(group, rtol) for group in groups]
    return _verdict(groups, slopes, rtol, form)


def _is_vector(value: Any) -> bool:
    if isinstance(value, tuple) and len(value) == 2:  # far likelier (value, gradient)
        return False
    return (
        len(value) if isinstance(value, list | tuple) else prod(getattr(value, "shape", ()))
    ) > 1


class _SlopeMeter:
    """Measures slopes at x by one-sided differences of second order."""

    def __init__(
        self, objective: CountedObjective, box: Box | None, x: Array, f: float, g: Array
    ) -> None:
        self.objective, self.limits, self.x, self.f, self.g = objective, limits_of(box), x, f, g
        space = objective.space
        (size,) = space.floats(space.max_abs(x))
        self.sizes = space.where(x == 0, size or 1.0, abs(x))
        # Away from zero, where domains tend to end; uneven, so that errors do not cancel.
        reach = space.maximum(abs(x), 1.0)
        reach = reach * space.asarray(np.random.default_rng(0).uniform(0.5, 1, space.n))
        self.reach = space.where(x < 0, -reach, reach)
        if box is not None:
            down, up = x - box.lower, box.upper - x
            inward = space.where(up >= down, space.minimum(reach, up), -space.minimum(reach, down))
            self.reach = space.where(space.minimum(down, up) < reach, inward, self.reach)

    def slope(self, group: range, rtol: float) -> Slope:
        """The slope along a direction that moves `group`, for a move of largest entry 1."""
        objective, space, part = self.objective, self.objective.space, slice(group[0], group.stop)
        direction = space.zeros(space.n)
        direction[part] = self.reach[part]
        reach, g = self.reach[part], self.g[part]
        length, relative_length, claimed = space.floats(
            space.max_abs(reach), space.max_abs(reach / self.sizes[part]), space.dot(g, reach)
        )
        if not length:  # fixed by the bounds
            return Slope(0.0, 0.0, 0.0)
        unit = length if len(group) > 1 else space.floats(reach[0])[0]
        noise = 4 * objective.precision * abs(self.f)

        tried: list[Slope] = []
        step = min(max(objective.precision**0.5 / relative_length, 1e-30), _LONGEST_STEP / 100)
        previous, scatter = None, 0.0
        while step <= _LONGEST_STEP and isfinite(claimed):
            near, far = (self._change(direction * t) for t in (step, 2 * step))
            measured = (4 * near - far) / (2 * step)
            if abs(measured - claimed) + noise / step < rtol * abs(claimed):
                return Slope(claimed / unit, measured / unit, 0.0)
            if not isfinite(measured):
                break
            if previous is not None and near != 0:  # else f is too coarse to show this step
                gap = abs(measured - previous)
                scatter = max(scatter, gap * step)  # noise that shorter steps showed is still there
                uncertainty = _SAFETY * gap + (noise + 2 * scatter) / step
                tried.append(Slope(claimed / unit, measured / unit, uncertainty / abs(unit)))
                if len(tried) > 3 and all(
                    a.uncertainty * 3 < b.uncertainty for a, b in pairwise(tried[-4:])
                ):
                    break  # curvature has taken over from noise, so longer steps are worse still
            previous, step = measured, step * 10**0.5
        flat = Slope(claimed / unit, 0.0, inf if previous is None else noise / step / abs(unit))
        return min(tried, key=lambda slope: slope.uncertainty, default=flat)

    def _change(self, move: Array) -> float:
        point = project(self.objective.space, self.x + move, *self.limits)
        return self.objective.value(point) - self.f


def _verdict(
    groups: list[range], slopes: list[Slope], rtol: float, form: Form | None
) -> GradientCheck:
    group, worst = max(zip(groups, slopes, strict=True), key=lambda pair: pair[1].error)
    wrong = [group for group, slope in zip(groups, slopes, strict=True) if slope.error > rtol]
    if not wrong:
        message = "The gradient agrees with finite differences of `fun`, as far as those can tell."
        return GradientCheck(True, message, worst.error, [])
    singly = groups[-1].stop == len(groups)
    where = f"x[{group[0]}]" if len(group) == 1 else f"a move of x[{group[0]}:{group.stop}]"
    if form is not None:
        first, last = form.name(group[0]), form.name(group[-1])
        where = first if len(group) == 1 else f"a move of {first} to {last}"
    message = (
        f"The gradient is wrong for {len(wrong)} of {len(groups)} "
        f"{'variables' if singly else 'groups of variables'}. For {where}, `jac` gives a slope "
        f"of {worst.claimed:.7g}, but the values of `fun` show {worst.measured:.7g}."
    )
    return GradientCheck(False, message, worst.error, [g[0] for g in wrong] if singly else wrong)
