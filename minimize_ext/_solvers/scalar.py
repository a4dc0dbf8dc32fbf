"""The methods for a function of one variable: each encloses a minimum, then narrows it down."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf, isfinite, nan
from typing import Any, ClassVar, Protocol

from .._parts import checks
from .._parts.lines.bracket import Bracket, find_bracket
from .._parts.lines.scalar_search import (
    GOLDEN_SHARE,
    SQRT_EPS,
    brent,
    golden_section,
    safeguarded_newton,
)
from .._parts.measure.singularities import POLE, POLE_STATIONS, is_pole
from .._parts.stop import Cause, Stop, is_unbounded
from .solver import Spec

EPS = sys.float_info.epsilon
# An x within so many absolute tolerances of zero is known to too few digits.
_NEAR_ZERO = 1e6
_STATUS = {Cause.NOT_FINITE: 2}
_MESSAGES = {
    Cause.ITERATIONS: "Maximum number of iterations exceeded. Raise `maxiter` to go on.",
    Cause.NOT_FINITE: (
        "NaN result encountered: `fun` is not finite at the start, or anywhere else that was "
        "tried. Give a `bracket` or `bounds` where it is."
    ),
}
_NO_BRACKET = (
    "The algorithm terminated without finding a valid bracket. `fun` is flat there: "
    "give a `bracket` in which it varies."
)
_ISOLATED = (
    "NaN result encountered: `fun` is not finite on either side of the best point, so that point "
    "cannot be shown to be a minimum."
)


class Function(Protocol):
    """The user's function of one variable: counted, checked and limited."""

    precision: float

    def trial(self, x: float, iterations: int = 1) -> float: ...

    def value(self, x: float) -> float: ...

    def derivative(self, function: Callable[..., Any], name: str, x: float) -> float: ...

    def noise(self, f: float) -> float: ...


