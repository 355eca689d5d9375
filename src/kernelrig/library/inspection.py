"""What is inside a cubin, PTX, a fat binary, an AMD code object, an offload bundle or a `.krig`."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import msgspec

from kernelrig.abi.code_object import CodeObject, KernelInfo, ParamInfo
from kernelrig.abi.objects import read_objects
from kernelrig.abi.signature import Binary
from kernelrig.backends.traits import TRAITS
from kernelrig.errors import FormatError
from kernelrig.library import bundle
from kernelrig.library.bundle import Bundle


def inspect(source: str | os.PathLike[str] | bytes) -> dict[str, Any]:
    """The document that `kernelrig inspect --json` prints: "kernels", and for a `.krig`, "ops"."""
    name = "the data" if isinstance(source, bytes) else str(source)
    data = source if isinstance(source, bytes) else bundle.read_file(Path(source))
    if data.startswith(bundle.MAGIC[:4]):
        return describe(bundle.decode(data, name)) | {"format": bundle.version_in(data)}
    found = objects_in(data, name)
    return {"kernels": [msgspec.to_builtins(kernel) for each in found for kernel in each.kernels]}


def objects_in(data: bytes, name: str) -> tuple[CodeObject, ...]:
    """Like `read_objects`, with errors that name the file."""
    try:
        return read_objects(data)
    except FormatError as error:
        is_wrapped = name.endswith((".py", ".whl", ".c"))
        hint = "; to see what was shipped, ship it as a .krig" if is_wrapped else ""
        raise FormatError(f"{name}: {error}{hint}") from None


def describe(contents: Bundle) -> dict[str, Any]:
    digests = [binary.digest() for binary in contents.binaries]
    kernels = [
        {**msgspec.to_builtins(kernel), "signature": signature, "binary": digest}
        for binary, digest in zip(contents.binaries, digests, strict=True)
        for kernel, signature in _kernels(binary)
    ]
    ops = [
        {
            "name": entry.interface.name,
            "variants": [
                {
                    "plan": variant.plan_name,
                    "config": variant.config,
                    "backend": variant.backend,
                    "arch": variant.arch,
                    "binaries": [digests[place] for place in variant.binaries],
                }
                for variant in entry.variants
            ],
            "table": msgspec.to_builtins(list(entry.rows)),
        }
        for entry in contents.ops
    ]
    host_functions = [
        {"signature": str(signature), "binary": digest, "libraries": list(binary.host.libraries)}
        for binary, digest in zip(contents.binaries, digests, strict=True)
        if binary.host
        for signature in binary.host.functions
    ]
    document = {"format": bundle.least_version(contents), "ops": ops, "kernels": kernels}
    return document | ({"host_functions": host_functions} if host_functions else {})


def _kernels(binary: Binary) -> list[tuple[KernelInfo, str]]:
    """An OpenCL binary is opaque, so there the stored signatures are all that is known."""
    is_readable = TRAITS[binary.backend].has_readable_binaries
    compiled = {k.name: k for k in read_objects(binary.code)[0].kernels} if is_readable else {}
    found = []
    for signature in binary.kernels:
        params = tuple(ParamInfo(p.offset, p.nbytes, p.name) for p in signature.parameters)
        bare = KernelInfo(signature.symbol, binary.arch, (), (), None, None, None, None)
        kernel = dataclasses.replace(compiled.get(signature.symbol, bare), params=params)
        found.append((kernel, str(signature)))
    return found
