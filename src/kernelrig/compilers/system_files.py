"""Headers and libraries that a compiler reads in place, as they are too many for a snapshot.

Their contents are hashed, so an edit still rebuilds. Each hash is kept on disk under the sizes and
times of the files, and after the first it costs one `stat` of each file.
"""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import msgspec

from kernelrig import _files
from kernelrig.abi.signature import digest_of
from kernelrig.errors import ArgumentError

_MAX_ENTRIES = 500_000  # files and folders under one folder

_Stamp: TypeAlias = tuple[str, int, int, int, int]  # a path, and what an edit to its file changes

_HEADER = re.compile(r"[^.]+|[^.].*\.(?:h|hh|hpp|hxx|cuh|inl|inc|ipp|tcc|def)")
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n\0]{1,255})[">]')
_SETTLED_NS = 2 * 10**9  # a file may change again within one tick of its file system's clock


class SystemFiles(msgspec.Struct, frozen=True):
    """Every header under `folders`, and single `files`. `digest` is that of their contents."""

    folders: tuple[str, ...]
    files: tuple[str, ...]
    digest: str


class _Contents(msgspec.Struct, frozen=True):
    digest: str
    includes: list[tuple[str, str]]  # the folder and the name of those that may lead elsewhere


def hashed(folders: Sequence[str], files: Sequence[str]) -> SystemFiles:
    """`files` grows by all that a header includes from outside the folders."""
    for folder in folders:
        if not Path(folder).is_dir():
            raise ArgumentError(f"system_include= takes folders, and there is none at {folder}")
    roots, digests = [*folders, *files], []
    for root in roots:  # the loop appends to it
        contents = _contents(root)
        digests.append(contents.digest)
        for here, name in contents.includes:
            roots += [path for path in unlisted([name], folders, here) if path not in roots]
    return SystemFiles(tuple(folders), tuple(roots[len(folders) :]), digest_of(digests))


@contextlib.contextmanager
def unchanged(system: SystemFiles | None) -> Iterator[None]:
    """A compile's binary, and also its errors, count only if it read what was hashed."""
    try:
        yield
    finally:
        if system and hashed(system.folders, system.files).digest != system.digest:
            raise ArgumentError(
                f"a file in {', '.join(system.folders or system.files)} has changed since the run "
                "began, or differs on the machine that compiles: run again, or move its folder "
                "from system_include= to include="
            )


def unlisted(names: Iterable[str], folders: Sequence[str], here: str | None = None) -> list[str]:
    """The files that includes of `names` could mean, and that no folder's own hash covers."""
    bases = [here, *folders] if here else folders
    paths = (os.path.realpath(Path(base, name)) for name in sorted(names) for base in bases)
    return [
        path
        for path in dict.fromkeys(paths)
        if not any(path.startswith(f"{f}/") and _is_listed(path[len(f) + 1 :]) for f in folders)
        and os.path.isfile(path)  # noqa: PTH113 - it never raises
    ]


def _is_listed(name: str) -> bool:
    """Whether a path within a folder is among those that are hashed with the folder."""
    *folders, file = name.split("/")
    return all(each[:1] not in ("", ".") for each in folders) and bool(_HEADER.fullmatch(file))


def _contents(root: str) -> _Contents:
    try:
        stamps = sorted(_walk(root)) if Path(root).is_dir() else [_stamp(root, Path(root).stat())]
        with contextlib.suppress(OSError, msgspec.DecodeError):  # not there yet
            return msgspec.msgpack.decode(_entry(stamps).read_bytes(), type=_Contents)
        started_ns = time.time_ns()
        contents = _read(root, [path for path, *_ in stamps])
    except OSError as error:
        raise ArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
    if all(changed_ns < started_ns - _SETTLED_NS for _, changed_ns, *_ in stamps):
        # A full or read-only cache only costs time, as does a name that is not UTF-8.
        with contextlib.suppress(OSError, UnicodeEncodeError):
            _files.write_atomically(_entry(stamps), msgspec.msgpack.encode(contents))
    return contents


def _stamp(path: str, stat: os.stat_result) -> _Stamp:
    return path, stat.st_ctime_ns, stat.st_mtime_ns, stat.st_size, stat.st_ino


def _entry(stamps: Sequence[_Stamp]) -> Path:
    return _files.cache_directory("system_files") / digest_of(stamps)


def _walk(root: str) -> list[_Stamp]:
    """Follows links, but none back to a folder that it is in, and none into our own cache."""
    cache = os.path.realpath(_files.cache_root())
    unvisited, stamps, count = [(root, frozenset([root, cache]))], [], 0
    while unvisited:
        folder, around = unvisited.pop()
        descriptor = os.open(folder, os.O_DIRECTORY)  # so that no stat walks the whole path again
        try:
            entries = list(os.scandir(descriptor))
            if (count := count + len(entries)) > _MAX_ENTRIES:
                raise ArgumentError(f"{root}: a system_include= may hold {_MAX_ENTRIES} files")
            for entry in entries:
                path = f"{folder}/{entry.name}"
                if entry.is_file() and _HEADER.fullmatch(entry.name):
                    stamps.append(_stamp(path, entry.stat()))
                elif entry.is_dir() and not entry.name.startswith("."):
                    real = os.path.realpath(path) if entry.is_symlink() else path
                    unvisited += [] if real in around else [(path, around | {real})]
        finally:
            os.close(descriptor)
    return stamps


def _read(root: str, paths: Sequence[str]) -> _Contents:
    digest, includes = hashlib.sha256(), set()
    for path in paths:
        digest.update(os.fsencode(path.removeprefix(root)))
        with Path(path).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
            file.seek(0)
            text = b"" if b"\0" in file.peek() else file.read()  # a library includes nothing
        for name in map(os.fsdecode, _INCLUDE.findall(text)):
            if path == root or not _is_listed(name):
                includes.add((str(Path(path).parent), name))
    listed = set(paths)
    inside = {(d, name) for d, name in includes if os.path.normpath(Path(d, name)) in listed}
    return _Contents(digest.hexdigest(), sorted(includes - inside))
