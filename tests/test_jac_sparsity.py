"""`gauss_newton` with a pattern for its Jacobian."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends import count_transfers, host, like, namespace
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from minimize_ext import gauss_newton, minimize, minimize_batch

SMALL, LARGE = 30, 200  # whose Jacobians are made dense, and kept sparse


def data(n):
    return 1.5 + np.sin(np.arange(n) / 5) + np.random.default_rng(0).normal(0, 0.2, n)


def smooth(x):
    """Squares near the data, neighbours alike, and a total. It takes one point or several."""
    n, xp = x.shape[-1], namespace(x)
    total = xp.sum(x, axis=-1, keepdims=True) / 10 - n / 8
    return xp.concat([x * x - like(x, data(n)), 2 * (x[..., 1:] - x[..., :-1]), total], axis=-1)


def jacobian(x):
    steps = diags_array([-2.0, 2.0], offsets=[0, 1], shape=(x.size - 1, x.size))
    return vstack([diags_array(2 * x), steps, np.full((1, x.size), 0.1)]).tocsr()


def pattern(n):
    return jacobian(np.ones(n))


def fit(n, fun=smooth, **options):
    return gauss_newton(fun, np.ones(n), **{"jac_sparsity": pattern(n)} | options)


def assert_same_minimum(found, wanted):
    assert found.success, found.message
    assert_allclose(found.fun, wanted.fun, rtol=1e-8)
    assert_allclose(host(found.x), wanted.x, atol=1e-4)


@pytest.mark.parametrize("n", [SMALL, LARGE])
@pytest.mark.parametrize("diff", [None, "2-point", "3-point", "cs"])
def test_each_scheme_finds_what_the_exact_jacobian_does(diff, n):
    found, exact = fit(n, diff=diff), fit(n, jac=jacobian)
    assert_same_minimum(found, exact)
    assert_allclose(found.covariance, exact.covariance, atol=1e-6)
    assert found.nfev < 100


@pytest.mark.parametrize("loss", ["linear", "huber", "soft_l1", "cauchy"])
def test_bounds_and_losses_match_least_squares(loss):
    def inside(x):
        assert ((x >= 0.9) & (x <= 1.4)).all()
        return smooth(x)

    options = {"loss": loss, "f_scale": 0.3}
    found = fit(LARGE, inside, bounds=[(0.9, 1.4)], **options)
    peer = least_squares(smooth, found.x, jacobian, (0.9, 1.4), **options)
    assert found.success
    assert_allclose(found.fun, peer.cost, rtol=1e-7)


@pytest.mark.parametrize(
    "form", [csr_array.toarray, csr_array.tolil, lambda p: (p != 0).toarray().tolist()]
)
def test_forms_of_the_pattern(form):
    assert_array_equal(fit(SMALL, jac_sparsity=form(pattern(SMALL))).x, fit(SMALL).x)


@pytest.mark.parametrize("wrong", [pattern(SMALL).T, pattern(SMALL)[1:], np.ones(SMALL), "banded"])
def test_a_pattern_of_the_wrong_shape_is_refused(wrong):
    with pytest.raises(ValueError, match=r"`jac_sparsity`.*a row for each residual"):
        fit(SMALL, jac_sparsity=wrong)


def test_a_batch_refuses_a_pattern():
    with pytest.raises(ValueError, match=r"jac_sparsity.*not for a batch"):
        minimize_batch(
            smooth, np.ones((2, 4)), method=gauss_newton, options={"jac_sparsity": pattern(4)}
        )


@pytest.mark.parametrize("options", [{}, {"ftol": 1e-6}, {"gtol": 1e-5, "loss": "soft_l1"}])
@pytest.mark.parametrize("gap", [np.s_[7, 7], np.s_[LARGE + 20, 21], np.s_[-1, 50], np.s_[:, 90]])
def test_a_missing_entry_is_named(gap, options):
    holed = pattern(LARGE).toarray()
    holed[gap] = 0
    found = fit(LARGE, jac_sparsity=holed, **options)
    assert not found.success
    assert "`jac_sparsity` misses an entry" in found.message
    row = int(found.message.split("residual ")[1].split()[0])
    assert (holed[row] != pattern(LARGE).toarray()[row]).any()


def test_a_slope_that_lands_in_another_column_is_noticed():
    def coupled(x):  # all variables have one colour and, by symmetry, one step
        return np.r_[x + 0.1 * np.roll(x, 1) - 1, x - 2]

    found = fit(SMALL, coupled, jac_sparsity=vstack([eye_array(SMALL)] * 2))
    assert not found.success and "`jac_sparsity`" in found.message


def test_an_empty_pattern_is_no_success():
    assert not fit(SMALL, jac_sparsity=csr_array((2 * SMALL, SMALL))).success


@pytest.mark.parametrize("kind", ["noise", "kinks", "cancellation"])
def test_a_complete_pattern_is_not_blamed(kind):
    rng = np.random.default_rng(0)
    spoilt = {
        "noise": lambda x: smooth(x) + rng.normal(0, 1e-7, 2 * SMALL),
        "kinks": lambda x: np.sqrt(abs(smooth(x)) + 0.01),
        "cancellation": lambda x: smooth(x) + 1e6 - 1e6,
    }[kind]
    assert "jac_sparsity" not in fit(SMALL, spoilt, maxiter=60).message


def test_variables_without_effect_cost_no_call_each():
    wide = csr_array((pattern(LARGE).data, pattern(LARGE).nonzero()), (2 * LARGE, 5 * LARGE))
    found = gauss_newton(lambda x: smooth(x[:LARGE]), np.ones(5 * LARGE), jac_sparsity=wide)
    assert found.success and found.nfev < LARGE
    assert_allclose(found.x, np.r_[fit(LARGE).x, np.ones(4 * LARGE)], atol=1e-4)


def test_complex_and_masked_residuals_have_a_row_each():
    y = np.ma.masked_where(np.arange(2 * SMALL) % 7 == 0, np.zeros(2 * SMALL))

    def residuals(x):
        return smooth(x) * (1 + 2j) + 0.1j - y

    found, dense = fit(SMALL, residuals), fit(SMALL, residuals, jac_sparsity=None)
    assert_same_minimum(found, dense)
    assert found.nfev < dense.nfev / 2


def test_workers_and_vectorized_change_nothing():
    plain = fit(LARGE)
    with ThreadPoolExecutor(2) as pool:
        others = fit(LARGE, workers=pool), fit(LARGE, vectorized=True)
    for other in others:
        assert_array_equal(other.x, plain.x)
        assert other.nfev == plain.nfev


def test_maxfev_holds_and_the_run_resumes_from_there():
    whole, calls = fit(LARGE), []
    for limit in range(1, whole.nfev, 3):
        calls.clear()
        part = fit(LARGE, lambda x: calls.append(x) or smooth(x), maxfev=limit)
        assert not part.success
        assert len(calls) == part.nfev <= limit
        assert_array_equal(fit(LARGE, resume=part).x, whole.x)


@pytest.mark.parametrize("n", [SMALL, LARGE])
def test_a_checkpoint_resumes_exactly_and_needs_the_same_pattern(n, tmp_path):
    whole, path = fit(n), tmp_path / "fit.npz"
    fit(n, maxiter=2, checkpoint=path)
    resumed = fit(n, resume=path)
    assert_array_equal(resumed.x, whole.x)
    assert (resumed.nit, resumed.nfev) == (whole.nit, whole.nfev)
    for other in (None, pattern(n)[::-1]):
        with pytest.raises(ValueError, match="after changing `jac_sparsity`"):
            fit(n, resume=path, jac_sparsity=other)
    assert_same_minimum(fit(n, resume=path, jac=jacobian), whole)


@pytest.mark.parametrize(("n", "dtype"), [(SMALL, "float32"), (LARGE, "float64")])
def test_arrays_stay_in_their_library(backend, n, dtype):
    x0 = backend.array(np.ones(n), dtype)

    def residuals(x):
        assert (type(x), x.dtype, x.device) == (type(x0), x0.dtype, x0.device)
        return smooth(x)

    options = {"jac_sparsity": backend.array(pattern(n).toarray()), "loss": "soft_l1"}
    found = minimize(residuals, x0, method=gauss_newton, bounds=[(0.9, 2)], options=options)
    assert found.success and type(found.x) is type(x0)
    assert_allclose(host(found.x), fit(n, bounds=[(0.9, 2)], loss="soft_l1").x, atol=3e-3)


def test_only_scalars_leave_a_device_even_to_find_a_missing_entry(device):
    holed = pattern(LARGE + 1).toarray()
    holed[7, 7] = 0
    with count_transfers(device) as sizes:
        found = gauss_newton(
            smooth, device.array(np.ones(LARGE + 1)), jac_sparsity=holed, ftol=1e-3
        )
    assert "residual 7 " in found.message
    assert max(sizes) <= 16


def test_memory_goes_by_the_entries_with_a_dense_row_and_a_dense_column():
    n = 5000
    full = vstack(
        [pattern(n), eye_array(n) + csr_array((np.ones(n), (np.arange(n), [0] * n)), (n, n))]
    )
    fit(20_000, maxiter=0)  # starts Numba, whose memory is not the fit's
    tracemalloc.start()
    found = fit(n, lambda x: np.r_[smooth(x), x * x[0] - 1], jac_sparsity=full)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.success and found.nfev < 300
    assert peak < 30 * 8 * full.nnz
