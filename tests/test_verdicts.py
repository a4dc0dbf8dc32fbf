"""How runs end: with a success at a minimum, with a failure elsewhere, and without wasted calls."""

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from cases import each_batch_method, each_method, is_first_order
from numpy.testing import assert_allclose
from scipy.special import expit, gammaln, huber
from sklearn.linear_model import HuberRegressor

import minimize_ext
from minimize_ext import cobyla, gauss_newton, lbfgsb, minimize_batch, replace_scipy

scalar = each_method(lambda spec: not spec.residuals)
searching = each_method(lambda spec: not spec.gradient)
quasi_newton = each_method(lambda spec: spec.scipy_name in ("BFGS", "L-BFGS-B", "SLSQP"))
either_way = pytest.mark.parametrize("exact", [True, False], ids=["jac", "differences"])

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # from the objectives here

GRID = np.linspace(-1, 1, 40)


def assert_reaches(result, least, slack):
    assert np.all(result.success), result.message
    assert np.all(result.fun <= least + slack)


def poisson(column):
    """A regression of counts on a constant and `column`, which is GRID in other units.

    Returns the loss, its gradient and its least value, which the units do not affect.
    """
    counts = np.random.default_rng(0).poisson(np.exp(1 + GRID))

    def loss(b, table):
        return (np.exp(b @ table) - counts * (b @ table)).sum(-1)

    raw, plain = np.array([GRID**0, column]), np.array([GRID**0, GRID])
    least = scipy.optimize.minimize(loss, [1, 1], (plain,)).fun
    return lambda b: loss(b, raw), lambda b: (np.exp(b @ raw) - counts) @ raw.T, least


JULIAN_DAYS = 2.46e6 + 30 * GRID


@quasi_newton
def test_a_valley_in_raw_units_is_followed_to_its_end(method):
    fun, jac, least = poisson(JULIAN_DAYS)
    assert_reaches(method(fun, [0, 0], jac=jac), least, 1e-4)


@quasi_newton
def test_a_valley_in_raw_units_is_followed_by_differences(method):
    fun, _, least = poisson(45_000 + 30 * GRID)  # the days as a spreadsheet counts them
    assert_reaches(method(fun, [0, 0]), least, 1e-4)


@each_batch_method(lambda spec: spec.gradient and spec.scipy_name)
def test_a_batch_follows_a_valley_in_raw_units(method):
    fun, jac, least = poisson(JULIAN_DAYS)
    assert_reaches(minimize_batch(fun, [[0, 0], [1, 0]], (), method, jac), least, 1e-4)


def test_a_float32_batch_succeeds_only_at_the_end_of_a_valley():
    """The further the pressures lie from zero, the less of the valley float32 can resolve."""
    y = (1 - GRID**2 + np.random.default_rng(0).normal(0, 0.01, 40)).astype(np.float32)
    least = np.polyfit(GRID, y, 2, full=True)[1][0] / 2
    pressures = (np.array([[0], [30], [3e3], [1e4]]) + 8 * GRID).astype(np.float32)

    def residuals(b, p):
        return b[:, :1] + b[:, 1:2] * p + b[:, 2:] * p * p - y

    x0 = np.zeros((4, 3), np.float32)
    result = minimize_batch(
        residuals, x0, (), gauss_newton, data=pressures, options={"maxiter": 20}
    )
    assert result.success[:2].all()
    assert result.fun[result.success].max() < 2 * least


@scalar
def test_zeros_in_x0_do_not_set_the_sizes(method):
    fun, _, least = poisson(3e8 * (GRID + 0.5))
    assert_reaches(method(fun, [0, 0]), least, 1e-4)


@each_method(lambda spec: spec.bounds and not spec.residuals)
def test_a_start_on_a_tiny_bound_does_not_set_the_sizes(method):
    result = method(lambda x: np.cosh(x - [2, 0.5]).sum(), [1e-40] * 2, bounds=[(1e-40, 10)] * 2)
    assert_reaches(result, 2, 1e-6)


