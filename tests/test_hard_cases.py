"""Inputs on which solvers commonly go wrong, put to every method that takes a scalar function."""

import numpy as np
import pytest
from cases import QUADRATIC, ROSENBROCK, each_method
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der, rosen_hess

from minimize_ext import bfgs

scalar = each_method(lambda spec: not spec.residuals)
differencing = each_method(lambda spec: spec.gradient and not spec.residuals)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from the objectives here


def is_slow(spec):
    """COBYLA's linear models, and first-order steps, are slow to finish a curved valley."""
    return spec.scipy_name in (None, "COBYLA") and spec.hessian == "none"


curved = each_method(lambda spec: not (spec.residuals or is_slow(spec)))


def solve(method, fun, x0, jac=None, hess=None, **arguments):
    jac = jac if method.spec.gradient else None
    hess = hess if method.spec.hessian != "none" else None
    return method(fun, x0, jac=jac, hess=hess, **arguments)


def assert_solved(result, solution, atol=1e-3):
    assert result.success, result.message
    assert_allclose(result.x, solution, atol=atol)


@curved
@pytest.mark.parametrize(("f", "x"), [(1e-12, 1), (1e12, 1), (1, 1e8), (1, 1e-8), (1e-50, 1e20)])
@pytest.mark.parametrize("derivatives", [True, False])
def test_any_units(method, f, x, derivatives):
    result = ROSENBROCK.rescaled(f, x).solve(method, derivatives=derivatives)
    result.x = result.x / x
    assert_solved(result, [1, 1])


@each_method(lambda spec: is_slow(spec) and not spec.residuals)
def test_the_slow_methods_arrive_in_extreme_units_too(method):
    result = ROSENBROCK.rescaled(1e-50, 1e20).solve(method)
    result.x = result.x / 1e20
    assert_solved(result, [1, 1])


@curved
@pytest.mark.parametrize("constant", [1e9, -1e9])
def test_a_large_constant_term(method, constant):
    result = solve(method, lambda x: constant + rosen(x), [-1.2, 1], rosen_der, rosen_hess)
    assert_solved(result, [1, 1], 1e-2)


@scalar
@pytest.mark.parametrize(
    "fun",
    [
        lambda x: 1e9 + QUADRATIC.fun(x),
        lambda x: QUADRATIC.fun(x) + 1e-6 * np.sin(1e9 * x[0] + 3e9 * x[1]),
        lambda x: round(QUADRATIC.fun(x), 6),
    ],
    ids=["constant", "noise", "printed"],
)
def test_values_that_drown_small_differences_are_minimised(method, fun):
    assert_solved(method(fun, [3.0, 3.0]), QUADRATIC.solution, 1e-2)


@scalar
def test_values_with_random_noise_are_minimised(method):
    rng = np.random.default_rng(0)
    for x0 in 3 * rng.normal(size=(5, 2)):
        result = method(lambda x: QUADRATIC.fun(x) + 1e-8 * rng.normal(), x0)
        assert_solved(result, QUADRATIC.solution, 1e-2)


@scalar
@pytest.mark.parametrize("convert", [np.float32, float])
def test_a_float32_objective(method, convert):
    result = method(lambda x: convert(QUADRATIC.fun(x.astype(np.float32))), [3.0, 3.0])
    assert_solved(result, QUADRATIC.solution, 1e-2)


@scalar
@pytest.mark.parametrize("start", [1e-6, 1e-14, 0.0])
def test_a_start_that_is_only_nearly_zero(method, start):
    assert_solved(method(QUADRATIC.fun, [start, start]), QUADRATIC.solution)


@scalar
def test_a_far_minimum(method):
    far = np.array([1e7, -1e7])
    given = lambda x: 2 * (x - far), lambda x: 2 * np.eye(2)
    assert_solved(solve(method, lambda x: (x - far) @ (x - far), [0, 0], *given), far, 10)


@scalar
@pytest.mark.parametrize("unit", [1, 1e-12])
def test_a_steep_start(method, unit):
    given = lambda x: unit * (np.exp(x) - 2), lambda x: unit * np.diag(np.exp(x))
    result = solve(method, lambda x: unit * (np.exp(x[0]) - 2 * x[0]), [60.0], *given)
    assert_solved(result, [np.log(2)])


@scalar
def test_no_curvature_at_the_start(method):
    result = solve(
        method,
        lambda x: x[0] ** 4 - 4 * x[0] + x[1] ** 2,
        [0.0, 0.0],
        lambda x: [4 * x[0] ** 3 - 4, 2 * x[1]],
        lambda x: np.diag([12 * x[0] ** 2, 2]),
    )
    assert_solved(result, [1, 0])


