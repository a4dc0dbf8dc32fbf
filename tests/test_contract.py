"""The promises that every method keeps. A method joins each test by its declaration."""

import copy
import gc
import inspect
import pickle
import time
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import array_api_compat
import numpy as np
import pytest
import scipy.optimize
from backends import count_transfers, host, like, namespace
from cases import BOWL, QUADRATIC, ROSENBROCK, each_method, gradient_in, linear_case
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning

import minimize_ext

every = each_method()
by_iteration = each_method(lambda spec: not spec.reports_calls)
with_gradient = each_method(lambda spec: spec.gradient)
with_bounds = each_method(lambda spec: spec.bounds)
starts_outside = pytest.mark.filterwarnings("ignore:Initial guess is not within")


def recorder(calls):
    """Wraps the user's functions so that `calls` gains (name, copy of x) for each call."""

    def wrap(name, function):
        def recorded(x):
            calls.append((name, host(x)))
            return function(x)

        return recorded

    return wrap


def assert_same_run(a, b):
    assert_array_equal(host(a.x), host(b.x))
    assert (a.fun, a.nit, a.nfev, a.status) == (b.fun, b.nit, b.nfev, b.status)


@every
def test_result_through_scipy(method):
    result = scipy.optimize.minimize(x0=BOWL.x0, method=method, **BOWL.inputs(method))
    assert isinstance(result, OptimizeResult)
    assert result.success is True
    assert_allclose(result.x, BOWL.solution, atol=1e-3)
    assert isinstance(result.fun, float)
    assert result.fun == pytest.approx(BOWL.fun(result.x), rel=1e-14)
    assert isinstance(result.message, str)
    assert {type(result[name]) for name in ("status", "nit", "nfev")} == {int}
    if method.spec.gradient and not method.spec.residuals:
        assert_allclose(gradient_in(result), BOWL.jac(result.x), atol=1e-14)
    assert_same_run(result, pickle.loads(pickle.dumps(result)))
    assert_same_run(result, method(x0=BOWL.x0, **BOWL.inputs(method)))


@every
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("derivatives", [True, False])
def test_arrays_stay_where_they_are(method, backend, dtype, derivatives):
    x0 = backend.array(BOWL.x0, dtype)

    def check(x):
        assert (type(x), x.dtype, tuple(x.shape)) == (type(x0), x0.dtype, (3,))
        assert array_api_compat.device(x) == array_api_compat.device(x0)

    def wrap(name, function):
        return lambda x: (check(x), function(x))[1]

    result = BOWL.solve(method, x0, derivatives, wrap, callback=check)
    assert result.success, result.message
    check(result.x)
    assert isinstance(result.fun, float)
    assert_allclose(host(result.x), BOWL.solution, atol=1e-3 if dtype == "float64" else 2e-2)


@each_method(lambda spec: not spec.constraints)
def test_only_small_things_cross_to_the_host(method, device):
    largest = []
    for n in (40, 80):
        case = linear_case(np.diag(np.linspace(1, 3, n)), np.ones(n), np.zeros(n))
        with count_transfers(device) as sizes:
            case.solve(method, device.array(case.x0), options={"maxiter": 3, "maxfev": 200})
        largest.append(max(sizes))
    assert largest[1] <= max(largest[0], 16)


@every
def test_xp_option_through_scipy(method, backend):
    result = scipy.optimize.minimize(
        x0=QUADRATIC.x0, method=method, options={"xp": backend.xp}, **QUADRATIC.inputs(method)
    )
    assert type(result.x) is type(backend.array([0.0]))
    assert_allclose(host(result.x), QUADRATIC.solution, atol=1e-3)


@with_gradient
def test_joint_value_and_gradient(method, backend):
    given = BOWL.inputs(method)
    fun, jac, points = given.pop("fun"), given.pop("jac"), []

    def both(x):
        points.append(x)
        return fun(x), jac(x)

    result = scipy.optimize.minimize(
        both, BOWL.x0, method=method, jac=True, options={"xp": backend.xp}, **given
    )
    assert_allclose(host(result.x), BOWL.solution, atol=1e-3)
    assert result.nfev == len(points)


