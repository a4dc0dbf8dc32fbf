"""Fit a logistic regression to data that stays on Dask workers. Only x and gradients travel.

It starts a small cluster on this machine. For a real one, pass the address of its scheduler.
"""

import argparse
import sys
from contextlib import ExitStack

import numpy as np
from dask.distributed import Client, LocalCluster
from scipy.optimize import minimize

from minimize_ext import lbfgsb

FEATURES = 30
TRUE_WEIGHTS = np.linspace(-1, 1, FEATURES)


def load_shard(number, rows):
    """Runs on a worker. A real program would read its share of the files here."""
    rng = np.random.default_rng(number)
    features = rng.normal(size=(rows, FEATURES))
    labels = np.sign(features @ TRUE_WEIGHTS + rng.logistic(size=rows))
    return features, labels


def shard_loss(shard, weights):
    """The summed loss of one shard and its gradient. Dask runs it where the shard is."""
    features, labels = shard
    margins = labels * (features @ weights)
    losses = np.logaddexp(0, -margins)
    return losses.sum(), -(labels * np.exp(-margins - losses)) @ features


def total_loss(weights, client, shards):
    parts = client.gather([client.submit(shard_loss, shard, weights) for shard in shards])
    losses, gradients = zip(*parts, strict=True)
    return sum(losses), sum(gradients)  # in a fixed order, so that runs repeat


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scheduler", help="address of a running Dask scheduler")
    parser.add_argument("--shards", type=int, default=4)
    parser.add_argument("--rows", type=int, default=50_000, help="rows in each shard")
    args = parser.parse_args()

    with ExitStack() as stack:
        cluster = args.scheduler or stack.enter_context(
            LocalCluster(
                n_workers=2,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
            )
        )
        client = stack.enter_context(Client(cluster))
        shards = client.map(load_shard, range(args.shards), rows=args.rows)
        x0 = np.zeros(FEATURES)
        result = minimize(total_loss, x0, args=(client, shards), jac=True, method=lbfgsb)

    rows = args.shards * args.rows
    error = abs(result.x - TRUE_WEIGHTS).max()
    print(result.message)
    print(f"{rows:,} rows in {args.shards} shards, {result.nfev} passes over them")
    kept, moved = 8 * rows * (FEATURES + 1), 8 * result.nfev * args.shards * 2 * FEATURES  # bytes
    print(f"Data left on the workers: {kept / 1e6:.0f} MB")
    print(f"Weights and gradients moved: {moved / 1e3:.0f} kB")
    print(f"Largest error of a weight: {error:.4f}")
    return 0 if result.success and error < 20 / rows**0.5 else 1


if __name__ == "__main__":
    sys.exit(main())
