"""BFGS inverse Hessians for a batch: full matrices, or the last few secant pairs."""

from ..._parts.arrays import Array
from ..._parts.arrays.columns import Columns
from ..._parts.batch.per_problem import PerProblem
from ..._parts.secants.dense_inverse import bfgs_weights


class BatchInverse(PerProblem):
    per_problem: tuple[str, ...] = ("gamma", "diagonal")

    def __init__(self, op: Columns, size: int) -> None:
        self.op, self.gamma = op, op.full(size, 1.0)
        self.diagonal = op.full((op.n, size), 1.0)
        """Times `gamma`, a rough inverse curvature for each variable."""

    def reset(self, mask: Array, gamma: Array, diagonal: Array) -> None:
        """Start the problems in `mask` again from gamma times the diagonal."""
        self.gamma = self.op.where(mask, gamma, self.gamma)
        self.diagonal = self.op.where(mask, diagonal, self.diagonal)

    def descent(self, g: Array) -> Array:
        """-H g."""
        raise NotImplementedError

    def update(self, mask: Array, s: Array, y: Array, sy: Array, stretch: Array) -> None:
        """Make H y = stretch * s for the problems in `mask`."""
        op = self.op
        self.gamma = op.where(mask, sy / (op.dot(y, y * self.diagonal) + op.tiny), self.gamma)


class DenseInverses(BatchInverse):
    """Scaled as in `DenseInverse`: to fit the first pair, and upwards whenever a pair asks."""

    per_problem = (*BatchInverse.per_problem, "matrices", "fresh")

    def __init__(self, op: Columns, size: int) -> None:
        super().__init__(op, size)
        op.single.require(
            5 * op.n**2 * size,
            f"A full inverse Hessian for each of {size} problems",
            "Use `lbfgsb`, which needs far less, or a smaller batch.",
        )
        self.matrices, self.fresh = op.zeros((op.n, op.n, size)), op.flags(size)

    def reset(self, mask: Array, gamma: Array, diagonal: Array) -> None:
        super().reset(mask, gamma, diagonal)
        op = self.op
        self.matrices = op.where(mask, op.eye(op.n)[:, :, None] * (gamma * diagonal), self.matrices)
        self.fresh = self.fresh | mask

    def adopt(self, matrix: Array) -> None:
        """Start every problem from this matrix."""
        self.matrices, self.fresh = matrix[:, :, None] + 0 * self.gamma, self.fresh & False

    def descent(self, g: Array) -> Array:
        return self.op.matmul(self.matrices, -g)

    def update(self, mask: Array, s: Array, y: Array, sy: Array, stretch: Array) -> None:
        super().update(mask, s, y, sy, stretch)
        op = self.op
        product = op.matmul(self.matrices, y)
        height = abs(op.dot(y, product)) + op.tiny
        fit = sy * stretch / height
        scale = op.where(mask & (self.fresh | (fit > 1)), fit, 1.0)
        a, b = bfgs_weights(sy, scale * height, stretch)
        u = op.where(mask, s * (0.5 * a) + product * (scale * b), 0.0)
        outer = u[:, None, :] * s
        self.matrices = self.matrices * scale + (outer + op.xp.permute_dims(outer, (1, 0, 2)))
        self.fresh = self.fresh & ~mask


class LimitedInverses(BatchInverse):
    """Nocedal's two-loop recursion. The oldest pair comes first, and unused ones have rho = 0."""

    per_problem = (*BatchInverse.per_problem, "steps", "changes", "rho", "stretch")

    def __init__(self, op: Columns, size: int, memory: int) -> None:
        super().__init__(op, size)
        op.single.require(
            (5 * memory + 10) * op.n * size,
            f"L-BFGS for each of {size} problems",
            "Lower `maxcor`, or use a smaller batch.",
        )
        self.steps = self.changes = op.zeros((memory, op.n, size))
        self.rho = self.stretch = op.zeros((memory, size))

    def reset(self, mask: Array, gamma: Array, diagonal: Array) -> None:
        super().reset(mask, gamma, diagonal)
        self.rho = self.op.where(mask, 0.0, self.rho)

    def descent(self, g: Array) -> Array:
        dot, d, alphas = self.op.dot, -g, []
        for k in reversed(range(self.rho.shape[0])):
            alphas.append(self.rho[k, :] * dot(self.steps[k, ...], d))
            d = d - alphas[-1] * self.changes[k, ...]
        d = d * self.diagonal * self.gamma
        for k, alpha in enumerate(reversed(alphas)):
            beta = self.rho[k, :] * dot(self.changes[k, ...], d)
            d = d + (self.stretch[k, :] * alpha - beta) * self.steps[k, ...]
        return d

    def update(self, mask: Array, s: Array, y: Array, sy: Array, stretch: Array) -> None:
        super().update(mask, s, y, sy, stretch)

        def push(history: Array, newest: Array) -> Array:
            shifted = self.op.xp.concat([history[1:, ...], newest[None, ...]])
            return self.op.where(mask, shifted, history)

        self.steps, self.changes = push(self.steps, s), push(self.changes, y)
        self.rho, self.stretch = push(self.rho, 1 / sy), push(self.stretch, stretch)
