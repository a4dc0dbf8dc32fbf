"""The methods for constraints, with some. The contract tests cover them without."""

from dataclasses import dataclass

import array_api_compat
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from backends import host, like, namespace
from cases import QUADRATIC
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import LinearConstraint, NonlinearConstraint, OptimizeWarning, rosen, rosen_der

import minimize_ext
from minimize_ext import cobyla, slsqp, trust_constr
from minimize_ext._parts.direct.simplex_model import SimplexModel
from minimize_ext._parts.secants.inverse_factor import update_factor
from minimize_ext._parts.subproblems.quadratic_program import Region, solve_qp

both = pytest.mark.parametrize("method", [slsqp, cobyla, trust_constr], ids=lambda m: m.__name__)
each_way = pytest.mark.parametrize(
    ("method", "derivatives"),
    [(slsqp, True), (slsqp, False), (cobyla, False), (trust_constr, True), (trust_constr, False)],
    ids=["slsqp", "slsqp-differences", "cobyla", "trust_constr", "trust_constr-differences"],
)
seeds = given(st.integers(0, 2**32 - 1))


def eq(fun, **more):
    return {"type": "eq", "fun": fun, **more}


def ineq(fun, **more):
    return {"type": "ineq", "fun": fun, **more}


def product(x):
    return x[0] * x[1] * x[2] * x[3]


@dataclass(frozen=True)
class HS71:
    """Problem 71 of Hock and Schittkowski, in any units of f, x and the constraints."""

    f: float = 1.0
    x: float = 1.0
    c: tuple = (1.0, 1.0)
    x0 = (1.0, 5.0, 5.0, 1.0)
    solution = (1.0, 4.7429996, 3.8211500, 1.3794083)

    @staticmethod
    def fun(x):
        return x[0] * x[3] * (x[0] + x[1] + x[2]) + x[2]

    @staticmethod
    def jac(x):
        total, corner = x[0] + x[1] + x[2], x[0] * x[3]
        return namespace(x).stack([x[3] * total + corner, corner, corner + 1, x[0] * total])

    def solve(self, method, derivatives, x0=None, wrap=lambda function: function, **arguments):
        def pair(unit, fun, jac):
            functions = {"fun": wrap(lambda z: unit * fun(z / self.x))}
            if derivatives:
                functions["jac"] = wrap(lambda z: unit / self.x * jac(z / self.x))
            return functions

        constraints = [
            ineq(**pair(self.c[0], lambda x: product(x) - 25, lambda x: product(x) / x)),
            eq(**pair(self.c[1], lambda x: x @ x - 40, lambda x: 2 * x)),
        ]
        return minimize_ext.minimize(
            x0=np.multiply(self.x0, self.x) if x0 is None else x0,
            method=method,
            bounds=[(self.x, 5 * self.x)],
            constraints=constraints,
            **pair(self.f, self.fun, self.jac),
            **arguments,
        )


def assert_solved(result, solution, atol=1e-5):
    assert result.success, result.message
    assert_allclose(host(result.x), solution, atol=atol)


def assert_same_run(a, b):
    assert_array_equal(host(a.x), host(b.x))
    assert (a.fun, a.nit, a.status) == (b.fun, b.nit, b.status)


# The promises, with constraints


@each_way
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_arrays_stay_where_they_are_and_inside_the_bounds(method, derivatives, backend, dtype):
    x0 = backend.array(HS71.x0, dtype)

    def check(x):
        assert (type(x), x.dtype) == (type(x0), x0.dtype)
        assert array_api_compat.device(x) == array_api_compat.device(x0)
        assert 1 <= host(x).min() <= host(x).max() <= 5

    def wrap(function):
        return lambda x: (check(x), function(x))[1]

    result = HS71().solve(method, derivatives, x0, wrap, callback=check)
    assert_solved(result, HS71.solution, 1e-5 if dtype == "float64" else 2e-2)
    check(result.x)
    assert isinstance(result.maxcv, float)
    if method is slsqp:
        assert type(result.multipliers) is type(result.jac) is type(x0)


