"""The size of each variable and the noise in f, measured as a run goes on.

x0 is only a first guess at the sizes. Everything here works on one problem or on the columns of a
batch, and on a function with one value or with a vector of them.
"""

from collections.abc import Callable
from math import inf, nan
from typing import Any, NamedTuple

from ..arrays import Array, Space
from ..arrays.floats import Each
from ..box import Box, limits_of, project, step_inside
from ..state import UNSET, Stateful, stored

Sweep = Callable[[Array, Array, Array | None], Array]
"""`sweep(x, moved, wanted)` stacks the values at x with x[i] set to moved[i], for each i.

Variables outside the mask `wanted` may be skipped, and then have any value.
"""

Room = tuple[Array, Array]
"""How far each variable may move down and up."""

# A value is taken to be off by up to this many units of its last digit.
ROUNDINGS = 8
# A noisy one is taken to be off by up to this many standard deviations.
DEVIATIONS = 4
# A variable keeps the size of its own value while that is up to this many measured lengths.
_SIZE_RANGE = 100.0
# Under noise that range shrinks, lest a forward step outgrow this share of a measured length.
_LONGEST_SHARE = 1e-2
# A central step is up to this many forward ones. The second difference is then thousands of times
# the noise, and the slope's error moves the minimum by a small fraction of what the noise hides.
_CENTRAL_STEPS = 64.0
# A step grows by at most this factor in a pass, and there are at most so many passes.
_MOST_CHANGE, _MOST_PASSES = 1e3, 12
# Near a least value of zero, f may be a difference of terms that are this share of its peak.
_CANCELLATION = 1e-4
# A step has leapt over a feature of a model if the values curve by this share of their peak.
_LEAP = 0.3
# A change of f is beyond doubt if it is this many times the noise.
_FELT = 10.0
# However small a noisy f is, its terms are taken to be this many times its noise.
_NOISE_TERMS = 1e3


class Axes(NamedTuple):
    """What moving each variable on its own shows."""

    offsets: Array
    changes: Array
    """The change of f over each offset."""
    slopes: Array
    curvatures: Array


class Secants(NamedTuple):
    offsets: Array
    changes: Array


def _within(op: Space, steps: Array, down: Array, up: Array) -> tuple[Array, Array]:
    """Offsets to both sides if there is room; otherwise one and two steps to the roomier side."""
    both = (down >= steps) & (up >= steps)
    aside = op.minimum(steps, op.maximum(down, up) / 2)
    aside = op.where(up >= down, aside, -aside)
    return op.where(both, steps, aside), op.where(both, -steps, 2 * aside)


