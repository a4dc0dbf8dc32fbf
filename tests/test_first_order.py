"""The first-order methods on the whole objective: at a given rate, self-tuning and searching."""

import gc
import pickle
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import scipy.optimize
from backends import count_transfers, host, like, namespace
from cases import BOWL, QUADRATIC, ROSENBROCK
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen

from minimize_ext import adam, gradient_descent, momentum, rmsprop, schedules, sgd
from minimize_ext._parts.arrays.numpy_space import COMPILED_FROM, NumPySpace

each_rule = pytest.mark.parametrize(
    "method", [sgd, momentum, rmsprop, adam], ids=lambda method: method.__name__
)
each_default = pytest.mark.parametrize(
    ("method", "options"),
    [(method, {}) for method in (sgd, momentum, rmsprop, adam)]
    + [(gradient_descent, {"line_search": name}) for name in ("armijo", "wolfe", "exact")],
    ids=["sgd", "momentum", "rmsprop", "adam", "armijo", "wolfe", "exact"],
)
# Our method and options, then PyTorch's.
VARIANTS = {
    "gradient_descent": (gradient_descent, {}, "SGD", {}),
    "momentum": (momentum, {"momentum": 0.8}, "SGD", {"momentum": 0.8}),
    "nesterov": (momentum, {"nesterov": True}, "SGD", {"momentum": 0.9, "nesterov": True}),
    "rmsprop": (rmsprop, {}, "RMSprop", {}),
    "rho": (rmsprop, {"rho": 0.9, "epsilon": 1e-3}, "RMSprop", {"alpha": 0.9, "eps": 1e-3}),
    "adam": (adam, {}, "Adam", {}),
    "amsgrad": (
        adam,
        {"beta1": 0.8, "beta2": 0.9, "epsilon": 1e-3, "amsgrad": True},
        "Adam",
        {"betas": (0.8, 0.9), "eps": 1e-3, "amsgrad": True},
    ),
    "adamw": (adam, {"weight_decay": 0.1}, "AdamW", {"weight_decay": 0.1}),
    "sgd-decay": (sgd, {"weight_decay": 0.1}, "SGD", {"weight_decay": 0.1}),
    "momentum-decay": (
        momentum,
        {"nesterov": True, "weight_decay": 0.1},
        "SGD",
        {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    ),
    "rmsprop-decay": (rmsprop, {"weight_decay": 0.1}, "RMSprop", {"weight_decay": 0.1}),
    "adam-eps": (adam, {"eps": 1e-3}, "Adam", {"eps": 1e-3}),
    "rmsprop-eps": (rmsprop, {"eps": 1e-3}, "RMSprop", {"eps": 1e-3}),
}


def quartic(x):
    return ((x - 1) * (x - 1)) @ (x * x + 1), 2 * (x - 1) * (2 * x * x - x + 1)


def valley(x):
    across = x[1] - x[0] * x[0]
    g = [-400 * x[0] * across - 2 * (1 - x[0]), 200 * across]
    return 100 * across * across + (1 - x[0]) ** 2, np.array(g)


def textbook(method, options, x, rates, box=(-np.inf, np.inf)):
    """The iterates on `quartic`, written as the papers give them."""
    m = v = peak = 0
    for t, rate in enumerate(rates, 1):
        g = step = quartic(x)[1] + (method is not adam) * options.get("weight_decay", 0) * x
        epsilon = options.get("epsilon", options.get("eps", 1e-8))
        if method is momentum:
            mu = options.get("momentum", 0.9)
            m = mu * m + g
            step = g + mu * m if options.get("nesterov") else m
        elif method is rmsprop:
            rho = options.get("rho", 0.99)
            v = rho * v + (1 - rho) * g**2
            step = g / (np.sqrt(v) + epsilon)
        elif method is adam:
            beta1, beta2 = options.get("beta1", 0.9), options.get("beta2", 0.999)
            m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
            peak = np.maximum(peak, v) if options.get("amsgrad") else v
            step = m / (1 - beta1**t) / (np.sqrt(peak / (1 - beta2**t)) + epsilon)
            step = step + options.get("weight_decay", 0) * x
        x = np.clip(x - rate * step, *box)
    return x


# At a given rate


@pytest.mark.parametrize("variant", VARIANTS)
def test_iterates_are_the_textbooks(variant, backend):
    method, options, *_ = VARIANTS[variant]
    x0, rate = np.linspace(-1, 2, 7), schedules.warmup(schedules.cosine(0.01, 60), 5)
    box = np.array([-2, -2, -2, -2, -2, 1.45, 1.9]), np.array([-0.9, -0.45, 3, 3, 3, 3, 3])
    given = {"bounds": np.transpose(box), "learning_rate": rate, "maxiter": 40}
    result = method(quartic, backend.array(x0), jac=True, **given, **options)
    expected = textbook(method, options, x0, map(rate, range(40)), box)
    assert_allclose(host(result.x), expected, rtol=0, atol=1e-12)
    assert (result.nit, result.nfev, result.status) == (40, 41, 1)
    assert result.fun == pytest.approx(quartic(expected)[0])
    assert_allclose(host(result.jac), quartic(expected)[1], atol=1e-10)


@pytest.mark.parametrize("variant", ["nesterov", "amsgrad"])
def test_compiled_iterates_are_the_textbooks(variant):
    method, options, *_ = VARIANTS[variant]
    x0 = np.linspace(-1, 2, COMPILED_FROM)
    result = method(quartic, x0, jac=True, learning_rate=0.01, maxiter=12, **options)
    assert_allclose(result.x, textbook(method, options, x0, [0.01] * 12), rtol=0, atol=1e-12)


@pytest.mark.parametrize("variant", VARIANTS)
def test_iterates_are_pytorchs(variant):
    torch = pytest.importorskip("torch")
    method, options, name, theirs = VARIANTS[variant]
    result = method(
        valley, [-1.2, 1], jac=True, learning_rate=5e-4, maxiter=200, return_all=True, **options
    )
    x = torch.tensor([-1.2, 1], dtype=torch.float64)
    optimizer = getattr(torch.optim, name)([x], lr=5e-4, **theirs)
    assert len(result.allvecs) == 201
    for ours in result.allvecs[1:]:
        x.grad = torch.from_numpy(valley(x.numpy())[1])
        optimizer.step()
        assert_allclose(ours, x.numpy(), rtol=0, atol=1e-11)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("method", [sgd, momentum, adam], ids=repr)
def test_a_given_rate_converges(method, backend, dtype):
    result = QUADRATIC.solve(method, backend.array([3, 3], dtype), options={"learning_rate": 0.1})
    assert result.success, result.message
    assert_allclose(host(result.x), [1, -2], atol=1e-6 if dtype == "float64" else 1e-3)


@pytest.mark.parametrize(("f", "x"), [(1e-12, 1), (1e12, 1), (1, 1e-8), (1, 1e8)])
def test_stopping_at_a_given_rate_is_free_of_units(f, x):
    for derivatives in (True, False):
        options = {"learning_rate": 0.1 * x * x / f}
        result = QUADRATIC.rescaled(f, x).solve(sgd, None, derivatives, options=options)
        assert result.success, result.message
        assert_allclose(result.x / x, [1, -2], atol=1e-6)


@pytest.mark.parametrize("rate", [1e-20, schedules.exponential(0.01, 0.5)], ids=["tiny", "fading"])
def test_steps_that_vanish_are_no_success_and_are_not_altered(rate):
    x0 = np.array([3.0, -1])
    result = adam(quartic, x0, jac=True, learning_rate=rate, maxiter=300)
    assert (result.success, result.nit) == (False, 300)
    assert 301 < result.nfev < 330
    rates = [rate(k) if callable(rate) else rate for k in range(300)]
    assert_allclose(result.x, textbook(adam, {}, x0, rates), rtol=1e-14)


@pytest.mark.parametrize("maxiter", [*range(3, 9), 100])
@pytest.mark.parametrize("what", ["value", "gradient"])
def test_divergence_returns_the_last_finite_iterate(backend, what, maxiter):
    def fun(x):  # each step multiplies x by -2, and the fifth leaves the domain
        xp, f, g = namespace(x), x @ x, 2 * x
        if what == "value":
            return xp.where(f < 1500, f, like(x, np.nan)), g
        return f, xp.where(f < 400, g, like(x, np.inf))

    with np.errstate(all="ignore"):
        result = sgd(fun, backend.array([1, 1]), jac=True, learning_rate=1.5, maxiter=maxiter)
    assert not result.success
    assert "learning_rate" in result.message
    assert ("diverged" in result.message) == (maxiter >= (5 if what == "value" else 4))
    assert_array_equal(host(result.x), [(-2.0) ** min(maxiter, 4)] * 2)
    assert result.fun == 2 * 4.0 ** min(maxiter, 4)


@pytest.mark.parametrize("gtol", [0.5, 1e-2, 1e-4])
def test_a_device_stops_at_the_same_iterate_as_the_host(device, gtol):
    options = {"learning_rate": 0.1, "gtol": gtol}
    expected = QUADRATIC.solve(adam, options=options)
    assert abs(expected.jac).max() <= gtol
    for more in ({}, {"return_all": True}, {"maxiter": expected.nit + 1}):
        result = QUADRATIC.solve(adam, device.array([3, 3]), options=options | more)
        assert result.success, result.message
        assert_allclose(host(result.x), expected.x, rtol=1e-10)
        assert_allclose(host(result.jac), expected.jac, atol=1e-10)
        assert result.fun == pytest.approx(expected.fun, rel=1e-5)
    closer = QUADRATIC.solve(adam, device.array([3, 3]), options={"resume": result, "gtol": 1e-6})
    assert closer.success, closer.message


@pytest.mark.parametrize("options", [{"learning_rate": 0.1, "gtol": 1e-2}, {"learning_rate": 1e30}])
def test_the_fused_guard_ends_where_the_host_does(monkeypatch, options):
    def solve():
        with np.errstate(all="ignore"):
            return sgd(lambda x: (x @ x, 2 * x), np.ones(COMPILED_FROM), jac=True, **options)

    expected = solve()
    monkeypatch.setattr(NumPySpace, "on_host", False)
    result = solve()
    assert result.nit > expected.nit
    assert (result.fun, result.message) == (expected.fun, expected.message)
    assert_array_equal(result.x, expected.x)


@each_rule
@pytest.mark.parametrize(
    ("options", "most"),
    [({"learning_rate": 1e-4}, 0.1), ({"learning_rate": 1e-4, "gtol": 1e-9}, 0.1), ({}, 1.2)],
    ids=["given", "gtol", "self-tuning"],
)
def test_waits_for_the_device(method, device, options, most):
    def waits(maxiter):
        with count_transfers(device) as sizes:
            x0 = device.array([-1.2, 1])
            result = ROSENBROCK.solve(method, x0, options=options | {"maxiter": maxiter})
        assert result.nit == maxiter
        return np.array([len(sizes), result.nfev])

    transfers, calls = waits(34) - waits(2)
    assert transfers <= most * calls


@pytest.mark.parametrize("maxfev", [1, 4, 7])
def test_a_limit_in_the_middle_of_differences(maxfev):
    result = QUADRATIC.solve(sgd, None, False, options={"learning_rate": 0.1, "maxfev": maxfev})
    assert result.nfev <= maxfev
    assert result.fun == QUADRATIC.fun(result.x)


@pytest.mark.parametrize("cliff", [np.inf, 2])
def test_unbounded_at_a_given_rate(cliff):
    def fun(x):
        return -x @ x if x[0] < cliff else -np.inf, -2 * x

    result = sgd(fun, [1, 0.5], jac=True, learning_rate=0.1)
    assert not result.success
    assert "unbounded" in result.message


@pytest.mark.parametrize("options", [{}, {"noise": 0.01, "rng": 3}, {"gtol": 1e-4}], ids=str)
def test_a_given_rate_resumes_and_ignores_onlookers(backend, options):
    def solve(**more):
        given = {"learning_rate": 0.15, "maxiter": 70} | options | more
        return QUADRATIC.solve(sgd, backend.array([3, 3]), options=given)

    whole = solve()
    parts = [solve(maxiter=k) for k in (0, 5, 16)] + [solve(maxfev=k) for k in (7, whole.nfev - 2)]
    for result in (solve(history=True), *(solve(resume=part) for part in parts)):
        assert_array_equal(host(result.x), host(whole.x))
        assert (result.fun, result.status) == (whole.fun, whole.status)


# Without a rate


@pytest.mark.parametrize("jac", [None, scipy.optimize.rosen_der], ids=["differences", "jac"])
def test_adam_solves_rosenbrock(jac):
    result = scipy.optimize.minimize(rosen, [-1.2, 1], method=adam, jac=jac)
    assert result.success
    assert result.nit < 1600
    assert_allclose(result.x, [1, 1], atol=1e-6)


def scaled(f=1.0, x=1.0, constant=0.0):
    def fun(z):
        value, g = valley(z / x)
        return constant + f * value, f / x * g

    return fun, np.array([-1.2, 1]) * x, {}, [x, x], 1e-2 if constant else 1e-5


def across_the_axes(x):
    along, across = np.array([[0.6, 0.8], [-0.8, 0.6]]) @ (x - 1)
    g = along * np.array([0.6, 0.8]) + 1e9 * across * np.array([-0.8, 0.6])
    return 1 + (along**2 + 1e9 * across**2) / 2, g


def ends_at_zero(x):
    value, g = valley(x[:2])
    return value + x[2] ** 2 / 2, np.append(g, x[2])


def entropy(x):
    return x @ (np.log(np.maximum(x, 1e-300)) + 5), np.log(x) + 6


def bowl(x):
    return (x[0] - 1) ** 2 + 3 * (x[1] + 2) ** 2


NO_JAC = {"jac": None}
# The function, start, other arguments, solution, and the error allowed as a share of it.
HARD = {
    "tiny f": scaled(f=1e-200),
    "huge f": scaled(f=1e200),
    "tiny x": scaled(x=1e-8),
    "large constant": scaled(constant=1e9),
    "valley across the axes": (across_the_axes, [3, 3], {}, [1, 1], 1e-5),
    "huge start": (ends_at_zero, [-1.2, 1, 1e10], {}, [1, 1, 0], 1e-3),
    "far": (lambda x: bowl(x - 1e4), [0, 0], NO_JAC, [1e4 + 1, 1e4 - 2], 1e-8),
    "steep": (lambda x: (sum(np.exp(x) - 2 * x), np.exp(x) - 2), [60, 3], {}, np.log(2), 1e-6),
    "infinite slope on a bound": (entropy, [0.9, 0.5], {"bounds": [(0, 1)]}, np.exp(-6), 1e-5),
    "noise": (
        lambda x: bowl(x) + 1e-6 * np.sin(1e9 * x[0] + 3e9 * x[1]),
        *([3, 3], NO_JAC, [1, -2], 1e-3),
    ),
}


@each_default
@pytest.mark.parametrize("name", HARD)
def test_hard_cases(method, options, name):
    fun, x0, arguments, solution, error = HARD[name]
    with np.errstate(all="ignore"):
        result = method(fun, x0, **{"jac": True} | arguments, **options)
    assert result.success, result.message
    assert_allclose(result.x, solution, rtol=0, atol=error * np.max(np.abs(solution)))


@pytest.mark.parametrize("line_search", ["armijo", "wolfe", "exact"])
def test_unbounded_along_line_searches(line_search):
    for fun in (lambda x: (-x @ x, -2 * x), lambda x: (x[0] + x[1] ** 2, [1, 2 * x[1]])):
        with np.errstate(all="ignore"):
            result = gradient_descent(fun, [0.5, 1], jac=True, line_search=line_search)
        assert not result.success
        assert "unbounded" in result.message


@each_rule
def test_an_objective_that_samples_for_itself_is_no_success(method):
    rng = np.random.default_rng(0)

    def fun(x):
        error = x - 3 + rng.normal(size=4)
        return error @ error, 2 * error

    assert not method(fun, np.zeros(4), jac=True, maxiter=1000).success


@each_rule
@given(seed=st.integers(0, 2**32), log_f=st.integers(-20, 20), log_x=st.integers(-10, 10))
def test_bounded_quadratics_in_any_units(method, seed, log_f, log_x):
    rng = np.random.default_rng(seed)
    A, b, unit = rng.normal(size=(9, 4)), rng.normal(size=9), 10.0**log_x
    lower, upper = -rng.random(4), rng.random(4) / 2

    def fun(x):
        assert (lower * unit <= x).all()
        assert (x <= upper * unit).all()
        r = A @ x / unit - b
        return 10.0**log_f * (r @ r), 10.0**log_f * 2 / unit * (r @ A)

    bounds = scipy.optimize.Bounds(lower * unit, upper * unit)
    result = method(fun, rng.normal(size=4) * unit, jac=True, bounds=bounds)
    assert result.success, result.message
    expected = scipy.optimize.lsq_linear(A, b, (lower, upper), method="bvls").x
    assert_allclose(result.x / unit, expected, atol=1e-6)


@each_default
def test_gtol_is_met_when_given(method, options, backend):
    result = BOWL.solve(method, backend.array(BOWL.x0), tol=1e-3, options=options)
    assert result.success
    assert abs(BOWL.jac(host(result.x))).max() <= 1e-3


@pytest.mark.parametrize("method", [rmsprop, adam], ids=repr)
def test_long_gradients_are_borrowed_safely(method):
    x0, buffer = np.linspace(-1, 2, 2001), np.empty(2001)

    def refilling(x):
        f, buffer[:] = quartic(x)
        x[:] = np.nan
        return f, buffer

    whole = method(quartic, x0, jac=True)
    assert whole.success
    assert_allclose(whole.x, 1, atol=1e-6)
    result = method(refilling, x0, jac=True, callback=lambda x: refilling(x + 1), history=True)
    assert_array_equal(result.x, whole.x)
    for limit in range(3, 12):
        part = method(refilling, x0, jac=True, maxiter=limit)
        assert_array_equal(part.jac, quartic(part.x)[1])
    assert_array_equal(method(quartic, x0, jac=True, resume=part, maxiter=None).x, whole.x)


@pytest.mark.parametrize("options", [{}, {"learning_rate": 0.1}], ids=["self-tuning", "given"])
def test_adam_holds_seven_vectors_with_the_gradient(options):
    n = 2 * COMPILED_FROM
    curvatures, x0 = np.linspace(1, 3, n), np.linspace(1, 2, n)

    def fun(x):
        g = curvatures * x
        return g @ x / 2, g

    adam(fun, x0, jac=True, **options)  # compiles
    gc.collect()
    tracemalloc.start()
    try:
        assert adam(fun, x0, jac=True, **options).success
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 7.3 * 8 * n


# Line searches, noise and options


def steps_of(line_search, **options):
    options |= {"line_search": line_search, "maxiter": 8, "return_all": True}
    points = BOWL.solve(gradient_descent, options=options).allvecs
    return [(x, new, BOWL.jac(x), BOWL.jac(new)) for x, new in pairwise(points)]


def test_each_line_search_keeps_its_condition():
    for x, new, g, _ in steps_of("armijo", learning_rate=5):
        assert BOWL.fun(new) <= BOWL.fun(x) + 1e-4 * g @ (new - x)
    for x, new, g, _ in steps_of("armijo", learning_rate=0.01):
        assert_allclose(new, x - 0.01 * g)
    for _, _, g, g_new in steps_of("wolfe", learning_rate=0.01):
        assert abs(g_new @ g) <= 0.9 * g @ g
    for _, _, g, g_new in steps_of("exact"):
        assert abs(g_new @ g) <= 1e-8 * g @ g


def test_an_exact_search_bends_along_the_bounds(backend):
    centre, weights = backend.array([3, 2]), backend.array([2, 0.5])

    def fun(x):
        return 100 + weights @ (x - centre) ** 2 / 2, weights * (x - centre)

    # The first bound is met before the minimum along the line, and the second is beyond it.
    x0, bounds = backend.array([0, 0]), [(0, 1), (0, 2.1)]
    result = gradient_descent(fun, x0, jac=True, bounds=bounds, line_search="exact", maxiter=1)
    assert_allclose(host(result.x), [1, 2], rtol=max(1e-8, 10 * np.finfo(host(x0).dtype).eps))


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (adam, {}),
        (sgd, {"gtol": 1e-6}),
        (momentum, {"learning_rate": 0.01}),
        (sgd, {"learning_rate": 0.1, "gtol": 1e-6}),
        (gradient_descent, {"line_search": "wolfe"}),
    ],
    ids=str,
)
def test_noise_leaves_a_saddle(method, options):
    def fun(x):
        return x[0] ** 2 + (x[1] ** 2 - 1) ** 2, [2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)]

    stuck = method(fun, [0, 0], jac=True, **options)
    assert stuck.fun == 1
    assert "stationary" in stuck.message
    results = [method(fun, [0, 0], jac=True, noise=0.01, rng=k, **options) for k in (1, 1, 2)]
    for result in results:
        assert result.success, result.message
        assert_allclose(abs(result.x), [0, 1], atol=1e-5)
    assert_array_equal(results[0].x, results[1].x)
    assert (results[0].x != results[2].x).any()


