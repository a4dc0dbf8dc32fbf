"""Derivatives from function values, with the steps that `Scales` has measured."""

from dataclasses import dataclass
from math import inf
from typing import Any

from ..arrays import Array
from ..arrays.floats import Each
from ..box import limits_of, step_inside
from ..state import Stateful, stored
from .scales import Scales, Sweep

SCHEMES = ("2-point", "3-point", "cs")
# A gradient's forward differences are lost once none of them is this many times the noise.
_LOST = 30.0
# Steps are measured again once the noise has fallen by this factor, as f does after a steep start.
_STALE = 1e8
# Or has risen by this one, as it does where f began next to zero by chance.
_OUTGROWN = 1e4
# A step that changes by this factor was far off.
_FAR_OFF = 100.0
# Each column of a Jacobian matters on its own. Its step should change the values by between these
# multiples of the geometric mean of their size and their noise.
_COLUMN_RANGE = 1e-4, 1e4


@dataclass(frozen=True, slots=True)
class DifferenceOptions:
    """What the user has fixed."""

    scheme: str | None = None
    absolute_step: Any = None
    relative_step: Any = None


class Differences(Stateful):
    """Differentiates a function of one problem or of a batch, with one value or a `vector`.

    Forward differences serve while their steps suit. Otherwise central ones take over, which
    measure the scales anew. A gradient starts with those, as its slopes alone show no scale.
    """

    central: Each = stored("central", False)
    """Whether the next derivative is to be central."""
    always_central: Each = stored("sharp", False)
    """Whether all of them are."""
    noise_then: Each = stored("noise_of_steps", 0.0)
    """The noise that the forward steps were sized for."""
    truncation: Each = stored("truncation", 0.0)
    """How much f curves over a forward step, which is the error of the change over it."""
    revisions: Each = stored("revisions", 0.0)
    """How often steps have proved far off, so that the gradients before may have been wrong."""
    valid_up_to: Array = stored("valid_up_to")
    """A variable that grows beyond this has outgrown its step."""
    idle: Array | None = stored("idle")
    """The variables whose columns the last measurement could not bring out of the noise."""

    def __init__(self, scales: Scales, options: DifferenceOptions, vector: bool = False) -> None:
        self.scales, self.space, self.options, self.vector = scales, scales.space, options, vector
        self.adaptive = options.absolute_step is None and options.relative_step is None
        self.always_central = options.scheme == "3-point"
        self.central = self.always_central or (
            self.adaptive and not vector and options.scheme is None
        )

    def least_calls(self) -> int:
        """The calls that one derivative takes, unless it has to try other steps."""
        return self.space.n * (2 if self.central else 1)

    def derivative(
        self, sweep: Sweep, x: Array, f: Each, magnitude: Each, precision: float
    ) -> Array:
        """The gradient at `x`, or the transposed Jacobian. `f` is the value there.

        `magnitude` is the size of the terms that make up `f`. A fixed variable gets zeros.
        """
        op, each, central = self.space, self.space.each, self.central
        if self.options.scheme == "cs":
            return self._complex_step(sweep, x)
        if self.valid_up_to is not None and not self.options.scheme:
            central = central | (op.floats(op.max_abs(x / self.valid_up_to))[0] > 1)
        slopes = None
        if each.any(forward := each.negate(central)):
            slopes, changes = self._forward(sweep, x, f, precision, forward)
            if self.options.scheme:
                return slopes
            central = central | self._is_unsuitable(changes, magnitude, precision)
            if not (self.adaptive or self.vector) and each.any(unknown := self.truncation == 0):
                # At a warm start, suppose that f curves by a tenth of itself over the size of x.
                shares = op.max_abs(self.steps(x, precision) / self.scales.sizes(x))
                share, change = op.floats(shares, op.max_abs(changes))
                central = central | (unknown & (10 * change <= magnitude * share * share))
            if not each.any(central):
                return slopes
        steps = None if self.adaptive else self._given_steps(x, precision ** (1 / 3))
        before = self.steps(x, precision)
        axes = self.scales.measure(
            sweep, x, f, magnitude, precision, central, steps, False, self.vector
        )
        noise = each.maximum(precision * magnitude, self.scales.noise)
        self.noise_then = each.where(central, noise, self.noise_then)
        steps = self.steps(x, precision)
        changes = self.scales.largest(axes.slopes) * steps
        if self.vector:
            idle, _ = self._out_of_range(changes, magnitude, precision)
            self.idle = idle if self.idle is None else each.where(central, idle, self.idle)
            self.central = self.always_central
        else:
            (truncation,) = op.floats(
                op.max_abs(self.scales.largest(axes.curvatures) * steps * steps)
            )
            self.truncation = each.where(central, truncation / 2, self.truncation)
            (ratio,) = op.floats(op.max_abs(steps / before + before / steps))
            self.revisions = each.where(ratio > _FAR_OFF, self.revisions + 1, self.revisions)
            if self.adaptive:
                valid, old = op.maximum(self.scales.most, 10 * abs(x)), self.valid_up_to
                self.valid_up_to = valid if old is None else each.where(central, valid, old)
            lost = central & self._is_unsuitable(changes, 3 * magnitude, precision)
            self.central = self.always_central | lost
        return axes.slopes if slopes is None else each.where(central, axes.slopes, slopes)

    def refine(self, wanted: Each = True) -> Each:
        """Keep to central differences from here on, and say for which problems that is new."""
        changed = (
            wanted & self.space.each.negate(self.always_central) & (self.options.scheme is None)
        )
        self.always_central, self.central = self.always_central | changed, self.central | changed
        return changed

    def learn(self, x: Array, y: Array, sy: float, precision: float) -> None:
        """Take in a step to `x` with gradient change `y`: the curvature is over y² / s'y."""
        if not (self.adaptive or self.central or self.options.scheme == "cs"):
            changes = y * self.steps(x, precision)
            (square,) = self.space.floats(self.space.dot(changes, changes))
            self.truncation = max(square / sy / 2, self.truncation / 2)

    def flattest(self, precision: float) -> Each:
        """The flattest valley, beside its walls, that a Jacobian resolves; inf if it has a gap."""
        op, each = self.space, self.space.each
        flattest = each.where(self.always_central, precision**0.63, precision**0.38)
        if self.idle is None:
            return flattest
        (idle,) = op.floats(op.max_abs(op.xp.astype(self.idle, op.dtype)))
        return each.where(idle > 0, inf, flattest)

    def steps(self, x: Array, precision: float) -> Array:
        """Those of forward differences."""
        if self.adaptive:
            return self.scales.forward_steps(x, precision)
        return self._given_steps(x, precision**0.5)

    def error(self, x: Array, noise: Each, curvature: Array, precision: float) -> Array:
        """How wrong each slope of the last gradient may be, given the Hessian's diagonal."""
        if self.options.scheme == "cs":
            return curvature * 0.0
        steps = self.steps(x, precision)
        central = noise / (self.scales.central_steps(x, precision) if self.adaptive else steps)
        return self.space.each.where(self.central, central, noise / steps + curvature * steps / 2)

    def _given_steps(self, x: Array, share: float) -> Array:
        """The user's steps, and a `share` of the size wherever they do not change x."""
        op, options = self.space, self.options
        if options.absolute_step is None:
            steps = abs(op.column(op.asarray(options.relative_step)) * x)
        else:
            steps = abs(op.column(op.asarray(options.absolute_step))) + op.xp.zeros_like(x)
        return op.where(x + steps == x, self.scales.sizes(x) * share, steps)

    def _forward(
        self, sweep: Sweep, x: Array, f: Each, precision: float, wanted: Each
    ) -> tuple[Array, Array]:
        """The slopes, and the size of the change over each step."""
        op, scales, steps = self.space, self.scales, self.steps(x, precision)
        if scales.box is not None:
            steps = step_inside(op, x, steps, *limits_of(scales.box)) - x
        redo = None if wanted is True else (steps != 0) & wanted
        offsets, changes = ahead = scales.secants(sweep, x, f, steps, redo)
        sizes = self.scales.largest(changes)
        if op.each.any(op.each.negate(op.floats(op.max_abs(sizes))[0] < inf)):
            outside = ~op.xp.isfinite(sizes)  # the edge of the domain: look the other way
            offsets, changes = scales.secants(sweep, x, f, -steps, outside, ahead)
            sizes = self.scales.largest(changes)
        if redo is None and scales.box is None:
            return changes / scales.per_value(offsets, changes), sizes
        return scales.over(changes, offsets), sizes

    def _is_unsuitable(self, changes: Array, magnitude: Each, precision: float) -> Each:
        """Whether forward steps that change f by so much say too little."""
        op, each = self.space, self.space.each
        if not self.vector:
            noise = each.maximum(precision * magnitude, self.scales.noise)
            error = each.maximum(each.maximum(noise, self.noise_then), self.truncation)
            lost = op.floats(op.max_abs(changes))[0] <= _LOST * error
            grown = (noise > _OUTGROWN * self.noise_then) & self.adaptive
            return lost | grown | (self.noise_then > _STALE * noise)
        faint, strong = self._out_of_range(changes, magnitude, precision)
        amiss = strong | (faint if self.idle is None else faint != self.idle)
        return (op.floats(op.max_abs(op.xp.astype(amiss, op.dtype)))[0] > 0) & self.adaptive

    def _out_of_range(
        self, changes: Array, magnitude: Each, precision: float
    ) -> tuple[Array, Array]:
        """The columns whose steps change the values too little, and too much."""
        each, (low, high) = self.space.each, _COLUMN_RANGE
        usual = each.maximum(precision * magnitude, self.scales.noise) ** 0.5 * magnitude**0.5
        faint, box = changes <= low * usual, self.scales.box
        return faint if box is None else faint & (box.lower < box.upper), changes > high * usual

    def _complex_step(self, sweep: Sweep, x: Array) -> Array:
        op, xp = self.space, self.space.xp
        steps = self.scales.sizes(x) * op.eps if self.adaptive else self._given_steps(x, op.eps)
        z = xp.astype(x, xp.complex64 if x.dtype == xp.float32 else xp.complex128)
        values = sweep(z, z + xp.astype(steps, z.dtype) * 1j, None)
        return self.scales.over(xp.astype(xp.imag(values), x.dtype), steps)
