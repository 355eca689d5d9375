"""The files on which an `@op.candidate` function depends, beyond what its fingerprint covers."""

import contextlib
import importlib.util
import sys
import types
from collections.abc import Iterator
from pathlib import Path

from kernelrig._installed import is_installed
from kernelrig.compilers.source import KERNEL_SUFFIXES
from kernelrig.ops.fingerprint import reached_by
from kernelrig.ops.imports import packages_imported_by

_COMPILED_CODE = (*KERNEL_SUFFIXES, ".so")


def file_stamps(function: object, folder: Path) -> list[tuple[str, int, int]]:
    """The name, size and time of change of each library, extension and kernel file that it names.

    A package stands for all of its files, as installing another version rewrites them all.
    """
    files = {file for value in reached_by(function) for file in _files_of(value, folder)}
    stamps = set()
    for file in files:
        with contextlib.suppress(OSError, ValueError):  # any string may look like a file's name
            status = file.stat()
            stamps.add((file.name, status.st_size, status.st_mtime_ns))
    return sorted(stamps)


def _files_of(value: object, folder: Path) -> Iterator[Path]:
    if isinstance(value, str | Path):
        if str(value).endswith(_COMPILED_CODE):
            yield from (folder / value, Path(value))
        return
    for origin in _origins(value):
        if origin and (is_installed(origin) or origin.endswith(_COMPILED_CODE)):
            yield Path(origin)


def _origins(value: object) -> Iterator[str | None]:
    """The files of the modules that `value` is, comes from, or imports."""
    if isinstance(value, types.ModuleType):
        yield vars(value).get("__file__")
    elif isinstance(value, types.CodeType):
        for name in packages_imported_by(value):
            with contextlib.suppress(ImportError, ValueError):
                spec = importlib.util.find_spec(name)
                yield spec.origin if spec else None
    elif callable(value) and isinstance(module := getattr(value, "__module__", None), str):
        yield getattr(sys.modules.get(module), "__file__", None)
