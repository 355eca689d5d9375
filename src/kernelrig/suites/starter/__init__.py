"""A working kernel and op file, for a new user to change into their own."""

import keyword
import os
import re
import string
import sys
from importlib import resources
from pathlib import Path

from kernelrig._files import write_atomically
from kernelrig.errors import ArgumentError

__all__ = ["init"]

_MAX_NAME = 64
_IMPORTED = sys.stdlib_module_names | {"kernelrig", "numpy", "torch"}


def init(name: str, folder: str | os.PathLike[str] = ".") -> list[Path]:
    """Write NAME.py, NAME.cu and NAME.cl, and return their paths. If any exists, write none."""
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or len(name) > _MAX_NAME:
        raise ArgumentError(
            f"a name is a letter, then letters, digits and underscores, at most {_MAX_NAME} in "
            f"all, as in my_kernel; got {name!r}"
        )
    if keyword.iskeyword(name) or name in _IMPORTED:
        raise ArgumentError(f"{name!r} is a keyword or a module in Python: try {name}_op")
    paths = [Path(folder, name + suffix) for suffix in (".py", ".cu", ".cl")]
    if taken := [str(path) for path in paths if os.path.lexists(path)]:
        raise ArgumentError(f"{taken[0]} exists, so nothing was written: choose another name")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        template = resources.files(__name__).joinpath(f"starter{path.suffix}.in").read_text("utf-8")
        write_atomically(path, string.Template(template).substitute(name=name).encode())
    return paths
