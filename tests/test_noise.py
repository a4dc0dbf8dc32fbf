"""Noisy functions: what `cobyqa` makes of them, and what every method's verdict then means."""

import re

import numpy as np
import pytest
from backends import host, like
from cases import BOWL, ROSENBROCK, each_method
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import NonlinearConstraint

from minimize_ext import bfgs, cmaes, cobyla, cobyqa, lbfgsb, nelder_mead, powell
from minimize_ext._parts.arrays import space
from minimize_ext._parts.direct.regression import Regression

searching = each_method(lambda spec: not spec.gradient)


def noisy(fun, level, relative=False, seed=0):
    rng = np.random.default_rng(seed)
    return lambda x: fun(x) + level * rng.normal() * (fun(x) if relative else 1)


def scrambled(fun, level):
    """With noise that is the same at each visit to a point, so that runs repeat."""
    return lambda x: fun(x) + level * np.random.default_rng(host(x).view("u8")).normal()


def bowl(x):
    return (x[0] - 1) ** 2 + 3 * (x[1] + x[0] - 3) ** 2


def level_in(result):
    return float(re.search(r"noise.* of about ([-+.e\d]*\d)", result.message)[1])


@searching
def test_success_means_that_only_noise_is_left_and_gives_its_level(method):
    result = method(noisy(ROSENBROCK.fun, 0.003), ROSENBROCK.x0)
    assert result.success, result.message
    assert ROSENBROCK.fun(result.x) < 0.01
    assert 0.0015 <= level_in(result) <= 0.006


@searching
def test_nothing_but_noise_is_no_success(method):
    assert not method(noisy(lambda x: 5.0, 1.0), [1.0, 2.0]).success


def test_the_point_and_its_value_are_the_models_and_not_the_luckiest():
    fun, values = noisy(bowl, 0.5), []
    result = cobyqa(lambda x: (values.append(fun(x)), values[-1])[1], [4.0, 4.0], maxfev=120)
    assert not result.success
    assert bowl(result.x) < 0.05
    assert abs(result.fun) < 0.25 < -min(values)
    assert 0.3 <= level_in(result) <= 0.8


def test_noise_that_vanishes_with_f_does_not_limit_the_accuracy():
    result = cobyqa(noisy(ROSENBROCK.fun, 0.01, relative=True), ROSENBROCK.x0)
    assert result.success
    assert_allclose(result.x, 1, atol=1e-5)


@pytest.mark.parametrize(("f", "x"), [(1e-20, 1e9), (1e20, 1e-9)])
def test_units_do_not_matter(f, x):
    result = cobyqa(noisy(lambda z: f * bowl(z / x), f * 0.01), [4 * x, 4 * x])
    assert result.success
    assert bowl(result.x / x) < 0.003


def test_bounds_are_kept_and_fix_variables():
    seen, bounds = [], [(1.5, 5), (None, None), (2, 2)]
    result = cobyqa(noisy(lambda x: (seen.append(x), bowl(x))[1], 0.01), [4, 4, 2], bounds=bounds)
    assert result.success
    assert_allclose(result.x, [1.5, 1.5, 2], atol=0.03)
    assert all(1.5 <= x[0] <= 5 and x[2] == 2 for x in seen)


@pytest.mark.parametrize("method", [cobyqa, cobyla], ids=repr)
@pytest.mark.parametrize("least", [-np.inf, 2], ids=["inequality", "equality"])
def test_constraints_hold_exactly(method, least):
    circle = NonlinearConstraint(lambda x: x @ x, least, 2)
    result = method(noisy(np.sum, 0.01), [2.0, 0.5], constraints=circle)
    assert result.success, result.message
    assert result.maxcv < 1e-8
    assert result.x.sum() < -2 + 0.01


def test_nan_beside_the_minimum():
    result = cobyqa(noisy(lambda x: bowl(x) if x[0] > 0.8 else np.nan, 0.01), [4.0, 4.0])
    assert result.success
    assert bowl(result.x) < 0.01


