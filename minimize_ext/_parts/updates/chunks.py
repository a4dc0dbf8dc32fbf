"""The loss on all the data, put together from calls on a few rows each.

Call the loss on n rows f. If it is a sum over them plus a penalty, f adds up over chunks but for
a constant, which each call repeats. If it is a mean plus a penalty, n f does. So the forms differ
in the `power` of n, and cutting the same rows in two ways shows which one holds.
"""

import warnings
from math import isfinite
from weakref import proxy

from scipy.optimize import OptimizeWarning

from ..arrays import Array, Scalar
from ..arrays.space import HOST_NUMBERS
from ..problem import Evaluate, Outputs, Problem
from ..state import Stateful, stored
from ..stop import Stop
from .datasets import Dataset, Loader

Parts = tuple[Array, ...]
"""One output of `fun` on each span of a sample."""

_SUM, _MEAN = 0, 1
# So many samples must agree on the form, as one may fit it by chance.
_SAMPLES = 3
_ANY_SIZE = (
    "`fun` is given any number of rows. If it needs one size, give `data` as a list of batches."
)
_NEITHER = "The loss is neither a mean nor a sum over the rows of `data`, "
_IN_ONE_CALL = (
    _NEITHER + "so `fun` is given all of them at once. To bound the memory, give `chunk_size`: the "
    "loss is then taken chunk by chunk. `chunk_size=math.inf` ends this warning."
)
_IN_CHUNKS = (
    _NEITHER + "so its value on all of them is taken chunk by chunk, as suits batch normalisation. "
    "Give `chunk_size` to accept that, or `chunk_size=math.inf` for one call."
)
# A sample is evaluated in halves, cut at a quarter, and whole. With these signs, the first set of
# values cancels if the form is right, and the second leaves what each call repeats.
_MISFIT, _REPEATED = (1, 1, -1, -1, 0), (1, 1, 0, 0, -1)
# Two halves together give as much as apart for a sum, and half as much for a mean.
_GROWS = 0.85


