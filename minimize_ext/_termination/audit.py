"""Checks of the user's derivatives and patterns against the values, near a constrained run's x.

Each ends the run if it finds a fault.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import numpy as np

from .._parts.arrays import NumPySpace
from .._parts.matrices import HostMatrix
from .._parts.measure.pattern_check import incomplete_row
from .._parts.measure.singularities import PART, is_proportional
from .._parts.patterns import scattered
from .._parts.stop import Cause, Stop
from .._solvers.constrained import Constrained

_WRONG_JACOBIAN = (
    "{}'s `jac` disagrees with its `fun`: the slope is not the one that the values show. "
    "Check it with `minimize_ext.check_gradient`, or leave it out."
)
_INCOMPLETE_PATTERN = (
    "{}'s `finite_diff_jac_sparsity` misses an entry: row {} depends on a variable that is not "
    "marked in it. Mark every entry that can be other than zero, or leave the pattern out."
)
# A row is suspected if its slopes leave this share of its change unexplained: where they are the
# user's, and where they are differences by a pattern.
_WRONG, _UNEXPLAINED = 0.1, 1e-4
# A difference of two values may be off by this many times the error of one.
_ERRORS = 4

Values = Callable[[np.ndarray], np.ndarray]


def audit_gradient(solver: Constrained, gradient: np.ndarray) -> None:
    objective, space = solver.objective, solver.space

    def value_at(point: np.ndarray) -> np.ndarray:
        return np.array([solver.evaluate(point).f])

    def slopes_at(point: np.ndarray, _: np.ndarray) -> np.ndarray:
        return space.to_host(objective.borrow_gradient(space.asarray(point)))[None]

    if not objective.differenced:
        f, noise = np.array([solver.f]), objective.noise(solver.f)
        if _disagreeing(solver, value_at, slopes_at, f, gradient[None], noise).any():
            raise Stop(Cause.BAD_GRADIENT)


def audit_jacobians(solver: Constrained, rows: np.ndarray, jacobian: HostMatrix = None) -> None:
    """Every pattern, and the given Jacobians in these `rows`."""
    constraints = solver.constraints
    assert constraints is not None
    audit_patterns(solver, jacobian)
    if not (solver.spec.gradient and len(rows) and (given := constraints.given_jacobians())):
        return
    jacobian = constraints.matrix(solver.point, solver.c) if jacobian is None else jacobian
    noise = np.full(len(solver.c), inf)
    noise[rows] = solver.rounding[rows]
    wrong = _disagreeing(solver, constraints.values, constraints.matrix, solver.c, jacobian, noise)
    for name, own in given.items():
        if wrong[own].any():
            raise Stop(Cause.BAD_GRADIENT, _WRONG_JACOBIAN.format(name))


def audit_patterns(solver: Constrained, jacobian: HostMatrix = None) -> None:
    constraints, point = solver.constraints, solver.point
    assert constraints is not None
    if not (solver.spec.gradient and (patterns := constraints.patterns())):
        return

    def change(values_at: Values, rows: slice, moved: Any) -> Any:
        return values_at(solver.inside(moved)) - solver.c[rows]

    jacobian = constraints.matrix(point, solver.c) if jacobian is None else jacobian
    near = _nearby(solver, 1.0)
    predicted = jacobian.dot(near - point)
    allowed = _UNEXPLAINED * abs(jacobian).dot(abs(near - point)) + _ERRORS * solver.rounding
    for name, (rows, pattern, values_at) in patterns.items():
        change_at = partial(change, values_at, rows)
        errors = change_at(near) - predicted[rows]
        row = incomplete_row(
            NumPySpace(point), pattern, change_at, point, near, errors, allowed[rows]
        )
        if row is not None:
            raise Stop(Cause.BAD_GRADIENT, _INCOMPLETE_PATTERN.format(name, row))


def _nearby(solver: Constrained, side: float) -> np.ndarray:
    """A point a short way from x. A positive `side` is away from the nearer bounds."""
    point, sizes = solver.point, solver.sizes() * solver.precision ** (1 / 3)
    offset = side * abs(solver.space.to_host(scattered(solver.space))) * sizes
    upwards = solver.high - point > point - solver.low
    return solver.inside(point + np.where(upwards, offset, -offset))


def _disagreeing(
    solver: Constrained,
    values_at: Values,
    slopes_at: Callable[[np.ndarray, np.ndarray], HostMatrix],
    values: np.ndarray,
    slopes: HostMatrix,
    noise: np.ndarray | float,
) -> np.ndarray:
    """Which of the `values` at x change over a short move in a way that the `slopes` deny."""
    point = solver.point
    there = values_at(near := _nearby(solver, 1.0))
    if not np.isfinite(there).any():  # outside the domain, or a row with `keep_feasible`
        there = values_at(near := _nearby(solver, -1.0))
    start = slopes.dot(near - point)
    allowed = _WRONG * abs(start) + _ERRORS * noise
    if not (wrong := np.isfinite(there) & (abs(there - values - start) > allowed)).any():
        return wrong
    end = slopes_at(near, there).dot(near - point)
    error = there - values - (start + end) / 2
    part = values_at(solver.inside(point + PART * (near - point))) - values
    return (abs(error) > allowed + abs(end - start)) & is_proportional(part, start, end, error)
