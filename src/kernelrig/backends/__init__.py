"""The back ends, behind one protocol.

Each is a module with `describe() -> list[DeviceInfo]` and `connect(info) -> Backend`.
"""

import functools
import importlib

from kernelrig.backends.protocol import Backend, DeviceInfo
from kernelrig.backends.traits import TRAITS
from kernelrig.errors import ArgumentError, DeviceError, DriverError, unknown

NAMES = ("cuda", "hip", "opencl")  # in order of preference


@functools.cache
def _enumerate(backend: str) -> tuple[tuple[DeviceInfo, ...], DeviceError | str]:
    """A back end's devices, and the reason if it has none."""
    try:
        return tuple(importlib.import_module(f"{__name__}.{backend}").describe()), "no device"
    except DeviceError as error:
        return (), error.with_traceback(None)


def present(backend: str | None = None) -> list[DeviceInfo]:
    """The usable devices, best first."""
    return [info for name in ([backend] if backend else NAMES) for info in _enumerate(name)[0]]


def unusable_drivers() -> dict[str, DriverError]:
    """For each back end whose driver is installed but cannot be used, the reason."""
    reasons = {name: _enumerate(name)[1] for name in NAMES}
    return {name: reason for name, reason in reasons.items() if isinstance(reason, DriverError)}


def framework_gpus() -> list[DeviceInfo]:
    """The GPUs that torch, CuPy and JAX can use, in the order in which they number them."""
    shared = (present(name) for name in NAMES if TRAITS[name].dlpack_types)
    return next(filter(None, shared), [])


def locate(address: int) -> str:
    """The id of the device that holds an address from the CUDA Array Interface."""
    first = find("cuda")
    if not address:  # an empty array
        return first.id
    return f"cuda:{importlib.import_module(f'{__name__}.cuda').device_index_of(address)}"


def find(spec: str | None = None) -> DeviceInfo:
    """The device that `spec` names ("cuda:0", "opencl"), or else the best one."""
    if spec is None:
        for name in NAMES:
            if found := _enumerate(name)[0]:
                return found[0]
        reasons = "".join(f"\n  {name}: {_enumerate(name)[1]}" for name in NAMES)
        raise DeviceError(
            f"no usable device.{reasons}\nWithout a GPU: pip install 'kernelrig[cpu]' on Linux "
            "x86-64; elsewhere pip install 'kernelrig[opencl]' and apt install pocl-opencl-icd."
        )
    name, _, index = spec.strip().lower().partition(":")
    if name not in NAMES:
        raise unknown("back end", name, NAMES)
    if index and not index.isdecimal():
        raise ArgumentError(f"a device is written like '{name}:0', got {spec!r}")
    found, reason = _enumerate(name)
    if not found:
        raise DeviceError(f"{spec} is not available: {reason}")
    if int(index or 0) >= len(found):
        raise DeviceError(f"there is no {spec}; there are: {', '.join(d.id for d in found)}")
    return found[int(index or 0)]


def connect(info: DeviceInfo) -> Backend:
    backend: Backend = importlib.import_module(f"{__name__}.{info.backend}").connect(info)
    return backend
