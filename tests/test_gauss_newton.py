"""Least squares: fits against SciPy's and NIST's, error bars, and hard inputs."""

import os
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from backends import host, like, namespace
from cases import ROSENBROCK
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, curve_fit, least_squares, lsq_linear
from scipy.sparse import csr_array, diags_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from benchmarks import nist
from minimize_ext import gauss_newton, minimize
from minimize_ext._parts.fitting.losses import LOSSES

T = np.linspace(0, 10, 60)
Y = 3 * np.exp(-0.7 * T) + 1 + np.random.default_rng(0).normal(0, 0.05, T.size)
SPOILT = Y + 4 * (np.arange(T.size) % 9 == 3)
ROBUST = [name for name, loss in LOSSES.items() if loss]
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}


def decay(b, y=Y):
    return b[0] * namespace(b).exp(-b[1] * like(b, T)) + b[2] - like(b, y)


def decay_jacobian(b, y=Y):
    xp, t = namespace(b), like(b, T)
    fall = xp.exp(-b[1] * t)
    return xp.stack([fall, -b[0] * t * fall, xp.ones_like(t)], axis=1)


def chain(x):
    return x**3 + np.diff(x, prepend=0) - 1


def chain_jacobian(x):
    return diags_array([3 * x**2 + 1, -1.0], offsets=[0, -1], shape=(x.size, x.size))


@pytest.mark.skipif("NIST_STRD" not in os.environ, reason="NIST_STRD names no folder of files")
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("name", nist.MODELS)
def test_nist_certified_values(name, start):
    problem = nist.load(os.environ["NIST_STRD"], name)
    with np.errstate(all="ignore"):
        fit = gauss_newton(problem.residuals, problem.starts[start])
    assert fit.success
    assert nist.digits(fit.x, problem.certified) >= 4
    # The residuals of Lanczos1 are only a thousand times their own rounding error.
    needed = 2 if name == "Lanczos1" else 3.5
    assert nist.digits(np.sqrt(np.diag(fit.covariance)), problem.deviations) >= needed


@pytest.mark.parametrize("jac", [None, "3-point", "cs", decay_jacobian])
def test_fit_and_covariance_match_curve_fit(jac):
    expected, covariance = curve_fit(lambda _, *b: decay(np.array(b, float), 0), T, Y, [1, 1, 1])
    fit = minimize(decay, [1, 1, 1], method=gauss_newton, jac=jac)
    assert fit.success
    assert_allclose(fit.x, expected, rtol=1e-6)
    assert_allclose(fit.covariance, covariance, rtol=1e-4)
    assert_array_equal(fit.residuals, decay(fit.x))
    assert_allclose(fit.jac, fit.residuals @ decay_jacobian(fit.x), atol=1e-6)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_losses_and_bounds_match_scipy(loss, backend, dtype):
    box, options = ([0, 0.8, 0], [9, 9, 9]), {"loss": loss, "f_scale": 0.1}
    expected = least_squares(decay, [1, 1, 1], bounds=box, args=(SPOILT,), **options, **TIGHT)
    x0, given = backend.array([1, 1, 1], dtype), {"jac": decay_jacobian, "bounds": Bounds(*box)}
    fit = gauss_newton(decay, x0, (SPOILT,), **given, **options)
    assert fit.success
    assert fit.fun == pytest.approx(expected.cost, rel=1e-9 if dtype == "float64" else 1e-5)
    assert_allclose(host(fit.x), expected.x, rtol=1e-5 if dtype == "float64" else 3e-3)
    for field in (fit.residuals, fit.covariance):
        assert (type(field), field.dtype) == (type(x0), x0.dtype)


@pytest.mark.parametrize("name", ROBUST)
def test_a_loss_agrees_with_its_derivatives(name):
    r, h = np.array([-30, -1.1, -0.2, 1e-3, 0.4, 5]), 1e-5
    below, here, above = (LOSSES[name](np, r + step, 0.5) for step in (-h, 0, h))
    assert_allclose((above.cost - below.cost) / (2 * h), here.weight * r, rtol=1e-6)
    pulls = above.weight * (r + h) - below.weight * (r - h)
    assert_allclose(pulls / (2 * h), here.curvature, atol=1e-8)


