"""The libraries and headers of the CUDA version that the installed bindings are for.

`cuda.pathfinder` takes the newest that it finds. Where the wheels of both versions are installed,
that is CUDA 13, whose code a driver for CUDA 12 cannot load.
"""

import ctypes
import sys
from pathlib import Path

from kernelrig import _extras
from kernelrig.errors import DriverError


def extra_for(major: int) -> str:
    """The extra that installs this version's bindings and compiler."""
    return "cuda12" if major == 12 else "cuda"


def bindings_major(extra: str = "cuda") -> int:
    """Raises DriverError, which names `extra`, if they are not installed."""
    version: str = _extras.require("cuda.bindings", extra, DriverError).__version__
    return int(version.partition(".")[0])


def load_library(name: str) -> Path:
    """Load "nvrtc" or "cupti", and so make it the one that the bindings find.

    Raises RuntimeError if it is not installed.
    """
    if path := _in_cuda12_wheel(f"cuda_{name}/lib/lib{name}.so.12"):
        ctypes.CDLL(str(path))
        return path
    return Path(_extras.require("cuda.pathfinder", "cuda").load_nvidia_dynamic_lib(name).abs_path)


def header_folders() -> list[Path]:
    """Those of the runtime and of CCCL. In CUDA 12, the runtime's include some from nvcc's."""
    found = [_in_cuda12_wheel(f"cuda_{wheel}/include") for wheel in ("runtime", "cccl", "nvcc")]
    if not all(found):
        pathfinder = _extras.require("cuda.pathfinder", "cuda")
        found = [pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
    return list(dict.fromkeys(Path(folder) for folder in found if folder))


def _in_cuda12_wheel(relative: str) -> Path | None:
    paths = (Path(root, "nvidia", relative) for root in sys.path if root)
    return next(filter(Path.exists, paths), None) if bindings_major() == 12 else None
