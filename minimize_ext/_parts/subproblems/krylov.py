"""The exact step within a Krylov subspace (Gould, Lucidi, Roma and Toint 1999)."""

from itertools import islice

import numpy as np

from ..arrays import Array
from ..arrays.linear import norm
from ..hessians.curvature import Curvature
from ..hessians.lanczos import Tridiagonal, lanczos
from ..patterns import scattered
from .exact import exact_step
from .step import Step, steepest_step

# The basis holds about this many numbers, but never fewer than the least number of vectors.
_BASIS_ELEMENTS, _LEAST_VECTORS = 2**22, 12


def krylov_step(
    hessian: Curvature, g: Array, radius: float, tolerance: float, thorough: bool = False
) -> Step:
    """A step whose residual is at most `tolerance` times the gradient, if the basis allows.

    In the hard case the gradient's subspace misses the least eigenvector. A `thorough` solve finds
    it by disturbing the gradient a little (Carmon and Duchi 2018).
    """
    space = hessian.space
    steepness = norm(space, g)
    start = g / (steepness or 1.0)
    if thorough:
        start += scattered(space) * space.eps**0.5
        start /= norm(space, start)
        tolerance = space.eps**0.75
    most = min(
        space.n if thorough else 2 * space.n, max(_BASIS_ELEMENTS // space.n, _LEAST_VECTORS)
    )
    basis: list[Array] = []
    on_diagonal: list[float] = []
    below: list[float] = []

    def solve_small() -> Step:
        small_g: np.ndarray = np.zeros(len(basis))
        small_g[0] = steepness
        return exact_step(
            Tridiagonal(on_diagonal, below), small_g, radius, min(tolerance**0.5, 0.1)
        )

    next_look = 4
    for q, alpha, beta in islice(
        lanczos(space, hessian.product, start, basis if thorough else ()), most
    ):
        basis.append(q)
        on_diagonal.append(alpha)
        below.append(beta)
        if len(basis) == next_look:
            small = solve_small()
            if beta * abs(small.vector[-1]) <= tolerance * steepness:
                break
            next_look += next_look // 2
    else:
        if not basis:
            return steepest_step(space, g, radius)
        small = solve_small()

    s = space.zeros(space.n)
    for weight, q in zip(small.vector.tolist(), basis, strict=True):  # type: ignore[attr-defined]
        s += q * weight
    length = norm(space, s)
    if length > radius:  # rounding costs the basis some of its orthogonality
        s *= radius / length
    return Step(s, min(length, radius), small.gain, small.interior)
