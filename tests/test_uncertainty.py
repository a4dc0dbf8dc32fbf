"""`uncertainty` gives the exact errors and intervals, or says why it cannot."""

import pickle
import warnings

import numpy as np
import pytest
from backends import BACKENDS, host, like, namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import OptimizeWarning, brentq, minimize, minimize_scalar, rosen
from scipy.special import expit
from scipy.stats import chi2, nbinom

from minimize_ext import bfgs, bounded, lbfgsb, newton, slsqp, uncertainty

derivatives = pytest.mark.parametrize("given", [(), ("jac",), ("jac", "hess")], ids=len)
needs_torch = pytest.mark.skipif("torch" not in BACKENDS, reason="needs PyTorch")
FREE = (None, None)


class Logistic:
    def __init__(self, features, y):
        self.features, self.y = features, y

    @classmethod
    def drawn(cls, n, rows=300, units=1.0):
        rng = np.random.default_rng(n)
        features = rng.normal(size=(rows, n)) + 0.7 * rng.normal(size=(rows, 1))
        features[:, 0] = 1
        return cls(features * units, rng.random(rows) < expit(features @ rng.normal(size=n) / n))

    def with_column(self, column):
        return Logistic(np.column_stack([self.features, column]), self.y)

    def fun(self, p):
        return np.sum(np.logaddexp(0, self.features @ p) - self.y * (self.features @ p))

    def jac(self, p):
        return (expit(self.features @ p) - self.y) @ self.features

    def hess(self, p):
        z = self.features @ p
        return self.features.T * (expit(z) * expit(-z)) @ self.features

    def given(self, names):
        return {name: getattr(self, name) for name in names}

    def fit(self, bounds=None):
        x0 = np.zeros(self.features.shape[1])
        return newton(self.fun, x0, jac=self.jac, hess=self.hess, bounds=bounds).x

    def covariance(self, p):
        z = self.features @ p
        r = np.linalg.qr(self.features * np.sqrt(expit(z) * expit(-z))[:, None], mode="r")
        return np.linalg.inv(r) @ np.linalg.inv(r).T

    def rise(self, x, k, value, bounds=None):
        """The profile, by SciPy."""
        bounds = [*(bounds or [FREE] * len(x))]
        bounds[k] = value, value
        found = minimize(self.fun, x, jac=self.jac, bounds=bounds, method="L-BFGS-B", tol=1e-13)
        return found.fun - self.fun(x)


MODEL = Logistic.drawn(4)
X = MODEL.fit()
STD = np.diag(MODEL.covariance(X)) ** 0.5
RISE = chi2.ppf(0.95, 1) / 2


def recorded(fun, points):
    return lambda x: points.append(x.copy()) or fun(x)


@derivatives
@pytest.mark.parametrize("n", [1, 2, 8, 30])
def test_errors_are_exact_in_any_units(given, n):
    model, points = Logistic.drawn(n, 600, np.logspace(-3, 3, n)), []
    x = model.fit()
    found = uncertainty(recorded(model.fun, points), x, **model.given(given))
    exact = model.covariance(x)
    std = np.diag(exact) ** 0.5
    assert found.valid, found.message
    assert_allclose(found.std, std, rtol=1e-3)
    assert_allclose(found.correlation, exact / np.outer(std, std), atol=1e-3)
    assert_allclose(found.covariance / np.outer(std, std), found.correlation, atol=2e-3)
    assert_array_equal(found.covariance, found.covariance.T)
    assert not found.at_bound.any()
    assert len(points) <= (0 if given else n * (n - 1) / 2) + 8 * n + 10


@derivatives
def test_nearly_dependent_columns(given):
    year = np.repeat(np.arange(1990.0, 2020), 10)
    y = np.random.default_rng(0).random(300) < expit(1 - ((year - 2003) / 10) ** 2)
    model = Logistic(np.vander(year, 3), y)
    x = model.fit()
    found = uncertainty(model.fun, x, **model.given(given))
    assert found.valid
    assert_allclose(found.std, np.diag(model.covariance(x)) ** 0.5, rtol=2e-3)