@every
def test_args_reach_every_function(method):
    given = {
        name: lambda x, shift, function=function: function(x - shift)
        for name, function in QUADRATIC.inputs(method).items()
    }
    result = scipy.optimize.minimize(x0=[0, 0], args=2.0, method=method, **given)
    assert_allclose(result.x, [3, 0], atol=1e-3)


@every
@pytest.mark.parametrize("derivatives", [True, False])
def test_counters_are_true(method, derivatives):
    calls = []
    result = BOWL.solve(method, None, derivatives, recorder(calls))
    counts = Counter(name for name, _ in calls)
    assert result.nfev == counts["fun"]
    if derivatives:
        assert (result.get("njev", 0), result.get("nhev", 0)) == (counts["jac"], counts["hess"])


@every
@pytest.mark.parametrize(("f", "x"), [(1e-12, 1), (1e12, 1), (1, 1e-8), (1, 1e8), (1e-30, 1e5)])
def test_units_do_not_matter(method, f, x):
    result = BOWL.rescaled(f, x).solve(method)
    assert result.success, result.message
    assert_allclose(result.x / x, BOWL.solution, atol=1e-3)


@every
@pytest.mark.parametrize("derivatives", [True, False])
@pytest.mark.parametrize("case", [BOWL, QUADRATIC], ids=["bowl", "quadratic"])
def test_warm_starts_succeed(method, case, derivatives):
    for x0 in (np.array(case.solution), case.solve(method, None, derivatives).x):
        result = case.solve(method, x0, derivatives)
        assert result.success, result.message
        assert_allclose(result.x, case.solution, atol=1e-3)


@every
def test_input_as_people_give_it(method):
    clean = QUADRATIC.solve(method, options={"maxiter": 500})
    for x0 in (
        [3, 3],
        (3.0, 3),
        np.array([3, 3]),
        np.array([3, 3], ">f8"),
        np.array([3.0, 0, 3.0])[::2],
    ):
        assert_same_run(clean, QUADRATIC.solve(method, x0, options={"maxiter": 5e2}))
    name = (method.spec.scipy_name or method.__name__).swapcase()
    by_name = minimize_ext.minimize(
        x0=[3, 3], method=name, options={"maxiter": 500}, **QUADRATIC.inputs(method)
    )
    assert_same_run(clean, by_name)
    single = linear_case([[2.0]], [1.5], [4.0]).solve(method, 4)
    assert single.success
    assert_allclose(single.x, [1.5], atol=1e-3, strict=True)


@every
def test_user_code_cannot_corrupt_a_run(method):
    kept = []

    def hostile(name, function):
        buffer = []

        def call(x):
            value = function(x)
            x[...] = np.nan
            kept.append(x)
            if not buffer:
                buffer.append(np.array(value))
            buffer[0][...] = value
            return buffer[0]

        return call

    x0 = np.array(BOWL.x0)
    for derivatives in (True, False):
        result = BOWL.solve(method, x0, derivatives, hostile, callback=lambda x: x.fill(np.nan))
        assert_same_run(result, BOWL.solve(method, None, derivatives))
    assert_array_equal(x0, BOWL.x0)
    assert np.isnan(kept).all()


@by_iteration
def test_callbacks_see_iterates_that_stay_as_they_were(method):
    seen = []

    def callback(intermediate_result):
        seen.append((intermediate_result.x, intermediate_result.x.copy(), intermediate_result.fun))

    result = BOWL.solve(method, callback=callback, options={"return_all": True})
    assert_same_run(result, BOWL.solve(method))
    assert len(seen) == result.nit - method.solver.unwatched == len(result.allvecs) - 1
    assert_array_equal(result.allvecs[0], BOWL.x0)
    for (x, then, f), recorded in zip(seen, result.allvecs[1:], strict=True):
        assert_array_equal(x, then)
        assert_array_equal(x, recorded)
        assert f == pytest.approx(BOWL.fun(x), rel=1e-14)


