"""A trust-region search on regression models, which goes on until only noise is left.

The region is an ellipsoid that follows the curvature. Far from a minimum its size is set by how
well the steps keep their promises. Near one, it is as large as a quadratic holds to within a few
times the noise, since a wide sample shows the minimum best. Everything here is on the host.
"""

from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from ..arrays import Array, NumPySpace
from ..constraints import EMPTY, ConstrainedLead, Sample
from ..measure.noise import scatter_along
from ..patterns import scattered
from ..problem import Problem
from ..report import Lead
from ..state import Stateful, stored
from ..stop import Cause, Stop, converged, drowned, is_unbounded
from ..subproblems.quadratic_program import row_lengths
from .ellipsoid import Ellipsoid, edges_for
from .host_view import HostView, Visits
from .noise_level import SIGNIFICANT, NoiseLevel
from .regression import POWERS, Regression
from .regression_step import Limits, best_step
from .wall import Wall, wall_between

MOST_VARIABLES = 32
"""Up to so many, this search ends the run of any method that noise has stopped."""
# The first region, as a share of each variable's size.
_FIRST_EDGE = 0.3
# The sample has up to so many points for each term of a quadratic, and no more than so many.
_PER_TERM, _MOST_POINTS = 3, 400
# Each step adds so many points for each variable on the surface of the region.
_SPREAD = 0.34
# Points further than so many radii away are left out of a fit.
_FAR = 1e3
# A step is poor, or good, by its gain over what was promised. The region then changes so much.
_POOR, _GOOD, _SHRINK, _GROW = 0.1, 0.6, 0.6, 1.6
# Where gains are below the noise, it drifts by this factor towards a misfit of so many deviations.
_DRIFT, _MISFIT = 1.15, 2.0
# It grows until f varies by so many within it.
_LEAST_RISE = 4.0
# An exact f may show no misfit at all. Then the region stays where it varies by about so many.
_MOST_RISE = 300.0
# Unless some value is so many above the last, f may be nothing but noise.
_RESOLVED = 8.0
# The search ends when so many calls, and so many for each term, have not gained so many deviations.
_PATIENCE, _PATIENCE_PER_TERM, _GAIN = 100, 6, 0.7
# Half-way there, it starts again from a region that is this much wider.
_WIDER = 3.0
# A variable then gets a new edge if it has to go this many times as far to change f.
_BLIND = 10.0
# The mean of so many calls, if so many deviations below the centre's value, leads back to a point.
_SECOND_LOOK, _BETTER = 4, 1.5
# Calls do not count while the misfit is above so many deviations.
_UNFIT = 10.0
# The noise is measured again, over this share of the region, once f has fallen to that share.
_CLOSE_BY, _FALLEN = 1e-3, 0.1
# An f that heads for zero has arrived at this share of its fall.
_VANISHED = 1e-12
# A fit holds about so many matrices with a row and a column for each point.
_MATRICES = 13


def patience(n: int) -> int:
    """The calls without a gain that end a search in `n` variables."""
    return _PATIENCE + _PATIENCE_PER_TERM * min(_terms(n), 20 * n)


def _terms(n: int) -> int:
    return (n + 1) * (n + 2) // 2


