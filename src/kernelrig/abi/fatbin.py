"""Unpacking CUDA fat binaries, which hold cubins and PTX for several architectures."""

import struct

from kernelrig.abi import compression
from kernelrig.errors import FormatError

MAGIC = b"\x50\xed\x55\xba"
MAX_ENTRIES = 1024

_HEADER = struct.Struct("<4xHHQ")  # version, its own size, and that of all entries
# Kind, its own size, that of the padded contents, their exact size if packed, flags, unpacked size.
_ENTRY = struct.Struct("<H2xIQI20xQ8xQ")
_PTX, _CUBIN = 1, 2
_METHODS: dict[int, compression.Method] = {0x2000: "lz4", 0x8000: "zstd"}  # by flag


def entries(data: bytes) -> list[tuple[str, bytes]]:
    """A label and the contents of each cubin and PTX entry. Those for link-time use are skipped."""
    try:
        return _entries(data)
    except struct.error:
        raise FormatError("the fat binary is cut short in a header") from None


def _entries(data: bytes) -> list[tuple[str, bytes]]:
    version, at, nbytes = _HEADER.unpack_from(data)
    if version != 1 or at < _HEADER.size:
        raise FormatError(f"expected a fat binary of version 1, got {version}, or a damaged header")
    end = at + nbytes
    if end > len(data):
        raise FormatError(f"the fat binary is cut short: it has {len(data)} of {end} bytes")
    if data.count(0, end) != len(data) - end:
        raise FormatError(
            f"more data follows the fat binary, which ends at byte {end}: "
            "split a file of several fat binaries first"
        )
    found, total_nbytes, count = [], 0, 0
    while at < end:
        kind, header_nbytes, stored, packed, flags, unpacked = _ENTRY.unpack_from(data, at)
        start, count = at + header_nbytes, count + 1
        at = start + stored
        if header_nbytes < _ENTRY.size or at > end or packed > stored:
            raise FormatError(f"the sizes of the fat binary's entry {count} are damaged")
        if count > MAX_ENTRIES:
            raise FormatError(f"the fat binary has more entries than the limit of {MAX_ENTRIES}")
        if kind not in (_PTX, _CUBIN):
            continue
        method = next((name for flag, name in _METHODS.items() if flags & flag), None)
        total_nbytes += unpacked if method else stored
        compression.check_size("the fat binary", total_nbytes)
        if method:
            contents = compression.unpack(
                "the fat binary", data[start : start + packed], method, unpacked
            )
        else:
            contents = data[start:at]
        found.append((str(count), contents))
    return found
