"""Where a first-order method's gradients come from: the whole objective, or mini-batches."""

from collections.abc import Callable, Sequence
from math import nan, prod
from typing import Any

import array_api_compat
import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from .. import checks
from ..arrays import Array, Scalar
from ..problem import Objective, Problem
from ..state import Stateful, stored
from .chunks import Chunks
from .policy import Schedule
from .randomness import Randomness

Gatherer = Callable[[int, int], Array]

# The batches in a chunk. Autodiff keeps every intermediate result, so there memory is the limit;
# elsewhere it is the time that each call takes.
_BATCHES, _TAPED_BATCHES = 16, 1
# With autodiff, one call on more numbers than this may take gigabytes.
_LARGE = 2**20


class WholeObjective:
    samples = False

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
        data: Array | Sequence[Array],
        size: float | Schedule,
        chunk_size: float | None,
        randomness: Randomness,
    ) -> None:
        parts = data if isinstance(data, tuple | list) else [data]
        self.data: tuple[Array, ...] = tuple(map(_by_rows, parts))
        if not self.data or not all(getattr(part, "shape", None) for part in self.data):
            raise TypeError("`data` must be a tuple of arrays with a row for each sample.")
        lengths = [part.shape[0] for part in self.data]
        if len(set(lengths)) > 1 or not lengths[0]:
            raise ValueError(
                f"The arrays in `data` must have the same number of rows, at least 1: {lengths}."
            )
        self.rows: int = lengths[0]
        self._objective, self._size, self._randomness = problem.objective, size, randomness
        self._dealing: tuple[int, list[Gatherer]] | None = None
        self._objective.use_data(self.data, self._chunks(problem, chunk_size))

    def _chunks(self, problem: Problem, given: float | None) -> Chunks | None:
        """What evaluates on all the data, unless they fit in one chunk."""
        batch_size = self.size()
        taped = any(is_torch_array(part) or is_jax_array(part) for part in self.data)
        size = given or max((_TAPED_BATCHES if taped else _BATCHES) * batch_size, _BATCHES)
        if size >= self.rows:
            return None
        # Data are often sorted, and a chunk should be as fair a sample as a batch is.
        order = np.random.default_rng(0).permutation(self.rows)
        gatherers = [_gatherer(part, order) for part in self.data]
        chunks = problem.objective.measurements["chunks"] = Chunks(
            problem,
            lambda start, stop: tuple([gather(start, stop) for gather in gatherers]),
            self.rows,
            int(size),
            batch_size,
            chosen=given is not None,
            large=taped and sum(prod(part.shape) for part in self.data) > _LARGE,
        )
        return chunks

    def size(self) -> int:
        """The rows in a full batch of this epoch."""
        size = self._size(self.epoch) if callable(self._size) else self._size
        return min(checks.count("batch_size", size, 1), self.rows)

    def passes(self) -> float:
        """The epochs so far, with the share of the present one that is done."""
        return self.epoch + self.position / self.rows

    def evaluate(self, x: Array, spare: Array | None) -> tuple[Scalar, Array]:
        """As `Objective.borrow`, on the next batch."""
        if self._dealing is None:
            order = self._randomness.shuffle(self.rows, self.epoch)
            self._dealing = self.size(), [_gatherer(part, order) for part in self.data]
        size, gatherers = self._dealing
        start = self.position
        stop = min(start + size, self.rows)
        batch = tuple([gather(start, stop) for gather in gatherers])
        found = self._objective.borrow_with(batch, x, spare)
        self.position, self.share = stop, (stop - start) / size
        if stop == self.rows:
            self.count_epochs(1)
        return found

    def count_epochs(self, epochs: int) -> None:
        self.epoch, self.position, self._dealing = self.epoch + epochs, 0, None

    def record_review(self, x: Array, f: float, g: Array, steps: int) -> None:
        self.reviewed_x, self.reviewed_f, self.reviewed_g, self.reviewed_at = x, f, g, steps


Source = WholeObjective | MiniBatches


def _by_rows(part: Any) -> Any:
    """`part` in a form whose rows are quick to take. Among sparse formats, only CSR is one."""
    if isinstance(part, list):
        return checks.stacked(part)
    return part.tocsr() if hasattr(part, "tocsr") else part


def _gatherer(part: Array, order: np.ndarray) -> Gatherer:
    """A function that copies a stretch of `order` out of `part`, on the device that holds it."""
    if isinstance(part, np.ndarray):
        part = np.asarray(part) if isinstance(part, np.memmap) else part  # type: ignore[assignment, unused-ignore]
        # `take` is the quicker, but first copies the whole of an array with any other layout.
        if part.flags.c_contiguous:
            return lambda start, stop: part.take(order[start:stop], 0)
    elif array_api_compat.is_array_api_obj(part):
        xp = array_api_compat.array_namespace(part)
        moved = xp.asarray(order, device=array_api_compat.device(part))
        return lambda start, stop: xp.take(part, moved[start:stop], axis=0)
    rows: Array = getattr(part, "iloc", part)  # pandas; sparse matrices index as NumPy does
    return lambda start, stop: rows[order[start:stop]]
