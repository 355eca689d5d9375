import enum
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from kernelrig.backends.protocol import DeviceInfo, EntryPoints, Geometry, Stream

MAX_PACKED_NBYTES: int
MAX_SLOT_COUNT: int
MAX_AXIS_COUNT: int
FULL_ALIGNMENT: int

class Conversion(enum.IntEnum):
    POINTER = 0
    INTEGER = 1
    FLOAT32 = 2
    FLOAT64 = 3
    OTHER = 4

class PatchKind(enum.IntEnum):
    VALUE = 0
    TENSOR_MAP = 1
    STREAM = 2
    COMPUTED = 3

class Operation(enum.IntEnum):
    CONSTANT = 0
    READ_FLOAT = 1
    READ_SIGNED = 2
    READ_UNSIGNED = 3
    ADD = 4
    SUBTRACT = 5
    MULTIPLY = 6
    DIVIDE = 7
    POWER = 8
    MINIMUM = 9
    MAXIMUM = 10

class Formula:
    @staticmethod
    def constant(value: float) -> Formula: ...
    @staticmethod
    def scalar(operation: Operation, slot: int, nbytes: int) -> Formula: ...
    @staticmethod
    def binary(operation: Operation, left: Formula, right: Formula) -> Formula: ...
    def pack(self, values: list[int], nbytes: int) -> bytes: ...

_Result = TypeVar("_Result")
_Number: TypeAlias = tuple[Conversion, int, int, int]
_Shape: TypeAlias = tuple[int, ...]
_Source: TypeAlias = tuple[int, int]

class Torch:
    def __init__(
        self, torch: Any, increment_versions: Callable[[tuple[Any, ...]], object], entry_points: Any
    ) -> None: ...

class Reader:
    def __init__(
        self,
        *,
        own: bool = False,
        framework: Any = None,
        exchange: object = None,
        torch: Torch | None = None,
    ) -> None: ...

def untraced(function: Callable[..., _Result], /, *args: Any, **named: Any) -> _Result: ...
def choose_readers_with(function: Callable[[type], Reader]) -> None: ...

class Driver:
    def __init__(
        self,
        points: EntryPoints,
        dlpack_device: tuple[int, int] | None,
        has_pdl: bool,
        local: object,
        stream_handle: Callable[[Any], Stream],
        hold: Callable[[Sequence[object], Stream], None],
    ) -> None: ...

class Launcher:
    _allowed_shared_nbytes: int
    _warns_of_grid_sync: bool
    _max_cooperative_blocks: dict[tuple[int, int, int], int]
    def _prepare(
        self,
        driver: Driver,
        slots: Sequence[tuple[_Number, int, int, Sequence[int], int]],
        nbytes: int,
        info: DeviceInfo,
    ) -> None: ...
    def _set_offsets(self, offsets: Sequence[int]) -> None: ...
    def _set_function(self, function: int, max_threads: int) -> None: ...
    def __call__(
        self,
        *args: Any,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        shared: int = 0,
        cluster: int | Sequence[int] | None = None,
        cooperative: bool = False,
        pdl: bool = False,
        stream: Any = None,
    ) -> None: ...

class Steps:
    def __init__(self, driver: Driver, capacity: int) -> None: ...
    def add_launch(
        self,
        kernel: Launcher,
        packed: bytes,
        patches: Sequence[tuple[PatchKind, int, int, _Source | Formula]],
        geometry: Geometry,
    ) -> None: ...
    def add_call(
        self,
        entry: int,
        packed: bytes,
        patches: Sequence[tuple[PatchKind, int, int, _Source | Formula]],
    ) -> None: ...
    def add_fill(self, target: _Source, nbytes: int, pattern: bytes) -> None: ...
    def add_copy(self, target: _Source, source: _Source, nbytes: int) -> None: ...
    def run(self, values: list[int], stream: Stream) -> None: ...

class Bound:
    def __init__(self, steps: Steps, array: object, stream: object, held: object) -> None: ...
    def __call__(self) -> None: ...

class Selector:
    cleared: set[int]
    counters: dict[tuple[tuple[int, ...], bool], Callable[[], None]]
    def __init__(
        self,
        table: bytes,
        ranks: Sequence[int],
        info: DeviceInfo,
        attributes: Collection[str],
        driver: Driver | None,
        allocator_for: Callable[[Any, int], Callable[[_Shape, _Shape], Any]],
        is_complete: bool,
    ) -> None: ...
    def load(
        self,
        variant: int,
        table: bytes,
        functions: list[tuple[int, int, int, Sequence[int]]],
        variables: list[tuple[int, int]],
        owner: object,
    ) -> None: ...

def xla_handler(minor_version: int) -> object: ...
def add_xla_op(digest: int, selectors: list[Selector | None]) -> None: ...

class Selection:
    misfit: str | None
    needs_loading: bool
    row: int | None
    has_known_statics: bool
    kind: tuple[int, ...]
    doubts: int | None
    untried_index_bits: int
    workspace: tuple[int, int]
    def __init__(
        self,
        selector: Selector,
        tensors: dict[int, tuple[int, int, _Shape, _Shape]],
        scalars: list[tuple[int, float]],
        named: list[int | None],
    ) -> None: ...
    def output_layouts(self) -> list[tuple[int, _Shape, _Shape]]: ...
    def refusals(self) -> Iterator[tuple[int, str, bool]]: ...
    def run(self, addresses: list[int], stream: Stream) -> None: ...
    def listed(self, addresses: list[int]) -> list[tuple[Any, ...]]: ...

class Dispatcher:
    _otherwise: Callable[..., Any] | None
    _warns_of_gradients: bool
    _is_recording: bool
    def _prepare(
        self,
        inputs: Sequence[tuple[str, _Number, object]],
        outputs: int,
        returned: tuple[int, ...],
        named: Mapping[str, dict[Any, int] | None],
    ) -> None: ...
    def _use_at(self, place: int, selector: Selector) -> None: ...
    def __call__(
        self, *args: Any, out: Any = None, workspace: Any = None, stream: Any = None, **named: Any
    ) -> Any: ...