@each_method(lambda spec: spec.scipy_name and spec.gradient)
def test_a_huge_value_at_the_start_does_not_loosen_the_tolerance(method):
    def fun(x):
        return x[0] ** 2 + (x[0] - 2) ** 2 + 50 * (x[1] - np.hypot(1, x[0])) ** 2

    def jac(x):
        across = 100 * (x[1] - np.hypot(1, x[0]))
        return np.array([4 * x[0] - 4 - across * x[0] / np.hypot(1, x[0]), across])

    assert_reaches(method(fun, [1e9, -1e9], jac=jac), 2, 1e-6)


def test_huge_residuals_at_the_start_do_not_loosen_the_tolerance():
    mass = np.geomspace(1, 1e4, 20)
    assert_reaches(gauss_newton(lambda b: b[0] * mass ** b[1] - 3 * mass**0.75, [1, 12]), 0, 1e-6)


def pole(x):
    return np.log(abs(x[..., 0] ** 3 - 2))


@scalar
def test_a_pole_is_no_minimum(method):
    assert not method(pole, [2.0], maxiter=100).success


@each_method(lambda spec: spec.constraints)
def test_a_pole_is_no_minimum_under_constraints(method):
    below_five = {"type": "ineq", "fun": lambda x: 5 - x[0]}
    assert not method(pole, [2.0], constraints=below_five).success


@each_batch_method(lambda spec: not spec.residuals)
def test_a_pole_is_no_minimum_in_a_batch(method):
    assert not minimize_batch(pole, [[2.0]], (), method, options={"maxiter": 60}).success.any()


@either_way
@quasi_newton
def test_a_minimum_where_kinks_meet_is_a_success(method, exact):
    """A parabola through the upper quartiles, which a linear program finds too."""
    table, y = np.vander(GRID, 3), np.exp(GRID) + np.random.default_rng(0).laplace(size=40)

    def fun(b):
        return np.maximum(3 * (y - table @ b), table @ b - y).sum()

    def jac(b):
        return np.where(y > table @ b, -3, 1) @ table

    least = -scipy.optimize.linprog(-y, A_eq=table.T, b_eq=np.zeros(3), bounds=(-1, 3)).fun
    result = method(fun, np.zeros(3), jac=jac if exact else None)
    assert_reaches(result, least, 1e-5 * least)
    assert result.nfev < 1400


@scalar
@pytest.mark.parametrize("seed", range(3))
def test_a_walk_along_kinks_ends_at_their_lowest_corner(method, seed):
    """The hinge loss, where the corner is several edges away from where the steps stall."""
    rng = np.random.default_rng(seed)
    table = np.c_[np.ones(60), rng.normal(size=(60, 3))]
    table *= np.sign(table @ rng.normal(size=4) + 2 * rng.normal(size=60))[:, None]
    dual = scipy.optimize.linprog(-np.ones(60), A_eq=table.T, b_eq=np.zeros(4), bounds=(0, 1))
    result = method(lambda b: np.maximum(1 - table @ b, 0).sum(), np.zeros(4), maxfev=20_000)
    assert_reaches(result, -dual.fun, -2e-6 * dual.fun)


@searching
def test_a_steep_start_does_not_make_a_modest_value_pass_for_zero(method):
    for start in range(50, 70):
        result = method(lambda x: np.exp(x[0]) - 2 * x[0], [start])
        assert_reaches(result, 2 - 2 * np.log(2), 1e-8)


@each_method(lambda spec: spec.bounds and not spec.residuals)
def test_nan_on_a_bound_is_stepped_back_from(method):
    def mixing(x):  # 0 log 0 is NaN at either end, and the minimum is 1e-13 from one
        return np.sum(x * np.log(x) + (1 - x) * np.log(1 - x) + [30, 1] * x)

    result = method(mixing, [0.5, 0.5], bounds=[(0, 1)] * 2)
    assert result.success, result.message
    assert_allclose(result.x, expit([-30, -1]), atol=1e-3)


