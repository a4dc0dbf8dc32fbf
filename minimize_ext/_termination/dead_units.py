"""A point that is stationary only because many variables have been switched off.

Such variables are idle: their slopes are zero, and stay so nearby. The units of a network get that
way if they die, as ReLU does, or saturate, as tanh does.
"""

from .._parts.arrays import Array, Space
from .._parts.box import project
from .._parts.patterns import scattered
from .._parts.stop import Cause, Stop
from .._solvers.solver import Solver
from .accuracy import CLEAR, Accuracy

_FEWEST = 16
# One dead layer idles all the weights before it, and about three quarters of those after it. A
# saturated one idles only its own.
_DEAD_SHARE, _SATURATED_SHARE = 2 / 3, 0.1
# The relative size of a small move, and the tries at turning one downhill.
_NEAR, _TURNS = 1e-2, 4
# Halving would step over the edge of a plateau. These reach 1e-5 of x; most networks need under 15.
_SHRINK, _SHRINKS = 0.75, 40
# Once f has stayed higher for so many of them, the variables were idle for a good reason.
_MOST_RISEN = 8
_DEAD = (
    "Most variables no longer affect `fun`, as when the ReLU units of a network have died: their "
    "gradient is zero only because they are switched off. Start from other values, or lower "
    "`learning_rate`."
)
_SATURATED = (
    "Many variables no longer affect `fun`, as when the tanh or sigmoid units of a network have "
    "saturated, and smaller values of them give a lower `fun`. Standardise the data, start from "
    "smaller values, or give a small `learning_rate`."
)


def unless_dead(solver: Solver, stop: Stop, start_f: float) -> Stop:
    """`stop`, unless many variables are idle, and lead downhill once they are switched on again.

    No convex function does that. A loss that has vanished has no need of them.
    """
    space, objective, x, f = solver.space, solver.objective, solver.x, solver.f
    if space.n < _FEWEST or solver.g is None or objective.differenced or solver.spec.residuals:
        return stop
    if solver.problem.constraints is not None or abs(f) <= objective.noise(start_f):
        return stop
    share = 1 - _count(space, solver.g) / space.n
    may_be_dead = share >= _DEAD_SHARE
    # A plateau does meet a tolerance that the user gives.
    may_be_saturated = share >= _SATURATED_SHARE and solver.tolerances.by_default
    if not (may_be_dead or may_be_saturated):
        return stop
    solver.observe()  # its gradient may be one that the next call overwrites
    idle = (solver.g == 0) & (x != 0)
    try:
        if _count(space, idle):  # unlike those at an exact minimum, they stay idle nearby
            idle = idle & (_evaluate(solver, x - space.keep(x, idle) * _NEAR)[1] == 0)
    except Stop:  # a limit on calls
        return stop
    share = _count(space, idle) / space.n
    try:
        if may_be_dead and share >= _DEAD_SHARE / 2 and _falls_from_zero(solver, idle):
            return Stop(Cause.STALLED, _DEAD)
        may_be_saturated = may_be_saturated and share >= _SATURATED_SHARE
        if may_be_saturated and _falls_on_shrinking(solver, idle, start_f):
            return Stop(Cause.STALLED, _SATURATED)
    except Stop as limit:  # which has left the doubt open
        return limit.with_traceback(None)
    return stop


def _falls_from_zero(solver: Solver, idle: Array) -> bool:
    """Small positive weights switch ReLU units on. Favour those that help."""
    space, origin = solver.space, solver.space.keep(solver.x, ~idle)
    if not abs(_evaluate(solver, origin)[0] - solver.f) <= solver.objective.noise(solver.f):
        return False
    (size,) = space.floats(space.max_abs(solver.x))
    nudge = space.keep(abs(scattered(space)), idle) * (_NEAR * min(size, 1.0))
    for _ in range(_TURNS):
        g = _evaluate(solver, origin + nudge)[1]
        if space.floats(space.dot(g, nudge))[0] < 0:
            return True
        nudge = space.where(g < 0, nudge * 2, nudge / 4)
    return False


def _falls_on_shrinking(solver: Solver, idle: Array, start_f: float) -> bool:
    """Smaller weights bring units out of saturation. Shrink all but those that then lead uphill."""
    space, x, shrinking = solver.space, solver.x, idle
    accuracy = Accuracy(space, solver.f, start_f - solver.f, solver.objective.noise(solver.f))
    risen = 0
    for _ in range(_SHRINKS):
        x = space.where(shrinking, x * _SHRINK, x)
        f, g = _evaluate(solver, x)
        # Where f is random, a lower value alone may be luck.
        (slope,) = space.floats(space.dot(g, x - solver.x))
        if slope < 0 and solver.f - f > accuracy.tolerance(CLEAR):
            return True
        risen = risen + 1 if f > solver.f + accuracy.noise else 0
        if risen > _MOST_RISEN or not _count(space, shrinking := idle & (g * x >= 0)):
            break
    return False


def _evaluate(solver: Solver, x: Array) -> tuple[float, Array]:
    return solver.objective.value_and_gradient(project(solver.space, x, solver.lower, solver.upper))


def _count(space: Space, entries: Array) -> float:
    return space.floats(space.xp.count_nonzero(entries))[0]
