"""What must hold for host code, which a plan calls or which is a candidate, beside its answers."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import cast

import numpy as np

from kernelrig.backends.protocol import Profiler, Stream, Streams, UnjoinedStream
from kernelrig.launch.host_function import HostFunction
from kernelrig.measure.support_kernels import memory_kernels
from kernelrig.measure.validation.torch_interop import clear_last_error
from kernelrig.memory.device import Device

_DEFAULT_STREAM = 0
_GATE_CYCLES = 40_000_000  # about 20 ms, which a function that waits for the device sits through
_HEAD_START_S = 0.001


class StreamCheck:
    """Runs a plan on a stream of its own, as a caller may, and watches where its work goes.

    Work on another stream is often right by luck, so the outputs cannot tell. The profiler can.
    """

    def __init__(self, device: Device) -> None:
        self._device, self._kernels = device, memory_kernels(device)
        self._streams = cast(Streams, device._backend)
        self._stream = self._streams.create_stream()
        self._gate_flags = device._backend.allocate_host(8).view(np.uint32)

    def review(
        self, functions: Sequence[HostFunction], run: Callable[[Stream], object]
    ) -> tuple[str | None, tuple[str, ...]]:
        """Why the plan is wrong, if it is, and its warnings. It must have run once already."""
        names = " or ".join(function.signature.name for function in functions)
        escapes, warnings = self._escapes(run), list(_wait_and_allocation_warnings(functions))
        if escapes is None:
            warnings.append(
                f"{names} was not checked for work outside p.stream, as CUPTI is missing or in use"
            )
        try:
            if not escapes and not warnings and not self._can_capture(run):
                warnings.append(
                    f"{names} waits for the device or allocates inside a library: it stalls its "
                    "caller, and a graph cannot capture it"
                )
        except UnjoinedStream:
            escapes = True
        if not escapes:
            return None, tuple(warnings)
        return (
            f"{names} runs work outside the caller's stream, as a linked library or the driver API "
            "does unless told otherwise: pass p.stream to it, and hand that on, as with "
            "cublasSetStream. A stream of its own must wait for p.stream, and p.stream for it"
        ), ()

    def review_function(
        self, run: Callable[[Stream], object]
    ) -> tuple[str | None, tuple[str, ...]]:
        """As `review`, for an `@op.candidate`. It cannot ship, so it may wait and allocate."""
        self._device.synchronize()
        run(self._stream)  # a library may set itself up for each new stream
        self._device.synchronize()
        escapes = self._escapes(run) if isinstance(self._device._backend, Profiler) else None
        try:
            if escapes is False and not self._can_capture(run):
                clear_last_error(self._device)
        except UnjoinedStream:
            escapes = True
        if escapes is None:
            return None, ("it was not checked for work on other streams, which takes CUPTI",)
        if not escapes:
            return None, ()
        return (
            "it runs work outside torch's current stream, where that would not be timed: launch "
            "on torch.cuda.current_stream(), which is at::cuda::getCurrentCUDAStream() in C++. A "
            "stream of its own must wait for the current one, and the current one for it"
        ), ()

    def _can_capture(self, run: Callable[[Stream], object]) -> bool:
        return self._streams.capture(self._stream, lambda: run(self._stream)) is not None

    def _escapes(self, run: Callable[[Stream], object]) -> bool | None:
        """Whether any work is on the default stream, or not between our first kernel and last."""
        activities = cast(Profiler, self._streams).activities(lambda: self._run_gated(run))
        if not activities:
            return None
        on_default, on_ours, *others = activities
        gate, *_, last = (each for each in others if each.stream == on_ours.stream)
        return any(
            each.stream == on_default.stream
            or not gate.end_ns <= each.start_ns <= each.end_ns <= last.start_ns
            for each in others
            if each.stream != on_ours.stream
        )

    def _run_gated(self, run: Callable[[Stream], object]) -> None:
        """The gate holds our stream, so that work which does not wait for that starts too early."""
        nothing, stream = self._kernels["nothing"], self._stream
        for each in (_DEFAULT_STREAM, stream):  # the profiler has its own numbers for streams
            nothing(grid=1, block=1, stream=each)
            self._device.synchronize()
        self._gate_flags[:] = 0
        flags = self._gate_flags.ctypes.data
        self._kernels["gate"](flags, _GATE_CYCLES, grid=1, block=1, stream=stream)
        run(stream)
        nothing(grid=1, block=1, stream=stream)
        time.sleep(_HEAD_START_S)
        self._gate_flags[0] = 1


def _wait_and_allocation_warnings(functions: Sequence[HostFunction]) -> Iterator[str]:
    for function in functions:
        name = function.signature.name
        if function.waits_in:
            yield (
                f"{name} waits for the device ({function.waits_in}): it stalls its caller, the "
                "wait is not timed, and it is refused under graph capture"
            )
        if function.allocates_in:
            yield (
                f"{name} allocates or frees memory ({function.allocates_in}): that is not timed, "
                "and it is refused under graph capture. Give it p.scratch instead"
            )


stream_check_of = functools.cache(StreamCheck)
