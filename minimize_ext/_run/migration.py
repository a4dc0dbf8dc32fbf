"""Snapshots of format version 1, whose keys were attribute names, in the keys of version 2.

A key that is left out keeps its default. That is how the stopping counters restart, and how the
steps of differences come to be measured again. Nothing here reads the classes of the present
release, so that a later version can be converted from this one's output.
"""

from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

Tree = dict[str, Any]

# What a table keeps: each entry is a key, or "old>new".
_RUN = "method n bits bounds n_constraints options functions nit seconds x0"
_PARTS = {
    "objective": "nfev njev precision best_f best_x best_g m>residual_count best_r>best_residuals",
    "hessian": "nhev x g strategy",
    "constraints": "sizes precisions",
    "history": "rows previous",
    "allvecs": "points",
}
_POINT = "x f g gradient_norm"
_MATRIX = "matrix left right pending"
_GAUSS_NEWTON = "r>residuals matrix>jacobian damping scale peak caution tolerance>inner_tolerance"
_CONSTRAINED = """point c>constraint_values violation best_point best_f best_violation
    magnitudes>row_magnitudes rounding>row_rounding strictness>row_strictness"""
_SLSQP = """gradient>host_gradient jacobian factor fresh multipliers penalties smallest>sizes steps
    funnel>funnel_weights ceiling>funnel_ceiling"""
_COBYLA = """model>simplex radius resolution penalty multipliers weights>violation_weights noise
    steps repairs>geometry_steps"""
_STEPPER = """first>first_moment second>second_moment peak>peak_moment count epsilon unit slope norm
    halted"""
_GIVEN_RATE = """ahead>proposal x>origin steps first_f>start_f f_behind>previous_f
    norm_behind>previous_norm"""
_SELF_TUNING = """ahead>proposal streak>accepted refusals>refused recent behind>previous_x
    f_behind>previous_f rate_behind>previous_rate"""
_SAMPLING = """iterate>proposal behind>origin steps first_f>start_f broken>diverged mean rate
    top_rate exhausted round>round_length"""


def from_version_1(old: Tree) -> Tree:
    """The same run in version 2. The arrays are NumPy's, and are shared with `old`."""
    new: Tree = _kept(old, _RUN) | {"version": 2, "termination": {}, "measurements": {}}
    new |= {name: _kept(old[name], table) for name, table in _PARTS.items() if name in old}
    solver, method = old["solver"], old["method"]
    if method == "nelder_mead" and old["x0"] is None and solver["vertices"] is None:
        new["x0"] = solver["x"]  # the first simplex has become a part of the start
    if new["x0"] is not None:
        new["solver"] = _kept(solver, "randomness batches")
        return new
    new["solver"] = _kept(solver, _POINT) | _SOLVERS[method](solver, old)
    # While sampling, `f` is that of one batch.
    f = solver["sampling"]["reviewed_f"] if solver.get("is_sampling") else new["solver"]["f"]
    new["termination"], new["measurements"] = _termination(old, f), _measurements(old)
    if method == "gauss_newton":
        objective = old["objective"]
        new["objective"]["terms"] = objective["rounding"] / objective["precision"]
    return new


def _kept(old: Tree, table: str) -> Tree:
    """Those entries of `table` that `old` has, under their new keys."""
    names = (entry.partition(">") for entry in table.split())
    return {new or key: old[key] for key, _, new in names if key in old}


def _termination(old: Tree, f: float) -> Tree:
    """The yardsticks from the start of the run, without which its end would be misjudged."""
    solver = old["solver"]
    stage = solver.get("sampling") or solver.get("whole") or solver
    start = stage.get("progress", stage)
    start_f, size = start["start_f"], start["start_size"]
    monitor = {"start_f": max(start_f, f), "lowest_f": f}
    monitor |= {"start_size": size, "origin_below": 1e-2 * size}
    # A long run is a sign of flat directions. The other methods count reports, not iterations.
    if "progress" in solver or "factor" in solver:
        monitor["steps"] = monitor["lowest_at"] = float(old["nit"])
    return {"monitor": monitor} | ({"first_f": start_f} if old["n_constraints"] else {})


def _measurements(old: Tree) -> Tree:
    """The sizes that the variables had at the start, as by now they may be near zero."""
    solver = old["solver"]
    known = [scheme["typical"] for scheme in old["schemes"]] + [solver.get("start_scale")]
    sizes = next((sizes for sizes in known if sizes is not None), None)
    if sizes is None and "point" in solver:  # the constrained methods cannot do without
        sizes = _guessed_sizes(solver["point"])
    if sizes is None:
        return {}
    least = np.minimum(sizes, 1).astype(f"float{old['bits']}")
    name = "residual_scales" if old["method"] == "gauss_newton" else "scales"
    return {name: {"least_sizes": least, "most_sizes": least + inf}}


def _guessed_sizes(x: np.ndarray) -> np.ndarray:
    return np.where(x != 0, abs(x), abs(x).max() or 1)


