"""The way on from a stationary point where the Lagrangian curves down along the constraints."""

from math import inf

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


def leave_saddle(
    problem: BarrierProblem, system: NewtonSystem, negligible: float
) -> tuple[Sample, Derivatives, float] | None:
    """A point where the Lagrangian is lower, and by how much."""
    system.seek_negative_curvature()
    if system.shift <= _FAINT:
        return None
    at, n, sizes = problem.iterate, problem.n, problem.units.w
    d, zeros = sizes * np.asarray(scattered(NumPySpace(at.w))), np.zeros(len(at.y))
    for _ in range(_INVERSE_ITERATIONS):
        d = system.solve(d * system.curvature, zeros)[0]
        d /= abs(d / sizes).max()
    curvature = system.bend(d) - system.shift * float(system.curvature @ (d * d))
    if not curvature < -_FAINT * problem.units.f:
        return None
    for move in _MOVES:
        t = move * problem.barrier.longest_move(at, move * d, TAU)
        sample = problem.evaluate((at.w + t * d)[:n])
        gain = problem.f - sample.f - float(at.y @ (sample.c - problem.c - t * d[n:]))
        enough = sample.excess < inf and gain > max(
            negligible, -_KEPT_PROMISE * curvature * t * t / 2
        )
        if enough and (derivatives := problem.differentiate(sample)):
            return sample, derivatives, gain
    return None
