"""The promises of `minimize_batch`, which every method keeps row by row."""

import gc
import time
import weakref

import array_api_compat
import numpy as np
import pytest
from backends import count_transfers, host, like, namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, OptimizeWarning

import minimize_ext
from minimize_ext import minimize_batch
from minimize_ext._front.batch import BATCH_SOLVERS
from minimize_ext._run import batch_functions

every = pytest.mark.parametrize("method", BATCH_SOLVERS)
# One method for each batch solver, and for each of its two ways of tuning a rate.
KINDS = ["bfgs", "lbfgsb", "gauss_newton", "nelder_mead", "gradient_descent", "adam"]
kinds = pytest.mark.parametrize("method", KINDS)
with_gradient = pytest.mark.parametrize("method", [m for m in KINDS if m != "nelder_mead"])
either_way = pytest.mark.parametrize("derivatives", [True, False])

MIX = np.array([[2.0, 1.0], [-1.0, 3.0], [0.0, 0.0]]) / 4
CENTRES = np.random.default_rng(0).uniform(0.5, 2, (6, 2)) * [1, -1]
STARTS = np.random.default_rng(1).uniform(2, 3, (6, 2))


def mixed(x, centres):
    # Entry by entry: a matrix product may round differently for another number of rows.
    d = x - centres
    return d[:, :1] * like(x, MIX[:, 0]) + d[:, 1:] * like(x, MIX[:, 1]) + like(x, [0, 0, 0.5])


def residuals(x, centres):
    return namespace(x).sinh(mixed(x, centres))


def jacobians(x, centres):
    return namespace(x).cosh(mixed(x, centres))[:, :, None] * like(x, MIX)


def costs(x, centres):
    return namespace(x).sum(residuals(x, centres) ** 2, axis=1) / 2


def gradients(x, centres):
    return namespace(x).sum(residuals(x, centres)[:, :, None] * jacobians(x, centres), axis=1)


def functions(method, derivatives=True):
    fun, jac = (residuals, jacobians) if method == "gauss_newton" else (costs, gradients)
    return {"fun": fun, "jac": jac} if derivatives and method != "nelder_mead" else {"fun": fun}


def solve(method, derivatives=True, x0=STARTS, centres=CENTRES, wrap=lambda name, f: f, **more):
    """Minimise a bowl around each of the centres, with each function passed through `wrap`."""
    given = {name: wrap(name, f) for name, f in functions(method, derivatives).items()}
    return minimize_batch(x0=x0, method=method, data=(centres,), **given, **more)


def recorder(calls):
    """Wraps `fun` so that `calls` gains the rows of x and the problem that each belongs to."""

    def wrap(name, function):
        def recorded(x, centres):
            problems = abs(host(centres)[:, :1] - CENTRES[:, 0]).argmin(axis=1)
            calls.extend(zip(problems, host(x), strict=True))
            return function(x, centres)

        return recorded if name == "fun" else function

    return wrap


def assert_same_rows(a, b, rows=slice(None)):
    for name in ("x", "fun", "status", "nit", "nfev"):
        assert_array_equal(a[name][rows], b[name], err_msg=name)


@every
@either_way
def test_each_row_is_solved_and_counted(method, derivatives):
    calls = []
    result = solve(method, derivatives, wrap=recorder(calls))
    assert_array_equal(result.success, np.ones(6, bool), strict=True)
    assert_array_equal(result.status, 0)
    assert_allclose(result.x, CENTRES, atol=1e-4)
    assert_allclose(result.fun, costs(result.x, CENTRES), rtol=1e-14)
    assert_array_equal(result.nfev, np.bincount([problem for problem, _ in calls]))
    assert (result.nit > 0).all()
    assert result.message.startswith("6 of 6: Optimization terminated successfully")
    if method != "nelder_mead":
        assert_allclose(result.jac, gradients(result.x, CENTRES), atol=1e-6)


