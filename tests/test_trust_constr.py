"""`trust_constr` on large problems, and its own options and fields.

`test_constrained.py` covers small problems, and the contract tests those without constraints.
"""

import tracemalloc
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.optimize
from backends import host, like, namespace
from cases import QUADRATIC
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array, diags_array, eye_array, issparse, vstack
from scipy.sparse.linalg import aslinearoperator

import minimize_ext
from minimize_ext import replace_scipy, slsqp, trust_constr
from minimize_ext._parts.interior.factorisations import SparseFactors
from minimize_ext._parts.interior.newton_system import Frame, NewtonSystem
from minimize_ext._parts.matrices import Jacobian


@dataclass
class Links:
    """The point nearest to a target with x[i]² + x[i + 1]² <= 2, a total, and 0 <= x <= 1.3.

    The target is made from a chosen solution and its multipliers, so both are known.
    """

    n: int

    def __post_init__(self):
        self.solution = np.resize([1.0, 1.0, 0.5, 0.0, 1.3, 0.2], self.n)
        self.y = np.resize([0.7, 0, 0, 0, 0, 0], self.n - 1)
        self.z = np.resize([0, 0, 0, -0.4, 0.6, 0], self.n)
        self.target = self.solution + self.y @ self.jac(self.solution) + 0.3 + self.z
        self.total = LinearConstraint(np.ones(self.n), *[self.solution.sum()] * 2)

    def fun(self, x):
        return ((x - self.target) ** 2).sum() / 2

    def values(self, x):
        return x[:-1] ** 2 + x[1:] ** 2

    def jac(self, x):
        return diags_array([2 * x[:-1], 2 * x[1:]], offsets=[0, 1], shape=(self.n - 1, self.n))

    def hess(self, x, v):
        return diags_array(2 * (np.append(v, 0) + np.append(0, v)))

    def inputs(self, form="sparse", **changes):
        identity, pattern = eye_array(self.n), self.jac(np.ones(self.n))
        own = {"jac": self.jac, "hess": self.hess}
        given = {"jac": lambda x: x - self.target, "hess": lambda x: identity}
        if form == "dense":
            own = {
                "jac": lambda x: self.jac(x).toarray(),
                "hess": lambda *a: self.hess(*a).toarray(),
            }
            given["hess"] = lambda x: identity.toarray()
        elif form == "operators":
            own["hess"] = lambda *a: aslinearoperator(self.hess(*a))
            given |= {"hess": None, "hessp": lambda x, p: p}
        elif form != "sparse":
            given["hess"], own["hess"] = None, None
            own = own if form == "gradients" else {"finite_diff_jac_sparsity": pattern}
        constraints = [NonlinearConstraint(self.values, -np.inf, 2, **own), self.total]
        given |= {"fun": self.fun, "x0": np.full(self.n, 2.0), "bounds": Bounds(0, 1.3)}
        return given | {"constraints": constraints} | changes

    def solve(self, form="sparse", **changes):
        return trust_constr(**self.inputs(form, **changes))


def assert_solved(result, solution, atol=1e-5):
    assert result.success, result.message
    assert_allclose(host(result.x), solution, atol=atol)


@pytest.mark.parametrize("form", ["sparse", "dense", "operators", "gradients", "pattern"])
def test_each_form_of_the_derivatives_gives_the_solution_and_its_multipliers(form):
    links = Links(240)
    result = links.solve(form)
    assert_solved(result, links.solution)
    assert result.nit < 25
    for found, expected in zip(result.v, (links.y, [0.3], links.z), strict=True):
        assert_allclose(found, expected, atol=1e-4)
    assert issparse(result.jac[0]) == (form != "dense")
    assert_allclose(result.constr[0], links.values(result.x))
    residual = result.grad + sum(v @ jac for v, jac in zip(result.v, result.jac, strict=True))
    assert_allclose(result.lagrangian_grad, residual, atol=1e-12)
    assert result.optimality == abs(result.lagrangian_grad).max() < 1e-5


