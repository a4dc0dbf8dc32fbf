"""The loss on all the data, in chunks."""

import gc
import weakref

import numpy as np
import pytest
from backends import host
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import OptimizeWarning

from minimize_ext import adam, sgd
from minimize_ext._run import objective

_rng = np.random.default_rng(0)
ROWS = 301
X = _rng.normal(size=(ROWS, 3))
Y = np.sign(X @ [1.0, -2, 0.5] + _rng.normal(size=ROWS))
START = np.zeros(3)  # where a penalty vanishes, and every row has the same loss
# What multiplies the sum over n rows, and what multiplies the penalty.
FORMS = {
    "mean": lambda n: (1 / n, 0),
    "sum": lambda n: (1, 0),
    "mean and penalty": lambda n: (1 / n, 0.1),
    "sum and penalty": lambda n: (1, 3),
    "both over n": lambda n: (1 / n, 3 / n),
}


def logistic(form, xp=np, sizes=None):
    def fun(w, X, y):
        if sizes is not None:
            sizes.append(y.shape[0])
        (a, b), e = FORMS[form](y.shape[0]), xp.exp(-y * (X @ w))
        return a * xp.sum(xp.log(1 + e)) + b * (w @ w), 2 * b * w - a * ((y * e / (1 + e)) @ X)

    return fun


def root_mean_square(w, X, y):
    r = X @ w - y
    f = np.sqrt(np.mean(r * r))
    return f, r @ X / (f * len(y))


