"""Checkpoints and results written by earlier releases must go on opening.

The files under `checkpoints/vN` are never rewritten once released. When a stored key changes, raise
`VERSION` in `_parts/state.py`, convert the older versions in `archive.up_to_date`, and write the
folder of the present version, with its listing of keys, by

    python tests/test_stored_checkpoints.py
"""

import hashlib
import importlib
import json
import pickle
import pkgutil
from dataclasses import replace
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from backends import host
from cases import BOWL
from checkpoints.runs import PICKLED, RUNS, write
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from scipy.optimize import LbfgsInvHessProduct

import minimize_ext
from minimize_ext._parts.state import Stateful
from minimize_ext._run import archive

FOLDER = Path(__file__).with_name("checkpoints")
PRESENT = FOLDER / f"v{archive.VERSION}"
RELEASED = {"v1": "3c1fedce4f660fb1f2339652f683874a81b639ff8771f8f2d537371890ac603a"}
FILES = sorted([*FOLDER.glob("v*/*.npz"), *FOLDER.glob("v*/*.pickle")])
FIRST_FILES = [path for path in FILES if path.parent.name == "v1"]
ON_A_CHANGE = (
    "The stored keys have changed. If this version has been released, raise the version (`VERSION` "
    "in _parts/state.py) and migrate the old keys. Then run "
    "`python tests/test_stored_checkpoints.py`."
)


def each_file(paths, *methods):
    chosen = [path for path in paths if not methods or RUNS[path.stem].method in methods]
    return pytest.mark.parametrize("path", chosen, ids=lambda p: f"{p.parent.name}-{p.name}")


def source_of(path):
    return path if path.suffix == ".npz" else pickle.loads(path.read_bytes())


def as_written(path):
    """The snapshot in a file, read without the package's help."""
    if path.suffix == ".pickle":
        return vars(source_of(path))["_snapshot"]

    def put_back(node):
        name = node.get("$array") or node.get("$scalar")
        return arrays[name][()] if name else node

    with np.load(path) as arrays:
        return json.loads(arrays["header"].tobytes(), object_hook=put_back)["snapshot"]


def reopened(path):
    """The old snapshot, and the result and the state of a resumed run that may do no more work."""
    old = as_written(path)
    limits = {"maxiter": old["nit"], "maxfev": old["objective"]["nfev"]}
    result = RUNS[path.stem].solve(resume=source_of(path), **limits)
    return old, result, vars(result)["_snapshot"]


def active_stage(old):
    """Version 1 keeps the point of a first-order method in one of two stages."""
    solver = old["solver"]
    return solver["sampling"] if solver.get("is_sampling") else solver.get("whole", solver)


def key_paths(tree, prefix=""):
    """The layout of a snapshot. A measurement lists only the keys that the run has set."""
    paths = set()
    for key, value in tree.items():
        paths.add(prefix + key)
        if (
            isinstance(value, dict)
            and key not in ("options", "strategy")
            and prefix != "measurements."
        ):
            paths |= key_paths(value, f"{prefix}{key}.")
    return paths


def declared_keys():
    for module in pkgutil.walk_packages(minimize_ext.__path__, "minimize_ext."):
        if "stored(" in Path(module.module_finder.find_spec(module.name).origin).read_text("utf-8"):
            importlib.import_module(module.name)
    keys, classes = {}, Stateful.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
        inherited = {key for base in cls.__bases__ for key in getattr(base, "schema", ())}
        if cls.__module__.startswith("minimize_ext.") and (own := cls.schema.keys() - inherited):
            keys[cls.__name__] = " ".join(sorted(own | set(keys.get(cls.__name__, "").split())))
    return dict(sorted(keys.items()))


@pytest.mark.parametrize("version", RELEASED)
def test_released_files_are_never_rewritten(version):
    paths = sorted((FOLDER / version).iterdir(), key=lambda path: path.name)
    assert hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest() == RELEASED[version]


