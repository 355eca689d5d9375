"""Finding the op in a Python file. An op file is code, and runs with its user's rights."""

import runpy
import sys
import warnings
from pathlib import Path

from kernelrig.compilers.source import KERNEL_SUFFIXES, PathLike
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.op import Op
from kernelrig.ops.user_code import locating_errors

# A data file may happen to be valid Python, and must not be run by mistake.
_DATA_SUFFIXES = {
    ".cfg", ".csv", ".db", ".gz", ".html", ".ini", ".ipynb", ".json", ".jsonl", ".krig", ".log",
    ".md", ".npy", ".npz", ".pkl", ".pt", ".sqlite", ".toml", ".tsv", ".txt", ".whl", ".xml",
    ".yaml", ".yml", ".zip",
}  # fmt: skip


def load_op(path: PathLike, name: str | None = None) -> Op:
    """Run the file and return its op; `name` picks one where it has several."""
    file = Path(path).resolve()
    if not file.is_file():
        raise ArgumentError(f"there is no op file {path}")
    suffix = Path(path).suffix.lower()
    if suffix in _DATA_SUFFIXES:
        raise ArgumentError(
            f"{path} is named like a data file, and was not run: an op is a Python file, or the "
            "name of a built-in. A log goes after --workload, and a results file after --results"
        )
    if suffix in KERNEL_SUFFIXES:
        raise ArgumentError(
            f"{path} is a kernel: give the Python file that describes it as a kr.Op "
            "(`kernelrig init NAME` writes one to start from)"
        )
    if str(file.parent) not in sys.path:  # so that it can import its neighbours, now and later
        sys.path.append(str(file.parent))
    with locating_errors(str(file)):
        found = [value for value in runpy.run_path(str(file)).values() if isinstance(value, Op)]
    ops = {op.name: op for op in found}
    for repeated in sorted({op.name for op in found if op is not ops[op.name]}):
        text = f"{path} has several ops named {repeated}, and only the last is used: rename them"
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    for op in ops.values():
        op._entry_file = file
    if name is not None:
        if name not in ops:
            raise unknown(f"op in {path}", name, ops)
        return ops[name]
    if len(ops) != 1:
        choose = f": choose one of {', '.join(ops)} as {path}:NAME" if ops else ""
        raise ArgumentError(f"{path} defines {len(ops)} ops (kr.Op){choose}")
    return next(iter(ops.values()))