class ScalarSolver:
    """One run. The keyword-only parameters of a subclass's constructor are the method's options.

    `bracket` holds two or three points, and `bounds` two.
    """

    spec: ClassVar[Spec]
    default_maxiter = 500
    least_nit = 0
    """Iterations that are made whatever `maxiter` is, as there is no point without them."""
    success_message = Cause.CONVERGED.value
    xtol: float | None = None
    xatol: float | None = None

    def __init__(
        self,
        objective: Function,
        bracket: list[float] | None,
        bounds: Sequence[float] | None,
    ) -> None:
        self.objective, self.points = objective, bracket
        self.low: float = bounds[0] if bounds else -inf
        self.high: float = bounds[1] if bounds else inf

    def solve(self) -> tuple[float, float]:
        """A minimum and its value. Any other outcome raises `Stop`."""
        a, x, b, fa, fx, fb = bracket = self.enclose()
        start_f, width = fx, abs(b - a)
        rim = fa if fa < fb else fb if fb < inf else fx
        # A narrow bracket far from zero shows that x matters to more digits than usual.
        rtol = SQRT_EPS if 1e3 * width >= abs(x) else SQRT_EPS * 1e3 * width / abs(x)
        rtol = 2 * EPS + (rtol if self.xtol is None else self.xtol)
        # Zero has no size of its own to be found relative to.
        atol = EPS * width if width < 1e3 else 1e3 * EPS
        atol = 1e-300 + (atol if self.xatol is None else self.xatol / 3)
        bracket = self.narrow(bracket, rtol, atol)
        if self.xatol is None and abs(bracket[1]) <= _NEAR_ZERO * atol:
            bracket, atol = self.narrow_near_zero(bracket, rtol, atol)
        a, x, b, fa, fx, fb = bracket
        if fx < -1e15 and is_unbounded(fx, start_f, 0.0, 0.0, sys.float_info.max):
            raise Stop(Cause.UNBOUNDED)
        if not (fa < inf or fb < inf or (a, b) == (self.low, self.high)):
            raise Stop(Cause.NOT_FINITE, _ISOLATED)
        # Beside an ordinary minimum, f is level across the bracket that is left.
        level = 1e-6 * (rim - fx) + 1e-12 * abs(fx)
        if (level < fa - fx < inf or level < fb - fx < inf) and self.xtol is self.xatol is None:
            return self.inspect_cusp(bracket, atol)
        return x, fx

    def narrow_near_zero(self, bracket: Bracket, rtol: float, atol: float) -> tuple[Bracket, float]:
        """Try zero itself, and go on with an ever finer `atol` while f varies in the bracket."""
        while abs(bracket[1]) <= _NEAR_ZERO * atol and atol >= 1e-280:
            a, x, b, fa, fx, fb = bracket
            if min(a, b) < 0 < max(a, b) and x and (f0 := self.objective.trial(0.0)) <= fx:
                bracket, fx = (a, 0.0, b, fa, f0, fb), f0
            # If f still varies so near zero, x is in far smaller units than the bracket is.
            varies = any(1e-9 * abs(fx) < end - fx < inf for end in (fa, fb))
            if not (varies and fx) or 0 in {a, b} & {self.low, self.high}:
                break
            atol *= 1e-12
            bracket = self.narrow(bracket, rtol, atol)
        return bracket, atol

    def inspect_cusp(self, bracket: Bracket, atol: float) -> tuple[float, float]:
        """Narrow a bracket to its last digits, and stop if what it holds is a pole."""
        objective = self.objective
        _, x, _, _, fx, _ = golden_section(objective.value, bracket, 2 * EPS, atol)
        distance = EPS**0.7 * abs(x) + 100 * atol
        for offset in (distance, -distance):
            points = [x + k * offset for k in POLE_STATIONS]
            inside = self.low < points[0] < self.high
            if inside and is_pole([*map(objective.value, points)], objective.noise(fx)):
                raise Stop(Cause.UNBOUNDED, POLE)
        return x, fx

    def narrow(self, bracket: Bracket, rtol: float, atol: float) -> Bracket:
        raise NotImplementedError

    def enclose(self) -> Bracket:
        if self.points is None:
            return self.walk_from(0.0, 1.0, reach=1e30)
        if len(self.points) == 2:
            a, b = self.points
            return self.walk_from(a, b - a, reach=1e-3 * abs(a))
        a, x, b = self.points
        fa, fx, fb = map(self.objective.value, self.points)
        if not fx < inf or fx >= fa or fx >= fb:
            raise ValueError(
                "Bracketing values (xa, xb, xc) do not fulfill this requirement: "
                "(f(xb) < f(xa)) and (f(xb) < f(xc)). Give two points to have a bracket sought."
            )
        return a, x, b, fa, fx, fb

    def walk_from(self, start: float, step: float, reach: float) -> Bracket:
        """Search downhill for a bracket. Where f looks flat, `step` may grow to `reach`."""
        objective, low, high = self.objective, self.low, self.high
        x, fx = start, objective.value(start)
        if not fx < inf:
            around = (start + sign * step * 2**k for k in range(20) for sign in (1, -1))
            inside = _grid(start, start + step, 3) if high - low == inf else _grid(low, high, 5)
            tried = (x for x in (start + step, *inside, *around) if low <= x <= high)
            x, fx = _first_below(inf, objective.value, dict.fromkeys(tried))
            if fx == inf:
                raise Stop(Cause.NOT_FINITE)
        noise = objective.noise(fx)
        bracket = find_bracket(objective.value, x, fx, step, low, high, noise, reach)
        fa, fx, fb = bracket[3:]
        if fa - fx <= objective.noise(fx) >= fb - fx and low < high:
            raise Stop(Cause.STALLED, _NO_BRACKET)
        return bracket


class Brent(ScalarSolver):
    """Brent's method: parabolic interpolation, with golden sections wherever that is slow.

    `bracket` is two points to search downhill from, (0, 1) by default, or three of which the middle
    one is lowest. The minimum found is a local one. Through the three best points, the parabola is
    lowest at :math:`x - ((x - w) r - (x - v) q) / (2 (r - q))`, where
    :math:`r = (x - w)(f_x - f_v)` and :math:`q = (x - v)(f_x - f_w)`.

    Parameters
    ----------
    xtol : float, optional
        The relative accuracy of x. By default it is 1.5e-8, or less for a narrow bracket.

    References
    ----------
    Brent, Algorithms for Minimization without Derivatives, chapter 5.
    """

    spec = Spec("brent", "Brent", gradient=False, tol=("xtol",), status=_STATUS, messages=_MESSAGES)

    def __init__(self, *given: Any, xtol: float | None = None) -> None:
        super().__init__(*given)
        self.xtol = checks.number("xtol", xtol, 0)

    def narrow(self, bracket: Bracket, rtol: float, atol: float) -> Bracket:
        return brent(self.objective.trial, bracket, rtol, atol, explore=True)


