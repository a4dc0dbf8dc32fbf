"""A stationary point at which most variables have been switched off, as in a dead ReLU network."""

from contextlib import suppress

from .._parts.box import project
from .._parts.patterns import scattered
from .._parts.stop import Cause, Stop
from .._solvers.solver import Solver

_FEWEST = 16
# One dead layer idles all the weights before it, and about three quarters of those after it.
_IDLE_SHARE = 2 / 3
_DEAD = (
    "Most variables no longer affect `fun`, as when the ReLU units of a network have died: their "
    "gradient is zero only because they are switched off. Start from other values, or lower "
    "`learning_rate`."
)


def unless_dead(solver: Solver, stop: Stop, start_f: float) -> Stop:
    """`stop`, unless the idle variables add nothing to f, yet come to life next to zero.

    Variables that the problem does not use stay idle there, and those that hold a hinge loss down
    cannot be set to zero. A loss that has vanished needs none of them.
    """
    space, objective, x, f, g = solver.space, solver.objective, solver.x, solver.f, solver.g
    if space.n < _FEWEST or g is None or objective.differenced or solver.spec.residuals:
        return stop
    xp, least = space.xp, _IDLE_SHARE * space.n
    if space.n - space.floats(xp.count_nonzero(g))[0] < least or abs(f) <= objective.noise(start_f):
        return stop
    (size,) = space.floats(space.max_abs(x))
    idle = (g == 0) & (abs(x) > space.eps * size)
    with suppress(Stop):  # a limit on calls
        origin = project(space, space.keep(x, ~idle), solver.lower, solver.upper)
        if not abs(objective.value(origin) - f) <= objective.noise(f):
            return stop
        nudge = space.keep(abs(scattered(space)), idle) * (1e-2 * min(size, 1.0))
        g = objective.value_and_gradient(
            project(space, origin + nudge, solver.lower, solver.upper)
        )[1]
        (revived,) = space.floats(xp.count_nonzero(idle & (g != 0)))
        if revived >= least / 2:
            return Stop(Cause.STALLED, _DEAD)
    return stop
