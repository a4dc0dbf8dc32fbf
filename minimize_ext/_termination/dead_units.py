"""A stationary point at which most variables have been switched off, as in a dead ReLU network."""

from contextlib import suppress

from .._parts.arrays import Array, Space
from .._parts.box import project
from .._parts.patterns import scattered
from .._parts.stop import Cause, Stop
from .._solvers.solver import Solver

_FEWEST = 16
# One dead layer idles all the weights before it, and about three quarters of those after it.
_IDLE_SHARE = 2 / 3
# The relative size of a small move, and the tries at turning one downhill.
_NEAR, _TURNS = 1e-2, 4
_DEAD = (
    "Most variables no longer affect `fun`, as when the ReLU units of a network have died: their "
    "gradient is zero only because they are switched off. Start from other values, or lower "
    "`learning_rate`."
)


def unless_dead(solver: Solver, stop: Stop, start_f: float) -> Stop:
    """`stop`, unless most variables are idle, add nothing to f, and lead downhill from zero.

    No convex function does that. A loss that has vanished has no need of them.
    """
    space, objective, x, f = solver.space, solver.objective, solver.x, solver.f
    if space.n < _FEWEST or solver.g is None or objective.differenced or solver.spec.residuals:
        return stop
    least = _IDLE_SHARE * space.n
    if space.n - _count(space, solver.g) < least or abs(f) <= objective.noise(start_f):
        return stop
    solver.observe()  # its gradient may be one that the next call overwrites
    idle = (solver.g == 0) & (x != 0)

    def evaluate(point: Array) -> tuple[float, Array]:
        return objective.value_and_gradient(project(space, point, solver.lower, solver.upper))

    with suppress(Stop):  # a limit on calls
        # Unlike those at an exact minimum, they stay idle nearby.
        if _count(space, idle & (evaluate(x - space.keep(x, idle) * _NEAR)[1] == 0)) < least / 2:
            return stop
        origin = space.keep(x, ~idle)
        if not abs(evaluate(origin)[0] - f) <= objective.noise(f):
            return stop
        (size,) = space.floats(space.max_abs(x))
        nudge = space.keep(abs(scattered(space)), idle) * (_NEAR * min(size, 1.0))
        for _ in range(_TURNS):  # positive weights switch units on; favour those that help
            g = evaluate(origin + nudge)[1]
            if space.floats(space.dot(g, nudge))[0] < 0:
                return Stop(Cause.STALLED, _DEAD)
            nudge = space.where(g < 0, nudge * 2, nudge / 4)
    return stop


def _count(space: Space, entries: Array) -> float:
    return space.floats(space.xp.count_nonzero(entries))[0]