def bowl(x):
    return (x[0] - 2) ** 2 + 2 * (x[1] + 1) ** 2


@scalar
@pytest.mark.parametrize("kind", ["random", "rounded"])
def test_noise_that_hides_the_first_steps_is_measured(method, kind):
    rng = np.random.default_rng(0)
    spoil = {"random": lambda f: f + 1e-3 * rng.normal(), "rounded": lambda f: round(f, 3)}[kind]
    result = method(lambda x: spoil(bowl(x)), [1e-4, 1e-4])
    assert result.success, result.message
    assert bowl(result.x) < 0.05


@quasi_newton
@pytest.mark.parametrize("share", [0.9, 0.97])
def test_no_leap_onto_a_plateau(method, share):
    """The slope steepens at first, which invites a long step to where the logit is saturated."""
    assert_reaches(method(lambda x: (expit(x[0]) - share) ** 2, [-3.0]), 0, 1e-8)


@pytest.mark.parametrize("eps", [1e-3, 1e-4, 1e-5])
def test_a_given_eps_ends_the_run_once_its_differences_say_no_more(eps):
    fun, _, _ = poisson(GRID + 2)
    ours = lbfgsb(fun, [0, 0], eps=eps)
    theirs = scipy.optimize.minimize(fun, [0, 0], method="L-BFGS-B", options={"eps": eps})
    assert_reaches(ours, theirs.fun, 1e-5)
    assert ours.nfev <= theirs.nfev


def test_huber_regression_ends_within_its_default_iterations():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 40))
    y = table[:, :8] @ rng.uniform(20, 100, 8) + 0.1 * rng.normal(size=200)
    table[::12] = 2 * rng.normal(size=(17, 40))
    with replace_scipy():
        assert HuberRegressor(max_iter=1000).fit(table, y).n_iter_ < HuberRegressor().max_iter


@scalar
def test_a_minimum_of_zero_at_the_origin_takes_few_calls(method):
    result = method(lambda x: x[0] ** 2 + 4 * x[1] ** 2, [1.0, -2.0])
    assert_reaches(result, 0, 1e-8)
    assert result.nfev < 500


@each_batch_method()
def test_a_batch_of_one_variable_with_bounds_and_no_jac(method):
    def fun(x, centre):
        gap = x - centre[:, None]
        return gap if method.spec.residuals else gap[:, 0] ** 2

    centres = np.array([-1, 0.3, 2])
    result = minimize_batch(fun, np.full((3, 1), 0.5), (), method, bounds=[(0, 1)], data=centres)
    assert result.success.all(), result.message
    assert_allclose(result.x[:, 0], [0, 0.3, 1], atol=1e-4)


@either_way
@quasi_newton
def test_the_bend_of_a_huber_loss_far_from_the_origin_is_not_noise(method, exact):
    table, far = np.array([GRID**0, GRID]), np.array([1e4, -2e4])
    y = np.random.default_rng(0).standard_t(2, 40)

    def fun(b):
        return 1e6 + huber(0.1, (b - far) @ table - y).sum()

    def jac(b):
        return table @ np.clip((b - far) @ table - y, -0.1, 0.1)

    least = scipy.optimize.least_squares(lambda b: b @ table - y, [0, 0], loss="huber", f_scale=0.1)
    result = method(fun, far + 5, jac=jac if exact else None)
    assert_reaches(result, 1e6 + least.cost, 1e-4)


@searching
def test_a_well_that_is_barely_felt_from_the_start_is_found(method):
    assert_reaches(method(lambda x: 1 - np.exp(-np.sum((x - 1) ** 2)), [5.0, 5.0]), 0, 1e-6)


@scalar
def test_a_slanting_trough_is_no_success(method):
    result = method(lambda x: (x[0] - 2 * x[1]) ** 2 - (x[0] + x[1]) / 500, [1.0, 2.0], maxiter=60)
    assert not result.success


