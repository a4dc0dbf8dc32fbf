"""Constraints, from the forms that people give them in."""

from collections.abc import Iterable, Mapping
from math import inf
from typing import Any

import numpy as np
from scipy.optimize import (
    BFGS,
    HessianUpdateStrategy,
    LinearConstraint,
    NonlinearConstraint,
    OptimizeWarning,
)

from .._parts import checks
from .._parts.matrices import HostMatrix, entries
from .._parts.measure.differences import SCHEMES
from .._parts.problem import Problem
from .._run.constraint_blocks import Block, LinearBlock, host_matrix, on_host
from .._run.constraints import StackedConstraints
from .._run.sparsity import check_shape, read_pattern
from .._solvers.solver import Spec
from .form import Form
from .inputs import unpacked
from .warn import warn

_FORMS = (Mapping, LinearConstraint, NonlinearConstraint)
_KEYS = ("type", "fun", "jac", "args")


def make_constraints(
    problem: Problem, spec: Spec, constraints: Iterable[Any], form: Form | None = None
) -> StackedConstraints | None:
    """From dicts, `LinearConstraint`s and `NonlinearConstraint`s; None if there are none."""
    blocks = [
        _make_block(problem, spec, f"Constraint {number}", given)
        for number, given in enumerate(constraints)
    ]
    for block in blocks:
        if form is not None and isinstance(block, Block):
            block.fun, block.jac = form.adapt_constraint(block.fun, block.jac)
            block.hess = form.wrap(block.hess)
    return StackedConstraints(blocks) if blocks else None


def _make_block(problem: Problem, spec: Spec, name: str, given: Any) -> Block | LinearBlock:
    if not isinstance(given, _FORMS):
        raise TypeError(
            f"{name} must be a dict, a `LinearConstraint` or a `NonlinearConstraint`, not "
            f"{type(given).__name__}. For f(x) >= 0, write {{'type': 'ineq', 'fun': f}}."
        )
    if isinstance(given, Mapping):
        return _from_dict(problem, name, given)
    lower, upper = _limits(problem, name, given)
    if not spec.interior:
        _warn_of_surprises(spec, name, given, lower, upper)
    block: Block | LinearBlock
    if isinstance(given, LinearConstraint):
        block = LinearBlock(name, _matrix(problem, name, given.A), lower, upper)
    else:
        # "2-point" is the class's default, so it leaves the choice of differences to us.
        jac = None if isinstance(given.jac, str) and given.jac == "2-point" else given.jac
        step, pattern = given.finite_diff_rel_step, _pattern(spec, given)
        block = _nonlinear(problem, name, given.fun, jac, (), (lower, upper), step, pattern)
        block.hess = _hessian(name, given.hess) if spec.interior else None
    block.keep_feasible = np.ravel(given.keep_feasible).astype(bool)
    return block


def _pattern(spec: Spec, given: NonlinearConstraint) -> Any:
    """That of the Jacobian, if it is of use. As in SciPy, `slsqp` only warns of a mere number."""
    pattern = given.finite_diff_jac_sparsity
    return pattern if spec.interior or (spec.gradient and not np.isscalar(pattern)) else None


def _hessian(name: str, hess: Any) -> Any:
    """An update strategy is the class's default, so it leaves the choice of a model to us."""
    if hess is None or isinstance(hess, HessianUpdateStrategy):
        return None
    if isinstance(hess, str):
        if (scheme := checks.choice("hess", hess, SCHEMES)) != "2-point":
            message = f"{name}'s `hess` is taken by forward differences, not by {scheme!r}."
            warn(message, OptimizeWarning)
        return scheme
    if not callable(hess) or isinstance(hess, type) or hasattr(hess, "matvec"):
        raise TypeError(
            f"{name}'s `hess` must be a function of x and the multipliers, a difference scheme or "
            f"a `HessianUpdateStrategy` instance, not {type(hess).__name__}."
        )
    return hess


