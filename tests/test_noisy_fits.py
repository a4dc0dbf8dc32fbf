"""`gauss_newton` on models that are noisy, or that jump about as an ODE solver's output does."""

import numpy as np
import pytest
from backends import host, like, namespace
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.noisy_fits import compare, models
from minimize_ext import bfgs, gauss_newton

T = np.linspace(0, 10, 40)
DATA = 3 * np.exp(-0.7 * T) + 1 + np.random.default_rng(0).normal(0, 0.05, T.size)
START = [2.5, 0.6, 1.2]


def smooth(p):
    return p[0] * namespace(p).exp(-p[1] * like(p, T)) + p[2] - like(p, DATA)


def jacobian(p):
    return np.column_stack([np.exp(-p[1] * T), -p[0] * T * np.exp(-p[1] * T), T**0])


def jumpy(p):
    """A sawtooth, whose slopes are as steep as the model's own."""
    phase = (p[0] + 3 * p[1] + 2 * p[2]) * 100
    return smooth(p) + 2e-3 * (phase % 1 - 0.5) * like(p, np.cos(T * T))


def errors(fit):
    return np.diag(host(fit.covariance)) ** 0.5


EXACT = gauss_newton(smooth, START, jac=jacobian)


def assert_like_the_smooth_fit(fit, exact=EXACT):
    assert fit.success, fit.message
    assert (abs(host(fit.x) - exact.x) <= 0.5 * errors(exact)).all()
    assert_allclose(errors(fit), errors(exact), rtol=0.05)


@pytest.mark.parametrize("name", ["predators", "predators, LSODA", "decay, random, 1e-6"])
def test_errors_are_those_of_the_model_without_noise(name):
    rng = np.random.default_rng(100)
    problem = next(problem for title, *problem in models(rng) if title == name)
    (success, calls, distance, factor), _ = compare(rng, *problem)
    assert success
    assert calls < 250
    assert distance < 0.5
    assert factor < 1.25


def test_jumps_in_every_library(backend):
    fit = gauss_newton(jumpy, backend.array(START), jac="2-point")
    assert_like_the_smooth_fit(fit)
    assert fit.nfev < 150


def test_jumps_with_the_smooth_models_jacobian():
    def stepped(p):
        return smooth(p) + 2e-3 * np.sign(np.sin(300 * p.sum())) * np.cos(T * T) ** 2

    fit = gauss_newton(stepped, START, jac=jacobian)
    assert_like_the_smooth_fit(fit)
    assert fit.nfev < 60


def test_a_ripple_that_lets_the_run_converge_does_not_reach_the_covariance():
    def rippled(p):
        return smooth(p) + 1e-3 * np.sin(3e3 * p[1]) * np.cos(T * T)

    assert_like_the_smooth_fit(gauss_newton(rippled, EXACT.x))


def test_noise_that_fades_as_the_fit_improves_is_forgotten():
    rng = np.random.default_rng(5)

    def precise(p):
        return smooth(p) - 0.98 * smooth(EXACT.x)

    def fading(p):
        return precise(p) + 2e-4 * np.sum((p - EXACT.x) ** 2) * rng.normal(size=T.size)

    fit = gauss_newton(fading, [2, 0.3, 0.5])
    assert fit.success, fit.message
    assert (abs(fit.x - EXACT.x) < 1e-3 * errors(fit)).all()


@pytest.mark.parametrize("limits", [(0.9, 0.9), (None, 0.9)])
def test_jumps_within_bounds(limits):
    bounds, seen = [(0, None), (0, None), limits], []
    fit = gauss_newton(lambda p: seen.append(p[2]) or jumpy(p), [2.5, 0.6, 0.9], bounds=bounds)
    assert_like_the_smooth_fit(fit, gauss_newton(smooth, [2.5, 0.6, 0.9], bounds=bounds))
    assert fit.at_bound.tolist() == [False, False, True]
    assert max(seen) <= 0.9


def test_a_run_among_jumps_resumes_exactly():
    whole = gauss_newton(jumpy, START)
    for limit in range(10, whole.nfev - 10, 7):
        resumed = gauss_newton(
            jumpy, START, resume=gauss_newton(jumpy, START, maxfev=limit), maxfev=999
        )
        assert_array_equal(resumed.x, whole.x)
        assert_array_equal(resumed.covariance, whole.covariance)


@pytest.mark.parametrize("seed", range(12))
def test_a_kink_is_no_noise(seed):
    """The least f of a broken stick, over a fine grid of its knots, is never lower."""
    rng = np.random.default_rng(seed)
    y = 1 + np.maximum(T - 4, 0) + 0.3 * rng.normal(size=T.size)
    fit = gauss_newton(lambda p: p[0] + p[1] * np.maximum(T - p[2], 0) - y, [1.2, 0.8, 4.2])
    knots = fit.x[2] + np.linspace(-1e-3, 1e-3, 21)
    least = min(np.polyfit(np.maximum(T - k, 0), y, 1, full=True)[1][0] for k in knots) / 2
    assert fit.success
    assert fit.fun <= least * (1 + 1e-7)


def test_at_bound(backend):
    x0 = backend.array(START)
    assert not host(gauss_newton(smooth, x0).at_bound).any()
    bounds = [(0, 2.6), (0, 5), (1.1, 5)]
    assert host(gauss_newton(smooth, x0, bounds=bounds).at_bound).tolist() == [True, False, True]
    assert type(gauss_newton(smooth, x0, bounds=bounds, maxfev=1).at_bound) is type(x0)


def test_a_limit_that_cuts_the_check_of_the_slopes_short_leaves_no_covariance():
    def rippled(p):
        return smooth(p) + 3e-3 * np.sin(1e4 * p[1] + 7 * T)

    whole = gauss_newton(rippled, START)
    cut = gauss_newton(rippled, START, maxfev=whole.nfev - 1)
    assert whole.covariance is not None
    assert cut.success
    assert cut.covariance is None


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("method", "level"), [(gauss_newton, 0.02), (bfgs, 0.002)])
def test_noise_in_proportion_to_the_residuals_is_measured_again(method, level, seed):
    rng = np.random.default_rng(seed)

    def residuals(p):
        return (smooth(p) - smooth(EXACT.x)) * (1 + level * rng.normal(size=T.size))

    fun = residuals if method is gauss_newton else lambda p: np.sum(residuals(p) ** 2) / 2
    fit = method(fun, [2, 0.3, 0.5])
    assert fit.success, fit.message
    assert_allclose(fit.x, EXACT.x, rtol=1e-3)
