"""What every method declares, and the steps that the driver takes it through."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import inf, isfinite, nan
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from .._parts import checks
from .._parts.arrays import Array, Scalar
from .._parts.box import limits_of
from .._parts.hessians.curvature import Curvature
from .._parts.problem import Problem
from .._parts.report import Lead, Model, Report
from .._parts.state import Stateful, stored
from .._parts.stop import Cause, Stop
from .._parts.tolerances import DEFAULT, Tolerances, gradient_norm, tolerances

if TYPE_CHECKING:
    from .._parts.direct.noisy_search import NoisySearch


@dataclass(frozen=True)
class Spec:
    """What a method takes and returns. Validation, the docs and the contract tests read it."""

    name: str
    scipy_name: str | None = None
    gradient: bool = True
    hessian: Literal["none", "products", "matrix"] = "none"
    bounds: bool = False
    constraints: bool = False
    interior: bool = False
    """Whether it is an interior-point method, which takes `keep_feasible` and constraints' `hess`.

    As in SciPy's, the result has the gradient in `grad`, and callbacks get all of its fields.
    """
    residuals: bool = False
    """Whether `fun` returns a vector whose squares are summed."""
    populations: bool = False
    """Whether it evaluates many points at a time, and so takes `workers` and `vectorized`."""
    reports_calls: bool = False
    """Whether, as in the namesake, the callback follows every call of `fun`."""
    dense: bool = False
    """Whether memory grows as n²."""
    tol: tuple[str, ...] = ("gtol",)
    """The options that `tol` sets."""
    evaluations_option: str = "maxfev"
    """The namesake's option for the limit on calls of `fun`. `maxfev` always works too."""
    status: Mapping[Cause, int] = field(default_factory=dict)
    """Status codes that differ from `STATUS`."""
    messages: Mapping[Cause, str] = field(default_factory=dict)
    """Messages that differ from the cause's own, where programs match on SciPy's wording."""
    headings: Mapping[Cause | str, str] = field(default_factory=dict)
    """The namesake's key phrases. Each heads the messages with that cause, or with those words."""

    @property
    def gradients(self) -> tuple[str, ...]:
        """The result's fields that are gradients. The first is that of f."""
        return ("grad", "lagrangian_grad") if self.interior else ("jac",)

    def message(self, stop: Stop) -> str:
        """What a result says of `stop`. The first of the headings that applies is used."""
        cause, message = stop.cause, stop.message
        if message == cause.value:
            message = self.messages.get(cause, message)
        for key, heading in self.headings.items():
            if key is cause or (type(key) is str and key in message):
                return message if message.startswith(heading[:-1]) else f"{heading} {message}"
        return message


STATUS = dict.fromkeys(Cause, 2) | {
    Cause.CONVERGED: 0,
    Cause.ITERATIONS: 1,
    Cause.EVALUATIONS: 1,
    Cause.TIME: 1,
    Cause.NOT_FINITE: 3,
    Cause.CALLBACK: 99,
}

SUCCESS = Cause.CONVERGED.value
NO_DESCENT = (Cause.STALLED, Cause.BAD_GRADIENT, Cause.UNBOUNDED, Cause.NOISY)
"""The causes that SciPy does not tell apart."""
PRECISION_LOSS = "Desired error not necessarily achieved due to precision loss."


def headed(heading: str, *keys: Cause | str) -> dict[Cause | str, str]:
    """Entries of `Spec.headings`."""
    return dict.fromkeys(keys, heading)


class Pace(NamedTuple):
    """How a method's steps converge, which the termination has to allow for."""

    slack: float = 1.0
    """The estimate of what is left may be this many tolerances when the point is verified."""
    checkup: float = inf
    """After so many steps the point is verified in any case, as the run may be crawling."""
    knows_curvature: bool = True
    may_move: bool = True
    """Whether the verification may move x. Otherwise the iterates are the method's alone."""
    confined: bool = False
    """Whether x must stay where the verification cannot follow, so that the steps alone decide."""
    restarts: int = 1
    """Where nothing else shows a minimum, so many fresh starts in a row must gain nothing."""


NEWTON_SLACK = 1e-6
"""Near its end Newton's method doubles its digits in a step, so these cost half an iteration."""


def newton_pace(problem: Problem, spec: Spec) -> Pace:
    """With differenced products, that last iteration would take a quarter of a run's calls."""
    assert problem.hessian is not None
    cheap = problem.hessian.exact or spec.hessian == "matrix"
    return Pace(slack=NEWTON_SLACK if cheap else 1.0, checkup=100)


@dataclass(slots=True, kw_only=True)
class Options:
    """A method's own options. A subclass checks them as it is made, and never changes them."""

    def tolerances(self) -> Tolerances:
        return DEFAULT


@dataclass(slots=True, kw_only=True)
class SearchOptions(Options):
    """Those of a method with a line search."""

    gtol: float | None = None
    norm: float = inf
    c1: float | None = None
    c2: float | None = None

    def __post_init__(self) -> None:
        self.gtol, self.norm = checks.tolerance("gtol", self.gtol), checks.number("norm", self.norm)
        if not self.norm:
            raise ValueError("`norm` must be the order of a norm, such as 2 or inf, not 0.")

    def tolerances(self) -> Tolerances:
        return tolerances(self.gtol, self.norm, needs_gtol=True)


