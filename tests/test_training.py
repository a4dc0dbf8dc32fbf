"""Networks on mini-batches with no learning rate, and PyTorch's less usual operations."""

from itertools import pairwise

import numpy as np
import pytest
from cases import each_method
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes, load_digits, load_wine

from minimize_ext import adam, lbfgsb, sgd

torch = pytest.importorskip("torch")
nn = torch.nn

IMAGES, LABELS = load_digits(return_X_y=True)
DATA = torch.tensor(IMAGES / 16).float(), torch.tensor(LABELS)
TARGET = torch.tensor([1.0, 2])


def network(depth, *after, seed=0):
    torch.manual_seed(seed)
    hidden = [layer for _ in range(depth) for layer in (nn.Linear(64, 64), nn.ReLU(), *after)]
    return nn.Sequential(*hidden, nn.Linear(64, 10))


def loss(model, images, labels):
    return nn.functional.cross_entropy(model(images), labels)


def test_dropout_trains_better_than_at_the_usual_rate():
    tuned, usual = (
        adam(loss, network(1, nn.Dropout(0.3)), data=DATA, epochs=10, learning_rate=rate).x.eval()
        for rate in (None, 1e-3)
    )
    assert loss(tuned, *DATA) < loss(usual, *DATA) / 2


@pytest.mark.parametrize("seed", [0, 7])
def test_the_search_for_a_rate_spares_a_deep_network(seed):
    assert sgd(loss, network(6, seed=seed), data=DATA, epochs=30).fun < 1


@pytest.mark.parametrize("method", [sgd, lbfgsb])
def test_a_dead_network_is_no_success(method):
    model = network(2)
    nn.init.constant_(model[0].bias, -50)
    result = method(loss, model, tuple(part[:100] for part in DATA))
    assert not result.success and "ReLU" in result.message


@pytest.mark.parametrize("widths", [[8], [8, 8]], ids=str)
@pytest.mark.parametrize(("method", "key"), [(adam, "data"), (adam, "args"), (lbfgsb, "args")])
def test_a_saturated_network_is_no_success(method, key, widths):
    data = tuple(
        torch.tensor(part).float() for part in load_diabetes(return_X_y=True, scaled=False)
    )
    torch.manual_seed(0)
    hidden = [part for a, b in pairwise([10, *widths]) for part in (nn.Linear(a, b), nn.Tanh())]
    model = nn.Sequential(*hidden, nn.Linear(8, 1))
    result = method(lambda m, x, y: (m(x)[:, 0] - y).square().mean(), model, **{key: data})
    assert result.fun > 0.99 * data[1].var()  # it predicts a constant
    assert not result.success and "saturated" in result.message


def test_reviews_cost_a_small_share_of_the_training():
    rows = []
    adam(lambda *a: rows.append(len(a[1])) or loss(*a), network(1), data=DATA, epochs=5)
    assert sum(rows) < (5 + 2 + 2) * len(LABELS)  # all the rows are read at the start and the end


def test_a_data_loader_with_batch_normalisation():
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*DATA), 64, shuffle=True)
    result = adam(loss, network(1, nn.BatchNorm1d(64)), data=loader, epochs=4)
    assert result.epochs == 4 and loss(result.x.eval(), *DATA) < 0.15


def test_half_precision_trains_with_no_rate():
    data = DATA[0].bfloat16(), DATA[1]
    result = adam(loss, network(1).bfloat16(), data=data, epochs=6)
    assert result.epochs == 6 and result.fun < 0.1


def test_a_bad_gradient_at_the_start_is_not_blamed_on_the_rate():
    options = {"data": (DATA[0],), "learning_rate": 0.1}
    result = adam(lambda w, X: (X @ w).abs().sqrt().mean(), torch.zeros(64), **options)
    assert "not finite at the start" in result.message


def test_a_value_that_is_not_finite_at_the_start_is_named():
    result = adam(lambda w, X: (X @ w).log().mean(), torch.zeros(64), data=(DATA[0],))
    assert "not finite at the start" in result.message


