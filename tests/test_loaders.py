"""`data` as a source of ready batches, and a loss that is random."""

from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from minimize_ext import adam, lbfgsb, sgd

_rng = np.random.default_rng(0)
X = _rng.normal(size=(1010, 3))
Y = X @ [1, -2, 3] + _rng.normal(size=len(X))
BEST, START = np.linalg.lstsq(X, Y)[0], np.zeros(3)


class Loader:
    """Like one with persistent workers, it serves only its latest pass."""

    def __init__(self, shuffle=False):
        self.shuffle, self.passes = shuffle, 0

    def __iter__(self):
        mine = self.passes = self.passes + 1
        order = np.random.default_rng(mine).permutation(len(X)) if self.shuffle else range(len(X))
        for start in range(0, len(X), 20):
            assert self.passes == mine
            yield X[order[start : start + 20]], Y[order[start : start + 20]]


def total(w, X, y):
    r = X @ w - y
    return r @ r, 2 * r @ X


def mean(w, X, y):
    f, g = total(w, X, y)
    return f / len(y), g / len(y)


@pytest.mark.parametrize("loss", [mean, total])
@pytest.mark.parametrize("data", [Loader(), Loader(shuffle=True), [*Loader()]])
def test_a_loader_gives_the_answer_of_the_arrays(loss, data):
    result = adam(loss, START, jac=True, data=data)
    assert result.success and result.fun == pytest.approx(loss(result.x, X, Y)[0], rel=1e-12)
    assert_allclose(result.x, BEST, atol=1e-4)


def test_a_given_rate_takes_a_step_for_each_batch_in_order():
    w = START
    for batch in [*Loader()] * 2:
        w = w - 0.05 * mean(w, *batch)[1]
    result = sgd(mean, START, jac=True, data=Loader(), learning_rate=0.05, epochs=2)
    assert result.nit == 102
    assert_allclose(result.x, w, rtol=1e-12)


def test_dicts_as_batches_of_a_size_that_fun_insists_on():
    def fun(w, batch, factor):
        return mean(w, batch["X"].reshape(20, 3), factor * batch["y"])

    batches = [{"X": X, "y": y, "names": ["a"] * 20} for X, y in Loader()][:-1]
    result = adam(fun, START, args=(2,), jac=True, data=batches)
    assert_allclose(result.x, np.linalg.lstsq(X[:1000], 2 * Y[:1000])[0], atol=1e-4)


@pytest.mark.parametrize("rate", [None, 0.05])
def test_a_loader_in_a_fixed_order_resumes_bit_for_bit(rate):
    options = {"jac": True, "data": Loader(), "learning_rate": rate, "epochs": 6}
    whole = adam(mean, START, **options)
    for maxiter in 7, 51, 130:
        first = adam(mean, START, maxiter=maxiter, **options)
        assert_array_equal(adam(mean, START, resume=first, **options).x, whole.x)


def test_a_loader_whose_later_passes_are_shorter():
    class Shrinking(Loader):
        later = 20

        def __iter__(self):
            return islice(super().__iter__(), self.later if self.passes > 2 else None)

    result = sgd(mean, START, jac=True, data=Shrinking(), learning_rate=0.05, epochs=3)
    assert result.nit == 3 * 51
    Shrinking.later = 0
    with pytest.raises(ValueError, match="iterated over again"):
        sgd(mean, START, jac=True, data=Shrinking(), learning_rate=0.05, epochs=3)


def test_unusable_loaders_are_named():
    with pytest.raises(TypeError, match="only once"):
        adam(mean, START, jac=True, data=iter(Loader()))
    with pytest.raises(ValueError, match="no batches"):
        adam(mean, START, jac=True, data=range(0))
    with pytest.raises(ValueError, match="leave out `batch_size`"):
        adam(mean, START, jac=True, data=Loader(), batch_size=8)


