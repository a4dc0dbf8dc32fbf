from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends import host, like, namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds

from minimize_ext import multistart
from minimize_ext.problems import rastrigin, saddle

both_ways = pytest.mark.parametrize("vectorized", [False, True])
BOX = [(-5, 5)] * 2
HIMMELBLAU_MINIMA = [[-3.779310, -3.283186], [-2.805118, 3.131312], [3, 2], [3.584428, -1.848126]]


def himmelblau_residuals(x):
    u, v = x[..., 0], x[..., 1]
    return namespace(x).stack([u * u + v - 11, u + v * v - 7], axis=-1)


def himmelblau(x):
    return namespace(x).sum(himmelblau_residuals(x) ** 2, axis=-1)


def shifted_rastrigin(x, shift):
    return rastrigin(x - shift), rastrigin.jac(x - shift)


def by_first_variable(rows):
    return rows[np.argsort(rows[:, 0])]


@both_ways
@pytest.mark.parametrize("seed", range(3))
def test_finds_the_global_minimum_of_rastrigin(vectorized, seed):
    shift, box = np.random.default_rng(seed).uniform(-3, 3, 2), [(-5.12, 5.12)] * 2
    result = multistart(
        shifted_rastrigin, box, rng=seed, args=shift, jac=True, vectorized=vectorized
    )
    assert result.success is True
    assert isinstance(result.fun, float)
    assert_allclose(result.x, shift, atol=1e-6)
    assert_array_equal(result.xl[0], result.x)
    assert_allclose(result.funl, rastrigin(result.xl - shift), atol=1e-12)
    assert (np.diff(result.funl) >= 0).all()
    assert len(np.unique(np.round(result.xl - shift), axis=0)) > 0.8 * len(result.xl) > 10


@both_ways
@pytest.mark.parametrize("method", ["lbfgsb", "Nelder-Mead", "gauss_newton"])
def test_reports_each_minimum_once_and_counts_every_call(vectorized, method):
    points = []

    def fun(x):
        points.extend(np.atleast_2d(x))
        return himmelblau_residuals(x) if method == "gauss_newton" else himmelblau(x)

    result = multistart(fun, BOX, 24, method, vectorized=vectorized)
    assert_allclose(by_first_variable(result.xl), HIMMELBLAU_MINIMA, atol=1e-4)
    assert result.hits.sum() == 24
    assert result.nfev == len(points)
    assert abs(np.array(points)).max() <= 5


@both_ways
def test_minima_stay_distinct_in_a_box_that_dwarfs_them(vectorized):
    result = multistart(saddle, [(-1e4, 1e4)] * 2, 16, jac=saddle.jac, vectorized=vectorized)
    assert_allclose(np.sort(result.xl[:, 1]), [-1, 1], atol=1e-4)


def test_a_flat_minimum_is_one_minimum():
    result = multistart(lambda x: np.sum(x**6, axis=1), BOX, 32, vectorized=True)
    assert_array_equal(result.hits, [32])


@both_ways
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_search_runs_where_the_bounds_are(backend, vectorized, dtype):
    bounds = backend.array([(-2, 2), (0.5, 3)], dtype)

    def fun(x):
        assert (type(x), x.dtype) == (type(bounds), bounds.dtype)
        return saddle(x - like(x, [0.5, 0]))

    def jac(x):
        return saddle.jac(x - like(x, [0.5, 0]))

    result = multistart(fun, bounds, 2, jac=jac, vectorized=vectorized)
    assert {type(result[name]) for name in ("x", "xl", "funl", "hits")} == {type(bounds)}
    assert_allclose(host(result.xl), [[0.5, 1]], atol=2e-3)


def test_the_sample_depends_on_rng_alone():
    def first_start(**settings):
        return multistart(himmelblau, Bounds([-5, -5], 5), 2, options={"maxiter": 0}, **settings).x

    assert_array_equal(first_start(), first_start())
    assert_array_equal(first_start(rng=3), first_start(rng=3))
    assert_array_equal(first_start(rng=3), first_start(rng=3, vectorized=True))
    assert (first_start(rng=3) != first_start(rng=np.random.default_rng(4))).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning", "ignore:os.fork:RuntimeWarning")
def test_workers_give_the_serial_result():
    def search(workers):
        return multistart(rastrigin, BOX, 8, jac=rastrigin.jac, workers=workers)

    serial = search(None)
    with ThreadPoolExecutor(2) as pool:
        results = [search(pool), search(map)]
    for result in [*results, search(2)]:
        assert_array_equal(result.xl, serial.xl)
        assert (result.fun, result.nfev) == (serial.fun, serial.nfev)


