"""The protocol that each back end implements, and the optional ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, runtime_checkable

import msgspec

from kernelrig.abi.dtypes import DType, HostArray

Dim3: TypeAlias = tuple[int, int, int]
Stream: TypeAlias = int  # the driver's handle; 0 is the default stream
LaunchAttribute: TypeAlias = Literal["cooperative", "pdl"]
MAX_ALIGNMENT = 4096


class DeviceInfo(msgspec.Struct, frozen=True):
    """The facts of a device. Reading them creates no context."""

    backend: str
    index: int
    name: str
    kind: Literal["cpu", "gpu"]
    arch: str  # the code that it runs: "sm_90", "gfx942:xnack-", or an OpenCL platform and device
    driver: str
    uid: str  # the same for every view of one piece of hardware
    compute_units: int
    warp_size: int
    memory_nbytes: int
    cache_nbytes: int
    base_alignment: int  # of any pointer handed to a kernel
    max_threads: int
    max_block: Dim3
    max_grid: Dim3
    max_shared_nbytes: int
    max_axis_threads: int = 2**63 - 1  # of grid times block, along one axis
    max_cluster: int = 1

    @property
    def id(self) -> str:
        return f"{self.backend}:{self.index}"

    @property
    def hardware(self) -> tuple[str, str, str, int]:
        """Equal for one model of device, whatever its driver."""
        return self.backend, self.name, self.arch, self.compute_units

    @property
    def model(self) -> tuple[str, str, str, int, str]:
        """Equal for devices whose times may be compared."""
        return *self.hardware, self.driver


@dataclass(eq=False)
class Allocation:
    """A root block of device memory, which lives as long as this object does."""

    handle: Any  # the back end's own, or the foreign array that owns the memory
    address: int  # 0 where the back end hides addresses
    nbytes: int
    movable: bool = False  # a module's variable, whose address changes if the module is rebuilt


class Span(msgspec.Struct, frozen=True):
    """A range of device memory."""

    root: Allocation
    offset: int
    nbytes: int

    @property
    def address(self) -> int:
        return self.root.address + self.offset

    @property
    def alignment(self) -> int:
        address = self.address | MAX_ALIGNMENT
        return address & -address

    def part(self, offset: int, nbytes: int) -> "Span":
        return Span(self.root, self.offset + offset, nbytes)


class Geometry(msgspec.Struct, frozen=True):
    """The shape of a launch, and its attributes."""

    grid: Dim3
    block: Dim3
    shared_nbytes: int = 0
    cluster: Dim3 | None = None
    cooperative: bool = False  # all blocks are resident at once, so that the grid can sync
    pdl: bool = False  # programmatic dependent launch: it may start before the previous kernel ends


class EntryPoints(msgspec.Struct, frozen=True):
    """Addresses of the C functions that the compiled launch path calls. 0 means there is none."""

    launch: int
    launch_ex: int  # takes a list of attributes
    launch_cooperative: int  # used where there is no `launch_ex`
    extra_end: int  # the value that ends the `extra` list of `launch`
    fill: tuple[int, int, int]  # with 1-, 2- and 4-byte patterns
    copy: int
    encode_tensor_map: int
    replace_address: int  # in a tensor map
    resident_blocks: int  # of one compute unit
    resident_clusters: int
    get_context: int
    set_context: int
    context: int
    context_is_ordinal: bool  # an `int` device number, not a pointer
    fail: Callable[[int], None]  # raises the error for a status


class Resources(msgspec.Struct, frozen=True):
    """What a kernel takes of the device. A figure that is not known is None.

    `registers` and `spill_nbytes` are for one thread. The latter is all of its private memory:
    spills, local arrays and stack. `shared_nbytes` is for one block, and includes the dynamic part
    if the launch is known. `occupancy` is the theoretical one, from 0 to 1: the warps of this
    launch that fit on a compute unit, over the most that it can hold.
    """

    name: str
    registers: int | None
    shared_nbytes: int | None
    spill_nbytes: int | None
    occupancy: float | None = None


class Function(Protocol):
    """A loaded kernel."""

    handle: int
    max_threads: int
    static_shared_nbytes: int
    required_block: Dim3 | None

    def allow_shared(self, nbytes: int) -> None:
        """Let launches ask for `nbytes` of dynamic shared memory."""

    def max_cooperative_blocks(self, geometry: Geometry) -> int:
        """How many blocks of this shape the device holds at once. 0 without cooperative launch."""

    def resources(self, name: str, threads: int, dynamic_shared_nbytes: int) -> Resources:
        """For blocks of this size. Call `allow_shared` first."""


class Code(Protocol):
    """A loaded binary. It stays loaded while it or any of its functions is referenced."""

    def function(self, symbol: str) -> Function: ...
    def variable(self, symbol: str) -> Allocation: ...


class Backend(Protocol):
    """An opened device. It is also either `Streams` or `Queue`."""

    info: DeviceInfo
    dlpack_device: tuple[int, int] | None  # None if frameworks cannot share its memory
    launch_attributes: frozenset[LaunchAttribute]

    def allocate(self, nbytes: int) -> Allocation: ...
    def allocate_host(self, nbytes: int) -> HostArray:
        """Bytes on the host, pinned if that speeds up transfers."""

    def upload(self, target: Span, source: HostArray) -> None:
        """Wait for the device, copy, and wait again."""

    def download(self, target: HostArray, source: Span) -> None:
        """Wait for the device, then copy."""

    def copy(self, target: Span, source: Span, stream: Stream) -> None: ...
    def fill(self, target: Span, pattern: bytes, stream: Stream) -> None:
        """Repeat a pattern of 1, 2 or 4 bytes."""

    def load(self, code: bytes) -> Code: ...
    def synchronize(self) -> None: ...


@runtime_checkable
class Queue(Protocol):
    """One in-order queue that takes arguments one by one, and times each command."""

    def enqueue(
        self, function: Function, values: Sequence[bytes | Span | int | None], geometry: Geometry
    ) -> None:
        """Launch. An `int` is a size of local memory, and None a null pointer."""

    def profile(self, work: Callable[[], object]) -> float | None:
        """The device's microseconds in the commands that `work` enqueues; None if it has none."""


