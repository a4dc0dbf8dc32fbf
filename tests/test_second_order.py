"""The Newton and trust-region methods, with every form of Hessian."""

import numpy as np
import pytest
import scipy.sparse
from backends import host, like, namespace
from cases import BOWL, QUADRATIC, ROSENBROCK, each_method
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import BFGS, SR1, Bounds, lsq_linear, minimize, rosen, rosen_der, rosen_hess
from scipy.sparse.linalg import aslinearoperator

from minimize_ext import dogleg, newton, newton_cg, tnc, trust_exact, trust_krylov, trust_ncg

every = each_method(lambda spec: spec.hessian != "none")
matrix_free = each_method(lambda spec: spec.hessian == "products")
with_bounds = each_method(lambda spec: spec.hessian != "none" and spec.bounds)
trust = pytest.mark.parametrize("method", [dogleg, trust_ncg, trust_krylov, trust_exact], ids=repr)
seeds = st.integers(0, 10**6)

FORMS = {
    "dense": lambda hess: {"hess": hess},
    "list": lambda hess: {"hess": lambda x: hess(x).tolist()},
    "sparse": lambda hess: {"hess": lambda x: scipy.sparse.coo_matrix(hess(x))},
    "operator": lambda hess: {"hess": lambda x: aslinearoperator(hess(x))},
    "hessp": lambda hess: {"hessp": lambda x, p: hess(x) @ p},
    "none": lambda hess: {},
    "3-point": lambda hess: {"hess": "3-point"},
    "cs": lambda hess: {"hess": "cs"},
    "BFGS": lambda hess: {"hess": BFGS()},
    "SR1": lambda hess: {"hess": SR1()},
}


