"""What `uncertainty` says: its messages, and the table that its record prints as."""

import numpy as np

from .._parts.likelihood.estimate import Estimate, Flaw
from .._parts.likelihood.profile import End

_VALID = "The point is a minimum, and its curvature is well determined."
CONSTRAINED = (
    "The run had constraints, which these errors and intervals ignore. If none holds the point, "
    "pass the result's `x`. Otherwise use them to eliminate variables from `fun`."
)
# A note for the table, and a message.
_FLAWS = {
    Flaw.NOT_STATIONARY: (
        "not at a minimum",
        "The point is not at a minimum: f still falls along {}, for about {distance:.2g} standard "
        "errors. Minimise again from it, or give the bounds that hold it.",
    ),
    Flaw.CONCAVE: (
        "curves downwards",
        "The point is not at a minimum: f curves downwards along {}. Minimise again from it with "
        "`newton`, which leaves saddles.",
    ),
    Flaw.UNDETERMINED: (
        "not determined",
        "The data do not determine {}: in some direction f is flat, or flattens out. Fix or remove "
        "a variable, or see what `interval` finds.",
    ),
    Flaw.UNSTEADY: (
        "no parabola",
        "The curvature along {} changes within a small part of a standard error, so that says "
        "little. Use `interval`.",
    ),
    Flaw.NOISY: (
        "noisy",
        "There is too much noise in f, or it is not smooth, to find its curvature along {}. "
        "Compute it more accurately, or use `interval`.",
    ),
    Flaw.WRONG_GRADIENT: (
        "wrong gradient",
        "The gradient disagrees with the values of `fun` along {}, and so has not been used. Run "
        "`check_gradient`.",
    ),
    Flaw.WRONG_HESSIAN: (
        "wrong Hessian",
        "The Hessian disagrees with the values of `fun` along {}. Check `hess`, or leave it out.",
    ),
    Flaw.ON_BOUND: (
        "on a bound",
        "There is no standard error for {}, on a bound; the others take that as fixed. Use "
        "`interval`, which does not.",
    ),
    Flaw.AT_EDGE: (
        "at an edge",
        "`fun` stops being finite right beside the point, along {}. Give that edge as a bound.",
    ),
    Flaw.CONSTRAINED: ("constrained", CONSTRAINED),
}
LOWER = (
    "The point is not the lowest minimum: the profile of {} found one where f is lower by {:.3g}. "
    "Minimise again from `lower_point`."
)
ENDS = {
    End.EDGE: "The {} limit of {} is where `fun` stops being finite. Give that as a bound.",
    End.FAILED: "The {} limit of {} was not found, as f could not be minimised over the other "
    "variables. It may be noisy or have kinks there.",
}
LOST = (
    "The profile of {} is NaN where f is not finite, or could not be minimised over the other "
    "variables."
)
_MOST_NAMED, _MOST_ROWS = 6, 60


def message(found: Estimate, names: list[str]) -> str:
    """A sentence or two for each flaw, with the variables to blame."""
    reasons = [
        _FLAWS[flaw][1].format(listed(np.array(names)[blamed].tolist()), distance=found.distance)
        for flaw, blamed in found.flaws.items()
    ]
    return " ".join(reasons) or _VALID


def table(found: Estimate, names: list[str], estimates: np.ndarray) -> str:
    """A row for each variable, with its estimate, its standard error and its flaws."""
    rows, errors = [("", "estimate", "std", "")], np.sqrt(found.covariance.diagonal())
    for k, name in enumerate(names[:_MOST_ROWS]):
        notes = [_FLAWS[flaw][0] for flaw, blamed in found.flaws.items() if blamed[k]]
        note = ", ".join(notes) if errors[k] else "fixed"
        error = f"{errors[k]:#.3g}".rstrip(".") if errors[k] else "0"
        rows.append((name, _rounded(estimates[k], errors[k]), error, note))
    a, b, c = (max(len(row[column]) for row in rows) for column in range(3))
    lines = [f"{name:{a}}  {x:>{b}}  {std:>{c}}  {note}".rstrip() for name, x, std, note in rows]
    if (more := len(names) - _MOST_ROWS) > 0:
        lines.append(f"and {more} more")
    return "\n".join(lines)


def listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMED:
        names = [*names[: _MOST_NAMED - 1], f"{len(names) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _rounded(value: float, error: float) -> str:
    """`value` down to the last of the three digits that are shown of its `error`."""
    if not (0 < error < np.inf and value):
        return f"{value:.6g}"
    digits = 3 + int(np.floor(np.log10(abs(value))) - np.floor(np.log10(error)))
    return f"{value:#.{min(max(digits, 1), 16)}g}".replace(".e", "e").rstrip(".")
