"""A `torch.nn.Module` as `x0`."""

import copy

import pytest
from cases import each_method, gradient_in
from numpy.testing import assert_allclose

from minimize_ext import adam, check_gradient, check_optimality, lbfgsb, sgd, tnc

torch = pytest.importorskip("torch")
nn = torch.nn

INPUTS = torch.randn(32, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS @ INPUTS.new_tensor([[1], [-2]]) + 3


@pytest.fixture
def line():
    torch.manual_seed(0)
    return nn.Linear(2, 1, dtype=torch.float64)


def errors(model):
    return model(INPUTS) - TARGETS


def loss(model, inputs=INPUTS, targets=TARGETS):
    return (model(inputs) - targets).square().mean()


def values(model):
    return nn.utils.parameters_to_vector(model.parameters()).detach().clone()


@each_method()
def test_the_module_holds_the_answer_in_its_own_parameters(method, line):
    weight = line.weight
    result = method(errors if method.spec.residuals else loss, line)
    assert result.success and result.x is line
    assert line.weight is weight and weight.requires_grad and weight.grad is None
    assert_allclose(values(line), [1, -2, 3], atol=1e-3)
    if method.spec.gradient:
        assert gradient_in(result)["weight"].shape == (1, 2)


def test_frozen_and_tied_parameters_and_buffers_are_as_under_torch_optim():
    torch.manual_seed(0)
    layers = nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Tanh(), nn.Linear(2, 2), nn.Linear(2, 1)
    ours = nn.Sequential(*layers).double()
    ours[3].weight = ours[0].weight
    ours[4].weight.requires_grad_(False)
    theirs, calls = copy.deepcopy(ours), []
    optimiser = torch.optim.SGD(theirs.parameters(), lr=0.05)
    for _ in range(5):
        optimiser.zero_grad()
        loss(theirs).backward()
        optimiser.step()
    sgd(lambda model: calls.append(1) or loss(model), ours, learning_rate=0.05, maxiter=5)
    assert_allclose(values(ours), values(theirs), atol=1e-12)
    assert ours[3].weight is ours[0].weight
    assert ours[1].num_batches_tracked == len(calls) and ours[1].running_mean.any()


def test_a_recurrent_layer_which_keeps_its_own_list_of_weights():
    torch.manual_seed(0)
    model = nn.GRU(2, 1).double()

    def fun(model):
        return (model(INPUTS[:4])[0] - 0.5).square().mean()

    before, result = fun(model).item(), lbfgsb(fun, model, maxiter=10)
    assert fun(model).item() == pytest.approx(result.fun) and result.fun < before / 10


def test_mini_batches_and_resuming(line):
    options = {"data": (INPUTS, TARGETS), "batch_size": 8, "learning_rate": 0.1}
    whole = adam(loss, copy.deepcopy(line), epochs=60, **options).x
    adam(loss, line, epochs=60, resume=adam(loss, line, epochs=3, **options), **options)
    assert_allclose(values(line), values(whole), atol=1e-12)
    assert_allclose(values(line), [1, -2, 3], atol=1e-2)


def test_a_callback_sees_the_present_point_and_cannot_corrupt_the_run(line):
    seen = []

    def callback(intermediate_result):
        seen.append(loss(intermediate_result.x).item() - intermediate_result.fun)
        nn.init.zeros_(line.weight)

    lbfgsb(loss, line, callback=callback)
    assert seen and max(map(abs, seen)) < 1e-12
    assert_allclose(values(line), [1, -2, 3], atol=1e-4)


def test_an_error_leaves_the_module_whole(line):
    weight, before = line.weight, values(line)
    with pytest.raises(ZeroDivisionError):
        lbfgsb(lambda model: 1 / 0, line)
    assert line.weight is weight and torch.equal(values(line), before)


def test_bounds_by_name(line):
    lbfgsb(loss, line, bounds={"weight": (0, None), "bias": (1, 1)})
    assert line.weight[0, 0] > 0 and line.weight[0, 1] == 0 and line.bias == 1


def test_half_precision(line):
    line.bfloat16()
    adam(lambda model: loss(model, INPUTS.bfloat16()), line, learning_rate=0.05, maxiter=300)
    assert line.weight.dtype == torch.bfloat16
    assert_allclose(values(line).float(), [1, -2, 3], atol=0.05)


def test_the_checks(line):
    def jac(model):
        return {"bias": 2 * errors(model).mean(0), "weight": errors(model).T @ INPUTS / 16}

    start = values(line).tolist()
    assert check_gradient(loss, line, jac)
    assert values(line).tolist() == start
    assert not check_optimality(loss, line, jac="3-point")
    assert not check_optimality(loss, line)
    assert values(line).tolist() == start
    assert check_optimality(loss, lbfgsb(loss, line, jac=jac).x, jac=jac)


def test_what_a_module_cannot_do(line):
    for options in ({"workers": map}, {"vectorized": True}, {"xp": torch}):
        with pytest.raises(ValueError, match="cannot be used with a module"):
            lbfgsb(loss, line, **options)
    with pytest.raises(ValueError, match="no trainable parameters"):
        lbfgsb(loss, line.requires_grad_(False))


def test_bounds_from_an_iterator_hold_where_second_derivatives_fail():
    def fun(x):  # `cdist` can be differentiated only once
        return torch.cdist(x[None], x.new_tensor([[2, 3]])).square().sum()

    x0 = torch.zeros(2, dtype=torch.float64)
    x = tnc(fun, x0, bounds=zip([0, 0], [1, 1], strict=True)).x
    assert x.tolist() == [1, 1]
    assert check_optimality(fun, x.new_tensor([2, 1]), bounds=iter([(0, 5), (0, 1)]))
