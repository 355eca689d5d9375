"""The host functions of a binary, loaded into this process."""

import contextlib
import ctypes
import functools
import itertools
import os
import platform

from kernelrig import _extras
from kernelrig.abi.signature import HostCode, Signature
from kernelrig.errors import DeviceError

# A function's entry is `const char* ENTRY(const char* packed, void* stream)`. It returns null, or
# why the function failed. Beside it lies what it has been seen to do: see `compilers/host_runtime`.
ENTRY_PREFIX = "kernelrig_entry_"
HABITS_SUFFIX = "_habits"

_loads = itertools.count()


class _Habits(ctypes.Structure):
    _fields_ = (("waits", ctypes.c_char_p), ("allocates", ctypes.c_char_p))


class HostFunction:
    def __init__(self, host: HostCode, signature: Signature) -> None:
        library = _library(host)
        self.signature = signature
        self.address = ctypes.cast(library[signature.symbol], ctypes.c_void_p).value or 0
        self._habits = _Habits.in_dll(library, signature.symbol + HABITS_SUFFIX)

    @property
    def waits_in(self) -> str:
        """The CUDA call in which it has waited for the device, if it ever has."""
        return (self._habits.waits or b"").decode()

    @property
    def allocates_in(self) -> str:
        """The CUDA call in which it has allocated or freed memory, if it ever has."""
        return (self._habits.allocates or b"").decode()


def is_nvidias(library: str) -> bool:
    """Whether it is one that may lie in a wheel, where only `cuda.pathfinder` looks."""
    return library in _extras.require("cuda.pathfinder", "cuda").SUPPORTED_NVIDIA_LIBNAMES


@functools.cache
def _library(host: HostCode) -> ctypes.CDLL:
    """It is loaded once and stays, as a graph may launch its kernels at any later time."""
    if host.machine != platform.machine():
        raise DeviceError(
            f"this host code was built for {host.machine}, and this machine is "
            f"{platform.machine()}: tune and ship on one like this"
        )
    for name in filter(is_nvidias, host.libraries):
        pathfinder = _extras.require("cuda.pathfinder", "cuda")
        with contextlib.suppress(pathfinder.DynamicLibNotFoundError):  # the loader will name it
            pathfinder.load_nvidia_dynamic_lib(name)
    # The loader takes two libraries with one path for the same, and descriptors are used again. So
    # each load spells its number into the path, in binary, with parts that mean nothing.
    unique = f"{next(_loads):b}".replace("0", "//").replace("1", "./")
    with os.fdopen(os.memfd_create("kernelrig host code"), "wb") as file:
        file.write(host.code)
        file.flush()
        path = f"/proc/self/fd/{unique}{file.fileno()}"
        try:
            return ctypes.CDLL(path)
        except OSError as error:
            reason = str(error).replace(path, "it")
            raise DeviceError(f"cannot load the host code on this machine: {reason}") from None
