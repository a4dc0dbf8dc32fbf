"""Derivatives of a PyTorch objective, by autograd."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import torch

from .._parts.problem import Objective
from .complex_pairs import to_pairs
from .returns import NoSecondDerivative, refuse_odd_value, untraceable

_INFERENCE_MODE = (
    "Autograd records nothing under `torch.inference_mode()`, so `fun` has no gradient there. "
    "Leave that mode, around the call and inside `fun`; or give `jac`."
)


class Parameters(Protocol):
    """Tensors that `fun` reads in place of x, as those of a module."""

    tensors: list[torch.Tensor]

    def load(self, x: torch.Tensor) -> None:
        """Give them the values of `x`."""


class Graph(NamedTuple):
    """A point, the tensors that stand for it, and the gradient as a function of those."""

    x: torch.Tensor
    inputs: Sequence[torch.Tensor]
    gradient: torch.Tensor


def _backward(
    outputs: torch.Tensor,
    inputs: Sequence[torch.Tensor],
    weights: torch.Tensor | None,
    **how: bool,
) -> torch.Tensor | None:
    """`weights`, or each row of them, times the Jacobian; None if no input has any effect."""
    if not outputs.requires_grad:
        return None
    rows = () if weights is None else weights.shape[:-1]
    parts = torch.autograd.grad(
        outputs, inputs, weights, allow_unused=True, is_grads_batched=bool(rows), **how
    )
    if all(part is None for part in parts):
        return None
    pieces = []
    for part, source in zip(parts, inputs, strict=True):
        part = source.new_zeros((*rows, source.numel())) if part is None else part
        part = (part.to_dense() if part.is_sparse else part).reshape(*rows, -1)
        pieces.append(to_pairs(part) if part.is_complex() else part)
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, -1)


def _differentiate_again(
    first: torch.Tensor, inputs: Sequence[torch.Tensor], weights: torch.Tensor | None, size: int
) -> torch.Tensor:
    """`weights` times the derivatives of a `first` derivative, or all of them for None."""
    if weights is None:
        weights = torch.eye(len(first), dtype=first.dtype, device=first.device)
    try:
        found = _backward(first, inputs, weights, retain_graph=True)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # the first pass has worked, so an operation lacks the second
        raise NoSecondDerivative from error
    return first.new_zeros((*weights.shape[:-1], size)) if found is None else found


def _has_custom_backward(value: torch.Tensor) -> bool:
    """Such a backward pass may leave autograd, which then takes its derivative for zero."""
    seen, nodes = set(), [value.grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                return True
            seen.add(node)
            nodes += [before for before, _ in node.next_functions]
    return False


class WithGradient:
    """`fun` as a function that returns its gradient too, or its Jacobian if it gives `residuals`.

    With `keep_graph`, the last gradient can be differentiated again.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        residuals: bool,
        keep_graph: bool,
        parameters: Parameters | None = None,
    ) -> None:
        self.fun, self.residuals, self.keep_graph = fun, residuals, keep_graph
        self.parameters = parameters
        self.graph: Graph | None = None
        self.traced = False
        """Whether autograd has been able to follow `fun` at some point."""

    def __call__(self, x: torch.Tensor, *args: Any) -> tuple[Any, torch.Tensor]:
        self.graph = None
        with torch.enable_grad():
            value, inputs = self._forward(x, args)
            derivative = None
            if getattr(value, "requires_grad", False):
                derivative = self._differentiate(value, x, inputs)
                value = value.detach()
        if derivative is None:
            derivative = self._derivative_of_constant(value, x)
        else:
            self.traced = True
        if self.keep_graph:
            self.graph, derivative = Graph(x, inputs, derivative), derivative.detach()
        return value, derivative

    def value(self, x: torch.Tensor, *args: Any) -> Any:
        """The value alone. `fun` may need autograd for derivatives of its own."""
        with torch.enable_grad():
            return self._forward(x, args)[0]

    def _forward(self, x: torch.Tensor, args: tuple[Any, ...]) -> tuple[Any, Sequence[Any]]:
        if torch.is_inference_mode_enabled():
            raise RuntimeError(_INFERENCE_MODE)
        if self.parameters is not None:
            return self.fun(x, *args), self.parameters.tensors
        return self.fun(x.requires_grad_().clone(), *args), [x]  # a leaf could not be overwritten

    def _differentiate(
        self, value: torch.Tensor, x: torch.Tensor, inputs: Sequence[torch.Tensor]
    ) -> torch.Tensor | None:
        if value.is_complex():  # the caller checks that a scalar's imaginary part is negligible
            value = to_pairs(value.reshape(-1)) if self.residuals else value.real
        if self.residuals:
            jacobian = _jacobian(value.reshape(-1), inputs)
            return None if jacobian is None else jacobian.to(x.dtype)
        scalar = value.sum() if value.ndim else value  # its shape is checked by the caller
        g = _backward(scalar, inputs, None, create_graph=self.keep_graph)
        if g is not None and self.keep_graph and not self.traced:  # before the run relies on it
            if _has_custom_backward(value):
                raise NoSecondDerivative
            _differentiate_again(g, inputs, torch.ones_like(g), len(x))
        if g is not None and (g.dtype is not x.dtype or x.ndim > 1):  # a batch has rows
            return g.to(x.dtype).view_as(x)
        return g

    def _derivative_of_constant(self, value: Any, x: torch.Tensor) -> torch.Tensor:
        """A branch of `fun` may return a constant, such as inf outside its domain."""
        refuse_odd_value(value)
        if isinstance(value, torch.Tensor) and value.is_inference():
            raise RuntimeError(_INFERENCE_MODE)
        value = torch.as_tensor(value)
        if not self.traced and value.isfinite().all():
            raise untraceable("Autograd", "PyTorch", "`.item()`, `.detach()`")
        return x.new_zeros((value.numel(), len(x)) if self.residuals else x.shape)


