"""What the first-order loop asks of a step-size policy."""

from collections.abc import Callable
from math import inf

from ..arrays import Array, Scalar
from ..box import limits_of
from ..problem import Problem
from ..report import Report
from ..state import UNSET, Stateful, stored
from ..stop import Stop

Schedule = Callable[[int], float]
Outcome = tuple[Report, Array, Scalar, Array]
"""What an attempt did, and the x, f and g at which the run then stands."""

# A first-order step gains about one over the condition number of what is left, or less.
_STEPS_LEFT = 1e6


def report_gain(x: Array, f: float, gain: float) -> Report:
    """The report of an iteration that set out from `x`, where the value was `f`."""
    return Report(True, False, x, f, None, gain, _STEPS_LEFT * gain)


class Policy(Stateful):
    """Chooses the length of each step: it proposes one from the gradient, and then attempts it."""

    checkup = inf
    """The reports after which the run is verified, as it may be crawling along a valley."""
    keeps_gradient = True
    """Whether `attempt` needs g. If not, g is only borrowed, and is dropped before the attempt."""

    proposal: Array = stored("proposal")
    """What the next attempt tries: a point, or a direction to search along. None if it is due."""
    steps: int = stored("steps", 0)
    start_f: float = stored("start_f", inf)

    def __init__(self, problem: Problem) -> None:
        self.problem, self.space, self.objective = problem, problem.space, problem.objective
        self.lower, self.upper = limits_of(problem.box)

    def begin(self, x: Array, f: float, g: Array) -> None:
        self.start_f = f

    def propose(self, x: Array, f: Scalar, g: Array) -> float:
        """Set `proposal`, calling none of the user's functions.

        Returns the norm of the gradient for `gtol`, or infinity if that is not wanted or known.
        """
        raise NotImplementedError

    def attempt(self, x: Array, f: Scalar, g: Array) -> Outcome:
        raise NotImplementedError

    def last_rate(self) -> float:
        """The learning rate of the last step, once there has been one."""
        raise NotImplementedError

    def release(self) -> None:
        """Give up every vector that can be done without."""

    def forget(self) -> None:
        """Start afresh, as the run has been moved."""
        self.proposal = UNSET

    def explain(self, stop: Stop, f: float) -> Stop:
        """`stop`, or a better account of a failure that ended at the value `f`."""
        return stop
