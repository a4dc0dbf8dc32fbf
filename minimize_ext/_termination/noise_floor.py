"""The end of a run on a noisy function: its verdict without a gradient, and advice with one.

Noise can stop a simplex or a line search anywhere, and it hides as much from the verification's
few differences. So a search by regression goes on from such a point, until it is sure.
"""

from math import inf
from typing import TYPE_CHECKING

from .._parts.measure.scales import DEVIATIONS
from .._parts.state import Stateful, stored
from .._parts.stop import Cause, Stop, drowned
from .._solvers.solver import Solver
from .accuracy import FTOL, SLACK, Accuracy

if TYPE_CHECKING:
    from .._parts.direct.noisy_search import NoisySearch

# With too many variables for a regression, restarts settle only a noise below this share of a fall.
_LOUD = 1e-4
# A population averages it out, so its fall need only be more than chance gives to two calls.
_LOUD_FOR_POPULATIONS = 1 / 6
# A success by gradients mentions a noise above this share of it.
_AUDIBLE = 1e-6
# Up to so many variables, the sample of `cobyqa` determines a whole quadratic.
_REGRESSION_UP_TO = 25


class NoiseFloor(Stateful):
    """The search that ends a run without a gradient, where noise has stopped the method's steps."""

    search: "NoisySearch" = stored("search")
    is_searching: bool = stored("is_searching", False)

    def __init__(self, solver: Solver) -> None:
        from .._parts.direct.noisy_search import MOST_VARIABLES, NoisySearch  # few runs need them

        self.solver, self.search = solver, NoisySearch(solver.problem)
        self.most_variables = MOST_VARIABLES

    def is_called_for(self, accuracy: Accuracy, smooth: bool = False) -> bool:
        """Whether it is noise, and no tolerance, that has ended the method's steps.

        A verification misses noise that comes with NaN or as rare outliers, and a given final
        resolution leaves it out. One more call at x shows those, unless f was found `smooth` there.
        """
        solver, view, scales = self.solver, self.search.view, self.solver.objective.scales
        negligible = max(SLACK * FTOL * accuracy.span, accuracy.least / DEVIATIONS)
        scatter = 0.0 if smooth else view.scatter_at(solver.x, solver.f, negligible)
        if scatter > negligible:
            scales.note_noise(max(scatter, scales.noise), solver.f, True)
            return True
        loud = scales.noise > negligible and solver.is_misled_by_noise()
        return loud and not view.is_on_step(solver.x, solver.f)

    def unaided_verdict(self, first_f: float) -> Stop:
        """With too many variables for a regression, the run's fall must stand out of the noise."""
        solver, noise = self.solver, self.solver.objective.scales.noise
        f = solver.objective.value(solver.x)  # the solver's may be the luckiest of many
        fall = first_f - (f if f < inf else solver.f)
        loudest = _LOUD_FOR_POPULATIONS if solver.spec.populations else _LOUD
        return drowned(noise) if noise < loudest * fall else Stop(Cause.NOISY)

    def step(self, first_f: float) -> Stop | None:
        """Move the solver along with the search. Gives the verdict once that has ended."""
        solver, constraints, c = self.solver, self.solver.problem.constraints, None
        if constraints is not None and not self.search.has_begun:
            c = constraints.values(solver.space.to_host(solver.x))
        return solver.step_with(self.search, c, first_f)


def advice_on_noise(solver: Solver, stop: Stop, first_f: float) -> str:
    """Sentences for an end that noise may have caused, which name the method to turn to."""
    spec, noise, cause = solver.spec, solver.objective.scales.noise, stop.cause
    if cause is Cause.CONVERGED:  # differences see less than a regression would
        matters = spec.gradient and noise > _AUDIBLE * max(abs(solver.f), first_f - solver.f)
    else:
        matters = cause is not Cause.CALLBACK and noise > SLACK * FTOL * abs(solver.f)
    level = f" `fun` has a noise of about {noise:.1g}." if matters else ""
    if not (matters or cause is Cause.NOISY) or spec.name in ("cobyqa", "cmaes"):
        return level
    few = solver.space.n <= _REGRESSION_UP_TO or solver.problem.constraints is not None
    return f"{level} On a noisy `fun`, `{'cobyqa' if few else 'cmaes'}` gets further."
