"""Run by `test_jax.py`."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from cases import each_method, gradient_in
from numpy.testing import assert_allclose

from minimize_ext import adam, gauss_newton, lbfgsb, minimize

TARGET = jnp.array([1.0, -2])


def residuals(x):
    assert isinstance(x, jax.Array)
    return jnp.sinh(x - TARGET)


@jax.jit
def squares(x):
    return (residuals(x) ** 2).sum()


@each_method()
def test_every_method_takes_and_returns_jax_arrays(method):
    result = method(residuals if method.spec.residuals else squares, jnp.zeros(2))
    assert result.success and isinstance(result.x, jax.Array) and result.x.dtype == jnp.float32
    assert_allclose(result.x, TARGET, atol=1e-2)
    if method.spec.gradient and not method.spec.residuals:
        assert isinstance(gradient_in(result), jax.Array)


def test_fun_is_compiled_and_not_differenced():
    def run(maxiter):
        calls, start = [], jnp.linspace(0, 3, 50)
        result = lbfgsb(lambda x: calls.append(1) or jnp.cosh(x).sum(), start, maxiter=maxiter)
        return result, len(calls)

    (short, traces), (whole, as_many) = run(1), run(None)
    assert whole.success and short.nfev < whole.nfev < 50 and traces == as_many


def test_a_given_gradient_and_scipys_front_door():
    assert_allclose(minimize(squares, jnp.zeros(2), jac=jax.grad(squares)).x, TARGET, atol=1e-3)
    result = scipy.optimize.minimize(squares, [0, 0], method=lbfgsb, options={"xp": jnp})
    assert result.success and isinstance(result.x, jax.Array)


def test_a_tree_of_lists_and_dicts_with_bounds():
    def fun(p):
        (w, b), c = p["layer"], p["c"]
        return squares(w[0]) + (b**2).sum() + abs(c - 1j) ** 2

    start = {"layer": (jnp.zeros((1, 2)), jnp.ones(3)), "c": 0j}
    x = lbfgsb(fun, start, bounds={"layer": (0.5, None)}).x
    assert [*x] == ["layer", "c"] and type(x["layer"]) is tuple
    assert_allclose(x["layer"][0], [[1, 0.5]], atol=1e-2)
    assert_allclose(x["c"], 1j, atol=1e-2)


def test_functions_that_cannot_be_compiled_or_reversed():
    def branching(x):
        return squares(x) if x[0] < 5 else jnp.inf

    def looping(x):
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, squares(x)), (0, 0.0))[1]

    for fun in branching, looping:
        assert_allclose(lbfgsb(fun, jnp.zeros(2)).x, TARGET, atol=1e-3)


def test_a_residual_with_only_a_reverse_rule():
    double = jax.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, g: (2 * g,))
    assert_allclose(gauss_newton(lambda x: double(x) - TARGET, jnp.zeros(2)).x, TARGET / 2, 1e-4)


def test_compiling_does_not_freeze_random_numbers():
    rng, drawn = np.random.default_rng(0), []

    def fun(x):
        drawn.append(rng.normal())
        return ((x - drawn[-1]) ** 2).sum()

    adam(fun, jnp.zeros(1), learning_rate=0.1, maxiter=10)
    assert len(drawn) > 10


@pytest.mark.parametrize("leave", [float, np.asarray])
def test_what_jax_cannot_trace_gets_advice(leave):
    with pytest.raises(TypeError, match=r"JAX cannot follow `fun`.*jac='2-point'"):
        lbfgsb(lambda x: leave(squares(x)), jnp.zeros(2))
    assert lbfgsb(lambda x: leave(squares(x)), jnp.zeros(2), jac="3-point").success


def test_an_error_in_fun_is_its_own():
    with pytest.raises(AttributeError, match="missing"):
        lbfgsb(lambda x: x.missing, jnp.zeros(2))


def test_mini_batches_with_eps_as_the_stabiliser():
    X = jnp.asarray(np.random.default_rng(0).normal(size=(128, 2)))
    options = {"data": (X, X @ TARGET), "learning_rate": 0.1, "epochs": 50, "eps": 1e-7}
    result = adam(lambda w, X, y: ((X @ w - y) ** 2).mean(), jnp.zeros(2), **options)
    assert result.nfev < 210
    assert_allclose(result.x, TARGET, atol=1e-2)


@jax.tree_util.register_dataclass
@dataclass
class Parameters:
    x: jax.Array
    unused: None = None


def test_a_registered_class_as_the_variables():
    def fun(p):
        return squares(p.x)

    for jac in None, jax.grad(fun):
        assert_allclose(lbfgsb(fun, Parameters(jnp.zeros(2)), jac=jac).x.x, TARGET, atol=1e-3)


def test_a_gradient_that_cannot_be_differentiated_again():
    def on_host(x):
        return jax.pure_callback(lambda x: 2 * np.asarray(x), x, x)

    square = jax.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x), lambda x, g: (on_host(x) * g,))
    result = minimize(lambda x: square(x - TARGET).sum(), jnp.zeros(2), method="trust-exact")
    assert_allclose(result.x, TARGET, atol=1e-3)
