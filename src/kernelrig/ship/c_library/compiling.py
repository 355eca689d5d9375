"""Compiling a generated source to a shared library, with the host's C compiler."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from kernelrig.errors import CompileError, Error

_OPTIONS = (
    *("-std=c11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread"),
    "-Wl,-z,nodelete",  # a captured graph may outlive dlclose, and a driver reads code lazily
)


def shared_library(source: str, file_name: str) -> bytes:
    """The compiler is `$CC`, or else `cc`."""
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    soname = "-Xlinker", "-soname", "-Xlinker", file_name
    command = [*compiler, *_OPTIONS, *soname, "library.c", "-o", "library.so", "-ldl", "-lm"]
    with tempfile.TemporaryDirectory(prefix="kernelrig-ship") as folder:
        Path(folder, "library.c").write_text(source)
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
        except OSError as error:
            raise Error(
                f"cannot run the C compiler {compiler[0]!r} ({error.strerror}): install GCC or "
                "Clang, set CC, or ship a .c with --dispatch and build it elsewhere"
            ) from None
        if done.returncode:
            raise CompileError(f"{compiler[0]} could not build {file_name}:\n{done.stderr.strip()}")
        return Path(folder, "library.so").read_bytes()