def test_robust_error_bars_match_the_scatter_of_repeated_fits():
    rng, design = np.random.default_rng(1), np.vander(np.linspace(-1, 1, 100), 2)
    fits = [
        gauss_newton(lambda b, y=y: design @ b - y, [1, 1], jac=lambda _: design, loss="huber")
        for y in rng.standard_t(2, (150, 100))
    ]
    reported = np.mean([np.diag(fit.covariance) for fit in fits], axis=0)
    assert_allclose(reported**0.5, np.std([fit.x for fit in fits], axis=0), rtol=0.15)


def test_covariance_of_variables_that_are_held_or_undetermined():
    line = gauss_newton(lambda b: b[0] * T + b[1] - Y, [1, 1])
    product = gauss_newton(lambda b: b[0] * b[1] * T + b[2] - Y, [1, -2, 1, 7])
    assert product.success
    assert_allclose(np.diag(product.covariance), [np.inf, np.inf, line.covariance[1, 1], np.inf])
    held = gauss_newton(decay, [1, 1, 1], bounds=[(0, 9), (0.8, 9), (0, 9)])
    reduced = gauss_newton(lambda b: decay(np.array([b[0], 0.8, b[1]])), [1, 1])
    assert not held.covariance[1].any()
    assert_allclose(held.covariance[::2, ::2], reduced.covariance, rtol=1e-5)
    assert np.isinf(gauss_newton(ROSENBROCK.residuals, ROSENBROCK.x0).covariance).all()


@pytest.mark.parametrize("form", [np.asarray, csr_array, aslinearoperator])
@pytest.mark.parametrize("loss", ["linear", "soft_l1"])
def test_every_form_of_jacobian_on_badly_scaled_columns(form, loss):
    rng = np.random.default_rng(2)
    a = rng.normal(size=(900, 40)) * (rng.random((900, 40)) < 0.1)
    b, units = rng.normal(size=900), np.logspace(-6, 6, 40)
    # SciPy 1.15 scales the Jacobian that it is given in place.
    expected = least_squares(
        lambda x: a @ x - b, np.zeros(40), lambda _: a.copy(), loss=loss, **TIGHT
    )
    problem = {"fun": lambda x: a @ (x * units) - b, "x0": np.zeros(40), "loss": loss}
    fit = gauss_newton(jac=lambda _: form(a * units), **problem)
    assert fit.success
    assert fit.nit < 15
    assert_allclose(fit.x * units, expected.x, atol=1e-5)
    dense = gauss_newton(jac=lambda _: a * units, **problem)
    assert_allclose(np.diag(fit.covariance), np.diag(dense.covariance), rtol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, aslinearoperator])
@pytest.mark.parametrize("m", [20, 80])
def test_many_active_bounds(form, m):
    rng = np.random.default_rng(3)
    a, b = rng.normal(size=(m, 30)) + 1, 10 * rng.normal(size=m)
    fit = gauss_newton(lambda x: a @ x - b, np.ones(30), jac=lambda _: form(a), bounds=[(-0.3, 1)])
    assert fit.success
    assert fit.fun == pytest.approx(lsq_linear(a, b, (-0.3, 1), "bvls").cost, rel=1e-9)
    assert fit.nit < 25


def test_an_operator_on_any_backend_may_overwrite_its_argument(backend):
    def jac(b):
        matrix = decay_jacobian(b)

        def hostile(matrix):
            def product(v):
                result = matrix @ v
                v[...] = np.nan
                return result

            return product

        return SimpleNamespace(shape=(60, 3), matvec=hostile(matrix), rmatvec=hostile(matrix.T))

    fit = gauss_newton(decay, backend.array([1, 1, 1]), jac=jac)
    assert_allclose(host(fit.x), gauss_newton(decay, [1, 1, 1]).x, rtol=1e-5)


