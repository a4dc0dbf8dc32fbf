"""`trust_constr`: SciPy's options and fields, on an interior-point method."""

from contextlib import suppress
from dataclasses import dataclass
from math import inf, nan
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import eye_array

from .._parts import checks
from .._parts.arrays import Array, Scalar, Space
from .._parts.box import unblocked
from .._parts.hessians.curvature import SMALL, Curvature, Matrix
from .._parts.hessians.scaling import jacobi
from .._parts.lines.line_search import Wolfe
from .._parts.matrices import HostMatrix, dense, from_arrays, sparse, to_arrays
from .._parts.problem import Problem
from .._parts.secants.dense_inverse import DenseInverse
from .._parts.stop import Cause, Stop
from .._parts.subproblems.step import Step
from .._parts.tolerances import Tolerances, length, tolerances
from .interior.iteration import SMALL_PACE, InteriorOptions, InteriorPoint
from .newton import Newton
from .newton_search import NewtonSearch
from .quasi_newton import QuasiNewton
from .solver import NO_DESCENT, Solver, Spec

_FACTORISATIONS = ("normalequation", "augmentedsystem", "qrfactorization", "svdfactorization")
# SciPy's default `gtol`. Status 1 says that it is met.
_USUAL_GTOL = 1e-8
_HEADINGS = {
    1: "`gtol` termination condition is satisfied.",
    2: "`xtol` termination condition is satisfied.",
}
# Programs match on SciPy's opening, which names the wrong limit.
_OUT_OF_ITERATIONS = (
    "The maximum number of function evaluations is exceeded. That is SciPy's phrase for the limit "
    "on iterations. Raise `maxiter` to go on."
)


def step_length(space: Space, before: Array, _: Any, x: Array, __: Any) -> Scalar:
    return length(space, x - before)


@dataclass(slots=True, kw_only=True)
class TrustConstrOptions(InteriorOptions):
    xtol: float | None = None
    sparse_jacobian: bool | None = None
    verbose: int = 0
    initial_constr_penalty: float = 1.0
    factorization_method: str | None = None

    def __post_init__(self) -> None:
        for name in ("gtol", "xtol", "barrier_tol"):
            setattr(self, name, checks.tolerance(name, getattr(self, name)))
        for name in ("tr_radius", "barrier_parameter", "barrier_tolerance", "constr_penalty"):
            name = f"initial_{name}"
            setattr(self, name, checks.positive(name, getattr(self, name)))
        checks.switch("sparse_jacobian", self.sparse_jacobian)
        checks.choice("factorization_method", self.factorization_method, _FACTORISATIONS)
        checks.count("verbose", self.verbose)

    def tolerances(self) -> Tolerances:
        return tolerances(self.gtol, inf, ("xtol", self.xtol, step_length, 2))


class Entry(NamedTuple):
    """One constraint's, in each of the result's lists."""

    values: Array
    jacobian: HostMatrix
    multipliers: Array
    calls: list[int]
    """Of its `fun`, `jac` and `hess`."""