@differencing
def test_a_start_on_a_saddle(method):
    result = solve(
        method,
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        [0.0, 0.0],
        lambda x: [2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)],
        lambda x: np.diag([2, 12 * x[1] ** 2 - 4]),
    )
    if method.spec.hessian != "none":
        assert_allclose(abs(result.x), [0, 1], atol=1e-3)
    else:
        assert result.fun < 1e-6 or "stationary" in result.message


@scalar
@pytest.mark.parametrize("outside", [np.nan, np.inf])
def test_a_logarithms_domain(method, outside):
    def fun(x):
        return np.sum(10 * x - np.log(x)) if min(x) > 0 else outside

    result = solve(method, fun, [3, 0.5], lambda x: 10 - 1 / x, lambda x: np.diag(x**-2.0))
    assert_solved(result, [0.1, 0.1])


@each_method(lambda spec: spec.bounds and not spec.residuals)
@pytest.mark.parametrize("jac", [None, lambda x: -3 / x + 7 / (1 - x)], ids=["none", "jac"])
def test_infinity_on_a_bound(method, jac):
    def fun(x):
        return -3 * np.log(x[0]) - 7 * np.log(1 - x[0])

    assert_solved(solve(method, fun, [0.9], jac, bounds=[(0, 1)]), [0.3])


@scalar
@pytest.mark.parametrize(
    ("fun", "jac", "hess", "x0"),
    [
        (lambda x: -x @ x, lambda x: -2 * x, lambda x: -2 * np.eye(2), [1, 0.5]),
        (lambda x: x[0] + x[1] ** 2, lambda x: [1, 2 * x[1]], lambda x: np.diag([0, 2]), [0, 1]),
        (lambda x: -np.exp(x[0]), lambda x: -np.exp(x), lambda x: -np.diag(np.exp(x)), [0]),
    ],
    ids=["concave", "linear", "exponential"],
)
def test_unbounded_below(method, fun, jac, hess, x0):
    result = solve(method, fun, x0, jac, hess)
    assert not result.success
    assert "unbounded" in result.message
    assert np.isfinite(result.fun)


@scalar
def test_a_function_that_is_finite_only_at_the_start_fails(method):
    assert not method(lambda x: 1.0 if x[0] == 2 else np.nan, [2.0]).success


@curved
@pytest.mark.parametrize("far", [1e6, 1e10])
def test_huge_variables_do_not_hide_small_ones(method, far):
    result = solve(
        method,
        lambda x: rosen(x[:2]) + x[2] ** 2 / 2,
        [-1.2, 1, far],
        lambda x: [*rosen_der(x[:2]), x[2]],
        lambda x: np.pad(rosen_hess(x[:2]), (0, 1)) + np.diag([0, 0, 1]),
    )
    assert result.success, result.message
    assert result.fun < 1e-6


@scalar
@pytest.mark.parametrize("stiffness", [1e8, 1e14])
def test_a_stiff_variable_does_not_hide_a_soft_one(method, stiffness):
    weights = np.array([stiffness, 1.0])
    given = lambda x: weights * (x - 1), lambda x: np.diag(weights)
    result = solve(method, lambda x: weights @ (x - 1) ** 2 / 2, [2.0, 3.0], *given)
    assert_solved(result, 1)


@each_method(lambda spec: spec.name in ("bfgs", "lbfgsb", "cg"))
@pytest.mark.parametrize("date", [6563.0, 1.7e9])
def test_a_narrow_feature_far_from_zero(method, date):
    result = method(lambda x: (x[1] - 2) ** 2 - np.exp(-((x[0] - date) ** 2)), [date + 0.7, 1.0])
    result.x = result.x - [date, 2]
    assert_solved(result, [0, 0])


@scalar
def test_one_feature_in_large_units_does_not_hide_the_others_in_float32(method):
    rng = np.random.default_rng(0)
    features = np.c_[np.ones(400), rng.normal(40, 12, 400), rng.normal(5e4, 2e4, 400)]
    signs = np.sign(features @ [-2.5, 0.04, 2e-5] + rng.logistic(size=400))

    def loss(w):
        return np.logaddexp(0, -(signs[:, None] * features).astype(w.dtype) @ w).mean()

    result = method(loss, np.zeros(3, np.float32))
    assert result.success, result.message
    assert result.fun < bfgs(loss, np.zeros(3)).fun + 1e-3


@scalar
def test_the_limit_on_calls_holds_inside_a_gradient(method):
    calls = []
    result = method(lambda x: (calls.append(x), rosen(x))[1], np.zeros(30), maxfev=10)
    assert not result.success
    assert len(calls) <= 10
    assert result.fun <= rosen(np.zeros(30))
