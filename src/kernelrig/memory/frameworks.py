"""Arrays of kernelrig, torch, CuPy, JAX, and anything with DLPack or the CUDA Array Interface.

No framework is imported here: if one of its arrays was passed in, it is in `sys.modules`.
"""

from __future__ import annotations

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from kernelrig import backends
from kernelrig.abi.dtypes import DType
from kernelrig.backends.protocol import Allocation, Span, Stream
from kernelrig.backends.traits import TRAITS
from kernelrig.errors import ArgumentError
from kernelrig.memory import cuda_array, dlpack
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.caching_allocator import size_class
from kernelrig.memory.strides import Shape, extent

if TYPE_CHECKING:
    from kernelrig.memory.device import Device

_DLPACK_HOST = (1, 3, 11)
_DLPACK_BACKENDS = {kind: name for name, traits in TRAITS.items() for kind in traits.dlpack_types}
_NO_ORDERING = -1

# From a byte offset, and an array to imitate: both as adopted, and as its framework has it.
ViewMaker: TypeAlias = Callable[[int, DeviceArray, Any], Any]
Allocator: TypeAlias = Callable[[Shape, Shape], Any]  # from a shape and strides


class Framework:
    """How to read and make one framework's arrays. This base class suits any DLPack producer.

    Such a producer keeps its streams private, and `__dlpack__(stream=)` makes kernelrig's stream
    wait for them. A call on its arrays returns `DeviceArray`s.
    """

    readonly = False
    shares_stream = False  # whether kernelrig launches on the framework's own current stream
    producer_stream: Stream | None = None  # a stream that launches must stay in order with

    def current_stream(self, index: int) -> Stream:
        """The stream that it would use now on the device with that index, if it `shares_stream`."""
        raise NotImplementedError

    def stream(self, device: Device) -> Stream:
        if self.shares_stream:
            return self.current_stream(device.info.index)
        return device._stream()

    def capsule(self, array: Any, device: Device) -> object:
        default = TRAITS[device.info.backend].dlpack_default_stream
        return array.__dlpack__(stream=self.stream(device) or default)

    def storage_offset(self, array: Any) -> int:
        """In elements. A view of storage that has no memory has that as its address."""
        return 0

    def allocator(self, device: Device, dtype: DType) -> Allocator:
        """A function that makes such arrays, safe to use and drop on the current stream."""

        def allocate(shape: Shape, strides: Shape) -> DeviceArray:
            memory = device._allocate_cached(extent(shape, strides) * dtype.itemsize)
            return DeviceArray(device, memory, shape, dtype, strides)

        return allocate

    def hold(self, array: Any, device: Device, stream: Stream) -> None:
        """Keep the memory of `array` from reuse until `stream` has done the work that it has."""
        device._order.keep_alive(array, stream)

    def hand_over(self, output: Any) -> Any:
        """What the caller gets for an output from `allocator`, once its work is enqueued."""
        return output

    def views(self, memory: DeviceArray) -> ViewMaker:
        """A function that makes the framework's arrays within `memory`."""
        return lambda offset, like, _: self.hand_over(
            memory.window(offset, like.shape, like.dtype, like.strides)
        )


class _Torch(Framework):
    shares_stream = True

    def current_stream(self, index: int) -> Stream:
        return int(sys.modules["torch"].cuda.current_stream(index).cuda_stream)

    def capsule(self, array: Any, device: Device) -> object:
        if array.is_conj() or array.is_neg():
            raise ArgumentError("a lazily conjugated or negated view: use resolve_conj/resolve_neg")
        return sys.modules["torch"].utils.dlpack.to_dlpack(array.detach())

    def storage_offset(self, array: Any) -> int:
        return int(array.storage_offset())

    def hold(self, array: Any, device: Device, stream: Stream) -> None:
        array.record_stream(_torch_stream(stream, device.info.index))

    def allocator(self, device: Device, dtype: DType) -> Allocator:
        torch = sys.modules["torch"]
        where = torch.device("cuda", device.info.index)
        empty, element = torch.empty_strided, getattr(torch, dtype.name)
        return lambda shape, strides: empty(shape, strides, dtype=element, device=where)

    def views(self, memory: DeviceArray) -> ViewMaker:
        whole = sys.modules["torch"].from_dlpack(memory)

        @functools.cache
        def typed(dtype: Any) -> Any:
            return whole[: memory.nbytes - memory.nbytes % dtype.itemsize].view(dtype)

        def view(offset: int, like: DeviceArray, tensor: Any) -> Any:
            first = offset // like.dtype.itemsize
            # With `.data`, autograd does not take a write to one view for a write to all.
            return typed(tensor.dtype).as_strided(like.shape, like.strides, first).data

        return view