class Wells:
    """A chain of double wells, with a saddle at the origin. It takes any array library."""

    def __init__(self, n):
        self.pull = np.linspace(1, 30, n)
        self.pull[n // 2] = -12.0
        coupling = np.full(n - 1, 0.5)
        self.matrix = np.diag(self.pull) + np.diag(coupling, 1) + np.diag(coupling, -1)

    def fun(self, x):
        return x @ like(x, self.matrix) @ x / 2 + (x * x) @ (x * x) / 4

    def jac(self, x):
        return like(x, self.matrix) @ x + x * x * x

    def hess(self, x):
        return like(x, self.matrix) + like(x, np.eye(x.shape[0])) * (3 * x * x)

    def assert_solved(self, result):
        x = host(result.x).astype(float)
        assert result.success, result.message
        assert np.linalg.eigvalsh(self.hess(x))[0] > 0
        assert abs(self.jac(x)).max() < (1e-5 if host(result.x).dtype == float else 1e-2)


def quadratic(matrix, solution):
    """The form with a linear term, whose gradient suffers from cancellation."""
    b = matrix @ solution
    return {
        "fun": lambda x: x @ (matrix @ x) / 2 - b @ x,
        "jac": lambda x: matrix @ x - b,
        "hess": lambda x: matrix,
    }


def rotated(eigenvalues, seed=0):
    basis, _ = np.linalg.qr(np.random.default_rng(seed).normal(size=(len(eigenvalues),) * 2))
    matrix = basis * eigenvalues @ basis.T
    return (matrix + matrix.T) / 2


@every
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_hessian(method, form):
    result = method(rosen, [-1.2, 1, 0.5], jac=rosen_der, **FORMS[form](rosen_hess))
    assert result.success, result.message
    assert_allclose(result.x, 1, atol=1e-5)


@every
@pytest.mark.parametrize("form", ["dense", "sparse", "operator", "hessp", "none"])
@pytest.mark.parametrize("n", [5, 120])
def test_a_start_on_a_saddle_is_left(method, form, n):
    wells = Wells(n)
    wells.assert_solved(method(wells.fun, np.zeros(n), jac=wells.jac, **FORMS[form](wells.hess)))


@every
@pytest.mark.parametrize("form", ["dense", "hessp"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_saddle_is_left_in_every_library(method, form, backend, dtype):
    wells, x0 = Wells(4), backend.array(np.zeros(4), dtype)
    wells.assert_solved(method(wells.fun, x0, jac=wells.jac, **FORMS[form](wells.hess)))


@every
@pytest.mark.parametrize("tol", [None, 1e-6])
@pytest.mark.parametrize(("f", "x"), [(1, 1), (1e-12, 1e-6), (1e6, 1e8)])
def test_a_start_on_a_maximum_is_left(method, tol, f, x):
    result = method(
        lambda z: f * np.cos(z[0] / x),
        [0.0],
        jac=lambda z: -f / x * np.sin(z / x),
        hess=lambda z: -f / x**2 * np.cos(z / x),
        tol=tol if f == 1 else None,
    )
    assert result.success, result.message
    assert result.fun == pytest.approx(-f)
    assert x != 1 or abs(result.x[0]) == pytest.approx(np.pi, rel=1e-5)


@with_bounds
@pytest.mark.parametrize("side", [1, -1])
def test_a_saddle_on_a_bound_is_left_inwards(method, side):
    given = quadratic(np.diag([1.0, -1.0]), np.zeros(2))
    result = method(x0=[0, 0], bounds=[(-1, 1), sorted([0, 2 * side])], **given)
    assert_allclose(result.x, [0, 2 * side], atol=1e-9)


@every
@pytest.mark.parametrize("start", [0.0, 1.0])
def test_a_sparse_hessian_on_the_gpu(method, device, start):
    if device.name != "cupy":
        pytest.skip("only CuPy has sparse matrices on a device")
    from cupyx.scipy import sparse

    wells, x0 = Wells(120), device.array(np.full(120, start))
    result = method(wells.fun, x0, jac=wells.jac, hess=lambda x: sparse.csr_matrix(wells.hess(x)))
    wells.assert_solved(result)


@each_method(lambda spec: spec.hessian != "none" and spec.scipy_name)
@pytest.mark.parametrize("case", [ROSENBROCK, BOWL], ids=["rosenbrock", "bowl"])
def test_agreement_with_the_namesake(method, case):
    given = case.inputs(method)
    ours = minimize(x0=case.x0, method=method, **given)
    if method is tnc:
        del given["hess"]
    theirs = minimize(x0=case.x0, method=method.spec.scipy_name, **given)
    assert ours.success
    assert set(theirs) <= set(ours)
    assert ours.fun <= theirs.fun + 1e-15
    assert_allclose(ours.x, theirs.x, atol=1e-3)


@given(seeds)
def test_newton_cg_agrees_with_scipy_on_logistic_regression(seed):
    data = np.random.default_rng(seed).normal(size=(40, 6))

    def fun(w):
        return np.logaddexp(0, data @ w).sum() + w @ w / 2

    def jac(w):
        return (1 + np.tanh(data @ w / 2)) / 2 @ data + w

    def hessp(w, p):
        return (data @ p) / np.cosh(data @ w / 2) ** 2 / 4 @ data + p

    ours = minimize(fun, np.ones(6), jac=jac, hessp=hessp, method=newton_cg)
    for name, extra in [("Newton-CG", {"hessp": hessp}), ("BFGS", {})]:
        assert_allclose(
            ours.x, minimize(fun, np.ones(6), jac=jac, method=name, **extra).x, atol=1e-4
        )


@with_bounds
@pytest.mark.parametrize("form", ["dense", "none"])
@given(seed=seeds)
def test_bounded_least_squares_agrees_with_scipy(method, form, seed):
    rng = np.random.default_rng(seed)
    a, b, box = (
        rng.normal(size=(9, 6)),
        3 * rng.normal(size=9),
        Bounds(-rng.random(6), rng.random(6)),
    )

    def jac(x):
        assert ((box.lb <= x) & (x <= box.ub)).all()
        return (a @ x - b) @ a

    def squares(x):
        return np.sum((a @ x - b) ** 2) / 2

    given = {"jac": jac, "bounds": box} | FORMS[form](lambda x: a.T @ a)
    result = method(squares, rng.normal(size=6), **given)
    assert result.success, result.message
    best = lsq_linear(a, b, box, "bvls")
    if form == "none" and method.spec.hessian == "products":  # further digits would cost calls
        assert result.fun <= best.cost * (1 + 1e-9)
        result = method(squares, result.x, tol=1e-12, **given)
    assert_allclose(result.x, best.x, atol=1e-6)


@pytest.mark.parametrize("power", [0, 4, 8, 12, 15])
@given(seed=seeds)
def test_newton_takes_one_iteration_on_a_convex_quadratic(power, seed):
    rng = np.random.default_rng(seed)
    matrix, solution = rotated(np.logspace(0, power, 8), seed), rng.normal(size=8)
    result = newton(x0=rng.normal(size=8), **quadratic(matrix, solution))
    assert (result.success, result.nit) == (True, 1)
    assert_allclose(result.x, solution, atol=1e-14 * 10**power)
    # Without cancellation in the gradient, refinement recovers every digit.
    if power <= 12:
        result = newton(
            lambda x: (x - solution) @ matrix @ (x - solution) / 2,
            np.zeros(8),
            jac=lambda x: matrix @ (x - solution),
            hess=lambda x: matrix,
        )
        assert (result.success, result.nit) == (True, 1)
        assert_allclose(result.x, solution, atol=1e-13)


@pytest.mark.parametrize(
    "matrix",
    [
        np.diag([1e30, 1.0, 1e-30]),
        np.diag([1.0, 0.0, 3.0]),
        rotated([0, 0, 1, 5]),
        scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(20_000, 20_000)),
        aslinearoperator(rotated(np.linspace(1, 100, 12))),
    ],
    ids=["units", "unused variable", "singular", "sparse", "operator"],
)
def test_newton_takes_one_iteration_whatever_the_matrix(matrix):
    n = matrix.shape[0]
    solution = np.cos(np.arange(n))
    result = newton(x0=np.zeros(n), **quadratic(matrix, solution))
    assert (result.success, result.nit) == (True, 1)
    assert_allclose(matrix @ result.x, matrix @ solution, rtol=1e-9, atol=1e-12)


@every
@pytest.mark.parametrize("form", ["dense", "hessp"])
@given(seed=seeds)
@example(seed=226)  # where a line search once followed rounding to 1e25
def test_a_valley_of_minima(method, form, seed):
    rng = np.random.default_rng(seed)
    matrix, solution = rotated([0, 0, 1, 5, 20], seed), rng.normal(size=5)
    given = quadratic(matrix, solution)
    result = method(x0=rng.normal(size=5), **FORMS[form](given.pop("hess")), **given)
    assert result.success, result.message
    assert result.fun == pytest.approx(given["fun"](solution), rel=1e-11)
    assert abs(result.x).max() < 1e3


def sum_of_squares(residuals):
    """`fun` and `jac` for the sum of the squares of an analytic function."""

    def fun(x):
        with np.errstate(all="ignore"):
            return np.sum(residuals(x) ** 2)

    def jac(x):
        return np.array([fun(x + 1e-30j * e).imag * 1e30 for e in np.eye(x.size)])

    return {"fun": fun, "jac": jac}


@every
def test_a_valley_that_falls_for_ever_is_no_success(method):
    a, b, tilt = np.ones(4), np.array([1.0, 1, 1, 0]), np.array([1.0, 0, -1, 0])
    result = method(
        lambda x: (a @ x) ** 10 + (b @ x) ** 4 + tilt @ x,
        np.full(4, 10.0),
        jac=lambda x: 10 * (a @ x) ** 9 * a + 4 * (b @ x) ** 3 * b + tilt,
        hess=lambda x: 90 * (a @ x) ** 8 * np.outer(a, a) + 12 * (b @ x) ** 2 * np.outer(b, b),
        maxiter=300,
    )
    assert not result.success


def test_small_steps_across_a_valley_do_not_end_the_run_along_it():
    t = np.arange(0, 330, 10)
    y = 0.375 + 1.94 * np.exp(-0.0129 * t) - 1.46 * np.exp(-0.0221 * t)
    given = sum_of_squares(lambda b: b[0] + b[1] * np.exp(-b[3] * t) + b[2] * np.exp(-b[4] * t) - y)
    # The second start can lead to a valley where the two rates merge, and the amplitudes cancel.
    with np.errstate(all="ignore"):
        starts = [0.5, 1.5, -1, 0.01, 0.02], [50, 150, -100, 1, 2]
        results = [tnc(x0=x0, maxiter=300, **given) for x0 in starts]
    assert all(result.fun < 1e-12 for result in results if result.success)
    assert results[0].success


@every
def test_a_narrow_valley_without_a_gradient(method):
    matrix = rotated(np.geomspace(1, 1e4, 5), 1)
    result = method(lambda x: np.sum((matrix @ (x - 1)) ** 2), np.zeros(5), maxfev=2000)
    assert result.success, result.message
    assert_allclose(result.x, 1, atol=1e-3)


@with_bounds
def test_second_differences_keep_to_the_bounds(method, backend):
    def fun(x):
        assert ((lower <= host(x)) & (host(x) <= upper)).all()
        return namespace(x).sum(namespace(x).cosh(x - 1)) + x[0] * x[2] / 4

    lower, upper = np.array([0.1, 0.3, 0.0]), np.array([0.7, 0.3, 2.0])
    x0, bounds = backend.array([0.1, 0.3, 2 - 1e-7]), Bounds(lower, upper)
    result = method(fun, x0, jac="2-point", bounds=bounds)
    assert result.success, result.message
    assert_allclose(host(result.x), [0.7, 0.3, 1 - np.arcsinh(0.7 / 4)], atol=1e-4)


@every
@pytest.mark.parametrize("off", [0.68, 0.7])
def test_a_first_step_from_beside_an_inflection_stays_in_the_well(method, off):
    date = 1.7e9

    def well(x):
        return np.exp(-((x[0] - date) ** 2))

    result = method(
        lambda x: (x[1] - 2) ** 2 - well(x),
        [date + off, 1],
        jac=lambda x: 2 * np.array([(x[0] - date) * well(x), x[1] - 2]),
        hess=lambda x: np.diag([(2 - 4 * (x[0] - date) ** 2) * well(x), 2]),
    )
    assert result.success, result.message
    assert result.fun == pytest.approx(-1)


@with_bounds
def test_steps_that_the_bounds_turn_uphill(method):
    rng, n = np.random.default_rng(8), 25
    blur = np.exp(-(np.subtract.outer(np.linspace(0, n, 60), np.arange(n)) ** 2) / 10)
    seen = blur @ (rng.random(n) < 0.3) + 0.02 * rng.normal(size=60)
    result = method(
        lambda x: np.sum((blur @ x - seen) ** 2) / 2,
        np.ones(n),
        jac=lambda x: (blur @ x - seen) @ blur,
        hess=lambda x: blur.T @ blur,
        bounds=Bounds(0, np.inf),
    )
    assert result.success, result.message
    assert result.fun == pytest.approx(lsq_linear(blur, seen, (0, np.inf), "bvls").cost)


@with_bounds
def test_bounds_on_a_large_sparse_hessian(method):
    n = 150
    root = scipy.sparse.diags_array([-1.0, 2.5], offsets=[-1, 0], shape=(n, n), format="csr")
    solution = 2 * np.cos(np.arange(n) / 5)
    result = method(x0=np.zeros(n), bounds=Bounds(-1, 1), **quadratic(root.T @ root, solution))
    assert result.success, result.message
    best = lsq_linear(root.toarray(), root @ solution, (-1, 1), "bvls")
    assert_allclose(result.x, best.x, atol=1e-5)


@trust
def test_newton_steps_are_doubled_where_f_flattens(method):
    given = {"fun": lambda x: x[0] ** 4, "jac": lambda x: 4 * x**3, "hess": lambda x: 12 * x**2}
    assert method(x0=[1.0], maxiter=5, **given).x == pytest.approx(3.0**-5)
    assert method(x0=[1.0], maxiter=1, max_trust_radius=0.5, **given).x == pytest.approx(2 / 3)


@matrix_free
@pytest.mark.parametrize("form", ["hessp", "none"])
def test_many_variables(method, form):
    centre = np.cos(np.arange(60_000))
    hessp = {"hessp": lambda x, p: np.cosh(x - centre) * p} if form == "hessp" else {}
    result = method(
        lambda x: np.cosh(x - centre).sum(), 0 * centre, jac=lambda x: np.sinh(x - centre), **hessp
    )
    assert result.success, result.message
    assert_allclose(result.x, centre, atol=1e-6)


@every
def test_hessp_cannot_corrupt_a_run_and_is_counted(method):
    buffer, calls = np.empty(3), []

    def hostile(x, p):
        buffer[:] = BOWL.hess(x) @ p
        x[:] = p[:] = np.nan
        calls.append(p)
        return buffer

    result = method(BOWL.fun, BOWL.x0, jac=BOWL.jac, hessp=hostile)
    clean = method(BOWL.fun, BOWL.x0, jac=BOWL.jac, hessp=lambda x, p: BOWL.hess(x) @ p)
    assert_array_equal(result.x, clean.x)
    assert result.nhev == len(calls)
    assert np.isnan(calls).all()


def test_a_strategy_can_be_reused_and_its_run_resumed():
    given = {"fun": rosen, "x0": [-1.2, 1], "jac": rosen_der, "hess": SR1()}
    whole = trust_ncg(**given)
    assert_array_equal(trust_ncg(**given, resume=trust_ncg(**given, maxiter=7)).x, whole.x)


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"hess": lambda x: np.eye(3)}, ValueError, r"\(3, 3\).*\(2, 2\)"),
        ({"hess": lambda x: scipy.sparse.eye_array(3)}, ValueError, r"\(3, 3\).*\(2, 2\)"),
        ({"hess": lambda x: None}, TypeError, "return"),
        ({"hess": np.eye(2)}, ValueError, "lambda x: H"),
        ({"hess": BFGS}, ValueError, "instance"),
        ({"hess": "4-point"}, ValueError, "3-point"),
        ({"hess": "cs", "jac": None}, ValueError, "complex"),
        ({"hess": "cs", "jac": lambda x: x.real}, TypeError, "imaginary"),
        ({"hess": lambda x: 1j * scipy.sparse.eye_array(2)}, TypeError, "real"),
        ({"hessp": np.eye(2)}, TypeError, "`hessp` must be a function"),
        ({"hessp": lambda x, p: p[:1]}, ValueError, "hessp.*shape"),
        ({"preconditioner": np.eye(3)}, ValueError, r"\(2, 2\)"),
        ({"preconditioner": -np.eye(2)}, ValueError, "positive definite"),
    ],
)
def test_bad_second_derivatives_are_named(given, error, words):
    with pytest.raises(error, match=words):
        newton_cg(QUADRATIC.fun, QUADRATIC.x0, **{"jac": QUADRATIC.jac} | given)


