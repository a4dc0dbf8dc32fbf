"""A `torch.nn.Module` as the variables."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array
from .._run.complex_pairs import from_pairs
from .form import Form, flatten


def flatten_module(module: Any) -> tuple["ModuleForm", Array]:
    """As `flatten`, for the trainable parameters. One that is tied counts once."""
    parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
    if not parameters:
        raise ValueError("The module has no trainable parameters: there is nothing to minimise.")
    form, x = flatten(parameters)
    assert form is not None
    return ModuleForm(form.tree, module, [*parameters.values()]), x


class ModuleForm(Form):
    """Functions get the module itself. Gradients and directions are dicts by parameter name."""

    def __init__(self, tree: Any, module: Any, tensors: list[Any]) -> None:
        super().__init__(tree)
        self.module, self.tensors = module, tensors

    def check_options(self, options: Mapping[str, Any]) -> None:
        for name in ("workers", "vectorized", "xp"):
            if options.get(name):
                raise ValueError(
                    f"The option `{name}` cannot be used with a module, which holds one point at a "
                    "time, in tensors. Give a dict of its parameters as `x0`."
                )

    def load(self, x: Any) -> None:
        """Through `.data`, so that a graph that is kept is valid again once its point is back."""
        pieces = torch.as_tensor(x).split_with_sizes(self.sizes)
        for tensor, leaf, piece in zip(self.tensors, self.leaves, pieces, strict=True):
            tensor.data.copy_((from_pairs(piece) if leaf.is_complex else piece).view(leaf.shape))
        torch.clear_autocast_cache()  # which holds the weights as they were

    @contextmanager
    def aside(self) -> Iterator[None]:
        before = {name: buffer.clone() for name, buffer in self.module.named_buffers()}
        try:
            yield
        finally:
            for name, buffer in self.module.named_buffers():
                if name in before and buffer.shape == before[name].shape:  # a cache may have grown
                    buffer.data.copy_(before[name])

    def show(self, x: Array) -> Any:
        self.load(x)
        return self.module

    def convert(self, result: OptimizeResult, gradients: tuple[str, ...]) -> None:
        x = result["x"]
        super().convert(result, gradients)
        result["x"] = self.show(x)
