"""One buffer, divided into named pieces that lie end to end or share memory."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple, Protocol

import ml_dtypes  # noqa: F401  (teaches NumPy names such as "bfloat16")
import numpy as np
import numpy.typing as npt

from kernelrig.errors import ArgumentError

__all__ = ["Layout", "array", "part", "sequence", "union"]

MAX_DEPTH = 64  # of sequences and unions inside one another
_MIN_NBYTES = 4  # some back ends cannot allocate nothing
_MAX_ELEMENT_ALIGNMENT = 16  # that of float4 and double2
_MAX_DEVICE_ALIGNMENT = 4096


class DeviceBuffer(Protocol):
    """What a layout needs of a device array."""

    @property
    def nbytes(self) -> int: ...

    @property
    def alignment(self) -> int:
        """The largest power of two that divides the address, up to 4096."""

    def window(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Any:
        """A contiguous array over the same memory, `offset` bytes in."""


class Allocator(Protocol):
    """What a layout needs of a device."""

    def empty(self, shape: tuple[int, ...], dtype: str, /, *, align: int) -> Any: ...


class _Piece(NamedTuple):
    offset: int | None
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Layout:
    """Where named pieces lie in a buffer. Made by `part`, `array`, `sequence` and `union`."""

    size: int
    alignment: int
    _pieces: dict[str, _Piece] = field(repr=False)
    _depth: int = field(default=0, repr=False)

    @property
    def required_size(self) -> int:
        """The bytes that a buffer must have: `size`, and at least 4."""
        return max(self.size, _MIN_NBYTES)

    @property
    def offsets(self) -> dict[str, int | None]:
        """Each piece's byte offset, or None for an empty one."""
        return {name: piece.offset for name, piece in self._pieces.items()}

    def allocate(self, dev: Allocator | None = None) -> Any:
        """An uninitialised uint8 buffer that `carve` accepts, on `dev` or else on the host."""
        if isinstance(dev, str):
            raise ArgumentError(f"allocate takes a device, not its name: pass kr.device({dev!r})")
        if dev is not None:
            return dev.empty((self.required_size,), "uint8", align=self.alignment)
        roomy = np.empty(self.required_size + self.alignment - 1, np.uint8)
        start = -roomy.ctypes.data % self.alignment
        return roomy[start : start + self.required_size]

    def carve(self, buffer: object) -> dict[str, Any]:
        """A view of `buffer` for each piece, or None for an empty one. Nothing is copied.

        A device array gives device arrays, and a host buffer gives NumPy arrays.
        """
        memory = self._fitting(buffer)
        return {
            name: None if offset is None else memory.window(offset, shape, dtype)
            for name, (offset, shape, dtype) in self._pieces.items()
        }

    def _fitting(self, buffer: Any) -> DeviceBuffer:
        on_device = hasattr(buffer, "window")
        memory: DeviceBuffer = buffer if on_device else _HostBuffer(buffer)
        if memory.nbytes < self.required_size:
            raise ArgumentError(
                f"the layout needs {self.required_size} bytes, got a buffer of {memory.nbytes}"
            )
        if on_device and self.alignment > _MAX_DEVICE_ALIGNMENT:
            raise ArgumentError(
                f"device memory is aligned to at most {_MAX_DEVICE_ALIGNMENT} bytes, "
                f"and the layout asks for {self.alignment}"
            )
        if memory.alignment < self.alignment:
            raise ArgumentError(
                f"the layout needs an address aligned to {self.alignment} bytes, got one aligned "
                f"to {memory.alignment}: layout.allocate() gives a buffer that fits"
            )
        return memory


