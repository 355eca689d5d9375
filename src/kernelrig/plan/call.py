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
from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.backends.protocol import Span
from kernelrig.errors import ArgumentError, NoVariantError
from kernelrig.launch import _fast, native
from kernelrig.launch.program import Program
from kernelrig.memory import autograd, frameworks, ordering
from kernelrig.memory import device as devices
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device
from kernelrig.plan import call_arguments, recording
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
    loss: str = ""  # by how much the op's baseline was faster, if it was


class _Choice(msgspec.Struct, frozen=True):
    values: Values
    resolved: Resolved | None
    refusal: str = ""  # why nothing was resolved

    @property
    def reason_to_pass_on(self) -> str:
        return self.resolved.loss if self.resolved else self.refusal

    def served(self) -> Resolved:
        if self.resolved is None:
            raise NoVariantError(self.refusal)
        return self.resolved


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
    choice: _Choice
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
        self._recorder = recording.requested()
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
        return call_arguments.shown(self._interface)

    @property
    def otherwise(self) -> Callable[..., Any] | None:
        """A function for the calls that no variant serves, and those that the baseline won.

        It gets the call's own inputs, and `out=` if that was given, on the call's stream.
        """
        return self._otherwise

    @otherwise.setter
    def otherwise(self, function: Callable[..., Any] | None) -> None:
        if function is self or not (function is None or callable(function)):
            raise ArgumentError(
                f"{self.__name__}.otherwise is another function or None, got {function!r:.60}"
            )
        with self._routes_lock:
            self._set_otherwise(function)

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.otherwise = state["otherwise"]

    def explain(self, *args: Any, out: Any = None, **named: Any) -> str:
        """What runs such a call, a variant or `otherwise`, and why; or why nothing can."""
        choice = _fast.untraced(self._read, args, named, out).choice
        found, reason = choice.resolved, choice.reason_to_pass_on
        if reason and (function := self.otherwise) is not None:
            name = getattr(function, "__qualname__", type(function).__qualname__)
            return f"otherwise ({name}): {reason}" + (f" as {found.explanation}" if found else "")
        parts = [found.explanation, *found.warnings] if found else []
        return "; ".join(filter(None, [*parts, reason]))

    def supports(self, *args: Any, out: Any = None, **named: Any) -> bool:
        """Whether a variant can run such a call. `otherwise` plays no part."""
        try:
            return _fast.untraced(self._read, args, named, out).choice.resolved is not None
        except ArgumentError:
            return False

    def workspace_nbytes(
        self, *args: Any, out: Any = None, shared: bool = True, **named: Any
    ) -> int:
        """The size of the `workspace=` that such a call needs; or would, if no scratch `shared`."""
        choice = _fast.untraced(self._read, args, named, out).choice
        if choice.reason_to_pass_on and self.otherwise is not None:
            return 0
        resolved = choice.served()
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
        otherwise = self.otherwise if call.choice.reason_to_pass_on else None
        count = self._counter(call.choice, is_passed_on=otherwise is not None)
        if count is not None:
            count()
        if otherwise is not None:
            if key is not None:
                self._remember(key, _fast.Route(None, count=count))
            with ordering.using_stream([*call.arrays.values()], stream, call.device):
                return otherwise(*args, **named, **({} if out is None else {"out": out}))
        device, resolved, arrays = call.device, call.choice.served(), dict(call.arrays)
        for text in (text for text in resolved.warnings if text not in self._warned):
            warnings.warn(f"{self.__name__}: {text}", RuntimeWarning, stacklevel=2)
            self._warned.add(text)
        scratch = None if workspace is None else self._workspace(workspace, call)
        used = [*arrays.values(), *([] if scratch is None else [scratch])]
        framework = frameworks.leading(used)
        current = framework.stream(device)
        handle = current if stream is None else frameworks.stream_handle(stream, device)
        writes_floats = self._tell_autograd(call)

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
        everything = [*arrays.values(), *([] if scratch is None else [scratch])]
        ordering.wait_for(everything, handle)
        resolved.program.run([*slots, None if scratch is None else scratch._span], handle)
        ordering.protect(everything, handle)
        if stream is not None:
            ordering.hold(device, used, handle)
        if key is not None and (steps := resolved.program.steps) is not None:
            route = _fast.Route(steps, allocators, allocate_scratch, writes_floats, count)
            self._remember(key, route)
        if out is not None:
            return out
        results = [*map(framework.hand_over, made)] or [call.given[name] for name in self._updated]
        return results[0] if len(results) == 1 else tuple(results)

    def _counter(self, choice: _Choice, *, is_passed_on: bool) -> Callable[[], None] | None:
        """What counts such a call, while calls are recorded."""
        if self._recorder is None:
            return None
        outcome: recording.Outcome = "served" if choice.resolved else "refused"
        unkeyed = [spec.name for spec in self._interface.scalars if spec.name not in self._keyed]
        return self._recorder.counter(
            self.__name__, choice.values, unkeyed, "passed on" if is_passed_on else outcome
        )

    def _tell_autograd(self, call: _Call) -> bool:
        """Mark what the call overwrites, and warn of lost gradients. True if it writes floats."""
        specs, arrays = self._interface.arrays, call.arrays
        written = [arrays[s.name] for s in specs if s.role != "in" and s.name in arrays]
        dtypes = [*(array.dtype for array in written), *(each.dtype for each in call.outputs)]
        writes_floats = any(kind_of(dtype) in ("float", "complex") for dtype in dtypes)
        if writes_floats and self._warns_of_gradients and autograd.wants_gradients(arrays.values()):
            text = f"{self.__name__}: {autograd.DETACHED_WARNING}"
            warnings.warn(text, RuntimeWarning, stacklevel=3)
            self._warns_of_gradients = False
        autograd.mark_written(written)
        return writes_floats

    def _remember(self, key: bytes, route: _fast.Route) -> None:
        with self._routes_lock:
            if len(self._routes) >= CACHED_CALLS:
                del self._routes[next(iter(self._routes))]
            self._routes[key] = route

    def _workspace(self, workspace: object, call: _Call) -> DeviceArray:
        needed = call.choice.served().workspace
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

    def _read(self, args: Sequence[Any], named: Mapping[str, Any], out: Any) -> _Call:
        interface, given = (
            self._interface,
            call_arguments.by_name(self._interface, args, named, out),
        )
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
            choice = self._resolve(request)
        except ArgumentError as error:
            raise type(error)(f"{self.__name__}: {error}") from None
        collapsed = choice.resolved.outputs if choice.resolved else ()
        outputs = tuple(map(leading.expanded, interface.outputs, collapsed))
        return _Call(device, given, arrays, choice, outputs)

    def _resolve_anew(self, request: _Request) -> _Choice:
        interface, device, arrays = self._interface, request.device, request.arrays
        numbers = dict(request.keyed) | request.unkeyed
        values = interface.bind({name: layout for name, layout, _ in arrays}, numbers)
        env = environment(interface, values, device.info)
        env |= {alignment_symbol(name): alignment for name, _, alignment in arrays}
        env |= {in_place_name(o.written, o.other): 1 for o in request.overlaps if o.in_place}
        try:
            resolved = self._select(device, env)
        except NoVariantError as error:
            return _Choice(values, None, str(error))
        unprobed = (
            f"{each.written!r} is written and overlaps {each.other!r}, which was never validated: "
            "give it memory of its own, unless the kernel is known to allow this"
            for each in request.overlaps
            if not each.in_place
        )
        doubts = (*resolved.warnings, *unprobed)
        return _Choice(values, msgspec.structs.replace(resolved, warnings=doubts))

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