@pytest.mark.parametrize(("kind", "name"), [("Probit", "spector"), ("Poisson", "cpunish")])
def test_against_statsmodels(kind, name):
    sm = pytest.importorskip("statsmodels.api")
    data = getattr(sm.datasets, name).load_pandas()
    model = getattr(sm, kind)(data.endog.values, sm.add_constant(data.exog.values))
    fit = model.fit(disp=0, maxiter=500)
    found = uncertainty(lambda p: -model.loglike(p), fit.params)
    assert found.valid
    assert_allclose(found.std, fit.bse, rtol=1e-3)


@pytest.mark.parametrize(("scale", "origin"), [(1e-12, 0), (1e12, 0), (1, 1e9)])
def test_the_size_of_x_says_nothing_of_its_error(scale, origin):
    found = uncertainty(lambda p: MODEL.fun((p - origin) / scale + X), np.full(4, float(origin)))
    assert found.valid
    assert_allclose(found.std, STD * scale, rtol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "rtol"),
    [
        (lambda f, rng: f + 1e-7 * rng.normal(), 2e-3),
        (lambda f, rng: f + 1e-3 * rng.normal(), 3e-2),
        (lambda f, rng: round(f, 4), 1e-2),
        (lambda f, rng: (f + 1e8) - 1e8, 1e-3),
        (lambda f, rng: f + 1e10, 2e-3),
    ],
)
def test_noise_lengthens_the_steps(spoil, rtol):
    rng = np.random.default_rng(0)
    found = uncertainty(lambda p: spoil(MODEL.fun(p), rng), X)
    assert found.valid
    assert_allclose(found.std, STD, rtol=rtol)
    assert_allclose(found.interval(1), uncertainty(MODEL.fun, X).interval(1), atol=rtol * STD[1])


def test_chi_square_and_args():
    found = uncertainty(lambda p, factor: factor * MODEL.fun(p), X, (2,), chi_square=True)
    assert_allclose(found.std, STD, rtol=1e-3)
    assert MODEL.rise(X, 0, found.interval(0)[1]) == pytest.approx(RISE, rel=1e-3)


@derivatives
def test_a_point_that_is_no_minimum_is_named(given):
    off = X + STD * [0, 0, 1, 0]
    found = uncertainty(MODEL.fun, off, **MODEL.given(given))
    assert not found
    assert "not at a minimum: f still falls along x[2]," in found.message


def test_a_saddle_is_named():
    found = uncertainty(lambda p: p[0] ** 2 / 2 + (p[1] ** 2 - 1) ** 2, [0, 0])
    assert "curves downwards along x[1]." in found.message
    assert_allclose(found.std, [1, np.nan])


@derivatives
@pytest.mark.parametrize(
    ("column", "unknown"),
    [
        (1e3 * MODEL.features[:, 1], [1, 4]),
        (np.zeros(300), [4]),
        (MODEL.y & (np.arange(300) < 10), [4]),
    ],
    ids=["dependent", "unused", "separating"],
)
def test_what_the_data_do_not_determine_is_named(given, column, unknown):
    model = MODEL.with_column(column)
    x = bfgs(model.fun, np.zeros(5), jac=model.jac).x
    found = uncertainty(model.fun, x, **model.given(given))
    assert not found.valid
    assert f"do not determine {' and '.join(f'x[{k}]' for k in unknown)}:" in found.message
    assert np.flatnonzero(np.isinf(found.std)).tolist() == unknown
    assert_allclose(found.std[2:4], STD[2:], rtol=0.05)
    low, high = found.interval(4)
    assert high == np.inf
    if column.dtype == bool:
        assert model.rise(x, 4, low) == pytest.approx(RISE, rel=3e-3)
    else:
        assert low == -np.inf


