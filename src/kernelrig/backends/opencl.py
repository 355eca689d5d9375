"""Any OpenCL 1.2 device, and the default where there is no GPU."""

import contextlib
import functools
import importlib.metadata
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from kernelrig import _extras
from kernelrig.abi.dtypes import HostArray
from kernelrig.backends import host
from kernelrig.backends.protocol import (
    Activity,
    Allocation,
    DeviceInfo,
    Dim3,
    Geometry,
    LaunchAttribute,
    Resources,
    Span,
    Stream,
)
from kernelrig.errors import ArgumentError, DeviceError, DeviceMemoryError

_LARGEST_CACHE_NBYTES = 256 << 20  # the Infinity Cache of an MI300
_MEMORY_PER_CACHE_BYTE = 64  # a Radeon RX 6800 has 128, and few GPUs have less


@functools.cache
def api() -> Any:
    """pyopencl, with Intel's CPU runtime added to the system's if pip installed it."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        files = importlib.metadata.files("intel-opencl-rt") or ()
        intel = [os.path.normpath(f.locate()) for f in files if f.name == "libintelocl.so"]
        known = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
        os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(
            filter(None, dict.fromkeys(known + intel))
        )
    return _extras.require("pyopencl", "opencl", DeviceError)


def build(program: Any, options: Sequence[str] = ()) -> None:
    """Build without pyopencl's own cache, and without its warning that a good build has a log."""
    with warnings.catch_warnings(action="ignore"):
        program.get_info(api().program_info.CONTEXT)  # any access before a build turns that off
        program.build(list(options))


@contextlib.contextmanager
def _translated(during: str) -> Iterator[None]:
    cl = api()
    try:
        yield
    except cl.Error as error:
        exhausted = isinstance(error, cl.MemoryError) or "INVALID_BUFFER_SIZE" in str(error)
        raise (DeviceMemoryError if exhausted else DeviceError)(f"{during}: {error}") from None


@functools.cache
def _devices() -> list[Any]:
    """GPUs first; among CPU runtimes, PoCL last, as a vendor's own is faster."""
    cl = api()
    with _translated("no OpenCL runtime"):
        platforms = cl.get_platforms()
    runtimes: dict[object, list[Any]] = {}  # one that is registered twice is two platforms
    for platform in platforms:
        with contextlib.suppress(cl.Error):
            devices = platform.get_devices()
            drivers = tuple((device.name, device.driver_version) for device in devices)
            runtimes.setdefault((platform.name, platform.version, drivers), devices)
    found = (device for devices in runtimes.values() for device in devices)
    return sorted(found, key=lambda d: (_is_cpu(d), "Portable" in d.platform.name))


def _is_cpu(device: Any) -> bool:
    return bool(device.type & api().device_type.CPU)


