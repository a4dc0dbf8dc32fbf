"""Nelder-Mead and Powell, beyond the promises and hard cases that all methods share."""

import numpy as np
import pytest
import scipy.optimize
from backends import host
from cases import BOWL, QUADRATIC, each_method
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import OptimizeWarning, lsq_linear, rosen

from minimize_ext import cmaes, nelder_mead, powell
from minimize_ext._parts.direct.simplex import coefficients

both = each_method(lambda spec: spec.name in ("nelder_mead", "powell"))
Q = QUADRATIC.fun


def assert_solved(result, solution, atol=1e-3):
    assert result.success, result.message
    assert_allclose(result.x, solution, atol=atol)


def random_problem(seed):
    """A generator, the number of variables, a minimum and a start."""
    rng, n = np.random.default_rng(seed), 2 + seed % 4
    centre = rng.normal(size=n)
    return rng, n, centre, centre + 2 * rng.normal(size=n)


@both
@pytest.mark.parametrize("x0", [[-1.2, 1], [1.3, 0.7, 0.8, 1.9, 1.2]])
@pytest.mark.parametrize("lift", [0, 1])
def test_no_less_accurate_than_scipy(method, x0, lift):
    ours, theirs = (
        scipy.optimize.minimize(lambda x: lift + rosen(x), x0, method=m)
        for m in (method, method.lower())
    )
    assert_solved(ours, np.ones(len(x0)), atol=1e-4)
    assert ours.fun <= theirs.fun + 1e-9
    assert set(theirs) <= set(ours)


