"""The iteration: how it sets out, steps, and goes on when a step fails or x is moved for it."""

from dataclasses import dataclass
from math import inf, sqrt

import numpy as np

from ..._parts.arrays import Array, NumPySpace
from ..._parts.constraints import ConstrainedLead, ConstrainedReport, Derivatives
from ..._parts.hessians.curvature import SMALL
from ..._parts.interior.barrier import Iterate
from ..._parts.interior.filter import Acceptance, margin_of
from ..._parts.interior.lagrangian import Slopes, Terms
from ..._parts.interior.newton_system import NewtonSystem
from ..._parts.interior.schedule import FIRST_MU, KAPPA_EPSILON, KAPPA_MU, Errors
from ..._parts.interior.units import DRIFT
from ..._parts.matrices import dense
from ..._parts.patterns import scattered
from ..._parts.problem import Problem
from ..._parts.report import BUSY, ITERATED, STALLED, Lead, Report
from ..._parts.state import stored
from ..solver import Options, Pace
from .barrier_problem import BarrierProblem
from .line_search import Found, LineSearch, Step
from .restoration import Restoration
from .saddle import Descent, follow_slope, leave_saddle

# The start is moved this share of the sizes inside the bounds (section 3.6).
_PUSH = 1e-2
# Where that would break a row with `keep_feasible`, the first of these that does not.
_PUSHES = (_PUSH, 1e-3, 1e-4, 1e-6, 1e-8, 0.0)
# A start that is on a bound counts as this share of its size from it.
_LEAST_DISTANCE = 1e-12
# The moves, as shares of the sizes, that are tried to get off a saddle of the violation.
_NUDGES = (0.1, -0.1, 1e-3, -1e-3)
# A variable this share of its size from a bound is on it. Any further, and it shows its own scale.
_ON_BOUND = 1e-6
# Below this violation, the constraints are no reason for a step's troubles.
_NEARLY_FEASIBLE = 1e-6
# More than so many steps in a row that are cut to this share call for the restoration phase.
_MOST_SHORT_STEPS, _SHORT = 8, 1e-2
# A step of this share is whole. If its Newton decrement is below so many times what the barrier
# costs, it has solved the barrier problem.
_WHOLE, _SOLVED = 0.9, 10.0
# A fall of the barrier function is beyond doubt at so many times its noise.
_CLEAR_FALL = 10.0
# A step of this share shows how fast the run converges. One that leaves this share of the
# violation has come nearer to the constraints.
_FULL, _NEARER = 0.5, 0.9
# The relative error of a sum of logarithms.
_BARRIER_ROUNDING = 8e-16
# However slowly the residuals fall, no more than so many times the last gain is taken to be left.
_SLOWEST = 1e3
# A shift that holds the steps back in a flat valley, and nowhere else.
_VALLEY_SHIFT = 1e-6
# One that leaves of such a step only its part towards the bounds, where the barrier curves more.
_FIRM_SHIFT = 1.0
# The first shift that the look for a saddle tries is a third of this: far below any that matters.
_SLIGHT_SHIFT = 3e-9

# A small problem's last digits cost half an iteration. A large one's cost several, as each smaller
# mu moves many variables that lie near their bounds.
SMALL_PACE, _LARGE_PACE = Pace(slack=1e-3, checkup=300), Pace(slack=100.0, checkup=50)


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
            return KAPPA_EPSILON
        return self.initial_barrier_tolerance / (self.initial_barrier_parameter or FIRST_MU)


