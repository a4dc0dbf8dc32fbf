"""The `resume` option: what a snapshot says of its run, and whether it suits this one."""

import os
from collections.abc import Callable, Mapping
from math import inf, isfinite, nan
from pathlib import Path
from time import monotonic
from typing import Any

import array_api_compat
import numpy as np

from .._parts.arrays import Array, Space
from .._parts.box import project
from .._parts.state import Stateful
from .._run import archive
from .._run.driver import Run
from .._solvers.solver import Solver
from .options import solver_options
from .result import SNAPSHOT

_A_FUNCTION = "a function"  # which cannot be saved, and so has to be given again
# A saved value is the lowest of many, so it may lie 5 standard deviations out. With these numbers,
# a function with normal noise is then refused less than once in 100,000 times.
_PROBES, _DEVIATIONS = 7, 20.0
# Noise that is seldom there takes more calls to find. They are made if they are quick.
_MOST_PROBES, _SECONDS = 200, 1.0
# On another device, sums are rounded in another order.
_ROUNDINGS = 1e3


def find_snapshot(source: Any, solver: type[Solver]) -> dict[str, Any]:
    """The snapshot in a result or in a checkpoint file."""
    saved: Any
    if isinstance(source, str | os.PathLike):
        saved = archive.read(Path(source).expanduser())
    elif (saved := getattr(source, "__dict__", {}).get(SNAPSHOT)) is None:
        raise TypeError(
            "`resume` must be the path of a checkpoint, or a result just as a method of "
            f"minimize_ext returned it. This {type(source).__name__} holds no state to go on from."
        )
    else:
        saved = archive.up_to_date(saved, saved.get("version", 1), "this result")
    if saved["method"] != solver.spec.name:
        raise ValueError(
            f"Cannot resume a run of method {saved['method']} with method {solver.spec.name}. "
            "To change methods, pass its `x` as `x0`."
        )
    return saved


def inherit_options(
    saved: Mapping[str, Any], solver: type[Solver], given: dict[str, Any]
) -> dict[str, Any]:
    """`given`, with the earlier run's options for those that it leaves out."""
    replaced = solver.spec.tol if given.get("tol") is not None else ()
    inherited = {name: value for name, value in saved["options"].items() if name not in replaced}
    return inherited | {"history": "history" in saved, "return_all": "allvecs" in saved} | given


def resume(run: Run, saved: dict[str, Any], labels: Mapping[str, Any]) -> list[Array]:
    """Put a new run, which `labels` describe, in the state `saved`. Returns its `start`."""
    space = run.solver.space
    if saved["n"] != space.n:
        raise ValueError(f"Cannot resume a run of size {saved['n']}: `x0` has {space.n} variables.")
    if "form" in saved and saved["form"] != labels.get("form", saved["form"]):
        raise ValueError(
            "Cannot resume with an `x0` of another form, or with its keys in another order. The "
            f"run had {saved['form']}; this has {labels['form']}."
        )
    if saved["bits"] != labels["bits"]:
        raise ValueError(
            f"Cannot resume a run in float{saved['bits']} with a float{labels['bits']} `x0`."
        )
    saved = archive.map_arrays(saved, lambda array: _for_space(array, space))
    same_count = saved["n_constraints"] == labels["n_constraints"]
    if not (same_count and _same_bounds(saved["bounds"], labels["bounds"], space)):
        raise ValueError(
            "Cannot resume a run with other bounds or constraints. To change them, pass its `x` "
            "as `x0`."
        )
    _check_options(run.solver, saved, labels)
    _check_functions(run.solver, saved)
    return run.restore(saved)