def quadratic(x):
    return (x - 1) ** 2 @ [1, 2, 3]


def test_a_minimum_on_the_edge_of_the_domain():
    fun = noisy(quadratic, 0.01, seed=4)
    result = cobyqa(lambda x: fun(x) if x[0] <= 0.5 else np.nan, np.zeros(3))
    assert result.success
    assert quadratic(result.x) < 0.25 + 0.01


def test_a_variable_that_has_shown_nothing_is_moved_further():
    units = np.array([1, 1e4, 1])
    result = powell(noisy(lambda x: quadratic(x / units), 0.01, seed=3), np.zeros(3))
    assert quadratic(result.x / units) < 0.01


@pytest.mark.parametrize("seed", [5, 7, 14])
def test_a_sampled_rate_that_saturates_ends_no_higher_than_it_began(seed):
    rng = np.random.default_rng(seed)
    result = cobyqa(lambda x: rng.binomial(20, 1 - 0.9 * np.exp(-quadratic(x) / 3)) / 20, [0, 0, 0])
    assert quadratic(result.x) <= quadratic(np.zeros(3))


def test_the_last_search_keeps_to_a_dip_in_a_plateau():
    def is_solved(method, trials, seed):
        rng = np.random.default_rng([seed, 2, trials])
        least, curvatures = (0.01, [0.25, 0.5]) if trials == 30 else (0.1, [1, 1])

        def rate(x):
            return 1 - (1 - least) * np.exp(-((x - 1) ** 2) @ curvatures)

        result = method(lambda x: rng.binomial(trials, rate(x)) / trials, np.zeros(2))
        deviation = np.sqrt(max(least * (1 - least), 1 / trials) / trials)
        return result.success and rate(result.x) < least + deviation

    # Each of these ends higher if the region may grow out onto the plateau.
    runs = [(cobyqa, 30, 3), (cobyqa, 20, 1), (nelder_mead, 30, 3), (powell, 30, 5), (cmaes, 30, 2)]
    assert sum(is_solved(*run) for run in runs) >= 4


def test_an_exact_function_with_a_noisy_constraint():
    ball = NonlinearConstraint(noisy(lambda x: x @ x, 0.001, seed=4), -np.inf, 1)
    result = cobyqa(np.sum, np.zeros(3), constraints=ball, feasibility_tol=0.01)
    assert result.success
    assert "noise in the constraints" in result.message
    assert result.fun == pytest.approx(-np.sqrt(3), abs=0.003)


def test_a_noisy_equality_needs_a_tolerance():
    circle = NonlinearConstraint(noisy(lambda x: x @ x, 0.01), 1, 1)
    assert not cobyqa(np.sum, np.zeros(2), constraints=circle).success
    assert cobyqa(np.sum, np.zeros(2), constraints=circle, feasibility_tol=0.1).success


