"""A fleet on a Dask cluster. Dask places the work, and redoes what a lost worker held.

Each Dask worker drives one device through a `Station`, so a candidate cannot take it down.
"""

import contextlib
import logging
import pickle
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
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

_opened: dict[str, tuple[Station, Compilers]] = {}  # in a Dask worker, by run


def _open(run: str, spec: str | None) -> Site:
    _opened[run] = Station(spec), Compilers(host.cores())
    return _opened[run][0].describe()


def _call(run: str, request: bytes) -> Any:
    method, args = pickle.loads(request)
    station, compilers = _opened[run]
    return getattr(compilers if method == "compile" else station, method)(*args)


def _close(run: str) -> None:
    if opened := _opened.pop(run, None):
        for seat in (opened[0].seat, *opened[1].seats):
            seat.stop()
            seat.vacate()


class _ClusterFleet:
    def __init__(self, client: Any, site: Site, workers: Sequence[str]) -> None:
        self._client, self._workers = client, workers
        self.site, self.devices = site, len(workers)
        threads = client.nthreads()
        self.compilers = sum(threads.get(worker, 0) for worker in workers)
        self._executor = client.get_executor(workers=workers, pure=False)

    def compile(self, unit: Unit, timeout_s: float) -> Future[Binary | Outcome]:
        return self.submit("compile", unit, timeout_s, self.site.info.kind == "cpu")

    def submit(self, method: str, *args: object) -> Future[Any]:
        # Pickled here, so that Dask does not look inside for tasks of its own.
        future: Future[Any] = self._executor.submit(
            _call, self._client.id, pickle.dumps((method, args))
        )
        return future

    def check(self) -> None:
        try:
            alive = self._client.nthreads().keys() & set(self._workers)
        except (OSError, AttributeError):
            raise DeviceError("the scheduler is gone. The same command resumes the run") from None
        if not alive:
            raise DeviceError(
                f"every {self.site.info.name} worker is gone. The same command resumes the run"
            )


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
        try:
            # Tasks, not client.run, which would block each worker's event loop.
            opening = {
                worker: client.submit(_open, client.id, spec, workers=[worker], pure=False)
                for worker in client.nthreads()
            }
            sites: dict[str, Site] = client.gather(opening)
            for worker, site in sites.items():
                if (theirs := site.environment["kernelrig"]) != VERSION:
                    raise DeviceError(f"{worker} has kernelrig {theirs}, and this is {VERSION}")
            fleets: list[Fleet] = []
            for kind in dict.fromkeys((site.info.model, site.compiler) for site in sites.values()):
                alike = [w for w, site in sites.items() if (site.info.model, site.compiler) == kind]
                fleets.append(_ClusterFleet(client, sites[alike[0]], alike))
            yield fleets
        finally:
            with contextlib.suppress(OSError, AttributeError):
                client.run(_close, client.id, on_error="ignore")
