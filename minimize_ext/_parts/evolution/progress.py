"""The values of a run's last generations, from which its end is judged."""

from statistics import fmean, median

from ..state import Stateful, stored

# A run has stagnated if so many windows have brought no gain.
_WINDOWS = 4
# The interquartile range is averaged over so many generations.
_SMOOTHED = 4


class Progress(Stateful):
    window: int = stored("window", 1)
    """So many generations show what a run still gains."""
    count: int = stored("count", 0)
    probed_at: int = stored("probed_at", 0)
    """The `count` when f was last probed around the mean."""
    lows: list[float] = stored("lows", ())
    medians: list[float] = stored("medians", ())
    ranges: list[float] = stored("ranges", ())

    @property
    def is_probe_due(self) -> bool:
        """Probes grow rarer with the age of the run."""
        return self.count - self.probed_at >= 2 + min(self.count // 6, self.window // 2)

    def begin(self, n: int, popsize: int) -> None:
        self.window, self.count, self.probed_at = 5 + 20 * n // popsize, 0, 0
        self.lows, self.medians, self.ranges = [], [], []

    def record(self, low: float, quartiles: list[float]) -> None:
        kept = 1 - _WINDOWS * self.window
        self.lows, self.medians = [*self.lows[kept:], low], [*self.medians[kept:], quartiles[1]]
        self.ranges = [*self.ranges[1 - _SMOOTHED :], quartiles[2] - quartiles[0]]
        self.count += 1

    def recent(self) -> tuple[float, float]:
        """The lowest value of the last window, and how far its other good values are above that."""
        lows = self.lows[-self.window :]
        return (low := min(lows)), max(*lows, self.medians[-1]) - low

    def scatter(self) -> float:
        """The interquartile range of the values in a generation."""
        return fmean(self.ranges)

    def has_stagnated(self) -> bool:
        window = self.window
        if self.count < _WINDOWS * window or self.count % window:
            return False
        rows = self.lows, self.medians
        return all(median(row[-window:]) >= median(row[:window]) for row in rows)