class Models(NamedTuple):
    """Of f, of the constraints and of the domain, in the coordinates of the region."""

    fit: Regression
    rows: Regression | None
    wall: Wall | None

    def levels_at(self, u: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The `values` at `u`, with the model's in the place of f and of any noisy constraint."""
        c = values[1:]
        if (rows := self.rows) is not None:
            errors = rows.values(u) - c
            c = c + np.where(abs(errors) > _CLOSE_BY * rows.sizes, errors, 0.0)
        return np.append(self.fit.values(u), c)


class NoisySearch(Stateful):
    points: np.ndarray = stored("points", EMPTY, on_host=True)
    values: np.ndarray = stored("values", EMPTY, on_host=True)
    """The sample, oldest first: the variables that can move, and f followed by the constraints."""
    centre: np.ndarray = stored("centre", EMPTY, on_host=True)
    levels: np.ndarray = stored("levels", EMPTY, on_host=True)
    """The values at the centre. That of f is the model's."""
    region: Ellipsoid = stored("region")
    variances: np.ndarray = stored("variances", EMPTY, on_host=True)
    row_variances: np.ndarray = stored("row_variances", EMPTY, on_host=True)
    """Those of the last fits of f and of the constraints, which the next ones start from."""
    trial: np.ndarray = stored("trial", EMPTY, on_host=True)
    promise: float = stored("promise", 0.0)
    multipliers: np.ndarray = stored("multipliers", EMPTY, on_host=True)
    penalties: np.ndarray = stored("penalties", EMPTY, on_host=True)
    """The next step: where it leads, and its gain in f plus these times the violations."""
    noise: float = stored("noise", 0.0)
    measured: NoiseLevel = stored("measured_noise")
    """The noise as the fit sees it, and as it was last measured."""
    row_noise: float = stored("row_noise", 0.0)
    """What the noise of the active constraints is worth in f."""
    first_f: float = stored("first_f", 0.0)
    highest: float = stored("highest", -inf)
    """Of the finite values of f in any fit."""
    steps: int = stored("steps", 0)
    record: np.ndarray = stored("record", EMPTY, on_host=True)
    futile_calls: int = stored("futile_calls", 0)
    """The calls since the merit function last fell clearly, to its value at the levels `record`."""
    widened: bool = stored("widened", False)
    best_centre: np.ndarray = stored("best_centre", EMPTY, on_host=True)
    best_levels: np.ndarray = stored("best_levels", EMPTY, on_host=True)
    best_frame: np.ndarray = stored("best_frame", EMPTY, on_host=True)
    """Where the models have been lowest."""
    capped_above: float = stored("capped_above", inf)
    """After going back there, the region may not grow until f falls below this."""

    def __init__(self, problem: Problem) -> None:
        self.view, self.space, self.objective = HostView(problem), problem.space, problem.objective
        self.constraints, n = problem.constraints, len(self.view.bounds[0])
        self.region, self.measured = Ellipsoid(self.view), NoiseLevel()
        self.capacity = max(min(_PER_TERM * _terms(n) + 30, _MOST_POINTS), 4 * n)
        self.patience = patience(n)

    @property
    def has_begun(self) -> bool:
        return bool(self.centre.size)

    @property
    def has_ended(self) -> bool:
        if self.futile_calls >= self.patience:
            return True
        vanished = abs(self.levels[0]) <= _VANISHED * (self.first_f - self.levels[0])
        return bool(vanished) and self.region.has_settled(self.centre)

    @property
    def is_resolved(self) -> bool:
        """A fit may put half of the noise down to its higher terms, so the measured one counts."""
        f, measured = self.levels[0], self.measured
        noise = max(self.noise, measured.deviation * measured.holds_at(f))
        return bool(self.highest - f > _RESOLVED * noise)

    @property
    def is_exact(self) -> bool:
        """Whether the noise is that of the constraints, beside which f has none."""
        return self.row_noise > SIGNIFICANT * self.measured.deviation

    def lead(self) -> Lead:
        """The centre, with the model's value."""
        point, f, c = self.view.whole(self.centre), float(self.levels[0]), self.levels[1:]
        x = self.space.asarray(point)
        if self.constraints is None:
            return Lead(x, f)
        sample = Sample(x, point, f, c, self.view.violation(c), 0.0)
        return ConstrainedLead(x, f, sample=sample, derivatives=None, multipliers=self.multipliers)

    def verdict(self) -> Stop:
        """That of a search which has ended."""
        if not self.is_resolved:
            return Stop(Cause.NOISY)
        if self.is_exact:
            return converged(
                "Nothing more can be told from the noise in the constraints, which is worth about "
                f"{self.noise:.1g} in `fun`."
            )
        return drowned(self.noise)

    def begin(self, x: Array, f: float, c: np.ndarray | None, first_f: float) -> None:
        """Set out from `x`, where one call gave `f`, with a sample along the axes."""
        advice = "Use `cmaes`, which needs far less."
        self.space.require(_MATRICES * self.capacity**2, "The regression on a noisy `fun`", advice)
        view, scales, c = self.view, self.objective.scales, EMPTY if c is None else c
        sample, noise = Visits(view), scales.noise
        centre, guess = view.part(x), _FIRST_EDGE * view.part(scales.guess(x))
        levels = np.append(f, c)
        if np.isfinite(again := sample.visit(centre)).all():  # `f` may be the luckiest of many
            levels = again
        edges = edges_for(SIGNIFICANT * noise, sample, centre, levels, guess)

        self.points, self.values = np.array(sample.points), np.array(sample.values)
        self.centre, self.levels = centre, levels
        self.region.frame, self.region.first_sizes = np.diag(edges), edges / _FIRST_EDGE
        self.measured.deviation, self.measured.f = noise, f
        self.first_f, self.record = max(first_f, f), levels
        self.multipliers = self.penalties = 0 * c
        self._note_best()
        self._plan(self._fit(centre, levels), 0 * centre, 1.0)

    def step(self) -> None:
        """Where the steps gain no more than the noise, check that, and then restart once."""
        f, measured, idle = self.levels[0], self.measured, self.promise < self.noise
        stuck = not self.widened and 2 * self.futile_calls >= self.patience
        fallen = idle and abs(f) < _FALLEN * abs(measured.f)
        stale = (stuck or fallen) and not measured.holds_at(f)
        risen = f - self.best_levels[0] > SIGNIFICANT * measured.deviation > 0
        if risen and self.constraints is None:
            self._look_back()
        elif stale or (idle and measured.is_doubted_by(self.noise)):
            self._measure_again()
        elif stuck:
            self._widen()
        else:
            self._try_step()

    def _widen(self) -> None:
        """Start again from a wider region, and far wider where a variable has shown nothing."""
        sample, spans = Visits(self.view), _WIDER * self.region.extents()
        edges = edges_for(_RESOLVED * self.noise, sample, self.centre, self.levels, spans, far=True)
        stretch = np.where(edges > _BLIND * spans, edges / spans, 1.0)
        self._take_in(sample)
        self.region.adopt(self.region.frame * (_WIDER * stretch[:, None]), self.centre)
        self.variances, self.widened = self.variances * _WIDER**POWERS, True

    def _look_back(self) -> None:
        """Return to the best point if it is still lower: too wide a region smooths a dip away."""
        sample = Visits(self.view)
        values = np.array([sample.visit(self.best_centre)[0] for _ in range(_SECOND_LOOK)])
        values = values[np.isfinite(values)]
        self._take_in(sample)
        self.best_levels = np.array([values.mean() if values.size else inf])
        if self.best_levels[0] < self.levels[0] - _BETTER * self.measured.deviation:
            self.centre, self.levels = self.best_centre, self.best_levels
            self.region.frame, self.variances = self.best_frame * _SHRINK, EMPTY
            self.region.cap = self.region.extents()
            self.capped_above = float(self.levels[0]) - SIGNIFICANT * self.measured.deviation
            self._plan(self._fit(self.centre, self.levels), 0 * self.centre, 1.0)
            self._note_best()

    def _note_best(self) -> None:
        self.best_centre, self.best_levels = self.centre, self.levels
        self.best_frame = self.region.frame

    def _try_step(self) -> None:
        """Try the planned step and some points around it, fit anew, and plan the next."""
        n, sample = len(self.centre), Visits(self.view)
        found = sample.visit(self.trial)
        trial, before = sample.points[0], self._merit(self.levels)
        seen = before - self._merit(found) if np.isfinite(found).all() else -inf
        around = trial if seen > -2 * self.noise else self.centre
        offsets = np.random.default_rng(self.steps).normal(size=(int(_SPREAD * n) + 1, n))
        for offset in offsets / row_lengths(offsets)[:, None]:
            sample.visit(around + self.region.frame.dot(offset))

        self._take_in(sample)
        fit, rows, _ = models = self._fit(around, found if seen > 0 else self.levels)
        old, new = self.region.coordinates(np.array([self.centre, trial]) - around)
        here, there = models.levels_at(old, self.levels), models.levels_at(new, found)
        gain = self._merit(here) - self._merit(there) if seen > -inf else -inf
        gain = min(gain, seen + SIGNIFICANT * fit.noise)
        factor = self._resizing(fit, gain, float(np.linalg.norm(new - old)))
        if gain > 0:
            self.centre, self.levels = trial, there
        else:
            here[0] = min(here[0], self.levels[0] + SIGNIFICANT * fit.noise)
            self.levels = here
        if self.levels[0] < self.best_levels[0]:
            self._note_best()
        if self.levels[0] < self.capped_above:
            self.region.cap = inf
        self._plan(models, new if gain > 0 else old, factor)
        self._keep_count(fit, rows, len(sample.points))
        if self.constraints is None and self.has_ended and not self.is_resolved:
            self.centre, self.levels = self.best_centre, self.best_levels  # it has only wandered

    def _merit(self, values: np.ndarray) -> float:
        return float(values[0] + self.penalties.dot(self.view.violation(values[1:])))

    def _fit(self, origin: np.ndarray, levels: np.ndarray) -> Models:
        """Models of the sample, from which the far and the old points are dropped."""
        u = self.region.coordinates(self.points - origin)
        distances = np.sqrt(np.vecdot(u, u))
        newest = np.argsort(np.maximum(distances, 2.0)[::-1], kind="stable")[: self.capacity]
        kept = np.sort(len(u) - 1 - newest)
        self.points, self.values = self.points[kept], self.values[kept]
        near = distances[kept] < _FAR
        u, values = u[kept][near], self.values[near]
        seen = values[np.isfinite(values[:, 0]), 0]
        self.highest = max(self.highest, float(seen.max(initial=-inf)))
        self.measured.allow_for_rounding(levels[0], seen)
        finite, rows = np.isfinite(values).all(axis=1), None
        if self.constraints is not None:
            rows = Regression(
                u[finite], values[finite, 1:], levels[1:], self.row_variances, (0.0, inf)
            )
            self.row_noise = float(abs(self.multipliers).dot(rows.noises))
        if (wall := wall_between(u, finite)) is not None:  # or else what is not finite seems high
            u, values = u[finite], values[finite]
        least, most = (max(end, self.row_noise) for end in self.measured.range_at(levels[0]))
        fit = Regression(u, values[:, :1], levels[:1], self.variances, (least, most))
        return Models(fit, rows, wall)

    def _resizing(self, fit: Regression, gain: float, length: float) -> float:
        """The factor for the region, after a step of this `length` in it."""
        noise, bold = fit.noise, length > 0.8
        if gain < -SIGNIFICANT * noise:
            return _SHRINK
        if self.promise <= noise:
            return _DRIFT if fit.misfit < _MISFIT * noise or (bold and gain > 0) else 1 / _DRIFT
        if gain > _GOOD * self.promise and bold:
            return _GROW
        return _SHRINK if gain < _POOR * self.promise else 1.0 if length > 0.4 else 0.8

    def _plan(self, models: Models, centre: np.ndarray, factor: float) -> None:
        """Choose the next step and the next region. `centre` is in the coordinates of the fits."""
        fit, rows, wall = models
        (gradient,), (hessian,) = fit.derivatives(centre)
        self.noise = max(fit.noise, self.objective.precision * abs(self.levels[0]))
        rise = np.linalg.norm(hessian, 2) / 2 + np.linalg.norm(gradient)
        if rise < _LEAST_RISE * self.noise and fit.misfit < self.noise:
            factor = max(factor, 1.3)
        if self.is_exact and self.promise <= self.noise and rise > _MOST_RISE * self.noise:
            factor = min(factor, 1 / _DRIFT)

        limits = self._limits(wall, centre)
        step, self.multipliers = best_step(fit, rows, centre, factor, limits, self.multipliers)
        self.promise = (fit.values(centre) - fit.values(centre + step)).item()
        if rows is not None:
            jacobian, curvatures = rows.derivatives(centre)
            c, violation = self.levels[1:], self.view.violation
            after = c + rows.values(centre + step) - rows.values(centre)
            self._weigh(violation(c) - violation(after), 1 / row_lengths(jacobian), rise)
            hessian = hessian - np.tensordot(self.multipliers, curvatures, 1)
            self.row_variances = rows.variances * factor**POWERS
        self.trial = self.centre + self.region.frame.dot(step)
        self.variances = fit.variances * factor**POWERS
        self.region.adopt(self.region.reshaped(gradient, hessian, self.noise) * factor, self.centre)

    def _limits(self, wall: Wall | None, centre: np.ndarray) -> Limits:
        """The room that the constraints, the bounds and the wall leave for a step."""
        frame, (lower, upper) = self.region.frame, (side - self.centre for side in self.view.bounds)
        if self.constraints is not None:
            lower = np.append(self.constraints.lower - self.levels[1:], lower)
            upper = np.append(self.constraints.upper - self.levels[1:], upper)
        if wall is not None:
            frame, lower = np.vstack((frame, wall.normal)), np.append(lower, -inf)
            upper = np.append(upper, max(wall.height - wall.normal.dot(centre), 0.0))
        return Limits(lower, upper, frame)

    def _weigh(self, removed: np.ndarray, weights: np.ndarray, rise: float) -> None:
        """Set penalties that exceed the multipliers, and that make the planned step a gain."""
        penalty = 1.5 * float(abs(self.multipliers / weights).max()) + 0.1 * rise
        if (distance := float(weights.dot(removed))) > 0:
            penalty = max(penalty, -2 * self.promise / distance)
        self.penalties, self.promise = penalty * weights, self.promise + penalty * distance

    def _keep_count(self, fit: Regression, rows: Regression | None, calls: int) -> None:
        f, merit = float(self.levels[0]), self._merit(self.levels)
        size, first_size = abs(self.centre).max(), self.region.first_sizes.max()
        if is_unbounded(f, self.first_f, size, first_size, self.space.huge):
            raise Stop(Cause.UNBOUNDED)
        noise = self.noise
        if rows is not None:
            noise += SIGNIFICANT * self.penalties.dot(rows.noises)
        # A record that was a model's mistake does not stand.
        if not -_GAIN * noise <= merit - self._merit(self.record) <= _RESOLVED * noise:
            self.record, self.futile_calls, self.widened = self.levels, 0, False
        elif fit.misfit < _UNFIT * noise:
            self.futile_calls += calls

    def _measure_again(self) -> None:
        """The fit takes all that it cannot explain for noise, so that is held to a measurement."""
        op, sample = NumPySpace(self.centre), Visits(self.view)
        offset = self.region.frame.dot(scattered(op, self.steps)) * _CLOSE_BY
        offset = self.view.inwards(self.centre, offset) / 8

        def line(t: float, wanted: bool) -> float:
            return float(sample.visit(self.centre + t * offset)[0] - sample.values[0][0])

        found = scatter_along(op, line, 1.0, True).deviation
        self._take_in(sample)
        if SIGNIFICANT * max(found, self.row_noise) < self.noise:
            self.futile_calls = 0
        self.measured.pool(found := found or self.noise)
        if (
            isfinite(f := float(sample.values[0][0]))
            and abs(f - self.levels[0]) > SIGNIFICANT * found
        ):
            self.levels = np.append(f, self.levels[1:])
        self.measured.f = float(self.levels[0])

    def _take_in(self, sample: Visits) -> None:
        self.points = np.concatenate((self.points, sample.points))
        self.values = np.concatenate((self.values, sample.values))
        self.steps += 1
