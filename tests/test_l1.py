"""`lbfgsb` with an L1 term."""

import pickle

import numpy as np
import pytest
import scipy.optimize
from backends import host
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Lasso

from minimize_ext import lbfgsb, minimize, minimize_batch

CENTRE = np.array([3, -0.4, 0.2, -2])


def bowl(x):
    return ((x - CENTRE) ** 2).sum(-1) / 2


def shrunk(weights):
    return np.sign(CENTRE) * np.maximum(abs(CENTRE) - weights, 0)


@given(seed=st.integers(0, 10_000), n=st.sampled_from([5, 60]))
def test_the_lasso_agrees_with_coordinate_descent(seed, n):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(30, n))
    y = table[:, :3] @ [2, -1, 3] + rng.normal(size=30)

    def fun(w):
        r = table @ w - y
        return r @ r / 60, r @ table / 30

    best = Lasso(0.3, fit_intercept=False, tol=1e-13, max_iter=10**5).fit(table, y).coef_
    result = scipy.optimize.minimize(
        fun, rng.normal(size=n), jac=True, method=lbfgsb, options={"l1": 0.3}
    )
    assert result.success, result.message
    assert_allclose(result.x, best, atol=1e-3)
    assert not result.x[abs(fun(best)[1]) < 0.299].any()
    assert result.fun == pytest.approx(fun(result.x)[0] + 0.3 * abs(result.x).sum(), rel=1e-12)
    assert_allclose(result.jac, fun(result.x)[1], atol=1e-12)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("form", ["joint", "separate", "differences"])
def test_each_weight_and_bound_holds(backend, dtype, form):
    centre, seen = backend.array(CENTRE, dtype), []

    def fun(x):
        seen.append(host(x))
        value = (x - centre) @ (x - centre) / 2
        return (value, x - centre) if form == "joint" else value

    jac = {"joint": True, "separate": lambda x: x - centre, "differences": "2-point"}[form]
    bounds = [(None, 1.5), (None, None), (-1, 1), (-5, -1.75)]
    x0 = backend.array([1, 1, 1, -3], dtype)
    result = lbfgsb(fun, x0, jac=jac, bounds=bounds, l1=[1, 1, 0, 1])
    assert result.success, result.message
    assert (type(result.x), result.x.dtype) == (type(x0), x0.dtype)
    assert_allclose(host(result.x), [1.5, 0, 0.2, -1.75], atol=2e-3)
    assert_allclose(host(result.jac), host(result.x) - CENTRE, atol=2e-2)
    assert host(result.x)[1] == 0
    assert (np.max(seen, axis=0)[[0, 2, 3]] <= [1.5, 1, -1.75]).all()


def test_all_that_a_run_shows_is_in_terms_of_x():
    seen = []
    result = lbfgsb(bowl, np.ones(4), l1=1, callback=seen.append, return_all=True, eps=[1e-7] * 4)
    assert_allclose(result.x, shrunk(1), atol=1e-5)
    assert_array_equal(result.allvecs, [np.ones(4), *seen])
    assert_allclose(result.hess_inv.todense(), np.eye(4), atol=0.6)


@pytest.mark.parametrize("options", [{"vectorized": True}, {"workers": 2}], ids=str)
def test_differences_in_parallel(options):
    assert_allclose(lbfgsb(bowl, np.ones(4), l1=1, **options).x, shrunk(1), atol=1e-5)


def test_complex_steps_see_the_function_as_well_as_the_term():
    exact = lbfgsb(scipy.optimize.rosen, [3, 1], jac=scipy.optimize.rosen_der, l1=0.1)
    result = lbfgsb(scipy.optimize.rosen, [3, 1], jac="cs", l1=0.1)
    assert result.success, result.message
    assert_allclose(result.x, exact.x, atol=1e-4)
    with pytest.raises(TypeError, match="imaginary"):
        lbfgsb(np.linalg.norm, np.ones(4), jac="cs", l1=1)


def test_the_term_does_not_hide_the_rounding_of_a_float32_value():
    result = lbfgsb(lambda x: np.float32(bowl(x) + 1), np.ones(4), l1=1)
    assert result.success, result.message
    assert_allclose(result.x, shrunk(1), atol=5e-3)
    assert result.nfev < 2 * lbfgsb(bowl, np.ones(4), l1=1).nfev


def test_outside_the_domain_any_gradient_will_do():
    def fun(x):
        return (10 * x[0] - np.log(x[0] - 0.5), 10 - 1 / (x - 0.5)) if x > 0.5 else (np.inf, None)

    result = lbfgsb(fun, [3.0], jac=True, l1=10)
    assert result.success, result.message
    assert_allclose(result.x, 0.55, atol=1e-5)


def test_a_run_resumes_with_its_weight_and_with_no_other():
    whole, first = lbfgsb(bowl, np.ones(4), l1=1), lbfgsb(bowl, np.ones(4), l1=1, maxiter=1)
    assert first.fun == pytest.approx(bowl(first.x) + abs(first.x).sum())
    assert_array_equal(
        lbfgsb(bowl, np.ones(4), resume=pickle.loads(pickle.dumps(first))).x, whole.x
    )
    with pytest.raises(ValueError, match="Cannot resume"):
        lbfgsb(bowl, np.ones(4), l1=2, resume=first)


@pytest.mark.parametrize("l1", [-1, np.nan, np.inf, [1, 2], "much"])
def test_a_bad_weight_is_named(l1):
    with pytest.raises((ValueError, TypeError), match="`l1`"):
        lbfgsb(bowl, np.ones(4), l1=l1)


def test_a_weight_is_never_ignored():
    with pytest.raises(ValueError, match="lbfgsb"):
        minimize(bowl, np.ones(4), options={"l1": 1})
    with pytest.raises(ValueError, match="l1"):
        minimize_batch(bowl, np.ones((2, 4)), method=lbfgsb, options={"l1": 1})


def test_variables_in_other_forms():
    image = lbfgsb(lambda x: bowl(x.ravel()), np.ones((2, 2)), l1=np.array([[1, 1], [0, 0]])).x
    assert_allclose(image.ravel(), shrunk(np.array([1, 1, 0, 0])), atol=1e-5)
    named = lbfgsb(lambda p: bowl(np.r_[p["a"], p["b"]]), {"a": 1, "b": np.ones(3)}, l1=1).x
    assert_allclose(np.r_[named["a"], named["b"]], shrunk(1), atol=1e-5)


def test_weights_by_name_and_none_for_complex_variables():
    def fun(p):
        return (((p["w"] - [3, 0.5]) ** 2).sum() + (p["b"] - 0.5) ** 2) / 2

    start = {"w": np.zeros(2), "b": 0.0}
    x = lbfgsb(fun, start, l1={"w": 1}).x
    assert_allclose([*x["w"], x["b"]], [2, 0, 0.5], atol=1e-4)
    with pytest.raises(ValueError, match="lacks"):
        lbfgsb(fun, start, l1={"v": 1})
    with pytest.raises(ValueError, match="real variables"):
        lbfgsb(lambda z: abs(z[0]), [1j], l1=1)