@pytest.mark.parametrize("form", ["sparse", "gradients", "pattern"])
def test_memory_and_calls_do_not_grow_with_a_dense_row(form):
    links = Links(3000)
    Links(3000).solve(form, maxiter=1)  # for the imports
    tracemalloc.start()
    result = links.solve(form)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_solved(result, links.solution)
    assert peak < 400 * 8 * links.n
    assert result.njev < 15 * result.nit and result.constr_nfev[0] < 60 * result.nit


def test_a_hessian_that_proves_dense_is_never_formed():
    n = 2000
    target = np.cos(np.arange(n))
    ball = NonlinearConstraint(np.linalg.norm, 0, 3, lambda x: x / np.linalg.norm(x))
    given = {"jac": lambda x: -target, "bounds": (0, np.inf), "constraints": ball}
    trust_constr(lambda x: -target @ x, np.ones(n), maxiter=1, **given)  # for the imports
    tracemalloc.start()
    result = trust_constr(lambda x: -target @ x, np.ones(n), **given)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.success, result.message
    assert result.fun == pytest.approx(-3 * np.linalg.norm(np.maximum(target, 0)), rel=1e-7)
    assert peak < 8 * n * n / 2


@pytest.mark.parametrize("given", [True, False])
def test_a_portfolio(given):
    n, rng = 220, np.random.default_rng(0)
    loadings = rng.normal(size=(n, 5))
    risk = loadings @ loadings.T + np.eye(n)
    best = np.resize([2 / n, 0], n)
    returns = risk @ best - 0.1 * (best == 0)
    result = trust_constr(
        lambda w: (w @ risk @ w / 2 - returns @ w, risk @ w - returns),
        np.zeros(n),
        jac=True,
        hess=(lambda w: risk) if given else None,
        bounds=(0, 1),
        constraints=LinearConstraint(csr_array(np.ones((1, n))), 1, 1),
    )
    assert_solved(result, best, 1e-6)


def test_a_dense_hessian_that_defeats_conjugate_gradients_is_formed():
    t, labels = np.linspace(0, 1, 120), np.sign(np.sin(np.arange(120.0) ** 2) + 0.1)
    kernel = np.exp(-50 * np.subtract.outer(t, t) ** 2) * np.outer(labels, labels)
    given = {"fun": lambda a: a @ kernel @ a / 2 - a.sum(), "jac": lambda a: kernel @ a - 1}
    given |= {"x0": 0 * t, "bounds": (0, 10), "constraints": LinearConstraint(labels, 0, 0)}
    result, exact = trust_constr(**given), trust_constr(**given, hess=lambda a: kernel)
    assert result.success and result.nit < 2 * exact.nit
    assert result.fun == pytest.approx(exact.fun, rel=1e-7)


@pytest.mark.parametrize("second", [True, False])
def test_many_more_rows_than_variables(second):
    t = np.cos(np.linspace(0, np.pi, 301))
    powers, ones = np.vander(t, 5), np.ones((301, 1))
    within = LinearConstraint(np.block([[powers, ones], [-powers, ones]]), np.r_[t**5, -(t**5)])
    hess = (lambda x: np.zeros((6, 6))) if second else None
    result = trust_constr(lambda x: x[5], np.zeros(6), hess=hess, constraints=within)
    assert_solved(result, np.array([0, 20, 0, -5, 0, 1]) / 16)  # Chebyshev's polynomial


def test_a_noisy_gradient_is_differenced_over_longer_steps():
    links = Links(240)
    result = links.solve(
        "gradients", jac=lambda x: x - links.target + 1e-7 * np.sin(1e12 * x), maxiter=40
    )
    assert_solved(result, links.solution)


def test_redundant_equalities_and_fixed_variables():
    links = Links(240)
    rows = vstack([eye_array(240, format="csr")[2::6]] * 2)
    lower, upper = np.zeros(240), np.full(240, 1.3)
    lower[::6] = upper[::6] = 1.0
    given = links.inputs("gradients", bounds=Bounds(lower, upper))
    given["constraints"] += [links.total, LinearConstraint(rows, 0.5, 0.5)]
    assert_solved(trust_constr(**given), links.solution)


