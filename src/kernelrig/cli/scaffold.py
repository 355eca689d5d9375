"""`kernelrig init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from kernelrig.cli.output import say
from kernelrig.suites import starter

app = typer.Typer()


@app.command(epilog="Example: kernelrig init my_kernel")
def init(
    name: Annotated[
        Path,
        typer.Argument(metavar="NAME", help="The op's name, or FOLDER/NAME to write it there."),
    ],
    language: Annotated[
        str, typer.Option(metavar="NAME", help="c (for CUDA, HIP and OpenCL) or triton.")
    ] = "c",
) -> None:
    """Write a working kernel and op file to start from. Nothing is overwritten."""
    paths = starter.init(name.name, name.parent, language=language)
    op = shlex.quote(str(paths[0]))
    say(f"Wrote {', '.join(map(str, paths))}. Next:", "bold")
    say(f"  kernelrig check {op} --shape n=1000")
    say(f"  kernelrig tune {op} --shape n=1000 --shape n=1000000 --results runs.db")
    say("  kernelrig report runs.db -o report.html")
    say(f"  kernelrig ship runs.db -o {name.name}.krig")
