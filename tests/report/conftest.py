"""Results made by hand, as a real run would add only its time."""

import pytest
from msgspec.structs import replace

from kernelrig.backends.protocol import DeviceInfo
from kernelrig.measure.timing.result import Timing
from kernelrig.plan.interface import ArraySpec, Interface
from kernelrig.plan.model import FillStep, Plan, Scratch, View
from kernelrig.tune import Candidate, ProblemResult
from kernelrig.tune.storage.store import Store


class Make:
    gpu = DeviceInfo(
        *("cuda", 0, "Some GPU", "gpu", "sm_90", "13.0", "uid", 132, 32, 2**36, 2**25, 256, 1024),
        *((1024, 1024, 64), (2**31 - 1, 65535, 65535), 2**17),
    )
    cpu = replace(gpu, backend="opencl", name="Some CPU", kind="cpu")
    # `kept` lives throughout; `early` and `late` never meet.
    plan = Plan(
        (),
        tuple(Scratch(name, "float32", "n", 256) for name in ("kept", "early", "late")),
        tuple(
            FillStep(View("scratch", name, "float32", 0, ("n",), (1,)), bytes(4))
            for name in ("kept", "early", "late", "kept")
        ),
    )

    def __init__(self, folder):
        self.folder = folder

    def timing(self, time_us, spread=0.002, cold=True):
        interval_us = time_us * (1 - spread), time_us * (1 + spread)
        rates = {"tflops": 1 / time_us, "gbps": 100 / time_us, "peak_tflops": 50, "peak_gbps": 3000}
        return Timing(time_us, interval_us, 16, "events", cold, **rates)

    def ok(self, time_us, spread=0.002, *, plan="tiled", config=None, cold=True, **more):
        timing = self.timing(time_us, spread, cold)
        return Candidate(plan, config or {"BLOCK": 64}, "ok", timing=timing, finalist=True, **more)

    def failed(self, status="wrong", detail="out[3] is 0", *, plan="tiled", config=None, **more):
        return Candidate(plan, config or {"BLOCK": 32}, status, detail, **more)

    def problem(self, *candidates, n=1024, op="total", device=gpu, baseline_us=None, **more):
        interface = Interface(op, (ArraySpec("x", "in", "float32", ("n",), (1,)),), {})
        baseline = baseline_us and self.timing(baseline_us)
        more = {"environment": {"python": "3.11"}, "flops": 1e6, "nbytes": 100_000} | more
        return ProblemResult(
            interface, {"n": n}, {"n": n}, device, candidates=candidates, baseline=baseline, **more
        )

    def file(self, *problems, name="runs.db"):
        with Store(self.folder / name, writable=True) as store:
            store.add(self.plan)
            for problem in problems:
                store.record(problem)
        return self.folder / name


@pytest.fixture
def make(tmp_path):
    return Make(tmp_path)