def test_an_interrupted_module_holds_the_last_iterate():
    model, seen = network(1), []

    def fun(model):
        if len(seen) == 3:
            raise KeyboardInterrupt
        return loss(model, *DATA)

    with pytest.raises(KeyboardInterrupt):
        lbfgsb(fun, model, callback=lambda model: seen.append(model[0].bias.clone()))
    assert torch.equal(model[0].bias, seen[-1])


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x * x

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, g):
        return 2 * context.saved_tensors[0] * g


def distances(x):
    corners = x.new_tensor([[0, 0], [4, 0], [0, 3]])
    return torch.cdist(x[None], corners)[0] - (TARGET - corners).norm(dim=1)


def under_autocast(x):
    with torch.autocast("cpu"):
        return torch.eye(2) @ x[:, None] - TARGET[:, None].bfloat16()


RESIDUALS = {
    "cdist": (distances, torch.float64),
    "once_differentiable": (lambda x: Square.apply(x) - TARGET**2, torch.float64),
    "autocast": (under_autocast, torch.float32),
    "half": (lambda x: x - TARGET.half(), torch.float16),
}


@each_method()
@pytest.mark.parametrize("case", RESIDUALS)
def test_less_usual_operations_in_every_method(method, case):
    residuals, dtype = RESIDUALS[case]
    calls = []

    def fun(p):
        calls.append(p["x"].dtype)
        r = residuals(p["x"]).ravel()
        return r if method.spec.residuals else r.square().sum()

    result = method(fun, {"x": torch.tensor([2.5, 3], dtype=dtype)})
    assert result.success and result.nfev == len(calls) and {*calls} == {dtype}
    assert_allclose(np.array(result.x["x"].tolist()), TARGET.numpy(), atol=0.05)


def test_inference_mode_is_named():
    with torch.inference_mode(), pytest.raises(RuntimeError, match="inference_mode"):
        lbfgsb(lambda x: (x**2).sum(), torch.ones(2))


def test_at_a_given_rate_only_steps_change_the_buffers():
    batches = [*zip(*(part[:256].split(32) for part in DATA), strict=True)]
    ours, theirs = network(1, nn.BatchNorm1d(64)), network(1, nn.BatchNorm1d(64))
    sgd(loss, ours, data=batches, learning_rate=0.1, epochs=2)
    optimiser = torch.optim.SGD(theirs.parameters(), lr=0.1)
    for batch in batches * 2:
        optimiser.zero_grad()
        loss(theirs, *batch).backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=1e-4, rtol=0)


def test_a_list_of_batches_whose_tensors_have_one_shape():
    batches = [[part, part] for part in DATA[0][:128].split(32)]
    result = adam(
        lambda m, x, y: (m(x) - y).square().mean(), nn.Linear(64, 64), data=batches, epochs=2
    )
    assert result.nit == 8


@pytest.mark.parametrize("after", [[nn.ReLU(), nn.Dropout(0.1)], [nn.Tanh()]], ids=str)
def test_raw_features_neither_freeze_the_rate_nor_pass_for_convergence(after):
    features, labels = load_wine(return_X_y=True)
    data = torch.tensor(features).float(), torch.tensor(labels)

    torch.manual_seed(0)
    layers = nn.Linear(13, 32), *after, nn.Linear(32, 32), *after, nn.Linear(32, 3)
    result = adam(loss, nn.Sequential(*layers), data=data, epochs=150, history=True)
    assert not result.success and result.nit == 150 * 6  # it has stayed on batches
    assert result.fun < 0.75 and np.nanmedian(result.history["learning_rate"]) > 5e-4


def test_a_loader_that_is_sorted_by_class():
    order = DATA[1].argsort()
    batches = [*zip(*(part[order].split(32) for part in DATA), strict=True)]
    tuned, usual = (
        adam(loss, network(1), data=batches, epochs=10, learning_rate=rate).fun
        for rate in (None, 1e-3)
    )
    assert tuned < usual
