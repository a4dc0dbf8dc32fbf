"""Powell's dogleg (Nocedal and Wright, Numerical Optimization, section 4.1)."""

from ..arrays import Array
from ..arrays.linear import inner, norm
from ..hessians.curvature import Matrix
from .exact import exact_step
from .step import Step, newton_step, to_boundary


def dogleg_step(hessian: Matrix, g: Array, radius: float) -> Step:
    """Where the path down the gradient, then on to Newton's step, leaves the region.

    There is no such path unless the Hessian is positive definite. The exact step then stands in.
    """
    space = hessian.space
    newton = newton_step(space, hessian.inverse(), g)
    if newton is not None and newton.length <= radius:
        return newton
    steepness = norm(space, g)
    downhill = g / -(steepness or 1.0)
    curvature = inner(space, downhill, hessian.product(downhill))
    if newton is None or not curvature > 0:
        return exact_step(hessian, g, radius)
    first = min(steepness / curvature, radius)
    corner, gain = downhill * first, first * (steepness - curvature * first / 2)
    leg = newton.vector - corner
    if first == radius or not (leg_length := norm(space, leg)):
        return Step(corner, first, gain, False)
    along = inner(space, corner, leg)
    share = to_boundary(first, along / leg_length, radius) / leg_length
    gain += (newton.gain - gain) * share * (2 - share)
    return Step(corner + leg * share, radius, gain, False)
