"""The BFGS inverse Hessian as a product of the last few secant pairs.

This is Nocedal's two-loop recursion with each loop written as matrix products, by way of the
triangular matrix R = triu(S Y') of Byrd, Nocedal and Schnabel (1994). The pairs are rows of S and
Y, used as a ring. A direction reads S twice and Y once, and never waits for the device.
"""

from functools import partial
from typing import Any

from ..arrays import Array, Rule, Scalar, Space
from ..lines.ray import Point
from ..state import Stateful, stored
from .secant import secant_pair

# A fused loop keeps a running sum for each row in registers; beyond this BLAS does better.
_MOST_FUSED_ROWS = 32


def store_pair(
    op: Space,
    s_row: Array,
    y_row: Array,
    x: Array,
    g: Array,
    x_new: Array,
    g_new: Array,
    diagonal: Array,
    bounded: bool,
) -> Any:
    s, y = secant_pair(op, x, g, x_new, g_new, bounded)
    s_row[...] = s
    y_row[...] = y
    return (op.dot(y, y * diagonal),)


def project_on_steps(op: Space, steps: Array, g: Array, y: Array) -> Any:
    return (op.matmul(steps, g),) if y is None else (op.matmul(steps, g), op.matmul(steps, y))


def first_loop(op: Space, changes: Array, a: Array, g: Array, diagonal: Array, gamma: float) -> Any:
    r = op.matmul(a, changes)
    r -= g
    r *= diagonal
    r *= gamma
    return r, op.matmul(changes, r)


def second_loop(op: Space, steps: Array, b: Array, r: Array) -> None:
    r -= op.matmul(b, steps)


def tally_changes(op: Space, changes: Array, weights: Array, diagonal: Array) -> Any:
    """Each variable's part in the curvature that was met, their sum, and how many have one."""
    parts = op.matmul(weights, changes * changes)
    involved = op.where(parts > 0, 1.0, parts)
    return parts, op.dot(parts, diagonal), op.dot(involved, involved)


def adapt_diagonal(op: Space, diagonal: Array, parts: Array, rate: float, average: float) -> None:
    diagonal *= op.where(
        (parts > 0) & (rate > 0), (1 + average) / (1 + parts * diagonal * rate), 1.0
    )


class Pairs(Stateful):
    """The last few secant pairs."""

    steps: Array = stored("steps")
    changes: Array = stored("changes")
    count: int = stored("count", 0)

    def __init__(self, space: Space, memory: int) -> None:
        space.require(
            (2 * memory + 10) * space.n + memory**2, "L-BFGS", "Lower `maxcor`, or use `cg`."
        )
        self.memory = memory
        self.steps, self.changes = space.zeros((memory, space.n)), space.zeros((memory, space.n))

    def next_rows(self) -> tuple[Array, Array]:
        """Where the next pair goes, in place of the oldest."""
        k = self.count % self.memory
        self.count += 1
        return self.steps[k, ...], self.changes[k, ...]

    def ring(self) -> tuple[Array, Array, list[int]]:
        """S, Y, and the rows in use from oldest to newest."""
        rows = [k % self.memory for k in range(max(0, self.count - self.memory), self.count)]
        return self.steps, self.changes, rows


class LimitedMemory(Stateful):
    """H built from `memory` pairs on top of gamma times a diagonal."""

    pairs: Pairs = stored("pairs")
    r_inverse: Array = stored("r_inverse")
    weights: Array = stored("weights")
    """s'y of each pair, times its stretch."""
    diagonal: Array = stored("diagonal")
    gamma: Scalar = stored("gamma", 1.0)
    newest_sy: float = stored("newest_sy", 0.0)
    """s'y of a pair that R does not cover yet. It joins when S is next read anyway."""
    along_g: Array = stored("along_g")
    """S times the last gradient."""

    def __init__(self, space: Space, bounded: bool, memory: int) -> None:
        self.space, self.bounded = space, bounded
        self.pairs = Pairs(space, memory)
        self.r_inverse = space.zeros((memory, memory))
        self.weights = space.zeros(memory)
        self.diagonal = space.full(space.n, 1.0)

        def fuse(rule: Rule) -> Rule:
            return space.compile(rule) if memory <= _MOST_FUSED_ROWS else partial(rule, space)

        self.store_pair = space.compile(store_pair)
        self.project_on_steps, self.first_loop = fuse(project_on_steps), fuse(first_loop)
        self.second_loop, self.tally_changes = fuse(second_loop), fuse(tally_changes)
        self.adapt_diagonal = space.compile(adapt_diagonal)

    def reset(self, gamma: float, shape: Array | None = None) -> None:
        if self.pairs.count:
            self.r_inverse[...] = 0.0
            self.weights[...] = 0.0
        # In the problem's units, so that y'Dy cannot overflow.
        self.diagonal[...] = gamma if shape is None else shape * gamma
        self.pairs.count, self.newest_sy = 0, 0.0
        self.gamma = self.space.scalar(self.space.asarray(1.0))

    def ring(self) -> tuple[Array, Array, list[int]]:
        return self.pairs.ring()

    def enlarge(self, factor: float) -> None:
        self.gamma = self.gamma * factor

    def update(self, x: Array, g: Array, point: Point, sy: float, stretch: float) -> None:
        """Learn from the step that led from `x`, with gradient `g`, to `point`."""
        pairs = self.pairs
        k = pairs.count % pairs.memory
        if pairs.count and not k:
            self._adapt_diagonal()
        rows = pairs.next_rows()
        (ydy,) = self.store_pair(*rows, x, g, point.x, point.g, self.diagonal, self.bounded)
        self.newest_sy = sy
        self.weights[k] = weight = sy * stretch
        self.gamma = weight / ydy

    def _adapt_diagonal(self) -> None:
        """Shrink the entries of variables that meet more than their share of the curvature.

        This is the first half of Gilbert and Lemaréchal's (1989) diagonal BFGS update, for a whole
        ring at once. It saves 70% of the calls on unscaled regressions. Adding their second half
        cost 25% more calls on the chained Rosenbrock function, and an outright fit up to 90%.
        """
        pairs, diagonal = self.pairs, self.diagonal
        parts, total, involved = self.tally_changes(pairs.changes, 1 / self.weights, diagonal)
        evidence = 3 * pairs.memory
        self.adapt_diagonal(diagonal, parts, evidence / total, evidence / involved)

    def descent(self, g: Array) -> Array:
        """-H g."""
        pairs, r_inverse, matmul = self.pairs, self.r_inverse, self.space.matmul
        if not pairs.count:
            self.along_g = self.space.zeros(pairs.memory)
            return g * self.diagonal * -self.gamma
        k = (pairs.count - 1) % pairs.memory
        if self.bounded:
            along_g, along_y = self.project_on_steps(pairs.steps, g, pairs.changes[k, ...])
        else:
            (along_g,) = self.project_on_steps(pairs.steps, g, None)
            along_y, self.along_g = along_g - self.along_g, along_g
        if sy := self.newest_sy:
            # Dropping the oldest pair leaves the rest of R's inverse as it is.
            r_inverse[k, ...] = 0.0
            r_inverse[..., k] = matmul(r_inverse, along_y) / -sy
            r_inverse[k, k] = 1 / sy
            self.newest_sy = 0.0
        a = matmul(r_inverse, along_g)
        d, along_d = self.first_loop(pairs.changes, a, g, self.diagonal, self.gamma)
        self.second_loop(pairs.steps, matmul(self.weights * a + along_d, r_inverse), d)
        return d
