"""The step that minimises a fitted model within a ball, the bounds and the constraints."""

from math import inf, sqrt
from typing import NamedTuple

import numpy as np

from ..subproblems.model_step import constrained_steps, free_step
from .regression import Regression
from .simplex_model import SimplexModel

# The step is found again so often from the derivatives at its end, which lets it follow a curve.
_CORRECTIONS = 2
# The subproblem's region is a box. A step into its corner is redone if it is this much too long.
_TOO_LONG = 1.2


class Limits(NamedTuple):
    """How far the constraints, and then the variables, may change from the centre."""

    lower: np.ndarray
    upper: np.ndarray
    frame: np.ndarray
    """Turns a step into a change of the variables."""


def best_step(
    objective: Regression,
    constraints: Regression | None,
    centre: np.ndarray,
    radius: float,
    limits: Limits,
    multipliers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The step from `centre`, and the new multipliers of the constraints."""
    gradients, hessians = objective.derivatives(centre)
    if constraints is not None:
        rows, curvatures = constraints.derivatives(centre)
        model = np.concatenate((gradients, rows)), np.concatenate((hessians, curvatures))
        return _within_ball(*model, radius, limits, multipliers)
    best, lowest = np.zeros(len(centre)), inf
    for _ in range(1 + _CORRECTIONS):
        step, _ = _within_ball(gradients - hessians @ best, hessians, radius, limits, multipliers)
        if not (value := objective.values(centre + step).item()) < lowest:
            break
        best, lowest = step, value
        gradients, hessians = objective.derivatives(centre + best)
    return best, multipliers


def _within_ball(
    gradients: np.ndarray,
    hessians: np.ndarray,
    radius: float,
    limits: Limits,
    multipliers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    (lower, upper, frame), m, n = limits, len(multipliers), gradients.shape[1]
    # The bounds that are in reach are linear constraints on the step.
    near = np.minimum(-lower[m:], upper[m:]) < radius * abs(frame).sum(axis=1)
    kept, count = np.append(np.ones(m, bool), near), np.count_nonzero(near)
    model, box = SimplexModel(), (-np.ones(n), np.ones(n))
    model.scale, model.gradients = box[1], np.concatenate((gradients, frame[near]))
    model.hessians = np.concatenate((hessians, np.zeros((count, n, n))))
    found, width = np.append(multipliers, np.zeros(count)), radius
    for _ in range(2):
        if m + count:
            (*_, step), found, _ = constrained_steps(
                model, width, box, (lower[kept], upper[kept]), np.append(multipliers, 0 * found[m:])
            )
        else:
            step = free_step(model, width, *box, False)
        if (length := sqrt(step.dot(step))) <= _TOO_LONG * radius:
            break
        width *= radius / length
    return step, found[:m]
