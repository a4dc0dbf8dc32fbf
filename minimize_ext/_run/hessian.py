"""Second derivatives, from each of the forms that `hess` and `hessp` may take."""

import copy
from collections.abc import Callable, Mapping
from math import inf
from typing import Any

import numpy as np
from scipy.optimize import HessianUpdateStrategy
from scipy.sparse import issparse

from .._parts import checks
from .._parts.arrays import Array, Scalar, Space
from .._parts.arrays.linear import Linear, compile_linear
from .._parts.box import limits_of, project
from .._parts.hessians.curvature import SMALL, Curvature, Dense, Product, Sparse, require_dense
from .._parts.hessians.second_differences import hessian_from_values, kept_inside
from .._parts.measure.differences import SCHEMES
from .._parts.problem import Problem
from .._parts.state import Stateful, stored
from .._solvers.solver import Spec
from .returns import as_real, as_vector

# Without a gradient, a whole matrix costs as many calls as n / 2 products. Up to the first size,
# conjugate gradients take about as many. Up to the second they do in a long run, so products get
# one step for each variable beyond the first size.
_ALWAYS_FROM_VALUES, _FROM_VALUES_UP_TO = 8, 20


def make_hessian(
    problem: Problem, spec: Spec, hess: Any, hessp: Any, constrained: bool = False
) -> "CountedHessian":
    """As in SciPy, `hess` wins over `hessp`. With neither, it comes from differences."""
    if hessp is not None and not callable(hessp):
        raise TypeError(f"`hessp` must be a function of x and a vector, not {hessp!r}.")
    if isinstance(hess, HessianUpdateStrategy):
        if not constrained:
            return UpdatedHessian(problem, hess)
        hess = hessp = None  # the method keeps one model, of the whole Lagrangian
    if callable(hess) and not isinstance(hess, type) and not hasattr(hess, "matvec"):
        return GivenHessian(problem, hess)
    if not (hess is None or isinstance(hess, str)):
        raise ValueError(
            "`hess` must be a function of x, a `HessianUpdateStrategy` instance or one of "
            f"{SCHEMES}, not {type(hess).__name__}. For a constant Hessian H, pass `lambda x: H`."
        )
    as_matrix = spec.hessian == "matrix"
    if as_matrix:
        require_dense(problem.space)
    if hess is None and hessp is not None:
        return GivenProducts(problem, hessp, as_matrix)
    if hess is None and HessianFromValues.suits(problem, as_matrix):
        return HessianFromValues(problem, as_matrix)
    return DifferencedHessian(problem, checks.choice("hess", hess, SCHEMES), as_matrix)


class CountedHessian(Stateful):
    """Implements `Hessian`, where its members are described."""

    nhev: int = stored("nhev", 0)
    shows_saddles, exact, given, chosen = True, False, False, True

    def __init__(self, problem: Problem) -> None:
        self.space, self.objective, self.box = problem.space, problem.objective, problem.box

    def at(self, x: Array, g: Array) -> Curvature:
        raise NotImplementedError

    def uncounted_at(self, x: Array, g: Array) -> Curvature:
        nhev, curvature = self.nhev, self.at(x, g)
        self.nhev = nhev
        return curvature

    def varied(self) -> "CountedHessian":
        return self

    def after(self, steps: int) -> "CountedHessian":
        return self

    def guarded(self, function: Callable[[Array], Any], source: str) -> Product:
        space, objective = self.space, self.objective

        def product(p: Array) -> Array:
            objective.reserve(0)
            return as_vector(space, objective.call(function, space.copy(p)), source)

        return product


class GivenHessian(CountedHessian):
    """`hess(x)`, which returns a dense matrix, a sparse one or an operator."""

    exact = given = True

    def __init__(self, problem: Problem, hess: Callable[..., Any]) -> None:
        super().__init__(problem)
        self.hess, self.shape = hess, (self.space.n, self.space.n)

    def at(self, x: Array, g: Array) -> Curvature:
        space, call, args = self.space, self.objective.call, self.objective.args
        self.nhev += 1
        value = call(self.hess, space.copy(x), *args) if args else call(self.hess, space.copy(x))
        if space.holds(value, self.shape):
            return Dense(space, space.copy(value))
        if hasattr(value, "matvec"):
            self._check_shape(value.shape)
            return Curvature(space, self.guarded(value.matvec, "`hess`"), value)
        if hasattr(value, "tocsr"):
            self._check_shape(value.shape)
            return self._sparse(value)
        matrix = as_real(space, value, "`hess`")
        if space.n > 1 or any(length != 1 for length in matrix.shape):
            self._check_shape(matrix.shape)
        return Dense(space, space.copy(space.asarray(space.xp.reshape(matrix, self.shape))))

    def _check_shape(self, shape: Any) -> None:
        if tuple(shape) != self.shape:
            raise ValueError(f"`hess` returned shape {tuple(shape)}, but must return {self.shape}.")

    def _sparse(self, matrix: Any) -> Curvature:
        space = self.space
        library = space.array_type.__module__.partition(".")[0]
        if library != ("numpy" if issparse(matrix) else "cupy"):
            raise TypeError(
                f"`hess` returned a sparse matrix that does not suit a {library} x. SciPy's "
                "sparse matrices go with NumPy, and those of cupyx with CuPy."
            )
        if matrix.dtype.kind == "c":
            raise TypeError("`hess` must return real numbers, but returned complex ones.")
        if space.n <= SMALL:
            return Dense(space, space.contiguous(space.asarray(matrix.toarray())))
        if not (space.on_host and matrix.format in ("csc", "dia")):  # these multiply quickly too
            matrix = matrix.tocsr()
        matrix = matrix.copy() if matrix.dtype == space.dtype else matrix.astype(space.dtype)
        return Sparse(space, matrix) if space.on_host else Curvature(space, matrix.dot, matrix)


