"""The checkpoint file: a snapshot as an `.npz` archive, without pickle.

The entry `header` is UTF-8 JSON, ``{"format": FORMAT, "version": VERSION, "snapshot": tree}``. In
the tree, ``{"$array": name}`` and ``{"$scalar": name}`` stand for the archive's other entries.
The header's "checksum", which the first release did not write, is that of `_checksum`.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._parts.arrays import Array, to_numpy
from .._parts.state import VERSION

FORMAT = "minimize_ext checkpoint"


@contextmanager
def _expecting_damage(source: object) -> Iterator[None]:
    """Between them, the readers of zip, NumPy and JSON raise a dozen types at damaged bytes."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(
            f"Cannot resume from {source}: it is truncated, damaged or not a checkpoint."
        ) from error


def _checksum(snapshot: dict[str, Any]) -> int:
    """Of the tree, with each array as its dtype and shape. Zip's own checksums cover the values."""
    return zlib.crc32(json.dumps(snapshot, default=lambda a: [a.dtype.str, a.shape]).encode())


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

        snapshot = map_arrays(snapshot, to_numpy)
        with _expecting_damage(source):
            return from_version_1(snapshot)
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
        arrays[name := f"a{len(arrays)}"] = value
        return {"$scalar" if isinstance(value, np.generic) else "$array": name}

    tree = map_arrays(snapshot, to_numpy)
    header = {"format": FORMAT, "version": VERSION, "checksum": _checksum(tree), "snapshot": tree}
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

    with path.open("rb") as file, _expecting_damage(path):
        # Damage can make NumPy stop short of an entry's end, which is where zip checks it.
        if entry := zipfile.ZipFile(file).testzip():
            raise zipfile.BadZipFile(f"Bad CRC for {entry}")
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            header = json.loads(arrays["header"].tobytes(), object_hook=put_back)
        version, snapshot = header["version"], header["snapshot"]
        checksum = _checksum(snapshot)
        if header["format"] != FORMAT or header.get("checksum", checksum) != checksum:
            raise zipfile.BadZipFile("The header does not match the entries.")
    return up_to_date(snapshot, version, path)
