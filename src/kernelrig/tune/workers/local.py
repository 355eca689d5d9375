"""Workers on this machine."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Concatenate

from kernelrig.abi.signature import Binary
from kernelrig.backends import host
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError
from kernelrig.tune.workers import hardware_lock
from kernelrig.tune.workers.compiler_pool import CompilerPool
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.group import WorkerGroup
from kernelrig.tune.workers.messages import WorkerInfo
from kernelrig.tune.workers.process import Args, Reply, RestartableProcess


class _LocalGroup:
    def __init__(
        self,
        devices: Sequence[DeviceWorker],
        compilers: CompilerPool,
        compiling: ThreadPoolExecutor,
        measuring: ThreadPoolExecutor,
    ) -> None:
        self.info: WorkerInfo = devices[0].describe()
        self.device_count, self.compiler_count = len(devices), len(compilers.processes)
        self._compilers, self._compiling, self._measuring = compilers, compiling, measuring
        self._idle: queue.LifoQueue[DeviceWorker] = queue.LifoQueue()
        for device in devices:
            self._idle.put(device)

    def compiler_version(self, compiler: str) -> str:
        return self._compilers.version(compiler, self.info.device.arch)

    def compile(self, unit: Unit, timeout_s: float) -> Future[Binary]:
        is_cpu = self.info.device.kind == "cpu"
        return self._compiling.submit(self._compilers.compile, unit, timeout_s, shares_cpu=is_cpu)

    def submit(
        self,
        method: Callable[Concatenate[DeviceWorker, Args], Reply],
        *args: Args.args,
        **named: Args.kwargs,
    ) -> Future[Reply]:
        def call() -> Reply:
            device = self._idle.get()
            try:
                return method(device, *args, **named)
            finally:
                self._idle.put(device)

        return self._measuring.submit(call)

    def check_alive(self) -> None:
        """A local worker that is lost is simply replaced."""

    def longest_lock_wait(self) -> hardware_lock.Wait | None:
        return hardware_lock.longest_wait()


@contextlib.contextmanager
def threads_calling(
    processes: Sequence[RestartableProcess[Any]],
) -> Iterator[ThreadPoolExecutor]:
    """A thread for each process. On leaving, calls in flight are cut short and all of them end."""
    threads = ThreadPoolExecutor(len(processes))
    try:
        yield threads
    finally:
        for process in processes:
            process.stop()
        threads.shutdown(cancel_futures=True)
        for process in processes:
            process.discard()


@contextlib.contextmanager
def local_groups(specs: Sequence[str | None], candidates: int) -> Iterator[list[WorkerGroup]]:
    """A group for each model among the devices. `candidates` is roughly how many there will be."""
    devices = [DeviceWorker(spec) for spec in specs]
    with contextlib.ExitStack() as stack:
        stack.enter_context(threads_calling([device.process for device in devices]))  # ends them
        for device in devices:
            device.process.get()
        compilers = CompilerPool(host.cores(), started=candidates)
        compiling = stack.enter_context(threads_calling(compilers.processes))
        infos = [device.describe().device for device in devices]
        if len({info.id for info in infos}) < len(infos):
            raise ArgumentError("a device was named twice")
        groups: list[WorkerGroup] = []
        for model in dict.fromkeys(info.model for info in infos):
            alike = [d for d, info in zip(devices, infos, strict=True) if info.model == model]
            measuring = stack.enter_context(threads_calling([device.process for device in alike]))
            groups.append(_LocalGroup(alike, compilers, compiling, measuring))
        yield groups
