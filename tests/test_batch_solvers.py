"""What each batch solver does on hard problems, and how it agrees with its single twin."""

import numpy as np
import pytest
import scipy.optimize
from backends import host
from cases import each_batch_method
from numpy.testing import assert_allclose, assert_array_equal

import minimize_ext
from minimize_ext import minimize_batch
from minimize_ext._parts.arrays import space_of
from minimize_ext._parts.arrays.columns import columns_of
from minimize_ext.problems import ellipse, rosenbrock

T = np.linspace(0, 4, 32)


def around(x0, count=30):
    return np.multiply(x0, np.random.default_rng(0).uniform(0.8, 1.2, (count, len(x0))))


def quadratic(x):
    return (x[:, 0] - 1) ** 2 + 3 * (x[:, 1] + 2) ** 2


def valley(x):
    """Runs across the axes, with walls 1e12 times as curved as its floor."""
    across, along = x[:, :1] + x[:, 1:] - 3, x[:, :1] - x[:, 1:] + 1
    return 1 + (1e12 * across**2 + along**2)[:, 0] / 2, 1e12 * across + along * [1, -1]


def decay_residuals(x, y):
    with np.errstate(all="ignore"):
        return x[:, :1] * np.exp(-x[:, 1:2] * T.astype(x.dtype)) + x[:, 2:] - y


def decay_costs(x, y):
    with np.errstate(all="ignore"):
        return np.sum(decay_residuals(x, y) ** 2, axis=1) / 2


def decays(count, dtype=float):
    rng = np.random.default_rng(0)
    truth = rng.uniform((1, 0.5, -0.5), (3, 2, 0.5), (count, 3))
    y = decay_residuals(truth, rng.normal(0, 0.05, (count, len(T))))
    return np.tile([1, 1, 0], (count, 1)).astype(dtype), y.astype(dtype)


HARD = {
    "mixed units": (lambda x: rosenbrock(x * [1e5, 1e-5]), (-1.2e-5, 1e5), (1e-5, 1e5)),
    "large constant": (lambda x: 1e9 + quadratic(x), (3, 3), (1, -2)),
    "far minimum": (lambda x: np.sum((x - 1e7) ** 2, axis=1), (1, 1), (1e7, 1e7)),
    "steep start": (lambda x: np.sum(np.exp(x) - 2 * x, axis=1), (60,), (np.log(2),)),
    "start near zero": (quadratic, (1e-12, 1e-12), (1, -2)),
    "float32 values": (lambda x: quadratic(x.astype(np.float32)), (3, 3), (1, -2)),
    "ripple": (lambda x: quadratic(x) + 1e-6 * np.sin(x @ [1e9, 3e9]), (3, 3), (1, -2)),
    "flat minimum": (lambda x: np.sum((x - [1, 2]) ** 4, axis=1), (5, 3), (1, 2)),
}


@each_batch_method(lambda spec: not spec.residuals)
@pytest.mark.parametrize("case", HARD)
def test_hard_cases_without_derivatives(method, case):
    (fun, x0, solution), first_order = HARD[case], method.spec.scipy_name is None
    count = 2 if first_order else 100 if method.spec.gradient else 20
    # First-order steps need hundreds of iterations for Rosenbrock's valley, so they are cut short.
    cut_short = first_order and case == "mixed units"
    options = {"maxiter": 30} if cut_short else {}
    result = minimize_batch(fun, around(x0, count), method=method, options=options)
    assert_allclose(result.x[result.success] / solution, 1, atol=1e-2)
    assert cut_short or result.success.mean() >= (0.9 if case == "ripple" else 1), result.message


@each_batch_method(lambda spec: not spec.residuals)
def test_a_narrow_valley_is_followed_to_its_end(method):
    fun, jac = (valley, True) if method.spec.gradient else (lambda x: valley(x)[0], None)
    result = minimize_batch(fun, around((5, 3)), (), method, jac, options={"maxiter": 600})
    assert result.success.mean() >= 0.9
    assert_allclose(result.x[result.success] / [1, 2], 1, atol=1e-3)


