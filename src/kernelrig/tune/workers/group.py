"""What a run needs of its workers, wherever they are."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Concatenate, Protocol

from kernelrig.abi.signature import Binary
from kernelrig.compilers.unit import Unit
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.hardware_lock import Wait
from kernelrig.tune.workers.messages import WorkerInfo
from kernelrig.tune.workers.process import Args, Reply


class WorkerGroup(Protocol):
    """Devices of one model, and the compilers that serve them."""

    info: WorkerInfo
    device_count: int
    compiler_count: int

    def compiler_version(self, compiler: str) -> str: ...

    def compile(self, unit: Unit, timeout_s: float) -> Future[Binary]:
        """The future may raise CompileFailure."""

    def submit(
        self,
        method: Callable[Concatenate[DeviceWorker, Args], Reply],
        *args: Args.args,
        **named: Args.kwargs,
    ) -> Future[Reply]:
        """Call `method` on whichever device is free."""

    def check_alive(self) -> None:
        """Raise DeviceError if what was submitted can no longer finish."""

    def longest_lock_wait(self) -> Wait | None:
        """For hardware that another run holds."""
