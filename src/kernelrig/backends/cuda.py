"""NVIDIA GPUs, on the primary context, which torch, CuPy and JAX also use."""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from kernelrig import _extras
from kernelrig.backends import cuda_graphs, cuda_toolkit, cupti, nvml
from kernelrig.backends.gpu import GpuBackend, address_of
from kernelrig.backends.protocol import (
    Activity,
    Allocation,
    DeviceInfo,
    EntryPoints,
    Geometry,
    LaunchAttribute,
    Stream,
    TensorMapLayout,
)
from kernelrig.errors import ArgumentError, DeviceError, DriverError

_DLPACK_CUDA = 2
_TENSOR_MAP_NBYTES = 128
# Any other type is copied as unsigned integers. A reduction through a map needs the true type.
_TENSOR_MAP_TYPES = {
    name: name.upper() for name in ("float16", "bfloat16", "float32", "float64", "int32", "int64")
}


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise DeviceError("no NVIDIA driver (libcuda.so.1)") from None


def _driver_version() -> tuple[int, int]:
    """The newest CUDA that it supports."""
    version = ctypes.c_int()
    if _library().cuDriverGetVersion(ctypes.byref(version)):
        raise DeviceError("no NVIDIA driver (libcuda.so.1 is a stub)")
    return version.value // 1000, version.value % 1000 // 10


@functools.cache
def _driver() -> Any:
    major, minor = _driver_version()
    too_old = f"the NVIDIA driver is for CUDA {major}.{minor}"
    if major < 12:
        raise DriverError(f"{too_old}, and CUDA 12 is needed: update to driver 525 or later")
    extra = cuda_toolkit.extra_for(major)
    if (installed := cuda_toolkit.bindings_major(extra)) > major:
        raise DriverError(
            f"{too_old}, too old for the CUDA {installed} packages that are installed: "
            f"pip install 'kernelrig[{extra}]', or update to driver 580 or later"
        )
    return _extras.require("cuda.bindings.driver", extra, DriverError)


def _explain(status: int) -> str:
    driver = _driver()
    result = driver.CUresult(status)
    return f"{result.name}: {(driver.cuGetErrorString(result)[1] or b'').decode()}"


def _query(name: str, *args: object) -> Any:
    """Call a driver function that needs no context."""
    status, *results = getattr(_driver(), f"cu{name}")(*args)
    if status:
        raise DeviceError(f"cu{name} failed: {_explain(status)}")
    return results[0] if results else None


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode()


def describe() -> list[DeviceInfo]:
    _query("Init", 0)
    return [_describe(index) for index in range(_query("DeviceGetCount"))]


