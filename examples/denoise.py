"""Total-variation denoising of a one-megapixel image with `newton_cg`, on NumPy or CuPy.

The objective is |u - noisy|² / 2 + WEIGHT * sum(sqrt(|grad u|² + SMOOTHING²)). Its Hessian has a
million rows, and is only ever multiplied by.
"""

import argparse
import importlib
import math
import time

import numpy as np

import minimize_ext

NOISE, WEIGHT, SMOOTHING = 0.1, 0.1, 0.05

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--size", type=int, default=1000, help="pixels along each side")
parser.add_argument("--xp", default="numpy", help="numpy or cupy")
parser.add_argument("--dtype", default="float64")
args = parser.parse_args()
xp = importlib.import_module(args.xp)
shape = (args.size, args.size)

rows, columns = np.indices(shape) / args.size
disc = (rows - 0.4) ** 2 + (columns - 0.4) ** 2 < 0.06
bar = (abs(rows - 0.65) < 0.15) & (abs(columns - 0.6) < 0.3)
picture = 0.2 * rows + 0.5 * disc + 0.3 * bar
clean = xp.asarray(picture, dtype=args.dtype)
noisy = clean + xp.asarray(np.random.default_rng(0).normal(0, NOISE, shape), dtype=args.dtype)


def differences(u):
    """From each pixel to the one below and the one to its right; zero at the image's edge."""
    down, right = xp.zeros_like(u), xp.zeros_like(u)
    xp.subtract(u[1:], u[:-1], out=down[:-1])
    xp.subtract(u[:, 1:], u[:, :-1], out=right[:, :-1])
    return down, right


def divergence(down, right):
    """Minus the transpose of `differences`."""
    total = down + right
    total[1:] -= down[:-1]
    total[:, 1:] -= right[:, :-1]
    return total


class Objective:
    """Keeps what the products with one Hessian have in common."""

    def __init__(self):
        self.u = None

    def value_and_gradient(self, u):
        down, right = differences(u)
        length = xp.sqrt(down * down + right * right + SMOOTHING**2)
        self.u, self.down, self.right = u, down / length, right / length
        self.diffusivity = WEIGHT / length
        error = u - noisy
        value = xp.vdot(error, error) / 2 + WEIGHT * length.sum()
        return value, error - WEIGHT * divergence(self.down, self.right)

    def hessp(self, u, p):
        if not xp.array_equal(u, self.u):
            self.value_and_gradient(u)
        down, right = differences(p)
        along = self.down * down + self.right * right
        down -= self.down * along
        right -= self.right * along
        return p - divergence(self.diffusivity * down, self.diffusivity * right)


def decibels(image):
    return -10 * math.log10(float(xp.mean((image - clean) ** 2)))


objective = Objective()
began = time.perf_counter()
result = minimize_ext.minimize(
    objective.value_and_gradient,
    noisy,
    jac=True,
    hessp=objective.hessp,
    method=minimize_ext.newton_cg,
    options={"xtol": 1e-4},  # a fortieth of one grey level in 256
)
seconds = time.perf_counter() - began

print(result.message)
print(f"{noisy.size:,} pixels: {result.nit} iterations, {result.nhev} products, {seconds:.1f} s")
print(
    f"Peak signal-to-noise ratio: {decibels(noisy):.1f} dB before, {decibels(result.x):.1f} after"
)
if not (result.success and decibels(result.x) > decibels(noisy) + 5):
    raise SystemExit("The image was not denoised.")
