"""Gauss-Newton with Levenberg-Marquardt damping."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.arrays.floats import FLOATS, Each
from .._parts.fitting.damping import FIRST_DAMPING, gain_ratio, has_leapt, is_hidden, next_damping
from .._parts.fitting.fit_model import FitModel, Step, held_variables
from .._parts.fitting.fit_point import FitPoint, Residuals
from .._parts.fitting.jacobians import DenseJacobian
from .._parts.fitting.linear_fit import covariance
from .._parts.fitting.losses import LOSSES
from .._parts.fitting.probes import contradicts, nonlinear_variables
from .._parts.fitting.roughness import Miss, Roughness
from .._parts.fitting.wide_differences import wide_jacobian
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, STALLED, Lead, Model, Report
from .._parts.state import stored
from .._parts.stop import Cause, Stop
from .._parts.tolerances import Tolerances, relative_step, tolerances
from .solver import NEWTON_SLACK, Options, Pace, Solver, Spec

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
# Without a dense Jacobian, the covariance takes two products for each variable.
_COVARIANCE_UP_TO = 200
# The iterative solver's tolerance when its step is to show that nothing is left to gain.
_FINE_TOLERANCE = 1e-4
# Undamped steps in a row, in `escape`.
_MOST_STRIDES = 6
# A step is short if it gains less than this share of f / m, as one of a standard error would.
_CRAWL = 0.1
# Where the model jumps about, f may hide a gain of this many times its nominal noise.
_HIDDEN = 8.0
# For the covariance of a model that jumps about, differences go so many standard errors each way.
_ERRORS_SPANNED = 2.0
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
    inner_tolerance: float = stored("inner_tolerance", 0.1)
    fresh: bool = stored("fresh", True)
    """Whether no step has been taken yet."""
    crawls: int = stored("crawls", 0)
    """The steps since the first that went unlike its plan, though it was short."""

    def __init__(self, problem: Problem, options: GaussNewtonOptions) -> None:
        super().__init__(problem, options)
        self.loss, self.f_scale = LOSSES[options.loss], options.f_scale
        self.objective.use_loss(self.loss, self.f_scale)
        self.x_scale, self.least_damping = options.sizes(self.space), self.space.eps**2
        self.damping = max(options.damping, self.least_damping)
        self.scale = self.peak = self.space.zeros(self.space.n)
        self.failed = False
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
        if self._is_rough and lead.overlooked and lead.f < self.f:  # jumps were not the obstacle
            self.objective.wide.give_up(lead.f)
        self._move_to(self.objective.take_latest())
        self.fetch()

    def _move_to(self, point: FitPoint) -> None:
        self.point, self.x, self.f, self.g, self.r = point, point.x, point.f, point.g, point.r
        self.matrix = point.jacobian.matrix if isinstance(point.jacobian, DenseJacobian) else None
        self.entries, self._plan, self._undamped = point.entries, None, None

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
                if step.free_gain <= noise or undamped.free_gain > 10 * step.free_gain:
                    damping, step = self.least_damping, undamped
            self._plan = model, step, damping
        return self._plan

    def model(self) -> Model:
        model, _, _ = self.plan()
        if self._undamped is None:
            self._undamped = model.step(self.least_damping, _FINE_TOLERANCE)
        # Even a fresh draw of the data would gain only n / m of f.
        hidden = min(
            _HIDDEN * self.objective.noise(self.f), self.f * self.space.n / self.r.shape[0]
        )
        if self._is_rough and self._undamped.free_gain <= hidden:  # f can show no more
            return Model(self._undamped.s * 0.0, 0.0, model.jacobian.norms**2)
        differences, flattest = self.objective.differences, 0.0
        if differences is not None and self.f > self.objective.noise(self.f):
            flattest = differences.flattest(self.objective.precision)
        return Model(self._undamped.s, self._undamped.free_gain, model.jacobian.norms**2, flattest)

    @property
    def _is_rough(self) -> bool:
        """Whether the model has been found to jump about."""
        return self.objective.wide.jump > 0

    @property
    def _may_jump(self) -> bool:
        return self.matrix is not None and self.f < self.objective.wide.barred_above

    def contradicts_gradient(self) -> bool:
        objective = self.objective
        return not (objective.differenced or self._is_rough) and contradicts(
            self.problem, objective, self.point, self.peak
        )

    def step(self) -> Report:
        space, objective, point = self.space, self.objective, self.point
        if point.jacobian is None:
            self.pause()
            return BUSY
        if self._spans(self._jump_behind_crawl()):
            return BUSY
        model, step, damping = self.plan()
        noise, peak = objective.noise(point.f, model.size), space.maximum(self.peak, abs(point.x))
        if self.fresh and self._fit_amplitudes(model):
            return ITERATED
        trial, gain, ratio = self._try(model, step, damping, peak, noise)
        as_planned, misses = ratio > AS_PLANNED, list[Miss]()
        while ratio <= 0:
            if not step.free_gain > noise + 1e-12 * point.f * self.tolerances.by_default:
                objective.note_terms(model.size)
                return STALLED
            if self._spans(self._jump_at(trial, step, misses)):
                return BUSY
            damping = next_damping(FLOATS, damping, ratio, step.curvature)
            step = model.step(damping, self.inner_tolerance)
            trial, gain, ratio = self._try(model, step, damping, peak, noise)
        self.damping = max(next_damping(FLOATS, damping, ratio, step.curvature), self.least_damping)
        # Columns that shrink along with the residuals have not ceased to be felt.
        self.scale = model.scale * min(100 * (trial.f / point.f) ** 0.5, 1.0)
        self.caution = max(self.caution / 4, 1e-3) if as_planned else min(self.caution * 16, 1.0)
        self.inner_tolerance = min(max(abs(1 - ratio), _FINE_TOLERANCE), 0.1)
        self.peak, self.fresh = peak, False
        strained = abs(1 - ratio) > AS_PLANNED or not as_planned
        if self.crawls or (strained and gain * point.r.shape[0] < _CRAWL * point.f):
            self.crawls += 1
        self._move_to(trial)
        self.fetch()
        if self.matrix is None:  # planning would call the user's operator
            left = gain * min(abs(1 - ratio), 1.0) ** 2 if as_planned else gain
        else:
            model, step, _ = self.plan()
            left = step.free_gain
        objective.note_terms(model.size)
        return Report(True, False, point.x, point.f, None, gain, left, 0.0, as_planned)

    def _jump_at(self, trial: FitPoint | None, step: Step, misses: list[Miss]) -> float:
        """The length of a jump that has made trials fail, or zero. It keeps their `misses`."""
        if not self._may_jump or trial is None:
            return 0.0
        around = Roughness(self.problem, self.objective, self.point)
        if not step.promised <= self.space.n * around.scatter**2:
            return 0.0
        misses.append(miss := around.miss(trial))
        if len(misses) < 2 or not miss.outlasts(misses[-2]):
            return 0.0
        misses.clear()
        if self._is_rough and self.objective.wide.applies:  # a wrong `jac` must not pass for noise
            return around.as_noise(miss.error)
        return around.jump_towards(trial.x, trial.r)

    def _jump_behind_crawl(self) -> float:
        """Ever more seldom, look for a jump where steps crawl, as they do beside a spike."""
        crawls = self.crawls
        if crawls < 2 or crawls & (crawls - 1) or self._is_rough or not self._may_jump:
            return 0.0
        return Roughness(self.problem, self.objective, self.point).jump_nearby(crawls)

    def _spans(self, jump: float) -> bool:
        """Go over to differences that span a `jump`, if it is news."""
        objective, point, wide = self.objective, self.point, self.objective.wide
        if not jump > 2 * wide.jump:
            return False
        wide.begin(jump, point.f, point.jacobian.matrix)
        if wide.applies:
            objective.gradient_at(point)
        self._move_to(objective.take_latest() if wide.applies else point)
        if self._is_rough:  # then the failures were no fault of the steps
            self.damping, self.scale = min(self.damping, FIRST_DAMPING), self.scale * 0.0
        self.fetch()
        return True

    def escape(self, negligible: float, stalled: bool) -> bool:
        """Try a run of undamped steps, of which only the last must lower f.

        In a narrow, curved valley, any step short enough to go downhill may gain less than the
        noise in f. A long one leaves the floor, and the next ones come back to it further on.
        """
        space, objective, point = self.space, self.objective, self.point
        sizes = space.maximum(abs(self.x), 1e-4 * self.peak) + space.tiny
        for _ in range(_MOST_STRIDES if stalled and not self._is_rough else 0):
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
                self.fetch()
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
            self.fetch()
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
        if abs(1 - ratio) > 0.1 and isfinite(trial.f) and step.promised > 4 * noise:
            x = model.improve(step, trial, gain, damping)
            if x is not None:
                other, other_gain = objective.evaluate(x, point)
                if other_gain > gain:
                    trial, gain = other, other_gain
                    ratio = gain_ratio(FLOATS, gain, step.promised)
        if ratio > 0:
            objective.differentiate(trial)
            if not self._is_sound(trial, step, peak):
                ratio = -9.0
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
        unmoved = stop.cause is Cause.CONVERGED and self.objective.differenced and self.f > 0
        slopes = self.entries if self.matrix is None else self.matrix
        if unmoved and self.fresh and slopes is not None and not self.space.any(slopes != 0):
            box = self.box
            if box is None or self.space.any(box.lower < box.upper):
                stop = Stop(Cause.STALLED, _UNMOVED)
        if stop.cause is Cause.CONVERGED:
            with suppress(Stop):  # the run has succeeded, though a limit may forbid this
                self._widen_jacobian()
        self.failed = stop.cause not in (Cause.CONVERGED, Cause.CALLBACK)
        return stop

    def _widen_jacobian(self) -> None:
        """Give the covariance slopes that hold for a standard error, if the run's do not."""
        space, objective, point, wide = self.space, self.objective, self.point, self.objective.wide
        if not wide.applies or self.matrix is None or point.f <= objective.noise(point.f):
            return
        around = Roughness(self.problem, objective, point)
        change = _ERRORS_SPANNED * around.scatter
        if (
            wide.change(around.length, point.r.shape[0]) < change / 2
            and around.misleading_move() is not None
        ):
            given = objective.residuals, point.x, point.r, self.matrix, change
            if found := wide_jacobian(space, self.box, *given):
                self.point = replace(point, jacobian=DenseJacobian(space, found[0]))

    def fields(self) -> dict[str, Any]:
        space, objective = self.space, self.objective
        if self.r is None or (self.failed and objective.best_f < self.f):
            # The result shows the best point, where nothing else is known.
            x, r, errors = objective.best_x, objective.best_r, None
        else:
            x, r, errors = self.x, self.r, self._covariance(self.point)
        x = self.x if x is None else x
        return {
            "residuals": None if r is None else space.copy(r),
            "covariance": errors,
            "at_bound": x < x if self.box is None else (x == self.lower) | (x == self.upper),
        }

    def _covariance(self, point: FitPoint) -> Array | None:
        space, objective, xp = self.space, self.objective, self.space.xp
        if point.jacobian is None or (self.matrix is None and space.n > _COVARIANCE_UP_TO):
            return None
        if not isfinite(*space.floats(space.max_abs(point.jacobian.norms))):
            return None
        squares = 2 * point.f
        if (terms := point.terms) is not None:  # Huber, Robust Statistics, section 7.6
            pull = point.pull
            squares, mean = space.floats(space.dot(pull, pull), xp.mean(terms.curvature))
            if not mean > 0:
                return None
            squares /= mean * mean
        accuracy = objective.precision**0.5 if objective.differenced else 100 * space.eps
        held = held_variables(self.box, point.x, point.g)
        return covariance(space, point.jacobian, held, squares, accuracy)
