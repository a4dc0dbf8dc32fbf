import pickle

import numpy as np
import pytest
from backends import count_transfers, host, like
from cases import ROSENBROCK, linear_case
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.optimize import LbfgsInvHessProduct, lsq_linear, minimize, rosen, rosen_der
from sklearn.datasets import load_breast_cancer

from minimize_ext import bfgs, lbfgsb
from minimize_ext._parts.arrays import space_of
from minimize_ext._parts.arrays.numpy_space import COMPILED_FROM
from minimize_ext._parts.lines.ray import Point
from minimize_ext._parts.secants.dense_inverse import DenseInverse, FullMemory
from minimize_ext._parts.secants.limited_memory import LimitedMemory
from minimize_ext._solvers.quasi_newton import QuasiNewton

each_model = pytest.mark.parametrize(
    ("method", "options"),
    [(bfgs, {}), (lbfgsb, {}), (lbfgsb, {"maxcor": 5})],
    ids=["bfgs", "full", "limited"],
)
seeds = st.integers(0, 10**6)


def random_case(seed, n, condition=30.0):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(n, n)))[0]
    matrix = np.geomspace(1, condition, n)[:, None] * rotation
    return linear_case(matrix, rng.normal(size=n), rng.normal(size=n))


def logistic():
    features, labels = load_breast_cancer(return_X_y=True)
    features = (features[:, :5] - features[:, :5].mean(axis=0)) / features[:, :5].std(axis=0)
    signed = features * (2 * labels - 1)[:, None]

    def hess(w):
        p = special.expit(signed @ w)
        return signed.T * (p * (1 - p)) @ signed + np.eye(5)

    return (
        lambda w: np.logaddexp(0, -signed @ w).sum() + w @ w / 2,
        lambda w: w - special.expit(-signed @ w) @ signed,
        hess,
    )


def problems():
    case = random_case(0, 12)
    yield case.fun, case.jac, np.array(case.x0)
    yield rosen, rosen_der, np.full(6, 0.5)
    yield *logistic()[:2], np.zeros(5)


@each_model
@pytest.mark.parametrize("peer", ["BFGS", "Newton-CG"])
@pytest.mark.parametrize("problem", list(problems()), ids=["quadratic", "rosenbrock", "logistic"])
def test_agrees_with_scipy(method, options, peer, problem):
    fun, jac, x0 = problem
    ours = minimize(fun, x0, jac=jac, method=method, options=options)
    theirs = minimize(fun, x0, jac=jac, method=peer, tol=1e-9)
    assert ours.success
    assert_allclose(ours.x, theirs.x, atol=5e-5)
    assert ours.fun == pytest.approx(theirs.fun, rel=1e-10, abs=1e-9)


@each_model
def test_has_the_fields_of_its_namesake(method, options):
    ours = minimize(rosen, [-1.2, 1], jac=rosen_der, method=method, options=options)
    theirs = minimize(rosen, [-1.2, 1], jac=rosen_der, method=method.spec.scipy_name)
    for name, value in theirs.items():
        assert isinstance(ours[name], float if name == "fun" else type(value)), name


@pytest.mark.parametrize("with_jac", [True, False])
def test_hess_inv_gives_standard_errors(with_jac):
    fun, jac, hess = logistic()
    result = bfgs(fun, np.zeros(5), jac=jac if with_jac else None)
    exact = np.linalg.inv(hess(result.x))
    assert_array_equal(result.hess_inv, result.hess_inv.T)
    assert_allclose(np.sqrt(np.diag(result.hess_inv)), np.sqrt(np.diag(exact)), rtol=0.05)


def test_an_exact_hess_inv0_solves_a_quadratic_in_one_step():
    case = random_case(1, 6)
    exact = np.linalg.inv(case.hess(np.zeros(6)))
    result = case.solve(bfgs, options={"hess_inv0": exact, "gtol": 1e-8})
    assert (result.success, result.nit) == (True, 1)
    for bad in (-exact, np.eye(5)):
        with pytest.raises(ValueError, match="hess_inv0"):
            case.solve(bfgs, options={"hess_inv0": bad})


