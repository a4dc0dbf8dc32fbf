"""A `torch.nn.Module` as the variables."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from scipy.optimize import OptimizeResult

from .._parts.arrays import Array
from .form import Form, flatten


def flatten_module(module: Any) -> tuple["ModuleForm", Array]:
    """As `flatten`, for the trainable parameters. One that is tied counts once."""
    parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
    if not parameters:
        raise ValueError("The module has no trainable parameters: there is nothing to minimise.")
    form, x = flatten(parameters)
    assert form is not None
    return ModuleForm(form.tree, module, parameters), x


class ModuleForm(Form):
    """Functions get the module itself. Gradients and directions are dicts by parameter name."""

    def __init__(self, tree: Any, module: Any, parameters: dict[str, Any]) -> None:
        super().__init__(tree)
        self.module, self.parameters = module, parameters
        names = {id(p): name for name, p in parameters.items()}
        # `functional_call` swaps these entries too, but looks for them anew in every call.
        self.places = [
            (owner._parameters, key, names[id(p)])
            for owner in module.modules()
            for key, p in owner._parameters.items()
            if id(p) in names
        ]

    def check_options(self, options: Mapping[str, Any]) -> None:
        for name in ("workers", "vectorized", "xp"):
            if options.get(name):
                raise ValueError(
                    f"The option `{name}` cannot be used with a module, which holds one point at a "
                    "time, in tensors. Give a dict of its parameters as `x0`."
                )

    def call(self, function: Callable[..., Any], x: Array, *args: Any) -> Any:
        """For the length of the call, views of `x` stand in for the parameters."""
        views, parameters = self.unpack(x), self.parameters
        for name, view in views.items():
            if view.dtype is not parameters[name].dtype:  # half precision, say
                views[name] = view.to(parameters[name].dtype)
        try:
            for table, key, name in self.places:
                table[key] = views[name]
            return function(self.module, *args)
        finally:
            for table, key, name in self.places:
                table[key] = parameters[name]

    def show(self, x: Array) -> Any:
        """The module, with `x` in its own parameters."""
        with torch.no_grad():
            for name, view in self.unpack(x).items():
                self.parameters[name].copy_(view)
        return self.module

    def convert(self, result: OptimizeResult) -> None:
        x = result["x"]
        super().convert(result)
        result["x"] = self.show(x)
