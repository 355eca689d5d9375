"""Results go to stdout, and all else to stderr. Users' text is never read as markup."""

import contextlib
import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated

import typer
from rich.cells import cell_len
from rich.console import Console

BAD_VERDICT, BAD_INPUT = 1, 2
_PIPED_WIDTH = 10_000  # so that a pipe gets one line for each row

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str, style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


def complain(text: str) -> None:
    console(stderr=True).print(text, soft_wrap=True)


def prints_to_stderr() -> contextlib.AbstractContextManager[object]:
    """For while an op's own code runs, so that its `print` cannot spoil a JSON document."""
    return contextlib.redirect_stdout(sys.stderr)


def print_json(document: object) -> None:
    print(json.dumps(document))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with ">" is that of a column of numbers. None is an empty cell.

    Empty columns are left out. On a narrow terminal, a row's numbers go under its leading text.
    """
    texts = (["" if cell is None else str(cell) for cell in row] for row in rows)
    columns = [each for each in zip(headers, *texts, strict=True) if any(each[1:] or each)]
    lead = next((index for index, each in enumerate(columns) if each[0].startswith(">")), 0)
    lines = _aligned(columns)
    if lead and max(map(cell_len, lines)) > console().width:
        halves = zip(_aligned(columns[:lead]), _aligned(columns[lead:]), strict=True)
        lines = [f"{text}\n  {numbers}".rstrip() for text, numbers in halves]
    say(lines[0], "bold")
    if lines[1:]:
        say("\n".join(lines[1:]))


def _aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    padded = []
    for header, *body in columns:
        cells = [header.lstrip(">"), *body]
        width = max(map(cell_len, cells))
        pad = str.rjust if header.startswith(">") else str.ljust
        padded.append([pad(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    return ["  ".join(row).rstrip() for row in zip(*padded, strict=True)]
