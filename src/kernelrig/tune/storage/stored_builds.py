"""Compiling each distinct unit once, for all problems and all runs that share a results file."""

import functools
from collections.abc import Collection
from concurrent.futures import Future

import msgspec

from kernelrig.abi.signature import Binary, digest_of
from kernelrig.compilers import cache, registry
from kernelrig.compilers.unit import Unit
from kernelrig.tune.storage.store import Store
from kernelrig.tune.workers.group import WorkerGroup
from kernelrig.tune.workers.messages import CompileFailure, Outcome


class _Stored(msgspec.Struct, frozen=True):
    """The hash of a binary in the store, or else why there is none."""

    digest: str | None = None
    failure: Outcome | None = None


class StoredBuilds:
    def __init__(
        self, workers: WorkerGroup, store: Store, timeout_s: float, *, line_info: bool = False
    ) -> None:
        self._workers, self._store, self._timeout_s = workers, store, timeout_s
        self._line_info = line_info
        self._version = functools.cache(self._ask_version)
        self._compiling: dict[str, Future[Binary]] = {}  # by key, like the next
        self._failed: dict[str, Future[Binary]] = {}  # in this run

    def _ask_version(self, compiler: str) -> str:
        info = self._workers.info
        if compiler == registry.default_name(info.device.backend):
            return info.default_compiler_version
        return self._workers.compiler_version(compiler)

    def compile(self, unit: Unit) -> Future[Binary]:
        if self._line_info:
            unit = msgspec.structs.replace(unit, line_info=True)
        compiler = registry.name_for(unit)
        key = digest_of("build", cache.FORMAT, unit.key(), compiler, self._version(compiler))
        future = self._compiling.get(key) or self._failed.get(key) or self._recalled(key)
        if future is None:
            future = self._compiling[key] = self._workers.compile(unit, self._timeout_s)
        return future

    def _recalled(self, key: str) -> Future[Binary] | None:
        future: Future[Binary] = Future()
        match self._store.recall(key, _Stored):
            case _Stored(digest=str(digest)):
                future.set_result(self._store.get(digest, Binary))
            case _Stored(failure=Outcome() as failure) if failure.holds_for(self._timeout_s):
                future.set_exception(CompileFailure(failure, cached=True))
            case _:
                return None
        return future

    def store_finished(self) -> None:
        for key in [key for key, future in self._compiling.items() if future.done()]:
            future = self._compiling.pop(key)
            if (error := future.exception()) is None:
                self._store.remember(key, _Stored(digest=self._store.add(future.result())))
                continue
            self._failed[key] = future
            if isinstance(error, CompileFailure) and error.outcome.repeatable:
                self._store.remember(key, _Stored(failure=error.outcome))

    def cancel_all_but(self, needed: Collection[Future[Binary]]) -> None:
        """Those that have begun go on, and are stored when they end."""
        self._compiling = {
            key: future
            for key, future in self._compiling.items()
            if future in needed or not future.cancel()
        }