def _from_dict(problem: Problem, name: str, given: Mapping[str, Any]) -> Block:
    if "type" not in given:
        raise KeyError(f"{name} has no type defined. Add 'type': 'eq' or 'ineq'.")
    if not isinstance(given["type"], str):
        raise TypeError(f"{name}'s type must be a string, 'eq' or 'ineq'.")
    kind = given["type"].lower()
    if kind not in ("eq", "ineq"):
        raise ValueError(f"Unknown constraint type {given['type']!r}. Use 'eq' or 'ineq'.")
    if "fun" not in given:
        raise ValueError(f"{name} has no function defined. Add 'fun'.")
    if unknown := [key for key in given if key not in _KEYS]:
        warn(
            f"{name} has the unknown keys {unknown}. The known ones are {list(_KEYS)}.",
            OptimizeWarning,
        )
    args = unpacked(given.get("args", ()))
    limits = np.zeros(1), np.array([0.0 if kind == "eq" else inf])
    return _nonlinear(problem, name, given["fun"], given.get("jac"), args, limits)


def _nonlinear(
    problem: Problem,
    name: str,
    fun: Any,
    jac: Any,
    args: tuple[Any, ...],
    limits: tuple[np.ndarray, np.ndarray],
    relative_step: Any = None,
    pattern: Any = None,
) -> Block:
    if not callable(fun):
        raise TypeError(f"{name}'s `fun` must be a function, not {type(fun).__name__}.")
    block = Block(problem, name, fun, jac if callable(jac) else None, args, *limits)
    if not callable(jac):
        if pattern is not None:
            source = f"{name}'s `finite_diff_jac_sparsity`"
            pattern = read_pattern(pattern, source, "value")
            check_shape(source, pattern, (pattern.shape[0], problem.space.n))
        block.use_differences(checks.choice("jac", jac or None, SCHEMES), relative_step, pattern)
    return block


def _limits(problem: Problem, name: str, given: Any) -> tuple[np.ndarray, np.ndarray]:
    lower, upper = (
        on_host(problem.space, side, f"A limit of {name}").astype(float).ravel()
        for side in (given.lb, given.ub)
    )
    lower, upper = np.fmax(lower, -inf), np.fmin(upper, inf)  # NaN is no limit
    if 1 not in (lower.size, upper.size) and lower.size != upper.size:
        raise ValueError(f"{name} has {lower.size} lower limits, but {upper.size} upper limits.")
    if not ((lower <= upper) & (lower < inf) & (upper > -inf)).all():
        raise ValueError(f"{name} has an upper limit below its lower limit.")
    return lower, upper


def _matrix(problem: Problem, name: str, values: Any) -> HostMatrix:
    matrix = host_matrix(problem.space, values, f"{name}'s `A`")
    matrix = matrix if matrix.ndim == 2 else np.atleast_2d(matrix)
    if matrix.shape[1] != problem.space.n:
        raise ValueError(
            f"{name}'s `A` has shape {matrix.shape}, but x has shape {(problem.space.n,)}."
        )
    if not np.isfinite(entries(matrix)).all():
        raise ValueError(f"{name}'s `A` must be finite.")
    return matrix


def _warn_of_surprises(
    spec: Spec, name: str, given: Any, lower: np.ndarray, upper: np.ndarray
) -> None:
    unused = ["keep_feasible"] if np.any(given.keep_feasible) else []
    if isinstance(given, NonlinearConstraint):
        if given.finite_diff_jac_sparsity is not _pattern(spec, given):
            unused.append("finite_diff_jac_sparsity")
        if given.hess is not None and not isinstance(given.hess, BFGS):
            unused.append("hess")
    if unused:
        warn(
            f"Constraint options {unused} are ignored by {spec.scipy_name}. "
            "Only `bounds` hold at every point that is evaluated.",
            OptimizeWarning,
        )
    equal, limited = lower == upper, (lower > -inf) | (upper < inf)
    if spec.gradient and equal.any() and (limited & ~equal).any():
        warn(
            "Equality and inequality constraints are specified in the same element of the "
            f"constraint list. {name}'s rows will be far apart in `multipliers`, where "
            "equalities come first. Give the two kinds separately.",
            OptimizeWarning,
        )
