"""Complex arrays as real ones with each real part followed by its imaginary part, and back.

Both are views wherever the library and the layout allow, and autograd follows them.
"""

from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_array, is_torch_array


def library_of(a: Any) -> Any:
    return np if isinstance(a, np.ndarray | np.generic) else array_namespace(a)


def is_complex(a: Any) -> bool:
    if isinstance(a.dtype, np.dtype):  # far quicker than `isdtype`
        return a.dtype.kind == "c"
    return array_namespace(a).isdtype(a.dtype, "complex floating")


def to_pairs(z: Any) -> Any:
    """`z` with its last axis twice as long. A real `z` gets zeros for its imaginary parts."""
    xp, shape = library_of(z), (*z.shape[:-1], 2 * z.shape[-1])
    if not is_complex(z):
        parts = [z, xp.zeros_like(z)]
    elif type(z) is np.ndarray or is_cupy_array(z):
        return (z if z.flags.c_contiguous else z.copy()).view(z.real.dtype)
    elif is_torch_array(z):
        import torch  # which is optional

        return torch.view_as_real(z.resolve_conj()).reshape(shape)
    else:
        parts = [xp.real(z), xp.imag(z)]
    return xp.reshape((np.ma if np.ma.isMaskedArray(z) else xp).stack(parts, axis=-1), shape)


def from_pairs(a: Any) -> Any:
    """The inverse of `to_pairs`."""
    xp = library_of(a)
    dtype = xp.complex64 if a.dtype == xp.float32 else xp.complex128
    if xp is np:
        return np.ascontiguousarray(a).view(dtype)
    # These two libraries need a complex number to start at an even place in memory.
    if is_cupy_array(a):
        aligned = a.flags.c_contiguous and not a.data.ptr % (2 * a.itemsize)
        return (a if aligned else a.copy()).view(dtype)
    if is_torch_array(a):
        import torch

        # Autograd's second pass would need the same of slices of its own.
        if a.requires_grad or a.stride() != (1,) or a.storage_offset() % 2:
            return torch.complex(a[..., ::2], a[..., 1::2])
        return torch.view_as_complex(a.reshape(len(a) // 2, 2))
    return xp.astype(a[..., ::2], dtype) + 1j * xp.astype(a[..., 1::2], dtype)
