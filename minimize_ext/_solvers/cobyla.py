"""Constrained optimisation by linear approximations."""

from dataclasses import dataclass
from math import inf, isfinite, sqrt
from typing import ClassVar, NamedTuple

import numpy as np

from .._parts import checks
from .._parts.arrays import Array
from .._parts.constraints import EMPTY, ConstrainedLead, Derivatives, Sample
from .._parts.direct.host_view import HostView
from .._parts.direct.open_box import OpenBox
from .._parts.direct.simplex_model import SimplexModel
from .._parts.direct.stencil import Sampler, balanced_scale
from .._parts.patterns import scattered
from .._parts.problem import Problem
from .._parts.report import BUSY, ITERATED, STALLED, Lead, Report
from .._parts.state import UNSET, stored
from .._parts.stop import Cause, Stop, converged
from .._parts.subproblems.model_step import constrained_steps, free_step
from .._parts.subproblems.quadratic_program import row_lengths
from .._parts.subproblems.restoration import restore_feasibility
from .constrained import Constrained
from .solver import SUCCESS, Options, Pace, Spec

# Lengths are in the model's units, in which the most telling variable has a size of one. The
# constants gave the fewest calls on Hock and Schittkowski's problems; none of them is delicate.
_FIRST_RADIUS = 0.3
# A trust region that has grown to this has outgrown the units.
_OUTGROWN = 100.0
# A step is poor, or very good, by its gain over what the models promised.
_POOR, _VERY_GOOD = 0.1, 0.7
# A vertex is replaced if it is this many resolutions from its face.
_FLATTEST = 0.1
# Mixed derivatives are measured if they take at most this many calls for each step since then.
_CALLS_PER_STEP = 4
# An edge of a first simplex changes some function by this share, which noise is unlikely to.
_FIRST_RESPONSE = 1e-2
# SciPy's default for `tol`, which the final resolution is never coarser than.
_SCIPY_TOL = 1e-4
_NOISY_CONSTRAINTS = (
    "The constraints seem noisy too, and cannot be met exactly without a loss. Accept a violation "
    "above their noise: `feasibility_tol` in `cobyqa`, or `catol` in `cobyla`."
)
_BECAUSE = "Return from COBYLA because"


@dataclass(slots=True, kw_only=True)
class COBYLAOptions(Options):
    rhobeg: float | None = None
    tol: float | None = None
    catol: float | None = None
    f_target: float = -inf

    def __post_init__(self) -> None:
        self.rhobeg = checks.positive("rhobeg", self.rhobeg)
        self.tol = checks.tolerance("tol", self.tol)
        self.catol = checks.tolerance("catol", self.catol)
        self.f_target = checks.number("f_target", self.f_target)


class Trust(NamedTuple):
    """How far a method's models can be trusted."""

    shortest: float = 0.3
    """A step is tried if it is at least this many resolutions long."""
    retreat: float = 0.5
    """After a poor step, the radius is this share of its length."""
    farthest: float = 6.0
    """A vertex is replaced if it is this many radii away."""
    stretch: float = inf
    """A variable's unit is at most this many times its size."""
    lifetime: int = 10
    """The units and the curvature are measured afresh after this many steps for each vertex."""
    checkup: int = 15
    """A run that has advanced this often for each vertex may be crawling along a valley."""


class Plan(NamedTuple):
    """A step within the trust region, in the model's units."""

    step: np.ndarray
    multipliers: np.ndarray
    penalty: float
    gain: float
    """The decrease of the merit function that the models predict."""
    urgent: bool
    """Whether the step is worth trying however short it is, as it mends a violation."""


def _values(sample: Sample) -> np.ndarray:
    return np.array([sample.f, *sample.c.tolist()])