class InteriorPoint(BarrierProblem):
    restoration: Restoration = stored("restoration")
    shift: float = stored("last_shift", 0.0)
    """The last shift of the Hessian that was not zero."""
    margin: float = stored("margin", 0.0)
    """If it is not zero, the next step moves this share of the sizes inside the bounds."""
    step_length: float = stored("step_length", inf)
    short_steps: int = stored("short_steps", 0)
    wandering: bool = stored("wandering", False)
    """Whether the steps run along a flat valley, gaining nothing and leaving the constraints."""

    def __init__(self, problem: Problem, options: InteriorOptions) -> None:
        super().__init__(problem, options, options.gtol, options.tightness)
        self.options, self.restoration = options, Restoration()
        self.pace = SMALL_PACE if self.n <= SMALL else _LARGE_PACE
        self._examined: tuple[object, NewtonSystem | None] = None, None

    # Setting out (section 3.6)

    def start(self, x0: Array) -> None:
        given = self.space.to_host(x0).astype(float)
        self.evaluate_start(self.space.asarray(self._first_point(given)))
        if self.free.any():
            self.arrive(self.here(), self.differentiate_start())
            self._set_out(_PUSH)
            self.schedule.mu = self.options.initial_barrier_parameter or self.mu
        if not np.array_equal(given, self.point):  # a run that is cut short may not better it
            c = self.constraints.values(given := self.inside(given))
            if self.is_feasible(self.violation_of(c)):
                self.evaluate(given, c)

    def _first_point(self, given: np.ndarray) -> np.ndarray:
        """As far inside the bounds as the rows with `keep_feasible` allow. f is not called."""
        constraints = self.constraints
        for share in _PUSHES:
            point = self.inside(self._pushed(given, share))
            if not constraints.keeps_feasible:
                return point
            if not self.violation_of(constraints.values(point))[self.kept].any():
                return point
        raise ValueError(
            "`x0` is infeasible with respect to some inequality constraint with "
            "`keep_feasible` set to True."
        )

    def _pushed(self, point: np.ndarray, share: float) -> np.ndarray:
        """`point`, a `share` of its sizes inside the bounds."""
        sizes, room = self.units.sizes_at(point), np.minimum(point - self.low, self.high - point)
        own = np.minimum(sizes, np.maximum(abs(point), room))
        margins = share * np.where(room > _ON_BOUND * sizes, own, sizes) * self.free
        return np.minimum(np.maximum(point, self.low + margins), self.high - margins)

    def _set_out(self, share: float) -> None:
        """Begin at x, with the slacks a `share` inside. Less than `_PUSH` keeps y and mu."""
        barrier, units, afresh = self.barrier, self.units, share >= _PUSH
        sizes, slope = self.measured_units()
        units.adopt(self.point, sizes, max(slope, 0.0 if afresh else units.f) or abs(self.f) or 1.0)
        margins = share * np.minimum(sizes, barrier.upper - barrier.lower)
        margins[self.n + self.kept] = 0.0  # only a slack that equals its row can keep it feasible
        w = barrier.pushed(np.concatenate((self.point, self.c)), margins)
        w[: self.n], units.first = self.point, sizes
        distances = barrier.distances(w, _LEAST_DISTANCE * sizes[barrier.index])
        if afresh:
            self.schedule.mu = FIRST_MU * units.f
            z = units.f / np.maximum(sizes[barrier.index], distances)
            self.settle(self.with_fitted_multipliers(Iterate(w, distances, 0 * self.c, z)))
        else:
            self.settle(Iterate(w, distances, self.iterate.y, self.mu / distances))
        self.margin, self.restoration.active = 0.0, False
        self.reset_filter()

    def _enter(self) -> Report:
        """Get inside the bounds from a point that the run has been led to."""
        self._try_move(self._pushed(self.point.astype(float), self.margin))
        self._set_out(self.margin)
        return BUSY

    def _try_move(self, point: np.ndarray) -> bool:
        """Move x to `point`, if the functions and their derivatives are finite there."""
        sample = self.evaluate(point)
        if not (sample.excess < inf and (derivatives := self.differentiate(sample))):
            return False
        self.arrive(sample, derivatives)
        return True

    # An iteration

    def step(self) -> Report:
        if self.margin:
            return self._enter()
        if self.restoration.active:
            return ITERATED if self.restoration.step(self) else STALLED
        system, terms = self.newton_system(self.shift)
        if system is None:
            return self._recover()
        if self.wandering and not system.shift and not system.shift_to(_VALLEY_SHIFT):
            return self._recover()
        step = self._newton_step(system)
        longest, radius = 1.0, self.options.initial_tr_radius
        if radius and self.step_length == inf:
            longest = radius / max(float(np.linalg.norm(step.dw[: self.n])), radius)
        if (found := LineSearch(self, step).run(longest)) is not None:
            return self._accept(step, found, terms)
        if self._runs_along_valley(step) and system.shift_to(_FIRM_SHIFT):
            firm = self._newton_step(system)
            if (found := LineSearch(self, firm).run(longest)) is not None:
                return self._accept(firm, found, terms)
        return self._recover(step.decrement)

    def _runs_along_valley(self, step: Step) -> bool:
        """Whether a step that matters goes far along a flat valley, whose curve then spoils it."""
        far = float(abs(step.dw / self.units.w).max()) > 1
        return far and not self._is_idle(step) and self.is_feasible(self.violation)

    def _is_idle(self, step: Step) -> bool:
        return step.decrement <= max(step.noise, self.schedule.negligible)

    def _newton_step(self, system: NewtonSystem) -> Step:
        at, n, unit = self.iterate, self.n, self.units.f
        pull = self.mu * self.barrier.gradient(at.distances, self.units.first)
        b = -(self.lagrangian_gradient(at.y) + pull)
        dw, dy = system.solve(b, self.c - at.w[n:])
        slope, start = float(self.gradient @ dw[:n] + pull @ dw), self.entry(self.here(), at)
        noise = self.noise() + _BARRIER_ROUNDING * abs(start.phi * unit - self.f)
        acceptance = Acceptance(self.filter, start, slope / unit, noise / unit)
        return Step(system, b, dw, dy, abs(system.curvature_along(dw)), noise, acceptance)

    def _accept(self, step: Step, found: Found, terms: Terms) -> Report:
        at, x, f, mu, before = self.iterate, self.x, self.f, self.mu, self.slopes
        s, start = found.sample.point - self.point, step.acceptance.start
        steepness = float(abs(self.dual_residual(at) * self.units.w).max())
        self._move(step, found)
        self.hessian.learn(s, before, self.slopes, self.iterate.y)
        self.step_length, errors = sqrt(s @ s), self.errors()
        sy, secant = self._secant(s, before)
        fall = (start.phi - self.entry(found.sample, found.iterate).phi) * self.units.f

        rescaled = self._revise_mu(step, found, at, errors) and self._rescale(terms, s, sy)
        if rescaled or self.mu != mu:
            self.reset_filter()
        self._note_length(found.alpha, start.theta)

        nearer = self.theta(self.c, found.iterate.w) < _NEARER * start.theta
        self._note_wandering(step, nearer)
        progress = nearer or self.mu < mu or self._has_gained(step, found.alpha, fall)
        gain, full = step.decrement * progress, found.alpha > _FULL
        left = self._left(step, full, min(errors.dual / steepness, 1.0) if steepness else 0.0)
        if self.barrier.count and mu > (self.options.barrier_tol or inf):
            left = inf
        return ConstrainedReport(True, False, x, f, None, gain, left, sy, full, f - self.f, secant)

    def _has_gained(self, step: Step, alpha: float, fall: float) -> bool:
        """A step that was cut short must show a `fall` of the barrier function that matters."""
        if alpha > _SHORT and step.decrement > step.noise:
            return True
        return fall > max(_CLEAR_FALL * step.noise, self.schedule.negligible)

    def _note_length(self, alpha: float, theta: float) -> None:
        """Many short steps away from the constraints call for the restoration phase."""
        self.short_steps = self.short_steps + 1 if alpha < _SHORT else 0
        if self.short_steps > _MOST_SHORT_STEPS and theta > _NEARLY_FEASIBLE:
            self._recover()

    def _note_wandering(self, step: Step, nearer: bool) -> None:
        astray = self._is_idle(step) and not self.is_feasible(self.violation)
        self.wandering = astray and (self.wandering or not nearer)

    def _move(self, step: Step, found: Found) -> None:
        self.arrive(found.sample, found.derivatives)
        self.settle(self.with_modest_multipliers(found.iterate))
        self.shift = step.system.shift or self.shift
        if not found.lowers_phi:
            self.filter = [*self.filter, margin_of(step.acceptance.start)]

    def _revise_mu(self, step: Step, found: Found, before: Iterate, errors: Errors) -> bool:
        """Lower mu if its problem is solved. False if it had to be raised."""
        count, unit = self.barrier.count, self.units.f
        longest = self.barrier.longest_move(before, step.dw, self.tau)
        if self.schedule.relieve(longest, -step.acceptance.slope * unit, count):
            return False
        whole = found.alpha > _WHOLE and not step.system.shift
        solved = step.decrement <= max(whole * _SOLVED * count * self.mu, step.noise)
        self.schedule.lower(errors, solved, self.noise(), unit)
        return True

    def _left(self, step: Step, full: bool, ratio: float) -> float:
        """The gain that is left, after a step that cut the dual residual to this `ratio`."""
        following = step.decrement * (ratio * ratio if full and not step.system.shift else 1.0)
        return following / max(1 - ratio, 1 / _SLOWEST) + self.gap()

    def _secant(
        self, s: np.ndarray, before: Slopes
    ) -> tuple[float, tuple[np.ndarray, np.ndarray] | None]:
        """s'y of the Lagrangian, and the pair if that is positive."""
        y = self.iterate.y
        change = self.lagrangian_gradient(y)[: self.n] - before.jacobian.transposed @ y
        change -= before.gradient
        sy = float(s @ change)
        return sy, (s, change) if sy > 0 else None

    def _rescale(self, terms: Terms, s: np.ndarray, sy: float) -> bool:
        """Measure the units anew, if the run has moved far."""
        units, (sizes, slope) = self.units, self.measured_units()
        if slope < units.f / DRIFT:  # at a minimum inside the constraints, only curvature is left
            moves = sizes[: self.n] * self.free
            if self.hessian.is_modelled or terms.product:  # a model may remember a steep start
                length = float(np.square(s / sizes[: self.n]).sum())
                curvature = abs(sy) / length if length else inf
            else:
                curvature = (sum(abs(term.diagonal()) for term in terms.matrices) * moves**2).max()
            slope = max(slope, float(curvature), self.mu if self.barrier.count else 0.0)
            slope = min(slope, units.f) or units.f
        if not units.have_drifted(sizes, slope):
            return False
        if slope > units.f * DRIFT:
            self.schedule.mu *= slope / units.f
        units.adopt(self.point, sizes, slope)
        return True

    def _recover(self, decrement: float = inf) -> Report:
        """Go on some other way from a point where Newton's step has failed."""
        self.short_steps = 0
        if not self.is_feasible(self.violation):
            self.restoration.begin(self)
        elif max(decrement, self.noise(), 1e-150) < self.barrier.count * self.mu:
            self.schedule.mu *= KAPPA_MU**2  # the barrier problem is solved
        else:
            return STALLED
        return BUSY

    # For the verification

    def _system_here(self) -> NewtonSystem | None:
        """Newton's system with the true Hessian and the least shift, made once for each iterate."""
        if self.margin or self.restoration.active or not self.iterate_arrays:
            return None
        if self._examined[0] is not self.iterate_arrays:
            self._examined = self.iterate_arrays, self.newton_system(_SLIGHT_SHIFT, True)[0]
        return self._examined[1]

    def remaining(self) -> tuple[float, float]:
        """The gain that is left by Newton's model, and its step as a share of the sizes."""
        self._examined = None, None
        if (system := self._system_here()) is None:
            return inf, inf
        at = self.iterate
        dw, _ = system.solve(-self.dual_residual(at), np.zeros(len(at.y)))
        return abs(system.curvature_along(dw)) / 2 + self.gap(), float(abs(dw / self.units.w).max())

    def escape(self, negligible: float, stalled: bool) -> bool:
        system = self._system_here()
        return system is not None and self._take(leave_saddle(self, system, negligible))

    def descend(self, negligible: float) -> bool:
        """Move down the slope, if the values show a gain that Newton's model denies."""
        return self._take(follow_slope(self, negligible))

    def _take(self, found: Descent | None) -> bool:
        if found is None:
            return False
        self.arrive(found.sample, found.derivatives)
        self.hessian.forget()
        self._go_on(found.gain)
        return True

    def linearise(self) -> Derivatives | None:
        if self.constraints.differenced:  # they may have been refined
            found = self.derivatives_at(self.here(), self.g)
            return found and found._replace(jacobian=dense(found.jacobian))
        return Derivatives(self.g, self.gradient, dense(self.jacobian.matrix))

    def restart(self, turn: int) -> None:
        self.margin = _PUSH
        self.hessian.forget()

    def nudge(self) -> None:
        """Slopes cannot tell a least violation from a saddle, such as x @ x = 1 has at 0."""
        move = self.units.sizes_at(self.point) * scattered(NumPySpace(self.low))
        for share in _NUDGES:
            if self._try_move(self.point + share * move):
                return

    def follow(self, lead: Lead) -> None:
        assert isinstance(lead, ConstrainedLead)
        assert lead.derivatives is not None
        s, gain, before = lead.sample.point - self.point, self.f - lead.f, self.slopes
        strayed = lead.restored or not self.is_feasible(self.violation)
        self.arrive(lead.sample, lead.derivatives)
        self.filter, self.restoration.active = self.filter[:1], False
        if not s.any():
            self.settle(self.iterate)
        elif strayed:
            self.restart(0)
        else:
            self.hessian.learn(s, before, self.slopes, -lead.multipliers)
            self.iterate_arrays = list(self.iterate._replace(y=-lead.multipliers))
            self._go_on(gain)

    def _go_on(self, gain: float) -> None:
        """After a move that gained this, a barrier of a tenth as much keeps the steps inside."""
        mu = max(self.mu, 0.1 * gain / max(self.barrier.count, 1))
        self.schedule.mu = min(mu, 0.1 * _PUSH * self.units.f)
        self.margin = max(self.mu / self.units.f, 1e-14)