def _check_functions(solver: Solver, saved: Mapping[str, Any]) -> None:
    """Refuse functions whose values are not the saved ones. Restoring then undoes the count."""
    space, objective, constraints = solver.space, solver.objective, solver.problem.constraints
    state, limits = saved["solver"], (objective.maxfev, objective.deadline)
    objective.limit(inf, inf)
    # With mini-batches, only a review has seen all the data. A given rate keeps no best point.
    records = [
        (state.get("batches") or {}, "reviewed_"),
        (saved["objective"], "best_"),
        (state, ""),
    ]
    for record, prefix in records:
        x, f = record.get(prefix + "x"), record.get(prefix + "f", nan)
        if x is not None and isfinite(f):
            noise = saved["measurements"].get("scales", {}).get("noise", 0.0)
            _compare(solver, "`fun`", objective.value, space.asarray(x), float(f), noise)
            break
    if constraints is not None and len(c := state.get("constraint_values", ())):
        x = space.asarray(state["point"])
        if isinstance(constraints, Stateful):  # which infinite rows count as met
            constraints.restore(saved["constraints"] | {"sizes": []}, space)
        _compare(solver, "the constraints", lambda x: constraints.values(space.to_host(x)), x, c, 0)
    objective.limit(*limits)


def _compare(
    solver: Solver, name: str, function: Callable[[Array], Any], x: Array, before: Any, noise: float
) -> None:
    """Raise unless `function(x)` is what it was `before`, to within its rounding error or noise.

    Those are measured only if the values differ, at points that differ in the last few digits.
    """
    space, now = solver.space, function(x)
    scatter = _ROUNDINGS * solver.objective.precision * abs(before) + _DEVIATIONS * noise
    deadline = monotonic() + _SECONDS
    for probe in range(_MOST_PROBES if np.shape(now) == np.shape(before) else 0):
        if probe > _PROBES and monotonic() > deadline:
            break
        if probe:
            shares = space.asarray(np.random.default_rng(probe).uniform(-64, 64, space.n))
            near = project(space, x + x * shares * space.eps, solver.lower, solver.upper)
            change = np.nan_to_num(abs(function(near) - now), posinf=0.0)  # a wall is no noise
            scatter = np.fmax(scatter, _DEVIATIONS * change)
        if np.all((abs(now - before) <= scatter) & np.isfinite(now) | ~np.isfinite(before)):
            return
    raise ValueError(
        f"Cannot resume after a change to {name}, to `args` or to the data: the value at a saved "
        f"point was {before}, but is now {now}. To solve the changed problem from where the run "
        "ended, pass its `x` as `x0`."
    )


def _for_space(value: Array, space: Space) -> Any:
    """A saved array as NumPy's, unless it is on the device of `space` already."""
    if not isinstance(value, space.array_type) or array_api_compat.device(value) != space.device:
        value = archive.to_numpy(value)
    # What a device keeps as an array of no dimensions is a plain number on the host.
    return value.item() if space.on_host and not value.ndim else value


def _same_bounds(before: Any, now: Any, space: Space) -> bool:
    if before is None or now is None:
        return before is now
    return all(space.xp.all(space.asarray(a) == b) for a, b in zip(before, now, strict=True))


def _check_options(solver: Solver, saved: Mapping[str, Any], labels: Mapping[str, Any]) -> None:
    """Refuse a change to any option that the saved state may depend on."""
    defaults = solver_options(type(solver))
    before, now = (
        defaults | each["options"] | dict.fromkeys(each["functions"], _A_FUNCTION)
        for each in (saved, labels)
    )
    changes = [
        f"`{name}` from {before[name]!r} to {now[name]!r}"
        for name in defaults
        if before[name] != now[name] and not _may_change(name, before[name], now[name])
    ]
    if changes:
        raise ValueError(
            f"Cannot resume after changing {', '.join(changes)}. Give the same options again; "
            "or, to start afresh from where the run ended, pass its `x` as `x0`."
        )


def _may_change(name: str, before: Any, now: Any) -> bool:
    if name == "learning_rate":  # a method that picks its own rate keeps other state
        return before is not None and now is not None
    return name.endswith("tol") or name in ("epochs", "f_target", "maxls", "iprint", "verbose")
