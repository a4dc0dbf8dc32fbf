"""Variables as a dict or a matrix against a flat vector, and JAX against optax's L-BFGS.

python -m benchmarks.forms
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from minimize_ext import adam, lbfgsb

from .harness import geometric_mean, report, side_by_side, wall_time

SHAPE = 250, 400
NOISY = np.random.default_rng(0).normal(size=SHAPE)


def smoothing(image):
    """The value and the gradient."""
    g, f = image - NOISY, 0.0
    f += np.einsum("ij,ij", g, g) / 2
    for x, out in (image, g), (image.T, g.T):
        jumps = x[1:] - x[:-1]
        f += 5 * np.einsum("ij,ij", jumps, jumps)
        out[1:] += 10 * jumps
        out[:-1] -= 10 * jumps
    return f, g


def flat(x):
    f, g = smoothing(x[:-1].reshape(SHAPE))
    return f + x[-1] ** 2, np.append(g, 2 * x[-1])


def flat_image(x):
    f, g = smoothing(x.reshape(SHAPE))
    return f, g.ravel()


def by_name(p):
    f, g = smoothing(p["image"])
    return f + p["offset"] ** 2, {"image": g, "offset": 2 * p["offset"]}


def time_forms():
    zeros = np.zeros(SHAPE)
    pairs = {
        "2-D": ((smoothing, zeros), (flat_image, zeros.ravel())),
        "dict": ((by_name, {"image": zeros, "offset": 1.0}), (flat, np.append(zeros, 1.0))),
    }
    for method in lbfgsb, adam:
        for name, calls in pairs.items():
            solves = [partial(method, *call, jac=True, maxiter=200) for call in calls]
            times = side_by_side(wall_time, *solves, seconds=4)
            report(f"{method.spec.name}, {name} against flat, n = 1e5", times, 0.95)


def jax_problems():
    rng = np.random.default_rng(0)
    for rows, n in (500, 20), (5000, 500):
        X = jnp.asarray(rng.normal(size=(rows, n)) * np.geomspace(1, 10, n))
        y = jnp.sign(X @ rng.normal(size=n) / n + rng.normal(size=rows))
        yield (
            f"logistic regression, n = {n}",
            lambda w, X=X, y=y: jnp.logaddexp(0, -y * (X @ w)).mean() + 1e-3 * w @ w,
            jnp.zeros(n),
        )
    yield (
        "Rosenbrock, n = 100",
        lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(),
        jnp.zeros(100),
    )

    def denoising(x):
        edges = jnp.diff(x, axis=0)[:, 1:] ** 2 + jnp.diff(x, axis=1)[1:] ** 2
        return ((x - NOISY) ** 2).sum() / 2 + jnp.sqrt(edges + 1e-2).sum()

    yield "denoising, n = 1e5", denoising, jnp.zeros(SHAPE)


def optax_solve(fun, whole=False):
    """It ends as soon as f is at most `target`. A step is compiled, or else the `whole` loop."""
    solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(fun)

    @jax.jit
    def step(x, state, target):
        f, g = value_and_grad(x, state=state)
        updates, state = solver.update(g, state, x, value=f, grad=g, value_fn=fun)
        get = partial(optax.tree.get, state)
        goes_on = (get("value") > target) & (get("count") < 10_000)
        return optax.apply_updates(x, updates), state, goes_on

    def solve(x0, target):
        carry = step(x0, solver.init(x0), target)
        if whole:
            return jax.lax.while_loop(lambda c: c[2], lambda c: step(*c[:2], target), carry)[0]
        while carry[2]:
            carry = step(*carry[:2], target)
        return carry[0]

    run = jax.jit(solve) if whole else solve
    return lambda x0, target: run(x0, target).block_until_ready()


def time_jax():
    """optax has no stopping test. It is stopped within 1e-10 of our fall, which favours it."""
    jax.config.update("jax_enable_x64", True)
    ratios = {"with compiling": [], "compiled steps": [], "a compiled loop": []}
    for name, function, x0 in jax_problems():
        least = lbfgsb(function, x0).fun
        target = least + 1e-10 * (float(function(x0)) - least)

        def fresh(function=function):
            return jax.jit(lambda x: function(x))

        fun = fresh()
        solves = [
            (
                lambda x0=x0, fresh=fresh: lbfgsb(fresh(), x0),
                lambda x0=x0, fresh=fresh, target=target: optax_solve(fresh())(x0, target),
            ),
            (partial(lbfgsb, fun, x0), partial(optax_solve(fun), x0, target)),
            (partial(lbfgsb, fun, x0), partial(optax_solve(fun, whole=True), x0, target)),
        ]
        for (case, found), pair in zip(ratios.items(), solves, strict=True):
            found.append(report(f"{name}, {case}", side_by_side(wall_time, *pair), 1, 2))
    for case, found in ratios.items():
        print(f"Geometric mean, {case}: {geometric_mean(found):.2f}x")


if __name__ == "__main__":
    time_forms()
    time_jax()
