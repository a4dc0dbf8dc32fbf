"""The end of a run on a noisy function: its verdict without a gradient, and advice with one.

Noise can stop a simplex or a line search anywhere, and it hides as much from the verification's
few differences. So a search by regression goes on from such a point, until it is sure.
"""

from .._parts.stop import Cause, Stop, drowned
from .._solvers.solver import Solver
from .accuracy import FTOL, SLACK, Accuracy
from .quadratic import COUPLED_UP_TO

# With too many variables for a regression, restarts settle only a noise below this share of a fall.
_LOUD = 1e-4
# A success by gradients mentions a noise above this share of it.
_AUDIBLE = 1e-6
# Up to so many variables, the sample of `cobyqa` determines a whole quadratic.
_REGRESSION_UP_TO = 25


def is_ruled_by_noise(solver: Solver, accuracy: Accuracy) -> bool:
    """Whether it is noise, and no tolerance, that has ended a search without a gradient."""
    noise = solver.objective.scales.noise
    loud = noise > SLACK * FTOL * accuracy.span and accuracy.noise > accuracy.least
    return loud and not solver.spec.gradient and solver.is_misled_by_noise()


def search_to_floor(solver: Solver, first_f: float) -> Stop:
    """Move the solver to where nothing more can be told from the noise, and give the verdict."""
    from .._parts.direct.noisy_search import NoisySearch  # few runs pay for the import

    scales, constraints = solver.objective.scales, solver.problem.constraints
    if solver.space.n > COUPLED_UP_TO:
        sure = solver.spec.populations or scales.noise < _LOUD * (first_f - solver.f)
        return drowned(scales.noise) if sure else Stop(Cause.NOISY)
    search = NoisySearch(solver.problem)
    c = None if constraints is None else constraints.values(solver.space.to_host(solver.x))
    search.begin(solver.x, solver.f, c, first_f)
    while not search.has_ended:
        search.step()
    solver.end_at(search.lead())
    return search.verdict()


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
