"""The dear stages of the verification, for a point that the derivatives have left in doubt."""

from math import inf

from .._parts.arrays import Array
from .._parts.arrays.floats import Each
from .._parts.measure.scales import DEVIATIONS
from . import extremes
from .accuracy import CLEAR, FTOL, LARGE, SLACK, SURE
from .kinks import sample_gradients
from .monitor import Monitor
from .quadratic import COUPLED_UP_TO, Quadratic, fit_quadratic
from .site import Site
from .smoothness import Smoothness, examine, gradient_error, has_pole, is_isolated, noise_at
from .verdict import Verdict, Verdicts

# Noise that changes by less than this factor is as was thought.
_NOISIER = 5.0
# A step keeps a fitted quadratic's promise if its gain is off by no more than this share.
_AS_PROMISED = 0.05
# f jumps if the last digits of x change it by this share of its scale.
_ABRUPT = 1e-6
# Calls that any run can afford, however short it was.
_AFFORDABLE_CALLS = 200


def look_closely(found: Verdicts, monitor: Monitor) -> Each:
    """Find out what kind of place this is, and then ask the values of f.

    Decides every open problem, and says for which the values around x lie on a parabola.
    """
    site, each, shown = found.site, found.each, found.shown
    landscape, n = site.landscape, site.op.n
    sizes, idle = site.measured_sizes(found.open)
    extremes.leave_plateau(found, idle)
    if not found.any_open():
        return found.open
    shape = examine(site, sizes, found.open)
    # Values near zero do not show the size of the terms whose rounding they carry.
    extent = each.minimum(abs(shape.rise) / shape.radius / shape.radius, site.accuracy.span)
    landscape.scales.note_magnitude(extent, found.open & shape.smooth & site.vanishing)
    smooth, kinked = shape.smooth, _diagnose(found, sizes, shape)
    _ask_samples(found, sizes, shape, kinked)
    if landscape.exact and found.any_open():
        _check_gradient(found, sizes, shape)
    # Steps that seemed rough on a smooth f were cut short, and its differences are too coarse.
    early = found.open & smooth & monitor.is_early(site.accuracy.tolerance(SURE))
    found.decide(landscape.refine(early), Verdict.REMEASURED)
    found.decide(early, Verdict.UNFINISHED)
    found.decide(shown.passed & smooth, Verdict.CONVERGED)
    coarse = shown.coarse | monitor.stalled | (n > COUPLED_UP_TO)
    found.decide(landscape.refine(found.open & coarse), Verdict.REMEASURED)
    if found.any_open():
        _last_resort(found, sizes, shape, monitor.affordable)
    return smooth


def _last_resort(found: Verdicts, sizes: Array, shape: Smoothness, affordable: Each) -> None:
    """Decide all that is still open. So many more gradients as are `affordable` cost little."""
    site, each, shown, smooth = found.site, found.each, found.shown, shape.smooth
    landscape, n = site.landscape, site.op.n
    # With exact gradients, values along every axis may cost far more than the whole run has.
    if landscape.exact and not each.any(n < 4 * affordable + _AFFORDABLE_CALLS):
        sure = smooth & each.negate(shown.promised) & shown.bounded
    else:
        sure = _ask_values(found, sizes, smooth)
    found.decide(sure & each.negate(shown.promised), Verdict.CONVERGED)
    # A model's promise has been broken: by a kink close by, or by a valley that curves.
    _ask_samples(found, sizes, shape, smooth & each.negate(shown.winding))
    found.decide(sure & each.negate(shown.winding), Verdict.CONVERGED)
    found.decide(shown.nearly & smooth & landscape.exact, Verdict.CONVERGED)
    found.decide(found.open, Verdict.UNPROVEN if site.g is None else Verdict.STALLED)


def _diagnose(found: Verdicts, sizes: Array, shape: Smoothness) -> Each:
    """Decide the problems with a wall, a pole or new noise, and say which are on a kink."""
    site, each, shown = found.site, found.each, found.shown
    if site.g is None and each.any(walled := found.open & shape.walled):
        found.decide(is_isolated(site, sizes, walled), Verdict.ISOLATED)
        found.decide(walled, Verdict.UNPROVEN)
    found.decide(shape.walled & shown.passed, Verdict.CONVERGED)
    uneven = each.negate(shape.smooth)
    gentle = abs(shape.rise) <= each.maximum(_ABRUPT * site.scale(), SLACK * site.energy())
    if each.any(abrupt := found.open & (uneven | shown.irregular) & each.negate(gentle)):
        found.decide(has_pole(site, sizes, abrupt), Verdict.POLE)
        lost = abrupt & (abs(shape.rise) > abs(site.f)) & extremes.is_far_out(site)
        found.decide(lost, Verdict.UNBOUNDED)
    found.decide(shape.walled, Verdict.STALLED)
    revise_noise(found, sizes, uneven | shown.irregular)
    return uneven & gentle & (shape.rise >= -site.accuracy.noise)


