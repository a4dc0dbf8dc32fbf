"""How a first-order method finds its own learning rate: factors for it, after each step.

`share` is the decrease of f over the decrease that the slope promised: 1 on a straight line, 1/2
at the lowest point of a parabola, and negative if f rose. The functions work on numbers, and with
`larger=op.maximum` on arrays of them. Calls quoted below are geometric means on 91 CUTEst problems.
"""

from collections.abc import Callable

from ..arrays.floats import Each

Larger = Callable[[Each, Each], Each]

# With momentum, after a step that lowered f and after one that was refused. With 1.03 and 0.5
# Adam takes a fifth more calls. With 1.2 and 0.5 it takes as many, and a fifth more on Rosenbrock.
GROW, CUT = 1.1, 0.7
# Without momentum, a step may rise to any of this many recent values of f (Grippo, Lampariello and
# Lucidi 1986). With 1, gradient descent takes at least four times as long on Rosenbrock.
MEMORY = 10
MOST_REFUSALS = 60
# Within this many times its noise, f does not show a step's gain, but the slopes do.
UNRESOLVED = 100.0
# After a refusal, f could not show a step that promises under this many noises to be wrong.
# Stalling there saves 2% of the calls in the benchmark of verdicts.
SHORTEST = 20.0


def secant_factor(share: Each, larger: Larger = max) -> Each:
    """After a step without momentum: the rate that would have been best for that step.

    Using it one step late is the method of Barzilai and Borwein (1988). It thrives on rare, very
    long steps: gradient descent takes 60% more calls if the factor is capped at 10.
    """
    return 0.5 / larger(abs(1 - share), 1e-6)


def refusal_factor(share: Each, larger: Larger = max) -> Each:
    """After a refused step that had no momentum behind it. Pass -inf where f was not finite."""
    return larger(0.5 / larger(1 - share, 1.0), 0.1)
