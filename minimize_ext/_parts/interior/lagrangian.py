"""The Hessian of the Lagrangian: the terms that the user gives, and the others by some means.

Those of a small problem come from secants. Those of a large one come from coloured differences of
the gradient, or if they prove dense, from one difference for each product.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from ..arrays import Array, NumPySpace
from ..box import Box, limits_of, project, step_inside
from ..constraints import Sample
from ..hessians.curvature import SMALL, Curvature, Dense
from ..matrices import HostMatrix, Jacobian, entries, fetched, sparse
from ..measure.sparse_hessian import Gradient, SparseHessian
from ..problem import Problem
from ..secants.hessian_updates import damped_bfgs, rank_one
from ..state import Stateful, stored
from .units import Units


class Slopes(NamedTuple):
    gradient: np.ndarray
    jacobian: Jacobian


class Terms(NamedTuple):
    matrices: list[HostMatrix]
    product: Callable[[np.ndarray], np.ndarray] | None = None
    """With whatever the matrices leave out."""


class LagrangianHessian(Stateful):
    secants: np.ndarray | None = stored("secant_model", on_host=True)
    """The quasi-Newton model of the missing terms. None until a step has shown some curvature."""

    def __init__(self, problem: Problem, units: Units) -> None:
        assert problem.hessian is not None
        assert problem.constraints is not None
        self.space, self.objective, self.units = problem.space, problem.objective, units
        self.hessian, self.constraints = problem.hessian, problem.constraints
        space = self.space
        asked = (self.hessian.chosen and not self.hessian.exact) or self.constraints.hess_scheme
        self._by_secants = space.n <= SMALL and not asked
        box = None if problem.box is None else Box(*map(space.to_host, problem.box))
        self.differences = SparseHessian(NumPySpace(space.to_host(space.zeros(space.n))), box)
        self.objective.measurements["Hessian's pattern"] = self.differences

    @cached_property
    def lacking(self) -> np.ndarray:
        return self.constraints.lack_hessian()

    @cached_property
    def _is_whole(self) -> bool:
        return self.hessian.exact and not self.lacking.any()

    @cached_property
    def _is_coarse(self) -> bool:
        """Whether the gradient of the missing terms is itself differenced."""
        return self.constraints.differenced or self.objective.differenced

    @property
    def _precision(self) -> float:
        """That of this gradient, as far as the steps of its differences go."""
        precision = max(self.objective.precision, self.constraints.precision)
        return precision**0.5 if self._is_coarse else precision

    @property
    def is_modelled(self) -> bool:
        """Whether some terms come from secants. Products of differenced slopes cost too much."""
        unsuited = self._by_secants or (self.differences.dense and self._is_coarse)
        return unsuited and not self._is_whole

    def terms(self, at: Sample, g: Array, slopes: Slopes, y: np.ndarray, true: bool) -> Terms:
        """`g` is the gradient in the problem's space. The `true` ones are never secants."""
        given = [self.hessian.at(at.x, g)] if self.hessian.exact else []
        terms = [*map(self._as_term, given + self.constraints.hessians(at.point, y))]
        matrices = [term for term in terms if not isinstance(term, Curvature)]
        operators = [term for term in terms if isinstance(term, Curvature)]
        if not self.is_modelled and (operators or not self._is_whole):
            rest = self._differenced(at, slopes, y, operators)
            if not self.is_modelled:  # as it may be by now
                return Terms(matrices + rest.matrices, rest.product)
        matrices += [self._as_term(operator.as_matrix()) for operator in operators]
        if true and self.is_modelled:
            return Terms(matrices, self._products(at, self._gradient(at, y, [])))
        if self.secants is not None:
            matrices.append(self.secants)
        elif not self.hessian.exact:
            matrices.append(self._guess())
        return Terms(matrices)

    def _as_term(self, term: HostMatrix | Curvature) -> HostMatrix | Curvature:
        """A large operator stays as it is."""
        if isinstance(term, Curvature):
            if issparse(matrix := fetched(term.matrix)):
                term = sparse(matrix)
            elif isinstance(term, Dense) or self.space.n <= SMALL:
                term = self.space.to_host(term.as_matrix().matrix)
            else:
                return term
        term = term if term.dtype == float else term.astype(float)
        if not np.isfinite((values := entries(term)).sum()):  # as at a fixed variable's pole
            values[~np.isfinite(values)] = 0.0
        return term

    def _differenced(
        self, at: Sample, slopes: Slopes, y: np.ndarray, operators: list[Curvature]
    ) -> Terms:
        differences, objective = self.differences, self.objective
        gradient = self._gradient(at, y, operators)
        weights, own = y * self.lacking, slopes.gradient * (not self.hessian.exact)
        jacobian, precision = slopes.jacobian, self._precision
        g = own + jacobian.transposed @ weights
        terms = abs(own) + abs(weights) @ jacobian.magnitudes
        if self._is_coarse:  # the values' rounding, over the inner steps
            sizes = differences.sizes(at.point)
            rows = abs(weights) * (jacobian.magnitudes @ sizes + abs(at.c))
            values = rows @ (jacobian.magnitudes > 0) + abs(at.f) * objective.differenced
            g, terms = gradient(at.point.copy()), (terms + values / sizes) * precision**0.5
        coupled = None
        if not differences.dense and self.lacking.any():
            coupled = jacobian.matrix if self.lacking.all() else jacobian.matrix[self.lacking]
        if (matrix := differences.at(gradient, at.point, g, precision, coupled, terms)) is not None:
            return Terms([matrix])
        return Terms([], self._products(at, gradient))

    def _products(self, at: Sample, gradient: Gradient) -> Gradient:
        return self.differences.products(gradient, at.point, self._precision)

    def _gradient(self, at: Sample, y: np.ndarray, operators: list[Curvature]) -> Gradient:
        """That of the terms without a Hessian, and of the `operators`' quadratics around `at`.

        Where it is differenced, the steps are long and the same at every point. Their error then
        cancels in the Hessian, and rounding costs it only half of its digits.
        """
        space, objective, differences = self.space, self.objective, self.differences
        host, limits, steps = differences.space, limits_of(differences.box), None
        if self._is_coarse:
            room: Any = differences.sizes(at.point) * 2 * self._precision**0.5
            steps = (step_inside(host, at.point, room, *limits) - at.point) / 2

        def gradient(point: np.ndarray) -> np.ndarray:
            objective.reserve(0)
            point = point.astype(at.point.dtype, copy=False)
            moved: Any = point if steps is None else project(host, point + steps, *limits)
            total = self.constraints.lacking_gradient(point, at.c, y, moved)
            if not self.hessian.exact:
                total += self._objective_slopes(point, moved)
            for operator in operators:
                total += space.to_host(operator.product(space.asarray(point - at.point)))
            return total

        return gradient

    def _objective_slopes(self, point: np.ndarray, moved: np.ndarray) -> np.ndarray:
        space, objective = self.space, self.objective
        x = space.asarray(point)
        if not objective.differenced:
            return space.to_host(objective.borrow_gradient(x))
        ahead = space.asarray(moved)
        changes = space.to_host(objective.sweep(x, ahead, ahead != x)) - objective.value(x)
        return changes / np.where(moved != point, moved - point, np.inf)

    def _guess(self) -> np.ndarray:
        self.space.require(6 * self.space.n**2, "A quasi-Newton model", "Give every `jac`.")
        return np.diag(self.units.curvature[: self.space.n])

    def learn(self, s: np.ndarray, before: Slopes, after: Slopes, y: np.ndarray) -> None:
        """Take in a step `s`, after which the multipliers are `y`."""
        if not (self.is_modelled and s.any()):
            return
        weights, model = y * self.lacking, self.secants
        change = after.jacobian.transposed @ weights - before.jacobian.transposed @ weights
        if not self.hessian.exact:
            change += after.gradient - before.gradient
            self.secants = damped_bfgs(
                self._guess() if model is None else model, s, change, model is None
            )
        elif model is not None or change.any():  # what is missing may well be indefinite
            model = np.zeros_like(self._guess()) if model is None else model
            self.secants = rank_one(model, s, change, self.units.w[: len(s)])

    def forget(self) -> None:
        self.secants = None
