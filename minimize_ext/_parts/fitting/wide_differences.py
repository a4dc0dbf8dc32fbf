"""The Jacobian of a model that jumps about, from central differences over many of its jumps.

The steps go along conjugate directions, so that each changes the residuals by as much. Along the
axes, the noise would swamp the flattest direction, on which the standard errors depend most.
"""

from collections.abc import Callable
from math import inf
from typing import NamedTuple

from ..arrays import Array, Space
from ..arrays.linear import norm
from ..box import Box, limits_of, project
from ..state import Stateful, stored
from .jacobians import DenseJacobian

# A step changes the residuals by this many times the geometric mean of their length and a jump's.
_WIDTH = 2.5
# But it goes no more than about so many standard errors.
_WIDEST = 3.0
# Steps are taken again, up to so many times, while a squared change is off by this factor.
_MOST_PASSES, _AMISS = 6, 2.0
# A variable moves by at most this share of itself, or so many times as far as it would alone.
_MOST_OF_SIZE, _MOST_OF_ALONE = 0.3, 30.0
# Once f is below this share of what it was at the jump, the noise is in doubt.
_STALE = 0.5
# It is gone if second differences are this many times shorter than the jump was.
_FADED = 10.0
# A step that leaves the domain is cut by this factor.
_SHORTENING = 10.0
# So many roundings for each variable keep a singular Gram matrix positive definite.
_SHIFT = 100.0
# The error that is assumed in the residuals is this share of a jump.
_ASSUMED_SHARE = 1 / 16


class Chord(NamedTuple):
    span: Array
    change: Array
    second_difference: float
    """Its length."""


def wide_jacobian(
    space: Space,
    box: Box | None,
    residuals: Callable[[Array], Array],
    x: Array,
    r: Array,
    guess: Array,
    change: float,
) -> tuple[Array, float] | None:
    """The Jacobian over steps that `change` the residuals `r` by so much, starting from a `guess`.

    Also the usual length of a second difference, which is at least that of the noise. None if the
    passes do not settle, as the model is far from linear over such steps.
    """
    xp, matrix = space.xp, guess
    for _ in range(_MOST_PASSES):
        offsets = _offsets(space, box, x, matrix, change)
        chords = [_chord(space, box, residuals, x, r, offsets[k, :]) for k in range(space.n)]
        spans = space.stack([chord.span for chord in chords])
        changes = space.stack([chord.change for chord in chords])
        # The row of a fixed variable says that it has no effect.
        units = abs(space.diagonal(spans))
        spans = spans + space.eye(space.n) * xp.astype(units == 0, space.dtype)
        units = space.where(units == 0, 1.0, units)
        before, matrix = matrix, xp.linalg.solve(spans / units, changes).T / units
        if not space.floats(xp.max(abs(changes / change)))[0] < 1 / space.eps:  # or NaN
            break
        if _is_as_expected(space, changes / change, spans @ before.T / change):
            lengths = sorted(chord.second_difference for chord in chords if chord.second_difference)
            return matrix, lengths[len(lengths) // 2] if lengths else 0.0
    return None


def _is_as_expected(space: Space, seen: Array, expected: Array) -> bool:
    """Whether every mixture of these rows is about as long in both, or is short in both."""
    xp, eye = space.xp, space.eye(space.n)
    values, vectors = xp.linalg.eigh(expected @ expected.T + eye)
    whitened = vectors / space.sqrt(abs(values))
    ratios = xp.linalg.eigvalsh(whitened.T @ (seen @ seen.T + eye) @ whitened)
    least, most = space.floats(ratios[0], ratios[-1])
    return least > 1 / _AMISS and most < _AMISS


def _chord(
    space: Space,
    box: Box | None,
    residuals: Callable[[Array], Array],
    x: Array,
    r: Array,
    offset: Array,
) -> Chord:
    """It is shortened while its ends lie outside the domain."""
    for _ in range(_MOST_PASSES):
        ahead, behind = (project(space, x + offset * t, *limits_of(box)) for t in (1, -1))
        if not space.any(ahead != behind):
            return Chord(ahead - behind, r - r, 0.0)
        r_ahead, r_behind = residuals(ahead), residuals(behind)
        if (second_difference := norm(space, r_ahead + r_behind - 2 * r)) < inf:
            break
        offset = offset / _SHORTENING
    return Chord(ahead - behind, r_ahead - r_behind, second_difference)


def _offsets(space: Space, box: Box | None, x: Array, matrix: Array, change: float) -> Array:
    """Conjugate rows, in a lower triangle. A variable on a bound moves only on its own."""
    xp, eye, jacobian = space.xp, space.eye(space.n), DenseJacobian(space, matrix)
    has_effect, sizes = jacobian.norms > 0, space.where(x == 0, 1.0, abs(x)) * _MOST_OF_SIZE
    alone = space.where(has_effect, change / jacobian.norms, sizes)
    coupled = has_effect if box is None else has_effect & (box.lower < x) & (x < box.upper)
    gram = space.where(coupled[:, None] & coupled, jacobian.gram(alone / change), eye)
    root = xp.linalg.cholesky(gram + eye * (_SHIFT * space.n * space.eps))
    offsets = xp.tril(xp.linalg.inv(root)) * alone
    excess = xp.max(abs(offsets) / space.maximum(sizes, _MOST_OF_ALONE * alone), axis=1)
    return offsets / space.maximum(excess, 1.0)[:, None]


class WideDifferences(Stateful):
    """What a run knows of the model's jumps. Then these take over from its other differences."""

    jump: float = stored("jump", 0.0)
    """The length of a jump of the residuals."""
    found_at: float = stored("found_at", 0.0)
    """The value of f where that was last known to hold."""
    barred_above: float = stored("barred_above", inf)
    """Where jumps proved to be the wrong explanation, f must fall before they are sought again."""
    matrix: Array = stored("jacobian")

    def __init__(self, space: Space, box: Box | None, applies: bool) -> None:
        self.space, self.box, self.applies = space, box, applies
        """Whether the Jacobian is from differences whose steps the user has left open."""

    def begin(self, jump: float, f: float, matrix: Array) -> None:
        self.jump, self.found_at, self.matrix = jump, f, matrix

    def error(self, m: int) -> float:
        """The error to assume in each of `m` residuals.

        It is a small part of a jump, since a trial that may just be lower costs only one call.
        """
        return _ASSUMED_SHARE * self.jump / m**0.5

    def change(self, length: float, m: int) -> float:
        """How much a step should change `m` residuals of this `length`."""
        return min(_WIDTH * (self.jump * length) ** 0.5, _WIDEST * length / m**0.5)

    def jacobian(
        self, residuals: Callable[[Array], Array], x: Array, f: float, r: Array, length: float
    ) -> Array | None:
        """None if these differences do not serve. They are then given up."""
        change = self.change(length, r.shape[0])
        found = wide_jacobian(self.space, self.box, residuals, x, r, self.matrix, change)
        if found is None:
            self.give_up(f)
            return None
        self.matrix, second_difference = found
        if f < _STALE * self.found_at:
            has_faded = not _FADED * second_difference > self.jump
            self.jump = 0.0 if has_faded else min(self.jump, second_difference)
            self.found_at = f
        return self.matrix

    def give_up(self, f: float) -> None:
        self.jump, self.barred_above = 0.0, _STALE * f