class Fields(Solver):
    """SciPy's fields, for each of the classes that run the method."""

    options: TrustConstrOptions
    settled = False
    """Whether the run has ended because no step is left to take."""

    def finish(self, stop: Stop) -> Stop:
        stop = super().finish(stop)
        if stop.cause is Cause.CONVERGED and stop.status is None:
            fields, self.settled = self.fields(), True
            error = max(fields["optimality"], fields["constr_violation"])
            status = 1 if error <= (self.options.gtol or _USUAL_GTOL) else 2
            return Stop(stop.cause, f"{_HEADINGS[status]} {stop.message}", status)
        return stop

    def _identity(self, others_sparse: bool) -> Any:
        """The Jacobian of the bounds. A large one is dense only on request."""
        space = self.space
        if others_sparse or (space.n > SMALL and self.options.sparse_jacobian is None):
            return eye_array(space.n, format="csr")
        space.require(space.n**2, "The bounds' dense Jacobian", "Leave `sparse_jacobian` out.")
        return space.eye(space.n)

    def scipys_fields(
        self,
        entries: list[Entry],
        z: Array,
        lagrangian_grad: Array,
        violation: float,
        mu: float | None,
        radius: float,
    ) -> dict[str, Any]:
        """`z` is the bounds' multipliers, and `mu` is None if there is no inequality."""
        space, options, hessian = self.space, self.options, self.problem.hessian
        assert hessian is not None
        constraints, wanted = self.problem.constraints, options.sparse_jacobian
        if wanted is None:
            wanted = constraints is not None and constraints.sparse
        jacobians = [
            matrix if matrix is None else sparse(matrix) if wanted else space.asarray(dense(matrix))
            for _, matrix, _, _ in entries
        ]
        if self.box is not None:  # as in SciPy, the bounds are the last constraint
            jacobians.append(self._identity(wanted))
            if self.objective.differenced or (constraints and constraints.differenced):
                # No call may move a fixed variable to find its slope.
                z = space.where(self.box.lower == self.box.upper, nan, z)
            entries = [*entries, Entry(space.copy(self.x), None, z, [0, 0, 0])]
        fields = {
            "constr": [entry.values for entry in entries],
            "jac": jacobians,
            "v": [entry.multipliers for entry in entries],
            "lagrangian_grad": lagrangian_grad,
            "optimality": space.floats(space.max_abs(lagrangian_grad))[0],
            "constr_violation": violation,
            "maxcv": violation,
            "nhev": hessian.nhev,
            "method": "equality_constrained_sqp" if mu is None else "tr_interior_point",
            "tr_radius": 0.0 if self.settled else radius,
            "constr_penalty": options.initial_constr_penalty,
            "cg_niter": 0,
            "cg_stop_cond": 0,
        }
        for k, name in enumerate(("constr_nfev", "constr_njev", "constr_nhev")):
            fields[name] = [entry.calls[k] for entry in entries]
        if mu is not None:
            fields |= {"barrier_parameter": mu, "barrier_tolerance": mu * options.tightness}
        return fields


