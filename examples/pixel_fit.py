"""Fit a fluorescence decay to every pixel of an image stack, all in one call."""

import argparse
import importlib
import sys
import time

import numpy as np

from minimize_ext import gauss_newton, minimize_batch

FRAMES, NOISE = 40, 0.02


def simulate(size):
    """The times, a stack of noisy frames with one dead pixel, and the true map of decay rates."""
    t = np.linspace(0.0, 5.0, FRAMES)
    row, column = np.ogrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    brightness = 1.0 + np.exp(-2 * (row**2 + column**2))
    rate = np.where((row - 0.2) ** 2 + column**2 < 0.2, 2.0, 0.9 + 0.2 * column)
    stack = brightness * np.exp(-rate * t[:, None, None]) + 0.1
    stack += np.random.default_rng(0).normal(0, NOISE, stack.shape)
    stack[:, 0, 0] = np.nan
    return t, stack, rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--xp", default="numpy", help="numpy or cupy")
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--size", type=int, default=192, help="pixels along each side")
    args = parser.parse_args()
    xp = importlib.import_module(args.xp)

    # x has a row of (brightness, rate, background) for each pixel, and `decays` a row of frames.
    def residuals(x, decays, t):
        return x[:, 0:1] * xp.exp(-x[:, 1:2] * t) + x[:, 2:3] - decays

    def jacobian(x, decays, t):
        shape = xp.exp(-x[:, 1:2] * t)
        return xp.stack([shape, -x[:, 0:1] * t * shape, xp.ones_like(shape)], axis=-1)

    t, stack, true_rate = simulate(args.size)
    t, true_rate = xp.asarray(t, dtype=args.dtype), xp.asarray(true_rate.ravel())
    decays = xp.asarray(stack.reshape(FRAMES, -1).T, dtype=args.dtype, order="C")
    x0 = xp.tile(xp.asarray([1.0, 1.0, 0.0], dtype=args.dtype), (len(decays), 1))

    began = time.perf_counter()
    result = minimize_batch(
        residuals,
        x0,
        args=(t,),
        data=(decays,),
        method=gauss_newton,
        jac=jacobian,
        bounds=[(0, None), (0, 20), (None, None)],
    )
    print(f"Fitted {len(decays)} pixels in {time.perf_counter() - began:.2f} s.")
    print(result.message)

    # If the fits and their error bars are right, these scores have a standard deviation of one.
    errors = (result.x[:, 1] - true_rate)[1:]
    scores = errors / xp.sqrt(result.covariance[1:, 1, 1])
    print(
        f"Error of the rates: {float(errors.std()):.4f}, or {float(scores.std()):.2f} error bars."
    )
    only_the_dead_pixel_failed = bool(result.success[1:].all()) and not bool(result.success[0])
    return 0 if only_the_dead_pixel_failed and 0.9 < float(scores.std()) < 1.15 else 1


if __name__ == "__main__":
    sys.exit(main())
