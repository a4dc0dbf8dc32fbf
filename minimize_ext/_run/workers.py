"""The `workers` option."""

import os
import pickle
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

from .._parts import checks
from .._parts.arrays import Array, Space
from .sweep import Mapper


class _Task:
    """A function that threads run on the caller's device and stream, and processes on their own."""

    def __init__(self, function: Callable[[Array], Any], space: Space) -> None:
        self.function, self.in_this_process = function, space.for_any_thread(function)

    def __call__(self, x: Array) -> Any:
        return self.in_this_process(x)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (self.function,)


def open_workers(workers: Any, space: Space, cleanup: ExitStack) -> Mapper | None:
    """A `map`-like function, or None to work in turn. A pool made here closes with `cleanup`."""
    mapper = _find_mapper(workers, cleanup)
    if mapper is None:
        return None
    return lambda function, items: mapper(_Task(function, space), items)


def _find_mapper(workers: Any, cleanup: ExitStack) -> Mapper | None:
    if workers is None or callable(workers):
        return workers
    if hasattr(workers, "get_executor"):  # a Dask client, whose own `map` returns futures
        return workers.get_executor(pure=False).map
    if hasattr(workers, "map"):  # an executor or a pool
        return workers.map
    count = None if workers == -1 else checks.count("workers", workers, 1)
    return None if count == 1 else _process_pool(count, cleanup)


def _process_pool(asked: int | None, cleanup: ExitStack) -> Mapper | None:
    """`asked` processes, or one for each core. They divide the cores among their threads."""
    from concurrent.futures import ProcessPoolExecutor  # slow to import

    from .._parts.arrays.machine import usable_cores

    cores = usable_cores()
    count = asked or cores
    if count == 1:
        return None
    pool = ProcessPoolExecutor(count, initializer=_limit_threads, initargs=(cores // count or 1,))
    cleanup.callback(pool.shutdown, cancel_futures=True)
    tried: list[bool] = []

    def mapper(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterable[Any]:
        if not tried:  # a failure inside the pool can leave it hanging
            _require_picklable(function)
            tried.append(True)
        items = list(items)
        # `args` are pickled once for each chunk; four chunks a process still even out the load.
        return pool.map(function, items, chunksize=max(1, len(items) // (4 * count)))

    return mapper


def _limit_threads(count: int) -> None:
    os.environ["OMP_NUM_THREADS"] = str(count)


def _require_picklable(function: Any) -> None:
    try:
        pickle.dumps(function)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"With a count as `workers`, `fun` and `args` must pickle: {error}. "
            "Define `fun` at the top level of a module, or pass a ThreadPoolExecutor."
        ) from error
