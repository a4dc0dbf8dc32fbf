"""The methods for a function of one variable, and the searches beneath them."""

import copy
import inspect
import math
import pickle
import time

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import Bounds, OptimizeWarning

import minimize_ext
from minimize_ext import bounded, brent, golden, minimize_scalar, newton_scalar
from minimize_ext._parts.lines.bracket import find_bracket
from minimize_ext._parts.lines.scalar_search import exact_step
from minimize_ext._parts.stop import Stop


def each(*methods):
    return pytest.mark.parametrize("method", methods, ids=lambda method: method.__name__)


every = each(brent, golden, bounded, newton_scalar)
free = each(brent, golden, newton_scalar)
boxed = each(bounded, newton_scalar)


def tilted(x):
    return math.exp(x) - 2 * x


def solve(method, fun, bounds=(-3, 5), **options):
    """Through SciPy, with `bounds` only if the method needs them."""
    bounds = bounds if method is bounded else None
    return scipy.optimize.minimize_scalar(fun, bounds=bounds, method=method, options=options)


def recorded(fun, points):
    return lambda x: (points.append(x), fun(x))[1]


def assert_solved(result, solution, rel=1e-7, abs=0.0):
    assert result.success is True, result.message
    assert result.x == pytest.approx(solution, rel=rel, abs=abs)


@every
def test_result(method):
    points = []
    result = solve(method, recorded(tilted, points))
    assert_solved(result, math.log(2))
    assert (result.fun, result.status, result.nfev) == (tilted(result.x), 0, len(points))
    assert 0 < result.nit <= result.nfev
    assert {type(x) for x in [*points, result.x, result.fun]} == {np.float64}


@each(brent, golden, bounded)
def test_agrees_with_scipy_among_many_minima(method):
    same = 0
    for frequency, centre in np.random.default_rng(0).uniform(1, 6, (50, 2)):
        arguments = {"args": (frequency, centre), "bounds": (-9, 9) if method is bounded else None}
        ours, theirs = (
            scipy.optimize.minimize_scalar(
                lambda x, k, c: math.sin(k * x + c) + 0.05 * (x - c) ** 2, method=m, **arguments
            )
            for m in (method, method.lower())
        )
        if abs(ours.x - theirs.x) < 1e-3:
            same += 1
            assert ours.fun <= theirs.fun + 1e-13
    assert same >= 40


@every
@given(
    centre=st.floats(0.1, 9.9),
    power=st.sampled_from([0.5, 1, 1.5, 2, 4]),
    skew=st.floats(0.01, 100),
    x_unit=st.integers(-30, 20),
    f_unit=st.integers(-100, 100),
)
def test_any_valley_in_any_units(method, centre, power, skew, x_unit, f_unit):
    def fun(x):
        offset = x / 10.0**x_unit - centre
        return 10.0**f_unit * abs(offset) ** power * (skew if offset > 0 else 1)

    assert_solved(solve(method, fun, (0, 10.0 ** (x_unit + 1))), centre * 10.0**x_unit, rel=1e-6)


@every
def test_a_large_constant_term(method):
    assert_solved(solve(method, lambda x: 1e9 + (x - 2.2) ** 2), 2.2, rel=1e-3)
    assert_solved(solve(method, lambda x: 1e9 + (x / 1e9 - 1) ** 2, (0, 1e10)), 1e9, rel=1e-2)


def test_bounds_in_tiny_units_or_far_from_zero():
    assert_solved(bounded(lambda x: (1e7 * x - 2) ** 2, bounds=(0, 1e-6)), 2e-7)
    result = bounded(lambda x: abs(x - 1e9 - 0.3) ** 1.5, bounds=(1e9, 1e9 + 1))
    assert_solved(result, 1e9 + 0.3, rel=0, abs=1e-4)


@every
@pytest.mark.parametrize("power", [1, 2, 4])
def test_a_minimum_at_zero(method, power):
    assert_solved(solve(method, lambda x: abs(x) ** power), 0, abs=1e-11)


@free
def test_a_warm_start_succeeds(method):
    assert_solved(method(tilted, bracket=(math.log(2), math.log(2) + 1e-12)), math.log(2))


@every
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_points_outside_the_domain(method, bad):
    assert_solved(solve(method, lambda x: 10 * x - math.log(x) if x > 0 else bad), 0.1)
    result = solve(method, lambda x: x - math.log(x - 5) if x > 5 else bad, (-20, 9))
    assert_solved(result, 6)
    result = solve(method, lambda x: bad)
    assert not result.success
    assert "not finite" in result.message


@every
def test_a_function_that_turns_to_nan_fails(method):
    values = iter([1.0])
    result = solve(method, lambda x: next(values, math.nan))
    assert (result.success, result.fun) == (False, 1)
    assert "not finite" in result.message


@free
@pytest.mark.parametrize(
    "fun",
    [
        lambda x: x,
        lambda x: x**3,
        lambda x: -math.log1p(x * x),
        lambda x: -math.inf if x > 9 else -x,
    ],
)
def test_unbounded_below(method, fun):
    result = method(fun)
    assert not result.success
    assert "unbounded" in result.message
    assert result.fun == fun(result.x) > -math.inf


