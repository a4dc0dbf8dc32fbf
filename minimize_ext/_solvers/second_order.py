"""What the Newton methods share, whether they search along a line or keep to a trust region."""

from typing import Any

from .._parts.arrays import Array
from .._parts.arrays.linear import norm
from .._parts.hessians.curvature import Curvature
from .._parts.hessians.local_model import LocalModel
from .._parts.problem import Problem
from .._parts.report import PAIRS_UP_TO, Lead, Model, Report
from .._parts.state import UNSET, stored
from .._parts.stop import Stop
from .._parts.subproblems.step import Step
from .._parts.subproblems.truncated_cg import TruncatedCG
from .solver import Options, Solver, newton_pace

# The scales that differences of the gradient go by are revised after every so many steps.
_RESCALE_EVERY = 8


class SecondOrder(Solver):
    local: LocalModel = stored("local_model")
    radius: float = stored("radius", 0.0)
    """How far the model is trusted. Zero until the first step has set it."""

    def __init__(
        self, problem: Problem, options: Options, most_products: float | None = None
    ) -> None:
        super().__init__(problem, options)
        self.pace = newton_pace(problem, self.spec)
        self.local = LocalModel(problem, self.spec.dense)
        self.cg = TruncatedCG(self.space, most_products)

    def start(self, x0: Array) -> None:
        self.evaluate_start(x0)
        self.set_out()

    def follow(self, lead: Lead) -> None:
        self.radius = norm(self.space, lead.x - self.x)
        self.x, self.f, self.g = lead.x, lead.f, lead.g
        self.set_out()

    def set_out(self) -> None:
        """Go on from a point that no step of the method's led to."""
        self.local.set_out(*self.fetch(self.local.steepest(self.x, self.g)))

    def accept(
        self, step: Step, x: Array, f: float, g: Array, gain: float, sy: float, full: bool
    ) -> Report:
        """Move to the point that `step` has led to. The last three arguments are the report's."""
        local, x_before, f_before, g_before = self.local, self.x, self.f, self.g
        self.x, self.f, self.g = x, f, g
        (slope,) = self.fetch(local.steepest(x, g))
        left = local.arrive(slope, step, gain)
        if local.steps % _RESCALE_EVERY == 1:
            local.learn_scales(x, f, g - g_before, sy)
        g_before = g_before if self.space.n <= PAIRS_UP_TO else UNSET
        return Report(True, False, x_before, f_before, g_before, gain, left, sy, full)

    def model(self) -> Model | None:
        return self.local.newton(self.x, self.g)

    def curvature(self) -> Curvature | None:
        return self.local.at(self.x, self.g) if self.local.hessian.shows_saddles else None

    def finish(self, stop: Stop) -> Stop:
        return self.local.explain(stop)

    def fields(self) -> dict[str, Any]:
        return {"nhev": self.local.hessian.nhev}
