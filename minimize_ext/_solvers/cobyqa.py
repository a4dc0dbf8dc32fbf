"""Constrained optimisation by quadratic approximations, which turn to regression under noise."""

from dataclasses import dataclass
from math import inf, isnan

import numpy as np

from .._parts import checks
from .._parts.arrays import Array
from .._parts.constraints import EMPTY
from .._parts.direct.noisy_search import NoisySearch
from .._parts.direct.recalling_model import RecallingModel
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, Report
from .._parts.state import stored
from .._parts.stop import Cause, Stop
from .cobyla import COBYLA, COBYLAOptions, Trust
from .solver import SUCCESS, Options, Spec

# The resolution falls by the first of these factors, or by up to the second after a shorter step.
_FINER, _FINEST = 0.2, 1e-2
# From this resolution on, models that promise less than this share of f's scale are verified.
_CLOSE, _NEGLIGIBLE = 1e-2, 1e-8
# Over a tiny share of the first edges, a smooth f changes by less than so many times its share.
_ABRUPT = 100.0
# Interpolation gives way to regression once the simplex's values differ by so many deviations.
_CLEAR_AT_FIRST, _CLEAR = 1e5, 1e3
# SciPy's statuses of two kinds of success, and its words for them.
_AT_TARGET, _ALL_FIXED = 1, 2
_SUCCESSES: dict[int | None, str] = {
    _AT_TARGET: "The target objective function value has been reached.",
    _ALL_FIXED: "All variables are fixed by the bound constraints.",
}


@dataclass(slots=True, kw_only=True)
class COBYQAOptions(Options):
    initial_tr_radius: float | None = None
    final_tr_radius: float | None = None
    feasibility_tol: float | None = None
    f_target: float = -inf
    scale: bool = False

    def __post_init__(self) -> None:
        self.initial_tr_radius = checks.positive("initial_tr_radius", self.initial_tr_radius)
        self.final_tr_radius = checks.tolerance("final_tr_radius", self.final_tr_radius)
        self.feasibility_tol = checks.tolerance("feasibility_tol", self.feasibility_tol)
        self.f_target = checks.number("f_target", self.f_target)
        if (self.final_tr_radius or 0.0) > (self.initial_tr_radius or inf):
            raise ValueError("`final_tr_radius` (or `tol`) must not exceed `initial_tr_radius`.")