def _attribute(index: int, name: str) -> int:
    key = getattr(_driver().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(_query("DeviceGetAttribute", key, _query("DeviceGet", index)))


def _uid(device: Any, name: str) -> str:
    """The card's PCI address. MIG slices share that, but no cores, so each adds its UUID."""
    card = _text(_query("DeviceGetPCIBusId", 32, device))
    if "MIG" not in name.split():
        return card
    uuid = ctypes.create_string_buffer(16)
    if status := _library().cuDeviceGetUuid_v2(uuid, int(device)):  # the first gives the card's
        raise DeviceError(f"cuDeviceGetUuid failed: {_explain(status)}")
    return f"{card}+{uuid.raw.hex()}"


def _describe(index: int) -> DeviceInfo:
    device, attribute = _query("DeviceGet", index), functools.partial(_attribute, index)
    block_x, block_y, block_z = (attribute(f"MAX_BLOCK_DIM_{axis}") for axis in "XYZ")
    grid_x, grid_y, grid_z = (attribute(f"MAX_GRID_DIM_{axis}") for axis in "XYZ")
    major, minor = _driver_version()
    return DeviceInfo(
        backend="cuda",
        index=index,
        name=(name := _text(_query("DeviceGetName", 256, device))),
        kind="gpu",
        arch=f"sm_{attribute('COMPUTE_CAPABILITY_MAJOR')}{attribute('COMPUTE_CAPABILITY_MINOR')}",
        driver=f"CUDA {major}.{minor} {nvml.kernel_driver()}".strip(),
        uid=_uid(device, name),
        compute_units=attribute("MULTIPROCESSOR_COUNT"),
        warp_size=attribute("WARP_SIZE"),
        memory_nbytes=int(_query("DeviceTotalMem", device)),
        cache_nbytes=attribute("L2_CACHE_SIZE"),
        base_alignment=1,
        max_threads=attribute("MAX_THREADS_PER_BLOCK"),
        max_block=(block_x, block_y, block_z),
        max_grid=(grid_x, grid_y, grid_z),
        max_shared_nbytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        max_cluster=8 if attribute("CLUSTER_LAUNCH") else 1,  # the largest that is portable
    )


def device_index_of(address: int) -> int:
    ordinal = _driver().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, index = _driver().cuPointerGetAttribute(ordinal, address)
    if status:
        raise ArgumentError(f"an array at {address:#x}, where no CUDA device has memory")
    return int(index)


class CudaBackend(GpuBackend):
    def __init__(self, info: DeviceInfo) -> None:
        self.info = info
        self.dlpack_device = (_DLPACK_CUDA, info.index)
        self._driver = _driver()
        self._relaxed_capture = self._driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._exchange_capture_mode = _library().cuThreadExchangeStreamCaptureMode
        self._context = int(_query("DevicePrimaryCtxRetain", _query("DeviceGet", info.index)))
        self.max_resident_threads = _attribute(info.index, "MAX_THREADS_PER_MULTIPROCESSOR")
        supported: dict[LaunchAttribute, bool] = {
            "cooperative": bool(_attribute(info.index, "COOPERATIVE_LAUNCH")),
            "pdl": _attribute(info.index, "COMPUTE_CAPABILITY_MAJOR") >= 9
            and _driver_version() >= (12, 3),  # the first whose graphs have programmatic edges
        }
        self.launch_attributes = frozenset(name for name in supported if supported[name])
        entry = functools.partial(address_of, _library())
        self.entry_points = EntryPoints(
            launch=entry("cuLaunchKernel"),
            launch_ex=entry("cuLaunchKernelEx"),
            launch_cooperative=0,
            extra_end=0,
            fill=(entry("cuMemsetD8Async"), entry("cuMemsetD16Async"), entry("cuMemsetD32Async")),
            copy=entry("cuMemcpyDtoDAsync_v2"),
            encode_tensor_map=entry("cuTensorMapEncodeTiled"),
            replace_address=entry("cuTensorMapReplaceAddress"),
            resident_blocks=entry("cuOccupancyMaxActiveBlocksPerMultiprocessor"),
            resident_clusters=entry("cuOccupancyMaxActiveClusters"),
            get_context=entry("cuCtxGetCurrent"),
            set_context=entry("cuCtxSetCurrent"),
            context=self._context,
            context_is_ordinal=False,
            fail=self.fail,
        )

    def invoke(self, name: str, *args: object) -> tuple[Any, ...]:
        driver = self._driver
        previous = int(driver.cuCtxGetCurrent()[1] or 0)
        if previous != self._context:
            driver.cuCtxSetCurrent(self._context)
        try:
            return tuple(getattr(driver, f"cu{name}")(*args))
        finally:
            if previous not in (0, self._context):
                driver.cuCtxSetCurrent(previous)

    def explain(self, status: int) -> str:
        return _explain(status)

    def _function_key(self, name: str) -> object:
        return getattr(self._driver.CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")

    def function_attribute(self, handle: int, name: str) -> int:
        return int(self.call("FuncGetAttribute", self._function_key(name), handle))

    def allow_shared(self, handle: int, nbytes: int) -> None:
        attribute = self._function_key("MAX_DYNAMIC_SHARED_SIZE_BYTES")
        self.call("FuncSetAttribute", handle, attribute, nbytes)

    def max_cooperative_blocks(self, handle: int, geometry: Geometry) -> int:
        """A cluster must fit in one group of multiprocessors, which can leave some unused."""
        if geometry.cluster is None:
            return super().max_cooperative_blocks(handle, geometry)
        attribute, config = self._driver.CUlaunchAttribute(), self._driver.CUlaunchConfig()
        attribute.id = self._driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        cluster = attribute.value.clusterDim
        cluster.x, cluster.y, cluster.z = geometry.cluster
        config.gridDimX, config.gridDimY, config.gridDimZ = geometry.cluster
        config.blockDimX, config.blockDimY, config.blockDimZ = geometry.block
        config.sharedMemBytes = geometry.shared_nbytes
        config.attrs, config.numAttrs = [attribute], 1
        clusters = int(self.call("OccupancyMaxActiveClusters", handle, config))
        return clusters * math.prod(geometry.cluster)

    def _last_captured(self, stream: Stream) -> list[int]:
        if "pdl" not in self.launch_attributes:
            return []
        _status, _id, _graph, nodes, *_ = self.call("StreamGetCaptureInfo", stream)
        return [int(node) for node in nodes]

    def _forbid_overlap(self, graph: Any, nodes: list[int]) -> None:
        cuda_graphs.make_edges_wait(_library(), int(graph), nodes, self.fail)

    def allocate_fenced(self, nbytes: int) -> Allocation:
        driver = self._driver
        where = driver.CUmemAllocationProp()
        where.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access = driver.CUmemAccessDesc()
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (where.location, access.location):
            location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = self.info.index
        smallest = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        page = int(self.call("MemGetAllocationGranularity", where, smallest))
        size = -(-max(nbytes, 1) // page) * page
        physical = self.call("MemCreate", size, where, 0)
        try:  # the mapping holds the memory from here on
            reserved = int(self.call("MemAddressReserve", size + 2 * page, 0, 0, 0))
            reservation = Allocation(None, reserved, size + 2 * page)
            self.release_with(reservation, "MemAddressFree", reserved, reservation.nbytes)
            self.call("MemMap", reserved + page, size, 0, physical, 0)
        finally:
            self.call("MemRelease", physical)
        mapping = Allocation(reservation, reserved + page, size)
        self.release_with(mapping, "MemUnmap", mapping.address, size)
        self.call("MemSetAccess", mapping.address, size, [access], 1)
        return mapping

    @functools.cached_property
    def _placeholder(self) -> Allocation:
        """What a tensor map points at until a launch gives it its address."""
        return self.allocate(256)

    def encode_tensor_map(self, layout: TensorMapLayout) -> bytes:
        driver, itemsize = self._driver, layout.dtype.itemsize
        element = _TENSOR_MAP_TYPES.get(layout.dtype.name, f"UINT{8 * itemsize}")
        swizzle = f"{layout.swizzle}B" if layout.swizzle else "NONE"
        status, encoded = self.invoke(
            "TensorMapEncodeTiled",
            getattr(driver.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{element}"),
            len(layout.shape),
            self._placeholder.address,
            [driver.cuuint64_t(size) for size in layout.shape[::-1]],
            [driver.cuuint64_t(stride * itemsize) for stride in layout.strides[-2::-1] or (16,)],
            [driver.cuuint32_t(size) for size in layout.box[::-1]],
            [driver.cuuint32_t(1)] * len(layout.shape),
            driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
            getattr(driver.CUtensorMapSwizzle, f"CU_TENSOR_MAP_SWIZZLE_{swizzle}"),
            driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
            driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        )
        if status:
            raise ArgumentError(f"the driver refuses {layout}: {_explain(status)}")
        return ctypes.string_at(encoded.getPtr(), _TENSOR_MAP_NBYTES)

    def disturbances(self) -> tuple[str, ...]:
        return nvml.disturbances(self.info.uid.partition("+")[0])

    def release_persisting_lines(self) -> None:
        self.invoke("CtxResetPersistingL2Cache")  # before sm_80 there are none, and this may fail

    def activities(self, work: Callable[[], object]) -> Sequence[Activity] | None:
        return cupti.activities(work, self.synchronize)


connect = CudaBackend
