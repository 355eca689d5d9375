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
from kernelrig.tune.station import Compilers


@pytest.mark.parametrize("crashes", [1, 2])
def test_a_compiler_must_crash_twice_to_be_blamed(best, crashes):
    taken = snapshot.take(Source(OPS / "add.h"))
    unit = Unit(taken, {}, ("add",), best.info.backend, best.info.arch)
    compilers, spared = Compilers(1), set(psutil.Process().children())
    with ThreadPoolExecutor(1) as thread:
        future, left = thread.submit(compilers.compile, unit, 60, False), crashes
        while not wait([future], timeout=0.01).done:
            for worker in set(psutil.Process().children()) - spared if left else ():
                os.kill(worker.pid, signal.SIGSEGV)
                spared.add(worker)
                left -= 1
    compilers.seats[0].vacate()
    if crashes == 1:
        assert isinstance(future.result(), Binary)
    else:
        assert future.result().status == "compile_error"
        assert future.result().detail == "the compiler crashed: segmentation fault"
