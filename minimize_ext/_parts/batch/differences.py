"""Scales and differences for a batch, whose state is split and joined with its problems."""

from math import inf

from ..arrays import Array
from ..arrays.columns import Columns
from ..box import Box, limits_of
from ..measure.differences import DifferenceOptions, Differences
from ..measure.scales import Scales
from .per_problem import PerProblem


class BatchScales(Scales, PerProblem):
    per_problem = (*Scales.schema.values(), "lower", "upper")

    def __init__(self, op: Columns, box: Box | None, x0: Array) -> None:
        self.space = self.op = op
        self.lower, self.upper = limits_of(box)
        self.begin(x0)
        self.share = self.peak = self.noise = op.filled(x0, 0.0)
        self.noise_at = op.filled(x0, -inf)

    @property
    def box(self) -> Box | None:  # type: ignore[override]
        return None if self.lower is None or self.upper is None else Box(self.lower, self.upper)


class BatchDifferences(Differences, PerProblem):
    per_problem = (*Differences.schema.values(), "scales")

    def __init__(self, scales: BatchScales, options: DifferenceOptions, vector: bool) -> None:
        super().__init__(scales, options, vector)
        self.op, never = scales.op, scales.noise > 0
        self.central, self.always_central = never | self.central, never | self.always_central
        self.noise_then = self.truncation = self.revisions = scales.noise
        if self.adaptive and not vector:
            self.valid_up_to = scales.most
        self.idle = scales.least < 0 if vector else None