def fit(fun, x0=START, method=adam, **options):
    return method(fun, x0, **{"jac": True, "data": (X, Y), "batch_size": 4} | options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("maxiter", [0, 30])
def test_chunks_give_the_value_and_gradient_of_one_call(form, maxiter, backend):
    sizes, data = [], (backend.array(X), backend.array(Y))
    fun = logistic(form, backend.xp, sizes)
    result = fit(fun, backend.array(START), data=data, learning_rate=0.01, maxiter=maxiter)
    assert max(sizes) <= 64
    f, g = logistic(form)(host(result.x), X, Y)
    assert result.fun == pytest.approx(f, rel=1e-13)
    assert_allclose(host(result.jac), g, rtol=1e-11)
    assert result.nfev == (maxiter + 2 if maxiter else 1)


@pytest.mark.parametrize("form", ["mean and penalty", "sum and penalty"])
@pytest.mark.parametrize("way", ["joint", "jac", "differences", "cs", "workers", "vectorized"])
def test_every_kind_of_gradient_converges_in_chunks(form, way):
    sizes = []
    both = logistic(form, sizes=sizes)

    def value(w, X, y):
        f = np.array([both(row, X, y)[0] for row in w]) if w.ndim > 1 else both(w, X, y)[0]
        w[...] = np.nan
        return f

    options = {
        "joint": {},
        "jac": {"jac": lambda *args: both(*args)[1]},
        "differences": {"jac": None},
        "cs": {"jac": "cs"},
        "workers": {"jac": None, "workers": map},
        "vectorized": {"jac": None, "vectorized": True},
    }[way]
    result = fit(both if way == "joint" else value, method=sgd, batch_size=10, **options)
    assert result.success, result.message
    assert max(sizes) <= 160
    assert_allclose(result.x, fit(both, chunk_size=np.inf).x, atol=1e-4)
    assert result.fun == pytest.approx(both(result.x, X, Y)[0], rel=1e-13)


@pytest.mark.parametrize("reduce", [np.mean, np.sum])
def test_one_row_is_enough_to_tell_a_sum_from_a_mean(reduce):
    rows = np.zeros(ROWS)
    rows[17] = 1
    result = fit(lambda w, rows: reduce(rows * np.exp(w)), [0], data=rows, jac=None, maxiter=0)
    assert result.fun == pytest.approx(reduce(rows))


def test_rounding_does_not_grow_with_the_number_of_chunks():
    rows = np.full((20_000, 1), 0.1, "float32")
    result = fit(
        lambda w, rows: (rows.mean() * w[0], rows.mean(axis=0)),
        np.ones(1, "float32"),
        data=rows,
        chunk_size=4,
        maxiter=0,
    )
    assert_allclose(result.jac, 0.1, rtol=5e-7)


def spread_penalty(w, X, y):
    """A mean at the start, but nowhere else."""
    return np.mean((X @ w - y) ** 2) + np.var(X @ w) ** 2


@pytest.mark.parametrize("fun", [lambda *args: root_mean_square(*args)[0], spread_penalty])
def test_a_loss_of_another_form_gets_all_the_rows(fun):
    with pytest.warns(OptimizeWarning, match="chunk_size") as caught:
        result = fit(fun, jac=None, data=(X, X[:, 0] + Y), learning_rate=0.01, maxiter=30)
    assert len(caught) == 1
    assert result.fun == fun(result.x, X, X[:, 0] + Y)


def test_a_given_chunk_size_is_kept_to():
    def fun(w, X, y):
        assert len(y) <= 50
        return root_mean_square(w, X, y)

    result = fit(fun, np.ones(3), chunk_size=50, maxiter=0)
    assert result.fun == pytest.approx(root_mean_square(result.x, X, Y)[0], rel=0.02)


@pytest.mark.parametrize("form", ["mean", "sum"])
@pytest.mark.parametrize("x0", [START, START + 0.3], ids=["random later", "random at once"])
def test_a_random_loss_stays_in_chunks(form, x0):
    sizes, rng = [], np.random.default_rng(1)
    plain = logistic(form, sizes=sizes)

    def fun(w, X, y):
        return plain(w, X * rng.uniform(0.5, 1.5, X.shape), y)

    result = fit(fun, x0, learning_rate=0.01, maxiter=30)
    assert max(sizes) <= 64
    assert result.fun == pytest.approx(plain(result.x, X, Y)[0], rel=0.05)


def test_a_value_that_is_not_finite_in_one_chunk():
    def fun(w, rows):
        return (np.inf, None) if rows.max() == ROWS - 1 else (w @ w + rows.mean(), 2 * w)

    result = fit(fun, data=np.arange(ROWS))
    assert (result.status, result.fun) == (3, np.inf)


def test_tensors_come_a_batch_at_a_time():
    torch = pytest.importorskip("torch")
    sizes, data = [], (torch.tensor(X).float(), torch.tensor(Y).float())

    def fun(w, X, y):
        sizes.append(len(y))
        return torch.nn.functional.softplus(-y * (X @ w)).sum() + w @ w

    result = fit(fun, torch.zeros(3), jac=None, data=data, batch_size=20, epochs=3)
    assert max(sizes) == 20
    assert result.fun == pytest.approx(fun(result.x, *data).item(), rel=1e-6)


def test_large_tensors_stay_in_chunks_whatever_the_loss():
    torch = pytest.importorskip("torch")
    rows = torch.tensor(np.tile(X[:, :1], 4000))

    def fun(w, rows):
        assert len(rows) <= 32
        return (rows - w).square().mean().sqrt()

    with pytest.warns(OptimizeWarning, match="chunk by chunk, as suits"):
        result = adam(fun, torch.zeros(1, dtype=rows.dtype), data=rows, maxiter=0)
    assert result.fun == pytest.approx(np.mean(X[:, 0] ** 2) ** 0.5, rel=0.02)


def test_maxtime_is_heeded_between_chunks(monkeypatch):
    sizes = []
    fun = logistic("mean", sizes=sizes)
    fit(fun, maxiter=0)
    first = len(sizes)
    sizes.clear()
    monkeypatch.setattr(objective, "monotonic", lambda: np.inf if len(sizes) > first + 1 else 0)
    result = fit(fun, maxtime=1e6)
    assert "time" in result.message
    assert len(sizes) == first + 2
    assert result.fun == pytest.approx(fun(START, X, Y)[0])


@pytest.mark.parametrize("mode", [{}, {"learning_rate": 0.02}], ids=["tuning", "given"])
def test_limits_hold_and_a_run_resumes_bit_for_bit(mode, tmp_path):
    fun, path = logistic("sum and penalty"), tmp_path / "run.npz"
    whole = fit(fun, epochs=3, **mode)
    for maxfev in [1, 2, 3, *range(4, whole.nfev, 37)]:
        first = fit(fun, epochs=3, maxfev=maxfev, checkpoint=path, **mode)
        assert first.nfev <= maxfev
        assert first.fun == pytest.approx(fun(first.x, X, Y)[0], rel=1e-13)
        resumed = fit(fun, epochs=3, resume=path, **mode)
        assert_array_equal(resumed.x, whole.x)
        assert (resumed.fun, resumed.nit) == (whole.fun, whole.nit)


def test_the_data_are_let_go_with_the_run():
    features = X.copy()
    alive = weakref.ref(features)
    gc.disable()
    try:
        fit(logistic("mean"), data=(features, Y), maxiter=3)
        del features
        assert alive() is None
    finally:
        gc.enable()


def test_a_bad_chunk_size_is_named():
    with pytest.raises(ValueError, match="chunk_size"):
        fit(root_mean_square, chunk_size=1)
    with pytest.raises(ValueError, match="chunk_size"):
        adam(lambda x: x @ x, START, chunk_size=100)