class GivenProducts(CountedHessian):
    """`hessp(x, p)`."""

    exact = True

    def __init__(self, problem: Problem, hessp: Callable[..., Any], as_matrix: bool) -> None:
        super().__init__(problem)
        self.hessp, self.as_matrix = hessp, as_matrix

    def at(self, x: Array, g: Array) -> Curvature:
        space, objective, hessp = self.space, self.objective, self.hessp
        copy, holds, call, args = space.copy, space.holds, objective.call, objective.args
        timed = objective.deadline < inf
        # Each copy lives until the next replaces it. Were they freed along with the temporaries of
        # `hessp`, malloc would hand the pages back, and every product would fault them in again.
        given_x = given_p = None

        def product(p: Array) -> Array:
            nonlocal given_x, given_p
            if timed:
                objective.reserve(0)
            self.nhev += 1
            given_x = copy(x)
            given_p = copy(p)
            value = call(hessp, given_x, given_p, *args) if args else call(hessp, given_x, given_p)
            return value if holds(value) else as_vector(space, value, "`hessp`")

        curvature = Curvature(space, product)
        return curvature.as_matrix() if self.as_matrix else curvature


def allowed_moves(
    op: Space,
    x: Array,
    size: Array,
    share: float,
    tiny: float,
    lower: Array | None,
    upper: Array | None,
) -> Any:
    """The reciprocal of how far each variable may move; with bounds, a point with that room."""
    if lower is None or upper is None:
        return ((1.0 / share) / size,)
    move = op.minimum(size * share, (upper - lower) * 0.5)
    centre = op.maximum(project(op, x, lower + move, upper - move), lower)
    return op.keep(1.0 / (move + tiny), move > 0.0), centre, op.max_abs(centre - x)


def weighted_square(op: Linear, p: Array, weights: Array) -> Any:
    weighted = p * weights
    return (op.dot(weighted, weighted),)


def moved(op: Any, x: Array, p: Array, h: Scalar, lower: Array | None, upper: Array | None) -> Any:
    ahead = op.copy(x)
    op.axpy(p, ahead, op.n, h)
    return (ahead if lower is None else project(op, ahead, lower, upper),)


def quotient(op: Linear, ahead: Array, behind: Array, over_h: Scalar) -> Any:
    change = ahead - behind
    op.scal(over_h, change)
    return (change,)


