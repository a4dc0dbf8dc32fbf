"""Variables as n-D arrays, complex arrays and dicts, and bounds in those forms."""

import pickle

import numpy as np
import pytest
import scipy.optimize
from backends import host, like, namespace
from cases import BOWL, each_method, gradient_in
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse import csr_array
from scipy.sparse.linalg import aslinearoperator

from minimize_ext import (
    adam,
    check_gradient,
    check_optimality,
    gauss_newton,
    lbfgsb,
    minimize,
    newton_cg,
    replace_scipy,
)

# BOWL's three variables in other forms: from a vector, and back.


def to_complex(pair):
    xp = namespace(pair)
    pair = xp.astype(pair, xp.complex128)
    return pair[0] + 1j * pair[1]


def mixed_vector(p):
    xp = namespace(p["a"])
    z = p["inner"]["z"]
    return xp.stack([p["a"][0, 0], xp.real(z), xp.imag(z)])


FORMS = {
    "matrix": (
        lambda v: namespace(v).reshape(v, (3, 1)),
        lambda x: x[:, 0],
    ),
    "dict": (
        lambda v: {"a": namespace(v).reshape(v[:1], (1, 1)), "inner": {"z": to_complex(v[1:])}},
        mixed_vector,
    ),
}


def in_form(method, form, derivatives=True):
    shaped, flat = FORMS[form]

    def adapted(name, f):
        if name == "jac" and not method.spec.residuals:
            return lambda x: shaped(f(flat(x)))
        return lambda x: f(flat(x))

    return {name: adapted(name, f) for name, f in BOWL.inputs(method, derivatives).items()}


@each_method()
@pytest.mark.parametrize("form", FORMS)
def test_a_run_in_any_form_is_the_flat_run(method, form, backend):
    (shaped, flat), x0, seen = FORMS[form], backend.array(BOWL.x0), []
    options = {"maxiter": 8, "return_all": True}
    expected = BOWL.solve(method, x0, options=options)
    result = method(x0=shaped(x0), callback=seen.append, **in_form(method, form), **options)
    assert type(flat(result.x)) is type(x0)
    assert_array_equal(host(flat(result.x)), host(expected.x))
    assert_array_equal(host(x0), BOWL.x0)
    assert result.nfev == expected.nfev
    if "jac" in expected:
        assert_array_equal(host(flat(gradient_in(result))), host(gradient_in(expected)))
    path = [host(x) for x in expected.allvecs]
    assert_array_equal([host(flat(x)) for x in result.allvecs], path)
    if method.spec.reports_calls:
        assert (len(seen), flat(seen[0]).shape) == (result.nfev, x0.shape)
    else:
        assert_array_equal([host(flat(x)) for x in seen], path[1:])


@each_method(lambda spec: spec.gradient)
def test_derivatives_by_differences_or_autograd(method, backend):
    shaped, flat = FORMS["dict"]
    result = method(x0=shaped(backend.array(BOWL.x0)), **in_form(method, "dict", False))
    assert result.success
    assert_allclose(host(flat(result.x)), BOWL.solution, atol=1e-3)


TARGET = np.array([[1 + 2j, -1j], [3, 0.5 - 1j]])


def distance(p):
    """Takes rows of points too."""
    return (abs(p["z"] - TARGET) ** 2).sum(axis=(-2, -1)) + (p["rate"] + 2) ** 2


def distance_gradient(p):
    return {"z": 2 * (p["z"] - TARGET), "rate": 2 * (p["rate"] + 2)}  # not in the order of START


START = {"rate": 1, "z": np.zeros((2, 2), complex)}


def assert_solved(result):
    assert result.success
    assert_allclose(result.x["z"], TARGET, atol=1e-4)
    assert isinstance(result.x["rate"], float) and abs(result.x["rate"] + 2) < 1e-4


@pytest.mark.parametrize(
    "arguments",
    [
        {"jac": distance_gradient},
        {"fun": lambda p: (distance(p), distance_gradient(p)), "jac": True},
        {"options": {"workers": 2}},
        {"options": {"vectorized": True}},
        {
            "method": newton_cg,
            "jac": distance_gradient,
            "hessp": lambda p, v: {key: 2 * v[key] for key in ("z", "rate")},
        },
    ],
)
def test_ways_to_give_the_functions(arguments):
    assert_solved(minimize(**{"fun": distance, "x0": START} | arguments))


