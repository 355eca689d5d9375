"""`kernelrig report` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from kernelrig import report as reports
from kernelrig.cli import tables
from kernelrig.cli.output import BAD_VERDICT, Json, complain, print_json, print_table, say
from kernelrig.errors import ArgumentError
from kernelrig.report.comparison import DEFAULT_THRESHOLD, rows
from kernelrig.tune import load_results

app = typer.Typer()


@app.command(epilog="Example: kernelrig report runs.db -o report.html")
def report(
    results: Annotated[Path, Argument(metavar="RESULTS", help="A file from tune --results.")],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Ends in .html, .csv, .json, or .t4.json for Kernel Tuner's tools.",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Print a results file as tables, or write it as a page or as data."""
    if output is not None and json:
        raise ArgumentError("give either --output or --json")
    if output is not None:
        for path in reports.write(results, output):
            say(f"Wrote {path}")
    elif json:
        print_json(load_results(results).to_json())
    elif (found := load_results(results)).problems:
        tables.print_results(found, timed=True)
    else:
        complain(f"{results} holds no results yet")


def _fraction(given: str | float) -> float:
    """A bare 5 could be 5% or 500%, and the wrong guess would let regressions pass."""
    text = str(given)
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise typer.BadParameter(f"expected a change like 3% or 0.03, got {text!r}") from None
    if text.endswith("%"):
        return number / 100
    if number >= 1:
        raise typer.BadParameter(f"write {text}% for a percentage, or a fraction below 1")
    return number


@app.command(epilog="Example: kernelrig compare main.db branch.db --threshold 3% --markdown")
def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="The results file to compare against.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The results file to judge.")],
    threshold: Annotated[
        float,
        Option(parser=_fraction, metavar="CHANGE", help="The least that counts, like 3% or 0.03."),
    ] = DEFAULT_THRESHOLD,
    markdown: Annotated[bool, Option("--markdown", help="Print it for a pull request.")] = False,
    json: Json = False,
) -> None:
    """Say which problems got faster or slower. Exit with 1 if any is slower or newly fails."""
    if markdown and json:
        raise ArgumentError("give either --markdown or --json")
    comparison = reports.compare(old, new, threshold=threshold)
    for warning in comparison.warnings:
        complain(f"warning: {warning}")
    if json:
        print_json(comparison.to_json())
    elif markdown:
        print(comparison.to_markdown())
    else:
        headers = ["op", "problem", ">old µs", ">new µs", ">change", "verdict", "why"]
        print_table(headers, rows(comparison))
        say(f"\n{comparison}", "red" if comparison.regressed else "bold")
    raise typer.Exit(BAD_VERDICT if comparison.regressed else 0)