@each_way
def test_vector_and_linear_constraints_on_any_backend(method, derivatives, backend):
    jac = (lambda x: [2 * x, like(x, [0, 1])]) if derivatives else "3-point"
    constraints = [
        NonlinearConstraint(lambda x: [x @ x, x[1]], [-np.inf, -9], [2, 9], jac),
        LinearConstraint([1, 1], 0),
    ]
    result = QUADRATIC.solve(method, backend.array([3, 3]), derivatives, constraints=constraints)
    assert_solved(result, [1, -1])


@each_way
@pytest.mark.parametrize(
    "case",
    [
        HS71(1e-12),
        HS71(1e12),
        HS71(x=1e-8),
        HS71(x=1e8),
        HS71(c=(1e-12, 1e12)),
        HS71(c=(1e9, 1e-9)),
    ],
    ids=str,
)
def test_units_do_not_matter(method, derivatives, case):
    result = case.solve(method, derivatives)
    assert result.success, result.message
    assert_allclose(result.x / case.x, HS71.solution, atol=1e-5)


@each_way
def test_variables_in_different_units(method, derivatives):
    units = np.array([1e-5, 1e4])
    jac = (lambda z: rosen_der(z / units) / units) if derivatives else None
    disc = ineq(lambda z: 1 - (z / units) @ (z / units))
    result = method(lambda z: rosen(z / units), units * [-1.2, 1], jac=jac, constraints=disc)
    assert result.success, result.message
    assert_allclose(result.x / units, [0.7864152, 0.6176983], atol=1e-5)


@each_way
def test_a_warm_start_succeeds(method, derivatives):
    first = HS71().solve(method, derivatives)
    assert_solved(HS71().solve(method, derivatives, first.x), HS71.solution)


@each_way
def test_user_code_cannot_corrupt_a_run(method, derivatives):
    def hostile(function):
        buffer = []

        def call(x):
            value = np.atleast_2d(function(x)) if function(x).ndim else np.atleast_1d(function(x))
            x[...] = np.nan
            buffer[:] = buffer or [value.copy()]
            buffer[0][...] = value
            return buffer[0]

        return call

    result = HS71().solve(method, derivatives, wrap=hostile)
    assert_same_run(result, HS71().solve(method, derivatives))


