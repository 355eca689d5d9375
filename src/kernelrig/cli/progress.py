"""Progress on stderr: a bar on a terminal, and a line for each problem elsewhere."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich import progress as bars

from kernelrig.cli.output import complain, console
from kernelrig.tune import Progress
from kernelrig.tune.results import format_values


def _title(event: Progress) -> str:
    problem = event.problem
    return f"[{event.index + 1}/{event.problems}] {problem.label or format_values(problem.shape)}"


def _plain(event: Progress) -> None:
    if event.candidate is None:
        count = "1 candidate" if event.total == 1 else f"up to {event.total} candidates"
        complain(f"{_title(event)}: {count}")


@contextlib.contextmanager
def shown() -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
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

        yield update
