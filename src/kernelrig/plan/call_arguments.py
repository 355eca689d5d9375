"""Reading the arguments of a call: matching them to an op's names, and adopting its arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from kernelrig.errors import ArgumentError, unknown
from kernelrig.memory import device as devices
from kernelrig.memory import frameworks
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device
from kernelrig.plan.executable import FULL_ALIGNMENT, alignment_symbol, environment
from kernelrig.plan.interface import ArrayLayout, Interface
from kernelrig.plan.leading_axes import LeadingAxes
from kernelrig.plan.terms import Value


class Arguments(msgspec.Struct, frozen=True):
    interface: Interface
    device: Device
    given: dict[str, Any]  # by name, as the caller passed them; without absent arrays
    arrays: dict[str, DeviceArray]

    def named(self) -> dict[str, Value]:
        """The sizes and statics that were given by name."""
        names = {n: value for n, value in self.given.items() if n not in self.interface.slots}
        return self.interface.checked(names) if names else {}

    def values(self) -> dict[str, Value]:
        """The call as a problem. This is for messages: the C runtime binds a call itself."""
        interface, leading, layouts = self.interface, LeadingAxes(), {}
        for spec in (spec for spec in interface.arrays if spec.name in self.arrays):
            array = self.arrays[spec.name]
            whole = ArrayLayout(array.dtype, array.shape, array.strides)
            layouts[spec.name] = leading.collapsed(spec, whole)
        scalars = {spec.name: spec.rounded(self.given[spec.name]) for spec in interface.scalars}
        return interface.bind(layouts, self.named() | scalars)

    def environment(self) -> dict[str, Value]:
        alignments = {
            alignment_symbol(name): min(array.alignment, FULL_ALIGNMENT)
            for name, array in self.arrays.items()
            if array.size
        }
        return environment(self.interface, self.values() | alignments, self.device.info)


def read(
    interface: Interface, args: Sequence[Any], named: Mapping[str, Any], out: Any
) -> Arguments:
    given = by_name(interface, args, named, out)
    specs = [spec for spec in interface.arrays if spec.name in given]
    places = (frameworks.location(given[spec.name]) for spec in specs)
    device = devices.device(next((p for p in places if p not in (None, "host")), None))
    arrays = {
        spec.name: adopt(interface, spec.name, given[spec.name], device, written=spec.role != "in")
        for spec in specs
    }
    return Arguments(interface, device, given, arrays)


def adopt(
    interface: Interface, name: str, value: object, device: Device, *, written: bool
) -> DeviceArray:
    try:
        array = frameworks.adopt(value, device)
    except ArgumentError as error:
        raise ArgumentError(f"{interface.name}: {name!r} is a device array, got {error}") from None
    if written and array.readonly:
        raise ArgumentError(f"{interface.name}: {name!r} is written, got a read-only array")
    return array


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
