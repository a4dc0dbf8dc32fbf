"""Whether a single run is over, and why: the user's tolerances, the monitor and the verdict."""

from math import inf, isfinite

from .._parts.report import PAIRS_UP_TO, Lead, Report
from .._parts.state import Stateful, stored
from .._parts.stop import Cause, Stop, converged
from .._solvers.solver import Solver
from .accuracy import CLEAR, FTOL, SLACK, Accuracy
from .curvature_bound import DiagonalBound, Pair, SecantBound
from .landscape import OneProblem
from .monitor import Monitor
from .noise_floor import NoiseFloor
from .site import Site
from .verdict import FAILURES, Verdict
from .verification import Verification

STATIONARY = "The point is stationary: no step from it gains anything that matters."
WITHIN_GTOL = "The point is stationary: the gradient's norm is within `gtol`."
_MOST_PAIRS = 24
# Where the user sets the difference steps, a run is verified once it has about as much left as they
# hide. The bound on that includes their error, and so may be this many times as large.
_BEYOND_STEPS = 1e3
# But steps that hide more than these shares are too long to go by, and the bound gets less room.
_COARSEST_OF_F, _COARSEST_OF_FALL, _BEYOND_COARSEST = 1e-7, 1e-5, 30.0
# A run has fallen by at least this share of how f curves over the size of x, had it a fair start.
_CURVED_SHARE = 1e-4


