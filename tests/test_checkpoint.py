"""The checkpoint file survives interrupts, crashes and kills, and refuses what it cannot use."""

import itertools
import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import ROSENBROCK, each_method
from test_resume import assert_same_end, assert_same_work, solver_for

from minimize_ext import bfgs, lbfgsb
from minimize_ext._run import archive


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.npz"


def solve(derivatives=True, wrap=lambda name, f: f, callback=None, **options):
    return ROSENBROCK.solve(bfgs, None, derivatives, wrap, callback=callback, options=options)


def at_call(number, action):
    """Wraps the user's functions so that the call with this number, among all, runs `action`."""
    calls = []

    def wrap(name, function):
        def call(x):
            calls.append(name)
            if len(calls) == number:
                action()
            return function(x)

        return call

    return wrap


def raising(error):
    def action(*_):
        raise error

    return action


def press_ctrl_c():
    signal.raise_signal(signal.SIGINT)


@pytest.fixture(autouse=True)
def usual_handler():
    """Python's own handler, which a test run in the background lacks."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_it_is_written_at_the_end_as_plain_data(path):
    result = solve(checkpoint=str(path), maxiter=9, history=True, return_all=True)
    assert_same_work(result, solve(maxiter=9))
    assert list(path.parent.iterdir()) == [path]
    with np.load(path, allow_pickle=False) as arrays:
        assert all(arrays[name].dtype != object for name in arrays)
        header = json.loads(arrays["header"].tobytes())
        assert (header["version"], header["snapshot"]["nit"]) == (2, 9)
        assert (arrays[header["snapshot"]["solver"]["x"]["$array"]] == result.x).all()
    resumed = solve(resume=str(path), checkpoint=path)
    assert_same_work(resumed, solve())
    assert len(resumed.allvecs) == len(resumed.history.fun) == resumed.nit + 1


def test_it_is_written_as_the_run_goes(path):
    for every, expected in [(0, [0, 1, 2, 3]), (1e9, [0, 0, 0, 0])]:
        seen = []
        solve(
            callback=lambda x, seen=seen: seen.append(archive.read(path)["nit"]),
            checkpoint=path,
            checkpoint_every=every,
            maxiter=4,
        )
        assert seen == expected


def test_the_name_is_kept_as_given(tmp_path):
    solve(checkpoint=tmp_path / "state", maxiter=2)
    assert [file.name for file in tmp_path.iterdir()] == ["state"]


def test_ctrl_c_waits_for_the_step_to_end(path):
    with pytest.raises(KeyboardInterrupt):
        solve(derivatives=False, wrap=at_call(32, press_ctrl_c), checkpoint=path)
    assert 32 <= archive.read(path)["objective"]["nfev"] < 50
    assert_same_work(solve(derivatives=False, resume=path), solve(derivatives=False))


def test_a_second_ctrl_c_does_not_wait(path):
    def twice():
        press_ctrl_c()
        press_ctrl_c()
        pytest.fail("The objective ran on.")

    with pytest.raises(KeyboardInterrupt):
        solve(derivatives=False, wrap=at_call(32, twice), checkpoint=path)
    assert archive.read(path)["objective"]["nfev"] == 32
    assert_same_end(solve(derivatives=False, resume=path), solve(derivatives=False))


def test_ctrl_c_in_the_last_step_is_not_lost(path):
    whole = solve()
    with pytest.raises(KeyboardInterrupt):
        solve(wrap=at_call(whole.nfev + whole.njev, press_ctrl_c), checkpoint=path)
    assert archive.read(path)["nit"] == whole.nit


def test_the_programs_own_handler_is_called(path):
    saved_at = []
    signal.signal(signal.SIGINT, lambda *_: saved_at.append(archive.read(path)["nit"]))
    result = solve(wrap=at_call(20, press_ctrl_c), checkpoint=path)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    assert_same_work(result, solve())
    assert len(saved_at) == 1
    assert 0 < saved_at[0] < result.nit


@each_method()
def test_an_exception_in_any_user_function_saves_the_run(method, path):
    run = solver_for(method, {}, case=ROSENBROCK)
    whole = run(maxiter=8)
    calls = sum(whole.get(name, 0) for name in ("nfev", "njev", "nhev"))
    for number, error in enumerate([KeyboardInterrupt, OSError, MemoryError], calls - 3):
        failing = solver_for(method, {"wrap": at_call(number, raising(error))}, case=ROSENBROCK)
        with pytest.raises(error):
            failing(checkpoint=path, maxiter=8)
        assert archive.read(path)["nit"] >= 4
        assert_same_end(run(resume=path, maxiter=8), whole)


def test_an_exception_in_the_callback_saves_the_run(path):
    with pytest.raises(KeyboardInterrupt):
        solve(callback=raising(KeyboardInterrupt), checkpoint=path)
    assert archive.read(path)["nit"] == 1
    assert_same_work(solve(resume=path), solve())


def test_a_run_that_cannot_start_leaves_the_old_file(path):
    solve(checkpoint=path, maxiter=5)
    before = path.read_bytes()
    with pytest.raises(NameError):
        solve(wrap=at_call(1, raising(NameError)), checkpoint=path)
    assert path.read_bytes() == before


def test_in_a_thread(path):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(solve, checkpoint=path, maxiter=5).result()
    assert_same_work(solve(resume=path), solve())


STALLS_IN_ITS_SIXTH_WRITE = """
import itertools, sys
import numpy as np
from scipy.optimize import rosen, rosen_der
from minimize_ext import lbfgsb

