"""Signatures for prebuilt code, from C declarations such as "const float* x, int n"."""

import re

import msgspec

from kernelrig.abi.c_types import named_type
from kernelrig.abi.code_object import KernelInfo
from kernelrig.abi.signature import CType, Parameter
from kernelrig.errors import ArgumentError

_QUALIFIERS = {"const", "volatile", "restrict", "__restrict", "__restrict__", "__grid_constant__"}
_DECLARATION = re.compile(r"[A-Za-z_][\w:<>, ]*[*\w ]*")


def split_parameters(text: str) -> list[str]:
    """`text` cut at the commas that no bracket encloses."""
    pieces, depth, start = [], 0, 0
    for match in re.finditer(r"[<(\[{>)\]},]", text):
        if match[0] != ",":
            depth += 1 if match[0] in "<([{" else -1
        elif depth == 0:
            pieces.append(text[start : match.start()].strip())
            start = match.end()
    pieces.append(text[start:].strip())
    return [] if pieces in ([""], ["void"]) else pieces


def untyped_parameters(kernel: KernelInfo) -> tuple[Parameter, ...]:
    """Parameters with only the sizes and offsets that a code object records."""
    return tuple(
        Parameter(p.name, "untyped", CType(f"{p.size} bytes", "struct", p.size, 1), False, p.offset)
        for p in kernel.params
    )


def declared_parameters(kernel: KernelInfo, declarations: str) -> tuple[Parameter, ...]:
    """The parameters in `declarations`, checked against those that the code object records."""
    declared = [_parse(kernel.name, text) for text in split_parameters(declarations)]
    if len(declared) != len(kernel.params):
        unlisted = not kernel.params and kernel.arch.startswith("gfx")
        raise ArgumentError(
            f"{kernel.name}: the signature has {len(declared)} parameters, "
            f"but the binary has {len(kernel.params)}"
            + (". HIP passes only those that the metadata lists under .args" if unlisted else "")
        )
    checked = []
    for number, (parameter, actual) in enumerate(zip(declared, kernel.params, strict=True), 1):
        ctype, is_pointer = parameter.type, actual.kind == "global_buffer"
        is_number = parameter.kind == "value" and ctype.kind != "struct"
        if parameter.nbytes not in (0, actual.size) or (is_number and is_pointer):
            raise ArgumentError(
                f"{kernel.name}: parameter {parameter.name or number!r} is declared "
                f"{parameter.spelling} ({parameter.nbytes} bytes), but the binary has "
                f"{'a pointer' if is_pointer else f'{actual.size} bytes'} at offset {actual.offset}"
            )
        if parameter.kind == "value":
            ctype = msgspec.structs.replace(ctype, nbytes=actual.size)
        checked.append(msgspec.structs.replace(parameter, type=ctype, offset=actual.offset))
    return tuple(checked)


def _parse(kernel: str, declaration: str) -> Parameter:
    text = " ".join(declaration.split())
    if len(text) > 1000 or not _DECLARATION.fullmatch(text):
        raise ArgumentError(
            f"{kernel}: cannot read the parameter {text!r:.80}: write it as in C, 'const float* x'"
        )
    head, star, tail = text.partition("*")
    words = [word for word in head.split() if word not in _QUALIFIERS]
    after = [word for word in tail.replace("*", " ").split() if word not in _QUALIFIERS]
    name = after[0] if after else None
    if not star and len(words) > 1 and named_type(" ".join(words)) is None:
        name = words.pop()
    spelling = " ".join(words)
    if "*" in tail:
        ctype = pointer_type(f"{spelling}*")
    else:
        ctype = named_type(spelling) or CType(spelling, "struct", 0, 1)
    if star:
        return Parameter(name, "pointer", ctype, const="const" in head.split())
    return Parameter(name, "value", ctype)


def pointer_type(spelling: str) -> CType:
    """The element type of a pointer to pointers, which takes an array of 64-bit addresses."""
    return CType(spelling, "scalar", 8, 8, ("uint64", "int64"))
