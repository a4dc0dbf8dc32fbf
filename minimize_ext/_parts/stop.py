"""Why a run ends."""

from enum import Enum

from .arrays.floats import Each


class Cause(Enum):
    """Each cause, with its usual message. The opening phrases are the ones SciPy uses."""

    CONVERGED = "Optimization terminated successfully."
    ITERATIONS = "Maximum number of iterations has been exceeded. Raise `maxiter` to go on."
    EVALUATIONS = (
        "Maximum number of function evaluations has been exceeded. Raise that limit to go on."
    )
    TIME = "The time limit was reached. Raise `maxtime` to go on."
    CALLBACK = "`callback` raised `StopIteration`."
    NOT_FINITE = (
        "NaN result encountered: `fun` or its gradient is not finite at the start. "
        "Choose an `x0` where both are finite."
    )
    UNBOUNDED = (
        "`fun` seems unbounded below: it keeps falling as the steps grow. "
        "Check its sign, or add bounds."
    )
    BAD_GRADIENT = (
        "The gradient disagrees with `fun`: its slope is not the one that the values show. "
        "Check `jac` with `minimize_ext.check_gradient`."
    )
    STALLED = (
        "Desired error not necessarily achieved due to precision loss: no step lowers `fun`, yet "
        "the gradient is not small. `fun` may be noisy, not smooth, or not finite nearby; try "
        "bounds, or a method without derivatives such as `nelder_mead`."
    )
    NOISY = (
        "`fun` seems too noisy: it changes as much between close points as over a long step. "
        "Make it repeatable, for example by fixing its random seed, or average several calls."
    )
    DIVERGED = (
        "The iterates diverged: the step size is too large, or `fun` is unbounded below. "
        "Lower `learning_rate`, or leave it out to have it chosen."
    )
    INFEASIBLE = (
        "No point was found that satisfies the constraints. Check that they are compatible, "
        "or try another `x0`."
    )


class Stop(Exception):
    """Ends a run. `status` overrides the code that the method declares for `cause`."""

    def __init__(self, cause: Cause, message: str | None = None, status: int | None = None) -> None:
        self.cause = cause
        self.message = message or cause.value
        self.status = status


def converged(reason: str, status: int | None = None) -> Stop:
    """A successful stop, with a sentence that says which test was met."""
    return Stop(Cause.CONVERGED, f"{Cause.CONVERGED.value} {reason}", status)


def drowned(noise: float) -> Stop:
    """The success of a search that has gone as far as values with this much noise allow."""
    return converged(f"Nothing more can be told from the noise in `fun`, of about {noise:.1g}.")


def is_unbounded(f: Each, start_f: Each, size: Each, start_size: Each, huge: float) -> Each:
    """Whether f, or x with entries of this `size`, has left any range that a minimum could lie in.

    `huge` is the largest number of the dtype. In float64 the limits are about -1e123 for f and
    1e30 for x, and in float32 -1e30 and 5e11. A large start raises them in proportion.
    """
    lowest = -max(huge**0.4, 1e30)
    plunged = (f < lowest) & (f < -(huge**0.4) * abs(start_f))
    return plunged | ((size > 1e9 * huge**0.07 * (1 + start_size)) & (f < start_f))
