"""One machine's compiling workers, as seen from outside their processes."""

import contextlib
import queue
from collections.abc import Iterator

from kernelrig.abi.signature import Binary
from kernelrig.compilers import progress, registry
from kernelrig.compilers.unit import Unit
from kernelrig.errors import CompileError
from kernelrig.tune.workers.compile_service import CompileService
from kernelrig.tune.workers.hardware_lock import hardware_lock
from kernelrig.tune.workers.messages import CompileFailure, Outcome
from kernelrig.tune.workers.process import Died, RestartableProcess, TimedOut


class CompilerPool:
    """`count` threads may call it at once. `started` workers start now, while a device opens."""

    def __init__(self, count: int, started: int = 0) -> None:
        # NumPy's threads would only slow the start.
        self.processes = [
            RestartableProcess(CompileService, OPENBLAS_NUM_THREADS="1") for _ in range(count)
        ]
        self._idle: queue.LifoQueue[RestartableProcess[CompileService]] = queue.LifoQueue()
        for process in reversed(self.processes):
            self._idle.put(process)
        for process in self.processes[:started]:
            process.get()

    @contextlib.contextmanager
    def _idle_process(self) -> Iterator[RestartableProcess[CompileService]]:
        process = self._idle.get()
        try:
            yield process
        finally:
            self._idle.put(process)

    def version(self, compiler: str, arch: str) -> str:
        with self._idle_process() as process:
            try:
                return process.get().call(None, CompileService.version, compiler, arch)
            except Died as death:
                process.discard()
                raise CompileError(f"{compiler} crashed when asked its version: {death}") from None

    def compile(self, unit: Unit, timeout_s: float, *, shares_cpu: bool = False) -> Binary:
        """Raises CompileFailure. With `shares_cpu`, it waits while a CPU device is measuring."""
        with self._idle_process() as process, contextlib.ExitStack() as stack:
            if shares_cpu:
                stack.enter_context(hardware_lock("cpu", process.stopped, exclusive=False))
            stack.enter_context(progress.shown(unit))
            return _compile_confirming_crash(
                process, unit, max(timeout_s, registry.timeout_s(unit))
            )


def _compile_confirming_crash(
    process: RestartableProcess[CompileService], unit: Unit, timeout_s: float
) -> Binary:
    """A crash counts against the unit only if it happens again in a fresh worker."""
    for _ in range(2):
        try:
            return process.get().call(timeout_s, CompileService.build, unit)
        except CompileError as error:
            raise CompileFailure(Outcome("compile_error", str(error))) from None
        except TimedOut:
            process.discard()
            detail = f"the compiler did not finish in {timeout_s:g} s"
            raise CompileFailure(Outcome("timeout", detail, timeout_s=timeout_s)) from None
        except Died as death:
            process.discard()
            detail = f"the compiler crashed: {death}"
            crash = Outcome("compile_error", detail, repeatable=not death.killed)
    raise CompileFailure(crash)