def test_each_run_has_files_of_the_present_version():
    assert {path.stem for path in PRESENT.glob("*.npz")} == RUNS.keys()
    assert {path.stem for path in PRESENT.glob("*.pickle")} == set(PICKLED)


def test_the_keys_of_each_class_are_those_of_the_present_version():
    assert declared_keys() == json.loads((PRESENT / "keys.json").read_text()), ON_A_CHANGE


@each_file(sorted(PRESENT.glob("*.npz")))
def test_the_layout_is_that_of_the_present_version(path):
    now = vars(RUNS[path.stem].begin())["_snapshot"]
    assert key_paths(now) == key_paths(as_written(path)), ON_A_CHANGE


@each_file(FILES)
def test_a_stored_run_goes_on_to_the_minimum(path):
    run, old = RUNS[path.stem], as_written(path)
    result = run.solve(resume=source_of(path))
    assert result.success, result.message
    assert_allclose(result.x, run.solution, atol=1e-3 if run.dtype == "float64" else 1e-2)
    assert result.x.dtype == run.dtype
    unwatched = getattr(minimize_ext, run.method).solver.unwatched
    assert_array_equal(result.history.nit, [0, *range(unwatched + 1, result.nit + 1)])
    if run.limit == {}:  # it had converged
        assert old["nit"] <= result.nit <= old["nit"] + 5
    else:
        assert result.nit > old["nit"]


@each_file([path for path in FIRST_FILES if path.stem in ("lbfgsb", "adam", "slsqp", "powell")])
def test_version_1_goes_on_with_another_array_library(path, backend):
    run = RUNS[path.stem]
    options = {"resume": source_of(path)}
    method, x0 = getattr(minimize_ext, run.method), backend.array(run.x0)
    result = BOWL.solve(method, x0, False, options=options, **run.arguments)
    assert result.success, result.message
    assert_allclose(host(result.x), run.solution, atol=1e-3)


@each_file([path for path in FIRST_FILES if path.suffix == ".npz"])
def test_the_migration_writes_only_keys_that_are_read(path):
    whole = vars(RUNS[path.stem].solve(history=True))["_snapshot"]
    assert not key_paths(archive.read(path)) - key_paths(whole)


@each_file(FIRST_FILES)
def test_the_point_the_counters_and_the_records_are_kept(path):
    old, result, now = reopened(path)
    assert (result.nit, result.nfev) == (old["nit"], old["objective"]["nfev"])
    assert now["seconds"] > old["seconds"]
    for key in ("njev", "best_f", "best_x", "best_g"):
        assert_equal(now["objective"][key], old["objective"][key])
    if "hessian" in old:
        assert result.nhev == old["hessian"]["nhev"]
    assert_array_equal(now["history"]["rows"], old["history"]["rows"])
    if "allvecs" in old:
        assert_array_equal(result.allvecs, old["allvecs"]["points"])
    if old["x0"] is not None:
        assert_array_equal(now["x0"], old["x0"])
        return
    stage = active_stage(old)
    assert_array_equal(now["solver"]["x"], stage["x"])
    if path.stem != "nelder_mead-no-simplex":  # which starts again
        assert_equal([now["solver"][key] for key in "fg"], [stage[key] for key in "fg"])
        assert now["termination"]["monitor"]["start_f"] == old["history"]["rows"][0][1]
    for key in stage.keys() & {"best_point", "best_f", "best_violation"}:
        assert_equal(now["solver"][key], stage[key])


@each_file([path for path in FIRST_FILES if RUNS[path.stem].limit is None], "bfgs", "lbfgsb", "cg")
def test_the_next_step_is_the_one_that_the_old_curvature_gave(path):
    old, tried = as_written(path), []
    run = RUNS[path.stem]

    def watched(x):
        tried.append(x.copy())
        return (run.fun or BOWL.fun)(x)

    replace(run, fun=watched).solve(resume=source_of(path), maxiter=old["nit"] + 1)
    step = old["solver"]["target"] - old["solver"]["x"]
    # The first call only checks that `fun` is the same.
    assert_allclose(tried[1] - old["solver"]["x"], step, rtol=1e4 * np.finfo(step.dtype).eps)


