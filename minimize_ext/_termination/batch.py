"""Whether each problem of a batch is over, by the same monitor and verification as a single one."""

from dataclasses import replace
from math import inf

from .._parts.arrays import Array
from .._parts.arrays.columns import Columns
from .._parts.batch.per_problem import PerProblem
from .._parts.report import Lead, Report
from .._parts.stop import Cause
from .._parts.tolerances import Tolerances, gradient_norm
from .._solvers.batch.solver import BatchSolver
from .curvature_bound import DiagonalBound, SecantBound
from .monitor import Monitor
from .site import Site
from .verdict import FAILURES, Verdict
from .verification import Verification

RUNNING, IN_DOUBT = 0, 1
CODES = {cause: code for code, cause in enumerate(Cause, IN_DOUBT + 1)}
# Beyond this many variables, a matrix for each problem would outweigh the solver's own state.
_MATRIX_UP_TO = 32


class BatchMonitor(Monitor, PerProblem):
    op: Columns
    per_problem = tuple(Monitor.schema.values())

    def __init__(self, solver: BatchSolver, tolerances: Tolerances) -> None:
        op, x0 = solver.op, solver.x
        super().__init__(op, tolerances, solver.pace, solver.objective.exact)
        for name in self.per_problem:
            value = getattr(self, name)
            setattr(self, name, op.filled(x0, 0.0) > 0 if value is False else op.filled(x0, value))


class BatchTermination(PerProblem):
    """A solver, and how each of its problems stands."""

    per_problem = ("solver", "monitor", "standing", "nit")

    def __init__(self, solver: BatchSolver, tolerances: Tolerances) -> None:
        self.solver, self.tolerances, self.op = solver, tolerances, solver.op
        self.monitor = BatchMonitor(solver, tolerances)
        self.nit = self.standing = self.op.counters(solver.objective.size)
        """`standing` is `RUNNING`, `IN_DOUBT` or one of `CODES`."""

    @property
    def succeeded(self) -> Array:
        return self.standing == CODES[Cause.CONVERGED]

    def stop(self, mask: Array | bool, cause: Cause) -> None:
        """End the run of the problems in `mask`, unless something else has ended it."""
        self.standing = self.op.where(
            mask & (self.standing <= IN_DOUBT), CODES[cause], self.standing
        )

    def stop_exhausted(self) -> None:
        """The NaN that stood in for a value beyond `maxfev` decides nothing."""
        exhausted = self.solver.objective.exhausted
        self.standing = self.op.where(exhausted, CODES[Cause.EVALUATIONS], self.standing)

    def begin(self) -> None:
        op, solver = self.op, self.solver
        self.monitor.begin(solver.f, op.max_abs(solver.x))
        self.stop(~self._is_finite(solver.f, solver.g), Cause.NOT_FINITE)
        self._check_gradient()

    def watch(self, report: Report) -> None:
        op, solver, monitor = self.op, self.solver, self.monitor
        self.nit = self.nit + op.ones_where(report.moved)
        assert report.x is not None
        counted = report
        if solver.stride > 1:
            counted = replace(report, moved=report.moved & (self.nit % solver.stride == 0))
        monitor.watch(counted, solver.x, solver.f, solver.objective.noise(solver.f))
        self.stop(monitor.unbounded, Cause.UNBOUNDED)
        if not solver.pace.may_move:
            self.stop(report.stalled, Cause.DIVERGED)
        self._check_gradient()
        doubtful = monitor.doubtful
        for step in self.tolerances.steps:
            size = step.measure(op, report.x, report.f, solver.x, solver.f)
            met = report.moved & report.full & (size <= step.limit)
            doubtful = doubtful | met
            self.stop(met & (solver.g is not None), Cause.CONVERGED)
        self.standing = op.where(doubtful & (self.standing == RUNNING), IN_DOUBT, self.standing)

    def verify(self) -> None:
        """Stop each problem, all of which are in doubt, or set it running again."""
        op, solver, monitor = self.op, self.solver, self.monitor
        f, everyone = solver.f, self.standing == IN_DOUBT
        accuracy = monitor.accuracy(f, solver.objective.noise(f), self.tolerances.floor(f))
        site = monitor.site(solver.objective, solver.x, solver.g, accuracy)
        verification = Verification(site, everyone, monitor)
        bound = self._bound(site)
        verification.run(solver.model(), lambda: bound)
        gave, lead, accuracy = verification.gave, verification.lead, site.accuracy

        converged, moved = gave(Verdict.CONVERGED), lead.f < f
        self.stop(converged & ~moved & (self.nit == 0) & solver.is_insensitive(), Cause.STALLED)
        for failure, (cause, _) in FAILURES.items():
            self.stop(gave(failure), cause)
        if op.any(unproven := gave(Verdict.UNPROVEN)):
            monitor.restarted(unproven, accuracy)
            solver.restart(unproven, monitor.futile)
        if op.any(going := moved | gave(Verdict.REMEASURED)):
            self.nit = self.nit + op.ones_where(self._follow(lead, going) & moved & ~converged)
        self.stop(converged, Cause.CONVERGED)
        monitor.go_on(solver.x, solver.f, f - solver.f, accuracy.span)
        self.stop(monitor.unbounded, Cause.UNBOUNDED)
        self._check_gradient()
        resumed = (self.standing == IN_DOUBT) & ~monitor.doubtful
        self.standing = op.where(resumed, RUNNING, self.standing)

    def _bound(self, site: Site) -> SecantBound | DiagonalBound:
        if self.op.n > _MATRIX_UP_TO:
            return DiagonalBound(self.op, self.monitor.flattest)
        return SecantBound(self.op, site.damping(), self.monitor.affordable)

    def _follow(self, lead: Lead, going: Array) -> Array:
        """Move the problems in `going` to `lead`, and say which could: their gradient is finite."""
        solver, monitor, f = self.solver, self.monitor, self.solver.f
        derivatives = []
        if solver.g is not None:
            lead.f, *derivatives = solver.objective.evaluate(lead.x, going)
            finite = self._is_finite(lead.f, derivatives[0])
            self.stop(going & ~finite & monitor.has_arrived(f, lead.f), Cause.CONVERGED)
            self.stop(going & ~finite, Cause.STALLED)
            going = going & finite
        lead.overlooked = monitor.has_overlooked(f - lead.f)
        solver.follow(going, lead, derivatives)
        return going

    def _is_finite(self, f: Array, g: Array) -> Array:
        return abs(f if g is None else f + self.op.max_abs(g)) < inf

    def _check_gradient(self) -> None:
        solver, tolerances = self.solver, self.tolerances
        if tolerances.gtol is not None:
            norm = gradient_norm(self.op, solver.x, solver.g, *solver.limits, tolerances.norm)
            self.stop(norm <= tolerances.gtol, Cause.CONVERGED)
