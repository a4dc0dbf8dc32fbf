"""Kinks, walls, poles and narrow valleys, where a run may stop short and call it a success."""

import numpy as np
import pytest
from cases import each_batch_method, each_method, is_first_order
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear, rosen, rosen_der

from minimize_ext import minimize, minimize_batch, minimize_scalar
from minimize_ext._front.scalar import SCALAR_METHODS

either_way = pytest.mark.parametrize("exact", [True, False], ids=["jac", "differences"])
each_scalar = pytest.mark.parametrize("method", SCALAR_METHODS)
each_search = each_method(lambda spec: not spec.gradient)
any_method = each_method(lambda spec: not spec.residuals)
CREASES = np.array([[5.0, -5, 0], [0, 3, -3]])


def starts(count, n, high=3.0):
    return np.random.default_rng(0).uniform(-3, high, (count, n))


def least_within(matrix, centre, low):
    """The least of |matrix (x - centre)|² in the unit box above `low`."""
    return 2 * lsq_linear(matrix, matrix @ centre, (low, low + 1), "bvls", 1e-15, max_iter=99).cost


def creased(x):
    """Two kinks meet in a line, along which f falls to zero."""
    return abs(x @ CREASES.T).sum(-1) + (x.sum(-1) - 3) ** 2


def creased_jac(x):
    return np.sign(x @ CREASES.T) @ CREASES + 2 * (x.sum(-1, keepdims=True) - 3)


def curved(x):
    return 10 * abs(x[:, 1] - x[:, 0] ** 2) + (1 - x[:, 0]) ** 2


def curved_jac(x):
    side = 10 * np.sign(x[:, 1] - x[:, 0] ** 2)
    return np.c_[-2 * x[:, 0] * side - 2 * (1 - x[:, 0]), side]


def walled(x):
    """Least, at 4.5, on the edge of a disc outside which it is NaN."""
    return np.where(((x + 1.5) ** 2).sum(-1) < 8, ((x - 2) ** 2).sum(-1), np.nan)


@any_method
def test_a_run_follows_a_ridge(method):
    jac = creased_jac if method.spec.gradient else None
    result = method(creased, starts(1, 3)[0], jac=jac, maxiter=300)
    # Neither a linear model nor the Hessian at a point shows a kink, so these may not get far.
    blind = method.spec.name == "cobyla" or method.spec.hessian != "none"
    assert result.fun < 1e-4 or (blind and not result.success)


@either_way
@each_method(is_first_order)
def test_first_order_steps_follow_a_ridge_from_any_start(method, exact):
    for x0 in starts(3, 3):
        assert method(creased, x0, jac=creased_jac if exact else None).fun < 1e-4


def along_the_curve(method, x0, exact, maxiter):
    jac = (lambda x: curved_jac(x[None])[0]) if exact and method.spec.gradient else None
    return method(lambda x: curved(x[None])[0], x0, jac=jac, maxiter=maxiter)


@either_way
@any_method
def test_no_success_part_way_along_a_curved_ridge(method, exact):
    """None can arrive in so few iterations. The next test asks that of the quick ones."""
    result = along_the_curve(method, starts(1, 2)[0], exact, 60)
    assert result.fun < 1e-4 or not result.success


@either_way
@each_method(lambda spec: spec.scipy_name and spec.gradient and spec.hessian == "none")
def test_a_long_run_on_a_curved_ridge_succeeds_only_at_its_end(method, exact):
    results = [along_the_curve(method, x0, exact, 300) for x0 in starts(3, 2)]
    values = [result.fun for result in results if result.success]
    assert all(value < 1e-4 for value in values)
    # Conjugate gradients have no matrix in which to learn the ridge, and zigzag across it.
    assert len(values) >= (0 if method.spec.name == "cg" else 2 if exact else 1)


@either_way
@each_method(lambda spec: spec.gradient and not spec.residuals)
def test_a_logarithmic_pole_is_no_minimum(method, exact):
    jac = (lambda x: 1 / (x - 0.3)) if exact else None
    with np.errstate(divide="ignore"):
        assert not minimize(
            lambda x: np.log(abs(x[0] - 0.3)), [1.0], jac=jac, method=method
        ).success


def test_a_ridge_on_every_backend(backend):
    xp, normal = backend.xp, backend.array([5.0, -5.0])

    def fun(x):
        across, along = normal @ x, xp.sum(x) - 2
        return abs(across) + along**2, xp.sign(across) * normal + 2 * along

    for x0 in starts(3, 2):
        assert minimize(fun, backend.array(x0), jac=True, method="adam").fun < 1e-3
    assert minimize(lambda x: fun(x)[0], backend.array(starts(1, 2)[0]), method="adam").fun < 1e-2


@each_batch_method(lambda spec: not spec.residuals)
@pytest.mark.parametrize(("fun", "jac", "n"), [(creased, creased_jac, 3), (curved, curved_jac, 2)])
def test_no_problem_of_a_batch_succeeds_part_way_along_a_ridge(method, fun, jac, n):
    jac = jac if method.spec.gradient else None
    result = minimize_batch(fun, starts(6, n), (), method, jac, options={"maxiter": 130})
    assert not result.success[result.fun > 1e-4].any()
    # The curve, and the other methods, take more iterations than these.
    if fun is creased and method.spec.name in ("bfgs", "lbfgsb", "momentum"):
        assert result.success.sum() >= 5


