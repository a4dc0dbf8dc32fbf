"""A constrained problem near a feasible point, as one with bounds alone.

This is the generalised reduced gradient (Abadie and Carpentier 1969). The value of each active
constraint becomes a coordinate, with its limits as bounds, in the place of a basic variable, which
Newton's method then solves for. The slope along such a coordinate is its multiplier.
"""

from math import inf, nan, sqrt

import numpy as np
from scipy.linalg.lapack import dgeqp3

from .._parts.arrays import NumPySpace, Space
from .._parts.box import Box, limits_of, project
from .._parts.constraints import Derivatives, Sample
from .._parts.matrices import dense
from .._parts.measure.differences import DifferenceOptions, Differences
from .._parts.measure.scales import ROUNDINGS, Scales
from .._parts.subproblems.quadratic_program import Region, row_lengths, solve_qp
from .._solvers.constrained import Constrained

# A limit within this share of the size of its row or variable is in the way of probes.
_NEAR = 1e-5
# Which limits hold the gradient back is seen from a step of this share of the sizes. They rank as
# if they were this much nearer.
_STRIDE, _PREFERRED = 1e-6, 1e-3
_MOST_CORRECTIONS = 12
# Corrections that end further than this share of a row's size from their goal have failed. Nearer
# to it, they may have met noise.
_ASTRAY = 1e-4
# Rounding in the constraints is taken to leave f at least this share of its digits.
_COARSEST = 0.6
# A search that backs away ends within this factor of the obstacle. Bisection then comes `_NEAR`.
_BEYOND, _BISECTIONS = 10.0, 24


