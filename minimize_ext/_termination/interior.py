"""The termination of an interior-point run, whose steps lower no one merit function."""

from dataclasses import replace
from math import inf

import numpy as np

from .._parts.constraints import ConstrainedReport
from .._parts.hessians.curvature import SMALL
from .._parts.report import Report
from .._parts.state import stored
from .._parts.stop import Cause, Stop, converged
from .._solvers.interior.iteration import InteriorPoint
from .accuracy import CLEAR, SLACK, SURE, Accuracy
from .audit import audit_gradient, audit_jacobians
from .constrained import STRAYED, ConstrainedTermination
from .termination import STATIONARY

# SciPy's default `barrier_tol`.
_USUAL_BARRIER_TOL = 1e-8
# So many steps in a row that gain nothing above the noise are a stall.
_MOST_IDLE_STEPS = 3
# After so many verifications, the leads may be gaining only from the constraints' tolerances. What
# those are worth is then negligible, up to this share of the unit of f.
_MOST_STRICT, _WORTH_OF_TOLERANCES = 2, 1e-7


class InteriorTermination(ConstrainedTermination):
    """With a true Hessian, the verification is Newton's model, at the cost of one factorisation.

    The usual one, whose matrices are dense, is for secant models and for a small problem in doubt.
    """

    solver: InteriorPoint

    verifications: int = stored("verifications", 0)
    least_excess: float = stored("least_excess", inf)
    """The least violation that had been seen at the last fresh start."""
    nudged: bool = stored("nudged", False)

    def watch(self, report: Report) -> bool:
        solver, monitor = self.solver, self.monitor
        if report.f == inf and not report.stalled:
            return report.moved
        f = solver.f
        if report.moved:
            self.setbacks = 0 if report.gain else self.setbacks + 1
        if report.moved and self.tolerances.steps:
            limit = solver.options.barrier_tol or _USUAL_BARRIER_TOL
            met = report.full and (solver.mu <= limit or not solver.barrier.count)
            met = met and solver.is_feasible(solver.violation)
            self.step_sizes, self.step_options = [solver.step_length if met else inf], ["xtol"]
        self._rebase(f, inf)
        solver.schedule.negligible = monitor.accuracy(f, 0.0).tolerance(solver.pace.slack / 10)
        left = report.left if solver.strictness.dot(solver.violation) <= len(solver.c) else inf
        stalled = report.stalled or self.setbacks > _MOST_IDLE_STEPS
        watched = Report(report.moved, stalled, report.x, f, None, report.gain, left)
        monitor.watch(watched, solver.x, f, solver.noise())
        if isinstance(report, ConstrainedReport) and report.secant:
            self._keep(report.secant, report.curvature)
        return report.moved

    def _accuracy(self) -> Accuracy:
        solver, accuracy = self.solver, super()._accuracy()
        if self.verifications <= _MOST_STRICT:
            return accuracy
        worth = solver.merit(0.0, solver.lenience / solver.strictness)
        least = min(worth, _WORTH_OF_TOLERANCES * solver.units.f)
        return replace(accuracy, least=max(accuracy.least, least))

    def verify(self, may_move: bool) -> bool:
        solver, monitor = self.solver, self.monitor
        if self.is_met or not may_move or solver.hessian.is_modelled:
            return self._verify_as_usual(may_move)
        accuracy, feasible = self._accuracy(), solver.is_feasible(solver.violation)
        accuracy = replace(accuracy, least=max(accuracy.least, solver.noise()))
        stuck = monitor.stalled or monitor.unbounded
        left = self._negligible_rest(accuracy, stuck) if feasible else None
        if left is not None:
            self._audit()
            if not self._refine_differences():
                return self._end(left, accuracy)
        elif stuck or monitor.steps >= monitor.checkup_at:
            if solver.n <= SMALL:
                return self._verify_as_usual(may_move)
            self._audit()
            # Along the constraints, a long run may be following the errors of its differences.
            refined = (stuck or feasible) and self._refine_differences()
            if stuck and not refined:
                self._start_afresh(feasible)
        self.setbacks = 0
        self._resume(solver.f, accuracy)
        return False

    def _negligible_rest(self, accuracy: Accuracy, stuck: bool) -> float | None:
        """The gain that is left by Newton's model, or None if that matters."""
        left, stride = self.solver.remaining()
        left = left if stuck else max(left, self.monitor.left)
        # A large problem that is stuck has no other verification to turn to.
        slack = CLEAR if stuck and self.solver.n > SMALL else SLACK
        return left if accuracy.is_negligible(left, stride, slack) else None

    def _end(self, left: float, accuracy: Accuracy) -> bool:
        """Conclude, unless the values of f show far more than the model has `left`."""
        solver, f = self.solver, self.solver.f
        if not solver.descend(SURE * max(left, accuracy.tolerance(SLACK))):
            return self._conclude(converged(STATIONARY), accuracy)
        self.setbacks = 0
        self._resume(f, accuracy)
        return True

    def _audit(self) -> None:
        solver = self.solver
        audit_gradient(solver, solver.gradient)
        audit_jacobians(solver, np.arange(len(solver.c)), solver.jacobian.matrix)

    def _verify_as_usual(self, may_move: bool) -> bool:
        moved = super().verify(may_move)
        self.verifications += 1
        return moved

    def _refine_differences(self) -> bool:
        """Have the solver go on with more accurate slopes, if there are any."""
        solver, differences = self.solver, self.objective.differences
        refined = self.constraints.refine(solver.point, False)
        if not ((differences is not None and differences.refine()) or refined):
            return False
        solver.follow(self._lead(solver.here(), -solver.iterate.y))
        return True

    def _start_afresh(self, feasible: bool) -> None:
        """Unless the last fresh start has come no nearer to the constraints.

        Before a problem is called infeasible, one more is made from a point nearby.
        """
        solver = self.solver
        excess = float(solver.strictness @ solver.best_violation)
        if feasible or not excess < self.least_excess / 2:
            if solver.is_feasible(solver.best_violation):
                raise Stop(Cause.STALLED, None if feasible else STRAYED)
            if self.nudged:
                raise Stop(Cause.INFEASIBLE)
            solver.nudge()
            self.nudged = True
        self.least_excess = excess
        solver.restart(0)
