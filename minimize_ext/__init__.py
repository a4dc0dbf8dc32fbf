"""Fast, reliable methods for `scipy.optimize.minimize`, on NumPy and CuPy."""

import importlib
from typing import TYPE_CHECKING, Any

from ._front.methods import (
    adam,
    bfgs,
    cg,
    cmaes,
    cobyla,
    cobyqa,
    dogleg,
    gauss_newton,
    gradient_descent,
    lbfgs,
    lbfgsb,
    momentum,
    nelder_mead,
    newton,
    newton_cg,
    powell,
    rmsprop,
    sgd,
    slsqp,
    tnc,
    trust_constr,
    trust_exact,
    trust_krylov,
    trust_ncg,
)
from ._front.minimize import minimize

if TYPE_CHECKING:
    from . import plot as plot
    from . import problems, schedules
    from ._front.batch import minimize_batch
    from ._front.check_gradient import check_gradient
    from ._front.check_optimality import check_optimality
    from ._front.multistart import multistart
    from ._front.replace_scipy import replace_scipy
    from ._front.scalar import bounded, brent, golden, minimize_scalar, newton_scalar
    from ._front.uncertainty import uncertainty

# `plot` is left out, so that `import *` does not need Matplotlib.
__all__ = [
    "adam",
    "bfgs",
    "bounded",
    "brent",
    "cg",
    "check_gradient",
    "check_optimality",
    "cmaes",
    "cobyla",
    "cobyqa",
    "dogleg",
    "gauss_newton",
    "golden",
    "gradient_descent",
    "lbfgs",
    "lbfgsb",
    "minimize",
    "minimize_batch",
    "minimize_scalar",
    "momentum",
    "multistart",
    "nelder_mead",
    "newton",
    "newton_cg",
    "newton_scalar",
    "powell",
    "problems",
    "replace_scipy",
    "rmsprop",
    "schedules",
    "sgd",
    "slsqp",
    "tnc",
    "trust_constr",
    "trust_exact",
    "trust_krylov",
    "trust_ncg",
    "uncertainty",
]

# These are imported on first use, which keeps a small script quick to start.
_MODULES = ("plot", "problems", "schedules")
_HOMES = {
    "check_gradient": "check_gradient",
    "check_optimality": "check_optimality",
    "minimize_batch": "batch",
    "multistart": "multistart",
    "replace_scipy": "replace_scipy",
    "uncertainty": "uncertainty",
    **dict.fromkeys(("minimize_scalar", "brent", "bounded", "golden", "newton_scalar"), "scalar"),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = importlib.import_module(f"{__name__}._front.{_HOMES[name]}")
    return globals().setdefault(name, getattr(home, name))


def __dir__() -> list[str]:
    return list(__all__)