@pytest.mark.parametrize("method", ["lbfgsb", "gauss_newton", "nelder_mead", "rmsprop"])
@pytest.mark.parametrize(("dtype", "derivatives"), [("float64", True), ("float32", False)])
def test_arrays_stay_where_they_are(method, backend, dtype, derivatives):
    x0, centres = backend.array(STARTS[:3], dtype), backend.array(CENTRES[:3], dtype)

    def check(x):
        assert (type(x), x.dtype, x.shape[1]) == (type(x0), x0.dtype, 2)
        assert array_api_compat.device(x) == array_api_compat.device(x0)

    def wrap(name, function):
        return lambda x, centres: (check(x), function(x, centres))[1]

    bounds = [(-5, 5), (backend.array(CENTRES[:3, 1] - 1), None)]
    result = solve(method, derivatives, x0, centres, wrap, bounds=bounds)
    check(result.x)
    assert {type(value) for value in result.values()} == {type(x0), str}
    assert result.fun.dtype == x0.dtype
    assert host(result.success).all(), result.message
    assert_allclose(host(result.x), CENTRES[:3], atol=1e-4 if dtype == "float64" else 1e-2)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("bfgs", {"hess_inv0": np.eye(2), "gtol": 1e-5, "norm": 2, "maxfev": 500}),
        ("lbfgsb", {"maxcor": 3, "diff": "3-point"}),
        ("gauss_newton", {"loss": "soft_l1", "x_scale": [1, 2]}),
        ("adam", {"amsgrad": True, "gtol": 1e-5}),
        ("momentum", {"learning_rate": 0.5, "momentum": 0.5}),
    ],
)
def test_options_on_every_backend(method, options, backend):
    result = solve(method, "diff" not in options, 2 * CENTRES, options=options | {"xp": backend.xp})
    assert type(result.x) is type(backend.array([0.0]))
    assert host(result.success).all(), result.message
    assert_allclose(host(result.x), CENTRES, atol=1e-3)


def test_a_kink_on_every_backend(backend):
    def fun(x):
        return backend.xp.sum(abs(x - 1), axis=1), backend.xp.sign(x - 1)

    result = minimize_batch(fun, backend.array(1 + 1e-9 * CENTRES), jac=True)
    assert_allclose(host(result.x), 1, atol=1e-8)


@pytest.mark.parametrize("method", ["bfgs", "gauss_newton", "adam"])
def test_a_round_waits_for_the_device_once(method, device):
    def transfers(maxiter):
        x0, centres = (device.array(np.tile(a[0], (40, 1))) for a in (STARTS, CENTRES))
        with count_transfers(device) as sizes:
            result = solve(method, True, x0, centres, options={"maxiter": maxiter})
        assert max(sizes) < 20
        return len(sizes), host(result.nfev)[0]

    waits, rounds = np.subtract(transfers(3), transfers(1))
    assert waits == rounds > 0


@kinds
@either_way
@pytest.mark.parametrize("bounds", [None, [(1, 5), (-5, 5)]])
def test_problems_do_not_affect_each_other(method, derivatives, bounds, monkeypatch):
    centres, x0 = CENTRES.copy(), STARTS.copy()
    centres[1, 0] = x0[4, 1] = np.nan
    together = solve(method, derivatives, x0, centres, bounds=bounds)
    assert_array_equal(together.success, [True, False, True, True, False, True])
    assert "2 of 6, first in row 1: NaN" in together.message
    assert_same_rows(
        together, solve(method, derivatives, x0[2:3], centres[2:3], bounds=bounds), [2]
    )

    monkeypatch.setattr(batch_functions, "_LEAST_BLOCK", 4)
    monkeypatch.setattr(batch_functions, "_HOST_BLOCK", 1)
    in_blocks = solve(method, derivatives, x0, centres, bounds=bounds, options={"maxtime": 1e6})
    assert_same_rows(together, in_blocks)


@kinds
def test_units_do_not_matter(method):
    f_units, x_units = np.array([[1e-12, 1e12, 1, 1, 1e-30, 1], [1, 1, 1e-8, 1e8, 1e5, 1]])
    fitting, given = method == "gauss_newton", functions(method)
    weights = f_units[:, None] ** 0.5 if fitting else f_units

    def fun(x, centres, weight, unit):
        return weight * given["fun"](x / unit, centres)

    def jac(x, centres, weight, unit):
        return (given["jac"](x / unit, centres).T * (weight.ravel() / unit.ravel())).T

    result = minimize_batch(
        fun,
        STARTS * x_units[:, None],
        method=method,
        jac=jac if "jac" in given else None,
        data=(CENTRES, weights, x_units[:, None]),
    )
    assert result.success.all(), result.message
    assert_allclose(result.x / x_units[:, None], CENTRES, atol=1e-3)


@kinds
@either_way
def test_warm_starts_succeed(method, derivatives):
    for x0 in (CENTRES, solve(method, derivatives).x):
        result = solve(method, derivatives, x0)
        assert result.success.all(), result.message
        assert_allclose(result.x, CENTRES, atol=1e-4)