@each_method(lambda spec: spec.reports_calls)
@pytest.mark.parametrize("calls", [1, 3, 30])
def test_a_callback_after_each_call_sees_the_best_point_and_may_stop_there(method, calls):
    seen, points = [], []

    def callback(intermediate_result):
        seen.append(intermediate_result)
        if len(seen) == calls:
            raise StopIteration

    result = ROSENBROCK.solve(method, wrap=recorder(points), callback=callback)
    values = [ROSENBROCK.fun(x) for _, x in points]
    assert (result.success, result.nfev) == (False, calls)
    assert_array_equal([each.fun for each in seen], np.minimum.accumulate(values))
    assert_array_equal([ROSENBROCK.fun(each.x) for each in seen], np.minimum.accumulate(values))
    assert_array_equal(result.x, seen[-1].x)
    assert_same_run(BOWL.solve(method, callback=lambda x: None), BOWL.solve(method))


@by_iteration
def test_stop_iteration_ends_the_run_at_that_iterate(method):
    seen = []

    def callback(x):
        seen.append(x)
        if len(seen) == 2:
            raise StopIteration

    result = ROSENBROCK.solve(method, callback=callback)
    assert (result.success, result.nit) == (False, 2 + method.solver.unwatched)
    assert "callback" in result.message
    assert_array_equal(result.x, seen[-1])


@with_bounds
@pytest.mark.parametrize("derivatives", [True, False])
@starts_outside
def test_bounds_are_kept(method, backend, derivatives):
    calls = []
    bounds = [(None, 5), (-1.5, None)]
    x0 = backend.array([7.0, 3.0])
    result = QUADRATIC.solve(method, x0, derivatives, recorder(calls), bounds=bounds)
    assert result.success, result.message
    assert_allclose(host(result.x), [1, -1.5], atol=1e-3)
    assert all(x[0] <= 5 and x[1] >= -1.5 for _, x in calls)


@with_bounds
def test_every_form_of_bounds(method):
    clean = QUADRATIC.solve(method, bounds=[(0.0, 5.0), (0.0, 5.0)])
    assert_allclose(clean.x, [1, 0], atol=1e-3)
    for bounds in ([(0, 5)], np.array([[0, 5], [0, 5]]), Bounds(0, 5), Bounds([0, 0], 5)):
        assert_same_run(clean, QUADRATIC.solve(method, bounds=bounds))
    for bounds in ([(1, 0), (0, 5)], [(0, 5)] * 3, [(np.inf, np.nan)], [0, 5, 6]):
        with pytest.raises(ValueError, match="ound"):
            QUADRATIC.solve(method, bounds=bounds)


@with_bounds
@pytest.mark.parametrize("derivatives", [True, False])
@starts_outside
def test_equal_bounds_fix_variables(method, derivatives):
    for bounds, expected in [([(2, 2), (None, None)], [2, -2]), ([(2, 2), (1, 1)], [2, 1])]:
        result = QUADRATIC.solve(method, None, derivatives, bounds=bounds)
        assert result.success, result.message
        assert result.x[0] == 2
        assert_allclose(result.x, expected, atol=1e-3)


@with_bounds
def test_float32_stays_inside_float64_bounds(method):
    calls = []
    QUADRATIC.solve(method, np.float32([3, 3]), wrap=recorder(calls), bounds=[(0, 5), (0.7, 5)])
    assert min(float(x[1]) for _, x in calls) >= 0.7


@every
def test_nothing_is_ignored(method):
    if not method.spec.bounds:
        with pytest.raises(ValueError, match="lbfgsb"):
            QUADRATIC.solve(method, bounds=[(0, 5)] * 2)
    if not method.spec.constraints:
        with pytest.raises(ValueError, match="slsqp"):
            QUADRATIC.solve(method, constraints={"type": "ineq", "fun": lambda x: x[1]})
    with pytest.warns(OptimizeWarning, match="Did you mean 'maxiter'"):
        QUADRATIC.solve(method, options={"max_iter": 5})


@every
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_function_that_is_never_finite_fails(method, backend, bad):
    def wrap(name, function):
        return lambda x: namespace(x).full_like(function(x), bad if name == "fun" else 0)

    result = QUADRATIC.solve(method, backend.array([1.0, 2.0]), wrap=wrap)
    assert not result.success
    assert "not finite" in result.message


@every
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("derivatives", [True, False])
def test_steps_that_leave_the_domain_are_shortened(method, bad, derivatives):
    def wrap(name, function):
        return lambda x: np.where(x[1] > -2.05 and x[0] > 0.95, function(x), bad)

    result = QUADRATIC.solve(method, None, derivatives, wrap)
    assert result.success, result.message
    assert_allclose(result.x, QUADRATIC.solution, atol=1e-3)