def test_a_sparse_jacobian_on_the_gpu(device):
    if device.name != "cupy":
        pytest.skip("only CuPy has sparse matrices on a device")
    from cupyx.scipy.sparse import csr_matrix
    from scipy import sparse

    def jac(x):
        return csr_matrix(sparse.csr_matrix(chain_jacobian(host(x))))

    fit = gauss_newton(lambda x: like(x, chain(host(x))), device.array(np.zeros(500)), jac=jac)
    assert fit.success
    assert_allclose(chain(host(fit.x)), 0, atol=1e-12)


@pytest.mark.parametrize("form", [csr_array, aslinearoperator])
def test_matrix_free_memory_is_linear(form):
    n = 20_000
    tracemalloc.start()
    try:
        fit = gauss_newton(chain, np.full(n, 2.0), jac=lambda x: form(chain_jacobian(x)))
        vectors = tracemalloc.get_traced_memory()[1] / (8 * n)
    finally:
        tracemalloc.stop()
    assert fit.success
    assert_allclose(fit.residuals, 0, atol=1e-9)
    assert fit.covariance is None
    assert vectors < 50


def test_a_sparse_fit_resumes():
    problem = {"fun": chain, "x0": np.full(300, 2.0), "jac": chain_jacobian}
    resumed = gauss_newton(**problem, resume=gauss_newton(**problem, maxiter=2))
    assert_array_equal(resumed.x, gauss_newton(**problem).x)


def test_differences_that_would_not_fit_in_memory_are_refused():
    with pytest.raises(MemoryError, match="sparse"):
        gauss_newton(lambda x: x - 1, np.zeros(1_000_000))


def test_an_ill_conditioned_linear_fit_keeps_its_digits():
    powers = np.vander(np.linspace(0, 1, 60), 14)  # J'J is singular to rounding
    fit = gauss_newton(lambda x: powers @ (x - 1), np.zeros(14), jac=lambda _: powers)
    assert fit.nit <= 6
    assert_allclose(fit.x, 1, rtol=1e-5)


def test_without_damping_a_linear_fit_takes_one_step():
    design = np.vander(T, 3)
    fit = gauss_newton(lambda b: design @ b - Y, [1, 1, 1], jac=lambda _: design, damping=0)
    assert (fit.success, fit.nit) == (True, 1)


def rosenbrock(x):
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def quadratic(x):
    return np.array([x[0] - 1, 3**0.5 * (x[1] + 2)])


def positive_only(x, bad):
    return np.log(10 * x) if (x > 0).all() else np.full(2, bad)


def peak(b):
    return b[0] + b[1] * np.exp(-((T - b[2]) ** 2))


def saturation(b):
    return -b[0] * np.expm1(-b[1] * T)


HARD = {
    "tiny residuals": (lambda x: 1e-6 * rosenbrock(x), [-1.2, 1], [1, 1]),
    "huge residuals": (lambda x: 1e6 * rosenbrock(x), [-1.2, 1], [1, 1]),
    "huge variables": (lambda x: rosenbrock(x / 1e8), [-1.2e8, 1e8], [1e8, 1e8]),
    "tiny variables": (lambda x: rosenbrock(x / 1e-8), [-1.2e-8, 1e-8], [1e-8, 1e-8]),
    "large constant": (lambda x: np.append(rosenbrock(x), 1e9**0.5), [-1.2, 1], [1, 1]),
    "far minimum": (lambda x: x - [1e7, -1e7], [0, 0], [1e7, -1e7]),
    "steep start": (lambda x: np.exp(x) - 2, [60], [np.log(2)]),
    "far start": (lambda x: x * x - 1, [1e15], [1]),
    "nan outside": (lambda x: positive_only(x, np.nan), [3, 0.5], [0.1, 0.1]),
    "inf outside": (lambda x: positive_only(x, np.inf), [3, 0.5], [0.1, 0.1]),
    "float32 residuals": (lambda x: quadratic(x.astype("f")).astype("f"), [3, 3], [1, -2]),
    "float32 start": (quadratic, np.float32([3, 3]), [1, -2]),
    "noise": (lambda x: quadratic(x) + 1e-6 * np.sin(1e9 * x[0] + 3e9 * x[1]), [3, 3], [1, -2]),
    "baseline": (lambda b: peak(b) - peak([1e9, 2, 5]), [0, 1, 4.5], [1e9, 2, 5]),
    "tiny amplitudes": (lambda b: decay(b) - decay(np.r_[5, 1, 3.0]), [1e-9, 3, 1e-9], [5, 1, 3]),
    "huge data": (lambda b: decay(b) - decay(np.r_[5e9, 0.3, 3e9]), [1, 1, 1], [5e9, 0.3, 3e9]),
    "plateau nearby": (lambda b: saturation(b) - saturation([200, 0.5]), [1, 1], [200, 0.5]),
    "column that vanishes": (lambda x: [100 * max(x[0], 0), 0.01 * (x[0] + 1)], [1e-3], [-1]),
    "singular at the minimum": (lambda x: (x - 2) ** 2 + 1, [5], [2]),
}


