"""A fleet on a Dask cluster. Dask places the work, and redoes what a lost worker held.

Each Dask worker drives one device through a `Station`, so a candidate cannot take it down.
"""

import contextlib
import dataclasses
import logging
import os
import pickle
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from typing import Any

from kernelrig import _extras
from kernelrig._version import VERSION
from kernelrig.abi.signature import Binary
from kernelrig.backends import host
from kernelrig.compilers.unit import Unit
from kernelrig.errors import DeviceError
from kernelrig.tune.fleet import Fleet
from kernelrig.tune.jobs import Outcome, Site
from kernelrig.tune.station import Compilers, Station

_CONNECT_S = 10
_WORKERS_S = 60
_RESUME = "With --results, the same command resumes the run"

_opened: dict[str, tuple[Station, Compilers]] = {}  # in a Dask worker, by run
_opening = threading.Lock()


def _posts(run: str, spec: str | None) -> tuple[Station, Compilers]:
    with _opening:
        if run not in _opened:
            station = Station(spec or os.environ.get("KERNELRIG_DEVICE"))
            _opened[run] = station, Compilers(host.cores())
        return _opened[run]


def _open(run: str, spec: str | None) -> Site:
    """Dask keeps what this returns while the client lives, and so long do the processes last."""
    try:
        lease = dataclasses.replace(_posts(run, spec)[0].describe())
    except BaseException:
        _close(run)
        raise
    weakref.finalize(lease, _close, run)
    return lease


def _call(run: str, spec: str | None, request: bytes) -> Any:
    method, args = pickle.loads(request)
    station, compilers = _posts(run, spec)
    return getattr(compilers if method == "compile" else station, method)(*args)


def _close(run: str) -> None:
    if opened := _opened.pop(run, None):
        for seat in (opened[0].seat, *opened[1].seats):
            seat.stop()
            seat.vacate()


class _ClusterFleet:
    def __init__(self, client: Any, spec: str | None, site: Site, workers: Sequence[str]) -> None:
        self._client, self._spec, self._workers = client, spec, workers
        self.site, self.devices = site, len(workers)
        threads = client.nthreads()
        self.compilers = sum(threads.get(worker, 0) for worker in workers)
        self._executor = client.get_executor(workers=workers, pure=False)

    def compile(self, unit: Unit, timeout_s: float) -> Future[Binary | Outcome]:
        return self.submit("compile", unit, timeout_s, self.site.info.kind == "cpu")

    def submit(self, method: str, *args: object) -> Future[Any]:
        request = pickle.dumps((method, args))  # so that Dask does not look inside for its tasks
        with _extras.require("dask", "cluster").annotate(priority=int(method != "compile")):
            future: Future[Any] = self._executor.submit(_call, self._client.id, self._spec, request)
        return future

    def check(self) -> None:
        try:
            alive = self._client.nthreads().keys() & set(self._workers)
        except (OSError, AttributeError):
            raise DeviceError(f"the scheduler is gone. {_RESUME}") from None
        if not alive:
            raise DeviceError(f"every {self.site.info.name} worker is gone. {_RESUME}")


@contextlib.contextmanager
def cluster_fleets(address: str, spec: str | None) -> Iterator[list[Fleet]]:
    """A fleet for each model of device among the workers that are there now."""
    distributed = _extras.require("distributed", "cluster")
    logging.getLogger("distributed.client").setLevel(logging.ERROR)
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DeviceError(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=_WORKERS_S)
        except TimeoutError:
            raise DeviceError(
                f"the scheduler at {address} has had no worker for {_WORKERS_S} s"
            ) from None
        # Tasks, not client.run, which would block each worker's event loop.
        leases = {
            worker: client.submit(_open, client.id, spec, workers=[worker], pure=False)
            for worker in client.nthreads()
        }
        try:
            yield _fleets(client, spec, leases)
        except (CancelledError, distributed.KilledWorker, distributed.comm.CommClosedError):
            raise DeviceError(f"the cluster at {address} lost the work. {_RESUME}") from None


def _check_versions(worker: str, site: Site) -> None:
    """An op's functions travel as bytecode, which only the same Python can run."""
    python = site.environment["python"].rpartition(".")[0]
    theirs = f"kernelrig {site.environment['kernelrig']} on Python {python}"
    ours = f"kernelrig {VERSION} on Python {sys.version_info.major}.{sys.version_info.minor}"
    if theirs != ours:
        raise DeviceError(f"{worker} has {theirs}, and this is {ours}")


def _fleets(client: Any, spec: str | None, leases: Mapping[str, Any]) -> list[Fleet]:
    models: dict[object, dict[str, Site]] = {}
    for worker, lease in leases.items():
        with contextlib.suppress(TimeoutError):  # it was lost meanwhile
            site: Site = lease.result(timeout=_WORKERS_S)
            _check_versions(worker, site)
            models.setdefault((site.info.model, site.compiler), {})[worker] = site
    if not models:
        raise DeviceError(f"no worker opened its device within {_WORKERS_S} s")
    return [
        _ClusterFleet(client, spec, next(iter(sites.values())), list(sites))
        for sites in models.values()
    ]