@pytest.mark.parametrize("n", [3, 240])
@pytest.mark.parametrize("second", [True, False])
def test_a_start_on_a_saddle_is_left(n, second):
    weights, x0 = np.append(np.linspace(2, 3, n - 1), 1), np.eye(n)[0]
    hess = (lambda x, v: 2 * v[0] * eye_array(n)) if second else None
    result = trust_constr(
        lambda x: weights @ x**2,
        x0,
        jac=lambda x: 2 * weights * x,
        hess=(lambda x: diags_array(2 * weights)) if second else None,
        constraints=NonlinearConstraint(lambda x: x @ x, 1, 1, lambda x: 2 * x, hess),
    )
    assert result.success and result.fun == pytest.approx(1)


def test_an_infeasible_problem_names_its_worst_row():
    given = Links(240).inputs()
    floor = np.where(np.arange(239) == 17, 3.0, 0.0)
    given["constraints"].append(LinearConstraint(Links(240).jac(np.full(240, 0.5)), floor))
    result = trust_constr(**given)
    assert (result.success, result.status) == (False, 4)
    assert "row 17" in result.message
    assert result.constr_violation > 0.1
    assert_allclose(result.constr[0], Links(240).values(result.x))


def test_wrong_derivatives_of_a_large_problem_are_named():
    links = Links(240)
    result = links.solve(jac=lambda x: 3 * x - links.target)
    assert not result.success and "gradient disagrees" in result.message
    given = links.inputs()
    given["constraints"][0].jac = lambda x: 2 * links.jac(x)
    result = trust_constr(**given)
    assert not result.success and "Constraint 0's `jac`" in result.message


def test_a_large_unbounded_problem_is_named():
    rising = LinearConstraint(eye_array(239, 240, k=1) - eye_array(239, 240), 0)
    result = trust_constr(
        lambda x: -x.sum(), np.zeros(240), jac=lambda x: -np.ones(240), constraints=rising
    )
    assert not result.success and "unbounded" in result.message


@pytest.mark.parametrize(("f", "x"), [(1e-10, 1.0), (1e10, 1.0), (1.0, 1e-6), (1.0, 1e6)])
def test_units_do_not_matter_to_a_large_problem(f, x):
    links = Links(240)
    rows = NonlinearConstraint(links.values, -np.inf, 2 * x * x, links.jac)
    result = trust_constr(
        lambda z: f * links.fun(z / x),
        np.full(240, x),
        jac=lambda z: f * (z / x - links.target) / x,
        bounds=(0, 1.3 * x),
        constraints=[rows, LinearConstraint(links.total.A, x * links.total.lb, x * links.total.ub)],
    )
    assert_solved(result, links.solution * x, 1e-5 * x)


@pytest.mark.parametrize("form", ["sparse", "gradients", "pattern"])
def test_a_large_run_resumes_as_if_it_had_never_stopped(form, tmp_path):
    links, path = Links(204), tmp_path / "run.npz"
    whole = links.solve(form)
    for limit in ({"maxiter": 3}, {"maxfev": whole.nfev - 2}):
        path.unlink(missing_ok=True)
        assert not links.solve(form, checkpoint=path, **limit).success
        rest = links.solve(form, resume=path, maxiter=999, maxfev=999)
        assert_array_equal(rest.x, whole.x)
        assert rest.nit == whole.nit


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_large_problem_stays_on_its_device(backend, dtype):
    links = Links(204)
    x0 = backend.array(np.ones(204), dtype)

    def fun(x):
        assert (type(x), x.dtype, x.device) == (type(x0), x0.dtype, x0.device)
        error = x - like(x, links.target)
        return namespace(x).sum(error * error) / 2, error

    pattern = links.jac(np.ones(204))
    rows = NonlinearConstraint(links.values, -np.inf, 2, finite_diff_jac_sparsity=pattern)
    result = trust_constr(fun, x0, jac=True, bounds=(0, 1.3), constraints=[rows, links.total])
    assert_solved(result, links.solution, 1e-5 if dtype == "float64" else 2e-2)
    assert {type(a) for a in (result.x, result.grad, *result.v, *result.constr)} == {type(x0)}


