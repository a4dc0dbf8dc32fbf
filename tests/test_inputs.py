"""Input that SciPy takes, and input that could be misread, through every interface."""

from collections import deque

import numpy as np
import pytest
import scipy.optimize
from backends import host, namespace
from cases import BOWL, QUADRATIC, each_batch_method, each_method
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from minimize_ext import (
    bfgs,
    bounded,
    gauss_newton,
    lbfgsb,
    minimize,
    minimize_batch,
    multistart,
    newton_scalar,
    replace_scipy,
    slsqp,
)
from minimize_ext._front.scalar import SCALAR_METHODS

bounded_methods = each_method(lambda spec: spec.bounds)
constrained = each_method(lambda spec: spec.constraints)
scalar_methods = pytest.mark.parametrize("method", SCALAR_METHODS.values(), ids=repr)


def bowl(x):
    return namespace(x).sum((x - 2) ** 2, axis=-1)


def rows_for(method):
    """A function of one point or of rows, whose minimum is at 2."""
    return (lambda x: x - 2) if method.spec.residuals else bowl


# Constraints


@constrained
@pytest.mark.parametrize("form", [np.array, iter, deque, lambda c: dict(enumerate(c)).values()])
def test_any_collection_of_constraints(method, form):
    both = [{"type": "ineq", "fun": lambda x: 1 - x[0]}, LinearConstraint([0, 1], ub=0.5)]
    for solve in (minimize, scipy.optimize.minimize):
        result = solve(bowl, [0, 0], method=method, constraints=form(both))
        assert_allclose(result.x, [1, 0.5], atol=1e-6)
    assert_allclose(minimize(bowl, [0, 0], constraints=form(both)).x, [1, 0.5], atol=1e-6)
    found = multistart(bowl, [(0, 3)] * 2, 2, method, constraints=form(both))
    assert found.hits.tolist() == [2]
    assert_allclose(found.x, [1, 0.5], atol=1e-6)
    assert minimize(bowl, [0, 0], method=bfgs, constraints=form([])).success
    with pytest.raises(ValueError, match="cannot handle constraints"):
        minimize(bowl, [0, 0], method=bfgs, constraints=form(both))