def test_a_ridge_is_not_taken_for_a_minimum():
    def fun(x):
        gap = x[:, :1] - x[:, 1:]
        slopes = (x - [1, -2]) * [2, 6] + 10 * np.sign(gap) * [1, -1]
        return quadratic(x) + 10 * abs(gap[:, 0]), slopes

    result = minimize_batch(fun, around((3, 3), 10), (), "adam", True, options={"maxiter": 600})
    assert result.success.mean() >= 0.9
    assert_allclose(result.fun[result.success], 6.75, atol=1e-3)


def test_a_small_given_rate_is_not_taken_for_convergence():
    options = {"learning_rate": 4e-13, "maxiter": 200}
    result = minimize_batch(valley, around((5, 3)), method="sgd", jac=True, options=options)
    assert not result.success.any()


@pytest.mark.parametrize("options", [{}, {"maxcor": 4}])
def test_limited_memory_with_many_variables(options):
    x0 = around(np.ones(40), 4)
    result = minimize_batch(
        ellipse,
        x0,
        method="lbfgsb",
        jac=ellipse.jac,
        bounds=[(0.1, 2), (-2, 2)] * 20,
        options=options,
    )
    assert result.success.all(), result.message
    assert_allclose(result.x, np.tile([0.1, 0], (4, 20)), atol=1e-4)
    assert result.nfev.max() < 200


def test_bfgs_learns_the_inverse_hessian():
    result = minimize_batch(rosenbrock, around(rosenbrock.x0), jac=rosenbrock.jac)
    error = result.hess_inv @ rosenbrock.hess(result.x) - np.eye(2)
    assert np.median(abs(error)) < 0.1
    assert result.nfev.max() < 80


@pytest.mark.parametrize(
    ("method", "option"),
    [("bfgs", "gtol"), ("bfgs", "xrtol"), ("lbfgsb", "ftol"), ("adam", "gtol")],
)
def test_a_given_tolerance_ends_the_run_sooner(method, option):
    def run(**options):
        return minimize_batch(
            ellipse,
            around(np.ones(6), 5) + 1,
            (),
            method,
            ellipse.jac,
            [(-1, 9)] * 5 + [(1, 9)],
            options=options,
        )

    loose = run(**{option: 1e-2})
    assert loose.success.all()
    assert (loose.nit < run().nit).all()
    if option == "gtol":
        assert abs(loose.jac[:, :5]).max() <= 1e-2


def test_an_unreachable_gtol_is_a_failure():
    result = minimize_batch(lambda x: 1 + np.cosh(x[:, 0] - 0.3), around([2.0]), tol=1e-30)
    assert_array_equal(result.success, result.jac[:, 0] == 0)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("gradient_descent", {}),
        ("sgd", {"learning_rate": lambda step: 1e-3 / (1 + step)}),
        ("momentum", {"nesterov": True}),
        ("rmsprop", {}),
        ("momentum", {"weight_decay": 0.1}),
        ("rmsprop", {"weight_decay": 0.1, "eps": 0.1}),
        ("adam", {"amsgrad": True, "weight_decay": 0.1}),
    ],
)
def test_a_given_rate_gives_the_single_solvers_iterates(method, options):
    x0, options = around(rosenbrock.x0, 3), {"learning_rate": 5e-4, "maxiter": 40} | options
    given = {
        "method": method,
        "jac": rosenbrock.jac,
        "bounds": [(-2, 2), (0.9, 2)],
        "options": options,
    }
    alone = [minimize_ext.minimize(rosenbrock, row, **given).x for row in x0]
    assert_allclose(minimize_batch(rosenbrock, x0, **given).x, alone, rtol=1e-11)