@quasi_newton
@either_way
def test_a_kink_that_touches_a_bound_is_a_minimum(method, exact):
    rows = np.array([[1.0, 1], [2, -2]])
    jac = (lambda x: np.sign(rows @ x - [2, 0]) @ rows) if exact else None
    bounds = [(0.5, 9), (1, 9)]
    result = method(lambda x: abs(rows @ x - [2, 0]).sum() + 1, [4, 3], jac=jac, bounds=bounds)
    assert_reaches(result, 1, 1e-6)


@quasi_newton
def test_a_start_at_the_answer_stands(method):
    assert_reaches(method(lambda x: x @ x, np.zeros(50)), 0, 0)
    lasso = lambda x: (abs(x).sum() + ((x - 0.2) ** 2).sum(), np.sign(x) + 2 * (x - 0.2))  # noqa: E731
    assert_reaches(method(lasso, np.zeros(3), jac=True), 0.12, 1e-12)
    constant = method(lambda x: (1.0, 0 * x), [1, 2], jac=True)
    for_hess_inv = len(constant.x) if "hess_inv" in constant else 0
    assert (constant.success, constant.nfev) == (True, 2 + for_hess_inv)


@each_method(lambda spec: spec.hessian != "none")
def test_newton_methods_without_derivatives(method):
    """In float32, with values that are rounded to it, and on a saddle that no axis shows."""
    rosen = scipy.optimize.rosen
    assert_reaches(method(rosen, np.float32([-1.2, 1])), 0, 1e-6)
    assert_reaches(method(lambda x: float(np.float32(rosen(x) + 1)), [0.5, 1]), 1, 1e-4)
    assert_reaches(method(lambda x: (x[0] * x[1] - 1) ** 2, [0, 0]), 0, 1e-10)


def test_a_rate_that_has_leapt_onto_a_plateau_comes_back():
    t = np.linspace(0, 5000, 60)
    y = 2e5 * np.exp(-t / 900) + 300

    def loss(p):
        return np.sum((p[0] * np.exp(-p[1] * t) + p[2] - y) ** 2)

    assert_reaches(cobyla(loss, [1, 0.01, 1], bounds=[(0, None)] * 3), 0, 1e-3)


@pytest.mark.parametrize("method", ["bfgs", "adam", "nelder_mead"])
@pytest.mark.parametrize("bounds", [None, [(-0.5, 9)]])
def test_a_problem_of_a_batch_ends_as_it_would_alone(method, bounds):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(6, 2)) * rng.choice([0, 1, 30], (6, 1))
    starts = rng.uniform(0, 3, (6, 2)) * rng.choice([1e-4, 1], (6, 1))

    def solve(rows):
        return minimize_batch(
            lambda x, c: (np.hypot(x - c, 1) - 1) @ [1, 7],
            starts[rows],
            method=method,
            data=centres[rows],
            bounds=bounds,
        )

    together = solve(slice(None))
    assert together.success.all()
    assert together.nfev.tolist() == [solve([k]).nfev[0] for k in range(6)]


@quasi_newton
def test_no_bold_step_crosses_a_zero_that_a_modest_one_would_not_reach(method):
    """A deviation whose best value is zero. Seen from afar, f looks like a quartic beyond it."""
    for weight in (0.003, 0.01, 0.03):
        seen = []

        def fun(x, weight=weight, seen=seen):
            seen.append(x[0])
            return 1 + weight * x[0] ** 2 + x[0] ** 4, 2 * weight * x + 4 * x**3

        assert_reaches(method(fun, [1.0], jac=True), 1, 1e-8)
        assert min(seen[:4]) > 0


@scalar
@either_way
def test_no_trial_lands_on_zero_by_construction(method, exact):
    """Each variable has to shrink a long way, so every first step heads for zero."""
    for x0 in map(np.array, ([1.0], [2.0, 1], [1.0, 1, 1], [-10.0, 4])):
        goal, seen = 0.0371 * x0, []

        def fun(x, goal=goal, seen=seen):
            seen.append(x / goal)
            return 1 + (np.arcsinh(x / goal - 1) ** 2).sum()

        def jac(x, goal=goal):
            return 2 * np.arcsinh(x / goal - 1) / np.hypot(1, x / goal - 1) / goal

        method(fun, x0, jac=jac if exact and method.spec.gradient else None, maxfev=200)
        assert np.abs(seen).min() > 1e-9


