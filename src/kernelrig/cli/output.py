"""Results go to stdout, and all else to stderr. Users' text is never read as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.table import Table

BAD_VERDICT, BAD_INPUT, INTERRUPTED = 1, 2, 130
_PIPED_WIDTH = 10_000  # so that a pipe gets one line for each row

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPED_WIDTH
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: str, style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


def complain(text: str) -> None:
    console(stderr=True).print(text, soft_wrap=True)


def print_json(document: object) -> None:
    print(json.dumps(document))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A header that starts with ">" is that of a column of numbers. None is an empty cell."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header in headers:
        is_number = header.startswith(">")
        justify: Literal["right", "left"] = "right" if is_number else "left"
        table.add_column(header.lstrip(">"), justify=justify, overflow="fold", no_wrap=is_number)
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    console().print(table)
