"""A wheel around a generated module. The same contents give the same bytes."""

import base64
import hashlib
import io
import re
import shlex
import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path

from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from kernelrig._version import VERSION
from kernelrig.errors import ArgumentError

_WHEEL = "Wheel-Version: 1.0\nGenerator: kernelrig\nRoot-Is-Purelib: true\n"
_FILE = re.compile(r"(?P<name>\w+)(-(?P<version>\d[\w.+!]*)(-py3-none-\w+)?)?\.whl", re.ASCII)


def name_and_version(path: Path) -> tuple[str, str]:
    match = _FILE.fullmatch(path.name)
    if match is None:
        raise ArgumentError(
            f"name a wheel like my_ops.whl or my_ops-1.2.whl, with a hyphen only before its "
            f"version, got {path.name}"
        )
    name, version = match["name"], match["version"] or "0.1.0"
    try:
        Version(version)
        canonicalize_name(name, validate=True)
        parse_wheel_filename(f"{name}-{version}-py3-none-any.whl")
    except ValueError:
        raise ArgumentError(
            f"pip would refuse {path.name}: a version is like 1.2, 1.2rc1 or 1.2+cu130, and a name "
            "has no underscore at either end, nor two in a row"
        ) from None
    return name, version


def how_to_install(wheel: Path) -> str:
    folder, file = shlex.quote(str(wheel.parent)), shlex.quote(str(wheel))
    return (
        "The wheel requires kernelrig, which is on no index. Build that beside it, then install:\n"
        f"  pip wheel --no-deps --wheel-dir {folder} PATH/TO/KERNELRIG\n"
        f"  pip install --find-links {folder} {file}"
    )


def tag_for(machines: Collection[str]) -> str:
    """`machines` are those that its host code was built for."""
    return f"py3-none-{'.'.join(f'linux_{machine}' for machine in sorted(machines)) or 'any'}"


def render_wheel(
    name: str, version: str, module: str, stubs: str, extras: Mapping[str, str], tag: str
) -> bytes:
    """`extras` has the extra of kernelrig that each back end needs. A lone one is required.

    With several back ends, each is an extra of the wheel.
    """
    metadata = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    metadata += ["Summary: Tuned kernels", "Requires-Python: >=3.11"]
    metadata += [f"Requires-Dist: kernelrig>={VERSION}"]
    for backend, extra in sorted(extras.items()):
        condition = f'; extra == "{backend}"' if len(extras) > 1 else ""
        metadata += [
            f"Provides-Extra: {backend}",
            f"Requires-Dist: kernelrig[{extra}]{condition}",
        ]
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}/__init__.py": module,
        f"{name}/__init__.pyi": stubs,
        f"{name}/py.typed": "",
        f"{info}/METADATA": "\n".join(metadata) + "\n",
        f"{info}/WHEEL": f"{_WHEEL}Tag: {tag}\n",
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
