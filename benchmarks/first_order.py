"""Adam's overhead beside PyTorch's fused Adam, and its peak memory.

python -m benchmarks.first_order
"""

import numpy as np
import torch

from minimize_ext import adam

from .harness import overhead, peak_vectors, report, side_by_side, through_scipy

MODES = {"self-tuning": {}, "learning_rate=0.01": {"learning_rate": 0.01}}
MOST_VECTORS = 7


def ellipse(n):
    """A quadratic with its gradient, which allocates nothing but the gradient."""
    curvatures = np.geomspace(1, 10, n)

    def fun(x):
        g = curvatures * x
        return np.einsum("i,i", g, x) / 2, g

    return fun


def chain(n):
    """A quadratic whose variables are coupled, so that Adam's scaling does not solve it at once."""
    target = np.cos(np.arange(n - 1))

    def fun(x):
        stretch = x[1:] - x[:-1] - target
        g = 1e-3 * x
        g[1:] += stretch
        g[:-1] -= stretch
        return (np.einsum("i,i", stretch, stretch) + 1e-3 * np.einsum("i,i", x, x)) / 2, g

    return fun


def torch_adam(fun, x0, iterations):
    def solve(meter):
        x = torch.tensor(x0, requires_grad=True)
        optimizer = torch.optim.Adam([x], lr=0.01, fused=True)
        view = x.detach().numpy()

        @meter
        def evaluate():
            x.grad = torch.from_numpy(fun(view)[1])

        for _ in range(iterations):
            evaluate()
            optimizer.step()

    return solve


def main():
    for n, iterations, at_least, aim in ((10, 300, 3, 8), (1_000_000, 200, 1, 1.5)):
        fun, x0 = chain(n), np.random.default_rng(0).normal(size=n)
        for mode, options in MODES.items():
            ours = through_scipy(adam, fun, x0, jac=True, options={"maxiter": iterations} | options)
            times = side_by_side(overhead, ours, torch_adam(fun, x0, iterations))
            report(f"adam, {mode}, n = {n:,}", times, at_least, aim)

    n = 200_000
    fun, x0 = ellipse(n), np.ones(n)
    for mode, options in MODES.items():
        vectors = peak_vectors(lambda options=options: adam(fun, x0, jac=True, **options), n)
        vectors -= peak_vectors(lambda: fun(x0), n)
        verdict = "met" if vectors <= MOST_VECTORS else "MISSED"
        print(
            f"adam, {mode}, a whole run: {vectors:.1f} vectors beside the objective's own, "
            f"target {MOST_VECTORS}: {verdict}"
        )


if __name__ == "__main__":
    main()
