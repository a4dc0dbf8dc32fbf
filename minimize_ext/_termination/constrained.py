"""The termination of a run with constraints: first feasibility, then the usual verification."""

from dataclasses import replace
from math import inf

import numpy as np

from .._parts.constraints import EMPTY, ConstrainedLead, ConstrainedReport, Derivatives, Sample
from .._parts.measure.scales import ROUNDINGS
from .._parts.report import Report
from .._parts.state import UNSET, stored
from .._parts.stop import Cause, Stop, converged
from .._parts.subproblems.restoration import restore_feasibility
from .._solvers.constrained import Constrained
from .._solvers.solver import Solver
from .accuracy import CLEAR
from .audit import audit_jacobians, audit_patterns
from .curvature_bound import Pair
from .reduced import ReducedProblem
from .site import Site
from .tangent import level_point, way_down
from .termination import STATIONARY, Termination
from .verdict import Verdict
from .verification import Verification

_ALL_FIXED = "All independent variables were fixed by bounds"
STRAYED = (
    "The run strayed from the constraints and could not get back. `x` is the lowest feasible point "
    "seen; try starting there, or add bounds."
)
# So many short steps in a row, this many tolerances from the constraints, will not get there.
_MOST_SETBACKS, _FAR = 8, 1e4
# A search for feasibility is repeated, up to so often, if it leaves this share of the violation.
_MOST_RESTORATIONS, _HEADWAY = 10, 0.1
# A point is as good as on the constraints if it is within this share of the sizes of them.
_CLOSE = 1e-3
# A restored point is passed over for the best if it gives up this share of that one's gain.
_GIVEN_UP = 1e-2
# The errors of differences alone may move a variable by this share of its size.
_UNMOVED = 1e-6


