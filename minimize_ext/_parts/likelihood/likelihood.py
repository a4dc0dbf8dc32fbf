"""A negative log-likelihood as a function of NumPy vectors, wherever it is evaluated."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf, isfinite
from typing import NamedTuple

import numpy as np

from ..arrays import Array, NumPySpace
from ..box import step_inside
from ..measure.noise import measure_noise
from ..measure.scales import DEVIATIONS, Axes
from ..patterns import scattered
from ..problem import Problem
from ..state import UNSET

# Noise is as was assumed unless it is this many times as large.
_NOISIER = 2.0
# Up to this many standard errors from the minimum, a point counts as being there.
NEAR = 0.05
# A change of f is more than noise if it is this many times as large.
ABOVE_NOISE = 4.0


class Noisier(Exception):
    """The noise has proved to be larger than was assumed, so all steps must be sized again."""


class Sample(NamedTuple):
    x: np.ndarray
    rise: float
    """How much higher the negative log-likelihood is there than at the estimate."""


class Likelihood:
    """`weight` times the problem's f, less its value at the estimate `x`.

    A move of one standard error raises it by a half, so it needs no other scale. Vectors and
    matrices are float64 on the host, as a covariance needs more digits than its entries show.
    """

    def __init__(self, problem: Problem, x: Array, weight: float) -> None:
        self.problem, self.weight, self._x = problem, weight, x
        self.space, self.objective = problem.space, problem.objective
        self.x = self._fetched(x)
        self.host = NumPySpace(self.x)
        self._dtype = self.space.to_host(x).dtype
        unbounded = np.full_like(self.x, -inf), np.full_like(self.x, inf)
        self.lower, self.upper = map(self._fetched, problem.box) if problem.box else unbounded
        self.f = self.objective.value(x)
        if not isfinite(self.f):
            raise ValueError(f"`fun` is {self.f} at `x`, and must be finite there.")
        self._magnitude = abs(self.f) + 1 / weight
        self._noise_checked = False
        self.has_gradient = not self.objective.differenced
        """Whether there is one from the user or from autodiff that has not been found wrong."""

    @property
    def noise(self) -> float:
        """How far rounding or noise may move a value."""
        return self.weight * self.objective.noise(self._magnitude)

    @property
    def slack(self) -> float:
        """How many standard errors off the minimum may be. Noise hides one that is no deeper."""
        return NEAR + (2 * self.noise) ** 0.5

    @contextmanager
    def about(self, x: np.ndarray) -> Iterator["Likelihood"]:
        """The same function about another point. What is measured there is then forgotten."""
        scales = self.objective.scales
        saved = scales.snapshot()
        try:
            other = Likelihood(self.problem, self.space.asarray(x), self.weight)
            other.has_gradient = self.has_gradient
            scales.begin(other._x)
            yield other
        finally:
            scales.restore(saved, self.space)

    def resolves(self, axes: Axes) -> np.ndarray:
        """A mask of the variables whose offsets changed f by more than noise."""
        offsets, changes, _, curvatures = map(np.asarray, axes)
        return abs(changes) + abs(curvatures) * offsets**2 > ABOVE_NOISE * self.noise

    def rounded(self, x: np.ndarray) -> np.ndarray:
        """The nearest point that the bounds and the problem's dtype allow."""
        return np.clip(x, self.lower, self.upper).astype(self._dtype).astype(float)

    def at(self, x: np.ndarray) -> Sample:
        """Outside the domain, the rise is infinite."""
        x = self.rounded(x)
        f = self.objective.value(self.space.asarray(x)) if np.isfinite(x).all() else inf
        return Sample(x, self.weight * (f - self.f) if isfinite(f) else inf)

    def gradient(self, x: np.ndarray) -> np.ndarray:
        """The user's, or one by automatic differentiation."""
        return self.weight * self._fetched(self.objective.borrow_gradient(self.space.asarray(x)))

    def hessian(self, x: np.ndarray, again: bool = False) -> np.ndarray:
        """From the problem's derivatives. If taken `again`, any differences have other steps."""
        space, source = self.space, self.problem.hessian
        assert source is not None
        point = space.asarray(self.rounded(x))
        g = UNSET if source.exact else space.copy(self.objective.borrow_gradient(point))
        return self.weight * self._fetched(
            (source.varied() if again else source).at(point, g).dense()
        )

    def axes(self) -> Axes:
        """Each variable moved on its own, by an offset over which its curvature shows well."""
        axes = self._axes()
        # Steps grow from a variable's own size, which is no guide if it is zero but for rounding.
        too_short = ~self.resolves(axes) & (axes.offsets != 0) & (abs(axes.offsets) < 1)
        if not (too_short & (abs(self.x) < self.space.eps)).any():
            return axes
        self.objective.scales.widen(self._x, self.space.asarray(1.0 * too_short), True)
        return self._axes()

    def _axes(self) -> Axes:
        objective = self.objective
        offsets, *rest = objective.scales.measure(
            objective.sweep_values,
            self._x,
            self.f,  # type: ignore[arg-type]
            self._magnitude,
            objective.precision,
            thorough=True,
        )
        return Axes(self._fetched(offsets), *(self.weight * self._fetched(v) for v in rest))

    def check_noise(self) -> None:
        """Measure the noise, unless that has been done, and raise if it is `Noisier`."""
        if self._noise_checked:
            return
        self._noise_checked = True
        scales, x, assumed = self.objective.scales, self.x, self.noise / DEVIATIONS
        # Steps that were sized under the wrong noise may have shrunk to nothing.
        sizes = self.space.maximum(scales.guess(self._x), scales.sizes(self._x))
        direction = self._fetched(sizes) * scattered(self.host, 1)
        direction = step_inside(self.host, x, direction, self.lower, self.upper) - x

        def line(t: float, _: bool) -> float:
            return self.at(x + t * direction).rise

        scale = self.weight * self._magnitude
        noise = measure_noise(self.host, line, _NOISIER * assumed, scale, True)
        if noise:
            scales.note_noise(noise / self.weight, self.f, True)
            scales.widen(self._x, sizes, True)
            raise Noisier

    def _fetched(self, values: Array) -> np.ndarray:
        return np.array(self.space.to_host(values), float)