def revise_noise(found: Verdicts, sizes: Array, wanted: Each) -> None:
    site, each, scales = found.site, found.each, found.site.landscape.scales
    if not each.any(wanted := wanted & found.open):
        return
    noise, assumed = noise_at(site, sizes, wanted), site.accuracy.noise / DEVIATIONS
    changed = (noise > _NOISIER * assumed) | (_NOISIER * noise < scales.noise)
    scales.note_noise(each.where(changed, noise, scales.noise), site.f, wanted)
    if each.any(changed := wanted & changed):
        scales.widen(site.x, site.measured_sizes(changed)[0], changed)
        site.landscape.refine(changed)
        found.decide(changed, Verdict.REMEASURED)


def _ask_samples(found: Verdicts, sizes: Array, shape: Smoothness, wanted: Each) -> None:
    if found.each.any(wanted := wanted & found.open):
        walk = sample_gradients(found.site, sizes, shape.radius, shape.rise, wanted)
        ended = walk.cancelled & found.each.negate(shape.smooth)
        found.follow(walk.step, walk.gain, ended, Verdict.CONVERGED)
        found.follow(walk.step, walk.gain, wanted)
        found.decide(walk.cancelled, Verdict.CONVERGED)


def _check_gradient(found: Verdicts, sizes: Array, shape: Smoothness) -> None:
    site, shown = found.site, found.shown
    hidden = gradient_error(site, sizes, shape.radius, found.open)
    found.decide(hidden > site.accuracy.tolerance(CLEAR), Verdict.BAD_GRADIENT)
    sound = hidden <= site.accuracy.tolerance(SLACK)
    shown.passed, shown.nearly = shown.passed & sound, shown.nearly & sound


def _ask_values(found: Verdicts, sizes: Array, smooth: Each) -> Each:
    """Fit a quadratic. Says where that shows a minimum, which it can only if f is `smooth`."""
    site, each, shown = found.site, found.each, found.shown
    model = fit_quadratic(site, found.open)
    site.narrow_span(model.curvature, model.slopes)
    accuracy, stride = site.accuracy, site.stride(model.step, model.curvature)
    loud = site.landscape.scales.noise > FTOL * accuracy.span
    found.decide(model.flat & loud, Verdict.NOISY)
    unchecked = smooth & each.negate(shown.irregular)
    unchecked = unchecked & site.may_be_noisier(model.curvature, _NOISIER)
    revise_noise(found, sizes, unchecked)
    promising = model.concave | each.negate(accuracy.is_negligible(model.gain, stride))
    promise = each.where(model.whole, model.gain, inf)  # along a bound, more may follow
    t, gain = site.search(model.step, model.slope, promise, found.open & promising)
    step = model.step * t
    gain = site.beyond_rounding(gain, model.gain, step, model.curvature)
    negligible = accuracy.is_negligible(gain, stride * t, SURE)
    found.lead.directions = [d * (2 * gain) ** 0.5 for d in model.directions]

    if site.g is None:
        smooth, shown.winding = smooth & each.negate(model.cramped), model.cramped
    slight = accuracy.is_negligible(model.gain, stride, SLACK)
    # Under noise the offsets are long, and a valley's curve makes for promises of its own.
    blurred = model.gain <= each.minimum(accuracy.noise / LARGE, _AS_PROMISED * accuracy.span)
    sure = smooth & (slight | blurred)
    far_off = each.negate(accuracy.is_negligible(model.gain, stride, CLEAR))
    shown.winding = shown.winding | (far_off & each.negate(sure))
    if site.g is None and site.op.n <= COUPLED_UP_TO:
        last = smooth & (t == 1) & _is_last_step(site, model, gain, stride)
        found.follow(step, gain, last | (negligible & sure), Verdict.CONVERGED)
    found.follow(step, gain, each.negate(negligible))
    if site.g is None and site.op.n > COUPLED_UP_TO:  # the fit has left out the valleys
        found.decide(sure, Verdict.UNPROVEN)
    return sure


def _is_last_step(site: Site, model: Quadratic, gain: Each, stride: Each) -> Each:
    """Whether Newton's step, which gained `gain`, has left nothing that matters."""
    each, accuracy = site.op.each, site.accuracy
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
