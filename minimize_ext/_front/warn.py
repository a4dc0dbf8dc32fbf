"""Warnings that point at the user's own line."""

import sys
import warnings
from typing import Any


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the first caller outside this package and `scipy.optimize`, however deep we are."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and _is_library(frame.f_globals.get("__name__", "")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def _is_library(module: str) -> bool:
    return module.startswith(("minimize_ext.", "scipy.optimize._", "contextlib"))
