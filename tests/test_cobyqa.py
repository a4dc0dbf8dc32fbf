"""`cobyqa` on smooth functions: SciPy's options and codes, and what its models gain."""

import numpy as np
import pytest
from cases import BOWL, ROSENBROCK
from numpy.testing import assert_allclose

from minimize_ext import cobyla, cobyqa, minimize


def points_of(x0, **arguments):
    seen = []
    cobyqa(lambda x: (seen.append(x), BOWL.fun(x))[1], x0, maxfev=4, **arguments)
    return np.array(seen) - x0


def test_scipys_name_leads_here():
    assert minimize(BOWL.fun, BOWL.x0, method="COBYQA").nfev == BOWL.solve(cobyqa).nfev


@pytest.mark.parametrize(
    ("arguments", "status", "success"),
    [
        ({}, 0, True),
        ({"f_target": 1.0}, 1, True),
        ({"bounds": [(1, 1)]}, 2, True),
        ({"callback": lambda x: next(iter(()))}, 3, False),
        ({"maxfev": 9}, 5, False),
        ({"maxiter": 2}, 6, False),
        ({"constraints": {"type": "eq", "fun": lambda x: 1 + x @ x}}, -1, False),
    ],
)
def test_status_codes(arguments, status, success):
    result = cobyqa(BOWL.fun, BOWL.x0, **arguments)
    assert (result.status, result.success) == (status, success)
    assert (result.maxcv > 0) == (status == -1)
    if status in (1, 2, 3):  # SciPy's sentence says it all
        assert result.message.count(".") == 1


def test_a_stop_at_the_first_call_reports_the_violation():
    beyond = {"type": "ineq", "fun": lambda x: x[0] - 2}
    result = cobyqa(np.sum, [1.0, 1.0], constraints=beyond, callback=lambda x: next(iter(())))
    assert (result.nfev, result.maxcv) == (1, 1)


def test_the_final_radius_must_not_exceed_the_first():
    with pytest.raises(ValueError, match="final_tr_radius"):
        cobyqa(BOWL.fun, BOWL.x0, initial_tr_radius=0.1, final_tr_radius=1)


def test_the_first_radius_is_in_the_units_of_x_or_of_the_bounds():
    x0, bounds = np.ones(3), [(-1, 3), (-9, 11), (0, 2)]
    plain = points_of(x0, initial_tr_radius=0.1, bounds=bounds)
    scaled = points_of(x0, initial_tr_radius=0.1, bounds=bounds, scale=True)
    assert_allclose(plain[1:], np.eye(3) / 10)
    assert_allclose(scaled[1:], np.diag([0.2, 1, 0.1]))


def test_the_final_radius_sets_the_accuracy_and_wins_over_tol():
    coarse, fine = (BOWL.solve(cobyqa, tol=tol) for tol in (1e-2, 1e-7))
    assert coarse.success
    assert coarse.nfev < fine.nfev
    assert_allclose(fine.x, BOWL.solution, atol=1e-6)
    assert BOWL.solve(cobyqa, tol=1e-7, options={"final_tr_radius": 1e-2}).nfev == coarse.nfev


def test_feasibility_tol_accepts_a_violation():
    apart = {"type": "ineq", "fun": lambda x: [x[0] - 1e-3, -x[0]]}
    assert not BOWL.solve(cobyqa, constraints=apart).success
    assert BOWL.solve(cobyqa, constraints=apart, options={"feasibility_tol": 1e-2}).success


def test_recalled_points_save_calls_in_a_curved_valley():
    quadratic, linear = (ROSENBROCK.solve(method) for method in (cobyqa, cobyla))
    assert quadratic.success
    assert quadratic.nfev < 0.7 * linear.nfev


@pytest.mark.parametrize("method", [cobyla, cobyqa], ids=repr)
def test_steps_stop_short_of_a_bound_where_f_is_not_finite(method):
    weights, least = np.array([-6, -2, 1, 3]), []

    def entropy(x):
        least.append(x.min())
        with np.errstate(all="ignore"):
            return x @ (np.log(x) - weights)

    result = method(entropy, np.ones(4), bounds=[(0, None)] * 4)
    assert_allclose(result.x, np.exp(weights - 1), rtol=1e-3)
    assert least.count(0) < 25


def test_an_exponential_wall_does_not_swamp_the_models():
    with np.errstate(over="ignore"):
        result = cobyqa(lambda x: np.sum(np.exp(100 * x) / 100 - x), [-1.5, -2.5, -3, -2])
    assert result.success
    assert result.nfev < 450