def test_a_pole_on_a_bound_is_unbounded():
    assert "unbounded" in bounded(lambda x: -1 / x**8, bounds=(0, 1)).message


@free
def test_a_flat_function_has_no_bracket(method):
    result = method(lambda x: 1.0)
    assert not result.success
    assert "without finding a valid bracket" in result.message


def test_bounded_looks_beyond_a_plateau():
    assert_solved(bounded(lambda x: min(1, (x - 9) ** 2), bounds=(0, 10)), 9)


@boxed
@given(low=st.floats(-5, 5), width=st.floats(0, 5))
def test_bounds_are_kept(method, low, width):
    points, high = [], low + width
    result = method(recorded(tilted, points), bounds=(low, high))
    if width == 0 or width > 1e-9:
        assert_solved(result, min(max(math.log(2), low), high), abs=1e-7)
    assert low <= min(points) <= max(points) <= high


def test_bounded_never_calls_on_a_bound():
    assert_solved(bounded(lambda p: -3 * math.log(p) - 7 * math.log(1 - p), bounds=(0, 1)), 0.3)
    result = bounded(lambda x: x + 0 * math.log(x), bounds=Bounds(0, 1))
    assert_solved(result, 0, abs=1e-12)
    assert result.nfev < 25


@every
@pytest.mark.parametrize("limit", [1, 2, 4])
def test_limits(method, limit):
    points = []
    result = solve(method, recorded(tilted, points), maxfev=limit)
    assert (result.success, result.nfev, len(points)) == (False, limit, limit)
    assert result.fun == tilted(result.x) == min(map(tilted, points))
    result = solve(method, lambda x: abs(x - 0.3), maxiter=limit)
    assert (result.success, result.nit, result.status) == (False, limit, 1)
    assert "maxiter" in result.message


@every
def test_time_limit(method):
    result = solve(method, lambda x: (time.sleep(0.01), tilted(x))[1], maxtime=0.005)
    assert (result.success, result.nfev) == (False, 1)
    assert "maxtime" in result.message


@every
def test_tol_trades_accuracy_for_calls(method):
    bounds = (-3, 5) if method is bounded else None
    rough, fine = (
        minimize_scalar(lambda x: abs(x - 0.3) ** 1.3, bounds=bounds, method=method, tol=tol)
        for tol in (1e-2, 1e-7)
    )
    assert rough.nfev < fine.nfev
    assert_solved(rough, 0.3, abs=2e-2)
    assert_solved(fine, 0.3, abs=2e-7)


@every
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_values_on_any_device(method, backend, dtype):
    data = backend.array([1.0, 2.0, 3.6], dtype)
    result = solve(method, lambda x: backend.xp.sum((data - float(x)) ** 2))
    assert_solved(result, 2.2, rel=1e-7 if dtype == "float64" else 2e-3)
    assert isinstance(result.fun, float)


def test_bounds_and_derivatives_on_any_device(backend):
    ends = backend.array([0.0, 5.0])
    result = newton_scalar(
        tilted, bounds=(ends[0], ends[1]), jac=lambda x: backend.array(math.exp(x) - 2)
    )
    assert_solved(result, math.log(2))


@pytest.mark.parametrize("names", [("jac", "hess"), ("jac",), ("hess",), ()])
def test_newton_converges_quadratically(names):
    calls = {"jac": [], "hess": []}
    derivatives = {"jac": lambda x, k: math.exp(x) - k, "hess": lambda x, k: math.exp(x)}
    options = {
        name: lambda x, k, name=name: (calls[name].append(x), derivatives[name](x, k))[1]
        for name in names
    }
    result = minimize_scalar(
        lambda x, k: math.exp(x) - k * x, args=2, method="newton_scalar", options=options
    )
    assert_solved(result, math.log(2), rel=1e-14 if "jac" in names else 1e-9)
    assert result.nit <= 6
    assert (result.njev, result.nhev) == (len(calls["jac"]), len(calls["hess"]))


def test_newton_passes_by_maxima_and_inflections():
    at_maximum = newton_scalar(np.cos, x0=0, jac=lambda x: -np.sin(x), hess=lambda x: -np.cos(x))
    assert abs(at_maximum.x) == pytest.approx(math.pi)
    at_inflection = newton_scalar(
        lambda x: x**4 - 4 * x**3,
        bracket=(-1, 0, 5),
        jac=lambda x: 4 * x**3 - 12 * x**2,
        hess=lambda x: 12 * x**2 - 24 * x,
    )
    assert_solved(at_inflection, 3)


@pytest.mark.parametrize("jac", [lambda x: 2 - math.exp(x), lambda x: math.exp(x) - 2.001])
def test_newton_is_not_misled_by_a_wrong_derivative(jac):
    assert_solved(newton_scalar(tilted, jac=jac), math.log(2))


