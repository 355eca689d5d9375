"""`kernelrig ship` and `inspect`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer
from typer import Argument, Option

from kernelrig.cli.output import Json, complain, print_json, print_table, say
from kernelrig.errors import ArgumentError
from kernelrig.plan.coverage import Coverage, larger_scalar
from kernelrig.tune.results import format_values

if TYPE_CHECKING:
    from kernelrig.ship import Served

app = typer.Typer()


def _fraction(text: str) -> float:
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ArgumentError(f"--max-loss is written like 5% or 0.05, got {text!r}") from None
    if number > 1 and not text.endswith("%"):
        raise ArgumentError(f"--max-loss {text} could be a factor or a percentage: write it with %")
    return number / 100 if text.endswith("%") else number


def _reach(coverage: Coverage | None, sizes: str | None) -> str:
    if coverage is None or "sizes" in coverage.failed:
        return "its own shape only"
    limits = [*coverage.failed, *(f"another {name}" for name in coverage.pinned)]
    limits += [*map(larger_scalar, coverage.capped), *(coverage.not_in_place or ())]
    reach = f"{sizes}, and other shapes" if sizes else "other shapes too"
    return reach + (f", except: {', '.join(limits)}" if limits else "")


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"


def _speedup(served: "Served") -> str | None:
    if served.speedup is None:
        return None
    return f"{'slower: ' * served.loses_to_baseline}{_ratio(served.speedup)}"


def _say_where_baselines_won(served: Sequence["Served"]) -> None:
    for op in dict.fromkeys(each.problem.op for each in served if each.loses_to_baseline):
        raced = [each for each in served if each.problem.op == op and each.speedup]
        worst = min(raced, key=lambda each: each.speedup or 0)
        say(
            f"{op} is slower than its baseline on {sum(each.loses_to_baseline for each in raced)} "
            f"of {len(raced)} problem(s), at worst {_ratio(worst.speedup or 0)} at "
            f"{worst.problem}. With lib.{op}.otherwise = f, such calls go to f.",
            "yellow",
        )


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
            help="To embed under, or to begin C's names with. By default, the output's name.",
        ),
    ] = None,
    dispatch: Annotated[
        bool, Option("--dispatch", help="With ops.c: the source of libops.so, to build yourself.")
    ] = False,
    json: Json = False,
) -> None:
    """Write the very binaries that were validated, with the table that selects among them."""
    from kernelrig.ship import ship as write  # its readers are slow to import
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
    print_table(
        [
            "op",
            "problem",
            "device",
            "variant",
            ">µs",
            ">loss to winner",
            ">against baseline",
            "serves",
        ],
        [
            (
                each.problem.op,
                each.problem,
                each.problem.device.name,
                each.candidate,
                f"{each.candidate.time_us:.1f}",
                f"{each.loss:.1%}",
                _speedup(each),
                _reach(each.candidate.coverage, each.sizes),
            )
            for each in shipment.served
        ],
    )
    worst = max(each.loss for each in shipment.served)
    say(
        f"\nWrote {', '.join(map(str, shipment.files))}. Variants: {shipment.variants}; "
        f"binaries: {shipment.binaries}; greatest loss to a winner: {worst:.1%}"
    )
    _say_where_baselines_won(shipment.served)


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
            sizes = "{size}={first}..{last}".format(**row["interval"]) if "interval" in row else ""
            lead = f"{row['baseline_speedup']:.2f}x" if "baseline_speedup" in row else ""
            tuned, time_us = format_values(row["values"]), f"{row['time_us']:.1f}"
            rows.append((tuned, sizes, variant["arch"], name, role, time_us, lead))
        headers = ["tuned at", "serves", "arch", "variant", "role", ">µs", ">baseline's lead"]
        print_table(headers, rows)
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
