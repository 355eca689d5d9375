"""Workers on a Dask cluster. Dask places the work, and redoes what a lost worker held.

Each Dask worker drives one device through a `DeviceWorker`, so a candidate cannot take it down.
"""

import contextlib
import dataclasses
import logging
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any, Concatenate, Literal, TypeAlias, cast

from kernelrig import _extras
from kernelrig._version import VERSION
from kernelrig.abi.signature import Binary
from kernelrig.backends import host
from kernelrig.compilers.unit import Unit
from kernelrig.errors import DeviceError, Error
from kernelrig.tune.workers import hardware_lock
from kernelrig.tune.workers.compiler_pool import CompilerPool
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.group import WorkerGroup
from kernelrig.tune.workers.messages import WorkerInfo
from kernelrig.tune.workers.process import Args, Reply, RestartableProcess

_ANSWER_S = 2
_CONNECT_S = 10
_WORKERS_S = 60
_RESUME = "With --results, the same command resumes the run"

_Receiver: TypeAlias = Literal["device", "compilers"]


@dataclasses.dataclass(frozen=True)
class _Processes:
    """What one Dask worker has started for one run."""

    device: DeviceWorker
    compilers: CompilerPool


_by_run: dict[str, _Processes] = {}  # in a Dask worker
_starting = threading.Lock()


def _processes_of(run: str, spec: str | None) -> _Processes:
    with _starting:
        if run not in _by_run:
            device = DeviceWorker(spec or os.environ.get("KERNELRIG_DEVICE"))
            _by_run[run] = _Processes(device, CompilerPool(host.cores()))
        return _by_run[run]


def _open(run: str, spec: str | None) -> WorkerInfo:
    """Dask keeps the result until the client goes. The processes end when it drops that."""
    try:
        info = dataclasses.replace(_processes_of(run, spec).device.describe())
    except BaseException:
        _close(run)
        raise
    weakref.finalize(info, _close, run)
    return info


def _call(run: str, spec: str | None, receiver: _Receiver, request: bytes) -> object:
    method, args, named = pickle.loads(request)
    processes = _processes_of(run, spec)
    return method(processes.device if receiver == "device" else processes.compilers, *args, **named)


def _close(run: str) -> None:
    if processes := _by_run.pop(run, None):
        started: list[RestartableProcess[Any]] = [processes.device.process]
        for process in started + processes.compilers.processes:
            process.stop()
            process.discard()


def _lock_state() -> tuple[set[str], hardware_lock.Wait | None]:
    return hardware_lock.held_paths(), hardware_lock.longest_wait()