@pytest.mark.parametrize("method", [sgd, adam])
@pytest.mark.parametrize("batch_size", [32, len(X)])
def test_a_random_loss_ends_at_its_noise(method, batch_size):
    rng = np.random.default_rng(1)

    def fun(w, X, y):
        return mean(w, X, y + rng.normal(size=len(y)))

    result = method(fun, START, jac=True, data=(X, Y), batch_size=batch_size)
    assert result.success and "noise" in result.message and result.epochs < 1000
    noise = np.std([fun(BEST, X, Y)[0] for _ in range(50)])
    assert mean(result.x, X, Y)[0] - mean(BEST, X, Y)[0] < noise / 4


def test_arrays_for_a_fun_that_insists_on_one_size_get_advice():
    with pytest.raises(ValueError, match="list of batches"):
        adam(lambda w, X, y: mean(w, X.reshape(32, 3), y), START, jac=True, data=(X, Y))


def test_a_random_loss_that_never_fell_is_no_success():
    rng = np.random.default_rng(1)
    result = sgd(
        lambda w, X, y: (1 + rng.normal() / 100, rng.normal(size=3)), START, jac=True, data=(X, Y)
    )
    assert not result.success and "noise" in result.message


def test_idle_variables_are_not_always_dead():
    unused = lbfgsb(
        lambda x: (1 + (x[0] - 1) ** 2, 2 * (x - 1) * (np.arange(40) == 0)),
        np.full(40, 3.0),
        jac=True,
    )
    hinge = lbfgsb(
        lambda x: (1 + np.maximum(1 - x, 0).sum(), -1.0 * (x < 1)), np.full(40, 3.0), jac=True
    )
    assert unused.success and hinge.success


def test_a_flat_convex_minimum_is_not_dead_and_an_exact_one_is_not_probed_at_zero():
    def one_sided(x):
        return 1 + np.maximum(x, 0) @ x, 2 * np.maximum(x, 0)

    def positive(x):
        assert x.min() > 0
        return (x - np.log(x)).sum(), 1 - 1 / x

    assert lbfgsb(one_sided, np.linspace(-3, 0.1, 30), jac=True).success
    assert lbfgsb(positive, np.ones(30), jac=True, gtol=1e-8).success


@pytest.mark.parametrize(("target", "is_least"), [(2.0, True), (0.7, False)])
def test_a_plateau_is_a_success_only_if_it_is_the_lowest_ground(backend, target, is_least):
    def fun(x):
        y = backend.xp.tanh(x)
        return backend.xp.sum((y - target) ** 2), 2 * (y - target) * (1 - y * y)

    x0 = backend.array(np.linspace(30, 40, 20))
    assert adam(fun, x0, jac=True).success == is_least
    assert adam(fun, x0, jac=True, gtol=1e-6).success


@pytest.mark.parametrize(("size", "extra"), [(3, ()), (20, (2.0,))])
def test_a_sum_is_known_in_tiny_batches_and_beside_a_number(size, extra):
    batches = [(X[k : k + size], Y[k : k + size], *extra) for k in range(0, len(X), size)]
    result = sgd(lambda w, X, y, *_: total(w, X, y), START, jac=True, data=batches, epochs=0)
    assert result.fun == pytest.approx(Y @ Y)


def test_a_crawl_under_noise_is_no_success():
    rng, units = np.random.default_rng(1), np.array([1, 1, 0.01])

    def fun(w, X, y):
        return mean(w, X * units, y + rng.normal(size=len(y)))

    result = sgd(fun, START, jac=True, data=(X, Y))
    assert result.x[2] < 0.9 * BEST[2] / 0.01
    assert not result.success and "no minimum" in result.message


def test_a_tuned_run_resumes_from_any_call():
    options = {"jac": True, "data": (X, Y), "batch_size": 16, "chunk_size": 64, "epochs": 4}
    whole = adam(mean, START, **options)
    for maxfev in range(2, whole.nfev):
        first = adam(mean, START, maxfev=maxfev, **options)
        assert_array_equal(adam(mean, START, resume=first, maxfev=np.inf, **options).x, whole.x)