@kinds
@either_way
def test_bounds_of_each_problem_are_kept(method, derivatives):
    lower, upper = CENTRES - 1, np.full((6, 2), np.inf)
    lower[0, 0] += 1.3
    upper[1, 1] = CENTRES[1, 1] - 0.2
    lower[2, 1] = upper[2, 1] = 0.0
    lower[3] = upper[3] = 1.0
    calls = []
    result = solve(method, derivatives, wrap=recorder(calls), bounds=Bounds(lower, upper))
    assert result.success.all(), result.message
    assert all((lower[k] <= x).all() and (x <= upper[k]).all() for k, x in calls)
    for k, centre in enumerate(CENTRES):
        alone = minimize_ext.lbfgsb(
            lambda x, c: costs(x[None], c)[0],
            STARTS[k],
            (centre,),
            bounds=Bounds(lower[k], upper[k]),
        )
        assert_allclose(result.x[k], alone.x, atol=1e-4)


def test_every_form_of_bounds():
    clean = solve("lbfgsb", bounds=[(1.0, 5.0), (1.0, 5.0)])
    assert_array_equal(clean.x[:, 1], 1)
    ones = np.ones((6, 2))
    for bounds in (
        [(1, 5)],
        (1, 5),
        np.array([[1, 5], [1, 5]]),
        Bounds(1, 5),
        Bounds(ones, 5),
        Bounds(ones[:, :1], [5, 5]),
        np.stack([ones, 5 * ones], axis=-1),
        [(ones[:, 0], 5), (1, 5 * ones[:, 0])],
    ):
        assert_same_rows(clean, solve("lbfgsb", bounds=bounds))
    for bounds in (
        [(1, 0), (0, 5)],
        [(0, 5)] * 3,
        [0, 5, 9],
        (ones, 5 * ones),
        Bounds(ones[:4], 5),
        [(ones[:, 0], 5), (ones[:3, 0], 5)],
    ):
        with pytest.raises(ValueError, match="ound"):
            solve("lbfgsb", bounds=bounds)
    assert not solve("lbfgsb", bounds=[(ones[:, 0], 0), (0, 1)]).success.any()


def test_float32_stays_inside_float64_bounds():
    for low in (0.7, np.full(6, 0.7)):
        calls = []
        solve("bfgs", x0=np.float32(STARTS), wrap=recorder(calls), bounds=[(0, 5), (low, 5)])
        assert 0.7 <= min(float(x[1]) for _, x in calls) < 0.7001


@kinds
@either_way
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_steps_that_leave_the_domain_are_shortened(method, derivatives, bad):
    def wrap(name, function):
        return lambda x, c: np.where((x > c - 0.05).all(axis=1), function(x, c).T, bad).T

    result = solve(method, derivatives, np.add(CENTRES, [2, 4]), wrap=wrap)
    assert result.success.all(), result.message
    assert_allclose(result.x, CENTRES, atol=1e-4)


@with_gradient
def test_a_wrong_gradient_is_named(method):
    def wrap(name, function):
        def wrong_in_the_first_row(x, centres):
            return (function(x, centres).T * np.where(centres[:, 0] == CENTRES[0, 0], -1, 1)).T

        return wrong_in_the_first_row if name == "jac" else function

    x0 = np.zeros((6, 2))
    result = solve(method, x0=x0, wrap=wrap)
    assert_array_equal(result.success, np.arange(6) > 0)
    assert "check_gradient" in result.message
    assert result.fun[0] <= costs(x0, CENTRES)[0]


@pytest.mark.parametrize("method", [m for m in KINDS if m != "gauss_newton"])
def test_an_unbounded_problem_is_named(method):
    def fun(x, sign):
        return sign * np.sum((x - 1) ** 2, axis=1)

    result = minimize_batch(fun, STARTS[:2], method=method, data=np.array([1, -1]))
    assert_array_equal(result.success, [True, False])
    assert "unbounded" in result.message


@kinds
def test_user_code_cannot_corrupt_a_run(method):
    def hostile(name, function):
        buffers = {}

        def call(x, centres):
            value = function(x, centres)
            x[...] = np.nan
            buffer = buffers.setdefault(len(x), value.copy())
            buffer[...] = value
            return buffer

        return call

    x0 = STARTS.copy()
    for derivatives in (True, False):
        assert_same_rows(solve(method, derivatives, x0, wrap=hostile), solve(method, derivatives))
    assert_array_equal(x0, STARTS)


@with_gradient
def test_joint_values_and_derivatives_with_args(method):
    fun, jac = functions(method).values()

    def both(x, centres, shift):
        return fun(x, centres + shift), jac(x, centres + shift)

    result = minimize_batch(both, STARTS.tolist(), 1.0, method, jac=True, data=CENTRES)
    assert_same_rows(result, solve(method, centres=CENTRES + 1))


