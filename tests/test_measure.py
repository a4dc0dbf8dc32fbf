"""The noise in a function and the steps for its differences, as they are measured."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from minimize_ext._parts.arrays import space_of
from minimize_ext._parts.measure.differences import DifferenceOptions, Differences
from minimize_ext._parts.measure.noise import measure_noise
from minimize_ext._parts.measure.scales import Scales

EPS = np.finfo(float).eps


def noise_of(fun):
    """The noise in a function of one variable at 1, where it is of order one."""
    f = fun(1.0)
    space = space_of(np.ones(1))
    return measure_noise(space, lambda t, _: fun(1 + t) - f, 4 * EPS * abs(f), abs(f), True)


def assert_within_a_factor_of_three(found, deviation):
    """Each estimate rests on eight values, so a few fall outside by chance."""
    ratios = np.divide(found, deviation)
    assert np.mean((ratios > 1 / 3) & (ratios < 3)) >= 0.9
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("deviation", [1e-12, 1e-7, 1e-3])
def test_gaussian_noise_is_measured_within_a_factor_of_three(deviation):
    rng = np.random.default_rng(0)
    found = [noise_of(lambda x: np.exp(x) + deviation * rng.normal()) for _ in range(100)]
    assert_within_a_factor_of_three(found, deviation)


@pytest.mark.parametrize("decimals", [2, 5, 8, 11])
def test_rounding_is_measured_within_a_factor_of_three(decimals):
    rates = np.linspace(0.5, 1.5, 40)
    found = [noise_of(lambda x, k=k: round(np.exp(k * x), decimals)) for k in rates]
    assert_within_a_factor_of_three(found, 10.0**-decimals / 12**0.5)


@pytest.mark.parametrize(
    "fun",
    [np.exp, lambda x: 1e9 + x * x, lambda x: 1 + abs(x - 1), lambda x: 1 + abs(x - 1.000001)],
    ids=["smooth", "large constant", "on a kink", "beside a kink"],
)
def test_an_exact_function_has_no_noise(fun):
    assert noise_of(fun) == 0


def differentiate(units, factor, x):
    """The gradient at `x` and the next steps, measured in other units and converted back."""

    def fun(z):
        return factor * np.cosh(z / units - [1, -2]).sum()

    def sweep(z, moved, wanted):
        return np.array([fun(row) for row in np.where(np.eye(2), moved, z)])

    z = x * units
    differences = Differences(Scales(space_of(z), None), DifferenceOptions())
    with np.errstate(all="ignore"):
        gradient = differences.derivative(sweep, z, fun(z), fun(z), EPS)
    return gradient * units / factor, differences.steps(z, EPS) / units


@pytest.mark.parametrize("x", [(0.5, 0.7), (0.0, 0.0)], ids=["sized", "zeros"])
@pytest.mark.parametrize(
    ("units", "factor"), [((1, 1), 1e-30), ((1e9, 1e9), 1), ((1e-9, 1e-9), 1e20), ((1e-7, 1e5), 1)]
)
def test_difference_steps_do_not_depend_on_the_units(units, factor, x):
    gradient, steps = differentiate(np.array(units), factor, np.array(x))
    _, plain_steps = differentiate(np.ones(2), 1, np.array(x))
    assert_allclose(gradient, np.sinh(np.subtract(x, [1, -2])), rtol=1e-6)
    assert_allclose(np.log2(steps / plain_steps), 0, atol=1)
