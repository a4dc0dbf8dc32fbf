"""Steps within bounds, as in Bertsekas's (1982) projected Newton method.

The variables that a cautious step downhill would take to a bound go there, and the rest follow the
model's step. These are rules, and serve batches too.
"""

from ..arrays import Array, Operand, Scalar, Space
from ..box import project


def full_step(op: Space, x: Array, g: Array, d: Array) -> tuple[Array, Array, Scalar]:
    """Without bounds: the end of the step, a copy of that, and the step's slope."""
    target = x + d
    return target, op.copy(target), op.dot(g, d)


def split_variables(
    op: Space,
    x: Array,
    g: Array,
    gamma: Operand,
    diagonal: Array | None,
    lower: Array,
    upper: Array,
) -> tuple[Array, Array, Array]:
    """A cautious step downhill, the variables that it leaves inside the box, and their gradient."""
    cautious = x - (g if diagonal is None else g * diagonal) * gamma
    free = (cautious > lower) & (cautious < upper)
    return cautious, free, op.keep(g, free)


def bounded_step(
    op: Space,
    x: Array,
    g: Array,
    d: Array,
    cautious: Array,
    free: Array,
    lower: Array,
    upper: Array,
    overshoot: float | None,
) -> tuple[Array, Array, Scalar, Scalar]:
    """As `full_step`, with `d` cut to the box, and then the slope that it had before that."""
    uncut = op.dot(g, op.keep(d, free))
    target = project(op, op.blend(free, x + d, cautious), lower, upper)
    d[...] = target - x
    if overshoot is not None:  # by a few roundings, so that x + d cannot fall short of a bound
        d *= overshoot
    return target, op.copy(target), op.dot(g, d), uncut
