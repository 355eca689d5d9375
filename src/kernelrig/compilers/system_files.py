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

import msgspec

from kernelrig import _files
from kernelrig.abi.signature import digest_of
from kernelrig.errors import ArgumentError

MAX_ENTRIES = 500_000  # files and folders under one folder

_HEADER_SUFFIXES = {"h", "hh", "hpp", "hxx", "cuh", "inl", "inc", "ipp", "tcc", "def"}
_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*["<]([^">\n\0]{1,255})[">]')
_SETTLED_NS = 2 * 10**9  # a file may change again within one tick of its file system's clock


class SystemFiles(msgspec.Struct, frozen=True):
    """Every header under `folders`, and single `files`. `digest` is that of their contents."""

    folders: tuple[str, ...]
    files: tuple[str, ...]
    digest: str

    def check_unchanged(self) -> None:
        """After compiling: what was hashed must be what the compiler has read."""
        if hashed(self.folders, self.files).digest != self.digest:
            listed = ", ".join(self.folders or self.files)
            raise ArgumentError(
                f"a file in {listed} has changed since the run began, or differs on the machine "
                "that compiles: run again, or move its folder from system_include= to include="
            )


class _Contents(msgspec.Struct, frozen=True):
    digest: str
    includes: list[tuple[str, str]]  # the folder and the name of those that may lead elsewhere


def hashed(folders: Sequence[str], files: Sequence[str]) -> SystemFiles:
    """`files` grows by all that a header includes from outside the folders."""
    for folder in folders:
        if not Path(folder).is_dir():
            raise ArgumentError(f"system_include= takes folders, and there is none at {folder}")
    roots, digests = [*folders, *files], []
    for root in roots:  # which grows meanwhile
        contents = _contents(root)
        digests.append(contents.digest)
        for here, name in contents.includes:
            roots += [path for path in unlisted([name], folders, here) if path not in roots]
    return SystemFiles(tuple(folders), tuple(roots[len(folders) :]), digest_of(digests))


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
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    is_plain = not name.startswith((".", "/")) and "/." not in name
    return is_plain and (not dot or suffix in _HEADER_SUFFIXES)


def _contents(root: str) -> _Contents:
    try:
        files = sorted(_walk(root)) if Path(root).is_dir() else [(root, Path(root).stat())]
        stamps = [(path, s.st_size, s.st_mtime_ns, s.st_ctime_ns, s.st_ino) for path, s in files]
        with contextlib.suppress(OSError, msgspec.DecodeError):  # not there yet
            return msgspec.msgpack.decode(_entry(stamps).read_bytes(), type=_Contents)
        started_ns = time.time_ns()
        contents = _read(root, [path for path, _ in files])
    except OSError as error:
        raise ArgumentError(f"cannot read {error.filename}: {error.strerror}") from None
    if all(stat.st_ctime_ns < started_ns - _SETTLED_NS for _, stat in files):
        with contextlib.suppress(OSError):  # a full or read-only cache only costs time
            _files.write_atomically(_entry(stamps), msgspec.msgpack.encode(contents))
    return contents


def _entry(stamps: object) -> Path:
    return _files.cache_directory("system_files") / digest_of(stamps)


def _walk(root: str) -> Iterator[tuple[str, os.stat_result]]:
    """Follows links, but none back to a folder that it is in, and none into our own cache."""
    cache = os.path.realpath(_files.cache_directory(""))
    unvisited, count = [(root, frozenset([root, cache]))], 0
    while unvisited:
        folder, around = unvisited.pop()
        for entry in list(os.scandir(folder)):
            if (count := count + 1) > MAX_ENTRIES:
                raise ArgumentError(
                    f"{root}: a system_include= folder may hold {MAX_ENTRIES} files"
                )
            if entry.is_dir():
                real = os.path.realpath(entry.path) if entry.is_symlink() else entry.path
                if real not in around and not entry.name.startswith("."):
                    unvisited.append((entry.path, around | {real}))
            elif _is_listed(entry.name) and entry.is_file():
                yield entry.path, entry.stat()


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
