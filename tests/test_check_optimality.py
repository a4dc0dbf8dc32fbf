import numpy as np
import pytest
import scipy.sparse
from backends import namespace
from cases import BOWL, ROSENBROCK
from scipy.optimize import BFGS, rosen, rosen_der, rosen_hess

from minimize_ext import check_optimality, lbfgsb

derivatives = pytest.mark.parametrize("given", [(), ("jac",), ("jac", "hess")], ids=len)


def separable(weights, powers):
    """The sum of weights * x**powers, with its derivatives."""
    w, k = np.array(weights, float), np.array(powers)
    return {
        "fun": lambda x: w @ x**k,
        "jac": lambda x: w * k * x ** (k - 1),
        "hess": lambda x: np.diag(w * k * (k - 1) * x ** np.maximum(k - 2, 0)),
    }


@derivatives
@pytest.mark.parametrize("x", [0.0, 1e-9])
@pytest.mark.parametrize(
    ("weights", "powers", "verdict"),
    [
        ([1, 3], [2, 2], "strict minimum"),
        ([1e12, 1e-9], [2, 2], "strict minimum"),
        ([1, -3], [2, 2], "saddle"),
        ([1e12, -1e-9], [2, 2], "saddle"),
        ([-1, -3], [2, 2], "maximum"),
        ([1, 1], [2, 4], "inconclusive"),
        ([1, 1], [2, 3], "inconclusive"),
        ([1, 0], [2, 2], "inconclusive"),
        ([0, 0], [2, 2], "inconclusive"),
        ([1, 1], [2, 1], "not stationary"),
    ],
)
def test_verdicts(given, x, weights, powers, verdict):
    case = separable(weights, powers)
    found = check_optimality(case["fun"], [x, x], **{name: case[name] for name in given})
    assert found.verdict == verdict
    assert bool(found) == (verdict == "strict minimum")


@derivatives
@pytest.mark.parametrize(("f", "x"), [(1, 1), (1e-12, 1), (1e12, 1), (1, 1e8), (1, 1e-8)])
def test_units_do_not_matter(given, f, x):
    case = ROSENBROCK.rescaled(f, x)
    known = {name: getattr(case, name) for name in given}
    assert check_optimality(case.fun, case.x0, **known).verdict == "not stationary"
    found = check_optimality(case.fun, case.solution, **known)
    least, greatest = np.linalg.eigvalsh(case.hess(np.array(case.solution)))
    assert found
    assert found.min_eigenvalue == pytest.approx(least, rel=1e-3, abs=0)
    assert found.max_eigenvalue == pytest.approx(greatest, rel=1e-3, abs=0)
    assert found.condition_number == pytest.approx(greatest / least, rel=1e-3)


def test_figures_away_from_the_minimum():
    x = np.array([1.01, 1.02])
    found = check_optimality(rosen, x, jac=rosen_der, hess=rosen_hess)
    assert found.verdict == "not stationary"
    assert found.gradient_norm == pytest.approx(np.linalg.norm(rosen_der(x)))
    assert found.distance == pytest.approx(abs(np.linalg.solve(rosen_hess(x), rosen_der(x))).max())
    assert check_optimality(rosen, x, jac=rosen_der, gtol=1)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_solvers_answer_passes_in_every_library(backend, dtype):
    bounds = [(None, None), (-0.5, 5), (None, None)]
    for limits in (None, bounds):
        x = lbfgsb(BOWL.fun, backend.array(BOWL.x0, dtype), jac=BOWL.jac, bounds=limits).x
        assert check_optimality(BOWL.fun, x, jac=BOWL.jac, bounds=limits)
    assert check_optimality(BOWL.fun, x, jac=BOWL.jac).verdict == "not stationary"


def test_variables_that_bounds_hold_are_left_out():
    case = separable([1, -1], [2, 2])
    assert check_optimality(x=[0, 1], bounds=[(-1, 1)], **case).min_eigenvalue == 2
    assert check_optimality(x=[1, 1], bounds=[(1, 2), (0, 1)], **case)
    assert check_optimality(x=[1, 0], bounds=[(1, 2), (-1, 1)], **case).verdict == "saddle"


@pytest.mark.parametrize("form", ["none", "hessp", "sparse"])
@pytest.mark.parametrize(
    ("least", "greatest", "verdict"),
    [(1, 50, "strict minimum"), (-1, 50, "saddle"), (-50, -1, "maximum"), (0, 50, "inconclusive")],
)
def test_many_variables(form, least, greatest, verdict):
    weights = np.linspace(least, greatest, 6000)
    given = {
        "none": {},
        "hessp": {"hessp": lambda x, p: weights * p},
        "sparse": {"hess": lambda x: scipy.sparse.diags_array(weights)},
    }[form] | {"fun": lambda x: weights @ (x - 1) ** 2 / 2, "jac": lambda x: weights * (x - 1)}
    found = check_optimality(x=np.ones(6000), **given)
    assert found.verdict == verdict
    assert (found.min_eigenvalue, found.max_eigenvalue) == pytest.approx(
        (least, greatest), abs=0.02
    )
    assert check_optimality(x=np.full(6000, 1.01), **given).verdict == "not stationary"


def test_many_variables_on_a_device(device):
    xp, weights = namespace(device.array([0.0])), device.array(np.linspace(1, 3, 400))
    found = check_optimality(
        lambda x: weights @ xp.cosh(x - 1),
        device.array(np.full(400, 1 + 1e-7)),
        jac=lambda x: weights * xp.sinh(x - 1),
    )
    assert found
    assert found.distance == pytest.approx(1e-7, rel=1e-2)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="not finite"):
        check_optimality(lambda x: np.nan, [1.0])
    with pytest.raises(ValueError, match="Hessian is not finite"):
        check_optimality(rosen, [1, 1], hess=lambda x: np.full((2, 2), np.nan))
    with pytest.raises(ValueError, match="outside the bounds"):
        check_optimality(rosen, [1, 1], bounds=[(2, 3)])


def test_tensors_get_autograd_or_else_differences():
    torch = pytest.importorskip("torch")
    x, calls = torch.ones(2, dtype=torch.float64), []
    found = check_optimality(lambda x: calls.append(1) or torch.cosh(x - 1).sum(), x)
    assert found
    assert (found.min_eigenvalue, len(calls)) == (1, 2)
    assert check_optimality(lambda x: rosen(x.numpy()), x)
    assert check_optimality(lambda x: torch.cosh(x - 1).sum().item(), x)


def test_an_update_strategy_is_refused():
    with pytest.raises(ValueError, match="knows nothing of one point"):
        check_optimality(rosen, [1, 1], hess=BFGS())


def test_many_variables_with_a_hessian_that_is_not_finite():
    with pytest.raises(ValueError, match="Hessian is not finite"):
        check_optimality(np.sum, np.ones(400), jac=np.ones_like, hessp=lambda x, p: p * np.nan)
