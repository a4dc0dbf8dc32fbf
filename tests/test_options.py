"""Options take every value that SciPy's do, and an absurd value raises an error that names it."""

import inspect

import numpy as np
import pytest
from cases import BOWL, each_batch_method, each_method
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen

from minimize_ext import (
    adam,
    bfgs,
    bounded,
    brent,
    golden,
    minimize_batch,
    multistart,
    nelder_mead,
    slsqp,
    tnc,
)
from minimize_ext._front.options import all_options, solver_options
from minimize_ext._front.scalar import SCALAR_METHODS

# A large `iprint` turns `disp` on, and so does `verbose`.
pytestmark = pytest.mark.filterwarnings("ignore:STOP", "ignore:The maximum number of function")
namesakes = each_method(lambda spec: spec.scipy_name)
NONSENSE = [np.nan, "plenty", object(), 1j, np.ones((2, 7)), ["a", "b", "c"]]
EXTREMES = [1e300, 10**400, np.inf, -np.inf, -1, 0]
# These name files, or change what `fun` is called with. Their own tests cover them.
ELSEWHERE = {"resume", "checkpoint", "workers", "data", "batch_size", "epochs"}


def assert_checked(name, solve):
    """Nonsense is refused by name. An extreme value is too, unless the method can run with it."""
    for value in NONSENSE:
        with pytest.raises((TypeError, ValueError), match=name):
            solve(value)
    for value in () if name in ("disp", "progress", "vectorized") else EXTREMES:
        with np.errstate(all="ignore"):  # a huge step overflows in `fun`
            try:
                solve(value)
            except (TypeError, ValueError) as error:
                assert name in str(error), value


@each_method()
def test_absurd_values_are_named(method):
    for name in all_options(method.solver).keys() - ELSEWHERE:
        assert_checked(
            name,
            lambda v, name=name: BOWL.solve(method, None, False, options={"maxiter": 2, name: v}),
        )


@each_batch_method()
def test_absurd_values_are_named_in_a_batch(method):
    def fun(x):
        return x - 1 if method.spec.residuals else (x * x).sum(axis=1)

    for name in all_options(method.solver):
        assert_checked(
            name,
            lambda v, name=name: minimize_batch(
                fun, np.full((4, 3), 3.0), method=method, options={"maxiter": 2, name: v}
            ),
        )


@pytest.mark.parametrize("method", SCALAR_METHODS.values(), ids=repr)
def test_absurd_values_are_named_by_scalar_methods(method):
    given = {"bounds": (-1, 2)} if method is bounded else {}
    for name in inspect.signature(method).parameters.keys() - {"fun", "args", "bracket", "bounds"}:
        assert_checked(name, lambda v, name=name: method(np.cos, **given, **{name: v}))


@pytest.mark.parametrize("name", ["n_starts", "rng", "vectorized", "budget"])
def test_absurd_values_are_named_by_multistart(name):
    assert_checked(name, lambda v: multistart(np.sum, [(0, 1)], **{"n_starts": 1, name: v}))


@each_method(lambda spec: spec.scipy_name not in (None, "TNC", "SLSQP"))
def test_a_negative_tolerance_is_as_strict_as_zero(method):
    for name in ["tol", *(name for name in solver_options(method.solver) if name.endswith("tol"))]:
        negative, zero = (BOWL.solve(method, options={name: value}) for value in (-1, 0))
        assert_array_equal(negative.x, zero.x)
        assert_allclose(negative.x, BOWL.solution, atol=1e-3)


def test_negative_tolerances_with_another_meaning():
    assert_array_equal(BOWL.solve(tnc, tol=-1).x, BOWL.solve(tnc).x)
    assert_array_equal(BOWL.solve(slsqp, tol=-1e-2).x, BOWL.solve(slsqp, tol=1e-2).x)
    assert golden(np.cos, bracket=(2, 3), tol=-1).x == pytest.approx(np.pi)
    assert bounded(np.cos, bounds=(2, 4), xatol=-1).x == pytest.approx(np.pi)
    with pytest.raises(ValueError, match="`tol` must be at least 0"):
        BOWL.solve(adam, tol=-1)


@each_method(lambda spec: spec.name in ("bfgs", "cg", "newton", "newton_cg"))
@pytest.mark.parametrize("c1", [0.5, 0.85, 0.95])
def test_c1_may_exceed_the_default_c2(method, c1):
    result = BOWL.solve(method, options={"c1": c1})
    assert result.success, result.message
    assert_allclose(result.x, BOWL.solution, atol=1e-3)
    with pytest.raises(ValueError, match="c1 < c2"):
        BOWL.solve(method, options={"c1": c1, "c2": 0.4})


def test_c1_may_exceed_the_default_c2_in_a_batch():
    result = minimize_batch(
        lambda x: np.cosh(x - 2).sum(axis=1), np.eye(2), method=bfgs, options={"c1": 0.85}
    )
    assert result.success.all(), result.message
    assert_allclose(result.x, 2, atol=1e-3)


@namesakes
def test_maxiter_of_zero_and_of_infinity(method):
    none = BOWL.solve(method, options={"maxiter": 0})
    assert (none.success, none.nit) == (False, 0)
    assert none.fun == BOWL.fun(none.x) <= BOWL.fun(np.array(BOWL.x0))
    assert_array_equal(BOWL.solve(method, options={"maxiter": np.inf}).x, BOWL.solve(method).x)


@pytest.mark.parametrize("limit", ["maxiter", "maxfev"])
def test_lifting_one_limit_does_not_lower_the_other(limit):
    result = nelder_mead(rosen, np.zeros(10), **{limit: np.inf})
    assert result.success, result.message
    assert result.nfev > 200 * 10  # the limit that SciPy would set


@pytest.mark.parametrize("method", [brent, golden, bounded], ids=repr)
def test_scalar_maxiter_of_zero_and_of_infinity(method):
    given = {"bounds": (2, 4)} if method is bounded else {}
    none = method(np.cos, maxiter=0, **given)
    assert not none.success
    assert none.fun == np.cos(none.x)
    assert method(np.cos, maxiter=np.inf, **given).x == pytest.approx(np.pi)
