"""What a solver is given."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .arrays import Array, Scalar, Space
from .box import Box
from .constraints import Constraints
from .hessians.curvature import Hessian
from .lines.line_search import Wolfe
from .measure.differences import DifferenceOptions, Differences
from .measure.scales import Scales
from .state import Stateful

Outputs = list[Any]
Evaluate = Callable[[tuple[Array, ...]], Outputs]
"""Calls one of the user's functions on some rows of the data."""
Combine = Callable[[Evaluate, bool], Outputs | None]


class Objective(Protocol):
    """The user's function and gradient: counted, checked, limited and called on copies.

    Any call may raise `Stop` when a limit is reached. An `x` passed in must not be changed
    afterwards, as it may be kept as the best point seen.
    """

    fun: Callable[..., Any]
    """The user's own, which is neither counted nor checked."""
    alone: Callable[..., Any] | None
    """That without the gradient, if automatic differentiation adds one."""
    after_value: Callable[[], None] | None
    """Follows each `value` of a `fun` that returns no gradient."""
    nfev: int
    njev: int
    differenced: bool
    """Whether gradients come from finite differences, and so cost many calls."""
    differences: Differences | None
    difference_options: DifferenceOptions
    scales: Scales
    measurements: dict[str, Stateful]
    """All that adapts in the middle of a step, by its name in checkpoints."""
    call: Callable[..., Any]
    """Calls user code, as ``call(function, *arguments)``."""
    precision: float
    """Relative rounding error of x or of the values returned, whichever is larger."""
    best_f: float
    best_x: Array
    best_g: Array | None
    """The lowest point seen. Its gradient is None if that was not kept."""
    maxfev: float
    deadline: float
    args: tuple[Any, ...]
    """What follows x in each call."""

    def reserve(self, calls: int) -> None:
        """Stop the run unless the limits allow `calls` more calls."""

    def value(self, x: Array) -> float:
        """f(x)."""

    def value_alone(self, x: Array) -> float:
        """f(x), where the gradient will not be asked for."""

    def values(self, rows: Array) -> Array:
        """f at each row, if the limits allow them all. None is offered as the best seen."""

    def spend(self, x: Array) -> float:
        """f at a point that the caller gives away, and that is not offered as the best seen.

        It is for a `fun` that returns no gradient.
        """

    def gradient(self, x: Array, f: float) -> Array:
        """The gradient at `x`, where the value is known to be `f`."""

    def value_and_gradient(self, x: Array) -> tuple[float, Array]:
        """Both. The gradient may be NaN, uncomputed, where the value is not finite."""

    def borrow(self, x: Array, spare: Array | None) -> tuple[Scalar, Array]:
        """Both, without waiting for the device or copying the gradient.

        The value is a `Scalar`, and the gradient is valid only until the next call. `spare` is
        a copy of `x` to give away, if the caller has one.
        """

    def use_data(self, data: tuple[Any, ...], combine: Combine | None, aside: bool) -> None:
        """Put `data` before the user's `args` from here on, in chunks if there is `combine`.

        With `aside`, calls on all the data leave no trace in a module's buffers.
        """

    def borrow_with(
        self, first: tuple[Any, ...], x: Array, spare: Array | None
    ) -> tuple[Scalar, Array]:
        """As `borrow`, with these in place of the data."""

    def borrow_gradient(self, x: Array, spare: Array | None = None) -> Array:
        """As `borrow`, for the gradient alone."""

    def unchecked_gradient(self, x: Array) -> Any:
        """What `jac` returns for an `x` that is given away, and may be complex."""

    def count_call(self) -> None:
        """Count a call of `fun` that is made elsewhere, or stop the run if there is none left."""

    def remember(self, x: Array, f: float, g: Array | None) -> None:
        """Offer a borrowed evaluation as the best point seen."""

    def noise(self, f: float) -> float:
        """How far rounding or noise may move a value near `f`."""

    def forget_best(self, keep_looking: bool = True) -> None:
        """Give up the best point's vectors, and perhaps keep none from here on."""

    def limit(self, maxfev: float, deadline: float) -> None: ...

    def coarsen(self, precision: float) -> None:
        """Take the values to have this relative error."""

    def sweep(self, x: Array, moved: Array, wanted: Array | None) -> Array:
        """A `Sweep` of what `fun` returns, for differences."""

    def sweep_values(self, x: Array, moved: Array, wanted: Array | None) -> Array:
        """A `Sweep` of f, whose points are offered as the best seen."""

    def measured_shape(self) -> Array | None:
        """Each variable's scale over the largest, if differences have measured them."""

    def patience_for(self, wolfe: Wolfe, slope: float, f: float) -> Wolfe:
        """`wolfe`, cut short where a search would only founder on a forward difference's error."""


@dataclass(slots=True)
class Problem:
    space: Space
    objective: Objective
    box: Box | None
    hessian: Hessian | None = None
    """Second derivatives, for a method that declares them."""
    constraints: Constraints | None = None
