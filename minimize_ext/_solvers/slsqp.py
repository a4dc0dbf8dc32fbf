"""Sequential least-squares quadratic programming."""

from dataclasses import dataclass
from functools import cached_property
from math import inf, nan, sqrt
from typing import Any, NamedTuple

import numpy as np

from .._parts import checks
from .._parts.arrays import Array
from .._parts.arrays.floats import FLOATS
from .._parts.constraints import (
    EMPTY,
    ConstrainedLead,
    ConstrainedReport,
    Constraints,
    Derivatives,
    Sample,
)
from .._parts.lines.first_step import first_step_size
from .._parts.lines.line_search import Wolfe, interpolate
from .._parts.problem import Problem
from .._parts.report import STALLED, Lead, Report
from .._parts.secants.dense_inverse import DenseInverse
from .._parts.secants.inverse_factor import update_factor
from .._parts.state import stored
from .._parts.stop import Cause, Stop
from .._parts.subproblems.quadratic_program import Region, row_lengths, solve_qp
from .._parts.tolerances import Tolerances, decrease, tolerances
from .constrained import Constrained
from .quasi_newton import QuasiNewton
from .solver import NEWTON_SLACK, NO_DESCENT, Options, Pace, Solver, Spec, headed

# Measured sizes within this share of the largest count as equal, as the user's units have them.
_ALIKE = 0.1
# Armijo's share of the predicted decrease, and the share that a correction must promise to restore.
_SUFFICIENT, _WORTH_CORRECTING = 1e-4, 0.1
# A failed trial is cut to between these shares of itself, down to this share of the step.
_LEAST_CUT, _MOST_CUT, _SHORTEST = 0.1, 0.5, 1e-30
# A penalty exceeds its multiplier by this factor. One left over from a wild start would choke the
# steps, so it is capped at about so many times that.
_PENALTY_MARGIN, _PENALTY_CAP = 1.1, 3.0
# A step that removes less than this share of the squared violations removes only rounding.
_LEAST_FALL = 1e-8
# A step that is cut to less than this share says that the model is wrong, not that the end is near.
_FULL_SHARE = 0.1
# Away from the constraints the merit function may be unbounded, so f may lead only so many sizes.
_LONGEST_LEAP = 10.0
# The rows' tolerances follow x. Measuring them at every step would add a tenth to its cost.
_STEPS_PER_MEASUREMENT = 4


@dataclass(slots=True, kw_only=True)
class SLSQPOptions(Options):
    ftol: float | None = None
    iprint: int = 1

    def __post_init__(self) -> None:
        ftol = checks.number("ftol", self.ftol)
        self.ftol = ftol and abs(ftol)  # SciPy's ignores the sign

    def tolerances(self) -> Tolerances:
        return tolerances(None, inf, ("ftol", self.ftol, lambda *step: abs(decrease(*step))))


class Plan(NamedTuple):
    """The solution of one subproblem."""

    step: np.ndarray
    whitened: np.ndarray
    """The step in the coordinates in which the model's Hessian is the identity."""
    multipliers: np.ndarray
    """Of the bounded variables, then of the constraints."""
    penalties: np.ndarray
    """The weight of each row's violation in the merit function."""
    slope: float
    """The change of the merit function that the linearisation predicts."""
    steepness: float
    """The length that `whitened` would have without bounds and constraints."""
    relaxed: bool


class Found(NamedTuple):
    """Where a line search ended."""

    sample: Sample
    derivatives: Derivatives
    share: float
    """How much of the planned step was taken."""
    whitened: np.ndarray


