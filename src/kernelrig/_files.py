"""Where kernelrig keeps its cache, and how it writes a file without ever leaving half of one."""

import os
from pathlib import Path

import platformdirs


def cache_root() -> Path:
    """The user's cache, which `KERNELRIG_CACHE` moves. It may be missing, or read-only."""
    return Path(os.environ.get("KERNELRIG_CACHE") or platformdirs.user_cache_dir("kernelrig"))


def cache_directory(name: str) -> Path:
    """A folder of the cache, made if need be."""
    path = cache_root() / name
    path.mkdir(parents=True, exist_ok=True)
    return path


def as_utf8(text: str) -> str:
    """`text`, with an escape for each byte of a file's name that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` with `data`. Readers, and a failure midway, see the old file or the new."""
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