def test_host_hessians_are_refused_on_a_device(device):
    for hess in (BFGS(), lambda x: np.eye(2), lambda x: scipy.sparse.eye_array(2)):
        with pytest.raises(TypeError, match="NumPy"):
            newton_cg(QUADRATIC.fun, device.array(QUADRATIC.x0), jac=QUADRATIC.jac, hess=hess)


@every
def test_a_hessian_that_is_not_finite_is_survived_and_named(method):
    given = QUADRATIC.inputs(method) | {"hess": lambda x: np.full((2, 2), np.nan)}
    assert "check `hess`" in method(x0=QUADRATIC.x0, maxiter=3, **given).message
    result = method(x0=QUADRATIC.x0, **given)
    assert result.success, result.message
    assert_allclose(result.x, QUADRATIC.solution, atol=1e-4)


@every
@pytest.mark.filterwarnings("ignore:(overflow|invalid value) encountered")  # in the objective
@pytest.mark.parametrize("factor", [1e-6, 1e6, 0.0, -1.0])
def test_a_wrong_hessian_gives_no_false_success(method, factor):
    given = BOWL.inputs(method) | {"hess": lambda x: factor * BOWL.hess(x)}
    result = method(x0=BOWL.x0, maxiter=100, **given)
    if result.success:
        assert_allclose(result.x, BOWL.solution, atol=1e-4)
    else:  # steps that trust a huge or negated Hessian may be too short to arrive in time
        assert factor in (1e6, -1.0), result.message
        assert method.spec.name not in ("newton_cg", "tnc"), result.message