def _dense(solver: Tree, old: Tree) -> Tree:
    model = solver["model"]
    inverse = _kept(model, "scale gamma fresh") | {"matrix": _kept(model, _MATRIX)}
    return {"inverse": inverse, "last_gain": solver["gain"]}


def _lbfgsb(solver: Tree, old: Tree) -> Tree:
    model = solver["model"]
    if "matrix" not in model:
        return {"inverse": model, "last_gain": solver["gain"]}
    new = _dense(solver, old)
    inverse, rows = new["inverse"], model["pairs"]["rows"]
    inverse["recent_pairs"] = [[s, y] for s, y in zip(rows[::2], rows[1::2], strict=True)]
    if not model["fresh"]:  # `matrix` is scaled anew at each step, which would spoil the curvature
        inverse["learnt"], inverse["weight"] = inverse["matrix"], model["scale"]
        inverse["matrix"] = {"matrix": np.zeros_like(model["matrix"])}
    return new


def _cg(solver: Tree, old: Tree) -> Tree:
    """The others aim again from their model. This one would forget its pairs."""
    return _kept(solver, "model>inverse direction target slope slope>uncut_slope gain>last_gain")


def _second_order(solver: Tree, old: Tree) -> Tree:
    gained = max(solver["progress"]["start_f"] - solver["f"], 0.0)
    local = _kept(solver, "slope start_slope") | {"steps": old["nit"], "gained": gained}
    return _kept(solver, "radius gamma") | {"local_model": local}


def _gauss_newton(solver: Tree, old: Tree) -> Tree:
    return _kept(solver, _GAUSS_NEWTON) | {"fresh": not solver["progress"]["steps"]}


def _nelder_mead(solver: Tree, old: Tree) -> Tree:
    age = solver["lifetime"] + (solver["age"] if solver["age"] < inf else 0)
    return _kept(solver, "vertices total order values walled") | {"age": int(age)}


def _powell(solver: Tree, old: Tree) -> Tree:
    return _kept(solver, "directions steps point value gains")


def _slsqp(solver: Tree, old: Tree) -> Tree:
    return _kept(solver, f"{_CONSTRAINED} {_SLSQP}") if "factor" in solver else _dense(solver, old)


def _cobyla(solver: Tree, old: Tree) -> Tree:
    new, task = _kept(solver, f"{_CONSTRAINED} {_COBYLA}"), solver["task"]
    new["outdated"] = task in ("survey", "restart", "review")
    new["bad_step"], new["at_resolution"] = task in ("repair", "refine"), task == "refine"
    if task == "restart" or not solver["model"]["scale"].size:
        edges = old["options"].get("rhobeg") or 0.3 * _guessed_sizes(solver["point"])
        edges, bounds = np.full(old["n"], edges, float), old["bounds"]
        new["first_edges"] = edges if bounds is None else edges[bounds[0] < bounds[1]]
    return new


def _first_order(solver: Tree, old: Tree) -> Tree:
    """Version 1 had a solver for each stage, on batches and on the whole objective."""
    sampling, whole = solver["sampling"], solver["whole"]
    new = _kept(solver, "randomness is_sampling batches")
    new |= _kept(sampling if solver["is_sampling"] else whole, f"{_POINT} pushes rest_x rest_f")
    if whole is not None:
        new["whole_policy"] = _whole_policy(whole)
    if sampling is not None:
        new["batch_policy"] = _policy(sampling, _SAMPLING)
        if "mean" in sampling:
            new["batch_policy"] |= _kept(
                sampling, "reviewed_x>base_x reviewed_f>base_f reviewed_at>began"
            ) | {"is_stale": not sampling["rate"]}
        reviewed = _kept(sampling, "reviewed_x reviewed_f reviewed_g reviewed_at")
        new["batches"] = solver["batches"] | reviewed
    return new


def _policy(stage: Tree, table: str) -> Tree:
    return _kept(stage, table) | {"stepper": _kept(stage["stepper"], _STEPPER)}


def _whole_policy(stage: Tree) -> Tree:
    if "in_doubt" in stage:
        return _policy(stage, _GIVEN_RATE)
    new = _kept(stage["progress"], "start_f steps")
    if "direction" in stage:  # a line search
        new["rate"] = None if stage["direction"] is None else stage["rate"]
        return new | _kept(stage, "direction>proposal slope steps")
    new["rate"] = None if stage["stale"] else stage["rate"]
    return new | _policy(stage, _SELF_TUNING)


_SOLVERS: dict[str, Callable[[Tree, Tree], Tree]] = {
    **dict.fromkeys(("gradient_descent", "sgd", "momentum", "rmsprop", "adam"), _first_order),
    **dict.fromkeys(("newton", "newton_cg", "tnc", "dogleg"), _second_order),
    **dict.fromkeys(("trust_ncg", "trust_krylov", "trust_exact"), _second_order),
    "bfgs": _dense,
    "lbfgsb": _lbfgsb,
    "cg": _cg,
    "gauss_newton": _gauss_newton,
    "nelder_mead": _nelder_mead,
    "powell": _powell,
    "slsqp": _slsqp,
    "cobyla": _cobyla,
}
