"""Colourings, and the Jacobians and Hessians that come from them, against exact ones."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array, diags_array, eye_array, random_array, vstack

from minimize_ext._parts.arrays import NumPySpace, compiled
from minimize_ext._parts.box import Box
from minimize_ext._parts.measure.colouring import as_pattern, column_colours, star_colours
from minimize_ext._parts.measure.differences import DifferenceOptions
from minimize_ext._parts.measure.group_testing import find_pattern
from minimize_ext._parts.measure.sparse_differences import SparseRowDifferences
from minimize_ext._parts.measure.sparse_hessian import SparseHessian

EPS = np.finfo(float).eps


@pytest.fixture(autouse=True)
def silent_as_in_a_run():
    with np.errstate(all="ignore"):
        yield


class Watched:
    """Counts calls, holds them to a box, and spoils each argument."""

    def __init__(self, function, box=None):
        self.function, self.box, self.calls = function, box, 0

    def __call__(self, x):
        self.calls += 1
        assert self.box is None or ((self.box.lower <= x.real) & (x.real <= self.box.upper)).all()
        values, x[:] = self.function(x), np.nan
        return values


def point(n, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, n)


def band(n, width):
    return as_pattern(diags_array([1.0] * width, offsets=range(width), shape=(n - width + 1, n)))


def scatter(m, n, per_row, seed=0):
    return random_array((m, n), density=per_row / n, rng=seed, format="csr")


def symmetric(n, hubs=0, seed=0):
    matrix = vstack([np.ones((hubs, n)), scatter(n - hubs, n, 2, seed)]) + eye_array(n)
    return csr_array(matrix + matrix.T)


def assert_close(found, exact, tolerance):
    assert abs(found - exact).max() <= tolerance * abs(exact).max()


def colours_in_rows(pattern, colours):
    """How many entries of each colour each row has."""
    return pattern.astype(int) @ (colours[:, None] == np.arange(colours.max() + 1))


# Colouring


@pytest.mark.parametrize("seed", range(3))
def test_no_row_has_two_columns_of_one_colour(seed):
    pattern = as_pattern(scatter(100, 200, 4, seed))
    colours = column_colours(pattern)
    assert colours_in_rows(pattern, colours).max() == 1
    assert_array_equal(colours < 0, pattern.sum(axis=0) == 0)


def test_long_rows_are_coloured_without_pairing_their_columns():
    halves = csr_array(np.kron(np.eye(2), np.ones(1100)))
    pattern = as_pattern(vstack([band(2200, 2), halves]))
    colours = column_colours(pattern)
    assert colours.max() + 1 == 1100
    assert colours_in_rows(pattern, colours).max() == 1


def test_a_band_takes_as_many_colours_as_it_is_wide():
    assert_array_equal(column_colours(band(200_000, 5)), np.arange(200_000) % 5)


@pytest.mark.parametrize("hubs", [0, 3])
def test_each_entry_is_alone_in_its_row_or_its_column(hubs):
    pattern = as_pattern(symmetric(300, hubs))
    colours, (i, j) = star_colours(pattern), pattern.nonzero()
    lower = colours[j] <= colours[i]
    assert (colours_in_rows(pattern, colours)[i[lower], colours[j[lower]]] == 1).all()
    assert colours.max() < 16 + hubs


@pytest.mark.parametrize("colour", [column_colours, star_colours])
def test_compiled_colouring_is_the_same(colour, monkeypatch):
    interpreted = colour(pattern := as_pattern(symmetric(200)))
    monkeypatch.setattr(compiled, "_INTERPRETED_UP_TO", 0)
    assert_array_equal(colour(pattern), interpreted)


def test_a_small_pattern_does_not_start_numba():
    code = (
        "import sys, numpy as np, minimize_ext as m\n"
        "fit = m.gauss_newton(lambda x: x**3 - 2, np.ones(500), jac_sparsity=np.eye(500))\n"
        "assert fit.success and 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


# Jacobians


def jacobian_at(differences, rows, x, box=None):
    watched = Watched(rows, box)
    return differences.sparse_jacobian(watched, x, rows(x), EPS), watched.calls


def differences_for(pattern, scheme=None, box=None, step=None):
    host = NumPySpace(np.zeros(pattern.shape[1]))
    return SparseRowDifferences(
        host, box, DifferenceOptions(scheme, None, step), as_pattern(pattern)
    )


@pytest.mark.parametrize(
    ("scheme", "step", "tolerance"),
    [
        (None, None, 1e-6),
        ("2-point", None, 1e-6),
        ("3-point", None, 1e-8),
        ("cs", None, 1e-14),
        ("2-point", 1e-6, 1e-5),
    ],
)
def test_each_scheme_stays_within_the_bounds(scheme, step, tolerance):
    a, x = scatter(300, 400, 4), point(400)
    kind = np.arange(400) % 4  # on the lower bound, on the upper one, fixed, free
    box = Box(np.where(kind % 2 == 0, x, -9.0), np.where((kind == 1) | (kind == 2), x, 9.0))
    differences = differences_for(a, scheme, box, step)
    for _ in range(2):
        found, calls = jacobian_at(differences, lambda x: np.sin(a @ x), x, box)
        assert_close(found * (kind != 2), a * np.cos(a @ x)[:, None] * (kind != 2), tolerance)
        assert found.nnz == a.nnz
    assert calls < 100


def test_rows_and_variables_may_have_any_units():
    rng, a = np.random.default_rng(0), band(200, 3).astype(float)
    units, sizes = 10 ** rng.uniform(-6, 6, 198), 10 ** rng.uniform(-6, 6, 200)
    z = point(200)
    found, _ = jacobian_at(differences_for(a), lambda x: units * (a @ (x / sizes) ** 3), z * sizes)
    assert_close(found * sizes / units[:, None], a * 3 * z**2, 1e-6)


def test_the_edge_of_the_domain_turns_a_step_round():
    x = np.ones(50)
    found, _ = jacobian_at(
        differences_for(eye_array(50)), lambda x: np.where(x > 1, np.nan, x**2), x
    )
    assert_allclose(found.diagonal(), 2, rtol=1e-6)


@pytest.mark.parametrize("scheme", [None, "3-point", "cs"])
@pytest.mark.parametrize("plain", [True, False])
def test_a_linear_dense_row_is_measured_at_most_once(plain, scheme):
    n, a = 400, band(400, 2).astype(float)
    weights = np.full(n, 0.3) if plain else point(n, 9)
    differences = differences_for(vstack([a, [weights]]), scheme)
    for seed in range(3):
        x = point(n, seed)
        found, calls = jacobian_at(differences, lambda x: np.r_[a @ x**2, weights @ x - 7], x)
        assert_close(found, vstack([a * 2 * x, [weights]]), 1e-6)
        assert calls < 12 + (n if not (plain or seed) else 0)


@pytest.mark.parametrize("curving", [1, 400])
def test_a_dense_row_that_starts_to_curve_is_measured_again(curving):
    differences = differences_for(np.ones((1, 400)))

    def total(x):
        return np.array([x.sum() + (np.maximum(x[:curving] - 2, 0) ** 2).sum()])

    for x in (point(400), point(400) + 2, point(400) + 3):
        exact = 1 + 2 * np.maximum(x - 2, 0) * (np.arange(400) < curving)
        assert_allclose(jacobian_at(differences, total, x)[0].toarray()[0], exact, rtol=1e-4)


def test_a_restored_jacobian_goes_on_alike():
    a = vstack([band(100, 3), [point(100)]]).astype(float).tocsr()

    def rows(x):
        return np.r_[np.exp(a[:-1] @ x), a[-1:] @ x]

    first, second = differences_for(a), differences_for(a)
    jacobian_at(first, rows, point(100))
    second.restore(first.snapshot(), second.space)
    second.scales.restore(first.scales.snapshot(), second.space)
    (one, calls), (other, same) = (jacobian_at(d, rows, point(100, 1)) for d in (first, second))
    assert_array_equal(one.data, other.data)
    assert calls == same < 20


# Hessians


def hessian_at(differences, gradient, x, jacobian=None):
    watched = Watched(gradient, differences.box)
    return differences.at(watched, x, gradient(x), EPS, jacobian), watched.calls


def hessians_for(n, box=None):
    return SparseHessian(NumPySpace(np.zeros(n)), box)


def wave(a):
    """The gradient and the Hessian of the sum of sin(a x)."""
    return lambda x: np.cos(a @ x) @ a, lambda x: a.T @ (a * -np.sin(a @ x)[:, None])


@pytest.mark.parametrize(("n", "hubs"), [(1, 0), (2, 2), (10, 10), (243, 0), (1000, 4)])
def test_group_testing_finds_the_pattern(n, hubs):
    matrix, calls = symmetric(n, hubs) if hubs < n > 2 else csr_array(np.ones((n, n))), []

    def responds(mask):
        calls.append(None)
        return matrix @ mask != 0

    assert (find_pattern(responds, n) != as_pattern(matrix)).nnz == 0
    longest = np.diff(matrix.indptr)[hubs:].max(initial=n * (hubs == n))
    assert len(calls) <= min(2 * n, 4 * longest * np.ceil(np.log(n + 1) / np.log(3)))


def test_a_hessian_is_found_in_few_calls_and_keeps_its_pattern():
    (gradient, exact), differences = wave(band(3000, 3).astype(float)), hessians_for(3000)
    for seed, most in enumerate([140, 6, 6]):
        found, calls = hessian_at(differences, gradient, x := point(3000, seed))
        assert_close(found, exact(x), 1e-6)
        assert (found != found.T).nnz == 0
        assert calls <= most
    assert differences.revisions == 1


def test_the_constraints_pattern_saves_the_search_and_a_total_does_not_fill_it():
    a, x = band(1000, 3).astype(float), point(1000)
    gradient, exact = wave(a)
    found, calls = hessian_at(hessians_for(1000), gradient, x, vstack([band(1000, 5), [x]]))
    assert_close(found, exact(x), 1e-6)
    assert found.nnz == exact(x).nnz
    # The look at the noise, the guess twice, the Hessian, a point nearby and a check.
    assert calls <= 3 + 2 * 9 + 5 + 2


def test_a_dense_row_and_column_cost_one_call():
    def gradient(x):  # of x[0] times the sum of the other squares
        return np.r_[x[1:] @ x[1:], 2 * x[0] * x[1:]]

    differences, x = hessians_for(2000), point(2000)
    assert hessian_at(differences, gradient, x)[1] < 80
    found, calls = hessian_at(differences, gradient, x)
    assert calls == 3
    assert_allclose(found[:1].toarray()[0, 1:], 2 * x[1:], rtol=1e-6)
    assert_allclose(found.diagonal()[1:], 2 * x[0], rtol=1e-6)


def test_entries_that_vanish_at_the_first_point_are_in_the_pattern():
    def gradient(x):  # of the sum of (x[i] x[i + 1])² / 2
        return x * (np.r_[x[1:], 0] ** 2 + np.r_[0, x[:-1]] ** 2)

    found, _ = hessian_at(hessians_for(300), gradient, np.zeros(300))
    assert found.nnz == 3 * 300 - 2


@pytest.mark.parametrize("pair", [(3, 700), (10, 13), (998, 0)])
def test_one_new_coupling_is_noticed_and_added(pair):
    a, differences, x = band(1000, 2).astype(float), hessians_for(1000), point(1000)
    hessian_at(differences, wave(a)[0], x)
    gradient, exact = wave(vstack([a, [np.isin(np.arange(1000), pair) * 0.1]]).tocsr())
    assert_close(hessian_at(differences, gradient, x)[0], exact(x), 1e-6)
    assert differences.revisions == 2


@pytest.mark.parametrize("kind", ["noise", "steep"])
def test_errors_of_the_differences_start_no_search(kind):
    rng, differences, x = np.random.default_rng(0), hessians_for(500), point(500)
    hessian_at(differences, np.log, x)
    rough = {"noise": lambda x: np.log(x) + 1e-9 * rng.normal(size=500), "steep": np.log}[kind]
    for _ in range(5):
        assert hessian_at(differences, rough, x * (1e-8 if kind == "steep" else 1))[1] <= 11
    assert differences.revisions == 1


def test_a_hessian_stays_within_the_bounds_and_drops_fixed_variables():
    (gradient, exact), x, kind = wave(scatter(200, 200, 3)), point(200), np.arange(200) % 4
    box = Box(np.where(kind % 2 == 0, x, x - 1e-7), np.where((kind == 1) | (kind == 2), x, 9.0))
    found, _ = hessian_at(hessians_for(200, box), gradient, x)
    assert_close(found, exact(x) * (kind != 2) * (kind != 2)[:, None], 1e-6)


def test_a_hessian_at_the_edge_of_the_domain():
    found, _ = hessian_at(hessians_for(40), lambda x: np.where(x > 1, np.nan, x**2), np.ones(40))
    assert_close(found, 2 * eye_array(40, format="csr"), 1e-6)


def test_a_dense_hessian_is_reported_without_being_formed():
    n, differences = 10_000, hessians_for(10_000)
    column_colours(band(n, 9))  # starts Numba, whose memory is not the Hessian's
    tracemalloc.start()
    found, calls = hessian_at(differences, lambda x: x**3 + x.sum(), point(n))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found is None and differences.dense
    assert calls < 140
    assert peak < n * n
    assert hessian_at(differences, np.exp, point(n)) == (None, 0)


def test_a_restored_hessian_goes_on_alike():
    (gradient, _), first, second = wave(scatter(200, 200, 3)), hessians_for(200), hessians_for(200)
    hessian_at(first, gradient, point(200))
    second.restore(first.snapshot(), second.space)
    (one, calls), (other, same) = (hessian_at(d, gradient, point(200, 1)) for d in (first, second))
    assert_array_equal(one.data, other.data)
    assert calls == same