class COBYQA(COBYLA):
    r"""Minimisation without derivatives, of a function that may be noisy, with any constraints.

    It is a trust-region method on quadratic models, with the steps of `cobyla`. The models
    interpolate at a simplex, and their curvature fits the points that have lately left it.

    One extra call shows whether `fun` is :doc:`noisy <../noise>`. If so, the models are fitted by
    regression over a region that stays wide enough to see through the noise. The result then has
    the point that the model trusts, with the model's value as `fun`, and `success` means that
    nothing more can be told from the noise. It suits up to about 25 variables; beyond, use `cmaes`.

    As in SciPy, `callback` follows every call of `fun`, and the result has `maxcv`. `maxfev` is
    500 n by default, and at least 1000.

    Parameters
    ----------
    initial_tr_radius : float, optional
        The first change of each variable. By default it follows the size of that variable.
    final_tr_radius : float, optional
        The final resolution, in the units of x. The default is relative to x. Under noise the
        radius stays as wide as the noise calls for.
    feasibility_tol : float, optional
        The violation of a constraint that is acceptable. The default is free of units.
    f_target : float
        Stop at a feasible point where f is at most this.
    scale : bool
        Whether the two radii are shares of half the range between the bounds, if all are finite.

    References
    ----------
    Ragonneau (2022), Model-based derivative-free optimization methods and software.
    Powell (2004), Least Frobenius norm updating of quadratic models that satisfy interpolation
    conditions.
    MacKay (1992), Bayesian interpolation.
    """

    spec = Spec(
        "cobyqa",
        "COBYQA",
        gradient=False,
        bounds=True,
        constraints=True,
        dense=True,
        reports_calls=True,
        tol=("final_tr_radius",),
        status=dict.fromkeys(Cause, -2)
        | {
            Cause.CONVERGED: 0,
            Cause.CALLBACK: 3,
            Cause.EVALUATIONS: 5,
            Cause.TIME: 5,
            Cause.ITERATIONS: 6,
            Cause.INFEASIBLE: -1,
        },
        headings={
            "told from the noise": SUCCESS,
            SUCCESS: "The lower bound for the trust-region radius has been reached.",
            Cause.INFEASIBLE.value: "Did not converge to a solution satisfying the constraints.",
        },
        messages={
            Cause.CALLBACK: "The callback requested to stop the optimization procedure.",
            Cause.EVALUATIONS: "The maximum number of function evaluations has been exceeded. "
            "Raise `maxfev` to go on.",
            Cause.ITERATIONS: "The maximum number of iterations has been exceeded. "
            "Raise `maxiter` to go on.",
        },
    )
    options_type = COBYQAOptions
    trust = Trust(shortest=0.1, retreat=0.8, farthest=10.0, stretch=30.0, lifetime=30, checkup=100)

    search: NoisySearch = stored("noisy_search")
    tested: bool = stored("tested_for_noise", False)
    first_f: float = stored("first_f", inf)
    row_noise: np.ndarray = stored("row_noise", EMPTY, on_host=True)
    """Roughly, that of each constraint."""
    is_regressing: bool = stored("is_regressing", False)
    """Whether noise has put an end to interpolation."""

    def __init__(self, problem: Problem, options: COBYQAOptions) -> None:
        table = COBYLAOptions(
            rhobeg=options.initial_tr_radius,
            tol=options.final_tr_radius,
            catol=options.feasibility_tol,
            f_target=options.f_target,
        )
        super().__init__(problem, table)
        self.simplex, self.search = RecallingModel(), NoisySearch(problem)
        if options.scale and np.isfinite(widths := self.high - self.low).all():
            self.units = np.where(self.free, widths / 2, 1.0)

    @classmethod
    def default_limits(
        cls, n: int, maxiter: float | None, maxfev: float | None
    ) -> tuple[float, float]:
        return inf if maxiter is None else maxiter, max(1000, 500 * n) if maxfev is None else maxfev

    def step(self) -> Report:
        if self.is_regressing:
            return self.noisy_step()
        if not (self.tested or self.outdated):
            return self.test_for_noise()
        return super().step()

    def test_for_noise(self) -> Report:
        """Measure the noise, if f jumps over a tiny share of the first simplex."""
        simplex, objective, noise = self.simplex, self.objective, 0.0
        share, edges = self.precision**0.45, simplex.points[1:].diagonal() - simplex.points[0]
        beside = self.evaluate_at(simplex.points[0] + share * edges)
        jumps = abs(np.append(beside.f - self.f, beside.c - self.c))
        rises = abs(simplex.rises).sum(axis=0)
        smooth = _ABRUPT * share * rises + np.append(objective.noise(self.f), self.noise[1:])
        jumps = np.where((smooth < jumps) & (jumps < inf), jumps, 0.0)
        if jumps[0]:
            view = self.search.view
            noise = view.noise_at(simplex.points[0], self.f, abs(edges))
            noise = noise or view.scatter_at(self.x, self.f)  # a NaN spoils the first
        objective.scales.note_noise(noise, self.f, noise > 0)
        self.tested, self.first_f, self.row_noise = True, self.f, jumps[1:]
        self.is_regressing = bool(rises[0] < _CLEAR_AT_FIRST * noise)
        return BUSY

    def noisy_step(self) -> Report:
        search = self.search
        if (verdict := self.step_with(search, self.c, self.first_f)) is not None:
            raise verdict
        self.objective.scales.note_noise(search.noise, self.f, True)
        self.require_above_target()
        return ITERATED

    def finer_resolution(self) -> float:
        plan, scale = self.plan(), min(abs(self.f), abs(self.first_f - self.f))
        length = float(abs(plan.step).max())
        ended = plan.gain <= _NEGLIGIBLE * scale and self.resolution <= _CLOSE
        if ended and self.options.tol is None and self.is_strictly_feasible(self.violation):
            return 0.0
        return min(max(3 * length, _FINEST * self.resolution), _FINER * self.resolution)

    def reduce_resolution(self) -> Report:
        spreads = abs(self.simplex.rises).max(axis=0)
        blurred = spreads < _CLEAR * np.append(self.objective.scales.noise, self.row_noise)
        active = (self.multipliers != 0) | (self.violation > 0)
        self.is_regressing = bool(
            (blurred[1:] & active).any()
            or (blurred[0] and not self.search.view.is_on_step(self.x, self.f))
        )
        return BUSY if self.is_regressing else super().reduce_resolution()

    def incumbent(self) -> tuple[Array, float]:
        """In the middle of a step, a point may have been lower than the centre."""
        objective = self.objective
        trusted = self.constraints is None and not self.search.has_begun
        if objective.best_x is not None and (
            isnan(self.f) or (trusted and objective.best_f < self.f)
        ):
            return objective.best_x, objective.best_f
        return self.x, self.f

    def finish(self, stop: Stop) -> Stop:
        if stop.cause is Cause.CALLBACK:
            self.x, self.f = self.incumbent()
            if self.constraints is not None and not self.c.size:  # at the very first call
                self.violation = self.violation_of(
                    self.constraints.values(self.space.to_host(self.x))
                )
        elif stop.cause is Cause.CONVERGED:
            status = stop.status if self.free.any() else _ALL_FIXED
            stop = Stop(stop.cause, _SUCCESSES.get(status, stop.message), status)
        if self.search.has_begun:  # the lowest value was only the luckiest
            self.returns_best = False
            return stop
        return super().finish(stop)
