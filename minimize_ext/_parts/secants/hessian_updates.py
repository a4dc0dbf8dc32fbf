"""Secant updates of a dense Hessian, from a step `s` and the change `y` of the gradient."""

import numpy as np

# Powell's (1978) damping: no update takes the curvature along its step below this share.
LEAST_SHARE = 0.2
# A rank-one update is left out if its denominator is below this share of its terms.
_SKIPPED = 1e-8
# BFGS is slow to correct a model that is too stiff, so the whole shrinks towards the curvature
# that a step shows: by at most this if it is a mere guess, and otherwise by this.
_FIRST_SHRINKING, _SHRINKING = 1e-3, 0.5


def damped(expected: float, seen: float) -> tuple[float, float]:
    """Where s'y is too far below s'Bs: the share of y in a mixture with B s, and its s'y."""
    return (1 - LEAST_SHARE) * expected / (expected - seen), LEAST_SHARE * expected


def rank_one(model: np.ndarray, s: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    error = y - model @ s
    if not abs(error @ s) > _SKIPPED * np.linalg.norm(error * sizes) * np.linalg.norm(s / sizes):
        return model
    return model + np.outer(error, error / (error @ s))


def damped_bfgs(model: np.ndarray, s: np.ndarray, y: np.ndarray, is_guess: bool) -> np.ndarray:
    """`damped_update`, of a model that is first shrunk if it is too stiff."""
    return damped_update(model, s, y, _FIRST_SHRINKING if is_guess else _SHRINKING, is_guess)


def damped_update(
    model: np.ndarray, s: np.ndarray, y: np.ndarray, shrinking: float = 1.0, grows: bool = False
) -> np.ndarray:
    """Powell's update. It first scales by a factor from `shrinking` to 1, or more if it `grows`."""
    image = model @ s
    expected, seen = float(s @ image), float(s @ y)
    if not (expected > 0 and np.isfinite(y @ y)):
        return model
    if seen > 0 and (grows or seen < expected):
        ratio = max(seen / expected, shrinking)
        model, image, expected = model * ratio, image * ratio, expected * ratio
    if seen < LEAST_SHARE * expected:
        share, seen = damped(expected, seen)
        y = share * y + (1 - share) * image
    return model + np.outer(y, y / seen) - np.outer(image, image / expected)
