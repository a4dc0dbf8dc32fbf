"""The one verification: whether a point where a run's steps have ended is a minimum.

Its stages go from the cheapest evidence to the dearest. Each decides the problems that it can, and
leaves the others open for the next. A smooth problem seldom gets past the gradients.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.measure.scales import DEVIATIONS
from .._parts.report import Model
from .._solvers.solver import NEWTON_SLACK
from . import extremes
from .accuracy import CLEAR, FTOL, SLACK, SURE
from .curvature_bound import DiagonalBound, SecantBound
from .kinks import sample_gradients
from .monitor import Monitor
from .quadratic import COUPLED_UP_TO, Quadratic, fit_quadratic
from .site import Site
from .smoothness import Smoothness, examine, gradient_error, has_pole, is_isolated, noise_at
from .valleys import Exploration, explore, is_near
from .verdict import Verdict, Verdicts

# With a Newton model, x is wanted to this share of its size, as far as f can tell.
_SETTLED = 1e-5
# Where f is down to its rounding, this share will do.
_ROUGHLY_SETTLED = 1e-4
# Noise that changes by less than this factor is as was thought.
_NOISIER = 5.0
# A step keeps a fitted quadratic's promise if its gain is off by no more than this share.
_AS_PROMISED = 0.05
# A gain or a noise above this share of the scale of f is large.
_LARGE = 1e-3
# A random gradient differs from itself by over this share.
_UNREPEATABLE = 0.1
# f jumps if the last digits of x change it by this share of its scale.
_ABRUPT = 1e-6
# Calls that any run can afford, however short it was.
_AFFORDABLE_CALLS = 200


@dataclass(slots=True)
class Evidence:
    """What the derivatives have shown, for the problems that they left open."""

    passed: Each
    """They show a minimum, if f is smooth."""
    nearly: Each
    """They leave too little to call the run a failure."""
    bounded: Each
    """What they leave is at least not large."""
    promised: Each
    """They are exact, and promise a gain that was not found."""
    winding: Each
    """A valley may hide a gain that no straight step finds, as it curves or runs along a bound."""
    irregular: Each
    """A probe found f unlike a quadratic."""
    coarse: Each
    """They are differences that cannot resolve the valley."""


class Verification(Verdicts):
    def __init__(self, site: Site, wanted: Each, monitor: Monitor) -> None:
        super().__init__(site, wanted)
        self.monitor, no = monitor, wanted & False
        self._polished = no
        self.smooth = no
        """Whether a close look has found the values, that at x among them, on a parabola."""
        self.shown = Evidence(no, no, no, no, no, no, no)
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

        rough = monitor.rough | landscape.scales.is_noise_stale(site.f)
        if site.g is not None and site.op.n <= COUPLED_UP_TO:
            # A slope of zero may be lost in rounding.
            rough = rough | (site.largest(site.op.keep(site.x, site.g == 0)) > 0)
        if model is not None and self.any_open():
            self._ask_model(model, rough)
        if (landscape.exact or landscape.differences is not None) and self.any_open():
            self._ask_gradients(bound(), rough)
        if not monitor.may_move:
            self.decide(self.shown.passed, Verdict.CONVERGED)
            self.decide(self.open, Verdict.UNFINISHED)
        if self.any_open():
            self._look_closely()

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
            found.rough = found.rough | self._may_be_noisier(found.curvature, SLACK)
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
        shown.bounded = found.bound <= _LARGE * site.scale() + accuracy.noise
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

    def _look_closely(self) -> None:
        """Find out what kind of place this is, and then ask the values of f."""
        site, each, monitor, shown = self.site, self.each, self.monitor, self.shown
        landscape, n = site.landscape, site.op.n
        sizes, idle = site.measured_sizes(self.open)
        extremes.leave_plateau(self, idle)
        if not self.any_open():
            return
        shape = examine(site, sizes, self.open)
        # Values near zero do not show the size of the terms whose rounding they carry.
        extent = each.minimum(abs(shape.rise) / shape.radius / shape.radius, site.accuracy.span)
        landscape.scales.note_magnitude(extent, self.open & shape.smooth & site.vanishing)
        self.smooth = shape.smooth
        smooth, kinked = shape.smooth, self._diagnose(sizes, shape)
        self._ask_samples(sizes, shape, kinked)
        if landscape.exact and self.any_open():
            self._check_gradient(sizes, shape)
        self.decide(shown.passed & smooth, Verdict.CONVERGED)
        coarse = shown.coarse | monitor.stalled | (n > COUPLED_UP_TO)
        self.decide(landscape.refine(self.open & coarse), Verdict.REMEASURED)
        if not self.any_open():
            return

        # With exact gradients, values along every axis may cost far more than the whole run has.
        if landscape.exact and not each.any(n < 4 * monitor.affordable + _AFFORDABLE_CALLS):
            sure = smooth & each.negate(shown.promised) & shown.bounded
        else:
            sure = self._ask_values(sizes, smooth)
        self.decide(sure & each.negate(shown.promised), Verdict.CONVERGED)
        # A model's promise has been broken: by a kink close by, or by a valley that curves.
        self._ask_samples(sizes, shape, smooth & each.negate(shown.winding))
        self.decide(sure & each.negate(shown.winding), Verdict.CONVERGED)
        self.decide(shown.nearly & smooth & landscape.exact, Verdict.CONVERGED)
        self.decide(self.open, Verdict.UNPROVEN if site.g is None else Verdict.STALLED)

    def _diagnose(self, sizes: Array, shape: Smoothness) -> Each:
        """Decide the problems with a wall, a pole or new noise, and say which are on a kink."""
        site, each, shown = self.site, self.each, self.shown
        if site.g is None and each.any(walled := self.open & shape.walled):
            self.decide(is_isolated(site, sizes, walled), Verdict.ISOLATED)
            self.decide(walled, Verdict.UNPROVEN)
        self.decide(shape.walled & shown.passed, Verdict.CONVERGED)
        uneven = each.negate(shape.smooth)
        gentle = abs(shape.rise) <= each.maximum(_ABRUPT * site.scale(), SLACK * site.energy())
        if each.any(abrupt := self.open & (uneven | shown.irregular) & each.negate(gentle)):
            self.decide(has_pole(site, sizes, abrupt), Verdict.POLE)
            lost = abrupt & (abs(shape.rise) > abs(site.f)) & extremes.is_far_out(site)
            self.decide(lost, Verdict.UNBOUNDED)
        self.decide(shape.walled, Verdict.STALLED)
        stale = site.landscape.scales.is_noise_stale(site.f)
        self._measure_noise(sizes, uneven | shown.irregular | stale)
        return uneven & gentle & (shape.rise >= -site.accuracy.noise)

    def _may_be_noisier(self, curvature: Array, factor: float) -> Each:
        """Whether terms cancel whose rounding may be `factor` times the noise that is assumed."""
        site, each = self.site, self.each
        rounding = site.landscape.precision * (abs(site.f) * site.extent(curvature)) ** 0.5
        unmeasured = (site.landscape.scales.noise == 0) & each.negate(site.vanishing)
        return unmeasured & (rounding > factor * site.accuracy.noise)

    def _measure_noise(self, sizes: Array, wanted: Each) -> None:
        site, each, scales = self.site, self.each, self.site.landscape.scales
        if not each.any(wanted := wanted & self.open):
            return
        noise, assumed = noise_at(site, sizes, wanted), site.accuracy.noise / DEVIATIONS
        changed = (noise > _NOISIER * assumed) | (_NOISIER * noise < scales.noise)
        scales.note_noise(each.where(changed, noise, scales.noise), site.f, wanted)
        if each.any(changed := wanted & changed):
            scales.widen(site.x, site.measured_sizes(changed)[0], changed)
            site.landscape.refine(changed)
            self.decide(changed, Verdict.REMEASURED)

    def _ask_samples(self, sizes: Array, shape: Smoothness, wanted: Each) -> None:
        if self.each.any(wanted := wanted & self.open):
            found = sample_gradients(self.site, sizes, shape.radius, shape.rise, wanted)
            ended = found.cancelled & self.each.negate(shape.smooth)
            self.follow(found.step, found.gain, ended, Verdict.CONVERGED)
            self.follow(found.step, found.gain, wanted)
            self.decide(found.cancelled, Verdict.CONVERGED)

    def _check_gradient(self, sizes: Array, shape: Smoothness) -> None:
        site, shown = self.site, self.shown
        hidden = gradient_error(site, sizes, shape.radius, self.open)
        self.decide(hidden > site.accuracy.tolerance(CLEAR), Verdict.BAD_GRADIENT)
        sound = hidden <= site.accuracy.tolerance(SLACK)
        shown.passed, shown.nearly = shown.passed & sound, shown.nearly & sound

    def _ask_values(self, sizes: Array, smooth: Each) -> Each:
        """Fit a quadratic. Says where that shows a minimum, which it can only if f is `smooth`."""
        site, each, shown = self.site, self.each, self.shown
        model = fit_quadratic(site, self.open)
        site.narrow_span(model.curvature, model.slopes)
        accuracy, stride = site.accuracy, site.stride(model.step, model.curvature)
        loud = site.landscape.scales.noise > FTOL * accuracy.span
        self.decide(model.flat & loud, Verdict.NOISY)
        unchecked = smooth & each.negate(shown.irregular)
        unchecked = unchecked & self._may_be_noisier(model.curvature, _NOISIER)
        self._measure_noise(sizes, unchecked)
        promising = model.concave | each.negate(accuracy.is_negligible(model.gain, stride))
        promise = each.where(model.whole, model.gain, inf)  # along a bound, more may follow
        t, gain = site.search(model.step, model.slope, promise, self.open & promising)
        step = model.step * t
        gain = site.beyond_rounding(gain, model.gain, step, model.curvature)
        negligible = accuracy.is_negligible(gain, stride * t, SURE)
        self.lead.directions = [d * (2 * gain) ** 0.5 for d in model.directions]

        if site.g is None:
            smooth, shown.winding = smooth & each.negate(model.cramped), model.cramped
        slight = accuracy.is_negligible(model.gain, stride, SLACK)
        # Under noise the offsets are long, and a valley's curve makes for promises of its own.
        blurred = model.gain <= each.minimum(accuracy.noise / _LARGE, _AS_PROMISED * accuracy.span)
        sure = smooth & (slight | blurred)
        far_off = each.negate(accuracy.is_negligible(model.gain, stride, CLEAR))
        shown.winding = shown.winding | (far_off & each.negate(sure))
        if site.g is None and site.op.n <= COUPLED_UP_TO:
            last = smooth & (t == 1) & self._is_last_step(model, gain, stride)
            self.follow(step, gain, last | (negligible & sure), Verdict.CONVERGED)
        self.follow(step, gain, each.negate(negligible))
        if site.g is None and site.op.n > COUPLED_UP_TO:  # the fit has left out the valleys
            self.decide(sure, Verdict.UNPROVEN)
        return sure

    def _is_last_step(self, model: Quadratic, gain: Each, stride: Each) -> Each:
        """Whether Newton's step, which gained `gain`, has left nothing that matters."""
        site, each, accuracy = self.site, self.each, self.site.accuracy
        error = abs(gain - model.gain)
        left = 10 * error * each.divide(error, gain)  # it goes as the square of the step's error
        allowed = accuracy.tolerance(SLACK) + each.where(site.vanishing, gain / SLACK, 0.0)
        last = model.whole & (error <= _AS_PROMISED * gain) & (left <= allowed)
        last = last & accuracy.is_negligible(gain, stride, 10 * CLEAR)
        if each.any(site.vanishing):
            for direction in model.directions:
                determined = site.is_determined(direction, model.curvature)
                last = last & (determined | each.negate(site.vanishing))
        return last

    def _doubt_loud_noise(self) -> None:
        """Gradients show nothing if noise hides all of the fall, or if they are random too."""
        site, each = self.site, self.each
        loud = site.landscape.scales.noise > _LARGE * abs(site.f)
        if site.g is None or not each.any(loud := loud & self.gave(Verdict.CONVERGED)):
            return
        self.overrule(loud & (site.accuracy.noise > self.monitor.start_f - site.f), Verdict.NOISY)
        if site.landscape.exact:
            change = site.largest(site.landscape.value_and_gradient(site.x, loud)[1] - site.g)
            self.overrule(loud & (change > _UNREPEATABLE * site.largest(site.g)), Verdict.NOISY)
