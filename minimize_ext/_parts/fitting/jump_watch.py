"""When a fit looks for a jump in its model: where its trials keep failing, or its steps crawl."""

from ..problem import Problem
from ..state import Stateful, stored
from .fit_model import Step
from .fit_point import FitPoint, Residuals
from .jacobians import DenseJacobian
from .roughness import Miss, Roughness

# A step is short if it gains less than this share of f / m, as one of a standard error would.
_SHORT_GAIN = 0.1
# Where the model jumps about, f may hide a gain of this many times its nominal noise.
_HIDDEN = 8.0


class JumpWatch(Stateful):
    """Each search gives the length of the jump that it has found, or zero."""

    slow_steps: int = stored("slow_steps", 0)
    """The steps since the first that went unlike its plan, though it was short."""

    def __init__(self, problem: Problem, objective: Residuals) -> None:
        self.problem, self.objective, self.wide = problem, objective, objective.wide

    @property
    def found(self) -> bool:
        """Whether the model is known to jump about."""
        return self.wide.jump > 0

    def hides(self, gain: float, point: FitPoint) -> bool:
        """Whether f cannot show this gain. Even a fresh draw of the data would gain only n / m."""
        redrawn = point.f * self.problem.space.n / point.r.shape[0]
        return self.found and gain <= min(_HIDDEN * self.objective.noise(point.f), redrawn)

    def note_step(self, start: FitPoint, gain: float, unlike_plan: bool) -> None:
        if self.slow_steps or (unlike_plan and gain * start.r.shape[0] < _SHORT_GAIN * start.f):
            self.slow_steps += 1

    def behind_slow_steps(self, point: FitPoint) -> float:
        """Steps are slow beside a spike. This looks ever more seldom while they go on."""
        count = self.slow_steps
        is_due = count > 1 and count.bit_count() == 1  # a power of two
        if not is_due or self.found or not self._may_jump(point):
            return 0.0
        return Roughness(self.problem, self.objective, point).jump_nearby(count)

    def behind_failure(
        self, point: FitPoint, step: Step, trial: FitPoint | None, misses: list[Miss]
    ) -> float:
        """This looks once a shorter trial has missed by about as much. It keeps their `misses`."""
        if trial is None or not self._may_jump(point):
            return 0.0
        around = Roughness(self.problem, self.objective, point)
        if not step.promised <= self.problem.space.n * around.scatter**2:
            return 0.0
        misses.append(miss := around.miss(trial))
        if len(misses) < 2 or not miss.outlasts(misses[-2]):
            return 0.0
        misses.clear()
        return around.jump_towards(trial.x, trial.r)

    def _may_jump(self, point: FitPoint) -> bool:
        return isinstance(point.jacobian, DenseJacobian) and point.f < self.wide.barred_above
