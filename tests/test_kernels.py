"""A rule gives the same values run directly, as a Numba loop and as a CUDA kernel."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends import BACKENDS, host
from numpy.testing import assert_allclose, assert_array_equal

from minimize_ext import lbfgsb
from minimize_ext._parts.arrays import space_of
from minimize_ext._parts.arrays.linear import norm
from minimize_ext._parts.arrays.numpy_space import COMPILED_FROM


def everything(op, x, m, limit, rows, weights, rate, squared):
    m *= 0.9
    m += x * x if squared else x
    inside = (x > -limit) & (x <= limit)
    moved = op.minimum(op.maximum(x - rate * m / (1 + op.sqrt(abs(m))), -limit), limit)
    mixed = op.where(inside, op.matmul(weights, rows * rows), 2 - x)
    return moved, inside, op.dot(x, mixed), op.matmul(rows, op.keep(x, inside)), op.max_abs(m)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n", [3, 4 * COMPILED_FROM + 17])
def test_fused_rules_match_plain_numpy(backend, dtype, n):
    rng = np.random.default_rng(0)
    x, m, rows, weights = (rng.normal(size=s).astype(dtype) for s in (n, n, (3, n), 3))
    plain = space_of(np.zeros(1))
    expected_m = m.astype(float)
    expected = everything(plain, x.astype(float), expected_m, 1.0, rows, weights, 0.25, True)

    x, m, rows, weights, limit = (backend.array(a, dtype) for a in (x, m, rows, weights, [1]))
    limit = backend.xp.broadcast_to(limit, (n,))
    found = space_of(x).compile(everything)(x, m, limit, rows, weights, 0.25, True)
    tolerance = 30 * np.finfo(dtype).eps
    assert found[0].dtype == m.dtype == x.dtype
    for value, right in zip((m, *found), (expected_m, *expected), strict=True):
        scale = n**0.5 if np.size(right) <= 3 else 1
        assert_allclose(host(value), right, rtol=10 * tolerance, atol=scale * tolerance)


def largest(op, x):
    return (op.max_abs(x),)


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("n", [5, COMPILED_FROM + 1])
def test_the_maximum_shows_what_is_not_finite(backend, bad, n):
    for where in (0, n // 2, n - 1):
        x = np.ones(n)
        x[where] = bad
        space = space_of(x := backend.array(x))
        assert_array_equal(space.floats(*space.compile(largest)(x)), abs(bad))


@pytest.mark.parametrize("size", [1e200, 1e-200, 0.0])
@pytest.mark.parametrize("n", [4, 10_000])
def test_a_norm_survives_squares_that_are_out_of_range(backend, size, n):
    x = backend.array(np.full(n, size))
    with np.errstate(all="ignore"):
        assert norm(space_of(x), x) == pytest.approx(size * n**0.5, rel=1e-12, abs=0)


def test_a_rule_that_branches_on_a_value_is_refused():
    x = np.ones(COMPILED_FROM)
    with pytest.raises(TypeError, match=r"op\.where"):
        space_of(x).compile(lambda op, x: (x if x > 0 else -x,))(x)


def large_solve(_=None):
    weight = np.linspace(1, 50, 4 * COMPILED_FROM)

    def fun(x):
        g = weight * (x - 1)
        return np.sum(g * (x - 1)) / 2, g

    return lbfgsb(fun, np.zeros_like(weight), jac=True, maxiter=5).x


def test_large_solves_repeat_in_threads():
    alone = large_solve()
    with ThreadPoolExecutor(2) as pool:
        for x in pool.map(large_solve, range(2)):
            assert_array_equal(x, alone)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_large_solves_repeat_after_a_fork():
    before = large_solve()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(large_solve).get(60), before)


@pytest.mark.gpu
def test_float32_sums_stay_accurate_over_1e8_terms():
    cupy = BACKENDS["cupy"].xp
    x = cupy.random.default_rng(0).random(10**8, dtype=cupy.float32)
    exact = float((x.astype(float) ** 2).sum())
    assert float(space_of(x).dot(x, x)) == pytest.approx(exact, rel=2e-7)


@pytest.mark.gpu
def test_the_current_stream_is_used():
    import cupy

    weight = cupy.linspace(1, 50, 10**6)

    def solve():
        def fun(x):
            return weight @ (x - 1) ** 2 / 2, weight * (x - 1)

        return lbfgsb(fun, cupy.zeros_like(weight), jac=True, maxiter=20).x.get()

    on_default = solve()
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(solve(), on_default)
