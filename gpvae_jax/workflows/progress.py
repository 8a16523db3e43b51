"""Progress is a callback. The workflows emit events, and by default the console shows them."""

import contextlib
import dataclasses
import datetime
import time
from collections.abc import Callable, Iterator

from rich import progress
from rich.console import Console

from gpvae_jax.devices import hosts
from gpvae_jax.options import check_callback

_SECONDS_BETWEEN_LINES = 10


@dataclasses.dataclass(frozen=True)
class ProgressEvent:
    """What `on_progress` receives: a message, or the state of a long task.

    Attributes:
        message: the message, or a detail of the task, such as the validation bound.
        task: the task's name, or None for a message.
        completed: the task's finished steps or examples.
        total: all of them.
        is_final: whether the task has ended, by completing or by an error.
    """

    message: str
    task: str | None = None
    completed: int = 0
    total: int = 0
    is_final: bool = False


type ProgressCallback = Callable[[ProgressEvent], object]


@dataclasses.dataclass(frozen=True)
class Reporter:
    """Sends events to `callback`, which by default discards them."""

    callback: ProgressCallback = lambda event: None

    @classmethod
    def create(cls, on_progress: ProgressCallback | None, quiet: bool) -> "Reporter":
        """The reporter for a workflow's keywords. With several hosts, only the leader reports."""
        check_callback("on_progress", on_progress)
        if not hosts.is_leader() or (quiet and on_progress is None):
            return cls()
        return cls(ConsoleProgress() if on_progress is None else on_progress)

    def notify(self, *messages: str) -> None:
        for message in messages:
            self.callback(ProgressEvent(message))

    @contextlib.contextmanager
    def track(self, task: str, total: int, start: int = 0) -> Iterator[Callable[[int, str], None]]:
        """Yields a function of `(completed, detail)` that reports the state of `task`."""
        event = ProgressEvent("", task, start, total)

        def update(completed: int, detail: str) -> None:
            nonlocal event
            self.callback(event := ProgressEvent(detail, task, min(completed, total), total))

        try:
            self.callback(event)
            yield update
        finally:
            self.callback(dataclasses.replace(event, is_final=True))


SILENT = Reporter()


class ConsoleProgress:
    """Shows events on standard error: a bar in a terminal, and occasional lines in a log file."""

    def __init__(self, format_message: Callable[[str], str] = str) -> None:
        self._format_message = format_message
        self._console = Console(
            stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("left  {task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._is_interactive = self._console.is_terminal or self._console.is_jupyter
        self._last_line_time = 0.0

    def __call__(self, event: ProgressEvent) -> None:
        if event.task is None:
            self._console.print(self._format_message(event.message))
            return
        if not self._bars.tasks:
            self._bars.add_task(event.task, total=event.total, completed=event.completed, detail="")
            self._last_line_time = time.monotonic()
            if self._is_interactive:
                self._bars.start()
        (task,) = self._bars.tasks
        self._bars.update(task.id, completed=event.completed, detail=event.message)
        if event.is_final:
            self._bars.live.stop()
            self._bars.remove_task(task.id)
        elif not self._is_interactive:
            self._print_line(event, task.time_remaining)

    def _print_line(self, event: ProgressEvent, seconds: float | None) -> None:
        if time.monotonic() > self._last_line_time + _SECONDS_BETWEEN_LINES:
            self._last_line_time = time.monotonic()
            remaining = "" if seconds is None else f", {datetime.timedelta(seconds=seconds)} left"
            fraction = event.completed / event.total
            self._console.print(f"{event.task} {fraction:.0%}{remaining}  {event.message}".rstrip())