@with_gradient
def test_a_wrong_gradient_is_named(method):
    def wrap(name, function):
        return (lambda x: -function(x)) if name == "jac" else function

    result = QUADRATIC.solve(method, np.zeros(2), wrap=wrap)
    assert not result.success
    assert "check_gradient" in result.message
    assert result.fun <= QUADRATIC.fun(np.zeros(2))


@with_gradient
def test_a_gradient_of_the_wrong_length_is_refused(method):
    def wrap(name, function):
        return (lambda x: function(x)[..., :1]) if name == "jac" else function

    with pytest.raises(ValueError, match=r"1,?\).*2,?\)"):
        QUADRATIC.solve(method, wrap=wrap)


@every
@pytest.mark.parametrize("derivatives", [True, False])
@pytest.mark.parametrize("limit", [1, 2, 5, 10])
def test_evaluation_limit(method, derivatives, limit):
    calls = []
    result = ROSENBROCK.solve(method, None, derivatives, recorder(calls), options={"maxfev": limit})
    values = [ROSENBROCK.fun(x) for name, x in calls if name == "fun"]
    assert not result.success
    assert result.nfev == len(values) <= limit
    assert result.fun == pytest.approx(ROSENBROCK.fun(result.x), rel=1e-14)
    # The points that differences use are not candidates.
    assert result.fun <= min(values) * (1 + (1e-14 if derivatives else 1e-2))


@every
def test_iteration_and_time_limits(method):
    result = ROSENBROCK.solve(method, options={"maxiter": 2})
    assert not result.success
    assert result.nit <= 2

    def slow(name, function):
        return lambda x: (time.sleep(0.01), function(x))[1]

    result = ROSENBROCK.solve(method, wrap=slow, options={"maxtime": 0.025})
    assert not result.success
    assert "maxtime" in result.message
    assert result.nfev <= 4


@each_method(lambda spec: spec.dense)
def test_a_size_beyond_memory_is_refused_at_once(method):
    def never(x):
        raise AssertionError("called")

    with pytest.raises(MemoryError, match="lbfgsb"):
        method(never, np.zeros(1_000_000))


@every
def test_runs_repeat_in_threads_and_nested(method):
    alone = BOWL.solve(method)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda _: BOWL.solve(method), range(3)):
            assert_same_run(alone, result)

    def nesting(name, function):
        return lambda x: (QUADRATIC.solve(method, options={"maxiter": 2}), function(x))[1]

    assert_same_run(alone, BOWL.solve(method, wrap=nesting))


@every
@pytest.mark.parametrize("derivatives", [True, False])
def test_a_finished_run_holds_on_to_nothing(method, derivatives):
    class Data:
        pass

    def run():
        data = Data()
        given = {
            name: lambda x, _, function=function: function(x)
            for name, function in BOWL.inputs(method, derivatives).items()
        }
        return weakref.ref(data), method(x0=BOWL.x0, args=(data,), **given)

    gc.disable()
    try:
        data, result = run()
        assert result.success
        assert data() is None
    finally:
        gc.enable()


@every
def test_the_users_floating_point_settings_apply_to_their_code(method):
    def overflowing(name, function):
        return lambda x: function(x) * (like(x, 1e300) * 1e300)

    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        QUADRATIC.solve(method, wrap=overflowing)


@every
def test_disp_prints_a_summary(method, capsys):
    result = QUADRATIC.solve(method, options={"disp": True})
    assert f"Function evaluations: {result.nfev}" in capsys.readouterr().out


@every
def test_the_method_object(method):
    assert getattr(minimize_ext, method.spec.name) is method
    assert pickle.loads(pickle.dumps(method)) is copy.deepcopy(method) is method
    assert method.spec.name in repr(method)
    assert {"fun", "x0", "maxiter"} <= set(inspect.signature(method).parameters)
    assert "Parameters" in method.__doc__
    if name := method.spec.scipy_name:
        assert method == name
        assert method.lower() == name.lower()
        assert method in {name.lower()}
    else:
        assert not hasattr(method, "lower")
