"""The first-order updates. Gradient descent, momentum, RMSProp and Adam are cases of one rule.

The moments are kept as plain decaying sums, without the books' factors 1 - beta. Those factors
and the bias corrections are folded into two numbers by `Recipe.scales`, which spares operations.
"""

from typing import NamedTuple

from ..arrays import Array, Scalar, Space
from ..arrays.floats import Each

TEXTBOOK_EPSILON = 1e-8
"""For a given learning rate. A tuned one has an epsilon in proportion to the gradient."""


class Recipe(NamedTuple):
    """Which moments a method keeps, and how it uses them. The default is gradient descent."""

    beta: float | None = None
    """Decay of the sum of gradients, if that is kept."""
    rho: float | None = None
    """Decay of the sum of squared gradients, if that is kept."""
    nesterov: bool = False
    amsgrad: bool = False
    unbiased: bool = False
    """Whether both sums are turned into averages without bias, as in Adam."""
    epsilon: float | None = None
    weight_decay: float = 0.0
    decoupled: bool = False
    """Whether the decay shrinks x itself, as in AdamW. Otherwise it is added to the gradient."""

    def scales(self, count: Each) -> tuple[Each, Each]:
        """What multiplies the learning rate, and what multiplies epsilon, in update `count`.

        `count` starts at 1, and may be an array.
        """
        beta, rho = self.beta or 0.0, self.rho
        if rho is None:
            return 1.0, 1.0
        if not self.unbiased:
            root = (1 - rho) ** -0.5
            return root, root
        root = ((1 - rho**count) / (1 - rho)) ** 0.5
        return root * (1 - beta) / (1 - beta**count), root

    def decay(self, x: Array, rate: Each) -> tuple[Each | None, Array | None]:
        """What weight decay multiplies `x` by, or else what it adds to the gradient."""
        if self.decoupled:
            return 1 - rate * self.weight_decay, None
        return None, x * self.weight_decay


def direction(
    op: Space,
    g: Array,
    first: Array,
    second: Array,
    peak: Array,
    beta: Scalar,
    rho: Scalar,
    floor: Scalar,
    nesterov: bool,
) -> Array:
    """Add `g` to the moments that are not None, in place, and give the direction to step against.

    Works inside a rule, and on rows of vectors. The result may be `g` or `first` itself.
    """
    d = g
    if first is not None:
        first *= beta
        first += g
        d = g + beta * first if nesterov else first
    if second is not None:
        second *= rho
        second += g * g
        if peak is not None:
            peak[...] = op.maximum(second, peak)
        d = d / (op.sqrt(second if peak is None else peak) + floor)
    return d