@pytest.mark.parametrize("off", [0, 1e-7, -1e-5, 1e-4, -1e-4])
def test_a_curved_ridge_is_not_determined_wherever_the_run_ended(off):
    found = uncertainty(lambda p: 50 * (p[0] * p[1] - 2) ** 2 + p[2] ** 2 / 2, [1 + off, 2, 0])
    assert "do not determine x[0] and x[1]" in found.message
    assert_allclose(found.std, [np.inf, np.inf, 1], rtol=1e-3)


def test_noise_ripples_and_kinks_are_named():
    rng = np.random.default_rng(0)
    assert "too much noise" in uncertainty(lambda p: MODEL.fun(p) + rng.normal(), X).message

    def rippled(p):
        return MODEL.fun(p) + 1e-3 * np.cos(1e3 * p[1])

    assert "too much noise" in uncertainty(rippled, bfgs(rippled, X).x).message
    sample = rng.laplace(size=101)

    def laplace(p):
        return abs(sample - p[0]).sum() + p[1] ** 2

    found = uncertainty(laplace, [middle := np.median(sample), 0])
    assert "not smooth, to find its curvature along x[0]." in found.message
    exact = brentq(lambda m: laplace([m, 0]) - laplace([middle, 0]) - RISE, middle, 5)
    assert found.interval(0)[1] - middle == pytest.approx(exact - middle, rel=1e-2)


def test_wrong_derivatives_do_not_pass():
    found = uncertainty(MODEL.fun, X, hess=lambda p: 1.5 * MODEL.hess(p))
    assert not found.valid
    assert "Hessian disagrees" in found.message
    found = uncertainty(MODEL.fun, X, jac=lambda p: MODEL.jac(p) * [1, 2, 1, 1])
    assert not found.valid
    assert "gradient disagrees" in found.message
    assert_allclose(found.std, STD, rtol=1e-3)
    assert found.interval(1) == pytest.approx(uncertainty(MODEL.fun, X).interval(1), rel=1e-4)
    found = uncertainty(lambda p: MODEL.fun(p) + 5 * p[0], X, jac=MODEL.jac)
    assert "gradient disagrees" in found.message
    assert "not at a minimum" in found.message


@derivatives
@pytest.mark.parametrize("short", [0, 1e-6])
def test_a_variable_on_a_bound(given, short):
    limit, points = X[1] - STD[1], []
    bounds = [FREE, (None, limit), FREE, FREE]
    x = MODEL.fit(bounds) - [0, short, 0, 0]
    found = uncertainty(recorded(MODEL.fun, points), x, bounds=bounds, **MODEL.given(given))
    assert not found.valid
    assert "x[1], on a bound" in found.message
    assert found.at_bound.tolist() == [False, True, False, False]
    others = np.ix_([0, 2, 3], [0, 2, 3])
    assert_allclose(found.covariance[others], np.linalg.inv(MODEL.hess(x)[others]), atol=1e-5)
    assert np.isnan(found.std[1])
    low, high = found.interval(1)
    assert high == limit
    for k, end in [(1, low), *((2, end) for end in found.interval(2))]:
        assert MODEL.rise(x, k, end, bounds) == pytest.approx(RISE, rel=2e-3)
    assert max(point[1] for point in points) <= limit


def test_bounds_that_only_the_profile_meets_and_a_fixed_variable():
    bounds = [FREE, (X[1] - 0.01, X[1] + 0.01), (X[2] - 0.005, None), (X[3], X[3])]
    points = []
    found = uncertainty(recorded(MODEL.fun, points), X, bounds=bounds)
    assert found.valid
    assert found.std[3] == 0
    assert found.at_bound.tolist() == [False, False, False, True]
    assert found.interval(1) == bounds[1]
    assert found.interval(3) == bounds[3]
    for end in found.interval(0):
        assert MODEL.rise(X, 0, end, bounds) == pytest.approx(RISE, rel=2e-3)
    assert np.min(points, axis=0)[1:].tolist() == [low for low, _ in bounds[1:]]


