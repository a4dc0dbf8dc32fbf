"""Runs a rule as one Numba loop, in slices on a pool of threads.

Numba's own `parallel=True` kills a forked child or aborts under Python threads, depending on its
threading layer. Slices of a `nogil` loop do neither.
"""

import hashlib
import math
import os
from concurrent import futures
from contextlib import suppress
from functools import cache, partial
from threading import Lock
from typing import Any

import numba
import numpy as np

from .compiled import compiled
from .machine import usable_cores
from .space import Rule, Space
from .tracing import Program, describe, trace

SYNTAX = {
    "assign": "{} = {}",
    "cast": "T({})",
    "abs": "abs({})",
    "where": "{1} if {0} else {2}",
    "element": "{}[{}, i]",
}
# Each block has its own partial sums, so the result does not depend on the number of threads.
BLOCK = 8192
# Waking a thread takes about 50 µs, which this many elements repay.
_LEAST_PER_THREAD = 100_000

# Freeing a block this large raises glibc's threshold for handing memory back to the system. Below
# it, vectors freed together are faulted in again, which slows Adam at n = 1e6 by half.
np.empty(31 * 2**20, np.uint8)


@cache
def _pool() -> futures.Executor:
    return futures.ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "minimize_ext")


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_count(n: int) -> int:
    """How many threads should share vectors of this length."""
    if n >= 2 * _LEAST_PER_THREAD:
        with suppress(RuntimeError):  # joblib cannot be imported once the main thread has ended
            return min(usable_cores(), n // _LEAST_PER_THREAD)
    return 1


def _share(tasks: list[Any]) -> None:
    """Do each task once, and drop it. This thread takes those that the pool has not begun."""
    locks = [Lock() for _ in tasks]

    def run(k: int) -> None:
        with locks[k]:
            if tasks[k]:
                tasks[k]()
                tasks[k] = None

    with suppress(RuntimeError):  # the main thread has ended, or the system allows no more threads
        for k in range(1, len(tasks)):
            _pool().submit(run, k)
    for k in range(len(tasks)):
        run(k)


@numba.njit(fastmath={"reassoc", "nsz"})
def _add(total: float, term: float) -> float:
    """The only operation that may be reordered, which lets sums use vector instructions."""
    return total + term


@numba.njit
def _larger(bits: Any, magnitude: Any) -> Any:
    """Magnitudes order like their bits, NaN on top, and an integer maximum vectorises."""
    return max(bits, np.float64(magnitude).view(np.int64))


def _loop_source(program: Program) -> str:
    """The parameters and body of a function that handles blocks `first` to `last`."""
    names = [f"a{k}" for k in range(len(program.operands))]
    names += [f"out{k}" for k in range(len(program.outputs))]
    before, body, after = [], list(program.lines), []
    for k, (how, term) in enumerate(program.accumulators):
        if how == "sum":
            before.append(f"r{k} = 0.0")
            body.append(f"r{k} = add(r{k}, {term})")
            after.append(f"partial[block, {k}] = r{k}")
        else:
            before.append(f"r{k} = 0")
            body.append(f"r{k} = larger(r{k}, {term})")
            after.append(f"partial[block, {k}] = np.int64(r{k}).view(np.float64)")
    body += [f"{target} = {value}" for target, value in program.stores.items()]
    # Unsigned indices spare the test for negative ones.
    elements = f"range(np.uint64(block * {BLOCK}), np.uint64(min(n, (block + 1) * {BLOCK})))"
    block = [*before, f"for i in {elements}:", *("    " + line for line in body), *after]
    head = f"(first, last, n, partial, {', '.join(names)}):\n    for block in range(first, last):"
    return "\n        ".join([head, *block])


@cache
def _build(rule: Rule, signature: tuple[Any, ...], dtype: np.dtype) -> tuple[Program, Any]:
    program = trace(rule, signature, SYNTAX)
    source = _loop_source(program)
    # Numba's disk cache goes by file and function name, so the name stands for the whole text.
    name = f"{rule.__name__}_{hashlib.sha256(f'{source}{dtype}'.encode()).hexdigest()[:16]}"
    scope: dict[str, Any] = {"__name__": __name__, "np": np, "T": dtype.type}
    scope |= {"sqrt": math.sqrt, "add": _add, "larger": _larger, "inf": math.inf}
    exec(compile(f"def {name}{source}", __file__, "exec"), scope)
    return program, compiled(scope[name])


class CpuKernel:
    """A rule, callable on large NumPy operands."""

    def __init__(self, rule: Rule, space: Space, threads: int) -> None:
        self.rule, self.n, self.dtype = rule, space.n, space.dtype
        self.blocks = -(-space.n // BLOCK)
        self.slices = [
            (self.blocks * k // threads, self.blocks * (k + 1) // threads) for k in range(threads)
        ]

    def __call__(self, *operands: Any) -> tuple[Any, ...]:
        n, dtype = self.n, self.dtype
        program, loop = _build(self.rule, tuple(map(describe, operands)), dtype)
        values = [
            dtype.type(value)
            if operand.kind == "number"
            else value.flat[:1]
            if operand.kind == "uniform"
            else value
            for value, operand in zip(operands, program.operands, strict=True)
        ]
        outputs = [np.empty(n, bool if mask else dtype) for mask in program.outputs]
        partials = np.empty((self.blocks, len(program.accumulators)))
        arguments = (n, partials, *values, *outputs)
        with suppress(OSError):  # Numba keeps the code that it then fails to write to a full disk
            loop(0, 0, *arguments)  # only compiles
        _share([partial(loop, *blocks, *arguments) for blocks in self.slices])
        totals = partials.sum(axis=0)
        for k, (how, _) in enumerate(program.accumulators):
            if how == "max":
                totals[k] = partials[:, k].max()
        return program.unpack(outputs, totals.astype(dtype))
