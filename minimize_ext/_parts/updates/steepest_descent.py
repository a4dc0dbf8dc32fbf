"""The policy that searches along the gradient."""

from math import inf, nan

from ..arrays import Array
from ..box import unblocked
from ..lines.exact_search import lowest_point
from ..lines.first_step import first_rate
from ..lines.line_search import Wolfe
from ..lines.ray import Ray
from ..problem import Problem
from ..report import STALLED
from ..state import UNSET, stored
from ..tolerances import gradient_norm
from .policy import Outcome, Policy, Schedule, report_gain

SEARCHES = {"armijo": Wolfe(c2=inf, max_trials=60), "wolfe": Wolfe(strong=True), "exact": None}
# The secant step may be this many times the last one, where f is straight or curves downwards.
_MOST_GROWTH = 100.0


class LineSearch(Policy):
    """Its first trial is at the user's rate, or else a secant step."""

    checkup = 2500  # whoever names a search expects to see the textbook's steps

    rate: float | None = stored("rate")
    slope: float = stored("slope", 0.0)
    _taken = nan

    def __init__(
        self, problem: Problem, search: str, schedule: Schedule | None, measured: bool
    ) -> None:
        super().__init__(problem)
        self.wolfe, self.ray = SEARCHES[search], Ray(problem)
        self.schedule, self.measured = schedule, measured

    def propose(self, x: Array, f: float, g: Array) -> float:  # type: ignore[override]
        space, limits = self.space, (self.lower, self.upper)
        if self.schedule is not None:
            self.rate = self.schedule(self.steps)
        elif self.rate is None:
            self.rate = first_rate(space, x, f, g, *limits)[0]
        self.proposal = unblocked(space, x, g, *limits) * -self.rate
        norm = gradient_norm(space, x, g, *limits) if self.measured else inf
        self.slope, norm = space.floats(space.dot(g, self.proposal), norm)
        return norm

    def attempt(self, x: Array, f: float, g: Array) -> Outcome:  # type: ignore[override]
        line, point = (x, f, g, self.proposal, self.slope), None
        if -inf < self.slope < 0:
            if self.wolfe is None:
                point = lowest_point(self.problem, *line)
            if point is None:  # the lowest point may be on a bound, with an infinite slope
                point = self.ray.search(*line, self.wolfe or Wolfe())
        if point is None or self.rate is None:
            self.forget()
            return STALLED, x, f, g
        before, after = point.slope_before, point.slope_after
        secant = -before / max(after - before, -before / _MOST_GROWTH) if before else 1.0
        self._taken = self.rate * point.length
        self.proposal, self.rate = UNSET, self._taken * secant
        self.steps += 1
        return report_gain(x, f, max(f - point.f, -(before + after) / 2)), point.x, point.f, point.g

    def last_rate(self) -> float:
        return self._taken

    def forget(self) -> None:
        self.proposal = self.rate = UNSET
