"""What Nelder-Mead, Powell and CMA-ES share: status codes, limits, first steps and restarts."""

from math import inf, isfinite

from .._parts.arrays import Array
from .._parts.direct.simplex import FIRST_EDGE, FIRST_RESPONSE
from .._parts.measure.scales import Scales
from .._parts.stop import Cause, Stop
from .solver import Solver

STATUS = {
    Cause.EVALUATIONS: 1,
    Cause.ITERATIONS: 2,
    Cause.STALLED: 3,
    Cause.INFEASIBLE: 4,
    Cause.UNBOUNDED: 5,
    Cause.NOISY: 6,
}
MESSAGES = {
    Cause.NOT_FINITE: (
        "NaN result encountered: `fun` is not finite at the start. Choose an `x0` where it is."
    ),
}
# SciPy's 200 stops Nelder-Mead far short of the minimum of Rosenbrock's function from n = 6 on.
CALLS_PER_VARIABLE = 1000
# Against a wall, a small restart stalls again at once. These shares of each size take turns.
RESTART_STEPS = (0.2, -0.01, 1e-3, -0.2, 0.01, -1e-3)


def restart_sizes(scales: Scales, x: Array) -> Array:
    sizes = scales.guess(x)
    if scales.space.each.any(noisy := scales.noise > 0):
        sizes = scales.space.each.where(noisy, scales.space.maximum(sizes, scales.sizes(x)), sizes)
    return scales.space.maximum(sizes, 1e-2 * scales.space.max_abs(sizes))


class DirectSearch(Solver):
    @classmethod
    def default_limits(
        cls, n: int, maxiter: float | None, maxfev: float | None
    ) -> tuple[float, float]:
        if maxiter is None and maxfev is None:
            return inf, CALLS_PER_VARIABLE * n
        # As in SciPy, a limit on one count lifts that on the other, unless it is infinite.
        other = CALLS_PER_VARIABLE * n if inf in (maxiter, maxfev) else inf
        return other if maxiter is None else maxiter, other if maxfev is None else maxfev

    def require_finite(self, f: float) -> None:
        if not isfinite(f):
            raise Stop(Cause.NOT_FINITE)

    def first_steps(self, x: Array, f: float) -> tuple[Array, Array]:
        """Where each variable gets to on its own by a step that tells, and the values there."""
        objective = self.objective
        edges = FIRST_EDGE * objective.scales.guess(x)
        return objective.scales.reach(objective.sweep_values, x, f, edges, abs(f), FIRST_RESPONSE)

    def restart_steps(self, turn: int) -> Array:
        """A step for each variable, of another length and sign at each `turn`."""
        sizes = restart_sizes(self.objective.scales, self.x)
        return sizes * RESTART_STEPS[turn % len(RESTART_STEPS)]
