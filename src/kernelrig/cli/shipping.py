"""`kernelrig ship` and `inspect`."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer
from typer import Argument, Option

from kernelrig.cli.output import Json, complain, print_json, say
from kernelrig.errors import ArgumentError

app = typer.Typer()


def _fraction(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ArgumentError(f"--max-loss is written like 5% or 0.05, got {text!r}") from None
    if number > 1 and not text.endswith("%"):
        raise ArgumentError(f"--max-loss {text} could be a factor or a percentage: write it with %")
    return number / 100 if text.endswith("%") else number


@app.command(epilog="Example: kernelrig ship runs.db -o ops.krig --max-loss 3%")
def ship(
    results: Annotated[list[Path], Argument(metavar="RESULTS...", help="From `tune --results`.")],
    output: Annotated[
        Path,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="ops.krig, ops.py, ops-1.0.whl, libops.so or ops.c.",
        ),
    ],
    max_variants: Annotated[
        int | None, Option(metavar="N", help="For each op and model of device.")
    ] = None,
    max_loss: Annotated[
        str | None, Option(metavar="LOSS", help="Keep fewer, at up to this cost to a problem: 5%.")
    ] = None,
    key: Annotated[
        str | None,
        Option(
            "--key",
            metavar="KEY",
            help="The key for kr.load, or the prefix of C's names. By default, the output's name.",
        ),
    ] = None,
    dispatch: Annotated[
        bool, Option("--dispatch", help="With ops.c: the source of libops.so, to build yourself.")
    ] = False,
    json: Json = False,
) -> None:
    """Write the very binaries that were validated, with the table that selects among them."""
    from kernelrig.cli import bundle_tables  # these are slow to import
    from kernelrig.ship import ship as write
    from kernelrig.ship import wheel

    loss = None if max_loss is None else _fraction(max_loss)
    shipment = write(
        results, output, max_variants=max_variants, max_loss=loss, key=key, dispatch=dispatch
    )
    if shipment.files[0].suffix == ".whl":
        complain(wheel.how_to_install(shipment.files[0]))
    for problem in shipment.left_out:
        complain(f"{problem.op} at {problem} is left out: it has no valid candidate to ship")
    if json:
        problems = [
            {
                "op": each.problem.op,
                "shape": each.problem.shape,
                "device": each.problem.device.name,
                "shipped": each.candidate.to_json(),
                "loss": each.loss,
                "baseline_us": each.problem.baseline_us,
                "speedup": each.speedup,
                "loses_to_baseline": each.loses_to_baseline,
                "sizes": each.sizes,
            }
            for each in shipment.served
        ]
        counts = {"variants": shipment.variants, "binaries": shipment.binaries}
        print_json(
            {
                "files": [*map(str, shipment.files)],
                **counts,
                "problems": problems,
                "warnings": shipment.warnings,
            }
        )
        return
    bundle_tables.print_shipment(shipment)


@app.command(epilog="Example: kernelrig inspect ops.krig")
def inspect(
    file: Annotated[
        Path,
        Argument(
            metavar="FILE",
            help="A cubin, PTX, fat binary, AMD code object, offload bundle or .krig.",
        ),
    ],
    sass: Annotated[bool, Option("--sass", help="Also disassemble its machine code.")] = False,
    json: Json = False,
) -> None:
    """List the kernels in a binary, and the ops in a bundle."""
    from kernelrig.cli import bundle_tables  # these are slow to import
    from kernelrig.library import disassembly, inspection

    document = inspection.inspect(file)
    listings = disassembly.disassemble(file) if sass else []
    if json:
        print_json(document | ({"disassembly": msgspec.to_builtins(listings)} if sass else {}))
        return
    bundle_tables.print_inspected(document)
    for listing in listings:
        say(f"\n{listing.arch} {listing.binary or ''}".rstrip(), "bold")
        print(listing.text)
