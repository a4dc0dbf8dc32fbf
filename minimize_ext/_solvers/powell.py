"""Powell's method of conjugate directions."""

import warnings
from dataclasses import dataclass
from math import inf
from typing import Any

from scipy.optimize import OptimizeWarning

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.box import step_inside
from .._parts.lines.bracket import Curve, find_bracket
from .._parts.lines.line import Line
from .._parts.lines.scalar_search import brent
from .._parts.measure.scales import ROUNDINGS
from .._parts.patterns import scattered
from .._parts.problem import Problem
from .._parts.report import BUSY, Lead, Report
from .._parts.state import stored
from .._parts.stop import Stop
from .._parts.tolerances import DEFAULT, StepTolerance, Tolerances
from .direct_search import MESSAGES, STATUS, DirectSearch
from .solver import Options, Pace, Spec

# A line search ends once it has all but this share of its gain. At 1e-5 it takes 8% more calls.
_SHARE = 3e-3
# A search shows the curvature if it gains this many times the noise.
_CLEAR_OF_NOISE = 1e3


def relative_decrease(space: Space, x_before: Array, f_before: float, x: Array, f: float) -> float:
    return 2 * (f_before - f - 5e-21) / (abs(f_before) + abs(f) + space.tiny)


@dataclass(slots=True, kw_only=True)
class PowellOptions(Options):
    ftol: float | None = None
    xtol: float | None = None
    direc: Any = None

    def tolerances(self) -> Tolerances:
        if (ftol := checks.tolerance("ftol", self.ftol)) is None:
            return DEFAULT
        steps = (StepTolerance("ftol", ftol, relative_decrease),)
        return Tolerances(steps=steps, by_default=False, relative_gain=ftol)


