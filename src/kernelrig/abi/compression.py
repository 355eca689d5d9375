"""Unpacking compressed device code, within a limit on its size."""

import zlib
from typing import Literal, TypeAlias

from kernelrig.errors import FormatError

Method: TypeAlias = Literal["lz4", "zlib", "zstd"]

MAX_UNPACKED_NBYTES = 256 << 20


def check_size(container: str, nbytes: int) -> None:
    if nbytes > MAX_UNPACKED_NBYTES:
        raise FormatError(
            f"{container} unpacks to {nbytes} bytes: the limit is {MAX_UNPACKED_NBYTES}"
        )


def unpack(container: str, packed: bytes, method: Method, nbytes: int) -> bytes:
    """Exactly `nbytes` bytes. `container` names the file's kind in errors."""
    import lz4.block  # here, so that reading a plain cubin does not pay for these two
    import zstandard

    check_size(container, nbytes)
    try:
        if method == "zlib":
            plain = zlib.decompressobj().decompress(packed, nbytes + 1)
        elif method == "zstd":
            decompressor = zstandard.ZstdDecompressor(max_window_size=MAX_UNPACKED_NBYTES)
            plain = decompressor.stream_reader(packed).read(nbytes + 1)
        else:
            plain = lz4.block.decompress(packed, uncompressed_size=nbytes)
    except (zlib.error, zstandard.ZstdError, lz4.block.LZ4BlockError) as error:
        raise FormatError(f"{container}'s compressed data is damaged: {error}") from None
    if len(plain) != nbytes:
        raise FormatError(f"{container} is damaged: its unpacked size does not match")
    return plain
