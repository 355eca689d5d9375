import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
from tune.runs import OPS

from kernelrig.abi.signature import Binary
from kernelrig.compilers import snapshot
from kernelrig.compilers.source import Source
from kernelrig.compilers.unit import Unit
from kernelrig.tune.workers.compiler_pool import CompilerPool
from kernelrig.tune.workers.messages import CompileFailure


@pytest.mark.parametrize("crashes", [1, 2])
def test_a_compiler_must_crash_twice_to_be_blamed(best, crashes):
    taken = snapshot.take(Source(OPS / "add.h"))
    unit = Unit(taken, {}, ("add",), best.info.backend, best.info.arch)
    compilers, spared = CompilerPool(1), set(psutil.Process().children())
    with ThreadPoolExecutor(1) as thread:
        future, left = thread.submit(compilers.compile, unit, 60), crashes
        while not wait([future], timeout=0.01).done:
            for worker in set(psutil.Process().children()) - spared if left else ():
                os.kill(worker.pid, signal.SIGSEGV)
                spared.add(worker)
                left -= 1
    compilers.processes[0].discard()
    if crashes == 1:
        assert isinstance(future.result(), Binary)
    else:
        assert isinstance(failure := future.exception(), CompileFailure)
        assert failure.outcome.status == "compile_error"
        assert failure.outcome.detail == "the compiler crashed: segmentation fault"
