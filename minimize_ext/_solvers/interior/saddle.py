"""The ways on from a point that Newton's steps do not leave, although it is no minimum."""

from math import inf
from typing import NamedTuple

import numpy as np

from ..._parts.arrays import NumPySpace
from ..._parts.constraints import Derivatives, Sample
from ..._parts.interior.newton_system import NewtonSystem
from ..._parts.interior.schedule import TAU
from ..._parts.patterns import scattered
from .barrier_problem import BarrierProblem

# A negative curvature below this, in the problem's units, is taken for an error of the Hessian.
_FAINT = 1e-6
_INVERSE_ITERATIONS = 20
# The moves that are tried, as shares of the sizes, and the share of its promise that one must keep.
_MOVES, _KEPT_PROMISE = (0.3, -0.3, 0.03, -0.03, 0.003, -0.003), 0.2
# A failed trial shortens the next to no less than this share.
_LEAST_CUT = 0.1


class Descent(NamedTuple):
    """A point where the Lagrangian is lower."""

    sample: Sample
    derivatives: Derivatives
    gain: float


def _lagrangian_fall(problem: BarrierProblem, dw: np.ndarray) -> tuple[Sample, float]:
    at, n = problem.iterate, problem.n
    sample = problem.evaluate((at.w + dw)[:n])
    if not sample.excess < inf:
        return sample, -inf
    return sample, problem.f - sample.f - float(at.y @ (sample.c - problem.c - dw[n:]))


def follow_slope(problem: BarrierProblem, negligible: float) -> Descent | None:
    """Search down the projected gradient, which a Hessian that is too large cannot shorten."""
    at, curvature = problem.iterate, problem.units.curvature
    residual, sigma = problem.dual_residual(at), problem.barrier.sigma(at)
    if residual @ (residual / (curvature + sigma)) <= negligible:  # projection only lowers this
        return None
    system = problem.bare_system(curvature)
    if not system.factor(sigma, problem.delta, 1.0):
        return None
    d = system.solve(-residual, np.zeros(len(at.y)))[0]
    slope, t = -float(residual @ d), problem.barrier.longest_move(at, d, TAU)
    while negligible < slope * t < inf:
        sample, gain = _lagrangian_fall(problem, t * d)
        if gain > max(negligible, _KEPT_PROMISE * slope * t):
            derivatives = problem.differentiate(sample)
            return derivatives and Descent(sample, derivatives, gain)
        # The least point of the parabola through this trial, which is at most halfway.
        t *= max(slope * t / (2 * (slope * t - min(gain, 0.0))), _LEAST_CUT)
    return None


def leave_saddle(
    problem: BarrierProblem, system: NewtonSystem, negligible: float
) -> Descent | None:
    """Search along a direction in which the Lagrangian curves down."""
    system.seek_negative_curvature()
    if system.shift <= _FAINT:
        return None
    at, sizes = problem.iterate, problem.units.w
    d, zeros = sizes * np.asarray(scattered(NumPySpace(at.w))), np.zeros(len(at.y))
    for _ in range(_INVERSE_ITERATIONS):
        d = system.solve(d * system.curvature, zeros)[0]
        d /= abs(d / sizes).max()
    curvature = system.curvature_along(d) - system.shift * float(system.curvature @ (d * d))
    if not curvature < -_FAINT * problem.units.f:
        return None
    for move in _MOVES:
        t = move * problem.barrier.longest_move(at, move * d, TAU)
        sample, gain = _lagrangian_fall(problem, t * d)
        enough = gain > max(negligible, -_KEPT_PROMISE * curvature * t * t / 2)
        if enough and (derivatives := problem.differentiate(sample)):
            return Descent(sample, derivatives, gain)
    return None
