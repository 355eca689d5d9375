"""An op as a function of arrays. A new kind of call is resolved here; repeats stay in C."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import msgspec
import numpy as np

from kernelrig import workspace as layouts
from kernelrig.abi.dtypes import dtype_of
from kernelrig.backends.protocol import Span
from kernelrig.errors import ArgumentError, NoVariantError, unknown
from kernelrig.launch import _fast, native
from kernelrig.launch.program import Program
from kernelrig.memory import device as devices
from kernelrig.memory import frameworks, ordering
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device
from kernelrig.plan.coverage import in_place_name
from kernelrig.plan.executable import FULL_ALIGNMENT, Executable, alignment_symbol, environment
from kernelrig.plan.interface import ArrayLayout, ArraySpec, Interface
from kernelrig.plan.leading_axes import LeadingAxes
from kernelrig.plan.overlap import Overlap, overlaps
from kernelrig.plan.scratch import unshared_layout
from kernelrig.plan.terms import Value, Values, symbols_in

CACHED_CALLS = 1024  # kinds of call that stay resolved, for each op

_Arrays: TypeAlias = tuple[tuple[str, ArrayLayout, int], ...]  # name, layout, alignment


class Resolved(msgspec.Struct, frozen=True):
    program: Program
    workspace: layouts.Layout
    unshared_nbytes: int
    outputs: tuple[ArrayLayout, ...]
    explanation: str
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Request:
    """What decides how a call runs. Requests that differ only in `unkeyed` scalars are equal."""

    device: Device
    arrays: _Arrays
    keyed: tuple[tuple[str, Value], ...]
    overlaps: tuple[Overlap, ...]
    unkeyed: dict[str, Value] = field(compare=False)


class _Call(msgspec.Struct, frozen=True):
    device: Device
    given: dict[str, Any]  # by name, as the caller passed them; without absent arrays
    arrays: dict[str, DeviceArray]
    resolved: Resolved
    outputs: tuple[ArrayLayout, ...]  # with the caller's leading axes


class CallableOp(_fast.Dispatcher):
    """`op(*inputs, out=None, workspace=None, stream=None)`.

    Inputs come in the op's order or by name; so may a size or static that no array shows. An
    optional array may be None, or left out. It returns its outputs (or else the arrays that it
    updated), which like its scratch come from the inputs' framework. It never waits for the device.
    """

    def __init__(self, interface: Interface, keyed: Collection[str]) -> None:
        """`keyed` names the scalars whose value, not just their type, decides what runs."""
        self._interface = interface
        self.__name__ = interface.name
        in_shapes = {
            n for a in interface.arrays for t in a.shape + a.strides for n in symbols_in(t)
        }
        self._keyed: set[str] = set()
        self._warned: set[str] = set()
        self._resolve = functools.lru_cache(CACHED_CALLS)(self._resolve_anew)
        self._routes_lock = threading.Lock()
        inputs = [
            (s.name, native.POINTER, None)
            if isinstance(s, ArraySpec)
            else (s.name, native.number(dtype_of(s.dtype)), s.default)
            for s in interface.inputs
        ]
        self._updated = [spec.name for spec in interface.arrays if spec.role == "inout"]
        self._prepare(
            inputs, len(interface.outputs), tuple(map(interface.slots.__getitem__, self._updated))
        )
        self._key_on({*keyed, *in_shapes})

    def _key_on(self, names: Collection[str]) -> None:
        """From now on, resolve a call anew for each value of the scalars among `names`."""
        with self._routes_lock:
            for spec in self._interface.scalars:
                if spec.name in names and spec.name not in self._keyed:
                    self._key_on_input(self._interface.slots[spec.name])
                    self._keyed.add(spec.name)

    def __repr__(self) -> str:
        return f"<op {self.__name__}({', '.join(spec.name for spec in self._interface.inputs)})>"

    def explain(self, *args: Any, out: Any = None, **named: Any) -> str:
        """Which variant such a call runs, and why; or why none can."""
        try:
            resolved = self._read(args, named, out).resolved
        except NoVariantError as error:
            return str(error)
        return "; ".join([resolved.explanation, *resolved.warnings])

    def supports(self, *args: Any, out: Any = None, **named: Any) -> bool:
        """Whether such a call would run."""
        try:
            self._read(args, named, out)
        except (ArgumentError, NoVariantError):
            return False
        return True

    def workspace_nbytes(
        self, *args: Any, out: Any = None, shared: bool = True, **named: Any
    ) -> int:
        """The size of the `workspace=` that such a call needs; or would, if no scratch `shared`."""
        resolved = self._read(args, named, out).resolved
        return resolved.workspace.size if shared else resolved.unshared_nbytes

    def _call_checked(
        self,
        key: bytes | None,
        /,
        *args: Any,
        out: Any = None,
        workspace: Any = None,
        stream: Any = None,
        **named: Any,
    ) -> Any:
        """A call for which the compiled path has no route. It gets one under `key`, if not None."""
        call = self._read(args, named, out)
        device, resolved, arrays = call.device, call.resolved, dict(call.arrays)
        for text in (text for text in resolved.warnings if text not in self._warned):
            warnings.warn(f"{self.__name__}: {text}", RuntimeWarning, stacklevel=2)
            self._warned.add(text)
        scratch = None if workspace is None else self._workspace(workspace, call)
        used = [*arrays.values(), *([] if scratch is None else [scratch])]
        framework = frameworks.leading(used)
        current = framework.stream(device)
        handle = current if stream is None else frameworks.stream_handle(stream, device)

        def allocator(layout: ArrayLayout) -> Callable[[], Any]:
            return framework.allocator(device, layout.shape, layout.dtype, layout.strides)

        allocators = tuple(map(allocator, call.outputs)) if out is None else ()
        bytes_needed = ArrayLayout(np.dtype(np.uint8), (resolved.workspace.size,), (1,))
        allocate_scratch = (
            allocator(bytes_needed) if scratch is None and bytes_needed.size else None
        )
        # Memory is safe to drop early only on the stream that it was allocated for.
        with (
            contextlib.nullcontext() if handle == current else frameworks.on_stream(device, handle)
        ):
            made = [allocate() for allocate in allocators]
            if allocate_scratch is not None:
                scratch = frameworks.adopt(allocate_scratch(), device)
        for spec, output in zip(self._interface.outputs, made, strict=False):
            arrays[spec.name] = frameworks.adopt(output, device)
        filled: dict[str, Span | bytes] = {name: array._span for name, array in arrays.items()}
        filled |= {spec.name: spec.pack(call.given[spec.name]) for spec in self._interface.scalars}
        slots = map(filled.get, self._interface.slots)
        ordering.wait_for(used, handle)
        resolved.program.run([*slots, None if scratch is None else scratch._span], handle)
        ordering.protect(used, handle)
        if key is not None and resolved.program.steps is not None:
            self._remember(key, _fast.Route(resolved.program.steps, allocators, allocate_scratch))
        if out is not None:
            return out
        results = [*map(framework.hand_over, made)] or [call.given[name] for name in self._updated]
        return results[0] if len(results) == 1 else tuple(results)

    def _remember(self, key: bytes, route: _fast.Route) -> None:
        with self._routes_lock:
            if len(self._routes) >= CACHED_CALLS:
                del self._routes[next(iter(self._routes))]
            self._routes[key] = route

    def _workspace(self, workspace: object, call: _Call) -> DeviceArray:
        needed = call.resolved.workspace
        array = self._adopt("workspace", workspace, call.device, written=True)
        fits = array.nbytes >= needed.size and array.alignment >= needed.alignment
        if needed.size and not (fits and array.is_contiguous):
            raise ArgumentError(
                f"{self.__name__}: the workspace must be {needed.size} contiguous bytes aligned to "
                f"{needed.alignment}, got {array.nbytes} aligned to {array.alignment}"
            )
        return array

    def _adopt(self, name: str, value: object, device: Device, *, written: bool) -> DeviceArray:
        try:
            array = frameworks.adopt(value, device)
        except ArgumentError as error:
            raise ArgumentError(
                f"{self.__name__}: {name!r} is a device array, got {error}"
            ) from None
        if written and array.readonly:
            raise ArgumentError(f"{self.__name__}: {name!r} is written, got a read-only array")
        return array

    def _given(self, args: Sequence[Any], named: Mapping[str, Any], out: Any) -> dict[str, Any]:
        interface = self._interface
        inputs = [spec.name for spec in interface.inputs]
        if len(args) > len(inputs):
            raise ArgumentError(f"{self!r} got {len(args)} arguments; outputs go in out=")
        given = dict(zip(inputs, args, strict=False))
        for name, value in named.items():
            if name not in (known := (*inputs, *interface.sizes, *interface.statics)):
                raise unknown(f"argument of {self.__name__}", name, known)
            if name in given:
                raise ArgumentError(f"{self.__name__}: {name!r} was given twice")
            given[name] = value
        for spec in interface.scalars:
            if spec.default is not None:
                given.setdefault(spec.name, spec.default)
        absent = [name for name in interface.optional if given.get(name) is None]
        given = {name: value for name, value in given.items() if name not in absent}
        if missing := [name for name in inputs if name not in given and name not in absent]:
            raise ArgumentError(f"{self!r} lacks {', '.join(missing)}")
        if out is not None:
            outputs = out if isinstance(out, tuple | list) else (out,)
            if len(outputs) != len(interface.outputs):
                raise ArgumentError(
                    f"{self.__name__} has {len(interface.outputs)} outputs, got {len(outputs)}"
                )
            given |= {spec.name: o for spec, o in zip(interface.outputs, outputs, strict=True)}
        return given

    def _read(self, args: Sequence[Any], named: Mapping[str, Any], out: Any) -> _Call:
        interface, given = self._interface, self._given(args, named, out)
        specs = [spec for spec in interface.arrays if spec.name in given]
        places = (frameworks.location(given[spec.name]) for spec in specs)
        device = devices.device(next((p for p in places if p not in (None, "host")), None))
        arrays = {
            spec.name: self._adopt(spec.name, given[spec.name], device, written=spec.role != "in")
            for spec in specs
        }
        leading = LeadingAxes()
        try:
            described = tuple(
                (spec.name, leading.collapsed(spec, _layout(array)), _alignment(array))
                for spec, array in zip(specs, arrays.values(), strict=True)
            )
            sizes = {name: value for name, value in given.items() if name not in interface.slots}
            keyed, unkeyed = interface.checked(sizes) if sizes else {}, dict[str, Value]()
            for spec in interface.scalars:
                group = keyed if spec.name in self._keyed else unkeyed
                group[spec.name] = spec.rounded(given[spec.name])
            shared = tuple(overlaps(interface, arrays))
            request = _Request(device, described, tuple(keyed.items()), shared, unkeyed)
            resolved = self._resolve(request)
        except ArgumentError as error:
            raise type(error)(f"{self.__name__}: {error}") from None
        outputs = tuple(map(leading.expanded, interface.outputs, resolved.outputs))
        return _Call(device, given, arrays, resolved, outputs)

    def _resolve_anew(self, request: _Request) -> Resolved:
        interface, device, arrays = self._interface, request.device, request.arrays
        numbers = dict(request.keyed) | request.unkeyed
        values = interface.bind({name: layout for name, layout, _ in arrays}, numbers)
        values |= {alignment_symbol(name): alignment for name, _, alignment in arrays}
        values |= {in_place_name(o.written, o.other): 1 for o in request.overlaps if o.in_place}
        resolved = self._select(device, environment(interface, values, device.info))
        unprobed = (
            f"{each.written!r} is written and overlaps {each.other!r}, which was never validated: "
            "give it memory of its own, unless the kernel is known to allow this"
            for each in request.overlaps
            if not each.in_place
        )
        return msgspec.structs.replace(resolved, warnings=(*resolved.warnings, *unprobed))

    def _select(self, device: Device, env: Values) -> Resolved:
        """What runs a call with these values. It must `_key_on` any scalar that it reads."""
        raise NotImplementedError


def _layout(array: DeviceArray) -> ArrayLayout:
    return ArrayLayout(array.dtype, array.shape, array.strides)


def _alignment(array: DeviceArray) -> int:
    return min(array.alignment, FULL_ALIGNMENT) if array.size else FULL_ALIGNMENT


def resolve(executable: Executable, env: Values, explanation: str) -> Resolved:
    outputs = tuple(spec.layout(env) for spec in executable.interface.outputs)
    unshared = unshared_layout(executable.lifetimes(env))
    return Resolved(*executable.packed(env), unshared.size, outputs, explanation)