@pytest.mark.parametrize("name", HARD)
def test_hard_cases(name):
    fun, x0, solution = HARD[name]
    with np.errstate(over="ignore"):
        fit = gauss_newton(fun, x0)
    assert fit.success, fit.message
    assert_allclose(fit.x, solution, rtol=1e-4)


@pytest.mark.parametrize("unit", [1e-24, 1e24])
def test_float32_columns_whose_squares_are_out_of_range(unit):
    units = np.float32([unit, 1, 1])
    fit = gauss_newton(
        lambda b: decay(b / units), units, jac=lambda b: decay_jacobian(b / units) / units
    )
    assert fit.success
    assert_allclose(fit.x / units, gauss_newton(decay, [1, 1, 1]).x, rtol=1e-3)


def test_huge_data_on_any_backend(backend):
    fit = gauss_newton(decay, backend.array([1, 1, 1]), (1e6 * Y,), jac=decay_jacobian)
    assert_allclose(host(fit.x) / [1e6, 1, 1e6], gauss_newton(decay, [1, 1, 1]).x, rtol=1e-5)
    assert fit.nit < 10


def test_a_singular_zero_at_the_origin_ends_in_time():
    fit = gauss_newton(lambda x: x * x, [1.0], jac=lambda x: 2 * x)
    assert fit.success
    assert fit.nit < 100
    assert abs(fit.x[0]) < 1e-12


def test_fewer_residuals_than_variables():
    fit = gauss_newton(lambda x: [x @ x - 1], [3, 1, 2])
    assert fit.success
    assert fit.x @ fit.x == pytest.approx(1)


def test_an_infinite_slope_on_a_bound():
    with np.errstate(divide="ignore"):
        fit = gauss_newton(lambda x: x**0.5 + 1, [3], jac=lambda x: 0.5 / x**0.5, bounds=[(0, 5)])
    assert fit.success
    assert fit.x[0] < 1e-12


# A huge residual is a value like any other, so nothing tells a difference to do without it.
@pytest.mark.parametrize(("bad", "least_successes"), [(np.nan, 8), (np.inf, 8), (1e200, 0)])
def test_residuals_that_fail_at_random_raise_nothing(bad, least_successes):
    rng, best = np.random.default_rng(0), gauss_newton(decay, [1, 1, 1]).fun

    def flaky(b):
        return decay(b) + (bad if rng.random() < 0.3 and (b != 1).any() else 0)

    fits = [gauss_newton(flaky, [1, 1, 1]) for _ in range(15)]
    costs = [fit.fun for fit in fits if fit.success]
    assert len(costs) >= least_successes
    assert_allclose(costs, best, rtol=1e-3)


@pytest.mark.parametrize("jac", [None, decay_jacobian])
@pytest.mark.parametrize("size", [1e-24, 1e-16, 1e13, 1e16, 1e22])
def test_data_of_any_size_are_fitted_from_ones(size, jac):
    fit = gauss_newton(decay, [1, 1, 1], (size * Y,), jac=jac)
    assert fit.success, fit.message
    assert_allclose(fit.x / [size, 1, size], gauss_newton(decay, [1, 1, 1]).x, rtol=1e-5)


def test_data_that_swamp_the_differences_are_no_success():
    with np.errstate(over="ignore"):  # the search for a step that tells goes far
        fit = gauss_newton(decay, [1, 1, 1], (1e60 * Y,))
    assert not fit.success
    assert "pass `jac`" in fit.message


