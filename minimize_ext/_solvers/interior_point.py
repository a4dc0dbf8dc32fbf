"""A primal-dual interior-point method with a filter line search: Algorithm A of the paper.

It departs from Wächter and Biegler (2006) in these ways:

- The problem is scaled by `Units` that follow the run, both up and down.
- The restoration phase is Levenberg and Marquardt's method on the violations, within the barrier.
- A barrier problem also counts as solved once Newton's step for it gains next to nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf, sqrt
from typing import Any, NamedTuple

import numpy as np

from .._parts.arrays import Array, NumPySpace, Space
from .._parts.patterns import scattered
from .._parts.constraints import (
    ConstrainedLead,
    ConstrainedReport,
    Constraints,
    Derivatives,
    Sample,
)
from .._parts.interior.barrier import Barrier, Iterate, Units, longest_step
from .._parts.interior.factorisations import SparseFactors
from .._parts.interior.filter import Entry, Search, first_filter, is_outside, margin_of
from .._parts.interior.lagrangian import LagrangianHessian, X
from .._parts.interior.newton_system import NewtonSystem
from .._parts.matrices import HostMatrix, dense, packed, unpacked
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, STALLED, Lead, Report
from .._parts.state import stored
from .constrained import EMPTY, Constrained
from .solver import Options, Pace

_FIRST_MU, _PUSH = X("MU0", 0.1), X("PUSH", 1e-2)
_KAPPA_EPSILON, _KAPPA_MU, _FASTEST = X("KE", 10.0), 0.2, X("FAST", 1e-3)
_TAU = 0.99
_MOST_CORRECTIONS, _KAPPA_SOC = 4, 0.99
_LARGE_MULTIPLIER, _WILD_MULTIPLIER = 100.0, 1e3
_DRIFT = X("DRIFT", 10.0)
_LONGEST_LEAP = X("LEAP", 10.0)
_RESTORED = X("REST", 0.5)
_LEAST_GAIN = 1e-6
_SMALL = 100
DBG = X("DBG", 0)


@dataclass(slots=True, kw_only=True)
class InteriorOptions(Options):
    gtol: float | None = None
    barrier_tol: float | None = None
    initial_tr_radius: float | None = None
    initial_barrier_parameter: float | None = None
    initial_barrier_tolerance: float | None = None

    @property
    def tightness(self) -> float:
        """A barrier problem is solved once its error is this many times mu."""
        if self.initial_barrier_tolerance is None:
            return _KAPPA_EPSILON
        return self.initial_barrier_tolerance / (self.initial_barrier_parameter or _FIRST_MU)


class Found(NamedTuple):
    """Where a line search ended."""

    sample: Sample
    derivatives: Derivatives
    iterate: Iterate
    """With the multipliers of the point before."""
    alpha: float
    dw: np.ndarray
    dy: np.ndarray
    """The step, of which a share `alpha` was taken. It may have been corrected."""
    lowers_phi: bool


class InteriorPoint(Constrained):
    pace = Pace(slack=X("SLACK", 1e-3), checkup=300)
    constraints: Constraints

    gradient: np.ndarray = stored("host_gradient", EMPTY, on_host=True)
    jacobian_arrays: list[np.ndarray] = stored("jacobian", (), on_host=True)
    iterate_arrays: list[np.ndarray] = stored("iterate", (), on_host=True)
    hessian: LagrangianHessian = stored("lagrangian_hessian")
    mu: float = stored("mu", 0.0)
    entries: list[Entry] = stored("filter", ())
    shift: float = stored("last_shift", 0.0)
    """The last shift of the Hessian that was not zero."""
    w_units: np.ndarray = stored("units", EMPTY, on_host=True)
    first_units: np.ndarray = stored("first_units", EMPTY, on_host=True)
    f_unit: float = stored("unit_of_f", 0.0)
    least_size: float = stored("least_size", 0.0)
    margin: float = stored("margin", 0.0)
    """If it is not zero, the next step moves this share of the sizes inside the bounds."""
    restoration: list[float] = stored("restoration", ())
    """In that phase: the violation that ends it, its own mu, and its damping."""
    stride: float = stored("step_length", 0.0)
    jams: int = stored("jams", 0)
    negligible: float = stored("negligible", 0.0)
    raises: int = stored("raises", 0)
    steps: int = stored("steps", 0)
    short_steps: int = stored("short_steps", 0)

    def __init__(self, problem: Problem, options: InteriorOptions) -> None:
        super().__init__(problem, options, options.gtol)
        self.options, self.n = options, self.space.n
        self.hessian, self.sparse_factors = LagrangianHessian(problem), SparseFactors()
        self.softness = 1e-10 if self.constraints.differenced else X("SOFT", 1e-14)
        if self.n > _SMALL:
            self.pace = Pace(slack=X("LSLACK", 100.0))

    # The state

    @cached_property
    def barrier(self) -> Barrier:
        sides = (self.low, self.constraints.lower), (self.high, self.constraints.upper)
        return Barrier(*map(np.concatenate, sides))

    @cached_property
    def kept(self) -> np.ndarray:
        return np.flatnonzero(self.constraints.kept_feasible())

    @property
    def iterate(self) -> Iterate:
        return Iterate(*self.iterate_arrays)

    @property
    def units(self) -> Units:
        return Units(self.w_units, self.f_unit, self.first_units)

    @property
    def derivatives(self) -> Derivatives:
        return Derivatives(self.g, self.gradient, self.jacobian)

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        if self.jacobian_arrays:
            self.jacobian = unpacked(self.jacobian_arrays)

    def arrive(self, sample: Sample, derivatives: Derivatives) -> None:
        self.move_to(sample)
        self._verified = None
        self.g, self.gradient, self.jacobian = derivatives
        self.jacobian_arrays, self._magnitudes = packed(self.jacobian), abs(self.jacobian)
        self.set_tolerances(self._magnitudes.dot(self.sizes()) + abs(self.c))

    def jacobian_at(self, point: np.ndarray, c: np.ndarray) -> HostMatrix:
        matrix = self.constraints.matrix(point, c)
        return dense(matrix) if sum(matrix.shape) <= _SMALL else matrix

    def evaluate(self, point: np.ndarray, c: np.ndarray | None = None) -> Sample:
        """f is not evaluated where a constraint with `keep_feasible` fails."""
        if len(self.kept):
            point = self.inside(point)
            c = self.constraints.values(point) if c is None else c
            if (violation := self.violation_of(c))[self.kept].any():
                return Sample(self.x, point, inf, c, violation, inf)
        return super().evaluate(point, c)

    # Scaling and the first iterate (sections 3.6 and 3.8)

    def variable_units(self, point: np.ndarray) -> np.ndarray:
        least = max(self.least_size, min(float(abs(point).max()), 1.0)) or 1.0
        return np.minimum(np.maximum(abs(point), least, dtype=float), np.where(self.free, self.high - self.low, inf))

    def measured_units(self):
        sizes = self.variable_units(self.point)
        rows = abs(self.jacobian).dot(sizes * self.free)
        room = abs(np.minimum(self.c - self.constraints.lower, self.constraints.upper - self.c))
        rows += np.where(room < inf, room, 0.0) if X("ROOM", 1) else self.violation
        rows = np.where(rows > 0, rows, np.where(self.c != 0, abs(self.c), 1.0))
        slope = float(abs(self.gradient * sizes * self.free).max())
        return np.concatenate((sizes, rows)), slope

    def start(self, x0: Array) -> None:
        given = self.space.to_host(x0).astype(float)
        point = self.inside(self.pushed(given, _PUSH))
        self.evaluate_start(self.space.asarray(point))
        if self.violation[self.kept].any():
            raise ValueError("`x0` is infeasible with respect to some inequality constraint with `keep_feasible` set to True.")
        if self.free.any():
            self.arrive(self.here(), self.differentiate_start())
            self.set_out(_PUSH, None)
            self.mu = self.options.initial_barrier_parameter or self.mu

    def pushed(self, point: np.ndarray, share: float) -> np.ndarray:
        """`point`, a `share` of its sizes inside the bounds. A small variable keeps its scale."""
        sizes = self.variable_units(point)
        room = np.minimum(point - self.low, self.high - point)
        sizes = np.where(room > 1e-6 * sizes, np.minimum(sizes, np.maximum(abs(point), room)), sizes)
        margins = np.minimum(share * sizes, (self.high - self.low) * share)
        return np.minimum(np.maximum(point, self.low + margins), self.high - margins)

    def set_out(self, share: float, y: np.ndarray | None) -> None:
        """Begin at the present point, with the slacks a `share` of their sizes inside."""
        barrier, n = self.barrier, self.n
        self.least_size = max(self.least_size, min(float(abs(self.point).max()), 1.0))
        self.w_units, slope = self.measured_units()
        self.first_units = self.w_units
        self.f_unit = max(slope, self.f_unit * (y is not None)) or abs(self.f) or 1.0
        margins = share * np.minimum(self.w_units, barrier.upper - barrier.lower)
        w = barrier.pushed(np.concatenate((self.point, self.c)), margins)
        w[:n] = self.point
        distances = barrier.distances(w, 1e-12 * self.w_units[barrier.index])
        if y is None:
            self.mu = _FIRST_MU * self.f_unit * share / _PUSH
            z = X("Z0", 1) * self.f_unit / np.maximum(self.w_units[barrier.index], distances)
            at = Iterate(w, distances, np.zeros(len(self.c)), z)
            if X("LS", 1):
                at = at._replace(y=self.least_squares_multipliers(at))
        else:
            at = Iterate(w, distances, y, self.mu / distances)
        self.iterate_arrays, self.margin, self.restoration = list(at), 0.0, []
        self.entries = first_filter(self.theta(self.c, at.w))

    def least_squares_multipliers(self, at: Iterate) -> np.ndarray:
        """Those that best balance the gradient (36), or zeros if they are absurdly large."""
        system, n, zeros = self.system([]), self.n, np.zeros(len(at.y))
        if not system.factor(np.zeros(len(at.w)), 1.0, 1e-10):
            return zeros
        y = system.solve(-self.dual_residual(at._replace(y=zeros)), zeros)[1]
        return y if (abs(y) * self.w_units[n:] < _WILD_MULTIPLIER * len(y) * self.f_unit).all() else zeros

    def enter(self) -> Report:
        """Get inside the bounds from a point that the verification has led to."""
        share, y = self.margin, self.iterate.y
        for attempt in (share, share * 1e-3, 0.0):
            sample = self.evaluate(self.pushed(self.point.astype(float), attempt))
            if sample.excess < inf and (derivatives := self.differentiate(sample)):
                self.arrive(sample, derivatives)
                break
        self.set_out(share, y if share < _PUSH else None)
        return BUSY

    # The barrier problem

    def system(self, hessians: list[HostMatrix]) -> NewtonSystem:
        movable = self.barrier.movable
        return NewtonSystem(hessians, self.jacobian, movable, self.units, self.sparse_factors)

    def theta(self, c: np.ndarray, w: np.ndarray) -> float:
        """The violation of c = s, beyond rounding."""
        beyond = np.maximum(abs(c - w[self.n :]) - self.rounding, 0.0)
        return float((beyond / self.w_units[self.n :]).sum())

    def entry(self, sample: Sample, at: Iterate) -> Entry:
        if not sample.excess < inf:
            return Entry(inf, inf)
        phi = sample.f + self.mu * self.barrier.value(at.distances, self.units)
        return Entry(self.theta(sample.c, at.w), phi / self.f_unit)

    def lagrangian_gradient(self, y: np.ndarray) -> np.ndarray:
        """With respect to w, and without the bounds."""
        return np.concatenate((self.gradient + y @ self.jacobian, -y))

    def dual_residual(self, at: Iterate) -> np.ndarray:
        barrier = self.barrier
        residual = self.lagrangian_gradient(at.y) - barrier.summed(barrier.signs * at.z)
        return residual * barrier.movable

    def noise(self, y: np.ndarray) -> float:
        return self.objective.noise(self.f) + float(abs(y) @ self.rounding) + X("FLOOR", 1e-20) * self.f_unit

    def merit(self, f: float, violation: np.ndarray) -> float:
        return f + (float(abs(self.iterate.y) @ violation) if self.iterate_arrays else 0.0)

    def step(self) -> Report:
        if self.margin:
            return self.enter()
        if self.restoration:
            return self.restore_feasibility()
        barrier, at, n, mu = self.barrier, self.iterate, self.n, self.mu
        x, f, c, point, before = self.x, self.f, self.c, self.point, self.derivatives
        hessians = self.hessian.terms(self.here(), before, at.y, self.units)
        system = self.system(hessians)
        shift = system.correct_inertia(barrier.sigma(at), self.shift, self.softness)
        if shift == inf:
            return self.fail(inf)
        pull = mu * barrier.gradient(at.distances, self.units)
        b = -(self.lagrangian_gradient(at.y) + pull)
        dw, dy = system.solve(b, c - at.w[n:])
        slope = float(self.gradient @ dw[:n] + pull @ dw)
        start, noise = self.entry(self.here(), at), self.noise(at.y)
        noise += 8e-16 * abs(start.phi * self.f_unit - f)
        search = Search(self.entries, start, slope / self.f_unit, noise / self.f_unit)
        decrement = abs(system.bend(dw))
        unmet = start.theta > 1e-6 and self.theta(c + self.jacobian @ dw[:n], at.w + dw) > 0.1 * start.theta
        if (found := self.search(search, system, b, dw, dy)) is None:
            return self.fail(decrement)

        sample, after, new, alpha, dw, dy, lowers_phi = found
        z = barrier.dual_step(at, dw, new.distances, mu, self.tau)
        new = new._replace(y=at.y + alpha * dy, z=z)
        s = sample.point - point
        steepness = float(abs(self.dual_residual(at) * self.w_units).max())
        self.arrive(sample, after)
        if unmet and alpha * X("UNMET", 1):
            new = new._replace(y=self.least_squares_multipliers(new))
        self.hessian.learn(s, before, after, new.y, self.units)
        self.iterate_arrays, self.shift = list(new), shift or self.shift
        self.stride, self.steps = sqrt(s @ s), self.steps + 1
        if not lowers_phi:
            self.entries = [*self.entries, list(margin_of(start))]
        errors = self.errors(new)
        full = alpha > 0.5
        ratio = min(errors[0] / steepness, 1.0) if steepness else 0.0
        left = decrement * (ratio * ratio if full and not shift else 1.0) / max(1 - ratio, 1e-3)
        if DBG:
            print(f"{self.steps:3} f {self.f:.10g} th {start.theta:.1e} du {errors[0]/self.f_unit:.1e} mu {mu/self.f_unit:.1e} F {self.f_unit:.1e} sh {shift:.0e} a {alpha:.1e} dec {decrement/self.f_unit:.1e} y {abs(new.y*self.w_units[n:]).max(initial=0)/self.f_unit:.1e} {'f' if lowers_phi else 'h'} |s| {self.stride:.1e} {system.log}")
        self.short_steps = self.short_steps + 1 if alpha < X("SHORT", 1e-2) else 0
        solved = (alpha > X("FULL", 0.9) and not shift and decrement <= (X("DEC", 0.1) + X("DECN", 10) * barrier.count) * mu) or decrement <= noise
        jammed = longest_step(at.distances, barrier.approach(dw), self.tau) < X("JAM", 0.2)
        self.jams = self.jams + 1 if jammed and -slope > X("JF", 1) * barrier.count * mu else 0
        if self.jams >= X("NJ", 2) and self.raises < X("NR", 5):
            self.jams = 0
            self.mu = min(-slope / barrier.count * X("JS", 1), mu * X("JM", 1e3))
            self.raises += 1
            self.entries = first_filter(self.theta(self.c, new.w))
        else:
            self.revise_barrier(errors, solved, hessians)
        if self.short_steps > X("NSHORT", 8) and start.theta > 1e-6:
            self.fail(inf)

        y = after.gradient - before.gradient + new.y @ after.jacobian - new.y @ before.jacobian
        sy = float(s @ y)
        left += self.gap(new)
        if self.options.barrier_tol is not None and barrier.count and mu > self.options.barrier_tol:
            left = inf
        progress = decrement > noise or self.mu < mu or self.entry(sample, new).theta < 0.9 * start.theta
        gain = decrement if progress else 0.0
        return ConstrainedReport(True, False, x, f, None, gain, left, sy, full, f - self.f, (s, y) if sy > 0 else None)

    def gap(self, at: Iterate) -> float:
        """What the barrier and the violations may keep f from its least value by."""
        if not self.gradient.any():
            return 0.0
        beyond = np.maximum(abs(self.c - at.w[self.n :]) - self.rounding, 0.0)
        return float(at.z @ at.distances + abs(at.y) @ beyond)

    @property
    def tau(self) -> float:
        return min(max(_TAU, 1 - self.mu / self.f_unit), 1 - 1e-8)

    def search(
        self, search: Search, system: NewtonSystem, b: np.ndarray, dw: np.ndarray, dy: np.ndarray
    ) -> Found | None:
        """Backtrack along `dw` until the filter accepts a point (A-5)."""
        at, n, barrier = self.iterate, self.n, self.barrier
        alpha = longest_step(at.distances, barrier.approach(dw), self.tau)
        length = float(abs(dw[:n] / self.w_units[:n]).max())
        if not (length < inf and np.isfinite(dy).all()):
            return None
        alpha = min(alpha, _LONGEST_LEAP / (length or 1.0))
        if not self.steps and (radius := self.options.initial_tr_radius) and length:
            alpha = min(alpha, radius / float(np.linalg.norm(dw[:n])))
        first, shortest = alpha, search.shortest() * min(1.0, 1 / (length or 1.0))
        while alpha == first or (alpha > shortest and alpha * length > self.space.eps):
            step, residual, previous = (alpha, dw, dy), self.c - at.w[n:], search.start.theta
            for correction in range(1 + _MOST_CORRECTIONS):
                sample, new = self.trial(step[0] * step[1])
                entry = self.entry(sample, new)
                if search.accepts(alpha, entry) and (derivatives := self.differentiate(sample)):
                    return Found(sample, derivatives, new, *step, search.lowers_phi(alpha, entry))
                # The constraints' curvature can spoil a good step (the Maratos effect).
                worth = entry.theta < _KAPPA_SOC * previous if correction else previous < entry.theta < inf
                if alpha < first or not worth:
                    break
                residual, previous = step[0] * residual + sample.c - new.w[n:], entry.theta
                second = system.solve(b, residual)
                if not abs(second[0][:n] / self.w_units[:n]).max() < 2 * length:
                    break
                step = min(longest_step(at.distances, barrier.approach(second[0]), self.tau), _LONGEST_LEAP / length), *second
            alpha /= 2
            if search.start.theta == 0 and -search.slope * alpha < search.noise:
                break
        return None

    def trial(self, dw: np.ndarray) -> tuple[Sample, Iterate]:
        new, n, barrier = self.barrier.moved(self.iterate, dw), self.n, self.barrier
        point = self.inside(new.w[:n])
        sample = self.here() if np.array_equal(point, self.point) else self.evaluate(point)
        if X("RESET", 1) and sample.excess < inf:
            lower, upper, s = barrier.lower[n:], barrier.upper[n:], new.w[n:]
            inner = barrier.movable[n:] & (np.minimum(sample.c - lower, upper - sample.c) > X("KEEP", 0.5) * np.minimum(s - lower, upper - s) + 1e4 * self.rounding)
            if inner.any():
                w = np.concatenate((new.w[:n], np.where(inner, sample.c, s)))
                new = new._replace(w=w, distances=barrier.distances(w, new.distances))
        return sample, new

    def errors(self, at: Iterate) -> tuple[float, float, float]:
        """The largest of the dual and the primal residuals, in units of f, and their scale (5)."""
        n, units, barrier = self.n, self.w_units, self.barrier
        dual = float(abs(self.dual_residual(at) * units).max())
        beyond = (abs(self.c - at.w[n:]) - self.rounding) / units[n:]
        total = abs(at.y) @ units[n:] + at.z @ units[barrier.index]
        mean = float(total) / max(len(at.y) + len(at.z), 1) / self.f_unit
        return dual, float(beyond.max(initial=0.0)) * self.f_unit, max(mean / _LARGE_MULTIPLIER, 1.0)

    def revise_barrier(self, errors: tuple[float, float, float], solved: bool, hessians: list[HostMatrix]) -> None:
        """Lower mu if its problem is solved (7), and scale anew if the run has moved far."""
        at, mu, (dual, primal, scale) = self.iterate, self.mu, errors
        products = at.z * at.distances
        lowest = max(_FASTEST * mu, 1e-3 * self.noise(at.y) / max(len(products), 1), 1e-200)
        last = self.negligible / max(len(products), 1)
        while self.mu > lowest and len(products):
            off_centre = float(abs(products - self.mu).max(initial=0.0))
            error = max(primal * X("PR", 1), 0.0 if solved else X("PAPER", 30) * max(dual, off_centre) / scale)
            if error > self.options.tightness * self.mu:
                break
            self.mu = max(self.mu * min(X("KMU", 0.2), sqrt(self.mu / self.f_unit)), lowest)
            solved = False
            if mu > 2 * last and self.mu < X("SNAP", 30) * last:
                self.mu = last
                break
        sizes, slope = self.measured_units()
        if slope < self.f_unit:  # at a minimum inside the constraints, only the curvature is left
            curvature = sum(abs(term.diagonal()) for term in hessians) * sizes[: self.n] ** 2
            slope = min(max(slope, float((curvature * self.free).max()), self.mu), self.f_unit)
        ratios = np.append(sizes / self.w_units, slope / self.f_unit)
        drifted = ratios.max() > _DRIFT or ratios.min() < 1 / _DRIFT
        if drifted:
            if slope > self.f_unit * _DRIFT and X("UP", 1):
                self.mu *= slope / self.f_unit
            self.least_size = max(self.least_size, min(float(abs(self.point).max()), 1.0))
            self.w_units, self.f_unit = sizes, slope
        if drifted or self.mu != mu:
            self.entries = first_filter(self.theta(self.c, at.w))

    # The restoration phase (section 3.3)

    def fail(self, decrement: float) -> Report:
        """Go on some other way from a point where the line search has failed."""
        at, count = self.iterate, self.barrier.count
        here = self.entry(self.here(), at)
        if DBG:
            print("fail", here, decrement)
        self.short_steps = 0
        if not self.is_feasible(self.violation):
            self.entries = [*self.entries, list(margin_of(here))]
            self.restoration = [_RESTORED * here.theta, 0.0, 1e-6, 0.0, inf]
            return BUSY
        if len(self.entries) > 1:
            self.entries = self.entries[:1]
            return BUSY
        if max(decrement, self.noise(at.y)) < count * self.mu > 1e-150:
            self.mu *= _KAPPA_MU**2
            return BUSY
        return STALLED

    def restore_feasibility(self) -> Report:
        """A step on half the squared violations, plus a barrier of their own."""
        barrier, at, n = self.barrier, self.iterate, self.n
        (goal, mu, damping, age, mark), units = self.restoration, self.units._replace(f=1.0)
        sizes, count = units.w[n:], max(barrier.count, 1)

        def misfit(sample: Sample, at: Iterate) -> float:
            return 0.5 * float(np.square((sample.c - at.w[n:]) / sizes).sum()) if sample.excess < inf else inf

        here = misfit(self.here(), at)
        if age % X("CRAWL", 10) == 0:
            if here > 0.9 * mark:
                return STALLED
            mark = here
        if not mu:
            mu = 1e-2 * here / count
            at = at._replace(z=mu / at.distances)
        system = NewtonSystem([], self.jacobian, barrier.movable, units, self.sparse_factors)
        columns = sizes**-2 @ (self.jacobian * self.jacobian) * units.w[:n] ** 2
        shape = np.concatenate((np.maximum(columns / (columns.max() or 1.0), X("MARQ", 1e-6)), np.full(len(sizes), X("SMARQ", 1e-3))))
        if not system.factor(barrier.sigma(at), damping * shape, sizes * sizes):
            return STALLED
        residual, pull = self.c - at.w[n:], mu * barrier.gradient(at.distances, units)
        dw, _ = system.solve(-pull, residual)
        slope = float(residual / sizes**2 @ (self.jacobian @ dw[:n] - dw[n:]) + pull @ dw)
        if not -slope + count * mu > _LEAST_GAIN * here:
            return STALLED
        level = here + mu * barrier.value(at.distances, units)
        alpha = first = longest_step(at.distances, barrier.approach(dw), _TAU)
        while True:
            sample, new = self.trial(alpha * dw)
            change = misfit(sample, new) + mu * barrier.value(new.distances, units) - level
            if change <= 0.1 * alpha * slope + 1e-14 * abs(level) and (derivatives := self.differentiate(sample)):
                break
            if (alpha := alpha / 4) < 1e-12 * first:
                return STALLED
        new = new._replace(z=barrier.dual_step(at, dw, new.distances, mu, _TAU))
        self.arrive(sample, derivatives)
        mu = min(mu * (_KAPPA_MU if -slope < count * mu else 1.0), misfit(sample, new) / count)
        damping = max(damping * (0.1 if alpha == first else 4 * first / alpha), 1e-16)
        self.restoration = [goal, mu, damping, age + 1, mark]
        entry = self.entry(sample, new)
        if DBG:
            print(f"  r f {self.f:.8g} th {entry.theta:.2e} a {alpha:.1e} {first:.1e} mu {mu:.1e} damp {damping:.0e}")
        if (entry.theta <= goal and is_outside(self.entries, entry, 0.0)) or self.is_feasible(self.violation):
            z = np.minimum(self.mu / new.distances, _WILD_MULTIPLIER * self.f_unit / units.w[barrier.index])
            new = new._replace(z=z)
            new, self.restoration = new._replace(y=self.least_squares_multipliers(new)), []
            self.hessian.forget()
            if not is_outside(self.entries, entry, 0.0):
                self.entries = self.entries[:1]
        self.iterate_arrays = list(new)
        return ITERATED

    # For the verification

    def escape(self, negligible: float, stalled: bool) -> bool:
        if stalled or self.hessian.is_modelled or self.margin or self.restoration or not self.gradient.size:
            return False
        at, barrier, n = self.iterate, self.barrier, self.n
        system, shift = self._verified or self.newton_at_point()
        if not 1e-6 < shift < inf:
            return False
        d, zeros = scattered(NumPySpace(at.w)) * self.w_units, np.zeros(len(at.y))
        for _ in range(20):
            d = system.solve(d * system.curvature, zeros)[0]
            d /= abs(d / self.w_units).max()
        curvature = system.bend(d) - shift * float(system.curvature @ (d * d))
        if not curvature < -1e-6 * self.f_unit:
            return False
        for t in (0.3, -0.3, 0.03, -0.03, 0.003, -0.003):
            t *= longest_step(at.distances, barrier.approach(d * t), _TAU)
            sample = self.evaluate((at.w + t * d)[:n])
            gain = self.f - sample.f - at.y @ (sample.c - self.c - t * d[n:])
            if sample.excess < inf and gain > max(negligible, -0.1 * curvature * t * t) and (found := self.differentiate(sample)):
                self.arrive(sample, found)
                self.go_on(gain)
                return True
        return False

    _verified = None

    def newton_at_point(self):
        at = self.iterate
        system = self.system(self.hessian.terms(self.here(), self.derivatives, at.y, self.units))
        return system, system.correct_inertia(self.barrier.sigma(at), 3e-9, self.softness)

    def remaining(self) -> tuple[float, float]:
        """The gain that is left by Newton's model at `x`, or inf if that has no minimum."""
        at, barrier = self.iterate, self.barrier
        if self.restoration or self.margin:
            return inf, inf
        system, shift = self._verified = self.newton_at_point()
        if shift == inf:
            return inf, inf
        dw, _ = system.solve(-self.dual_residual(at), np.zeros(len(at.y)))
        return abs(system.bend(dw)) / 2 + self.gap(at), float(abs(dw / self.w_units).max())

    def linearise(self) -> Derivatives | None:
        derivatives: Derivatives | None = self.derivatives
        if self.constraints.differenced:  # they may have been refined
            derivatives = self.derivatives_at(self.here(), self.g)
        return derivatives and derivatives._replace(jacobian=dense(derivatives.jacobian))

    def restart(self, turn):
        self.margin = _PUSH
        self.hessian.forget()

    def follow(self, lead: Lead) -> None:
        assert isinstance(lead, ConstrainedLead)
        assert lead.derivatives is not None
        s, gain, before = lead.sample.point - self.point, self.f - lead.f, self.derivatives
        strayed = lead.restored or not self.is_feasible(self.violation)
        self.arrive(lead.sample, lead.derivatives)
        self.entries, self.restoration = self.entries[:1], []
        if DBG:
            print("follow", gain, strayed, lead.overlooked, abs(s).max())
        if not s.any():
            return
        if strayed or lead.overlooked:
            self.hessian.forget()
        if strayed:
            self.margin = _PUSH
            return
        self.hessian.learn(s, before, lead.derivatives, -lead.multipliers, self.units)
        self.iterate_arrays = list(self.iterate._replace(y=-lead.multipliers))
        self.go_on(gain)

    def go_on(self, gain):
        self.mu = min(max(self.mu, 0.1 * gain / max(self.barrier.count, 1)), 1e-3 * self.f_unit)
        self.margin = max(self.mu / self.f_unit, 1e-14)