def test_a_regression_that_would_not_fit_in_memory_is_refused(monkeypatch):
    monkeypatch.setattr(space, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(space.Space, "_free_bytes", lambda self: 100_000)
    assert cobyqa(bowl, [4.0, 4.0]).success
    with pytest.raises(MemoryError, match="`cmaes`"):
        cobyqa(noisy(bowl, 0.1), [4.0, 4.0])


def test_an_unbounded_function_is_named():
    result = cobyqa(noisy(lambda x: x[0] + x[1] ** 2, 0.01), [1.0, 1.0])
    assert not result.success
    assert "unbounded" in result.message


def test_a_noisy_run_resumes_exactly_on_any_device(backend, tmp_path):
    fun = scrambled(lambda x: float(bowl(host(x))), 0.01)
    x0, path = backend.array([4.0, 4.0]), tmp_path / "run.npz"
    whole = cobyqa(fun, x0, maxiter=12)
    assert type(whole.x) is type(like(x0, 0.0))
    for maxfev in (4, 15, whole.nfev - 5):
        cobyqa(fun, x0, maxfev=maxfev, checkpoint=path)
        assert_array_equal(host(cobyqa(fun, x0, maxiter=12, resume=path).x), host(whole.x))


@pytest.mark.parametrize("method", [nelder_mead, powell, cobyla, cobyqa], ids=repr)
def test_a_step_function_ends_with_a_value_of_its_own(method):
    def stairs(x):
        return np.floor(10 * (x - 1) @ (x - 1))

    result = method(stairs, [4.0, 3.0])
    assert result.fun == stairs(result.x) == 0
    assert "told from the noise" not in result.message


@pytest.mark.parametrize("method", [nelder_mead, powell, cobyla], ids=repr)
def test_the_last_search_is_watched_and_resumed_like_any_steps(method):
    fun, calls, seen = scrambled(bowl, 0.01), [], []
    whole = method(
        lambda x: (calls.append(x), fun(x))[1],
        [4.0, 4.0],
        callback=lambda x: seen.append(len(calls)),
    )
    assert whole.success
    assert sum(count > whole.nfev - 100 for count in seen) > 30
    part = method(fun, [4.0, 4.0], maxfev=whole.nfev - 60)
    assert not part.success
    for _ in range(4):
        part = method(fun, [4.0, 4.0], maxfev=part.nfev + 20, resume=part)
    assert part.success
    assert_array_equal(part.x, whole.x)


def test_a_final_resolution_does_not_hide_the_noise():
    result = cobyla(noisy(bowl, 0.1), [4.0, 4.0], tol=1e-4)
    assert result.success
    assert bowl(result.x) < 0.03
    assert 0.05 <= level_in(result) <= 0.2


@pytest.mark.parametrize("method", [cobyla, cobyqa], ids=repr)
def test_noise_is_found_among_random_nan(method):
    fun, rng = noisy(bowl, 0.1), np.random.default_rng(5)
    result = method(lambda x: np.nan if rng.random() < 0.15 else fun(x), [4.0, 4.0])
    assert bowl(result.x) < 0.05
    assert 0.05 <= level_in(result) <= 0.2


def test_one_low_outlier_is_no_minimum():
    calls = iter(range(10_000))
    result = cobyla(lambda x: bowl(x) - 100 * (next(calls) == 4), [4.0, 4.0])
    assert result.fun > -50
    assert bowl(result.x) < 1


def test_nothing_but_noise_is_no_success_in_many_variables():
    assert not cmaes(noisy(lambda x: 5.0, 1.0), np.ones(33), popsize=4).success


def test_a_smooth_function_is_not_taken_for_a_noisy_one():
    result = BOWL.solve(cobyqa)
    assert "noise" not in result.message
    assert result.fun == BOWL.fun(result.x)


@pytest.mark.parametrize("method", [bfgs, lbfgsb], ids=repr)
@pytest.mark.parametrize(("n", "advice"), [(2, "`cobyqa`"), (30, "`cmaes`")])
def test_a_gradient_method_names_the_method_for_so_many_variables(method, n, advice):
    result = method(noisy(lambda x: 1e-3 * x @ x, 1.0), np.ones(n))
    assert not result.success
    assert advice in result.message


def test_the_regression_finds_the_noise_and_the_derivatives_beside_a_cubic_term():
    rng = np.random.default_rng(0)
    u, hessian = rng.normal(size=(200, 2)), np.array([[2.0, 1], [1, 4]])
    f = u @ [1, -2] + np.vecdot(u @ hessian, u) / 2 + u[:, 0] ** 3 + 0.05 * rng.normal(size=200)
    f[7], variances = np.nan, np.empty(0)
    for _ in range(5):
        fit = Regression(u, f[:, None], np.zeros(1), variances, (0.0, 1.0))
        variances = fit.variances
    assert fit.noise == pytest.approx(0.05, rel=0.2)
    assert_allclose(fit.derivatives(np.zeros(2))[0], [[1, -2]], atol=0.03)
    assert_allclose(fit.derivatives(np.zeros(2))[1], [hessian], atol=0.1)