def test_functions_get_views_of_one_vector_which_they_may_overwrite():
    def fun(p):
        assert p["a"].base is p["z"].base is not None
        value = (p["a"] ** 2).sum() + (abs(p["z"] - 1j) ** 2).sum()
        p["a"][...] = p["z"][...] = np.nan
        p.clear()
        return value

    result = lbfgsb(fun, {"a": np.ones((1, 3)), "z": np.ones(2, complex)})
    assert_allclose(result.x["z"], 1j, atol=1e-6)


def test_autograd_lets_fun_overwrite_a_leaf():
    torch = pytest.importorskip("torch")

    def fun(p):
        square = p["a"].square().sum()
        return square + p["b"].sub_(2).square().sum()

    result = newton_cg(fun, {"a": torch.ones(2, 2), "b": torch.ones(3), "unused": 1.0})
    assert_allclose(result.x["b"], 2, atol=1e-4)
    assert result.x["unused"] == 1 and result.x["unused"].dtype == torch.float32


@pytest.mark.parametrize(("other", "dtype"), [(1.0, "float32"), (np.ones(1), "float64")])
def test_precision_is_the_widest_among_the_arrays(other, dtype, backend):
    x0 = {"a": backend.array([1, 2], "float32"), "b": other, "c": np.arange(2)}
    x = lbfgsb(lambda p: namespace(p["a"]).sum(p["a"] ** 2), x0, maxiter=1).x
    assert {host(leaf).dtype.name for leaf in x.values()} == {dtype}
    assert type(x["c"]) is type(x0["a"])


def test_a_complex_array_keeps_its_precision(backend):
    x0 = backend.array([1, 2j], "complex64")
    result = lbfgsb(lambda z: namespace(z).sum(abs(z - 1j) ** 2), x0, jac=lambda z: 2 * (z - 1j))
    assert result.x.dtype == result.jac.dtype == x0.dtype
    assert_allclose(host(result.x), 1j, atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"jac": lambda p: np.zeros(9)}, ValueError, r"keys \['rate', 'z'\].*ndarray"),
        ({"jac": lambda p: {"z": p["z"]}}, ValueError, r"returned the keys \['z'\]"),
        ({"jac": lambda p: p | {"z": np.zeros(4)}}, ValueError, r"\(4,\) for x\['z'\].*\(2, 2\)"),
        ({"jac": lambda p: p | {"rate": None}}, TypeError, r"None for x\['rate'\]"),
        ({"jac": lambda p: p | {"rate": 1j}}, TypeError, "real numbers"),
        ({"jac": lambda p: None}, TypeError, "`return` missing"),
        ({"fun": lambda p: (1.0, None), "jac": True}, TypeError, "returned None"),
        ({"jac": "cs"}, ValueError, "need real variables"),
        ({"x0": {"a": {"b": "one"}}}, TypeError, r"x0\['a'\]\['b'\] must hold numbers"),
        ({"x0": {}}, ValueError, "empty"),
        ({"bounds": {"rat": (0, 1)}}, ValueError, r"\['rat'\].*\['rate', 'z'\]"),
        ({"bounds": {"rate": {"a": (0, 1)}}}, ValueError, "no keys"),
        ({"bounds": {"rate": 0}}, ValueError, r"x\['rate'\] must be one pair"),
        ({"bounds": {"rate": (1, 0)}}, ValueError, r"upper bound of x\['rate'\]"),
        ({"bounds": {"rate": (1j, None)}}, ValueError, "variable is real"),
        ({"bounds": {"z": (np.zeros(2), 1)}}, ValueError, r"shape \(2,\).*\(2, 2\)"),
        ({"x0": {"a": [0, 0]}, "bounds": {"a": [(0, 1), (2, 3)]}}, ValueError, "one pair"),
        ({"x0": {"a": [0, 0], "b": [0, 0]}, "bounds": [[0, 1], [2, 3]]}, ValueError, "or a dict"),
        ({"x0": [0.0], "bounds": {"a": (0, 1)}}, ValueError, "only if `x0` is one"),
    ],
)
def test_a_wrong_form_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        lbfgsb(**{"fun": distance, "x0": START} | arguments)


def test_no_gradient_is_needed_outside_the_domain():
    outside = []

    def fun(p):
        if p["a"] <= 0:
            outside.append(p)
            return np.inf, None
        return p["a"] - 1e-3 * np.log(p["a"]), {"a": 1 - 1e-3 / p["a"]}

    assert lbfgsb(fun, {"a": 5.0}, jac=True).x["a"] == pytest.approx(1e-3, 1e-3)
    assert outside


