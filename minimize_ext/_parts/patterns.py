"""Vectors that follow no symmetry of a problem, yet are the same in every run."""

from functools import lru_cache
from typing import Any

import numpy as np

from .arrays import Array, Space

_CACHED_UP_TO = 1000


def scattered(space: Space, turn: int = 0) -> Array:
    """Entries of either sign, from a half to one in size, and new at each `turn`. Read only.

    For a batch it is a column, which all problems share.
    """
    if space.n <= _CACHED_UP_TO:
        values = space.asarray(_on_host(space.n, turn))
    else:
        values = _wave(space.xp, space.xp.arange(space.n, device=space.device), space.dtype, turn)
    return space.column(values)


@lru_cache(maxsize=64)
def _on_host(n: int, turn: int) -> np.ndarray:
    return _wave(np, np.arange(n), float, turn)  # type: ignore[arg-type, return-value]


def _wave(xp: Any, index: Array, dtype: object, turn: int) -> Array:
    phase = xp.sin(xp.astype(index, dtype) + (1 + 0.7 * turn)) * 437.585453
    shares = phase % 2 - 1
    return 0.5 * (shares + xp.sign(shares))
