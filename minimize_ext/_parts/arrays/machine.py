"""How much of the host this process may use. Only large problems and pools import this."""

import multiprocessing
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The least that affinity, a container's quota, Numba's setting and OpenMP's allow."""
    import joblib  # both are slow to import
    import numba

    most = numba.config.NUMBA_NUM_THREADS
    # Until Numba has started its threads nobody has set their number, and asking would start them.
    # That fixes the program's start method, and makes parallel loops kill a forked child.
    with suppress(ValueError):
        numba.threading_layer()
        most = numba.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # the outermost level
    if asked.isdecimal() and int(asked):
        most = min(most, int(asked))
    elif multiprocessing.parent_process():  # its siblings want the other cores
        most = 1
    return min(most, joblib.cpu_count())


def free_memory() -> int:
    """The bytes that can still be allocated, on the machine and within a container's limit."""
    free = psutil.virtual_memory().available
    for limit in _container_limits():
        held = psutil.Process().memory_info()
        free = min(free, limit - held.rss + held.shared)  # mapped files give way
    return max(free, 0)


def _container_limits() -> Iterator[int]:
    """The memory limits of this process's control groups and those above, unknown to psutil."""
    with suppress(OSError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            own = PurePosixPath(name.lstrip("/"))
            for group, file in product([own, *own.parents], ["max", "limit_in_bytes"]):  # v2, v1
                with suppress(OSError, ValueError):  # no such file, or "max" for no limit
                    yield int((_GROUPS / controller / group / f"memory.{file}").read_text())
