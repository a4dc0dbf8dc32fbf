"""The covariance matrix adaptation evolution strategy, with restarts and a local polish."""

from dataclasses import dataclass
from math import inf, isfinite, sqrt
from time import monotonic
from typing import Any

import numpy as np

from .._parts import checks
from .._parts.arrays import Array
from .._parts.direct.simplex import FIRST_EDGE
from .._parts.evolution.gaussian import Gaussian, default_popsize
from .._parts.evolution.normals import normals
from .._parts.evolution.probes import confirmed, is_one_valley, repeat
from .._parts.evolution.progress import Progress
from .._parts.evolution.region import Region
from .._parts.evolution.restarts import Restarts
from .._parts.evolution.scans import Scans
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, Lead, Report
from .._parts.state import stored
from .._parts.stop import Cause, Stop, converged, drowned, is_unbounded
from .._parts.tolerances import DEFAULT, Tolerances
from .direct_search import CALLS_PER_VARIABLE, DirectSearch
from .polish import Polish
from .solver import Options, Pace, Spec

# A full model takes about 10 n² calls to learn.
_FULL_UP_TO = 100
# No spread grows beyond this share of the range. The folded function would show no trend.
_MOST_OF_WIDTH = 0.15
# Where f is not finite at x0, so many generations look for a point where it is.
_FIRST_TRIES = 8
# With a budget they go on, in so many ever wider rounds, and then from the narrowest again.
_FIRST_ROUNDS = 8
# A run has settled once its values agree to this share of their scale, or its points to that.
_SETTLED_F, _SETTLED_X = 1e-12, 1e-11
# A run is given up if it is behind the best by so many times its recent gains, or a polish by that.
_HOPELESS, _HOPELESS_POLISH = 3.0, 1e3
# That waits until every spread has fallen to this share, and a large run's polish until that.
_CONTRACTED, _RIPE = 0.15, 0.04
# With many variables, a polish begins only if the budget has room for so many gradients.
_GRADIENTS = 20
# So many directions must all show one smooth valley.
_DIRECTIONS = 3
# Noise rules the ranking once the middle half of a generation is within so many deviations.
_DROWNED = 2.5
# The population is then doubled, up to so often in a run.
_MOST_DOUBLINGS = 3
# Under noise, a value is clearly lower or higher than another by so many deviations.
_SIGNIFICANT = 3.0
# Even the luckiest of a run's values is not so many deviations low, unless it is an outlier.
_OUTLYING = 6.0
# To show that a point is the end, a run starts there again with this share of the sizes.
_RESTART_SHARE = 1e-4
_LOCAL = "The point is a local minimum."
_NO_DOMAIN = "`fun` was not finite at any point that was tried."
_NO_CLAIM = "It is the lowest that the search found, but need not be the global minimum."


def _most_calls(n: int, popsize: int) -> float:
    """The limit on a run that was given none, so that an f that creeps cannot hold it for ever."""
    return int(CALLS_PER_VARIABLE * n * (10 + sqrt(n * popsize)))


@dataclass(slots=True, kw_only=True)
class CMAESOptions(Options):
    sigma0: Any = None
    popsize: int | None = None
    diagonal: bool | None = None
    restarts: bool = True
    ftol: float | None = None
    rng: Any = None

    def __post_init__(self) -> None:
        if (popsize := checks.number("popsize", self.popsize, 2, 1e7)) and popsize % 1:
            raise ValueError(f"`popsize` must be a whole number, not {self.popsize!r}.")
        self.popsize = checks.count("popsize", popsize)
        self.diagonal = checks.switch("diagonal", self.diagonal)
        self.restarts = checks.switch("restarts", self.restarts)
        self.ftol = checks.number("ftol", self.ftol, 0)
        self.rng = checks.converted("rng", self.rng, np.random.default_rng)

    def tolerances(self) -> Tolerances:
        return DEFAULT if self.ftol is None else Tolerances(absolute_gain=self.ftol)


