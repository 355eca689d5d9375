"""`kernelrig devices`."""

import msgspec
import typer

from kernelrig import backends
from kernelrig.cli.output import Json, complain, print_json, print_table

app = typer.Typer()


@app.command(epilog="Example: kernelrig devices --json")
def devices(json: Json = False) -> None:
    """List the usable devices, best first."""
    found = backends.present() or [backends.find()]  # with none, `find` says what to install
    for backend, reason in backends.unusable_drivers().items():
        complain(f"warning: {backend} is not available: {reason}")
    if json:
        print_json({"devices": [{"id": info.id, **msgspec.to_builtins(info)} for info in found]})
        return
    print_table(
        ["device", "name", "runs", ">units", ">memory", ">cache", "driver"],
        [
            (
                d.id,
                d.name,
                d.arch,
                d.compute_units,
                f"{d.memory_nbytes / 2**30:.1f} GiB",
                f"{d.cache_nbytes / 2**20:g} MiB",
                d.driver,
            )
            for d in found
        ],
    )