@constrained
@pytest.mark.parametrize(
    "constraints",
    [
        {"type": "ineq", "fun": lambda x: [np.inf, 1] - x},
        {"type": "ineq", "fun": lambda x: [np.inf, 1] - x, "jac": lambda x: -np.eye(2)},
        [{"type": "ineq", "fun": lambda x: np.inf}, {"type": "ineq", "fun": lambda x: 1 - x[1]}],
        NonlinearConstraint(lambda x: x - [np.inf, 0], -np.inf, [-5, 1]),
        NonlinearConstraint(lambda x: x, np.nan, [np.nan, 1]),
        LinearConstraint(np.eye(2), np.nan, [np.nan, 1]),
    ],
)
def test_a_row_without_a_limit(method, constraints):
    whole = method(bowl, [-9, 0], constraints=constraints)
    assert whole.success, whole.message
    assert_allclose(whole.x, [2, 1], atol=1e-4)
    first = method(bowl, [-9, 0], constraints=constraints, maxfev=whole.nfev // 2)
    assert_array_equal(method(bowl, [-9, 0], constraints=constraints, resume=first).x, whole.x)


@constrained
def test_a_row_that_is_infinite_only_near_the_start_still_holds(method):
    wall = {"type": "ineq", "fun": lambda x: np.inf if x[0] < 0.1 else 1 - x[0]}
    assert_allclose(method(bowl, [0, 0], constraints=wall).x, [1, 2], atol=1e-4)
    violated = method(bowl, [0, 0], constraints={"type": "ineq", "fun": lambda x: -np.inf})
    assert "constraint is not finite" in violated.message


# Bounds


@bounded_methods
def test_nan_is_no_bound(method, backend):
    pairs, x0 = [(None, 0.5), (-3, None)], backend.array(QUADRATIC.x0) - 2.75
    expected = QUADRATIC.solve(method, x0, bounds=pairs, options={"maxiter": 5})
    array = np.array(pairs, dtype=float)
    hidden = np.ma.array(np.nan_to_num(array), mask=np.isnan(array))
    for bounds in (array.tolist(), backend.array(array), Bounds(*array.T), hidden):
        result = QUADRATIC.solve(method, x0, bounds=bounds, options={"maxiter": 5})
        assert_array_equal(host(result.x), host(expected.x))


def test_nan_is_no_bound_in_batches_and_for_scalars():
    bounds = [(np.nan, np.array([1.0, np.nan]))]
    assert_allclose(minimize_batch(bowl, np.zeros((2, 1)), bounds=bounds).x, [[1], [2]], atol=1e-5)
    assert newton_scalar(np.square, bounds=(np.nan, -1)).x == -1


@bounded_methods
@pytest.mark.parametrize("side", [list, np.array])
def test_lower_then_upper_for_two_variables_is_refused(method, side):
    fun, limits = rows_for(method), (side([0, 0.1]), side([5, 10]))
    with pytest.raises(ValueError, match=r"pair for each variable.*\(lower, upper\).*`Bounds\("):
        method(fun, [1, 1], bounds=limits)
    with pytest.raises(ValueError, match=r"less than.*`Bounds\("):
        method(fun, [1, 1], bounds=(side([0, -1]), side([5, 10])))
    assert_allclose(method(fun, [1, 1], bounds=Bounds(*limits)).x, 2, atol=1e-3)
    for x0 in ([0.05, 7], [20, 20]):  # within both readings, and within neither
        if x0[0] < 1 or method not in ("Nelder-Mead", "Powell"):  # which warn of such a start
            assert_allclose(method(fun, x0, bounds=limits).x, [0.1, 5], atol=1e-3)


def test_lower_then_upper_in_batches_and_multistart(backend):
    limits = [0, 0.1], [5, 10]
    with pytest.raises(ValueError, match="Bounds"):
        minimize_batch(bowl, backend.array(np.ones((3, 2))), bounds=limits)
    with pytest.raises(ValueError, match="Bounds"):
        multistart(bowl, limits, x0=backend.array([1, 1]))


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_pairs_as_scipy_shows_them_may_exclude_the_start(form):
    assert_allclose(lbfgsb(bowl, [1, 1], bounds=form([(0, 0.1), (5, 10)])).x, [0.1, 5])


def test_a_fit_takes_only_a_list_of_tuples_for_pairs_that_exclude_the_start():
    with pytest.raises(ValueError, match="Bounds"):
        gauss_newton(lambda x: x - 2, [1, 1], bounds=((0, 0.1), (5, 10)))
    assert_allclose(gauss_newton(lambda x: x - 2, [1, 1], bounds=[(0, 0.1), (5, 10)]).x, [0.1, 5])
    assert_allclose(gauss_newton(lambda x: x - 2, [1, 1], bounds=([0, 0], [5, None])).x, [0, 5])


@each_batch_method()
@pytest.mark.parametrize("limits", [(1, 0), (np.inf, np.inf), (-np.inf, -np.inf)])
def test_a_row_with_unusable_bounds_fails_alone(method, limits, backend):
    def fun(x, row):
        assert 1 not in host(row)
        return rows_for(method)(x)

    def solve(rows):
        x0, data = backend.array(np.zeros((3, 2))[rows]), backend.array(np.arange(3.0)[rows])
        return minimize_batch(fun, x0, (), method, None, backend.array(bounds[rows]), data, few)

    bounds, few = np.tile([-1.0, 1.5], (3, 2, 1)), {"maxiter": 3}
    bounds[1, 1] = limits
    result, others = solve([0, 1, 2]), solve([0, 2])
    assert_array_equal(host(result.x)[::2], host(others.x))
    assert_array_equal(host(result.status)[::2], host(others.status))
    assert (host(result.success)[1], host(result.nfev)[1]) == (False, 0)
    assert "1 of 3, first in row 1: The `bounds` hold no point" in result.message
    assert not host(solve([1]).success).any()


# Complex values that are real


def nearly_real(name, function):
    return lambda x: function(x) * (1 + 1e-17j)


def as_two_rows(name, function):
    """A complex residual is two real ones, and BLAS may round a sum of more rows differently."""

    def rows(x):
        value = nearly_real(name, function)(x)
        return np.stack([value.real, value.imag], 1).reshape(-1, *value.shape[1:])

    return rows


@each_method()
@pytest.mark.parametrize("derivatives", [True, False])
def test_a_complex_value_that_is_real(method, derivatives):
    result = BOWL.solve(method, None, derivatives, nearly_real)
    real = [as_two_rows] if method.spec.residuals else []
    assert_array_equal(result.x, BOWL.solve(method, None, derivatives, *real).x)
    assert type(result.fun) is float


def test_complex_values_by_every_other_way(backend):
    def fun(x):
        return namespace(x).astype(bowl(x)[..., None], namespace(x).complex128)[..., 0]

    x0 = backend.array([0.0, 1.0])
    cap = {"type": "ineq", "fun": lambda x: 99 - fun(x)}
    results = [
        lbfgsb(fun, x0, diff="3-point"),
        lbfgsb(fun, x0, vectorized=True),
        lbfgsb(lambda x: complex(fun(x)), x0, workers=map),
        slsqp(fun, x0, diff="3-point", constraints=cap),
        minimize_batch(fun, backend.array(np.eye(2)), jac="3-point"),
        multistart(fun, [(0, 3)] * 2, 2, lbfgsb, x0=x0, jac="3-point"),
    ]
    for result in results:
        assert_allclose(host(result.x), 2, atol=1e-4)


@scalar_methods
def test_scalar_values_that_are_complex_or_masked(method):
    given = {"bounds": (-3, 4)} if method is bounded else {"bracket": (5, 6)}
    assert method(lambda x: (x - 2) ** 2 + 0j, **given).x == pytest.approx(2)
    assert method(lambda x: x - np.ma.log(x), **given).x == pytest.approx(1)


# Masked values


def outside(name, function):
    """Masks what `function` returns beyond a wall, and leaves a tempting zero beneath."""
    return lambda x: function(x) if x[0] > 0.4 else np.ma.array(0 * function(x), mask=True)


@each_method()
@pytest.mark.parametrize("derivatives", [True, False])
@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
def test_a_masked_value_is_nan(method, derivatives):
    def as_nan(name, function):
        return lambda x: np.ma.filled(outside(name, function)(x), np.nan)

    for x0 in ([9.0, 1, 1], [0.0, 1, 1]):
        masked, plain = (BOWL.solve(method, x0, derivatives, wrap) for wrap in (outside, as_nan))
        assert_array_equal(masked.x, plain.x)
        assert (masked.nfev, masked.message) == (plain.nfev, plain.message)
    assert masked.success == method.spec.populations  # a sample may find its way into the domain


@pytest.mark.parametrize("place", ["x0", "jac", "constraint", "its jac", "rows of its jac"])
def test_a_masked_entry_at_the_start_is_nan(place):
    def entries(at, values):
        return np.ma.array(values, mask=[place == at, False])

    def rows(x):
        return [entries("rows of its jac", [1, 0]), entries("its jac", [0, 1])]

    constraint = {"type": "ineq", "fun": lambda x: entries("constraint", x + 9)}
    constraint["jac"] = (lambda x: np.ma.stack(rows(x))) if place == "its jac" else rows
    with replace_scipy():
        result = scipy.optimize.minimize(
            bowl, entries("x0", [0, 1]), jac=lambda x: entries("jac", x - 2), constraints=constraint
        )
    assert "not finite at the start" in result.message


@each_batch_method(lambda spec: not spec.residuals)
def test_masked_values_in_a_batch(method):
    x0 = np.ma.masked_equal([[5.0], [-1.0], [7.0]], 7)
    result = minimize_batch(lambda x: (x - np.ma.log(x))[:, 0], x0, method=method)
    assert result.success.tolist() == [True, False, False]
    assert result.x[0] == pytest.approx(1, abs=1e-3)


T = np.linspace(0, 5, 12)
DECAYS = 3 * np.exp(-0.7 * T) + np.random.default_rng(0).normal(0, 0.02, (3, 12))
HIDDEN = np.arange(12) % np.array([[3], [4], [99]]) == 2
SPOILT = np.ma.array(np.where(HIDDEN, -999, DECAYS), mask=HIDDEN)


def decay(p, y, t=T):
    return p[..., :1] * np.exp(-p[..., 1:] * t) - y


def decay_jacobian(p, y, t=T):
    shape = np.exp(-p[..., 1:] * t)
    return np.stack([shape, -p[..., :1] * t * shape], axis=-1)


def without_masked(row, **options):
    kept = ~HIDDEN[row]
    return gauss_newton(decay, [1, 1], (DECAYS[row, kept], T[kept]), jac=decay_jacobian, **options)


@pytest.mark.parametrize("loss", ["linear", "huber"])
@pytest.mark.parametrize(
    "given",
    [
        {},
        {"vectorized": True},
        {"diff": "cs"},
        {"jac": decay_jacobian},
        {"jac": lambda *at: np.where(HIDDEN[0][:, None], np.nan, decay_jacobian(*at))},
        {"jac": lambda *at: csr_array(decay_jacobian(*at))},
        {"jac": lambda *at: aslinearoperator(decay_jacobian(*at))},
    ],
)
def test_masked_residuals_are_left_out(given, loss):
    def solve(**options):
        return gauss_newton(
            decay, [1, 1], (SPOILT[0],), loss=loss, f_scale=0.01, **given, **options
        )

    fit, expected = solve(), without_masked(0, loss=loss, f_scale=0.01)
    assert fit.success, fit.message
    for name in ("x", "fun", "residuals", "covariance"):
        assert_allclose(fit[name], expected[name], rtol=1e-2 if name == "residuals" else 1e-4)
    assert_array_equal(solve(resume=solve(maxiter=2)).x, fit.x)


@pytest.mark.parametrize("jac", [None, decay_jacobian])
def test_masked_residuals_are_left_out_of_a_batch(jac):
    data = np.ma.concatenate([SPOILT, np.ma.masked_all((1, 12))])[np.arange(12_000) % 4]
    fits = minimize_batch(decay, np.ones((len(data), 2)), (), gauss_newton, jac, data=(data,))
    assert_array_equal(fits.success, np.arange(len(data)) % 4 != 3)
    for row in range(3):
        for name in ("x", "fun", "covariance"):
            assert_allclose(fits[name][row - 4], without_masked(row)[name], rtol=1e-4)


@pytest.mark.parametrize("vectorized", [False, True])
def test_masked_residuals_are_left_out_by_multistart(vectorized):
    box = [(1, 5), (0.1, 2)]
    found = multistart(decay, box, 4, gauss_newton, args=(SPOILT[0],), vectorized=vectorized)
    assert found.hits.tolist() == [4]
    assert_allclose(found.x, without_masked(0).x, rtol=1e-4)


def test_a_fit_gains_nothing_by_masking_more():
    def residuals(p):
        return np.ma.log(p - np.array([0.0, 1.0, 2.0])) - np.log([2.1, 1.1, 0.1])

    assert gauss_newton(residuals, [50.0]).x == pytest.approx(2.1)
    assert minimize_batch(residuals, [[50.0]], method=gauss_newton).x == pytest.approx(2.1)
    with pytest.raises(ValueError, match="masked at `x0`"):
        gauss_newton(residuals, [1.5])
    with pytest.raises(ValueError, match="masked at `x0`"):
        minimize_batch(residuals, [[1.5]], method=gauss_newton)


def test_a_list_of_masked_rows_keeps_its_masks():
    t = np.linspace(0, 4, 30)
    y = np.ma.masked_equal(np.where(np.arange(30) % 5 == 1, -999, 2 * np.exp(-0.7 * t)), -999)
    fits = minimize_batch(
        lambda p, y: p[:, :1] * np.exp(-p[:, 1:] * t) - y,
        np.ones((2, 2)),
        method=gauss_newton,
        data=([y, y],),
    )
    assert_allclose(fits.x, [[2, 0.7]] * 2)


def test_a_search_of_one_point_names_the_two_forms_of_bounds():
    with pytest.raises(ValueError, match="Bounds"):
        multistart(bowl, ([0, 0], [5, 5]))


def test_arrays_of_one_number_where_scipy_takes_them():
    with replace_scipy():
        x = scipy.optimize.fminbound(lambda x: (x[0] - 2) ** 2, np.zeros(1), np.full(1, 5.0))
        assert scipy.optimize.minimize(bowl, [0, 0], tol=np.array([1e-6])).success
    assert x.shape == (1,)
    assert_allclose(x, 2)
