"""AMD GPUs, with ROCm 6 or later. This has not run on AMD hardware: see docs/launch.md."""

import ctypes
import functools
from typing import Any

from kernelrig.backends import rocm
from kernelrig.backends.gpu import GpuBackend, address_of
from kernelrig.backends.protocol import DeviceInfo, EntryPoints, Stream
from kernelrig.errors import DeviceError, DriverError

_DLPACK_ROCM = 10
_LAUNCH_PARAM_END = 3
_EVENT_DISABLE_SYSTEM_FENCE = 0x20000000
_OLDEST_MAJOR = 6

# HIP's names for the functions that it names differently from CUDA.
_RENAMED = {
    "CtxSynchronize": "DeviceSynchronize",
    "EventCreate": "EventCreateWithFlags",
    "GraphInstantiate": "GraphInstantiateWithFlags",
    "MemAlloc": "Malloc",
    "MemFree": "Free",
    "MemFreeHost": "HostFree",
    "MemHostAlloc": "HostMalloc",
    "OccupancyMaxActiveBlocksPerMultiprocessor": "ModuleOccupancyMaxActiveBlocksPerMultiprocessor",
    "StreamCreate": "StreamCreateWithFlags",
}

# HIP reports only the L2, but a cold run must also miss the far larger Infinity Cache behind it.
# Each figure is that of the largest card with the processor.
_INFINITY_CACHE_MIB = {
    "gfx940": 256, "gfx941": 256, "gfx942": 256, "gfx950": 256,
    "gfx1030": 128, "gfx1031": 96, "gfx1032": 32, "gfx1034": 16,
    "gfx1100": 96, "gfx1101": 64, "gfx1102": 32, "gfx1151": 32,
    "gfx1200": 32, "gfx1201": 64,
}  # fmt: skip


def _library() -> ctypes.CDLL:
    return rocm.library("amdhip64")


def _runtime() -> Any:
    return rocm.bindings("hip", "amdhip64")


def _explain(status: int) -> str:
    hip = _runtime()
    error = hip.hipError_t(status)
    return f"{error.name}: {hip.hipGetErrorString(error)[1]}"


def _query(name: str, *args: object) -> Any:
    """Call a function for which the current device does not matter."""
    status, result = getattr(_runtime(), f"hip{name}")(*args)
    if status:
        raise DeviceError(f"hip{name} failed: {_explain(status)}")
    return result


def describe() -> list[DeviceInfo]:
    major, rest = divmod(_query("RuntimeGetVersion"), 10_000_000)
    driver = "HIP {}.{}.{}".format(major, *divmod(rest, 100_000))
    if major < _OLDEST_MAJOR:
        raise DriverError(f"ROCm {_OLDEST_MAJOR} or later is needed, found {driver}")
    return [_describe(index, driver) for index in range(_query("GetDeviceCount"))]


def _describe(index: int, driver: str) -> DeviceInfo:
    device = _query("GetDeviceProperties", index)
    processor = device.gcnArchName.partition(":")[0]
    return DeviceInfo(
        backend="hip",
        index=index,
        name=device.name or processor,
        kind="gpu",
        arch=device.gcnArchName,
        driver=driver,
        uid=f"{device.pciDomainID:04x}:{device.pciBusID:02x}:{device.pciDeviceID:02x}.0",
        compute_units=device.multiProcessorCount,
        warp_size=device.warpSize,
        memory_nbytes=device.totalGlobalMem,
        cache_nbytes=max(device.l2CacheSize, _INFINITY_CACHE_MIB.get(processor, 0) << 20),
        base_alignment=1,
        max_threads=device.maxThreadsPerBlock,
        max_block=tuple(device.maxThreadsDim),
        max_grid=tuple(device.maxGridSize),
        max_shared_nbytes=device.sharedMemPerBlock,
        max_axis_threads=2**32 - 1,
    )