@pytest.mark.parametrize("name", ["lbfgsb.npz", "lbfgsb.pickle"])
def test_a_full_memory_outlasts_the_next_update(name):
    """BFGS leaves v'Hv as it is for any v that is orthogonal to the step, up to a common factor."""
    old = as_written(FOLDER / "v1" / name)["solver"]
    result = RUNS["lbfgsb"].solve(resume=source_of(FOLDER / "v1" / name), maxiter=4)
    new = vars(result)["_snapshot"]["solver"]["inverse"]
    after = new["scale"] * new["matrix"]["matrix"] + new["weight"] * new["learnt"]["matrix"]
    before = old["model"]["scale"] * old["model"]["matrix"]
    across = np.linalg.svd([result.x - old["x"]])[2][1:]
    growth = across @ after @ across.T / (across @ before @ across.T)
    assert_allclose(growth, growth[0, 0], rtol=1e-9)
    assert 1 - 1e-9 < growth[0, 0] < 3


@each_file(FIRST_FILES, "lbfgsb")
def test_the_pairs_of_lbfgsb_are_kept(path):
    old, result, _ = reopened(path)
    pairs = old["solver"]["model"]["pairs"]
    if "rows" in pairs:
        steps, changes = pairs["rows"][::2], pairs["rows"][1::2]
    else:
        count, memory = pairs["count"], len(pairs["steps"])
        order = np.arange(max(count - memory, 0), count) % memory
        steps, changes = pairs["steps"][order], pairs["changes"][order]
    assert_array_equal(result.hess_inv.sk, steps)
    assert_array_equal(result.hess_inv.yk, changes)


@each_file([path for path in FILES if path.suffix == ".pickle"], "lbfgsb")
def test_a_pickled_hess_inv_works(path):
    result = source_of(path)
    operator, v = result.hess_inv, np.cos(np.arange(len(result.x)))
    assert len(operator.sk) >= 2
    # That of the first release was SciPy's operator, and is not the solver's own.
    expected = reopened(path)[1].hess_inv
    expected = LbfgsInvHessProduct(operator.sk, operator.yk) if path in FIRST_FILES else expected
    assert_allclose(operator @ v, expected @ v, rtol=1e-10)
    assert_allclose(operator.todense(), expected.todense(), rtol=1e-10, atol=1e-13)


MODELS = {
    "bfgs": {"model.matrix": "inverse.matrix.matrix", "model.scale": "inverse.scale"},
    "slsqp-unconstrained": {"model.matrix": "inverse.matrix.matrix"},
    "cg": {f"model.{key}": f"inverse.{key}" for key in ("p", "q", "diagonal", "known")},
    "newton": {"radius": "radius", "gamma": "gamma", "start_slope": "local_model.start_slope"},
    "trust_exact": {"radius": "radius", "slope": "local_model.slope"},
    "gauss_newton": {"matrix": "jacobian", "r": "residuals", "damping": "damping"},
    "gauss_newton-operator": {"scale": "scale", "tolerance": "inner_tolerance"},
    "nelder_mead": {key: key for key in ("vertices", "total", "order", "values")},
    "powell": {"directions": "directions", "steps": "steps"},
    "slsqp": {key: key for key in ("factor", "multipliers", "penalties", "jacobian")},
    "cobyla": {"model": "simplex", "radius": "radius", "resolution": "resolution"},
    "cobyla-plane": {"model": "simplex", "penalty": "penalty", "c": "constraint_values"},
    "gradient_descent-search": {"whole.direction": "whole_policy.proposal"},
    "momentum": {"whole.stepper.first": "whole_policy.stepper.first_moment"},
    "rmsprop": {"whole.stepper.second": "whole_policy.stepper.second_moment"},
    "sgd": {"whole.rate": "whole_policy.rate", "whole.ahead": "whole_policy.proposal"},
    "adam-rate": {
        "whole.stepper.first": "whole_policy.stepper.first_moment",
        "whole.stepper.peak": "whole_policy.stepper.peak_moment",
        "whole.stepper.count": "whole_policy.stepper.count",
    },
    "adam-batches": {
        "sampling.stepper.second": "batch_policy.stepper.second_moment",
        "sampling.mean": "batch_policy.mean",
        "batches.position": "batches.position",
    },
}
"""For some of the runs, where version 1 and the present one keep what the method has learnt."""