class Chunks(Stateful):
    """Evaluates on `size` rows at most. Samples of twice `half` rows show the form."""

    power: int | None = stored("power")
    """None while both forms have fitted all that was seen."""
    is_exact: bool = stored("is_exact")
    """Whether a form fits. If none does, the nearest is used, unless the loss `needs_all` rows."""
    needs_all: bool = stored("needs_all")
    first_value: float = stored("first_value")
    """The size of the loss when the form was found, from which later ones inherit rounding."""

    def __init__(
        self, problem: Problem, data: Dataset, size: int, half: int, chosen: bool, large: bool
    ) -> None:
        """A loss of neither form stays in chunks if their size was `chosen` or data are `large`."""
        self.space, self.objective = problem.space, proxy(problem.objective)  # which holds this
        self.data, self.size, self.half, self.chosen, self.large = data, size, half, chosen, large
        self.subset = 0
        """The rows that stand in for all, if any. The value is then an estimate."""
        self.power, self.is_exact, self.needs_all, self.first_value = None, half > 0, False, 0.0

    def __call__(self, evaluate: Evaluate, valued: bool) -> Outputs | None:
        """What `evaluate` would give for all the rows, or None if it has to be given them.

        `valued` says whether its first output is the loss, and not the gradient.
        """
        data, subset, repeated = self.data, self.subset, None
        if self.is_exact and not subset:
            try:
                repeated = self._examine(evaluate, valued)
            except Stop:
                raise
            except Exception as error:  # `fun` need not take a part of a loader's batch
                if not isinstance(data, Loader):
                    error.add_note(_ANY_SIZE)
                    raise
                self.is_exact = False
        if self.needs_all:
            return evaluate(data.take(0, subset)) if subset else None
        return self._add_up(evaluate, repeated)

    def _add_up(self, evaluate: Evaluate, repeated: Outputs | None) -> Outputs:
        data, subset = self.data, self.subset
        power = _MEAN if self.power is None else self.power
        totals: Outputs = []
        lost, count, rows = [0.0, 0.0], 0, 0
        for batch, length in data.pieces(self.size, subset):
            outputs = evaluate(batch)
            if isinstance(outputs[0], float) and not isfinite(outputs[0]):
                return outputs
            totals, count, rows = totals or [0.0] * len(outputs), count + 1, rows + length
            weight = (length / self.size) ** power
            for i, output in enumerate(outputs):  # Kahan's sum: the error must not grow with count
                term = output * weight - lost[i]
                total = totals[i] + term
                totals[i], lost[i] = total, (total - totals[i]) - term
        if repeated:
            totals = [
                total - (count - 1) * part for total, part in zip(totals, repeated, strict=True)
            ]
        scale = self.size / rows if power == _MEAN else data.rows / rows if subset else 1.0
        return [total * scale for total in totals]

    def _examine(self, evaluate: Evaluate, valued: bool) -> Outputs | None:
        """Find or check the form, and give what each chunk repeats.

        Both are done at every point, as a penalty is often zero at the start.
        """
        half, known = self.half, self.power is not None
        if half < 2:  # which cannot be cut in two ways
            self.power, self.is_exact = self._nearest_power(evaluate), False
            return None
        powers = [_SUM, _MEAN] if self.power is None else [self.power]
        for k, start in enumerate(range(0, self.data.sampled, 2 * half)):
            spans = self._spans(min(start, self.data.sampled - 2 * half))
            samples = [[1.0 * part for part in evaluate(self.data.take(*span))] for span in spans]
            by_output = [*zip(*samples, strict=True)]
            if (fitting := self._fitting(powers, by_output, valued)) is None:
                return None
            if not (powers := fitting):
                self._give_up(evaluate, spans[0], samples[0])
                return None
            if len(powers) == 1 and (known or k + 1 >= _SAMPLES):
                break
        if len(powers) == 1:
            self.power = powers[0]
        return [self._combined(parts, _REPEATED, powers[-1], self.size) for parts in by_output]

    def _spans(self, start: int) -> list[tuple[int, int]]:
        middle, early, stop = start + self.half, start + self.half // 2, start + 2 * self.half
        return [(start, middle), (middle, stop), (start, early), (early, stop), (start, stop)]

    def _combined(self, parts: Parts, signs: tuple[int, ...], power: int, unit: int) -> Scalar:
        """A signed sum of the `parts`, each in the form in which it adds up."""
        terms = zip(parts, self._spans(0), signs, strict=True)
        return sum(
            part * (sign * ((b - a) / unit) ** power) for part, (a, b), sign in terms if sign
        )

    def _fitting(self, powers: list[int], by_output: list[Parts], valued: bool) -> list[int] | None:
        """Those of the `powers` that fit a sample. None if that is not finite."""
        for i, parts in enumerate(by_output):
            # The gradient is the rougher witness, so it only settles what the value cannot.
            is_value = valued and not i
            if is_value or len(powers) > 1:
                misfits = [self._combined(parts, _MISFIT, power, self.half) for power in powers]
                sizes = self._sizes(*misfits, *parts)
                if not isfinite(sum(sizes)):
                    return None
                size = max(sizes[len(powers) :])
                if is_value and self.power is None:
                    self.first_value = size
                allowed = self._rounding(size)
                powers = [p for p, off in zip(powers, sizes, strict=False) if off <= allowed]
        return powers

    def _give_up(self, evaluate: Evaluate, span: tuple[int, int], before: Outputs) -> None:
        """No form fits. That is no reason to spend memory on a loss that is random anyway."""
        again = evaluate(self.data.take(*span))
        is_random = False
        for old, new in zip(before, again, strict=True):
            change, size = self._sizes(new - old, old)
            is_random |= change > self._rounding(size) / 100
        needs_all = not (is_random or self.chosen or self.large)
        if not (is_random or self.chosen):
            warnings.warn(_IN_ONE_CALL if needs_all else _IN_CHUNKS, OptimizeWarning, stacklevel=2)
        if not needs_all and self.power is None:
            self.power = self._nearest_power(evaluate)
        self.is_exact, self.needs_all = False, needs_all

    def _nearest_power(self, evaluate: Evaluate) -> int:
        """By whether the loss grows with its rows."""
        half, apart, together = self.half, 0.0, 0.0
        for start in range(0, self.data.sampled - 2 * half + 1, 2 * half)[: 2 * _SAMPLES]:
            left, right, _, _, whole = self._spans(start)
            sizes = self._sizes(
                *(1.0 * evaluate(self.data.take(*s))[0] for s in (left, right, whole))
            )
            apart, together = apart + sizes[0] + sizes[1], together + sizes[2]
        return _SUM if together > _GROWS * apart else _MEAN

    def _rounding(self, size: float) -> float:
        precision = self.objective.precision
        return precision**0.5 * size + 100 * precision * self.first_value

    def _sizes(self, *outputs: Scalar) -> list[float]:
        largest = self.space.xp.max
        return self.space.floats(
            *(
                abs(v) if isinstance(v, (*HOST_NUMBERS, complex)) else largest(abs(v))
                for v in outputs
            )
        )
