"""What `history` and `return_all` record."""

from collections.abc import Mapping, Sequence
from math import nan
from time import monotonic
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array, Scalar, Space
from .._parts.box import limits_of, projected_gradient
from .._parts.state import stored
from .._solvers.solver import Solver
from .driver import Recorder, Run

_COLUMNS = {
    "nit": int,
    "fun": float,
    "grad_norm": float,
    "step": float,
    "nfev": int,
    "time": float,
}


def gradient_norm(solver: Solver) -> Scalar:
    """The largest entry of the projected gradient, or NaN if the solver has no gradient."""
    if solver.g is None:
        return nan
    space = solver.space
    return space.max_abs(projected_gradient(space, solver.x, solver.g, *limits_of(solver.box)))


class History(Recorder):
    """A row of numbers for the start and for each iteration."""

    rows: list[Sequence[float]] = stored("rows")
    previous: Array = stored("previous")

    def __init__(self) -> None:
        self.rows, self.columns = [], _COLUMNS

    def begin(self, run: Run) -> None:
        self.columns = _COLUMNS | dict.fromkeys(run.solver.figures(), float)
        if not self.rows:
            self(run)

    def __call__(self, run: Run) -> None:
        solver, space = run.solver, run.solver.space
        step = nan if self.previous is None else space.max_abs(solver.x - self.previous)
        measured = space.floats(solver.f, gradient_norm(solver), step)
        spent = run.objective.nfev, monotonic() - run.began
        self.rows.append((run.nit, *measured, *spent, *solver.figures().values()))
        self.previous = solver.x

    def field(self) -> OptimizeResult:
        width = len(self.columns)
        # The rows of a run from an earlier release lack the method's own figures.
        rows = [row if len(row) == width else [*row, *[nan] * width][:width] for row in self.rows]
        table = np.reshape(rows, (-1, width))
        return OptimizeResult(
            {name: table[:, k].astype(kind) for k, (name, kind) in enumerate(self.columns.items())}
        )


class Iterates(Recorder):
    """A copy of x at the start and after each iteration."""

    points: list[Array] = stored("points")

    def __init__(self, points: list[Array]) -> None:
        self.points = points

    def begin(self, run: Run) -> None:
        if not self.points:
            self(run)

    def __call__(self, run: Run) -> None:
        self.points.append(run.solver.space.copy(run.solver.x))

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        self.points = [space.copy(space.asarray(point)) for point in saved["points"]]

    def field(self) -> list[Array]:
        return list(self.points)
