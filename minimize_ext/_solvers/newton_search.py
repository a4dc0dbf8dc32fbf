"""The iteration of the Newton methods that search along their step, with or without bounds."""

from math import inf

from .._parts.arrays import Array, Scalar, Space
from .._parts.arrays.linear import compile_linear
from .._parts.hessians.curvature import Curvature, Matrix
from .._parts.lines.first_step import first_rate
from .._parts.lines.line_search import Wolfe
from .._parts.lines.projected_step import bounded_step, full_step, split_variables
from .._parts.lines.ray import Point, Ray
from .._parts.problem import Problem
from .._parts.report import STALLED, Report
from .._parts.secants.secant import secant_pair
from .._parts.state import UNSET, stored
from .._parts.subproblems.step import Step, newton_step
from .._parts.subproblems.truncated_cg import Preconditioner
from .second_order import SecondOrder
from .solver import Options

# The first cautious step, as a share of a first step along the gradient.
_CAUTION = 1e-3
# A step that the bounds turn uphill is cut by this factor, down to this share.
_SHORTENING, _SHORTEST_SHARE = 4.0, 1e-6
# A small step down to a valley's floor must not be the reason for a small one along it. So after a
# step to the model's minimum, the radius keeps this share.
_RADIUS_KEPT = 0.1
# By default the first step must gain a tenth of its promise, as in a trust region. From beside an
# inflection it could else leap over a well onto a plateau. Asked of every step, this costs 7%.
_FIRST_C1 = 0.05


def squared_change(op: Space, x: Array, g: Array, x_new: Array, g_new: Array) -> tuple[Scalar]:
    _, y = secant_pair(op, x, g, x_new, g_new, True)
    return (op.dot(y, y),)


class NewtonSearch(SecondOrder):
    """Search along the step that a subclass gives in `propose`.

    The radius limits only a step along which the model has no minimum.
    """

    gamma: float = stored("gamma", 0.0)
    """The multiple of the gradient that makes the cautious step."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        wolfe: Wolfe,
        most_products: float | None = None,
        longest: float = inf,
    ) -> None:
        super().__init__(problem, options, most_products)
        space = self.space
        self.wolfe, self.longest, self.ray = wolfe, longest, Ray(problem)
        self.first_wolfe = wolfe._replace(c1=_FIRST_C1) if wolfe == Wolfe() else wolfe
        self._full_step = (
            space.compile(bounded_step) if self.box else compile_linear(space, full_step)
        )

    def propose(self, curvature: Curvature, g: Array, free: Array | None) -> Step:
        """Newton's step in the `free` variables, or a cautious one if there is none."""
        raise NotImplementedError

    def refine(self, point: Point, step: Step) -> Point:
        """Improve on the end of a whole step."""
        return point

    def truncated_newton(
        self,
        curvature: Curvature,
        g: Array,
        free: Array | None,
        precondition: Preconditioner | None,
        tolerance: float | None = None,
    ) -> Step:
        """A solution of H s = -g by conjugate gradients, which by default is a rough one."""
        slope, tolerance = self.local.slope, tolerance or self.local.inner_tolerance()
        return self.cg.solve(
            curvature.product, g, slope, tolerance, self.reach(), False, precondition, free
        )

    def factorised_newton(self, curvature: Curvature, g: Array, free: Array | None) -> Step | None:
        """For a small matrix, the quickest way to where conjugate gradients would end."""
        if not (curvature.small and isinstance(curvature, Matrix)):
            return None
        hessian = curvature if free is None else curvature.restricted(free)
        return newton_step(self.space, hessian.inverse(), g)

    def reach(self) -> float:
        return self.radius or self.local.first_radius(self.x, self.f, self.g)

    def set_out(self) -> None:
        rate, _ = first_rate(self.space, self.x, self.f, self.g, self.lower, self.upper)
        self.gamma = _CAUTION * rate
        super().set_out()

    def step(self) -> Report:
        x, f, g, space, local = self.x, self.f, self.g, self.space, self.local
        if not local.slope > space.tiny:
            return STALLED
        cautious, free, free_g = UNSET, None, g
        if self.box is not None:
            cautious, free, free_g = space.compile(split_variables)(
                x, g, self.gamma, None, *self.box
            )
        step = self.propose(local.at(x, g), free_g, free)
        del free_g
        if local.follows_rounding(x, f, g, step):
            return STALLED

        share = self.longest / step.length if step.length > self.longest else 1.0
        if self.box is None:
            d = step.vector if share == 1.0 else step.vector * share
            *ready, slope = self._full_step(x, g, d)
            if local.blas is None:
                (slope,) = space.floats(slope)
        else:
            d, ready, slope, share = self._projected(step, share, cautious, free)
        if not -inf < slope < 0:
            return STALLED
        wolfe = self.wolfe if self.radius else self.first_wolfe
        if -slope < self.objective.noise(f):
            wolfe = wolfe._replace(c2=inf)  # rounding in the slope is no reason to go further
        if (point := self.ray.search(x, f, g, d, slope, wolfe, 1.0, ready)) is None:
            return STALLED
        if step.interior and share == point.length == 1:
            point = self.refine(point, step)

        before, after = point.slope_before, point.slope_after
        if step.length:
            radius = step.length * share * point.length * (2.0 if point.length >= 1.0 else 1.0)
            self.radius = max(radius, _RADIUS_KEPT * self.radius) if step.interior else radius
        if self.box is not None and after > before:  # Barzilai and Borwein's s'y / y'y
            (yy,) = space.floats(*space.compile(squared_change)(x, g, point.x, point.g))
            self.gamma = (after - before) / yy if 0 < yy < inf else self.gamma
        gain, full = -0.5 * (before + after), point.sound and share == 1.0 and step.interior
        return self.accept(step, point.x, point.f, point.g, gain, after - before, full)

    def _projected(
        self, step: Step, share: float, cautious: Array, free: Array | None
    ) -> tuple[Array, list[Array], float, float]:
        """A `share` of `step` that goes downhill although the bounds cut some of it off.

        Returns the direction, what the search needs for its first trial, the slope and that share.
        """
        space, limits = self.space, (self.lower, self.upper)
        while True:
            d, whole = step.vector * share, space.copy(cautious)
            *ready, slope, _ = self._full_step(self.x, self.g, d, whole, free, *limits, None)
            (slope,) = space.floats(slope)
            if not (slope > 0.0 and share > _SHORTEST_SHARE):
                return d, ready, slope, share
            share /= _SHORTENING