class _HostBuffer:
    """Host memory behind the interface of a device array."""

    def __init__(self, buffer: Any) -> None:
        try:
            host = buffer if isinstance(buffer, np.ndarray) else np.asarray(memoryview(buffer))
        except (TypeError, ValueError):
            raise ArgumentError(
                f"expected a device array or a host buffer, got {type(buffer).__name__}: "
                "wrap a torch, CuPy or JAX tensor with dev.array(tensor)"
            ) from None
        if not host.flags.forc or host.dtype.hasobject:
            raise ArgumentError("a buffer to carve must be contiguous and hold no Python objects")
        self._bytes = np.asarray(host).ravel("K").view(np.uint8)
        self.nbytes = host.nbytes
        self.alignment = host.ctypes.data & -host.ctypes.data

    def window(self, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return np.ndarray(shape, dtype, self._bytes, offset)


def part(name: str, nbytes: int, align: int = 256) -> Layout:
    """A piece of `nbytes` bytes, viewed as uint8."""
    return array(name, "uint8", nbytes, align)


def array(
    name: str, dtype: npt.DTypeLike, shape: int | Sequence[int], align: int | None = None
) -> Layout:
    """A contiguous array, aligned to its element type or to `align`, whichever is larger."""
    if not isinstance(name, str):
        raise ArgumentError(f"a workspace piece's name must be a string, got {name!r}")
    element = _element_type(name, dtype)
    extents: tuple[Any, ...] = tuple(shape) if isinstance(shape, Sequence) else (shape,)
    if not all(isinstance(extent, Integral) and int(extent) >= 0 for extent in extents):
        raise ArgumentError(f"the size of {name!r} must be integers of 0 or more, got {shape!r}")
    if align is not None and not (
        isinstance(align, Integral) and align > 0 and align.bit_count() == 1
    ):
        raise ArgumentError(f"the alignment of {name!r} must be a power of two, got {align!r}")
    extents = tuple(map(int, extents))
    size = math.prod(extents) * element.itemsize
    # A type's alignment divides its size. NumPy's own figure is too low for vectors and complex.
    natural = math.gcd(element.itemsize, _MAX_ELEMENT_ALIGNMENT)
    piece = _Piece(0 if size else None, extents, element)
    return Layout(size, max(natural, int(align or 1)), {name: piece})


def sequence(*members: Layout) -> Layout:
    """Members end to end, each aligned. An empty one adds no padding."""
    _check_members(members)
    starts = []
    end = 0
    for member in members:
        start = end + -end % member.alignment if member.size else end
        starts.append(start)
        end = start + member.size
    return _combine(members, starts, end)


def union(*members: Layout) -> Layout:
    """Members that start at one address, for data that is never live at the same time."""
    _check_members(members)
    size = max((member.size for member in members), default=0)
    return _combine(members, [0] * len(members), size)


def _element_type(name: str, spec: npt.DTypeLike) -> np.dtype[Any]:
    try:
        element: np.dtype[Any] = np.dtype(spec)
    except (TypeError, ValueError, SyntaxError) as error:
        raise ArgumentError(f"the type of {name!r} must be a NumPy type: {error}") from None
    if spec is None or element.hasobject or element.itemsize == 0:
        raise ArgumentError(f"the type of {name!r} must be plain data with a size, got {spec}")
    return element


def _check_members(members: Iterable[object]) -> None:
    for member in members:
        if not isinstance(member, Layout):
            raise ArgumentError(
                f"a member must come from part, array, sequence or union, got {member!r:.60}"
            )
        if member._depth >= MAX_DEPTH:
            raise ArgumentError(
                f"layouts nest at most {MAX_DEPTH} deep: pass many members to one call instead"
            )


def _combine(members: Sequence[Layout], starts: Sequence[int], size: int) -> Layout:
    pieces: dict[str, _Piece] = {}
    for member, start in zip(members, starts, strict=True):
        for name, (offset, shape, dtype) in member._pieces.items():
            if name in pieces:
                raise ArgumentError(f"two workspace pieces are named {name!r}")
            pieces[name] = _Piece(None if offset is None else start + offset, shape, dtype)
    alignment = max((member.alignment for member in members), default=1)
    depth = 1 + max((member._depth for member in members), default=0)
    return Layout(size, alignment, pieces, depth)
