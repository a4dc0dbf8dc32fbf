"""An iterate of the interior-point method, and all that can be evaluated at or near it."""

from collections.abc import Mapping
from functools import cached_property
from math import inf
from typing import Any

import numpy as np

from ..._parts.arrays import Space
from ..._parts.constraints import EMPTY, Constraints, Derivatives, Sample
from ..._parts.hessians.curvature import SMALL
from ..._parts.interior.barrier import Barrier, Iterate
from ..._parts.interior.factorisations import SparseFactors
from ..._parts.interior.filter import Entry, first_filter
from ..._parts.interior.krylov import KrylovSystem
from ..._parts.interior.lagrangian import LagrangianHessian, Slopes, Terms
from ..._parts.interior.newton_system import Frame, NewtonSystem
from ..._parts.interior.schedule import Errors, Schedule
from ..._parts.interior.units import Units
from ..._parts.matrices import HostMatrix, Jacobian, from_arrays, in_best_form, to_arrays
from ..._parts.problem import Problem
from ..._parts.state import stored
from ..constrained import Constrained
from ..solver import Options

# In units of f: a mean multiplier that excuses larger residuals (5), and one that is absurd (36).
_LARGE_MULTIPLIER, WILD_MULTIPLIER = 100.0, 1e3
# The regularisation δ, as a share of each row's size, which keeps the system regular where rows are
# dependent. Differences leave such rows apart by their error, and need more. The rows of a fine
# mesh are nearly dependent in earnest, so a large problem takes only a share of either.
_DELTA, _DIFFERENCED_DELTA, _LARGE_SHARE = 1e-14, 1e-10, 1e-4
# A slack takes its constraint's value if that keeps this share of its distance from the limits,
# and so many rounding errors more.
_KEPT_DISTANCE, _CLEAR_OF_ROUNDING = 0.5, 1e4
# Where f and the multipliers vanish, so does their rounding. This share of f's unit stands in.
_LEAST_NOISE = 1e-20


