"""Problems on which runs end wrongly, by kind, each with its least value.

Every function takes a point or rows of points, so that batches can use it too. Derivatives come
from the complex step, which is exact to rounding.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares, linprog
from scipy.special import expit

NO_MINIMUM = -np.inf


@dataclass
class Pathology:
    name: str
    model: Callable
    """Gives f, or with `squares` the residuals."""
    x0: np.ndarray
    least: float
    slack: float
    """How far above `least` a success may be."""
    squares: bool = False
    spoil: Callable | None = None
    """Adds noise to what `model` gives. Such a problem has no derivatives."""
    bounds: list | None = None

    def exact(self, x):
        values = self.model(x)
        return (values * values).sum(-1) / 2 if self.squares else values

    def fun(self, x):
        return self.spoil(self.exact(x), x) if self.spoil else self.exact(x)

    def jac(self, x):
        return complex_step(self.exact, x)

    def residual_jac(self, x):
        return complex_step(self.model, x)


def complex_step(function, x):
    return np.stack([function(x + 1e-100j * e).imag * 1e100 for e in np.eye(x.shape[-1])], -1)


def magnitude(z):
    return z * np.sign(z.real)


def softplus(z):
    return (z + magnitude(z)) / 2 + np.log(1 + np.exp(-magnitude(z)))


def rosenbrock(x):
    return np.concatenate([10 * (x[..., 1:] - x[..., :-1] ** 2), 1 - x[..., :-1]], -1)


def logistic(name, columns, rng):
    """A logistic regression from zero. Newton's method on orthonormal columns gives its least."""
    basis = np.linalg.qr(columns / abs(columns).max(0))[0]
    (m, n), w = basis.shape, np.zeros(basis.shape[1])
    y = rng.random(m) < expit(basis @ rng.normal(size=n) * (2 * m / n) ** 0.5)

    def loss(t):
        return (softplus(t) - y * t).sum(-1)

    for _ in range(40):
        p = expit(basis @ w)
        w -= np.linalg.solve(basis.T * (p * (1 - p)) @ basis, (p - y) @ basis)
    return Pathology(name, lambda b: loss(b @ columns.T), np.zeros(n), loss(basis @ w), 1e-4)


def linear(name, columns, rng):
    basis = np.linalg.qr(columns / abs(columns).max(0))[0]
    m, n = basis.shape
    y = basis @ rng.normal(size=n) * m**0.5 + rng.normal(size=m)
    least = np.sum((y - basis @ (y @ basis)) ** 2) / 2
    return Pathology(name, lambda b: b @ columns.T - y, np.zeros(n), least, 1e-4, True)


def fit(name, curve, truth, x0, rng, error=0.01):
    """A curve fit. Its least cost is the one next to the true parameters."""
    truth = np.array(truth, float)
    y = curve(*truth)
    y = y + error * y.std() * rng.normal(size=y.shape)

    def residuals(p):
        return curve(*np.moveaxis(p, -1, 0)[..., None]) - y

    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": None}
    least = least_squares(lambda z: residuals(z * truth), truth**0, "cs", **tight).cost
    return Pathology(name, residuals, np.array(x0, float), least, 1e-5 * least, True)


def units(rng):
    for unit in ([1e8, 1e8], [1e-8, 1e-8], [1e-6, 1e5]):
        for start in ([-1.2, 1], [0, 0]):
            model = lambda x, unit=unit: 1e-7 * rosenbrock(x / unit)  # noqa: E731
            x0 = np.multiply(start, unit)
            yield Pathology(f"Rosenbrock in {unit} from {start}", model, x0, 0, 1e-20, True)
    for n, decades in ((3, 10), (6, 5), (20, 3)):
        columns = rng.normal(1, 1, (200, n)) * 10 ** rng.uniform(-decades, decades, n)
        yield logistic(f"{n} columns over 1e±{decades}", columns, rng)
    t = np.linspace(0, 5e-6, 30)
    decay = lambda a, k, c: a * np.exp(-t / k) + c  # noqa: E731
    yield fit("a decay in microseconds", decay, [3e4, 1e-6, 1e4], [2e4, 2e-6, 2e4], rng)
    yield Pathology(
        "a peak at a date",
        lambda x: (x[..., 1] - 2) ** 2 - np.exp(-((x[..., 0] - 1.7e9) ** 2)),
        np.array([1.7e9 + 0.7, 1]), -1, 1e-6,
    )  # fmt: skip
    yield Pathology(
        "a large constant", lambda x: 1e9 + (rosenbrock(x) ** 2).sum(-1),
        np.array([-1.2, 1]), 1e9, 1e-4,
    )  # fmt: skip


