"""`multistart`."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from itertools import zip_longest
from math import inf
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

from .._parts import checks
from .._parts.arrays import Array, Space
from .._parts.batch.distinct import APART, distinct_minima
from .._parts.stop import Cause
from .._run.sweep import Mapper
from .._run.workers import open_workers
from .batch import minimize_batch
from .inputs import each_constraint, reusable, start_vector
from .method import Method
from .methods import find_method
from .options import all_options
from .starts import LocalSearch, Score, draw_candidates, limited, search_box

_COUNTERS = ("nfev", "njev", "nhev")
_MOST_STARTS = 2**25  # their candidates come from a Sobol sequence of at most 2**30 points
_TIE = 1e-9  # values this close, relatively, are equal to the accuracy of a search
Searches = tuple[OptimizeResult, Callable[[int], OptimizeResult]]
"""Where some searches ended, in host arrays, and a function that gives one's whole result."""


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
    budget: int | None = None,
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
    budget : int, optional
        The most calls of `fun` for the whole search, which may then run fewer than `n_starts`.

    Returns
    -------
    OptimizeResult
        That of the best search, with the calls of all searches in its counters. `xl` holds the
        distinct minima as rows, best first, `funl` their values, and `hits` how many searches
        converged to each.
    """
    options, count = dict(options or {}), checks.count("n_starts", n_starts, 1, _MOST_STARTS)
    budget = checks.count("budget", inf if budget is None else budget, 1)
    checks.switch("vectorized", vectorized)
    _check_options(options)
    constraints = each_constraint(constraints)
    if vectorized and (constraints or hess or hessp or workers not in (None, 1)):
        raise ValueError("`constraints`, `hess`, `hessp` and `workers` need vectorized=False.")
    show, maxtime = options.pop("disp", False), checks.number("maxtime", options.get("maxtime"), 0)
    deadline = time.time() + (inf if maxtime is None else maxtime)
    xp, args = options.pop("xp", None), args if isinstance(args, tuple) else (args,)
    bounds = reusable(bounds)
    space, *limits = search_box(bounds, x0, xp)
    method = (find_method(method) or method) if isinstance(method, str) else method
    if budget < inf and not (method is None or isinstance(method, Method)):
        raise ValueError("`budget` needs one of this package's methods, which keep to `maxfev`.")
    if isinstance(method, Method):
        options = _local_options(method, space.n, options, budget)
    residuals = isinstance(method, Method) and method.spec.residuals
    score = Score(fun, args, jac is True, residuals, vectorized)
    arguments = {"fun": fun, "args": args, "method": method, "jac": jac, "bounds": bounds}
    arguments |= {"tol": tol, "options": options}

    with space.active():
        lower, upper = map(space.to_host, limits)
        plain, groups = draw_candidates(lower, upper, count - (x0 is not None), rng)
        if x0 is not None:
            plain = np.vstack([space.to_host(start_vector(x0, xp)), plain])
        rows_of = [*plain[:, None], *groups]
        with ExitStack() as cleanup:
            if vectorized:
                search = partial(_search_at_once, space, score, arguments)
            else:
                arguments |= {"hess": hess, "hessp": hessp, "constraints": constraints}
                mapper = open_workers(workers, space, cleanup) or map
                search = partial(_search_each, space, score, arguments, mapper)
            ends, result_of = _in_waves(search, rows_of, budget, deadline)
        result = _combine(space, score, (ends, result_of), upper - lower, budget, bool(constraints))

    searches = len(ends.fun)
    converged, distinct = np.count_nonzero(ends.success), result.xl.shape[0]
    result.message += f" {converged} of {searches} searches converged; distinct minima: {distinct}."
    if searches < count:
        result.message += f" `budget` left no calls for the other {count - searches}."
    if show:
        print(result.message)
    return result


def _check_options(options: Mapping[str, Any]) -> None:
    """Check those that `multistart` reads itself, or cannot pass on."""
    for name in ("disp", "progress"):
        checks.switch(name, options.get(name))
    for name in ("resume", "checkpoint"):
        if options.get(name) is not None:
            raise ValueError(f"The option `{name}` is for a single search, not for `multistart`.")


def _local_options(
    method: Method, n: int, options: dict[str, Any], budget: float
) -> dict[str, Any]:
    """`options`, such that a share of the whole search's limits can only shorten a local one."""
    if any(options.get(name) is not None for name in ("maxfev", method.spec.evaluations_option)):
        return options
    if "restarts" in all_options(method.solver):  # which would spend all of the share
        options = {"restarts": False} | options
    if budget < inf:  # the share takes the place of the default limit, and must not exceed it
        maxiter = checks.count("maxiter", options.get("maxiter"))
        options = options | {"maxfev": method.solver.default_limits(n, maxiter, None)[1]}
    return options


