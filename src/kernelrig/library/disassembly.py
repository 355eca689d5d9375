"""The machine code in a binary or a `.krig`, as the vendor's disassembler prints it."""

import subprocess
import tempfile
from pathlib import Path

import msgspec

from kernelrig.abi import ptx, tools
from kernelrig.backends.traits import TRAITS
from kernelrig.errors import ArgumentError, Error
from kernelrig.library import bundle, inspection

_TIMEOUT_S = 600


class Listing(msgspec.Struct, frozen=True):
    """One code object. In a `.krig`, `binary` is the digest by which its variants name it."""

    arch: str
    binary: str | None
    text: str


def disassemble(path: Path) -> list[Listing]:
    data = bundle.read_file(path)
    objects: list[tuple[str, str | None, bytes]]
    if data.startswith(bundle.MAGIC[:4]):
        binaries = bundle.decode(data, str(path)).binaries
        readable = (b for b in binaries if TRAITS[b.backend].has_readable_binaries)
        objects = [(binary.arch, binary.digest(), binary.code) for binary in readable]
    else:
        found = inspection.objects_in(data, str(path))
        objects = [(each.arch, None, each.code) for each in found if not ptx.is_ptx(each.code)]
    if not objects:
        raise ArgumentError(
            f"{path} has no cubin or AMD code object to disassemble: "
            "PTX is not yet machine code, and an OpenCL binary is opaque"
        )
    return [Listing(arch, digest, _run(arch, code)) for arch, digest, code in objects]


def _run(arch: str, code: bytes) -> str:
    command = tools.disassembler(arch)
    with tempfile.TemporaryDirectory(prefix="kernelrig") as folder:
        Path(folder, "code").write_bytes(code)
        try:
            ended = subprocess.run(
                [*command, "code"],
                cwd=folder,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Error(f"cannot run {command[0]}: {error}") from None
    if ended.returncode:
        raise Error(
            f"{command[0]} cannot disassemble code for {arch}; it may be older than that "
            f"architecture: {ended.stderr.strip()[:500]}"
        )
    return ended.stdout.strip("\n")
