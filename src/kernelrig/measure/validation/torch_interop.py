"""Giving arrays to the functions of an op that are written `on="torch"`."""

import contextlib
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any

from kernelrig import _extras
from kernelrig.abi.dtypes import HostArray
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device


def torch_drives(device: Device) -> bool:
    if device._backend.dlpack_device is None or importlib.util.find_spec("torch") is None:
        return False
    return bool(_extras.require("torch", "torch").cuda.is_available())


def clear_last_error(device: Device) -> None:
    """In a failed capture, an extension may have ignored an error that torch would raise later.

    torch reads the runtime's last error, and so clears it, whenever it launches a kernel.
    """
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        with contextlib.suppress(RuntimeError):
            torch.ones(1, device=f"cuda:{device.info.index}")


def suited_kind(device: Device, offered: Mapping[str, object]) -> str | None:
    """Which `on=` to use on `device`, among an op's references or among its baselines."""
    if "torch" in offered and (len(offered) == 1 or torch_drives(device)):
        return "torch"
    return next((on for on in ("numpy", "plan") if on in offered), None)


def to_torch(array: HostArray | DeviceArray) -> Any:
    """A tensor over the same memory."""
    torch = _extras.require("torch", "torch")
    if isinstance(array, DeviceArray):
        return torch.from_dlpack(array)
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.dtype.itemsize}"))  # an ml_dtypes type
    return bits.view(getattr(torch, array.dtype.name))


def copy_for(on: str, array: DeviceArray) -> Any:
    """A copy that a user's function may change: a tensor on the device, if torch drives that."""
    if on == "torch" and torch_drives(array.device):
        return to_torch(array).clone()
    return to_torch(array.numpy()) if on == "torch" else array.numpy()
