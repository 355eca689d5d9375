"""Compiling through a cache on disk, which any number of processes may share."""

import contextlib
import hashlib
from pathlib import Path

import msgspec

from kernelrig import _files
from kernelrig.abi.signature import Binary, digest_of
from kernelrig.compilers import progress, registry, system_files
from kernelrig.compilers.unit import Unit

FORMAT = 3  # raise it whenever the same unit would give another Binary
_CHECKSUM_NBYTES = 32


def build(unit: Unit) -> Binary:
    name = digest_of(FORMAT, unit.key(), registry.version_for(unit))
    with contextlib.suppress(OSError):  # not there yet
        stored = _entry(name).read_bytes()
        checksum, payload = stored[:_CHECKSUM_NBYTES], stored[_CHECKSUM_NBYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            return msgspec.msgpack.decode(payload, type=Binary)
    with progress.shown(unit), system_files.unchanged(unit.snapshot.system):
        binary = registry.named(registry.name_for(unit)).build(unit)
    payload = msgspec.msgpack.encode(binary)
    with contextlib.suppress(OSError):  # a full or read-only cache only costs time
        _files.write_atomically(_entry(name), hashlib.sha256(payload).digest() + payload)
    return binary


def _entry(name: str) -> Path:
    return _files.cache_directory("binaries") / name
