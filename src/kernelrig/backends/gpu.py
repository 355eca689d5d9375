"""The driver calls that CUDA and HIP have in common.

In both Python bindings, each function returns `(status, *results)`, takes integers for handles, and
mostly has the same name after its prefix.
"""

import contextlib
import ctypes
import gc
import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelrig.abi.dtypes import HostArray
from kernelrig.backends.protocol import (
    Allocation,
    DeviceInfo,
    Dim3,
    EntryPoints,
    Geometry,
    LaunchAttribute,
    Resources,
    Span,
    Stream,
    UnjoinedStream,
)
from kernelrig.errors import DeviceError, DeviceMemoryError

# These numbers are the same in both drivers.
_OUT_OF_MEMORY = 2
_NOT_READY = 600
_LAUNCH_FAILED = 719
_CAPTURE_UNJOINED = 904
_NON_BLOCKING = 1


def address_of(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


def required_blocks(code: bytes) -> dict[str, Dim3]:
    """By symbol, for the AMD kernels whose one right block the driver would not insist on."""
    if b".reqd_workgroup_size" not in code:
        return {}
    from kernelrig.abi.objects import read_objects  # slow to import, and few kernels need it

    kernels = (kernel for found in read_objects(code) for kernel in found.kernels)
    return {kernel.name: kernel.required_block for kernel in kernels if kernel.required_block}


class GpuBackend(ABC):
    info: DeviceInfo
    dlpack_device: tuple[int, int] | None
    entry_points: EntryPoints
    launch_attributes: frozenset[LaunchAttribute]
    max_resident_threads: int  # of one compute unit
    abort_hint = ""
    clock_ticks_per_s = 2e9
    _timing_event_flags = 0
    _relaxed_capture: int
    _exchange_capture_mode: Callable[[object], int]  # from ctypes: not all bindings take a mode

    @abstractmethod
    def invoke(self, name: str, *args: object) -> tuple[Any, ...]:
        """Call the driver on this device. `name` is CUDA's, without its prefix."""

    @abstractmethod
    def explain(self, status: int) -> str: ...

    @abstractmethod
    def function_attribute(self, handle: int, name: str) -> int:
        """`name` is CUDA's, without its prefix."""

    @abstractmethod
    def allow_shared(self, handle: int, nbytes: int) -> None: ...

    def max_cooperative_blocks(self, handle: int, geometry: Geometry) -> int:
        each = self.resident_blocks(handle, math.prod(geometry.block), geometry.shared_nbytes)
        return each * self.info.compute_units

    def resident_blocks(self, handle: int, threads: int, dynamic_shared_nbytes: int) -> int:
        """How many such blocks one compute unit holds at once."""
        shape = threads, dynamic_shared_nbytes
        return int(self.call("OccupancyMaxActiveBlocksPerMultiprocessor", handle, *shape))

    def call(self, name: str, *args: object) -> Any:
        """`invoke`, with a failure raised, and a lone result unwrapped."""
        status, *results = self.invoke(name, *args)
        if int(status):
            self.fail(int(status), name)
        return results[0] if len(results) == 1 else results

    def fail(self, status: int, during: str = "launch") -> None:
        kind = DeviceMemoryError if status == _OUT_OF_MEMORY else DeviceError
        hint = f"; {self.abort_hint}" if self.abort_hint and status == _LAUNCH_FAILED else ""
        raise kind(f"{self.info.id}: {during} failed: {self.explain(status)}{hint}")

    def release_with(self, owner: object, name: str, *args: object) -> None:
        """Call the driver when `owner` is collected. Errors, as after a fault, are ignored."""
        weakref.finalize(owner, self._release, name, *args).atexit = False

    def _release(self, name: str, *args: object) -> None:
        """A collection can come during anyone's graph capture, which a plain release would end."""
        mode = ctypes.byref(ctypes.c_int(self._relaxed_capture))
        is_relaxed = self._exchange_capture_mode(mode) == 0
        try:
            self.invoke(name, *args)
        finally:
            if is_relaxed:
                self._exchange_capture_mode(mode)

    def allocate(self, nbytes: int) -> Allocation:
        address = int(self.call("MemAlloc", nbytes))
        allocation = Allocation(None, address, nbytes)
        self.release_with(allocation, "MemFree", address)
        return allocation

    def allocate_host(self, nbytes: int) -> HostArray:
        address = int(self.call("MemHostAlloc", nbytes, 0))
        memory = (ctypes.c_uint8 * nbytes).from_address(address)
        self.release_with(memory, "MemFreeHost", address)
        return np.frombuffer(memoryview(memory), np.uint8)

    def upload(self, target: Span, source: HostArray) -> None:
        self.synchronize()
        self.call("MemcpyHtoD", target.address, source.ctypes.data, target.nbytes)
        self.synchronize()  # a copy from pageable memory may return before it lands

    def download(self, target: HostArray, source: Span) -> None:
        self.synchronize()
        self.call("MemcpyDtoH", target.ctypes.data, source.address, source.nbytes)

    def copy(self, target: Span, source: Span, stream: Stream) -> None:
        self.call("MemcpyDtoDAsync", target.address, source.address, target.nbytes, stream)

    def fill(self, target: Span, pattern: bytes, stream: Stream) -> None:
        width = len(pattern)
        value = int.from_bytes(pattern, "little")
        self.call(f"MemsetD{8 * width}Async", target.address, value, target.nbytes // width, stream)

    def load(self, code: bytes) -> "GpuCode":
        return GpuCode(self, code)

    def synchronize(self) -> None:
        self.call("CtxSynchronize")

    def create_stream(self) -> Stream:
        return int(self.call("StreamCreate", _NON_BLOCKING))

    def wait(self, stream: Stream) -> None:
        self.call("StreamSynchronize", stream)

    def create_event(self, *, timing_only: bool = False) -> "GpuEvent":
        return GpuEvent(self, self._timing_event_flags if timing_only else 0)

    def after_failed_capture(self, stream: Stream) -> Stream:
        return stream

    def is_capturing(self, stream: Stream) -> bool:
        return bool(int(self.call("StreamIsCapturing", stream)))

    def _last_captured(self, stream: Stream) -> list[int]:
        """The nodes that a `pdl=True` launch on `stream` could now overlap."""
        return []

    def _forbid_overlap(self, graph: Any, nodes: list[int]) -> None:
        """Only a back end whose `_last_captured` gives nodes needs this."""
        raise NotImplementedError

    def capture(self, stream: Stream, *runs: Callable[[], object]) -> "GpuGraph | None":
        failure, ends = None, list[int]()
        with contextlib.ExitStack() as stack:
            if gc.isenabled():  # what other libraries free in a collection can end a capture
                gc.disable()
                stack.callback(gc.enable)
            self.call("StreamBeginCapture", stream, self._relaxed_capture)
            try:
                for index, run in enumerate(runs):
                    ends += self._last_captured(stream) if index else []
                    run()
            except Exception as error:  # frameworks raise various types for an illegal call
                failure = error
            finally:
                status, graph = self.invoke("StreamEndCapture", stream)
        if int(status) == _CAPTURE_UNJOINED:
            raise UnjoinedStream
        if int(status):
            return None
        try:
            if failure:
                return None
            if ends:
                self._forbid_overlap(graph, ends)
            return GpuGraph(self, graph)
        finally:
            self.call("GraphDestroy", graph)


class GpuCode:
    def __init__(self, backend: GpuBackend, code: bytes) -> None:
        self.backend = backend
        self._code = code  # a driver that loads lazily may read it later
        self._handle = backend.call("ModuleLoadData", code)
        backend.release_with(self, "ModuleUnload", self._handle)
        self._required_blocks = required_blocks(code)

    def function(self, symbol: str) -> "GpuFunction":
        handle = self.backend.call("ModuleGetFunction", self._handle, symbol.encode())
        return GpuFunction(self, int(handle), self._required_blocks.get(symbol))

    def variable(self, symbol: str) -> Allocation:
        address, nbytes = self.backend.call("ModuleGetGlobal", self._handle, symbol.encode())
        return Allocation(self, int(address), int(nbytes), movable=True)


class GpuFunction:
    def __init__(self, code: GpuCode, handle: int, required_block: Dim3 | None) -> None:
        self._code = code
        self.handle, self.required_block = handle, required_block
        self.max_threads = self._attribute("MAX_THREADS_PER_BLOCK")
        self.static_shared_nbytes = self._attribute("SHARED_SIZE_BYTES")

    def _attribute(self, name: str) -> int:
        return self._code.backend.function_attribute(self.handle, name)

    def allow_shared(self, nbytes: int) -> None:
        self._code.backend.allow_shared(self.handle, nbytes)

    def max_cooperative_blocks(self, geometry: Geometry) -> int:
        return self._code.backend.max_cooperative_blocks(self.handle, geometry)

    def resources(self, name: str, threads: int, dynamic_shared_nbytes: int) -> Resources:
        backend, shared_nbytes = (
            self._code.backend,
            self.static_shared_nbytes + dynamic_shared_nbytes,
        )
        info = backend.info
        fits = threads <= self.max_threads and shared_nbytes <= info.max_shared_nbytes
        blocks = backend.resident_blocks(self.handle, threads, dynamic_shared_nbytes) if fits else 0
        warps = blocks * math.ceil(threads / info.warp_size)
        return Resources(
            name,
            registers=self._attribute("NUM_REGS"),
            shared_nbytes=shared_nbytes,
            spill_nbytes=self._attribute("LOCAL_SIZE_BYTES"),
            occupancy=warps * info.warp_size / backend.max_resident_threads,
        )


class GpuEvent:
    def __init__(self, backend: GpuBackend, flags: int) -> None:
        self._backend = backend
        self._handle = backend.call("EventCreate", flags)
        backend.release_with(self, "EventDestroy", self._handle)

    def record(self, stream: Stream) -> None:
        self._backend.call("EventRecord", self._handle, stream)

    def make_wait(self, stream: Stream) -> None:
        self._backend.call("StreamWaitEvent", stream, self._handle, 0)

    def done(self) -> bool:
        return int(self._backend.invoke("EventQuery", self._handle)[0]) != _NOT_READY

    def us_since(self, earlier: "GpuEvent") -> float:
        return 1e3 * float(self._backend.call("EventElapsedTime", earlier._handle, self._handle))


class GpuGraph:
    def __init__(self, backend: GpuBackend, graph: object) -> None:
        self._backend = backend
        self.nodes = int(backend.call("GraphGetNodes", graph)[-1])
        self._handle = backend.call("GraphInstantiate", graph, 0)
        backend.release_with(self, "GraphExecDestroy", self._handle)

    def launch(self, stream: Stream) -> None:
        self._backend.call("GraphLaunch", self._handle, stream)