def test_a_result_brings_its_bounds():
    result = lbfgsb(MODEL.fun, np.zeros(4), bounds=[FREE, (None, X[1] - 0.1), FREE, FREE])
    assert uncertainty(MODEL.fun, result).at_bound[1]
    assert "not at a minimum" in uncertainty(MODEL.fun, result.x).message
    assert uncertainty(MODEL.fun, minimize(MODEL.fun, X + 1, method="BFGS"))


@derivatives
@pytest.mark.parametrize("level", [0.6827, 0.95, 0.9999])
def test_intervals_end_where_the_profile_has_risen(given, level):
    points = []
    found = uncertainty(recorded(MODEL.fun, points), X, **MODEL.given(given))
    points.clear()
    low, high = found.interval(-1, level)
    assert low < X[3] < high
    assert len(points) <= (10 if given else 45)
    for end in (low, high):
        assert MODEL.rise(X, 3, end) == pytest.approx(chi2.ppf(level, 1) / 2, rel=1e-3)


def test_a_profile_follows_a_curved_valley():
    found = uncertainty(rosen, [1, 1])
    assert_allclose(found.interval(0), 1 + RISE**0.5 * np.array([-1, 1]), rtol=1e-3)
    values = np.array([4, 0.2, 1, 2])
    exact = [minimize_scalar(lambda u, v=v: rosen([u, v]), bounds=(0, 3)).fun for v in values]
    assert_allclose(found.profile(1, values), exact, atol=1e-3)


def test_a_lower_minimum_on_the_way_is_reported():
    def wells(p):
        return (p[0] ** 2 - 1) ** 2 + 0.3 * p[0] + (p[1] - p[0]) ** 2

    result = bfgs(wells, [1, 1])
    found = uncertainty(wells, result)
    assert found.valid
    with pytest.warns(OptimizeWarning, match="not the lowest minimum"):
        found.interval(0)
    assert not found.valid
    assert "lower" in found.message
    assert wells(found.lower_point) < result.fun
    assert bfgs(wells, found.lower_point).x[0] < 0


def test_an_interval_that_ends_with_the_domain_says_so():
    found = uncertainty(lambda p: (p[0] - 1) ** 2 / 2 if p[0] > 0 else np.nan, [1])
    with pytest.warns(OptimizeWarning, match="lower limit of x.0. is where `fun` stops"):
        assert found.interval(0) == pytest.approx((0, 2.95996), abs=1e-4)


@pytest.mark.parametrize("with_jac", [False, True])
@pytest.mark.parametrize("bounds", [None, [FREE, (0, None)]])
def test_a_profile_leaves_a_point_of_symmetry_that_has_become_a_saddle(bounds, with_jac):
    errors = np.random.default_rng(3).uniform(0.1, 0.5, 9)
    effects = np.random.default_rng(2).normal(1, errors)

    def fun(p):
        variances = errors**2 + p[1] ** 2
        return np.sum(np.log(variances) + (effects - p[0]) ** 2 / variances) / 2

    def jac(p):
        weights, misses = 1 / (errors**2 + p[1] ** 2), p[0] - effects
        return np.array([weights @ misses, p[1] * weights @ (1 - weights * misses**2)])

    x = [np.average(effects, weights=errors**-2), 0]
    found = uncertainty(fun, x, jac=jac if with_jac else None, bounds=bounds)
    for end in found.interval(0):
        exact = minimize_scalar(lambda tau, end=end: fun([end, tau]), bounds=(0, 1)).fun - fun(x)
        assert exact == pytest.approx(RISE, rel=2e-3)
        assert found.profile(0, end) == pytest.approx(exact, rel=2e-3)


