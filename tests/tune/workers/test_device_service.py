"""What a worker keeps on its device between problems."""

import pytest

import kernelrig as kr
from kernelrig.measure.validation.inputs import Data
from kernelrig.ops.pickling import pickled
from kernelrig.tune.workers.device_service import DeviceService
from kernelrig.tune.workers.messages import ProblemSetup


def refuses(x):
    raise ValueError("not at this size")


def test_a_probe_whose_reference_fails_leaves_no_memory_behind(best):
    op = kr.Op("copy", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})
    op.reference()(refuses)
    service = DeviceService()
    service.open(best.id)

    def buffers_after_probing(n):
        criteria, values = pickled(op._criteria, op.name, op._folder), op.problem({"n": n}).values
        service.load(ProblemSetup(str(n), "", criteria, values, Data(), None, 30, is_probe=True))
        with pytest.raises(kr.OpError, match="not at this size"):
            service.prepare(None)
        return sum(len(pool.device) for pool in best._pools.values())

    assert buffers_after_probing(1) == buffers_after_probing(2)