@either_way
def test_adam_takes_a_batch_to_the_end_of_a_ridge(exact):
    jac = creased_jac if exact else None
    result = minimize_batch(creased, starts(6, 3), (), "adam", jac, options={"maxiter": 500})
    assert not result.success[result.fun > 1e-4].any()
    assert result.success.sum() >= 3


def test_a_batch_by_differences_does_not_succeed_part_way_along_a_curved_ridge():
    result = minimize_batch(curved, starts(6, 2), method="adam", options={"maxiter": 150})
    assert not result.success[result.fun > 1e-4].any()


def test_a_simplex_slides_along_a_wall():
    x0 = starts(40, 2, -0.1)
    batch = minimize_batch(walled, x0, method="nelder_mead")
    assert batch.success.mean() > 0.9
    assert_allclose(batch.fun, 4.5, rtol=1e-5)
    for start in x0[:15]:
        result = minimize(walled, start, method="nelder_mead")
        assert result.success
        assert result.fun == pytest.approx(4.5, rel=1e-5)
        assert walled(result.final_simplex[0][0]) == result.fun == result.final_simplex[1][0]


def test_a_simplex_in_a_narrow_valley_against_bounds():
    rng = np.random.default_rng(0)
    for _ in range(25):
        matrix = np.logspace(0, 4, 4)[:, None] * np.linalg.qr(rng.normal(size=(4, 4)))[0]
        centre = rng.normal(size=4)
        low = centre + rng.uniform(-1, 0.3, 4)
        least = least_within(matrix, centre, low)

        def fun(x, matrix=matrix, centre=centre):
            return np.sum((matrix @ (x - centre)) ** 2)

        result = minimize(fun, low + 1, method="nelder_mead", bounds=np.c_[low, low + 1])
        assert result.success
        assert result.fun == pytest.approx(least, rel=1e-6, abs=1e-7)


@each_search
@pytest.mark.parametrize("unit", [1e-20, 1e-30])
def test_tiny_units_from_the_origin(method, unit):
    result = minimize(lambda x: rosen(x / unit), [0, 0], method=method)
    assert result.success
    assert_allclose(result.x / unit, 1, atol=1e-3)


@each_search
@pytest.mark.parametrize("square", [0.0, 2.0])
def test_a_pole_is_no_minimum(method, square):
    with np.errstate(divide="ignore"):
        result = minimize(lambda x: np.log(abs(x[0] ** 2 - square)) + x[1] ** 2, [1, 2], (), method)
    assert not result.success


def test_a_pole_is_no_minimum_in_a_batch():
    def fun(x):
        return np.log(abs(x[:, 0] ** 2 - 2)) + x[:, 1] ** 2

    result = minimize_batch(fun, 1 + abs(starts(5, 2)), method="nelder_mead")
    assert not result.success.any()
    assert "unbounded" in result.message


@any_method
def test_a_deep_well_is_no_pole(method):
    result = minimize(lambda x: np.log(1e-16 + np.sum((x - 0.3) ** 2)), [1, 2], method=method)
    assert result.success
    assert_allclose(result.x, 0.3, atol=1e-8)


def solve_around_root_two(shape, method):
    """Minimise a function of the distance from a point that no float can hit."""
    where = {"bounds" if method == "bounded" else "bracket": (1, 1.7)}
    return minimize_scalar(lambda x: shape(abs(x * x - 2)), method=method, **where)


@each_scalar
@pytest.mark.parametrize("shape", [np.log, lambda d: -1 / d, lambda d: -1 / d**2])
def test_a_pole_of_one_variable(method, shape):
    result = solve_around_root_two(shape, method)
    assert not result.success
    assert "unbounded" in result.message


@each_scalar
@pytest.mark.parametrize("shape", [np.sqrt, lambda d: d**0.1, lambda d: np.log(d * d + 1e-18)])
def test_a_cusp_or_deep_well_of_one_variable(method, shape):
    result = solve_around_root_two(shape, method)
    assert result.success
    assert result.x == pytest.approx(2**0.5, rel=1e-9)


def test_adam_does_not_crawl_along_a_long_valley():
    result = minimize(lambda x: (rosen(x - 1e4), rosen_der(x - 1e4)), [-1.2, 1], (), "adam", True)
    assert result.success
    assert result.nit < 3000
    assert_allclose(result.x, 1e4 + 1, rtol=0, atol=1e-3)


@each_search
def test_a_kink_without_derivatives_on_every_backend(method, backend):
    result = minimize(lambda x: backend.xp.sum(abs(x - 1)), backend.array([3, -2]), method=method)
    assert result.success
    assert result.fun < 1e-4


def test_a_batch_of_simplices_leaves_the_bounds_for_a_narrow_valley():
    rng = np.random.default_rng(0)
    matrix = np.logspace(0, 4, 3)[:, None] * np.linalg.qr(rng.normal(size=(3, 3)))[0]
    centres = rng.uniform(-0.3, 1, (80, 3))
    least = [least_within(matrix, c, 0) for c in centres]

    def fun(x, centres):
        return np.sum(((x - centres) @ matrix.T) ** 2, axis=1)

    result = minimize_batch(fun, np.ones((80, 3)), (), "nelder_mead", bounds=[(0, 1)], data=centres)
    assert result.success.all()
    assert_allclose(result.fun, least, rtol=1e-6, atol=1e-7)