def _cache_nbytes(device: Any) -> int:
    """OpenCL does not tell the size of a GPU's last-level cache, so a large one is assumed.

    NVIDIA's runtime reports 4.1 MiB for an H100, whose L2 has 50. AMD's reports its L1.
    """
    if _is_cpu(device):
        return host.cache_nbytes()
    assumed = min(_LARGEST_CACHE_NBYTES, device.global_mem_size // _MEMORY_PER_CACHE_BYTE)
    return int(max(assumed >> 20 << 20, device.global_mem_cache_size))


def describe() -> list[DeviceInfo]:
    return [
        DeviceInfo(
            backend="opencl",
            index=index,
            name=device.name.strip(),
            kind="cpu" if _is_cpu(device) else "gpu",
            arch=f"{device.platform.name.strip()}/{device.name.strip()}",
            driver=device.driver_version,
            uid="cpu" if _is_cpu(device) else f"opencl-{index}",
            compute_units=device.max_compute_units,
            warp_size=1,  # OpenCL promises no lockstep
            memory_nbytes=device.global_mem_size,
            cache_nbytes=_cache_nbytes(device),
            base_alignment=device.mem_base_addr_align // 8,
            max_threads=device.max_work_group_size,
            max_block=tuple(device.max_work_item_sizes[:3]),
            max_grid=(2**31 - 1,) * 3,
            max_shared_nbytes=device.local_mem_size,
        )
        for index, device in enumerate(_devices())
    ]


@functools.cache
def context_of(index: int) -> Any:
    with _translated(f"opencl:{index}"):
        return api().Context([_devices()[index]])


class OpenCLFunction:
    handle = 0

    def __init__(self, kernel: Any, device: Any) -> None:
        self.kernel = kernel
        self.name: str = kernel.function_name
        ask, fact = kernel.get_work_group_info, api().kernel_work_group_info
        self.max_threads: int = ask(fact.WORK_GROUP_SIZE, device)
        self.static_shared_nbytes: int = ask(fact.LOCAL_MEM_SIZE, device)
        x, y, z = ask(fact.COMPILE_WORK_GROUP_SIZE, device)
        self.required_block: Dim3 | None = (x, y, z) if x else None

    def allow_shared(self, nbytes: int) -> None:
        """OpenCL has no opt-in."""

    def max_cooperative_blocks(self, geometry: Geometry) -> int:
        return 0

    def resources(self, name: str, threads: int, dynamic_shared_nbytes: int) -> Resources:
        """OpenCL tells neither registers nor occupancy, and of private memory only a bound."""
        return Resources(name, None, self.static_shared_nbytes + dynamic_shared_nbytes, None)


class OpenCLCode:
    def __init__(self, context: Any, code: bytes) -> None:
        self._device = context.devices[0]
        with _translated("the OpenCL runtime refuses this binary"):
            self._program = api().Program(context, [self._device], [code])
            build(self._program)

    def function(self, symbol: str) -> OpenCLFunction:
        with _translated(symbol):
            return OpenCLFunction(api().Kernel(self._program, symbol), self._device)

    def variable(self, symbol: str) -> Allocation:
        raise ArgumentError(f"OpenCL cannot reach {symbol!r}: pass it as a __constant pointer")


class OpenCLBackend:
    dlpack_device: tuple[int, int] | None = None
    launch_attributes: frozenset[LaunchAttribute] = frozenset()

    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        self._cl = cl = api()
        self._context = context_of(info.index)
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(self._context, properties=profiling)
        self._arguments_lock = threading.Lock()  # a cl_kernel holds one set of arguments
        self._profiled: list[tuple[str, Any]] | None = None

    def allocate(self, nbytes: int) -> Allocation:
        if nbytes > self.info.memory_nbytes:  # NVIDIA's runtime would fail only at the first use
            raise DeviceMemoryError(
                f"{self.info.id}: allocating {nbytes} bytes: it has {self.info.memory_nbytes}"
            )
        with _translated(f"{self.info.id}: allocating {nbytes} bytes"):
            buffer = self._cl.Buffer(self._context, self._cl.mem_flags.READ_WRITE, nbytes)
        return Allocation(buffer, 0, nbytes)

    def allocate_host(self, nbytes: int) -> HostArray:
        if self.info.kind == "cpu":
            return np.empty(nbytes, np.uint8)
        cl = self._cl
        with _translated(f"{self.info.id}: pinning {nbytes} bytes"):
            buffer = cl.Buffer(self._context, cl.mem_flags.ALLOC_HOST_PTR, nbytes)
            flags = cl.map_flags.READ | cl.map_flags.WRITE
            mapped, _ = cl.enqueue_map_buffer(self._queue, buffer, flags, 0, nbytes, np.uint8)
        return np.asarray(mapped)

    def upload(self, target: Span, source: HostArray) -> None:
        with _translated(self.info.id):
            self._cl.enqueue_copy(self._queue, target.root.handle, source, dst_offset=target.offset)

    def download(self, target: HostArray, source: Span) -> None:
        with _translated(self.info.id):
            self._cl.enqueue_copy(self._queue, target, source.root.handle, src_offset=source.offset)

    def copy(self, target: Span, source: Span, stream: Stream) -> None:
        self._submit(
            "memcpy",
            self._cl.enqueue_copy,
            target.root.handle,
            source.root.handle,
            byte_count=target.nbytes,
            dst_offset=target.offset,
            src_offset=source.offset,
        )

    def fill(self, target: Span, pattern: bytes, stream: Stream) -> None:
        fill = self._cl.enqueue_fill_buffer
        self._submit("memset", fill, target.root.handle, pattern, target.offset, target.nbytes)

    def load(self, code: bytes) -> OpenCLCode:
        return OpenCLCode(self._context, code)

    def synchronize(self) -> None:
        with _translated(self.info.id):
            self._queue.finish()

    def enqueue(
        self, function: Any, values: Sequence[bytes | Span | int | None], geometry: Geometry
    ) -> None:
        items = tuple(g * b for g, b in zip(geometry.grid, geometry.block, strict=True))
        with self._arguments_lock, _translated(self.info.id):
            arguments = [self._argument(value) for value in values]  # alive until enqueued
            for index, argument in enumerate(arguments):
                function.kernel.set_arg(index, argument)
            launch = self._cl.enqueue_nd_range_kernel
            self._submit(function.name, launch, function.kernel, items, geometry.block)

    def _argument(self, value: bytes | Span | int | None) -> object:
        if isinstance(value, int):
            return self._cl.LocalMemory(value)
        if not isinstance(value, Span):
            return value
        if value.offset == 0:
            return value.root.handle
        if value.offset % (needed := self.info.base_alignment):
            raise ArgumentError(
                f"got an array aligned to {value.alignment} bytes, and the buffers of "
                f"{self.info.id} must be aligned to {needed}"
            )
        # To the end of the root, so that a stray access reaches the guard band on any runtime.
        return value.root.handle.get_sub_region(value.offset, value.root.nbytes - value.offset)

    def _submit(
        self, name: str, command: Callable[..., Any], *args: object, **options: object
    ) -> None:
        with _translated(self.info.id):
            event = command(self._queue, *args, **options)
        if self._profiled is not None:
            self._profiled.append((name, event))

    def activities(self, work: Callable[[], object]) -> list[Activity]:
        events: list[tuple[str, Any]] = []
        self._profiled = events
        try:
            work()
        finally:
            self._profiled = None
        self.synchronize()
        return [Activity(name, event.profile.start, event.profile.end) for name, event in events]

    def profile(self, work: Callable[[], object]) -> float | None:
        commands = self.activities(work)
        return sum(each.end_ns - each.start_ns for each in commands) / 1e3 if commands else None


connect = OpenCLBackend