class BarrierProblem(Constrained):
    constraints: Constraints

    gradient: np.ndarray = stored("host_gradient", EMPTY, on_host=True)
    jacobian_arrays: list[np.ndarray] = stored("jacobian", (), on_host=True)
    iterate_arrays: list[np.ndarray] = stored("iterate", (), on_host=True)
    units: Units = stored("units")
    schedule: Schedule = stored("schedule")
    hessian: LagrangianHessian = stored("lagrangian_hessian")
    filter: list[Entry] = stored("filter", ())

    def __init__(
        self, problem: Problem, options: Options, allowed: float | None, tightness: float
    ) -> None:
        super().__init__(problem, options, allowed)
        self.n, self.units = self.space.n, Units(self.low, self.high)
        self.schedule, self.hessian = Schedule(tightness), LagrangianHessian(problem, self.units)
        self.delta = _DIFFERENCED_DELTA if self.constraints.differenced else _DELTA
        self.delta *= 1.0 if self.n <= SMALL else _LARGE_SHARE
        self._factors, self._bare_factors = SparseFactors(), SparseFactors()

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        if self.jacobian_arrays:
            self.jacobian = Jacobian(from_arrays(self.jacobian_arrays))

    @cached_property
    def barrier(self) -> Barrier:
        constraints = self.constraints
        return Barrier(
            np.append(self.low, constraints.lower), np.append(self.high, constraints.upper)
        )

    @cached_property
    def kept(self) -> np.ndarray:
        """The rows with `keep_feasible`."""
        return np.flatnonzero(self.constraints.kept_feasible())

    @property
    def iterate(self) -> Iterate:
        return Iterate(*self.iterate_arrays)

    @property
    def slopes(self) -> Slopes:
        return Slopes(self.gradient, self.jacobian)

    @property
    def mu(self) -> float:
        return self.schedule.mu

    @property
    def tau(self) -> float:
        return self.schedule.tau(self.units.f)

    # Points

    def evaluate(self, point: np.ndarray, c: np.ndarray | None = None) -> Sample:
        """f is not evaluated where a constraint with `keep_feasible` fails."""
        if len(self.kept):
            point = self.inside(point)
            c = self.constraints.values(point) if c is None else c
            if (violation := self.violation_of(c))[self.kept].any():
                return Sample(self.x, point, inf, c, violation, inf)
        return super().evaluate(point, c)

    def jacobian_at(self, point: np.ndarray, c: np.ndarray) -> HostMatrix:
        return in_best_form(self.constraints.matrix(point, c))

    def trial(self, dw: np.ndarray) -> tuple[Sample, Iterate]:
        """The point after a step, with the multipliers of the one before."""
        n, barrier = self.n, self.barrier
        new = barrier.moved(self.iterate, dw)
        point = self.inside(new.w[:n])
        sample = self.here() if np.array_equal(point, self.point) else self.evaluate(point)
        if not (sample.excess < inf and barrier.movable[n:].any()):
            return sample, new
        lower, upper, c, s = barrier.lower[n:], barrier.upper[n:], sample.c, new.w[n:]
        needed = _KEPT_DISTANCE * np.minimum(s - lower, upper - s)
        inner = np.minimum(c - lower, upper - c) > needed + _CLEAR_OF_ROUNDING * self.rounding
        w = np.concatenate((new.w[:n], np.where(inner, c, s)))
        return sample, new._replace(w=w, distances=barrier.distances(w, new.distances))

    def arrive(self, sample: Sample, derivatives: Derivatives) -> None:
        """Move x. The iterate is the caller's to bring into line."""
        self.move_to(sample)
        self.g, self.gradient, matrix = derivatives
        self.jacobian, self.jacobian_arrays = Jacobian(matrix), to_arrays(matrix)
        self.set_tolerances(self.jacobian.magnitudes @ self.sizes() + abs(self.c))
        self.gradient_norm = inf

    def settle(self, at: Iterate) -> None:
        """Take `at` for the iterate, which belongs to the present x."""
        self.iterate_arrays = list(at)
        if self.tolerances.gtol is not None:
            errors = abs(self.dual_residual(at)), self.violation, at.z * at.distances
            self.gradient_norm = float(np.concatenate(errors).max())

    def measured_units(self) -> tuple[np.ndarray, float]:
        """Those of w and of f, as the slopes at x suggest them."""
        sizes, constraints = self.units.sizes_at(self.point), self.constraints
        moves = sizes * self.free
        room = abs(np.minimum(self.c - constraints.lower, constraints.upper - self.c))
        rows = self.jacobian.magnitudes @ moves + np.where(room < inf, room, 0.0)
        if not rows.all():
            rows = np.where(rows > 0, rows, np.where(self.c != 0, abs(self.c), 1.0))
        return np.concatenate((sizes, rows)), float(abs(self.gradient * moves).max())

    # The filter's two measures

    def _misfit(self, c: np.ndarray, w: np.ndarray) -> np.ndarray:
        """The violations of c = s, beyond rounding."""
        return np.maximum(abs(c - w[self.n :]) - self.rounding, 0.0)

    def theta(self, c: np.ndarray, w: np.ndarray) -> float:
        return float((self._misfit(c, w) / self.units.w[self.n :]).sum())

    def entry(self, sample: Sample, at: Iterate) -> Entry:
        if not sample.excess < inf:
            return Entry(inf, inf)
        phi = sample.f + self.mu * self.barrier.value(at.distances, self.units.first)
        return Entry(self.theta(sample.c, at.w), phi / self.units.f)

    def reset_filter(self) -> None:
        self.filter = first_filter(self.theta(self.c, self.iterate.w))

    def noise(self) -> float:
        """That of the Lagrangian."""
        own = self.objective.noise(self.f) + _LEAST_NOISE * self.units.f
        return own + float(abs(self.iterate.y) @ self.rounding)

    def merit(self, f: float, violation: np.ndarray) -> float:
        return f + (float(abs(self.iterate.y) @ violation) if self.iterate_arrays else 0.0)

    # The conditions for a solution

    def lagrangian_gradient(self, y: np.ndarray) -> np.ndarray:
        """With respect to w, and without the bounds."""
        return np.concatenate((self.gradient + self.jacobian.transposed @ y, -y))

    def dual_residual(self, at: Iterate) -> np.ndarray:
        barrier = self.barrier
        residual = self.lagrangian_gradient(at.y) - barrier.summed(barrier.signs * at.z)
        return residual * barrier.movable

    def errors(self) -> Errors:
        at, n, units = self.iterate, self.n, self.units
        dual = float(abs(self.dual_residual(at) * units.w).max())
        primal = float((self._misfit(self.c, at.w) / units.w[n:]).max(initial=0.0)) * units.f
        total = abs(at.y) @ units.w[n:] + at.z @ units.w[self.barrier.index]
        mean = float(total) / max(len(at.y) + len(at.z), 1) / units.f
        return Errors(dual, primal, at.z * at.distances, max(mean / _LARGE_MULTIPLIER, 1.0))

    def gap(self) -> float:
        """What the barrier and the violations may keep f from its least value by."""
        at = self.iterate
        return float(at.z @ at.distances + abs(at.y) @ self._misfit(self.c, at.w))

    # Newton's systems

    def bare_system(self, curvature: np.ndarray) -> NewtonSystem:
        """One with no Hessian."""
        frame = Frame(self.jacobian, self.barrier.movable, curvature, self._bare_factors)
        return NewtonSystem([], frame)

    def newton_system(
        self, last_shift: float, true: bool = False
    ) -> tuple[NewtonSystem | None, Terms]:
        """That of the iterate, with the right inertia if any shift of the Hessian gives that."""
        at, barrier = self.iterate, self.barrier
        terms = self.hessian.terms(self.here(), self.g, self.slopes, at.y, true)
        frame = Frame(self.jacobian, barrier.movable, self.units.curvature, self._factors)
        parts = terms.matrices, frame
        system = KrylovSystem(*parts, terms.product) if terms.product else NewtonSystem(*parts)
        corrected = system.correct_inertia(barrier.sigma(at), self.delta, last_shift)
        return system if corrected else None, terms

    def with_fitted_multipliers(self, at: Iterate) -> Iterate:
        """With the y that best balances the gradient (36), or zeros if that is absurdly large."""
        system, zeros = self.bare_system(self.units.curvature), np.zeros(len(at.y))
        if not system.factor(np.zeros(len(at.w)), _DIFFERENCED_DELTA, 1.0):
            return at._replace(y=zeros)
        y = system.solve(-self.dual_residual(at._replace(y=zeros)), zeros)[1]
        sane = abs(y) * self.units.w[self.n :] < WILD_MULTIPLIER * len(y) * self.units.f
        return at._replace(y=y if sane.all() else zeros)

    def with_modest_multipliers(self, at: Iterate) -> Iterate:
        """Rows that are nearly dependent get large multipliers that cancel, and keep them."""
        sizes, large = self.units.w, _LARGE_MULTIPLIER * len(at.y) * self.units.f
        if not (largest := abs(at.y * sizes[self.n :]).max(initial=0.0)) > large:
            return at
        fitted = self.with_fitted_multipliers(at)
        old, new = (np.linalg.norm(self.dual_residual(each) * sizes) for each in (at, fitted))
        smaller = abs(fitted.y * sizes[self.n :]).max() < 0.1 * largest
        return fitted if smaller and new <= 2 * old else at