@pytest.mark.parametrize("second", [True, False])
def test_sparse_tensors_are_taken(second):
    torch = pytest.importorskip("torch")
    links = Links(204)

    def as_tensor(function):
        return lambda *a: torch.tensor(function(*map(host, a)).toarray()).to_sparse()

    rows = NonlinearConstraint(
        links.values, -np.inf, 2, as_tensor(links.jac), as_tensor(links.hess)
    )
    result = trust_constr(
        lambda x: ((x - torch.tensor(links.target)) ** 2).sum() / 2,
        torch.ones(204, dtype=torch.float64),
        hess=as_tensor(lambda x: eye_array(204)) if second else None,
        bounds=(0, 1.3),
        constraints=[rows, links.total],
    )
    assert_solved(result, links.solution)


def test_sparse_matrices_may_be_unsorted_or_like_cupys():
    links = Links(204)

    def backwards(x):
        matrix = links.jac(x).tocsr()
        flipped = (part.reshape(-1, 2)[:, ::-1].ravel() for part in (matrix.data, matrix.indices))
        return csr_array((*flipped, matrix.indptr))

    for jac in (backwards, lambda x: SimpleNamespace(tocsr=None, get=lambda: links.jac(x))):
        rows = NonlinearConstraint(links.values, -np.inf, 2, jac)
        result = links.solve("gradients", jac=None, constraints=[rows, links.total])
        assert_solved(result, links.solution)


def test_slsqp_takes_a_pattern_too():
    links, calls = Links(30), []
    given = links.inputs("pattern")
    given["constraints"][0].fun = lambda x: (calls.append(x), links.values(x))[1]
    result = slsqp(**given)
    assert_solved(result, links.solution)
    assert len(calls) < links.n * result.njev


def test_a_pattern_of_the_wrong_shape_is_refused():
    for shape in ((2, 3), (3, 2)):
        rows = NonlinearConstraint(np.square, 0, 1, finite_diff_jac_sparsity=np.ones(shape))
        with pytest.raises(ValueError, match="Constraint 0's `finite_diff_jac_sparsity` has shape"):
            QUADRATIC.solve(trust_constr, constraints=rows)


def test_keep_feasible_holds_wherever_fun_is_called():
    def fun(x):
        assert x @ x <= 1
        return QUADRATIC.fun(x)

    disc = NonlinearConstraint(lambda x: x @ x, -np.inf, 1, lambda x: 2 * x, keep_feasible=True)
    given = {"jac": QUADRATIC.jac, "hess": QUADRATIC.hess, "constraints": disc}
    assert_solved(trust_constr(fun, [-0.5, 0.5], **given), slsqp_on_the_disc())
    with pytest.raises(ValueError, match="`x0` is infeasible"):
        trust_constr(QUADRATIC.fun, [3, 3], **given)


def slsqp_on_the_disc():
    return QUADRATIC.solve(slsqp, constraints={"type": "ineq", "fun": lambda x: 1 - x @ x}).x


def test_the_fields_are_scipys():
    given = Links(6).inputs("dense", x0=np.full(6, 0.5))
    ours, theirs = (
        scipy.optimize.minimize(**given, method=m) for m in (trust_constr, "trust-constr")
    )
    assert theirs.keys() <= ours.keys() and ours.method == theirs.method
    for name in ("v", "constr", "jac"):
        for found, expected in zip(ours[name], theirs[name], strict=True):
            assert_allclose(found, expected, atol=1e-2)


@pytest.mark.parametrize("gtol", [1e-3, 1e-10])
def test_gtol_limits_the_residuals(gtol):
    result = Links(240).solve(gtol=gtol)
    assert result.status == 1 and result.message.startswith("`gtol`")
    assert gtol * 1e-7 < result.barrier_parameter < gtol
    assert max(result.optimality, result.constr_violation) <= gtol


def test_a_callback_gets_the_state_and_may_return_true():
    states = []
    result = Links(6).solve(callback=lambda x, state: (states.append(state), state.nit == 2)[1])
    assert (result.status, result.nit, result.success) == (3, 2, False)
    assert_array_equal(states[-1].x, result.x)
    assert states[-1].optimality == result.optimality


