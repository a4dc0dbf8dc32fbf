"""The covariance matrix adaptation evolution strategy, with restarts and a local polish."""

from dataclasses import dataclass
from math import inf, isfinite, sqrt
from time import monotonic
from typing import Any

import numpy as np

from .._parts import checks
from .._parts.arrays import Array
from .._parts.direct import noisy_search
from .._parts.direct.noise_level import SIGNIFICANT
from .._parts.direct.simplex import FIRST_EDGE
from .._parts.evolution.evolution import Evolution
from .._parts.evolution.gaussian import default_popsize
from .._parts.evolution.normals import normals
from .._parts.evolution.region import Region
from .._parts.evolution.repeats import Repeats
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
# Where f is not finite at x0, so many generations look for a point where it is.
_FIRST_TRIES = 8
# With a budget they go on, in so many ever wider rounds, and then from the narrowest again.
_FIRST_ROUNDS = 8
# A run has settled once its values agree to this share of their scale.
_SETTLED = 1e-12
# A run is given up if it is behind the best by so many times its recent gains, or a polish by that.
_HOPELESS, _HOPELESS_POLISH = 3.0, 1e3
# That waits until every spread has fallen to this share, and a large run's polish until that.
_CONTRACTED, _RIPE = 0.15, 0.04
# With many variables, a polish begins only if the budget has room for so many gradients.
_GRADIENTS = 20
# So many directions must all show one smooth valley.
_DIRECTIONS = 3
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
    run: Evolution = stored("run")
    restarts: Restarts = stored("restarts")
    scans: Scans = stored("axis_scans")
    repeats: Repeats = stored("repeats")
    local: Polish = stored("polish")
    is_polishing: bool = stored("is_polishing", False)
    seed: int = stored("seed", 0)
    draws: int = stored("draws", 0)
    first_f: float = stored("first_f", inf)
    rugged: bool = stored("rugged", False)
    """Whether a sample has ever spanned more than one smooth valley."""
    verified_f: float = stored("verified_f", inf)
    """The value down to which the last verification holds."""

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
        self.region = region = Region(space, self.box)
        self.run, self.scans = Evolution(problem, region, diagonal), Scans(problem, region)
        self.restarts, self.local = Restarts(n, self.popsize), Polish(problem)
        self.repeats = Repeats(problem)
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
        self.run.begin(x, f, self.region.spreads, self.popsize)

    def look_for_domain(self) -> tuple[Array, float]:
        """The best of a generation about x0. Each round of tries is twice as wide as the last."""
        region, (rounds, tries) = self.region, divmod(self.draws, _FIRST_TRIES)
        spreads = region.spreads * ((tries + 1) * 2 ** (rounds % _FIRST_ROUNDS))
        points = region.fold(region.unfold(region.origin) + self.normals(self.popsize) * spreads)
        order, values = self.run.ranked(points)
        self.draws += 1
        return self.run.best_of(points, order), self.space.floats(values[0])[0]

    def step(self) -> Report:
        self.impose_default_limit()
        if self.scans.is_under_way:
            return self.scan()
        if self.is_polishing:
            return self.polish()
        if self.run.is_over:
            return self.end_run()
        return self.probe() if self.run.progress.is_probe_due else self.evolve()

    def impose_default_limit(self) -> None:
        """`limits` cannot, as it is not told whether there is a `maxtime`."""
        if self.objective.maxfev == self.objective.deadline == inf:
            self.objective.maxfev = self._most_calls

    def evolve(self) -> Report:
        """One generation."""
        run, noisy = self.run, self.repeats.noise > 0
        run.generation(self.normals(run.gaussian.popsize), None if noisy else self.trusted)
        self.draws += 1
        if run.f < self.f and not noisy:
            self.x, self.f = run.x, run.f
        if self.is_running_out():
            self.descend()
        elif run.progress.count >= run.progress.window:
            run.is_over = self.has_ended()
        return ITERATED

    def has_ended(self) -> bool:
        """Whether the run has settled, has stagnated, or cannot catch up with an earlier one."""
        run, (low, gains) = self.run, self.run.progress.recent()
        if gains <= self.negligible(run.f) + self.objective.noise(run.f) and not self.repeats.noise:
            return True
        behind = self.verified_f < inf and low - self.f > _HOPELESS * gains
        return (behind and run.contracted) or run.progress.has_stagnated()

    def negligible(self, f: float) -> float:
        return _SETTLED * min(abs(f), abs(self.first_f - f)) + self.tolerances.floor(f)

    def is_running_out(self) -> bool:
        """Whether there is a new best point, and only just the budget to verify it.

        The first run is cut short only where noise rules it, and a regression is to follow.
        """
        objective, n = self.objective, self.space.n
        began, calls = self._clock = self._clock or (monotonic(), objective.nfev)
        regresses = self.repeats.noise > 0 and n <= noisy_search.MOST_VARIABLES
        if self.is_verified or not (self.verified_f < inf or (regresses and self.run.doublings)):
            return False
        needed = self.run.gaussian.popsize + 200 + 50 * n + regresses * noisy_search.patience(n)
        seconds = (monotonic() - began) * needed / max(objective.nfev - calls, 1)
        late = monotonic() + 2 * seconds > objective.deadline
        return late or objective.nfev + needed > objective.maxfev

    def probe(self) -> Report:
        """Find out whether f is smooth over the sample, or else whether it is random."""
        run, repeats, noise = self.run, self.repeats, self.repeats.noise
        self.require_bounded()
        centre, share = self.region.fold(run.gaussian.mean), run.spread_over(self.region.spreads)
        f = self.objective.value(centre)
        smooth = self.is_ripe(share) and run.is_one_valley(f, self.normals(_DIRECTIONS))
        if not smooth and isfinite(f) and (noise or self.verified_f == inf):
            f, noise = repeats.averaged(centre, f)
        if -inf < f < run.f:
            f = self.trusted(centre, f)

        self.draws, repeats.noise, self.rugged = self.draws + 1, noise, self.rugged or not smooth
        run.progress.probed_at, run.contracted = run.progress.count, share <= _CONTRACTED
        if smooth:
            run.may_polish = False
            self.descend()
        else:
            run.is_over = run.has_collapsed(centre)
        if noise:
            self.take_mean(centre, f)
        elif -inf < f < run.f:
            self.take(centre, f)
        return BUSY

    def is_ripe(self, share: float) -> bool:
        """Whether a polish may be tried, now that the spreads are this `share` of the first."""
        n, objective = self.space.n, self.objective
        affordable = n <= _FULL_UP_TO or objective.nfev + _GRADIENTS * n <= objective.maxfev
        narrow = share <= _RIPE or not self.restarts.is_large
        return self.run.may_polish and not self.repeats.noise and narrow and affordable

    def require_bounded(self) -> None:
        space = self.space
        first = abs(self.region.origin) + self.region.spreads
        size, first_size = space.floats(space.max_abs(self.run.x), space.max_abs(first))
        if is_unbounded(self.run.f, self.first_f, size, first_size, space.huge):
            raise Stop(Cause.UNBOUNDED)

    def trusted(self, x: Array, f: float) -> float:
        """The value to take for a gain, which is `f` unless there have been outliers."""
        return self.repeats.confirmed(x, f, self.negligible(f)) if self.repeats.has_outliers else f

    def discard_outlier(self) -> bool:
        """Evaluate the best point again. If its value was a fluke, give it up and say so."""
        f = self.repeats.confirmed(self.x, self.f, self.negligible(self.f))
        if fluke := f > self.f:
            self.x, self.f = self.repeats.discard(self.x, f)
        return fluke

    def take(self, x: Array, f: float) -> None:
        self.run.x, self.run.f = x, f
        if f < self.f:
            self.x, self.f = x, f

    def take_mean(self, x: Array, f: float) -> None:
        """Under noise the mean stands for a run, as its lowest value was only the luckiest."""
        run, noise = self.run, self.repeats.noise
        if isfinite(f):
            run.x, run.f = x, f
            # It must clearly beat a verified point, but replaces any other unless clearly worse.
            if f < self.f + (-SIGNIFICANT if self.is_verified else SIGNIFICANT) * noise:
                self.x, self.f = x, f
        run.outgrow_noise(noise)

    def descend(self) -> None:
        """Have the polish set out from the run's best point. Under noise, end the run there."""
        self.is_polishing, self.run.is_over = not self.repeats.noise, self.repeats.noise > 0
        self.local.has_set_out = False

    def polish(self) -> Report:
        local, run = self.local, self.run
        if not local.has_set_out:
            local.set_out(run.x)
            return BUSY
        moved = local.advance()
        if local.f < run.f:
            self.take(local.x, local.f)
            self.require_bounded()
        behind = local.f - self.f > _HOPELESS_POLISH * local.left
        ended = behind or local.has_arrived(self.negligible(local.f))
        # Where it sticks, as at a kink, the evolution does better.
        run.is_over = ended or (local.stuck and self.is_running_out())
        self.is_polishing = not (ended or local.stuck)
        return ITERATED if moved else BUSY

    def end_run(self) -> Report:
        """Have a new best point verified, and then go on as the budget allows."""
        if not self.is_verified:
            if not self.discard_outlier():
                self.repeats.sure_x, self.repeats.sure_f = self.x, self.f
                left = abs(self.f)  # where f heads for zero, all of it may be
                return Report(False, True, self.x, self.f, None, left, left)
            if not self.is_verified:
                self.evolve_at_best(_RESTART_SHARE)
        elif self.is_scan_due():
            self.scans.is_under_way = True
        elif self.has_budget:
            self.begin_restart()
        else:
            raise self.success()
        return BUSY

    def is_scan_due(self) -> bool:
        return self.scans.is_due and (self.has_budget or (self.rugged and not self.repeats.noise))

    def scan(self) -> Report:
        """Search one axis from end to end."""
        scans, noise = self.scans, self.repeats.noise
        x, f = scans.lowest_on_axis(self.x, self.f, self.generator().random())
        wanted = min(self.f - SIGNIFICANT * noise, self.verified_f)
        if f < wanted and noise:  # it was the luckiest of many
            f, _ = self.repeats.averaged(x, self.objective.value(x))
        if -inf < f < wanted and (f := self.trusted(x, f)) < wanted:
            self.x, self.f = x, f
        scans.axis, self.draws = scans.axis + 1, self.draws + 1
        if scans.axis == self.space.n:
            self.run.begin(self.x, self.f, scans.reach() * _RESTART_SHARE, self.popsize)
            scans.end(paid=not self.is_verified)
            if self.is_verified:
                self.run.is_over = True
            else:
                self.descend()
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
        self.run.begin(x, inf, self.region.spreads * width, popsize)

    def pause(self) -> None:
        self.impose_default_limit()
        self.share_noise()

    def share_noise(self) -> None:
        """Tell the termination of the noise, which a single NaN hides from its own measurement."""
        if self.repeats.noise and not self.objective.scales.noise:
            self.objective.scales.note_noise(self.repeats.noise, self.f, True)

    def is_misled_by_noise(self) -> bool:
        return self.repeats.noise > 0  # otherwise f is rugged, and its lowest value is real

    def escape(self, negligible: float, stalled: bool) -> bool:
        # A verification's few calls overlook more than a population.
        if noise := self.repeats.noise:
            negligible = min(negligible, SIGNIFICANT * noise)
        if self.f < self.repeats.sure_f - negligible:  # by the verification's last step
            self.discard_outlier()
        self.verified_f, self.run.is_over = self.f - negligible, True
        return self.is_scan_due() or self.has_budget

    def follow(self, lead: Lead) -> None:
        (stride,) = self.space.floats(self.space.max_abs((lead.x - self.x) / self.sizes()))
        self.x, self.f = lead.x, lead.f
        self.evolve_at_best(stride or _RESTART_SHARE)

    def restart(self, turn: int) -> None:
        self.evolve_at_best(_RESTART_SHARE)

    def evolve_at_best(self, stride: float) -> None:
        self.run.go_on_from(self.x, self.f, self.sizes(), stride, self.popsize)

    def sizes(self) -> Array:
        return self.objective.scales.sizes(self.x) + self.space.tiny

    def success(self) -> Stop:
        return drowned(self.repeats.noise) if self.repeats.noise else converged(_LOCAL)

    def finish(self, stop: Stop) -> Stop:
        self.returns_best = not (self.repeats.noise or self.repeats.has_outliers)
        self.share_noise()
        spent = stop.cause in (Cause.EVALUATIONS, Cause.TIME)
        if spent and self.draws and not isfinite(self.f):
            return Stop(stop.cause, f"{stop.message} {_NO_DOMAIN}")
        if spent and self.is_verified:
            stop = Stop(Cause.CONVERGED, f"{self.success().message} The budget has been spent.")
        if stop.cause is Cause.CONVERGED and self.is_verified:
            return Stop(stop.cause, f"{stop.message} {_NO_CLAIM}")
        return stop

    def normals(self, rows: int) -> Array:
        return normals(self.space, self.seed, self.draws, rows)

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