def choose_basis(
    solver: Constrained, at: Derivatives, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Independent rows at or near their limits, and as many basic variables, which are not.

    Where more limits meet than are independent, those that hold the gradient back come first.
    """
    constraints, n, point, c = solver.constraints, len(sizes), solver.point, solver.c
    assert constraints is not None
    rows = at.jacobian * (sizes * solver.free)
    lengths = row_lengths(rows)
    rows /= lengths[:, None]
    units = np.concatenate((sizes, lengths))
    below = np.maximum(np.concatenate((point - solver.low, c - constraints.lower)), 0) / units
    above = np.maximum(np.concatenate((solver.high - point, constraints.upper - c)), 0) / units
    distances = np.minimum(below, above)
    distances[n:][constraints.lower == constraints.upper] = -1.0  # these come before all others
    near = np.flatnonzero(distances <= _NEAR)
    normals = np.concatenate((np.eye(n), rows))
    # Differences leave dependent rows apart by about the root of the precision.
    apart = 10 * sqrt(solver.precision)
    if len(chosen := _independent(normals, near, apart)) < len(near):
        slopes = at.gradient * sizes
        region = Region(rows, -below / _STRIDE, above / _STRIDE, 0)
        pull = solve_qp(np.eye(n), slopes / (sqrt(slopes.dot(slopes)) or 1.0), region).multipliers
        touching = solver.precision**0.75
        rank = (distances + touching) * np.where((pull != 0) & (distances >= 0), _PREFERRED, 1.0)
        chosen = _independent(normals, near[rank[near].argsort(kind="stable")], apart)
    active = chosen[chosen >= n] - n
    if not len(active):
        return active, active
    room = np.minimum(distances[:n] + apart, 1.0)
    room[chosen[chosen < n]] = 0.0
    return active, dgeqp3(rows[active] * room)[1][: len(active)] - 1


def _independent(vectors: np.ndarray, order: np.ndarray, apart: float) -> np.ndarray:
    """Those in `order` that are `apart` from the span of the ones before them."""
    basis, chosen = np.zeros((len(order), vectors.shape[1])), []
    for k, index in enumerate(order.tolist()):
        rest = vectors[index] - basis.dot(vectors[index]).dot(basis)
        if rest.dot(rest) < 0.5:  # after much cancellation, one pass leaves it askew
            rest -= basis.dot(rest).dot(basis)
        if (length := sqrt(rest.dot(rest))) > apart:
            basis[k] = rest / length
            chosen.append(index)
    return np.array(chosen, int)


class ReducedProblem:
    """Implements `Landscape`, on the host. f is infinite where the other constraints fail."""

    def __init__(self, solver: Constrained, at: Derivatives) -> None:
        constraints, objective, sizes = solver.constraints, solver.objective, solver.sizes()
        assert constraints is not None
        self.solver, self.constraints, self.at = solver, constraints, at
        self.active, self.basic = active, basic = choose_basis(solver, at, sizes)
        self.rows = at.jacobian[active]
        self.inverse = np.linalg.inv(self.rows[:, basic])
        self.multipliers = np.zeros(len(solver.c))
        self.multipliers[active] = at.gradient[basic].dot(self.inverse)
        self.samples: dict[bytes, Sample] = {}
        self.walled = False
        """Whether some coordinates that were asked for had no feasible point."""

        # A row's coordinate has the size of its basic variable, and grows away from its limit.
        below = np.maximum(solver.c - constraints.lower, 0)[active]
        above = np.maximum(constraints.upper - solver.c, 0)[active]
        units = abs(self.rows).dot(sizes) / sizes[basic]
        self.units = np.where(below <= above, units, -units)
        z, lower, upper = solver.point.astype(float), solver.low.copy(), solver.high.copy()
        z[basic] = sizes[basic]
        lower[basic] = z[basic] - np.minimum(below, above) / units
        upper[basic] = z[basic] + np.maximum(below, above) / units
        movable = solver.free.copy()
        movable[basic] = (constraints.lower < constraints.upper)[active]
        self.kept = kept = np.flatnonzero(movable)
        """The coordinates that can change."""
        self.x, lower, upper = (v[kept].astype(solver.dtype) for v in (z, lower, upper))
        box = Box(lower, upper) if ((lower > -inf) | (upper < inf)).any() else None
        self.lower, self.upper = limits_of(box)

        self.op: Space = NumPySpace(self.x)
        self.rounding = float(abs(self.multipliers).dot(solver.rounding))
        """What the constraints' rounding does to f along them."""
        share = self.rounding / (ROUNDINGS * abs(solver.f) + self.op.tiny)
        self.precision = max(solver.precision, min(share, solver.precision**_COARSEST))
        self.scales = Scales(self.op, box)
        measured = objective.scales.snapshot()
        for key in ("least_sizes", "most_sizes"):
            lengths = solver.space.to_host(measured[key]).astype(solver.dtype)
            lengths[basic] = sizes[basic]
            measured[key] = lengths[kept]
        self.scales.restore(measured, self.op)
        self.exact = solver.spec.gradient and not objective.differenced
        self.differences: Differences | None = None
        if solver.spec.gradient and objective.differences is not None:  # only for their errors
            options = DifferenceOptions(objective.difference_options.scheme)
            self.differences = Differences(self.scales, options)
            saved = objective.differences.snapshot() | {"valid_up_to": None}  # which is about x
            self.differences.restore(saved, self.op)

    def reduce(self, gradients: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        """Gradients in the coordinates, where the active constraints have the Jacobian `rows`."""
        if rows is None:
            rows, multipliers = self.rows, gradients[..., self.basic].dot(self.inverse)
        else:
            multipliers = np.linalg.lstsq(rows[:, self.basic].T, gradients[self.basic])[0]
        reduced = gradients - multipliers.dot(rows)
        reduced[..., self.basic] = multipliers * self.units
        return reduced[..., self.kept].astype(self.x.dtype)

    def reduce_steps(self, steps: np.ndarray) -> np.ndarray:
        reduced = steps.astype(float)
        reduced[:, self.basic] = steps.dot(self.rows.T) / self.units
        return reduced[:, self.kept].astype(self.x.dtype)

    def locate(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The point with these coordinates, c there, and what is left of the corrections' error."""
        solver, active, basic = self.solver, self.active, self.basic
        step = np.zeros(len(solver.point))
        step[self.kept] = z - self.x
        change, step[basic] = step[basic] * self.units, 0.0
        step[basic] = self.inverse.dot(change - self.rows.dot(step))
        goal, magnitudes = solver.c[active] + change, solver.magnitudes[active]
        point, before, rounding = solver.point + step, inf, 4 * solver.precision
        for _ in range(_MOST_CORRECTIONS):
            point = solver.inside(point)
            c = self.constraints.values(point)
            error = c[active] - goal
            size = (abs(error) / magnitudes).max(initial=0.0)
            if not rounding < size < 0.5 * before:
                break
            point, before = point.astype(float), size
            point[basic] -= self.inverse.dot(error)
        else:
            return None
        violation = np.maximum(solver.violation_of(c) - solver.violation, 0.0)
        violation[active] = 0.0
        on_course = size <= rounding or (size <= _ASTRAY and not self._is_on_bound(point))
        return (point, c, error) if on_course and solver.is_feasible(violation) else None

    def sample(self, z: np.ndarray) -> tuple[Sample | None, float]:
        """The point with these coordinates, if there is one, and f there."""
        if (found := self.locate(z)) is None:
            self.walled = True
            return None, inf
        point, c, error = found
        if (sample := self.samples.get(key := point.tobytes())) is None:
            sample = self.samples[key] = self.solver.evaluate(point, c)
        return sample, sample.f - float(self.multipliers[self.active].dot(error))

    def extend(self, z: np.ndarray) -> np.ndarray:
        """`z`, or if that is lower, the point beyond it where another constraint becomes active.

        A search only backs away from such a constraint, and would never let it into the basis.
        """

        def along(t: float) -> np.ndarray:
            return project(self.op, self.x + (z - self.x) * t, self.lower, self.upper)  # type: ignore[return-value]

        low, high = 1.0, _BEYOND
        if not self.walled or self.locate(along(high)):
            return z
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            low, high = (middle, high) if self.locate(along(middle)) else (low, middle)
        return min(z, along(low), key=lambda near: self.value(near, True))

    def _is_on_bound(self, point: np.ndarray) -> bool:
        solver = self.solver
        return bool(((point <= solver.low) | (point >= solver.high))[self.basic].any())

    def value(self, z: np.ndarray, wanted: bool) -> float:
        return self.sample(z)[1]

    def value_and_gradient(self, z: np.ndarray, wanted: bool) -> tuple[float, np.ndarray]:
        sample, f = self.sample(z)
        if sample is None or not abs(f) < inf or not (found := self.solver.differentiate(sample)):
            return inf, z * nan
        return f, self.reduce(found.gradient, dense(found.jacobian[self.active]))

    def sweep(self, z: np.ndarray, moved: np.ndarray, wanted: np.ndarray | None) -> np.ndarray:
        values = np.zeros(len(z))
        for i in range(len(z)) if wanted is None else np.flatnonzero(wanted).tolist():
            near = z.copy()
            near[i] = moved[i]
            values[i] = self.value(near, True)
        return values

    def refine(self, wanted: bool) -> bool:
        differences = self.solver.objective.differences
        return self.solver.spec.gradient and differences is not None and differences.refine(wanted)
