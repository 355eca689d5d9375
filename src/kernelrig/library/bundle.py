"""The `.krig` format: a header, then MessagePack. It holds data and binaries, and no Python.

Bytes 0 to 7 are `MAGIC`, 8 to 11 the format and 12 to 19 the payload's size, both little-endian,
and 20 to 51 its SHA-256. The payload has the features, each op's arguments, plans and table, and
then the binaries with their signatures.
"""

import hashlib
import struct
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kernelrig import _features
from kernelrig.abi.dtypes import dtype_of
from kernelrig.abi.signature import Binary
from kernelrig.errors import ArgumentError, FormatError
from kernelrig.launch import _fast
from kernelrig.plan.coverage import Coverage
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import (
    MAX_SCRATCH,
    MAX_TENSOR_MAP_RANK,
    CallStep,
    LaunchStep,
    Plan,
    StructValue,
    TensorMap,
)
from kernelrig.plan.terms import Value

FORMAT_VERSION = 2
MAX_NBYTES = 1 << 30
MAGIC = b"KRIG\r\n\x1a\n"  # as in PNG, a transfer that mangles line ends shows here
_HEADER = struct.Struct("<8sIQ32s")  # magic, version, the payload's size and its SHA-256


class Variant(msgspec.Struct, frozen=True):
    """A plan with its binaries, which are places in `Bundle.binaries`."""

    plan_name: str
    config: dict[str, Value]
    plan: Plan
    binaries: tuple[int, ...]
    backend: str
    arch: str

    def __str__(self) -> str:
        return f"{self.plan_name} {','.join(f'{n}={v}' for n, v in self.config.items())}".rstrip()


class Interval(msgspec.Struct, frozen=True):
    """The values of one size from `first` to `last`, both included."""

    size: str
    first: int
    last: int

    def __str__(self) -> str:
        return f"{self.size}={self.first}..{self.last}"

    def _features(self) -> Iterator[str]:
        yield "ranges"


class Row(msgspec.Struct, frozen=True):
    """A problem on which a variant was validated and timed. A `fallback` did not win it.

    An `outdated` row was tuned with an older source or driver than the op's latest run. A row with
    an `interval` is the choice for those sizes, which need not include its own. Where the op's
    baseline was clearly faster than the variant, `baseline_speedup` says how many times.
    """

    values: dict[str, Value]
    variant: int
    device: str
    time_us: float
    coverage: Coverage | None
    fallback: bool = False
    outdated: bool | msgspec.UnsetType = msgspec.UNSET
    interval: Interval | msgspec.UnsetType = msgspec.UNSET
    baseline_speedup: float | msgspec.UnsetType = msgspec.UNSET

    def bounds(self, size: str) -> tuple[int, int]:
        """The least and the greatest value of a size for which this row is the choice."""
        if self.interval and self.interval.size == size:
            return self.interval.first, self.interval.last
        return int(self.values[size]), int(self.values[size])

    def _features(self) -> Iterator[str]:
        if self.outdated:
            yield "outdated rows"


class Entry(msgspec.Struct, frozen=True):
    """An op. `keyed` names the scalars whose values take part in the choice of a variant."""

    interface: Interface
    variants: tuple[Variant, ...]
    rows: tuple[Row, ...]
    keyed: tuple[str, ...]


class Bundle(msgspec.Struct, frozen=True):
    ops: tuple[Entry, ...]
    binaries: tuple[Binary, ...]

    @property
    def has_host_code(self) -> bool:
        return any(binary.host for binary in self.binaries)

    def __reduce__(self) -> tuple[object, ...]:
        """A pickle holds the `.krig` bytes, which later releases read, and not these classes."""
        return decode, (encode(self), "a pickled bundle")

    def __deepcopy__(self, memo: object) -> "Bundle":
        return self


class _FeatureList(msgspec.Struct):
    """The part of a payload that a reader must see before it tries to understand the rest."""

    features: tuple[str, ...] = ()


def least_version(bundle: Bundle) -> int:
    """A bundle that uses no feature is written in format 1, which every release can load."""
    return FORMAT_VERSION if _features.used_by(bundle) else 1


def version_in(data: bytes) -> int:
    """That of a bundle which `decode` has accepted."""
    return int(_HEADER.unpack_from(data)[1])


