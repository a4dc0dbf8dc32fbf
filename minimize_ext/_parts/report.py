"""What passes between a solver and the termination of its run."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from .arrays import Array
from .arrays.floats import Each
from .state import UNSET

# With up to this many variables, the termination keeps a run's last steps as secant pairs.
PAIRS_UP_TO = 128


@dataclass(slots=True)
class Report:
    """What a step did. In a batch, the numbers and flags have an entry for each problem."""

    moved: Each
    """Whether it completed an iteration."""
    stalled: Each = False
    """Whether no lower point could be found."""
    x: Array | None = None
    f: Each = inf
    g: Array | None = None
    """The point before the step. Without `x` and `g`, the step is not kept as a secant pair."""
    gain: Each = inf
    """The decrease that the step's slopes or model imply, which stays accurate in rounding."""
    left: Each = inf
    """The solver's estimate of the decrease that is still to be had."""
    curvature: Each = 0.0
    """s'y: the step times the change of the gradient over it. Zero if it is not known."""
    full: Each = True
    """Whether the step was as long as it should be, so that a short one means something."""


STALLED = Report(False, True)
ITERATED = Report(True)
"""An iteration that says nothing of the end."""
BUSY = Report(False)
"""Work was done that is no iteration, and says nothing of the end."""


@dataclass(slots=True)
class Model:
    """Newton's step from derivatives that were taken at the present point."""

    step: Array
    gain: Each
    curvature: Array
    """The Hessian's diagonal."""
    flattest: Each = 0.0
    """The least curvature that the derivatives resolve, as a share of the diagonal's."""


@dataclass(slots=True)
class Lead:
    """A lower point that the verification found, and what it learnt on the way."""

    x: Array
    f: Each
    g: Array = UNSET
    """Unset for a method without a gradient."""
    curvature: Array | None = None
    """The Hessian's diagonal, roughly, if the gradients showed the way."""
    overlooked: Each = False
    """Whether the solver had stalled, or had promised next to none of the gain."""
    directions: Sequence[Array] = ()
    """Conjugate directions, each about as long as the next steps should be."""
