"""`kernelrig ship` and `inspect`."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer
from typer import Argument, Option

from kernelrig.cli.output import Json, complain, print_json, print_table, say
from kernelrig.errors import ArgumentError
from kernelrig.plan.coverage import Coverage, larger_scalar
from kernelrig.tune.results import format_values

app = typer.Typer()


def _fraction(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ArgumentError(f"--max-loss is written like 5% or 0.05, got {text!r}") from None
    if number > 1 and not text.endswith("%"):
        raise ArgumentError(f"--max-loss {text} could be a factor or a percentage: write it with %")
    return number / 100 if text.endswith("%") else number


def _reach(coverage: Coverage | None) -> str:
    if coverage is None or "sizes" in coverage.failed:
        return "its own shape only"
    limits = [*coverage.failed, *(f"another {name}" for name in coverage.pinned)]
    limits += [*map(larger_scalar, coverage.capped), *(coverage.not_in_place or ())]
    return "other shapes too" + (f", except: {', '.join(limits)}" if limits else "")


@app.command(epilog="Example: kernelrig ship runs.db -o ops.krig --max-loss 3%")
def ship(
    results: Annotated[list[Path], Argument(metavar="RESULTS...", help="From `tune --results`.")],
    output: Annotated[
        Path,
        Option("--output", "-o", metavar="FILE", help="ops.krig, ops.py, ops-1.0.whl or ops.c."),
    ],
    max_variants: Annotated[
        int | None, Option(metavar="N", help="For each op and model of device.")
    ] = None,
    max_loss: Annotated[
        str | None, Option(metavar="LOSS", help="Keep fewer, at up to this cost to a problem: 5%.")
    ] = None,
    key: Annotated[
        str | None,
        Option("--key", metavar="KEY", help="To embed under. By default, the output's name."),
    ] = None,
    json: Json = False,
) -> None:
    """Write the very binaries that were validated, with the table that selects among them."""
    from kernelrig.ship import ship as write  # its readers are slow to import
    from kernelrig.ship import wheel

    loss = None if max_loss is None else _fraction(max_loss)
    shipment = write(results, output, max_variants=max_variants, max_loss=loss, key=key)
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
    print_table(
        ["op", "problem", "device", "variant", ">µs", ">loss", "serves"],
        [
            (
                each.problem.op,
                each.problem,
                each.problem.device.name,
                each.candidate,
                f"{each.candidate.time_us:.1f}",
                f"{each.loss:.1%}",
                _reach(each.candidate.coverage),
            )
            for each in shipment.served
        ],
    )
    worst = max(each.loss for each in shipment.served)
    say(
        f"\nWrote {', '.join(map(str, shipment.files))}. Variants: {shipment.variants}; "
        f"binaries: {shipment.binaries}; greatest loss: {worst:.1%}"
    )


def _parameters(params: list[dict[str, Any]]) -> str:
    return " ".join(f"{p['name'] or ''}@{p['offset']}+{p['size']}" for p in params)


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
    from kernelrig.library import disassembly, inspection  # their readers are slow to import

    document = inspection.inspect(file)
    listings = disassembly.disassemble(file) if sass else []
    if json:
        print_json(document | ({"disassembly": msgspec.to_builtins(listings)} if sass else {}))
        return
    for op in document.get("ops", ()):
        say(op["name"], "bold")
        rows = []
        for row in op["table"]:
            variant = op["variants"][row["variant"]]
            name = f"{variant['plan']} {format_values(variant['config'])}"
            role = "fallback" if row["fallback"] else "winner"
            rows.append(
                (format_values(row["values"]), variant["arch"], name, role, f"{row['time_us']:.1f}")
            )
        print_table(["tuned at", "arch", "variant", "role", ">µs"], rows)
        say("")
    print_table(
        [
            "kernel",
            "arch",
            ">registers",
            ">shared B",
            ">spilled B",
            "parameters (@offset+size)",
            "hidden",
        ],
        [
            (
                k["name"],
                k["arch"],
                k["registers"],
                k["shared_nbytes"],
                k["spill_nbytes"],
                _parameters(k["params"]),
                len(k["hidden"]) or None,
            )
            for k in document["kernels"]
        ],
    )
    for signature in dict.fromkeys(f["signature"] for f in document.get("host_functions", ())):
        say(f"host code: {signature}")
    for listing in listings:
        say(f"\n{listing.arch} {listing.binary or ''}".rstrip(), "bold")
        print(listing.text)
