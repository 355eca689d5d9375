"""Finding the op in a Python file. An op file is code, and runs with its user's rights."""

import runpy
import sys
from pathlib import Path

from kernelrig.compilers.source import SUFFIXES, PathLike
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.op import Op
from kernelrig.ops.user_code import blaming


def load_op(path: PathLike, name: str | None = None) -> Op:
    """Run the file and return its op; `name` picks one where it has several."""
    file = Path(path).resolve()
    if not file.is_file():
        raise ArgumentError(f"there is no op file {path}")
    if file.suffix in SUFFIXES:
        raise ArgumentError(
            f"{path} is a kernel: give the Python file that describes it as a kr.Op "
            "(`kernelrig init NAME` writes one to start from)"
        )
    if str(file.parent) not in sys.path:  # so that it can import its neighbours, now and later
        sys.path.append(str(file.parent))
    with blaming(str(file)):
        found = runpy.run_path(str(file)).values()
    ops = {value.name: value for value in found if isinstance(value, Op)}
    if name is not None:
        if name not in ops:
            raise unknown(f"op in {path}", name, ops)
        return ops[name]
    if len(ops) != 1:
        choose = f": choose one of {', '.join(ops)} as {path}:NAME" if ops else ""
        raise ArgumentError(f"{path} defines {len(ops)} ops (kr.Op){choose}")
    return next(iter(ops.values()))
