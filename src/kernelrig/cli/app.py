"""The commands, gathered, and the one place where an error becomes an exit status."""

import inspect
import io
import sys
import warnings
from typing import Annotated

import typer

from kernelrig._version import VERSION
from kernelrig.cli import hardware, reporting, running, scaffold, shipping
from kernelrig.cli.output import BAD_INPUT, complain
from kernelrig.errors import Error

app = typer.Typer(
    help="Launch, validate, time, tune and ship hand-written CUDA, Triton, OpenCL and HIP kernels. "
    "HIP has not run on AMD hardware.",
    epilog="Example: kernelrig tune gemm --shape m=256,n=256,k=256",
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (scaffold, hardware, running, reporting, shipping):
    for command in commands.app.registered_commands:  # without this, a summary is cut to one line
        command.short_help = (inspect.getdoc(command.callback) or "").partition("\n\n")[0]
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"kernelrig {VERSION}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # as on stderr: a µ must not cost a run its table
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: complain(f"warning: {message}")
            app(prog_name="kernelrig")
    except Error as error:
        complain(f"error: {error}")
        sys.exit(BAD_INPUT)
    except OSError as error:
        complain(f"error: {error.filename or 'cannot go on'}: {error.strerror or error}")
        sys.exit(BAD_INPUT)