class Scales(Stateful):
    """A variable's size is that of its value, kept between `least` and `most`."""

    least: Array = stored("least_sizes")
    most: Array = stored("most_sizes")
    share: Each = stored("step_share", 0.0)
    """The forward step that balances noise and curvature, as a share of the size."""
    peak: Each = stored("peak", 0.0)
    """The largest magnitude of f that has been seen here."""
    noise: Each = stored("noise", 0.0)
    noise_at: Each = stored("noise_at", -inf)
    """The scatter of the values, if it was found to exceed rounding, and f where it was."""

    def __init__(self, space: Space, box: Box | None) -> None:
        self.space, self.box = space, box

    # How a sweep lays out its values

    def largest(self, values: Array) -> Array:
        """For each variable, the largest magnitude among the function's values."""
        op = self.space
        return abs(values) if values.ndim == op.vector_ndim else op.xp.max(abs(values), axis=1)

    def per_value(self, factors: Array, values: Array) -> Array:
        """A number for each variable, shaped to broadcast against the function's values."""
        return factors if values.ndim == factors.ndim else factors[:, None, ...]

    def unmoved(self, f: Array) -> Array:
        """What a sweep would give that moved no variable."""
        return self.space.stack([f] * self.space.n)

    # Sizes and steps

    def guess(self, x: Array) -> Array:
        """Each variable's own size; for a zero, that of the others, or failing that one."""
        op, sizes = self.space, abs(x)
        (size,) = op.floats(op.max_abs(x))
        sizes = op.where(sizes > 0, sizes, op.each.where(size > 0, size, 1.0))
        if self.box is None:
            return sizes
        widths = self.box.upper - self.box.lower
        return op.where(widths > 0, op.minimum(sizes, widths), sizes)

    def begin(self, x: Array) -> None:
        """Go by the guess until something is measured."""
        self.least = self.space.minimum(self.guess(x), 1.0)
        self.most = self.least + inf

    def sizes(self, x: Array) -> Array:
        if self.least is None:
            self.begin(x)
        return project(self.space, abs(x), self.least, self.most)

    def forward_steps(self, x: Array, precision: float) -> Array:
        op, own = self.space, abs(x)
        if self.least is None:
            self.begin(x)
        share = op.each.maximum(self.share, precision**0.5)
        return op.maximum(project(op, own, self.least, self.most) * share, own * (8 * op.eps))

    def central_steps(self, x: Array, precision: float) -> Array:
        return self.forward_steps(x, precision) * self._spread(self.share, precision)

    def _spread(self, share: Each, precision: float) -> Each:
        """Central steps over forward ones. The noisier f is, the less room there is for that."""
        each = self.space.each
        spread = 1.5 * each.maximum(share, precision**0.5) ** -0.25
        return each.maximum(each.minimum(spread, _CENTRAL_STEPS), _CENTRAL_STEPS / 8)

    def learn(self, x: Array, curvature: Array, scale: Each) -> None:
        """Take in a lower bound on the Hessian's diagonal, for an f whose size is `scale`."""
        op, lengths = self.space, self.space.sqrt(scale / curvature)
        self.sizes(x)
        known = (lengths < inf) & (lengths > op.eps**0.5 * abs(x))
        least = op.maximum(self.least, op.minimum(lengths * 1e-3, op.max_abs(x) * 1e-2))
        self.least = op.where(known, op.minimum(least, lengths), self.least)
        self.most = op.where(known, lengths * _SIZE_RANGE**2, self.most)

    def widen(self, x: Array, sizes: Array, wanted: Each) -> None:
        """Adopt larger `sizes`, as those measured under the wrong noise are too small."""
        where, sizes = self.space.each.where, self.space.maximum(sizes, self.sizes(x))
        self.least = where(wanted, sizes, self.least)
        self.most = where(wanted, self.least + inf, self.most)

    def note_magnitude(self, magnitude: Each, wanted: Each) -> None:
        each = self.space.each
        self.peak = each.where(wanted, each.maximum(self.peak, magnitude), self.peak)

    def note_noise(self, noise: Each, f: Each, wanted: Each) -> None:
        where = self.space.each.where
        self.noise = where(wanted, noise, self.noise)
        self.noise_at = where(wanted, where(noise > 0, f, -inf), self.noise_at)

    def is_noise_stale(self, f: Each) -> Each:
        """Whether f has fallen so far since the noise was measured that it may have too.

        That is by a thousand times the noise, or for one in proportion to f, by half of f.
        """
        each = self.space.each
        half = each.maximum(abs(self.noise_at) / 2, _FELT * self.noise)
        return f < self.noise_at - each.minimum(half, 1e3 * self.noise)

    def measure(
        self,
        sweep: Sweep,
        x: Array,
        f: Array,
        magnitude: Each,
        precision: float,
        wanted: Each = True,
        steps: Array | None = None,
        thorough: bool = False,
        vector: bool = False,
    ) -> Axes:
        """Central differences, repeated with other steps until they suit, as in Minuit.

        `magnitude` is the size of the terms that make up `f`. Given `steps` are kept. A variable
        that has no effect is moved by up to a tenth of its size, or if `thorough` much further.
        """
        op, each, adaptive = self.space, self.space.each, steps is None
        # Second differences take longer steps, and so does a first guess, which may be too short.
        longer = each.where(self.noise > 1e-6 * magnitude, 1.5, 8.0 if precision < 1e-10 else 3.0)
        relative = each.divide(self.noise, magnitude + _NOISE_TERMS * self.noise + op.tiny)
        share = each.maximum(relative, precision) ** 0.5
        spread, sizes = self._spread(share, precision), self.sizes(x)
        if steps is None:
            first = each.where((self.share > 0) & (not thorough), 1.0, longer)
            steps = self.central_steps(x, precision) * first
        self.note_magnitude(magnitude, wanted)
        # A step stays unless it is too short or too long by these factors.
        too_short = each.minimum(spread / 4, 4.0 if thorough else 10.0)
        too_long: Any = 10.0 if thorough else 3e3
        shortened: Any = False
        near: Secants = UNSET
        room = redo = far = None
        if self.box is not None or wanted is not True:
            room = self._room(x)
            redo = self._movable(x, room) & wanted
        asked = redo
        for passes_left in reversed(range(_MOST_PASSES)):
            offsets = (steps, -steps) if room is None else _within(op, steps, *room)
            near = self.secants(sweep, x, f, offsets[0], redo, near)
            far = self.secants(sweep, x, f, offsets[1], redo, far)
            slopes = self.over(near.changes, near.offsets)
            halves = self.over(
                slopes - self.over(far.changes, far.offsets), near.offsets - far.offsets
            )
            second = self.largest(halves)
            redo = ~op.xp.isfinite(second)
            if strayed := op.any(redo):  # the edge of the domain acts as a bound
                room = self._up_to_edge(room or self._room(x), near, far)
            if adaptive:
                taken, changes = abs(near.offsets), self.largest(near.changes)
                if vector:  # as for a narrow peak at a date, whose value says nothing of its size
                    leapt = second * taken * taken > _LEAP * self.peak + _FELT * self.noise
                    sizes = op.where(leapt & (self.peak > 0), op.minimum(sizes, taken), sizes)
                forward, resolved = self._forward_step(
                    x, taken, changes, second, sizes, magnitude, precision, vector
                )
                ideal = forward * (spread * longer if thorough else spread)
                ideal = self._within_reason(x, ideal, taken, resolved, room, thorough)
                if passes_left <= 2:  # on an exponential, steps swing between no effect and soaring
                    ideal = op.where(shortened, op.minimum(ideal, taken), ideal)
                unsuitable = (ideal > taken * too_short) | (too_long * ideal < taken)
                unsuitable = unsuitable & ~redo
                redo = redo | unsuitable
            if asked is not None:
                redo = redo & asked & ((near.offsets != 0) | (second != second))
            if not (passes_left and (strayed or adaptive) and op.any(redo)):
                break
            if adaptive:
                changed = project(op, ideal, taken / _MOST_CHANGE**4, taken * _MOST_CHANGE)
                steps = op.where(unsuitable, changed, steps)
                shortened = (unsuitable & (changed < taken)) | shortened
                too_long = op.where(redo, 10.0, op.xp.zeros_like(x) + too_long)
        if adaptive:
            forward = op.minimum(forward, taken * (10 / spread))
            self.share = each.where(wanted, share, self.share)
            self._revise(forward / share, resolved & (forward > 0), ~resolved & (taken > 0))
        lever = near.offsets
        if room is not None:  # where f is not finite on either side, the slope is unknown, not zero
            lever = op.where((lever == 0) & self._movable(x, self._room(x)), nan, lever)
        return Axes(*near, slopes - halves * self.per_value(lever, slopes), 2 * halves)

    def _within_reason(
        self, x: Array, steps: Array, taken: Array, resolved: Array, room: Room | None, far: bool
    ) -> Array:
        """`steps`, cut to the `room` and long enough to change x.

        A variable whose effect was not `resolved` goes `far` only on request, or if no other's was.
        """
        op = self.space
        if op.any(~resolved):
            steps = op.where(steps < inf, steps, inf)
            alone = op.floats(op.max_abs(op.keep(taken, resolved)))[0] == 0
            longest = op.maximum(self.sizes(x), 1.0) / 10
            steps = op.where(resolved | far | alone, steps, op.minimum(steps, longest))
        steps = steps if room is None else op.minimum(steps, op.maximum(*room) / 2)
        return op.maximum(steps, abs(x) * (64 * op.eps))

    def _revise(self, lengths: Array, known: Array, idle: Array) -> None:
        """Adopt the `known` ones of `lengths`, over each of which f changes by about its size."""
        op, each = self.space, self.space.each
        if op.any(idle):  # f has ceased to depend on these, so a size from elsewhere says nothing
            self.least = op.where(idle, op.minimum(self.least, 1.0), self.least)
        self.least = op.where(known, lengths, self.least)
        leeway = each.maximum(each.divide(_LONGEST_SHARE, self.share), 1.0)
        self.most = op.where(known, lengths * each.minimum(leeway, _SIZE_RANGE), self.most)

    def _forward_step(
        self,
        x: Array,
        taken: Array,
        changes: Array,
        second: Array,
        sizes: Array,
        magnitude: Each,
        precision: float,
        vector: bool,
    ) -> tuple[Array, Array]:
        """The step over which the curvature equals the noise, and whether `taken` was resolved.

        On a straight line, one over which f changes in half of its digits will do. `second` is half
        of the second derivative.
        """
        op, each = self.space, self.space.each
        slopes, rise = changes / taken, second * taken * taken
        most = each.where(self.peak > 0, self.peak, inf)
        terms = (slopes + 2 * second * sizes) * sizes
        if not vector:
            terms = op.minimum(terms, most)
        scale = terms * _CANCELLATION + (magnitude + _NOISE_TERMS * self.noise)
        noise = op.maximum(scale * precision, self.noise)
        root = op.sqrt(noise)
        straight = root * op.sqrt(scale) / slopes
        if vector or op.any(1e3 * magnitude < terms):  # f is next to nothing beside its terms
            vanishing = vector | (1e3 * magnitude < terms)
            # A size from a steep start would keep itself alive here, and dwarf all of x.
            sizes = op.minimum(sizes, _SIZE_RANGE * each.maximum(op.floats(op.max_abs(x))[0], 1.0))
            straight = op.where(vanishing, op.maximum(straight, sizes * precision**0.5), straight)
        forward = op.minimum(op.where(second > 0, root / op.sqrt(2 * second), inf), straight)
        # Over a step that is far too long, the slope and so the noise seem huge too.
        if op.any(wild := rise > most + 1e4 * self.noise):
            forward = op.where(wild, op.minimum(forward, taken * 1e-6), forward)
        return forward, changes + rise > 4 * noise

    def reach(
        self,
        sweep: Sweep,
        x: Array,
        f: Each,
        offsets: Array,
        scale: Each,
        changes: tuple[Each, Each],
        wanted: Each = True,
    ) -> tuple[Array, Array]:
        """`offsets`, each resized until it changes f by between these two multiples of `scale`.

        Returns where each variable got to, and the values there. Such moves are too long for noise
        to mislead, which suits a first simplex, first directions and a first trust region.
        """
        op, each, limits = self.space, self.space.each, limits_of(self.box)
        moved = step_inside(op, x, offsets, *limits)
        redo = (moved != x) & wanted
        values = sweep(x, moved, redo)
        values = op.where(self.per_value(redo, values), values, f)
        grown = shrunk = redo & False
        first = moved, values
        longest = op.maximum(abs(offsets), 1.0)
        faint = each.maximum(changes[0] * scale, _FELT * self.noise)
        for turn in range(_MOST_PASSES):
            change = self.largest(values - f)
            lost = ~op.xp.isfinite(change) & (abs(f) < inf)
            resolved = (change > faint) | lost
            # Without a scale, the variable that changes f least stands in for one.
            (inverse,) = op.floats(op.max_abs(op.where(resolved & ~lost, 1 / change, 0.0)))
            most = changes[1] * each.where(scale > 0, scale, each.divide(1.0, inverse))
            most = each.maximum(most, _FELT * faint)
            alone = op.floats(op.max_abs(op.keep(longest, resolved)))[0] == 0
            shrink = redo & (lost | (change > most))
            grow = redo & ~resolved & ~shrunk & ((2 * abs(offsets) < longest) | alone)
            if not op.any(redo := shrink | grow):
                break
            longer = op.minimum(op.maximum(op.sqrt(faint / change) * 3, 10.0), _MOST_CHANGE)
            # A change that shows at all may grow exponentially, and a leap would overflow.
            longer = op.where(change > op.eps**0.5 * abs(f), op.minimum(longer, 30.0), longer)
            longer = op.where(longer == longer, longer, _MOST_CHANGE)
            longer = op.where(
                alone | (abs(offsets) * longer < longest), longer, longest / abs(offsets)
            )
            shorter = op.maximum(op.sqrt(most / change) / 2, op.eps**2)
            shorter = op.where(lost, op.where(grown | (turn % 2 == 1), -0.05, -1.0), shorter)
            offsets = op.asarray(offsets * op.where(shrink, shorter, op.where(grow, longer, 1.0)))
            finest = abs(x) * op.eps**0.8
            offsets = op.where(abs(offsets) < finest, finest, offsets)
            grown, shrunk = grown | grow, shrunk | shrink
            before, moved = moved, step_inside(op, x, offsets, *limits)
            redo = redo & (moved != before) & (moved != x)
            moved = op.where(redo, moved, before)
            if op.any(redo):
                values = op.where(self.per_value(redo, values), sweep(x, moved, redo), values)
        # On a plateau, far-flung points would lose what little the first ones show.
        in_vain = grown & ~shrunk & (self.largest(values - f) <= faint)
        values = op.where(self.per_value(in_vain, values), first[1], values)
        return op.where(in_vain, first[0], moved), values

    def secants(
        self,
        sweep: Sweep,
        x: Array,
        f: Array,
        offsets: Array,
        redo: Array | None,
        old: Secants | None = None,
    ) -> Secants:
        """The true offsets and the change of f over each: new where `redo` holds, else the old."""
        op = self.space
        moved = x + offsets if self.box is None else project(op, x + offsets, *self.box)
        offsets = moved - x
        if redo is None and self.box is None:
            return Secants(offsets, op.asarray(sweep(x, moved, None) - f))
        wanted = offsets != 0 if redo is None else redo & (offsets != 0)
        values = sweep(x, moved, wanted) if not op.on_host or op.any(wanted) else self.unmoved(f)
        changes = op.asarray(values - f)
        changes = op.where(self.per_value(wanted, changes), changes, 0.0)
        if old is None:
            return Secants(op.keep(offsets, wanted), changes)
        assert redo is not None
        changes = op.where(self.per_value(redo, changes), changes, old.changes)
        return Secants(op.where(redo, offsets, old.offsets), changes)

    def over(self, changes: Array, offsets: Array) -> Array:
        """Quotients, which are zero for a variable that did not move."""
        return changes / self.per_value(self.space.where(offsets == 0, inf, offsets), changes)

    def _room(self, x: Array) -> Room:
        if self.box is None:
            return (self.space.xp.full_like(x, inf),) * 2
        return x - self.box.lower, self.box.upper - x

    def _movable(self, x: Array, room: Room) -> Array:
        return self.space.maximum(*room) > 4 * self.space.eps * abs(x)

    def _up_to_edge(self, room: Room, *sides: Secants) -> Room:
        """The room down and up, ending well short of the offsets at which f was not finite."""
        op, (down, up) = self.space, room
        for offsets, changes in sides:
            beyond = ~op.xp.isfinite(self.largest(changes))
            down = op.where(beyond & (offsets < 0), -offsets / 100, down)
            up = op.where(beyond & (offsets > 0), offsets / 100, up)
        return down, up
