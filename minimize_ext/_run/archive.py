"""The checkpoint file: a snapshot as an `.npz` archive, without pickle.

The entry `header` is UTF-8 JSON, ``{"format": FORMAT, "version": VERSION, "snapshot": tree}``. In
the tree, ``{"$array": name}`` and ``{"$scalar": name}`` stand for the archive's other entries.
"""

import json
import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import array_api_compat
import numpy as np

from .._parts.arrays import Array
from .._parts.state import VERSION

FORMAT = "minimize_ext checkpoint"


def to_numpy(array: Array) -> np.ndarray:
    """An array of any library, dtype and shape, on the host."""
    if isinstance(array, np.ndarray):
        return array
    if array_api_compat.is_cupy_array(array):
        return array.get(order="A")  # type: ignore[attr-defined]
    return np.from_dlpack(array, device="cpu")  # type: ignore[arg-type]


def map_arrays(tree: Any, convert: Callable[[Array], Any]) -> Any:
    """A copy of a snapshot, or of a part of one, with each array converted."""
    if isinstance(tree, dict):
        return {key: map_arrays(item, convert) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return [map_arrays(item, convert) for item in tree]
    return convert(tree) if hasattr(tree, "shape") and not isinstance(tree, np.generic) else tree


def up_to_date(snapshot: dict[str, Any], version: Any, source: object) -> dict[str, Any]:
    """A snapshot of any earlier `version` as one of the present. `source` is named in errors."""
    if version == 1:
        from .migration import from_version_1  # few runs pay for the import

        return from_version_1(map_arrays(snapshot, to_numpy))
    if version != VERSION:
        raise ValueError(
            f"Cannot resume from {source}: its state has format version {version}, and this "
            f"release reads versions 1 to {VERSION}. Upgrade minimize_ext."
        )
    return snapshot


def write(path: Path, snapshot: dict[str, Any]) -> None:
    """Replace the file at `path` in one step, so that it is whole whenever the process dies."""
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> dict[str, str]:
        name, scalar = f"a{len(arrays)}", isinstance(value, np.generic)
        arrays[name] = value if scalar else to_numpy(value)
        return {"$scalar" if scalar else "$array": name}

    header = {"format": FORMAT, "version": VERSION, "snapshot": snapshot}
    text = np.frombuffer(json.dumps(header, default=set_aside).encode(), np.uint8)
    partial = path.with_name(f"{path.name}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(file, header=text, **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path) -> dict[str, Any]:
    """The snapshot in a file, in the present version and with NumPy arrays."""

    def put_back(node: dict[str, Any]) -> Any:
        if "$scalar" in node:
            return arrays[node["$scalar"]][()]
        return arrays[node["$array"]] if "$array" in node else node

    damaged = ValueError(
        f"Cannot resume from {path}: it is truncated, damaged or not a checkpoint."
    )
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes(), object_hook=put_back)
            kind, version, snapshot = header["format"], header["version"], header["snapshot"]
        except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
            raise damaged from error
    if kind != FORMAT:
        raise damaged
    return up_to_date(snapshot, version, path)
