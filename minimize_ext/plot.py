"""Pictures of finished runs. Each function draws on Matplotlib axes and returns them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy.optimize import OptimizeResult

from ._front.form import flatten
from ._front.inputs import is_foreign
from ._front.result import method_name
from ._front.uncertainty import Uncertainty, root_of_level
from ._parts import checks
from ._parts.arrays import space_of, to_numpy

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
except ImportError as error:
    raise ImportError("`minimize_ext.plot` needs Matplotlib: pip install matplotlib") from error

__all__ = ["convergence", "profile", "trajectory"]

Results: TypeAlias = OptimizeResult | Iterable[OptimizeResult] | Mapping[str, OptimizeResult]

_ACROSS = {"nit": "iterations", "nfev": "calls of f", "time": "seconds", "epochs": "epochs"}
_UP = {"fun": "f", "grad_norm": "largest slope", "step": "step", "learning_rate": "learning rate"}
_GRID = 120
_LEVELS = 18
# Beyond this many iterates, markers would hide the path.
_MOST_MARKERS = 80
# A profile has so many points on each side, and goes this share of the way beyond its interval.
_PROFILE_POINTS, _MARGIN = 15, 0.25


def convergence(
    results: Results,
    ax: Axes | None = None,
    *,
    x: str | None = None,
    y: str = "fun",
    f_min: float | None = None,
) -> Axes:
    """Draw how runs converged, on a logarithmic scale.

    Parameters
    ----------
    results : OptimizeResult, or a list or dict of them
        Runs with ``options={"history": True}``. A dict's keys label the curves.
    ax : Axes, optional
        Where to draw. By default in a new figure.
    x : {"nit", "nfev", "time", "epochs"}, optional
        What goes across. By default epochs if all the runs are on mini-batches, else iterations.
    y : {"fun", "grad_norm", "step", "learning_rate"}
        What goes up. The loss on mini-batches is smoothed.
    f_min : float, optional
        The least value of f, which is subtracted from it. By default the lowest that any run
        reached, or zero if that is negligible beside the start, or a positive loss on mini-batches.
    """
    histories = _fields(results, "history", "history")
    sampled = all("epochs" in history for _, history in histories)
    x = checks.choice("x", x, _ACROSS) or ("epochs" if sampled else "nit")
    y = checks.choice("y", y, _UP)
    for name, history in histories:
        if missing := {x, y} - history.keys():
            raise ValueError(f"The history of {name} has no `{missing.pop()}`.")
    curves = [_smoothed(h) if y == "fun" and "epochs" in h else h[y] for _, h in histories]
    floor, label = 0.0, _UP[y]
    if y == "fun":
        floor = _least_value(curves) if f_min is None else f_min
        if sampled and f_min is None:  # the lowest of noisy values is no estimate of the minimum
            floor = min(floor, 0.0)
        label += f" {'-' if floor > 0 else '+'} {abs(floor):.6g}" if floor else ""
    curves = [curve - floor for curve in curves]
    low, high = _decades(np.concatenate(curves))
    ax = _axes(ax)
    for (name, history), heights in zip(histories, curves, strict=True):
        # Zero has no logarithm, so a curve that reaches it runs off the bottom.
        heights = np.where(heights > 0, heights, np.where(np.isnan(heights), np.nan, low / 1e3))
        ax.plot(history[x], heights, marker="." if len(heights) == 1 else None, label=name)
    ax.set(xlabel=_ACROSS[x], ylabel=label, yscale="log", ylim=(low, high))
    lengths = [history[x][-1] for _, history in histories if history[x][-1] > 0]
    if lengths and max(lengths) > 20 * min(lengths):  # or the quick runs would be one upright line
        ax.set_xscale("symlog", linthresh=min(lengths) / 10 if x == "time" else 1, linscale=0.3)
    ax.set_xlim(left=min(np.nan_to_num(history[x][0]) for _, history in histories))
    ax.grid(alpha=0.25)
    ax.legend(fontsize="small")
    return ax


def trajectory(
    fun: Callable[..., Any],
    results: Results,
    ax: Axes | None = None,
    *,
    args: tuple[Any, ...] = (),
    variables: tuple[int, int] = (0, 1),
    bounds: Any = None,
) -> Axes:
    """Draw the paths of runs over the contours of `fun`.

    Parameters
    ----------
    fun : callable
        ``fun(x, *args)`` gives f, or residuals whose squares are summed.
    results : OptimizeResult, or a list or dict of them
        Runs with ``options={"return_all": True}``. A dict's keys label the paths.
    ax : Axes, optional
        Where to draw. By default in a new figure.
    args : tuple
        Further arguments of `fun`.
    variables : pair of int
        The two variables to show, by their places in the flat vector. The contours hold the
        others where the first run ended.
    bounds : two (low, high) pairs, optional
        The region to show. By default it surrounds the paths.
    """
    runs = _fields(results, "allvecs", "return_all")
    form, end = flatten(runs[0][1][-1])
    space, chosen = space_of(end), list(variables)
    if len(set(chosen)) != 2 or not all(0 <= k < space.n for k in chosen):
        raise ValueError(f"`variables` must be two of the {space.n} variables, not {variables}.")
    paths = [(name, np.stack([_host(flatten(x)[1])[chosen] for x in xs])) for name, xs in runs]
    region = (
        _surrounding([path for _, path in paths]) if bounds is None else np.array(bounds, float)
    )

    def height(u: float, v: float) -> float:
        point = centre.copy()
        point[chosen] = u, v
        x = space.asarray(point)
        value = fun(x if form is None else form.show(x), *args)
        value = _host(value[0] if isinstance(value, tuple) else value)  # as with jac=True
        return value.item() if value.size == 1 else np.sum(abs(value) ** 2) / 2

    centre, (across, up) = _host(end), np.linspace(region[:, 0], region[:, 1], _GRID).T
    with np.errstate(all="ignore"):  # the region may reach outside the domain
        heights = np.ma.masked_invalid([[height(u, v) for u in across] for v in up])
    ax = _axes(ax)
    _draw_contours(ax, across, up, heights)
    for name, path in paths:
        u, v = path.T
        marker = "o" if len(path) <= _MOST_MARKERS else None
        layer = 3 + 1 / len(path)  # short paths go on top of long ones
        (line,) = ax.plot(u, v, label=name, marker=marker, markersize=2.5, lw=1.3, zorder=layer)
        ax.scatter(u[0], v[0], s=30, color="white", edgecolors="k", zorder=5)
        color = line.get_color()
        ax.scatter(u[-1], v[-1], s=110, marker="*", color=color, edgecolors="k", lw=0.5, zorder=5)
    names = [f"x[{k}]" if form is None else form.name(k) for k in chosen]
    ax.set(xlim=region[0], ylim=region[1], xlabel=names[0], ylabel=names[1])
    ax.legend(fontsize="small")
    return ax


def profile(
    errors: Uncertainty, variable: Any, ax: Axes | None = None, *, level: float = 0.95
) -> Axes:
    """Draw the profile likelihood of one variable, its interval, and its standard error's parabola.

    Parameters
    ----------
    errors : Uncertainty
        What `uncertainty` returned.
    variable : int, str or tuple
        As for its `interval`.
    ax : Axes, optional
        Where to draw. By default in a new figure.
    level : float
        The confidence level of the interval.
    """
    k, rise = errors.index(variable), root_of_level(level) ** 2 / 2
    centre, std = errors.estimates[k], _host(errors.covariance[k, k]) ** 0.5
    limits = np.array(errors.interval(k, level))
    # An open side is drawn three times as long as the other.
    reaches = abs(limits - centre)
    known = reaches[np.isfinite(reaches) & (reaches > 0)]
    reaches = np.where(np.isfinite(reaches), reaches, 3 * max(known, default=abs(centre) or 1.0))
    low, high = np.clip(centre + reaches * [-1, 1] * (1 + _MARGIN), *errors.bounds(k))
    values = np.unique([np.linspace(centre, end, _PROFILE_POINTS) for end in (low, high)])
    rises = errors.profile(k, values)
    ax = _axes(ax)
    (line,) = ax.plot(values, rises, label="profile")
    if 0 < std < np.inf:
        ax.plot(values, ((values - centre) / std) ** 2 / 2, "--", color="0.5", label="parabola")
    label = f"{100 * level:.3g}% interval"
    ax.axvspan(*np.clip(limits, low, high), color=line.get_color(), alpha=0.12, lw=0, label=label)
    ax.axhline(rise, color="0.3", lw=0.7)
    ax.set(xlabel=errors.names[k], ylabel="fall of the log-likelihood")
    ax.set_ylim(np.nanmin([*rises, 0]) - 0.05 * rise, (1 + _MARGIN) ** 2 * 1.2 * rise)
    ax.legend(fontsize="small")
    return ax


def _fields(results: Any, field: str, option: str) -> list[tuple[str, Any]]:
    """A label for each result, and one of its fields."""
    if isinstance(results, OptimizeResult):
        results = [results]
    if isinstance(results, Mapping):
        labelled = list(results.items())
    else:
        labelled = [(method_name(r) or f"run {k + 1}", r) for k, r in enumerate(results)]
    if not labelled:
        raise ValueError("There are no results to draw.")
    for label, result in labelled:
        if field not in result:
            raise ValueError(
                f"The result of {label} has no `{field}`. Run it with options={{{option!r}: True}}."
            )
    return [(str(label), result[field]) for label, result in labelled]


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _host(value: Any) -> np.ndarray:
    return to_numpy(value) if is_foreign(value) else np.asarray(value)


def _smoothed(history: Mapping[str, np.ndarray]) -> np.ndarray:
    """The mean loss over the rows of the last epoch, or of the last fifth of the run if shorter."""
    f, epochs = history["fun"], history["epochs"]
    known = np.nan_to_num(epochs)
    shares = np.diff(known, prepend=0.0)
    firsts = np.searchsorted(known, known - np.minimum(known / 5, 1) * (1 - 1e-9))
    # Differences of a running sum would lose a small loss to the rounding of the first ones.
    edges = np.column_stack([firsts, np.arange(len(f)) + 1]).ravel()
    with np.errstate(all="ignore"):
        total, weight = (np.add.reduceat([*v, 0.0], edges)[::2] for v in (f * shares, shares))
        return np.where(weight > 0, total / weight, f)


def _least_value(values: list[np.ndarray]) -> float:
    finite = [f[np.isfinite(f)] for f in values if np.isfinite(f).any()]
    if not finite:
        return 0.0
    least, start = min(f.min() for f in finite), max(f[0] for f in finite)
    return 0.0 if 0 <= least <= 1e-6 * start or least == start > 0 else float(least)


def _decades(heights: np.ndarray) -> tuple[float, float]:
    """Limits for a logarithmic axis, without the depths that only rounding tells apart."""
    known = heights[np.isfinite(heights) & (heights > 0)]
    if not known.size:
        return 1e-16, 1.0
    return max(known.min(), 1e-18 * known[0]) / 2, min(known.max(), 1e18 * known[0]) * 3


def _surrounding(paths: list[np.ndarray]) -> np.ndarray:
    """Limits around the paths. One that diverged is left to run out of the picture."""
    reaches = np.array([abs(path - path[0]).max() for path in paths])
    usual = max(np.nanmin(reaches), *(abs(path[0]).max() for path in paths)) or np.inf
    points = np.concatenate(
        [
            path if reach < 100 * usual else path[:1]
            for path, reach in zip(paths, reaches, strict=True)
        ]
    )
    low, high = points.min(axis=0), points.max(axis=0)
    margin = 0.12 * np.where(high > low, high - low, (high - low).max() or abs(high).max() or 1.0)
    return np.stack([low - margin, high + margin], axis=1)


def _draw_contours(ax: Axes, across: np.ndarray, up: np.ndarray, heights: Any) -> None:
    """Levels at quantiles of the heights show a narrow valley as well as its walls."""
    known = heights.compressed()
    if not known.size:
        return
    levels = np.unique(np.quantile(known, np.linspace(0, 1, _LEVELS) ** 1.6))
    if len(levels) > 1:
        shades = plt.get_cmap("Greys")(np.linspace(0.0, 0.32, len(levels) - 1))
        ax.contourf(across, up, heights, levels, colors=shades)
        ax.contour(across, up, heights, levels, colors="0.55", linewidths=0.3, linestyles="solid")