def test_a_schedule_of_noise_is_followed():
    options = {"jac": True, "learning_rate": 1.0, "gtol": 0, "maxiter": 4}
    result = sgd(lambda x: (x.sum(), np.ones(4000)), np.zeros(4000), noise=float, **options)
    assert result.x.std() == pytest.approx((1 + 4 + 9) ** 0.5, rel=0.05)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        (adam, {"learning_rate": -1}),
        (adam, {"learning_rate": lambda k: np.nan}),
        (adam, {"beta1": 1}),
        (adam, {"beta2": -0.1}),
        (adam, {"epsilon": -1}),
        (adam, {"weight_decay": 0.1}),
        (sgd, {"weight_decay": 0.1}),
        (momentum, {"weight_decay": -1, "learning_rate": 0.1}),
        (adam, {"eps": -1}),
        (adam, {"eps": 1e-3, "epsilon": 1e-4}),
        (rmsprop, {"rho": 1.5}),
        (momentum, {"momentum": 1}),
        (sgd, {"noise": -1}),
        (sgd, {"epochs": 3}),
        (gradient_descent, {"line_search": "golden"}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else value.__name__,
)
def test_a_bad_option_is_named(method, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        QUADRATIC.solve(method, options=options)


def test_eps_leaves_autograd_on():
    torch = pytest.importorskip("torch")

    def solve(**options):
        x0 = torch.tensor([-1.0, 2.0], dtype=torch.float64)
        return adam(lambda x: quartic(x)[0], x0, **{"learning_rate": 0.1, "maxiter": 9} | options)

    result = solve(eps=0.5)
    assert result.nfev == 10
    assert_array_equal(result.x, solve(epsilon=0.5).x)
    assert_array_equal(result.x, solve(eps=0.5, resume=solve(eps=0.5, maxiter=4)).x)
    assert solve(eps=1e-6, jac="2-point").nfev >= 30


def test_with_differences_eps_is_their_step():
    result = adam(lambda x: x @ x, [1.0], eps=0.5, diff="2-point", maxiter=0)
    assert result.jac == pytest.approx(2.5)


def test_schedules():
    expected = {
        schedules.step(1, 2, 0.5): [1, 1, 0.5, 0.5, 0.25],
        schedules.exponential(2, 0.5): [2, 1, 0.5, 0.25, 0.125],
        schedules.cosine(3, 3, 1): [3, 2.5, 1.5, 1, 1],
        schedules.warmup(4, 4): [1, 2, 3, 4, 4],
        schedules.warmup(schedules.exponential(2, 0.5), 2): [1, 2, 2, 1, 0.5],
    }
    for schedule, values in expected.items():
        assert [schedule(k) for k in range(5)] == pytest.approx(values)
        assert pickle.loads(pickle.dumps(schedule)) == schedule
    assert schedules.exponential(32, 2)(5000) == np.inf
    with pytest.raises(ValueError, match="steps"):
        schedules.cosine(1, 0)
