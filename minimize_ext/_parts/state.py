"""The state of a run as plain data."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .arrays import Space

# Raise this whenever a key changes its name or meaning, and convert in `archive.up_to_date`.
VERSION = 2

UNSET: Any = None
"""None, for a variable that is not used while it has no value: not set yet, or freed."""


class _Stored(NamedTuple):
    key: str
    default: Any
    on_host: bool


def stored(key: str, default: Any = None, *, on_host: bool = False) -> Any:
    """Declares a field of a `Stateful`. `key` is its name in checkpoints, and must never change.

    The field holds None, a number, a string, an array, a list of those, or a `Stateful` that the
    constructor creates. An array is the space's, unless it stays `on_host` whatever the space is.
    """
    return _Stored(key, default, on_host)


class Stateful:
    """A record that can be saved, and restored into one built with the same options."""

    schema: ClassVar[dict[str, str]] = {}
    """The attribute behind each key."""
    _on_host: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls) -> None:
        fields = {name: value for name, value in vars(cls).items() if isinstance(value, _Stored)}
        for base in cls.__bases__:
            if issubclass(base, Stateful):
                cls.schema, cls._on_host = cls.schema | base.schema, cls._on_host | base._on_host
        cls.schema = cls.schema | {field.key: name for name, field in fields.items()}
        cls._on_host = cls._on_host | {field.key for field in fields.values() if field.on_host}
        for name, field in fields.items():
            setattr(cls, name, field.default)

    def snapshot(self) -> dict[str, Any]:
        """The state as nested dicts. Arrays are shared, not copied."""
        return {
            key: value.snapshot() if isinstance(value := getattr(self, name), Stateful) else value
            for key, name in self.schema.items()
        }

    def restore(self, saved: Mapping[str, Any], space: Space) -> None:
        """Take a copy of a snapshot, whose arrays are NumPy's or those of `space`.

        A field that the snapshot lacks keeps its value.
        """
        for key in self.schema.keys() & saved.keys():
            name, value = self.schema[key], saved[key]
            if isinstance(value, Mapping):
                getattr(self, name).restore(value, space)
            elif key in self._on_host:
                setattr(self, name, _copied(value, np, "cpu"))
            else:
                setattr(self, name, _copied(value, space.xp, space.device))


def _copied(value: Any, xp: Any, device: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_copied(item, xp, device) for item in value]
    if hasattr(value, "shape") and not isinstance(value, np.generic):
        return xp.asarray(value, device=device, copy=True)
    return value
