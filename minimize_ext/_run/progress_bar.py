"""The bar that `progress` shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from .driver import Observer, Run
from .history import gradient_norm

try:
    from tqdm.auto import tqdm
except ImportError as error:
    raise ImportError("`progress=True` needs tqdm: pip install tqdm") from error

_EPOCHS = "{desc}: {n:.2f} epochs [{elapsed}{postfix}]"
_EPOCHS_OF_TOTAL = "{l_bar}{bar}| {n:.2f}/{total:g} epochs [{elapsed}<{remaining}{postfix}]"


@contextmanager
def progress_bar(run: Run, limited: bool) -> Iterator[Observer]:
    """Counts iterations or epochs, out of a limit that the run is meant to reach."""
    solver = run.solver
    in_epochs = "epochs" in solver.figures()

    def show_figures() -> None:
        f, slope = solver.space.floats(solver.f, gradient_norm(solver))
        bar.set_postfix_str(f"f={f:.8g}" + ("" if solver.g is None else f", |g|={slope:.2e}"))

    def count() -> tuple[float, float | None]:
        if in_epochs:
            done = solver.figures()["epochs"]
            total = max(done, solver.last_epoch(run.maxiter - run.nit))
        else:
            done, total = run.nit, run.maxiter if limited else inf
        return done, total if total < inf else None

    def observer(run: Run) -> None:
        done, bar.total = count()
        if bar.update(done - bar.n):  # only a redraw waits for the device
            show_figures()

    done, total = count()
    layout = (_EPOCHS_OF_TOTAL if total else _EPOCHS) if in_epochs else None
    with tqdm(desc=solver.spec.name, total=total, initial=done, bar_format=layout) as bar:
        yield observer
        if solver.spec.reports_calls:  # the last iteration ended after the last call
            observer(run)
        show_figures()
