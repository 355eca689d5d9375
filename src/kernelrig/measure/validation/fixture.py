"""One problem on a device: its inputs, and the outputs that the reference expects."""

import importlib.util
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelrig import _extras
from kernelrig.abi.dtypes import HostArray, kind_of
from kernelrig.backends.protocol import Span
from kernelrig.errors import ArgumentError, DeviceMemoryError, unknown
from kernelrig.launch.program import Slots
from kernelrig.measure.validation import patterns
from kernelrig.measure.validation.device_checks import device_checks_of, expected_type, lane_type
from kernelrig.measure.validation.tolerance import SAMPLE_SIZE, Tolerance, tolerance_for
from kernelrig.memory import frameworks
from kernelrig.memory.array import DeviceArray, strided
from kernelrig.memory.device import Device
from kernelrig.memory.strides import extent, overlaps_itself, same_layout
from kernelrig.ops.reference import Criteria, Reference
from kernelrig.plan.executable import Executable, environment
from kernelrig.plan.interface import ArrayLayout, ArraySpec
from kernelrig.plan.terms import Values

PADDING = 0xFF  # between the rows of an input. In every floating-point type but fnuz it is NaN
_MAX_KEPT_NBYTES = 256 << 20
_ROUNDING_ULPS = 4


@dataclass(frozen=True)
class Data:
    """How the inputs that an op does not make itself are made."""

    pattern: str = "random"
    seed: int = 0


def torch_drives(device: Device) -> bool:
    if device._backend.dlpack_device is None or importlib.util.find_spec("torch") is None:
        return False
    return bool(_extras.require("torch", "torch").cuda.is_available())


def flavour(device: Device, offered: Mapping[str, object]) -> str | None:
    """Which of an op's references, or baselines, suits `device`."""
    if "torch" in offered and (len(offered) == 1 or torch_drives(device)):
        return "torch"
    return next((on for on in ("numpy", "plan") if on in offered), None)


def to_torch(array: HostArray | DeviceArray) -> Any:
    torch = _extras.require("torch", "torch")
    if isinstance(array, DeviceArray):
        return torch.from_dlpack(array)
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    bits = torch.from_numpy(array.view(f"i{array.dtype.itemsize}"))  # an ml_dtypes type
    return bits.view(getattr(torch, array.dtype.name))


