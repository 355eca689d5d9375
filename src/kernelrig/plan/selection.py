"""An op's table on one device: asking the C runtime for a variant, loading it, and running it."""

import functools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from kernelrig.abi.dtypes import DType, dtype_of, kind_of
from kernelrig.backends.protocol import Geometry, Span, Stream, Streams
from kernelrig.launch import _fast, grid_sync, native
from kernelrig.launch.kernel import Kernel
from kernelrig.launch.program import Command, Copy, Fill, Launch, Patch, Program, Ref
from kernelrig.memory import frameworks
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device
from kernelrig.memory.dlpack import dtype_word
from kernelrig.plan import model
from kernelrig.plan.executable import Executable
from kernelrig.plan.interface import ArrayLayout, Interface, ScalarSpec
from kernelrig.plan.lowering.binding import Binding, nameable
from kernelrig.plan.lowering.ops import LoweredOp
from kernelrig.plan.lowering.plans import lower_plan, most_shared_nbytes
from kernelrig.plan.lowering.scope import static_code
from kernelrig.plan.terms import Values

# Where a device hides addresses, the runtime is given a number in these bits above an offset.
_OFFSET_BITS = 48
_ANY_BLOCK = (0, 0, 0)


class Table:
    """`ranks` has one for each row: the higher wins a tie, and a negative one never runs.

    It `is_complete` unless statics that it lacks may still be compiled.
    """

    def __init__(
        self,
        device: Device,
        binding: Binding,
        lowered: LoweredOp,
        ranks: Sequence[int],
        executable_of: Callable[[int], Executable],
        *,
        is_complete: bool,
    ) -> None:
        self.device, self.is_complete = device, is_complete
        self._binding, self._interface = binding, binding.interface
        self._variants, self._executable_of = lowered.variant_of_row, executable_of
        self._loaded: set[int] = set()
        self._kernels: dict[int, Kernel] = {}  # by the handle that a listed launch has
        self._driver, self._dtypes = native.driver_of(device), _dtypes_by_word(binding.interface)
        allocator_for = functools.partial(_allocator, device, self._dtypes)
        attributes = device._backend.launch_attributes
        self.selector = _fast.Selector(
            lowered.table, ranks, device.info, attributes, self._driver, allocator_for, is_complete
        )

    def executable(self, row: int) -> Executable:
        return self._executable_of(self._variants[row])

    def select(
        self, arrays: Mapping[str, DeviceArray], given: Mapping[str, Any], named: Values
    ) -> _fast.Selection:
        """`given` has the scalars as the caller passed them; `named` any sizes and statics."""
        interface = self._interface
        roots = [array._span.root for array in arrays.values()]
        tensors = {}
        for name, array in arrays.items():
            address = array._span.address
            if self._driver is None:
                address += (roots.index(array._span.root) + 1) << _OFFSET_BITS
            layout = dtype_word(array.dtype), array.shape, array.strides
            tensors[interface.slots[name]] = address, *layout
        scalars = [scalar_value(spec, given[spec.name]) for spec in interface.scalars]
        codes = named_codes(interface, named)
        while (selection := _fast.Selection(self.selector, tensors, scalars, codes)).needs_loading:
            self.load(self._variants[cast(int, selection.row)])
        return selection

    def load(self, variant: int) -> None:
        if variant in self._loaded:
            return
        executable = self._executable_of(variant)
        plan, modules = executable.plan, executable.modules
        lowered = lower_plan(self._binding, plan, [module._binary for module in modules])
        functions = [self._function(executable, step) for step in plan.steps]
        spans = [modules[each.binary].symbol(each.name)._span for each in lowered.variables]
        variables = [(span.address, span.nbytes) for span in spans]
        self.selector.load(variant, lowered.table, functions, variables, executable)
        self._loaded.add(variant)

    def _function(
        self, executable: Executable, step: model.Step
    ) -> tuple[int, int, int, Sequence[int]]:
        if isinstance(step, model.CallStep):
            host = executable.modules[step.binary]._host_functions[step.function]
            return host.address, 0, 0, _ANY_BLOCK
        if not isinstance(step, model.LaunchStep):
            return 0, 0, 0, _ANY_BLOCK
        kernel = executable.modules[step.binary][step.kernel]
        function, most = kernel._function, most_shared_nbytes(step)
        room_nbytes = self.device.info.max_shared_nbytes - function.static_shared_nbytes
        kernel._allow_shared(room_nbytes if most < 0 else min(most, room_nbytes))
        if kernel._warns_of_grid_sync and not step.cooperative:
            cast(Streams, self.device._backend).abort_hint = grid_sync.warning(kernel.signature)
        handle = id(kernel) if self._driver is None else function.handle
        self._kernels[handle] = kernel
        block = function.required_block or _ANY_BLOCK
        return handle, function.max_threads, function.static_shared_nbytes, block

    def outputs(self, selection: _fast.Selection) -> list[ArrayLayout]:
        """With the caller's leading axes."""
        layouts = selection.output_layouts()
        return [ArrayLayout(self._dtypes[word], shape, strides) for word, shape, strides in layouts]

    def run(self, selection: _fast.Selection, slots: Sequence[Span | None], stream: Stream) -> None:
        if self._driver is None:
            Program(self.device, self.commands(selection)).run(slots, stream)
        else:
            selection.run([0 if span is None else span.address for span in slots], stream)

    def commands(self, selection: _fast.Selection) -> list[Command]:
        """For a device that takes its launches from Python."""
        numbers = [(slot + 1) << _OFFSET_BITS for slot in range(len(self._interface.slots) + 1)]
        return [self._command(*listed) for listed in selection.listed(numbers)]

    def _command(self, action: str, *details: Any) -> Command:
        if action == "fill":
            target, nbytes, pattern = details
            return Fill(_ref(target, nbytes), pattern)
        if action == "copy":
            target, nbytes, source = details
            return Copy(_ref(target, nbytes), _ref(source, nbytes))
        handle, packed, *geometry = details
        kernel = self._kernels[handle]
        offsets = (each.offset for each in kernel.signature.parameters if each.kind == "pointer")
        pointers = ((at, *struct.unpack_from("<Q", packed, at)) for at in offsets)
        patches = [Patch("pointer", at, _ref(number, 0)) for at, number in pointers if number]
        return Launch(kernel, packed, patches, Geometry(*geometry))