class _CuPy(Framework):
    shares_stream = True

    def current_stream(self, index: int) -> Stream:
        return int(sys.modules["cupy"].cuda.get_current_stream(index).ptr)

    def capsule(self, array: Any, device: Device) -> object:
        return array.__dlpack__(stream=_NO_ORDERING)

    def allocator(self, device: Device, dtype: DType) -> Allocator:
        cupy = sys.modules["cupy"]

        def allocate(shape: Shape, strides: Shape) -> Any:
            nbytes = extent(shape, strides) * dtype.itemsize
            steps = tuple(stride * dtype.itemsize for stride in strides)
            with cupy.cuda.Device(device.info.index):
                return cupy.ndarray(shape, dtype, cupy.cuda.alloc(nbytes), steps)

        return allocate

    def views(self, memory: DeviceArray) -> ViewMaker:
        cupy = sys.modules["cupy"]
        start = cupy.from_dlpack(memory).data
        return lambda offset, like, _: cupy.ndarray(
            like.shape, like.dtype, start + offset, [s * like.dtype.itemsize for s in like.strides]
        )


class _Jax(Framework):
    """JAX reads an output on streams of its own, so only its allocator can safely reuse one.

    Memory from the driver would have to be freed, which waits for the device.
    """

    readonly = True

    def allocator(self, device: Device, dtype: DType) -> Allocator:
        def allocate(shape: Shape, strides: Shape) -> DeviceArray:
            nbytes = size_class(extent(shape, strides) * dtype.itemsize)  # JAX compiles for each
            memory = adopt(_jax_zeros(nbytes, device.info.index)(), device)._span
            return DeviceArray(device, memory, shape, dtype, strides, framework=self)

        return allocate

    def hand_over(self, output: Any) -> Any:
        return sys.modules["jax"].dlpack.from_dlpack(output)


@functools.cache
def _jax_zeros(nbytes: int, index: int) -> Callable[[], Any]:
    jax = sys.modules["jax"]
    (place,) = (d for d in jax.local_devices(backend="gpu") if d.local_hardware_id == index)
    zeros = functools.partial(jax.numpy.zeros, nbytes, "uint8")
    there = jax.sharding.SingleDeviceSharding(place)
    return jax.jit(zeros, out_shardings=there).lower().compile()  # type: ignore[no-any-return]


class _CudaArrayView(DeviceArray):
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return cuda_array.write(self._span.address, self.dtype, self.shape, self.strides)


class _CudaArrayProducer(Framework):
    """Of one array that has only the CUDA Array Interface, which names a stream for each array."""

    def __init__(self, stream: Stream | None) -> None:
        self.producer_stream = stream

    def views(self, memory: DeviceArray) -> ViewMaker:
        return lambda offset, like, _: _CudaArrayView(
            memory.device, memory._span.part(offset, 0), like.shape, like.dtype, like.strides
        )


OWN, TORCH, JAX = Framework(), _Torch(), _Jax()
_BY_PACKAGE = {"torch": TORCH, "cupy": _CuPy(), "jax": JAX, "jaxlib": JAX}
_OTHER = Framework()


def framework_of(kind: type) -> Framework | None:
    """The framework whose arrays have this type, or None if it has no DLPack."""
    if issubclass(kind, DeviceArray):
        return OWN
    if not hasattr(kind, "__dlpack__"):
        return None
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), _OTHER)


def location(value: Any) -> str | None:
    """The id of the device that holds `value`, "host" for a host array, or None for no array."""
    if isinstance(value, DeviceArray):
        return value.device.id
    if framework_of(type(value)) is None:
        interface = cuda_array.interface_of(value)
        return None if interface is None else backends.locate(cuda_array.read(interface).address)
    try:
        kind, index = value.__dlpack_device__()
    except (ValueError, RuntimeError, BufferError) as error:
        raise ArgumentError(f"an array on no single device ({error})") from None
    if kind in _DLPACK_HOST:
        return "host"
    return f"{_DLPACK_BACKENDS.get(kind, f'DLPack device type {int(kind)}')}:{index}"


