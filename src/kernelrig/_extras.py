"""Importing optional dependencies."""

import importlib
from typing import Any

from kernelrig.errors import Error


def require(module: str, extra: str, error: type[Error] = Error) -> Any:
    """Import `module`, or raise `error` with the command that installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as cause:
        raise error(
            f"{module} cannot be imported ({cause}): pip install 'kernelrig[{extra}]'"
        ) from cause