class COBYLA(Constrained):
    r"""Minimisation with constraints and without derivatives.

    The objective and the constraints are interpolated at the n + 1 vertices of a simplex. Each
    iteration minimises the objective's model within a trust region and the bounds, subject to the
    linearised constraints, and judges the step by :math:`f + \sigma \lVert v \rVert`, where
    :math:`v` holds the violations. The resolution falls when steps fail although the simplex is
    well shaped. Unlike in Powell's original, the models learn curvature from every point that
    leaves the simplex, and no point lies outside the bounds.

    `maxiter` counts evaluations, as in SciPy. The default is 500 n, and at least 1000. The result
    has `maxcv`, the largest violation.

    Parameters
    ----------
    rhobeg : float, optional
        The first change of each variable. By default it follows the size of that variable.
    tol : float, optional
        The final resolution, in the units of x. The default is relative to x.
    catol : float, optional
        The violation of a constraint that is acceptable. The default is free of units.
    f_target : float
        Stop at a feasible point where f is at most this.

    References
    ----------
    Powell (1994), A direct search optimization method that models the objective and constraint
    functions by linear interpolation.
    Powell (2013), Beyond symmetric Broyden for updating quadratic models in minimization without
    derivatives.
    """

    spec = Spec(
        "cobyla",
        "COBYLA",
        gradient=False,
        bounds=True,
        constraints=True,
        dense=True,
        tol=("tol",),
        status={
            Cause.EVALUATIONS: 3,
            Cause.TIME: 3,
            Cause.STALLED: 7,
            Cause.CALLBACK: 30,
            Cause.NOT_FINITE: -2,
        },
        messages={
            Cause.CALLBACK: f"{_BECAUSE} the callback function requested termination",
            Cause.EVALUATIONS: f"{_BECAUSE} the objective function has been evaluated "
            "MAXFUN times.",
        },
        headings={
            "target function value": f"{_BECAUSE} the target function value is achieved.",
            SUCCESS: f"{_BECAUSE} the trust region radius reaches its lower bound.",
            Cause.NOT_FINITE: f"{_BECAUSE} the objective function returns NaN/+Inf.",
            Cause.STALLED: f"{_BECAUSE} rounding errors are becoming damaging.",
            Cause.INFEASIBLE.value: "Did not converge to a solution satisfying the constraints.",
        },
    )
    options_type: ClassVar[type[Options]] = COBYLAOptions
    trust = Trust()

    simplex: SimplexModel = stored("simplex")
    radius: float = stored("radius", _FIRST_RADIUS)
    resolution: float = stored("resolution", _FIRST_RADIUS)
    """The half-width of the trust region, and the least that it may be for now."""
    multipliers: np.ndarray = stored("multipliers", EMPTY, on_host=True)
    penalty: float = stored("penalty", 0.0)
    weights: np.ndarray = stored("violation_weights", EMPTY, on_host=True)
    """Turn the violations into distances."""
    noise: np.ndarray = stored("noise", EMPTY, on_host=True)
    """Of f, then of each constraint."""
    first_edges: np.ndarray = stored("first_edges", EMPTY, on_host=True)
    """If there are any, the search starts afresh with a simplex of about these."""
    outdated: bool = stored("outdated", True)
    """Whether the simplex has to be built anew."""
    bad_step: bool = stored("bad_step", False)
    """Whether the last trust-region step failed, or was too short to try."""
    at_resolution: bool = stored("at_resolution", False)
    """Whether the trust region was then as small as it may be."""
    steps: int = stored("steps", 0)
    """Trust-region steps since the simplex was built."""
    geometry_steps: int = stored("geometry_steps", 0)
    """Since the last trust-region step. Narrow bounds may leave no room for a good simplex."""
    bounds: OpenBox = stored("open_bounds")

    def __init__(self, problem: Problem, options: COBYLAOptions) -> None:
        super().__init__(problem, options, options.catol)
        self.options, self.simplex = options, SimplexModel()
        # As in SciPy, reaching a given final resolution is success.
        self.pace = Pace(confined=True)
        if options.tol is None:
            self.pace = Pace(
                checkup=self.trust.checkup * (self.space.n + 1), knows_curvature=False, restarts=2
            )
        self.units = np.ones(self.space.n)
        """Those in which the options give lengths."""
        self.moving = slice(None) if self.free.all() else np.flatnonzero(self.free)
        """The variables that the model has."""
        self.model_box = self.low[self.moving], self.high[self.moving]
        self.bounds, ones = OpenBox(*self.model_box), np.ones(len(self.model_box[0]))
        self.unit_box = -ones, ones

    @classmethod
    def default_limits(
        cls, n: int, maxiter: float | None, maxfev: float | None
    ) -> tuple[float, float]:
        calls = None if maxiter is None else max(maxiter, 1)  # as in SciPy, x0 is evaluated
        given = [limit for limit in (calls, maxfev) if limit is not None]
        return inf, min(given, default=max(1000, 500 * n))

    def start(self, x0: Array) -> None:
        self.evaluate_start(x0)
        elements = 3 * (len(self.c) + 1) * self.space.n**2
        self.space.require(elements, self.spec.name, "Use `slsqp`, which needs far less.")
        self.begin_afresh(1.0)

    def step(self) -> Report:
        simplex = self.simplex
        self.require_above_target()
        if self.outdated or not isfinite(np.vdot(simplex.gradients, simplex.gradients)):
            return self.build_simplex()
        if self.bad_step:
            farthest = self.trust.farthest * self.radius
            vertex = simplex.worst_vertex(farthest, _FLATTEST * self.resolution)
            poor_geometry = vertex > 0 and self.geometry_steps <= 2 * len(simplex.scale)
            if poor_geometry and self.improve_geometry(vertex):
                return BUSY
            if poor_geometry or self.at_resolution:
                return self.reduce_resolution()
            self.bad_step, self.geometry_steps = False, 0
        return self.trust_region_step()

    def require_above_target(self) -> None:
        if self.f <= self.options.f_target and self.is_feasible(self.violation):
            raise converged("The target function value is achieved.", 1)

    def trust_region_step(self) -> Report:
        """Try the best step that the models know of, and adjust the trust region."""
        simplex, radius, resolution = self.simplex, self.radius, self.resolution
        step, multipliers, penalty, gain, urgent = self.plan()
        length = max(map(abs, step.tolist()))
        long_enough = length >= self.trust.shortest * resolution or urgent
        if not ((long_enough and gain > 0.1 * self.noise.item(0)) or (urgent and gain > 0)):
            self.multipliers, self.penalty = multipliers, penalty
            self.radius = max(radius * (0.5 if long_enough else 0.1), resolution)
            self.bad_step, self.at_resolution = True, self.radius == resolution
            return BUSY

        sample = self.evaluate_at(simplex.points[0] + step * simplex.scale)
        self.multipliers, self.penalty = multipliers, penalty
        self.steps, self.geometry_steps = self.steps + 1, 0
        finite = sample.excess < inf
        if not finite and self.bounds.open_at(sample.point[self.moving], simplex.points[0]):
            return ITERATED
        x, f, gained = self.x, self.f, self.gain_at(sample) if finite else -inf
        ratio = gained / gain
        self.bad_step, self.at_resolution = ratio < _POOR, radius <= resolution
        if self.bad_step:
            radius = self.trust.retreat * length
        else:
            radius = max(0.5 * radius, length * (2 if ratio > _VERY_GOOD else 1))
        self.radius = radius if radius > 1.5 * resolution else resolution
        self.outdated = radius > _OUTGROWN or self.steps > self.trust.lifetime * (len(step) + 1)
        if finite and not (ratio < -1e3 and simplex.is_wild(_values(sample))):
            self.take_in(sample, ratio > 0)
        return Report(True, False, x, f, None, gained) if ratio > 0 else ITERATED

    def improve_geometry(self, vertex: int) -> bool:
        """Replace `vertex` by a point far from the opposite face, if one has finite values."""
        box = None if self.box is None else self.bounds.reach_from(self.simplex.points[0])
        for place in self.simplex.places_for(vertex, max(0.5 * self.radius, self.resolution), box):
            if (sample := self.evaluate_at(place)).excess < inf:
                self.bad_step, self.geometry_steps = False, self.geometry_steps + 1
                self.take_in(sample, self.gain_at(sample) > 0, vertex)
                return True
        return False

    def reduce_resolution(self) -> Report:
        """The models are as good as they can be at this resolution, so go to a finer one."""
        final, finer = self.final_resolution(), self.finer_resolution()
        if self.resolution <= 1.5 * final or not finer:
            spread = float(abs(self.simplex.rises[:, 0]).max())
            return Report(False, True, self.x, self.f, None, spread, spread)
        finer = max(finer, final)
        self.radius, self.resolution = max(min(0.5 * self.resolution, 5 * finer), final), finer
        self.bad_step, self.geometry_steps = False, 0
        self.measure_rows()
        return BUSY

    def finer_resolution(self) -> float:
        """The next one, or zero if no finer one is worth its calls."""
        return 0.1 * self.resolution

    def final_resolution(self) -> float:
        scale, eps = self.simplex.scale, self.space.eps
        if self.options.tol is not None:
            wanted = self.options.tol / (scale / self.units[self.moving]).max()
        else:
            largest = np.minimum(scale, self.sizes()[self.moving]).max()
            wanted = min(self.precision**0.45, _SCIPY_TOL / largest)
        return float(max(wanted, 16 * eps * (abs(self.simplex.points[0]) / scale).max(), eps))

    def plan(self) -> Plan:
        """Minimise the models within the trust region, which is a box like the bounds."""
        simplex, radius, constraints = self.simplex, self.radius, self.constraints
        lower, upper = self.unit_box
        if self.box is not None:
            centre, reach = simplex.points[0], simplex.scale * radius
            low, high = self.bounds.reach_from(centre)
            lower = np.maximum((low - centre) / reach, lower)
            upper = np.minimum((high - centre) / reach, upper)
        if constraints is None:
            step = free_step(simplex, radius, lower, upper, self.box is not None)
            return Plan(step, self.multipliers, 0.0, -simplex.changes(step).item(), False)

        limits = constraints.lower - self.c, constraints.upper - self.c
        steps, multipliers, relaxed = constrained_steps(
            simplex, radius, (lower, upper), limits, self.multipliers
        )
        after, rise, step = inf, inf, steps[0]
        for candidate in steps:
            changes = simplex.changes(candidate)
            if (left := self.infeasibility(self.violation_of(self.c + changes[1:]))) < after:
                after, rise, step = left, changes.item(0), candidate

        # The penalty must exceed the multipliers, and make this step a gain. It falls gradually.
        pull, before = multipliers / self.weights, self.infeasibility(self.violation)
        needed, removed = 1.5 * sqrt(pull.dot(pull)), before - after
        penalty = max(needed, self.penalty if relaxed else (needed + self.penalty) / 2)
        if removed > 0:
            penalty = max(penalty, 2 * rise / removed) or abs(self.f) or 1.0
        urgent = removed > 0.1 * before and self.strictness.dot(self.violation) > 1
        return Plan(step, multipliers, penalty, penalty * removed - rise, urgent)

    def evaluate_at(self, moving: np.ndarray) -> Sample:
        if isinstance(self.moving, slice):
            return self.evaluate(moving)
        point = self.point.astype(float)
        point[self.moving] = moving
        return self.evaluate(point)

    def infeasibility(self, violation: np.ndarray) -> float:
        weighted = violation * self.weights
        return sqrt(weighted.dot(weighted))

    def merit(self, f: float, violation: np.ndarray) -> float:
        return f + self.penalty * self.infeasibility(violation) if self.penalty else f

    def gain_at(self, sample: Sample) -> float:
        """How much lower the merit function is at `sample` than at the centre."""
        return (
            self.f - sample.f + self.merit(0.0, self.violation) - self.merit(0.0, sample.violation)
        )

    def take_in(self, sample: Sample, as_centre: bool, vertex: int | None = None) -> None:
        if as_centre:
            self.move_to(sample)
        point, values = sample.point[self.moving], _values(sample)
        try:
            self.simplex.add(point, values, self.noise, as_centre, self.radius, vertex)
        except np.linalg.LinAlgError:  # rounding has flattened the simplex
            self.outdated = True

    def measure_rows(self) -> None:
        """Bring the noise levels and the constraints' tolerances up to date."""
        simplex = self.simplex
        terms = abs(simplex.gradients).dot(self.sizes()[self.moving] / simplex.scale)
        terms += abs(simplex.values[0])
        self.set_tolerances(terms[1:])
        self.noise = terms * (2 * self.precision)
        self.noise[0] = max(self.noise[0], self.objective.scales.noise)

    def sampler(self) -> Sampler:
        def visit(moving: np.ndarray) -> np.ndarray | None:
            sample = self.evaluate_at(moving)
            return _values(sample) if sample.excess < inf else None

        here = np.append(self.f, self.c)
        sizes = np.maximum(abs(here), np.append(0.0, self.magnitudes))
        noise = 10 * self.precision * sizes
        noise[0] = max(noise[0], self.objective.noise(self.f))
        return Sampler(visit, self.point[self.moving], here, sizes, noise, *self.model_box)

    def build_simplex(self) -> Report:
        """Lay the simplex along the axes, and give each variable the units that it calls for."""
        simplex, sampler, afresh = self.simplex, self.sampler(), bool(self.first_edges.size)
        local = not afresh and self.radius <= _OUTGROWN
        resolution = self.resolution if local else _FIRST_RADIUS
        given = afresh and not simplex.scale.size and self.options.rhobeg is not None
        if afresh:
            edges, response = self.first_edges, 0.0 if given else _FIRST_RESPONSE
        else:
            edges = simplex.scale * (resolution if local else 0.1 * self.radius)
            response = self.precision**0.5
        if (stencil := sampler.along_axes(edges, response, both_sides=not afresh)) is None:
            return STALLED
        pairs = len(edges) * (len(edges) - 1) / 2
        hessians = sampler.hessians(stencil, mixed=local and _CALLS_PER_STEP * self.steps >= pairs)

        sizes = stencil.lengths / _FIRST_RADIUS if afresh else self.sizes()[self.moving]
        force, pull = self.multipliers.dot(stencil.slopes[1:]), stencil.slopes[0]
        if not abs(force * sizes).max() <= 100 * abs(pull * sizes).max():
            self.multipliers = np.zeros(len(self.c))  # they only echo a model that is gone
        scale = sizes if given else balanced_scale(stencil, self.multipliers, sizes)
        scale = np.minimum(scale, self.model_box[1] - self.model_box[0])
        if afresh:
            scale = np.minimum(scale, self.trust.stretch * sizes)
        simplex.begin(stencil.points, stencil.values, scale, hessians * scale * scale[:, None])
        self.radius = min(max(10 * resolution, self.radius), _FIRST_RADIUS)
        self.resolution, self.first_edges = resolution, EMPTY
        self.weights, self.penalty = 1 / row_lengths(simplex.gradients[1:]), 0.0
        self.outdated, self.bad_step, self.steps, self.geometry_steps = False, False, 0, 0
        self.measure_rows()
        return BUSY

    def begin_afresh(self, shares: np.ndarray | float) -> None:
        """Have the next step forget the models, and move each variable by `shares` of its size."""
        sizes = self.space.to_host(self.objective.scales.guess(self.x)).astype(float)
        edges = self.options.rhobeg * self.units if self.options.rhobeg else _FIRST_RADIUS * sizes
        self.first_edges, self.outdated = (edges * shares)[self.moving], True
        self.multipliers, self.penalty = np.zeros(len(self.c)), 0.0

    def restart(self, turn: int) -> None:
        self.begin_afresh(self.space.to_host(scattered(self.space, turn)))

    def pause(self) -> None:
        if self.simplex.scale.size:
            self.measure_rows()

    def linearise(self) -> Derivatives | None:
        """Central differences. The final simplex is so small that noise may rule its models."""
        fine, sizes = self.precision**0.25, self.sizes()[self.moving]
        scale = self.simplex.scale if self.simplex.scale.size else sizes
        edges = fine * np.maximum(scale, fine**2 * sizes)
        if (stencil := self.sampler().along_axes(edges, 0.0, both_sides=True)) is None:
            return None
        slopes = np.zeros((len(stencil.slopes), self.space.n))
        slopes[:, self.moving] = stencil.slopes
        return Derivatives(UNSET, slopes[0], slopes[1:])

    def move_to_lead(self, lead: Lead) -> None:
        if isinstance(lead, ConstrainedLead):
            self.move_to(lead.sample)
        else:
            self.move_to(Sample(lead.x, self.space.to_host(lead.x), lead.f, EMPTY, EMPTY, 0.0))

    def is_misled_by_noise(self) -> bool:
        """Along the constraints, their noise passes for that of f."""
        point, sizes = self.point[self.moving].astype(float), self.sizes()[self.moving]
        return not self.c.size or HostView(self.problem).noise_at(point, self.f, sizes) > 0

    def end_at(self, lead: Lead) -> None:
        """A regression's point is only about on the constraints, so it is moved onto them."""
        if isinstance(lead, ConstrainedLead) and self.constraints is not None:
            point, box, done = lead.sample.point, (self.low, self.high), self.is_strictly_feasible
            # A violation of mere rounding cannot be lowered, and would pass for a saddle to leave.
            if not done(self.violation_of(self.constraints.values(point))):
                point = restore_feasibility(self.constraints, point, box, self.sizes(), done)
            sample = self.evaluate(point)
            if not sample.f - lead.f <= self.objective.noise(lead.f):
                raise Stop(Cause.NOISY, _NOISY_CONSTRAINTS)
            change = float(lead.multipliers.dot(sample.c - lead.sample.c))
            lead.sample = sample._replace(f=lead.f + change)
        self.move_to_lead(lead)
        self.outdated = True
        if not self.is_feasible(self.violation):
            raise Stop(Cause.INFEASIBLE)

    def follow(self, lead: Lead) -> None:
        before = self.point
        self.move_to_lead(lead)
        if self.first_edges.size or (isinstance(lead, ConstrainedLead) and lead.restored):
            self.begin_afresh(1.0)
            return
        # The models had missed this step, so they are measured again at a tenth of its length.
        length = float((abs(self.point - before)[self.moving] / self.simplex.scale).max())
        self.resolution = min(max(0.1 * length, self.final_resolution()), _FIRST_RADIUS)
        self.radius, self.outdated = max(length, self.resolution), True
        self.steps += len(self.simplex.scale) ** 2  # which pays for mixed derivatives