class Golden(Brent):
    r"""Golden-section search, which keeps 62% of the bracket with each call, whatever f is like.

    `bracket` is as for `brent`, which is several times quicker on a smooth function. Each trial
    lies :math:`(3 - \sqrt 5) / 2` of the way from the best point to the farther end.

    Parameters
    ----------
    xtol : float, optional
        The relative accuracy of x. By default it is 1.5e-8, or less for a narrow bracket.

    References
    ----------
    Kiefer, Sequential minimax search for a maximum, Proceedings of the AMS 4, 1953.
    """

    spec = Spec(
        "golden", "Golden", gradient=False, tol=("xtol",), status=_STATUS, messages=_MESSAGES
    )
    default_maxiter = 5000

    def __init__(self, *given: Any, xtol: float | None = None) -> None:
        super().__init__(*given, xtol=checks.tolerance("xtol", xtol))  # SciPy's Brent is stricter

    def narrow(self, bracket: Bracket, rtol: float, atol: float) -> Bracket:
        return golden_section(self.objective.trial, bracket, rtol, atol)


class Bounded(ScalarSolver):
    """Brent's method between finite `bounds`. It never calls `fun` on a bound or beyond.

    The steps are those of `brent`. Every call counts as an iteration. The minimum found is a local
    one.

    Parameters
    ----------
    xatol : float, optional
        The absolute accuracy of x. The default accuracy is relative, and so free of units.

    References
    ----------
    Brent, Algorithms for Minimization without Derivatives, chapter 5.
    """

    spec = Spec(
        "bounded",
        "Bounded",
        gradient=False,
        bounds=True,
        tol=("xatol",),
        status=_STATUS,
        messages=_MESSAGES
        | {
            Cause.ITERATIONS: "Maximum number of function calls reached. Raise `maxiter` to go on.",
        },
    )

    success_message = "Solution found."
    least_nit = 1

    def __init__(self, *given: Any, xatol: float | None = None) -> None:
        super().__init__(*given)
        self.xatol = checks.tolerance("xatol", xatol)
        if not (isfinite(self.low) and isfinite(self.high)):
            raise ValueError(
                "Optimization bounds must be finite scalars. The `bounds` parameter is mandatory "
                "for method `bounded`; `newton_scalar` takes a bound on one side."
            )

    def enclose(self) -> Bracket:
        low, high, trial = self.low, self.high, self.objective.trial
        x = max(low, min((1 - GOLDEN_SHARE) * low + GOLDEN_SHARE * high, high))
        fx = trial(x)
        if not fx < inf:
            x, fx = _first_below(inf, trial, _grid(low, high, 5))
            if fx == inf:
                raise Stop(Cause.NOT_FINITE)
        return low, x, high, inf, fx, inf

    def narrow(self, bracket: Bracket, rtol: float, atol: float) -> Bracket:
        low, high, trial = self.low, self.high, self.objective.trial
        found = brent(trial, bracket, rtol, atol)
        if bracket[4] == found[3] == found[4] == found[5]:  # a plateau, which may be no minimum
            x, fx = _first_below(found[4], trial, _grid(low, high, 5))
            if fx < inf:
                return brent(trial, (low, x, high, inf, fx, inf), rtol, atol)
        return found


