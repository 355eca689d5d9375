"""One problem on a device: its inputs, and the outputs that the reference expects."""

import contextlib
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypeVar

import ml_dtypes
import numpy as np

from kernelrig.abi.dtypes import HostArray, kind_of
from kernelrig.backends.protocol import Span
from kernelrig.errors import ArgumentError, DeviceMemoryError, OpError
from kernelrig.launch.program import Slots
from kernelrig.measure.validation import expectation
from kernelrig.measure.validation.device_checks import (
    device_checks_of,
    expected_type,
    lane_type,
    lanes_of,
)
from kernelrig.measure.validation.inputs import Data, Generated, make_inputs
from kernelrig.measure.validation.tolerance import Tolerance, sample_of, tolerance_for
from kernelrig.measure.validation.torch_interop import copy_for, suited_kind, to_torch, torch_drives
from kernelrig.memory.array import DeviceArray, repeat_start, strided
from kernelrig.memory.device import Device
from kernelrig.memory.strides import extent, overlaps_itself, same_layout
from kernelrig.ops.reference import Criteria, Reference
from kernelrig.plan.executable import Executable, environment
from kernelrig.plan.interface import ArrayLayout
from kernelrig.plan.terms import Values

PADDING = 0xFF  # between the rows of an input. In every floating-point type but fnuz it is NaN
_COMPARED, _MASKED = 1, 2  # the kinds of element in `used`, as kernels/compare.h knows them
_MAX_KEPT_NBYTES = 256 << 20
_ROUNDING_ULPS = 4

Result = TypeVar("Result")
_Inputs: TypeAlias = dict[str, HostArray | Generated]


