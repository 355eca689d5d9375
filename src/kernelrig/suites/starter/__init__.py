"""A working kernel and op file, for a new user to change into their own."""

import os
import re
import string
from importlib import resources
from pathlib import Path

from kernelrig._files import write_atomically
from kernelrig._naming import check_module_name
from kernelrig.errors import ArgumentError, unknown

__all__ = ["init"]

_MAX_NAME = 64
_TEMPLATES = {"c": ("starter.py", "starter.cu", "starter.cl"), "triton": ("triton.py",)}


def init(name: str, folder: str | os.PathLike[str] = ".", *, language: str = "c") -> list[Path]:
    """Write NAME.py, and return the paths of all that was written. If any exists, write none.

    In "c" the kernel is in NAME.cu and NAME.cl. In "triton" it is in NAME.py itself.
    """
    if language not in _TEMPLATES:
        raise unknown("language", language, _TEMPLATES)
    if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) or len(name) > _MAX_NAME:
        raise ArgumentError(
            f"a name is a letter, then letters, digits and underscores, at most {_MAX_NAME} in "
            f"all, as in my_kernel; got {name!r}"
        )
    check_module_name(name)
    paths = {Path(folder, name + Path(each).suffix): each for each in _TEMPLATES[language]}
    if taken := [str(path) for path in paths if os.path.lexists(path)]:
        raise ArgumentError(f"{taken[0]} exists, so nothing was written: choose another name")
    Path(folder).mkdir(parents=True, exist_ok=True)
    for path, file in paths.items():
        template = resources.files(__name__).joinpath(f"{file}.in").read_text("utf-8")
        write_atomically(path, string.Template(template).substitute(name=name).encode())
    return list(paths)
