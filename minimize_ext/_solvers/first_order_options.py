"""The options that the first-order methods share."""

from collections.abc import Iterable
from dataclasses import dataclass
from sys import float_info
from typing import Any

import numpy as np

from .._parts import checks
from .._parts.arrays import Array
from .._parts.tolerances import Tolerances, tolerances
from .._parts.updates.policy import Schedule
from .._parts.updates.update_rule import Recipe
from .solver import Options


@dataclass(slots=True, kw_only=True)
class FirstOrderOptions(Options):
    learning_rate: float | Schedule | None = None
    gtol: float | None = None
    noise: float | Schedule | None = None
    data: Array | Iterable[Any] | None = None
    batch_size: int | Schedule | None = None
    chunk_size: float | None = None
    epochs: int | None = None
    rng: int | np.random.Generator | None = None

    def __post_init__(self) -> None:
        self.gtol = checks.number("gtol", self.gtol, 0)
        self.epochs = checks.count("epochs", self.epochs)
        self.chunk_size = checks.count("chunk_size", self.chunk_size, 4)
        self.rng = checks.converted("rng", self.rng, np.random.default_rng)
        if not callable(self.learning_rate):
            self.learning_rate = checks.positive("learning_rate", self.learning_rate)
        if not callable(self.noise):
            self.noise = checks.number("noise", self.noise, 0, float_info.max) or None
        if self.data is None and (self.batch_size, self.epochs, self.chunk_size) != (None,) * 3:
            raise ValueError(
                "`batch_size`, `epochs` and `chunk_size` need `data`, the arrays to take rows from."
            )
        self.recipe()

    def tolerances(self) -> Tolerances:
        return tolerances(self.gtol, needs_gtol=True)

    def recipe(self) -> Recipe:
        """The method's update rule. It checks the options that it is made from."""
        return Recipe()

    def schedule(self) -> Schedule | None:
        """`learning_rate` as a function of the iteration, which checks its values."""
        rate = self.learning_rate
        if callable(rate):
            return lambda step: checks.number("learning_rate", rate(step), 0, float_info.max)
        return None if rate is None else lambda _: rate


@dataclass(slots=True, kw_only=True)
class DecayOptions(FirstOrderOptions):
    weight_decay: float = 0.0

    def recipe(self) -> Recipe:
        weight_decay = checks.number("weight_decay", self.weight_decay, 0, float_info.max)
        if weight_decay and self.learning_rate is None:
            raise ValueError(
                "`weight_decay` needs a `learning_rate`: it pulls x away from the minimum of "
                "`fun`, whose values then cannot guide the step size. Give one, or add a penalty "
                "to `fun` instead."
            )
        return Recipe(weight_decay=weight_decay)
