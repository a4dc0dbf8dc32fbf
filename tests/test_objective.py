"""The wrapper around `fun`: what it accepts as a value, and how it counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import rosen, rosen_der

from minimize_ext import bfgs, nelder_mead, newton_cg


def test_complex_steps_on_a_gradient_that_comes_with_the_value():
    calls = []

    def joint(x):
        calls.append(x.dtype.kind)
        return rosen(x), rosen_der(x)

    result = newton_cg(joint, [-1.2, 1], jac=True, hess="cs")
    assert result.success
    assert_allclose(result.x, 1, atol=1e-4)
    assert "c" in calls
    assert result.nfev == len(calls)


def test_a_value_may_be_a_python_int():
    result = nelder_mead(lambda x: round(1e12 * float((x - 1) @ (x - 1))), [3.0, 0.0])
    assert type(result.fun) is float
    assert_allclose(result.x, 1, atol=1e-4)


def test_a_vectorized_function_must_give_a_value_for_each_row():
    with pytest.raises(ValueError, match=r"one value for each of 2 points.*rows of x"):
        bfgs(lambda x: np.sum(x**2), [1.0, 2.0], vectorized=True)