@each_method(lambda spec: spec.scipy_name in ("BFGS", "CG", "TNC"))
def test_a_gradient_that_is_nan_on_a_kink_gives_no_false_success(method):
    successes = 0
    for seed in range(16):
        rng = np.random.default_rng(seed)
        table, y = rng.integers(-3, 4, (9, 2)), rng.integers(-9, 9, 9)
        least = -scipy.optimize.linprog(-y, A_eq=table.T, b_eq=[0, 0], bounds=(-1, 1)).fun
        result = method(
            lambda x, table, y: abs(table @ x - y).sum(),
            5 * rng.normal(size=2),
            (table, y),
            jac=lambda x, table, y: (table @ x - y) / abs(table @ x - y) @ table,
        )
        successes += result.success
        assert result.fun <= least * (1 + 1e-6) or not result.success
    assert successes >= 15


@each_batch_method(lambda spec: not spec.gradient)
def test_a_fit_within_bounds_does_not_depend_on_the_other_rows(method):
    rng = np.random.default_rng(4)
    mixing, centres = rng.normal(size=(5, 5)), 0.7 * rng.normal(size=(12, 5))

    def solve(rows):
        def fun(x, centre):
            return 1 + (((x - centre)[:, :, None] * mixing).sum(1) ** 2).sum(1)

        given = {"method": method, "data": (centres[rows],), "bounds": [(-1, 1)] * 5}
        return minimize_batch(fun, centres[rows] * 0 + 0.1, **given).nfev.tolist()

    assert solve(slice(12))[8:] == [solve(slice(k, k + 1))[0] for k in range(8, 12)]


@each_method(lambda spec: not (spec.gradient or spec.constraints))
def test_a_least_value_of_zero_where_kinks_meet(method):
    for k in range(6):
        x0 = np.array([3, 3, 3, -2]) * (1 + 1e-3 * k)
        assert_reaches(method(lambda x: abs(x - 1).max(), x0), 0, 1e-6)


@each_method(lambda spec: spec.scipy_name and not spec.constraints)
def test_a_start_on_a_ridge_that_no_axis_leaves(method):
    """Total variation from zeros, where the run has no fall yet to scale its differences by."""
    y = np.array([1.203, 1.059, 2.493])
    result = method(lambda x: abs(x - y).sum() + 1.3 * abs(np.diff(x)).sum(), np.zeros(3))
    assert_reaches(result, 1.434, 1e-5)


@quasi_newton
def test_steps_are_measured_again_where_f_began_next_to_zero(method):
    """A gamma likelihood of waits in microseconds, whose terms nearly cancel at the start."""
    for seed in range(6):
        waits = np.random.default_rng(seed).gamma(3, 1e-6, 200)

        def fun(p, waits=waits):
            return -scipy.stats.gamma.logpdf(waits, p[0], scale=p[1]).sum()

        least = fun(scipy.stats.gamma.fit(waits, floc=0)[::2])
        assert_reaches(method(fun, [1, 1], bounds=[(1e-12, None)] * 2), least, 1e-4)


def test_a_variable_that_a_steep_start_flung_out_is_brought_back():
    result = lbfgsb(lambda x: (np.exp(x) - 2 * x).sum(), [100, -5])
    assert_reaches(result, 4 - 4 * np.log(2), 1e-8)