@pytest.mark.parametrize("options", [{}, {"maxcor": 4}, {"maxiter": 0}])
def test_the_hess_inv_of_lbfgsb_gives_its_next_step_on_any_device(backend, options):
    case, seen = random_case(2, 7), []
    x0 = backend.array(case.x0)
    result = case.solve(lbfgsb, x0, options={"maxiter": 9} | options)
    operator, dense = result.hess_inv, host(result.hess_inv.todense())
    assert isinstance(operator, LbfgsInvHessProduct)
    onward = {"resume": result, "maxiter": result.nit + 1}
    lbfgsb(lambda x: seen.append(host(x)) or case.fun(x), x0, jac=case.jac, **onward)
    assert_allclose(seen[1] - host(result.x), -dense @ host(result.jac), rtol=1e-6)
    for product in (operator @ x0, operator(x0), operator.matvec(x0)):
        assert type(product) is type(x0)
        assert_allclose(host(product), dense @ case.x0, atol=1e-10)
    if backend.name == "numpy":
        assert_array_equal(pickle.loads(pickle.dumps(operator)).todense(), dense)


def textbook_update(h, s, y, stretch):
    v = np.eye(len(s)) - np.outer(y, s) / (s @ y)
    return v.T @ h @ v + stretch * np.outer(s, s) / (s @ y)


def feed(model, n, steps):
    """Walk at random on a quadratic. Yields the pairs so far, the gradient and the direction."""
    rng = np.random.default_rng(n)
    hessian = random_case(n, n, 3.0).hess(np.zeros(n))
    x, pairs = rng.normal(size=n), []
    model.reset(1.0)
    model.descent(hessian @ x)
    for _ in range(steps):
        s = rng.normal(size=n)
        y, stretch, g = hessian @ s, float(rng.choice([0.6, 0.95, 1, 1.09])), hessian @ (x + s)
        model.update(
            x, hessian @ x, Point(x + s, 0.0, g, 1.0, 0.0, 0.0, True), float(s @ y), stretch
        )
        x = x + s
        pairs.append((s, y, stretch))
        yield pairs, g, model.descent(g)


@pytest.mark.parametrize("bounded", [False, True])
def test_the_limited_memory_product_is_the_textbook_matrix(bounded):
    model = LimitedMemory(space_of(np.zeros(8)), bounded, 3)
    for pairs, g, direction in feed(model, 8, 10):
        h = np.diag(model.gamma * model.diagonal)
        for pair in pairs[-3:]:
            h = textbook_update(h, *pair)
        assert_allclose(direction, -h @ g, atol=1e-10)


@pytest.mark.parametrize("bounded", [False, True])
@pytest.mark.parametrize("n", [3, 20])
def test_the_full_memory_is_limited_memory_with_every_pair(n, bounded):
    model, stretches, weight = FullMemory(space_of(np.zeros(n)), bounded, 2), [], 1.0
    for pairs, _, _ in feed(model, n, 12):
        s, y, stretch = pairs[-1]
        h = -np.array([model.descent(unit) for unit in np.eye(n)])
        assert_allclose(h @ y, stretch * s, atol=1e-10)
        assert np.linalg.eigvalsh(h).min() > 0

        # Where the model has grown, so have the stretches of the earlier pairs.
        stretches = [old * model.weight / weight for old in stretches] + [stretch]
        expected, weight = model.scale * np.eye(n), model.weight
        for (s, y, _), stretch in zip(pairs, stretches, strict=True):
            expected = textbook_update(expected, s, y, stretch)
        assert_allclose(h, expected, atol=1e-10)


@pytest.mark.parametrize("n", [5, 130])
def test_the_dense_update_is_the_textbook_one_after_scaling(n):
    model, h = DenseInverse(space_of(np.zeros(n)), False), np.eye(n)
    rank_one = 0
    for pairs, g, direction in feed(model, n, 40):
        s, y, stretch = pairs[-1]
        missing = stretch * s - h @ y
        if (
            len(pairs) > 1
            and abs(stretch - 1) < 0.1
            and 1e-3 < missing @ y / (stretch * s @ y) < 0.95
        ):
            h, rank_one = h + np.outer(missing, missing) / (missing @ y), rank_one + 1
        else:
            fit = max(stretch / 1.5, 1) * (s @ y) / (y @ h @ y)
            h = textbook_update(h * (fit if len(pairs) == 1 else max(fit, 1)), s, y, stretch)
        assert_allclose(direction, -h @ g, atol=1e-9)
    assert rank_one
    assert_allclose(model.to_matrix(), h, atol=1e-10)