@pytest.mark.parametrize("seed", [3, 5, 8, 18, 55])
def test_the_limit_of_an_estimate_that_has_run_off(seed):
    doses = np.linspace(0.1, 2, 10)
    rates = 10 * doses / (6 + doses) + np.random.default_rng(seed).normal(0, 0.3, 10)

    def fun(p):
        return np.sum((rates - p[0] * doses / (p[1] + doses)) ** 2) / 0.18

    def rise(half):
        shape = doses / (half + doses)
        return fun([shape @ rates / (shape @ shape), half]) - fit.fun

    fit = lbfgsb(fun, [10, 4], bounds=(0, None))
    found = uncertainty(fun, fit)
    assert fit.x[1] > 1e6
    assert found.interval(1) == pytest.approx(
        (brentq(lambda v: rise(v) - RISE, 1, 99), np.inf), 1e-3
    )
    assert_allclose(found.profile(1, [10, 100]), [rise(10), rise(100)], atol=1e-3)


def test_an_estimate_that_has_run_off_is_not_on_the_bound_behind_it():
    counts = np.random.default_rng(1).negative_binomial(15, 15 / 19, 80)

    def fun(p):
        return -nbinom.logpmf(counts, p[1], p[1] / (p[1] + p[0])).sum()

    x = [counts.mean(), 2e6]
    found = uncertainty(fun, x, bounds=(1e-6, None))
    assert not found.valid
    assert not found.at_bound.any()
    with warnings.catch_warnings(action="ignore"):  # beyond 1e12, `logpmf` is all rounding
        low, _ = found.interval(1)
    assert fun([x[0], low]) - fun(x) == pytest.approx(RISE, rel=2e-3)


def test_a_profile_that_levels_off_has_an_infinite_limit():
    counts = np.random.default_rng(3).negative_binomial(15, 15 / 19, 80)

    def fun(p):
        return -nbinom.logpmf(counts, p[1], p[1] / (p[1] + p[0])).sum()

    assert uncertainty(fun, lbfgsb(fun, [4, 5], bounds=(1e-6, None))).interval(1)[1] == np.inf
    low, high = uncertainty(lambda p: 6 * (p[0] * p[1] - 3) ** 2, [1, 3]).interval(0)
    assert low < 1e-6
    assert high == np.inf


@pytest.mark.parametrize("edge", np.linspace(1, 1.7, 4))
def test_an_edge_is_found_where_x_has_few_digits_to_spare(edge):
    date, calls = 2459000.5, []

    def fun(p):
        calls.append(1)
        assert len(calls) < 1000
        return ((p[0] - date) / 1e-4) ** 2 / 2 if p[0] < date + edge * 1e-4 else np.inf

    found = uncertainty(fun, [date])
    with pytest.warns(OptimizeWarning, match="stops being finite"):
        assert found.interval(0)[1] - date == pytest.approx(edge * 1e-4, rel=1e-3)
    with pytest.warns(OptimizeWarning, match="is NaN where"):
        assert np.isnan(found.profile(0, date + 1e-3))


@pytest.mark.parametrize("sigma", [1.08, 1.12, 1.16])
def test_a_point_off_the_minimum_has_the_errors_that_hold_there(sigma):
    found = uncertainty(lambda p: 50 * np.log(p[1]) + 25 * (1 + p[0] ** 2) / p[1] ** 2, [0, sigma])
    assert "not at a minimum" in found.message
    assert "determine" not in found.message
    assert_allclose(found.std**-2, [50 / sigma**2, 150 / sigma**4 - 50 / sigma**2], rtol=2e-3)


@pytest.mark.parametrize("rest", [lambda p: 0, lambda p: p[1] ** 2, lambda p: (p[0] * p[1]) ** 2])
def test_a_saddle_that_no_axis_shows(rest):
    found = uncertainty(lambda p: rest(p) - p[0] * p[1] + p[2] ** 2 / 2, [0, 0, 0])
    assert "curves downwards along x[0] and x[1]." in found.message
    assert "determine" not in found.message
    assert_allclose(found.std, [np.nan, np.nan, 1], rtol=1e-3)