class Solver(Stateful):
    """One run of a method. Its docstring is the method's, and its stored fields are its state.

    The constructor calls none of the user's functions. The driver calls `start` (or `restore`),
    then `step` again and again. A step reports what it did; the termination alone judges that.

    Any call of the objective may raise. So that a run can be resumed from there as if it had never
    stopped, the state changes only after a step's last such call. `x` is replaced, never changed
    in place.
    """

    spec: ClassVar[Spec]
    options_type: ClassVar[type[Options]] = Options
    pace = Pace()
    unwatched = 0
    """The first iterations, which in the namesake no callback sees."""
    measures = False
    """Whether its steps revise the measurements, although it takes no derivatives."""
    returns_best = True
    """Whether a failure gives the lowest point seen in place of `x`."""

    x: Array = stored("x")
    f: float = stored("f", nan)
    g: Array = stored("g")
    gradient_norm: float = stored("gradient_norm", inf)
    """What `gtol` limits, if that is given."""

    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.tolerances = problem, options.tolerances()
        self.space, self.objective, self.box = problem.space, problem.objective, problem.box
        self.lower, self.upper = limits_of(problem.box)

    @classmethod
    def suited_to(cls, problem: Problem) -> type["Solver"]:
        """The class that runs this method on `problem`."""
        return cls

    @classmethod
    def default_limits(
        cls, n: int, maxiter: float | None, maxfev: float | None
    ) -> tuple[float, float]:
        """The limits on iterations and on calls of `fun`, given those that the user set."""
        return max(200 * n, 2000) if maxiter is None else maxiter, inf if maxfev is None else maxfev

    def limits(self, maxiter: float | None, maxfev: float | None) -> tuple[float, float]:
        return self.default_limits(self.space.n, maxiter, maxfev)

    def start(self, x0: Array) -> None:
        """Set up at `x0`, which is inside the bounds and is the solver's to keep."""
        raise NotImplementedError

    def step(self) -> Report:
        raise NotImplementedError

    def follow(self, lead: Lead) -> None:
        """Go on from a point that the verification found, calling none of the user's functions."""
        raise NotImplementedError

    def move_to_lead(self, lead: Lead) -> None:
        """Stand at `lead`, with no plan for the method's own steps from there."""
        self.x, self.f = lead.x, lead.f

    def step_with(self, search: "NoisySearch", c: Any, first_f: float) -> Stop | None:
        """Move along with a search by regression. Gives the verdict once that has ended.

        It begins from the present point, where the constraints have the values `c`.
        """
        if not search.has_begun:
            search.begin(self.x, self.f, c, first_f)
        elif search.has_ended:
            self.end_at(search.lead())
            return search.verdict()
        else:
            search.step()
        self.move_to_lead(search.lead())
        return None

    def end_at(self, lead: Lead) -> None:
        """End at the point that a regression trusts, whether or not its value is lower."""
        self.follow(lead)

    def is_misled_by_noise(self) -> bool:
        """Whether the noise that has been measured may have stopped the steps short."""
        return True

    def incumbent(self) -> tuple[Array, float]:
        """What a callback is shown of x and f."""
        return self.x, self.f

    def pause(self) -> None:
        """Get ready for a verification: own `g`, and hold no more vectors than need be."""

    def model(self) -> Model | None:
        """Newton's step at `x` from derivatives taken there, if the method has and trusts one."""
        return None

    def curvature(self) -> Curvature | None:
        """The Hessian at `x`, if it can show a saddle."""
        return None

    def contradicts_gradient(self) -> bool:
        """Whether more than f's own values show the given derivatives to be wrong."""
        return False

    def escape(self, negligible: float, stalled: bool) -> bool:
        """Try the method's own way on from a point that would end the run, and say if it moved."""
        return False

    def restart(self, turn: int) -> None:
        """Start a search without derivatives afresh, in another way at each `turn`."""
        raise NotImplementedError

    def observe(self) -> None:
        """Bring `x`, `f` and `g` up to date for an onlooker, without changing the run's course."""

    def finish(self, stop: Stop) -> Stop:
        """Get ready for the result to be read. It may add to the explanation of a failure."""
        return stop

    def fields(self) -> dict[str, Any]:
        """The result's fields beyond those that every method has."""
        return {}

    def figures(self) -> dict[str, float]:
        """What callbacks and the history get after an iteration, beyond every method's figures."""
        return {}

    def last_epoch(self, iterations: float) -> float:
        """The epoch at which a run on data will end, if it has so many `iterations` left."""
        return inf

    def evaluate_start(self, x0: Array) -> None:
        """Move to `x0`, where f must be finite."""
        self.x = x0
        self.f, self.g = self.objective.value_and_gradient(x0)
        if not isfinite(self.f):
            raise Stop(Cause.NOT_FINITE)

    def fetch(self, *scalars: Scalar) -> list[float]:
        """The scalars as floats. The same wait for the device brings `gradient_norm` up to date."""
        space, given = self.space, self.tolerances
        if given.gtol is None:
            return space.floats(*scalars)
        norm = gradient_norm(space, self.x, self.g, self.lower, self.upper, given.norm)
        self.gradient_norm, *values = space.floats(norm, *scalars)
        return values
