"""Large constrained problems. Each function takes about the number of variables it is to have.

    python -m benchmarks.large_problems [NAME ...] [--sizes N ...]

solves them with IPOPT. The rocket, the chain and the steering follow their descriptions in COPS
(Dolan, Moré and Munson 2004), and the beam that of Maurer and Mittelmann (1991).
"""

import argparse

import casadi as ca
import numpy as np
from scipy.sparse import coo_array, csc_matrix
from scipy.spatial import Delaunay

from .casadi_problem import Model, ipopt


def means(values):
    """Of each pair of neighbours, for the trapezoidal rule."""
    return (values[1:] + values[:-1]) / 2


def follow(model, state, rate, step, linear=False):
    model.require(ca.diff(state) - step * means(rate), linear=linear)


def oscillator(n):
    """Bring van der Pol's oscillator to rest, with limits on its speed and the force. Banded."""
    model, points = Model("oscillator"), n // 3
    step = 10 / (points - 1)
    y = model.variables(points, 0.0, first=1.0)
    v = model.variables(points, 0.0, lower=-0.25, first=0.0)
    u = model.variables(points, 0.0, -1.0, 1.0)
    follow(model, y, v, step, linear=True)
    follow(model, v, (1 - y**2) * v - y + u, step)
    return model.minimize(step * ca.sum1(means(y**2 + v**2 + u**2)))


def rocket(n):
    """Goddard's rocket rises as high as it can. The free time step is a dense column."""
    model, points = Model("rocket"), n // 4
    t, empty, most_thrust, exhaust_speed = np.linspace(0, 1, points), 0.6, 3.5, 0.5
    h = model.variables(points, 1.0, lower=1.0, first=1.0)
    v = model.variables(points, t * (1 - t), lower=0.0, first=0.0)
    m = model.variables(points, 1 + (empty - 1) * t, empty, 1.0, first=1.0, last=empty)
    thrust = model.variables(points, most_thrust / 2, 0.0, most_thrust)
    step = model.variables(1, 1 / (points - 1), lower=0.0)
    drag = 310 * v**2 * ca.exp(-500 * (h - 1))
    follow(model, h, v, step)
    follow(model, v, (thrust - drag) / m - 1 / h**2, step)
    follow(model, m, -thrust / exhaust_speed, step)
    return model.minimize(-h[-1])


def steering(n):
    """Steer a particle of constant thrust into a level path in the least time."""
    model, points = Model("steering"), n // 5
    t, thrust = np.linspace(0, 1, points), 100.0
    x = model.variables(points, 0.0, first=0.0)
    y = model.variables(points, 5 * t, first=0.0, last=5.0)
    vx = model.variables(points, 45 * t, first=0.0, last=45.0)
    vy = model.variables(points, 0.0, first=0.0, last=0.0)
    angle = model.variables(points, 0.0, -np.pi / 2, np.pi / 2)
    duration = model.variables(1, 1.0, lower=0.0)
    rates = (x, vx), (y, vy), (vx, thrust * ca.cos(angle)), (vy, thrust * ca.sin(angle))
    for state, rate in rates:
        follow(model, state, rate, duration / (points - 1))
    return model.minimize(duration)


def chain(n):
    """A chain of length 4 hangs between heights 1 and 3. Its length is a dense nonlinear row."""
    model, points = Model("chain"), n // 2
    t, step = np.linspace(0, 1, points), 1 / (points - 1)
    height = model.variables(points, 8 * t * (t / 2 - 0.25) + 1, first=1.0, last=3.0)
    slope = model.variables(points, 8 * (t - 0.25))
    stretch = ca.sqrt(1 + slope**2)
    follow(model, height, slope, step, linear=True)
    model.require(step * ca.sum1(means(stretch)), 4.0, 4.0)
    return model.minimize(step * ca.sum1(means(height * stretch)))


def beam(n):
    """A clamped beam buckles between two walls. Not convex."""
    model, points = Model("beam"), n // 3
    step, load = 1 / (points - 1), 350.0
    bow = 0.05 * np.cos(np.linspace(0, 1, points))
    angle = model.variables(points, bow, -1.0, 1.0, first=0.0, last=0.0)
    deflection = model.variables(points, bow, -0.05, 0.05, first=0.0, last=0.0)
    bend = model.variables(points, 0.0)
    follow(model, deflection, ca.sin(angle), step)
    follow(model, angle, bend, step, linear=True)
    return model.minimize(step * ca.sum1(means(bend**2 + load * ca.cos(angle))))


def framed(values, side):
    """The values at the inner points of a square grid, with zeros around them."""
    grid = ca.SX.zeros(side + 2, side + 2)
    grid[1:-1, 1:-1] = ca.reshape(values, side, side)
    return grid


def inner_points(side):
    """Their spacing in the unit square, and their two coordinates."""
    ticks = np.linspace(0, 1, side + 2)[1:-1]
    return ticks[0], *(axis.ravel() for axis in np.meshgrid(ticks, ticks))


def heating(n):
    """Heat a plate to a wanted profile, under -Δy + y³ = u and limits on both y and u."""
    model, side = Model("heating"), round((n / 2) ** 0.5)
    h, a, b = inner_points(side)
    y = model.variables(side**2, 0.0, upper=0.8)
    u = model.variables(side**2, 0.0, 0.0, 30.0)
    grid = framed(y, side)
    around = grid[2:, 1:-1] + grid[:-2, 1:-1] + grid[1:-1, 2:] + grid[1:-1, :-2]
    model.require(4 * y - ca.vec(around) + h**2 * (y**3 - u))
    wanted = 1 + 2 * (a * (1 - a) + b * (1 - b)) * np.sin(2 * np.pi * a)
    return model.minimize(h**2 / 2 * (ca.sumsqr(y - wanted) + 1e-3 * ca.sumsqr(u)))


