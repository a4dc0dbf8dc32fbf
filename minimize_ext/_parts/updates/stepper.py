"""One first-order update as one pass over memory, with everything that a solver asks of it."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf, log2
from typing import Any

from ..arrays import Array, Scalar, Space
from ..box import Box, limits_of, project, projected_gradient
from ..state import UNSET, Stateful, stored
from .update_rule import TEXTBOOK_EPSILON, Recipe, direction


def update(
    op: Space,
    first: Array,
    second: Array,
    peak: Array,
    beta: Scalar,
    rho: Scalar,
    nesterov: bool,
    lower: Array | None,
    upper: Array | None,
    measured: bool,
    x: Array,
    g: Array,
    factor: Scalar,
    floor: Scalar,
    weight: float | None,
    shrink: float | None = None,
    jitter: Array | None = None,
) -> tuple[Array, Array, *tuple[Scalar, ...]]:
    """The next point, a copy, the step times the gradient, and perhaps the gradient's norm."""
    pull = g if jitter is None else g + jitter
    if weight is not None:
        pull = pull * weight
    step = direction(op, pull, first, second, peak, beta, rho, floor, nesterov) * factor
    ahead = (x if shrink is None else x * shrink) + step
    if lower is not None:
        ahead = project(op, ahead, lower, upper)
        step = ahead - x
    if measured:
        norm = op.max_abs(projected_gradient(op, x, g, lower, upper))
        return ahead, op.copy(ahead), op.dot(g, step), norm
    return ahead, op.copy(ahead), op.dot(g, step)


def guarded_update(op: Space, *operands: Array) -> tuple[Scalar, ...]:
    """As `update`, but goes back to `behind` and stays there if the run should have ended there.

    `f` is the value at `x`, and `slope`, `norm` and `halted` are what the last pass returned.
    """
    *usual, x, behind, f, gtol, slope, norm, halted = operands
    ahead, _, *reductions = update(op, *usual)  # type: ignore[arg-type]
    sound = abs(f + slope) < inf
    if gtol is not None:
        sound = sound & (norm > gtol)
    ahead = op.where(halted > 0, x, op.where(sound, ahead, behind))
    halted = op.where(sound & (halted == 0), 0.0, halted + 1)
    return ahead, op.copy(ahead), op.max_abs(halted), *reductions


