"""`multistart`."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.batch.distinct import APART, distinct_minima
from .._parts.stop import Cause
from .._run.workers import open_workers
from .batch import minimize_batch
from .inputs import each_constraint, start_vector
from .method import Method
from .methods import find_method
from .starts import LocalSearch, Score, draw_candidates, search_box

_COUNTERS = ("nfev", "njev", "nhev")
_MOST_STARTS = 2**25  # their candidates come from a Sobol sequence of at most 2**30 points


def multistart(
    fun: Callable[..., Any],
    bounds: Any = None,
    n_starts: int = 128,
    method: Any = None,
    rng: Any = None,
    *,
    x0: Any = None,
    args: Any = (),
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
    workers: Any = None,
    vectorized: bool = False,
) -> OptimizeResult:
    """Search a box for the global minimum, by local searches from a Sobol sample.

    Half of the starts are points of the sample, and each of the others is the lowest of 32 more.

    Parameters
    ----------
    fun, args, method, jac, hess, hessp, constraints, tol
        As for `minimize`.
    bounds : sequence, array or Bounds
        Finite limits on every variable. If they are CuPy arrays, the search runs on the GPU.
    n_starts : int
        How many local searches to run.
    rng : int or numpy.random.Generator, optional
        Scrambles the sample. By default every call draws the same one.
    x0 : array, optional
        A guess, which is the first start and sets the array type.
    options : dict, optional
        The method's options. `maxiter` and `maxfev` apply to each search, `maxtime` to all.
    workers : int, map-like or executor, optional
        Runs the searches in parallel, with the same result.
    vectorized : bool
        Whether `fun` and `jac` take points as rows, so that `minimize_batch` runs all the searches.

    Returns
    -------
    OptimizeResult
        That of the best search, with the calls of all searches in its counters. `xl` holds the
        distinct minima as rows, best first, `funl` their values, and `hits` how many searches
        converged to each.
    """
    options, count = dict(options or {}), checks.count("n_starts", n_starts, 1, _MOST_STARTS)
    checks.positive("n_starts", count)
    checks.switch("vectorized", vectorized)
    for name in ("disp", "progress"):
        checks.switch(name, options.get(name))
    for name in ("resume", "checkpoint"):
        if options.get(name) is not None:
            raise ValueError(f"The option `{name}` is for a single search, not for `multistart`.")
    constraints = each_constraint(constraints)
    if vectorized and (constraints or hess or hessp or workers not in (None, 1)):
        raise ValueError("`constraints`, `hess`, `hessp` and `workers` need vectorized=False.")
    show, maxtime = options.pop("disp", False), checks.number("maxtime", options.get("maxtime"), 0)
    deadline = time.time() + (inf if maxtime is None else maxtime)
    xp, args = options.pop("xp", None), args if isinstance(args, tuple) else (args,)
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds
    space, *limits = search_box(bounds, x0, xp)
    method = (find_method(method) or method) if isinstance(method, str) else method
    residuals = isinstance(method, Method) and method.spec.residuals
    score = Score(fun, args, jac is True, residuals, vectorized)
    arguments = {"fun": fun, "args": args, "method": method, "jac": jac, "bounds": bounds}
    arguments |= {"tol": tol, "options": options}

    with space.active():
        lower, upper = map(space.to_host, limits)
        plain, groups = draw_candidates(lower, upper, count - (x0 is not None), rng)
        if x0 is not None:
            plain = np.vstack([space.to_host(start_vector(x0, xp)), plain])
        if vectorized:
            ends, result_of = _search_at_once(space, plain, groups, score, arguments)
        else:
            arguments |= {"hess": hess, "hessp": hessp, "constraints": constraints}
            search = LocalSearch(replace(score), arguments, deadline)
            ends, result_of = _search_each(space, [*plain[:, None], *groups], search, workers)

        def values(points: np.ndarray) -> np.ndarray:
            return score(space.asarray(points))

        found = np.flatnonzero(ends.success)
        rows, hits = distinct_minima(
            ends.x[found], ends.fun[found], upper - lower, None if constraints else values
        )
        minima = found[rows]
        result = result_of(_best(ends, minima, upper - lower, bool(constraints)))
        result.update({name: int(ends[name].sum()) for name in _COUNTERS if name in ends})
        result.nfev += score.calls
        result.xl, result.funl = space.asarray(ends.x[minima]), space.asarray(ends.fun[minima])
        result.hits = space.xp.asarray(np.array(hits, dtype=np.int64), device=space.device)

    result.message += f" {len(found)} of {count} searches converged; distinct minima: {len(rows)}."
    if show:
        print(result.message)
    return result


def _search_each(
    space: Space, candidates: list[np.ndarray], search: LocalSearch, workers: Any
) -> tuple[OptimizeResult, Callable[[int], OptimizeResult]]:
    """Where all searches ended, in host arrays, and a function that gives one's whole result."""
    show_progress = search.arguments["options"].pop("progress", False)
    with ExitStack() as cleanup:
        mapper = open_workers(workers, space, cleanup) or map
        results = mapper(search, [space.asarray(rows) for rows in candidates])
        if show_progress:
            from .._run.progress_bar import tqdm  # optional

            results = tqdm(results, desc="multistart", total=len(candidates))
        results = list(results)
    names = [name for name in ("fun", "success", "maxcv", *_COUNTERS) if name in results[0]]
    ends = OptimizeResult({name: np.array([r.get(name, 0) for r in results]) for name in names})
    ends.x = space.to_host(space.xp.stack([result.x for result in results]))
    return ends, results.__getitem__


def _search_at_once(
    space: Space, plain: np.ndarray, groups: np.ndarray, score: Score, arguments: dict[str, Any]
) -> tuple[OptimizeResult, Callable[[int], OptimizeResult]]:
    """As `_search_each`, in one batch."""
    starts = [plain]
    if len(groups):
        values = np.stack([score(space.asarray(rows)) for rows in groups.swapaxes(0, 1)])
        starts.append(groups[np.arange(len(groups)), values.argmin(axis=0)])
    batch = minimize_batch(x0=space.asarray(np.vstack(starts)), **arguments)

    def entry(column: Array, row: int) -> Any:
        return space.copy(column[row, ...]) if column.ndim > 1 else space.to_host(column).item(row)

    def result_of(row: int) -> OptimizeResult:
        fields = {name: entry(value, row) for name, value in batch.items() if name != "message"}
        usual = Cause.CONVERGED.value
        return OptimizeResult(message=usual if fields["success"] else batch.message, **fields)

    names = [name for name in ("x", "fun", "success", *_COUNTERS) if name in batch]
    return OptimizeResult({name: space.to_host(batch[name]) for name in names}), result_of


def _best(ends: OptimizeResult, minima: np.ndarray, width: np.ndarray, constrained: bool) -> int:
    """The lowest search. One that failed counts if it beat every minimum, somewhere else."""
    f = np.where(np.isnan(ends.fun), inf, ends.fun)
    if constrained:  # a failed search may be infeasible
        return minima[0] if len(minima) else np.lexsort((f, ends.get("maxcv", f)))[0]
    lowest = int(f.argmin())
    if not len(minima):
        return lowest
    same = (abs(ends.x[lowest] - ends.x[minima[0]]) <= APART * width).all()
    return minima[0] if same or f[minima[0]] - f[lowest] <= 1e-9 * abs(f[lowest]) else lowest
