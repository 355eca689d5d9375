"""Which arrays of a call share memory with one that it writes."""

import itertools
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import msgspec
import numpy as np

from kernelrig.abi.dtypes import HostArray
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.strides import same_layout
from kernelrig.plan.interface import Interface

_MAX_WORK: Any = (
    10_000  # on whether interleaved views share an element; after that, they count as such
)
_BASE = 1 << 40  # NumPy takes no null address, and OpenCL's count from 0


class Overlap(msgspec.Struct, frozen=True):
    """It is `in_place` if an output has just the address, type and layout of a read-only input."""

    written: str
    other: str
    in_place: bool


def overlaps(interface: Interface, arrays: Mapping[str, DeviceArray]) -> Iterator[Overlap]:
    order = ("out", "inout", "in")
    specs = [spec for spec in interface.arrays if spec.name in arrays]
    specs.sort(key=lambda spec: order.index(spec.role))
    for written, other in itertools.combinations(specs, 2):
        a, b = arrays[written.name], arrays[other.name]
        if written.role != "in" and _share_elements(a, b):
            is_same = (a._span.address, a.dtype, a.shape) == (b._span.address, b.dtype, b.shape)
            is_same = is_same and same_layout(a.shape, a.strides, b.strides)
            is_probed = (written.role, other.role) == ("out", "in")
            yield Overlap(written.name, other.name, is_same and is_probed)


def _share_elements(a: DeviceArray, b: DeviceArray) -> bool:
    if not (a.size and b.size and a._overlaps(b)):
        return False
    try:
        return np.shares_memory(_stand_in(a), _stand_in(b), max_work=_MAX_WORK)
    except np.exceptions.TooHardError:
        return True


def _stand_in(array: DeviceArray) -> HostArray:
    """An array with the same layout, for NumPy to reason about. It is never read."""
    itemsize = array.dtype.itemsize
    interface = {
        "version": 3,
        "data": (_BASE + array._span.address, True),
        "typestr": f"V{itemsize}",
        "shape": array.shape,
        "strides": tuple(stride * itemsize for stride in array.strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
