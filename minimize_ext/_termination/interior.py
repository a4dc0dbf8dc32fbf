"""The termination of an interior-point run, whose steps lower no one merit function."""

from dataclasses import replace
from .._parts.state import stored
from math import inf

import numpy as np

from .._parts.constraints import ConstrainedReport
from .._parts.report import PAIRS_UP_TO, Report
from .._parts.stop import Cause, Stop, converged
from .._solvers.interior_point import InteriorPoint
from .accuracy import CLEAR, SLACK, Accuracy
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
        solver.negligible = monitor.accuracy(f, 0.0).tolerance(solver.pace.slack / 10)
        left = report.left if solver.strictness.dot(solver.violation) <= len(solver.c) else inf
        stalled = report.stalled or self.setbacks > _MOST_IDLE_STEPS
        watched = Report(report.moved, stalled, report.x, f, None, report.gain, left)
        monitor.watch(watched, solver.x, f, solver.noise(solver.iterate.y))
        if isinstance(report, ConstrainedReport) and report.secant and self._kept:
            self.pairs = [*self.pairs[1 - self._kept :], (0.0, 0.0, *report.secant, report.curvature)]
        return report.moved

    leads: int = stored("leads", 0)
    least_excess: float = stored("least_excess", inf)

    def _accuracy(self) -> Accuracy:
        solver, accuracy = self.solver, super()._accuracy()
        least = solver.noise(y := solver.iterate.y)
        if self.leads > 2:
            least += min(solver.lenience * float(abs(y) @ (1 / solver.strictness)), 1e-7 * solver.f_unit)
        return replace(accuracy, least=max(accuracy.least, least))

    def verify(self, may_move: bool) -> bool:
        solver, monitor = self.solver, self.monitor
        if self.is_met or not may_move or solver.hessian.is_modelled:
            self.leads += 1
            return super().verify(may_move)
        small = solver.n <= 100
        feasible, stuck = solver.is_feasible(solver.violation), monitor.stalled or monitor.unbounded
        accuracy = self._accuracy()
        left, stride = solver.remaining() if feasible else (inf, inf)
        if not stuck:
            left = max(left, monitor.left)
        done = accuracy.is_negligible(left, stride, CLEAR if stuck and not small else SLACK)
        if small and not done and (stuck or monitor.steps >= monitor.checkup_at):
            self.leads += 1
            return super().verify(may_move)
        if done or stuck:
            self._audit_jacobians(np.arange(len(solver.c)), solver.derivatives)
        if done:
            return self._conclude(converged(STATIONARY), accuracy)
        if stuck:
            excess = float(solver.strictness @ solver.best_violation)
            if feasible or not excess < self.least_excess / 2:
                if not solver.is_feasible(solver.best_violation):
                    raise Stop(Cause.INFEASIBLE)
                raise Stop(Cause.STALLED, None if feasible else STRAYED)
            self.least_excess = excess
            solver.restart(0)
        self._resume(solver.f, accuracy)
        return False
