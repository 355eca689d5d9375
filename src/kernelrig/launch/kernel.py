"""A kernel that checks its arguments against what was compiled."""

import math
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from kernelrig.abi.arguments import KernelArguments
from kernelrig.abi.dtypes import dtype_of
from kernelrig.abi.signature import Parameter, Signature
from kernelrig.backends.protocol import Function, Geometry, Resources, Streams
from kernelrig.errors import ArgumentError, LimitError, unknown
from kernelrig.launch import _fast, checks, grid_sync, native
from kernelrig.launch.geometry import check_attributes, check_limits, geometry_of
from kernelrig.launch.program import Launch, LoadedKernel, Patch, Patches, Program, Ref
from kernelrig.memory import dlpack, frameworks, ordering
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device

_OPTIONS = ("grid", "block", "shared", "cluster", "cooperative", "pdl", "stream")
_CACHED_OCCUPANCIES = 256

_shared_limit_lock = threading.Lock()


class Kernel(LoadedKernel):
    """Call it as `kernel(*args, grid=, block=)`, with any of the other options of `bind`.

    `grid` counts blocks on every back end, and an empty one launches nothing. The launch goes on
    the current stream of the first framework array, unless `stream` is given.

    `cooperative=True` lets the grid sync, and limits it to the blocks that the device holds at
    once. `pdl=True` lets the kernel start before the previous one on the stream has ended, so it
    must run `griddepcontrol.wait` before it touches memory that the previous one uses.
    """

    def __init__(
        self, device: Device, signature: Signature, function: Function, *, may_sync_grid: bool
    ) -> None:
        self._warns_of_grid_sync = may_sync_grid
        self.device = device
        self.signature = signature
        self._passed = checks.passed(signature)
        self._local_buffers = len(signature.parameters) - len(self._passed)
        layout = layout_of(signature)
        if layout.nbytes > _fast.MAX_PACKED_NBYTES:
            raise LimitError(f"{signature.name}: {layout.nbytes} bytes of parameters are too many")
        driver = native.driver_of(device)
        is_typed = all(parameter.kind != "untyped" for parameter in self._passed)
        if driver is not None and is_typed and function.required_block is None:
            self._prepare(driver, [*map(_slot, self._passed)], layout.nbytes, device.info)
        self._set_offsets([parameter.offset for parameter in signature.parameters])
        self._use(function)

    def __repr__(self) -> str:
        return f"<Kernel {self.signature} on {self.device.id}>"

    def _use(self, function: Function) -> None:
        self._function = function
        self._set_function(function.handle, function.max_threads)
        if self._allowed_shared_nbytes:
            function.allow_shared(self._allowed_shared_nbytes)

    def bind(
        self,
        *args: Any,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int = 0,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
        pdl: bool = False,
        stream: Any = None,
    ) -> Callable[[], None]:
        """Check a call once, and return a function that makes it.

        It keeps the arrays alive, and their addresses: do not resize them in place. Without
        `stream`, each call goes on the stream that is current then.
        """
        geometry = geometry_of(grid, block, shared, cluster, cooperative, pdl)
        launch, arrays = _fast.untraced(self._checked, args, geometry)
        program = Program(self.device, [launch])
        handle = None if stream is None else frameworks.stream_handle(stream, self.device)
        if any(array._span.root.movable for array in arrays):  # a rebuild moves the symbols
            return lambda: self._run(Program(self.device, [launch]), arrays, handle)
        foreign = [array for array in arrays if array._framework]
        # `Bound` finds the stream from an argument's type. An array from dev.array(tensor) follows
        # torch's stream without being a tensor, so such a call stays in Python.
        stream_source = next((a for a in args if frameworks.shares_stream(a)), None)
        if program.steps is None or len(foreign) != sum(map(frameworks.shares_stream, args)):
            return lambda: self._run(program, arrays, handle)
        return _fast.Bound(program.steps, stream_source, handle, arrays)

    def _launch_checked(
        self,
        *args: Any,
        grid: Any = None,
        block: Any = None,
        shared: Any = 0,
        cluster: Any = None,
        cooperative: Any = False,
        pdl: Any = False,
        stream: Any = None,
        **others: Any,
    ) -> None:
        """The full checks, for each call that the compiled path cannot prove valid."""
        try:
            for name in others:
                raise unknown("option", name, _OPTIONS)
            geometry = geometry_of(grid, block, shared, cluster, cooperative, pdl)
        except ArgumentError as error:
            raise ArgumentError(f"{self.signature.name}: {error}") from None
        launch, arrays = self._checked(args, geometry)
        handle = None if stream is None else frameworks.stream_handle(stream, self.device)
        self._run(Program(self.device, [launch]), arrays, handle)

    def _run(self, program: Program, arrays: Sequence[DeviceArray], stream: int | None) -> None:
        handle = frameworks.leading(arrays).stream(self.device) if stream is None else stream
        ordering.wait_for(arrays, handle)
        program.run((), handle)
        ordering.protect(arrays, handle)
        if stream is not None:
            ordering.hold(self.device, arrays, handle)

    def _value_bytes(self, index: int, value: object) -> bytes:
        with checks.naming_parameter(self.signature, self._passed[index]):
            if frameworks.location(value) not in (None, "host"):
                raise ArgumentError("got an array")
            return checks.value_bytes(self._passed[index], value)

    def _checked(self, args: Sequence[Any], geometry: Geometry) -> tuple[Launch, list[DeviceArray]]:
        checks.check_count(self.signature, len(args))
        values, patches, arrays = {}, [], []
        for parameter, value in zip(self._passed, args, strict=True):
            with checks.naming_parameter(self.signature, parameter):
                if parameter.kind == "pointer" and value is None:
                    continue
                if parameter.kind != "pointer" and frameworks.location(value) in (None, "host"):
                    values[parameter.offset] = checks.value_bytes(parameter, value)
                    continue
                array = self._checked_array(parameter, value)
            arrays.append(array)
            if array.size:
                ref = Ref(array._span, 0, array._span.nbytes)
                patches.append(Patch("pointer", parameter.offset, ref))
        launch = self._command(values, patches, geometry)
        if self._warns_of_grid_sync and not geometry.cooperative:  # a plan warns when it is built
            warnings.warn(grid_sync.warning(self.signature), RuntimeWarning, stacklevel=3)
            self._warns_of_grid_sync = False
        return launch, arrays

    def _checked_array(self, parameter: Parameter, value: object) -> DeviceArray:
        try:
            array = frameworks.adopt(value, self.device)
        except ArgumentError as error:
            raise ArgumentError(f"got {error}") from None
        checks.check_elements(parameter, array.dtype, array.shape, array.readonly)
        if not array.is_contiguous:
            raise ArgumentError(
                f"got an array that is not contiguous: shape {array.shape}, strides {array.strides}"
            )
        if array.size:
            checks.check_alignment(parameter, array.alignment, self.device.info.base_alignment)
        return array

    def _command(self, values: Mapping[int, bytes], patches: Patches, geometry: Geometry) -> Launch:
        """Check the limits and pack a launch. `values` are by offset; other slots are zero."""
        try:
            if self._local_buffers and not geometry.shared_nbytes:
                raise ArgumentError("it has a __local pointer: give its size in bytes as shared=")
            check_limits(geometry, self.device.info, self._function, self._local_buffers or 1)
            check_attributes(geometry, self.device._backend)
            self._allow_shared(geometry.shared_nbytes)  # first, as occupancy depends on it
            if geometry.cooperative:
                self._check_occupancy(geometry)
        except ArgumentError as error:
            raise type(error)(f"{self.signature.name}: {error}") from None
        if self._warns_of_grid_sync and not geometry.cooperative:
            cast(Streams, self.device._backend).abort_hint = grid_sync.warning(self.signature)
        arguments = layout_of(self.signature)
        for parameter in self.signature.parameters:
            data = values.get(parameter.offset, bytes(parameter.nbytes))
            arguments.bind(str(parameter.offset), np.void(data))
        return Launch(self, bytes(arguments), tuple(patches), geometry)

    def _resources(self, threads: int, shared_nbytes: int) -> Resources:
        """Also for a launch that is over a limit, as the figures then say why."""
        dynamic_nbytes = shared_nbytes * (self._local_buffers or 1)
        room_nbytes = self.device.info.max_shared_nbytes - self._function.static_shared_nbytes
        if dynamic_nbytes <= room_nbytes:
            self._allow_shared(shared_nbytes)
        return self._function.resources(self.signature.name, threads, dynamic_nbytes)

    def _allow_shared(self, nbytes: int) -> None:
        with _shared_limit_lock:
            if nbytes > self._allowed_shared_nbytes:
                self._function.allow_shared(nbytes)
                self._allowed_shared_nbytes = nbytes

    def _check_occupancy(self, geometry: Geometry) -> None:
        threads, blocks = math.prod(geometry.block), math.prod(geometry.grid)
        key = threads, geometry.shared_nbytes, math.prod(geometry.cluster or (0,))
        if (most := self._max_cooperative_blocks.get(key)) is None:
            if len(self._max_cooperative_blocks) >= _CACHED_OCCUPANCIES:
                self._max_cooperative_blocks.clear()
            most = self._function.max_cooperative_blocks(geometry)
            self._max_cooperative_blocks[key] = most
        if blocks > most:
            raise LimitError(
                f"a cooperative grid of {blocks} blocks: {self.device.id} holds {most} at once, "
                f"with {threads} threads and {geometry.shared_nbytes} dynamic bytes of shared "
                "memory each. Launch fewer, and have each loop over the work"
            )


def layout_of(signature: Signature) -> KernelArguments:
    """The packed arguments: an untyped field for each parameter, named by its offset."""
    arguments = KernelArguments(log=False)
    for parameter in signature.parameters:
        name, dtype = str(parameter.offset), f"V{parameter.nbytes}"
        arguments.append_unbound(name, dtype, offset=parameter.offset)
    return arguments


def _slot(parameter: Parameter) -> tuple[Any, int, int, list[int], int]:
    offset = parameter.offset
    if parameter.kind != "pointer":
        return native.number(checks.value_dtype(parameter)), offset, 1, [], 0
    words = [dlpack.dtype_word(dtype_of(name)) for name in parameter.type.dtypes]
    return native.POINTER, offset, parameter.type.align, words, parameter.type.nbytes