def _count_nodes(graph: Any) -> tuple[int, None, int]:
    """hip-python's own `hipGraphGetNodes` lets the runtime write past the room for one node."""
    count = ctypes.c_size_t()
    status = _library().hipGraphGetNodes(ctypes.c_void_p(int(graph)), None, ctypes.byref(count))
    return status, None, count.value


def _fill_words(address: int, value: int, count: int, stream: int) -> Any:
    """Unlike HIP's other memsets, this one takes a signed pattern."""
    return _runtime().hipMemsetD32Async(address, ctypes.c_int32(value).value, count, stream)


_ADAPTED = {"GraphGetNodes": _count_nodes, "MemsetD32Async": _fill_words}


class HipBackend(GpuBackend):
    _timing_event_flags = _EVENT_DISABLE_SYSTEM_FENCE  # the fence would add a cache flush

    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        self.dlpack_device = (_DLPACK_ROCM, info.index)
        self._hip = _runtime()
        self._relaxed_capture = self._hip.hipStreamCaptureMode.hipStreamCaptureModeRelaxed
        self._exchange_capture_mode = _library().hipThreadExchangeStreamCaptureMode
        properties = _query("GetDeviceProperties", info.index)
        wall_clock = self._hip.hipDeviceAttribute_t.hipDeviceAttributeWallClockRate
        self.clock_ticks_per_s = 1e3 * _query("DeviceGetAttribute", wall_clock, info.index) or 1e8
        self.max_resident_threads = properties.maxThreadsPerMultiProcessor
        self.launch_attributes = frozenset(["cooperative"] if properties.cooperativeLaunch else [])
        entry = functools.partial(address_of, _library())
        self.entry_points = EntryPoints(
            launch=entry("hipModuleLaunchKernel"),
            launch_ex=0,
            launch_cooperative=entry("hipModuleLaunchCooperativeKernel"),
            extra_end=_LAUNCH_PARAM_END,
            fill=(
                entry("hipMemsetD8Async"),
                entry("hipMemsetD16Async"),
                entry("hipMemsetD32Async"),
            ),
            copy=entry("hipMemcpyDtoDAsync"),
            encode_tensor_map=0,
            replace_address=0,
            resident_blocks=entry("hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"),
            resident_clusters=0,
            get_context=entry("hipGetDevice"),
            set_context=entry("hipSetDevice"),
            context=info.index,
            context_is_ordinal=True,
            fail=self.fail,
        )

    def invoke(self, name: str, *args: object) -> tuple[Any, ...]:
        hip = self._hip
        function: Any = _ADAPTED.get(name) or getattr(hip, f"hip{_RENAMED.get(name, name)}")
        previous = hip.hipGetDevice()[1]
        if previous != self.info.index:
            hip.hipSetDevice(self.info.index)
        try:
            results = tuple(function(*args))
            if results[0]:
                self._clear_error()
            return results
        finally:
            if previous != self.info.index:
                hip.hipSetDevice(previous)

    def fail(self, status: int, during: str = "launch") -> None:
        self._clear_error()  # the compiled path comes here without passing through `invoke`
        super().fail(status, during)

    def _clear_error(self) -> None:
        """HIP keeps a thread's last error, which torch would take for one of its own."""
        self._hip.hipGetLastError()

    def after_failed_capture(self, stream: Stream) -> Stream:
        """Up to ROCm 7.2 the stream never leaves the capture, and ending that again crashes."""
        return self.create_stream() if self.is_capturing(stream) else stream

    def explain(self, status: int) -> str:
        return _explain(status)

    def function_attribute(self, handle: int, name: str) -> int:
        key = getattr(self._hip.hipFunction_attribute, f"HIP_FUNC_ATTRIBUTE_{name}")
        return int(self.call("FuncGetAttribute", key, handle))

    def allow_shared(self, handle: int, nbytes: int) -> None:
        """Any launch may have all of a compute unit's shared memory, without asking."""


connect = HipBackend