def test_verbose_prints_a_row_for_each_iteration(capsys):
    result = Links(6).solve(verbose=2)
    assert capsys.readouterr().out.splitlines()[result.nit].split()[0] == str(result.nit)


def test_it_is_the_default_for_large_problems_only_where_slsqp_is_not_expected():
    def method_of(solve, n, **options):
        result = solve(**Links(n).inputs("gradients"), options={"maxiter": 0, **options})
        return "trust_constr" if "lagrangian_grad" in result else "slsqp"

    assert method_of(minimize_ext.minimize, 306) == "trust_constr"
    assert method_of(minimize_ext.minimize, 12) == "slsqp"
    assert method_of(minimize_ext.minimize, 306, ftol=1e-8) == "slsqp"
    given = Links(6).inputs()
    with replace_scipy():
        assert method_of(scipy.optimize.minimize, 306) == "slsqp"
        named = scipy.optimize.minimize(**given, method="trust-constr")
    assert_array_equal(named.x, trust_constr(**given).x)


def nearest(target, **given):
    """The arguments for the squared distance to `target`."""
    fun, jac = lambda x: ((x - target) ** 2).sum(), lambda x: 2 * (x - target)
    return {"fun": fun, "jac": jac, **given}


@pytest.mark.parametrize(
    ("method", "n", "options"),
    [
        (trust_constr, 6, {}),
        (trust_constr, 200, {}),
        (trust_constr, 200, {"gtol": 1e-6}),
        (slsqp, 6, {}),
    ],
)
def test_an_incomplete_pattern_is_named(method, n, options):
    def solve(pattern):
        rows = NonlinearConstraint(
            lambda x: x[1:] + 0.1 * x[:-1] ** 2, 1, 1, finite_diff_jac_sparsity=pattern
        )
        given = nearest(2 + np.sin(np.arange(n)), x0=np.zeros(n), constraints=rows)
        return method(**given, **options)

    result = solve(upper := eye_array(n - 1, n, k=1))
    assert not result.success and "`finite_diff_jac_sparsity` misses an entry" in result.message
    assert solve(upper + eye_array(n - 1, n)).success


@pytest.mark.parametrize("coupled", [False, True])
def test_a_hessian_that_is_far_too_large_hides_no_gain(coupled):
    target, row = np.linspace(0, 1, 150), np.append(float(coupled), np.ones(149))
    result = trust_constr(
        **nearest(target, x0=np.ones(150)),
        hess=lambda x: diags_array(np.append(1e14, np.full(149, 2.0))),
        constraints=LinearConstraint(row, row @ target, row @ target),
        maxiter=100,
    )
    assert_solved(result, target)


@pytest.mark.parametrize("method", [trust_constr, slsqp])
@pytest.mark.parametrize("n", [2, 8])
def test_a_start_on_a_constrained_maximum_is_left(method, n):
    result = method(
        lambda x: -x @ x,
        np.full(n, 1 / n),
        jac=lambda x: -2 * x,
        hess=(lambda x: -2 * np.eye(n)) if method is trust_constr else None,
        bounds=(0, np.inf),
        constraints=LinearConstraint(np.ones(n), 1, 1),
    )
    assert result.success and result.fun == pytest.approx(-1)


@pytest.mark.parametrize("first", [0.0, 1.0])
@pytest.mark.parametrize("side", [1, -1])
def test_keep_feasible_takes_a_start_on_the_bounds_and_holds_to_the_end(first, side):
    def fun(x):
        assert side * x.sum() <= 1
        return ((x - side) ** 2).sum(), 2 * (x - side)

    result = trust_constr(
        fun,
        side * first * np.eye(200)[0],
        jac=True,
        hess=lambda x: 2 * eye_array(200),
        bounds=(0, np.inf) if side > 0 else (-np.inf, 0),
        constraints=LinearConstraint(np.full(200, side), -np.inf, 1, keep_feasible=True),
    )
    assert_solved(result, np.full(200, side / 200))