def valleys(rng):
    year, one = rng.uniform(2000, 2025, 200), np.ones(200)
    tables = {
        "year": [one, year],
        "year and its square": [one, year, year**2],
        "Unix time": [one, 1.7e9 + rng.uniform(0, 3e7, 200)],
        "Unix time within a week": [one, 1.7e9 + rng.uniform(0, 6e5, 200), rng.normal(size=200)],
        "latitude and price": [one, rng.normal(47.6, 0.1, 200), rng.lognormal(11, 0.5, 200), year],
        "year and 14 others": [one, year, *rng.normal(3, 1, (14, 200))],
    }
    for name, columns in tables.items():
        yield logistic(f"logistic in {name}", np.transpose(columns), rng)
        yield linear(f"linear in {name}", np.transpose(columns), rng)
    matrix = np.geomspace(1, 1e5, 5)[:, None] * np.linalg.qr(rng.normal(size=(5, 5)))[0]
    yield Pathology("condition 1e10", lambda x: (x - 1) @ matrix.T, np.zeros(5), 0, 1e-6, True)


def starts(rng):
    for far in (1e4, 1e8):
        yield Pathology(f"Rosenbrock from {far:g}", rosenbrock, np.full(2, far), 0, 1e-6, True)
    yield Pathology(
        "a large constant, from afar", lambda x: 1e8 + (rosenbrock(x) ** 2).sum(-1),
        np.array([300.0, -300]), 1e8, 1e-4,
    )  # fmt: skip
    yield Pathology(
        "up an exponential", lambda x: (np.exp(x) - 2 * x).sum(-1),
        np.array([60.0, 3]), 4 - 4 * np.log(2), 1e-6,
    )  # fmt: skip
    t = np.linspace(0, 200, 25)
    yield fit("growth from ones", lambda a, k: a * np.exp(k * t), [5, 0.015], [1, 1], rng)
    yield Pathology("far below", lambda x: x / 1e14 - [9, 2], np.ones(2), 0, 1e-6, True)
    yield Pathology("nearly zero", lambda x: x - [1, 2], np.full(2, 1e-30), 0, 1e-6, True)
    yield Pathology("at the answer", rosenbrock, np.ones(4), 0, 1e-12, True)
    yield Pathology("near the answer", rosenbrock, np.ones(4) + 1e-7, 0, 1e-10, True)
    yield Pathology("towards the origin", lambda x: x * [1, 3, 9], np.ones(3), 0, 1e-8, True)
    yield Pathology("a flat origin", lambda x: (x * [1, 2]) ** 2, np.ones(2), 0, 1e-8, True)


def poles(rng):
    models = {
        "a logarithm": lambda x: np.log(magnitude(x[..., 0] - 0.3)) + x[..., 1] ** 2,
        "a reciprocal": lambda x: -1 / ((x - 0.3) ** 2).sum(-1),
        "no variance": lambda x: 4 * np.log(x[..., 1] ** 2) + ((2.5 - x[..., 0]) / x[..., 1]) ** 2,
    }
    for name, model in models.items():
        yield Pathology(name, model, np.array([1.0, 1.3]), NO_MINIMUM, 0)


def polyhedral(name, columns, targets, weights):
    """The sum of weights[0] times each positive residual and weights[1] times each negative one."""
    m, n = columns.shape
    least = linprog(
        np.r_[np.zeros(n), np.repeat(weights, m)],
        A_eq=np.c_[columns, np.eye(m), -np.eye(m)],
        b_eq=targets,
        bounds=[(None, None)] * n + [(0, None)] * 2 * m,
    ).fun

    def model(b):
        r = targets - b @ columns.T
        return (r * np.where(r.real > 0, weights[0], -weights[1])).sum(-1)

    return Pathology(name, model, np.zeros(n), least, 1e-5 * least)


