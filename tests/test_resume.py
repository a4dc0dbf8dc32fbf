"""A stopped run goes on, bit for bit, as if it had never stopped."""

import copy
import pickle
import time

import numpy as np
import pytest
import scipy.optimize
from backends import host
from cases import BOWL, ROSENBROCK, each_method, is_first_order
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import OptimizeResult

import minimize_ext
from minimize_ext import adam, bfgs, lbfgsb, trust_ncg

every = each_method()
BOUNDS = [(-2, 3), (-0.8, 2), (None, None)]
# Long enough for most methods to finish, so that the tests at the end are resumed too.
ITERATIONS = 30


def situations(method):
    """The ways to put `BOWL` to a method: with and without derivatives, bounds and constraints."""
    spec = method.spec
    extras = [{}, {"bounds": BOUNDS}] if spec.bounds else [{}]
    if spec.constraints:
        ring = {"type": "ineq", "fun": lambda x: 4.5 - x @ x}
        extras.append({"constraints": ring, "bounds": BOUNDS})
    for derivatives in (True, False) if spec.gradient else (False,):
        for extra in extras:
            yield {"derivatives": derivatives, **extra}


def solver_for(method, situation, x0=None, case=BOWL):
    def solve(callback=None, **options):
        options = {"maxiter": ITERATIONS} | options
        if method == "COBYLA":  # whose `maxiter` counts calls
            at_limit = stop_after(options.pop("maxiter"))
            callback = callback or at_limit
        return case.solve(method, x0, callback=callback, options=options, **situation)

    return solve


def assert_same_end(resumed, whole):
    assert_array_equal(host(resumed.x), host(whole.x))
    for name in ("fun", "nit", "status", "message"):
        assert resumed[name] == whole[name]


def assert_same_work(resumed, whole):
    assert_same_end(resumed, whole)
    for name in ("nfev", "njev", "nhev"):
        assert resumed.get(name) == whole.get(name)


def stop_after(iterations):
    def callback(intermediate_result):
        if intermediate_result.nit == iterations:
            raise StopIteration

    return callback


@every
def test_stopped_by_maxiter_at_every_iteration(method):
    for situation in situations(method):
        solve = solver_for(method, situation)
        whole, result = solve(), None
        for maxiter in range(1, whole.nit):
            result = solve(maxiter=maxiter, resume=result)
            assert result.nit == maxiter
        assert_same_work(solve(resume=result), whole)


