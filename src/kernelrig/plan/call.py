"""An op as a function of arrays.

The C runtime makes every choice and every launch. A call comes through here if it is the first of
its variant, has arrays that only Python can read, or earns an error or a warning.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.errors import ArgumentError, Error
from kernelrig.launch import _fast, native
from kernelrig.memory import autograd, frameworks, ordering
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device
from kernelrig.plan import call_arguments, recording
from kernelrig.plan.interface import ArrayLayout, ArraySpec, Interface
from kernelrig.plan.lowering.binding import Binding, nameable
from kernelrig.plan.lowering.scope import static_code
from kernelrig.plan.overlap import overlaps
from kernelrig.plan.scratch import unshared_layout
from kernelrig.plan.selection import Table
from kernelrig.plan.terms import Value, Values

CLEARED_DOUBTS = 4096  # kinds of doubtful call that are known to need no further warning


class Call(msgspec.Struct, frozen=True):
    arguments: call_arguments.Arguments
    table: Table
    selection: _fast.Selection

    @property
    def row(self) -> int | None:
        return self.selection.row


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
        self._keyed: set[str] = set()
        self._key_on({*keyed, *interface.layout_symbols})
        self._warned: set[str] = set()
        self._recorder = recording.requested()
        self._is_recording = self._recorder is not None
        inputs = [
            (s.name, native.POINTER, None)
            if isinstance(s, ArraySpec)
            else (s.name, native.number(dtype_of(s.dtype)), s.default)
            for s in interface.inputs
        ]
        self._updated = [spec.name for spec in interface.arrays if spec.role == "inout"]
        returned = tuple(interface.slots[name] for name in self._updated)
        codes = {name: _codes_of(interface, name) for name in nameable(interface)}
        self._prepare(inputs, len(interface.outputs), returned, codes)

    def _key_on(self, names: Collection[str]) -> None:
        self._keyed |= {spec.name for spec in self._interface.scalars if spec.name in names}

    @functools.cached_property
    def _binding(self) -> Binding:
        return Binding(self._interface)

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
        self._otherwise = function

    def __setstate__(self, state: Mapping[str, Any]) -> None:
        self.otherwise = state["otherwise"]

    def explain(self, *args: Any, out: Any = None, **named: Any) -> str:
        """What runs such a call, a variant or `otherwise`, and why; or why nothing can."""
        return _fast.untraced(lambda: self._explain(self._read(args, named, out)))

    def _explain(self, call: Call) -> str:
        if (function := self._passing_on(call)) is not None:
            name = getattr(function, "__qualname__", type(function).__qualname__)
            if call.row is None:
                return f"otherwise ({name}): {self._refusal(call)}"
            return f"otherwise ({name}): {self._loss(call.row)} as {self._why(call, call.row)}"
        if call.row is not None:
            parts = [self._why(call, call.row), *self._warnings(call), self._loss(call.row)]
            return "; ".join(filter(None, parts))
        if isinstance(refusal := self._refusal(call), ArgumentError):
            raise refusal
        return str(refusal)

    def supports(self, *args: Any, out: Any = None, **named: Any) -> bool:
        """Whether a variant can run such a call. `otherwise` plays no part."""
        try:
            return _fast.untraced(self._read, args, named, out).row is not None
        except ArgumentError:
            return False

    def workspace_nbytes(
        self, *args: Any, out: Any = None, shared: bool = True, **named: Any
    ) -> int:
        """The size of the `workspace=` that such a call needs; or would, if no scratch `shared`."""
        return _fast.untraced(lambda: self._workspace_nbytes(self._read(args, named, out), shared))

    def _workspace_nbytes(self, call: Call, shared: bool) -> int:
        if self._passing_on(call) is not None:
            return 0
        if call.row is None:
            raise self._refusal(call)
        if shared:
            return call.selection.workspace[0]
        buffers = call.table.executable(call.row).lifetimes(call.arguments.environment())
        return unshared_layout(buffers).size

    def _read(self, args: Sequence[Any], named: Mapping[str, Any], out: Any) -> Call:
        arguments = call_arguments.read(self._interface, args, named, out)
        try:
            call = _selected(arguments, self._table(arguments.device))
            if not (call.table.is_complete or call.selection.has_known_statics):
                statics = self._interface.statics_in(arguments.values())
                call = _selected(arguments, self._table_with(arguments.device, statics))
        except ArgumentError as error:
            raise type(error)(f"{self.__name__}: {error}") from None
        return call

    def _passing_on(self, call: Call) -> Callable[..., Any] | None:
        return self.otherwise if call.row is None or self._loss(call.row) else None

    def _call_checked(
        self,
        place: int | None,
        /,
        *args: Any,
        out: Any = None,
        workspace: Any = None,
        stream: Any = None,
        **named: Any,
    ) -> Any:
        """A call that the compiled path did not make. It saw the arrays at `place`, if at all."""
        call = self._read(args, named, out)
        arrays, device = call.arguments.arrays, call.arguments.device
        if place is not None and (arrays or workspace is None):  # a workspace chooses no device
            self._use_at(place, call.table.selector)
        otherwise = self._passing_on(call)
        self._count(call, is_passed_on=otherwise is not None)
        if otherwise is not None:
            with ordering.using_stream([*arrays.values()], stream, device):
                return otherwise(*args, **named, **({} if out is None else {"out": out}))
        if call.row is None:
            raise self._refusal(call)
        scratch = None if workspace is None else self._workspace(workspace, call)
        outputs = call.table.outputs(call.selection) if out is None else []
        self._warn_of_doubts(call)
        self._tell_autograd(call, outputs)
        made = self._run(call, outputs, scratch, stream)
        if out is not None:
            return out
        results = made or [call.arguments.given[name] for name in self._updated]
        return results[0] if len(results) == 1 else tuple(results)

    def _run(
        self, call: Call, outputs: Sequence[ArrayLayout], scratch: DeviceArray | None, stream: Any
    ) -> list[Any]:
        """Allocate `outputs`, which it returns, and `scratch` if that is None; then launch."""
        arrays, device = dict(call.arguments.arrays), call.arguments.device
        used = [*arrays.values(), *([] if scratch is None else [scratch])]
        framework = frameworks.leading(used)
        current = framework.stream(device)
        handle = current if stream is None else frameworks.stream_handle(stream, device)
        # Memory is safe to drop early only on the stream that it was allocated for.
        with (
            contextlib.nullcontext() if handle == current else frameworks.on_stream(device, handle)
        ):
            made = [framework.allocator(device, o.dtype)(o.shape, o.strides) for o in outputs]
            if scratch is None and (nbytes := call.selection.workspace[0]):
                allocate = framework.allocator(device, np.dtype(np.uint8))
                scratch = frameworks.adopt(allocate((nbytes,), (1,)), device)
        for spec, output in zip(self._interface.outputs, made, strict=False):
            arrays[spec.name] = frameworks.adopt(output, device)
        slots = [*map(arrays.get, self._interface.slots), scratch]
        everything = [array for array in slots if array is not None]
        ordering.wait_for(everything, handle)
        call.table.run(call.selection, [None if a is None else a._span for a in slots], handle)
        ordering.protect(everything, handle)
        if stream is not None:
            ordering.hold(device, used, handle)
        return [*map(framework.hand_over, made)]

    def _count(self, call: Call, *, is_passed_on: bool) -> None:
        if self._recorder is None:
            return
        counters, key = call.table.selector.counters, (call.selection.kind, is_passed_on)
        if key not in counters:
            outcome: recording.Outcome = "refused" if call.row is None else "served"
            unkeyed = [s.name for s in self._interface.scalars if s.name not in self._keyed]
            counters[key] = self._recorder.counter(
                self.__name__,
                call.arguments.values(),
                unkeyed,
                "passed on" if is_passed_on else outcome,
            )
        counters[key]()

    def _warnings(self, call: Call) -> Iterator[str]:
        if call.row is None or call.selection.doubts is None:
            return
        shared = list(overlaps(self._interface, call.arguments.arrays))
        yield from self._doubts(
            call, call.row, [(o.written, o.other) for o in shared if o.in_place]
        )
        for each in (each for each in shared if not each.in_place):
            yield (
                f"{each.written!r} is written and overlaps {each.other!r}, which was never "
                "validated: give it memory of its own, unless the kernel is known to allow this"
            )

    def _warn_of_doubts(self, call: Call) -> None:
        doubts, cleared = call.selection.doubts, call.table.selector.cleared
        if doubts is None or doubts in cleared:
            return
        for text in (text for text in self._warnings(call) if text not in self._warned):
            warnings.warn(f"{self.__name__}: {text}", RuntimeWarning, stacklevel=3)
            self._warned.add(text)
        if len(cleared) >= CLEARED_DOUBTS:
            cleared.clear()
        cleared.add(doubts)

    def _tell_autograd(self, call: Call, outputs: Sequence[ArrayLayout]) -> None:
        """Mark what the call overwrites, and warn of lost gradients."""
        specs, arrays = self._interface.arrays, call.arguments.arrays
        written = [arrays[s.name] for s in specs if s.role != "in" and s.name in arrays]
        dtypes = [*(array.dtype for array in written), *(each.dtype for each in outputs)]
        writes_floats = any(kind_of(dtype) in ("float", "complex") for dtype in dtypes)
        if writes_floats and self._warns_of_gradients and autograd.wants_gradients(arrays.values()):
            text = f"{self.__name__}: {autograd.DETACHED_WARNING}"
            warnings.warn(text, RuntimeWarning, stacklevel=3)
            self._warns_of_gradients = False
        autograd.mark_written(written)

    def _workspace(self, workspace: object, call: Call) -> DeviceArray:
        (nbytes, alignment), device = call.selection.workspace, call.arguments.device
        array = call_arguments.adopt(self._interface, "workspace", workspace, device, written=True)
        fits = array.nbytes >= nbytes and array.alignment >= alignment
        if nbytes and not (fits and array.is_contiguous):
            raise ArgumentError(
                f"{self.__name__}: the workspace must be {nbytes} contiguous bytes aligned to "
                f"{alignment}, got {array.nbytes} aligned to {array.alignment}"
            )
        return array

    # What each kind of op supplies.

    def _table(self, device: Device) -> Table:
        raise NotImplementedError

    def _table_with(self, device: Device, statics: Values) -> Table:
        """For an op whose tables are not complete."""
        raise NotImplementedError

    def _why(self, call: Call, row: int) -> str:
        raise NotImplementedError

    def _refusal(self, call: Call) -> Error:
        raise NotImplementedError

    def _loss(self, row: int) -> str:
        """By how much the op's baseline was faster, if it was."""
        return ""

    def _doubts(self, call: Call, row: int, in_place: Sequence[tuple[str, str]]) -> Iterable[str]:
        """What a call asks of a variant that neither tuning nor its probes did."""
        return ()


def _codes_of(interface: Interface, name: str) -> dict[Value, int] | None:
    choices = interface.statics.get(name)
    return None if choices is None else {c: static_code(interface, name, c) for c in choices}


def _selected(arguments: call_arguments.Arguments, table: Table) -> Call:
    selection = table.select(arguments.arrays, arguments.given, arguments.named())
    if selection.misfit is not None:
        values = arguments.values()  # these say what is wrong in more detail
        for spec in arguments.interface.outputs:
            spec.layout(values)
        raise ArgumentError(selection.misfit)
    return Call(arguments, table, selection)