def test_a_modest_loss_in_float32_does_not_pass_for_zero():
    successes = 0
    for seed in range(8):
        rng = np.random.default_rng(seed)
        table = np.c_[np.ones(200), rng.uniform(1990, 2020, 200), rng.lognormal(10, 0.5, 200)]
        y = rng.random(200) < expit(table @ [-100.5, 0.05, 1e-5])

        def fun(b, table, y=y):
            return (np.logaddexp(0, table @ b) - y * (table @ b)).sum()

        result = minimize_ext.nelder_mead(fun, np.ones(3, "f4"), (table.astype("f4"),))
        successes += result.success
        assert not result.success or result.fun < lbfgsb(fun, np.zeros(3), (table,)).fun + 0.1
    assert successes >= 4


@each_method(lambda spec: spec.scipy_name in ("BFGS", "L-BFGS-B", "TNC"))
def test_a_valley_is_followed_far_from_a_lower_bound(method):
    """On its floor a variable has next to no slope, but its bound does not hold it."""
    rows = np.array([[1e3, -1e3], [1e-2, 1e-2]])

    def fun(x):
        return 1 + ((rows @ (x - 5)) ** 2).sum(), 2 * rows @ (x - 5) @ rows

    for k in range(1, 9):
        result = method(fun, [k / 2, k / 3], jac=True, bounds=[(0, None)] * 2)
        assert_reaches(result, 1, 1e-8)


@each_method(lambda spec: spec.scipy_name in ("BFGS", "L-BFGS-B", "TNC"))
def test_gradients_from_steps_that_proved_far_off_are_no_evidence(method):
    """A rate grows from one to a million or more, and outgrows its difference step."""
    for seed, unit in [(13, 1e-6), (21, 1e-12), (0, 1e-9), (22, 1e-12)]:
        waits = np.random.default_rng(seed).gamma(3, 1, 100) * unit

        def fun(p, waits=waits):
            terms = gammaln(p[0]) - p[0] * np.log(p[1])
            return 100 * terms - (p[0] - 1) * np.log(waits).sum() + p[1] * waits.sum()

        shape, _, scale = scipy.stats.gamma.fit(waits / unit, floc=0)
        least = fun([shape, 1 / scale / unit])
        assert_reaches(method(fun, [1.0, 1], bounds=[(0, None)] * 2), least, 1e-3)


@each_method(lambda spec: spec.gradient and not spec.residuals)
@pytest.mark.parametrize("seed", range(4))
def test_an_answer_with_zeros_beside_exact_entries_in_float32(method, seed):
    rng = np.random.default_rng(seed)
    answer = np.float32(rng.integers(-4, 5, 8) * (rng.random(8) < 0.5))
    x0 = np.float32(np.arange(8) % 2)
    result = method(lambda x: (((x - answer) ** 2).sum(), 2 * (x - answer)), x0, jac=True)
    assert result.success and abs(result.x - answer).max() < 1e-3


@quasi_newton
def test_long_steps_onto_the_floor_of_a_curved_valley_are_no_evidence(method):
    """Under a large constant, |f| does not show that they were long."""
    for constant, x0 in [(8e6, [41.3, 80.8]), (3e7, [300.3, 641.5]), (2e8, [96.6, 536.7])]:
        fun = lambda x, constant=constant: constant + scipy.optimize.rosen(x)  # noqa: E731
        assert_reaches(method(fun, x0, jac=scipy.optimize.rosen_der), constant, 1e-3)


@quasi_newton
def test_a_rate_whose_slope_has_underflowed_is_brought_back(method):
    t = np.linspace(0.5, 10, 20)

    def fun(p):
        decay = np.exp(-p[1] * t)
        r = p[0] * (1 - decay) - 200 * (1 - np.exp(-t / 2))
        return r @ r, 2 * np.array([1 - decay, p[0] * t * decay]) @ r

    assert_reaches(method(fun, [100, 3000], jac=True), 0, 1e-6)


@quasi_newton
def test_a_maximum_at_the_origin_does_not_hold_a_run_from_afar(method):
    result = method(lambda x: ((x @ x - 1) ** 2, 4 * (x @ x - 1) * x), [3e7, -1e7], jac=True)
    assert_reaches(result, 0, 1e-10)