class Event(Protocol):
    def record(self, stream: Stream) -> None: ...
    def make_wait(self, stream: Stream) -> None:
        """Make later work on `stream` wait for this event."""

    def done(self) -> bool: ...
    def us_since(self, earlier: Any) -> float: ...


class Graph(Protocol):
    nodes: int

    def launch(self, stream: Stream) -> None: ...


class UnjoinedStream(Exception):
    """Captured work forked another stream and did not wait for it."""


@runtime_checkable
class Streams(Protocol):
    """Streams, events and graphs, with launches made from C."""

    entry_points: EntryPoints
    abort_hint: str  # a possible cause, which is added to the error if a kernel aborts
    clock_ticks_per_s: float  # of the clock that a kernel reads; near enough for a time limit

    def create_stream(self) -> Stream: ...
    def wait(self, stream: Stream) -> None: ...
    def create_event(self, *, timing_only: bool = False) -> Event:
        """One that is `timing_only` need not make earlier writes visible to those who wait."""

    def is_capturing(self, stream: Stream) -> bool: ...
    def after_failed_capture(self, stream: Stream) -> Stream:
        """`stream`; or if the failure has left that unusable, a new one."""

    def capture(self, stream: Stream, *runs: Callable[[], object]) -> Graph | None:
        """What `runs` put on `stream`, or None if it cannot be captured.

        Each starts only after the one before it has ended, even if it launches with `pdl=True`.
        """


@runtime_checkable
class GuardPages(Protocol):
    def allocate_fenced(self, nbytes: int) -> Allocation:
        """At least `nbytes`, with unmapped addresses on both sides."""


class TensorMapLayout(msgspec.Struct, frozen=True):
    """A tiled view for the tensor memory accelerator. Axes run from outermost to innermost."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int


@runtime_checkable
class TensorMaps(Protocol):
    def encode_tensor_map(self, layout: TensorMapLayout) -> bytes:
        """The descriptor, still without its address."""


@runtime_checkable
class Sensors(Protocol):
    def disturbances(self) -> tuple[str, ...]:
        """What could distort a measurement made now: throttling, other processes."""


@runtime_checkable
class PersistingCache(Protocol):
    """A cache in which code can mark lines as persisting, so that other traffic leaves them."""

    def release_persisting_lines(self) -> None:
        """Make them ordinary lines, at once. They stay in the cache until they are evicted."""


class Activity(msgspec.Struct, frozen=True):
    name: str  # a kernel's symbol, or "memcpy" or "memset"
    start_ns: int
    end_ns: int
    stream: int = 0  # the profiler's own number for it
    threads: int = 0  # in a block of a kernel
    dynamic_shared_nbytes: int = 0


@runtime_checkable
class Profiler(Protocol):
    def activities(self, work: Callable[[], object]) -> Sequence[Activity] | None:
        """Each kernel, copy and fill that `work` runs, in order. None without a profiler."""
