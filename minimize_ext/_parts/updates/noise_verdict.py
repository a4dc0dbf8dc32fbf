"""How a run on mini-batches ends if its loss is random, so that no value can verify a point."""

from ..box import project
from ..stop import Cause, Stop, converged
from .averaged_rounds import MOST_IDLE, PLATEAU, AveragedRounds

# The batches over which the variance of each slope is taken.
_SAMPLES = 16
# A gain of this many times the noise is no luck. So many steps are tried, each 4 times the last.
_CLEAR, _TRIALS = 4, 8


def verdict_in_noise(rounds: AveragedRounds) -> Stop:
    """A success only after a clear fall, on a loss that seems convex: any other may be stuck."""
    noise = f"`fun` varies by about {rounds.scatter:.1g} at one point"
    if _scaled_step_gains(rounds):
        return Stop(
            Cause.NOISY,
            f"The steps gain too slowly to tell from the noise: {noise}. Yet x is no minimum. "
            "Rescale the variables, or use `adam` or larger batches.",
        )
    fall = rounds.start_f - rounds.base_f
    has_fallen = fall > max(PLATEAU * abs(rounds.start_f), 10 * rounds.scatter)
    if has_fallen and rounds.idle >= MOST_IDLE and not rounds.is_rugged and rounds.gtol is None:
        return converged(f"No more gain can be told from the noise: {noise}.")
    return Stop(
        Cause.NOISY,
        f"No gain can be told from the noise: {noise}. Either x is about as good as that "
        "allows, or the run is stuck: try another start, larger batches or a `learning_rate`.",
    )


def _scaled_step_gains(rounds: AveragedRounds) -> bool:
    """Try a step in which each slope's variance over batches stands for its curvature."""
    space, batches, clear = rounds.space, rounds.source, _CLEAR * rounds.scatter
    x, f, g = batches.reviewed_x, batches.reviewed_f, batches.reviewed_g
    spread = sum((sample - g) ** 2 for sample in batches.sample_gradients(x, _SAMPLES))
    d = -g / (spread + (space.eps * space.max_abs(g)) ** 2 + space.tiny)
    (slope,) = space.floats(space.dot(g, d))
    if not slope < 0:
        return False
    for power in range(1, _TRIALS + 1):
        trial = project(space, x + d * (4**power * clear / -slope), rounds.lower, rounds.upper)
        if not abs(gain := f - rounds.objective.value_alone(trial)) < clear:
            return gain > 0
    return False