@each_method(lambda spec: spec.bounds)
def test_bounds_by_key(method, backend):
    def fun(p):
        xp = namespace(p["w"])
        assert p["n"]["fixed"] == 0.5 and p["rate"] >= 0
        numbers = xp.stack([p["rate"] + 1, p["n"]["fixed"], p["n"]["free"] + 3])
        r = xp.concat([numbers, p["w"][0, :] - 2])
        return r if method.spec.residuals else r @ r

    x0 = {"rate": 1.0, "w": backend.array([[0.5, 0.5]]), "n": {"fixed": 0.5, "free": 1.0}}
    bounds = {"n": {"fixed": (0.5, 0.5)}, "w": (None, backend.array([[1, 3]])), "rate": (0, None)}
    x = method(fun, x0, bounds=bounds).x
    assert_allclose([float(x["rate"]), float(x["n"]["free"])], [0, -3], atol=1e-3)
    assert_allclose(host(x["w"]), [[1, 2]], atol=1e-3)


@pytest.mark.parametrize("shape", [(1,), (2,), (3,), (2, 1), (2, 3)])
@pytest.mark.parametrize("bounds", [(0, 1), [None, 1.0], Bounds(0, 1)])
def test_one_pair_for_all(shape, bounds):
    x = minimize(lambda x: ((x - 2) ** 2).sum(), np.zeros(shape), bounds=bounds).x
    assert_array_equal(x, np.ones(shape), strict=True)


@pytest.mark.parametrize("row", [tuple, list, np.array])
def test_bounds_over_the_flat_vector(row):
    x = lbfgsb(lambda p: -p["b"] - p["a"], {"b": 0, "a": 0}, bounds=[row([0, 1]), row([2, 3])]).x
    assert x == {"b": 1, "a": 3}


@pytest.mark.parametrize(
    ("pair", "expected"),
    [
        ((-0.5, 0.5), [[0.5 + 0.5j, -0.5j], [0.5, 0.5 - 0.5j]]),
        ((0j, 2 + 1j), [[1 + 1j, 0], [2, 0.5]]),
        ((1, 1), np.ones((2, 2))),
    ],
)
def test_bounds_on_complex_variables(pair, expected):
    assert_allclose(lbfgsb(distance, START, bounds={"z": pair}).x["z"], expected, atol=1e-4)


@each_method(lambda spec: spec.constraints)
@pytest.mark.parametrize(
    "constraint",
    [
        {"type": "ineq", "fun": lambda p: p["rate"]},
        {"type": "eq", "fun": lambda p: p["rate"], "jac": lambda p: {"z": 0 * p["z"], "rate": 1}},
        NonlinearConstraint(lambda p: p["rate"], 0, 1, jac=lambda p: np.eye(1, 9)),
        LinearConstraint(np.eye(1, 9), 0, 1),
    ],
)
def test_constraints(method, constraint):
    result = method(distance, START, constraints=constraint)
    assert abs(result.x["rate"]) < 1e-6
    assert_allclose(result.x["z"], TARGET, atol=1e-3)


def test_resuming(tmp_path):
    path = tmp_path / "run.npz"
    whole = adam(distance, START, jac=distance_gradient, maxiter=20)
    half = adam(distance, START, jac=distance_gradient, maxiter=10, checkpoint=path)
    for source in (path, pickle.loads(pickle.dumps(half))):
        rest = adam(distance, half.x, jac=distance_gradient, maxiter=20, resume=source)
        assert_array_equal(rest.x["z"], whole.x["z"])
        with pytest.raises(ValueError, match="keys in another order"):
            adam(distance, dict(reversed(START.items())), jac=distance_gradient, resume=source)


@pytest.mark.parametrize("more", [{7: 1.0}, {"nothing": {}}, {"inner": {(0, 1): 1.0}}])
def test_a_result_prints_and_resumes_whatever_its_keys(more):
    result = pickle.loads(pickle.dumps(lbfgsb(distance, START | more, maxiter=1)))
    assert repr(*more) in repr(result)
    assert_solved(lbfgsb(distance, START | more, resume=result))


def test_mini_batches():
    inputs = np.random.default_rng(0).normal(size=(64, 2))

    def loss(p, inputs, targets):
        error = inputs @ p["w"] + p["b"] - targets
        return error @ error / 2, {"b": error.sum(), "w": error @ inputs}

    data = inputs, inputs @ [1, -2] + 3
    x = adam(loss, {"w": np.zeros(2), "b": 0}, jac=True, data=data, batch_size=16, epochs=100).x
    assert_allclose([*x["w"], x["b"]], [1, -2, 3], atol=1e-2)


