"""The first-order methods on mini-batches."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from backends import count_transfers, host
from numpy.testing import assert_allclose, assert_array_equal

from minimize_ext import adam, gradient_descent, momentum, rmsprop, schedules, sgd

each_rule = pytest.mark.parametrize(
    "method", [sgd, momentum, rmsprop, adam], ids=lambda method: method.__name__
)
each_mode = pytest.mark.parametrize("mode", [{}, {"learning_rate": 0.02}], ids=["tuning", "given"])

_rng = np.random.default_rng(0)
ROWS = 203
X = _rng.normal(size=(ROWS, 4))
TRUTH = np.array([1.0, -2, 0.5, 3])
Y = X @ TRUTH + _rng.normal(size=ROWS)
BEST = np.linalg.lstsq(X, Y)[0]
START = np.zeros(4)


def loss(w, X, y):
    r = X @ w - y
    return r @ r / y.shape[0], 2 * (r @ X) / y.shape[0]


def fit(method=adam, x0=START, fun=loss, data=(X, Y), **options):
    return method(fun, x0, **{"jac": True, "data": data, "batch_size": 20} | options)


def rows_dealt(**options):
    """The rows of each mini-batch of a run."""
    dealt = []

    def fun(w, X, y, numbers, extra):
        assert extra == "extra"
        assert_array_equal(y, Y[numbers])
        dealt.append(numbers.tolist())
        return loss(w, X, y)

    result = fit(fun=fun, data=(X, Y, np.arange(ROWS)), args=("extra",), **options)
    return result, [rows for rows in dealt if len(rows) < ROWS]


@each_mode
def test_each_epoch_deals_every_row_once_in_a_new_order(mode):
    result, batches = rows_dealt(epochs=3, **mode)
    assert [len(rows) for rows in batches] == ([20] * 10 + [3]) * 3
    epochs = np.concatenate(batches).reshape(3, ROWS)
    assert (np.sort(epochs) == np.arange(ROWS)).all()
    assert len({tuple(order) for order in epochs}) == 3
    assert (result.nit, result.epochs, result.success) == (33, 3, False)
    assert "epochs" in result.message


def test_rng_sets_the_order():
    def order(rng):
        return rows_dealt(epochs=1, rng=rng)[1]

    assert order(None) == order(None)
    assert order(5) == order(np.random.default_rng(5)) != order(6)


def test_a_growing_batch_size():
    _, batches = rows_dealt(epochs=3, batch_size=schedules.exponential(50, 2), learning_rate=0.01)
    assert [len(rows) for rows in batches] == [50] * 4 + [3, 100, 100, 3, 200, 3]


def test_a_given_rate_takes_the_textbooks_steps(backend):
    _, batches = rows_dealt(epochs=3, learning_rate=0.01)
    w, m = START, 0
    for rows in batches:
        m = 0.9 * m + loss(w, X[rows], Y[rows])[1]
        w = w - 0.01 * m
    data = backend.array(X), backend.array(Y)
    result = fit(momentum, backend.array(START), data=data, epochs=3, learning_rate=0.01)
    assert_allclose(host(result.x), w, rtol=1e-12)


@each_mode
@pytest.mark.parametrize(
    "limit", [{"epochs": 0}, {"maxiter": 5}, {"maxfev": 1}, {"maxfev": 2}, {"maxfev": 15}], ids=str
)
def test_the_result_is_for_all_the_data(mode, limit):
    result = fit(**mode, **limit)
    assert not result.success
    assert result.nfev <= limit.get("maxfev", np.inf)
    f, g = loss(result.x, X, Y)
    assert result.fun == f
    assert_array_equal(result.jac, g)


@each_mode
def test_stop_iteration_returns_that_iterate(mode):
    seen = []

    def callback(x):
        seen.append(x)
        if len(seen) == 14:
            raise StopIteration

    result = fit(callback=callback, **mode)
    assert_array_equal(result.x, seen[-1])
    assert result.fun == loss(result.x, X, Y)[0]


@each_mode
@pytest.mark.parametrize("gtol", [None, 1e-6])
def test_a_lucky_batch_is_not_convergence(mode, gtol):
    targets = np.zeros(ROWS)
    targets[17] = ROWS  # at the start, every batch without this row has no gradient
    result = fit(sgd, [0], data=(np.ones((ROWS, 1)), targets), gtol=gtol, epochs=30, **mode)
    assert result.success == (not mode)
    assert result.x[0] == pytest.approx(1, abs=2 if mode else 1e-6)


@pytest.mark.parametrize("gtol", [None, 1e-6])
def test_a_given_rate_converges_where_the_noise_vanishes(gtol):
    result = fit(sgd, data=(X, X @ TRUTH), learning_rate=0.05, gtol=gtol)
    assert result.success, result.message
    assert_allclose(result.x, TRUTH, atol=1e-6)


@each_rule
@pytest.mark.parametrize(("f", "x"), [(1, 1), (1e-12, 1e4), (1e12, 1e-6)])
def test_the_default_rate_suits_noisy_gradients_in_any_units(method, f, x):
    def fun(w, X, y):
        value, g = loss(w / x, X, y)
        return f * value, f / x * g

    least = loss(BEST, X, Y)[0]
    assert fit(method, fun=fun, epochs=6).fun / f < 1.02 * least
    result = fit(method, fun=fun)
    assert result.success, result.message
    assert_allclose(result.x / x, BEST, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_self_tuning_on_every_backend(backend, dtype):
    x0, data = backend.array(START, dtype), (backend.array(X, dtype), backend.array(Y, dtype))
    result = fit(adam, x0, data=data, batch_size=50)
    assert result.success, result.message
    assert (type(result.x), result.x.dtype) == (type(x0), x0.dtype)
    assert_allclose(host(result.x), BEST, atol=1e-6 if dtype == "float64" else 2e-3)


def test_bounds_differences_and_line_searches():
    def value(w, X, y):
        assert abs(w).max() <= 1.5
        return loss(w, X, y)[0]

    expected = scipy.optimize.lsq_linear(X, Y, (-1.5, 1.5), method="bvls").x
    for method, options in [(adam, {}), (gradient_descent, {"line_search": "wolfe"})]:
        result = fit(method, fun=value, jac=None, bounds=[(-1.5, 1.5)], **options)
        assert result.success, result.message
        assert_allclose(result.x, expected, atol=1e-5)


def test_divergence_is_reported_with_a_finite_point(backend):
    data = backend.array(X), backend.array(Y)
    with np.errstate(all="ignore"):
        result = fit(sgd, backend.array(START), data=data, learning_rate=1e9)
        expected = fit(sgd, learning_rate=1e9)
    assert "diverged" in result.message
    assert 1e200 < result.fun < np.inf
    assert_allclose(host(result.x), expected.x, rtol=1e-9)


def test_self_tuning_recovers_from_steps_that_overflow(backend):
    def fun(w, X, y):
        xp, z = backend.xp, X @ w
        return xp.mean(xp.exp(z) - y * z), (xp.exp(z) - y) @ X / y.shape[0]

    counts = np.random.default_rng(1).poisson(np.exp(X @ TRUTH / 2))
    data, x0 = (backend.array(X), backend.array(counts)), backend.array(START)
    with np.errstate(all="ignore"):
        result = fit(sgd, x0, fun, data, batch_size=4, epochs=8)
    assert_allclose(host(result.x), TRUTH / 2, atol=0.3)


@pytest.mark.parametrize("units", [1e-25, 1e25])
def test_gradients_whose_squares_would_leave_the_range_of_float32(units):
    def fun(w, X, y):
        return tuple(np.float32(units) * part for part in loss(w, X, y))

    result = fit(adam, np.float32(START), fun, (np.float32(X), np.float32(Y)), epochs=6)
    assert loss(result.x, X, Y)[0] < 1.02 * loss(BEST, X, Y)[0]


@pytest.mark.parametrize(("y", "batch_size"), [(Y, ROWS), (0 * Y, 20)], ids=["one batch", "level"])
def test_a_run_that_batches_cannot_help_converges_without_them(y, batch_size):
    result = fit(data=(X, y), batch_size=batch_size)
    assert result.success and result.nit == result.epochs
    assert_allclose(result.x, np.linalg.lstsq(X, y)[0], atol=1e-5)


@each_rule
def test_a_start_at_the_answer_soon_leaves_the_batches(method):
    result = fit(method, BEST)
    assert result.success and result.epochs <= 5


@each_mode
def test_a_start_that_is_not_finite_is_named(mode):
    result = fit(fun=lambda w, X, y: (1.0, w + np.nan), **mode)
    assert "not finite at the start" in result.message


def test_waits_for_the_device(device):
    data = device.array(X), device.array(Y)
    with count_transfers(device) as sizes:
        result = fit(adam, device.array(START), data=data, learning_rate=0.01, epochs=30)
    assert len(sizes) <= 0.1 * result.nit


def test_kinds_of_data(tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = fit(epochs=2).x
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    for features in (mapped, X.tolist(), np.asfortranarray(X), scipy.sparse.csr_array(X)):
        assert_allclose(fit(data=[features, Y], epochs=2).x, expected, rtol=1e-9)
    table = np.column_stack([X, Y])
    alone = fit(fun=lambda w, rows: loss(w, rows[:, :4], rows[:, 4]), data=table, epochs=2)
    assert_allclose(alone.x, expected, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_sparse_format_is_dealt_as_csr(layout, kind):
    def fun(w, X, y):
        assert type(X) is getattr(scipy.sparse, f"csr_{kind}")
        return loss(w, X, y)

    features = getattr(scipy.sparse, f"{layout}_{kind}")(X)
    assert_allclose(fit(fun=fun, data=(features, Y), epochs=2).x, fit(epochs=2).x, rtol=1e-9)


@each_mode
def test_resumes_bit_for_bit(mode, tmp_path):
    options = {"epochs": 20, "noise": 0.01, "rng": 4} | mode
    whole = fit(**options)
    limits = [{"epochs": 2}, {"epochs": 18}, {"maxiter": 17}]
    for limit in limits + [{"maxfev": k} for k in range(1, whole.nfev, 13)]:
        fit(**options | limit, checkpoint=tmp_path / "run.npz")
        resumed = fit(**options, resume=tmp_path / "run.npz")
        assert_array_equal(resumed.x, whole.x)
        assert (resumed.fun, resumed.nit) == (whole.fun, whole.nit)


def test_callbacks_and_history_have_the_epochs_and_the_rate():
    seen, rate = [], schedules.exponential(0.02, 0.9)

    def callback(intermediate_result):
        seen.append((intermediate_result.epochs, intermediate_result.learning_rate))

    history = fit(callback=callback, learning_rate=rate, epochs=15, history=True).history
    assert seen == [((k + 1) // 11, rate(k)) for k in range(165)]
    assert_array_equal(history.learning_rate, [np.nan, *map(rate, range(165))])
    assert_allclose(history.epochs[:13] * ROWS, [*range(0, ROWS, 20), ROWS, ROWS + 20])


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({"epochs": 3}, "3.00/3 epochs"),
        ({"learning_rate": 0.01}, "100.00/100 epochs"),
        ({"learning_rate": 0.01, "maxiter": 22}, "2.00/2 epochs"),
        ({"maxiter": 5, "epochs": 2}, "0.49/0.492611 epochs"),
        ({"epochs": 0}, "adam: 0.00 epochs"),
        ({}, ".00 epochs ["),
    ],
)
def test_progress_counts_epochs(options, shown, capsys):
    pytest.importorskip("tqdm")
    fit(progress=True, **options)
    assert shown in capsys.readouterr().err.split("\r")[-1]


def test_bad_input_is_named():
    with pytest.raises(ValueError, match=r"rows.*203, 202"):
        fit(data=(X, Y[1:]))
    with pytest.raises(TypeError, match="arrays"):
        fit(data=(X, 3.0))
    with pytest.raises(ValueError, match="batch_size"):
        fit(batch_size=0)
    with pytest.raises(ValueError, match="data"):
        adam(loss, START, args=(X, Y), jac=True, resume=fit(maxiter=1, batch_size=None))
