"""A kernel's arguments, packed into the bytes that the device reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np

from kernelrig.abi.dtypes import DType, DTypeLike, dtype_of, kind_of, scalar_bytes
from kernelrig.errors import ArgumentError, unknown

MAX_NBYTES = 1 << 20  # far above any device's limit (CUDA's is 32764)
_POINTER = np.dtype(np.uint64)


class Argument(NamedTuple):
    """One value's bytes, and their offset in the buffer."""

    name: str
    offset: int
    data: bytes


@dataclass(slots=True)
class _Slot:
    name: str
    dtype: DType
    is_pointer: bool
    offset: int
    data: bytes | None = None

    def fill(self, value: object) -> None:
        try:
            if isinstance(value, bytes) and kind_of(self.dtype) == "struct":
                if len(value) != self.dtype.itemsize:
                    raise ArgumentError(f"got {len(value)} bytes for its {self.dtype.itemsize}")
                self.data = value
            else:
                self.data = scalar_bytes(value, self.dtype)
        except ArgumentError as error:
            expected = "a pointer" if self.is_pointer else self.dtype
            raise ArgumentError(f"argument {self.name!r} is {expected}, {error}") from None

    def describe(self, with_value: bool) -> str:
        if self.data is None:
            return f"{self.name}: <unbound>"
        text = f"{self.name}: {self.data.hex(' ')}"
        is_opaque = kind_of(self.dtype) == "struct" and self.dtype.names is None
        if not with_value or is_opaque:
            return text
        value = np.frombuffer(self.data, self.dtype)[0]
        return f"{text} ({hex(value) if self.is_pointer else str(value)})"


class KernelArguments:
    """Named values, laid out in order with each aligned to its type.

    Padding is zero and the tail is not padded. `packed=True` adds no padding that was not asked
    for, as assembly kernels expect. `log=False` leaves the decoded values out of `str()`.
    """

    def __init__(self, packed: bool = False, log: bool = True) -> None:
        self._packed = packed
        self._log = log
        self._slots: dict[str, _Slot] = {}
        self._nbytes = 0

    def append(
        self,
        name: str,
        value: object,
        dtype: DTypeLike,
        *,
        align: int | None = None,
        offset: int | None = None,
    ) -> None:
        """Add `value` as a `dtype`: "pointer", or any NumPy or ml_dtypes type.

        `align` replaces the type's own alignment, which is its size. `offset` overrides both with
        the place that a compiled kernel gives. A struct needs one of the two; its value is a NumPy
        scalar, a tuple of its fields or its bytes.
        """
        slot = self._next_slot(name, dtype, align, offset)
        slot.fill(value)
        self._add(slot)

    def append_unbound(
        self, name: str, dtype: DTypeLike, *, align: int | None = None, offset: int | None = None
    ) -> None:
        """Like `append`, with the value left for `bind` to give."""
        self._add(self._next_slot(name, dtype, align, offset))

    def bind(self, name: str, value: object) -> None:
        """Give an unbound argument its value, once."""
        slot = self._slot(name)
        if slot.data is not None:
            raise ArgumentError(f"argument {name!r} is already bound")
        slot.fill(value)

    @property
    def is_fully_bound(self) -> bool:
        """Whether every argument has a value."""
        return all(slot.data is not None for slot in self._slots.values())

    @property
    def nbytes(self) -> int:
        """The size of the buffer, unbound arguments included."""
        return self._nbytes

    def __contains__(self, name: object) -> bool:
        return name in self._slots

    def __getitem__(self, name: str) -> Argument:
        slot = self._slot(name)
        if slot.data is None:
            raise _unbound([name])
        return Argument(name, slot.offset, slot.data)

    def __iter__(self) -> Iterator[Argument]:
        if not self.is_fully_bound:
            raise _unbound([name for name, slot in self._slots.items() if slot.data is None])
        return iter([self[name] for name in self._slots])

    def __bytes__(self) -> bytes:
        buffer = bytearray(self._nbytes)
        for _, offset, data in self:
            buffer[offset : offset + len(data)] = data
        return bytes(buffer)

    def __str__(self) -> str:
        lines = []
        end = 0
        for slot in self._slots.values():
            if slot.offset > end:
                lines.append(f"[{end}..{slot.offset - 1}] <padding>")
            end = slot.offset + slot.dtype.itemsize
            lines.append(f"[{slot.offset}..{end - 1}] {slot.describe(self._log)}")
        return "\n".join(lines)

    def _slot(self, name: str) -> _Slot:
        if name not in self._slots:
            raise unknown("argument", name, self._slots)
        return self._slots[name]

    def _add(self, slot: _Slot) -> None:
        self._slots[slot.name] = slot
        self._nbytes = slot.offset + slot.dtype.itemsize

    def _next_slot(
        self, name: str, spec: DTypeLike, align: int | None, offset: int | None
    ) -> _Slot:
        if not isinstance(name, str):
            raise ArgumentError(f"an argument's name must be a string, got {name!r}")
        if name in self._slots:
            raise ArgumentError(f"there is already an argument named {name!r}")
        is_pointer = isinstance(spec, str) and spec == "pointer"
        dtype = _POINTER if is_pointer else dtype_of(spec)
        if dtype.itemsize == 0:
            raise ArgumentError(f"argument {name!r}: the type {dtype} has no size")
        if align is not None and not (
            isinstance(align, Integral) and align > 0 and align.bit_count() == 1
        ):
            raise ArgumentError(f"argument {name!r}: align must be a power of two, got {align!r}")
        if offset is None:
            step = int(align or self._natural_alignment(name, dtype))
            offset = self._nbytes + -self._nbytes % step
        elif not isinstance(offset, Integral) or offset < self._nbytes:
            raise ArgumentError(
                f"argument {name!r}: offset must be an integer of at least {self._nbytes}, "
                f"where the arguments before it end, got {offset!r}"
            )
        if int(offset) + dtype.itemsize > MAX_NBYTES:
            raise ArgumentError(f"argument {name!r} would end past the limit of {MAX_NBYTES} bytes")
        return _Slot(name, dtype, is_pointer, int(offset))

    def _natural_alignment(self, name: str, dtype: DType) -> int:
        if self._packed:
            return 1
        if kind_of(dtype) == "struct":
            raise ArgumentError(
                f"argument {name!r} is a struct and needs align= or offset=: "
                "NumPy's alignment is not the device's (float4 needs 16)"
            )
        return dtype.itemsize  # also for complex numbers, which devices hold as 2-vectors


def _unbound(names: list[str]) -> ArgumentError:
    return ArgumentError(f"no value for {', '.join(map(repr, names))}: call bind() first")