def test_a_rate_that_is_too_large_for_one_problem():
    def fun(x, curvature):
        with np.errstate(over="ignore"):
            return curvature * (x[:, 0] - 1) ** 2 / 2

    options = {"learning_rate": 0.5}
    result = minimize_batch(fun, [[3], [3]], method="sgd", data=np.array([1, 1e4]), options=options)
    assert_array_equal(result.success, [True, False])
    assert "learning_rate" in result.message
    assert np.isfinite(result.fun).all()


def test_fits_and_their_covariance_match_scipy():
    x0, y = decays(8)
    result = minimize_batch(decay_residuals, x0, method="gauss_newton", data=y)
    for k in range(8):
        x, covariance = scipy.optimize.curve_fit(
            lambda _, *x: decay_residuals(np.array([x]), 0)[0],
            T,
            y[k],
            x0[k],
            xtol=1e-12,
            ftol=1e-12,
        )
        assert_allclose(result.x[k], x, atol=2e-5)
        assert_allclose(result.covariance[k], covariance, rtol=1e-3, atol=1e-8)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_robust_fits_match_scipy(loss):
    x0, y = decays(4)
    y[:, 5::9] += 3
    options = {"loss": loss, "f_scale": 0.1}
    result = minimize_batch(decay_residuals, x0, (), "gauss_newton", "cs", data=y, options=options)
    assert result.success.all()
    for k in range(4):
        expected = scipy.optimize.least_squares(
            lambda x, y: decay_residuals(x[None], y)[0], x0[k], args=(y[k],), ftol=1e-13, **options
        )
        assert_allclose(result.x[k], expected.x, atol=1e-4)
        assert result.fun[k] == pytest.approx(expected.cost, rel=1e-8)


def test_variables_that_the_data_do_not_fix():
    def redundant(x, y):  # only x0 + x1 counts, and x3 not at all
        return x[:, :1] + x[:, 1:2] + x[:, 2:3] * T - y

    _, y = decays(5)
    result = minimize_batch(redundant, np.ones((5, 4)), (), "gauss_newton", "cs", data=y)
    assert result.success.all(), result.message
    slopes, intercepts = np.polyfit(T, y.T, 1)
    assert_allclose(result.x[:, 2], slopes, rtol=1e-5)
    assert_allclose(result.x[:, 0] + result.x[:, 1], intercepts, rtol=1e-5)
    variances = np.diagonal(result.covariance, axis1=1, axis2=2)
    assert_array_equal(np.isfinite(variances), np.tile([False, False, True, False], (5, 1)))


# First-order steps are too slow for so many fits. The hard cases above give them float32 values.
@each_batch_method(lambda spec: spec.scipy_name or spec.residuals)
def test_no_problem_of_many_goes_wrong_in_float32_next_to_bounds(method):
    bounds, (x0, y) = [(0, 2.5), (0.6, 5), (-1, 1)], decays(1500, np.float32)
    exact = minimize_batch(decay_residuals, x0.astype(float), (), "gauss_newton", "cs", bounds, y)
    assert exact.nit.max() < 50
    fun = decay_residuals if method.spec.residuals else decay_costs
    result = minimize_batch(fun, x0, method=method, bounds=bounds, data=y)
    assert result.success.all(), result.message
    assert_allclose(result.fun, exact.fun, rtol=1e-4)


@pytest.mark.parametrize(
    ("method", "dtype", "bounds"),
    [
        ("bfgs", float, [(0, 2.5), (0.6, 5), (-1, 1)]),  # must not creep up to a bound
        ("gauss_newton", np.float32, None),  # must not hold a variable near zero
    ],
)
def test_no_fit_lags_far_behind_the_rest(method, dtype, bounds):
    x0, y = decays(3000, dtype)
    fun = decay_residuals if method == "gauss_newton" else decay_costs
    result = minimize_batch(fun, x0, (), method, "cs", bounds, y)
    assert result.success.all()
    assert result.nit.max() <= 4 * np.median(result.nit)


def test_a_collapsed_simplex_is_rebuilt():
    def fun(x):
        return np.sum((x - 0.1) ** 2, axis=1)

    result = minimize_batch(fun, around((3, 3)), method="nelder_mead", bounds=[(0, 5)])
    assert result.success.all()
    assert_allclose(result.x, 0.1, atol=1e-5)