class NewtonScalar(ScalarSolver):
    r"""Newton's method, :math:`x \leftarrow x - f'(x) / f''(x)`, kept within a bracket.

    It bisects wherever that step would leave the bracket or is slow, and checks the answer against
    values of f, so it cannot end at a maximum or an inflection. `bracket` is as for `brent`.
    `bounds` may be given too, with None for a side that has none; `fun` may be called on them.

    Parameters
    ----------
    jac, hess : callable, optional
        The first and second derivatives, called as `fun` is. Differences stand in for either.
    x0 : float, optional
        Where to start, in place of a `bracket`.
    xtol : float, optional
        Stop after a step of this size, relative to x. By default it is 1.5e-8.

    References
    ----------
    Nocedal and Wright, Numerical Optimization, 2nd edition, section 3.3.
    """

    spec = Spec("newton_scalar", bounds=True, tol=("xtol",), status=_STATUS, messages=_MESSAGES)

    def __init__(
        self,
        *given: Any,
        jac: Callable[..., Any] | None = None,
        hess: Callable[..., Any] | None = None,
        x0: float | None = None,
        xtol: float | None = None,
    ) -> None:
        super().__init__(*given)
        for name, function in (("jac", jac), ("hess", hess)):
            if function is not None and not callable(function):
                raise TypeError(f"`{name}` must be a function, not {function!r}.")
        self.jac, self.hess, self.njev, self.nhev = jac, hess, 0, 0
        self.x0, self.xtol = checks.number("x0", x0), checks.number("xtol", xtol, 0)
        if self.x0 is not None and (self.points is not None or not isfinite(self.x0)):
            raise ValueError("`x0` must be finite, and cannot be given together with `bracket`.")
        if not all(self.low <= point <= self.high for point in self.points or ()):
            raise ValueError("`bracket` must lie within `bounds`.")
        self.width = self.rise = nan
        """The size of the bracket, and how far f varies in it."""

    def enclose(self) -> Bracket:
        if self.points is not None:
            return super().enclose()
        low, high, x = self.low, self.high, self.x0
        if x is None:
            x = low / 2 + high / 2 if isfinite(low) and isfinite(high) else 0.0
        x = max(low, min(x, high))
        step = 0.1 * (high - low) if self.x0 is None else min(0.1 * abs(x) or 1.0, high - low)
        return self.walk_from(x, step if step < inf else 0.1 * abs(x) or 1.0, reach=1e30)

    def narrow(self, bracket: Bracket, rtol: float, atol: float) -> Bracket:
        objective, self.width = self.objective, abs(bracket[2] - bracket[0])
        if bracket[1] in (self.low, self.high):  # where there is no room for differences
            return brent(objective.trial, bracket, rtol, atol)
        self.rise = max(bracket[3], bracket[5]) - bracket[4]
        trial, noise = objective.trial, objective.noise(bracket[4])
        _, x, _, _, fx, _ = safeguarded_newton(trial, self.derivatives, bracket, rtol, atol, noise)
        # Derivatives vanish at inflections too, and may be wrong or noisy, so values have the last
        # word: from afar, and from close by.
        limits, noise = (self.low, self.high), objective.noise(fx)
        for step in (2e-3 * self.width, max(100 * SQRT_EPS, rtol) * min(abs(x), self.width) + atol):
            check = find_bracket(objective.value, x, fx, step, *limits, noise, self.width)
            if check[1] != x:
                return brent(trial, check, rtol, atol)
        return brent(trial, check, rtol, atol, noise)

    def derivatives(self, x: float, fx: float) -> tuple[float, float]:
        objective, jac = self.objective, self.jac
        size = min(max(abs(x), 1e-3 * self.width), self.width)
        blur = objective.precision * (1 + (abs(fx) / self.rise if self.rise > 0 else 0.0))
        h = max(min(blur ** (1 / 3), 0.1) * size, 100 * EPS * abs(x))
        room = min(x - self.low, self.high - x)
        slope = curvature = nan
        if jac is not None:
            slope, self.njev = objective.derivative(jac, "jac", x), self.njev + 1
        elif h := min(h, room):
            ahead, behind = objective.value(x + h), objective.value(x - h)
            slope, curvature = (ahead - behind) / (2 * h), (ahead - fx + (behind - fx)) / h / h
        if self.hess is not None:
            curvature, self.nhev = objective.derivative(self.hess, "hess", x), self.nhev + 1
        elif jac is not None and (h := min(h, room)):
            h = -h if slope > 0 else h
            curvature = (objective.derivative(jac, "jac", x + h) - slope) / h
            self.njev += 1
        return slope, curvature


def _grid(low: float, high: float, levels: int) -> Iterator[float]:
    """Points strictly between the two, by halves, then quarters, and so on."""
    for level in range(1, levels + 1):
        for k in range(1, 2**level, 2):
            share = k / 2**level
            yield max(min(low, high), min((1 - share) * low + share * high, max(low, high)))


def _first_below(
    level: float, f: Callable[[float], float], points: Iterable[float]
) -> tuple[float, float]:
    """The first point where f is below `level`, and f there; inf if there is none."""
    return next(((x, fx) for x in points if (fx := f(x)) < level), (nan, inf))
