"""One configuration of an `@op.candidate` function, as something that runs on given buffers."""

import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, cast

from kernelrig import workspace
from kernelrig.backends.protocol import Span, Stream
from kernelrig.errors import OpError
from kernelrig.launch.program import Ref, Slots
from kernelrig.measure.functions import memory, returned
from kernelrig.measure.functions.errors import Raised, Unavailable
from kernelrig.measure.functions.process_state import ProcessState
from kernelrig.measure.validation.guarded import GUARD_NBYTES
from kernelrig.measure.validation.torch_interop import torch_drives
from kernelrig.memory import frameworks
from kernelrig.memory.device import Device
from kernelrig.ops.user_code import UserFunction
from kernelrig.plan import scratch
from kernelrig.plan.executable import Executable
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import Plan
from kernelrig.plan.terms import Values


class PythonFunction:
    """It stands in for an `Executable`: one with no guards, and no scratch, as it allocates.

    `state` is that of the process before any of the function's code, or its imports, had run.
    """

    plan = Plan((), (), ())

    def __init__(
        self,
        device: Device,
        interface: Interface,
        function: UserFunction,
        on: str,
        config: Values,
        state: ProcessState,
    ) -> None:
        self.device, self.interface, self.on, self.state = device, interface, on, state
        self.function, self._config = function, config
        self.is_on_device = on == "torch" and torch_drives(device)
        self.last_run_s = 0.0  # of the last `FunctionProgram.run`, without the copies around it

    def lifetimes(self, env: Values) -> Sequence[scratch.Lifetime]:
        return []

    def program(self, env: Values, places: Mapping[str, Ref]) -> "FunctionProgram":
        return FunctionProgram(self, env)

    def packed(self, env: Values) -> tuple["FunctionProgram", workspace.Layout]:
        return FunctionProgram(self, env), scratch.shared_layout([])

    def bound(self, env: Values, arrays: Mapping[str, Any]) -> Callable[[], object]:
        """The call on `arrays`, with as little around it as can be, since a host clock times it."""
        function = self.function
        named = function.arguments({**env, **self._config, **arrays})

        def call() -> object:
            try:
                return function.function(**named)
            except (Exception, SystemExit) as error:
                raise _failure(function, error) from None

        return call

    def results(self, env: Values, arrays: Mapping[str, Any], value: object) -> dict[str, Any]:
        """The outputs among what a call on `arrays` has returned."""
        written = {spec.name: spec for spec in self.interface.arrays if spec.role != "in"}
        asked = self.function.names
        if all(spec.role == "out" and name in asked for name, spec in written.items()):
            return {}  # it writes them all, and may return whatever its last launch did
        return {
            name: returned.checked(name, result, written[name].layout(env), arrays)
            for name, result in returned.by_name(value, list(written), asked).items()
        }


Runnable: TypeAlias = Executable | PythonFunction


def _failure(function: UserFunction, error: BaseException) -> Exception:
    """With the line at which it was raised. A lack of memory is raised as that."""
    try:
        with function.locating_errors():
            raise error
    except OpError as located:
        return (Unavailable if isinstance(error, ImportError | OSError) else Raised)(str(located))


class FunctionProgram:
    """Calls the function for validation. It keeps to the buffers of its first run.

    Every call gets the same array objects, so a result that is remembered by address shows. On the
    host they mirror the device's buffers and guard bands, which are written back after each call.
    """

    def __init__(self, function: PythonFunction, env: Values) -> None:
        self._function, self._device, self._env = function, function.device, env
        self._layouts = {spec.name: spec.layout(env) for spec in function.interface.present(env)}
        self._arrays: dict[str, Any] = {}
        self._mirrors: list[memory.HostMirror] = []

    def _arrays_in(self, slots: Slots) -> dict[str, Any]:
        function = self._function
        for name, layout in () if self._arrays else self._layouts.items():
            span = cast(Span, slots[function.interface.slots[name]])
            if function.is_on_device:
                self._arrays[name] = memory.device_tensor(self._device, span, layout)
            else:
                self._mirrors.append(memory.HostMirror(self._device, _with_guard_bands(span)))
                self._arrays[name] = self._mirrors[-1].array(function.on, span, layout)
        return self._arrays

    def _on(self, stream: Stream) -> contextlib.AbstractContextManager[None]:
        if self._function.is_on_device:
            return frameworks.on_stream(self._device, stream)
        return contextlib.nullcontext()

    def enqueue(self, slots: Slots, stream: Stream) -> None:
        """Only the call itself, for watching where its work goes."""
        call = self._function.bound(self._env, self._arrays_in(slots))
        with self._on(stream):
            call()

    def run(self, slots: Slots, stream: Stream) -> None:
        function, arrays = self._function, self._arrays_in(slots)
        call = function.bound(self._env, arrays)
        for mirror in self._mirrors:
            mirror.download()
        if function.is_on_device:
            memory.poison_free_blocks(self._device)
        with self._on(stream):
            start = time.perf_counter()
            value = call()
        if function.is_on_device:
            self._device.synchronize()
        function.last_run_s = time.perf_counter() - start
        function.state.check_unchanged()
        results = function.results(self._env, arrays, value)
        with self._on(stream):
            for name, result in results.items():
                returned.store(arrays[name], result)
            for name, result in results.items():
                returned.poison(result, arrays[name], self._layouts[name])
        for mirror in self._mirrors:
            mirror.upload()


def _with_guard_bands(span: Span) -> Span:
    start = max(span.offset - GUARD_NBYTES, 0)
    stop = min(span.offset + span.nbytes + GUARD_NBYTES, span.root.nbytes)
    return Span(span.root, start, stop - start)
