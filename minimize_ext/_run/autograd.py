"""Derivatives of a PyTorch objective, by autograd."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from .._parts.problem import Objective
from .complex_pairs import to_pairs


class Graph(NamedTuple):
    """A point, and the gradient there as a function of it."""

    x: torch.Tensor
    gradient: torch.Tensor


def _jacobian(outputs: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
    """A row of derivatives for each output, all in one backward pass."""
    size = len(outputs)
    rows = None
    if outputs.requires_grad:
        eye = torch.eye(size, dtype=outputs.dtype, device=outputs.device)
        (rows,) = torch.autograd.grad(
            outputs, inputs, eye, retain_graph=True, allow_unused=True, is_grads_batched=True
        )
    return inputs.new_zeros((size, len(inputs))) if rows is None else rows


class WithGradient:
    """`fun` as a function that returns its gradient too, or its Jacobian if it gives `residuals`.

    With `keep_graph`, the last gradient can be differentiated again.
    """

    def __init__(self, fun: Callable[..., Any], residuals: bool, keep_graph: bool) -> None:
        self.fun, self.residuals, self.keep_graph = fun, residuals, keep_graph
        self.graph: Graph | None = None
        self.traced = False
        """Whether autograd has been able to follow `fun` at some point."""

    def __call__(self, x: torch.Tensor, *args: Any) -> tuple[Any, torch.Tensor]:
        self.graph = None
        with torch.enable_grad():
            x.requires_grad_()
            value = self.fun(x.clone(), *args)  # a leaf could not be overwritten
            derivative = None
            if getattr(value, "requires_grad", False):
                derivative = self._differentiate(value, x)
                value = value.detach()
        if derivative is None:
            derivative = self._derivative_of_constant(value, x)
        else:
            self.traced = True
        if self.keep_graph:
            self.graph, derivative = Graph(x, derivative), derivative.detach()
        return value, derivative

    def _differentiate(self, value: torch.Tensor, x: torch.Tensor) -> torch.Tensor | None:
        if value.is_complex():  # the caller checks that a scalar's imaginary part is negligible
            value = to_pairs(value.reshape(-1)) if self.residuals else value.real
        if not self.residuals:
            scalar = value.sum() if value.ndim else value  # its shape is checked by the caller
            (g,) = torch.autograd.grad(scalar, x, create_graph=self.keep_graph, allow_unused=True)
            return g
        # Differentiating J'w by w takes a pass for each variable, not one for each residual.
        weights = value.new_zeros(value.numel(), requires_grad=True)
        (product,) = torch.autograd.grad(
            value.reshape(-1), x, weights, create_graph=True, allow_unused=True
        )
        return None if product is None else _jacobian(product, weights).T

    def _derivative_of_constant(self, value: Any, x: torch.Tensor) -> torch.Tensor:
        """A branch of `fun` may return a constant, such as inf outside its domain."""
        if isinstance(value, tuple):
            raise ValueError("`fun` returned a tuple. If it is (value, gradient), pass jac=True.")
        if value is None:
            raise TypeError("`fun` returned None. Is a `return` missing?")
        value = torch.as_tensor(value)
        if not self.traced and value.isfinite().all():
            raise TypeError(
                "Autograd cannot follow `fun`: its value is not computed from x by PyTorch "
                "operations alone. Avoid `.item()`, `.detach()` and NumPy in it, or give `jac`, "
                "or pass jac='2-point' or jac='3-point' for finite differences."
            )
        return x.new_zeros((value.numel(), len(x)) if self.residuals else len(x))


class SecondDerivatives:
    """`hess` and `hessp` from the graphs that `joint` keeps."""

    def __init__(self, joint: WithGradient) -> None:
        self.joint = joint
        self.graph: Graph | None = None

    def charge_to(self, objective: Objective) -> None:
        """Have `objective` count and limit the calls of `fun`."""
        self.count_call = objective.count_call

    def hess(self, x: torch.Tensor, *args: Any) -> torch.Tensor:
        graph = self._graph_at(x, args)
        return _jacobian(graph.gradient, graph.x)

    def hessp(self, x: torch.Tensor, p: torch.Tensor, *args: Any) -> torch.Tensor:
        graph, product = self._graph_at(x, args), None
        if graph.gradient.requires_grad:
            (product,) = torch.autograd.grad(
                graph.gradient, graph.x, p, retain_graph=True, allow_unused=True
            )
        return torch.zeros_like(p) if product is None else product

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