class Powell(DirectSearch):
    r"""Powell's method of conjugate directions, for smooth functions without derivatives.

    Each iteration minimises along n directions in turn, then along their net move, which replaces
    the direction that gained most unless that would make the set more nearly dependent. Searches
    start from the present point and bend along the bounds, so f never rises. When the iterations
    settle the point is verified, which frees the search from ridges and valleys. Each search sets
    :math:`x \leftarrow x + t d` for the :math:`t` that minimises :math:`f(x + t d)`.

    Parameters
    ----------
    ftol : float, optional
        Stop when an iteration lowers f by no more than this share. The default test is free of
        units, and of any constant in f.
    xtol : float, optional
        Sets the relative accuracy of each line search, which is ``100 * xtol`` as in SciPy. By
        default a search ends when it has nearly all of its gain.
    direc : array of shape (n, n), optional
        The first directions, as rows. If they are dependent, x stays within their span.

    References
    ----------
    Powell, An efficient method for finding the minimum of a function of several variables without
    calculating derivatives, Computer Journal 7, 1964.
    """

    spec = Spec(
        "powell",
        "Powell",
        gradient=False,
        bounds=True,
        dense=True,
        tol=("xtol", "ftol"),
        status=STATUS,
        messages=MESSAGES,
    )
    options_type = PowellOptions
    # On random problems with walls, 4 restarts let 10 runs in 120 succeed falsely, and 8 let 3.
    pace = Pace(slack=1e3, checkup=30, restarts=8)

    directions: Array = stored("directions")
    steps: list[float] = stored("steps", ())
    """The first trial along each direction."""
    curvatures: list[float] = stored("curvatures", ())
    """Half the second derivative along each, or zero if that is not known."""
    point: Array = stored("point")
    value: float = stored("value", inf)
    """Where this iteration's searches have got to. `x` and `f` stay at its start."""
    gains: list[float] = stored("gains", ())
    """What each of them gained."""
    last_gain: float = stored("last_gain", 0.0)
    turn: int | None = stored("restart")
    """The turn of a restart that is due."""

    def __init__(self, problem: Problem, options: PowellOptions) -> None:
        super().__init__(problem, options)
        space, xtol = self.space, checks.tolerance("xtol", options.xtol)
        space.require(3 * space.n**2, "The directions", "Use `lbfgsb`, whose memory grows as n.")
        self.direc = None if options.direc is None else _checked(space, options.direc)
        if self.direc is not None and _is_dependent(space, self.direc):
            self.pace = Pace(confined=True)
        self._line, self._rounding, self._noise = Line(problem), 0.0, 0.0
        self._share = _SHARE if xtol is None else 0.0
        self._rtol = 1e-4 if xtol is None else 100 * xtol + 1e-15

    def start(self, x0: Array) -> None:
        space = self.space
        self.x, self.f = x0, self.objective.value(x0)
        self.require_finite(self.f)
        if self.direc is None:
            moved, _ = self.first_steps(x0, self.f)
            self._set_out(
                x0, self.f, space.eye(space.n) * space.where(moved == x0, 1.0, moved - x0)
            )
        else:
            self._set_out(x0, self.f, space.copy(self.direc))

    def step(self) -> Report:
        if self.turn is not None:
            return self._restart(self.turn)
        # The state is whole after each search, so that a run which is stopped loses only one.
        steps, gains, directions, curve = self.steps, self.gains, self.directions, self._line.value
        curvatures = self.curvatures = self.curvatures or [0.0] * len(steps)
        self._rounding = ROUNDINGS * self.objective.precision
        self._noise = self.objective.noise(0.0)
        for i in range(len(gains), len(steps)):
            before = self.value
            self.point, self.value, _, steps[i], curvatures[i] = self._search(
                self.point, before, directions[i, :], steps[i], curvatures[i], curve
            )
            gains.append(before - self.value)
        x, f, last_gain = self.x, self.f, self.last_gain
        self._follow_net_move()
        self.last_gain = gain = f - self.f
        left = gain * gain / last_gain if gain < last_gain else gain
        return Report(True, False, x, f, None, gain, left)

    def follow(self, lead: Lead) -> None:
        space = self.space
        directions = space.eye(space.n) * self.restart_steps(2 if lead.directions else 0)
        if lead.directions:
            found = space.stack(list(lead.directions))
            usable = space.xp.max(abs(found), axis=1, keepdims=True) > 0
            directions = space.where(usable, found, directions)
        self.x, self.f = lead.x, lead.f
        self._set_out(lead.x, lead.f, directions)

    def restart(self, turn: int) -> None:
        self.turn = turn

    def finish(self, stop: Stop) -> Stop:
        line = self._line
        if line.best_f < self.objective.best_f:
            self.objective.remember(line.point(line.best_t), line.best_f, None)
        if self.value < self.objective.best_f:
            self.objective.remember(self.point, self.value, None)
        return stop

    def fields(self) -> dict[str, Any]:
        space, rows = self.space, self.directions
        return {"direc": space.eye(space.n) if rows is None else space.copy(rows)}

    def _set_out(self, point: Array, value: float, directions: Array) -> None:
        self.point, self.value, self.directions = point, value, directions
        self.steps, self.gains, self.last_gain = [1.0] * directions.shape[0], [], 0.0
        self.curvatures = []

    def _search(
        self, x: Array, f: float, d: Array, step: float, curvature: float, curve: Curve
    ) -> tuple[Array, float, float, float, float]:
        """Minimise over x + t d. Gives the point, f, t, and the next `step` and `curvature`."""
        line, share, noise = self._line, self._share, self._rounding * abs(f) + self._noise
        low, high = line.aim(x, f, d)
        bracket = find_bracket(
            curve, 0.0, f, step, low, high, noise, 1.0, share, self.space.huge, curvature
        )
        _, t, _, _, lowest, _ = brent(curve, bracket, self._rtol, 1e-6 * abs(step), noise, share, f)
        if not bracket[1]:  # the trials that showed a slope, unless the bounds left no room
            step = bracket[0] or bracket[2] or 20 * step
        if share and f - lowest > _CLEAR_OF_NOISE * noise:
            curvature = (f - lowest) / t / t
        step = 0.5 * t if abs(t) > 0.1 * abs(step) else step / 20
        return line.point(t) if t else x, lowest, t, step, curvature

    def _follow_net_move(self) -> None:
        """Search along the iteration's net move, and take it in."""
        space, x, f, gains = self.space, self.x, self.f, self.gains
        net, value, along = self.point - x, self.value, self._line.value
        if any(gains) or value != f:
            # Seen from x, the point that the searches reached is the first trial.
            x, f, t, step, curvature = self._search(
                x, f, net, 1.0, 0.0, lambda t: value if t == 1 else along(t)
            )
            if t == 1:
                x = self.point
            # Powell's test: with each direction scaled to unit curvature, the determinant of the
            # set must not fall.
            if t * t * max(gains) >= self.f - f > 0:
                row, rows = gains.index(max(gains)), self.directions
                later = [rows[row + 1 :, :]] if row + 1 < len(gains) else []
                self.directions = space.xp.concat([rows[:row, :], *later, net[None, :]])
                self.steps = [*self.steps[:row], *self.steps[row + 1 :], step]
                self.curvatures = [*self.curvatures[:row], *self.curvatures[row + 1 :], curvature]
        self.x, self.f = self.point, self.value = x, f
        self.gains = []

    def _restart(self, turn: int) -> Report:
        """Set out again from a point beside x.

        Those searches lead back to the floor of any valley, so their net move from x follows it.
        """
        space, point, value = self.space, self.x, self.f
        steps, pattern, axes = self.restart_steps(turn), scattered(space, turn), space.eye(space.n)
        if turn % 2:  # the axes may all be blocked
            axes = axes - pattern[:, None] * (2 * pattern / space.dot(pattern, pattern))
        for sign in (1, -1):
            beside = step_inside(space, self.x, sign * steps * pattern, self.lower, self.upper)
            if (found := self.objective.value(beside)) < inf:
                point, value = beside, found
                break
        self._set_out(point, value, axes * steps)
        self.turn = None
        return BUSY


def _checked(space: Space, direc: Any) -> Array:
    xp = space.xp
    rows = checks.array("direc", direc, space)
    if tuple(rows.shape) != (space.n, space.n) or not xp.all(xp.isfinite(rows)):
        raise ValueError(
            f"`direc` must be a finite array of shape {(space.n, space.n)}; "
            f"it has shape {tuple(rows.shape)}."
        )
    return rows


def _is_dependent(space: Space, rows: Array) -> bool:
    xp = space.xp
    lengths = xp.max(abs(rows), axis=1, keepdims=True)
    confined = int(xp.linalg.matrix_rank(rows / space.where(lengths > 0, lengths, 1.0))) < space.n
    if confined:
        message = "direc input is not full rank, some parameters may not be optimized"
        warnings.warn(message, OptimizeWarning, stacklevel=6)
    return confined
