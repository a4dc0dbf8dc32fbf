"""The termination of an interior-point run, whose steps lower no one merit function."""

from math import inf

import numpy as np

from .._parts.constraints import ConstrainedReport
from .._parts.report import PAIRS_UP_TO, Report
from .._parts.stop import Cause, Stop, converged
from .._solvers.interior_point import InteriorPoint
from .accuracy import CLEAR, SLACK
from .constrained import STRAYED, ConstrainedTermination
from .termination import STATIONARY

# SciPy's default `barrier_tol`.
_USUAL_BARRIER_TOL = 1e-8
# So many steps in a row that gain nothing above the noise are a stall.
_MOST_IDLE_STEPS = 3


class InteriorTermination(ConstrainedTermination):
    """A large problem is verified by Newton's model, at the cost of one sparse factorisation."""

    solver: InteriorPoint

    def watch(self, report: Report) -> bool:
        solver, monitor = self.solver, self.monitor
        if report.f == inf and not report.stalled:
            return report.moved
        f, feasible = solver.f, solver.is_feasible(solver.violation)
        if report.moved:
            self.setbacks = 0 if report.gain else self.setbacks + 1
            limit = solver.options.barrier_tol or _USUAL_BARRIER_TOL
            met = report.full and feasible and (solver.mu <= limit or not solver.barrier.count)
            self.step_sizes, self.step_options = [solver.stride if met else inf], ["xtol"]
        monitor.rebase(f + abs(self.first_f - f), inf)
        left = report.left if solver.strictness.dot(solver.violation) <= len(solver.c) else inf
        stalled = report.stalled or self.setbacks > _MOST_IDLE_STEPS
        watched = Report(report.moved, stalled, report.x, f, None, report.gain, left)
        monitor.watch(watched, solver.x, f, solver.noise(solver.iterate.y))
        if isinstance(report, ConstrainedReport) and report.secant and self._kept:
            self.pairs = [*self.pairs[1 - self._kept :], (0.0, 0.0, *report.secant, report.curvature)]
        return report.moved

    def verify(self, may_move: bool) -> bool:
        solver, monitor = self.solver, self.monitor
        if self.is_met or not may_move or solver.n <= 100 or solver.hessian.is_modelled:
            return super().verify(may_move)
        feasible, stuck = solver.is_feasible(solver.violation), monitor.stalled or monitor.unbounded
        accuracy = monitor.accuracy(solver.f, solver.noise(solver.iterate.y))
        left = solver.remaining() if feasible else inf
        done = left <= accuracy.tolerance(CLEAR if stuck else SLACK)
        if done or stuck:
            self._audit_jacobians(np.arange(len(solver.c)), solver.derivatives)
        if done:
            return self._conclude(converged(STATIONARY), accuracy)
        if stuck and not solver.is_feasible(solver.best_violation):
            raise Stop(Cause.INFEASIBLE)
        if stuck:
            raise Stop(Cause.STALLED, None if feasible else STRAYED)
        self._resume(solver.f, accuracy)
        return False
