"""The process-wide registry of blobs that generated modules bring with them.

Each kind has its own keys. This module's logger reports each registration at debug level.
"""

import sys
import threading

from kernelrig.errors import ArgumentError

__all__ = ["get", "keys", "register"]

_lock = threading.Lock()
_blobs: dict[str, dict[str, list[bytes]]] = {}


def register(kind: str, data: bytes | bytearray | memoryview, key: str = "") -> None:
    """Add `data` after the blobs that `kind` already has under `key`."""
    if not isinstance(kind, str) or not isinstance(key, str):
        raise ArgumentError(f"kind and key must be strings, got {kind!r:.40} and {key!r:.40}")
    try:
        blob = data if isinstance(data, bytes) else memoryview(data).tobytes()
    except (TypeError, ValueError):
        raise ArgumentError(f"embedded data must be bytes, got {type(data).__name__}") from None
    with _lock:
        _blobs.setdefault(kind, {}).setdefault(key, []).append(blob)
    if logging := sys.modules.get("logging"):  # if it is not even loaded, nobody is listening
        message = "registered %d bytes of kind %r under key %r"
        logging.getLogger(__name__).debug(message, len(blob), kind, key)


def get(kind: str, key: str = "") -> tuple[bytes, ...]:
    """The blobs of `kind` under `key`, in order of registration. An unknown key has none."""
    with _lock:
        return tuple(_blobs.get(kind, {}).get(key, ()))


def keys(kind: str) -> tuple[str, ...]:
    """The keys that `kind` has blobs under, in order of first registration."""
    with _lock:
        return tuple(_blobs.get(kind, ()))