@every
def test_stopped_by_maxfev_in_the_middle_of_steps(method):
    for situation in situations(method):
        solve = solver_for(method, situation)
        whole = solve()
        chained = None
        for maxfev in range(whole.nfev):  # each stop spoils a step, whose calls are made again
            chained = solve(maxfev=maxfev * 7 // 2, resume=chained)
            if chained.nit >= min(whole.nit - 1, 6):
                break
        spread = np.linspace(0, whole.nfev - 1, 6, dtype=int)
        stopped = [solve(maxfev=maxfev) for maxfev in {1, 2, 5, whole.nfev - 2, *spread}]
        for result in (*stopped, chained):
            resumed = solve(resume=result)
            assert_same_end(resumed, whole)
            assert resumed.nfev >= whole.nfev


@pytest.mark.parametrize("method", [bfgs, lbfgsb])
@pytest.mark.parametrize("steps", [{}, {"eps": 1e-8}, {"eps": 1e-4}], ids=str)
def test_differences_stopped_at_every_call(method, steps):
    solve = solver_for(method, {"derivatives": False})
    whole = solve(**steps)
    assert whole.success, whole.message
    for maxfev in range(whole.nfev):
        assert_same_end(solve(resume=solve(maxfev=maxfev, **steps)), whole)
    for maxiter in range(whole.nit):
        assert_same_work(solve(resume=solve(maxiter=maxiter, **steps)), whole)


@every
def test_stopped_by_callback(method):
    for situation in situations(method):
        solve = solver_for(method, situation)
        first = solve(stop_after(2))
        assert (first.success, first.nit) == (False, 2)
        # A callback that follows each call stops a step, whose calls are made again.
        assert_same = assert_same_end if method.spec.reports_calls else assert_same_work
        assert_same(solve(stop_after(9), resume=first), solve(stop_after(9)))


@every
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_on_every_backend(method, backend, dtype, tmp_path):
    situation = list(situations(method))[-1 if dtype == "float64" else 0]
    solve = solver_for(method, situation, backend.array(BOWL.x0, dtype))
    whole = solve(maxiter=3)
    first = solve(maxiter=3, maxfev=whole.nfev * 2 // 3, checkpoint=tmp_path / "run.npz")
    for source in (pickle.loads(pickle.dumps(first)), tmp_path / "run.npz"):
        resumed = solve(maxiter=3, resume=source)
        assert type(resumed.x) is type(whole.x)
        assert_same_end(resumed, whole)


@every
def test_on_another_device(method, device, tmp_path):
    situation, path = next(situations(method)), tmp_path / "run.npz"
    on_host = solver_for(method, situation)
    on_device = solver_for(method, situation, device.array(BOWL.x0))
    whole = on_host(maxiter=3)
    for begin, finish in [(on_host, on_device), (on_device, on_host)]:
        for source in (begin(maxiter=2, checkpoint=path), path):
            resumed = finish(maxiter=3, resume=source)
            assert isinstance(resumed.x, np.ndarray) == (finish is on_host)
            assert resumed.nit == whole.nit
            assert_allclose(host(resumed.x), whole.x, rtol=1e-6)


@every
def test_a_result_can_be_overwritten_and_resumed_twice(method):
    solve = solver_for(method, next(situations(method)))
    whole, first = solve(), solve(maxiter=2)
    for field in first.values():
        for array in field if isinstance(field, tuple) else [field]:
            if isinstance(array, np.ndarray):
                array[...] = 0
    for _ in range(2):
        assert_same_work(solve(resume=first), whole)


@every
def test_a_finished_run_stays_finished(method):
    whole = BOWL.solve(method)
    again = BOWL.solve(method, options={"resume": whole})
    assert again.success, again.message
    assert again.fun <= whole.fun
    assert again.nit <= whole.nit + 1


@pytest.mark.parametrize("n", [80, 130, 50_000], ids=["pairs", "deferred", "compiled"])
def test_the_models_of_large_problems(n, tmp_path):
    weights = np.linspace(1, 50, n)

    def solve(**options):
        method = bfgs if n == 130 else lbfgsb
        return method(
            lambda x: (weights @ x**4, 4 * weights * x**3), np.ones(n), jac=True, **options
        )

    solve(maxiter=13, checkpoint=tmp_path / "run.npz")
    assert_same_work(solve(maxiter=20, resume=tmp_path / "run.npz"), solve(maxiter=20))


def test_through_scipy_with_records():
    def solve(**options):
        return scipy.optimize.minimize(ROSENBROCK.fun, ROSENBROCK.x0, method=bfgs, options=options)

    whole = solve(history=True, return_all=True)
    first = solve(history=True, return_all=True, maxiter=7)
    resumed = solve(resume=copy.deepcopy(first))
    assert_same_work(resumed, whole)
    assert_array_equal(resumed.allvecs, whole.allvecs)
    for name in whole.history.keys() - {"time"}:
        assert_array_equal(resumed.history[name], whole.history[name])
    assert (np.diff(resumed.history.time) >= 0).all()
    assert len(first.allvecs) == len(first.history.fun) == 8

    late = solve(resume=solve(maxiter=7), history=True, return_all=True)
    assert_array_equal(late.allvecs, whole.allvecs[7:])
    assert_array_equal(late.history.nit, whole.history.nit[7:])


def test_the_state_is_not_a_field():
    result = BOWL.solve(lbfgsb)
    assert not [name for name in result if name.startswith("_")]
    assert "snapshot" not in repr(result)


def test_limits_cover_the_whole_run():
    first = ROSENBROCK.solve(bfgs, options={"maxiter": 10})
    for limit in ({"maxiter": 10}, {"maxfev": first.nfev}):
        again = ROSENBROCK.solve(bfgs, options={"resume": first, **limit})
        assert (again.success, again.nit, again.nfev) == (False, 10, first.nfev)

    slow = ROSENBROCK.solve(bfgs, callback=lambda x: time.sleep(0.06), options={"maxiter": 1})
    again = ROSENBROCK.solve(bfgs, options={"resume": slow, "maxtime": 0.05})
    assert "maxtime" in again.message
    assert again.nit == 1


def test_options_carry_over():
    options = {"maxcor": 3, "gtol": 1e-3, "diff": "3-point"}
    solve = solver_for(lbfgsb, {"derivatives": False}, case=ROSENBROCK)
    first = solve(maxiter=5, **options)
    assert_same_work(solve(resume=first, maxiter=99), solve(maxiter=99, **options))


@pytest.mark.parametrize("name", ["gtol", "ftol", "tol"])
def test_a_tolerance_can_be_tightened(name):
    solve = solver_for(lbfgsb, {}, case=ROSENBROCK)
    rough = solve(maxiter=99, **{"gtol" if name == "tol" else name: 1e-2})
    fine = solve(maxiter=99, resume=rough, **{name: 1e-9})
    assert rough.success
    assert fine.success
    assert fine.fun < 1e-9 < rough.fun


@each_method(is_first_order)
@pytest.mark.parametrize(
    "options",
    [
        {"learning_rate": 0.01},
        {"learning_rate": lambda step: 0.02 / (1 + step)},
        {"noise": 0.1, "rng": 1},
        {"data": True, "batch_size": 4, "rng": 1},
        {"data": True, "batch_size": 4, "rng": 1, "learning_rate": 0.01},
    ],
    ids=["rate", "schedule", "noise", "batches", "batches and rate"],
)
def test_moments_and_random_streams(method, options, backend, tmp_path):
    rows = backend.array(np.random.default_rng(0).normal(size=(10, 2)))
    options = options | ({"data": (rows,)} if "data" in options else {})

    def fun(x, rows=rows):
        r = rows @ x - 1
        return r @ r / rows.shape[0], 2 * (r @ rows) / rows.shape[0]

    def solve(**more):
        return method(fun, backend.array([1.0, 2.0]), jac=True, **{"maxiter": 9} | options | more)

    whole, path = solve(), tmp_path / "run.npz"
    for limit in ({"maxiter": 1}, {"maxiter": 4}, {"maxfev": 7}):
        solve(checkpoint=path, **limit)
        assert_same_end(solve(resume=path), whole)


def test_a_learning_rate_may_change_but_a_schedule_must_be_given_again():
    first = BOWL.solve(adam, options={"learning_rate": lambda step: 0.1, "maxiter": 5})
    with pytest.raises(ValueError, match="`learning_rate` from 'a function' to None"):
        BOWL.solve(adam, options={"resume": first})
    options = {"resume": first, "learning_rate": 1e-6, "maxiter": 7, "history": True}
    assert 0 < BOWL.solve(adam, options=options).history.step[-1] < 2e-6


@each_method(lambda spec: spec.constraints)
@pytest.mark.parametrize(("before", "now"), [(0, 1), (1, 0), (1, 2)])
def test_other_constraints_are_refused(method, before, now):
    ring = {"type": "ineq", "fun": lambda x: 9 - x @ x}
    first = BOWL.solve(method, constraints=[ring] * before, options={"maxiter": 5})
    with pytest.raises(ValueError, match="other bounds or constraints"):
        BOWL.solve(method, constraints=[ring] * now, options={"resume": first})


@pytest.mark.parametrize("hess", [None, scipy.optimize.SR1()])
def test_the_hessian_can_change_form(hess):
    case = ROSENBROCK
    first = case.solve(trust_ncg, options={"maxiter": 5})
    resumed = trust_ncg(case.fun, case.x0, jac=case.jac, hess=hess, resume=first)
    assert resumed.success
    assert 0 < resumed.nhev <= first.nhev


def test_a_gradient_can_come_or_go():
    for before in (True, False):
        first = ROSENBROCK.solve(bfgs, None, before, options={"maxiter": 5})
        resumed = ROSENBROCK.solve(bfgs, None, not before, options={"resume": first})
        assert resumed.success
        assert_allclose(resumed.x, 1, atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": bfgs}, "method lbfgsb with method bfgs"),
        ({"x0": np.zeros(4)}, "size 3: `x0` has 4"),
        ({"x0": np.zeros(3, "float32")}, "float64 with a float32"),
        ({"bounds": None}, "other bounds"),
        ({"bounds": [(0, 1)] * 3}, "other bounds"),
        ({"options": {"maxcor": 7}}, "`maxcor` from 5 to 7"),
        ({"options": {"maxcor": None}}, "`maxcor` from 5 to None"),
    ],
)
def test_another_kind_of_run_is_refused(change, message):
    first = BOWL.solve(lbfgsb, bounds=BOUNDS, options={"maxiter": 2, "maxcor": 5})
    arguments = {"method": lbfgsb, "x0": BOWL.x0, "bounds": BOUNDS} | change
    if len(arguments["x0"]) == 4:
        del arguments["bounds"]
    arguments["options"] = {"resume": first} | change.get("options", {})
    with pytest.raises(ValueError, match=message):
        minimize_ext.minimize(BOWL.fun, **arguments)


@pytest.mark.parametrize("source", [OptimizeResult(x=np.zeros(3)), {"x": 0}, True])
def test_something_without_state_is_refused(source):
    with pytest.raises(TypeError, match="holds no state"):
        BOWL.solve(bfgs, options={"resume": source})


# A changed problem


def shifted(by):
    """Wraps `BOWL`'s functions so that its minimum moves."""
    return lambda name, function: lambda x: function(x - by)


@every
@pytest.mark.parametrize("limit", [{}, {"maxiter": 2}, {"maxfev": 1}], ids=str)
def test_a_changed_function_is_refused(method, limit, tmp_path):
    path = tmp_path / "run.npz"
    first, written = BOWL.solve(method, options=limit | {"checkpoint": path}), path.read_bytes()
    for source in (first, path):
        with pytest.raises(ValueError, match="change to `fun`"):
            BOWL.solve(method, wrap=shifted(1e-2), options={"resume": source, "checkpoint": path})
    assert path.read_bytes() == written


@every
def test_the_check_takes_one_call_that_is_not_counted(method):
    calls = []

    def counted(name, function):
        return lambda x: (calls.append(name), function(x))[1]

    first = BOWL.solve(method, options={"maxiter": 2})
    rest = BOWL.solve(method, wrap=counted, options={"resume": first})
    assert calls.count("fun") == rest.nfev - first.nfev + 1


@pytest.mark.parametrize("rate", [None, 0.01])
@pytest.mark.parametrize("batches", [True, False])
def test_changed_data_are_refused(rate, batches, backend):
    def fun(x, rows):
        r = rows @ x - 1
        return r @ r / rows.shape[0], 2 * (r @ rows) / rows.shape[0]

    def solve(rows, **options):
        options |= {"data" if batches else "args": (backend.array(rows),), "learning_rate": rate}
        return adam(fun, backend.array([1.0, 2.0]), jac=True, **options)

    rows = np.random.default_rng(0).normal(size=(100, 2))
    first = solve(rows, maxiter=5)
    rows[57, 1] += 0.1
    with pytest.raises(ValueError, match="or to the data"):
        solve(rows, resume=first)


@each_method(lambda spec: spec.constraints)
def test_a_changed_constraint_is_refused(method):
    def solve(radius, **options):
        ring = {"type": "ineq", "fun": lambda x: np.subtract(radius, x @ x)}
        return BOWL.solve(method, constraints=ring, options=options)

    first = solve(4.5)
    for radius in (4.6, [4.5, 4.5]):
        with pytest.raises(ValueError, match="change to the constraints"):
            solve(radius, resume=first)


@pytest.mark.parametrize(
    "method", [bfgs, adam, minimize_ext.nelder_mead, minimize_ext.gauss_newton]
)
@pytest.mark.parametrize("noise", [1e-9, 1e-3])
@pytest.mark.filterwarnings("ignore:overflow")
def test_noise_is_not_a_change(method, noise):
    rng = np.random.default_rng(0)

    def solve(by=0.0, **options):
        def wrap(name, function):
            return lambda x: function(x - by) + (name == "fun") * noise * rng.normal()

        return BOWL.solve(method, wrap=wrap, options=options)

    for maxiter in range(0, 40, 2):
        first = solve(maxiter=maxiter)
        assert solve(resume=first, maxiter=maxiter + 1).nit >= first.nit
        with pytest.raises(ValueError, match="change to `fun`"):
            solve(2.0, resume=first)


@every
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_other_rounding_at_a_minimum_of_zero_is_not_a_change(method, dtype):
    """Another device sums in another order."""
    matrix = np.random.default_rng(0).normal(size=(9, 3)).astype(dtype)
    target = matrix.sum(axis=1) / 3

    def solve(order, **options):
        def fun(x):
            r = sum(matrix[:, k] * x[k] for k in order) - target
            return r if method.spec.residuals else r @ r

        return method(fun, np.ones(3, dtype), **options)

    first = solve([0, 1, 2])
    assert_allclose(solve([2, 1, 0], resume=first).x, 1 / 3, atol=1e-2)


@each_method(lambda spec: not (spec.gradient or spec.constraints))
@pytest.mark.parametrize(("wall", "constant"), [(1, 0), (np.inf, 1e9)])
def test_a_change_shows_beside_a_wall_and_under_a_large_constant(method, wall, constant):
    def fun(x, centre):
        return constant + ((x - centre) ** 2).sum() if x[0] <= wall else np.inf

    first = method(fun, [1, 0], (3,))
    with pytest.raises(ValueError, match="change to `fun`"):
        method(fun, [1, 0], (4,), resume=first)


def test_noise_that_is_seldom_there_is_no_change():
    rng = np.random.default_rng(0)

    def fun(x):
        return rng.binomial(1, 0.9) + ((x - 1) ** 2).sum()

    for _ in range(20):
        first = minimize_ext.nelder_mead(fun, [3, 3], maxfev=60)
        assert minimize_ext.nelder_mead(fun, [3, 3], maxfev=70, resume=first).nfev > first.nfev


@each_method(lambda spec: spec.constraints)
def test_a_row_that_was_infinite_at_the_start_still_counts_as_met(method):
    given = {
        "fun": lambda x: scipy.optimize.rosen(x + np.array([1.01, 0])),
        "x0": [-0.3, 3],
        "constraints": {"type": "ineq", "fun": lambda x: np.inf if x[0] < 0 else 2 - x[0] * x[1]},
    }

    def stop(intermediate_result):
        if intermediate_result.x[0] >= 0:
            raise StopIteration

    first, whole = method(**given, callback=stop), method(**given)
    assert not first.success
    assert_allclose(whole.x, [-0.01, 1], atol=1e-4)
    assert method(**given, resume=first).x.tolist() == whole.x.tolist()


def test_what_is_printed_may_change(capsys):
    method, limit = minimize_ext.trust_constr, {"type": "ineq", "fun": lambda x: 9 - x @ x}
    first = BOWL.solve(method, constraints=limit, options={"maxiter": 2})
    assert BOWL.solve(method, constraints=limit, options={"resume": first, "verbose": 1}).success
    assert "Iterations" in capsys.readouterr().out
