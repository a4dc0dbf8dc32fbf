"""The `hess_inv` of `bfgs` and `lbfgsb` gives standard errors."""

import numpy as np
import pytest
from backends import host, like
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.hess_inv import UNITS, miss_and_calls, regression
from minimize_ext import bfgs, lbfgsb

each_method = pytest.mark.parametrize("method", [bfgs, lbfgsb], ids=lambda m: m.__name__)
with_and_without_jac = pytest.mark.parametrize("with_jac", [True, False])
HESSIAN = np.array([[4, 1.8, 0.5], [1.8, 1, 0.2], [0.5, 0.2, 9]]) * np.outer(*[[1e-3, 1, 1e3]] * 2)
CENTRE = np.array([2e3, -1, 0])


def dense(hess_inv):
    return host(hess_inv.todense() if hasattr(hess_inv, "todense") else hess_inv)


def bowl(x):
    d = x - like(x, CENTRE)
    return 7 + d @ like(x, HESSIAN) @ d / 2


def slopes(x):
    return like(x, HESSIAN) @ (x - like(x, CENTRE))


@each_method
@pytest.mark.parametrize("units", ["unit", "span 1e2", "span 1e6"])
@pytest.mark.parametrize("n", [5, 20, 40])
def test_after_a_cold_start(method, units, n):
    rng = np.random.default_rng([0, n, 0])
    fun, jac, x, exact = regression(rng, False, n, rng.permutation(UNITS[units](n)))
    assert miss_and_calls(method, fun, jac, 0 * x, exact)[0] < 0.15


@each_method
@with_and_without_jac
def test_after_a_warm_start_the_curvature_is_measured(method, with_jac, backend):
    jac = slopes if with_jac else "3-point"
    result = method(bowl, backend.array(CENTRE), jac=jac)
    assert result.success
    assert_allclose(dense(result.hess_inv), np.linalg.inv(HESSIAN), rtol=1e-2)


@each_method
@with_and_without_jac
def test_a_warm_start_on_a_bound(method, with_jac):
    bounds, jac, seen = [(None, None), (None, -2), (None, None)], slopes if with_jac else None, []
    x, free = CENTRE - [0, 1, 0], np.ix_([0, 2], [0, 2])
    x[::2] += np.linalg.solve(HESSIAN[free], HESSIAN[::2, 1])
    result = method(lambda x: seen.append(x[1]) or bowl(x), x, jac=jac, bounds=bounds)
    assert_allclose(dense(result.hess_inv)[free], np.linalg.inv(HESSIAN[free]), rtol=1e-2)
    assert max(seen) <= -2


@each_method
def test_a_limit_that_forbids_the_measurement_leaves_the_success(method):
    calls = method(bowl, CENTRE).nfev
    result = method(bowl, CENTRE, maxfev=calls - 1)
    assert result.success
    assert result.nfev < calls


@each_method
def test_a_cold_start_that_ends_at_once_measures_nothing(method):
    assert method(lambda x: (x - 1) @ (x - 1), np.zeros(40), jac=lambda x: 2 * (x - 1)).njev < 10


@pytest.mark.parametrize("options", [{}, {"maxcor": 5}])
def test_with_l1_it_is_that_of_the_variables_in_use(options):
    def fun(x):
        return (x - [3, -3]) @ [[2, 1], [1, 2]] @ (x - [3, -3]) / 2

    start = lbfgsb(fun, [0, 0], l1=0.1).x
    result = lbfgsb(fun, start, l1=0.1, **options)
    assert_allclose(dense(result.hess_inv), np.linalg.inv([[2, 1], [1, 2]]), rtol=1e-2)


def test_hindsight_is_the_same_in_every_library(backend):
    hessian = np.eye(16) + 1 + np.diag(np.linspace(0, 1, 16))

    def solve(x0):
        h = like(x0, hessian)
        return host(bfgs(lambda x: (x @ h @ x / 2 + 1, h @ x), x0, jac=True).hess_inv)

    found = solve(backend.array(np.cos(np.arange(16))))
    assert_array_equal(found, found.T)
    assert_allclose(found, solve(np.cos(np.arange(16))), atol=1e-6)
    assert_allclose(np.diag(found) ** 0.5, np.diag(np.linalg.inv(hessian)) ** 0.5, rtol=0.2)