def _jacobian(r: torch.Tensor, inputs: Sequence[torch.Tensor]) -> torch.Tensor | None:
    """Differentiating J'w by w takes a pass for each variable, not one for each residual."""
    weights = torch.arange(1, len(r) + 1, device=r.device).sin().to(r.dtype).requires_grad_()
    if (product := _backward(r, inputs, weights, create_graph=True)) is None:
        return None
    transposed = _differentiate_again(product, [weights], None, len(r))
    missed = abs(transposed @ weights.detach() - product.detach().to(r.dtype))
    rounding = torch.finfo(r.dtype).eps ** 0.5 * torch.linalg.vector_norm(transposed, dim=1)
    if (missed > rounding).any() and _has_custom_backward(r):
        raise NoSecondDerivative
    return transposed.T


class SecondDerivatives:
    """`hess` and `hessp` from the graphs that `joint` keeps."""

    def __init__(self, joint: WithGradient) -> None:
        self.joint = joint
        self.graph: Graph | None = None

    def charge_to(self, objective: Objective) -> None:
        """Have `objective` count and limit the calls of `fun`."""
        self.count_call = objective.count_call

    def hess(self, x: torch.Tensor, *args: Any) -> torch.Tensor:
        return self.hessp(x, None, *args)

    def hessp(self, x: torch.Tensor, p: torch.Tensor | None, *args: Any) -> torch.Tensor:
        graph = self._graph_at(x, args)
        if self.joint.parameters is not None:  # which the graph refers to, and has no copy of
            self.joint.parameters.load(x)
        return _differentiate_again(graph.gradient, graph.inputs, p, len(x)).to(x.dtype)

    def _graph_at(self, x: torch.Tensor, args: tuple[Any, ...]) -> Any:
        """The graph in use or the latest, if either is at `x`; else one from a new call."""
        for graph in (self.graph, self.joint.graph):
            if graph is not None and torch.equal(graph.x, x):
                break
        else:
            self.count_call()
            self.joint(x, *args)
            graph = self.joint.graph
        self.graph = graph
        return graph
