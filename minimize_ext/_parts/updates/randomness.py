"""Random numbers that depend on a seed and a position alone, so that a saved run is plain data."""

from sys import float_info

import numpy as np

from .. import checks
from ..arrays import Array, Space
from ..state import Stateful, stored
from .policy import Schedule

# Noise has to die away for a run to converge. This leaves 1e-9 of it after 2,000 steps.
_FADE = 0.99


class Randomness(Stateful):
    """The shuffles and the gradient noise of a run; the same on every device."""

    seed: int = stored("seed", 0)

    def __init__(
        self, rng: int | np.random.Generator | None, noise: float | Schedule | None
    ) -> None:
        self.seed = 0 if rng is None else int(np.random.default_rng(rng).integers(2**53))
        self.noise = noise

    def shuffle(self, rows: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, 0, epoch]).permutation(rows)

    def level(self, step: int) -> float:
        """The standard deviation of the noise at `step`."""
        if callable(self.noise):
            return checks.number("noise", self.noise(step), 0, float_info.max)
        return self.noise * _FADE**step if self.noise else 0.0

    def jitter(self, space: Space, step: int) -> Array:
        """The noise at `step`."""
        generator = np.random.default_rng([self.seed, 1, step])
        return space.asarray(generator.normal(0, self.level(step), space.n))