def test_a_variable_that_is_zero_but_for_rounding():
    assert_allclose(uncertainty(lambda p: p @ p / 2 + 1, [1e-50, 0]).std, 1, rtol=1e-3)


@pytest.mark.parametrize("kept", [[0, 0, 0, 0], [1, 1, 0, 1]])
def test_a_gradient_that_leaves_variables_out(kept):
    found = uncertainty(MODEL.fun, X, jac=lambda p: MODEL.jac(p) * kept)
    assert "gradient disagrees" in found.message
    assert_allclose(found.std, STD, rtol=1e-3)


def test_a_minimum_at_the_edge_of_the_domain_is_named():
    found = uncertainty(lambda p: 50 * np.log(p[0]) if p[0] >= 2 else np.inf, [2])
    assert "Give that edge as a bound" in found.message
    assert "noise" not in found.message


@pytest.mark.parametrize("l1", [0.01, [0.01, 0, 0.01]])
def test_results_with_l1_and_of_one_variable_bring_their_bounds(l1):
    def fun(p):
        return np.sum((p - 0.5) ** 2) / 2

    limits = [(0, 5), (-1, 2), (-np.inf, -1)]
    found = uncertainty(fun, lbfgsb(fun, [1, 1, -2], bounds=limits, l1=l1))
    assert [*map(found.bounds, range(3))] == limits
    result = minimize_scalar(fun, bounds=(0, 5), method=bounded)
    assert uncertainty(fun, result).interval(0) == pytest.approx((0, 2.46), abs=1e-3)


def test_the_result_of_a_constrained_run_is_not_valid():
    def fun(p):
        return np.sum((p - [0.02, 0]) ** 2) / 2

    found = uncertainty(fun, slsqp(fun, [1, 1], constraints={"type": "eq", "fun": np.diff}))
    assert not found.valid
    assert "had constraints" in found.message
    with pytest.warns(OptimizeWarning, match="had constraints"):
        found.interval(0)


def test_names_that_differ_only_in_punctuation():
    found = uncertainty(lambda p: p["a b"] ** 2 + p["a.b"] ** 2, {"a b": 0.0, "a.b": 0.0})
    assert [*map(found.index, ["a b", "a.b", ("a.b",), *found.names])] == [0, 1, 1, 0, 1]
    with pytest.raises(KeyError, match="could be any of"):
        found.index("a, b")


def test_forms_and_names():
    def fun(p):
        return ((p["rate"] - 2) ** 2 + np.sum((p["w"] / [[1, 2]]) ** 2) + abs(p["z"] / 3) ** 2) / 2

    found = uncertainty(fun, {"rate": 2.0, "w": np.zeros((1, 2)), "z": 0j})
    assert found.std["rate"] == pytest.approx(1)
    assert_allclose(found.std["w"], [[1, 2]], rtol=1e-5)
    assert found.std["z"] == pytest.approx(3 + 3j)
    assert found.names[2] == "x['w'][0, 1]"
    assert {found.index(name) for name in (2, -3, "w[0, 1]", ("w", 0, 1), found.names[2])} == {2}
    assert found.index("z.imag") == 4
    assert found.interval("rate", 0.6827) == pytest.approx((1, 3), abs=1e-3)
    with pytest.raises(KeyError, match=r"x\['rate'\]"):
        found.interval("w")


def test_the_table():
    found = uncertainty(
        lambda p: ((p["mass"] - 125.1234) / 0.0456) ** 2 / 2 + p["width"],
        {"mass": 125.1234, "width": 0.0},
        bounds={"width": (0, None)},
    )
    assert str(found).splitlines()[:3] == [
        "            estimate     std",
        "x['mass']   125.1234  0.0456",
        "x['width']         0     nan  on a bound",
    ]
    assert "NOT VALID" in str(found)