def test_the_start_is_searched_from_before_a_problem_is_called_infeasible():
    """CUTEst's SNAKE. The first steps follow f far along the channel, past its closed end."""
    channel = NonlinearConstraint(
        lambda x: [np.sin(x[0]) - x[1], x[1] - np.sin(x[0]) - 1e-4 * x[0]],
        -np.inf,
        0,
        lambda x: [[np.cos(x[0]), -1], [-np.cos(x[0]) - 1e-4, 1]],
        lambda x, v: np.diag([(v[1] - v[0]) * np.sin(x[0]), 0]),
    )
    given = {"jac": lambda x: np.eye(2)[0], "hess": lambda x: np.zeros((2, 2))}
    for x0 in np.random.default_rng(0).normal([1, 5], 0.2, (3, 2)):
        result = trust_constr(lambda x: x[0], x0, constraints=channel, maxiter=100, **given)
        assert result.status != 4


def test_a_saddle_of_the_violation_is_not_infeasibility():
    weights = np.arange(1.0, 102)
    sphere = NonlinearConstraint(lambda x: x @ x, 1, 1, lambda x: 2 * x)
    result = trust_constr(
        lambda x: weights @ x**2, 0 * weights, jac=lambda x: 2 * weights * x, constraints=sphere
    )
    assert result.success and result.fun == pytest.approx(1)


def test_the_default_method_calls_back_as_slsqp_does():
    given, seen = Links(306).inputs(options={"maxiter": 2}), []

    def with_x(x, store=seen):
        store.append(x)
        return True

    def with_result(intermediate_result):
        return with_x(intermediate_result.x)

    for callback in (with_x, with_result):
        assert minimize_ext.minimize(**given, callback=callback).nit == 2
    assert len(seen) == 4
    assert "returned True" in Links(6).solve(callback=with_result).message


def test_a_callbacks_state_has_the_form_of_x0():
    states, disc = [], NonlinearConstraint(lambda p: p["a"] @ p["a"], 0, 1)
    result = trust_constr(
        lambda p: p["a"].sum(),
        {"a": np.zeros(2)},
        constraints=disc,
        callback=lambda x, state: states.append(state),
        maxiter=2,
    )
    for name in ("x", "grad", "lagrangian_grad"):
        assert states[-1][name].keys() == result[name].keys()


def test_a_dense_factorisation_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr("minimize_ext._parts.arrays.space._ALWAYS_FITS", 0)
    monkeypatch.setattr("minimize_ext._parts.arrays.machine.free_memory", lambda: 10**6)
    links = Links(240)
    assert links.solve().success
    with pytest.raises(MemoryError, match="as a sparse matrix"):
        links.solve(hess=lambda x: np.eye(240) + 1e-3)


