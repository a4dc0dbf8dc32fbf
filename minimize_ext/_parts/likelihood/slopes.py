"""Gradients from forward differences along directions that a model of the Hessian makes conjugate.

Along the axes, the error of a difference would swamp the slope of a flat direction.
"""

import numpy as np
from scipy.linalg import solve_triangular

from .likelihood import Likelihood, Sample

# A step goes this many times the root of the noise, in standard errors, but at least the second.
_NOISE_ROOTS, _SHORTEST = 3.0, 3e-6


def conjugate_directions(model: np.ndarray) -> np.ndarray:
    """An upper triangular matrix whose columns are conjugate, and have unit curvature."""
    if not model.size:
        return model
    # Rounding can leave a model that has a flat direction slightly indefinite.
    roots = np.sqrt(abs(model.diagonal()))
    scaled, eye = model / np.outer(roots, roots), np.eye(len(model))
    shift = 4 * len(model) * np.finfo(float).eps + 2 * max(-np.linalg.eigvalsh(scaled)[0], 0.0)
    return solve_triangular(np.linalg.cholesky(scaled + shift * eye).T * roots, eye)


def conjugate_slopes(
    likelihood: Likelihood, sample: Sample, model: np.ndarray, units: np.ndarray
) -> np.ndarray:
    """The gradient at `sample`, in the `units` of the `model`. It may not be finite."""
    x, length = sample.x, max(_NOISE_ROOTS * likelihood.noise**0.5, _SHORTEST)
    down, up = (x - likelihood.lower) / units, (likelihood.upper - x) / units
    order, offsets = _offsets(model, down, up, length)
    finest = (2 * likelihood.space.eps * abs(x) / units)[order]
    np.fill_diagonal(offsets, np.copysign(np.maximum(abs(offsets), finest), offsets).diagonal())
    part, changes = model[np.ix_(order, order)], np.zeros(len(order))
    for j, offset in enumerate(offsets):
        move = np.zeros_like(x)
        move[order] = offset * units[order]
        probe = likelihood.at(x + move)
        probe = probe if probe.rise < np.inf else likelihood.at(x - move)
        offset[:] = ((probe.x - x) / units)[order]  # as rounding has left it
        changes[j] = probe.rise - sample.rise - offset @ part @ offset / 2
    gradient = np.zeros_like(x)
    solvable = offsets.diagonal().all() and np.isfinite(changes).all()
    gradient[order] = solve_triangular(offsets, changes, lower=True) if solvable else np.nan
    return gradient


def _offsets(
    model: np.ndarray, down: np.ndarray, up: np.ndarray, length: float
) -> tuple[np.ndarray, np.ndarray]:
    """The variables that can move, and a lower triangular matrix of their offsets as rows.

    One that is near a bound has a part in only one offset, which can then point inwards.
    """
    reach = length * np.linalg.norm(conjugate_directions(model), axis=1)
    is_near = np.minimum(down, up) < 2 * reach
    far, near = np.flatnonzero(~is_near), np.flatnonzero(is_near & (down + up > 0))
    order, basis = np.concatenate([far, near]), conjugate_directions(model[np.ix_(far, far)])
    inward = np.hstack([-model[np.ix_(near, far)] @ basis @ basis.T, np.eye(len(near))])
    curvatures = np.vecdot(inward @ model[np.ix_(order, order)], inward)
    lengths = np.fmin(length / np.sqrt(curvatures), np.maximum(down, up)[near])
    inward *= np.where(up[near] > down[near], lengths, -lengths)[:, None]
    return order, np.vstack([np.pad(length * basis.T, ((0, 0), (0, len(near)))), inward])
