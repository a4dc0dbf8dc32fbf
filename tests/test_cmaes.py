"""What `cmaes` does beyond the contract: global search, budgets, populations, noise and NaN."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends import host
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import kstest

from minimize_ext import cmaes
from minimize_ext._parts.arrays import NumPySpace, space_of
from minimize_ext._parts.box import Box
from minimize_ext._parts.evolution.folding import Folding
from minimize_ext._parts.evolution.gaussian import Gaussian
from minimize_ext._parts.evolution.normals import normals
from minimize_ext._parts.evolution.progress import Progress
from minimize_ext.problems import rastrigin, rosenbrock


def landscape(n, seed, rotated=False):
    """Rastrigin's function, shifted, for a point or for rows; and its minimum."""
    rng = np.random.default_rng(seed)
    shift = rng.uniform(-3, 3, n)
    turn = np.linalg.qr(rng.normal(size=(n, n)))[0] if rotated else np.eye(n)
    return lambda x: rastrigin((x - shift) @ turn), shift


def search(fun, n, **options):
    return cmaes(fun, np.full(n, 4.0), bounds=[(-5, 5)], **{"vectorized": True} | options)


@pytest.mark.parametrize("seed", range(3))
def test_the_axes_give_a_separable_functions_global_minimum_without_a_budget(seed):
    fun, shift = landscape(10, seed)
    result = search(fun, 10, rng=seed)
    assert result.success
    assert_allclose(result.x, shift, atol=1e-5)
    assert result.nfev < 6000


def test_a_budget_is_spent_on_restarts_with_growing_populations():
    (fun, shift), sizes = landscape(5, 0, rotated=True), []
    result = search(lambda x: (sizes.append(len(x)), fun(x))[1], 5, maxfev=30_000)
    assert 29_000 < result.nfev == sum(sizes) <= 30_000
    assert {8, 24, 72, 216} <= set(sizes)
    assert_allclose(result.x, shift, atol=1e-5)
    assert result.success
    assert "need not be the global minimum" in result.message


def test_a_time_limit_is_spent_too():
    alone, given_time = (search(rosenbrock, 2, maxtime=seconds) for seconds in (None, 1.0))
    assert given_time.nfev > alone.nfev
    assert given_time.success


def phase_of(solver):
    run, progress = solver["run"], Progress()
    if solver["is_polishing"] or run["is_over"]:
        return "polish" if solver["is_polishing"] else "end"
    progress.restore(run["progress"], NumPySpace(solver["x"]))
    return "probe" if progress.is_probe_due else "evolve"


def test_a_search_resumes_exactly_in_every_phase(tmp_path):
    fun, _ = landscape(3, 1, rotated=True)
    whole, part, phases = search(fun, 3, maxfev=3000, rng=5), None, set()
    for maxiter in range(4, whole.nit, 9):
        part = search(fun, 3, maxfev=3000, maxiter=maxiter, rng=5, resume=part)
        phases.add(phase_of(vars(part)["_snapshot"]["solver"]))
    search(fun, 3, maxfev=3000, maxiter=maxiter, resume=part, checkpoint=tmp_path / "run.npz")
    resumed = search(fun, 3, maxfev=3000, resume=tmp_path / "run.npz")
    assert phases >= {"evolve", "probe", "polish"}
    assert_array_equal(resumed.x, whole.x)
    assert (resumed.nfev, resumed.nit, resumed.message) == (whole.nfev, whole.nit, whole.message)


def test_workers_and_rows_give_the_run_of_single_calls():
    fun, _ = landscape(3, 2)
    single = search(fun, 3, vectorized=False)
    with ThreadPoolExecutor(2) as pool:
        for other in (search(fun, 3), search(fun, 3, vectorized=False, workers=pool)):
            assert_array_equal(other.x, single.x)
            assert other.nfev == single.nfev


