"""Devices of one model, and the compilers that serve them."""

import contextlib
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from kernelrig.abi.signature import Binary
from kernelrig.backends import host
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError
from kernelrig.tune.jobs import Outcome, Site
from kernelrig.tune.station import Compilers, Station


class Fleet(Protocol):
    site: Site
    devices: int
    compilers: int

    def compile(self, unit: Unit, timeout_s: float) -> Future[Binary | Outcome]: ...
    def submit(self, method: str, *args: object) -> Future[Any]:
        """Call a method of `Station` on whichever device is free."""

    def check(self) -> None:
        """Raise DeviceError if what was submitted can no longer finish."""


class LocalFleet:
    def __init__(self, site: Site, stations: Sequence[Station], compilers: Compilers) -> None:
        self.site, self.devices, self.compilers = site, len(stations), len(compilers.seats)
        self._compilers = compilers
        self._idle: queue.LifoQueue[Station] = queue.LifoQueue()
        for station in stations:
            self._idle.put(station)
        self._compiling = ThreadPoolExecutor(self.compilers)
        self._measuring = ThreadPoolExecutor(self.devices)

    def compile(self, unit: Unit, timeout_s: float) -> Future[Binary | Outcome]:
        on_device = self.site.info.kind == "cpu"
        return self._compiling.submit(self._compilers.compile, unit, timeout_s, on_device)

    def submit(self, method: str, *args: object) -> Future[Any]:
        return self._measuring.submit(self._call, method, args)

    def _call(self, method: str, args: Sequence[object]) -> Any:
        station = self._idle.get()
        try:
            return getattr(station, method)(*args)
        finally:
            self._idle.put(station)

    def check(self) -> None:
        """A local worker is simply replaced."""

    def shut_down(self) -> None:
        for threads in (self._compiling, self._measuring):
            threads.shutdown(cancel_futures=True)


@contextlib.contextmanager
def local_fleets(specs: Sequence[str | None], candidates: int) -> Iterator[list[Fleet]]:
    """A fleet for each model among the devices. `candidates` is roughly how many there will be."""
    stations = [Station(spec) for spec in specs]
    for station in stations:
        station.seat.occupant()
    compilers = Compilers(host.cores(), ready=candidates)
    seats = [*(station.seat for station in stations), *compilers.seats]
    fleets: list[LocalFleet] = []
    try:
        sites = [station.describe() for station in stations]
        if len({site.info.id for site in sites}) < len(sites):
            raise ArgumentError("a device was named twice")
        for model in dict.fromkeys(site.info.model for site in sites):
            alike = [i for i, site in enumerate(sites) if site.info.model == model]
            fleets.append(LocalFleet(sites[alike[0]], [stations[i] for i in alike], compilers))
        yield list(fleets)
    finally:
        for seat in seats:
            seat.stop()
        for fleet in fleets:
            fleet.shut_down()
        for seat in seats:
            seat.vacate()