class _DaskGroup:
    def __init__(
        self, client: Any, spec: str | None, info: WorkerInfo, workers: Sequence[str]
    ) -> None:
        self._client, self._spec, self._workers = client, spec, workers
        self.info, self.device_count = info, len(workers)
        threads = client.nthreads()
        self.compiler_count = sum(threads.get(worker, 0) for worker in workers)

    def _submit(
        self,
        workers: Sequence[str],
        receiver: _Receiver,
        method: Callable[Concatenate[Any, Args], Reply],
        *args: Args.args,
        **named: Args.kwargs,
    ) -> Future[Reply]:
        request = pickle.dumps((method, args, named))  # so that Dask does not search it for tasks
        executor = self._client.get_executor(workers=workers, pure=False)
        with _extras.require("dask", "cluster").annotate(priority=int(receiver == "device")):
            future = executor.submit(_call, self._client.id, self._spec, receiver, request)
        return cast(Future[Reply], future)

    def compiler_version(self, compiler: str) -> str:
        arch = self.info.device.arch
        answers = [
            self._submit([worker], "compilers", CompilerPool.version, compiler, arch)
            for worker in self._live_workers()
        ]
        first, *others = sorted({answer.result() for answer in answers})
        if others:
            raise DeviceError(f"the workers have different compilers: {first}, and {others[0]}")
        return first

    def compile(self, unit: Unit, timeout_s: float) -> Future[Binary]:
        is_cpu = self.info.device.kind == "cpu"
        return self._submit(
            self._workers, "compilers", CompilerPool.compile, unit, timeout_s, shares_cpu=is_cpu
        )

    def submit(
        self,
        method: Callable[Concatenate[DeviceWorker, Args], Reply],
        *args: Args.args,
        **named: Args.kwargs,
    ) -> Future[Reply]:
        return self._submit(self._workers, "device", method, *args, **named)

    def check_alive(self) -> None:
        self._live_workers()

    def longest_lock_wait(self) -> hardware_lock.Wait | None:
        """Not a task, as every thread of a worker may be waiting."""
        how = {"on_error": "ignore", "callback_timeout": _ANSWER_S}
        try:
            states = self._client.run(_lock_state, workers=[*self._live_workers()], **how).values()
        except TimeoutError:
            return None
        ours = {path for held, _ in states for path in held}  # workers may share a machine
        return max((wait for _, wait in states if wait and wait.path not in ours), default=None)

    def _live_workers(self) -> set[str]:
        try:
            alive = set(self._workers).intersection(self._client.nthreads())
        except (OSError, AttributeError):
            raise DeviceError(f"the scheduler is gone. {_RESUME}") from None
        if not alive:
            raise DeviceError(f"every {self.info.device.name} worker is gone. {_RESUME}")
        return alive


@contextlib.contextmanager
def dask_groups(address: str, spec: str | None) -> Iterator[list[WorkerGroup]]:
    """A group for each model of device among the workers that are there now."""
    distributed = _extras.require("distributed", "cluster")
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs tracebacks
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client, _reporting_loss(distributed, client, address):
        try:
            client.wait_for_workers(1, timeout=_WORKERS_S)
        except TimeoutError:
            raise DeviceError(
                f"the scheduler at {address} has had no worker for {_WORKERS_S} s"
            ) from None
        # Tasks, not client.run, which would block each worker's event loop.
        opening = {
            worker: client.submit(_open, client.id, spec, workers=[worker], pure=False)
            for worker in client.nthreads()
        }
        yield _groups(client, spec, opening)


@contextlib.contextmanager
def _reporting_loss(distributed: Any, client: Any, address: str) -> Iterator[None]:
    """A client that has lost its scheduler fails in many ways, by what it was doing."""
    losses = (CancelledError, distributed.KilledWorker, distributed.comm.CommClosedError)
    try:
        yield
    except Error:
        raise
    except Exception as error:
        if isinstance(error, losses) or client.status != "running":
            raise DeviceError(f"the cluster at {address} lost the work. {_RESUME}") from None
        raise


def _check_versions(worker: str, info: WorkerInfo) -> None:
    """An op's functions are sent as bytecode, which only the same Python can run."""
    python = info.environment["python"].rpartition(".")[0]
    theirs = f"kernelrig {info.environment['kernelrig']} on Python {python}"
    ours = f"kernelrig {VERSION} on Python {sys.version_info.major}.{sys.version_info.minor}"
    if theirs != ours:
        raise DeviceError(f"{worker} has {theirs}, and this is {ours}")


def _groups(client: Any, spec: str | None, opening: Mapping[str, Any]) -> list[WorkerGroup]:
    alike: dict[object, dict[str, WorkerInfo]] = {}
    for worker, future in opening.items():
        with contextlib.suppress(TimeoutError):  # it was lost meanwhile
            info: WorkerInfo = future.result(timeout=_WORKERS_S)
            _check_versions(worker, info)
            alike.setdefault((info.device.model, info.default_compiler_version), {})[worker] = info
    if not alike:
        raise DeviceError(f"no worker opened its device within {_WORKERS_S} s")
    return [
        _DaskGroup(client, spec, next(iter(infos.values())), list(infos))
        for infos in alike.values()
    ]
