"""`check_gradient` passes right gradients and finds wrong ones, whatever the units."""

import math

import numpy as np
import pytest
from backends import like
from cases import BOWL, ROSENBROCK
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der

from minimize_ext import check_gradient


def spoilt(jac, factors):
    return lambda x: jac(x) * like(x, factors)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_on_every_backend(backend, dtype):
    x = backend.array(BOWL.x0, dtype)
    assert check_gradient(BOWL.fun, x, BOWL.jac, bounds=[(-5, 2)])
    check = check_gradient(BOWL.fun, x, spoilt(BOWL.jac, [1, 1.2, 1]))
    assert not check
    assert (check.success, check.wrong) == (False, [1])
    assert check.error == pytest.approx(1 / 6, rel=0.05)


def test_the_message_gives_both_slopes():
    check = check_gradient(lambda x: x @ x, [1, -3], lambda x: 2 * abs(x))
    assert "For x[1], `jac` gives a slope of 6, but the values of `fun` show -6." in check.message


@given(st.integers(-20, 20), st.integers(-12, 12), st.integers(0, 2**16))
def test_units_do_not_matter(f_power, x_power, seed):
    case = BOWL.rescaled(10.0**f_power, 10.0**x_power)
    x = np.random.default_rng(seed).normal(size=3) * 10.0**x_power
    assert check_gradient(case.fun, x, case.jac)
    assert check_gradient(case.fun, x, spoilt(case.jac, [1, 1, 1.001])).wrong == [2]


@pytest.mark.parametrize(
    ("fun", "x"),
    [
        pytest.param(rosen, [0, 0], id="origin"),
        pytest.param(rosen, [1e-20, 2], id="nearly zero"),
        pytest.param(lambda x: rosen(x) + 1e9, [-1.2, 1], id="large constant"),
        pytest.param(lambda x: rosen(np.float32(x)), [-1.2, 1], id="float32 value"),
        pytest.param(lambda x: float(rosen(np.float32(x))), [-1.2, 1], id="float32 inside"),
        pytest.param(lambda x: rosen(x) + 1e-6 * np.sin(1e15 * x @ x), [-1.2, 1], id="noise"),
    ],
)
def test_hard_points_and_functions(fun, x):
    assert check_gradient(fun, x, rosen_der)
    for factor in (0, 1.1, -1, np.nan):
        assert check_gradient(fun, x, spoilt(rosen_der, [factor, 1])).wrong == [0]


@pytest.mark.parametrize("noisy", [False, True])
def test_slopes_that_agree_by_chance_raise_no_alarm(noisy):
    rng = np.random.default_rng(0)

    def fun(x):
        return rosen(x) + 1e-4 * rng.normal() if noisy else round(rosen(x), 3)

    points = rng.normal(size=(30, 3))
    assert all(check_gradient(fun, x, rosen_der) for x in points)
    assert not any(check_gradient(fun, x, spoilt(rosen_der, [1.2] * 3)) for x in points)


def test_at_a_minimum():
    assert check_gradient(rosen, [1, 1], rosen_der)
    assert check_gradient(lambda x: 1.0, [1, 1], lambda x: [0, 1e-3]).wrong == [1]
    assert check_gradient(rosen, [1, 1], lambda x: rosen_der(x) + 1e-3).wrong == [0, 1]


def test_the_domain_and_the_bounds_are_kept():
    def fun(x):
        return math.log(x[0]) + math.log(1 - x[1]) + math.sqrt(1e-9 - (x[2] - 3) ** 2)

    x, bounds = [1e-4, 0.999, 3], [(None, None), (0, 0.9995), (3, 3)]
    assert check_gradient(fun, x, lambda x: [1 / x[0], -1 / (1 - x[1]), 0], bounds=bounds)
    assert check_gradient(fun, x, lambda x: [1, 1, 0], bounds=bounds).wrong == [0, 1]


def test_a_large_problem_takes_few_calls_and_still_finds_one_wrong_entry():
    x = np.random.default_rng(0).normal(size=5000)
    factors, calls = np.ones(5000), []
    factors[1234] = -1
    assert check_gradient(lambda x: (calls.append(1), rosen(x))[1], x, rosen_der)
    assert len(calls) < 3000
    assert check_gradient(rosen, x, spoilt(rosen_der, factors)).wrong == [range(1200, 1250)]


def test_a_joint_gradient_with_args():
    assert check_gradient(lambda x, a: (a * x @ x, 2 * a * x), [1, 2], True, args=3)
    assert not check_gradient(lambda x, a: (a * x @ x, 2 * x), [1, 2], True, args=3)


def test_a_jacobian():
    case = ROSENBROCK
    assert check_gradient(case.residuals, case.x0, case.jacobian)
    assert check_gradient(lambda x: (*x, x @ x), case.x0, lambda x: [[1, 0], [0, 1], 2 * x])
    assert not check_gradient(case.residuals, case.x0, lambda x: case.jacobian(x).T)


def test_rtol():
    nearly = spoilt(rosen_der, [1.001, 1])
    assert not check_gradient(rosen, [-1.2, 1], nearly)
    assert check_gradient(rosen, [-1.2, 1], nearly, rtol=1e-2)


def test_bad_input():
    with pytest.raises(TypeError, match=r"check_gradient\(fun, x, jac\)"):
        check_gradient(rosen, rosen_der, [1.0, 2.0])
    with pytest.raises(ValueError, match="`fun` is nan at `x`"):
        check_gradient(lambda x: np.nan, [1.0, 2.0], rosen_der)
    with pytest.raises(ValueError, match=r"shape \(1,\), but x has shape \(2,\)"):
        check_gradient(rosen, [1.0, 2.0], lambda x: [1.0])
