"""Finding ROCm's libraries, and binding hip-python to the same files."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernelrig import _extras
from kernelrig.errors import DeviceError

_RTLD_DI_ORIGIN = 6
_environment = threading.Lock()


@contextlib.contextmanager
def _preferring_torch() -> Iterator[None]:
    """Have hip-python, which goes by ROCM_PATH, find the ROCm inside torch's wheel if there is one.

    A second runtime in the process would know neither torch's streams nor its memory.
    """
    torch = importlib.util.find_spec("torch")
    root = Path(torch.origin).parent if torch and torch.origin else None
    if root is None or not (root / "lib/libamdhip64.so").exists():
        yield
        return
    with _environment:
        before = os.environ.get("ROCM_PATH")
        os.environ["ROCM_PATH"] = str(root)
        try:
            yield
        finally:
            if before is None:
                del os.environ["ROCM_PATH"]
            else:
                os.environ["ROCM_PATH"] = before


@functools.cache
def library(name: str) -> ctypes.CDLL:
    """One of ROCm's shared libraries, such as "amdhip64"."""
    paths = _extras.require("rocm.bindings.util.paths", "hip", DeviceError)
    with _preferring_torch():
        path = os.fsdecode(paths.get_library_path(name))
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise DeviceError(f"no ROCm ({error}): install it, or set ROCM_PATH to it") from None


@functools.cache
def bindings(module: str, library_name: str) -> Any:
    """A module of hip-python, with its library loaded."""
    library(library_name)
    bound = _extras.require(f"rocm.bindings.{module}", "hip", DeviceError)
    with _preferring_torch():
        bound.has_symbol(module)  # any first call makes it load its library
    return bound


def file_of(name: str) -> Path:
    """Where `library(name)` lies, even if the system's loader found it."""
    origin = ctypes.create_string_buffer(4096)
    loaded = library(name)
    ctypes.CDLL("libdl.so.2").dlinfo(ctypes.c_void_p(loaded._handle), _RTLD_DI_ORIGIN, origin)
    return Path(os.fsdecode(origin.value), Path(loaded._name).name).resolve()
