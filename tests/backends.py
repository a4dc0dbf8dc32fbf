"""The array libraries that the tests run on."""

import importlib
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import array_api_compat
import array_api_strict
import numpy as np


@dataclass(frozen=True)
class Backend:
    name: str
    xp: Any
    device: Any

    def array(self, values, dtype="float64"):
        values = np.array(values, dtype=dtype)
        return self.xp.asarray(values, device=self.device)


def namespace(x):
    return np if isinstance(x, np.ndarray) else array_api_compat.array_namespace(x)


def like(x, values):
    """`values` with the library, device and dtype of `x`."""
    return namespace(x).asarray(values, dtype=x.dtype, device=array_api_compat.device(x))


def host(a):
    if array_api_compat.is_torch_array(a):
        return a.numpy(force=True).copy()
    if array_api_compat.is_cupy_array(a):
        return a.get()
    return np.array(
        a if isinstance(a, np.ndarray | np.generic | float) else np.from_dlpack(a, device="cpu")
    )


def _optional(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def _available():
    yield Backend("numpy", np, "cpu")
    yield Backend("strict", array_api_strict, array_api_strict.Device("device1"))
    if _optional("torch"):
        yield Backend("torch", importlib.import_module("array_api_compat.torch"), "cpu")
    if (cupy := _optional("cupy")) and cupy.is_available():
        yield Backend("cupy", importlib.import_module("array_api_compat.cupy"), cupy.cuda.Device(0))


BACKENDS = {backend.name: backend for backend in _available()}


@contextmanager
def count_transfers(backend):
    """Yields a list that gains the size of each array whose values the host waits for."""
    sizes = []
    if backend.name == "cupy":
        from minimize_ext._parts.arrays.cupy_space import CuPySpace

        owner, names = CuPySpace, ["to_host"]
    else:
        owner = type(backend.array([0.0]))
        names = ["__float__", "__bool__", "__int__", "__index__", "__dlpack__", "to_device"]
    originals = {name: getattr(owner, name) for name in names}

    def counting(original):
        def method(self, *args, **kwargs):
            sizes.append((args[0] if backend.name == "cupy" else self).size)
            return original(self, *args, **kwargs)

        return method

    for name, original in originals.items():
        setattr(owner, name, counting(original))
    try:
        yield sizes
    finally:
        for name, original in originals.items():
            setattr(owner, name, original)