@kinds
@either_way
@pytest.mark.parametrize("limit", [0, 1, 2, 4])
def test_evaluation_limit(method, derivatives, limit):
    calls = []
    result = solve(method, derivatives, wrap=recorder(calls), options={"maxfev": limit})
    assert_array_equal(result.status, 1)
    assert_array_equal(result.nfev, limit)
    assert len(calls) == 6 * limit
    for k, x in calls:
        differenced = np.count_nonzero(x != STARTS[k]) == 1 and np.allclose(
            x, STARTS[k], 1e-4, 1e-4
        )
        assert differenced or result.fun[k] <= costs(x[None], CENTRES[k])[0] * (1 + 1e-12)


@kinds
def test_iteration_and_time_limits(method):
    result = solve(method, options={"maxiter": 2})
    assert not result.success.any()
    assert_array_equal(result.nit, 2)
    assert "maxiter" in result.message

    def slow(name, function):
        return lambda x, centres: (time.sleep(0.004), function(x, centres))[1]

    result = solve(method, wrap=slow, options={"maxtime": 0.001})
    assert not result.success.any()
    assert "maxtime" in result.message


def test_a_slow_problem_does_not_spend_the_time_of_the_others(monkeypatch):
    calls = []
    monkeypatch.setattr("minimize_ext._run.batch_driver.monotonic", lambda: len(calls))

    def fun(x, stiffness):
        calls.append(None)
        return stiffness * (x[:, 1] - x[:, 0] ** 2) ** 2 + (x[:, 0] - 1) ** 2 + x[:, 1] ** 2

    stiffness = np.array([0, 0, 0, 0, 0, 1e12])
    result = minimize_batch(fun, -STARTS, data=stiffness, options={"maxtime": 300})
    assert_array_equal(result.success, stiffness == 0)


def test_nothing_is_ignored():
    with pytest.warns(OptimizeWarning, match="Did you mean 'maxiter'"):
        solve("bfgs", options={"max_iter": 5})
    with pytest.warns(RuntimeWarning, match="does not use gradient"):
        solve("nelder_mead", jac=gradients)
    for name in ("history", "resume", "checkpoint", "workers", "batch_size", "noise"):
        with pytest.raises(ValueError, match=f"`{name}` is for single problems"):
            solve("adam", options={name: 2})
    with pytest.raises(ValueError, match="beta1"):
        solve("adam", options={"beta1": 2})
    for method in ("powell", "trust-constr", minimize_ext.slsqp, print):
        with pytest.raises(ValueError, match=r"cannot solve a batch\. Use one of bfgs"):
            minimize_batch(costs, STARTS, method=method)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"x0": STARTS[0]}, ValueError, r"shape \(B, n\)"),
        ({"data": (CENTRES[:2],)}, ValueError, r"data\[0\]` has shape \(2, 2\).*6 problems"),
        ({"fun": lambda x, c: costs(x, c).sum()}, ValueError, "one value for each of the 6 rows"),
        ({"fun": lambda x, c: (costs(x, c), gradients(x, c))}, ValueError, "pass jac=True"),
        ({"fun": lambda x, c: None}, TypeError, "returned None"),
        ({"fun": lambda x, _: costs(x, CENTRES)}, ValueError, "as `data`"),
        ({"jac": True}, ValueError, r"must return \(values, derivatives\)"),
        ({"jac": lambda x, c: gradients(x, c).T}, ValueError, r"\(2, 6\).*\(6, 2\)"),
        ({"method": "gauss_newton"}, ValueError, "a row of residuals"),
        ({"x0": np.zeros((100, 3000)), "data": ()}, MemoryError, "lbfgsb"),
    ],
)
def test_bad_input_is_named(changes, error, message, monkeypatch):
    monkeypatch.setattr("minimize_ext._parts.arrays.Space._free_bytes", lambda _: 2**33)
    with pytest.raises(error, match=message):
        minimize_batch(**({"fun": costs, "x0": STARTS, "data": (CENTRES,)} | changes))


def test_the_users_floating_point_settings_apply_to_their_code():
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        minimize_batch(lambda x: np.exp(1e3 * x[:, 0]), STARTS)


@kinds
def test_a_finished_run_holds_on_to_nothing(method):
    gc.disable()
    try:
        centres = CENTRES.copy()
        result, reference = solve(method, False, centres=centres), weakref.ref(centres)
        del centres
        assert result.success.all()
        assert reference() is None
    finally:
        gc.enable()


def test_progress_and_summary(capsys):
    result = solve("bfgs", options={"progress": True, "disp": True})
    printed = capsys.readouterr()
    assert "6/6" in printed.err
    assert result.message in printed.out