@pytest.mark.parametrize("unit", [1e-15, 1e-30])
@pytest.mark.parametrize("bounds", [None, [(0, None)] * 3])
def test_a_column_lost_in_rounding_is_found(backend, unit, bounds):
    def line(b):  # the last variable has no effect at all
        return b[0] + unit * b[1] * like(b, T) - like(b, 1 + 2 * T)

    fit = gauss_newton(line, backend.array([1.0, 0.0, 5.0]), bounds=bounds)
    assert fit.success, fit.message
    assert_allclose(host(fit.x) * [1, unit, 1], [1, 2, 5], rtol=1e-6)


@pytest.mark.parametrize("jac", [None, "cs"])
def test_a_curved_valley_in_single_precision(jac):
    t = np.linspace(7.5, 12.3, 154, dtype=np.float32)
    y = power_law([-2500, 46, 0.93], t) + np.random.default_rng(0).normal(0, 2e-3, t.size)
    y, x0 = y.astype(np.float32), np.array([-1500, 45, 0.85])
    best = least_squares(power_law, x0, "cs", args=(t.astype(float), y), max_nfev=9999, **TIGHT)
    fit = gauss_newton(power_law, x0.astype(np.float32), (t, y), jac=jac)
    assert fit.success, fit.message
    assert fit.fun < 1.005 * best.cost


def power_law(b, t, y=0):
    """The model of NIST's Bennett5, whose three columns are nearly parallel."""
    with np.errstate(all="ignore"):
        return b[0] * (b[1] + t) ** (-1 / b[2]) - y


@pytest.mark.parametrize("missing", range(3))
def test_a_missing_column_that_the_others_nearly_replace_is_named(missing):
    t = np.linspace(7.5, 12.3, 154)
    y = power_law([-2500, 46, 0.93], t) + np.random.default_rng(0).normal(0, 2e-3, t.size)

    def jacobian(b):
        columns = [power_law(b + 1e-30j * e, t).imag * 1e30 for e in np.eye(3)]
        return np.transpose(columns) * (np.arange(3) != missing)

    fit = gauss_newton(lambda b: power_law(b, t, y), [-1500, 45, 0.85], jac=jacobian)
    assert not fit.success
    assert "disagrees" in fit.message


def test_a_missing_column_is_named_when_its_variable_is_zero():
    fit = gauss_newton(decay, [1, 1, 0], jac=lambda b: decay_jacobian(b) * [1, 1, 0])
    assert not fit.success
    assert "disagrees" in fit.message


@pytest.mark.parametrize("factors", [[0, 1, 1], [1, 0, 1], [1, -1, 1], [1, 1, -1]])
def test_a_wrong_column_is_named(factors):
    fit = gauss_newton(decay, [1, 1, 2], jac=lambda b: decay_jacobian(b) * factors)
    assert not fit.success
    assert "disagrees" in fit.message


@pytest.mark.parametrize("derivatives", [True, False])
@pytest.mark.parametrize("limit", range(1, 9))
def test_residuals_belong_to_x_when_a_limit_ends_the_run(limit, derivatives):
    fit = gauss_newton(decay, [1, 1, 1], jac=decay_jacobian if derivatives else None, maxfev=limit)
    assert_array_equal(fit.residuals, decay(fit.x))


@pytest.mark.parametrize("name", ["ftol", "xtol", "gtol"])
def test_tolerances(name):
    loose, tight = (gauss_newton(decay, [1, 1, 1], **{name: value}) for value in (0.05, 1e-30))
    assert loose.success
    assert name in loose.message
    assert tight.success
    assert loose.nit < tight.nit
    assert tight.fun <= gauss_newton(decay, [1, 1, 1]).fun * (1 + 1e-14)


def test_x_scale_shapes_the_damping():
    step = gauss_newton(lambda x: x - 1, [0, 0], x_scale=[1, 0.1], damping=1, maxiter=1).x
    assert_allclose(step, [1 / 2, 1 / 101], rtol=1e-6)


