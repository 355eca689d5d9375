"""Matching the arguments of a call to an op's names."""

from collections.abc import Mapping, Sequence
from typing import Any

from kernelrig.errors import ArgumentError, unknown
from kernelrig.plan.interface import Interface


def shown(interface: Interface) -> str:
    return f"<op {interface.name}({', '.join(spec.name for spec in interface.inputs)})>"


def by_name(
    interface: Interface, args: Sequence[Any], named: Mapping[str, Any], out: Any
) -> dict[str, Any]:
    """All that the caller passed, with the defaults of scalars, and without absent arrays."""
    inputs = [spec.name for spec in interface.inputs]
    if len(args) > len(inputs):
        raise ArgumentError(f"{shown(interface)} got {len(args)} arguments; outputs go in out=")
    given = dict(zip(inputs, args, strict=False))
    for name, value in named.items():
        if name not in (known := (*inputs, *interface.sizes, *interface.statics)):
            raise unknown(f"argument of {interface.name}", name, known)
        if name in given:
            raise ArgumentError(f"{interface.name}: {name!r} was given twice")
        given[name] = value
    for spec in interface.scalars:
        if spec.default is not None:
            given.setdefault(spec.name, spec.default)
    absent = [name for name in interface.optional if given.get(name) is None]
    given = {name: value for name, value in given.items() if name not in absent}
    if missing := [name for name in inputs if name not in given and name not in absent]:
        raise ArgumentError(f"{shown(interface)} lacks {', '.join(missing)}")
    if out is not None:
        outputs = out if isinstance(out, tuple | list) else (out,)
        if len(outputs) != len(interface.outputs):
            raise ArgumentError(
                f"{interface.name} has {len(interface.outputs)} outputs, got {len(outputs)}"
            )
        given |= {spec.name: o for spec, o in zip(interface.outputs, outputs, strict=True)}
    return given
