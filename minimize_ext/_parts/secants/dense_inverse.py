"""The BFGS approximation of the inverse Hessian, as a full matrix."""

from collections.abc import Sequence
from typing import Any

from ..arrays import Array, Scalar, Space
from ..arrays.floats import FLOATS
from ..arrays.linear import blas_of
from ..lines.ray import Point
from ..state import Stateful, stored
from .secant import secant_pair
from .symmetric import SymmetricMatrix

# A variable that is heading for a bound goes there if this share of a gradient step would do so.
_CAUTION = 0.1
# A stretch up to this says too little of other directions to scale them by.
_MILD_STRETCH = 1.5
# One step enlarges the initial matrix by at most this factor.
_MOST_GROWTH = 30.0


def bfgs_weights(sy: Any, yhy: Any, stretch: Any) -> tuple[Any, Any]:
    """(a, b) of the update H + a s s' + b (s (Hy)' + Hy s'), after which H y = stretch * s."""
    return (stretch + yhy / sy) / sy, -1 / sy


class DenseInverse(Stateful):
    """H = scale * matrix."""

    matrix: SymmetricMatrix = stored("matrix")
    scale: Scalar = stored("scale", 1.0)
    gamma: Scalar = stored("gamma", 1.0)
    diagonal: Array | None = stored("diagonal")
    """Times `gamma`, a cautious inverse curvature, for variables that are heading for a bound."""
    fresh: bool = stored("fresh", True)
    """Whether H is still a guess that knows nothing of the problem."""

    def __init__(self, space: Space, bounded: bool, initial: Array | None = None) -> None:
        n, blas = space.n, blas_of(space)
        space.require(2 * n * n, "A full inverse Hessian", "Use `lbfgsb`, which needs far less.")
        self.space, self.bounded, self.fresh = space, bounded, initial is None
        self.matrix = SymmetricMatrix(space, space.eye(n) if initial is None else initial)
        self.dot: Any = blas.dot if blas else space.dot
        self.pick = FLOATS.where if space.on_host else space.where
        """Chooses between scalars without waiting for the device."""

    def reset(self, gamma: float, shape: Array | None = None) -> None:
        if shape is not None or not self.fresh or self.diagonal is not None:
            identity = self.space.eye(self.space.n)
            self.matrix.assign(identity if shape is None else identity * shape)
        self.diagonal, self.fresh = shape, True
        self.scale = self.gamma = gamma

    def enlarge(self, factor: float) -> None:
        self.scale, self.gamma = self.scale * factor, self.gamma * factor

    def descent(self, g: Array) -> Array:
        """-H g."""
        return self.matrix.times(g, -self.scale)

    def update(self, x: Array, g: Array, point: Point, sy: float, stretch: float) -> None:
        """Learn from the step that led from `x`, with gradient `g`, to `point`."""
        space, scale = self.space, self.scale
        s, y = self._pair(x, g, point)
        hy = self.matrix.times(y, scale)
        yhy = abs(self.dot(y, hy)) + space.tiny
        if self.bounded:
            self.gamma = _CAUTION * scale * (sy / self._square(y, scale))
        # BFGS soon shrinks an H that is too large, but is slow to enlarge one that is too small.
        # Where f is close to a quadratic, the symmetric rank-one update does that exactly, which
        # makes H ten times as accurate. Elsewhere all of H is scaled up (Al-Baali 1998), which
        # saves 20% of the calls.
        wanted, fresh, self.fresh = sy * stretch, self.fresh, False
        lack, growth = wanted - yhy, sy * max(stretch / _MILD_STRETCH, 1.0) / yhy
        rank_one = (
            0.9 < stretch < 1.1 and not fresh and (lack > 1e-3 * wanted) & (yhy > wanted / 20)
        )
        if not fresh:
            growth = self.pick(rank_one | (growth < 1), 1.0, growth)
        self.scale = scale = scale * growth + space.tiny

        # Either update adds v u' + u v', where u is a mixture of s and H y. For BFGS, v is s.
        a, b = bfgs_weights(sy, growth * yhy, stretch)
        v, of_s, of_hy = s, 0.5 * a, growth * b
        if rank_one is not False:
            pick = self.pick
            share = 0.5 * stretch / pick(rank_one, lack, 1.0)
            v = s - hy * pick(rank_one, 1 / stretch, 0.0)
            of_s, of_hy = pick(rank_one, share * stretch, of_s), pick(rank_one, -share, of_hy)
        self.matrix.add(v, s, of_s / scale, hy, of_hy / scale)

    def _pair(self, x: Array, g: Array, point: Point) -> tuple[Array, Array]:
        return secant_pair(self.space, x, g, point.x, point.g, self.bounded)

    def _square(self, y: Array, scale: Scalar) -> Scalar:
        """y'y by the initial matrix. Without the `scale`, it could be out of range."""
        scaled = y * scale if self.diagonal is None else y * scale * self.diagonal
        return self.dot(y, scaled) + self.space.tiny

    def to_matrix(self) -> Array:
        return self.matrix.full(self.scale)