class DifferencedHessian(CountedHessian):
    """Products from the change of the gradient over a short step, which stays within the bounds."""

    def __init__(self, problem: Problem, scheme: str | None, as_matrix: bool) -> None:
        super().__init__(problem)
        if scheme == "cs" and self.objective.differenced:
            raise ValueError("hess='cs' needs a `jac` that takes complex numbers.")
        self.scheme, self.as_matrix, self.chosen = scheme, as_matrix, scheme is not None
        self.stretch = 1.0
        """The step as a multiple of the one that balances rounding and truncation."""
        self.allowed_moves = self.space.compile(allowed_moves)
        self.kernels = [compile_linear(self.space, r) for r in (weighted_square, moved, quotient)]

    def at(self, x: Array, g: Array) -> Curvature:
        space, objective, scheme = self.space, self.objective, self.scheme
        weighted_square, moved, quotient = self.kernels
        lower, upper = limits_of(self.box)
        scales = objective.scales
        error = objective.precision  # of the gradient
        if (differences := objective.differences) is not None:
            error = max(scales.share, error**0.5) ** (4 / 3 if differences.always_central else 1)
        share = self.stretch * error ** (1 / 3 if scheme == "3-point" else 1 / 2)
        weights, *inside = self.allowed_moves(x, scales.sizes(x), share, space.tiny, lower, upper)
        gradient, timed = objective.borrow_gradient, objective.deadline < inf
        scalar, tiny = space.scalar, space.tiny
        if inside and space.floats(inside[1])[0]:
            x = inside[0]
            g = space.copy(gradient(x)) if scheme in (None, "2-point") else g

        def product(p: Array) -> Array:
            if timed:
                objective.reserve(0)
            over_h = (scalar(weighted_square(p, weights)[0]) + tiny) ** 0.5
            h = 1.0 / over_h
            if scheme == "cs":
                return self._complex_step(x, p * h) * over_h
            (ahead,) = moved(x, p, h, lower, upper)
            if scheme != "3-point":
                return quotient(gradient(ahead, ahead), g, over_h)[0]
            g_ahead = space.copy(gradient(ahead, ahead))
            (behind,) = moved(x, p, -h, lower, upper)
            return quotient(g_ahead, gradient(behind, behind), over_h / 2)[0]

        curvature = Curvature(space, product)
        return curvature.as_matrix() if self.as_matrix else curvature

    def varied(self) -> CountedHessian:
        other = copy.copy(self)
        other.stretch = 2 * self.stretch
        return other

    def _complex_step(self, x: Array, offset: Array) -> Array:
        space, objective, xp = self.space, self.objective, self.space.xp
        dtype = xp.complex64 if x.dtype == xp.float32 else xp.complex128
        z = xp.astype(x, dtype) + xp.astype(offset, dtype) * 1j
        g = xp.asarray(objective.unchecked_gradient(z))
        if not xp.isdtype(g.dtype, "complex floating"):
            raise TypeError("hess='cs' needs a `jac` that keeps the imaginary part of x.")
        return as_vector(space, xp.imag(g), "`jac`")


class HessianFromValues(CountedHessian):
    """Second differences of f, for a run whose gradient is differenced too.

    Differences of that gradient would take twice the calls, and would magnify its errors, which
    change whenever it adapts its steps.
    """

    chosen = False

    def __init__(self, problem: Problem, as_matrix: bool) -> None:
        super().__init__(problem)
        self.products = None if as_matrix else DifferencedHessian(problem, None, False)

    def after(self, steps: int) -> CountedHessian:
        is_long = steps >= self.space.n - _ALWAYS_FROM_VALUES
        return self if self.products is None or is_long else self.products

    @staticmethod
    def suits(problem: Problem, as_matrix: bool) -> bool:
        differences = problem.objective.differences
        if differences is None or not differences.adaptive or differences.options.scheme == "cs":
            return False
        return as_matrix or problem.space.n <= _FROM_VALUES_UP_TO

    def at(self, x: Array, g: Array) -> Curvature:
        space, objective = self.space, self.objective
        scales, precision = objective.scales, objective.precision
        objective.reserve(1 + space.n * (space.n + 3) // 2)
        f: Any = objective.value(x)
        # A first difference steps by the square root of the noise, and a second by its cube root.
        steps = scales.forward_steps(x, precision) / max(scales.share, precision**0.5) ** (1 / 3)
        axes = scales.measure(objective.sweep, x, f, abs(f), precision, steps=steps)
        sweep = kept_inside(space, self.box, objective.sweep)
        return Dense(space, hessian_from_values(space, sweep, x, f, axes))


class UpdatedHessian(CountedHessian):
    """A `HessianUpdateStrategy`, which learns from how the gradient changes between points."""

    x: Array = stored("x")
    g: Array = stored("g")
    shows_saddles = False

    def __init__(self, problem: Problem, strategy: HessianUpdateStrategy) -> None:
        super().__init__(problem)
        if not self.space.on_host:
            raise TypeError(
                "A `HessianUpdateStrategy` works on NumPy arrays only. Leave `hess` out to have "
                "the gradient differenced on the device, or use `bfgs`."
            )
        require_dense(self.space)
        self.strategy = copy.deepcopy(strategy)  # the user's may be serving other runs
        self.strategy.initialize(self.space.n, "hess")

    def at(self, x: Array, g: Array) -> Curvature:
        if self.x is not None and (x != self.x).any() and (g != self.g).any():  # type: ignore[attr-defined]
            self.strategy.update((x - self.x).astype(float), (g - self.g).astype(float))  # type: ignore[attr-defined]
        self.x, self.g = x, g
        return Dense(self.space, np.array(self.strategy.get_matrix(), self.space.dtype))

    def snapshot(self) -> dict[str, Any]:
        plain = np.ndarray | np.generic | int | float | str
        learnt = {k: copy.copy(v) for k, v in vars(self.strategy).items() if isinstance(v, plain)}
        return super().snapshot() | {"strategy": learnt}

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        super().restore(saved, space)
        vars(self.strategy).update(copy.deepcopy(dict(saved.get("strategy", {}))))