class SLSQP(Constrained):
    r"""Sequential quadratic programming, for smooth problems with constraints.

    Each iteration minimises :math:`g^T d + \tfrac12 d^T B d` subject to the bounds and the
    linearised constraints, then searches along :math:`d` on the merit function
    :math:`f + \sum_i \mu_i v_i`, where :math:`v_i` is the violation of constraint :math:`i`.
    :math:`B` is a damped BFGS estimate of the Lagrangian's Hessian. It is kept as a factor of its
    inverse, which makes the subproblem one of least squares. If the linearised constraints
    contradict each other, they are met as nearly as possible.

    Without constraints this is BFGS, and the iteration of `bfgs` is used.

    The result has `multipliers`, equalities first, with
    :math:`\nabla f = \sum_i m_i \nabla c_i` in the variables that are not at a bound, and `maxcv`,
    the largest violation.

    Parameters
    ----------
    ftol : float, optional
        Stop when a step changes f by less than this, and the violations sum to less than this.
        The default test is free of units.
    iprint : int
        Accepted for SciPy's sake. Use `disp`, `progress` or `history` to watch a run.

    References
    ----------
    Kraft (1988), A software package for sequential quadratic programming.
    Powell (1978), A fast algorithm for nonlinearly constrained optimization calculations.
    Mayne and Polak (1982), A superlinearly convergent algorithm for constrained optimization
    problems.
    Nocedal and Wright, Numerical Optimization, 2nd edition, chapter 18.
    """

    spec = Spec(
        "slsqp",
        "SLSQP",
        bounds=True,
        constraints=True,
        dense=True,
        tol=("ftol",),
        status={
            **dict.fromkeys((Cause.ITERATIONS, Cause.EVALUATIONS, Cause.TIME), 9),
            **dict.fromkeys(NO_DESCENT, 8),
            Cause.NOT_FINITE: 5,
            Cause.INFEASIBLE: 4,
        },
        headings={
            Cause.ITERATIONS: "Iteration limit reached.",
            Cause.INFEASIBLE.value: "Inequality constraints incompatible, or the equalities are.",
            **headed("Positive directional derivative for linesearch.", *NO_DESCENT),
        },
    )
    options_type = SLSQPOptions
    # The multipliers are only as accurate as x, and near the end each step gains several digits.
    pace = Pace(slack=NEWTON_SLACK)
    constraints: Constraints

    gradient: np.ndarray = stored("host_gradient", EMPTY, on_host=True)
    jacobian: np.ndarray = stored("jacobian", EMPTY, on_host=True)
    factor: np.ndarray = stored("factor", EMPTY, on_host=True)
    """Z, where Z Z' is the inverse of B. A fixed variable has a row of zeros."""
    fresh: bool = stored("fresh", True)
    """Whether the factor is still a guess."""
    multipliers: np.ndarray = stored("multipliers", EMPTY, on_host=True)
    penalties: np.ndarray = stored("penalties", EMPTY, on_host=True)
    typical: np.ndarray = stored("sizes", EMPTY, on_host=True)
    """The variables' sizes when they were last measured."""
    steps: int = stored("steps", 0)
    funnel: np.ndarray = stored("funnel_weights", EMPTY, on_host=True)
    ceiling: float = stored("funnel_ceiling", inf)
    """No point is accepted whose violations, with these weights, sum to more than this."""

    def __init__(self, problem: Problem, options: SLSQPOptions) -> None:
        super().__init__(problem, options, options.ftol)
        self.bounded = np.flatnonzero(self.free & ((self.low > -inf) | (self.high < inf)))
        self.identity = np.eye(self.space.n)
        self._next: Plan | None = None
        """The plan at `x`, if it has been made."""

    @classmethod
    def suited_to(cls, problem: Problem) -> type[Solver]:
        return UnconstrainedSLSQP if problem.constraints is None else cls

    @cached_property
    def row_limits(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of the bounded variables, then of the constraints."""
        return (
            np.concatenate((self.low[self.bounded], self.constraints.lower)),
            np.concatenate((self.high[self.bounded], self.constraints.upper)),
        )

    def start(self, x0: Array) -> None:
        self.evaluate_start(x0)
        if not self.free.any():
            return
        self.g, self.gradient, self.jacobian = self.differentiate_start()
        self.measure_rows()
        measured = self.objective.measured_shape()
        shape = 1.0 if measured is None else self.space.to_host(measured) / _ALIKE
        self.begin_model(self.free * np.minimum(shape, 1.0))

    def begin_model(self, shape: np.ndarray) -> None:
        """Forget the curvature, and guess one whose step suits the units of the problem.

        `shape` is the size of each variable relative to the largest, and zero if it is fixed.
        """
        size = float((abs(self.point) / np.where(shape > 0, shape, inf)).max()) or 1.0
        slopes, gamma = self.gradient * shape, size * size / (abs(self.f) or 1.0)
        if steepest := float(abs(slopes).max()):
            squares = float(np.square(slopes / steepest).sum())
            gamma = first_step_size(FLOATS, self.f, size, steepest, squares)
        self.factor, self.fresh = np.diag(shape.astype(float) * sqrt(gamma)), True
        self.multipliers = np.zeros(len(self.bounded) + len(self.c))
        self.penalties = np.zeros(len(self.c))

    def measure_rows(self) -> None:
        self.typical = self.sizes()
        self.set_tolerances(abs(self.jacobian).dot(self.typical) + abs(self.c))

    def merit(self, f: float, violation: np.ndarray) -> float:
        return f + float(self.penalties.dot(violation))

    def step(self) -> Report:
        plan = self._next or self.plan(self.c)
        if (found := self.search(plan)) is None:
            return STALLED
        x, f, c, point, gradient = self.x, self.f, self.c, self.point, self.gradient
        sample, derivatives, share, whitened = found
        multipliers = self.multipliers_at(plan, share)
        balance = multipliers.dot(self.jacobian)
        s = sample.point - point
        y = derivatives.gradient - gradient - (multipliers.dot(derivatives.jacobian) - balance)
        self.factor, curved = update_factor(self.factor, whitened, y.dot(self.factor), self.fresh)

        self.move_to(sample)
        self.g, self.gradient, self.jacobian = derivatives
        self.multipliers, self.penalties, self.fresh = plan.multipliers, plan.penalties, False
        self.steps += 1
        if not self.steps % _STEPS_PER_MEASUREMENT:
            self.measure_rows()
        self._next = self.plan(self.c)

        sy = float(s.dot(y))
        gain = float((balance - gradient).dot(s)) - 0.5 * sy
        drop = f - self.f + float(multipliers.dot(self.c - c))
        left, full = abs(0.5 * self._next.slope), share >= _FULL_SHARE and not plan.relaxed
        secant = (s, y) if curved else None
        return ConstrainedReport(True, False, x, f, None, gain, left, sy, full, drop, secant)

    def plan(self, c: np.ndarray) -> Plan:
        """Solve the subproblem for d = factor @ u, with the constraints linearised about `c`."""
        factor, bounded, count = self.factor, self.bounded, len(self.bounded)
        slopes, rows, levels = self.gradient.dot(factor), self.jacobian.dot(factor), c
        if count:
            rows = np.concatenate((factor.take(bounded, 0), rows))
            levels = np.concatenate((self.point[bounded], c))
        lengths = row_lengths(rows)
        own_lengths = lengths[count:]
        distances = self.violation / own_lengths
        steepness = sqrt(slopes.dot(slopes))
        unit = max(steepness, sqrt(distances.dot(distances))) or 1.0
        rows /= lengths[:, None]
        reach = lengths * unit
        lower, upper = self.row_limits
        region = Region(rows, (lower - levels) / reach, (upper - levels) / reach, len(c))
        u, multipliers, relaxed = solve_qp(self.identity, slopes / unit, region, self.multipliers)
        u *= unit
        multipliers *= unit / lengths
        step = factor.dot(u)

        # Powell's rule: a penalty exceeds its multiplier, and falls towards it gradually.
        needed, slope = abs(multipliers[count:]) * _PENALTY_MARGIN, float(slopes.dot(u))
        if relaxed:
            removed = self.violation - self.violation_of(c + self.jacobian.dot(step))
            penalties = np.maximum(needed, self.penalties)
            # Only the squared violations are sure to fall, so their gradient is what is added.
            pull = distances / own_lengths
            if (fall := pull.dot(removed)) > _LEAST_FALL * pull.dot(self.violation):
                shortfall = slope - penalties.dot(removed) + 0.5 * u.dot(u)
                penalties += pull * max(2 * shortfall / fall, 0.0)
        else:
            removed, cap = self.violation, needed * _PENALTY_CAP + unit / own_lengths
            penalties = np.maximum(needed, np.minimum((needed + self.penalties) * 0.5, cap))
        slope -= float(penalties.dot(removed))
        return Plan(step, u, multipliers, penalties, slope, steepness, relaxed)

    def search(self, plan: Plan) -> Found | None:
        """Backtrack until the merit function is lower.

        With a second-order correction, the search follows the arc t step + t² correction (Mayne
        and Polak 1982), which keeps to the bounds as the two steps do.
        """
        step, whitened, _, penalties, slope, _, _ = plan
        noise = self.objective.noise(self.f) + float(penalties.dot(self.rounding))
        point, sizes = self.point, np.maximum(abs(self.point), self.typical)
        shares = abs(step) / sizes
        length = shares.item(shares.argmax())
        if not (slope <= noise and self.space.eps < length < inf):
            return None
        merit = self.f + float(penalties.dot(self.violation))
        share, move, corrected = 1.0, step, None
        if length > _LONGEST_LEAP and not self.is_feasible(self.violation):
            leap = float(abs(step).max() / sizes.max())
            if leap > _LONGEST_LEAP and self.gradient.dot(step) < 0.5 * slope:
                share = 1 / leap
                move, whitened = step * share, whitened * share
        while True:
            sample = self.evaluate(point + move)
            change = nan
            if sample.excess < inf and self.is_within_funnel(sample):
                change = sample.f + float(penalties.dot(sample.violation)) - merit
            if change <= _SUFFICIENT * share * slope + (noise if share == 1.0 else 0.0):
                if derivatives := self.differentiate(sample):
                    return Found(sample, derivatives, share, whitened)
                change = nan
            if move is step and (corrected := self.corrected(plan, sample, merit)):
                move, whitened = corrected.step, corrected.whitened
                continue
            share *= min(max(interpolate(change, share * slope, nan), _LEAST_CUT), _MOST_CUT)
            if -share * slope <= noise or share * length <= self.space.eps or share < _SHORTEST:
                return None
            move, whitened = step * share, plan.whitened * share
            if corrected:
                move += (corrected.step - step) * share**2
                whitened += (corrected.whitened - plan.whitened) * share**2

    def corrected(self, plan: Plan, sample: Sample, merit: float) -> Plan | None:
        """The plan with a second-order correction, if its step has failed at `sample`.

        None unless the constraints' curvature has spoilt a good step (the Maratos effect).
        """
        if plan.relaxed or not (sample.excess < inf and plan.penalties.dot(sample.violation) > 0):
            return None
        c = sample.c - self.jacobian.dot(plan.step)
        expected_f = sample.f - float(plan.multipliers[len(self.bounded) :].dot(c - self.c))
        if not expected_f - merit < _WORTH_CORRECTING * plan.slope:
            return None
        second = self.plan(c)
        correction = second.whitened - plan.whitened
        short = correction.dot(correction) < plan.whitened.dot(plan.whitened)
        return second if short and not second.relaxed else None

    def is_within_funnel(self, sample: Sample) -> bool:
        return self.ceiling == inf or self.funnel.dot(sample.violation) <= self.ceiling

    def multipliers_at(self, plan: Plan, share: float) -> np.ndarray:
        """The constraints' multipliers after a `share` of the plan's step."""
        multipliers = plan.multipliers[len(self.bounded) :]
        if share < 1:
            multipliers = multipliers * share + self.multipliers[len(self.bounded) :] * (1 - share)
        # A step that mostly mends violations has multipliers that echo B rather than the gradient.
        if (length := sqrt(plan.whitened.dot(plan.whitened))) > plan.steepness:
            multipliers = multipliers * (plan.steepness / length)
        return multipliers

    def pause(self) -> None:
        self.measure_rows()

    def linearise(self) -> Derivatives | None:
        if self.constraints.differenced:  # they may have been refined
            return self.derivatives_at(self.here(), self.g)
        return Derivatives(self.g, self.gradient, self.jacobian)

    def follow(self, lead: Lead) -> None:
        assert isinstance(lead, ConstrainedLead)
        assert lead.derivatives is not None
        free, s = self.free, lead.sample.point - self.point
        y = lead.derivatives.gradient - self.gradient
        y -= lead.multipliers.dot(lead.derivatives.jacobian - self.jacobian)
        self.move_to(lead.sample)
        self.g, self.gradient, self.jacobian = lead.derivatives
        self.measure_rows()
        self._next = None
        if lead.restored:  # keep closer to the constraints from now on
            self.funnel, self.ceiling = 1 / self.magnitudes, min(self.ceiling / 4, 1.0)
        if lead.restored or (lead.overlooked and s.any()):
            self.begin_model(free * self.typical / self.typical.max())
        if s.any() and not lead.restored and np.isfinite(self.factor).all():
            u = np.linalg.lstsq(self.factor, s)[0]
            self.factor, _ = update_factor(self.factor, u, y.dot(self.factor), self.fresh)
            self.fresh = False

    def finish(self, stop: Stop) -> Stop:
        if self.factor.size:
            self._next = self._next or self.plan(self.c)
        return super().finish(stop)

    def fields(self) -> dict[str, Any]:
        multipliers = np.zeros(len(self.c))
        if self._next is not None:
            multipliers = self._next.multipliers[len(self.bounded) :]
        found = {"multipliers": self.space.asarray(self.constraints.one_sided(multipliers))}
        if self.constraints.differenced and self.g is not None and not self.free.all():
            found["jac"] = self.space.where(self.space.asarray(self.free) == 0, nan, self.g)
        return super().fields() | found


class UnconstrainedSLSQP(QuasiNewton):
    """`SLSQP` on a problem with bounds at most, whose subproblems need no active-set solver."""

    spec, options_type = SLSQP.spec, SLSQPOptions

    def __init__(self, problem: Problem, options: SLSQPOptions) -> None:
        inverse = DenseInverse(problem.space, problem.box is not None)
        super().__init__(problem, options, inverse, Wolfe())

    def fields(self) -> dict[str, Any]:
        return {"multipliers": self.space.zeros(0), "maxcv": 0.0}
