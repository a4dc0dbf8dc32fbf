"""Swing a pendulum upright by pushing the cart that carries it: optimal control by collocation.

The variables are the state and the force at each of many times. The laws of motion link each time
to the next, so the Jacobian is a band. Only its pattern is given: no derivative of the motion is.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import Bounds, NonlinearConstraint, minimize
from scipy.sparse import eye_array, kron

from minimize_ext import trust_constr

CART, BOB, LENGTH, GRAVITY = 1.0, 0.3, 0.5, 9.81  # kg, kg, m, m/s²
DURATION, TRACK, STRONGEST = 2.0, 1.05, 12.0  # s, m, N

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--times", type=int, default=400)
parser.add_argument("--output", default="cart_pole.png")
args = parser.parse_args()
t, step = np.linspace(0, DURATION, args.times, retstep=True)
weights = step * np.r_[0.5, np.ones(args.times - 2), 0.5]


def defects(x):
    """By how much each step breaks the laws of motion, under the trapezoidal rule."""
    table = x.reshape(-1, 5)
    _, angle, speed, spin, force = table.T
    sin, cos = np.sin(angle), np.cos(angle)
    acceleration = (force + BOB * sin * (LENGTH * spin**2 + GRAVITY * cos)) / (CART + BOB * sin**2)
    angular_acceleration = -(acceleration * cos + GRAVITY * sin) / LENGTH
    rates = np.column_stack([speed, spin, acceleration, angular_acceleration])
    return (np.diff(table[:, :4], axis=0) - step * (rates[1:] + rates[:-1]) / 2).ravel()


def effort(x):
    force, gradient = x[4::5], np.zeros_like(x)
    gradient[4::5] = 2 * weights * force
    return weights @ force**2, gradient


# From hanging at rest to upright at rest, one metre on. Equal bounds fix these states.
first, last = np.zeros(5), np.array([1, np.pi, 0, 0, 0])
upper = np.tile([TRACK, np.inf, np.inf, np.inf, STRONGEST], (args.times, 1))
lower = -upper
lower[[0, -1], :4] = upper[[0, -1], :4] = first[:4], last[:4]

# The four defects of a step depend on the five variables at each of its ends.
neighbours = eye_array(args.times - 1, args.times) + eye_array(args.times - 1, args.times, k=1)
pattern = kron(neighbours, np.ones((4, 5)))
result = minimize(
    effort,
    np.linspace(first, last, args.times).ravel(),
    jac=True,
    method=trust_constr,
    bounds=Bounds(lower.ravel(), upper.ravel()),
    constraints=NonlinearConstraint(defects, 0, 0, finite_diff_jac_sparsity=pattern),
)
print(result.message)
print(f"{result.x.size} variables, {result.nit} iterations, {result.execution_time:.2f} s")
print(f"Effort {result.fun:.4f} N²s; the laws of motion hold to {result.constr_violation:.0e}")

position, angle, _, _, force = result.x.reshape(-1, 5).T
figure, (scene, push) = plt.subplots(1, 2, figsize=(10, 3.5), layout="constrained")
for k in np.linspace(0, args.times - 1, 30).astype(int):
    tip = position[k] + LENGTH * np.sin(angle[k]), -LENGTH * np.cos(angle[k])
    colour = plt.cm.viridis(t[k] / DURATION)
    scene.plot([position[k], tip[0]], [0, tip[1]], "-o", color=colour, markevery=[1])
scene.axvline(TRACK, color="grey", linestyle=":")
scene.set(aspect="equal", xlabel="position (m)", title="The pendulum, from dark to light")
push.plot(t, force)
push.hlines([-STRONGEST, STRONGEST], 0, DURATION, color="grey", linestyle=":")
push.set(xlabel="time (s)", title="The force on the cart (N)")
figure.savefig(args.output, dpi=90)

assert result.success and abs(defects(result.x)).max() < 1e-8
assert abs(force).max() <= STRONGEST and position.max() <= TRACK