def test_the_seed_sets_the_samples():
    first, again, other = (search(rosenbrock, 4, maxiter=1, rng=seed).x for seed in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_sigma0_and_popsize_shape_the_first_generation():
    seen = []
    options = {"sigma0": [0.1, 30], "popsize": 2000, "maxiter": 1, "vectorized": True}
    cmaes(lambda x: (seen.append(x), rosenbrock(x))[1], [5, 5], **options)
    assert seen[-1].shape == (2000, 2)
    assert_allclose(seen[-1].std(axis=0), [0.1, 30], rtol=0.05)


def test_the_polish_saves_most_of_the_calls_on_a_smooth_valley():
    result = cmaes(rosenbrock, np.zeros(10), vectorized=True)
    assert result.success
    assert result.fun < 1e-10
    assert result.nfev < 2500  # the evolution alone takes 5,000


def test_a_diagonal_model_takes_many_variables_in_mixed_units():
    units = np.geomspace(1, 1e3, 150)

    def fun(x):
        return np.sqrt((((x - 1) * units) ** 2).sum(-1))

    result = cmaes(fun, np.zeros(150), sigma0=1, maxiter=1500, vectorized=True)
    assert vars(result)["_snapshot"]["solver"]["run"]["gaussian"]["factor"].shape == (150,)
    assert result.fun < 1e-3


def test_a_budget_too_small_for_differences_goes_to_generations():
    result = cmaes(lambda x: ((x - 1) ** 2).sum(-1), np.zeros(2000), maxfev=1500, vectorized=True)
    assert result.nit > 50


def test_a_full_model_beyond_memory_is_refused():
    with pytest.raises(MemoryError, match="diagonal"):
        cmaes(np.sum, np.zeros(10**6), diagonal=False)


def test_nan_at_the_start_and_at_random_places():
    def fun(x):
        holes = (np.sin(1e4 * x.sum(-1)) > 0.5) | (x[:, 0] > 2.9)
        return np.where(holes, np.nan, ((x - [1, 2]) ** 2).sum(-1))

    assert cmaes(fun, [3, 3], vectorized=True).fun < 1e-6


def test_under_noise_the_mean_is_returned_and_not_the_luckiest_point():
    rng, values = np.random.default_rng(0), []

    def fun(x):
        values.extend(found := ((x - 1) ** 2).sum(-1) + 0.1 * rng.normal(size=len(x)))
        return found

    result = cmaes(fun, np.full(6, 4.0), vectorized=True)
    assert result.success
    assert ((result.x - 1) ** 2).sum() < 0.03
    assert result.fun > min(values) + 0.1


def test_the_covariance_becomes_the_inverse_hessian():
    rng, space = np.random.default_rng(0), NumPySpace(np.ones(5))
    root = np.geomspace(1, 1e3, 5)[:, None] * np.linalg.qr(rng.normal(size=(5, 5)))[0]
    gaussian = Gaussian(space, diagonal=False)
    gaussian.begin(np.ones(5), np.ones(5), 8)
    for position in range(250):
        y = gaussian.shaped(z := normals(space, 0, position, 8))
        order = np.linalg.norm((gaussian.mean + gaussian.sigma * y) @ root.T, axis=1).argsort()
        gaussian.learn(z[order], y[order], 8)
    assert np.linalg.cond(gaussian.factor @ root.T) < 5


def test_the_samples_are_normal_and_the_same_on_every_device(backend):
    space = space_of(backend.array(np.zeros(50)))
    z, later = (host(normals(space, 3, position, 400)).ravel() for position in (7, 8))
    assert kstest(z, "norm").pvalue > 0.01
    assert abs(np.corrcoef([z[1:], z[:-1], later[1:]]) - np.eye(3)).max() < 0.03
    assert_allclose(z, normals(NumPySpace(np.zeros(50)), 3, 7, 400).ravel(), atol=1e-12)


def test_folding_is_smooth_and_covers_the_box():
    box = Box(np.array([0, 0, -np.inf, -np.inf, 2]), np.array([1, np.inf, 1, np.inf, 2]))
    with np.errstate(all="ignore"):
        folding = Folding(NumPySpace(box.lower), box, np.ones(5))
        x = folding.fold(np.linspace(-6, 6, 12001)[:, None] + np.zeros(5))
        assert_allclose(folding.fold(folding.unfold(x)), x, atol=1e-12)
    assert_allclose(x.min(axis=0), [0, 0, -6, -6, 2], atol=1e-5)
    assert_allclose(x.max(axis=0), [1, 6, 1, 6, 2], atol=1e-5)
    assert abs(np.diff(x, 2, axis=0)).max() < 2e-5


@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("limit", [{"maxfev": 20}, {"maxtime": 0}])
def test_a_limit_before_any_finite_value_is_a_failure(value, limit):
    assert not cmaes(lambda x: value, [1, 2], **limit).success


@pytest.mark.parametrize(("seed", "n"), [(1, 2), (6, 2), (9, 3)])
def test_a_regression_that_goes_astray_does_not_replace_a_lower_point(seed, n):
    rng = np.random.default_rng(seed)

    def rate(x):
        return 1 - 0.9 * np.exp(-((x - 1) ** 2).sum(-1))

    result = cmaes(lambda x: rng.binomial(20, rate(x)) / 20, np.zeros(n), vectorized=True)
    assert rate(result.x) < 0.1 + 0.07  # one deviation


def test_the_default_limit_binds_every_call_on_a_sampled_plateau(monkeypatch):
    def run():
        rng = np.random.default_rng(1)

        def fun(x):
            return rng.binomial(20, 1 - 0.9 * np.exp(-((x - 1) ** 2).sum(-1))) / 20

        return cmaes(fun, np.zeros(2), vectorized=True)

    limit = run().nfev - 5  # within the last verification
    monkeypatch.setattr("minimize_ext._solvers.cmaes._most_calls", lambda n, popsize: limit)
    result = run()
    assert result.nfev <= limit
    assert_allclose(result.x, 1, atol=0.3)


def test_a_budget_goes_to_looking_for_a_small_domain():
    def fun(x):
        return np.where((x < 1).any(-1), np.nan, ((x - 1.5) ** 2).sum(-1))

    given = {"bounds": [(-2, 2)], "vectorized": True}
    assert "NaN" in cmaes(fun, np.zeros(5), **given).message
    short = cmaes(fun, np.zeros(5), maxfev=90, **given)
    assert "not finite at any point" in short.message
    for resume in (None, short):
        assert_allclose(cmaes(fun, np.zeros(5), maxfev=3000, resume=resume, **given).x, 1.5)


@pytest.mark.parametrize(("n", "maxfev"), [(2, 500), (5, 1200)])
def test_a_budget_leaves_room_for_the_last_search_under_noise(n, maxfev):
    rng = np.random.default_rng(maxfev)

    def fun(x):
        return ((x - 1) ** 2).sum(-1) + 0.1 * rng.normal(size=len(x))

    short, whole = (cmaes(fun, np.full(n, 4.0), maxfev=k, vectorized=True) for k in (100, maxfev))
    assert not short.success
    assert "has a noise of about" in short.message
    assert whole.success
    assert "noise in `fun`, of about" in whole.message
    assert ((whole.x - 1) ** 2).sum() < 0.05


def test_random_nan_does_not_hide_the_noise():
    rng = np.random.default_rng(0)

    def fun(x):
        noisy = ((x - 1) ** 2).sum(-1) + 0.1 * rng.normal(size=len(x))
        return np.where(rng.random(len(x)) < 0.1, np.nan, noisy)

    result = cmaes(fun, np.zeros(3), vectorized=True)
    assert result.success
    assert "noise" in result.message
    assert ((result.x - 1) ** 2).sum() < 0.01


@pytest.mark.parametrize("seed", [2, 5, 7, 14])
def test_a_rare_low_outlier_is_not_taken_for_the_minimum(seed):
    rng = np.random.default_rng(seed)

    def fun(x):
        return (x - 1) ** 2 @ [1, 2, 3, 4] - 5 * (rng.random(len(x)) < 0.02)

    result = cmaes(fun, np.zeros(4), vectorized=True)
    assert result.success
    assert_allclose(result.x, 1, atol=1e-3)
    assert abs(result.fun) < 1e-5


def test_the_axes_are_searched_under_noise_too():
    (fun, shift), rng = landscape(5, 0), np.random.default_rng(0)
    result = search(lambda x: fun(x) + 0.1 * rng.normal(size=len(x)), 5, maxfev=5000)
    assert_allclose(result.x, shift, atol=0.05)


def test_popsize_must_be_whole():
    assert search(rosenbrock, 2, popsize=6.0).nfev == search(rosenbrock, 2, popsize=6).nfev
    with pytest.raises(ValueError, match="whole number"):
        search(rosenbrock, 2, popsize=5.5)


@pytest.mark.parametrize("seed", [6, 10])
def test_a_run_does_not_end_far_out_on_a_sampled_plateau(seed):
    rng = np.random.default_rng(seed)

    def fun(x):
        return rng.binomial(20, 1 - 0.9 * np.exp(-((x - 1) ** 2) @ [1, 2, 3] / 3)) / 20

    assert_allclose(cmaes(fun, np.zeros(3), vectorized=True).x, 1, atol=0.5)
