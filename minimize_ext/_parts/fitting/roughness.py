"""Tests for a model that jumps about, as one does that is integrated with adaptive steps.

Such a model is smooth from close by, but its slopes there say little of how it changes over a
standard error. Its jumps stop a run short of any stationary point, and its spikes make it slow.
"""

from math import inf
from typing import NamedTuple

from ..arrays import Array
from ..arrays.linear import norm
from ..patterns import scattered
from ..problem import Problem
from .fit_point import FitPoint, Residuals

# A second difference is a jump's if it keeps this share of its size over so many halvings, and the
# last share over each. At a kink, it halves with the interval.
_HALVINGS, _KEPT, _KEPT_ONCE = 5, 0.25, 0.4
# A jump is no mere noise if it is above this share of the residuals.
_LARGEST_JUMP = 0.3
# One of up to so many roundings is left to the ordinary differences.
_ROUNDINGS = 100.0
# A Jacobian's error is harmless up to this share of its least singular value, or of its largest.
_OF_LEAST, _OF_LARGEST = 0.15, 1e-3
# A variable whose standard error is above this share of its size may leave any smooth regime.
_LOCAL = 0.1
# Over this share of a move, a smooth model leaves its cube of the odd part that the slopes miss,
# and a wrong slope leaves the share itself. Its square tells them apart.
_SHORTER = 1 / 3


class Miss(NamedTuple):
    """How far the Jacobian was from predicting a trial."""

    expected: float
    """The length of the change that it predicted."""
    error: float

    def outlasts(self, longer: "Miss") -> bool:
        """Whether the error has shrunk with the step by far less than its square."""
        share = self.expected / longer.expected if longer.expected else 1.0
        return share < 1 and longer.error * share**1.5 < self.error < inf


class Roughness:
    """Looks around one `point`, which has a dense Jacobian."""

    def __init__(self, problem: Problem, objective: Residuals, point: FitPoint) -> None:
        self.space, self.box, self.point = problem.space, problem.box, point
        self.residuals, self.length = objective.residuals, norm(self.space, point.pull)
        terms = norm(self.space, point.jacobian.norms * point.x) + self.length
        self.rounding = _ROUNDINGS * objective.precision * terms
        freedom = point.r.shape[0] - self.space.n
        self.scatter = self.length / freedom**0.5 if freedom >= self.space.n else 0.0
        """The standard deviation of the data about the fit; zero if they are too few to show it."""

    def miss(self, trial: FitPoint) -> Miss:
        expected = self.point.jacobian.times(trial.x - self.point.x)
        error = trial.r - self.point.r - expected
        return Miss(norm(self.space, expected), norm(self.space, error))

    def jump_towards(self, x: Array, r: Array) -> float:
        """The length of a jump on the way to `x`, where the residuals are `r`; or zero.

        Bisection keeps to the half that the Jacobian explains less well.
        """
        space, times, sizes = self.space, self.point.jacobian.times, []
        ends = (self.point.x, self.point.r), (x, r)
        for _ in range(_HALVINGS + 1):
            r = self.residuals(x := (ends[0][0] + ends[1][0]) / 2)
            sizes.append(size := norm(space, ends[0][1] + ends[1][1] - 2 * r))
            if not _KEPT * sizes[0] < size < inf or size < _KEPT_ONCE * sizes[-2:][0]:
                return 0.0
            near, far = (norm(space, there - r - times(end - x)) for end, there in ends)
            ends = ends[far > near], (x, r)
        jump = max(sizes)
        return jump if self.rounding < jump < _LARGEST_JUMP * self.length else 0.0

    def jump_nearby(self, turn: int) -> float:
        """The length of a jump within a few standard errors, if the slopes hint at one; or zero."""
        if (move := self.misleading_move(turn)) is None:
            return 0.0
        for x in (self.point.x + move * share for share in (1, -1, _SHORTER, -_SHORTER)):
            if jump := self.jump_towards(x, self.residuals(x)):
                return jump
        return 0.0

    def misleading_move(self, turn: int = 0) -> Array | None:
        """A move of about a standard error that the slopes fail to predict, curvature apart.

        Finding none takes one call, or up to four for a model that curves sharply.
        """
        space, x, jacobian = self.space, self.point.x, self.point.jacobian
        inverse = 1 / space.where(jacobian.norms > 0, jacobian.norms, inf)
        move, room = scattered(space, turn) * self.scatter * inverse, _LOCAL * abs(x)
        if self.box is not None:
            room = space.minimum(room, space.minimum(x - self.box.lower, self.box.upper - x))
        move = space.keep(move, abs(move) < room)
        if not space.any(moved := move != 0):
            return None
        gram = space.where(moved[:, None] & moved, jacobian.gram(inverse), space.eye(space.n))
        (least,) = space.floats(space.xp.linalg.eigvalsh(gram)[0])
        harmless = max(_OF_LEAST * abs(least) ** 0.5, _OF_LARGEST)
        harmless = harmless * norm(space, move * jacobian.norms) + self.rounding

        def unexplained(share: float) -> Array:
            there = x + move * share
            return self.residuals(there) - self.point.r - jacobian.times(there - x)

        if not norm(space, ahead := unexplained(1)) > harmless:
            return None
        if not 2 * harmless < (odd := norm(space, ahead - unexplained(-1))) < inf:
            return None
        left = norm(space, unexplained(_SHORTER) - unexplained(-_SHORTER))
        return move if left > odd * _SHORTER**2 else None
