"""Which names a generated Python module may have."""

import keyword
import sys

from kernelrig.errors import ArgumentError

_IMPORTED = sys.stdlib_module_names | {
    "cloudpickle", "cuda", "elftools", "hip", "kernelrig", "ml_dtypes", "msgspec", "numpy",
    "packaging", "platformdirs", "pyopencl", "rich", "torch", "triton", "typer", "zstandard",
}  # fmt: skip


def check_module_name(name: str) -> None:
    """Refuse one that could not be imported, or that would hide a module that kernelrig imports."""
    if not name.isidentifier():
        raise ArgumentError(f"Python could not import a module named {name!r}")
    if keyword.iskeyword(name) or name in _IMPORTED:
        raise ArgumentError(f"{name!r} is a keyword or a module in Python: try {name}_op")
