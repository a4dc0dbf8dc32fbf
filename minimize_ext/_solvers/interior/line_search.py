"""The backtracking search of an iteration, with second-order corrections (step A-5)."""

from math import inf
from typing import NamedTuple

import numpy as np

from ..._parts.constraints import Derivatives, Sample
from ..._parts.interior.barrier import Iterate
from ..._parts.interior.filter import Acceptance
from ..._parts.interior.newton_system import NewtonSystem
from .barrier_problem import BarrierProblem

# Up to so many corrections are tried, while each leaves less than this share of the violation.
_MOST_CORRECTIONS, _KAPPA_SOC = 4, 0.99
# No variable moves by more than so many times its size. Far away, the filter accepts too much.
_LONGEST_LEAP = 10.0


class Step(NamedTuple):
    """Newton's, for the barrier problem."""

    system: NewtonSystem
    b: np.ndarray
    """The upper right-hand side, which a correction keeps."""
    dw: np.ndarray
    dy: np.ndarray
    decrement: float
    """The curvature along it, which is twice what it gains where the constraints hold."""
    noise: float
    """That of the barrier function."""
    acceptance: Acceptance


class Found(NamedTuple):
    sample: Sample
    derivatives: Derivatives
    iterate: Iterate
    alpha: float
    """The share of the step that was taken."""
    lowers_phi: bool


class LineSearch:
    def __init__(self, problem: BarrierProblem, step: Step) -> None:
        self.problem, self.acceptance, self.step = problem, step.acceptance, step
        self.at, self.length = problem.iterate, self._length(step.dw)

    def _length(self, dw: np.ndarray) -> float:
        n = self.problem.n
        return float(abs(dw[:n] / self.problem.units.w[:n]).max())

    def _first_trial(self, dw: np.ndarray) -> float:
        problem = self.problem
        alpha = problem.barrier.longest_move(self.at, dw, problem.tau)
        return min(alpha, _LONGEST_LEAP / self.length) if self.length else alpha

    def run(self, longest: float) -> Found | None:
        """A point that the filter accepts, at no more than the `longest` share of the step."""
        acceptance, length, dw, dy = self.acceptance, self.length, self.step.dw, self.step.dy
        if not (length < inf and np.isfinite(dy).all()):
            return None
        alpha, shortest = (
            min(self._first_trial(dw), longest),
            acceptance.shortest() / max(length, 1.0),
        )
        found = self._try(alpha, _MOST_CORRECTIONS if longest == 1 else 0)
        while found is None:
            alpha /= 2
            if alpha <= shortest or alpha * length <= self.problem.space.eps:
                break
            if acceptance.start.theta == 0 and -acceptance.slope * alpha < acceptance.noise:
                break
            found = self._try(alpha, 0)
        return found

    def _try(self, alpha: float, corrections: int) -> Found | None:
        """The constraints' curvature can spoil a good step (the Maratos effect): correct for it."""
        problem, acceptance, at, n = self.problem, self.acceptance, self.at, self.problem.n
        system, b, dw, dy = self.step[:4]
        share, residual, previous = alpha, problem.c - at.w[n:], acceptance.start.theta
        for done in range(corrections + 1):
            sample, new = problem.trial(share * dw)
            entry = problem.entry(sample, new)
            if acceptance.accepts(alpha, entry) and (derivatives := problem.differentiate(sample)):
                z = problem.barrier.dual_step(at, dw, new.distances, problem.mu, problem.tau)
                new = new._replace(y=at.y + share * dy, z=z)
                return Found(sample, derivatives, new, share, acceptance.lowers_phi(alpha, entry))
            worth = entry.theta < _KAPPA_SOC * previous if done else previous < entry.theta < inf
            if done == corrections or not worth:
                break
            residual, previous = share * residual + sample.c - new.w[n:], entry.theta
            dw, dy = system.solve(b, residual)
            if not self._length(dw) < 2 * self.length:
                break
            share = self._first_trial(dw)
        return None