class CMAES(DirectSearch):
    r"""CMA-ES, an evolution strategy for functions that are rugged, noisy or have many minima.

    Each generation ranks a sample :math:`m + \sigma \mathcal{N}(0, C)`. The mean moves to the
    better half, :math:`C` grows along their steps and shrinks along those of the worse half, and
    :math:`\sigma` follows the length of the mean's path. Once the sample lies in one smooth valley,
    `lbfgsb` goes to its bottom. On a rugged function each axis is then searched from end to end.

    **Given `maxfev` or `maxtime`, it spends all of that** on restarts, with growing populations
    and with small ones in between. `success` says that the point is a local minimum, and never that
    it is the global one. See :doc:`global search <../global_search>`.

    Parameters
    ----------
    sigma0 : float or array, optional
        The first standard deviation of each variable. The default is a fifth of the range between
        its bounds, or else follows its size.
    popsize : int, optional
        The points in a generation of the first run. The default is 4 + 3 ln n.
    diagonal : bool, optional
        Whether to learn no correlations, so that time and memory grow only as n. That is the
        default beyond 100 variables.
    restarts : bool
        Whether to spend `maxfev` or `maxtime` on restarts. Otherwise they only limit a single run.
    ftol : float, optional
        A gain that is too small to go on for. The default test is free of units.
    rng : int or numpy.random.Generator, optional
        Seeds the samples. By default every call draws the same ones.

    References
    ----------
    Hansen (2016), The CMA evolution strategy: a tutorial.
    Hansen (2009), Benchmarking a BI-population CMA-ES on the BBOB-2009 function testbed.
    Beyer and Sendhoff (2017), Simplify your covariance matrix adaptation evolution strategy.
    """

    spec = Spec("cmaes", gradient=False, bounds=True, populations=True, tol=("ftol",))
    options_type = CMAESOptions
    pace = Pace(knows_curvature=False, restarts=1)
    measures = True

    region: Region = stored("region")
    scans: Scans = stored("axis_scans")
    gaussian: Gaussian = stored("gaussian")
    progress: Progress = stored("progress")
    restarts: Restarts = stored("restarts")
    local: Polish = stored("polish")
    phase: str = stored("phase", "evolve")
    """Which of `_PHASES` takes the next step."""
    seed: int = stored("seed", 0)
    draws: int = stored("draws", 0)
    first_f: float = stored("first_f", inf)
    run_x: Array = stored("run_x")
    run_f: float = stored("run_f", inf)
    """The value at `run_x`, the present run's best point, or under noise its mean."""
    probed_at: int = stored("probed_at", 0)
    contracted: bool = stored("contracted", False)
    """Whether the run has narrowed to one region."""
    may_polish: bool = stored("may_polish", True)
    """Whether the run has yet to try a polish."""
    rugged: bool = stored("rugged", False)
    """Whether a sample has ever spanned more than one smooth valley."""
    jitter: float = stored("jitter", 0.0)
    """The standard deviation of repeated calls at one point."""
    doublings: int = stored("doublings", 0)
    verified_f: float = stored("verified_f", inf)
    """The value down to which the last verification holds."""
    sure_x: Array = stored("sure_x")
    sure_f: float = stored("sure_f", inf)
    """The last best value that further calls at its point have borne out."""
    has_outliers: bool = stored("has_outliers", False)
    """Whether one was not borne out. From then on, every gain is confirmed before it is taken."""

    def __init__(self, problem: Problem, options: CMAESOptions) -> None:
        super().__init__(problem, options)
        space, n = self.space, self.space.n
        diagonal = n > _FULL_UP_TO if options.diagonal is None else bool(options.diagonal)
        self.popsize = options.popsize or default_popsize(n)
        advice = "Lower `popsize`" if diagonal else "Pass diagonal=True, lower `popsize`"
        elements = 6 * n * self.popsize + (0 if diagonal else 3 * n * n)
        space.require(elements, "The population", f"{advice}, or use `lbfgsb`.")
        self.sigma0 = None if options.sigma0 is None else self._checked(options.sigma0)
        self.seed = 0 if options.rng is None else int(options.rng.integers(2**53))
        self.gaussian, self.progress = Gaussian(space, diagonal), Progress()
        self.restarts, self.local = Restarts(n, self.popsize), Polish(problem)
        self.region = Region(space, self.box)
        self.scans = Scans(problem, self.region)
        self._may_restart = bool(options.restarts)
        self._clock: tuple[float, int] | None = None
        self._most_calls, self._limits_calls = inf, False

    @classmethod
    def default_limits(
        cls, n: int, maxiter: float | None, maxfev: float | None
    ) -> tuple[float, float]:
        calls = _most_calls(n, default_popsize(n)) if maxiter is None else inf
        return inf if maxiter is None else maxiter, calls if maxfev is None else maxfev

    def limits(self, maxiter: float | None, maxfev: float | None) -> tuple[float, float]:
        self._limits_calls = maxfev is not None and maxfev < inf
        if maxiter is None and maxfev is None:
            self._most_calls = _most_calls(self.space.n, self.popsize)
        return inf if maxiter is None else maxiter, inf if maxfev is None else maxfev

    @property
    def has_budget(self) -> bool:
        return self._may_restart and (self._limits_calls or self.objective.deadline < inf)

    @property
    def is_verified(self) -> bool:
        return self.verified_f < inf and self.f >= self.verified_f

    def start(self, x0: Array) -> None:
        self.x, self.f = x0, self.objective.value(x0)
        x, f = x0, self.f if self.f < inf else inf
        self.region.begin(x0, self._first_spreads(x0, f))
        while f == inf and (self.draws < _FIRST_TRIES or self.has_budget):
            x, f = self.look_for_domain()
        self.require_finite(f)
        self.x, self.f, self.first_f, self.draws = x, f, f, max(self.draws, _FIRST_TRIES)
        self.gaussian.begin(self.region.unfold(x), self.region.spreads, self.popsize)
        self.begin_run(x, f)

    def look_for_domain(self) -> tuple[Array, float]:
        """The best of a generation about x0. Each round of tries is twice as wide as the last."""
        rounds, tries = divmod(self.draws, _FIRST_TRIES)
        spreads = self.region.spreads * ((tries + 1) * 2 ** (rounds % _FIRST_ROUNDS))
        offsets = normals(self.space, self.seed, self.draws, self.popsize) * spreads
        points = self.region.fold(self.region.unfold(self.region.origin) + offsets)
        order, values = self.ranked(points)
        self.draws += 1
        return self.best_of(points, order), self.space.floats(values[0])[0]

    def step(self) -> Report:
        self.impose_default_limit()
        return _PHASES[self.phase](self)

    def pause(self) -> None:
        self.impose_default_limit()
        if self.jitter and not self.objective.scales.noise:  # which a single NaN hides from others
            self.objective.scales.note_noise(self.jitter, self.f, True)

    def impose_default_limit(self) -> None:
        """`limits` cannot, as it is not told whether there is a `maxtime`."""
        if self.objective.maxfev == self.objective.deadline == inf:
            self.objective.maxfev = self._most_calls

    def evolve(self) -> Report:
        """One generation."""
        space, xp, gaussian = self.space, self.space.xp, self.gaussian
        count = gaussian.popsize
        z = normals(space, self.seed, self.draws, count)
        y = gaussian.shaped(z)
        points = self.region.fold(gaussian.mean + y * gaussian.sigma)
        order, values = self.ranked(points)
        ranks = 0, count // 4, count // 2, (3 * count) // 4, count - 1
        low, *quartiles, high = space.floats(*(values[rank] for rank in ranks))
        if low == -inf:
            raise Stop(Cause.UNBOUNDED)
        if self.has_outliers and low < self.run_f and not self.jitter:
            low = self.confirmed(self.best_of(points, order), low)
        self.draws += 1
        self.progress.record(low, quartiles)
        if low < self.run_f and not self.jitter:
            self.take(self.best_of(points, order), low)
        if low == inf:  # like any step that leaves the domain, the next is shorter
            centre = gaussian.mean if self.run_f == inf else self.region.unfold(self.run_x)
            gaussian.mean, gaussian.sigma = centre, gaussian.sigma / 2
        else:
            usable = count if high < inf else int(space.floats(xp.count_nonzero(values < inf))[0])
            gaussian.learn(xp.take(z, order, axis=0), xp.take(y, order, axis=0), usable)
        if self.box is not None and not self.contracted:
            gaussian.sigma /= max(self.spread_over(self.region.widths) / _MOST_OF_WIDTH, 1.0)

        age, window = self.progress.count, self.progress.window
        if self.is_running_out():
            self.phase = "descend"
        elif age >= window and self.has_ended():
            self.phase = "end_run"
        elif age - self.probed_at >= 2 + min(age // 6, window // 2):
            self.phase = "probe"
        return ITERATED

    def ranked(self, points: Array) -> tuple[Array, Array]:
        """The rows from best to worst, and their values, with inf for NaN."""
        xp, values = self.space.xp, self.objective.values(points)
        values = xp.where(xp.isnan(values), xp.full_like(values, inf), values)
        order = xp.argsort(values, stable=True)
        return order, xp.take(values, order)

    def best_of(self, points: Array, order: Array) -> Array:
        return self.space.xp.take(points, order[:1], axis=0)[0, :]

    def has_ended(self) -> bool:
        """Whether the run has settled, has stagnated, or cannot catch up with an earlier one."""
        f, (low, gains) = self.run_f, self.progress.recent()
        if gains <= self.negligible(f) + self.objective.noise(f) and not self.jitter:
            return True
        behind = self.verified_f < inf and low - self.f > _HOPELESS * gains
        return (behind and self.contracted) or self.progress.has_stagnated()

    def negligible(self, f: float) -> float:
        return _SETTLED_F * min(abs(f), abs(self.first_f - f)) + self.tolerances.floor(f)

    def is_running_out(self) -> bool:
        """Whether a restart has a new best point, and only just the budget to verify it."""
        objective = self.objective
        began, calls = self._clock = self._clock or (monotonic(), objective.nfev)
        if self.is_verified or self.verified_f == inf:
            return False
        needed = self.gaussian.popsize + 200 + 50 * self.space.n
        seconds = (monotonic() - began) * needed / max(objective.nfev - calls, 1)
        late = monotonic() + 2 * seconds > objective.deadline
        return late or objective.nfev + needed > objective.maxfev

    def probe(self) -> Report:
        """Find out whether f is smooth over the sample, or else whether it is random."""
        space, gaussian, jitter = self.space, self.gaussian, self.jitter
        self.require_bounded()
        centre, share = self.region.fold(gaussian.mean), self.spread_over(self.region.spreads)
        f, smooth = self.objective.value(centre), False
        if self.is_ripe(share):
            offsets = gaussian.shaped(normals(space, self.seed, self.draws, _DIRECTIONS))
            smooth = is_one_valley(
                self.problem,
                lambda y: self.region.fold(gaussian.mean + y * gaussian.sigma),
                f,
                offsets,
            )
        if not smooth and isfinite(f) and (jitter or self.verified_f == inf):
            f, variance = repeat(self.problem, centre, f, 3 if jitter else 1)
            self.jitter = sqrt((variance + jitter * jitter) / 2 if jitter else variance)
        if self.has_outliers and -inf < f < self.run_f:
            f = self.confirmed(centre, f)

        self.draws, self.probed_at = self.draws + 1, self.progress.count
        self.rugged, self.contracted = self.rugged or not smooth, share <= _CONTRACTED
        self.may_polish = self.may_polish and not smooth
        finest = self.region.spreads * _SETTLED_X + abs(centre) * (4 * space.eps)
        self.phase = (
            "descend" if smooth else "evolve" if self.spread_over(finest) > 1 else "end_run"
        )
        if self.jitter:
            self.take_mean(centre, f)
        elif -inf < f < self.run_f:
            self.take(centre, f)
        return BUSY

    def is_ripe(self, share: float) -> bool:
        """Whether a polish may be tried, now that the spreads are this `share` of the first."""
        n, objective = self.space.n, self.objective
        affordable = n <= _FULL_UP_TO or objective.nfev + _GRADIENTS * n <= objective.maxfev
        narrow = share <= _RIPE or not self.restarts.is_large
        return self.may_polish and not self.jitter and narrow and affordable

    def spread_over(self, lengths: Array) -> float:
        """The largest of the variables' spreads, each as a share of its length."""
        space = self.space
        return space.floats(space.max_abs(self.gaussian.spreads() / (lengths + space.tiny)))[0]

    def require_bounded(self) -> None:
        space = self.space
        first = abs(self.region.origin) + self.region.spreads
        size, first_size = space.floats(space.max_abs(self.run_x), space.max_abs(first))
        if is_unbounded(self.run_f, self.first_f, size, first_size, space.huge):
            raise Stop(Cause.UNBOUNDED)

    def confirmed(self, x: Array, f: float) -> float:
        return confirmed(self.problem, x, f, _OUTLYING * self.jitter + self.negligible(f))

    def take(self, x: Array, f: float) -> None:
        self.run_x, self.run_f = x, f
        if f < self.f:
            self.x, self.f = x, f

    def take_mean(self, x: Array, f: float) -> None:
        """Under noise the mean stands for a run, as its lowest value was only the luckiest."""
        gaussian, progress = self.gaussian, self.progress
        if isfinite(f):
            self.run_x, self.run_f = x, f
            # It must clearly beat a verified point, but replaces any other unless clearly worse.
            margin = _SIGNIFICANT * self.jitter
            if f < (self.f - margin if self.is_verified else self.f + margin):
                self.x, self.f = x, f
        if 2 * progress.count >= progress.window and progress.scatter() < _DROWNED * self.jitter:
            if (doublings := self.doublings) == _MOST_DOUBLINGS:
                self.phase = "end_run"
                return
            # A mean that has wandered off, as it may on a periodic function, is brought back.
            lost = self.verified_f == inf and self.x is not x
            share = self.spread_over(self.region.spreads)
            sigma = gaussian.sigma * min(2.0, (0.5 if lost else 1.0) / share)
            mean = self.region.unfold(self.x) if lost else gaussian.mean
            gaussian.renew(mean, sigma, 2 * gaussian.popsize)
            self.begin_run(self.run_x, self.run_f)
            self.doublings = doublings + 1

    def descend(self) -> Report:
        """Set the polish going from the run's best point."""
        if self.jitter:
            return self.end_run()
        self.local.set_out(self.run_x)
        self.phase = "polish"
        return BUSY

    def polish(self) -> Report:
        local = self.local
        moved = local.advance()
        if local.f < self.run_f:
            self.take(local.x, local.f)
            self.require_bounded()
        behind = local.f - self.f > _HOPELESS_POLISH * local.left
        if behind or local.has_arrived(self.negligible(local.f)):
            self.phase = "end_run"
        elif local.stuck:  # as at a kink, where the evolution does better
            self.phase = "end_run" if self.is_running_out() else "evolve"
        return ITERATED if moved else BUSY

    def end_run(self) -> Report:
        """Have a new best point verified, and then go on as the budget allows."""
        self.phase = "end_run"
        if not self.is_verified:
            if (f := self.confirmed(self.x, self.f)) > self.f:
                self.discard_outlier(f)
                if not self.is_verified:
                    self.evolve_at_best(_RESTART_SHARE)
                return BUSY
            self.sure_x, self.sure_f = self.x, self.f
            left = abs(self.f)  # where f heads for zero, all of it may be
            return Report(False, True, self.x, self.f, None, left, left)
        if self.is_scan_due():
            self.phase, self.run_x, self.run_f = "scan", self.x, self.f
        elif self.has_budget:
            self.begin_restart()
        else:
            raise self.success()
        return BUSY

    def discard_outlier(self, f: float) -> None:
        """Return to the best point that is known, now that the value at `x` proves to be `f`."""
        self.x, self.f = (self.x, f) if f < self.sure_f else (self.sure_x, self.sure_f)
        self.has_outliers = True

    def is_scan_due(self) -> bool:
        return self.scans.is_due and (self.has_budget or (self.rugged and not self.jitter))

    def scan(self) -> Report:
        """Search one axis from end to end."""
        scans = self.scans
        x, f = scans.lowest_on_axis(self.x, self.f, self.generator().random())
        if self.has_outliers and f < self.f:
            f = self.confirmed(x, f)
        if f < min(self.f - _SIGNIFICANT * self.jitter, self.verified_f):
            self.take(x, f)
        scans.axis, self.draws = scans.axis + 1, self.draws + 1
        if scans.axis == self.space.n:
            self.gaussian.begin(
                self.region.unfold(self.x), scans.reach() * _RESTART_SHARE, self.popsize
            )
            self.begin_run(self.x, self.f)
            scans.end(paid=not self.is_verified)
            self.phase = "descend" if scans.is_due else "end_run"
        return ITERATED

    def begin_restart(self) -> None:
        space, generator, x = self.space, self.generator(), self.x
        popsize, width, scatter = self.restarts.next(self.objective.nfev, generator)
        if scatter is not None:
            shares = space.asarray(generator.uniform(-scatter, scatter, space.n))
            x = self.region.inside(self.region.middle() + shares * self.region.spreads)
        self.draws += 1
        self.scans.is_due = self.scans.have_paid and self.restarts.is_large
        self.objective.scales.note_noise(0.0, self.f, True)  # it was that of another place
        self.gaussian.begin(self.region.unfold(x), self.region.spreads * width, popsize)
        self.begin_run(x, inf)

    def begin_run(self, x: Array, f: float) -> None:
        self.progress.begin(self.space.n, self.gaussian.popsize)
        self.run_x, self.run_f, self.phase = x, f, "evolve"
        self.probed_at, self.doublings, self.contracted, self.may_polish = 0, 0, False, True

    def is_misled_by_noise(self) -> bool:
        return self.jitter > 0  # otherwise f is rugged, and its lowest value is real

    def escape(self, negligible: float, stalled: bool) -> bool:
        if self.jitter:  # the verification's few calls overlook more than a population does
            negligible = min(negligible, _SIGNIFICANT * self.jitter)
        gained = self.f < self.sure_f - negligible  # by the verification's last step
        if gained and (f := self.confirmed(self.x, self.f)) > self.f:
            self.discard_outlier(f)
        self.verified_f, self.phase = self.f - negligible, "end_run"
        return self.is_scan_due() or self.has_budget

    def follow(self, lead: Lead) -> None:
        (stride,) = self.space.floats(self.space.max_abs((lead.x - self.x) / self.sizes()))
        self.x, self.f = lead.x, lead.f
        self.evolve_at_best(stride or _RESTART_SHARE)

    def restart(self, turn: int) -> None:
        self.evolve_at_best(_RESTART_SHARE)

    def evolve_at_best(self, stride: float) -> None:
        """Go on from `x` with the shape that has been learnt, at this share of the sizes."""
        gaussian, mean = self.gaussian, self.region.unfold(self.x)
        if 0 < (share := self.spread_over(self.sizes())) < inf:
            gaussian.renew(mean, gaussian.sigma * stride / share, self.popsize)
        else:
            gaussian.begin(mean, self.sizes() * stride, self.popsize)
        self.begin_run(self.x, self.f)

    def sizes(self) -> Array:
        return self.objective.scales.sizes(self.x) + self.space.tiny

    def success(self) -> Stop:
        return drowned(self.jitter) if self.jitter else converged(_LOCAL)

    def finish(self, stop: Stop) -> Stop:
        self.returns_best = not (self.jitter or self.has_outliers)
        spent = stop.cause in (Cause.EVALUATIONS, Cause.TIME)
        if spent and self.draws and not isfinite(self.f):
            return Stop(stop.cause, f"{stop.message} {_NO_DOMAIN}")
        if spent and self.is_verified:
            stop = Stop(Cause.CONVERGED, f"{self.success().message} The budget has been spent.")
        if stop.cause is Cause.CONVERGED and self.is_verified:
            return Stop(stop.cause, f"{stop.message} {_NO_CLAIM}")
        return stop

    def generator(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, self.draws])

    def _first_spreads(self, x0: Array, f: float) -> Array:
        if self.sigma0 is not None:
            return self.sigma0
        sizes = self.objective.scales.guess(x0)

        def steps() -> Array:
            if self.space.n <= _FULL_UP_TO and f < inf:  # a call for each
                return abs(self.first_steps(x0, f)[0] - x0)
            return sizes * FIRST_EDGE

        return self.region.default_spreads(sizes, steps)

    def _checked(self, sigma0: Any) -> Array:
        space = self.space
        spreads = checks.array("sigma0", sigma0, space)
        usable = (spreads > 0) & (spreads < space.huge**0.5)
        if tuple(spreads.shape) not in ((), (1,), (space.n,)) or not space.xp.all(usable):
            raise ValueError("`sigma0` must be a positive number, or one for each variable.")
        return spreads + space.zeros(space.n)


_PHASES = {
    phase.__name__: phase
    for phase in (CMAES.evolve, CMAES.probe, CMAES.descend, CMAES.polish, CMAES.end_run, CMAES.scan)
}
