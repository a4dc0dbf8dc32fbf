"""Multinomial logistic regression on scikit-learn's digits, by `adam` and by `lbfgsb`.

python examples/digits.py [--xp cupy] [--dtype float32]
"""

import argparse
import importlib
import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from minimize_ext import adam, lbfgsb, minimize

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--xp", default="numpy", help="the array library")
parser.add_argument("--dtype", default="float64")
args = parser.parse_args()
xp = importlib.import_module(args.xp)

pixels, labels = load_digits(return_X_y=True)
pixels = pixels / 16
rows, features = pixels.shape
PENALTY = 1 / rows  # scikit-learn's default, C = 1, for a loss that is a mean


def scores(parameters, X):
    table = parameters.reshape(features + 1, 10)
    return X @ table[:-1] + table[-1]


def loss(parameters, X, Y):
    """The mean cross-entropy of these rows plus a penalty on the weights, and its gradient."""
    weights = parameters.reshape(features + 1, 10)[:-1]
    z = scores(parameters, X)
    z = z - z.max(axis=1, keepdims=True)
    log_p = z - xp.log(xp.exp(z).sum(axis=1, keepdims=True))
    error = (xp.exp(log_p) - Y) / len(X)
    value = PENALTY / 2 * (weights * weights).sum() - (Y * log_p).sum() / len(X)
    gradient = xp.concatenate([(X.T @ error + PENALTY * weights).ravel(), error.sum(axis=0)])
    return value, gradient


X = xp.asarray(pixels, dtype=args.dtype)
Y = xp.asarray(np.eye(10)[labels], dtype=args.dtype)
x0 = xp.zeros((features + 1) * 10, dtype=args.dtype)

reference = LogisticRegression(tol=1e-10, max_iter=10_000).fit(pixels, labels)
expected = xp.asarray(np.vstack([reference.coef_.T, reference.intercept_]).ravel(), dtype=X.dtype)
least = float(loss(expected, X, Y)[0])
print(f"scikit-learn  loss {least:.8f}")

fits = {
    "adam": minimize(loss, x0, jac=True, method=adam, options={"data": (X, Y), "batch_size": 64}),
    "lbfgsb": minimize(loss, x0, args=(X, Y), jac=True, method=lbfgsb),
}
all_agree = True
for name, fit in fits.items():
    same = float((scores(fit.x, X).argmax(axis=1) == scores(expected, X).argmax(axis=1)).mean())
    print(f"{name:13} loss {fit.fun:.8f}, {fit.nit:5} steps, same label for {same:.2%} of digits")
    all_agree &= fit.success and abs(fit.fun - least) < 1e-4 * least and same > 0.999
sys.exit(0 if all_agree else "A fit disagrees with scikit-learn's.")
