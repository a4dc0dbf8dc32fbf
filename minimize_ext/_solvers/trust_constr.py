"""`trust_constr`: SciPy's options and fields, on an interior-point method."""

from contextlib import suppress
from dataclasses import dataclass
from math import inf, nan
from typing import Any

import numpy as np
from scipy.sparse import eye_array

from .._parts import checks
from .._parts.arrays import Array, Scalar, Space
from .._parts.box import unblocked
from .._parts.hessians.curvature import SMALL, Curvature, Matrix
from .._parts.hessians.scaling import jacobi
from .._parts.lines.line_search import Wolfe
from .._parts.matrices import HostMatrix, dense, packed, sparse, unpacked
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

    def described(
        self,
        rows: list[tuple[Array, HostMatrix, Array, list[int]]],
        held: Array,
        lagrangian_grad: Array,
        violation: float,
        mu: float | None,
        stride: float,
    ) -> dict[str, Any]:
        """`rows` has each constraint's values, Jacobian, multipliers and calls.

        `held` is the bounds' multipliers, and `mu` is None if there is no inequality.
        """
        space, options, hessian = self.space, self.options, self.problem.hessian
        assert hessian is not None
        wanted = options.sparse_jacobian
        if wanted is None:
            wanted = self.problem.constraints is not None and self.problem.constraints.sparse
        jacobians = [
            matrix if matrix is None else sparse(matrix) if wanted else space.asarray(dense(matrix))
            for _, matrix, _, _ in rows
        ]
        if self.box is not None:  # as in SciPy, the bounds are the last constraint
            identity = eye_array(space.n, format="csr")
            jacobians.append(identity if wanted or space.n > SMALL else space.eye(space.n))
            rows = [*rows, (space.copy(self.x), None, held, [0, 0, 0])]
        fields = {
            "constr": [row[0] for row in rows],
            "jac": jacobians,
            "v": [row[2] for row in rows],
            "lagrangian_grad": lagrangian_grad,
            "optimality": space.floats(space.max_abs(lagrangian_grad))[0],
            "constr_violation": violation,
            "maxcv": violation,
            "nhev": hessian.nhev,
            "method": "equality_constrained_sqp" if mu is None else "tr_interior_point",
            "tr_radius": 0.0 if self.settled else stride,
            "constr_penalty": options.initial_constr_penalty,
            "cg_niter": 0,
            "cg_stop_cond": 0,
        }
        for k, name in enumerate(("constr_nfev", "constr_njev", "constr_nhev")):
            fields[name] = [row[3][k] for row in rows]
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
        Whether the result's Jacobians are sparse. By default they are if any was given so.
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
        headings={
            "within `xtol`": _HEADINGS[2],
            Cause.ITERATIONS: "The maximum number of function evaluations is exceeded.",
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
        if self.g is None and self.jacobian_arrays:  # x is the best point, and is no iterate
            self.jacobian_arrays, self.c = [], self.constraints.values(self.best_point)
            with suppress(Stop):
                self.jacobian_arrays = packed(self.constraints.matrix(self.best_point, self.c))
        return stop

    def fields(self) -> dict[str, Any]:
        space, constraints, n, barrier = self.space, self.constraints, self.n, self.barrier
        y, c = np.full(len(self.c), nan), self.c
        held = residual = np.full(n, nan)
        jacobian = unpacked(self.jacobian_arrays) if self.jacobian_arrays else None
        if self.g is not None and self.iterate_arrays:
            at = self.iterate
            y, slopes = at.y, self.lagrangian_gradient(at.y)[:n]
            held = np.where(self.free, -barrier.summed(barrier.signs * at.z)[:n], -slopes)
            residual = slopes + held
        rows = [
            (
                space.asarray(c[own].copy()),
                None if jacobian is None else jacobian[own].copy(),
                space.asarray(y[own].copy()),
                calls,
            )
            for own, calls in zip(constraints.rows, constraints.calls, strict=False)
        ]
        violation, mu = float(self.violation.max(initial=0.0)), self.mu if barrier.count else None
        return self.described(
            rows, space.asarray(held), space.asarray(residual), violation, mu, self.stride
        )


class WithoutConstraints(Fields):
    """With bounds at most, projecting each step takes fewer calls than a barrier."""

    spec = TrustConstr.spec

    def fields(self) -> dict[str, Any]:
        space = self.space
        g = space.full(space.n, nan) if self.g is None else self.g
        free = space.copy(unblocked(space, self.x, g, self.lower, self.upper))
        return self.described([], free - g, free, 0.0, None if self.box is None else 0.0, nan)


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