class Fixture:
    """Its buffers are in the device's pool named `pool`, until another fixture takes that.

    `answers` keeps the reference's results, if they are on the host and not huge. A process that
    replaces this one can be given them, and need not compute them again. `before_reference`
    is called once the inputs are on the device.
    """

    def __init__(
        self,
        device: Device,
        criteria: Criteria,
        values: Values,
        data: Data,
        reference_plan: Executable | None = None,
        answers: Mapping[str, HostArray] | None = None,
        pool: str = "fixture",
        before_reference: "Callable[[Fixture], object] | None" = None,
    ) -> None:
        self.device, self.criteria, self.interface = device, criteria, criteria.interface
        self.values, self.env = values, environment(criteria.interface, values, device.info)
        self.data, self._reference_plan, self._pool = data, reference_plan, device.pool(pool)
        self.layouts = {spec.name: spec.layout(values) for spec in self.interface.present(values)}
        self.nbytes = sum(layout.span_nbytes for layout in self.layouts.values())
        self.written = [spec for spec in self.interface.arrays if spec.role != "in"]
        self.originals: dict[str, DeviceArray] = {}  # the bytes of each input
        self.expected: dict[str, DeviceArray] = {}  # laid out like the output
        self.used: dict[str, DeviceArray] = {}  # for an output with padding (0) or a mask
        self.tolerances: dict[str, Tolerance] = {}
        self.reference_s = 0.0  # that making the inputs and the reference's results took
        self._expected_changes: dict[str, bool] = {}
        if self.nbytes > device.info.memory_nbytes // 3:
            raise DeviceMemoryError(
                f"too large for {device.id}: validating {self.nbytes} bytes of arguments takes "
                f"three times that, and it has {device.info.memory_nbytes}"
            )
        on = suited_kind(device, criteria.references)
        reference = None if on is None else criteria.references[on]
        made = self._timed(lambda: make_inputs(criteria, values, data))
        self.given, inputs = made.given, self._upload_inputs(made.arrays)
        drawn = (each.period if isinstance(each, Generated) else each for each in inputs.values())
        self._input_samples = [sample_of(a) for a in drawn if kind_of(a.dtype) == "float"]
        if before_reference is not None:
            before_reference(self)
        with reference.function.locating_errors() if reference else contextlib.nullcontext():
            results = answers or self._timed(lambda: self._results(on, inputs))
            for index, spec in enumerate(self.written):
                self._expect(index, spec.name, results[spec.name], reference)
        self.is_all_masked = all(map(_is_all_masked, results.values()))
        on_host = all(isinstance(result, np.ndarray) for result in results.values())
        is_kept = on_host and sum(result.nbytes for result in results.values()) < _MAX_KEPT_NBYTES
        self.answers = results if is_kept else None
        self._checksums = self._sums()

    def with_data(
        self, data: Data, pool: str, before_reference: "Callable[[Fixture], object] | None" = None
    ) -> "Fixture":
        """The same problem on other inputs."""
        problem = self.device, self.criteria, self.values
        return Fixture(*problem, data, self._reference_plan, None, pool, before_reference)

    def _timed(self, work: Callable[[], Result]) -> Result:
        start, result = time.perf_counter(), work()
        self.device.synchronize()  # a torch reference may still be running
        self.reference_s += time.perf_counter() - start
        return result

    def _buffer(self, name: str, nbytes: int) -> DeviceArray:
        self._pool.resize(**{name: (nbytes, np.uint8)})
        return self._pool.device[name]

    def _upload(
        self, name: str, array: HostArray, layout: ArrayLayout, padding: bytes = b"\0"
    ) -> DeviceArray:
        """`array` on the device, with the strides of `layout` but its own type."""
        count = extent(layout.shape, layout.strides)
        steps = tuple(stride // array.itemsize for stride in array.strides)
        if count == layout.size and same_layout(layout.shape, layout.strides, steps):
            raw = array.ravel(order="K").view(np.uint8)
        else:
            raw = np.tile(np.frombuffer(padding, np.uint8), count * array.itemsize // len(padding))
            strided(raw, layout.shape, array.dtype, layout.strides)[...] = array
        buffer = self._buffer(name, raw.size)
        buffer.copy_from(raw)
        return buffer

    def _upload_generated(self, name: str, array: Generated) -> DeviceArray:
        """Only the period crosses to the device."""
        period, buffer = array.period.view(np.uint8), self._buffer(name, array.layout.span_nbytes)
        buffer[: period.size].copy_from(period)
        repeat_start(buffer, period.size)
        return buffer

    def _upload_inputs(self, inputs: _Inputs) -> _Inputs:
        """Returns them as a kernel will see them, which differs where a stride is 0."""
        padding = bytes([PADDING])
        for index, (name, array) in enumerate(inputs.items()):
            layout, buffer = self.layouts[name], f"input{index}"
            overlaps = overlaps_itself(layout.shape, layout.strides)
            is_dense = extent(layout.shape, layout.strides) == layout.size and not overlaps
            if isinstance(array, Generated) and is_dense:
                self.originals[name] = self._upload_generated(buffer, array)
            else:
                self.originals[name] = self._upload(buffer, _on_host(array), layout, padding)
            if overlaps:
                inputs[name] = self.input(name).numpy()
        return inputs

    def input(self, name: str) -> DeviceArray:
        return self.view(name, self.originals[name])

    def padded_with(self, name: str, pattern: bytes) -> DeviceArray:
        """The bytes of an input with `pattern` between its rows. They last until the next call."""
        layout = self.layouts[name]
        if extent(layout.shape, layout.strides) <= layout.size:
            return self.originals[name]
        return self._upload("repadded", self.input(name).numpy(), layout, pattern)

    def view(self, name: str, memory: DeviceArray, dtype: Any = None) -> DeviceArray:
        """Bytes, seen with the shape and strides of the argument `name`."""
        layout = self.layouts[name]
        return memory.window(0, layout.shape, dtype or layout.dtype, layout.strides)

    def expected_on_host(self, name: str) -> np.ma.MaskedArray[Any, Any]:
        dtype = self.layouts[name].dtype
        values = self.view(name, self.expected[name], expected_type(dtype)).numpy()
        if name not in self.used:
            return np.ma.masked_array(values)
        kinds = self.view(name, self.used[name], f"u{lanes_of(dtype)}").numpy()
        return np.ma.masked_array(values, kinds & 0xFF == _MASKED)

    def expects_change(self, name: str) -> bool:
        """Whether the reference changes most of an updated array, by more than rounding could."""
        if name not in self._expected_changes:  # it takes two downloads, and each candidate asks
            self._expected_changes[name] = self._changes_most_of(name)
        return self._expected_changes[name]

    def _changes_most_of(self, name: str) -> bool:
        dtype = self.layouts[name].dtype
        if kind_of(dtype) != "float":
            return False
        before, after = self.input(name).numpy().astype(np.float64), self.expected_on_host(name)
        rounding = _ROUNDING_ULPS * float(ml_dtypes.finfo(dtype).eps)
        with np.errstate(invalid="ignore"):
            differs = (abs(after.data - before) > rounding * abs(before)) & ~after.mask
        return 2 * int(differs.sum()) > before.size

    def slots(self, buffers: Mapping[str, Span | None], *more: Span | None) -> Slots:
        """What a program runs on: these arrays, the problem's scalars, and then `more`."""
        scalars = {spec.name: spec.pack(self.values[spec.name]) for spec in self.interface.scalars}
        filled = {**dict.fromkeys(self.interface.optional), **buffers, **scalars}
        return [*(filled[name] for name in self.interface.slots), *more]

    def _results(self, on: str | None, inputs: _Inputs) -> dict[str, Any]:
        names, validated = [spec.name for spec in self.written], self.criteria.validated()
        if on is None:
            self.criteria.check_complete()
            returned: Any = {}
        elif on == "plan" and self._reference_plan is not None:
            returned = self._run(self._reference_plan)
        else:
            returned = self._call_reference(on, inputs)
        return {
            name: expectation.converted(
                name, self.layouts[name], result, mask_overflow=self.data.may_overflow
            )
            for name, result in expectation.by_name(returned, names, validated).items()
        }

    def _call_reference(self, on: str, inputs: _Inputs) -> Any:
        function = self.criteria.references[on].function
        is_on_device = on == "torch" and torch_drives(self.device)

        def from_host(array: HostArray) -> Any:
            if is_on_device:
                return copy_for(on, self.device.array(array))
            return to_torch(array) if on == "torch" else array

        def call(given: Mapping[str, Any]) -> Any:
            with expectation.overflow_is_error(self.data.may_overflow):
                return function({**self.values, **given})

        if self.data.perturbed:  # to show the reference's own rounding too, if it takes doubles
            wide = {n: expectation.in_double_precision(_on_host(a)) for n, a in inputs.items()}
            with contextlib.suppress(OpError):
                return call({name: from_host(array) for name, array in wide.items()})
        if is_on_device:
            return call({name: copy_for(on, self.input(name)) for name in inputs})
        try:
            return call({name: from_host(_on_host(array)) for name, array in inputs.items()})
        except OpError as error:
            integers = (name for name in inputs if kind_of(self.layouts[name].dtype) == "int")
            drawn = ", ".join(name for name in integers if name not in self.given)
            if not (drawn and isinstance(error.__cause__, IndexError)):
                raise
            cure = f"{drawn} got arbitrary integers: give indices with @op.inputs()"
            raise OpError(f"{error}. {cure}") from error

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

    def _expect(self, index: int, name: str, result: Any, reference: Reference | None) -> None:
        layout, mask = self.layouts[name], np.ma.getmask(result)
        if isinstance(result, expectation.MaskedTensor):
            result, mask = result.values, result.mask
        stored, count = expected_type(layout.dtype), extent(layout.shape, layout.strides)
        if isinstance(result, np.ndarray):
            result = np.asarray(result)  # its masked elements are 0
            self.expected[name] = self._upload(f"expected{index}", result, layout)
            sample, has_nan = sample_of(result), bool(np.isnan(result).any())
        else:
            self.expected[name] = self._buffer(f"expected{index}", count * stored.itemsize)
            tensor = to_torch(self.view(name, self.expected[name], stored)).copy_(result)
            sample, has_nan = sample_of(tensor), bool(tensor.isnan().any())
        if has_nan and reference and not reference.allow_nan and self.data.pattern != "special":
            raise ArgumentError(
                f"the reference gives NaN in {name!r}, which would prove nothing: make inputs in "
                "its domain with @op.inputs(), or pass allow_nan=True"
            )
        if count > layout.size or mask.any():
            lanes = lanes_of(layout.dtype)  # the kernel reads a byte for each
            kinds = np.asarray(mask, f"u{lanes}") + _COMPARED  # and so _MASKED where it is set
            kinds = np.broadcast_to(kinds * (0x0101 if lanes == 2 else 1), layout.shape)
            self.used[name] = self._upload(f"used{index}", kinds, layout)
        largest = max((self.layouts[each].size for each in self.originals), default=0)
        self.tolerances[name] = tolerance_for(
            reference, lane_type(layout.dtype), sample, layout.size, largest, self._input_samples
        )

    def _sums(self) -> list[int]:
        checks = device_checks_of(self.device)
        buffers = (*self.originals.values(), *self.expected.values(), *self.used.values())
        tallies = [checks.checksum(buffer) for buffer in buffers]
        checks.read()
        return [tally.count for tally in tallies]

    def is_intact(self) -> bool:
        """False once a stray write has reached what the outputs are judged against."""
        return self._sums() == self._checksums


def _on_host(array: HostArray | Generated) -> HostArray:
    return array.on_host() if isinstance(array, Generated) else array


def _is_all_masked(result: Any) -> bool:
    return isinstance(result, np.ma.MaskedArray) and bool(np.ma.getmask(result).all())