class Termination(Stateful):
    monitor: Monitor = stored("monitor")
    pairs: list[Pair] = stored("pairs", ())
    """The last steps over which f was like a quadratic, each as (x, g, x after, g after, s'y)."""
    revisions: float = stored("revisions", 0.0)
    """Those of the difference steps that came before all of `pairs`."""
    step_sizes: list[float] = stored("step_sizes", ())
    step_options: list[str] = stored("step_options", ())
    """What the tolerances on a step measured of the last one, and which those were."""
    floor: NoiseFloor | None = stored("noise_floor")
    """Only a method without a gradient has one."""

    def __init__(self, solver: Solver) -> None:
        self.solver, self.space, self.objective = solver, solver.space, solver.objective
        self.tolerances, pace = solver.tolerances, solver.pace
        exact = solver.spec.gradient and not self.objective.differenced
        self.monitor = Monitor(self.space, self.tolerances, pace, exact)
        self.floor = None if solver.spec.gradient else NoiseFloor(solver)
        self._met: Stop | None = None
        self._differences = differences = self.objective.differences
        self._given_steps = None if differences is None or differences.adaptive else differences
        self._kept = min(self.space.n + 4, _MOST_PAIRS) if self.space.n <= PAIRS_UP_TO else 0

    @property
    def is_met(self) -> bool:
        """Whether a tolerance of the user's is met, so that only a saddle is left to rule out."""
        return self._met is not None

    @property
    def is_searching(self) -> bool:
        """Whether `search` has taken the place of the method's steps."""
        return self.floor is not None and self.floor.is_searching

    def begin(self) -> None:
        space, solver = self.space, self.solver
        self.monitor.begin(solver.f, *space.floats(space.max_abs(solver.x)))
        self.revisions = self._differences.revisions if self._differences else 0.0

    def watch(self, report: Report) -> bool:
        """Take in a step, and say whether it was an iteration."""
        solver, moved = self.solver, report.moved
        if report.f == inf and not report.stalled:
            return moved
        f = solver.f
        least = self._hidden_by_steps(f, 1.0) if self._given_steps else 0.0
        regular = self.monitor.watch(report, solver.x, f, self.objective.noise(f), least)
        if self._differences and self._differences.revisions != self.revisions:
            self.pairs, self.revisions, regular = [], self._differences.revisions, False
        if regular and report.g is not None and report.curvature > 0:
            if self._given_steps:
                y, precision = solver.g - report.g, self.objective.precision
                self._given_steps.learn(solver.x, y, report.curvature, precision)
            if self._kept:
                pair = report.x, report.g, solver.x, solver.g, report.curvature
                self.pairs = [*self.pairs[1 - self._kept :], pair]  # type: ignore[list-item]
        if moved and (steps := self.tolerances.steps):
            sizes = [step.measure(self.space, report.x, report.f, solver.x, f) for step in steps]  # type: ignore[arg-type]
            self.step_sizes = self.space.floats(*sizes) if report.full else [inf] * len(steps)
            self.step_options = [step.option for step in steps]
        return moved

    def check(self) -> bool:
        """Stop a run that has run away, and say whether the point is to be verified."""
        monitor, tolerances = self.monitor, self.tolerances
        if monitor.unbounded:
            raise Stop(Cause.UNBOUNDED)
        if tolerances.gtol is None and not tolerances.steps:
            return monitor.doubtful
        self._met = None
        if tolerances.gtol is not None and self.solver.gradient_norm <= tolerances.gtol:
            self._met = converged(WITHIN_GTOL)
        else:
            sizes = dict(zip(self.step_options, self.step_sizes, strict=True))
            for option, limit, _, status in tolerances.steps:
                if sizes.get(option, inf) <= limit:
                    self._met = converged(f"The last step was within `{option}`.", status)
                    break
        return monitor.doubtful or self._met is not None

    def verify(self, may_move: bool) -> bool:
        """End the run, or set the solver going again. Says whether that was an iteration."""
        solver, monitor = self.solver, self.monitor
        if self._met is not None and solver.spec.gradient:
            return self._conclude(self._met, self._accuracy(), may_move)
        if solver.pace.confined:
            if self.floor is not None and self.floor.is_called_for(accuracy := self._accuracy()):
                return self._hand_over(self.floor, accuracy)
            raise converged(STATIONARY)
        if not may_move:
            raise Stop(Cause.ITERATIONS)
        solver.pause()
        site = self._site()
        verification = Verification(site, True, monitor)
        verification.run(solver.model(), lambda: self._bound(site))
        return self._act(verification)

    def search(self) -> bool:
        """Take a step towards the noise's floor, and say whether it was an iteration."""
        assert self.floor is not None
        if (stop := self.floor.step(self.monitor.start_f)) is None:
            return True
        moved = self._end_in_noise(stop, self._accuracy())
        self.floor = NoiseFloor(self.solver)  # the method has found a way on
        return moved

    def _hand_over(self, floor: NoiseFloor, accuracy: Accuracy) -> bool:
        """Leave the verdict to a search by regression, if there are few enough variables."""
        if self.space.n > floor.most_variables:
            return self._end_in_noise(floor.unaided_verdict(self.monitor.start_f), accuracy)
        floor.is_searching = True
        return False

    def _end_in_noise(self, stop: Stop, accuracy: Accuracy) -> bool:
        if stop.cause is not Cause.CONVERGED:
            raise stop
        return self._conclude(stop, accuracy)

    def _site(self) -> Site:
        solver = self.solver
        landscape = OneProblem(solver.problem, solver.spec)
        return self.monitor.site(landscape, solver.x, solver.g, self._accuracy())

    def _accuracy(self) -> Accuracy:
        f = self.solver.f
        least = self.tolerances.floor(f) + self._hidden_by_steps(f, _BEYOND_STEPS)
        return self.monitor.accuracy(f, self.objective.noise(f), least)

    def _hidden_by_steps(self, f: float, factor: float) -> float:
        """A user who sets the difference step asks for no gain that lies within one such step."""
        if (steps := self._given_steps) is None or not steps.truncation:
            return 0.0
        # A warm start has no fall to speak of, so how f curves over the size of x stands in.
        space, x = self.space, self.solver.x
        (spans,) = space.floats(space.max_abs(x / steps.steps(x, self.objective.precision)))
        fall = max(self.monitor.start_f - f, _CURVED_SHARE * steps.truncation * spans * spans)
        if not fall > 0:
            return 0.0
        hidden, most = steps.truncation, min(_COARSEST_OF_F * abs(f), _COARSEST_OF_FALL * fall)
        if steps.options.scheme == "3-point":  # whose error is of the next order
            hidden, most = hidden / fall * hidden, FTOL * fall
        return min(factor * hidden, min(factor, _BEYOND_COARSEST) * most)

    def _bound(self, site: Site) -> SecantBound | DiagonalBound:
        if not self._kept:
            return DiagonalBound(site.op, self.monitor.flattest)
        bound = SecantBound(site.op, site.damping(), self.monitor.affordable)
        if not self.monitor.rough:
            bound.begin(site, self._secant_pairs())
        return bound

    def _secant_pairs(self) -> list[Pair]:
        """`pairs` in the coordinates of the site."""
        return self.pairs

    def _act(self, verification: Verification) -> bool:
        solver, monitor, lead = self.solver, self.monitor, verification.lead
        verdict, accuracy, f = verification.verdict, verification.site.accuracy, solver.f
        if verdict in (Verdict.LOWER, Verdict.REMEASURED):
            return self._go_on(lead, accuracy)
        ended = verdict in (Verdict.CONVERGED, Verdict.NOISY)
        smooth = bool(verification.smooth)
        if ended and self.floor is not None and self.floor.is_called_for(accuracy, smooth):
            return self._hand_over(self.floor, accuracy)
        if verdict == Verdict.CONVERGED and (seen := self._lower_seen(lead.f, accuracy)):
            return self._go_on(seen, accuracy)
        if lead.f < f:
            self._complete(lead)
            solver.follow(lead)
        if verdict in (Verdict.CONVERGED, Verdict.UNREACHABLE):
            if solver.contradicts_gradient():
                raise Stop(Cause.BAD_GRADIENT)
            failure = FAILURES.get(verdict)
            return self._conclude(Stop(*failure) if failure else converged(STATIONARY), accuracy)
        if verdict == Verdict.STALLED and solver.escape(accuracy.tolerance(SLACK), True):
            self._resume(f, accuracy)
            return True
        if verdict in FAILURES:
            raise Stop(*FAILURES[verdict])
        if verdict == Verdict.UNPROVEN:
            monitor.restarted(True, accuracy)
            solver.restart(int(monitor.futile))
        elif verdict == Verdict.MISLED:
            self.pairs = []
        self._resume(solver.f, accuracy)
        return False

    def _lower_seen(self, f: float, accuracy: Accuracy) -> Lead | None:
        """A clearly lower point that a search without a gradient has tried, but has not kept."""
        objective = self.objective
        clearly_lower = f - max(accuracy.tolerance(CLEAR), SLACK * FTOL * accuracy.span)
        if self.floor is None or self.solver.problem.constraints is not None:
            return None
        if objective.scales.noise or not -inf < objective.best_f < clearly_lower:
            return None
        again = objective.value(x := objective.best_x)  # it may have been an outlier
        return Lead(x, again, overlooked=True) if again < clearly_lower else None

    def _resume(self, before: float, accuracy: Accuracy) -> None:
        """Let the steps go on, after a move from where f was `before`."""
        self.monitor.go_on(self.solver.x, self.solver.f, before - self.solver.f, accuracy.span)
        self.step_sizes = [inf] * len(self.step_sizes)

    def _complete(self, lead: Lead) -> None:
        """Give `lead` its gradient. Where that is not finite, a run can go no further."""
        if lead.g is None and self.solver.spec.gradient:
            lead.f, lead.g = self.objective.value_and_gradient(lead.x)
            if not isfinite(lead.f + self.space.floats(self.space.max_abs(lead.g))[0]):
                arrived = self.monitor.has_arrived(self.solver.f, lead.f)
                raise converged(STATIONARY) if arrived else Stop(Cause.STALLED)

    def _go_on(self, lead: Lead, accuracy: Accuracy) -> bool:
        """Move to `lead`, or if that is the present point, take a new gradient there."""
        solver, objective, monitor = self.solver, self.objective, self.monitor
        f, moved = solver.f, lead.x is not solver.x
        self._complete(lead)
        lead.overlooked = lead.overlooked or monitor.has_overlooked(f - lead.f)
        solver.follow(lead)
        self.pairs = [] if lead.overlooked else self.pairs
        if lead.curvature is not None and not objective.differenced:
            objective.scales.learn(lead.x, lead.curvature, abs(f) + accuracy.span)
        self._resume(f, accuracy)
        return moved

    def _conclude(self, stop: Stop, accuracy: Accuracy, may_move: bool = True) -> bool:
        """End the run at a stationary point, unless it is a saddle or the method can leave it."""
        solver, negligible = self.solver, accuracy.tolerance(SLACK)
        f, way_on = solver.f, None
        if (hessian := solver.curvature()) is not None:
            from .saddle import leave_saddle

            way_on = leave_saddle(solver.problem, hessian, solver.x, f, solver.g, negligible)
        if way_on is not None and not may_move:
            raise Stop(Cause.ITERATIONS)
        if way_on is not None:
            return self._go_on(way_on, accuracy)
        if may_move and solver.escape(negligible, self.monitor.stalled):
            self._resume(f, accuracy)
            return solver.f < f
        raise stop
