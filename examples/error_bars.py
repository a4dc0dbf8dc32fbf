"""Fit a faint peak over a falling background, with standard errors and profile intervals.

The counts are simulated. With so few events in the peak, the likelihood of its width is far from a
parabola, and the interval says more than the standard error.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from minimize_ext import lbfgsb, plot, uncertainty

ENERGY = np.linspace(100, 160, 61)
TRUTH = {"events": 70.0, "mass": 125.0, "width": 2.0, "background": 40.0, "fall": 0.03}


def expected(p):
    bell = np.exp(-(((ENERGY - p["mass"]) / p["width"]) ** 2) / 2) / (2 * np.pi) ** 0.5
    return p["events"] * bell / p["width"] + p["background"] * np.exp(-p["fall"] * (ENERGY - 100))


def poisson(p, counts):
    """The negative log-likelihood, up to a constant."""
    means = expected(p)
    return np.sum(means - counts * np.log(means))


counts = np.random.default_rng(1).poisson(expected(TRUTH))
start = {"events": 50, "mass": 124, "width": 3, "background": 30, "fall": 0.02}
bounds = {"events": (0, None), "mass": (110, 150), "width": (0.3, 20), "background": (1, None)}
fit = lbfgsb(poisson, start, args=(counts,), bounds=bounds)
errors = uncertainty(poisson, fit, args=(counts,))
print(errors, end="\n\n")

shown, covered = ("events", "mass", "width"), []
figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for name, ax in zip(shown, axes, strict=True):
    low, high = errors.interval(name)
    print(f"{name:7} 95% interval {low:7.2f} to {high:7.2f}, true value {TRUTH[name]}")
    covered.append(low < TRUTH[name] < high)
    plot.profile(errors, name, ax)
figure.savefig("error_bars.png", dpi=80)
print("Wrote error_bars.png")

if not (fit.success and errors.valid and all(covered)):
    sys.exit("The fit has missed the true values.")