def test_the_simplex_does_not_stop_on_a_kink():
    def fun(x):
        return 10 * abs(x[:, 1] - x[:, 0] ** 2) + abs(1 - x[:, 0])

    result = minimize_batch(fun, around((-1.2, 1)), method="nelder_mead", options={"maxfev": 1e4})
    assert result.success.all()
    assert_allclose(result.x, 1, atol=1e-3)


def test_tensors_get_their_gradients_from_autograd():
    torch = pytest.importorskip("torch")
    x0 = around(rosenbrock.x0, 4)
    result = minimize_batch(rosenbrock, torch.asarray(x0))
    assert_allclose(result.x.numpy(), 1, atol=1e-8)
    assert_array_equal(result.nfev.numpy(), result.njev.numpy())


def test_a_branch_of_a_tensor_function_may_return_constants():
    torch = pytest.importorskip("torch")

    def fun(x):
        inside = (x > 0).all(dim=1)
        if not inside.any():
            return torch.full((len(x),), torch.inf)
        return torch.where(inside, (x - 1e-3 * x.abs().log()).sum(dim=1), torch.inf)

    result = minimize_batch(fun, torch.tensor([[3.0, 2.0]], dtype=torch.float64))
    assert_allclose(result.x.numpy(), 1e-3, rtol=1e-2)


def test_the_gpu_kernel_for_small_products_compiles():
    pytest.importorskip("cupy")
    from test_cuda_offline import to_ptx

    from minimize_ext._parts.arrays.cupy_columns import PRODUCTS_SOURCE

    sizes = "int m, int j_size, int k_size"
    ptx = to_ptx(
        f"typedef float T; __global__ void products(const T* left, const T* right, {sizes}, T* out)"
        f"{{ long long i = threadIdx.x; T& product = out[i]; {PRODUCTS_SOURCE} }}"
    )
    assert "fma.rn.f32" in ptx
    assert ".f64" not in ptx


@pytest.mark.parametrize(("j", "k"), [(1, 1), (3, 1), (3, 3), (6, 6), (20, 20)])
def test_small_products(backend, j, k):
    left, right = (np.random.default_rng(size).normal(size=(7, 5, size)) for size in (j, k))
    op = columns_of(space_of(backend.array(np.zeros(j))))
    expected = np.einsum("bmj,bmk->kjb", left, right)
    product = op.symmetric_products if j == k else op.products
    assert_allclose(host(product(backend.array(left), backend.array(right))), expected, atol=1e-13)


def test_a_fit_that_drifts_towards_infinity_is_no_success():
    t = np.arange(50.0, 130, 5)
    y = 5.6e-3 * np.exp(6181 / (t + 345))

    def residuals(b):  # NIST's MGH10
        return b[:, :1] * np.exp(b[:, 1:2] / (t + b[:, 2:])) - y

    with np.errstate(all="ignore"):
        result = minimize_batch(
            residuals,
            [[2, 4e5, 2.5e4], [0.02, 4e3, 250]],
            (),
            "gauss_newton",
            "cs",
            options={"maxiter": 300},
        )
    assert_array_equal(result.success, result.fun < 1e-6)
    assert result.success[1]  # NIST's nearer start


@pytest.mark.parametrize("jac", [None, "cs"])
def test_data_that_dwarf_the_model_are_fitted(jac):
    sizes = np.array([[1.0], [1e16], [1e22]])
    y = sizes * (3 * np.exp(-0.7 * T) + 1)
    result = minimize_batch(decay_residuals, np.ones((3, 3)), (), "gauss_newton", jac, data=y)
    assert result.success.all(), result.message
    assert (result.fun < 1e-12 * sizes[:, 0] ** 2).all()


