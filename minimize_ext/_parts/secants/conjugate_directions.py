"""Conjugate directions from the last two steps, with no need for exact line searches.

(s, y) is the last step and the change of the gradient over it, and (p, q) is the pair before. The
direction is -H g, where H is a multiple of a diagonal D after a BFGS update by each pair. Where f
is close to a quadratic, (s, y) is first made conjugate to (p, q). On a quadratic the steps then
span the same spaces as those of linear conjugate gradients, at one gradient each.

One pass over the vectors measures four inner products, and the rest follow from the last pass's.
A second combines the vectors with weights found on the host. A name like `q_g` stands for q'D g.
"""

from collections.abc import Sequence
from math import inf
from typing import Any

from ..arrays import Array, Scalar, Space
from ..arrays.linear import Linear, compile_linear
from ..lines.ray import Point
from ..state import Stateful, stored

# A pair is made conjugate only if s'q and p'y agree this well, as on a quadratic they must.
# On 140 CUTEst problems that takes the calls from 0.76 of SciPy's to 0.60, before any scaling.
_ASYMMETRY = 0.1
# A new D breaks the conjugacy, so it must differ from the old by more than chance makes it: by this
# in the product of the mean ratio and the mean inverse ratio. Two pairs give 2.5 by chance alone.
_WORTH_RESCALING = 4.0
# Steps between fits of D: the first after a change, doubling up to the second while there is none.
_LEAST_WAIT, _MOST_WAIT = 4, 16
_FADE = 0.7


def measure(op: Linear, g: Array, g_old: Array, p: Array, q: Array, diagonal: Array) -> Any:
    dot, scaled = op.dot, diagonal * g
    return dot(p, g), dot(q, scaled), dot(g_old, scaled), dot(g, scaled)


def combine(
    op: Linear,
    x: Array,
    g: Array,
    g_old: Array,
    p: Array,
    q: Array,
    s: Array,
    diagonal: Array,
    alpha: float | None,
    beta: float,
    of_g: float,
    of_y: float,
    of_q: float,
    of_s: float,
    of_p: float,
) -> Any:
    """Puts y in place of q and the direction in place of p, and gives x plus that, twice."""
    axpy, n, y = op.axpy, op.n, g - g_old
    if alpha is not None:
        axpy(p, s, n, -alpha)
        axpy(q, y, n, -beta)
    op.scal(of_q, q)
    axpy(g, q, n, of_g)
    axpy(y, q, n, of_y)
    q *= diagonal
    op.scal(of_p, p)
    axpy(s, p, n, of_s)
    axpy(q, p, n, 1.0)
    q[...] = y
    target = x + p
    return target, op.copy(target)


def fit_diagonal(
    op: Space,
    moved: Array,
    changed: Array,
    diagonal: Array,
    p: Array,
    q: Array,
    s: Array,
    g: Array,
    g_old: Array,
    over_pq: float,
    over_sy: float,
) -> Any:
    """The diagonal that best maps changes of the gradient onto steps, and its sums against D."""
    y = g - g_old
    moved[...] = moved * _FADE + p * over_pq * p + s * over_sy * s
    changed[...] = changed * _FADE + q * over_pq * q + y * over_sy * y
    fitted = op.sqrt(moved) / op.sqrt(changed)
    fitted = op.where((fitted > 0) & (fitted < inf), fitted, diagonal)
    root = op.sqrt(fitted / diagonal)
    inverse = 1 / root
    return fitted, op.dot(root, root), op.dot(inverse, inverse)


def adopt(op: Space, diagonal: Array, fitted: Array, excess: Array, g: Array, q: Array) -> Any:
    """Replaces D if `excess` is positive, and measures anew what depends on it."""
    diagonal[...] = op.where(excess > 0, fitted, diagonal)
    scaled = diagonal * q
    return op.dot(q, scaled), op.dot(g, scaled), op.dot(g, diagonal * g)


