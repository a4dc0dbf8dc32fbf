"""Where the vectors live: the array library, its device, and fused kernels for both."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import array_api_compat
import numpy as np

from .numpy_space import COMPILED_FROM, CompiledSpace, NumPySpace
from .protocol import Array, Operand
from .space import Rule, Scalar, Space, to_numpy

__all__ = [
    "Array",
    "NumPySpace",
    "Operand",
    "Rule",
    "Scalar",
    "Space",
    "on_device_of",
    "space_of",
    "to_numpy",
]


def space_of(x: Array) -> Space:
    """The space of vectors with the library, device, dtype and length of `x`."""
    if isinstance(x, np.ndarray):
        return NumPySpace(x) if x.shape[-1] < COMPILED_FROM else CompiledSpace(x)
    if array_api_compat.is_cupy_array(x):
        from .cupy_space import CuPySpace  # CuPy is optional

        return CuPySpace(x)
    if array_api_compat.is_torch_array(x) and x.is_cuda:  # type: ignore[attr-defined]
        from .cuda_tensor_space import CudaTensorSpace  # and so is PyTorch

        return CudaTensorSpace(x)
    return Space(x)


def on_device_of(x: Any) -> AbstractContextManager[Any]:
    """A context in which copies of `x` land beside it. CuPy puts them on the current device."""
    return x.device if array_api_compat.is_cupy_array(x) else nullcontext()
