"""The trust-region step of a method that has quadratic models of an objective and constraints."""

from math import sqrt

import numpy as np
from scipy.linalg.lapack import dposv, dpotrf, dsyevd

from ..direct.simplex_model import SimplexModel
from .quadratic_program import Region, row_lengths, solve_qp

# Where the model is flat, a little curvature keeps steps out of the far corners of the box.
_LEAST_CURVATURE = 0.03


def free_step(
    model: SimplexModel, radius: float, lower: np.ndarray, upper: np.ndarray, bounded: bool
) -> np.ndarray:
    """The step that minimises the only model, between `lower` and `upper` times the radius."""
    gradient = model.gradients[0]
    pull = _unblocked(gradient, lower, upper) if bounded else gradient
    hessian, gradient, _ = _convex(model.hessians[0], gradient, pull, radius)
    if not bounded:  # Newton's step often fits, and costs a third of the general solution
        _, uphill, failed = dposv(hessian, gradient)
        if not failed and max(map(abs, uphill.tolist())) <= 1:
            return uphill * -radius
    return solve_qp(hessian, gradient, Region(model.gradients[1:], lower, upper, 0)).step * radius


def constrained_steps(
    model: SimplexModel,
    radius: float,
    box: tuple[np.ndarray, np.ndarray],
    limits: tuple[np.ndarray, np.ndarray],
    multipliers: np.ndarray,
) -> tuple[list[np.ndarray], np.ndarray, bool]:
    """A step that keeps each constraint's change within `limits`, the new multipliers, and
    whether the limits had to be relaxed.

    If the constraints' curvature takes the step off them, a second one that allows for it follows.
    """
    rows, hessian, n = model.gradients[1:], model.hessians[0], len(model.scale)
    lengths = row_lengths(rows)
    rows, reach = rows / lengths[:, None], lengths * radius
    lower = np.concatenate((box[0], limits[0] / reach))
    upper = np.concatenate((box[1], limits[1] / reach))
    was_active, augmentation, pull = multipliers != 0, 0.0, model.gradients[0]
    if np.count_nonzero(was_active):
        hessian = hessian - multipliers.dot(model.hessians[1:].reshape(-1, n * n)).reshape(n, n)
        pull = pull - multipliers.dot(model.gradients[1:])
        # Only the curvature along the active constraints need be positive. Adding some across them
        # does not move the step, and spares the rest from being made convex.
        augmentation, across = sqrt(np.vdot(hessian, hessian)), rows[was_active]
        hessian += across.T.dot(across) * augmentation
    hessian, gradient, unit = _convex(hessian, model.gradients[0], _unblocked(pull, *box), radius)
    step, found, relaxed = solve_qp(hessian, gradient, Region(rows, lower, upper, len(rows)))

    found, steps = found[n:], [step * radius]
    found -= rows.dot(steps[0]) * (augmentation / unit) * (was_active & (found != 0))
    if relaxed:  # then they measure the pull of the trust region rather than of the objective
        found *= min(1, 3 * sqrt(gradient.dot(gradient) / (found.dot(found) or 1)))
    elif (departure := model.second_order(steps[0])[1:] / reach).dot(departure) > 1e-12:
        lower[n:] -= departure
        upper[n:] -= departure
        steps.append(
            solve_qp(hessian, gradient, Region(rows, lower, upper, len(rows))).step * radius
        )
    return steps, found * (unit / lengths), relaxed


def _unblocked(gradient: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    return gradient * (np.where(gradient > 0, lower, upper) != 0)


def _convex(
    hessian: np.ndarray, gradient: np.ndarray, pull: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """A convex model for steps in units of the radius, and the slope that it was divided by.

    `pull` is what the active constraints and bounds leave of the gradient. Only that calls for
    curvature: more would slow the last steps along them to a crawl.
    """
    slope = sqrt(pull.dot(pull))
    unit = slope if pull is gradient else sqrt(gradient.dot(gradient))
    unit = unit + radius * sqrt(np.vdot(hessian, hessian)) or 1.0
    least = max(_LEAST_CURVATURE * slope / max(radius, 1), 1e-9 * unit / radius)
    # A Cholesky trial costs a twentieth of the eigenvalues, and often shows them not to be needed.
    shifted = hessian.copy()
    shifted.ravel()[:: len(hessian) + 1] -= least
    if dpotrf(shifted)[1]:
        curvatures, axes, _ = dsyevd(hessian)
        hessian = (axes * np.maximum(curvatures, least)).dot(axes.T)
    return hessian * (radius / unit), gradient / unit, unit