def _ref(number: int, nbytes: int) -> Ref:
    slot, offset = divmod(number, 1 << _OFFSET_BITS)
    return Ref(slot - 1, offset, nbytes)


def named_codes(interface: Interface, named: Values) -> list[int | None]:
    """For each name that a caller may give; None if it was not given."""
    return [
        static_code(interface, n, named[n]) if n in named else None for n in nameable(interface)
    ]


def scalar_value(spec: ScalarSpec, value: object) -> tuple[int, float]:
    """Its bytes, sign-extended, and its value."""
    packed, dtype = spec.pack(value), dtype_of(spec.dtype)
    number = np.frombuffer(packed, dtype)[0]
    is_signed = len(packed) == 8 or (kind_of(dtype) == "int" and int(number) < 0)
    return int.from_bytes(packed, "little", signed=is_signed), float(number)


def _dtypes_by_word(interface: Interface) -> dict[int, DType]:
    """All that an op may have to allocate."""
    names = {n for s in interface.outputs for n in interface.statics.get(s.dtype) or (s.dtype,)}
    return {dtype_word(dtype): dtype for dtype in map(dtype_of, ["uint8", *map(str, names)])}


def _allocator(
    device: Device, dtypes: Mapping[int, DType], framework: frameworks.Framework | None, word: int
) -> frameworks.Allocator:
    return (framework or frameworks.OWN).allocator(device, dtypes[word])