class ConjugateDirections(Stateful):
    """For each direction, call `products`, fetch what it returns, and pass that to `aim`.

    Unless `update` came just before, the pairs are forgotten and the direction is along D g.
    """

    p: Array = stored("p")
    q: Array = stored("q")
    direction: Array = stored("direction")
    """The next step, and s once `update` has scaled it."""
    diagonal: Array = stored("diagonal")
    moved: Array = stored("moved")
    changed: Array = stored("changed")
    """Fading sums of s² and y², each over s'y, for each variable."""
    known: list[float] = stored("known", ())
    """p'q, the stretch of p, and p'g, q'Dq, q'Dg and g'Dg for the last gradient."""
    gamma: float = stored("gamma", 1.0)
    wait: int = stored("wait", 0)
    waited: int = stored("waited", 0)

    def __init__(self, space: Space) -> None:
        self.space = space
        self.measure, self.combine = compile_linear(space, measure), compile_linear(space, combine)
        self._step: Any = None
        """The gradient before s, its length in directions, s'g, s'y and the stretch of s."""

    def reset(self, gamma: float, shape: Array | None = None) -> None:
        space = self.space
        vectors = (space.zeros(space.n) for _ in range(5))
        self.p, self.q, self.direction, self.moved, self.changed = vectors
        self.diagonal = space.full(space.n, gamma) if shape is None else shape * gamma
        self.gamma, self.wait, self.waited = 1.0, _LEAST_WAIT, 0

    def update(self, x: Array, g: Array, point: Point, sy: float, stretch: float) -> None:
        """Learn from the step along `direction` from `x`, with gradient `g`, to `point`."""
        if point.length != 1.0:
            self.direction *= point.length
        self._step = g, point.length, point.slope_after, sy, stretch

    def enlarge(self, factor: float) -> None:
        self.gamma *= factor

    def products(self, g: Array) -> Sequence[Scalar]:
        if self._step is None:  # an infinite s'y or p'q gives a pair no weight
            self._step, self.known = (g, 0.0, 0.0, inf, 1.0), [inf, 1.0, 0.0, 0.0, 0.0, 0.0]
        g_old, _, _, sy, _ = self._step
        self.waited += 1
        if self.waited <= self.wait or sy == inf:
            return self.measure(g, g_old, self.p, self.q, self.diagonal)
        space, diagonal = self.space, self.diagonal
        pairs = self.p, self.q, self.direction, g, g_old, 1 / self.known[0], 1 / sy
        fitted, up, down = space.compile(fit_diagonal)(self.moved, self.changed, diagonal, *pairs)
        excess = up * down - _WORTH_RESCALING * space.n**2
        renewed = space.compile(adopt)(diagonal, fitted, excess, g_old, self.q)
        return *self.measure(g, g_old, self.p, self.q, diagonal), *renewed, excess

    def aim(self, x: Array, g: Array, products: Sequence[float]) -> tuple[float, Any]:
        """Set `direction`. Returns its slope, which is never positive, and x plus it, twice."""
        (g_old, length, sg, sy, stretch), self._step = self._step, None
        pq, p_stretch, pg_old, q_q, q_old, old_old = self.known
        if len(products) == 4:
            pg, q_g, old_g, g_g = products
        else:
            pg, q_g, old_g, g_g, q_q, q_old, old_old, excess = products
            self.wait = _LEAST_WAIT if excess > 0 else min(2 * self.wait, _MOST_WAIT)
            self.waited = 1
        sq, py = -length * p_stretch * pg_old, pg - pg_old  # the first as H q = stretch * p
        q_y, y_g = q_g - q_old, g_g - old_g
        y_y, rounding = y_g - old_g + old_old, 100.0 * self.space.eps * (g_g + old_old)

        # Take out of s and y their parts along p and q, if enough is left.
        alpha: Any = sq / pq
        beta = py / pq
        rest, rest_y_y = sy - alpha * py, y_y - beta * (2.0 * q_y - beta * q_q)
        symmetric = (alpha - beta) * (sq - py) < _ASYMMETRY * _ASYMMETRY * rest
        if symmetric and rest > 1e-4 * sy and rest_y_y > rounding and pq < inf:
            sg, py, y_g, q_y = sg - alpha * pg, 0.0, y_g - beta * q_g, q_y - beta * q_q
            sy, y_y, stretch = rest, rest_y_y, 1.0
        else:
            alpha = None
        if sy < inf and rounding > 0.0:
            self.gamma = sy / (y_y if y_y > rounding else rounding)
        self.known = [sy, stretch, sg, y_y, y_g, g_g]

        # The two-loop recursion, on inner products. r is g - a y - b q.
        gamma, a = self.gamma, sg / sy
        p_r = pg - a * py
        b = p_r / pq
        y_r, q_r = y_g - a * y_y - b * q_y, q_g - a * q_y - b * q_q
        r_r = g_g - a * (y_g + y_r) - b * (q_g + q_r)
        of_p = gamma * q_r / pq - b * p_stretch
        of_s = (gamma * y_r - of_p * py) / sy - a * stretch
        ends = self.combine(
            x, g, g_old, self.p, self.q, self.direction, self.diagonal,
            alpha, beta, -gamma, gamma * a, gamma * b, of_s, of_p,
        )  # fmt: skip
        self.p, self.direction = self.direction, self.p
        return -gamma * (r_r if r_r > 0.0 else 0.0) - a * sg * stretch - b * p_r * p_stretch, ends
