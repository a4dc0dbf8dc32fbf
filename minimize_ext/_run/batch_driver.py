"""The loop that takes every problem of a batch from its start to a stop."""

from collections.abc import Callable
from math import inf
from time import monotonic

from .._parts.stop import Cause
from .._termination.batch import IN_DOUBT, RUNNING, BatchTermination


class BatchRun:
    """Steps the running problems together, and sets the others aside as they stop.

    Problems in doubt wait for the rest, so that a few calls of `fun` verify them all.
    """

    def __init__(
        self, maxiter: float, maxtime: float | None, on_finish: Callable[[int], object] | None
    ) -> None:
        self.maxiter = int(min(maxiter, 2**31 - 1))
        self.deadline = monotonic() + (inf if maxtime is None else maxtime)
        self.on_finish = on_finish
        self.finished: list[BatchTermination] = []

    def drive(self, groups: list[BatchTermination]) -> BatchTermination:
        """The state in which each problem ended, in their first order.

        `groups` holds them all at first, and is emptied so that their arrays can be freed.
        """
        groups[0].solver.start()
        groups[0].begin()
        while groups:
            self._advance(groups)
        first, *others = self.finished
        whole = first.join(others)
        self.finished.clear()
        del first, others
        whole.solver.finish(whole.succeeded)
        return whole.take(whole.op.xp.argsort(whole.solver.objective.index))

    def _advance(self, groups: list[BatchTermination]) -> None:
        """Run the last of `groups` until its problems in doubt are due, and queue what remains."""
        group, waiting = groups.pop(), list[BatchTermination]()
        op, doubts = group.op, 0
        while True:
            self._apply_limits(group)
            running, doubtful = group.standing == RUNNING, group.standing == IN_DOUBT
            size, (going, doubting) = running.shape[0], op.count(running, doubtful)
            if doubting:
                waiting.append(group.take(op.indices(doubtful)))
                doubts += doubting
            if ended := size - going - doubting:
                self.finished.append(group.take(op.indices(~(running | doubtful))))
                if self.on_finish is not None:
                    self.on_finish(ended)
            if not going:
                break
            if going < size:
                group = group.take(op.indices(running))
            if doubts > going and self.deadline < inf:
                groups.append(group)  # a few slow problems must not use up everyone's time
                break
            group.watch(group.solver.step())
        if waiting:
            groups.append(waiting[0].join(waiting[1:]))
            groups[-1].verify()

    def _apply_limits(self, group: BatchTermination) -> None:
        group.stop_exhausted()
        group.stop(group.nit >= self.maxiter, Cause.ITERATIONS)
        if monotonic() > self.deadline:
            group.stop(group.nit >= 0, Cause.TIME)
