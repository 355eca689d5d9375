"""Where kernelrig keeps its cache, and how it writes a file without ever leaving half of one."""

import os
from pathlib import Path

import platformdirs


def cache_directory(name: str) -> Path:
    """A folder of the user's cache, made if need be. `KERNELRIG_CACHE` moves the cache."""
    path = Path(os.environ.get("KERNELRIG_CACHE") or platformdirs.user_cache_dir("kernelrig"), name)
    path.mkdir(parents=True, exist_ok=True)
    return path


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
