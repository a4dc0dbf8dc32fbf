"""Matrices M that the Hessian is at least as large as, so that g'M⁻¹g / 2 bounds what is left."""

from collections.abc import Sequence
from math import inf

from .._parts.arrays import Array, Operand, Space
from .._parts.arrays.floats import Each
from .._parts.definite_systems import solve_definite
from .._parts.state import UNSET
from .site import Site

# With up to this many variables, every direction that the gradient has a part in gets explored.
# With more, the unexplored ones are taken to be no flatter than the flattest that was.
_SPANNED_UP_TO = 8
_MOST_PROBES = 20
# Where one direction is flatter than this, others are likely to be far flatter still.
_ILL_CONDITIONED = 1e-3
_STEPS_TESTED = 8
# A diagonal bound is no proof. This margin halves its false successes, for 5% more calls.
_MARGIN = 0.1
# A stiff direction can make up the whole diagonal, and hide flat ones from fewer probes than this.
_PAST_STIFFEST = 8
# y² / s'y falls short of the Hessian's diagonal by about n, and seldom by this many times that.
_UNEVEN = 100.0
# A step counts as local if its s'y is within these multiples of |f|, of an |f| that vanishes, and
# of how much f varies over the size of x.
_LOCAL_TO_F, _LOCAL_TO_ZERO, _LOCAL_TO_X = 10.0, 1e5, 0.25
# A run whose fall is this many times that variation came from afar. It may have landed on the
# floor of a curved valley in a few long steps, whose turns would pass for curvature along it.
_FROM_AFAR = 3.0

Pair = tuple[Operand, Operand, Array, Array, float]
"""A step as x and g before it, x and g after it, and s'y."""


def _flatter_still(op: Space, flattest: Each) -> Each:
    return flattest * op.each.minimum(flattest / _ILL_CONDITIONED, 1.0)


class SecantBound:
    """M is the sum of y y' / s'y over secant pairs, and a small multiple of its diagonal.

    By Cauchy and Schwarz each term is at most the Hessian, and for conjugate steps their sum is
    too. M is small wherever no step has gone, so M⁻¹g points to where the doubt is.
    """

    keeps_probes, least_probes = True, 0

    def __init__(self, op: Space, damping: Each, affordable: Each) -> None:
        """`affordable` is a number of probes that would add little to the cost of the run."""
        self.op, self.damping = op, damping
        """Added to each s'y, so that noise in a short step's y cannot pass for curvature."""
        self.spanned = op.each.maximum(affordable, _SPANNED_UP_TO) >= op.n
        self.most_probes = min(op.n + 2, _MOST_PROBES) if self.spanned is False else op.n + 2
        self.matrix: Array = UNSET
        self.diagonal: Array = UNSET
        self.steps: list[tuple[Array, Each]] = []

    def begin(self, site: Site, pairs: Sequence[Pair]) -> None:
        """Start from those of a single run's steps that were close enough to the site.

        Curvature from where f was far higher may be long gone, and a valley may have turned.
        """
        op, damping = self.op, self.damping
        highest = abs(site.f) * (_LOCAL_TO_ZERO if site.vanishing else _LOCAL_TO_F)
        if not (pairs := [pair for pair in pairs if pair[4] <= highest]):
            return
        _, before, _, after, products = zip(*pairs, strict=True)
        rows = op.stack(list(after)) - op.stack(list(before))
        weights = [1 / (sy + damping) for sy in products]
        parts = op.to_host(op.matmul(rows * rows, site.x * site.x)).tolist()
        kept, unseen = sorted(range(len(pairs)), key=products.__getitem__), site.unseen_variables()
        while kept:
            extent = unseen * sum(parts[k] * weights[k] for k in kept)
            if not products[kept[-1]] > _LOCAL_TO_X * extent:
                break
            weights[kept.pop()] = 0.0
        if kept and not _FROM_AFAR * extent < site.accuracy.span:
            self.matrix = op.matmul(rows.T * op.asarray(weights), rows)
            self.diagonal = op.diagonal(self.matrix)
            recent = [] if self.spanned else sorted(kept)[-_STEPS_TESTED:]
            self.steps = [(pairs[k][2] - pairs[k][0], products[k]) for k in recent]

    def add(self, s: Array, y: Array, sy: Each, wanted: Each) -> None:
        op, each = self.op, self.op.each
        w = op.where(wanted & (y == y), y, 0.0) * (abs(sy) + self.damping + op.tiny) ** -0.5
        w = each.where(wanted, w, op.xp.zeros_like(w))
        outer, squares = w[:, None, ...] * w, w * w
        self.matrix = outer if self.matrix is None else self.matrix + outer
        self.diagonal = squares if self.diagonal is None else self.diagonal + squares
        self.steps.append((s, each.where(wanted, abs(sy), inf)))

    def solve(self, r: Array, free: Array | None, least: Array) -> Array:
        """M⁻¹r in the `free` variables. `least` stands in where the diagonal is zero."""
        op, matrix, diagonal = self.op, self.matrix, self.diagonal
        shifts = op.where(diagonal > op.tiny, diagonal * self._flattest(), least)
        if free is not None:
            matrix, shifts = op.keep(matrix, free[:, None, ...] & free), op.where(free, shifts, 1.0)
        return solve_definite(op, matrix, shifts, r)

    def _flattest(self) -> Each:
        """The least curvature that a direction may have, as a share of the diagonal's."""
        op, each = self.op, self.op.each
        rounding = 4 * op.n * op.eps
        if self.spanned is True:
            return rounding
        energies = op.floats(*(op.dot(s * self.diagonal, s) for s, _ in self.steps))
        flattest = 1.0
        for energy, (_, sy) in zip(energies, self.steps, strict=True):
            flattest = each.where(sy < flattest * energy, each.divide(sy, energy), flattest)
        return each.where(
            self.spanned, rounding, each.maximum(_flatter_still(op, flattest), rounding)
        )


class DiagonalBound:
    """For many variables: the diagonal from one probe, scaled to the flattest direction seen."""

    keeps_probes, least_probes, most_probes = False, _PAST_STIFFEST, _MOST_PROBES

    def __init__(self, op: Space, flattest: Each) -> None:
        self.op, self.flattest = op, flattest
        self.diagonal: Array = UNSET

    def add(self, s: Array, y: Array, sy: Each, wanted: Each) -> None:
        op, each = self.op, self.op.each
        first = self.diagonal is None
        if first or op.any(self.diagonal == 0):
            ratios = abs(y)
            ratios /= op.where(s == 0, inf, abs(s))
            if first and each.any(coupled := op.floats(op.max_abs(op.minimum(y * s, 0.0)))[0] > 0):
                # A variable that moved little shows the pull of the others, not its own curvature.
                most = y * each.divide(_UNEVEN * op.n, abs(sy)) * y
                ratios = each.where(coupled, op.minimum(ratios, most), ratios)
            self.diagonal = ratios if first else op.where(self.diagonal == 0, ratios, self.diagonal)
        if first:
            return
        (energy,) = op.floats(op.dot(s * self.diagonal, s))
        flatter = wanted & (sy > 0) & (sy < self.flattest * energy)
        self.flattest = each.where(flatter, each.divide(sy, energy), self.flattest)

    def solve(self, r: Array, free: Array | None, least: Array) -> Array:
        op, flattest = self.op, _flatter_still(self.op, self.flattest) * _MARGIN
        return r / op.where(self.diagonal > op.tiny, self.diagonal * flattest, least)