def test_a_pickle_keeps_the_findings():
    found = uncertainty(lambda p: MODEL.fun(p), X)
    copy = pickle.loads(pickle.dumps(found))
    assert str(copy) == str(found)
    with pytest.raises(RuntimeError, match="Call `uncertainty` again"):
        copy.interval(0)


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-3), ("float32", 2e-2)])
def test_every_library(backend, dtype, rtol):
    x = backend.array(X, dtype)
    xp, features, y = namespace(x), like(x, MODEL.features), like(x, 1.0 * MODEL.y)

    def fun(p):
        assert type(p) is type(x)
        assert p.dtype == x.dtype
        return xp.sum(xp.log1p(xp.exp(features @ p)) - y * (features @ p))

    found = uncertainty(fun, x, bounds=(-5, 5))
    assert found.valid, found.message
    for array in (found.std, found.covariance, found.correlation):
        assert type(array) is type(x)
        assert array.dtype == x.dtype
    assert type(found.at_bound) is type(x)
    assert_allclose(host(found.std), STD, rtol=rtol)
    assert MODEL.rise(X, 1, found.interval(1)[0]) == pytest.approx(RISE, rel=rtol)


@needs_torch
def test_a_module_is_differentiated_and_left_as_it_was():
    import torch

    line, calls = torch.nn.Linear(3, 1).double(), []
    features, y = torch.from_numpy(MODEL.features[:, 1:]), torch.from_numpy(1.0 * MODEL.y)

    def fun(module):
        calls.append(1)
        loss = torch.nn.functional.binary_cross_entropy_with_logits
        return loss(module(features)[:, 0], y, reduction="sum")

    def held():
        return torch.cat([line.bias, line.weight[0]]).tolist()

    torch.nn.utils.vector_to_parameters(torch.from_numpy(np.roll(X, -1)), line.parameters())
    found = uncertainty(fun, line)
    assert found.valid
    assert_allclose(found.std["weight"][0], STD[1:], rtol=1e-9)
    assert held() == X.tolist()
    with torch.no_grad():
        line.bias += 1
    later = held()
    assert MODEL.rise(X, 0, found.interval("bias[0]")[1]) == pytest.approx(RISE, rel=1e-3)
    assert held() == later


@needs_torch
def test_differences_stand_in_for_a_missing_second_derivative():
    import torch

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.x = x.detach().numpy().copy()
            return x * x

        @staticmethod
        def backward(context, weights):
            return weights * torch.from_numpy(2 * context.x)

    found = uncertainty(lambda p: 2 * Square.apply(p - 1).sum(), torch.ones(2).double())
    assert found.valid
    assert_allclose(found.std, 0.5)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="must be finite"):
        uncertainty(lambda x: np.nan, [1.0])
    with pytest.raises(ValueError, match="outside the bounds"):
        uncertainty(rosen, [1, 1], bounds=(2, 3))
    with pytest.raises(ValueError, match="Hessian is not finite"):
        uncertainty(rosen, [1, 1], hess=lambda x: np.full((2, 2), np.nan))
    with pytest.raises(TypeError, match="`fun` must be a function"):
        uncertainty([1, 1], rosen)
    with pytest.raises(TypeError, match="chi_square"):
        uncertainty(rosen, [1, 1], chi_square="yes")
    found = uncertainty(rosen, [1, 1], bounds=(0, 5))
    for level in (0, 1, 95, np.nan, None):
        with pytest.raises(ValueError, match="`level`"):
            found.interval(0, level)
    with pytest.raises(IndexError, match="2 variables"):
        found.interval(2)
    with pytest.raises(TypeError, match="index or name"):
        found.interval(0.95)
    with pytest.raises(ValueError, match="within the bounds"):
        found.profile(0, [-1])