@pytest.mark.parametrize("name", MODELS)
def test_what_a_method_has_learnt_is_kept(name):
    old, _, now = reopened(FOLDER / "v1" / f"{name}.npz")
    for before, after in MODELS[name].items():
        expected = reduce(getitem, before.split("."), old["solver"])
        assert expected is not None
        assert_equal(reduce(getitem, after.split("."), now["solver"]), expected)


@pytest.mark.parametrize(
    ("name", "part"), [("bfgs-finished", "scales"), ("gauss_newton", "residual_scales")]
)
def test_the_sizes_of_the_variables_are_kept(name, part):
    old, _, now = reopened(FOLDER / "v1" / f"{name}.npz")
    assert_array_equal(now["measurements"][part]["least_sizes"], old["schemes"][0]["typical"])


def test_a_hessian_update_strategy_is_kept():
    old, _, now = reopened(FOLDER / "v1" / "trust_ncg-sr1.npz")
    assert_array_equal(now["hessian"]["strategy"]["B"], old["hessian"]["strategy"]["B"])


@pytest.mark.parametrize("name", ["adam-batches", "adam-unstarted", "sgd-noise"])
def test_the_random_stream_is_kept(name):
    path = FOLDER / "v1" / f"{name}.npz"
    # Given `rng` again, a run would draw the same seed. So the file's own is looked at.
    assert archive.read(path)["solver"]["randomness"] == as_written(path)["solver"]["randomness"]


@pytest.mark.parametrize("name", ["adam-rate", "momentum-batches-rate"])
def test_at_a_given_rate_the_iterates_are_those_of_a_run_that_never_stopped(name):
    run = RUNS[name]
    resumed = run.solve(resume=FOLDER / "v1" / f"{name}.npz", maxiter=12)
    assert_allclose(resumed.x, run.solve(maxiter=12).x, rtol=1e-12)


def test_an_old_history_gains_the_new_columns():
    path = FOLDER / "v1" / "momentum-batches-rate.npz"
    history = RUNS[path.stem].solve(resume=path, maxiter=12).history
    for column in (history.learning_rate, history.epochs):
        assert_array_equal(np.isnan(column), history.nit <= as_written(path)["nit"])


def test_an_old_result_is_left_as_it_was_and_gives_a_new_one():
    path = FOLDER / "v1" / "lbfgsb.pickle"
    result = source_of(path)
    resumed = RUNS["lbfgsb"].solve(resume=result)
    assert_equal(vars(result)["_snapshot"], as_written(path))
    assert vars(resumed)["_snapshot"]["version"] == archive.VERSION


def test_a_result_from_a_later_release_is_refused():
    result = RUNS["bfgs"].begin()
    vars(result)["_snapshot"]["version"] += 1
    with pytest.raises(ValueError, match=f"result.*version {archive.VERSION + 1}.*Upgrade"):
        RUNS["bfgs"].solve(resume=result)


if __name__ == "__main__":
    if PRESENT.name in RELEASED:
        raise SystemExit(f"{PRESENT.name} has been released. Raise the version first.")
    write(PRESENT)
    (PRESENT / "keys.json").write_text(json.dumps(declared_keys(), indent=1) + "\n")
