"""Small problems for any array library, and a way to put one to any method."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytest
from backends import like, namespace

import minimize_ext
from minimize_ext._front.batch import BATCH_SOLVERS
from minimize_ext._front.methods import METHODS


def each_method(where=lambda spec: True):
    """Parametrises a test with the methods whose declaration passes `where`."""
    chosen = [method for method in METHODS if where(method.spec)]
    return pytest.mark.parametrize("method", chosen, ids=lambda method: method.__name__)


def is_first_order(spec):
    return spec.gradient and not (spec.scipy_name or spec.residuals) and spec.hessian == "none"


def each_batch_method(where=lambda spec: True):
    """As `each_method`, among those that `minimize_batch` takes."""
    return each_method(lambda spec: spec.name in BATCH_SOLVERS and where(spec))


def gradient_in(result):
    """As in SciPy, the `jac` of `trust_constr` holds the constraints' Jacobians."""
    return result.grad if "lagrangian_grad" in result else result.jac


@dataclass(frozen=True)
class Case:
    """Half the sum of squared residuals, so that least-squares methods can take it too."""

    residuals: Callable
    jacobian: Callable
    x0: tuple
    solution: tuple
    bend: Callable = lambda x: 0.0
    """The part of the Hessian that the Jacobian does not give."""

    def fun(self, x):
        r = self.residuals(x)
        return r @ r / 2

    def jac(self, x):
        return self.residuals(x) @ self.jacobian(x)

    def hess(self, x):
        jacobian = self.jacobian(x)
        return jacobian.T @ jacobian + self.bend(x)

    def rescaled(self, f=1.0, x=1.0):
        """The same problem with f multiplied by `f` and the variables by `x`."""
        root = f**0.5
        return replace(
            self,
            residuals=lambda z: root * self.residuals(z / x),
            jacobian=lambda z: root / x * self.jacobian(z / x),
            bend=lambda z: f / x**2 * self.bend(z / x),
            x0=tuple(np.multiply(self.x0, x)),
            solution=tuple(np.multiply(self.solution, x)),
        )

    def inputs(self, method, derivatives=True):
        """The functions that `method` takes, by SciPy's names for them."""
        spec = method.spec
        given = {"fun": self.residuals if spec.residuals else self.fun}
        if derivatives and spec.gradient:
            given["jac"] = self.jacobian if spec.residuals else self.jac
        if derivatives and spec.hessian != "none":
            given["hess"] = self.hess
        return given

    def solve(self, method, x0=None, derivatives=True, wrap=lambda name, f: f, **arguments):
        """Minimise through `minimize_ext.minimize`, with each function passed through `wrap`."""
        given = {name: wrap(name, f) for name, f in self.inputs(method, derivatives).items()}
        x0 = np.array(self.x0) if x0 is None else x0
        return minimize_ext.minimize(x0=x0, method=method, **given, **arguments)


def linear_case(matrix, solution, x0):
    matrix = np.asarray(matrix, dtype=float)
    return Case(
        lambda x: like(x, matrix) @ (x - like(x, solution)),
        lambda x: like(x, matrix.copy()),
        tuple(x0),
        tuple(solution),
    )


# (x0 - 1)^2 + 3 (x1 + 2)^2
QUADRATIC = linear_case(np.diag([2**0.5, 6**0.5]), (1.0, -2.0), (3.0, 3.0))

_ROOT2 = 2**0.5
ROSENBROCK = Case(
    lambda x: _ROOT2 * namespace(x).stack([10 * (x[1] - x[0] * x[0]), 1 - x[0]]),
    lambda x: _ROOT2 * (like(x, [[0, 10], [-1, 0]]) + x[0] * like(x, [[-20, 0], [0, 0]])),
    (-1.2, 1.0),
    (1.0, 1.0),
    lambda x: (x[1] - x[0] * x[0]) * like(x, [[-400, 0], [0, 0]]),
)

# Smooth, convex near its minimum, not quadratic, and with a least value above zero.
_MIX = np.array([[2.0, 1, 0], [1, 3, 1], [0, -1, 2], [0, 0, 0]])
_CENTRE = (0.5, -1.0, 2.0)


def _mixed(x):
    return like(x, _MIX) @ (x - like(x, _CENTRE)) / 4 + like(x, [0, 0, 0, 1])


BOWL = Case(
    lambda x: namespace(x).sinh(_mixed(x)),
    lambda x: namespace(x).cosh(_mixed(x))[:, None] * like(x, _MIX / 4),
    (2.0, 1.0, 1.0),
    _CENTRE,
    lambda x: like(x, _MIX.T / 4) * namespace(x).sinh(_mixed(x)) ** 2 @ like(x, _MIX / 4),
)