def adopt(value: Any, device: Device) -> DeviceArray:
    """`value` as an array on `device`, without a copy.

    Its ArgumentError describes the value, for the caller to put after "got ".
    """
    where = location(value)
    if where is None:
        raise ArgumentError(f"{type(value).__name__} {value!r:.40}")
    if where == "host":
        raise ArgumentError("an array in host memory: copy it to the device with dev.array(...)")
    if where != device.id:
        raise ArgumentError(f"an array on {where}, not on {device.id}")
    if isinstance(value, DeviceArray):
        return value
    found: dlpack.Description | cuda_array.CudaArray
    if (framework := framework_of(type(value))) is None:
        found = cuda_array.read(value.__cuda_array_interface__)
        framework, capsule = _CudaArrayProducer(found.stream), None
    else:
        try:
            capsule = framework.capsule(value, device)
        except (BufferError, RuntimeError, TypeError) as error:
            raise ArgumentError(f"an array that cannot be shared: {error}") from None
        found = dlpack.read(capsule)
    offset_nbytes = framework.storage_offset(value) * found.dtype.itemsize
    if math.prod(found.shape) and found.address in (0, offset_nbytes):
        raise ArgumentError(
            "an array that has no memory, as when it is a DTensor (pass its to_local()), or its "
            "storage was freed"
        )
    if math.prod(found.shape) > 1 and min(found.strides or (0,)) < 0:
        raise ArgumentError(f"an array with negative strides {found.strides}")
    return DeviceArray(
        device,
        Span(Allocation((value, capsule), found.address, 0), 0, 0),
        found.shape,
        found.dtype,
        found.strides,
        readonly=found.readonly or framework.readonly,
        framework=framework,
    )


def byte_range(array: Any) -> tuple[int, int]:
    """The addresses at which the elements of a NumPy array or a torch tensor start and stop."""
    if isinstance(array, np.ndarray):
        start, stop = np.lib.array_utils.byte_bounds(array)
        return start, stop if array.size else start
    nbytes = extent(tuple(array.shape), array.stride()) * array.element_size()
    return array.data_ptr(), array.data_ptr() + nbytes


def origin(array: DeviceArray) -> Any:
    """The framework's array that `array`, or the one that it is a view of, was adopted from."""
    return array._span.root.handle[0]


def leading(arrays: Sequence[DeviceArray]) -> Framework:
    """The framework that gives a call its stream and memory: that of the first that has one."""
    return next((array._framework for array in arrays if array._framework), OWN)


def shares_stream(value: object) -> bool:
    """Whether `value` is an array of a framework that has a current stream."""
    framework = framework_of(type(value))
    return framework is not None and framework.shares_stream


def stream_handle(stream: Any, device: Device) -> Stream:
    """The driver's handle for a stream of torch, CuPy or cuda.core, or for a plain integer."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(handle, bool) or not isinstance(handle, int | np.integer) or handle < 0:
        raise ArgumentError(f"stream= takes a framework's stream or its handle, got {stream!r:.60}")
    if handle and device._backend.dlpack_device is None:
        raise ArgumentError(f"{device.id} has one queue, and takes no stream=")
    return int(handle)


@contextlib.contextmanager
def on_stream(device: Device, stream: Stream) -> Iterator[None]:
    """Make `stream` current for kernelrig and for each framework that is loaded."""
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, device._local, "stream", device._stream())
        device._local.stream = stream
        index = device.info.index
        if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
            stack.enter_context(torch.cuda.stream(_torch_stream(stream, index)))
        if cupy := sys.modules.get("cupy"):
            stack.enter_context(cupy.cuda.Device(index))
            stack.enter_context(_cupy_stream(cupy, stream))
        yield


@functools.lru_cache(64)
def _torch_stream(stream: Stream, index: int) -> Any:
    cuda = sys.modules["torch"].cuda
    return cuda.ExternalStream(stream, index) if stream else cuda.default_stream(index)


def _cupy_stream(cupy: Any, stream: Stream) -> Any:
    if not hasattr(cupy.cuda.Stream, "from_external"):  # before CuPy 14
        return cupy.cuda.ExternalStream(stream)
    carrier = type("Stream", (), {"__cuda_stream__": lambda _: (0, stream)})
    return cupy.cuda.Stream.from_external(carrier())
