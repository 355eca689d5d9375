"""Which of the user's files declares an op: its sources lie beside it, and commands name it."""

import sys
import traceback
from pathlib import Path

from kernelrig._installed import is_installed


def callers_file() -> Path | None:
    """The file that called this function's caller. A notebook or a shell has none."""
    path = Path(sys._getframe(2).f_globals.get("__file__", "."))
    return path.resolve() if path.is_file() else None


def running_file() -> Path | None:
    """The user's file whose top level is running now, even if through a helper module."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    top = next((frame for frame in frames if frame.f_code.co_name == "<module>"), None)
    path = Path(top.f_globals.get("__file__", ".") if top else ".")
    return path.resolve() if path.suffix == ".py" and not is_installed(str(path)) else None


def folder_of(file: Path | None) -> Path:
    return file.parent if file else Path.cwd()
