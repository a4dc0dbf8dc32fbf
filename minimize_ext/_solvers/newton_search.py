"""The iteration of the Newton methods that search along their step, with or without bounds."""

from math import inf
from typing import Any

from .._parts.arrays import Array, Scalar, Space
from .._parts.arrays.linear import compile_linear, norm
from .._parts.hessians.curvature import Curvature, Matrix
from .._parts.hessians.local_model import LocalModel
from .._parts.lines.first_step import first_rate
from .._parts.lines.line_search import Wolfe
from .._parts.lines.projected_step import bounded_step, full_step, split_variables
from .._parts.lines.ray import Point, Ray
from .._parts.problem import Problem
from .._parts.report import PAIRS_UP_TO, STALLED, Lead, Model, Report
from .._parts.secants.secant import secant_pair
from .._parts.state import UNSET, stored
from .._parts.stop import Stop
from .._parts.subproblems.step import Step, newton_step
from .._parts.subproblems.truncated_cg import Preconditioner, TruncatedCG
from .solver import Options, Solver, newton_pace

# The first cautious step, as a share of a first step along the gradient.
_CAUTION = 1e-3
_SHORTEST_SHARE = 1e-6


def squared_change(op: Space, x: Array, g: Array, x_new: Array, g_new: Array) -> tuple[Scalar]:
    _, y = secant_pair(op, x, g, x_new, g_new, True)
    return (op.dot(y, y),)


class NewtonSearch(Solver):
    """Search along the step that a subclass gives in `propose`."""

    local: LocalModel = stored("local_model")
    radius: float = stored("radius", 0.0)
    """How far to go where the model has no minimum. Zero until the first step has set it."""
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
        super().__init__(problem, options)
        space = self.space
        self.pace = newton_pace(problem, self.spec)
        self.wolfe, self.longest, self.ray = wolfe, longest, Ray(problem)
        self.local = LocalModel(problem, self.spec.dense)
        self.cg = TruncatedCG(space, most_products)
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
    ) -> Step:
        """A rough solution of H s = -g, by conjugate gradients."""
        slope, tolerance = self.local.slope, self.local.inner_tolerance(curvature)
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

    def start(self, x0: Array) -> None:
        self.evaluate_start(x0)
        self._set_out()

    def follow(self, lead: Lead) -> None:
        self.radius = norm(self.space, lead.x - self.x)
        self.x, self.f, self.g = lead.x, lead.f, lead.g
        self._set_out()

    def _set_out(self) -> None:
        rate, _ = first_rate(self.space, self.x, self.f, self.g, self.lower, self.upper)
        self.gamma = _CAUTION * rate
        self.local.set_out(*self.fetch(self.local.steepest(self.x, self.g)))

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
            while True:
                d, whole = step.vector * share, space.copy(cautious)
                *ready, slope, _ = self._full_step(x, g, d, whole, free, *self.box, None)
                (slope,) = space.floats(slope)
                if not (slope > 0.0 and share > _SHORTEST_SHARE):
                    break
                share /= 4  # the bounds cut off what made the step go downhill
        wolfe = self.wolfe
        if -slope < self.objective.noise(f):
            wolfe = wolfe._replace(c2=inf)  # rounding in the slope is no reason to go further
        point = self.ray.search(x, f, g, d, slope, wolfe, 1.0, ready) if -inf < slope < 0 else None
        if point is None:
            return STALLED
        if step.interior and share == point.length == 1:
            point = self.refine(point, step)

        before, after = point.slope_before, point.slope_after
        if step.length:
            radius = step.length * share * point.length * (2.0 if point.length >= 1.0 else 1.0)
            # A small step down to a valley's floor must not be the reason for a small one along it.
            self.radius = max(radius, 0.1 * self.radius) if step.interior else radius
        if self.box is not None and after > before:
            (yy,) = space.floats(*space.compile(squared_change)(x, g, point.x, point.g))
            self.gamma = (after - before) / yy if 0 < yy < inf else self.gamma
        self.x, self.f, self.g = point.x, point.f, point.g
        gain, full = -0.5 * (before + after), point.sound and share == 1.0 and step.interior
        (steepest,) = self.fetch(local.steepest(point.x, point.g))
        left = local.arrive(steepest, step, gain)
        if local.steps % 8 == 1:
            local.learn_scales(point.x, point.f, point.g - g, after - before)
        g = g if space.n <= PAIRS_UP_TO else UNSET
        return Report(True, False, x, f, g, gain, left, after - before, full)

    def model(self) -> Model | None:
        return self.local.newton(self.x, self.g)

    def curvature(self) -> Curvature | None:
        return self.local.at(self.x, self.g) if self.local.hessian.shows_saddles else None

    def finish(self, stop: Stop) -> Stop:
        return self.local.explain(stop)

    def fields(self) -> dict[str, Any]:
        return {"nhev": self.local.hessian.nhev}
