"""A wheel around a generated module. The same contents give the same bytes."""

import base64
import hashlib
import io
import re
import zipfile
from collections.abc import Collection
from pathlib import Path

from kernelrig._version import VERSION
from kernelrig.backends.traits import TRAITS
from kernelrig.errors import ArgumentError

_TAG = "py3-none-any"
_WHEEL = f"Wheel-Version: 1.0\nGenerator: kernelrig\nRoot-Is-Purelib: true\nTag: {_TAG}\n"
_FILE = re.compile(rf"(?P<name>\w+)(-(?P<version>\d[\w.+!]*)(-{_TAG})?)?\.whl", re.ASCII)


def name_and_version(path: Path) -> tuple[str, str]:
    match = _FILE.fullmatch(path.name)
    if match is None:
        raise ArgumentError(
            f"name a wheel like my_ops.whl or my_ops-1.2.whl, with a hyphen only before its "
            f"version, got {path.name}"
        )
    return match["name"], match["version"] or "0.1.0"


def file_name(name: str, version: str) -> str:
    return f"{name}-{version}-{_TAG}.whl"


def render_wheel(
    name: str, version: str, module: str, stubs: str, backends: Collection[str]
) -> bytes:
    """It requires its back end's driver package. With several back ends, each is an extra."""
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += ["Summary: Tuned kernels", "Requires-Python: >=3.11"]
    metadata += [f"Requires-Dist: kernelrig>={VERSION}"]
    for backend in sorted(backends):
        condition = f'; extra == "{backend}"' if len(backends) > 1 else ""
        metadata += [
            f"Provides-Extra: {backend}",
            f"Requires-Dist: kernelrig[{TRAITS[backend].driver_extra}]{condition}",
        ]
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": module,
        f"{name}/__init__.pyi": stubs,
        f"{name}/py.typed": "",
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": _WHEEL,
    }
    record = [
        f"{path},sha256={_hash(text.encode())},{len(text.encode())}" for path, text in files.items()
    ]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,\n"])
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, text in files.items():
            member = zipfile.ZipInfo(path)  # dated 1980
            member.external_attr = 0o100644 << 16
            archive.writestr(member, text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _hash(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
