"""The one verification: whether a point where a run's steps have ended is a minimum.

Its stages go from the cheapest evidence to the dearest. Each decides the problems that it can, and
leaves the others open for the next. A smooth problem seldom gets past the gradients.
"""

from collections.abc import Callable
from math import inf

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.report import Model
from .._solvers.solver import NEWTON_SLACK
from . import extremes
from .accuracy import CLEAR, FTOL, LARGE, SLACK
from .close_look import look_closely, revise_noise
from .curvature_bound import DiagonalBound, SecantBound
from .monitor import Monitor
from .quadratic import COUPLED_UP_TO
from .site import Site
from .smoothness import gradient_error
from .valleys import Exploration, explore, is_near
from .verdict import Verdict, Verdicts

# With a Newton model, x is wanted to this share of its size, as far as f can tell.
_SETTLED = 1e-5
# Where f is down to its rounding, this share will do.
_ROUGHLY_SETTLED = 1e-4
# A random gradient differs from itself by over this share.
_UNREPEATABLE = 0.1
# A measurement of the noise may be off by half, so a fall is sure only at this many times it.
_CLEAR_FALL = 2.0


class Verification(Verdicts):
    def __init__(self, site: Site, wanted: Each, monitor: Monitor) -> None:
        super().__init__(site, wanted)
        self.monitor, no = monitor, wanted & False
        self._polished = no
        self.smooth = no
        """Whether a close look has found the values, that at x among them, on a parabola."""
        self._last_step: Array | None = None

    def run(self, model: Model | None, bound: Callable[[], SecantBound | DiagonalBound]) -> None:
        """`bound()` holds the run's last steps."""
        site, each, monitor, landscape = self.site, self.each, self.monitor, self.site.landscape
        if monitor.may_move:
            extremes.try_origin(self, monitor.shrunk)
            extremes.try_further_out(self)
        elif each.any(monitor.shrunk):
            extremes.wait_for_origin(self, monitor.shrunk & self.open)
        extremes.accept_exact_zero(self)
        local = self.open

        if monitor.may_move and each.any(stale := landscape.scales.is_noise_stale(site.f)):
            # All the tolerances rest on the noise. One that vanishes with f is not chased for ever.
            revise_noise(self, site.sizes(), stale & (abs(site.f) > FTOL * site.accuracy.span))
        rough = monitor.rough
        if site.g is not None and site.op.n <= COUPLED_UP_TO and site.op.any(site.g == 0):
            # A slope of zero may have underflowed, on a plateau.
            rough = rough | (site.largest(site.op.keep(site.x, site.g == 0)) > 0)
        if model is not None and self.any_open():
            self._ask_model(model, rough)
        if (landscape.exact or landscape.differences is not None) and self.any_open():
            self._ask_gradients(bound(), rough)
        if not monitor.may_move:
            self.decide(self.shown.passed, Verdict.CONVERGED)
            self.decide(self.open, Verdict.UNFINISHED)
        if self.any_open():
            self.smooth = look_closely(self, monitor)

        self._doubt_loud_noise()
        # A local model can be far out in a valley that curves, so steps that still gain count more.
        unmoved = self.lead.f == site.f
        gaining = monitor.is_gaining(site.accuracy.tolerance(SLACK))
        self.overrule(local & unmoved & gaining, Verdict.UNFINISHED)
        if self._last_step is not None:
            self._polish(self._last_step, self.gave(Verdict.CONVERGED) & unmoved & self._polished)
        self._weigh_run()

    def _polish(self, step: Array, wanted: Each) -> None:
        site, each, lead = self.site, self.each, self.lead
        if each.any(wanted):
            f = site.landscape.value(x := site.inside(site.x + step), wanted)
            lower = wanted & (f < site.f) & (f > -inf)
            lead.x, lead.f = each.where(lower, x, lead.x), each.where(lower, f, lead.f)

    def _weigh_run(self) -> None:
        """Revise the verdicts that depend on how the run has gone, and on what the user asked."""
        each, monitor = self.each, self.monitor
        if monitor.needs_gtol:
            self.overrule(monitor.stalled, Verdict.UNREACHABLE)
            self.overrule(True, Verdict.UNFINISHED)
        if each.any(self.gave(Verdict.UNPROVEN)):
            futile = monitor.futile_after(self.site.accuracy) >= monitor.restarts
            self.overrule(futile, Verdict.CONVERGED, Verdict.UNPROVEN)
        self.overrule(each.negate(monitor.stalled), Verdict.MISLED, Verdict.STALLED)
        circling = monitor.is_circling(self.gave(Verdict.REMEASURED))
        self.overrule(circling, Verdict.STALLED, Verdict.REMEASURED)

    def _ask_model(self, model: Model, rough: Each) -> None:
        """Go by Newton's step. Where that promises more, the method's own steps will get it."""
        site, each = self.site, self.each
        site.narrow_span(model.curvature, site.g)
        stride = site.stride(model.step, abs(model.curvature))
        exact = site.accuracy.is_negligible(model.gain, stride, NEWTON_SLACK)
        slack = each.where(stride <= _SETTLED, SLACK, 1 / SLACK)
        negligible = exact | (model.gain <= site.accuracy.tolerance(slack))
        walls = site.dot(model.step * model.curvature, model.step)
        resolved = (model.flattest < inf) & (2 * model.gain >= model.flattest * walls)
        self.decide(negligible & resolved & (each.negate(rough) | exact), Verdict.CONVERGED)
        self.shown.passed = negligible & resolved
        self.shown.coarse = negligible & each.negate(resolved) & (model.flattest < inf)
        self.decide(each.negate(negligible | self.monitor.stalled), Verdict.UNFINISHED)

    def _ask_gradients(self, bound: SecantBound | DiagonalBound, rough: Each) -> None:
        site, each, monitor, shown = self.site, self.each, self.monitor, self.shown
        # A few probes get the digits that steps which know no curvature would take long over.
        polish = monitor.may_move and not monitor.knows_curvature
        found = explore(site, bound, self.open, polish)
        passed, rough = found.passed, rough | found.rough
        if polish and found.step is not None:
            self._last_step = found.step
            self._polished = passed & (site.largest(found.step) > 0)
        if found.curvature is not None and site.landscape.differences is not None:
            # The error of differences goes by the noise.
            found.rough = found.rough | site.may_be_noisier(found.curvature, SLACK)
        unsure = rough | found.rough
        self.decide(passed & (site.vanishing | each.negate(unsure)), Verdict.CONVERGED)
        if site.landscape.exact and each.any(
            still := self.open & passed & (found.bound == 0) & (monitor.steps == 0)
        ):
            self._accept_start(still)
        if not self.any_open():
            return

        accuracy, regular = site.accuracy, each.negate(found.rough)
        shown.passed, shown.irregular = passed & regular, found.rough
        shown.nearly = (found.bound <= accuracy.tolerance(CLEAR)) & regular
        shown.bounded = found.bound <= LARGE * site.scale() + accuracy.noise
        shown.promised = (found.gain > accuracy.tolerance(SLACK)) & site.landscape.exact
        shown.winding = shown.promised & (found.bound > accuracy.tolerance(CLEAR))
        wanted = self.open & each.negate(shown.passed) & (found.gain > 0)
        if monitor.may_move and each.any(wanted):
            self._follow_valley(found, rough, wanted)
        if site.op.n > COUPLED_UP_TO and site.landscape.exact:  # more steps are cheaper than looks
            self.decide(each.negate(unsure | shown.passed), Verdict.UNFINISHED)

    def _accept_start(self, wanted: Each) -> None:
        """A start without any slope stands, unless the values show that to be wrong."""
        hidden = gradient_error(self.site, self.site.sizes(), 1.0, wanted)
        self.decide(wanted & (hidden == 0), Verdict.CONVERGED)

    def _follow_valley(self, found: Exploration, rough: Each, wanted: Each) -> None:
        site, each, accuracy = self.site, self.each, self.site.accuracy
        promise = each.where(found.concave, inf, found.gain)
        t, gain = site.search(found.step, site.dot(site.g, found.step), promise, wanted)
        gain = site.beyond_rounding(gain, promise, found.step * t, found.curvature)
        stride = site.stride(found.step, found.curvature)
        # Where f is rough, small gains can be had for ever.
        negligible = accuracy.is_negligible(gain, stride * t, each.where(rough, CLEAR, 1.0))
        walls = site.dot(found.step * found.curvature, found.step) * t * t
        negligible = negligible & (rough | is_near(site, gain, walls))
        self.follow(found.step * t, gain, wanted & each.negate(negligible))
        if each.any(self.gave(Verdict.LOWER)):
            self.lead.curvature = found.curvature
        spent = site.vanishing & (abs(site.f) <= site.landscape.precision * accuracy.span)
        settled = (stride <= _ROUGHLY_SETTLED) & (CLEAR * found.gain > abs(site.f))
        self.shown.nearly = self.shown.nearly | (spent & settled)

    def _doubt_loud_noise(self) -> None:
        """Gradients show nothing if noise hides all of the fall, or if they are random too."""
        site, each = self.site, self.each
        loud = site.landscape.scales.noise > LARGE * abs(site.f)
        if site.g is None or not each.any(loud := loud & self.gave(Verdict.CONVERGED)):
            return
        f = site.landscape.value(site.x, loud)  # that of the site was the luckiest of many
        fall = self.monitor.start_f - f
        self.overrule(loud & (fall < _CLEAR_FALL * site.accuracy.noise), Verdict.NOISY)
        if site.landscape.exact:
            change = site.largest(site.landscape.value_and_gradient(site.x, loud)[1] - site.g)
            self.overrule(loud & (change > _UNREPEATABLE * site.largest(site.g)), Verdict.NOISY)
