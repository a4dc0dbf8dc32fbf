"""What the batch driver asks of a method."""

from collections.abc import Callable, Sequence
from math import nan
from typing import Protocol

from ..._parts.arrays import Array
from ..._parts.arrays.columns import Columns
from ..._parts.arrays.floats import Each
from ..._parts.batch.differences import BatchDifferences
from ..._parts.batch.per_problem import PerProblem
from ..._parts.box import Box, Limits
from ..._parts.measure.scales import Scales
from ..._parts.report import Lead, Model, Report
from ..._parts.state import UNSET
from ..solver import Options, Pace


class Objectives(Protocol):
    """The functions of a batch. Only the `wanted` problems are evaluated; the rest get NaN."""

    op: Columns
    lower: Array | None
    upper: Array | None
    index: Array
    """The row that each problem has in the user's arrays."""
    nfev: Array
    njev: Array
    exact: bool
    """Whether the gradient is the user's."""
    exhausted: Array
    """Whether `maxfev` has denied the problem a call."""
    derivatives: BatchDifferences | None

    @property
    def size(self) -> int: ...

    @property
    def box(self) -> Box | None: ...

    @property
    def precision(self) -> float: ...

    @property
    def scales(self) -> Scales: ...

    @property
    def differences(self) -> BatchDifferences | None: ...

    def value(self, x: Array, wanted: Array | None = None) -> Array: ...

    def evaluate(
        self, x: Array, wanted: Array | None = None, ceiling: Array | None = None
    ) -> Sequence[Array]:
        """f and its derivatives. Those may be NaN, uncomputed, where f is above `ceiling`."""

    def sweep(self, x: Array, moved: Array, wanted: Array | None) -> Array: ...

    def value_and_gradient(self, x: Array, wanted: Array, /) -> tuple[Array, Array]: ...

    def refine(self, wanted: Array, /) -> Each: ...

    def noise(self, f: Array) -> Array: ...


class BatchSolver(PerProblem):
    """One method's run on some of a batch's problems, whose vectors are columns.

    It is a `Solver` with masks. Nothing that happens to one problem may depend on another.
    """

    per_problem: tuple[str, ...] = ("objective", "x", "f", "g")
    pace = Pace()
    stride = 1
    """So many iterations make one step for the monitor."""

    def __init__(self, options: Options, objective: Objectives, x0: Array) -> None:
        self.objective, self.op = objective, objective.op
        self.x, self.f = x0, self.op.full(objective.size, nan)
        self.g: Array = UNSET

    @classmethod
    def suited_to(cls, options: Options) -> type["BatchSolver"]:
        return cls

    @property
    def limits(self) -> Limits:
        return self.objective.lower, self.objective.upper

    def start(self) -> None:
        """Set up at `x`, which is inside the bounds."""
        self.f, *derivatives = self.objective.evaluate(self.x)
        self.g = derivatives[0]
        self.follow(self.f == self.f, Lead(self.x, self.f, overlooked=True), derivatives)

    def step(self) -> Report:
        """Work on every problem. For some that ends an iteration."""
        raise NotImplementedError

    def follow(self, mask: Array, lead: Lead, derivatives: Sequence[Array]) -> None:
        """Go on from `lead` for the problems in `mask`."""
        raise NotImplementedError

    def model(self) -> Model | None:
        return None

    def is_insensitive(self) -> Array | bool:
        """Whether differences show no effect of any variable, so that a start proves nothing."""
        return False

    def restart(self, mask: Array, turns: Array) -> None:
        raise NotImplementedError

    def finish(self, succeeded: Array) -> None:
        """A last word, once every problem has stopped."""

    def fields(self) -> dict[str, Array]:
        """The result's fields beyond those that every method has, with the problems last."""
        objective, g = self.objective, self.g
        if g is None:
            return {}
        if objective.derivatives is not None and objective.box is not None:
            g = self.op.where(objective.lower == objective.upper, nan, g)
        return {"jac": g, "njev": objective.njev}

    def move(self, moved: Array, x: Array, f: Array, g: Array) -> Array:
        """Accept the points of the problems that `moved`, and say which those were in the end."""
        # A run that `maxfev` ends here keeps the best point seen.
        moved = moved | (self.objective.exhausted & (f < self.f) & self.op.xp.isfinite(f))
        self.x = self.op.where(moved, x, self.x)
        self.f = self.op.where(moved, f, self.f)
        self.g = self.op.where(moved, g, self.g)
        return moved

    def within(self, mask: Array, work: Callable[..., None], *arrays: Array) -> None:
        """Do `work(self, *arrays)` on the problems in `mask` alone."""
        op, chosen = self.op, self.op.indices(mask)
        if chosen.shape[0] == self.objective.size:
            work(self, *arrays)
        elif chosen.shape[0]:
            part, spread = self.take(chosen), op.spreader(mask)
            work(part, *(op.take(array, chosen) for array in arrays))
            merged = self.combine(lambda old, new: spread(new, old), [part])
            for name in self.per_problem:
                setattr(self, name, getattr(merged, name))