@each_model
@given(seed=seeds, n=st.integers(1, 15))
def test_bounded_quadratics_are_solved_from_inside_the_box(method, options, seed, n):
    case, rng = random_case(seed, n), np.random.default_rng(seed + 1)
    lower = rng.normal(size=n) - 0.5
    upper = np.where(rng.random(n) < 0.3, np.inf, lower + rng.uniform(0.1, 2, n))

    def wrap(name, function):
        def checked(x):
            assert np.all((lower <= x) & (x <= upper))
            return function(x)

        return checked

    bounds = np.column_stack([lower, upper])
    result = case.solve(method, wrap=wrap, bounds=bounds, options=options)
    matrix = case.jacobian(np.zeros(n))
    exact = lsq_linear(matrix, matrix @ case.solution, (lower, upper), "bvls", tol=1e-14)
    assert result.success
    assert_allclose(result.x, exact.x, atol=1e-4)
    assert abs(result.x - np.clip(result.x - result.jac, lower, upper)).max() < 1e-2


@each_model
@given(f=st.integers(-100, 100), x=st.integers(-60, 60))
def test_the_path_is_the_same_in_other_units(method, options, f, x):
    plain = ROSENBROCK.solve(method, options=options)
    scaled = ROSENBROCK.rescaled(4.0**f, 2.0**x).solve(method, options=options)
    assert scaled.nfev == plain.nfev
    assert_array_equal(scaled.x / 2.0**x, plain.x)


@each_model
@pytest.mark.parametrize(("unit", "dtype"), [(1e200, float), (1e-200, float), (1e20, np.float32)])
def test_units_whose_squares_are_out_of_range(method, options, unit, dtype):
    result = ROSENBROCK.rescaled(unit).solve(method, np.array([-1.2, 1], dtype), options=options)
    assert result.success
    assert result.nfev < 100
    assert_allclose(result.x, 1, atol=1e-3)


@each_model
def test_a_given_gtol_is_met_and_no_more(method, options):
    def norms(gtol):
        run = ROSENBROCK.solve(method, options=options | {"gtol": gtol, "return_all": True})
        assert run.success
        return [abs(ROSENBROCK.jac(x)).max() for x in run.allvecs]

    for gtol in (1e-1, 1e-10):
        *before, last = norms(gtol)
        assert last <= gtol < min(before)


@each_model
@pytest.mark.parametrize("bounds", [None, [(-0.7, 0.7)]])
@pytest.mark.parametrize("gtol", [None, 1e-30])
def test_two_transfers_an_iteration(method, options, device, bounds, gtol, monkeypatch):
    """Where the first trial is accepted: not refused by f, nor turned uphill by the bounds."""
    case, marks, calls, aim = random_case(3, 40, 30.0), [], [], QuasiNewton.aim

    def note(name, function):
        return lambda x: (calls.append(name), function(x))[1]

    def counted_aim(solver, share=1.0):
        calls.extend(["uphill"] * (share < 1))
        return aim(solver, share)

    monkeypatch.setattr(QuasiNewton, "aim", counted_aim)
    with count_transfers(device) as sizes:
        case.solve(
            method,
            device.array(case.x0),
            wrap=note,
            bounds=bounds,
            callback=lambda x: marks.append((len(sizes), len(calls) - calls.count("jac"))),
            options=options | {"maxiter": 25, "gtol": gtol},
        )
    transfers, trials = np.diff(marks, axis=0).T
    assert np.sum(trials == 1) > 15
    assert transfers[trials == 1].max() == 2


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("bounded", [False, True])
def test_a_large_problem_through_the_fused_kernels(backend, dtype, bounded):
    if backend.name not in ("numpy", "cupy"):
        pytest.skip("has no fused kernels")
    n = COMPILED_FROM + 3
    x0 = backend.array(np.zeros(n), dtype)
    weight, target = like(x0, np.linspace(1, 30, n)), like(x0, np.sin(np.arange(n)))

    def fun(x):
        g = weight * (x - target)
        return (g * (x - target)).sum() / 2 + 1, g

    result = lbfgsb(fun, x0, jac=True, bounds=[(-0.5, 0.8)] if bounded else None)
    expected = np.clip(host(target), -0.5, 0.8) if bounded else host(target)
    assert result.success, result.message
    assert result.x.dtype == x0.dtype
    assert_allclose(host(result.x), expected, atol=1e-3)


@pytest.mark.parametrize("method", [bfgs, lbfgsb], ids=repr)
def test_variables_that_creep_to_their_bounds_do_not_jam_a_run(method):
    """x is split into its two signs, so the Hessian is singular until half of them are held."""

    def fun(z):
        x = z[:4] - z[4:]
        return rosen(x) + 0.1 * z.sum(), 0.1 + np.r_[rosen_der(x), -rosen_der(x)]

    for seed in (2, 3, 5, 6):
        x0 = 2 * np.random.default_rng(seed).normal(size=4)
        result = method(fun, np.r_[x0, -x0].clip(0), jac=True, bounds=(0, None), maxfev=400)
        assert result.success, result.message