def encode(bundle: Bundle) -> bytes:
    features = sorted(_features.used_by(bundle))
    listed = {"features": features} if features else {}
    payload = msgspec.msgpack.encode(listed | msgspec.structs.asdict(bundle))
    if _HEADER.size + len(payload) > MAX_NBYTES:
        raise FormatError(f"a bundle may have {MAX_NBYTES >> 20} MiB: keep fewer variants")
    checksum = hashlib.sha256(payload).digest()
    return _HEADER.pack(MAGIC, least_version(bundle), len(payload), checksum) + payload


def read_file(path: Path) -> bytes:
    """The bytes of a bundle or a code object."""
    try:
        if path.stat().st_size > MAX_NBYTES or (path.exists() and not path.is_file()):
            raise FormatError(f"{path} is not a file of at most {MAX_NBYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}") from None


def decode(data: bytes, name: str) -> Bundle:
    if not MAGIC.startswith(data[: len(MAGIC)]) or len(data) > MAX_NBYTES:
        raise FormatError(f"{name} is not a kernelrig bundle")
    if len(data) < _HEADER.size:
        raise FormatError(f"{name} is truncated: it has {len(data)} bytes")
    _, version, nbytes, checksum = _HEADER.unpack_from(data)
    if not 1 <= version <= FORMAT_VERSION:
        raise FormatError(
            f"{name} has format {version}, and this kernelrig reads up to {FORMAT_VERSION}: "
            "upgrade kernelrig"
        )
    payload = memoryview(data)[_HEADER.size :]
    if len(payload) != nbytes:
        fault = "truncated" if len(payload) < nbytes else "longer than it should be"
        raise FormatError(f"{name} is {fault}: {len(payload)} bytes where {nbytes} were written")
    if hashlib.sha256(payload).digest() != checksum:
        raise FormatError(f"{name} has been altered: its checksum does not match")
    try:
        _features.check_known(msgspec.msgpack.decode(payload, type=_FeatureList).features, name)
        bundle = msgspec.msgpack.decode(payload, type=Bundle)
        for entry in bundle.ops:
            _check(entry, len(bundle.binaries))
    except (msgspec.DecodeError, ArgumentError, RecursionError, UnicodeDecodeError) as error:
        raise FormatError(f"{name} is damaged: {error}") from None
    return bundle


def _check(entry: Entry, binaries: int) -> None:
    interface = entry.interface
    interface.check_names()
    names = {*interface.sizes, *interface.statics, *interface.stride_symbols}
    names.update(spec.name for spec in interface.scalars)
    rows_fit = all(
        0 <= r.variant < len(entry.variants) and r.values.keys() == names for r in entry.rows
    )
    intervals_fit = all(
        r.interval.size in interface.sizes and 0 <= r.interval.first <= r.interval.last < 2**63
        for r in entry.rows
        if r.interval
    )
    if not (rows_fit and intervals_fit and all(_fits(v, binaries) for v in entry.variants)):
        raise ArgumentError(f"the table of {interface.name} refers to what is not there")
    plans = (variant.plan for variant in entry.variants)
    if not (_could_be_declared(interface) and all(map(_could_be_traced, plans))):
        raise ArgumentError(f"{interface.name} is outside the limits of an op")


def _fits(variant: Variant, binaries: int) -> bool:
    of_code = (step for step in variant.plan.steps if isinstance(step, LaunchStep | CallStep))
    steps_fit = all(0 <= step.binary < len(variant.binaries) for step in of_code)
    return steps_fit and all(0 <= place < binaries for place in variant.binaries)


# The C runtime relies on these limits, and does not check them.


def _could_be_declared(interface: Interface) -> bool:
    written = [spec for spec in interface.arrays if spec.role != "in"]
    return (
        len(interface.args) < _fast.MAX_SLOT_COUNT
        and bool(written)
        and not any(spec.optional for spec in written)
        and all(len(s.shape) == len(s.strides) <= _fast.MAX_AXIS_COUNT for s in interface.arrays)
        and all(dtype_of(spec.dtype).itemsize <= 8 for spec in interface.scalars)
    )


def _could_be_traced(plan: Plan) -> bool:
    args = [arg for s in plan.steps if isinstance(s, LaunchStep | CallStep) for arg in s.args]
    args += [field.value for arg in args if isinstance(arg, StructValue) for field in arg.fields]
    ranks = (len(arg.box) for arg in args if isinstance(arg, TensorMap))
    return len(plan.scratch) <= MAX_SCRATCH and max(ranks, default=0) <= MAX_TENSOR_MAP_RANK
