"""Unpacking clang offload bundles, which hold one code object for each of several targets."""

import hashlib
import struct

from kernelrig.abi import compression
from kernelrig.errors import FormatError

PLAIN_MAGIC = b"__CLANG_OFFLOAD_BUNDLE__"
COMPRESSED_MAGIC = b"CCOB"
MAX_ENTRIES = 1024

_COUNT = struct.Struct("<24xQ")
_ENTRY = struct.Struct("<QQQ")  # offset, size, and the length of the name that follows
_VERSION_AND_METHOD = struct.Struct("<4xHH")
# By version: the file's size (from version 2), the unpacked size, and half of its MD5 digest.
_COMPRESSED_HEADERS = {
    1: struct.Struct("<8xI8s"),
    2: struct.Struct("<8xII8s"),
    3: struct.Struct("<8xQQ8s"),
}
_METHODS: dict[int, compression.Method] = {0: "zlib", 1: "zstd"}


def device_entries(data: bytes) -> list[tuple[str, bytes]]:
    """The name and contents of each device entry of a plain or compressed bundle."""
    try:
        return _entries(_decompress(data) if data.startswith(COMPRESSED_MAGIC) else data)
    except struct.error:
        raise FormatError("the offload bundle's header is cut short") from None


def _entries(data: bytes) -> list[tuple[str, bytes]]:
    if not data.startswith(PLAIN_MAGIC):
        raise FormatError("the compressed data is not a binary offload bundle")
    (count,) = _COUNT.unpack_from(data)
    if count > MAX_ENTRIES:
        raise FormatError(f"the offload bundle claims {count} entries: the limit is {MAX_ENTRIES}")
    entries = []
    at = end = _COUNT.size
    total_nbytes = 0
    for _ in range(count):
        offset, nbytes, name_nbytes = _ENTRY.unpack_from(data, at)
        name_at = at + _ENTRY.size
        at = name_at + name_nbytes
        end = max(end, at, offset + nbytes)
        total_nbytes += nbytes
        if max(end, total_nbytes) > len(data):
            raise FormatError(
                f"the offload bundle is cut short or damaged: it has {len(data)} bytes "
                f"and its entries need {max(end, total_nbytes)}"
            )
        name = data[name_at:at].decode(errors="replace")
        if nbytes and not name.startswith("host-"):
            entries.append((name, data[offset : offset + nbytes]))
    _check_tail(data, end)
    return entries


def _decompress(data: bytes) -> bytes:
    version, method = _VERSION_AND_METHOD.unpack_from(data)
    header = _COMPRESSED_HEADERS.get(version)
    if header is None:
        raise FormatError(f"expected a compressed offload bundle of version 1 to 3, got {version}")
    *file_nbytes, nbytes, digest = header.unpack_from(data)
    end = file_nbytes[0] if file_nbytes else len(data)
    if end > len(data):
        raise FormatError(f"the offload bundle is cut short: it has {len(data)} of {end} bytes")
    if method not in _METHODS:
        raise FormatError(f"expected an offload bundle packed by zlib or zstd, got method {method}")
    _check_tail(data, end)
    packed = data[header.size : end]
    plain = compression.unpack("the offload bundle", packed, _METHODS[method], nbytes)
    if hashlib.md5(plain, usedforsecurity=False).digest()[:8] != digest:
        raise FormatError("the offload bundle is damaged: its checksum does not match")
    return plain


def _check_tail(data: bytes, end: int) -> None:
    """Padding may follow a bundle. Anything else is refused, as it would go unread."""
    if data.count(0, end) != len(data) - end:
        raise FormatError(
            f"more data follows the offload bundle, which ends at byte {end}: "
            "split a file of several bundles first"
        )
