"""Timing beside a peer, and tables of ratios against their targets."""

import gc
import time
import tracemalloc
from statistics import median

import numpy as np
import scipy.optimize


class Meter:
    """Counts the calls of the user's functions, and the time spent inside them."""

    def __init__(self):
        self.seconds, self.calls = 0.0, 0

    def __call__(self, function):
        clock = time.perf_counter

        def metered(*args):
            began = clock()
            value = function(*args)
            self.seconds += clock() - began
            self.calls += 1
            return value

        return metered


def overhead(solve):
    """Seconds for each call of the user's functions that `solve(meter)` spends outside them."""
    meter = Meter()
    began = time.perf_counter()
    solve(meter)
    return (time.perf_counter() - began - meter.seconds) / meter.calls


def wall_time(solve):
    began = time.perf_counter()
    solve()
    return time.perf_counter() - began


def processor_time_per_call(solve):
    """For a `solve()` that returns its number of calls. Other processes do not disturb it."""
    began = time.process_time()
    calls = solve()
    return (time.process_time() - began) / calls


def side_by_side(measure, ours, peer, seconds=1.5, least_rounds=3):
    """The median of `measure` for each of the two, warm, taking turns."""
    measure(ours), measure(peer)
    rounds, began = [], time.perf_counter()
    while len(rounds) < least_rounds or time.perf_counter() - began < seconds:
        rounds.append((measure(ours), measure(peer)))
    return tuple(map(median, zip(*rounds, strict=True)))


def through_scipy(method, fun, x0, **arguments):
    """A solve for `overhead`, with every function among the arguments metered."""

    def solve(meter):
        given = {
            name: meter(value) if name in ("jac", "hess", "hessp") and callable(value) else value
            for name, value in arguments.items()
        }
        return scipy.optimize.minimize(meter(fun), x0, method=method, **given)

    return solve


def against_namesake(method, fun, x0, **arguments):
    """Our overhead and that of SciPy's method of the same name."""
    ours = through_scipy(method, fun, x0, **arguments)
    return side_by_side(overhead, ours, through_scipy(method.spec.scipy_name, fun, x0, **arguments))


def peak_vectors(solve, n):
    """The most memory that `solve()` holds at once, in float64 vectors of length n."""
    solve()  # compiles
    gc.collect()
    tracemalloc.start()
    try:
        solve()
        return tracemalloc.get_traced_memory()[1] / (8 * n)
    finally:
        tracemalloc.stop()


def format_seconds(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= size or unit == "us":
            return f"{seconds / size:.3g} {unit}" if seconds < 999 * size else f"1000 {unit}"
    raise AssertionError


def report(case, times, at_least=None, aim=None):
    """Print one row: the two times, the peer's over ours, and how that compares with its target."""
    ours, peer = times
    ratio = peer / ours
    verdict = ""
    if at_least is not None:
        verdict = f"target {at_least:g}x: {'met' if ratio >= at_least else 'MISSED'}"
    if aim is not None:
        verdict += f", aim {aim:g}x: {'met' if ratio >= aim else 'not met'}"
    print(
        f"{case:<58} ours {format_seconds(ours):>9}  peer {format_seconds(peer):>9}  "
        f"{ratio:7.2f}x  {verdict}",
        flush=True,
    )
    return ratio


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))
