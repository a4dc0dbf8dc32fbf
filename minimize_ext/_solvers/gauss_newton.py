"""Gauss-Newton with Levenberg-Marquardt damping."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from math import inf, isfinite
from typing import Any

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.arrays.floats import FLOATS, Each
from .._parts.fitting.covariance import covariance, with_checked_slopes
from .._parts.fitting.damping import (
    FIRST_DAMPING,
    WORST_RATIO,
    gain_ratio,
    has_leapt,
    is_hidden,
    next_damping,
)
from .._parts.fitting.fit_model import FitModel, Step
from .._parts.fitting.fit_point import FitPoint, Residuals
from .._parts.fitting.jacobians import DenseJacobian
from .._parts.fitting.jump_watch import JumpWatch
from .._parts.fitting.losses import LOSSES
from .._parts.fitting.probes import contradicts, nonlinear_variables
from .._parts.fitting.roughness import Miss
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, STALLED, Lead, Model, Report
from .._parts.state import stored
from .._parts.stop import Cause, Stop
from .._parts.tolerances import Tolerances, relative_step, tolerances
from .solver import NEWTON_SLACK, Options, Pace, Solver, Spec

# In one step, the residuals may shrink by this factor more than the remembered scale.
_SCALE_LAG = 100.0
_NOT_FINITE = (
    "NaN result encountered: the residuals or their Jacobian are not finite at the start. Check "
    "the data for NaN or inf (`numpy.ma.masked_invalid` leaves those out), or choose another `x0`."
)
_UNMOVED = (
    "The residuals do not change over any finite-difference step. Start from an `x0` at which the "
    "model is of about the size of the data, or pass `jac`."
)
# Finding the variables that act linearly takes a call for each.
_AMPLITUDES_UP_TO = 30
# An iterative solver's tolerance, at its loosest and when its step is to show that nothing is left.
_ROUGH_TOLERANCE, _FINE_TOLERANCE = 0.1, 1e-4
# By default, a failed trial that promised less than this share of f is not tried again shorter.
_LEAST_PROMISE = 1e-12
# Damping is dropped where it cuts a slight gain by this factor. Else a fit can crawl for ever.
_OVERDAMPED = 10.0
# A trial is improved on if its gain ratio is this far from one.
_DISAPPOINTING = 0.1
# The least `caution`. It falls by the second factor after a good step, and else rises by the third.
_LEAST_CAUTION, _BOLDER, _WARIER = 1e-3, 4.0, 16.0
# Undamped steps in a row, in `escape`.
_MOST_STRIDES = 6
# A jump is news if it is this many times as long as the one that the differences allow for.
_NEW_JUMP = 2.0
# A step went as planned if it gained this share of its promise.
AS_PLANNED = 0.25


def share_of_cost(space: Space, x_before: Array, f_before: Each, x: Array, f: Each) -> Each:
    return space.each.divide(f_before - f, f_before)


@dataclass(slots=True, kw_only=True)
class GaussNewtonOptions(Options):
    loss: str = "linear"
    f_scale: float = 1.0
    damping: float = FIRST_DAMPING
    x_scale: Any = "jac"
    ftol: float | None = None
    xtol: float | None = None
    gtol: float | None = None

    def __post_init__(self) -> None:
        self.loss = checks.choice("loss", self.loss, LOSSES)
        self.f_scale = checks.positive("f_scale", self.f_scale)
        self.damping = checks.number("damping", self.damping, 0, 1e20)

    def tolerances(self) -> Tolerances:
        ftol, xtol = checks.number("ftol", self.ftol, 0), checks.number("xtol", self.xtol, 0)
        steps = ("xtol", xtol, relative_step(xtol)), ("ftol", ftol, share_of_cost)
        return tolerances(checks.number("gtol", self.gtol, 0), inf, *steps)

    def sizes(self, space: Space) -> Array | None:
        """`x_scale` as a vector, or None to go by the Jacobian."""
        if isinstance(self.x_scale, str):
            checks.choice("x_scale", self.x_scale, ("jac",))
            return None
        sizes = checks.array("x_scale", self.x_scale, space)
        usable = tuple(sizes.shape) in ((), (space.n,))
        if not (usable and space.xp.all((sizes > 0) & (sizes < inf))):
            raise ValueError(
                "`x_scale` must be 'jac', a positive number, or one for each variable."
            )
        return sizes + space.zeros(space.n)


class GaussNewton(Solver):
    r"""Nonlinear least squares, by Gauss-Newton steps with Levenberg-Marquardt damping.

    `fun` returns the vector of residuals :math:`r`, and `jac`, if given, its m-by-n Jacobian
    :math:`J`: an array, a sparse matrix or a `LinearOperator`. The last two need only O(m + n)
    memory of their own. The method minimises :math:`\frac12 \|r\|^2` with steps that solve
    :math:`(J^T J + \mu D^2) s = -J^T r`, where :math:`D` scales the columns of :math:`J`, and
    :math:`\mu` falls while the steps gain what they promise.

    The result adds `residuals`, the mask `at_bound`, and `covariance`, whose diagonal holds the
    squared standard errors of `x`. Its `fun` is the summed loss, and `jac` its gradient.

    Parameters
    ----------
    loss : {"linear", "huber", "soft_l1", "cauchy"}
        The last three give outliers less weight, as in `scipy.optimize.least_squares`.
    f_scale : float
        The size from which such a loss treats a residual as an outlier.
    damping : float
        The first :math:`\mu`. With zero, steps are undamped until one disappoints.
    x_scale : "jac", float or array
        The typical size of each variable, to use for :math:`D^{-1}` in place of the columns'.
    jac_sparsity : sparse matrix or array, optional
        Where the m-by-n Jacobian may be nonzero. Finite differences then move many variables in
        each call, and the Jacobian is kept sparse. It has no effect if `jac` is a function.
    ftol : float, optional
        Stop when a step that went as planned lowers f by less than ``ftol * f``.
    xtol : float, optional
        Stop when such a step is shorter than ``xtol * (xtol + norm(x))``.
    gtol : float, optional
        Stop when no component of the projected gradient exceeds this. Without any of the three
        tolerances, the test is free of units.

    References
    ----------
    Madsen, Nielsen and Tingleff (2004), Methods for Non-Linear Least Squares Problems.
    Transtrum and Sethna (2012), Improvements to the Levenberg-Marquardt algorithm for nonlinear
    least-squares minimization.
    """

    spec = Spec(
        "gauss_newton",
        bounds=True,
        residuals=True,
        tol=("ftol", "xtol"),
        messages={Cause.NOT_FINITE: _NOT_FINITE},
    )
    options_type = GaussNewtonOptions
    pace = Pace(slack=NEWTON_SLACK)
    objective: Residuals
    point: FitPoint

    r: Array = stored("residuals")
    matrix: Array | None = stored("jacobian")
    entries: Array | None = stored("jacobian_entries")
    """The Jacobian, if it is dense or has a given pattern. Others are asked for again."""
    damping: float = stored("damping")
    scale: Array = stored("scale")
    peak: Array = stored("peak")
    """The largest size that each variable has had."""
    caution: float = stored("caution", 1.0)
    """See `FitModel`."""
    inner_tolerance: float = stored("inner_tolerance", _ROUGH_TOLERANCE)
    fresh: bool = stored("fresh", True)
    """Whether no step has been taken yet."""
    jumps: JumpWatch = stored("jumps")

    def __init__(self, problem: Problem, options: GaussNewtonOptions) -> None:
        super().__init__(problem, options)
        self.loss, self.f_scale = LOSSES[options.loss], options.f_scale
        self.objective.use_loss(self.loss, self.f_scale)
        self.x_scale, self.least_damping = options.sizes(self.space), self.space.eps**2
        self.damping = max(options.damping, self.least_damping)
        self.scale = self.peak = self.space.zeros(self.space.n)
        self.jumps, self.failed = JumpWatch(problem, self.objective), False
        self._slopes_hold = True
        """Whether the Jacobian is fit to give a covariance."""
        self._plan: tuple[FitModel, Step, float] | None = None
        self._undamped: Step | None = None

    def start(self, x0: Array) -> None:
        self.evaluate_start(x0)
        self._move_to(self.objective.take_latest())
        if not self.fetch(self.space.max_abs(self.g))[0] < inf:
            raise Stop(Cause.NOT_FINITE)

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        if self.r is not None:
            terms = self.loss and self.loss(space.xp, self.r, self.f_scale)
            jacobian = self.objective.jacobian_from(self.entries)
            jacobian = jacobian if self.matrix is None else DenseJacobian(space, self.matrix)
            self.point = FitPoint(self.x, self.f, self.r, terms, jacobian, self.g, self.entries)

    def follow(self, lead: Lead) -> None:
        if self.jumps.found and lead.overlooked and lead.f < self.f:  # jumps were not the obstacle
            self.objective.wide.give_up(lead.f)
        self._move_to(self.objective.take_latest())

    def _move_to(self, point: FitPoint) -> None:
        self.point, self.x, self.f, self.g, self.r = point, point.x, point.f, point.g, point.r
        self.matrix = point.jacobian.matrix if isinstance(point.jacobian, DenseJacobian) else None
        self.entries, self._plan, self._undamped = point.entries, None, None
        self.fetch()

    def pause(self) -> None:
        if self.point.jacobian is None:
            self.objective.gradient_at(self.point)
            self._move_to(self.objective.take_latest())
        self.objective.check_pattern(self.point)  # before a verification spends calls in vain

    def plan(self) -> tuple[FitModel, Step, float]:
        """The model at `x`, the step to try first, and its damping."""
        if self._plan is None:
            model = FitModel(self.problem, self.point, self.scale, self.x_scale, self.caution)
            damping, noise = self.damping, self.objective.noise(self.f, model.size)
            step = model.step(damping, self.inner_tolerance)
            if is_hidden(step.free_gain, self.f, noise):
                self._undamped = undamped = model.step(self.least_damping, _FINE_TOLERANCE)
                if step.free_gain <= noise or undamped.free_gain > _OVERDAMPED * step.free_gain:
                    damping, step = self.least_damping, undamped
            self._plan = model, step, damping
        return self._plan

    def model(self) -> Model:
        model, _, _ = self.plan()
        if self._undamped is None:
            self._undamped = model.step(self.least_damping, _FINE_TOLERANCE)
        if self.jumps.hides(self._undamped.free_gain, self.point):
            return Model(self._undamped.s * 0.0, 0.0, model.jacobian.norms**2)
        differences, flattest = self.objective.differences, 0.0
        if differences is not None and self.f > self.objective.noise(self.f):
            flattest = differences.flattest(self.objective.precision)
        return Model(self._undamped.s, self._undamped.free_gain, model.jacobian.norms**2, flattest)

    def contradicts_gradient(self) -> bool:
        objective = self.objective
        return not (objective.differenced or self.jumps.found) and contradicts(
            self.problem, objective, self.point, self.peak
        )

    def step(self) -> Report:
        space, objective, point = self.space, self.objective, self.point
        if point.jacobian is None:
            self.pause()
            return BUSY
        if self._adopt_jump(self.jumps.behind_slow_steps(point)):
            return BUSY
        model, step, damping = self.plan()
        noise, peak = objective.noise(point.f, model.size), space.maximum(self.peak, abs(point.x))
        if self.fresh and self._fit_amplitudes(model):
            return ITERATED
        trial, gain, ratio = self._try(model, step, damping, peak, noise)
        as_planned, misses = ratio > AS_PLANNED, list[Miss]()
        while ratio <= 0:
            if not step.free_gain > noise + _LEAST_PROMISE * point.f * self.tolerances.by_default:
                objective.note_terms(model.size)
                return STALLED
            if self._adopt_jump(self.jumps.behind_failure(point, step, trial, misses)):
                return BUSY
            damping = next_damping(FLOATS, damping, ratio, step.curvature)
            step = model.step(damping, self.inner_tolerance)
            trial, gain, ratio = self._try(model, step, damping, peak, noise)

        error = abs(1 - ratio)  # that of the model, as a share of its promise
        self.damping = max(next_damping(FLOATS, damping, ratio, step.curvature), self.least_damping)
        caution = self.caution / _BOLDER if as_planned else self.caution * _WARIER
        self.caution = min(max(caution, _LEAST_CAUTION), 1.0)
        self.inner_tolerance = min(max(error, _FINE_TOLERANCE), _ROUGH_TOLERANCE)
        # Columns that shrink along with the residuals have not ceased to be felt. In float32, even
        # the least damping of their old scale would hold their variables still.
        self.scale = model.scale * min(_SCALE_LAG * (trial.f / point.f) ** 0.5, 1.0)
        self.peak, self.fresh = peak, False
        self.jumps.note_step(point, gain, error > AS_PLANNED or not as_planned)
        self._move_to(trial)
        if self.matrix is None:  # planning would call the user's operator
            left = gain * min(error, 1.0) ** 2 if as_planned else gain
        else:
            model, step, _ = self.plan()
            left = step.free_gain
        objective.note_terms(model.size)
        return Report(True, False, point.x, point.f, None, gain, left, 0.0, as_planned)

    def _adopt_jump(self, jump: float) -> bool:
        """Go over to differences that span a `jump`, if it is news, and say whether it was."""
        objective, point, wide = self.objective, self.point, self.objective.wide
        if not jump > _NEW_JUMP * wide.jump:
            return False
        wide.begin(jump, point.f, point.jacobian.matrix)
        if wide.applies:
            objective.gradient_at(point)
        self._move_to(objective.take_latest() if wide.applies else point)
        if self.jumps.found:  # then the failures were no fault of the steps
            self.damping, self.scale = min(self.damping, FIRST_DAMPING), self.scale * 0.0
        return True

    def escape(self, negligible: float, stalled: bool) -> bool:
        """Try a run of undamped steps, of which only the last must lower f.

        In a narrow, curved valley, any step short enough to go downhill may gain less than the
        noise in f. A long one leaves the floor, and the next ones come back to it further on.
        """
        if not stalled or self.jumps.found:
            return False
        space, objective, point = self.space, self.objective, self.point
        sizes = space.maximum(abs(self.x), 1e-4 * self.peak) + space.tiny
        for _ in range(_MOST_STRIDES):
            model = FitModel(self.problem, point, self.scale, self.x_scale, self.caution)
            step = model.step(self.least_damping, _FINE_TOLERANCE)
            if not (
                step.promised > negligible and space.floats(space.max_abs(step.s / sizes))[0] < 1
            ):
                break
            point, _ = objective.evaluate(step.x)
            if not isfinite(point.f):
                break
            objective.differentiate(point)
            if not isfinite(*space.floats(space.max_abs(point.jacobian.norms * point.x))):
                break
            if point.f < self.f - negligible:
                self._move_to(point)
                return True
        return False

    def _fit_amplitudes(self, model: FitModel) -> bool:
        """Where the data dwarf the model, make a step in the variables that act linearly.

        A full step would ask the others for changes that are too large by the same factor. Of
        28 fits from all ones to data of size 1e9, this finds the best in 28, against 17 without.
        """
        space, point = self.space, self.point
        dwarfed = 0 < 10 * model.size < (2 * point.f) ** 0.5
        if not (dwarfed and 1 < space.n <= _AMPLITUDES_UP_TO):
            return False
        linear = model.holding(nonlinear_variables(self.problem, self.objective, point))
        step = linear.step(self.least_damping, _FINE_TOLERANCE)
        trial, _, ratio = self._try(linear, step, 0.0, space.zeros(space.n), inf)
        if ratio > 0:
            self.fresh = False
            self._move_to(trial)
        return ratio > 0

    def _try(
        self, model: FitModel, step: Step, damping: float, peak: Array, noise: float
    ) -> tuple[Any, float, float]:
        """Where the step leads, its gain, and its gain ratio: positive if it is to be taken."""
        objective, point = self.objective, self.point
        if not step.promised > 0:
            return None, 0.0, 0.0
        trial, gain = objective.evaluate(step.x, point)
        ratio = gain_ratio(FLOATS, gain, step.promised)
        if abs(1 - ratio) > _DISAPPOINTING and isfinite(trial.f) and step.promised > 4 * noise:
            x = model.improve(step, trial, gain, damping)
            if x is not None:
                other, other_gain = objective.evaluate(x, point)
                if other_gain > gain:
                    trial, gain = other, other_gain
                    ratio = gain_ratio(FLOATS, gain, step.promised)
        if ratio > 0:
            objective.differentiate(trial)
            if not self._is_sound(trial, step, peak):
                ratio = WORST_RATIO
        return trial, gain, ratio

    def _is_sound(self, trial: FitPoint, step: Step, peak: Array) -> bool:
        """Whether the Jacobian is finite, and no variable has leapt to where nothing feels it."""
        space, norms = self.space, trial.jacobian.norms
        lost = has_leapt(norms, self.point.jacobian.norms, step.s, peak)
        largest, leap = space.floats(space.max_abs(norms), space.max_abs(space.keep(peak, lost)))
        return isfinite(largest) and not leap

    def finish(self, stop: Stop) -> Stop:
        if self.entries is not None and stop.cause in (Cause.CONVERGED, Cause.STALLED):
            try:
                self.objective.check_pattern(self.point)
            except Stop as found:
                stop = found.with_traceback(None)
        if stop.cause is Cause.CONVERGED and self._has_seen_no_slope():
            stop = Stop(Cause.STALLED, _UNMOVED)
        if stop.cause is Cause.CONVERGED:
            checked = None
            with suppress(Stop):  # the run has succeeded, though a limit may forbid this
                checked = with_checked_slopes(self.problem, self.objective, self.point)
            self.point, self._slopes_hold = checked or self.point, checked is not None
        self.failed = stop.cause not in (Cause.CONVERGED, Cause.CALLBACK)
        return stop

    def _has_seen_no_slope(self) -> bool:
        """Whether the run is still at its start, because every difference there was zero."""
        space, box = self.space, self.box
        slopes = self.entries if self.matrix is None else self.matrix
        if not (self.fresh and self.objective.differenced and self.f > 0) or slopes is None:
            return False
        return not space.any(slopes != 0) and (box is None or space.any(box.lower < box.upper))

    def fields(self) -> dict[str, Any]:
        space, objective, x, r, errors = self.space, self.objective, self.x, self.r, None
        if r is None or (self.failed and objective.best_f < self.f):
            # The result shows the best point, where nothing else is known.
            x, r = x if objective.best_x is None else objective.best_x, objective.best_r
        elif self._slopes_hold:
            errors = covariance(self.problem, self.point)
        return {
            "residuals": None if r is None else space.copy(r),
            "covariance": errors,
            "at_bound": self._at_bound(x),
        }

    def _at_bound(self, x: Array) -> Array:
        if self.box is None:
            return self.space.xp.zeros_like(x, dtype=self.space.xp.bool)
        return (x == self.lower) | (x == self.upper)