def test_the_checks():
    def conjugated(p):
        return distance_gradient(p) | {"z": 2 * (p["z"] - TARGET).conj()}

    assert check_gradient(distance, START, distance_gradient, bounds={"rate": (1, None)})
    check = check_gradient(distance, START, conjugated)
    assert check.wrong == [2, 4, 8] and "x['z'][0, 1].imag" in check.message
    assert check_optimality(distance, {"rate": -2, "z": TARGET}, jac=distance_gradient)
    assert not check_optimality(distance, {"rate": 0, "z": TARGET})
    assert check_optimality(distance, {"rate": 0, "z": TARGET}, bounds={"rate": (0, None)})


TIMES = np.linspace(0, 1, 6)
DESIGN = np.stack([np.exp(3j * TIMES), TIMES + 0j], axis=1)
SIGNAL = DESIGN @ [2, -1] + 0.1j * np.cos(9 * TIMES)
STACKED = np.vstack([DESIGN.real, DESIGN.imag]), np.r_[SIGNAL.real, SIGNAL.imag]


@pytest.mark.parametrize("given", [False, True])
def test_complex_residuals(given, backend):
    def design(x):
        return backend.array(DESIGN, complex)

    def residuals(x):
        xp = namespace(x)
        return design(x) @ xp.astype(x, xp.complex128) - backend.array(SIGNAL, complex)

    result = gauss_newton(residuals, backend.array([0, 0]), jac=design if given else None)
    real = gauss_newton(lambda x: like(x, STACKED[0]) @ x - STACKED[1], np.zeros(2))
    assert_allclose(host(result.x), real.x, atol=1e-6)
    assert_allclose(host(result.covariance), real.covariance, rtol=1e-4)
    assert_allclose(host(result.residuals), DESIGN @ real.x - SIGNAL, atol=1e-6)


@pytest.mark.parametrize(
    "arguments",
    [
        {"jac": lambda x: csr_array(DESIGN)},
        {"jac": lambda x: aslinearoperator(DESIGN)},
        {"vectorized": True},
        {"workers": map},
    ],
)
@pytest.mark.parametrize("masked", [False, True])
def test_complex_residuals_by_other_ways(arguments, masked):
    signal = np.ma.array(SIGNAL, mask=TIMES == 0) if masked else SIGNAL
    kept = np.tile(~np.ma.getmaskarray(signal), 2)
    x = gauss_newton(lambda x: x @ DESIGN.T - signal, np.zeros(2), **arguments).x
    assert_allclose(x, np.linalg.lstsq(STACKED[0][kept], STACKED[1][kept])[0], atol=1e-5)


def test_complex_residuals_of_complex_variables():
    def residuals(z):
        return DESIGN @ z - SIGNAL

    def jacobian(z):
        return np.kron(DESIGN, [1, 1j])

    assert check_gradient(residuals, [1j, 1], jacobian)
    first = gauss_newton(residuals, [1j, 1], jac=jacobian, maxiter=1)
    result = gauss_newton(residuals, [1j, 1], jac=jacobian, resume=first)
    assert_allclose(result.x, np.linalg.lstsq(DESIGN, SIGNAL)[0], atol=1e-7)
    assert_allclose(result.residuals, residuals(result.x), atol=1e-12)
    with pytest.raises(ValueError, match="need real residuals"):
        gauss_newton(residuals, [0.0, 1], jac="cs")


@pytest.mark.parametrize("x0", [np.ones((2, 2)), np.array([1j, 1]), {"a": 1.0}])
def test_scipys_own_functions_do_not_gain_these_forms(x0):
    with replace_scipy(), pytest.raises((TypeError, ValueError), match="'x0'"):
        scipy.optimize.minimize(lambda x: np.sum(abs(x - 2j) ** 2), x0)


def test_lists_and_tuples_of_dicts_are_branches():
    def fun(p):
        return (p[0]["a"] - 1) ** 2 + (p[1][0]["b"] - 2) ** 2

    def jac(p):
        return [{"a": 2 * (p[0]["a"] - 1)}, ({"b": 2 * (p[1][0]["b"] - 2)},)]

    bounds = {0: {"a": (None, 0.5)}, 1: {0: {"b": {}}}}
    x = lbfgsb(fun, [{"a": 0.0}, ({"b": 0.0},)], jac=jac, bounds=bounds).x
    assert x == [{"a": 0.5}, ({"b": pytest.approx(2)},)]


def test_a_dict_takes_a_pair_of_bounds_for_each_entry():
    result = lbfgsb(
        lambda p: p["a"] + p["b"].sum(), {"a": 5, "b": [5, 5]}, bounds=[(1, 9), (2, 9), (3, 9)]
    )
    assert [result.x["a"], *result.x["b"]] == [1, 2, 3]
