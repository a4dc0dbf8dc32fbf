"""One run of CMA-ES, from its start until it has settled or is given up."""

from collections.abc import Callable
from math import inf, sqrt

from ..arrays import Array
from ..problem import Problem
from ..state import Stateful, stored
from ..stop import Cause, Stop
from .gaussian import Gaussian
from .progress import Progress
from .region import Region

# No spread grows beyond this share of the range. The folded function would show no trend.
_MOST_OF_WIDTH = 0.15
# The points have settled once they agree to this share of the first spreads.
_SETTLED = 1e-11
# f is one valley if its curvature close by is within this factor of that over the whole sample.
_ALIKE = 2.0
# Close by is where f rises by so many times its noise, which must be within this share of the way.
_CLEAR, _NEAR = 30.0, 0.3
# Noise rules the ranking once the middle half of a generation is within so many deviations.
_DROWNED = 2.5
# The population is then doubled, up to so often.
_MOST_DOUBLINGS = 3


class Evolution(Stateful):
    gaussian: Gaussian = stored("gaussian")
    progress: Progress = stored("progress")
    x: Array = stored("x")
    f: float = stored("f", inf)
    """The run's best point and its value. Under noise they are those of the mean."""
    doublings: int = stored("doublings", 0)
    contracted: bool = stored("contracted", False)
    """Whether it has narrowed to one region."""
    may_polish: bool = stored("may_polish", True)
    """Whether it has yet to try a polish."""
    is_over: bool = stored("is_over", False)

    def __init__(self, problem: Problem, region: Region, diagonal: bool) -> None:
        self.space, self.objective, self.region = problem.space, problem.objective, region
        self.gaussian, self.progress = Gaussian(self.space, diagonal), Progress()

    def begin(self, x: Array, f: float, spreads: Array, popsize: int) -> None:
        """Start at `x` with these standard deviations, and no correlations."""
        self.gaussian.begin(self.region.unfold(x), spreads, popsize)
        self._reset(x, f)

    def go_on_from(self, x: Array, f: float, sizes: Array, stride: float, popsize: int) -> None:
        """Start at `x` with the shape that has been learnt, at this share of the `sizes`."""
        gaussian = self.gaussian
        if 0 < (share := self.spread_over(sizes)) < inf:
            gaussian.renew(self.region.unfold(x), gaussian.sigma * stride / share, popsize)
            self._reset(x, f)
        else:
            self.begin(x, f, sizes * stride, popsize)

    def _reset(self, x: Array, f: float) -> None:
        self.progress.begin(self.space.n, self.gaussian.popsize)
        self.x, self.f, self.doublings = x, f, 0
        self.contracted, self.may_polish, self.is_over = False, True, False

    def points(self, y: Array) -> Array:
        """Those at the offsets `y` from the mean, which are in units of sigma."""
        return self.region.fold(self.gaussian.mean + y * self.gaussian.sigma)

    def ranked(self, points: Array) -> tuple[Array, Array]:
        """The rows from best to worst, and their values, with inf for NaN."""
        xp, values = self.space.xp, self.objective.values(points)
        values = xp.where(xp.isnan(values), xp.full_like(values, inf), values)
        order = xp.argsort(values, stable=True)
        return order, xp.take(values, order)

    def best_of(self, points: Array, order: Array) -> Array:
        return self.space.xp.take(points, order[:1], axis=0)[0, :]

    def generation(self, z: Array, confirm: Callable[[Array, float], float] | None) -> None:
        """Rank the points for the standard normal rows of `z`, and learn from them.

        A point that seems the best so far is kept, with the value that `confirm` gives it. Under
        noise there is no `confirm`, and no point is kept.
        """
        space, xp, gaussian, count = self.space, self.space.xp, self.gaussian, z.shape[0]
        points = self.points(y := gaussian.shaped(z))
        order, values = self.ranked(points)
        ranks = 0, count // 4, count // 2, (3 * count) // 4, count - 1
        low, *quartiles, high = space.floats(*(values[rank] for rank in ranks))
        if low == -inf:
            raise Stop(Cause.UNBOUNDED)
        if confirm is not None and low < self.f:
            best = self.best_of(points, order)
            if (low := confirm(best, low)) < self.f:
                self.x, self.f = best, low
        self.progress.record(low, quartiles)
        if low == inf:  # like any step that leaves the domain, the next is shorter
            centre = gaussian.mean if self.f == inf else self.region.unfold(self.x)
            gaussian.mean, gaussian.sigma = centre, gaussian.sigma / 2
        else:
            usable = count if high < inf else int(space.floats(xp.count_nonzero(values < inf))[0])
            gaussian.learn(xp.take(z, order, axis=0), xp.take(y, order, axis=0), usable)
        if self.region.box is not None and not self.contracted:
            gaussian.sigma /= max(self.spread_over(self.region.widths) / _MOST_OF_WIDTH, 1.0)

    def spread_over(self, lengths: Array) -> float:
        """The largest of the variables' spreads, each as a share of its length."""
        space = self.space
        return space.floats(space.max_abs(self.gaussian.spreads() / (lengths + space.tiny)))[0]

    def has_collapsed(self, centre: Array) -> bool:
        finest = self.region.spreads * _SETTLED + abs(centre) * (4 * self.space.eps)
        return not self.spread_over(finest) > 1

    def is_one_valley(self, f: float, z: Array) -> bool:
        """Whether f, which is `f` at the mean, curves alike over each row of `z` and close by."""
        space, objective, offsets = self.space, self.objective, self.gaussian.shaped(z)

        def rise(offset: Array) -> float:
            values = objective.values(self.points(space.stack([offset, -offset])))
            return space.floats(space.xp.sum(values - f))[0]

        for k in range(offsets.shape[0]):
            if not 0 < (wide := rise(offsets[k, :])) < inf:
                return False
            share = max(objective.precision**0.2, sqrt(_CLEAR * objective.noise(f) / wide))
            if share > _NEAR:
                return False
            if not 1 / _ALIKE < rise(offsets[k, :] * share) / wide / share**2 < _ALIKE:
                return False
        return True

    def outgrow_noise(self, noise: float) -> None:
        """Where noise rules the ranking, double the population and the spreads, or end the run."""
        gaussian, progress, doublings = self.gaussian, self.progress, self.doublings
        if not (2 * progress.count >= progress.window and progress.scatter() < _DROWNED * noise):
            return
        if doublings == _MOST_DOUBLINGS:
            self.is_over = True
            return
        sigma = gaussian.sigma * min(2.0, 1 / self.spread_over(self.region.spreads))
        gaussian.renew(gaussian.mean, sigma, 2 * gaussian.popsize)
        self._reset(self.x, self.f)
        self.doublings = doublings + 1