def membrane(n):
    """The least surface over a bump that holds a given volume, which is a dense linear row."""
    model, side = Model("membrane"), round(n**0.5)
    h, a, b = inner_points(side)
    bump = np.maximum(0.35 - 8 * ((a - 0.3) ** 2 + (b - 0.4) ** 2), 0.0)
    z = model.variables(side**2, bump + 0.1, lower=bump)
    model.require(h**2 * ca.sum1(z), 0.1, 0.1, linear=True)
    grid = framed(z, side)
    down, across = (ca.diff(grid, 1, axis) ** 2 / h**2 for axis in (0, 1))
    triangles = (down[:, :-1] + across[:-1, :]), (down[:, 1:] + across[1:, :])
    return model.minimize(h**2 / 2 * sum(ca.sum1(ca.vec(ca.sqrt(1 + t))) for t in triangles))


def network(rng, buses):
    """The ends and lengths of lines between neighbouring places, about two for each place."""
    side = int(np.ceil(buses**0.5))
    places = np.column_stack(np.divmod(np.arange(buses), side)) + rng.uniform(
        -0.15, 0.15, (buses, 2)
    )
    corners = Delaunay(places).simplices
    sides = np.stack([corners, np.roll(corners, 1, axis=1)], axis=-1).reshape(-1, 2)
    ends = np.unique(np.sort(sides), axis=0)
    lengths = np.linalg.norm(places[ends[:, 0]] - places[ends[:, 1]], axis=1)
    return ends[lengths < 1.25].T, lengths[lengths < 1.25]


def summed_at(buses, count, values):
    """The total of `values` at each of `count` buses."""
    items = len(buses)
    incidence = coo_array((np.ones(items), (buses, np.arange(items))), (count, items))
    return ca.mtimes(ca.DM(csc_matrix(incidence)), values)


def power_flow(n):
    """The cheapest generation on an AC network, within limits on voltages and on the lines."""
    model, rng, buses = Model("power_flow"), np.random.default_rng(0), round(n / 2.4)
    (start, end), lengths = network(rng, buses)
    admittance = 1 / (lengths * (0.01 + 0.05j))
    g, b = admittance.real, admittance.imag
    plants = np.arange(0, buses, 5) + rng.integers(5, size=-(-buses // 5))
    plants, demand = plants[plants < buses], rng.uniform(0.1, 0.5, buses)
    volts = model.variables(buses, 1.0, 0.94, 1.06)
    angles = model.variables(buses, 0.0, first=0.0)
    active = model.variables(len(plants), 1.5, 0.0, rng.uniform(2.5, 4.0, len(plants)))
    reactive = model.variables(len(plants), 0.0, -2.0, 2.0)
    p_left = summed_at(plants, buses, active) - demand
    q_left = summed_at(plants, buses, reactive) - 0.3 * demand
    for here, there in ((start, end), (end, start)):
        own, mutual = volts[here] ** 2, volts[here] * volts[there]
        cos, sin = (wave(angles[here] - angles[there]) for wave in (ca.cos, ca.sin))
        p, q = own * g - mutual * (cos * g + sin * b), mutual * (cos * b - sin * g) - own * b
        p_left, q_left = p_left - summed_at(here, buses, p), q_left - summed_at(here, buses, q)
        model.require(p**2 + q**2, -np.inf, 1.0)
    model.require(ca.vertcat(p_left, q_left))
    linear, quadratic = rng.uniform(10, 40, len(plants)), rng.uniform(1, 4, len(plants))
    return model.minimize(ca.dot(active, active * quadratic + linear))


def portfolio(n):
    """Risk against return, with a budget and limits on sectors and assets. Its Hessian is dense."""
    model, rng, sectors = Model("portfolio", ca.MX), np.random.default_rng(0), 20
    loadings = rng.normal(0.02, 0.05, (n, 30))
    covariance = loadings @ loadings.T + np.diag(rng.uniform(0.01, 0.1, n))
    returns = rng.normal(0.06, 0.03, n)
    w = model.variables(n, 1 / n, 0.0, 20 / n)
    model.require(ca.sum1(w), 1.0, 1.0, linear=True)
    shares = summed_at(rng.integers(sectors, size=n), sectors, w)
    model.require(shares, 0.6 / sectors, 1.4 / sectors, linear=True)
    hessian = 10 * covariance
    return model.minimize(ca.bilin(ca.DM(hessian), w, w) / 2 - ca.dot(w, ca.DM(returns)), hessian)


SPARSE = oscillator, rocket, steering, chain, beam, heating, membrane, power_flow
SIZES = dict.fromkeys(SPARSE, (2_000, 20_000)) | {portfolio: (500, 2_000)}
"""The least and the greatest size at which each problem is compared."""
PROBLEMS = {build.__name__: build for build in SIZES}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--sizes", nargs="+", type=int)
    arguments = parser.parse_args()
    for build in map(PROBLEMS.get, arguments.names):
        for size in arguments.sizes or SIZES[build]:
            problem = build(size)
            run = ipopt(problem)
            print(
                f"{problem.name:<11} n = {len(run.x):<7} f = {run.fun:<17.10g}"
                f"{run.nit:>4} iterations, {run.seconds:.2f} s, {run.solver_seconds:.2f} s without "
                f"the functions{'' if run.success else ', NOT SOLVED'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
