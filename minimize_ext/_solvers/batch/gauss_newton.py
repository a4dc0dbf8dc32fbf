"""Gauss-Newton with Levenberg-Marquardt damping, for a batch."""

from collections.abc import Sequence
from math import inf, nan
from typing import Protocol

from ..._parts.arrays import Array
from ..._parts.batch.small_systems import Factored
from ..._parts.box import project
from ..._parts.fitting.damping import (
    column_scale,
    gain_ratio,
    guarded_norms,
    has_leapt,
    is_hidden,
    next_damping,
)
from ..._parts.fitting.fit_model import held_variables
from ..._parts.fitting.losses import LOSSES, Loss
from ..._parts.report import Lead, Model, Report
from ..gauss_newton import AS_PLANNED, GaussNewtonOptions
from .solver import BatchSolver, Objectives


class Fits(Objectives, Protocol):
    """Its derivatives are the gradient and J'J."""

    @property
    def residual_count(self) -> Array | int: ...

    def use_loss(self, loss: Loss | None, scale: float) -> None: ...

    def note_terms(self, length: Array, f: Array) -> None: ...


class BatchGaussNewton(BatchSolver):
    """Each round tries the planned step of every problem, and plans the next from J'J."""

    per_problem = (
        *BatchSolver.per_problem,
        *("gram", "scale", "peak", "damping", "trial", "promised", "free_gain", "curvature"),
    )
    objective: Fits

    def __init__(self, options: GaussNewtonOptions, objective: Fits, x0: Array) -> None:
        super().__init__(options, objective, x0)
        op, self.loss = self.op, LOSSES[options.loss]
        objective.use_loss(self.loss, options.f_scale)
        op.single.require(
            6 * op.n**2 * objective.size,
            f"J'J for each of {objective.size} problems",
            "Use a smaller batch, or `lbfgsb` on the sums of squares.",
        )
        self.gram = op.zeros((op.n, op.n, objective.size))
        self.least_damping, self.x_scale = op.eps**2, options.sizes(op.single)
        self.ridge = 4 * op.eps
        """Always added to the diagonal of the scaled J'J, which holds nothing finer."""
        self.damping = op.full(objective.size, max(options.damping, self.least_damping))
        self.scale = self.peak = op.xp.zeros_like(x0)

    def follow(self, mask: Array, lead: Lead, derivatives: Sequence[Array]) -> None:
        g, gram = derivatives
        self.move(mask, lead.x, lead.f, g)
        self.gram = self.op.where(mask, gram, self.gram)
        self._plan(mask)

    def model(self) -> Model:
        op, norms, derivatives = self.op, self._norms(self.gram), self.objective.derivatives
        step = self._solve(self.g, self._inverse(norms, self._free()), damped=False)
        flattest = op.filled(self.f, 100 * self.ridge)
        if derivatives is not None:
            flattest = op.maximum(flattest, derivatives.flattest(self.objective.precision))
        flattest = op.where(self.f > self.objective.noise(self.f), flattest, 0.0)
        return Model(step, -0.5 * op.dot(self.g, step), norms * norms, flattest)

    def is_insensitive(self) -> Array | bool:
        op, box = self.op, self.objective.box
        if self.objective.derivatives is None:
            return False
        flat = (op.max_abs(self._diagonal(self.gram)) == 0) & (self.f > 0)
        return flat if box is None else flat & op.xp.any(box.lower < box.upper, axis=0)

    def step(self) -> Report:
        op, x, f, trial = self.op, self.x, self.f, self.trial
        f_new, g, gram = self.objective.evaluate(trial, ceiling=f)
        norms = self._norms(gram)
        leapt = has_leapt(norms, self._norms(self.gram), trial - x, self.peak) & (self.peak > 0)
        gain = op.where(op.xp.isfinite(op.sum(op.where(leapt, nan, g + norms))), f - f_new, nan)
        ratio = gain_ratio(op, gain, self.promised)
        moved = ratio > 0
        damping = next_damping(op, self.damping, ratio, self.curvature)
        self.damping = op.maximum(damping, self.least_damping)
        stalled = ~moved & ~(self.free_gain > self.objective.noise(f))
        moved = self.move(moved, trial, f_new, g)
        self.gram = op.where(moved, gram, self.gram)
        left = op.where(moved, self._plan(moved), inf)
        return Report(moved, stalled, x, f, None, gain, left, 0.0, ratio > AS_PLANNED)

    def _plan(self, arrived: Array) -> Array:
        """Choose the next trials, and say what an undamped step would gain."""
        op, objective, x, f, g = self.op, self.objective, self.x, self.f, self.g
        norms = self._norms(self.gram)
        size = op.max_abs(norms * x)
        self.scale = op.where(arrived, self._next_scale(norms, size), self.scale)
        self.peak = op.maximum(self.peak, abs(x))
        objective.note_terms(size, f)
        inverse = self._inverse(norms, self._free())
        undamped = self._solve(g, inverse, damped=False)
        best_gain, noise = -0.5 * op.dot(g, undamped), objective.noise(f)
        s = self._solve(g, inverse)
        # Damping may hide a direction in which much is left to gain.
        gain = -op.dot(g, s)
        hidden = arrived & is_hidden(gain, f, noise) & (best_gain > 10 * gain)
        s = op.where(hidden, undamped, s)
        self.damping = op.where(hidden, self.least_damping, self.damping)
        scaled, slope = s * self.scale, op.dot(g, s)
        self.free_gain, self.curvature = -slope, -slope / op.dot(scaled, scaled)
        trial = x + s if objective.box is None else self._within_bounds(x + s, inverse)
        self.trial = op.where(op.xp.isfinite(op.sum(trial) + self.damping), trial, x)
        s = self.trial - x
        self.promised = -op.dot(s, g + 0.5 * op.matmul(self.gram, s))
        return best_gain

    def _next_scale(self, norms: Array, size: Array) -> Array:
        op, x, x_scale = self.op, self.x, self.x_scale
        if x_scale is not None:
            return op.max_abs(norms * x_scale[:, None]) / x_scale[:, None]
        length = op.dot(x, x)
        slope = op.where(length > 0, op.sqrt(2 * self.f / length), 0.0)
        return column_scale(op, guarded_norms(op, norms, x, size, slope), self.scale)

    def _within_bounds(self, target: Array, inverse: Array) -> Array:
        """Variables that would cross a bound stop on it, and the rest make up for them."""
        op, x = self.op, self.x
        stopped = project(op, target, *self.limits)
        crossed = stopped != target
        g = self.g + op.matmul(self.gram, op.keep(stopped - x, crossed))
        rest = self._solve(g, op.keep(inverse, ~crossed))
        crossing = op.sum(op.ones_where(crossed)) > 0
        return op.where(crossed | ~crossing, stopped, project(op, x + rest, *self.limits))

    def _free(self) -> Array:
        """The variables that no bound holds."""
        if self.objective.box is None:
            return self.op.xp.isfinite(self.x)
        return ~held_variables(self.objective.box, self.x, self.g)  # type: ignore[operator]

    def _inverse(self, scale: Array, free: Array) -> Array:
        return self.op.where((scale > 0) & free, 1 / scale, 0.0)

    def _factor(self, inverse: Array, damped: bool) -> Factored:
        """J'J with unit diagonal. `inverse` is one over each column's norm, or zero to hold it."""
        shifts = self.op.xp.full_like(inverse, self.ridge)
        if damped:
            shifts += self.damping * (self.scale * inverse) ** 2
        return Factored(self.op, self.gram * inverse * inverse[:, None, :], shifts)

    def _solve(self, g: Array, inverse: Array, damped: bool = True) -> Array:
        return self._factor(inverse, damped).solve(-g * inverse) * inverse

    def _norms(self, gram: Array) -> Array:
        """Those of the Jacobian's columns."""
        return self.op.sqrt(self._diagonal(gram))

    def _diagonal(self, matrices: Array) -> Array:
        n = self.op.n
        return self.op.xp.reshape(matrices, (n * n, -1))[:: n + 1, :]

    def fields(self) -> dict[str, Array]:
        x, box, xp = self.x, self.objective.box, self.op.xp
        at_bound = xp.zeros_like(x, dtype=xp.bool) if box is None else (x == box[0]) | (x == box[1])
        fields = super().fields() | {"at_bound": at_bound}
        return fields | {"covariance": self._covariance()} if self.loss is None else fields

    def _covariance(self) -> Array:
        """The inverse of J'J times the residuals' variance. A variable held on a bound has none."""
        op, xp, free, norms = self.op, self.op.xp, self._free(), self._norms(self.gram)
        inverse = self._inverse(norms, free)
        factored, units = self._factor(inverse, damped=False), op.eye(op.n)[:, :, None]
        scaled = xp.stack([factored.solve(units[k, ...] + 0 * inverse) for k in range(op.n)])
        spare = self.objective.residual_count - op.sum(xp.astype(free, op.dtype))
        covariance = scaled * inverse * inverse[:, None, :] * (2 * self.f / spare)
        # Where only the ridge keeps J'J invertible, the data do not fix a variable.
        loose = free & ((self._diagonal(scaled) * self.ridge > 0.01) | (spare <= 0))
        return op.where(loose | loose[:, None, :], inf, covariance)
