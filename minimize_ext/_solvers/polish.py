"""`lbfgsb` by differences, as the last part of another method's search."""

from .._parts.arrays import Array
from .._parts.problem import Problem
from .._parts.state import stored
from .lbfgsb import LBFGSB, LBFGSBOptions

# On a smooth function it takes a few steps for each variable. At a kink it would creep for ever.
_STEPS_PER_VARIABLE, _MOST_STEPS = 8, 1000
# Differences may stall when they promise so many times what is negligible.
_COARSE = 100.0
# An f that heads for zero has arrived at this share of its fall. Further digits cost the most.
_VANISHED = 1e-14


class Polish(LBFGSB):
    first_f: float = stored("first_f", 0.0)
    steps: int = stored("steps", 0)
    has_set_out: bool = stored("has_set_out", False)
    left: float = stored("left", 0.0)
    """About what is still to be gained."""
    stuck: bool = stored("stuck", False)

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, LBFGSBOptions())

    def set_out(self, x: Array) -> None:
        assert self.objective.differences is not None
        self.objective.differences.central = True  # which measures the steps for this place
        self.start(x)
        self.first_f, self.steps, self.left, self.stuck = self.f, 0, 0.0, False
        self.last_gain, self.has_set_out = LBFGSB.last_gain, True

    def advance(self) -> bool:
        """Take a step, and say whether it moved."""
        report = self.step()
        self.steps += 1
        if report.moved:
            self.left = max(report.left, report.gain)
        most = min(_STEPS_PER_VARIABLE * (self.space.n + 4), _MOST_STEPS)
        self.stuck = report.stalled or self.steps > most
        return report.moved

    def has_arrived(self, negligible: float) -> bool:
        vanished = max(abs(self.f), self.left) < _VANISHED * (self.first_f - self.f)
        if self.stuck:
            negligible = _COARSE * (negligible + self.objective.noise(self.f))
        return vanished or self.left <= negligible