@both_ways
def test_a_guess_is_one_of_the_starts(vectorized):
    def needle(x):
        return -np.exp(-np.sum((x - 1) ** 2, axis=-1) * 1e4) + 1e-3 * np.sum(x * x, axis=-1)

    for count in (1, 4):
        result = multistart(needle, Bounds(-5, 5), count, x0=[1.003, 1], vectorized=vectorized)
        assert_allclose(result.x, [1, 1], atol=1e-4)
        assert result.hits.sum() == count


def test_constraints():
    disc = {"type": "ineq", "fun": lambda x: 1 - x @ x}
    result = multistart(lambda x: x[0] * x[1], BOX, 12, constraints=disc)
    assert result.fun == pytest.approx(-0.5)
    assert_allclose(
        by_first_variable(result.xl[:2]), np.array([[-1, 1], [1, -1]]) / 2**0.5, atol=1e-4
    )


@both_ways
def test_failures(vectorized):
    def half_defined(x):
        return np.where(x[..., 0] > 0, himmelblau(x), np.nan)

    result = multistart(half_defined, BOX, 16, vectorized=vectorized)
    assert result.success
    assert_allclose(by_first_variable(result.xl), HIMMELBLAU_MINIMA[2:], atol=1e-4)

    result = multistart(lambda x: np.nan * x[..., 0], BOX, 4, vectorized=vectorized)
    assert (result.success, result.xl.shape) == (False, (0, 2))
    assert "not finite" in result.message

    result = multistart(himmelblau, BOX, 8, options={"maxtime": 0}, vectorized=vectorized)
    assert not result.success
    assert "maxtime" in result.message


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bounds": None}, "finite `bounds`"),
        ({"bounds": [(0, 1), (0, None)]}, "finite `bounds`"),
        ({"bounds": [(1, 0), (0, 1)]}, "upper bound is less"),
        ({"n_starts": 0}, "n_starts"),
        ({"vectorized": True, "workers": 2}, "vectorized=False"),
        ({"vectorized": True, "fun": lambda x: np.sum(x)}, "one value for each"),
        ({"fun": himmelblau_residuals}, "one value for each|scalar"),
        ({"options": {"checkpoint": "file"}}, "checkpoint"),
    ],
)
def test_bad_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        multistart(**({"fun": himmelblau, "bounds": BOX} | changes))


def test_one_progress_bar_and_one_summary(capsys):
    result = multistart(himmelblau, BOX, 4, options={"progress": True, "disp": True})
    printed = capsys.readouterr()
    assert "4/4" in printed.err
    assert printed.out.strip() == result.message


@both_ways
@pytest.mark.parametrize("budget", [1, 30, 700])
def test_the_budget_limits_the_calls_of_the_whole_search(vectorized, budget):
    rows = []

    def fun(x):
        rows.append(x.size // 2)
        return himmelblau(x)

    result = multistart(fun, BOX, budget=budget, vectorized=vectorized)
    assert 0.7 * budget <= result.nfev <= budget
    assert vectorized or sum(rows) == result.nfev  # a batch may carry finished rows along
    assert result.fun == himmelblau(result.x)
    assert "`budget`" in result.message
    if budget == 700:
        assert result.success
        assert len(result.xl) > 1


def test_a_budget_gives_the_same_result_with_workers():
    alone = multistart(himmelblau, BOX, budget=900)
    with ThreadPoolExecutor(3) as pool:
        shared = multistart(himmelblau, BOX, budget=900, workers=pool)
    assert_array_equal(alone.xl, shared.xl)
    assert alone.nfev == shared.nfev


def test_an_ample_budget_changes_nothing():
    free, ample = (multistart(himmelblau, BOX, 8, budget=budget) for budget in (None, 10**6))
    assert_array_equal(free.xl, ample.xl)
    assert (free.nfev, free.message) == (ample.nfev, ample.message)


@pytest.mark.parametrize("limit", [{"budget": 10**4}, {"options": {"maxtime": 5}}])
def test_cmaes_spends_no_share_of_a_limit_on_restarts(limit):
    free, limited = (multistart(himmelblau, BOX, 3, "cmaes", **given) for given in ({}, limit))
    assert_array_equal(free.xl, limited.xl)
    assert (free.nfev, free.message) == (limited.nfev, limited.message)


def test_a_budget_does_not_lift_a_methods_own_limit(monkeypatch):
    monkeypatch.setattr("minimize_ext._solvers.direct_search.CALLS_PER_VARIABLE", 10)
    free, ample = (multistart(himmelblau, BOX, 2, "nelder_mead", budget=b) for b in (None, 5000))
    assert not free.success
    assert ample.nfev == free.nfev


def test_a_budget_needs_a_method_that_keeps_to_it():
    with pytest.raises(ValueError, match="`budget` needs"):
        multistart(himmelblau, BOX, method=lambda fun, x0, **_: None, budget=100)


def test_a_budget_leaves_each_search_its_own_limit():
    assert multistart(himmelblau, BOX, 2, options={"maxfev": 3}, budget=1000).nfev <= 32 + 2 * 3