class Stepper(Stateful):
    """The moments of a run. Nothing here waits for the device."""

    first: Array = stored("first_moment")
    second: Array = stored("second_moment")
    peak: Array = stored("peak_moment")
    count: int = stored("count", 0)
    epsilon: float = stored("epsilon")
    unit: float | None = stored("unit")
    """What gradients are multiplied by to keep their squares in range, if they need it."""
    slope: Scalar = stored("slope", 0.0)
    """The last step times the gradient at its start; not finite if either is not."""
    norm: Scalar = stored("norm", inf)
    """The largest entry of that projected gradient, if it is `measured`."""
    halted: Scalar = stored("halted", 0.0)
    """How many guarded updates in a row have refused to go on."""

    def __init__(self, space: Space, box: Box | None, recipe: Recipe, measured: bool) -> None:
        self.space, self.box, self.recipe, self.measured = space, box, recipe, measured
        self._kernels = space.compile(update), space.compile(guarded_update)
        self._factor, self._floor = self._operand(0.0), self._operand(0.0)
        self.epsilon = TEXTBOOK_EPSILON if recipe.epsilon is None else recipe.epsilon
        self.release()

    def _operand(self, value: float | None) -> Scalar | None:
        """NumPy is twice as quick with an array of no dimensions as with a float; a GPU is not."""
        return self.space.asarray(value) if self.space.on_host and value is not None else value

    def _bind(self) -> None:
        """Fix the operands that stay the same from step to step."""
        recipe, operand = self.recipe, self._operand
        fixed = self.first, self.second, self.peak, operand(recipe.beta), operand(recipe.rho)
        rest = recipe.nesterov, *limits_of(self.box), self.measured
        self._update, self._guarded_update = [partial(k, *fixed, *rest) for k in self._kernels]
        self._least = operand(self.epsilon or self.space.tiny)

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        self._bind()

    def release(self) -> None:
        """Give up every vector."""
        self.first = self.second = self.peak = UNSET
        self.spare: Array | None = None
        self._bind()

    def take_spare(self) -> Array | None:
        """A copy of the last point made, to give to the user's function; None if it is gone."""
        spare, self.spare = self.spare, None
        return spare

    def clear(self) -> None:
        """Start afresh."""
        self.release()
        space, recipe = self.space, self.recipe
        kept = recipe.beta is not None, recipe.rho is not None, recipe.amsgrad
        self.first, self.second, self.peak = (space.zeros(space.n) if k else UNSET for k in kept)
        self.count, self.slope, self.norm, self.halted = 0, 0.0, inf, 0.0
        self._bind()

    def lift_guard(self) -> None:
        """Let iterates that are held go on."""
        if self.space.floats(self.halted)[0]:
            self.slope, self.norm, self.halted = 0.0, inf, 0.0

    def halt_momentum(self) -> None:
        self.spare = None
        if self.first is not None:
            self.first[...] = 0.0

    def scale_to(self, steepest: float) -> None:
        """Make the rule free of units, for gradients whose largest entry is about `steepest`."""
        space, given = self.space, self.recipe.epsilon
        if self.recipe.rho is None or not 0 < steepest < inf:
            return
        exponent = round(log2(steepest))
        extreme = abs(exponent) > log2(space.huge) / 8
        self.unit = 2.0**-exponent if extreme and steepest > space.tiny else None
        self.epsilon = (space.eps * steepest if given is None else given) * (self.unit or 1)
        self._bind()

    def advance_unscaled(self, x: Array, g: Array, rate: float) -> Array:
        """The point after `x`, for a `rate` that is tuned and so stands in for `Recipe.scales`."""
        if self.space.on_host:
            factor = self._factor
            factor[()] = -rate  # type: ignore[index]
        else:
            factor = -rate
        if self.measured:
            ahead, self.spare, self.slope, self.norm = self._update(
                x, g, factor, self._least, self.unit
            )
        else:
            ahead, self.spare, self.slope = self._update(x, g, factor, self._least, self.unit)
        return ahead

    def advance(
        self,
        x: Array,
        g: Array,
        rate: float,
        jitter: Array | None,
        weight: float | None,
        guard: tuple[Array, Scalar, float | None] | None,
    ) -> Array:
        """The textbook's point after `x`, for the gradient ``(g + jitter) * weight``.

        On a device, `guard` holds the point before `x`, the value at `x`, and `gtol`.
        """
        recipe = self.recipe
        self.count += 1
        for_rate, for_epsilon = recipe.scales(self.count)
        factor, floor = -rate * for_rate, self.epsilon * for_epsilon or self.space.tiny
        shrink = None
        if recipe.weight_decay:
            shrink, pull = recipe.decay(x, rate)
            if pull is not None:
                jitter = pull if jitter is None else jitter + pull
        if self.unit is not None:
            weight = self.unit * (weight or 1)
        if guard is None:
            self._factor[()], self._floor[()] = factor, floor  # type: ignore[index]
            made = self._update(x, g, self._factor, self._floor, weight, shrink, jitter)
            self.slope = made[2]
        else:
            behind, f, gtol = guard
            last: Sequence[Scalar] = [self.slope, self.norm, self.halted]
            if isinstance(self.halted, float):  # arrays from the first, so that one kernel serves
                last = self.slope, self.norm, self.halted = [*map(self.space.asarray, last)]
            if isinstance(f, float):
                f = self.space.asarray(f)
            made = self._guarded_update(
                x, g, factor, floor, weight, shrink, jitter, x, behind, f, gtol, *last
            )
            self.halted, self.slope = made[2:4]
        self.spare = made[1]
        if self.measured:
            self.norm = made[-1]
        return made[0]
