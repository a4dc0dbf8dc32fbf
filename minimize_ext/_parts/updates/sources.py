"""Where a first-order method's gradients come from: the whole objective, or mini-batches."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from math import ceil, inf, nan
from typing import Any

from .. import checks
from ..arrays import Array, Scalar
from ..problem import Objective, Problem
from ..state import Stateful, stored
from .chunks import Chunks
from .datasets import Loader, Pieces, dataset
from .policy import Schedule
from .randomness import Randomness

_BATCH_SIZE = 32
# The batches in a chunk. Autodiff keeps every intermediate result, so there memory is the limit;
# elsewhere it is the time that each call takes.
_BATCHES, _TAPED_BATCHES = 16, 1
# With autodiff, one call on more numbers than this may take gigabytes.
_LARGE = 2**20


class WholeObjective:
    samples = False
    """Whether each gradient is of a sample of the data."""

    def __init__(self, objective: Objective) -> None:
        self.evaluate = objective.borrow


class MiniBatches(Stateful):
    """Deals out the rows of `data` in a new order each epoch, `size` of them at a time.

    Every call of the objective that is not made through here is on all the data.
    """

    samples = True

    epoch: int = stored("epoch", 0)
    position: int = stored("position", 0)
    share: float = stored("share", 1.0)
    """The last batch's share of a full one."""
    reviewed_x: Array = stored("reviewed_x")
    reviewed_f: float = stored("reviewed_f", nan)
    reviewed_g: Array = stored("reviewed_g")
    reviewed_at: int = stored("reviewed_at", 0)
    """The last evaluation on all the data, and the steps that had been taken by then."""

    def __init__(
        self,
        problem: Problem,
        data: Any,
        size: float | Schedule | None,
        chunk_size: float | None,
        randomness: Randomness,
        textbook: bool,
    ) -> None:
        self.data = dataset(data)
        if isinstance(self.data, Loader):
            if size is not None or chunk_size is not None:
                raise ValueError(
                    "`data` gives its own batches, so leave out `batch_size` and `chunk_size`."
                )
            size = self.data.size
        self._objective, self._randomness = problem.objective, randomness
        self._size = _BATCH_SIZE if size is None else size
        self._dealing: tuple[int, Pieces] | None = None
        self._chunks = self._make_chunks(problem, chunk_size)
        self._objective.use_data(self.data.parts, self._chunks, textbook)
        if self._chunks is not None:
            self._objective.measurements["chunks"] = self._chunks

    def _make_chunks(self, problem: Problem, given: float | None) -> Chunks | None:
        """What evaluates on all the data, unless they fit in one chunk."""
        data = self.data
        if isinstance(data, Loader):
            return Chunks(problem, data, data.size, data.size // 2, chosen=True, large=True)
        batch_size, taped = self.size(), data.is_taped or problem.objective.alone is not None
        size = given or max((_TAPED_BATCHES if taped else _BATCHES) * batch_size, _BATCHES)
        if size >= data.rows:
            return None
        half = min(max(batch_size, 8), int(size) // 2)
        large = taped and data.entries > _LARGE
        return Chunks(problem, data, int(size), half, given is not None, large)

    @property
    def rows(self) -> int:
        return self.data.rows

    def size(self) -> int:
        """The rows in a full batch of this epoch."""
        size = self._size(self.epoch) if callable(self._size) else self._size
        return min(checks.count("batch_size", size, 1), self.rows)

    def _deal(self, size: int, position: int) -> Pieces:
        return self.data.deal(size, position, partial(self._randomness.shuffle, epoch=self.epoch))

    def sample_gradients(self, x: Array, count: int) -> Iterator[Array]:
        """Those of some batches, each valid until the next. The epoch goes on as if without."""
        size = self.size()
        epochs = (self._deal(size, 0) for _ in range(count))
        for batch, _ in islice(chain.from_iterable(epochs), count):
            yield self._objective.borrow_with(batch, x, None)[1]

    def steps_per_epoch(self) -> float:
        return self.rows / self.size()

    def subset_for(self, rows: float) -> int:
        """So many rows in whole batches, or 0 where such a subset cannot be had or saves little."""
        possible = self._chunks is not None and rows <= self.data.largest_subset
        size = self.size()
        return max(int(rows) // size, 1) * size if possible and 2 * rows <= self.rows else 0

    @contextmanager
    def on_subset(self, rows: int) -> Iterator[None]:
        """Have the objective take a fixed sample of so many rows, if any, for all the data."""
        if (chunks := self._chunks) is not None:
            chunks.subset = rows
        try:
            yield
        finally:
            if chunks is not None:
                chunks.subset = 0

    def passes(self) -> float:
        """The epochs so far, with the share of the present one that is done."""
        return self.epoch + (self.position and self.position / self.rows)

    def epochs_in(self, steps: float) -> float:
        """How far so many more steps will lead, from the beginning of the present epoch."""
        if steps == inf:
            return inf
        size = self.size()
        epochs, left = divmod(self.position // size + steps, ceil(self.rows / size))
        return epochs + left * size / self.rows

    def evaluate(self, x: Array, spare: Array | None) -> tuple[Scalar, Array]:
        """As `Objective.borrow`, on the next batch."""
        if self._dealing is None:
            size = self.size()
            self._dealing = size, self._deal(size, self.position)
        size, dealt = self._dealing
        batch, rows = next(dealt)
        found = self._objective.borrow_with(batch, x, spare)
        self.position, self.share = self.position + rows, min(rows / size, 1.0)
        if self.position >= self.data.rows:
            self.count_epochs(1)
        return found

    def count_epochs(self, epochs: int) -> None:
        self.epoch, self.position, self._dealing = self.epoch + epochs, 0, None

    def record_review(self, x: Array, f: float, g: Array, steps: int) -> None:
        self.reviewed_x, self.reviewed_f, self.reviewed_g, self.reviewed_at = x, f, g, steps


Source = WholeObjective | MiniBatches