class TrustConstr(Fields, InteriorPoint):
    r"""An interior-point method, for large smooth problems with sparse constraints.

    Each inequality gets a slack :math:`s`, and each bound a logarithmic barrier. An iteration takes
    Newton's step for

    .. math:: \min f(x) - \mu \sum_i \log d_i \quad \text{subject to} \quad c(x) = s,

    where :math:`d_i` is the distance to a bound, and searches along it with a filter. :math:`\mu`
    falls as these problems are solved. It shares its name, options and fields with SciPy's method,
    but has no trust region.

    Jacobians and Hessians may be dense or sparse. A missing Hessian is modelled by BFGS for up to
    100 variables, and beyond that comes from a few differences of the gradient. The matrices are
    factorised on the host, whatever the device of x.

    Without constraints, the iteration of `newton` or of `bfgs` is used.

    Parameters
    ----------
    gtol : float, optional
        Stop when the Lagrangian's gradient, the violations and the products of multipliers and
        distances are all at most this. The default test is free of units.
    xtol : float, optional
        Stop at a feasible point after a whole step that is shorter than this, if :math:`\mu` is
        below `barrier_tol`.
    barrier_tol : float, optional
        Unless `gtol` is met, go on until :math:`\mu` is below this. With `xtol` it is 1e-8.
    initial_barrier_parameter, initial_barrier_tolerance : float, optional
        The first :math:`\mu`, and the error at which it is first lowered. The two fall together.
        By default they suit the size of the gradient.
    initial_tr_radius : float, optional
        With constraints, the longest that the first step may be.
    sparse_jacobian : bool, optional
        Whether the result's Jacobians are sparse. By default they are if any was given so, and
        that of the bounds is also beyond 100 variables.
    verbose : int
        1 prints a summary, and 2 or 3 a line for each iteration too.
    initial_constr_penalty, factorization_method
        Accepted for SciPy's sake. A filter needs no penalty, and the factorisation is chosen to
        suit the matrices.

    References
    ----------
    Wächter and Biegler (2006), On the implementation of an interior-point filter line-search
    algorithm for large-scale nonlinear programming.
    """

    spec = Spec(
        "trust_constr",
        "trust-constr",
        hessian="products",
        bounds=True,
        constraints=True,
        interior=True,
        tol=("gtol", "xtol", "barrier_tol"),
        status={
            **dict.fromkeys((Cause.ITERATIONS, Cause.EVALUATIONS, Cause.TIME), 0),
            **dict.fromkeys((*NO_DESCENT, Cause.NOT_FINITE), 5),
            Cause.CONVERGED: 1,
            Cause.CALLBACK: 3,
            Cause.INFEASIBLE: 4,
        },
        messages={Cause.ITERATIONS: _OUT_OF_ITERATIONS},
        headings={
            "within `xtol`": _HEADINGS[2],
            Cause.INFEASIBLE: "Constraint violation exceeds 'gtol'.",
        },
    )
    options_type = TrustConstrOptions
    options: TrustConstrOptions

    @classmethod
    def suited_to(cls, problem: Problem) -> type[Solver]:
        assert problem.hessian is not None
        if problem.constraints is not None:
            return cls
        return (
            SecantsAlone if not problem.hessian.chosen and problem.space.n <= SMALL else NewtonAlone
        )

    def finish(self, stop: Stop) -> Stop:
        stop = super().finish(stop)
        fixed = stop.cause is Cause.CONVERGED and not self.free.any()
        if self.g is None and (self.jacobian_arrays or fixed):  # x is the best point, no iterate
            self.jacobian_arrays, self.c = [], self.constraints.values(self.best_point)
            with suppress(Stop):
                self.jacobian_arrays = to_arrays(self.constraints.matrix(self.best_point, self.c))
        return stop

    def fields(self) -> dict[str, Any]:
        space, constraints, n, barrier = self.space, self.constraints, self.n, self.barrier
        y, c = np.full(len(self.c), nan), self.c
        z = residual = np.full(n, nan)
        jacobian = from_arrays(self.jacobian_arrays) if self.jacobian_arrays else None
        if self.g is not None and self.iterate_arrays:
            at = self.iterate
            y, slopes = at.y, self.lagrangian_gradient(at.y)[:n]
            z = np.where(self.free, -barrier.summed(barrier.signs * at.z)[:n], -slopes)
            residual = slopes + z
        elif not self.free.any():  # the bounds take up the whole gradient
            y, residual = np.zeros(len(c)), np.zeros(n)
        entries = [
            Entry(
                space.asarray(c[own].copy()),
                None if jacobian is None else jacobian[own].copy(),
                space.asarray(y[own].copy()),
                calls,
            )
            for own, calls in zip(constraints.rows, constraints.calls, strict=False)
        ]
        violation, mu = float(self.violation.max(initial=0.0)), self.mu if barrier.count else None
        return self.scipys_fields(
            entries, space.asarray(z), space.asarray(residual), violation, mu, self.step_length
        )


class WithoutConstraints(Fields):
    """With bounds at most, projecting each step takes fewer calls than a barrier."""

    spec = TrustConstr.spec

    def fields(self) -> dict[str, Any]:
        space = self.space
        g = space.full(space.n, nan) if self.g is None else self.g
        free = space.copy(unblocked(space, self.x, g, self.lower, self.upper))
        return self.scipys_fields([], free - g, free, 0.0, None if self.box is None else 0.0, nan)


class SecantsAlone(WithoutConstraints, QuasiNewton):
    def __init__(self, problem: Problem, options: TrustConstrOptions) -> None:
        inverse = DenseInverse(problem.space, problem.box is not None)
        QuasiNewton.__init__(self, problem, options, inverse, Wolfe())
        self.options, self.pace = options, self.pace._replace(slack=SMALL_PACE.slack)

    def curvature(self) -> Curvature | None:
        assert self.problem.hessian is not None
        return self.problem.hessian.at(self.x, self.g)


class NewtonAlone(WithoutConstraints, Newton):
    def __init__(self, problem: Problem, options: TrustConstrOptions) -> None:
        NewtonSearch.__init__(self, problem, options, Wolfe())
        self.options, self._solve = options, None

    def propose(self, curvature: Curvature, g: Array, free: Array | None) -> Step:
        if isinstance(curvature, Matrix):
            return super().propose(curvature, g, free)
        return self.truncated_newton(curvature, g, free, jacobi(curvature))