class ConstrainedTermination(Termination):
    """The monitor watches the merit function, and the verification sees a `ReducedProblem`."""

    solver: Constrained
    derivatives: Derivatives
    reduced: ReducedProblem
    """Those of the verification in progress."""

    pairs: list[Pair] = stored("pairs", (), on_host=True)
    """Those of the Lagrangian, each as (0, 0, s, y, s'y)."""
    first_f: float = stored("first_f", 0.0)
    first_point: np.ndarray = stored("first_point", EMPTY, on_host=True)
    """Empty in a run that was resumed from format version 1."""
    record_f: float = stored("record_f", inf)
    record_violation: np.ndarray = stored("record_violation", EMPTY, on_host=True)
    """Where the merit function was last at its lowest."""
    setbacks: int = stored("setbacks", 0)
    restorations: int = stored("restorations", 0)

    def __init__(self, solver: Solver) -> None:
        super().__init__(solver)
        assert solver.problem.constraints is not None
        self.constraints = solver.problem.constraints

    def begin(self) -> None:
        super().begin()
        solver = self.solver
        self.first_f, self.first_point = solver.f, solver.point
        if not solver.free.any():
            if not solver.is_feasible(solver.violation):
                raise Stop(
                    Cause.INFEASIBLE, f"{_ALL_FIXED}, but the constraints do not hold there."
                )
            raise Stop(Cause.CONVERGED, f"{_ALL_FIXED} at values that satisfy the constraints.")

    def watch(self, report: Report) -> bool:
        solver, monitor, moved = self.solver, self.monitor, report.moved
        if report.f == inf and not report.stalled:
            return moved
        f, violation = solver.f, solver.violation
        noise = self.objective.noise(f) + solver.merit(0.0, solver.rounding)
        excess = float(solver.strictness.dot(violation))
        drop, secant, sy = report.gain, None, report.curvature
        if isinstance(report, ConstrainedReport):
            drop, secant = report.drop, report.secant
        if moved and (steps := self.tolerances.steps):
            met = report.full and secant and violation.sum() < steps[0].limit
            self.step_sizes = [abs(report.f - f) if met else inf]
            self.step_options = [steps[0].option]
        if moved:
            self.setbacks = 0 if report.full or excess <= _FAR else self.setbacks + 1

        merit = solver.merit(f, violation)
        lowest = inf if self.record_f == inf else solver.merit(self.record_f, self.record_violation)
        self._rebase(merit, lowest)
        if merit < lowest:
            self.record_f, self.record_violation = f, violation
        left = report.left if excess <= len(violation) else inf
        stalled = report.stalled or self.setbacks > _MOST_SETBACKS
        # A step that mends a violation may raise the Lagrangian.
        before, gain = merit + drop, abs(report.gain)
        watched = Report(moved, stalled, report.x, before, None, gain, left, sy, report.full)
        if monitor.watch(watched, solver.x, merit, noise) and secant:
            self._keep(secant, sy)
        return moved

    def _rebase(self, merit: float, lowest: float) -> None:
        """From an infeasible start f may well rise, so its scale is how far it has moved."""
        self.monitor.rebase(merit + abs(self.first_f - self.solver.f), lowest)

    def _keep(self, secant: tuple[np.ndarray, np.ndarray], sy: float) -> None:
        if self._kept:
            self.pairs = [*self.pairs[1 - self._kept :], (0.0, 0.0, *secant, sy)]

    def _is_close(self) -> bool:
        return bool((self.solver.violation <= _CLOSE * self.solver.magnitudes).all())

    def check(self) -> bool:
        if self.monitor.unbounded and not self._is_close():
            return True  # away from the constraints, that says nothing of the problem
        return super().check()

    def verify(self, may_move: bool) -> bool:
        solver, constraints = self.solver, self.constraints
        if self.is_met:
            audit_patterns(solver)
            return super().verify(may_move)
        if not may_move:
            raise Stop(Cause.ITERATIONS)
        solver.pause()
        if solver.spec.gradient:
            constraints.refine(solver.point, self.monitor.stalled)
        if solver.is_feasible(solver.violation):  # by tolerances from models that may be wrong
            if (derivatives := solver.linearise()) is None:
                raise Stop(Cause.STALLED)
            self.derivatives = derivatives
            solver.set_tolerances(abs(derivatives.jacobian).dot(solver.sizes()) + abs(solver.c))
        if solver.is_feasible(solver.violation):
            moved = super().verify(may_move)
        elif self.monitor.stalled or self.monitor.unbounded:
            moved = self._restore()
        else:
            moved = self._prepare_checkup()
        self.record_f, self.setbacks = inf, 0
        return moved

    def _nearest_feasible(self, point: np.ndarray) -> Sample:
        """Or the point of least violation, if the search from `point` finds no feasible one."""
        solver = self.solver
        box, sizes = (solver.low, solver.high), solver.sizes(point)
        return solver.evaluate(
            restore_feasibility(self.constraints, point, box, sizes, solver.is_strictly_feasible)
        )

    def _is_worth_keeping(self, sample: Sample) -> bool:
        solver = self.solver
        allowed = solver.best_f + _GIVEN_UP * abs(solver.best_f - self.first_f)
        return sample.excess <= solver.lenience and sample.f <= allowed

    def _prepare_checkup(self) -> bool:
        """Move onto the constraints if that loses little. Otherwise put the checkup off."""
        solver = self.solver
        if self._is_close() and self._is_worth_keeping(on := self._nearest_feasible(solver.point)):
            solver.follow(self._lead(on))
            return True
        self.monitor.go_on(solver.x, solver.merit(solver.f, solver.violation), 0.0, inf)
        return False

    def _restore(self) -> bool:
        """Go on from a feasible point near `x`, or else from the best one."""
        solver = self.solver
        audit_jacobians(solver, np.arange(len(solver.c)))
        excess = solver.strictness.dot(solver.best_violation)
        sample = self._nearest_feasible(solver.point)
        # The pull of f may have led the run to where the constraints cannot be met.
        for origin in (solver.best_point, self.first_point):
            if origin.size and not solver.is_feasible(solver.best_violation):
                sample = self._nearest_feasible(origin)
        feasible = solver.is_feasible(solver.best_violation)
        headway = feasible or solver.strictness.dot(solver.best_violation) < _HEADWAY * excess
        if not headway or self.restorations == _MOST_RESTORATIONS:
            raise Stop(Cause.STALLED, STRAYED) if feasible else Stop(Cause.INFEASIBLE)
        if not self._is_worth_keeping(sample):
            sample = solver.evaluate(solver.best_point)
        lead = self._lead(sample)
        lead.restored = bool((abs(sample.point - solver.point) > _CLOSE * solver.sizes()).any())
        solver.follow(lead)
        self.restorations, self.pairs = self.restorations + 1, []
        if lead.restored or not feasible:  # otherwise the point is verified next
            self._rebase(sample.f, sample.f)
            self.monitor.go_on(sample.x, sample.f, 0.0, inf)
        return True

    def _lead(self, sample: Sample, multipliers: np.ndarray | None = None) -> ConstrainedLead:
        multipliers = np.zeros(len(sample.c)) if multipliers is None else multipliers
        derivatives = None
        if self.solver.spec.gradient and not (derivatives := self.solver.differentiate(sample)):
            raise Stop(Cause.STALLED)
        g = UNSET if derivatives is None else derivatives.g
        return ConstrainedLead(
            sample.x, sample.f, g, sample=sample, derivatives=derivatives, multipliers=multipliers
        )

    def _site(self) -> Site:
        solver, derivatives = self.solver, self.derivatives
        self.reduced = reduced = ReducedProblem(solver, derivatives)
        audit_jacobians(solver, reduced.active, derivatives.jacobian)
        if not reduced.x.size:
            raise converged(STATIONARY)
        accuracy = self._accuracy()
        noise = max(accuracy.noise, ROUNDINGS * reduced.precision * abs(solver.f))
        accuracy = replace(accuracy, noise=noise, least=max(accuracy.least, reduced.rounding))
        g = reduced.reduce(derivatives.gradient) if solver.spec.gradient else UNSET
        return self.monitor.site(reduced, reduced.x, g, accuracy)  # type: ignore[arg-type]

    def _secant_pairs(self) -> list[Pair]:
        if not self.pairs:
            return []
        *_, s, y, sy = map(np.array, zip(*self.pairs, strict=True))
        reduced, zero = self.reduced, np.zeros_like(self.reduced.x)
        pairs = zip(reduced.reduce_steps(s), reduced.reduce(y), sy.tolist(), strict=True)
        return [(zero, zero, *pair) for pair in pairs]

    def _unexplored(self) -> np.ndarray:
        """A mask of the coordinates that no step has moved, as none does from a symmetric start."""
        steps = np.array([pair[2] for pair in self.pairs]).reshape(-1, self.space.n)
        moved = abs(steps).max(axis=0, initial=0.0) > _UNMOVED * self.solver.sizes()
        return ~moved[self.reduced.kept]

    def _probe_constraints(self, verification: Verification) -> None:
        """Revise a verdict that rests on positive curvature along them."""
        site, verdict = verification.site, verification.verdict
        lead = None
        if verdict in (Verdict.STALLED, Verdict.MISLED):
            verdict, lead = Verdict.CONVERGED, level_point(site)
        elif verdict == Verdict.CONVERGED and (unexplored := self._unexplored()).any():
            verdict, lead = Verdict.LOWER, way_down(site, unexplored)
        if lead is not None:
            verification.verdict, verification.lead = verdict, lead

    def _act(self, verification: Verification) -> bool:
        solver, reduced = self.solver, self.reduced
        self.objective.scales.note_noise(reduced.scales.noise, reduced.scales.noise_at, True)
        if solver.spec.gradient:
            self._probe_constraints(verification)
        found = verification.lead
        if verification.verdict == Verdict.LOWER:
            found.x = reduced.extend(found.x)  # type: ignore[arg-type]
        sample = solver.here() if found.x is reduced.x else reduced.sample(found.x)[0]  # type: ignore[arg-type]
        assert sample is not None
        usable = sample.f < solver.f and solver.is_feasible(sample.violation)
        if not usable and solver.f - found.f > verification.site.accuracy.tolerance(CLEAR):
            verification.verdict = Verdict.LOWER  # a run may go on from there, but not end there
        if usable or verification.verdict in (Verdict.LOWER, Verdict.REMEASURED):
            verification.lead = self._lead(sample, reduced.multipliers)
        else:
            found.f = solver.f
        return super()._act(verification)
