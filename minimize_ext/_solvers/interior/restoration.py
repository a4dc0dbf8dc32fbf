"""The restoration phase (section 3.3), which lowers the violation whatever that does to f.

It takes Levenberg and Marquardt's steps on half the squared violations, plus a barrier of its own.
"""

from math import inf

import numpy as np

from ..._parts.constraints import Derivatives, Sample
from ..._parts.interior.barrier import Iterate
from ..._parts.interior.filter import Entry, is_outside, margin_of
from ..._parts.interior.schedule import KAPPA_MU, TAU
from ..._parts.matrices import entries, with_entries
from ..._parts.state import Stateful, stored
from .barrier_problem import WILD_MULTIPLIER, BarrierProblem

# The phase ends at this share of the violation that it began with, if the filter agrees.
_RESTORED = 0.5
# The first damping, and what the barrier costs at first as a share of the squared violations.
_FIRST_DAMPING, _FIRST_BARRIER = 1e-6, 1e-2
# The damping of a variable whose column is zero, and of a slack, beside that of the longest column.
_LEAST_SHAPE, _SLACK_SHAPE = 1e-6, 1e-3
# The violation is at a minimum if a step promises less than this share of it,
_LEAST_GAIN = 1e-6
# or if so many steps leave more than this share.
_PATIENCE, _CRAWL = 10, 0.9
# Armijo's share of the predicted decrease, and the shortest share of a step that is tried.
_ETA, _SHORTEST = 0.1, 1e-12
# A failed trial is cut by this factor. The damping grows with the cuts, or else is relaxed.
_CUT, _RELAXED, _LEAST_DAMPING = 4, 0.1, 1e-16
# The relative error of the function that the search lowers.
_ROUNDING = 1e-14


class Restoration(Stateful):
    active: bool = stored("active", False)
    goal: float = stored("goal", 0.0)
    mu: float = stored("mu", 0.0)
    damping: float = stored("damping", 0.0)
    steps: int = stored("steps", 0)
    mark: float = stored("mark", inf)
    """The squared violations when their progress was last looked at."""

    def begin(self, problem: BarrierProblem) -> None:
        here = problem.entry(problem.here(), problem.iterate)
        problem.filter = [*problem.filter, margin_of(here)]
        self.active, self.goal, self.damping = True, _RESTORED * here.theta, _FIRST_DAMPING
        self.mu, self.steps, self.mark = 0.0, 0, inf

    def step(self, problem: BarrierProblem) -> bool:
        """False if the violation cannot be lowered."""
        barrier, at, count = problem.barrier, problem.iterate, max(problem.barrier.count, 1)
        here, looking = _squares(problem, problem.here(), at), self.steps % _PATIENCE == 0
        if looking and here > _CRAWL * self.mark:
            return False
        if not (mu := self.mu):
            mu = _FIRST_BARRIER * here / count
            at = at._replace(z=mu / at.distances)
        dw, slope = self._direction(problem, at, mu)
        if not count * mu - slope > _LEAST_GAIN * here:
            return False
        first = barrier.longest_move(at, dw, TAU)
        if (found := _backtrack(problem, dw, first, slope, mu)) is None:
            return False

        sample, derivatives, new, alpha = found
        problem.arrive(sample, derivatives)
        problem.settle(new._replace(z=barrier.dual_step(at, dw, new.distances, mu, TAU)))
        lowered = mu * KAPPA_MU if -slope < count * mu else mu
        self.mu = min(lowered, _squares(problem, sample, new) / count)
        factor = _RELAXED if alpha == first else _CUT * first / alpha
        self.damping = max(self.damping * factor, _LEAST_DAMPING)
        self.steps, self.mark = self.steps + 1, here if looking else self.mark
        self._end_if_restored(problem, problem.entry(sample, new))
        return True

    def _direction(
        self, problem: BarrierProblem, at: Iterate, mu: float
    ) -> tuple[np.ndarray, float]:
        """The step and its slope, which is infinite if there is none."""
        barrier, units, n = problem.barrier, problem.units, problem.n
        matrix = problem.jacobian.matrix
        variances = units.w[n:] ** 2
        # Marquardt's scaling: each variable is damped by its column's squared length.
        columns = (1 / variances) @ with_entries(matrix, entries(matrix) ** 2) * units.w[:n] ** 2
        shape = np.full(len(at.w), _SLACK_SHAPE)
        # Much damping shows that the rows curve, as they may in variables with short columns.
        least = min(max(self.damping, _LEAST_SHAPE), 1.0)
        shape[:n] = np.maximum(columns / (columns.max() or 1.0), least)
        system = problem.bare_system(units.w**-2)
        if not system.factor(barrier.sigma(at), variances, self.damping * shape):
            return at.w, inf
        residual, pull = problem.c - at.w[n:], mu * barrier.gradient(at.distances, units.first)
        dw, _ = system.solve(-pull, residual)
        return dw, float(residual / variances @ (matrix @ dw[:n] - dw[n:]) + pull @ dw)

    def _end_if_restored(self, problem: BarrierProblem, entry: Entry) -> None:
        acceptable = is_outside(problem.filter, entry, 0.0)
        restored = acceptable and entry.theta <= self.goal
        if not (restored or problem.is_feasible(problem.violation)):
            return
        at, units = problem.iterate, problem.units
        wild = WILD_MULTIPLIER * units.f / units.w[problem.barrier.index]
        at = at._replace(z=np.minimum(problem.mu / at.distances, wild))
        problem.settle(problem.with_fitted_multipliers(at))
        problem.hessian.forget()
        self.active = False
        if not acceptable:
            problem.filter = problem.filter[:1]


def _squares(problem: BarrierProblem, sample: Sample, at: Iterate) -> float:
    if not sample.excess < inf:
        return inf
    scaled = (sample.c - at.w[problem.n :]) / problem.units.w[problem.n :]
    return 0.5 * float(scaled @ scaled)


def _backtrack(
    problem: BarrierProblem, dw: np.ndarray, first: float, slope: float, mu: float
) -> tuple[Sample, Derivatives, Iterate, float] | None:
    def level_at(sample: Sample, at: Iterate) -> float:
        barrier = problem.barrier.value(at.distances, problem.units.first)
        return _squares(problem, sample, at) + mu * barrier

    level, alpha = level_at(problem.here(), problem.iterate), first
    while alpha > _SHORTEST * first:
        sample, new = problem.trial(alpha * dw)
        enough = level_at(sample, new) - level <= _ETA * alpha * slope + _ROUNDING * abs(level)
        if enough and (derivatives := problem.differentiate(sample)):
            return sample, derivatives, new, alpha
        alpha /= _CUT
    return None
