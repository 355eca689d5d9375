"""Turning a plan and a problem into a program, to validate and time. `lowering` must agree."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelrig import workspace
from kernelrig.abi.dtypes import DType, dtype_of, scalar_bytes
from kernelrig.abi.signature import Binary, Parameter, Signature
from kernelrig.backends.protocol import DeviceInfo, Geometry, Streams, TensorMapLayout, TensorMaps
from kernelrig.errors import ArgumentError, LimitError
from kernelrig.launch import _fast, checks
from kernelrig.launch.geometry import geometry_of
from kernelrig.launch.host_function import HostFunction
from kernelrig.launch.module import Module
from kernelrig.launch.program import Call, Command, Computed, Copy, Fill, Patch, Program, Ref
from kernelrig.memory.array import shortest_pattern
from kernelrig.memory.device import Device
from kernelrig.memory.strides import contiguous_strides, same_layout
from kernelrig.plan import formulas, model, operands, scratch
from kernelrig.plan.interface import ArrayLayout, Interface
from kernelrig.plan.model import Plan
from kernelrig.plan.terms import Term, Value, Values, evaluate, show

FULL_ALIGNMENT = _fast.FULL_ALIGNMENT  # what fresh memory has, and the most that a guard can ask
DEVICE_FACTS = ("compute_units", "warp_size", "max_threads", "max_shared_nbytes")


def alignment_symbol(array: str) -> str:
    return f"{array}.align"


def environment(interface: Interface, values: Values, info: DeviceInfo) -> dict[str, Value]:
    """All that a plan may read. Arrays are fully aligned unless `values` says otherwise."""
    facts = {f"device.{fact}": getattr(info, fact) for fact in DEVICE_FACTS}
    aligned = {alignment_symbol(spec.name): FULL_ALIGNMENT for spec in interface.arrays}
    return {**facts, **aligned, **values}


def failed_guard(plan: Plan, env: Values) -> str | None:
    for guard in plan.guards:
        try:
            if not evaluate(guard, env):
                return f"needs {show(guard)}" if guard else "a p.require is false"
        except ArgumentError as error:
            return str(error)
    return None


def step_geometry(step: model.LaunchStep, env: Values) -> Geometry:
    def numbers(terms: model.Terms) -> tuple[int, ...]:
        return tuple(evaluate(term, env) for term in terms)

    grid, block, shared = numbers(step.grid), numbers(step.block), evaluate(step.shared, env)
    cluster = step.cluster and numbers(step.cluster)
    return geometry_of(grid, block, shared, cluster, step.cooperative, step.pdl)


class Executable:
    """A plan with its binaries, on a device. `load` may share modules between plans."""

    def __init__(
        self,
        device: Device,
        interface: Interface,
        plan: Plan,
        binaries: Sequence[Binary],
        load: Callable[[Device, Binary], Module] = Module,
    ) -> None:
        for step in plan.steps:
            operands.check_step(step, binaries)
        self.device, self.interface, self.plan = device, interface, plan
        self.modules = [load(device, binary) for binary in binaries]

    @property
    def host_functions(self) -> list[HostFunction]:
        return [each for module in self.modules for each in module._host_functions.values()]

    def lifetimes(self, env: Values) -> list[scratch.Lifetime]:
        return scratch.lifetimes(self.plan, env, self.device.info.base_alignment)

    def program(self, env: Values, places: Mapping[str, Ref]) -> Program:
        """The program, with each scratch buffer at the address that `places` gives it."""
        resolver = _Resolver(self, env, places)
        return Program(self.device, [c for step in self.plan.steps for c in resolver.step(step)])

    def packed(self, env: Values) -> tuple[Program, workspace.Layout]:
        """The program as it ships, and the layout of its workspace, which holds all the scratch."""
        buffers = self.lifetimes(env)
        layout = scratch.shared_layout(buffers)
        slot, offsets = len(self.interface.slots), layout.offsets
        places = {b.name: Ref(slot, offsets[b.name] or 0, b.nbytes) for b in buffers}
        return self.program(env, places), layout


class _Resolver:
    def __init__(self, executable: Executable, env: Values, places: Mapping[str, Ref]) -> None:
        self._device, self._modules = executable.device, executable.modules
        self._env, self._places = env, places
        self._interface, self._slots = executable.interface, executable.interface.slots
        self._arguments = {
            spec.name: Ref(self._slots[spec.name], 0, spec.layout(env).span_nbytes)
            for spec in executable.interface.present(env)
        }

    def _numbers(self, terms: model.Terms) -> tuple[int, ...]:
        return tuple(evaluate(term, self._env) for term in terms)

    def step(self, step: model.Step) -> Iterator[Command]:
        match step:
            case model.LaunchStep():
                yield from self._launch(step)
            case model.CallStep():
                yield self._call(step)
            case model.FillStep(target, element):
                yield from _fill(self._contiguous(target, "fill"), shortest_pattern(element))
            case model.CopyStep(target, source):
                yield self._copy(target, source)

    def _copy(self, target: model.View | model.Symbol, source: model.View | model.Symbol) -> Copy:
        """Two arrays must have the same size. A symbol may be larger than the other side."""
        to, origin = self._contiguous(target, "copy"), self._contiguous(source, "copy")
        nbytes = min(to.nbytes, origin.nbytes)
        for side, ref in ((target, to), (source, origin)):
            if isinstance(side, model.View) and ref.nbytes != nbytes:
                raise ArgumentError(f"cannot copy {origin.nbytes} bytes to {to.nbytes}")
        return Copy(to.part(0, nbytes), origin.part(0, nbytes))

    def _layout(self, view: model.View) -> ArrayLayout:
        shape, strides = self._numbers(view.shape), self._numbers(view.strides)
        if min((*shape, *strides), default=0) < 0:
            raise ArgumentError(f"a view of {view.name} has shape {shape} and strides {strides}")
        return ArrayLayout(dtype_of(view.dtype), shape, strides)

    def _ref(self, view: model.View | model.Symbol) -> Ref:
        if isinstance(view, model.Symbol):
            span = self._modules[view.binary].symbol(view.name)._span
            return Ref(span, 0, span.nbytes)
        whole = (self._places if view.space == "scratch" else self._arguments)[view.name]
        layout = self._layout(view)
        offset = evaluate(view.offset, self._env) * layout.dtype.itemsize
        if layout.size and not 0 <= offset <= whole.nbytes - layout.span_nbytes:
            raise ArgumentError(
                f"a view of {layout.span_nbytes} bytes at {offset} is outside {view.name}, "
                f"which has {whole.nbytes}"
            )
        return whole.part(offset, layout.span_nbytes)

    def _contiguous(self, view: model.View | model.Symbol, action: str) -> Ref:
        if isinstance(view, model.View):
            layout = self._layout(view)
            if not same_layout(layout.shape, layout.strides, contiguous_strides(layout.shape)):
                raise ArgumentError(f"p.{action} needs {view.name} to be contiguous")
        return self._ref(view)

    def _alignment(self, view: model.View | model.Symbol, ref: Ref) -> int:
        if not isinstance(ref.base, int):
            return ref.span(()).alignment
        assert isinstance(view, model.View)
        base = (
            self._env[alignment_symbol(view.name)] if view.space == "argument" else FULL_ALIGNMENT
        )
        if base == FULL_ALIGNMENT:  # which stands for any more, too
            base = max(FULL_ALIGNMENT, self._device.info.base_alignment)
        return math.gcd(int(base), ref.offset)

    def _launch(self, step: model.LaunchStep) -> Iterator[Command]:
        geometry = step_geometry(step, self._env)
        if not all(geometry.grid):
            return
        kernel = self._modules[step.binary][step.kernel]
        yield kernel._command(*self._arguments_of(kernel.signature, step.args), geometry)

    def _call(self, step: model.CallStep) -> Call:
        function = self._modules[step.binary]._host_functions[step.function]
        values, patches = self._arguments_of(function.signature, step.args)
        packed = bytearray(
            max((p.offset + p.nbytes for p in function.signature.parameters), default=0)
        )
        for offset, data in values.items():
            packed[offset : offset + len(data)] = data
        return Call(function, bytes(packed), tuple(patches))

    def _arguments_of(
        self, signature: Signature, args: Sequence[model.Operand]
    ) -> tuple[dict[int, bytes], list[Patch | Computed]]:
        """The bytes that are known now, by their offsets, and the patches for the rest."""
        values, patches = {}, list[Patch | Computed]()
        for parameter, operand in zip(checks.passed(signature), args, strict=True):
            with checks.naming_parameter(signature, parameter):
                if data := self._argument(parameter, operand, patches):
                    values[parameter.offset] = data
        return values, patches

    def _argument(
        self, parameter: Parameter, operand: model.Operand, patches: list[Patch | Computed]
    ) -> bytes:
        """The bytes that are known now. What each run must fill in is added to `patches`."""
        match operand:
            case model.View() | model.Symbol() if (ref := self._ref(operand)).nbytes:
                base_alignment = self._device.info.base_alignment
                checks.check_alignment(parameter, self._alignment(operand, ref), base_alignment)
            case model.Number(value) if formulas.reads_scalar(value, self._interface):
                dtype = checks.value_dtype(parameter)
                patches.append(self._computed(value, dtype, parameter.offset))
            case model.Number(value):
                return checks.value_bytes(parameter, evaluate(value, self._env))
            case model.Constant():
                return checks.value_bytes(parameter, operands.numpy_value(operand))
            case model.StructValue():
                return self._struct(operand, parameter.offset, patches)
        return self._patched(operand, parameter.offset, patches)

    def _computed(self, term: Term, dtype: DType, offset: int) -> Computed:
        return formulas.computed(term, dtype, offset, self._interface, self._env)

    def _patched(
        self, operand: model.Operand, offset: int, patches: list[Patch | Computed]
    ) -> bytes:
        match operand:
            case model.View() | model.Symbol() if (ref := self._ref(operand)).nbytes:
                patches.append(Patch("pointer", offset, ref))
            case model.ScalarArgument(name, dtype):
                ref = Ref(self._slots[name], 0, dtype_of(dtype).itemsize)
                patches.append(Patch("scalar", offset, ref))
            case model.CallersStream():
                patches.append(Patch("stream", offset, Ref(0, 0, 0)))
            case model.TensorMap(view):
                patches.append(Patch("tensor_map", offset, self._ref(view)))
                return self._tensor_map(operand)
        return b""

    def _struct(
        self, struct: model.StructValue, offset: int, patches: list[Patch | Computed]
    ) -> bytes:
        packed = bytearray(struct.nbytes)
        for field in struct.fields:
            match field.value:
                case model.Number(value):
                    dtype, data = dtype_of(str(field.dtype)), b""
                    try:
                        if formulas.reads_scalar(value, self._interface):
                            patches.append(self._computed(value, dtype, offset + field.offset))
                        else:
                            data = scalar_bytes(evaluate(value, self._env), dtype)
                    except ArgumentError as error:
                        raise ArgumentError(
                            f"whose {field.name} is {field.dtype}, {error}"
                        ) from None
                case model.Constant(data=data):
                    pass
                case model.View() if not isinstance(self._device._backend, Streams):
                    raise ArgumentError(f"but {self._device.id} cannot put a pointer in a struct")
                case _:
                    data = self._patched(field.value, offset + field.offset, patches)
            packed[field.offset : field.offset + len(data)] = data
        return bytes(packed)

    def _tensor_map(self, operand: model.TensorMap) -> bytes:
        backend, layout = self._device._backend, self._layout(operand.view)
        if not isinstance(backend, TensorMaps) or self._device.info.max_cluster == 1:
            raise LimitError(f"but {self._device.id} has no tensor maps")
        # The stride of an axis of one element is never used, yet must be a multiple of 16 bytes.
        unused = -(-layout.span_nbytes // 16) * 16 // layout.dtype.itemsize
        strides = tuple(
            s if n > 1 else unused for n, s in zip(layout.shape, layout.strides, strict=True)
        )
        box = tuple(evaluate(size, self._env) for size in operand.box)
        described = TensorMapLayout(layout.dtype, layout.shape, strides, box, operand.swizzle)
        return backend.encode_tensor_map(described)


def _fill(target: Ref, pattern: bytes) -> Iterator[Command]:
    """Drivers fill with at most four bytes. A longer pattern is written once, then doubled."""
    if len(pattern) <= 4 or not target.nbytes:
        yield Fill(target, pattern[:4])
        return
    for start in range(0, len(pattern), 4):
        yield Fill(target.part(start, 4), pattern[start : start + 4])
    done = len(pattern)
    while done < target.nbytes:
        nbytes = min(done, target.nbytes - done)
        yield Copy(target.part(done, nbytes), target.part(0, nbytes))
        done += nbytes