def test_residuals_in_any_shape_or_all_at_once():
    plain = gauss_newton(decay, [1, 1, 1])
    for fun, options in [
        (lambda b: decay(b).reshape(6, 10), {}),
        (lambda b: decay(b).tolist(), {}),
        (lambda b: np.array([decay(row) for row in b]), {"vectorized": True}),
        (decay, {"workers": map}),
    ]:
        assert_array_equal(gauss_newton(fun, [1, 1, 1], **options).x, plain.x)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fun": lambda b: decay(b) @ decay(b)}, "vector of residuals"),
        ({"fun": lambda b: (b @ b, 2 * b), "jac": True}, "vector of residuals"),
        ({"fun": lambda b: []}, "no residuals"),
        ({"fun": lambda b: decay(b)[: 60 if b[0] == 1 else 59]}, "60 residuals at first"),
        ({"fun": lambda b: decay(b) * (1 if b[0] == 1 else 1j)}, "real"),
        ({"fun": lambda b: (decay(b), decay_jacobian(b))}, "jac=True"),
        ({"jac": True}, r"\(residuals, Jacobian\)"),
        ({"jac": lambda b: decay_jacobian(b).T}, r"\(3, 60\).*\(60, 3\)"),
        ({"jac": lambda b: decay(b) @ decay_jacobian(b)}, "a row for each residual"),
        ({"jac": lambda b: LinearOperator((60, 3), decay_jacobian(b).dot)}, "rmatvec"),
        ({"fun": lambda b: np.ma.masked_less(decay(b), 0)[int(b[0] != 1) :]}, "not since"),
        ({"fun": lambda b: decay(b[0]), "vectorized": True}, "vector of residuals"),
        ({"fun": lambda b: decay(b[0])[None], "vectorized": True}, "a row of 60 residuals"),
        ({"loss": "hubert"}, "huber"),
        ({"f_scale": 0}, "f_scale"),
        ({"damping": -1}, "damping"),
        ({"x_scale": [1, 2]}, "x_scale"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError, NotImplementedError), match=message):
        gauss_newton(**({"fun": decay, "x0": [1, 1, 1]} | arguments))


@pytest.mark.parametrize("date", [1.7e9, 1e12])
def test_differences_resolve_a_narrow_peak_at_a_date(date):
    t = date + (T - 5)

    def peak(b):
        return b[0] * np.exp(-(((t - b[1]) / b[2]) ** 2) / 2)

    y = peak([2, date, 1])
    result = gauss_newton(lambda b: peak(b) - y, [1, date + 1, 1.5])
    assert result.success, result.message
    assert_allclose(result.x - [0, date, 0], [2, 0, 1], atol=1e-3)


@pytest.mark.parametrize("date", [1.7e9, 1e11])
def test_a_narrow_peak_at_a_date_fits_like_one_at_zero(date):
    t = np.linspace(-5, 5, 41)
    y = 2 * np.exp(-((t - 0.3) ** 2) / 2) + np.random.default_rng(0).normal(0, 0.01, t.size)
    plain, dated = (
        gauss_newton(
            lambda p, t: p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2) / 2) - y,
            [1, origin, 1.5],
            args=(t + origin,),
        )
        for origin in (0, date)
    )
    assert dated.success, dated.message
    assert dated.nfev < 2 * plain.nfev
    errors = np.diag(plain.covariance) ** 0.5
    assert (abs(dated.x - [0, date, 0] - plain.x) < 0.02 * errors).all()


@pytest.mark.parametrize("size", [1e-8, 1e-9])
def test_an_amplitude_that_dwarfs_the_data_in_float32(size):
    t = np.linspace(0, 10, 80, dtype=np.float32)
    y = size * (3 * np.exp(-((t - 5) ** 2) / 2) + 0.5)
    fit = gauss_newton(
        lambda p: p[0] * np.exp(-(((t - p[1]) / p[2]) ** 2) / 2) + p[3] - y,
        np.float32([1, 4.5, 1.5, 0]),
    )
    assert fit.success, fit.message
    assert_allclose(fit.x, [3 * size, 5, 1, 0.5 * size], rtol=1e-3)
