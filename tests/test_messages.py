"""Programs match on the key phrase at the head of SciPy's messages."""

import warnings

import numpy as np
import pytest
import scipy.optimize
from cases import BOWL, each_method

import minimize_ext

namesakes = each_method(lambda spec: spec.scipy_name)
TRUST = ("dogleg", "trust-ncg", "trust-krylov", "trust-exact")
PRECISION_LOSS = "Desired error not necessarily achieved due to precision loss"
NO_DESCENT = dict.fromkeys(TRUST, "A bad approximation caused failure to predict improvement") | {
    "BFGS": PRECISION_LOSS,
    "CG": PRECISION_LOSS,
    "Newton-CG": f"Warning: {PRECISION_LOSS}",
    "L-BFGS-B": "ABNORMAL",
    "TNC": "Linear search failed",
    "SLSQP": "Positive directional derivative for linesearch",
}
NOT_FINITE = {
    "L-BFGS-B": "ABNORMAL",
    "TNC": "Unable to progress",
    "COBYLA": "Return from COBYLA because the objective function returns NaN/+Inf.",
}


def assert_opens_as_scipys(method, **arguments):
    if method.spec.constraints and np.lib.NumpyVersion(scipy.__version__) < "1.16.0":
        pytest.skip("SciPy 1.16 rewrote these two methods, and their messages")
    given = {"x0": BOWL.x0} | BOWL.inputs(method) | arguments
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = scipy.optimize.minimize(method=method.spec.scipy_name, **given)
    ours = scipy.optimize.minimize(method=method, **given)
    assert ours.success == theirs.success
    assert ours.message.startswith(theirs.message.partition(". ")[0].rstrip("."))


@each_method(lambda spec: spec.scipy_name not in (None, "L-BFGS-B", "TNC"))
def test_success(method):
    assert_opens_as_scipys(method)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lbfgsb", {"gtol": 1e-3, "ftol": 0}),
        ("lbfgsb", {"gtol": 0, "ftol": 1e-3}),
        ("tnc", {"gtol": 1e-3, "ftol": 0, "xtol": 0}),
        ("tnc", {"gtol": 0, "ftol": 1e-3, "xtol": 0}),
        ("tnc", {"ftol": 0, "xtol": 1e-1}),
        ("cobyla", {"f_target": 1.0}),
    ],
)
def test_each_kind_of_success(name, options):
    assert_opens_as_scipys(getattr(minimize_ext, name), options=options)


def test_the_default_success_where_scipy_has_several():
    assert BOWL.solve(minimize_ext.lbfgsb).message.startswith("CONVERGENCE: ")
    assert BOWL.solve(minimize_ext.tnc).message.startswith("Local minimum reached")


@namesakes
def test_limits(method):
    if method != "TNC":
        assert_opens_as_scipys(method, options={"maxiter": 6 if method == "COBYLA" else 2})
    if method in ("TNC", "L-BFGS-B", "Nelder-Mead", "Powell"):
        assert_opens_as_scipys(method, options={method.spec.evaluations_option: 2})


# SciPy's COBYQA calls such a stop a success, wherever it is.
@each_method(lambda spec: spec.scipy_name not in (None, "TNC", "COBYQA"))
def test_a_callback_that_stops(method):
    def stop(intermediate_result):
        raise StopIteration

    assert_opens_as_scipys(method, callback=stop)


@each_method(lambda spec: spec.constraints)
def test_incompatible_constraints(method):
    apart = {"type": "ineq", "fun": lambda x: [x[0] - 1, -x[0]]}
    opening = "Inequality constraints incompatible" if method == "SLSQP" else "Did not converge to"
    opening = "Constraint violation exceeds" if method == "trust-constr" else opening
    assert BOWL.solve(method, constraints=apart).message.startswith(opening)


@each_method(lambda spec: spec.scipy_name in NO_DESCENT)
def test_no_way_down(method):
    result = method(x0=BOWL.x0, **BOWL.inputs(method) | {"jac": lambda x: -BOWL.jac(x)})
    assert result.message.startswith(NO_DESCENT[method.spec.scipy_name])
    assert "check_gradient" in result.message


@each_method(lambda spec: spec.scipy_name not in (None, "SLSQP"))
def test_not_finite(method):
    message = method(lambda x: np.nan, BOWL.x0).message
    assert message.startswith(NOT_FINITE.get(method.spec.scipy_name, "NaN result encountered"))
    assert "not finite at the start" in message


@pytest.mark.parametrize("name", ["brent", "golden", "bounded"])
@pytest.mark.parametrize("maxiter", [2, 500])
def test_scalar_methods(name, maxiter):
    given = {"bounds": (0, 5)} if name == "bounded" else {}
    ours, theirs = (
        solve(np.cos, method=name, options={"maxiter": maxiter}, **given).message
        for solve in (minimize_ext.minimize_scalar, scipy.optimize.minimize_scalar)
    )
    assert ours.startswith(theirs.strip().partition(";")[0])


def test_nan_residuals_point_at_the_data_too():
    y = np.array([1.0, np.nan, 3.0])
    single = minimize_ext.gauss_newton(lambda x: x - y, [0.0])
    batch = minimize_ext.minimize_batch(lambda x: x - y, [[0.0]], method="gauss_newton")
    for result in (single, batch):
        assert "Check the data" in result.message
        assert "`x0`" in result.message
