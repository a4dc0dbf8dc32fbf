"""The extreme eigenvalues of a Hessian, the signs that can be trusted, and Newton's step."""

from itertools import islice
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh_tridiagonal

from ..arrays import Array, Space
from ..arrays.linear import norm
from ..patterns import scattered
from .curvature import Curvature, Product
from .lanczos import lanczos
from .scaling import rounding_of_eigenvalues, unit_scales

_DENSE_UP_TO = 300
_MOST_LANCZOS_STEPS = 300
# Lanczos's process ends once so many steps have moved its extremes by less than this share.
_STEPS_BETWEEN_TESTS, _SETTLED = 20, 1e-3


class Spectrum(NamedTuple):
    least: float
    greatest: float
    condition: float
    signed: np.ndarray
    """Rising numbers with the signs of the eigenvalues found; zero where a sign is lost."""
    scales: Array | None
    """The units of the variables that `signed` is in, unless they are the user's."""
    step: Array
    """Newton's step."""


def spectrum(
    hessian: Curvature, g: Array, free: Array | None, scales: Array | None = None
) -> Spectrum:
    """Of the rows and columns that are `free`. `g` is zero elsewhere."""
    space = hessian.space
    if space.n > _DENSE_UP_TO:
        product = hessian.product
        masked = product if free is None else lambda p: space.keep(product(p), free)
        return _lanczos_spectrum(space, masked, g, free)
    matrix, xp = hessian.dense(), space.xp
    # Scaling keeps the signs of the eigenvalues, and saves those that mere units would swamp.
    if scales is None:
        diagonal = xp.linalg.diagonal(matrix)
        scales = unit_scales(space, diagonal if free is None else space.where(free, diagonal, 0.0))
    if free is None:
        return _dense_spectrum(space, matrix, g, scales)
    (kept,) = xp.nonzero(free)
    choice = xp.take(space.eye(space.n), kept, axis=0)
    part = xp.take(xp.take(matrix, kept, axis=0), kept, axis=1)
    found = _dense_spectrum(space, part, choice @ g, choice @ scales)
    return found._replace(scales=scales, step=found.step @ choice)


def _dense_spectrum(space: Space, matrix: Array, g: Array, scales: Array) -> Spectrum:
    xp = space.xp
    if not xp.all(xp.isfinite(matrix)):
        raise ValueError("The Hessian is not finite at or near `x`.")
    values = xp.linalg.eigvalsh(matrix)
    least, greatest, smallest = space.floats(values[0], values[-1], xp.min(abs(values)))
    condition = max(-least, greatest) / smallest if smallest else inf
    scaled, vectors = xp.linalg.eigh(scales[:, None] * matrix * scales)
    signed = space.to_host(scaled)
    rounding = rounding_of_eigenvalues(space.eps, len(signed), float(abs(signed).max()))
    floor = rounding**0.5 / 100  # keeps rounding in the gradient from becoming a long step
    parts = (g * scales) @ vectors / space.where(abs(scaled) > floor, scaled, floor)
    signed = signed * (abs(signed) > rounding)
    return Spectrum(least, greatest, condition, signed, scales, -scales * (vectors @ parts))


def _lanczos_spectrum(space: Space, product: Product, g: Array, free: Array | None) -> Spectrum:
    start = scattered(space) if free is None else space.keep(scattered(space), free)
    values, vectors, below = _ritz_pairs(space, product, start)
    least, greatest = float(values[0]), float(values[-1])
    rounding = 100 * space.eps * max(-least, greatest)
    # The estimates lie inside the spectrum, which may reach further by about their residuals.
    doubt = below * abs(vectors[-1]) + rounding
    low = least if not -rounding <= least <= doubt[0] else 0.0
    high = greatest if not -doubt[-1] <= greatest <= rounding else 0.0
    sizes = sorted(map(abs, (least, greatest)))
    condition = nan if least < 0 < greatest else sizes[1] / sizes[0] if sizes[0] else inf

    step = space.zeros(space.n)
    if steepness := norm(space, g):
        values, vectors, _ = _ritz_pairs(space, product, g)
        floor = (rounding * max(-least, greatest)) ** 0.5 / 100 or space.eps * steepness
        weights = vectors @ (steepness * vectors[0] / np.where(abs(values) > floor, values, floor))
        # Running the process again spares keeping its basis.
        again = lanczos(space, product, g / steepness)
        for weight, (q, _, _) in zip(weights.tolist(), again, strict=False):
            step -= q * weight
    return Spectrum(least, greatest, condition, np.array([low, high]), None, step)


def _ritz_pairs(space: Space, product: Product, start: Array) -> tuple[Any, Any, float]:
    """The eigenpairs of Lanczos's matrix once its extremes settle, and the entry below it."""
    on_diagonal, below = [], []
    pairs: Any = None
    process = lanczos(space, product, start / norm(space, start))
    for _, alpha, beta in islice(process, _MOST_LANCZOS_STEPS):
        on_diagonal.append(alpha)
        below.append(beta)
        if not len(below) % _STEPS_BETWEEN_TESTS:
            before, pairs = pairs, eigh_tridiagonal(on_diagonal, below[:-1])
            if before and np.allclose(before[0][[0, -1]], pairs[0][[0, -1]], _SETTLED, 0):
                break
    if not below:
        raise ValueError("The Hessian is not finite at or near `x`.")
    values, vectors = eigh_tridiagonal(on_diagonal, below[:-1])
    return values, vectors, below[-1]