def test_newton_takes_a_bound_on_one_side_and_a_steep_start():
    assert_solved(newton_scalar(tilted, bounds=(1, None)), 1)
    assert_solved(newton_scalar(tilted, bounds=(None, 9)), math.log(2))
    assert_solved(newton_scalar(tilted, bounds=(-100, 600)), math.log(2))


@pytest.mark.parametrize(
    ("method", "arguments", "error", "match"),
    [
        (brent, {"bounds": (0, 1)}, ValueError, "Use `bounded`"),
        (brent, {"bracket": (1,)}, ValueError, "2 or 3"),
        (brent, {"bracket": (1, 1)}, ValueError, "distinct"),
        (brent, {"bracket": (0, 2, 1)}, ValueError, r"xa < xb"),
        (golden, {"bracket": (1, 2, 3)}, ValueError, r"f\(xb\) < f\(xa\)"),
        (brent, {"xtol": -1}, ValueError, "xtol"),
        (bounded, {}, ValueError, "mandatory"),
        (bounded, {"bounds": (0, math.inf)}, ValueError, "finite"),
        (bounded, {"bounds": (math.nan, 1)}, ValueError, "finite"),
        (bounded, {"bounds": (1, 0)}, ValueError, "exceeds"),
        (newton_scalar, {"jac": True}, TypeError, "function"),
        (newton_scalar, {"x0": 1, "bracket": (0, 1)}, ValueError, "x0"),
        (newton_scalar, {"bounds": (0, 1), "bracket": (0, 2)}, ValueError, "within"),
    ],
)
def test_bad_input_is_named(method, arguments, error, match):
    with pytest.raises(error, match=match):
        method(tilted, **arguments)


@pytest.mark.parametrize(
    ("value", "error", "match"),
    [(None, TypeError, "return"), (1j, TypeError, "complex"), ([1, 2], ValueError, "scalar")],
)
def test_bad_values_are_named(value, error, match):
    with pytest.raises(error, match=match):
        brent(lambda x: value)


def test_methods_given_to_the_wrong_function_are_refused():
    with pytest.raises(TypeError, match="minimize_scalar"):
        minimize_ext.minimize(tilted, [1.0], method=brent)
    for method in ("bfgs", minimize_ext.bfgs):
        with pytest.raises(ValueError, match="brent"):
            minimize_scalar(tilted, method=method)


def test_nothing_is_ignored():
    with pytest.warns(OptimizeWarning, match="Did you mean 'xatol'"):
        bounded(tilted, bounds=(0, 1), xtol=1e-3)
    with pytest.warns(RuntimeWarning, match="bracket"):
        bounded(tilted, bounds=(0, 1), bracket=(0, 1))


def test_our_minimize_scalar_chooses_as_scipys_does():
    assert minimize_scalar(tilted) == minimize_scalar(tilted, method="BRENT") == brent(tilted)
    assert minimize_scalar(tilted, bounds=(1, 2)) == bounded(tilted, bounds=(1, 2))
    result = minimize_scalar(lambda x: np.full((1, 1), tilted(x)))
    assert result.x.shape == result.fun.shape == (1, 1)


def test_disp(capsys):
    solve(brent, tilted, disp=1)
    assert not capsys.readouterr().out
    result = solve(brent, tilted, disp=True)
    assert f"Function evaluations: {result.nfev}" in capsys.readouterr().out
    with pytest.warns(OptimizeWarning, match="Maximum number"):
        solve(brent, tilted, disp=1, maxiter=1)


@every
def test_the_method_object(method):
    assert pickle.loads(pickle.dumps(method)) is copy.deepcopy(method) is method
    assert method.__name__ in repr(method)
    assert {"fun", "bracket", "maxiter", *method.spec.tol} <= set(
        inspect.signature(method).parameters
    )
    assert "Parameters" in method.__doc__
    if method is newton_scalar:
        assert not hasattr(method, "lower")
    else:
        assert method == method.__name__.title()
        assert method in {method.lower()}


@given(centre=st.floats(-1e6, 1e6), step=st.floats(1e-3, 1e3), sign=st.sampled_from([1, -1]))
def test_a_bracket_encloses_the_minimum(centre, step, sign):
    def fun(x):
        return math.hypot(1, x - centre)

    a, x, b, fa, fx, fb = find_bracket(fun, 0.0, fun(0), sign * step)
    assert min(a, b) <= min(x, centre) <= max(x, centre) <= max(a, b)
    assert (fa, fx, fb) == (fun(a), fun(x), fun(b))
    assert fx <= min(fa, fb)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 100.0])
@pytest.mark.parametrize("constant", [0.0, 1e12])
def test_exact_step(unit, constant):
    def fun(t):
        return constant + tilted(unit * t)

    def slope(t):
        return unit * (math.exp(unit * t) - 2)

    step = exact_step(fun, slope, fun(0), slope(0), 1e-15 * fun(0), 1e300)
    assert unit * step == pytest.approx(math.log(2), rel=1e-8)
    with pytest.raises(Stop):
        exact_step(lambda t: -unit * t, lambda _: -unit, 0.0, -unit, 0.0, 1e300)