class InverseWithPairs(DenseInverse):
    """One that keeps its last `memory` pairs since it was begun, for the result."""

    recent: list[Sequence[Array]] = stored("recent_pairs", ())

    def __init__(
        self, space: Space, bounded: bool, memory: int, initial: Array | None = None
    ) -> None:
        super().__init__(space, bounded, initial)
        self.memory = memory

    def _pair(self, x: Array, g: Array, point: Point) -> tuple[Array, Array]:
        pair = secant_pair(self.space, x, g, point.x, point.g, self.bounded)
        if self.memory:
            self.recent = [pair] if self.fresh else [*self.recent[1 - self.memory :], pair]
        return pair

    def ring(self) -> tuple[Array, Array, list[int]]:
        """As `Pairs.ring`."""
        space, count = self.space, len(self.recent)
        if not count:
            return space.zeros((0, space.n)), space.zeros((0, space.n)), []
        steps, changes = zip(*self.recent, strict=True)
        return space.stack(list(steps)), space.stack(list(changes)), list(range(count))


class FullMemory(InverseWithPairs):
    """L-BFGS that forgets nothing: H = scale * matrix + weight * learnt.

    The first term is what the updates have left of the initial matrix, and the second is what they
    have added. Kept apart, the initial matrix can be scaled anew at each step, as in L-BFGS. That
    saves 15% of the calls on well-conditioned problems.
    """

    learnt: SymmetricMatrix = stored("learnt")
    weight: Scalar = stored("weight", 1.0)

    def __init__(self, space: Space, bounded: bool, memory: int) -> None:
        super().__init__(space, bounded, memory)
        self.learnt = SymmetricMatrix(space, space.zeros((space.n, space.n)))

    def reset(self, gamma: float, shape: Array | None = None) -> None:
        if not self.fresh:
            self.learnt.assign(self.space.zeros((self.space.n, self.space.n)))
        self.weight = 1.0
        super().reset(gamma, shape)

    def enlarge(self, factor: float) -> None:
        super().enlarge(factor)
        self.weight = self.weight * factor

    def descent(self, g: Array) -> Array:
        d = self.matrix.times(g, -self.scale)
        d += self.learnt.times(g, -self.weight)
        return d

    def update(self, x: Array, g: Array, point: Point, sy: float, stretch: float) -> None:
        space, dot, pick, scale, weight = self.space, self.dot, self.pick, self.scale, self.weight
        s, y = self._pair(x, g, point)
        ay, by = self.matrix.times(y, scale), self.learnt.times(y, weight)
        yay, yby, square = dot(y, ay), dot(y, by), self._square(y, scale)
        # The usual scale, or a larger one if the initial matrix must make up for what H lacks.
        wanted, left = sy * stretch, abs(yay) + space.n * space.eps * square + space.tiny
        usual, needed = wanted / square, (wanted - yby) / left
        needed = pick(needed < _MOST_GROWTH, needed, _MOST_GROWTH)
        change = pick(needed > usual, needed, usual)  # type: ignore[arg-type]
        yhy = change * left + abs(yby) + space.tiny
        growth = sy * max(stretch / _MILD_STRETCH, 1.0) / yhy
        growth = pick(growth > 1, growth, 1.0)
        self.scale, self.weight = scale * change + space.tiny, weight * growth
        self.gamma, self.fresh = _CAUTION * scale * (sy / square), False

        a, b = bfgs_weights(sy, yay, 0.0)
        self.matrix.add(s, s, 0.5 * a / scale, ay, b / scale)
        a, b = bfgs_weights(sy, yby, stretch / growth)
        self.learnt.add(s, s, 0.5 * a / weight, by, b / weight)

    def to_matrix(self) -> Array:
        return self.matrix.full(self.scale) + self.learnt.full(self.weight)