@pytest.mark.parametrize("form", ["function", "matrix", "operator"])
def test_a_preconditioner_saves_products(form):
    weights = np.geomspace(1, 1e4, 50)
    given = quadratic(np.diag(weights), np.ones(50)) | {
        "hess": None,
        "hessp": lambda x, p: weights * p,
    }
    inverse = {
        "function": lambda x, v: v / weights,
        "matrix": np.diag(1 / weights),
        "operator": aslinearoperator(np.diag(1 / weights)),
    }
    result = newton_cg(x0=np.zeros(50), preconditioner=inverse[form], **given)
    assert_allclose(result.x, 1)
    assert result.nhev < newton_cg(x0=np.zeros(50), **given).nhev / 5


@trust
def test_radii_that_the_user_gives_are_kept(method):
    options = {"initial_trust_radius": 0.01, "max_trust_radius": 0.2, "return_all": True}
    result = ROSENBROCK.solve(method, options=options)
    lengths = np.linalg.norm(np.diff(result.allvecs, axis=0), axis=1)
    assert result.success
    assert lengths[0] == pytest.approx(0.01, rel=0.11)
    assert lengths.max() == pytest.approx(0.2)
    for bad in ({"initial_trust_radius": 1}, {"max_trust_radius": -1}, {"eta": 0.3}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            ROSENBROCK.solve(method, options=options | bad)


@trust
@pytest.mark.parametrize("options", [{"gtol": 1e-2}, {"maxiter": 3}, {"maxfev": 7}], ids=str)
def test_the_result_holds_the_hessian_at_its_point(method, options):
    result = ROSENBROCK.solve(method, options=options)
    assert_array_equal(result.hess, ROSENBROCK.hess(result.x))
    assert result.success == (np.linalg.norm(result.jac) <= options.get("gtol", 0))


def test_exact_krylov_steps_find_curvature_that_the_gradient_hides():
    hessp = {"hessp": lambda x, p: np.array([2, 12 * x[1] ** 2 - 4]) * p}
    result = trust_krylov(
        lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2,
        [1.0, 0.0],
        jac=lambda x: [2 * x[0], 4 * x[1] * (x[1] ** 2 - 1)],
        **hessp | {"inexact": False, "maxiter": 1, "initial_trust_radius": 0.8},
    )
    assert abs(result.x[1]) > 0.5


@pytest.mark.parametrize(
    ("options", "status"),
    [({"gtol": 1e-2}, 0), ({"ftol": 1e-2}, 1), ({"xtol": 0.3}, 2), ({"maxfun": 3}, 3)],
    ids=str,
)
def test_the_status_codes_of_tnc(options, status):
    automatic = {"gtol": -1, "ftol": -1, "xtol": -1, "eta": -1, "maxCGit": -1, "stepmx": 0}
    result = tnc(BOWL.fun, BOWL.x0, jac=BOWL.jac, **automatic | options)
    assert (result.status, result.success) == (status, status < 3)
    assert result.nit < tnc(BOWL.fun, BOWL.x0, jac=BOWL.jac).nit


def test_the_options_of_tnc_shape_its_steps():
    def first_step(**options):
        result = tnc(QUADRATIC.fun, [3, 3], jac=QUADRATIC.jac, maxiter=1, **options)
        return result.x - 3

    assert np.linalg.norm(first_step(stepmx=0.01)) == pytest.approx(0.01)
    along = first_step(maxCGit=0) / QUADRATIC.jac(np.full(2, 3.0))
    assert along[0] == pytest.approx(along[1])
    assert_allclose(first_step(maxCGit=1, scale=[1, 3**-0.5]), [-2, -5], rtol=1e-6)


def test_a_loose_xtol_stops_newton_cg_sooner():
    loose = BOWL.solve(newton_cg, tol=0.1)
    assert "xtol" in loose.message
    assert loose.nit < BOWL.solve(newton_cg).nit


@matrix_free
def test_a_dense_hessian_too_large_to_factorise_on_a_device(method, device):
    weights = device.array(np.geomspace(1, 1e3, 110))
    result = method(
        lambda x: weights @ namespace(x).cosh(x - 1),
        device.array(np.zeros(110)),
        jac=lambda x: weights * namespace(x).sinh(x - 1),
        hess=lambda x: like(x, np.eye(110)) * (weights * namespace(x).cosh(x - 1)),
        tol=1e-5,
    )
    assert_allclose(host(result.x), 1, atol=1e-4)


@every
@pytest.mark.parametrize("form", ["dense", "hessp"])
def test_variables_of_very_different_sizes(method, form):
    units = np.array([1e4, 1e-4])
    result = method(
        lambda x: rosen(x / units),
        [-1.2, 1] * units,
        jac=lambda x: rosen_der(x / units) / units,
        maxiter=200,
        **FORMS[form](lambda x: rosen_hess(x / units) / units / units[:, None]),
    )
    assert result.success, result.message
    assert_allclose(result.x, units, rtol=1e-5)


def test_a_short_run_without_a_gradient_builds_no_matrix():
    result = newton_cg(lambda x: np.sum(np.cosh(x - 1)), np.linspace(0, 2, 20))
    assert result.success and result.nfev < 600