write_array, writes = np.lib.format.write_array, itertools.count(1)

def stalling(file, array, **options):
    write_array(file, array, **options)
    if array.dtype == np.uint8 and next(writes) == 6:
        print("writing", flush=True)
        sys.stdin.read()

np.lib.format.write_array = stalling
lbfgsb(rosen, np.zeros(2000), jac=rosen_der, checkpoint=sys.argv[1], checkpoint_every=0)
"""


def test_a_process_killed_while_it_writes(path):
    from scipy.optimize import rosen, rosen_der

    command = [sys.executable, "-c", STALLS_IN_ITS_SIXTH_WRITE, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        said = process.stdout.readline()
        process.kill()
    assert said.strip() == b"writing"
    assert len(list(path.parent.iterdir())) == 2  # the last whole file, and half of the next
    assert archive.read(path)["nit"] == 4

    def run(**options):
        return lbfgsb(rosen, np.zeros(2000), jac=rosen_der, maxiter=15, **options)

    assert_same_work(run(resume=path, checkpoint=path), run())
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    solve(checkpoint=path, maxiter=5)
    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", raising(OSError("No space left on device")))
    with pytest.raises(OSError, match="No space"):
        solve(resume=path, checkpoint=path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def fill_the_disk_after(writes, monkeypatch):
    count = itertools.count(1)

    def fsync(_):
        if next(count) > writes:
            raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fsync)


@pytest.mark.parametrize(("every", "writes"), [(1e9, 1), (0, 4)])
def test_a_disk_that_fills_does_not_cost_the_result(path, monkeypatch, every, writes):
    fill_the_disk_after(writes, monkeypatch)
    with pytest.warns(RuntimeWarning, match="out of date: No space") as caught:
        assert_same_work(solve(checkpoint=path, checkpoint_every=every), solve())
    assert caught[0].filename.endswith("cases.py")
    assert archive.read(path)["nit"] == writes - 1
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize(
    ("action", "error"), [(raising(KeyError), KeyError), (press_ctrl_c, KeyboardInterrupt)]
)
def test_a_disk_that_fills_hides_no_exception(path, monkeypatch, action, error):
    fill_the_disk_after(1, monkeypatch)
    with pytest.warns(RuntimeWarning, match="No space"), pytest.raises(error):
        solve(wrap=at_call(20, action), checkpoint=path)


def assert_refused(path, message, method=bfgs, x0=ROSENBROCK.x0):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        method(pytest.fail, x0, resume=path, checkpoint=path)
    assert path.read_bytes() == before


def test_a_damaged_file_is_refused_and_untouched(path):
    result = solve(checkpoint=path, maxiter=5)
    whole = path.read_bytes()
    flipped = whole.replace(result.x.tobytes(), (result.x + 1).tobytes())
    for content in (b"", whole[:10], whole[: len(whole) // 2], whole[:-5], flipped, b"x = 1\n"):
        path.write_bytes(content)
        assert_refused(path, "truncated, damaged or not a checkpoint")
    for entries in ({"x": np.zeros(2)}, {"header": np.array([{}], dtype=object)}):
        np.savez(path, **entries)
        assert_refused(path, "not a checkpoint")


def test_flipped_bits_are_refused_unless_they_change_nothing(path):
    lbfgsb(lambda x: (x @ x, 2 * x), np.ones(600), jac=True, maxiter=0, maxcor=1, checkpoint=path)
    whole, saved, rng = path.read_bytes(), archive.read(path), np.random.default_rng(0)
    # Each byte of one entry's records in zip and NumPy's formats, and of the file's last record.
    entry, listing = whole.rindex(b"(600,)"), whole.rindex(b"PK\1\2")
    places = [*range(entry - 120, entry + 10), *range(listing, len(whole))]
    changes = [(place, 1 << rng.integers(8)) for place in places] + [(entry + 1, 2)]  # to 400
    for place, bit in [*changes, (listing + 8, 1), (listing + 10, 8)]:  # "encrypted", "deflated"
        path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        try:
            np.testing.assert_equal(archive.read(path), saved)
        except ValueError as error:
            assert "damaged" in str(error)


def rewrite(path, entries, header):
    np.savez(path, **entries | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


def spoilt(tree):
    """Copies of a JSON tree, each with one key missing or of the wrong type."""
    for key, value in tree.items():
        yield {other: tree[other] for other in tree if other != key}
        for wrong in ["text", *(spoilt(value) if isinstance(value, dict) else ())]:
            yield tree | {key: wrong}


def test_missing_and_misshapen_members_are_refused(path):
    solve(checkpoint=path, maxiter=5)
    with np.load(path) as arrays:
        entries = dict(arrays)
    header = json.loads(entries.pop("header").tobytes())
    for name, array in entries.items():
        others = {other: entries[other] for other in entries if other != name}
        wrong = [array[None], np.ravel(array)[1:], array.astype(complex), array.astype(str)]
        for changed in [others, *(others | {name: each} for each in wrong)]:
            rewrite(path, changed, header)
            assert_refused(path, "damaged")
    for snapshot in [None, *spoilt(header["snapshot"])]:
        rewrite(path, entries, header | {"snapshot": snapshot})
        assert_refused(path, "damaged")
    rewrite(path, entries, header | {"version": 1})
    assert_refused(path, "damaged")
    rewrite(path, entries, header)
    assert_same_work(solve(resume=path), solve())


def test_a_file_from_another_run_is_refused_and_untouched(path, monkeypatch):
    solve(checkpoint=path, maxiter=5)
    assert_refused(path, "method bfgs with method lbfgsb", lbfgsb)
    assert_refused(path, "size 2: `x0` has 3", x0=np.zeros(3))
    with monkeypatch.context() as later_release:
        later_release.setattr(archive, "VERSION", 99)
        solve(checkpoint=path, maxiter=5)
    assert_refused(path, "version 99.*Upgrade")


def test_bad_paths_are_refused_before_any_call(path):
    with pytest.raises(FileNotFoundError, match=r"run\.npz"):
        bfgs(pytest.fail, [1.0], resume=path)
    for bad in (path / "run.npz", path.parent):
        with pytest.raises(ValueError, match="existing folder"):
            bfgs(pytest.fail, [1.0], checkpoint=bad)
