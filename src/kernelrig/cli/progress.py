"""Progress on stderr: a bar on a terminal, and a line for each problem elsewhere."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress as bars

from kernelrig.cli.output import complain, console
from kernelrig.tune import Progress
from kernelrig.tune.results import format_values
from kernelrig.tune.rounds.context import ACTIVITY_LOG

_QUIET_S = 5


def _title(event: Progress) -> str:
    problem = event.problem
    return f"[{event.index + 1}/{event.problems}] {problem.label or format_values(problem.shape)}"


def _plain(event: Progress) -> None:
    if event.candidate is None:
        count = "1 candidate" if event.total == 1 else f"up to {event.total} candidates"
        complain(f"{_title(event)}: {count}")


class _Activities(logging.Handler):
    """Passes on what a run does after screening: `show(activity, detail)`."""

    def __init__(self, show: Callable[[str, str], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage(), getattr(record, "detail", ""))


@contextlib.contextmanager
def _activities(show: Callable[[str, str], None]) -> Iterator[None]:
    handler, level = _Activities(show), ACTIVITY_LOG.level
    ACTIVITY_LOG.addHandler(handler)
    ACTIVITY_LOG.setLevel(logging.INFO)
    try:
        yield
    finally:
        ACTIVITY_LOG.removeHandler(handler)
        ACTIVITY_LOG.setLevel(level)


class _PlainActivities:
    """A line when a candidate's probes begin, and another every few seconds while they last."""

    def __init__(self) -> None:
        self._last, self._last_s = "", time.monotonic()

    def __call__(self, activity: str, detail: str) -> None:
        if detail and (activity != self._last or time.monotonic() - self._last_s > _QUIET_S):
            complain(f"  {activity}: {detail}")
            self._last, self._last_s = activity, time.monotonic()


@contextlib.contextmanager
def shown() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        with _activities(_PlainActivities()):
            yield _plain
        return
    text = bars.TextColumn("{task.description}", markup=False)
    columns = (text, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
    with bars.Progress(
        *columns, console=console(stderr=True), transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task("starting", total=None)

        def update(event: Progress) -> None:
            title = _title(event) if event.candidate is None else None
            bar.update(task, description=title, completed=event.done, total=event.total)

        with _activities(lambda *words: bar.update(task, description=" ".join(words))):
            yield update
