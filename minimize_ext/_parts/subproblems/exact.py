"""The nearly exact solution of Moré and Sorensen (1983), Computing a trust region step.

The solution is s = -(H + shift I)⁻¹g, for the least shift that makes the matrix positive
semidefinite and the step short enough. In the hard case no such step reaches the boundary, and an
eigenvector of the least eigenvalue makes up the rest.
"""

from math import inf

from ..arrays import Array, Space
from ..arrays.linear import inner, norm
from ..hessians.cholesky import Solve
from ..hessians.curvature import Matrix
from ..patterns import scattered
from .step import Step, newton_step, steepest_step, to_boundary

MOST_FACTORISATIONS = 50


def exact_step(
    hessian: Matrix,
    g: Array,
    radius: float,
    tolerance: float = 0.1,
    factorisations: float = MOST_FACTORISATIONS,
) -> Step:
    """A step whose gain is within about `tolerance` of the best."""
    space = hessian.space
    solve = hessian.inverse()
    step = newton_step(space, solve, g)
    if step is not None and step.length <= radius:
        return step
    shift, low, high = 0.0, 0.0, inf  # the shift sought lies between `low` and `high`
    best = weakest = None
    while True:
        if step is None or solve is None:
            low, proposal = shift, 0.0
            if high == inf:
                (least,) = space.floats(space.xp.min(hessian.diagonal()))
                low, high = max(low, -least), norm(space, g) / radius + 1.01 * hessian.norm_bound()
            fallback = max(low**0.5 * high**0.5, 1e-3 * high)
        else:
            s, length, gain = step.vector, step.length, step.gain
            candidate = _cut_to_fit(step, shift, radius)
            if abs(length - radius) <= tolerance * radius:
                return candidate
            if length > radius:
                low = shift
            else:
                weakest, curvature = _least_curved(space, solve, weakest)
                low, high = max(low, shift * (1 - 100 * space.eps) - curvature), shift
                candidate = _extended(space, candidate, weakest, curvature, shift, radius)
                most = gain + shift * radius * radius / 2  # what no step can beat
                if candidate.gain >= (1 - tolerance) * most:
                    return candidate
            if best is None or candidate.gain > best.gain:
                best = candidate
            proposal = 0.0
            if length:  # Newton's method on 1 / length, which is nearly linear in the shift
                unit = s / length
                rate = inner(space, unit, solve(unit))
                proposal = shift + (length / radius - 1) / rate if rate > 0 else 0.0
            fallback = low + (high - low) * (0.5 if length > radius else 0.01)
        shift = proposal if low < proposal < high else fallback
        factorisations -= 1
        if factorisations < 0 or not low < shift < high:
            return best or steepest_step(space, g, radius)
        solve = hessian.factor(shift)
        step = newton_step(space, solve, g)


def _cut_to_fit(shifted: Step, shift: float, radius: float) -> Step:
    """Newton's step for the shifted Hessian, as a step for the true one within the radius."""
    s, length, gain = shifted.vector, shifted.length, shifted.gain
    if length <= radius:
        return Step(s, length, gain + shift * length * length / 2, length < radius / 2)
    share = radius / length
    return Step(s * share, radius, gain * share * (2 - share) + shift * radius * radius / 2, False)


def _least_curved(space: Space, solve: Solve, guess: Array | None) -> tuple[Array, float]:
    """By inverse iteration, a unit vector of little curvature, and that curvature."""
    v = scattered(space) if guess is None else guess
    for _ in range(2):
        before, v = v, solve(v)
        growth = norm(space, v) or inf
        v = v / growth
    return v, inner(space, before, v) / growth


def _extended(
    space: Space, step: Step, v: Array, curvature: float, shift: float, radius: float
) -> Step:
    """`step` carried on to the boundary along `v`, if that gains more than rounding explains."""
    along = inner(space, step.vector, v)
    distance = to_boundary(step.length, abs(along), radius)
    from_shift = shift * (radius - step.length) * (radius + step.length) / 2
    extra = from_shift - curvature * distance * distance / 2
    if not extra > 1e-3 * from_shift:  # a singular Hessian is no reason to roam its null space
        return step
    vector = step.vector + v * (distance if along > 0 else -distance)
    return Step(vector, radius, step.gain + extra, False)