@each_method(lambda spec: spec.name in ("newton", "adam", "lbfgsb"))
def test_a_minimum_on_the_edge_of_the_domain_is_a_success(method):
    def fun(x):
        return 1 + (x - 1) ** 2 @ [1, 3] + (x[0] - 1) ** 4 if x[0] >= 1 else np.nan

    for x0 in np.random.default_rng(0).uniform(2, 4, (6, 2)):
        assert_reaches(method(fun, x0), 1, 1e-6)


def test_nothing_but_noise_is_no_success_in_a_batch():
    def fun(x):
        return 1 + np.sin(x @ [1.3e17, 2.9e17])

    result = minimize_batch(fun, np.random.default_rng(0).normal(size=(8, 2)), method="nelder_mead")
    assert result.success.sum() <= 2


@pytest.mark.parametrize("step", [1e-2, 1e-4])
def test_a_given_step_of_central_differences_ends_a_run_within_what_it_hides(step):
    fun, _, least = poisson(GRID + 2)
    result = lbfgsb(fun, [0.5, 0.5], jac="3-point", finite_diff_rel_step=step)
    assert_reaches(result, least, 100 * step**2)


def test_revisions_of_the_noise_that_call_for_each_other_come_to_an_end():
    t = np.linspace(0, 4, 32)

    def fun(x):
        with np.errstate(all="ignore"):
            r = x[0] * np.exp(-(((t - x[1]) / x[2]) ** 2)) - 3 * np.exp(-(((t - 2) / 0.3) ** 2))
            return r @ r

    result = minimize_ext.bfgs(fun, [1, 5, 1], maxfev=10_000)
    assert result.nfev < 5000
    assert result.success == (result.fun < 1e-10)


def saturated(x):
    y = np.tanh(x)
    return np.sum((y - 0.7) ** 2), 2 * (y - 0.7) * (1 - y * y)


@each_method(is_first_order)
def test_saturation_at_a_given_rate_is_a_failure(method):
    result = method(saturated, np.linspace(30, 40, 20), jac=True, learning_rate=0.1)
    assert not result.success and "saturated" in result.message


def test_a_limit_does_not_turn_saturation_into_a_success():
    x0 = np.linspace(30, 40, 20)
    calls = lbfgsb(saturated, x0, jac=True).nfev
    assert not lbfgsb(saturated, x0, jac=True, maxfev=calls - 1).success


def test_a_few_idle_variables_are_not_tried_at_zero():
    def fun(x):
        assert (x[:3] > 0).all()
        short = np.minimum(np.log(x[:3]), 0)
        return 1 + short @ short + np.sum((x[3:] - 3) ** 2), 2 * np.r_[short / x[:3], x[3:] - 3]

    result = lbfgsb(fun, np.full(20, 2.0), jac=True)
    assert result.success and result.nfev < 50  # not all of the 40 shrinks


@pytest.mark.parametrize("method", [cobyla, minimize_ext.cobyqa], ids=repr)
def test_a_tiny_rate_beside_amplitudes_of_zero(method):
    t = np.linspace(0, 1, 12)
    y = 5000 + 2200 * np.exp(-2.1 * t) + 30 * np.random.default_rng(1).normal(size=12)

    def fun(p):
        with np.errstate(all="ignore"):
            return np.sum((p[2] + p[1] * np.exp(-t * p[0] / 2e-16) - y) ** 2) / 2

    result = method(fun, [1e-15, 0, 0])
    assert result.success and result.fun < 1735


@pytest.mark.parametrize("end", [160, 180, 200])
def test_difference_steps_settle_on_a_steep_exponential(end):
    t = np.linspace(0, end, 25)
    y = 5 * np.exp(0.015 * t) * (1 + 0.01 * np.random.default_rng(0).normal(size=25))
    with np.errstate(all="ignore"):
        fit = gauss_newton(lambda p: p[0] * np.exp(p[1] * t) - y, [1, 1])
    assert fit.success and fit.fun < 2
