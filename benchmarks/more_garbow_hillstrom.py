"""The sums of squares of Moré, Garbow and Hillstrom (1981) that have up to ten variables.

Each has its standard start and its published least value. Where a local minimum lies in the way of
that start, the value is the local one's.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import arange, cos, exp, ones, r_, sin, sqrt


class SumOfSquares(NamedTuple):
    residuals: Callable
    x0: np.ndarray
    least: float

    def __call__(self, x):
        r = np.asarray(self.residuals(x))
        return float(r.dot(r))


PROBLEMS = {}


def problem(x0, least=0.0):
    def enter(residuals):
        PROBLEMS[residuals.__name__] = SumOfSquares(residuals, np.array(x0, float), least)
        return residuals

    return enter


def numbers(text):
    return np.array(text.split(), float)


@problem([-1.2, 1])
def rosenbrock(x):
    return r_[10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]]


@problem([0.5, -2], 48.9842537)
def freudenstein_roth(x):
    u, v = x
    return u - 13 + ((5 - v) * v - 2) * v, u - 29 + ((v + 1) * v - 14) * v


@problem([0, 1])
def powell_badly_scaled(x):
    return 1e4 * x[0] * x[1] - 1, exp(-x).sum() - 1.0001


@problem([1, 1])
def brown_badly_scaled(x):
    return x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2


@problem([1, 1])
def beale(x):
    return [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** arange(1, 4))


@problem([0.3, 0.4], 124.362182)
def jennrich_sampson(x):
    i = arange(1, 11)
    return 2 + 2 * i - exp(i * x[0]) - exp(i * x[1])


@problem([-1, 0, 0])
def helical_valley(x):
    turns = (np.arctan2(x[1], x[0]) / (2 * np.pi) + 0.25) % 1 - 0.25
    return 10 * (x[2] - 10 * turns), 10 * (np.hypot(x[0], x[1]) - 1), x[2]


BARD = numbers(".14 .18 .22 .25 .29 .32 .35 .39 .37 .58 .73 .96 1.34 2.1 4.39")


@problem([1, 1, 1], 8.214877e-3)
def bard(x):
    u = arange(1, 16)
    return BARD - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


GAUSSIAN = numbers(".0009 .0044 .0175 .054 .1295 .242 .3521 .3989")


@problem([0.4, 1, 0], 1.127933e-8)
def gaussian(x):
    t = (8 - arange(1, 16)) / 2
    return x[0] * exp(-x[1] * (t - x[2]) ** 2 / 2) - r_[GAUSSIAN, GAUSSIAN[-2::-1]]


MEYER = numbers(
    "34780 28610 23650 19630 16370 13720 11540 9744 8261 7030 6005 5147 4427 3820 3307 2872"
)


@problem([0.02, 4000, 250], 87.945855)
def meyer(x):
    return x[0] * exp(x[1] / (45 + 5 * arange(1, 17) + x[2])) - MEYER


@problem([5, 2.5, 0.15])
def gulf(x):
    t = arange(1, 100) / 100
    return exp(-(abs(25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** x[2]) / x[0]) - t


@problem([0, 10, 20])
def box(x):
    t = arange(1, 11) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


@problem([3, -1, 0, 1])
def powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return r_[a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2]


@problem([-3, -1, -3, -1])
def wood(x):
    a, b, c, d = x
    valleys = 10 * (b - a * a), 1 - a, sqrt(90) * (d - c * c), 1 - c
    return *valleys, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)


KOWALIK = numbers(".1957 .1947 .1735 .16 .0844 .0627 .0456 .0342 .0323 .0235 .0246")
DOSES = numbers("4 2 1 .5 .25 .167 .125 .1 .0833 .0714 .0625")


@problem([0.25, 0.39, 0.415, 0.39], 3.075056e-4)
def kowalik_osborne(x):
    return KOWALIK - x[0] * DOSES * (DOSES + x[1]) / (DOSES * (DOSES + x[2]) + x[3])


@problem([25, 5, -5, -1], 85822.2016)
def brown_dennis(x):
    t = arange(1, 21) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


OSBORNE = numbers(
    ".844 .908 .932 .936 .925 .908 .881 .85 .818 .784 .751 .718 .685 .658 .628 .603 .58 .558 .538 "
    ".522 .506 .49 .478 .467 .457 .448 .438 .431 .424 .42 .414 .411 .406"
)


@problem([0.5, 1.5, -1, 0.01, 0.02], 5.464895e-5)
def osborne(x):
    t = 10 * arange(33)
    return OSBORNE - x[0] - x[1] * exp(-t * x[3]) - x[2] * exp(-t * x[4])


@problem([1, 2, 1, 1, 1, 1])
def biggs(x):
    t = arange(1, 14) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


@problem(np.zeros(6), 2.28767e-3)
def watson(x):
    powers = np.vander(arange(1, 30) / 29, 6, increasing=True)
    fit = powers[:, :-1] @ (arange(1, 6) * x[1:]) - (powers @ x) ** 2 - 1
    return r_[fit, x[0], x[1] - x[0] ** 2 - 1]


@problem([-1.2, 1] * 5)
def extended_rosenbrock(x):
    return rosenbrock(x)


@problem([3, -1, 0, 1] * 2)
def extended_powell(x):
    return powell_singular(x)


@problem(arange(1, 11), 7.08765e-5)
def penalty_1(x):
    return r_[sqrt(1e-5) * (x - 1), x.dot(x) - 0.25]


@problem([0.5] * 4, 9.37629e-6)
def penalty_2(x):
    i, e = arange(2, 5), exp(x / 10)
    slight = r_[e[1:] + e[:-1] - exp(i / 10) - exp((i - 1) / 10), e[1:] - exp(-0.1)]
    return r_[x[0] - 0.2, sqrt(1e-5) * slight, arange(4, 0, -1).dot(x * x) - 1]


@problem(1 - arange(1, 11) / 10)
def variably_dimensioned(x):
    total = arange(1, 11).dot(x - 1)
    return r_[x - 1, total, total**2]


@problem([0.1] * 10, 2.79506e-5)
def trigonometric(x):
    return 10 - cos(x).sum() + arange(1, 11) * (1 - cos(x)) - sin(x)


@problem([0.5] * 10)
def brown_almost_linear(x):
    return r_[x[:-1] + x.sum() - 11, x.prod() - 1]


MESH = arange(1, 11) / 11


@problem(MESH * (MESH - 1))
def boundary_value(x):
    return 2 * x - r_[0, x[:-1]] - r_[x[1:], 0] + (x + MESH + 1) ** 3 / 242


@problem(MESH * (MESH - 1))
def integral_equation(x):
    kernel = np.minimum.outer(MESH, MESH) * (1 - np.maximum.outer(MESH, MESH))
    return x + kernel @ (x + MESH + 1) ** 3 / 22


@problem(-ones(10))
def broyden_tridiagonal(x):
    return (3 - 2 * x) * x - r_[0, x[:-1]] - 2 * r_[x[1:], 0] + 1


@problem(-ones(10))
def broyden_banded(x):
    band = np.tri(10, k=1) - np.tri(10, k=-6) - np.eye(10)
    return x * (2 + 5 * x * x) + 1 - band @ (x * (1 + x))


@problem(ones(9), 36.0)
def linear_full_rank(x):
    return r_[x, np.zeros(36)] - 2 * x.sum() / 45 - 1


@problem(ones(7), 35 * 34 / 142)
def linear_rank_1(x):
    return arange(1, 36) * arange(1, 8).dot(x) - 1


@problem(arange(1, 9) / 9, 3.516874e-3)
def chebyquad(x):
    integrals = numbers("0 1 0 1 0 1 0 1") / (1 - r_[0, arange(2, 9)] ** 2)
    return np.polynomial.chebyshev.chebvander(2 * x - 1, 8).mean(axis=0)[1:] - integrals