def test_a_fixed_variables_multiplier_is_unknown_under_differences():
    given = {"bounds": [(0.5, 0.5), (0, 1)], "constraints": LinearConstraint([1, 1], 0, 0.6)}
    given |= {"fun": scipy.optimize.rosen, "x0": [0.5, 0]}
    assert_allclose(trust_constr(**given).v[1], [np.nan, 0], atol=1e-6)
    assert_allclose(trust_constr(**given, jac=scipy.optimize.rosen_der).v[1], [-59, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("method", "x0"),
    [(trust_constr, [2, 1]), (slsqp, [2, 1]), (trust_constr, np.random.default_rng(0).random(120))],
)
def test_the_minimum_need_not_be_isolated(method, x0):
    outside = NonlinearConstraint(lambda x: x @ x, 1, np.inf, lambda x: 2 * x)
    result = method(**nearest(0.0, x0=x0, constraints=outside))
    assert result.success and result.fun == pytest.approx(1, abs=1e-7)


@pytest.mark.parametrize(("n", "seed", "size"), [(120, 0, 2), (115, 2, 1)])
def test_differences_do_not_make_a_large_run_crawl_along_a_flat_set(n, seed, size):
    outside = NonlinearConstraint(lambda x: x @ x, 1, np.inf)
    x0 = size * np.random.default_rng(seed).random(n)
    result = trust_constr(**nearest(0.0, x0=x0, constraints=outside), maxiter=80)
    assert result.success and result.fun == pytest.approx(1, abs=1e-7)


def test_a_small_variable_is_pushed_from_its_bound_by_its_own_size():
    result = trust_constr(
        lambda x: (1e5 * x[0] - 2) ** 2 + x[1] ** 2 if x[0] < 1e-3 else np.nan,
        [1e-5, 1],
        bounds=(0, np.inf),
        constraints=LinearConstraint([0, 1], 0.5),
    )
    assert result.success and result.fun == pytest.approx(0.25)


def test_dense_factors_that_a_redundant_row_spoils_are_replaced():
    """Rounding decides whether Cholesky's method notices such a row, so many are drawn."""
    rng, ones, zeros = np.random.default_rng(0), np.ones(155), np.zeros(5)
    for _ in range(300):
        rows, b = rng.normal(size=(5, 150)), rng.normal(size=150)
        rows[-1] = rows[0] + rows[1]
        frame = Frame(Jacobian(rows), np.arange(155) < 150, ones, SparseFactors())
        system = NewtonSystem([np.ones((150, 150))], frame)
        assert system.correct_inertia(ones, 1e-18, 0.0)
        dw, dy = system.solve(np.append(b, zeros), zeros)
        assert_allclose((1 + system.shift) * dw[:150] + dw.sum() + dy @ rows, b, atol=1e-4)


def test_a_run_cut_short_is_no_worse_than_a_feasible_start():
    x0 = np.array([0, 0, 0, 0.5, 0.5])
    given = nearest(x0 - [1, 1, 0, 0, 0], x0=x0, constraints=LinearConstraint(np.ones(5), 1, 1))
    assert trust_constr(**given, bounds=(0, 1), maxiter=2).fun == 2


def test_a_problem_with_every_variable_fixed():
    def solve(total):
        rows = LinearConstraint([[1, -1], [1, 1]], [1, total], [1, total])
        return trust_constr(**nearest(0.0, x0=[1, 0], bounds=[(1, 1), (0, 0)], constraints=rows))

    result = solve(1)
    assert (result.status, result.optimality) == (1, 0)
    assert_array_equal(result.jac[0], [[1, -1], [1, 1]])
    assert "Constraint 0, row 1" in solve(2).message


def test_the_bounds_jacobian_is_dense_on_request():
    assert not any(map(issparse, Links(120).solve(sparse_jacobian=False, maxiter=1).jac))


def test_a_scheme_that_a_constraints_hessian_cannot_follow_is_mentioned():
    rows = NonlinearConstraint(lambda x: x @ x, 0, 1, lambda x: 2 * x, "3-point")
    with pytest.warns(scipy.optimize.OptimizeWarning, match="forward differences"):
        QUADRATIC.solve(trust_constr, constraints=rows)


@pytest.mark.parametrize(
    ("hess", "error", "words"),
    [(np.eye(2), TypeError, "must be a function"), (lambda x, v: np.eye(3), ValueError, "shape")],
)
def test_a_constraints_bad_hessian_is_refused(hess, error, words):
    rows = NonlinearConstraint(lambda x: x @ x, 0, 1, lambda x: 2 * x, hess)
    with pytest.raises(error, match=words):
        QUADRATIC.solve(trust_constr, constraints=rows)


def test_the_first_step_and_barrier_follow_their_options():
    def first(**options):
        states = []
        Links(6).solve(x0=np.full(6, 0.5), callback=lambda x, s: states.append(s), **options)
        return states[0]

    assert np.linalg.norm(first(initial_tr_radius=1e-3).x - 0.5) == pytest.approx(1e-3)
    state = first(initial_barrier_parameter=2.0, initial_barrier_tolerance=1e-6)
    assert state.barrier_tolerance == pytest.approx(state.barrier_parameter * 5e-7)


def test_a_sparse_jacobian_may_have_a_row_that_is_infinite():
    rows = NonlinearConstraint(lambda x: [np.inf, 1] - x, 0, np.inf, lambda x: -eye_array(2))
    assert_solved(trust_constr(**nearest(2.0, x0=[0, 0], constraints=rows)), [2, 1])
