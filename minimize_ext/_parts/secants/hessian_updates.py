"""Secant updates of a dense Hessian, from a step `s` and the change `y` of the gradient."""

import numpy as np

# Powell's (1978) damping: no update takes the curvature along its step below this share.
_LEAST_SHARE = 0.2
# A rank-one update is left out if its denominator is below this share of its terms.
_SKIPPED = 1e-8
# BFGS is slow to correct a model that is too stiff, so the whole shrinks towards the curvature
# that a step shows: by at most this if it is a mere guess, and otherwise by this.
_FIRST_SHRINKING, _SHRINKING = 1e-3, 0.5


def rank_one(model: np.ndarray, s: np.ndarray, y: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    error = y - model @ s
    if not abs(error @ s) > _SKIPPED * np.linalg.norm(error * sizes) * np.linalg.norm(s / sizes):
        return model
    return model + np.outer(error, error / (error @ s))


def damped_bfgs(model: np.ndarray, s: np.ndarray, y: np.ndarray, is_guess: bool) -> np.ndarray:
    image = model @ s
    expected, seen = float(s @ image), float(s @ y)
    if not (expected > 0 and np.isfinite(y @ y)):
        return model
    if seen > 0 and (is_guess or seen < expected):
        ratio = max(seen / expected, _FIRST_SHRINKING if is_guess else _SHRINKING)
        model, image, expected = model * ratio, image * ratio, expected * ratio
    if seen < _LEAST_SHARE * expected:
        share = (1 - _LEAST_SHARE) * expected / (expected - seen)
        y, seen = share * y + (1 - share) * image, _LEAST_SHARE * expected
    return model + np.outer(y, y / seen) - np.outer(image, image / expected)
