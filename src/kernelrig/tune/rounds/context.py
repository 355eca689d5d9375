"""What all the problems of a run share, on one model of device."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Concatenate

from kernelrig.abi.signature import Binary
from kernelrig.ops.building import BuiltPlan
from kernelrig.plan.model import Plan
from kernelrig.tune.budget import Budget
from kernelrig.tune.options import Options
from kernelrig.tune.results import Candidate
from kernelrig.tune.storage.store import Store
from kernelrig.tune.storage.stored_builds import StoredBuilds
from kernelrig.tune.workers.device_worker import DeviceWorker
from kernelrig.tune.workers.group import WorkerGroup
from kernelrig.tune.workers.hardware_lock import HardwareBusy
from kernelrig.tune.workers.packed_function import Built, PackedFunction
from kernelrig.tune.workers.process import Args, Reply

ACTIVITY_LOG = logging.getLogger("kernelrig.tune")
_ALIVE_CHECK_S = 2.0
_LOCK_NOTICE_S = 2.0
_LOCK_PATIENCE_S = 10.0  # runs that take turns wait less, and may finish their problem


class RunContext:
    def __init__(self, workers: WorkerGroup, store: Store, options: Options) -> None:
        self.workers, self.store, self.options = workers, store, options
        self._budget, self._announced_lock = Budget(options.budget_s), ""
        self.device = workers.info.device
        self.builds = StoredBuilds(workers, store, options.timeout_s, line_info=options.sanitize)
        self.functions: dict[str, PackedFunction] = {}  # by digest. The store holds no code

    def wait(self, futures: Iterable[Future[Any]], until: float = math.inf) -> None:
        """Until any of `futures` is done, or that time of `time.monotonic`, or a short while."""
        left_s = until - time.monotonic()
        timeout_s = left_s if 0 < left_s < _ALIVE_CHECK_S else _ALIVE_CHECK_S
        if not wait(list(futures), timeout_s, FIRST_COMPLETED).done:
            self.workers.check_alive()
            self._check_lock()

    def _check_lock(self) -> None:
        """Say once that another run holds the hardware, and stop waiting when the budget ends."""
        if (waited := self.workers.longest_lock_wait()) is None:
            return
        holder = f"another run holds {waited.path}"
        if waited.seconds > _LOCK_NOTICE_S and self._announced_lock != waited.path:
            self._announced_lock = waited.path
            detail = f"{holder}. Is it suspended?"
            ACTIVITY_LOG.warning("waiting for %s", self.device.id, extra={"detail": detail})
        if waited.seconds > _LOCK_PATIENCE_S and self._budget.is_spent():
            raise HardwareBusy(f"not finished within the budget: {holder}")

    def wait_for_all(self, futures: Iterable[Future[Any]]) -> None:
        for future in futures:
            while not future.done():
                self.wait([future])

    def call(
        self,
        method: Callable[Concatenate[DeviceWorker, Args], Reply],
        *args: Args.args,
        **named: Args.kwargs,
    ) -> Reply:
        """Call `method` on whichever device is free, and wait for it."""
        future = self.workers.submit(method, *args, **named)
        self.wait_for_all([future])
        return future.result()

    def announce(self, activity: str, detail: str = "") -> None:
        """Say what is being done after screening, which `Progress` does not cover."""
        ACTIVITY_LOG.info("%s", activity, extra={"detail": detail})

    def built_of(self, candidate: Candidate) -> Built:
        if candidate.can_ship:
            return self.built_plan_of(candidate)
        return self.functions[candidate.plan_digest or ""]

    def built_plan_of(self, candidate: Candidate) -> BuiltPlan:
        binaries = tuple(self.store.get(digest, Binary) for digest in candidate.binaries)
        return BuiltPlan(self.store.get(candidate.plan_digest or "", Plan), binaries)
