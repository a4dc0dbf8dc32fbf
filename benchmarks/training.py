"""Networks given as modules, beside a plain `torch.optim.Adam` loop at 1e-3.

python -m benchmarks.training [--seeds 0 1 2] [epochs | no_rate]
"""

import argparse
import copy
import time
from functools import cache
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple

import torch
from sklearn.datasets import load_digits
from torch import nn

from minimize_ext import adam

from .harness import geometric_mean, report, side_by_side, wall_time

EPOCHS = 20


@cache
def digits():
    images, labels = load_digits(return_X_y=True)
    return torch.tensor(images / 16).float(), torch.tensor(labels)


@cache
def shifted_digits(count=6000):
    """Digits at random places in a noisy image of 14 by 14."""
    random = torch.Generator().manual_seed(0)
    small, labels = digits()
    chosen = torch.randint(len(labels), (count,), generator=random)
    images = 0.1 * torch.randn(count, 1, 14, 14, generator=random)
    places = torch.randint(7, (count, 2), generator=random)
    for image, digit, (i, j) in zip(images, small[chosen], places, strict=True):
        image[0, i : i + 8, j : j + 8] += digit.view(8, 8)
    return images, labels[chosen]


@cache
def waves():
    random = torch.Generator().manual_seed(0)
    x = torch.randn(8000, 8, generator=random)
    y = (2 * x[:, :1]).sin() + x[:, 1:2] * x[:, 2:3] + x[:, 3:4].abs()
    return x, y + 0.1 * torch.randn(8000, 1, generator=random)


def layers(*widths, after=lambda width: [nn.ReLU()]):
    hidden = [part for a, b in pairwise(widths[:-1]) for part in (nn.Linear(a, b), *after(b))]
    return nn.Sequential(*hidden, nn.Linear(*widths[-2:]))


def cnn():
    stages = [
        [nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)] for a, b in [(1, 8), (8, 16)]
    ]
    return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), nn.Linear(144, 10))


def classification(model, x, y):
    return nn.functional.cross_entropy(model(x), y)


def regression(model, x, y):
    return nn.functional.mse_loss(model(x), y)


class Job(NamedTuple):
    model: Any
    data: Any
    loss: Any = classification
    batch_size: int = 32


JOBS = {
    "MLP": Job(lambda: layers(64, 128, 10), digits),
    "wide MLP": Job(
        lambda: nn.Sequential(nn.Flatten(), layers(196, 256, 256, 10)),
        shifted_digits,
        batch_size=64,
    ),
    "CNN": Job(cnn, shifted_digits, batch_size=64),
    "deep MLP": Job(lambda: layers(*[64] * 7, 10), digits),
    "dropout": Job(
        lambda: layers(64, 128, 10, after=lambda _: [nn.ReLU(), nn.Dropout(0.3)]), digits
    ),
    "batch norm": Job(
        lambda: layers(64, 64, 64, 10, after=lambda n: [nn.BatchNorm1d(n), nn.ReLU()]), digits
    ),
    "regression": Job(
        lambda: layers(8, 64, 64, 1, after=lambda _: [nn.Tanh()]), waves, regression, 64
    ),
}


def plain_loop(job, model, epochs=EPOCHS):
    optimiser, (x, y) = torch.optim.Adam(model.parameters(), lr=1e-3), job.data()
    for _ in range(epochs):
        for rows in torch.randperm(len(y)).split(job.batch_size):
            optimiser.zero_grad()
            job.loss(model, x[rows], y[rows]).backward()
            optimiser.step()


def train(job, model, method=adam, **options):
    return method(job.loss, model, data=job.data(), batch_size=job.batch_size, **options)


def score(job, model):
    """The loss on all the data, without dropout, and with the batch statistics of them all."""
    model = copy.deepcopy(model)
    for layer in model.modules():
        layer.train(not isinstance(layer, nn.Dropout))
    with torch.no_grad():
        return job.loss(model, *job.data()).item()


def epochs_to_reach(job, model, target):
    """The least `epochs` with which a run without a rate returns a loss of at most `target`."""
    result = None
    for epochs in range(1, 3 * EPOCHS):
        result = train(job, model, epochs=epochs, resume=result)
        if score(job, model) <= target:
            return epochs
    return inf


def fresh(job, seed):
    torch.manual_seed(seed)
    return job.model()


def time_epochs(seeds):
    for name, job in JOBS.items():
        for epochs in (2, EPOCHS) if name in ("wide MLP", "CNN") else (EPOCHS,):
            times = side_by_side(
                wall_time,
                lambda job=job, k=epochs: train(
                    job, fresh(job, seeds[0]), epochs=k, learning_rate=1e-3
                ),
                lambda job=job, k=epochs: plain_loop(job, fresh(job, seeds[0]), k),
            )
            report(f"{name}, {epochs} epochs at a given rate", times, 1, 1.3)


def time_without_a_rate(seeds):
    ratios = []
    for name, job in JOBS.items():
        for seed in seeds:
            model, began = fresh(job, seed), time.perf_counter()
            plain_loop(job, model)
            peer, target = time.perf_counter() - began, score(job, model)
            epochs, ours = epochs_to_reach(job, fresh(job, seed), target), inf
            if epochs < inf:
                ours = wall_time(
                    lambda job=job, s=seed, k=epochs: train(job, fresh(job, s), epochs=k)
                )
            case = f"{name}, seed {seed}: to {target:.3g} in {epochs} epochs"
            ratios.append(report(case, (ours, peer), 2, 4))
    print(f"Geometric mean {geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("part", nargs="?", choices=["epochs", "no_rate"])
    arguments = parser.parse_args()
    if arguments.part != "no_rate":
        time_epochs(arguments.seeds)
    if arguments.part != "epochs":
        time_without_a_rate(arguments.seeds)


if __name__ == "__main__":
    main()