class Fixture:
    """Holds the device's "fixture" pool until the next one is made.

    `answers` keeps the reference's results, if they are on the host and not huge. A process that
    replaces this one can be given them, and need not compute them again.
    """

    def __init__(
        self,
        device: Device,
        criteria: Criteria,
        values: Values,
        data: Data,
        reference_plan: Executable | None = None,
        answers: Mapping[str, HostArray] | None = None,
    ) -> None:
        self.device, self.criteria, self.interface = device, criteria, criteria.interface
        self.values, self.env = values, environment(criteria.interface, values, device.info)
        self.layouts = {spec.name: spec.layout(values) for spec in self.interface.present(values)}
        self.written = [spec for spec in self.interface.arrays if spec.role != "in"]
        self.originals: dict[str, DeviceArray] = {}  # the bytes of each input
        self.expected: dict[str, DeviceArray] = {}  # laid out like the output
        self.used: dict[str, DeviceArray] = {}  # for an output with padding, 1 where it has none
        self.tolerances: dict[str, Tolerance] = {}
        self._data = data
        self._expected_changes: dict[str, bool] = {}
        if (
            total := sum(a.span_nbytes for a in self.layouts.values())
        ) > device.info.memory_nbytes // 3:
            raise DeviceMemoryError(
                f"too large for {device.id}: validating {total} bytes of arguments takes three "
                f"times that, and it has {device.info.memory_nbytes}"
            )
        if (on := flavour(device, criteria.references)) is None:
            raise ArgumentError(f"{self.interface.name} has no @op.reference() to validate against")
        inputs = self._make_inputs()
        reference = criteria.references[on]
        with reference.function.locating_errors():
            results = answers or self._results(on, reference, inputs, reference_plan)
            for spec in self.written:
                self._expect(spec, results[spec.name], reference)
        on_host = all(isinstance(result, np.ndarray) for result in results.values())
        fits = sum(result.nbytes for result in results.values()) < _MAX_KEPT_NBYTES
        self.answers = results if on_host and fits else None
        self._checksums = self._sums()

    def _buffer(self, name: str, nbytes: int) -> DeviceArray:
        pool = self.device.pool("fixture")
        pool.resize(**{name: (nbytes, np.uint8)})
        return pool.device[name]

    def _upload(
        self, name: str, array: HostArray, layout: ArrayLayout, padding: int
    ) -> DeviceArray:
        """`array` on the device, with the strides of `layout` but its own type."""
        count = extent(layout.shape, layout.strides)
        steps = tuple(stride // array.itemsize for stride in array.strides)
        if count == layout.size and same_layout(layout.shape, layout.strides, steps):
            raw = array.ravel(order="K").view(np.uint8)
        else:
            raw = np.full(count * array.itemsize, padding, np.uint8)
            strided(raw, layout.shape, array.dtype, layout.strides)[...] = array
        buffer = self._buffer(name, raw.size)
        buffer.copy_from(raw)
        return buffer

    def _make_inputs(self) -> dict[str, HostArray]:
        specs = {s.name: s for s in self.interface.present(self.values) if s.role != "out"}
        given: Mapping[str, Any] = {}
        if self.criteria.inputs is not None:
            given = self.criteria.inputs(
                {**self.values, "rng": np.random.default_rng(self._data.seed)}
            )
            with self.criteria.inputs.locating_errors():
                if not isinstance(given, Mapping):
                    raise ArgumentError(f"@op.inputs returns a dict, got {type(given).__name__}")
                for name in given.keys() - specs.keys() - set(self.interface.optional):
                    raise unknown("input", name, specs)
                given = {name: self._fitted(name, given[name]) for name in specs if name in given}
        inputs = {}
        for index, name in enumerate(specs):
            layout, array = self.layouts[name], given.get(name, self._data.pattern)
            if isinstance(array, str):
                rng = np.random.default_rng([self._data.seed, zlib.crc32(name.encode())])
                # Made in the order of memory, which spares a large transposed array its shuffle.
                order = np.argsort(layout.strides, kind="stable")[::-1]
                shape = tuple(layout.shape[axis] for axis in order)
                array = patterns.generate(array, rng, shape, layout.dtype).transpose(
                    np.argsort(order)
                )
            self.originals[name] = self._upload(f"input{index}", array, layout, PADDING)
            is_shared = overlaps_itself(layout.shape, layout.strides)
            inputs[name] = self.view(name, self.originals[name]).numpy() if is_shared else array
        return inputs

    def _fitted(self, name: str, value: Any) -> HostArray | str:
        if isinstance(value, str):
            patterns.check_name(value)
            return value
        layout, array = self.layouts[name], np.asarray(value)
        if array.shape != layout.shape:
            raise ArgumentError(f"the input {name!r} must be {layout.shape}, got {array.shape}")
        converted = array.astype(layout.dtype)
        if kind_of(layout.dtype) in ("int", "bool") and not np.array_equal(converted, array):
            raise ArgumentError(f"the values for the input {name!r} do not fit {layout.dtype}")
        return converted

    def view(
        self, name: str, memory: DeviceArray, dtype: Any = None, offset: int = 0
    ) -> DeviceArray:
        """Bytes, seen with the shape and strides of the argument `name`."""
        layout = self.layouts[name]
        return memory.window(offset, layout.shape, dtype or layout.dtype, layout.strides)

    def expects_change(self, name: str) -> bool:
        """Whether the reference changes most of an updated array, by more than rounding could."""
        if name not in self._expected_changes:  # it takes two downloads, and each candidate asks
            self._expected_changes[name] = self._changes_most_of(name)
        return self._expected_changes[name]

    def _changes_most_of(self, name: str) -> bool:
        dtype = self.layouts[name].dtype
        if kind_of(dtype) != "float":
            return False
        before = self.view(name, self.originals[name]).numpy().astype(np.float64)
        after = self.view(name, self.expected[name], expected_type(dtype)).numpy()
        rounding = _ROUNDING_ULPS * float(ml_dtypes.finfo(dtype).eps)
        with np.errstate(invalid="ignore"):
            differs = abs(after - before) > rounding * abs(before)
        return 2 * int(differs.sum()) > differs.size

    def slots(self, buffers: Mapping[str, Span | None], *more: Span | None) -> Slots:
        """What a program runs on: these arrays, the problem's scalars, and then `more`."""
        scalars = {spec.name: spec.pack(self.values[spec.name]) for spec in self.interface.scalars}
        filled = {**dict.fromkeys(self.interface.optional), **buffers, **scalars}
        return [*(filled[name] for name in self.interface.slots), *more]

    def _results(
        self,
        on: str,
        reference: Reference,
        inputs: dict[str, HostArray],
        plan: Executable | None,
    ) -> dict[str, Any]:
        if plan is not None and on == "plan":
            returned: Any = self._run(plan)
        else:
            returned = reference.function({**self.values, **self._arguments(on, inputs)})
        names = [spec.name for spec in self.written]
        if isinstance(returned, tuple) and len(returned) == len(names) > 1:
            returned = dict(zip(names, returned, strict=True))
        elif not isinstance(returned, Mapping) and returned is not None and len(names) == 1:
            returned = {names[0]: returned}
        if not isinstance(returned, Mapping) or set(returned) != set(names):
            got = list(returned) if isinstance(returned, Mapping) else type(returned).__name__
            raise ArgumentError(f"the reference must return {', '.join(names)}, got {got}")
        return {spec.name: self._converted(spec, returned[spec.name]) for spec in self.written}

    def _arguments(self, on: str, inputs: dict[str, HostArray]) -> dict[str, Any]:
        if on == "numpy":
            return inputs
        if not torch_drives(self.device):
            return {name: to_torch(array) for name, array in inputs.items()}
        return {name: to_torch(self.view(name, self.originals[name])).clone() for name in inputs}

    def _run(self, plan: Executable) -> dict[str, HostArray]:
        program, workspace = plan.packed(self.env)
        buffers = dict(self.originals)
        for spec in self.written:
            buffers[spec.name] = self.device.empty(self.layouts[spec.name].span_nbytes, np.uint8)
            buffers[spec.name].fill(PADDING)
            if spec.role == "inout":
                buffers[spec.name].copy_from(self.originals[spec.name])
        spans = {name: buffer._span for name, buffer in buffers.items()}
        program.run(self.slots(spans, workspace.allocate(self.device)._span), self.device._stream())
        return {
            spec.name: self.view(spec.name, buffers[spec.name]).numpy() for spec in self.written
        }

    def _converted(self, spec: ArraySpec, result: Any) -> Any:
        """A NumPy array of the stored type; or, if it is on the device already, a torch tensor."""
        layout = self.layouts[spec.name]
        stored = expected_type(layout.dtype)
        if frameworks.framework_of(type(result)) is frameworks.TORCH:
            result = result.detach()
            if result.is_cuda and tuple(result.shape) == layout.shape:
                return result
            narrow = result.is_floating_point() and result.element_size() < 4
            result = (result.float() if narrow else result).cpu().resolve_conj().numpy()
        array = np.asarray(result)
        if array.shape != layout.shape and not array.size == layout.size == 1:
            raise ArgumentError(
                f"the reference must give {spec.name!r} the shape {layout.shape}, got {array.shape}"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(stored, copy=False).reshape(layout.shape)

    def _expect(self, spec: ArraySpec, result: Any, reference: Reference) -> None:
        name, layout, index = spec.name, self.layouts[spec.name], self.written.index(spec)
        stored, count = expected_type(layout.dtype), extent(layout.shape, layout.strides)
        step = layout.size // SAMPLE_SIZE | 1
        if isinstance(result, np.ndarray):
            self.expected[name] = self._upload(f"expected{index}", result, layout, 0)
            sample, has_nan = result.flat[::step], bool(np.isnan(result).any())
        else:
            self.expected[name] = self._buffer(f"expected{index}", count * stored.itemsize)
            tensor = to_torch(self.view(name, self.expected[name], stored)).copy_(result)
            sample, has_nan = tensor.reshape(-1)[::step].cpu().numpy(), bool(tensor.isnan().any())
        if has_nan and not reference.allow_nan and self._data.pattern != "special":
            raise ArgumentError(
                f"the reference gives NaN in {name!r}, which would prove nothing: make inputs in "
                "its domain with @op.inputs(), or pass allow_nan=True"
            )
        lane = lane_type(layout.dtype)
        lanes = layout.dtype.itemsize // lane.itemsize
        if count > layout.size:
            ones = np.broadcast_to(np.array(257 if lanes == 2 else 1, f"u{lanes}"), layout.shape)
            self.used[name] = self._upload(f"used{index}", ones, layout, 0)
        largest = max((self.layouts[each].size for each in self.originals), default=0)
        self.tolerances[name] = tolerance_for(reference, lane, sample, layout.size, largest)

    def _sums(self) -> list[int]:
        checks = device_checks_of(self.device)
        buffers = (*self.originals.values(), *self.expected.values(), *self.used.values())
        tallies = [checks.checksum(buffer) for buffer in buffers]
        checks.read()
        return [tally.count for tally in tallies]

    def is_intact(self) -> bool:
        """False once a wild write has reached what the outputs are judged against."""
        return self._sums() == self._checksums