def peak_residuals(x):
    with np.errstate(all="ignore"):
        model = x[:, :1] * np.exp(-(((T - x[:, 1:2]) / x[:, 2:]) ** 2))
    return model - 3 * np.exp(-(((T - 2) / 0.3) ** 2))


def test_a_start_at_which_the_model_vanishes_is_no_success():
    result = minimize_batch(peak_residuals, [[1, 10, 0.1], [1, 2.2, 0.5]], (), "gauss_newton", "cs")
    assert_array_equal(result.success, [False, True])
    fixed = minimize_batch(peak_residuals, [[1, 1, 1]], (), "gauss_newton", "cs", [(1, 1)])
    assert fixed.success.all()


def test_verifications_that_lead_nowhere_come_to_an_end():
    # Far from the peak, each estimate of the noise calls for another.
    x0, options = [[1, 100, 0.1], [1, 2.2, 0.5]], {"maxfev": 20_000}
    result = minimize_batch(peak_residuals, x0, method="gauss_newton", options=options)
    assert result.nfev.max() < 10_000
    assert_array_equal(result.success, result.fun < 1e-12)
    assert result.success[1]


def test_a_fit_shows_the_variables_on_a_bound():
    x0, y = decays(20)
    assert not minimize_batch(decay_residuals, x0, method="gauss_newton", data=y).at_bound.any()
    bounds = [(0, 2), (None, None), (0, 0)]
    result = minimize_batch(decay_residuals, x0, (), "gauss_newton", bounds=bounds, data=y)
    assert_array_equal(result.at_bound, result.x == [2, np.nan, 0])
    assert 0 < result.at_bound[:, 0].sum() < 20


@pytest.mark.parametrize("method", ["gradient_descent", "rmsprop"])
def test_slopes_meet_a_gtol_that_the_values_cannot_resolve(method):
    def fun(x):
        slopes = (x - 1) * [1, 3, 10, 30]
        return 1e3 + np.sum(slopes * (x - 1), axis=1) / 2, slopes

    x0 = np.random.default_rng(0).normal(size=(20, 4))
    result = minimize_batch(fun, x0, (), method, True, options={"gtol": 1e-9})
    assert result.success.all(), result.message


def test_a_schedule_goes_by_each_problems_own_steps():
    # Each raises a false alarm once x[0] has settled, waits for the others, and goes on with them.
    def fun(x, curvature):
        slopes = (x - [1, 1e6]) * np.stack([curvature, np.full(len(x), 1e-14)], axis=1)
        return np.sum(slopes * (x - [1, 1e6]), axis=1) / 2, slopes

    def ends(curvatures):
        options = {"learning_rate": lambda step: 1 / (1 + step / 500), "maxiter": 120}
        x0 = np.zeros((len(curvatures), 2))
        return minimize_batch(fun, x0, (), "sgd", True, None, np.array(curvatures), options).x

    curvatures = [0.3, 0.5, 0.9]
    assert_array_equal(ends(curvatures), [ends([c])[0] for c in curvatures])


def test_bfgs_keeps_to_a_given_c2():
    x0 = around(rosenbrock.x0)
    tight = minimize_batch(rosenbrock, x0, jac=rosenbrock.jac, options={"c2": 0.1})
    assert tight.success.all(), tight.message
    assert_allclose(tight.x, 1, atol=1e-4)
    assert tight.nfev.sum() > minimize_batch(rosenbrock, x0, jac=rosenbrock.jac).nfev.sum()


def test_a_restarted_simplex_gets_time_to_move_along_a_wall():
    def fun(x, centres):
        return np.where(np.sum(x * x, axis=1) <= 1, np.sum((x - centres) ** 2, axis=1), np.nan)

    centres = np.random.default_rng(0).normal(size=(40, 3))
    centres *= 2 / np.linalg.norm(centres, axis=1, keepdims=True)
    result = minimize_batch(fun, np.full((40, 3), 0.1), method="nelder_mead", data=centres)
    assert (result.fun[result.success] > 1.001).sum() <= 1
    assert result.success.sum() >= 25