def kinks(rng):
    for m, n in ((50, 3), (200, 6)):
        columns = np.c_[np.ones(m), rng.normal(size=(m, n - 1))]
        y = columns @ np.arange(1, n + 1) + rng.standard_t(2, m)
        yield polyhedral(f"median regression in {n}", columns, y, (1, 1))
        signs = np.sign(columns @ rng.normal(size=n) + 2 * rng.normal(size=m))
        yield polyhedral(f"hinge loss in {n}", columns * signs[:, None], np.ones(m), (1, 0))
    centre = np.array([2, -0.3, 0.5, -3])
    yield Pathology(
        "lasso", lambda x: ((x - centre) ** 2 / 2 + magnitude(x)).sum(-1), np.ones(4), 4.17, 1e-5
    )
    yield Pathology(
        "a curved ridge",
        lambda x: 10 * magnitude(x[..., 1] - x[..., 0] ** 2) + (1 - x[..., 0]) ** 2,
        np.array([-1.2, 1]), 0, 1e-4,
    )  # fmt: skip


def noise(rng):
    def bowl(x):
        return 1 + ((x - [1, 2, -1]) ** 2 * [1, 3, 9]).sum(-1)

    def ripple(x):
        return np.sin(x @ [1.1e9, 2.3e9, 3.7e9])

    spoilers = {
        "random, 1e-8": (lambda f, x: f + 1e-8 * rng.normal(size=np.shape(f)), 1e-5),
        "random, 1e-3": (lambda f, x: f + 1e-3 * rng.normal(size=np.shape(f)), 0.05),
        "a ripple of 1e-6": (lambda f, x: f + 1e-6 * ripple(x), 1e-4),
        "relative, 1e-5": (lambda f, x: f * (1 + 1e-5 * ripple(x)), 1e-3),
        "four decimals": (lambda f, x: np.round(f, 4), 1e-2),
        "single precision": (lambda f, x: f.astype("f4").astype("f8"), 1e-5),
    }
    for name, (spoil, slack) in spoilers.items():
        for start in (3.0, 1e-3):
            yield Pathology(f"{name} from {start}", bowl, np.full(3, start), 1, slack, spoil=spoil)


def plateaus(rng):
    t = np.linspace(0.5, 10, 20)
    rise = lambda a, k: a * (1 - np.exp(-k * t))  # noqa: E731
    yield fit("a saturation from ones", rise, [200, 0.5], [1, 1], rng)
    yield fit("a saturation from too fast a rate", rise, [200, 0.5], [100, 30], rng)
    step = lambda a, c, k: a / (1 + np.exp(k * (c - t)))  # noqa: E731
    yield fit("a sigmoid", step, [70, 5, 1], [10, 1, 0.3], rng)
    for far in (3.0, 4.0):
        well = lambda x: 1 - np.exp(-((x - 1) ** 2).sum(-1))  # noqa: E731
        yield Pathology(f"a well from {far} widths", well, np.full(2, 1 + far), 0, 1e-6)
    shares = np.array([0.2, 0.3, 0.5])
    yield Pathology(
        "0 log 0 on a bound", lambda x: (x * np.log(x / shares) - x).sum(-1),
        np.full(3, 0.9), -1, 1e-6, bounds=[(0, 1)] * 3,
    )  # fmt: skip


def unbounded(rng):
    models = {
        "a slope": lambda x: x[..., 0] + x[..., 1] ** 2,
        "a dome": lambda x: -(x * x).sum(-1),
        "a logarithm": lambda x: x[..., 1] ** 2 - np.log(1 + x[..., 0] ** 2),
        "a slanting trough": lambda x: (x[..., 0] - x[..., 1]) ** 2 - 1e-3 * x.sum(-1),
    }
    for name, model in models.items():
        yield Pathology(name, model, np.array([1.0, 0.5]), NO_MINIMUM, 0)


KINDS = units, valleys, starts, poles, kinks, noise, plateaus, unbounded
