"""Compiling through a cache on disk, which any number of processes may share."""

import contextlib
import hashlib
import importlib
from pathlib import Path
from typing import Protocol, cast

import msgspec

from kernelrig import _files
from kernelrig.abi.signature import Binary, digest_of
from kernelrig.compilers.unit import Unit

FORMAT = 1  # raise it whenever the same unit would give another Binary
_CHECKSUM_NBYTES = 32


class _Compiler(Protocol):
    """What the module named for each back end provides."""

    def version(self, arch: str) -> str: ...
    def build(self, unit: Unit) -> Binary: ...


def _compiler(name: str) -> _Compiler:
    return cast(_Compiler, importlib.import_module(f"{__package__}.{name}"))


def compiler_version(backend: str, arch: str) -> str:
    return _compiler(backend).version(arch)


def build(unit: Unit) -> Binary:
    if unit.snapshot.prebuilt is not None:
        return _compiler("prebuilt").build(unit)
    name = digest_of(FORMAT, unit.key(), compiler_version(unit.backend, unit.arch))
    with contextlib.suppress(OSError):  # not there yet
        stored = _entry(name).read_bytes()
        checksum, payload = stored[:_CHECKSUM_NBYTES], stored[_CHECKSUM_NBYTES:]
        if hashlib.sha256(payload).digest() == checksum:
            return msgspec.msgpack.decode(payload, type=Binary)
    binary = _compiler(unit.backend).build(unit)
    payload = msgspec.msgpack.encode(binary)
    with contextlib.suppress(OSError):  # a full or read-only cache only costs time
        _files.write_atomically(_entry(name), hashlib.sha256(payload).digest() + payload)
    return binary


def _entry(name: str) -> Path:
    return _files.cache_directory("binaries") / name
