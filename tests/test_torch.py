"""With a tensor `x0`, derivatives come from autograd."""

import pickle
from collections import Counter

import numpy as np
import pytest
from cases import BOWL, ROSENBROCK, each_method
from numpy.testing import assert_allclose, assert_array_equal

import minimize_ext
from minimize_ext import adam, bfgs, lbfgsb, newton, newton_cg, trust_exact, trust_ncg

torch = pytest.importorskip("torch")


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.fixture(params=["views", "tensors"])
def route(request, monkeypatch):
    """The solver works on NumPy views of CPU tensors, or on tensors, as it does on a GPU."""
    if request.param == "tensors":
        monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)


@each_method()
def test_autograd_follows_the_path_of_exact_derivatives(method, route):
    calls, options = Counter(), {"maxiter": 4}

    def counted(name, function):
        return lambda x: (calls.update([name]), function(x))[1]

    result = BOWL.solve(method, tensor(BOWL.x0), False, counted, options=options)
    assert isinstance(result.x, torch.Tensor)
    assert not result.x.requires_grad
    assert calls == {"fun": result.nfev}
    # Given a matrix, some methods take other steps. The polish of `cmaes` takes differences.
    if method.spec.hessian != "products" and not method.spec.populations:
        assert_allclose(result.x, BOWL.solve(method, options=options).x, rtol=1e-9)


@each_method()
def test_every_method_converges_and_resumes(method, route):
    def solve(**options):
        return BOWL.solve(method, tensor(BOWL.x0), False, options=options)

    whole = solve(return_all=True)
    assert whole.success, whole.message
    assert_allclose(whole.x, BOWL.solution, atol=1e-3)
    assert isinstance(whole.allvecs[-1], torch.Tensor)
    first = pickle.loads(pickle.dumps(solve(maxiter=2)))
    assert_array_equal(solve(resume=first).x, whole.x)


@pytest.mark.parametrize("method", [newton_cg, trust_ncg], ids=repr)
def test_hessian_products_are_exact_and_reuse_the_graph(method, route):
    result = method(ROSENBROCK.fun, tensor(ROSENBROCK.x0))
    exact = method(
        ROSENBROCK.fun,
        ROSENBROCK.x0,
        jac=ROSENBROCK.jac,
        hessp=lambda x, p: ROSENBROCK.hess(x) @ p,
    )
    assert (result.nit, result.nhev) == (exact.nit, exact.nhev)
    assert result.nfev <= exact.nfev + 3


@pytest.mark.parametrize("method", [newton, trust_exact], ids=repr)
def test_dense_hessians_lead_off_a_saddle(method, route):
    result = method(lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, tensor([0, 0]))
    assert_allclose(abs(result.x), [0, 1], atol=1e-6)


@pytest.mark.parametrize("method", [newton, newton_cg], ids=repr)
def test_a_linear_function_has_no_second_graph(method):
    result = method(lambda x: x.sum(), tensor([0, 0]))
    assert "unbounded" in result.message


def test_the_limit_on_calls_covers_second_derivatives():
    for limit in range(1, 12):
        calls = []
        result = trust_ncg(
            lambda x, calls=calls: (calls.append(1), ROSENBROCK.fun(x))[1],
            tensor(ROSENBROCK.x0),
            maxfev=limit,
        )
        assert result.nfev == len(calls) <= limit


def test_the_users_tensors_and_modes_are_left_alone(route):
    x0, centre = tensor([3, 3]).requires_grad_(), tensor([1, 2]).requires_grad_()

    def fun(x, weights):
        assert isinstance(weights, np.ndarray)
        x -= centre
        return (torch.from_numpy(weights) * x**2).sum()

    with torch.no_grad():
        result = minimize_ext.minimize(fun, x0, np.array([1.0, 3.0]))
    assert_allclose(result.x, [1, 2], atol=1e-6)
    assert_array_equal(x0.detach(), 3)
    assert x0.grad is centre.grad is None


def test_the_result_and_the_callback_hold_tensors(route):
    seen = []
    result = lbfgsb(
        BOWL.fun,
        torch.tensor(BOWL.x0),
        bounds=torch.tensor([[-5.0, 5.0]] * 3),
        callback=lambda intermediate_result: seen.append(intermediate_result.x),
        history=True,
    )
    for array in (result.x, result.jac, result.hess_inv @ result.x, *seen):
        assert (type(array), array.dtype) == (torch.Tensor, torch.float32)
    assert type(result.fun) is float
    assert isinstance(result.history.fun, np.ndarray)


@pytest.mark.parametrize("outside", [np.inf, np.nan, 1e10])
def test_a_branch_may_return_a_constant(outside, route):
    def fun(x):
        return (10 * x - x.log()).sum() if (x > 0).all() else outside

    result = bfgs(fun, tensor([3, 0.5]))
    assert result.success
    assert_allclose(result.x, 0.1, atol=1e-6)


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: (x @ x).item(),
        lambda x: (x @ x).detach(),
        lambda x: x.detach() @ x.detach() * tensor(1).requires_grad_(),
    ],
)
def test_a_broken_graph_is_explained_and_differences_are_offered(fun, route):
    with pytest.raises(TypeError, match=r"Autograd cannot follow `fun`.*jac='2-point'"):
        bfgs(fun, tensor([3, 3]))
    assert_allclose(minimize_ext.minimize(fun, tensor([3, 3]), jac="3-point").x, 0, atol=1e-6)


def test_wrong_returns_are_explained(route):
    for fun, message in [(lambda x: x * x, "scalar value"), (lambda x: (x @ x, x), "jac=True")]:
        with pytest.raises(ValueError, match=message):
            bfgs(fun, tensor([3, 3]))


def test_tensors_reach_the_host_without_dlpack(route, monkeypatch, tmp_path):
    """Before PyTorch 2.9, a tensor's `__dlpack__` refused NumPy's request for a device."""
    monkeypatch.delattr(torch.Tensor, "__dlpack__")
    path, box = tmp_path / "run.npz", torch.tensor([[-5.0, 5.0]] * 3, dtype=torch.float64)
    lbfgsb(BOWL.fun, tensor(BOWL.x0), maxiter=2, checkpoint=path)
    for x in (
        lbfgsb(BOWL.fun, tensor(BOWL.x0), resume=path).x,
        minimize_ext.multistart(BOWL.fun, box, n_starts=2).x,
    ):
        assert_allclose(x, BOWL.solution, atol=1e-4)


def test_constraints_get_tensors():
    constraint = {"type": "eq", "fun": lambda x: torch.sum(x) - 1}
    result = minimize_ext.minimize(lambda x: x @ x, tensor([3, 1]), constraints=constraint)
    assert result.success
    assert_allclose(result.x, 0.5, atol=1e-6)


def test_mini_batches_of_tensors():
    features = torch.randn(64, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    result = adam(
        lambda w, rows, targets: torch.nn.functional.mse_loss(rows @ w, targets),
        tensor([0, 0]),
        data=(features, features @ tensor([1, -2])),
        batch_size=16,
        epochs=60,
        rng=0,
    )
    assert_allclose(result.x, [1, -2], atol=1e-2)
