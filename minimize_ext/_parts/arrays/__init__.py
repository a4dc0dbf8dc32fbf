"""Where the vectors live: the array library, its device, and fused kernels for both."""

import array_api_compat
import numpy as np

from .numpy_space import COMPILED_FROM, CompiledSpace, NumPySpace
from .protocol import Array, Operand
from .space import Rule, Scalar, Space

__all__ = ["Array", "NumPySpace", "Operand", "Rule", "Scalar", "Space", "space_of"]


def space_of(x: Array) -> Space:
    """The space of vectors with the library, device, dtype and length of `x`."""
    if isinstance(x, np.ndarray):
        return NumPySpace(x) if x.shape[-1] < COMPILED_FROM else CompiledSpace(x)
    if array_api_compat.is_cupy_array(x):
        from .cupy_space import CuPySpace  # CuPy is optional

        return CuPySpace(x)
    return Space(x)