@each_way
def test_a_run_resumes_from_any_call(method, derivatives, backend):
    def solve(**options):
        options |= {"diff": "3-point"} if method is slsqp and not derivatives else {}
        return HS71().solve(method, derivatives, backend.array(HS71.x0), options=options)

    whole = solve()
    for limit in range(1, whole.nfev, 1 + whole.nfev // (12 if backend.name == "numpy" else 3)):
        part = solve(maxfev=limit)
        assert not part.success
        rest = solve(resume=part, maxfev=5000)
        assert_same_run(rest, whole)


@each_way
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_constraint_that_is_not_finite_shortens_the_step(method, derivatives, bad):
    root = ineq(lambda x: np.sqrt(x[1]) - 0.1 if x[1] > 0 else bad)
    assert_solved(QUADRATIC.solve(method, None, derivatives, constraints=root), [1, 0.01])
    result = QUADRATIC.solve(method, np.array([3.0, -1]), derivatives, constraints=root)
    if bad > 0:  # which meets the constraint, as in SciPy's COBYLA
        assert_solved(result, QUADRATIC.solution)
    else:
        assert not result.success
        assert "constraint is not finite" in result.message


@both
@pytest.mark.parametrize("limit", [1, 3, 7, 12, 20])
def test_a_failure_returns_the_lowest_feasible_point(method, limit):
    seen = []

    def fun(x):
        seen.append(x)
        return rosen(x)

    disc = ineq(lambda x: 0.5 - x @ x)
    jac = rosen_der if method.spec.gradient else None
    result = method(fun, [-0.6, 0.3], jac=jac, constraints=disc, maxfev=limit)
    assert not result.success
    assert result.nfev == len(seen) <= limit
    assert result.maxcv <= 1e-8
    assert result.fun == rosen(result.x) <= min(rosen(x) for x in seen if x @ x <= 0.5)


@each_way
@pytest.mark.parametrize("unit", [1, 1e-12])
@pytest.mark.parametrize(
    "functions",
    [
        (lambda x: x[0] - 2, lambda x: 1 - x[0]),
        (lambda x: 1 - x @ x, lambda x: 1 - (x - 3) @ (x - 3)),
        (lambda x: -1 - x @ x,),
        (lambda x: -1.0,),
    ],
    ids=["planes", "discs", "paraboloid", "constant"],
)
def test_contradictory_constraints_fail(method, derivatives, unit, functions):
    constraints = [ineq(lambda x, c=c: unit * c(x)) for c in functions]
    result = QUADRATIC.solve(method, None, derivatives, constraints=constraints)
    assert not result.success
    assert "satisfies the constraints" in result.message
    assert result.maxcv == max(-c["fun"](result.x) for c in constraints) > 0


@both
@pytest.mark.parametrize("constraint", [eq(lambda x: x[0] - x[1]), ineq(lambda x: x @ x - 1)])
def test_an_unbounded_problem_is_named(method, constraint):
    result = method(lambda x: -x[0] - x[1], [1.0, 2.0], constraints=constraint)
    assert not result.success
    assert "unbounded" in result.message


def test_wrong_derivatives_are_named():
    line = ineq(lambda x: x[0] + x[1] - 1, jac=lambda x: [1, 1])
    result = slsqp(QUADRATIC.fun, [3, 3], jac=lambda x: -QUADRATIC.jac(x), constraints=line)
    assert not result.success
    assert result.message.startswith(
        "Positive directional derivative for linesearch. The gradient disagrees"
    )
    assert result.fun <= QUADRATIC.fun(np.array([3.0, 3]))
    for wrong in ([-1, -1], [1, 3]):
        constraints = [ineq(lambda x: 9 - x[0]), line | {"jac": lambda x, wrong=wrong: wrong}]
        result = QUADRATIC.solve(slsqp, np.zeros(2), constraints=constraints)
        assert not result.success
        assert "Constraint 1's `jac`" in result.message


# Hard inputs


@each_way
@pytest.mark.parametrize(
    "constraints",
    [
        [eq(lambda x: x[0] + x[1] - 1), eq(lambda x: 2 * x[0] + 2 * x[1] - 2)],
        [ineq(lambda x: x[0] + x[1] - 1), ineq(lambda x: (1 - x[0] - x[1]) / 3)],
        [eq(lambda x: (x[0] + x[1] - 1) * np.array([1, 0, -7, 1e-5, 0.3]))],
        [eq(lambda x: x[0] + x[1] - 1), eq(lambda x: np.exp(x[0] + x[1] - 1) - 1)],
    ],
    ids=["twice", "two sides", "more than n", "nonlinear"],
)
def test_redundant_constraints(method, derivatives, constraints):
    result = QUADRATIC.solve(method, np.zeros(2), derivatives, constraints=constraints)
    assert_solved(result, [2.5, -1.5])


@both
def test_an_infeasible_linearisation(method):
    result = method(lambda x: x @ (x * [1, 4]), [0, 0], constraints=eq(lambda x: x @ x - 1))
    assert result.success, result.message
    assert_allclose(abs(result.x), [1, 0], atol=1e-5)
    constraints = [eq(lambda x: x[0] + x[1] - 2), ineq(lambda x: x[0] ** 2 - 2.25)]
    result = method(lambda x: x @ x, [0, 1], bounds=[(0, None)], constraints=constraints)
    assert_solved(result, [1.5, 0.5])


@each_way
@pytest.mark.parametrize("unit", [1e6, 1e8])
def test_large_units_with_bounds_and_an_idle_constraint(method, derivatives, unit):
    arguments = {"bounds": [(-5, 5)], "constraints": ineq(lambda x: 30 - x @ x)}
    assert_solved(QUADRATIC.rescaled(unit).solve(method, None, derivatives, **arguments), [1, -2])


@both
@pytest.mark.parametrize(
    ("fun", "x0", "solution", "atol"),
    [
        (lambda x: 1e9 + QUADRATIC.fun(x), [3, 3], [2.5, -1.5], 1e-2),
        (lambda x: QUADRATIC.fun(x.astype(np.float32)), [3, 3], [2.5, -1.5], 1e-2),
        (QUADRATIC.fun, [1e-9, 1e-9], [2.5, -1.5], 1e-5),
        (QUADRATIC.fun, [1e7, -3e7], [2.5, -1.5], 1e-3),
        (lambda x: (x[0] - 1e7) ** 2 + (x[1] + 1e7) ** 2, [0, 0], [1e7 + 0.5, 0.5 - 1e7], 1e-2),
        (lambda x: np.exp(x[0]) + 2 * x[1], [60, 0], [np.log(2), 1 - np.log(2)], 1e-5),
    ],
    ids=["constant", "float32", "tiny start", "far start", "far minimum", "steep start"],
)
def test_awkward_objectives_on_a_line(method, fun, x0, solution, atol):
    with np.errstate(over="ignore"):
        result = method(fun, x0, constraints=eq(lambda x: x[0] + x[1] - 1))
    assert_solved(result, solution, atol)


@both
def test_noise_gives_no_false_success(method):
    def fun(x):
        return QUADRATIC.fun(x) + 1e-6 * np.sin(1e9 * x[0] + 3e9 * x[1])

    result = method(fun, [3, 3], constraints=ineq(lambda x: x[0] + x[1] - 1))
    assert_solved(result, [2.5, -1.5], 1e-2)


@both
def test_a_constant_objective_finds_a_feasible_point(method):
    result = method(lambda x: 0.0, [3, 1], constraints=eq(lambda x: [x @ x - 2, x[0] - x[1]]))
    assert_solved(result, [1, 1], 1e-7)


@pytest.mark.parametrize("method", [slsqp, trust_constr])
@pytest.mark.parametrize("derivatives", [True, False])
@pytest.mark.parametrize("n", [2, 5])
def test_f_may_be_constant_along_the_constraints(method, derivatives, n):
    jac = (lambda x: 2 * x) if derivatives else None
    for x0 in 2 * np.random.default_rng(0).random((3, n)):
        result = method(lambda x: x @ x, x0, jac=jac, constraints=ineq(lambda x: x @ x - 1))
        assert result.success and result.fun == pytest.approx(1, abs=1e-8)


@each_way
@pytest.mark.parametrize("height", [0, 1])
def test_a_maximum_along_the_constraints_is_left(method, derivatives, height):
    """On the parabola's axis no slope leads aside, and its vertex is locally the furthest point."""
    jac = (lambda x: 2 * (x - [0, 2])) if derivatives else None
    parabola = eq(lambda x: x[1] - x[0] ** 2, jac=jac and (lambda x: [-2 * x[0], 1]))
    result = method(
        lambda x: x[0] ** 2 + (x[1] - 2) ** 2, [0, height], jac=jac, constraints=parabola
    )
    assert result.success and result.fun == pytest.approx(1.75)


@pytest.mark.parametrize("angle", [0.5, 1])
def test_the_constraints_curvature_does_not_hold_slsqp_back(angle):
    """Powell's example of the Maratos effect. Straight searches take over 110 calls."""
    result = slsqp(
        lambda x: 100 * (x @ x - 1) - x[0],
        [np.cos(angle), np.sin(angle)],
        jac=lambda x: 200 * x - [1, 0],
        constraints=eq(lambda x: x @ x - 1, jac=lambda x: 2 * x),
    )
    assert_solved(result, [1, 0])
    assert result.nfev < 70


def test_a_minimum_without_multipliers():
    cusp = ineq(lambda x: (1 - x[0]) ** 3 - x[1], jac=lambda x: [-3 * (1 - x[0]) ** 2, -1])
    result = slsqp(
        lambda x: (x[0] - 2) ** 2 + x[1] ** 2,
        [0, 0],
        jac=lambda x: 2 * (x - [2, 0]),
        bounds=[(0, None)],
        constraints=cusp,
    )
    assert_solved(result, [1, 0], 1e-3)


@both
def test_curvature_from_a_steep_start_gives_no_false_success(method):
    def fun(x):
        return np.exp(40 * (x[0] + x[1])) + (x[0] - x[1] - 1) ** 2

    with np.errstate(over="ignore"):
        result = method(fun, [3, 1], constraints=eq(lambda x: np.sinh(x[0] + x[1])))
    assert_solved(result, [0.5, -0.5])


def test_rows_in_different_units_share_a_function():
    def rows(x):
        return [1e12 * (9 - x.sum()), 1e-12 * (1 - np.exp(x).sum() / 3)]

    result = slsqp(lambda x: -x.sum(), [1, -1], constraints=ineq(rows))
    assert_solved(result, [np.log(1.5)] * 2, 1e-7)


@both
def test_fixed_variables(method):
    plane = eq(lambda x: x.sum() - 1)
    bounds = [(None, None), (2, 2), (None, None)]
    assert_solved(
        method(lambda x: x @ x, [1, 1, 3], bounds=bounds, constraints=plane), [-0.5, 2, -0.5]
    )
    for value, success in ((0.5, True), (0.6, False)):
        result = method(lambda x: x @ x, [1, 1], bounds=[(value, value)], constraints=plane)
        assert (result.success, result.nfev) == (success, 1)


def test_cobyla_finds_a_minimum_that_is_narrow_beside_x():
    assert_solved(cobyla(lambda x: rosen(x - 1e6), [1e6 - 1.2, 1e6 + 1]), [1e6 + 1] * 2, 1e-3)


def test_cobyla_bears_noise_in_a_constraint():
    ball = ineq(lambda x: 1 - x @ x + 1e-6 * np.sin(1e9 * x @ [1, 3, 7]))
    result = cobyla(lambda x: (x - 1) @ (x - 1), [3, 3, 3], constraints=ball)
    assert_solved(result, [3**-0.5] * 3, 1e-2)


@pytest.mark.parametrize("constraints", [(), eq(lambda x: x.sum() - 1)], ids=["alone", "sum"])
@pytest.mark.parametrize("costs", [[0, 1, 2], [0, 3, 9]])
def test_nan_on_a_bound_does_not_stop_cobyla(constraints, costs):
    with np.errstate(all="ignore"):
        result = cobyla(
            lambda x: x @ (np.log(x) + costs), [0.3] * 3, bounds=[(0, 1)], constraints=constraints
        )
    weights = np.exp(-1.0 - np.array(costs))
    assert_solved(result, weights / weights.sum() if constraints else weights)


@each_way
def test_a_valley_across_the_axes_within_a_constraint(method, derivatives):
    """A parabola through points against the year, whose residuals must sum to a given amount."""
    year = np.linspace(2000, 2020, 30)
    columns, y = np.c_[year**0, year, year**2], np.sin(year / 4)
    least = np.square(columns @ np.linalg.lstsq(columns, y)[0] - y).sum() + 30 * 0.1**2
    result = method(
        lambda b: np.square(columns @ b - y).sum(),
        np.zeros(3),
        jac=(lambda b: 2 * (columns @ b - y) @ columns) if derivatives else None,
        constraints=LinearConstraint(columns.mean(axis=0), y.mean() + 0.1),
    )
    assert result.success, result.message
    assert result.fun == pytest.approx(least, rel=1e-6)


@each_way
def test_more_limits_meet_than_there_are_variables(method, derivatives):
    fan = LinearConstraint([[1, 1], [1, 2], [2, 1], [-1, 1]], [0, 0, 0, -9])
    arguments = {"bounds": [(None, None), (0, None)], "constraints": fan}
    jac = (lambda x: 2 * (x - [-1, -3])) if derivatives else None
    result = method(lambda x: np.square(x - [-1, -3]).sum(), [3, 3], jac=jac, **arguments)
    assert_solved(result, [0, 0])


def test_cobyla_keeps_to_the_bounds():
    seen = []
    result = cobyla(
        lambda x: (seen.append(x), (x[0] + 1) ** 2 + (x[1] - 2) ** 2)[1],
        [0.5, 0.5],
        bounds=[(0, 1)],
    )
    assert_solved(result, [0, 1], 1e-12)
    assert 0 <= np.min(seen) <= np.max(seen) <= 1


# Forms and options


@both
def test_every_form_of_constraint(method):
    forms = [
        {"type": "INEQ", "fun": lambda x, a, b: a * x.sum() - b, "args": [2, 2]},
        (ineq(lambda x: [[x[0] + x[1] - 1]]), ineq(lambda x: np.empty(0))),
        ineq(lambda x: x.sum() - 1, jac=lambda x: scipy.sparse.csr_array([[1, 1]])),
        LinearConstraint([1, 1], 1),
        LinearConstraint(scipy.sparse.csr_array([[-1, -1], [1, 0]]), [-4, -np.inf], [-1, np.inf]),
        [NonlinearConstraint(lambda x: x.sum() ** 3, 1, 1, jac="cs")],
        iter([NonlinearConstraint(lambda x: -x.sum(), -np.inf, [-1], finite_diff_rel_step=1e-6)]),
    ]
    for constraints in forms:
        result = scipy.optimize.minimize(
            QUADRATIC.fun, [3, 3], method=method, constraints=constraints
        )
        assert_solved(result, [2.5, -1.5])


@pytest.mark.parametrize(
    ("constraint", "error", "words"),
    [
        (lambda x: x[0], TypeError, "must be a dict"),
        ({"fun": sum}, KeyError, "no type"),
        ({"type": ">=", "fun": sum}, ValueError, "Unknown constraint type"),
        ({"type": min, "fun": sum}, TypeError, "must be a string"),
        ({"type": "eq"}, ValueError, "no function"),
        (eq(3), TypeError, "must be a function"),
        (ineq(lambda x: None), TypeError, "returned None"),
        (ineq(lambda x: x[0] >= 1), TypeError, "True or False"),
        (ineq(lambda x: x + 1j), TypeError, "complex"),
        (ineq(lambda x: x[x > 2.5]), ValueError, "at first, but now"),
        (ineq(lambda x: x[[0, 1, 1]], jac=lambda x: np.ones((2, 3))), ValueError, r"3\).*\(3, 2"),
        (LinearConstraint([1, 1, 1], 0), ValueError, r"\(1, 3\).*\(2,\)"),
        (LinearConstraint([1, np.nan], 0), ValueError, "must be finite"),
        (ineq(sum, jac=lambda x: scipy.sparse.csr_array([[1j, 1]])), TypeError, "must be real"),
        (NonlinearConstraint(sum, [0, 0], [1, 1, 1]), ValueError, "2 lower limits, but 3"),
        (NonlinearConstraint(sum, 1, 0), ValueError, "below its lower"),
        (NonlinearConstraint(lambda x: x, [0, 0, 0], 9), ValueError, "2 values, but 3 limits"),
    ],
)
def test_bad_constraints_are_refused(constraint, error, words):
    with pytest.raises(error, match=words):
        QUADRATIC.solve(slsqp, constraints=constraint)


@both
def test_what_goes_unused_is_pointed_out(method):
    if not method.spec.interior:
        with pytest.warns(OptimizeWarning, match="keep_feasible"):
            QUADRATIC.solve(method, constraints=LinearConstraint([1, 1], 1, keep_feasible=True))
        for name, value in (("hess", "2-point"), ("finite_diff_jac_sparsity", 1)):
            rows = NonlinearConstraint(sum, 0, 1, np.ones_like, **{name: value})
            with pytest.warns(OptimizeWarning, match=name):
                QUADRATIC.solve(method, constraints=rows)
    with pytest.warns(OptimizeWarning, match="jacobian"):
        QUADRATIC.solve(method, constraints=ineq(sum, jacobian=np.ones_like))


def test_slsqp_warns_that_it_sorts_the_multipliers_of_mixed_rows():
    with pytest.warns(OptimizeWarning, match="equalities come first"):
        QUADRATIC.solve(slsqp, constraints=LinearConstraint(np.eye(2), [0, 1], [9, 1]))


def test_difference_options_reach_the_constraints():
    seen = []
    line = ineq(lambda x: (seen.append(x), x.sum())[1])
    QUADRATIC.solve(slsqp, constraints=line, options={"eps": 0.25, "maxiter": 0})
    assert_array_equal(seen, [[3, 3], [3.25, 3], [3, 3.25]])


def test_multipliers_are_scipys():
    constraints = [
        NonlinearConstraint(lambda x: [x[0], x[1] * x[1]], [2, 0.25], [9, 1]),
        eq(lambda x: x[2] + x[3] - 1),
        LinearConstraint([0, 0, 0, 1], ub=-1),
    ]
    arguments = {"fun": lambda x: (x - [0, 3, 0, 0]) @ (x - [0, 3, 0, 0]), "x0": [3, 0.7, 0, 0]}
    ours = scipy.optimize.minimize(method=slsqp, constraints=constraints, **arguments)
    peer = scipy.optimize.minimize(method="SLSQP", constraints=constraints, tol=1e-12, **arguments)
    assert_allclose(ours.multipliers, [4, 4, 0, 0, 2, 6], atol=1e-6)
    if np.lib.NumpyVersion(scipy.__version__) >= "1.16.0":  # the first to report them
        assert_allclose(ours.multipliers, peer.multipliers, atol=1e-5)


def test_given_tolerances_are_absolute():
    for method in (slsqp, cobyla):
        loose, tight = (HS71().solve(method, False, tol=tol) for tol in (1e-2, 1e-9))
        assert loose.success
        assert loose.nfev < tight.nfev
        assert_solved(tight, HS71.solution, 1e-4)
    gap = [ineq(lambda x: 4 - x), ineq(lambda x: x - 5)]
    assert cobyla(sum, [0], constraints=gap, catol=0.6).success
    assert not cobyla(sum, [0], constraints=gap, catol=0.4).success


def test_cobylas_own_options():
    seen = []
    result = cobyla(lambda x: (seen.append(x), rosen(x))[1], [3, 40], rhobeg=0.5, maxiter=9)
    assert_allclose(seen[:3], [[3, 40], [3.5, 40], [3, 40.5]])
    assert (result.nfev, result.status) == (9, 3)
    result = QUADRATIC.solve(cobyla, constraints=ineq(lambda x: x[1]), options={"f_target": 20})
    assert (result.success, result.status) == (True, 1)
    assert 12 < result.fun <= 20


# Properties


@each_way
@seeds
def test_a_planted_minimum_is_found(method, derivatives, seed):
    """A convex problem whose gradient at a chosen point is balanced by the active constraints."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 6)
    solution, centres = rng.normal(size=n), 2 * rng.normal(size=(3, n))
    normal, root = rng.normal(size=n), np.eye(n) + 0.3 * rng.normal(size=(n, n)) / n**0.5
    active = rng.random(3) < 0.5
    active[n - 2 :] = False
    radii = np.square(solution - centres).sum(axis=1) + ~active
    multipliers = np.append(rng.normal(), active * rng.uniform(0.2, 2, 3))
    pull = multipliers @ np.vstack((normal, -2 * (solution - centres)))
    result = method(
        lambda x: np.square(root @ (x - solution)).sum() + pull @ x,
        solution + 3 * rng.normal(size=n),
        jac=(lambda x: 2 * root.T @ root @ (x - solution) + pull) if derivatives else None,
        constraints=[
            ineq(lambda x: radii - np.square(x - centres).sum(axis=1)),
            LinearConstraint(normal, normal @ solution, normal @ solution),
        ],
    )
    assert_solved(result, solution, 1e-4)
    assert result.maxcv <= 1e-8
    if method is slsqp:
        assert_allclose(result.multipliers, multipliers, atol=1e-3)


@seeds
def test_the_factor_follows_the_textbook_update(seed):
    rng = np.random.default_rng(seed)
    factor, u = np.eye(4) + 0.2 * rng.normal(size=(4, 4)), rng.normal(size=4)
    w = rng.normal(size=4)
    w *= rng.uniform(1, 3) * np.linalg.norm(u) / np.linalg.norm(w)  # too long for any rescaling
    hessian, s, y = np.linalg.inv(factor @ factor.T), factor @ u, np.linalg.solve(factor.T, w)
    bs = hessian @ s
    if s @ y < 0.2 * s @ bs:
        y = bs + 0.8 * s @ bs / (s @ bs - s @ y) * (y - bs)
    hessian += np.outer(y, y) / (s @ y) - np.outer(bs, bs) / (s @ bs)
    updated, _ = update_factor(factor, u, w, fresh=False)
    assert_allclose(updated @ updated.T @ hessian, np.eye(4), atol=1e-9)


def test_contradictory_rows_are_met_halfway():
    rows = np.array([[1.0, 0], [1, 0]])
    region = Region(rows, np.array([2, -np.inf]), np.array([np.inf, 1]), 2)
    step, _, relaxed = solve_qp(np.eye(2), np.array([1.0, -3]), region)
    assert relaxed
    assert_allclose(step, [1.5, 3], atol=1e-5)


def test_the_simplex_model_learns_a_quadratic():
    rng = np.random.default_rng(0)
    hessian = np.array([[2.0, 1, 0], [1, -3, 1], [0, 1, 4]])

    def values(x):
        return np.array([x @ hessian @ x / 2 + x[0], 3 * x[1]])

    model, points = SimplexModel(), np.eye(4, 3, -1)
    model.begin(points, np.array([*map(values, points)]), np.ones(3), np.zeros((2, 3, 3)))
    for point in rng.normal(size=(300, 3)):
        model.add(point, values(point), np.zeros(2), True, 1.0)
    assert_allclose(model.hessians, [hessian, np.zeros((3, 3))], atol=1e-6)
    assert_allclose(model.gradients, [hessian @ point + [1, 0, 0], [0, 3, 0]], atol=1e-6)


def test_noise_does_not_pass_for_a_constant_along_the_constraints():
    sphere = {"type": "eq", "fun": lambda x: x @ x - 1, "jac": lambda x: 2 * x}
    for seed in range(10):
        rng = np.random.default_rng(seed)
        best, x0 = (v / np.linalg.norm(v) for v in rng.normal(size=(2, 3)))

        def fun(x, best=best, rng=rng):
            return np.sum((x - best) ** 2) + 0.01 * rng.normal()

        result = slsqp(fun, x0, constraints=sphere)
        assert not result.success or np.sum((result.x - best) ** 2) < 0.1
