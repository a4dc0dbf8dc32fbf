"""The loop that takes every solver from its start to a stop."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, NoReturn

from .._parts.arrays import Array
from .._parts.problem import Problem
from .._parts.state import Stateful
from .._parts.stop import Cause, Stop
from .._solvers.solver import Solver
from .._termination.dead_units import unless_dead
from .._termination.termination import Termination

Observer = Callable[["Run"], None]
"""Called after each iteration. It may raise `Stop`."""


class Recorder(Stateful):
    """An observer whose record is a field of the result, and is continued by a resumed run."""

    def begin(self, run: "Run") -> None:
        """See the point that the loop sets out from."""

    def __call__(self, run: "Run") -> None:
        raise NotImplementedError

    def field(self) -> Any:
        raise NotImplementedError


def _termination_of(solver: Solver) -> Termination:
    if solver.problem.constraints is None:
        return Termination(solver)
    if solver.spec.interior:  # few runs pay for these imports
        from .._termination.interior import InteriorTermination

        return InteriorTermination(solver)
    from .._termination.constrained import ConstrainedTermination

    return ConstrainedTermination(solver)


def _is_fixed(problem: Problem) -> bool:
    """Whether the bounds leave one point, with no constraints to judge it by."""
    box = problem.box
    if box is None or problem.constraints is not None:
        return False
    return not problem.space.xp.count_nonzero(box.lower < box.upper)


class Run:
    """A solver, with the limits that it runs under and those who watch it."""

    def __init__(
        self, solver: Solver, maxiter: float | None, maxfev: float | None, maxtime: float | None
    ) -> None:
        self.solver, self.objective = solver, solver.objective
        self.termination = _termination_of(solver)
        self.maxiter, maxfev = solver.limits(maxiter, maxfev)
        self.began = monotonic()
        self.objective.limit(maxfev, self.began + (inf if maxtime is None else maxtime))
        self.nit = 0
        self.x0: Array | None = None
        """The start, until the solver has been set up there."""
        self.recorders: dict[str, Recorder] = {}
        self.pause: Callable[[Run], None] | None = None
        """Called between steps, where a snapshot loses no work."""
        self._marks: dict[str, dict[str, Any]] = {}
        self._final: dict[str, Any] | None = None

    def drive(self, start: list[Array], observers: Sequence[Observer]) -> Stop:
        """Run until something stops the solver, and say what did.

        `start` holds x0, and is emptied so that the vector can be freed. It is empty already if
        the run goes on from a snapshot.
        """
        if observers and self.solver.spec.reports_calls:
            self.objective.after_value, observers = partial(self._notify, observers), ()
        try:
            self._set_out(start)
            self._iterate([*self.recorders.values(), *observers])
        except Stop as stop:
            # A traceback would tie the solver's vectors into a cycle that outlives the run.
            return self._finish(stop.with_traceback(None))
        finally:
            self.objective.after_value = None

    def _set_out(self, start: list[Array]) -> None:
        if start:
            self._mark()
            self.x0 = start.pop()
            self.solver.start(self.x0)
            self.termination.begin()
            self.x0 = None
        self._mark()
        if self.recorders:
            self.solver.observe()
            for recorder in self.recorders.values():
                recorder.begin(self)
        if _is_fixed(self.solver.problem):
            raise Stop(Cause.CONVERGED, "All independent variables were fixed by bounds.")

    def _iterate(self, observers: Sequence[Observer]) -> NoReturn:
        """Take steps, and verify the points that may be the end, until `Stop` is raised."""
        solver, maxiter, deadline = self.solver, self.maxiter, self.objective.deadline
        termination, step, pause, spec = self.termination, solver.step, self.pause, solver.spec
        # Any measurements beside the scales are of differences.
        differenced = (spec.gradient or spec.constraints) and len(self.objective.measurements) > 1
        steps_measure = differenced or spec.hessian != "none" or solver.measures
        while True:
            if pause is not None:
                pause(self)
            searching = termination.is_searching
            doubtful = not searching and termination.check()
            if self.nit >= maxiter and not (doubtful and termination.is_met):
                raise Stop(Cause.ITERATIONS)
            if deadline < inf and monotonic() > deadline:
                raise Stop(Cause.TIME)
            if searching:
                moved = termination.search()
            elif doubtful:
                moved = termination.verify(may_move=self.nit < maxiter)
            else:
                moved = termination.watch(step())
            if doubtful or steps_measure:
                self._mark()
            if moved:
                self.nit += 1
                if observers and self.nit > solver.unwatched:
                    solver.observe()
                    self._notify(observers)

    def _notify(self, observers: Sequence[Observer]) -> None:
        for observer in observers:
            observer(self)

    def _finish(self, stop: Stop) -> Stop:
        """Get the solver ready for the result to be read, and say why the run has ended."""
        solver, termination = self.solver, self.termination
        self._final = solver.snapshot()  # what follows may leave the course of the run
        if stop.cause in (Cause.CONVERGED, Cause.STALLED):
            stop = unless_dead(solver, stop, termination.monitor.start_f)
        stop = solver.finish(stop)
        if termination.is_searching:  # the lowest value was only the luckiest
            solver.returns_best = False
        if stop.cause in (Cause.STALLED, Cause.BAD_GRADIENT):
            self._differentiate_best()
        return stop

    def _differentiate_best(self) -> None:
        """A failure returns the lowest point, where a verification may have taken no gradient."""
        solver, objective = self.solver, self.objective
        wanted = solver.spec.gradient and solver.returns_best and not solver.spec.residuals
        if wanted and objective.best_g is None and -inf < objective.best_f < solver.f:
            with suppress(Stop):
                objective.gradient(objective.best_x, objective.best_f)

    def _mark(self) -> None:
        """Note the measurements, which alone adapt in the middle of a step."""
        measurements = self.objective.measurements
        self._marks = {name: vars(part).copy() for name, part in measurements.items()}

    def _parts(self) -> dict[str, Any]:
        problem = self.solver.problem
        parts = {"objective": self.objective, "termination": self.termination, **self.recorders}
        if isinstance(problem.hessian, Stateful):
            parts["hessian"] = problem.hessian
        if isinstance(problem.constraints, Stateful):
            parts["constraints"] = problem.constraints
        return parts

    def snapshot(self) -> dict[str, Any]:
        """The state after the last whole step, with all the work done so far counted.

        It is valid between steps, inside a call of user code, and once the run has ended.
        """
        saved: dict[str, Any] = {name: part.snapshot() for name, part in self._parts().items()}
        saved["solver"] = self._final or self.solver.snapshot()
        measurements = self.objective.measurements
        saved["measurements"] = {
            name: {
                key: mark[field]
                for key, field in measurements[name].schema.items()
                if field in mark
            }
            for name, mark in self._marks.items()
        }
        saved["nit"], saved["seconds"], saved["x0"] = self.nit, monotonic() - self.began, self.x0
        return saved

    def go_on_from(self, nit: int, seconds: float) -> None:
        """Count the iterations and the time of an earlier run."""
        self.nit, self.began = nit, self.began - seconds
        self.objective.limit(self.objective.maxfev, self.objective.deadline - seconds)

    def restore(self, saved: Mapping[str, Any]) -> list[Array]:
        """Go back to a snapshot, and return the `start` to drive from."""
        space = self.solver.space
        for name, part in self._parts().items():
            if name in saved:
                part.restore(saved[name], space)
        for name, part in self.objective.measurements.items():  # `jac` may have come or gone
            part.restore(saved["measurements"].get(name, {}), space)
        self.solver.restore(saved["solver"], space)
        self.go_on_from(saved["nit"], saved["seconds"])
        return [] if saved["x0"] is None else [space.copy(space.asarray(saved["x0"]))]