@both
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("near", [False, True], ids=["active", "just_inside"])
def test_ill_conditioned_problems_with_bounds(method, seed, near):
    rng, n, centre, x0 = random_problem(seed)
    matrix = np.logspace(0, 2, n)[:, None] * np.linalg.qr(rng.normal(size=(n, n)))[0]
    lower = centre - (10 ** rng.uniform(-4, -1, n) if near else rng.uniform(-0.5, 2, n))
    upper = lower + 3

    def fun(x):
        assert np.all((lower <= x) & (x <= upper))
        return seed % 2 + np.sum((matrix @ (x - centre)) ** 2)

    result = method(fun, np.clip(x0, lower, upper), bounds=np.c_[lower, upper])
    exact = lsq_linear(matrix, matrix @ centre, (lower, upper), method="bvls").x
    assert result.success, result.message
    assert result.fun == pytest.approx(fun(np.clip(exact, lower, upper)), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("seed", range(12))
def test_powell_follows_very_narrow_valleys(seed):
    rng, n, centre, x0 = random_problem(seed)
    matrix = np.logspace(0, 4, n)[:, None] * np.linalg.qr(rng.normal(size=(n, n)))[0]
    bounds = np.c_[centre - 1, centre + 2]
    x0 = np.clip(x0, *bounds.T)
    assert_solved(
        powell(lambda x: 1 + np.sum((matrix @ (x - centre)) ** 2), x0, bounds=bounds), centre
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["sum", "max", "wall", "noise"])
def test_nelder_mead_on_rough_functions(seed, kind):
    rng, n, centre, x0 = random_problem(seed)
    matrix, normal = rng.normal(size=(n + 3, n)), rng.normal(size=n)
    normal *= np.sign(normal @ (x0 - centre))

    def fun(x):
        r, height = matrix @ (x - centre), normal @ (x - centre)
        if kind == "wall":
            return r @ r + height if height >= 0 else np.inf
        if kind == "noise":
            return r @ r + 1e-6 * np.sin(1e9 * height)
        return getattr(np, kind)(abs(r))

    assert_solved(nelder_mead(fun, x0), centre, atol=1e-2)


@both
@pytest.mark.parametrize(
    ("fun", "x0", "solution"),
    [
        (lambda x: 5 * abs(x[0] - x[1]) + 0.1 * (x[0] + x[1] - 2) ** 2, [-3, 4], [1, 1]),
        (lambda x: np.max(abs(x - 1)), [3, 3, 3, -2], [1, 1, 1, 1]),
        (lambda x: Q(x) if x[0] + x[1] >= 1 else np.inf, [3, 3], [2.5, -1.5]),
        (lambda x: Q(x) + 1e-6 * np.sin(1e9 * x[0] + 3e9 * x[1]), [3, 3], [1, -2]),
        (lambda x: np.round(Q(x), 5), [3, 3], [1, -2]),
    ],
    ids=["ridge", "ties", "wall", "noise", "steps"],
)
def test_points_where_no_axis_leads_down_are_passed(method, fun, x0, solution):
    assert_solved(method(fun, x0), solution, atol=1e-2)


@both
def test_pure_noise_is_no_success(method):
    rng = np.random.default_rng(0)
    result = method(lambda x: rng.random(), [1.0, 2.0])
    assert not result.success
    assert "noisy" in result.message


@both
def test_a_warm_start_at_a_kink_succeeds(method):
    assert_solved(method(lambda x: 1 + np.sum(abs(x - 2)), [2, 2]), [2, 2])


@both
@pytest.mark.parametrize("unit", [1e-12, 1e-16, 1e14])
def test_a_start_at_zero_tells_nothing_of_the_units(method, unit):
    result = method(lambda x: Q(x / unit), [0, 0])
    assert_solved(result, np.multiply(QUADRATIC.solution, unit), atol=1e-3 * unit)


@both
def test_variables_far_from_zero(method):
    assert_solved(method(lambda x: rosen(x - 1e9), [1e9 - 1.2, 1e9 + 1]), [1e9 + 1] * 2, atol=1e-3)


@both
def test_a_saddle_that_the_axes_do_not_show(method):
    for sign in (1, -1):
        result = method(lambda x, sign=sign: sign * x[0] * x[1] + (x @ x) ** 2 / 8, [0, 0])
        assert result.fun == pytest.approx(-0.5)


@both
@pytest.mark.parametrize("options", [{}, {"tol": 1e-4}])
def test_a_simplex_that_would_collapse_or_be_too_small(method, options):
    assert_solved(method(Q, [1e-6, 1e-6], **options), [1, -2])
    result = method(lambda x: np.sum((x - 0.1) ** 2), [3, 3], bounds=[(0, 5)] * 2, **options)
    assert_solved(result, [0.1, 0.1])
    weights = np.arange(1, 13)
    result = method(lambda x: weights @ (x - 1) ** 2, np.zeros(12), **options)
    assert_solved(result, np.ones(12), atol=1e-2)


def test_mckinnons_simplex_does_not_trap_nelder_mead():
    def fun(x):
        return (360 if x[0] <= 0 else 6) * x[0] ** 2 + x[1] + x[1] ** 2

    simplex = [[0, 0], [1, 1], [(1 + 33**0.5) / 8, (1 - 33**0.5) / 8]]
    assert_solved(nelder_mead(fun, [0, 0], initial_simplex=simplex), [0, -0.5])


def test_a_simplex_does_not_crawl_along_bounds():
    bounds = [(0, i) for i in range(1, 6)]
    result = nelder_mead(lambda x: 2 - np.prod(x) / 120, [1, 2, 2, 2, 2], bounds=bounds)
    assert_solved(result, [1, 2, 3, 4, 5])
    assert result.nfev < 1000


@pytest.mark.parametrize("adaptive", [False, True])
def test_nelder_mead_takes_scipys_steps_from_the_same_simplex(adaptive):
    simplex = np.random.default_rng(0).normal(size=(5, 4))
    options = {"initial_simplex": simplex, "adaptive": adaptive, "maxiter": 60}
    ours, theirs = (
        scipy.optimize.minimize(rosen, np.zeros(4), method=m, options=options)
        for m in (nelder_mead, "Nelder-Mead")
    )
    assert (ours.nit, ours.nfev, ours.status) == (theirs.nit, theirs.nfev, theirs.status)
    for mine, expected in zip(ours.final_simplex, theirs.final_simplex, strict=True):
        assert_allclose(mine, expected, rtol=1e-9)


def test_coefficients_are_the_classic_ones_in_few_dimensions():
    assert coefficients(1) == coefficients(2) == coefficients(9, False) == (1, 2, 0.5, -0.5, 0.5)


@pytest.mark.parametrize(("xatol", "fatol"), [(1e-2, 1e-2), (1e-9, 1.0), (1.0, 1e-12)])
def test_the_final_simplex_meets_the_tolerances(xatol, fatol):
    result = nelder_mead(rosen, [-1.2, 1], xatol=xatol, fatol=fatol)
    vertices, values = result.final_simplex
    assert result.success
    assert_array_equal(vertices[0], result.x)
    assert_array_equal(values, sorted(map(rosen, vertices)))
    assert abs(vertices - result.x).max() <= xatol
    assert np.ptp(values) <= fatol


@both
def test_a_loose_tolerance_saves_calls(method):
    assert BOWL.solve(method, tol=1e-2).nfev < 0.9 * BOWL.solve(method, tol=1e-6).nfev


def test_the_final_simplex_keeps_its_shape_with_fixed_variables():
    result = nelder_mead(BOWL.fun, [2, 1, 1], bounds=[(2, 2), (None, None), (None, None)])
    assert [part.shape for part in result.final_simplex] == [(4, 3), (4,)]


def test_nelder_mead_leaves_a_start_that_is_not_finite():
    assert_solved(nelder_mead(lambda x: Q(x) if x[0] > 0.5 else np.nan, [0.4, 1]), [1, -2])


@pytest.mark.parametrize("method", [nelder_mead, cmaes], ids=repr)
@pytest.mark.parametrize("start", [1.0, 7.0])
def test_minus_infinity_at_a_vertex_or_in_a_generation_is_unbounded(method, start):
    result = method(lambda x: -np.inf if x[0] > 9 else x[1] ** 2 - x[0], [start, 1.0])
    assert "unbounded" in result.message
    assert np.isfinite(result.fun)


def test_powell_never_rises():
    def fun(x):
        return -np.exp(-((x[0] - 1) ** 2)) + 0.001 * abs(x[0] - 60)

    assert_solved(powell(fun, [1.2], bounds=[(-100, 100)]), [1.0005], atol=1e-5)
    values = [rosen(np.zeros(4))]
    powell(rosen, np.zeros(4), bounds=[(-1, 0.8)] * 4, callback=lambda x: values.append(rosen(x)))
    assert np.all(np.diff(values) <= 0)


def test_powell_stays_in_the_span_of_dependent_directions():
    with pytest.warns(OptimizeWarning, match="not full rank"):
        assert_solved(powell(Q, [3, 3], direc=[[0, 0], [0, 1]]), [3, -2])


def test_powell_ends_a_quadratic_in_one_iteration_along_conjugate_directions():
    matrix = np.random.default_rng(0).normal(size=(4, 4))
    result = powell(
        lambda x: np.sum((matrix @ (x - 1)) ** 2),
        np.zeros(4),
        direc=np.linalg.inv(matrix).T,
        maxiter=1,
    )
    assert_allclose(result.x, np.ones(4), atol=1e-8)


@pytest.mark.parametrize(
    ("method", "name", "rows", "field"),
    [(nelder_mead, "initial_simplex", 4, "final_simplex"), (powell, "direc", 3, "direc")],
    ids=["nelder_mead", "powell"],
)
def test_given_rows_live_with_x_and_are_checked(method, name, rows, field, backend):
    values = np.eye(rows, 3) + 0.5
    x0, given = backend.array(BOWL.x0), backend.array(values)
    for form in (given, values.tolist()):
        result = method(BOWL.fun, x0, bounds=[(-3, 3)] * 3, **{name: form})
        assert_allclose(host(result.x), BOWL.solution, atol=1e-3)
        matrix = result[field][0] if method is nelder_mead else result[field]
        assert (type(matrix), tuple(matrix.shape)) == (type(x0), (rows, 3))
    assert_array_equal(host(given), values)
    for bad in (values[1:], values * np.nan):
        with pytest.raises(ValueError, match=name):
            method(BOWL.fun, x0, **{name: backend.array(bad)})


@both
def test_rough_restarts_on_any_device(method, backend):
    xp, centre = backend.xp, backend.array([1.0, -2.0])
    result = method(
        lambda x: xp.max(abs(x - centre)), backend.array([3.0, 0.0]), tol=1e-3, maxfev=300
    )
    assert_allclose(host(result.x), [1, -2], atol=1e-2)


@both
def test_each_limit_has_its_status_and_lifts_the_other(method):
    def valley(x):  # too long for any of these limits
        return 1e10 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2

    assert [(r := method(valley, [-1.2, 1])).status, r.nfev] == [1, 2000]
    assert [(r := method(valley, [-1.2, 1], maxiter=1500)).status, r.nfev > 2000] == [2, True]


@pytest.mark.parametrize("seed", range(3))
def test_degrees_of_freedom_that_ran_off_to_infinity_are_brought_back(seed):
    sample = np.random.default_rng(seed).standard_t(6, 300) * 0.01
    bounds = [(0.5, None), (None, None), (1e-9, None)]
    result = powell(lambda p: -stats.t.logpdf(sample, *p).sum(), [5, 0, 1], bounds=bounds)
    assert result.success and result.x[0] < 20
