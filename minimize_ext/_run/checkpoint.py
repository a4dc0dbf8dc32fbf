"""When the checkpoint is written: now and then, at the end, on Ctrl-C and if user code raises."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from types import FrameType
from typing import Any

from . import archive
from .driver import Run

# By default a run loses about a second's work, unless writing would take over 2% of its time.
_LEAST_SECONDS = 1.0
_WORK_PER_WRITE = 50


class Checkpoint:
    """Keeps the state of a run in the file at `path`, written every `interval` seconds."""

    def __init__(self, path: Any, interval: float | None, warn: Callable[..., None]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"`checkpoint` must be the path of a file to write, not {path!r}.")
        self.path, self.interval = Path(path).expanduser().absolute(), interval  # `fun` may chdir
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise ValueError(f"`checkpoint` must name a file in an existing folder, not {path}.")
        self.warn, self.due = warn, 0.0
        self.in_user_code = self.interrupted = False
        self.usual_handler: Any = None

    def guard(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """`call`, noting when user code runs: there, as between steps, the state is whole."""

        def guarded(*args: Any, **keywords: Any) -> Any:
            self.in_user_code = True
            value = call(*args, **keywords)
            self.in_user_code = False
            return value

        return guarded

    @contextmanager
    def keeping(self, run: Run, labels: dict[str, Any]) -> Iterator[None]:
        """Save `labels` with the state of `run` while it is driven, and when it ends."""

        def save(run: Run, must: bool = False) -> None:
            began = monotonic()
            try:
                archive.write(self.path, labels | run.snapshot())
            except OSError as error:
                if must:
                    raise
                self.warn(f"The checkpoint {self.path} is out of date: {error}", RuntimeWarning)
            now = monotonic()
            usual = max(_LEAST_SECONDS, _WORK_PER_WRITE * (now - began))
            self.due = now + (usual if self.interval is None else self.interval)

        def pause(run: Run) -> None:
            if self.interrupted or monotonic() >= self.due:
                save(run, must=not self.due)  # only at the first write does an error cost no work
                self._deliver_interrupt()

        run.pause = pause
        with self._deferring_interrupts():
            try:
                yield
            except BaseException:
                if self.in_user_code and run.x0 is None:
                    save(run)
                raise
            save(run)
        self._deliver_interrupt()

    @contextmanager
    def _deferring_interrupts(self) -> Iterator[None]:
        self.usual_handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(
            self.usual_handler
        ):
            yield
            return
        signal.signal(signal.SIGINT, self._on_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, self.usual_handler)

    def _on_interrupt(self, number: int, frame: FrameType | None) -> None:
        """The first Ctrl-C waits for the step to end; a second does not wait for user code."""
        if self.interrupted and self.in_user_code:
            self.usual_handler(number, frame)
        self.interrupted = True

    def _deliver_interrupt(self) -> None:
        if self.interrupted:
            self.interrupted = False
            self.usual_handler(signal.SIGINT, None)
