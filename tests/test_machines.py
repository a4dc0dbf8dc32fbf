"""Large solves and pools keep to what the machine allows, and give the same bits on any."""

import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal
from scipy.optimize import rosen
from test_kernels import large_solve

import minimize_ext
from minimize_ext import bfgs, lbfgsb
from minimize_ext._parts.arrays import cpu_kernel, machine, space_of

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")

PROGRAM = """
import multiprocessing, os, sys, threading
import numpy as np
from minimize_ext._parts.arrays import space_of

def work():
    x = np.ones(400_000)
    print(space_of(x).dot(x, x), threading.active_count())

{}
"""
CASES = {
    "nowhere to write": """
import tempfile
def refuse(*args, **keywords):
    raise OSError(30, "Read-only file system")
os.makedirs = tempfile.TemporaryFile = refuse  # the owner may be root, whom no mode stops
work()""",
    "a full disk": """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
work()""",
    "after the main thread": """
threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()""",
    "before and after the main thread": """
work()
threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()""",
    "the start method is still free": """
work()
multiprocessing.set_start_method("spawn")""",
}


def run(code, folder):
    """The words that the program prints, with an empty cache and no limit on threads."""
    env = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    env |= {"NUMBA_CACHE_DIR": str(folder), "PYTHONDONTWRITEBYTECODE": "1"}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(code)],
        cwd=Path(minimize_ext.__file__).parent.parent,
        env=env,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@on_linux
@pytest.mark.parametrize("name", CASES)
def test_kernels_run(name, tmp_path):
    assert run(CASES[name], tmp_path)[::2] == ["400000.0"] * CASES[name].count("work()")
    assert any(tmp_path.rglob("*.nbc")) != (name in ("nowhere to write", "a full disk"))


@pytest.fixture
def eight_cores(monkeypatch):
    """As seen from a main process, whatever runs the tests."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 8)
    monkeypatch.setattr(numba, "get_num_threads", lambda: 8)


def threads(*_):
    return space_of(np.empty(800_000)).threads


@pytest.mark.parametrize(
    ("asked", "count"), [("1", 1), ("3", 3), (" 4,2", 4), ("99", 8), ("", 8), ("0", 8), ("x", 8)]
)
def test_threads_and_workers_obey_openmps_variable(asked, count, eight_cores, monkeypatch):
    sizes = [1]

    def pool(size, **_):
        sizes.append(size)
        return ThreadPoolExecutor(1)

    monkeypatch.setattr("concurrent.futures.ProcessPoolExecutor", pool)
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    lbfgsb(rosen, np.zeros(2), workers=-1, maxiter=1)
    assert threads() == sizes[-1] == count


@on_linux
def test_threads_obey_numba_and_affinity(tmp_path):
    code = """
import joblib, numba
cores = os.sched_getaffinity(0)
os.sched_setaffinity(0, [min(cores)])
work()
os.sched_setaffinity(0, cores)
numba.set_num_threads(1)
work()
numba.set_num_threads(min(2, joblib.cpu_count()))
work()
print(0, numba.get_num_threads())"""
    pinned, masked, free, allowed = run(code, tmp_path)[1::2]
    assert (pinned, masked, free) == ("1", "1", allowed)


@on_linux
def test_worker_processes_share_the_cores(eight_cores, monkeypatch):
    fork = multiprocessing.get_context("fork")  # which hands on the eight cores
    monkeypatch.setattr(multiprocessing, "get_context", lambda: fork)
    for workers, share in [(2, 4), (3, 2)]:
        result = minimize_ext.multistart(threads, [(0, 1)], n_starts=1, workers=workers)
        assert result.fun == share
    with ProcessPoolExecutor(1) as pool:  # of unknown size, seen from inside
        assert pool.submit(threads).result() == 1


def test_the_number_of_threads_changes_no_bit(eight_cores, monkeypatch):
    monkeypatch.setattr(cpu_kernel, "_LEAST_PER_THREAD", 10_000)
    on_eight = large_solve()
    for count in "13":
        monkeypatch.setenv("OMP_NUM_THREADS", count)
        assert_array_equal(large_solve(), on_eight)


def test_work_that_a_pool_took_without_a_thread_is_done_once(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    done = []
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(cpu_kernel, "_pool", lambda: pool)
        with monkeypatch.context() as no_threads:
            no_threads.setattr(threading.Thread, "start", refuse)
            cpu_kernel._share([lambda k=k: done.append(k) for k in range(3)])
        pool.submit(done.append, "later")
    assert done == [0, 1, 2, "later"]


@on_linux
@pytest.mark.parametrize(
    ("memberships", "files"),
    [
        ("0::/", {"memory.max": "{}"}),
        ("0::/slurm/job:1", {"slurm/memory.max": "{}", "slurm/job:1/memory.max": "max"}),
        ("4:memory:/docker/1a\n1:cpu:/\n0::/", {"memory/memory.limit_in_bytes": "{}"}),
        ("4:memory:/job", {"memory/job/memory.limit_in_bytes": "{}"}),
    ],
)
def test_the_memory_guard_sees_a_containers_limit(memberships, files, tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    assert machine.free_memory() > 2**28
    held = psutil.Process().memory_info()
    for name, text in (files | {"cgroup": memberships}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.format(held.rss - held.shared + 2**26) + "\n")
    with pytest.raises(MemoryError, match=r"0\.1 GiB of memory is free.*lbfgsb"):
        bfgs(pytest.fail, np.zeros(6000), jac=True)


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are evaluated at once")
def test_a_callback_may_be_annotated_with_names_that_do_not_exist():
    seen = []

    def old_form(x: Missing) -> Missing.Too:  # noqa: F821
        seen.append(x)

    def new_form(intermediate_result: Missing[int]):  # noqa: F821
        seen.append(intermediate_result.x)

    for callback in (old_form, new_form):
        minimize_ext.minimize(rosen, np.zeros(2), callback=callback, options={"maxiter": 1})
    assert_array_equal(*seen)