def _in_waves(
    search: Callable[[list[np.ndarray], float, float], Searches],
    candidates: list[np.ndarray],
    budget: float,
    deadline: float,
) -> Searches:
    """Run the searches that `budget` allows, as many at a time as are sure of enough calls.

    The waves depend on the results alone, and so not on the number of workers.
    """
    if budget == inf:
        return search(candidates, inf, deadline)
    # Both kinds of start take turns, whichever wave is the last. On Rastrigin's function with n = 4
    # and no gradient, that halves the value that a budget of 3,000 calls ends at.
    kinds = [[rows for rows in candidates if (len(rows) > 1) == kind] for kind in (False, True)]
    waiting = [rows for pair in zip_longest(*kinds) for rows in pair if rows is not None]
    waves: list[OptimizeResult] = []
    results: list[Callable[[], OptimizeResult]] = []
    left, dearest = budget, 0
    while waiting and (not waves or left > dearest // 2):
        size = min(max(left // (2 * dearest + 1), 1), len(waiting)) if waves else 1
        share = left // size
        wave = [rows if 2 * len(rows) <= share else rows[:1] for rows in waiting[: int(size)]]
        ends, result_of = search(wave, share, deadline)
        waves.append(ends)
        results += [partial(result_of, row) for row in range(len(wave))]
        # A call for each search is kept back, to tell its minimum from others.
        left -= int(ends.nfev.sum()) + len(wave)
        waiting, dearest = waiting[len(wave) :], max(dearest, int(ends.nfev.max()))
    joined = {name: np.concatenate([wave[name] for wave in waves]) for name in waves[0]}
    return OptimizeResult(joined), lambda row: results[row]()


def _search_each(
    space: Space,
    score: Score,
    arguments: dict[str, Any],
    mapper: Mapper,
    candidates: list[np.ndarray],
    calls: float,
    deadline: float,
) -> Searches:
    """A search from the best of each group of `candidates`, with so many `calls` for each."""
    options = dict(arguments["options"])
    show_progress = options.pop("progress", False)
    search = LocalSearch(score, arguments | {"options": options}, calls, deadline)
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
    space: Space,
    score: Score,
    arguments: dict[str, Any],
    candidates: list[np.ndarray],
    calls: float,
    deadline: float,
) -> Searches:
    """As `_search_each`, in one batch."""
    starts = np.array([rows[0] for rows in candidates])
    screened = np.array([len(rows) * (len(rows) > 1) for rows in candidates])
    if screened.any():
        groups = np.array([rows for rows in candidates if len(rows) > 1])
        values = np.stack([score(space.asarray(rows)) for rows in groups.swapaxes(0, 1)])
        starts[screened > 0] = groups[np.arange(len(groups)), values.argmin(axis=0)]
    options = limited(arguments["options"], calls - screened.max(), deadline)
    arguments = arguments | {"options": options}
    batch = minimize_batch(x0=space.asarray(starts), **arguments)

    def entry(column: Array, row: int) -> Any:
        return space.copy(column[row, ...]) if column.ndim > 1 else space.to_host(column).item(row)

    def result_of(row: int) -> OptimizeResult:
        fields = {name: entry(value, row) for name, value in batch.items() if name != "message"}
        usual = Cause.CONVERGED.value
        return OptimizeResult(message=usual if fields["success"] else batch.message, **fields)

    names = [name for name in ("x", "fun", "success", *_COUNTERS) if name in batch]
    ends = OptimizeResult({name: space.to_host(batch[name]) for name in names})
    ends.nfev = ends.nfev + screened
    return ends, result_of


def _combine(
    space: Space,
    score: Score,
    searches: Searches,
    width: np.ndarray,
    budget: float,
    constrained: bool,
) -> OptimizeResult:
    """The best search's result, with the calls of all and the distinct minima that they found."""
    ends, result_of = searches
    totals = {name: int(ends[name].sum()) for name in _COUNTERS if name in ends}

    def values(points: np.ndarray) -> np.ndarray:
        if totals["nfev"] + len(points) > budget:  # close minima then count as one
            return np.full(len(points), -inf)
        totals["nfev"] += len(points)
        return score(space.asarray(points))

    found = np.flatnonzero(ends.success)
    between = None if constrained else values
    rows, hits = distinct_minima(ends.x[found], ends.fun[found], width, between)
    minima = found[rows]
    result = result_of(_best(ends, minima, width, constrained))
    result.update(totals)
    result.xl, result.funl = space.asarray(ends.x[minima]), space.asarray(ends.fun[minima])
    result.hits = space.xp.asarray(np.array(hits, dtype=np.int64), device=space.device)
    return result


def _best(ends: OptimizeResult, minima: np.ndarray, width: np.ndarray, constrained: bool) -> int:
    """The lowest search. One that failed counts if it beat every minimum, somewhere else."""
    f = np.where(np.isnan(ends.fun), inf, ends.fun)
    if constrained:  # a failed search may be infeasible
        return minima[0] if len(minima) else np.lexsort((f, ends.get("maxcv", f)))[0]
    lowest = int(f.argmin())
    if not len(minima):
        return lowest
    same = (abs(ends.x[lowest] - ends.x[minima[0]]) <= APART * width).all()
    return minima[0] if same or f[minima[0]] - f[lowest] <= _TIE * abs(f[lowest]) else lowest
