"""`check --sanitize`: the plumbing with a stand-in on any device, and the real tool on CUDA."""

import contextlib
import json
import shlex
import signal
import sys
from pathlib import Path

import portable
import psutil
import pytest
import toolchains
from msgspec.structs import replace
from tune.runs import command, is_gone, started, wait_until

import kernelrig as kr
from kernelrig.abi import tools
from kernelrig.backends.traits import TRAITS

pytestmark = pytest.mark.slow

KERNEL = """
KERNEL scale(GLOBAL const float* x, GLOBAL float* t, float a, int n) {
    if (ID < n) t[ID] = a * x[ID];
}
"""
OP = f"""
import kernelrig as kr

args = dict(x=kr.In("float32", "n"), a=kr.Scalar("float32", default=2), y=kr.Out("float32", "n"))
op = kr.Op("scale", kr.Source(text={portable.DIALECT + KERNEL!r}), args=args)
op.reference()(lambda x, a: a * x)

@op.plan(WAY=["right", "same", "wrong", "too_large"])
def scaled(p, x, a, y, n, WAY):
    t, block = p.scratch("float32", n), 1 << 16 if WAY == "too_large" else 64
    p.launch("scale", x, t, 3.0 if WAY == "wrong" else a, n, grid=kr.cdiv(n, block), block=block)
    p.copy(y, t)
"""


class StandIn:
    def __init__(self, folder, monkeypatch, device):
        self._monkeypatch, self._log = monkeypatch, folder / "log"
        self.op, self.tool, self.device = folder / "scale.py", folder / "sanitizer", device
        self.op.write_text(OP)
        words = [sys.executable, str(Path(__file__).with_name("sanitizer_stand_in.py"))]
        self.tool.write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
        self.tool.chmod(0o755)
        traits = replace(TRAITS[device.info.backend], sanitizer="compute-sanitizer")
        monkeypatch.setitem(TRAITS, device.info.backend, traits)
        monkeypatch.setattr(tools, "find", lambda name: self.tool)
        self.will()

    def will(self, **script):
        self._monkeypatch.setenv("STAND_IN", json.dumps({"log": str(self._log), **script}))

    def words(self, *more):
        return ["check", self.op, "--shape=n=100", "--device", self.device.id, "--sanitize", *more]

    def check(self, way, *more):
        return command(*self.words("--config", f"WAY={way}", "--json", *more))

    def runs(self):
        text = self._log.read_text() if self._log.exists() else ""
        return [line.split() for line in text.splitlines()]

    def living(self):
        found = []
        for pid in (int(pid) for _, *pids in self.runs() for pid in pids):
            with contextlib.suppress(psutil.NoSuchProcess):
                found.append(psutil.Process(pid))
        return [process for process in found if not is_gone(process)]


@pytest.fixture
def stand_in(tmp_path, monkeypatch, best):
    return StandIn(tmp_path, monkeypatch, best)


def test_each_distinct_plan_that_runs_gets_both_checks_once(stand_in):
    finished = command(*stand_in.words("--json"))
    statuses = {each["config"]["WAY"]: each["status"] for each in finished.candidates}
    assert statuses == {"right": "ok", "same": "ok", "wrong": "wrong", "too_large": "skipped"}
    assert [run[0] for run in stand_in.runs()] == ["memcheck", *["memcheck", "racecheck"] * 2]
    assert not stand_in.living()


@pytest.mark.parametrize(
    ("tool", "status", "report"),
    [
        ("memcheck", "out_of_bounds", "read of size 4 bytes\n    at k+0x70 in /src/k.cu:12"),
        ("racecheck", "wrong", "Write access at k+0x90 in /src/k.cu:41"),
    ],
)
def test_a_finding_fails_the_candidate_with_the_first_report(stand_in, tool, status, report):
    stand_in.will(**{tool: "finds"})
    finished = stand_in.check("right")
    (candidate,) = finished.candidates
    assert (finished.status, candidate["status"]) == (1, status)
    assert candidate["detail"].startswith(f"{tool}: ")
    assert candidate["detail"].endswith(report)
    assert "--sanitize" in shlex.split(candidate["reproduce"])


def test_a_candidate_that_had_failed_gains_the_line(stand_in):
    stand_in.will(memcheck="finds")
    (candidate,) = stand_in.check("wrong").candidates
    assert candidate["status"] == "wrong"
    assert candidate["detail"].startswith("y[0]: got")
    assert candidate["detail"].endswith("/src/k.cu:12")


def test_a_tool_that_breaks_is_no_pass(stand_in):
    stand_in.will(racecheck="breaks")
    (candidate,) = stand_in.check("right").candidates
    assert candidate["status"] == "crashed"
    assert "under racecheck: exit status 255\nError: Internal" in candidate["detail"]


def test_a_check_obeys_the_timeout(stand_in):
    stand_in.will(memcheck="hangs")
    (candidate,) = stand_in.check("right", "--timeout", 3).candidates
    assert candidate["status"] == "timeout"
    assert "in 3 s under memcheck" in candidate["detail"]
    wait_until(lambda: not stand_in.living(), 10)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_the_run(stand_in, ending):
    stand_in.will(memcheck="stalls")
    program = (
        "import msgspec, pathlib, kernelrig.abi.tools, kernelrig.cli\n"
        "from kernelrig.backends.traits import TRAITS\n"
        "TRAITS |= {n: msgspec.structs.replace(t, sanitizer='it') for n, t in TRAITS.items()}\n"
        f"kernelrig.abi.tools.find = lambda name: pathlib.Path({str(stand_in.tool)!r})\n"
        "kernelrig.cli.main()"
    )
    with started("-c", program, *stand_in.words("--config", "WAY=right")) as run:
        wait_until(lambda: len(stand_in.runs()) == 2)
        assert len(stand_in.living()) == 2
        run.send_signal(ending)
        wait_until(lambda: not stand_in.living(), 10)


def test_a_tool_that_cannot_check_the_device_is_an_error(stand_in):
    stand_in.will(unsupported=True)
    finished = stand_in.check("right")
    assert (finished.status, finished.stdout) == (2, "")
    assert f"cannot check kernels on {stand_in.device.id}" in finished.stderr
    assert "Device not supported" in finished.stderr


@pytest.mark.parametrize("text", ["#!/bin/sh\nexit 0\n", "not a program"])
def test_a_tool_that_runs_nothing_is_an_error(stand_in, text):
    stand_in.tool.write_text(text)
    finished = stand_in.check("right")
    assert (finished.status, finished.stdout) == (2, "")
    assert "cannot check kernels" in finished.stderr


def test_a_missing_tool_names_its_extra(stand_in):
    stand_in.tool = None
    finished = stand_in.check("right")
    assert finished.status == 2
    assert "pip install 'kernelrig[sanitize]'" in finished.stderr


def test_it_does_not_go_with_compile_only(stand_in):
    finished = command(*stand_in.words("--compile-only", "--arch", "sm_90"))
    assert finished.status == 2
    assert "--compile-only" in finished.stderr


def test_other_devices_are_refused(device, tmp_path):
    if device.info.backend == "cuda":
        pytest.skip("it has a sanitizer")
    (path := tmp_path / "scale.py").write_text(OP)
    with pytest.raises(kr.ArgumentError, match=f"needs a CUDA device, got {device.id}"):
        kr.tune.check(kr.load_op(path), {"n": 1}, device=device, sanitize=True)


# Fault k is on line 7 + k. All but 4 and 5 leave the output right.
FAULTS = """#include <cuda_runtime.h>
extern "C" __global__ void twice(const float* x, float* t, float* y, int n) {
    __shared__ volatile float tile[256];
    const int i = blockIdx.x * 256 + threadIdx.x;
    tile[threadIdx.x] = 0;
    __syncthreads();
    float stray = 0;
    if (FAULT == 1 && i == n - 1) stray = ((const volatile float*)x)[n];
    if (FAULT == 2 && i == 0) stray = ((const volatile float*)x)[-1];
    if (FAULT == 3 && i == 0) stray = ((volatile float*)t)[3];
    if (FAULT == 4 && i == 0) y[n] = 0;
    if (FAULT == 5 && i == 0) y[(size_t)n << 30] = 0;
    if (FAULT == 6) tile[threadIdx.x] = 1, stray = tile[threadIdx.x ^ 32];
    if (FAULT == 7) tile[threadIdx.x] = 1, stray = tile[threadIdx.x ^ 1];
    if (i < n) y[i] = 2 * x[i];
    if (stray == 12345) t[0] = 0;
}
#ifndef __CUDACC_RTC__
void launcher(const float* x, float* t, float* y, int n) { twice<<<n / 256, 256>>>(x, t, y, n); }
#endif
"""


def faulty_op(path, fault, compiler):
    toolchains.require_compiler(compiler)
    path.write_text(FAULTS)
    args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    op = kr.Op("twice", kr.Source(path, compiler=compiler), args=args)
    op.reference()(lambda x: 2 * x)

    @op.plan(FAULT=[fault])
    def plan(p, x, y, n):
        if compiler == "nvcc":
            p.call("launcher", x, p.scratch("float32", 3), y, n)
        else:
            p.launch("twice", x, p.scratch("float32", 3), y, n, grid=n // 256, block=256)

    return op


@pytest.mark.parametrize(
    ("fault", "compiler", "status", "start"),
    [
        (0, "nvrtc", "ok", ""),
        (1, "nvrtc", "out_of_bounds", "memcheck: Invalid __global__ read"),
        (1, "nvcc", "out_of_bounds", "memcheck: Invalid __global__ read"),
        (2, "nvrtc", "out_of_bounds", "memcheck: Invalid __global__ read"),
        (3, "nvrtc", "out_of_bounds", "memcheck: Invalid __global__ read"),
        (4, "nvrtc", "out_of_bounds", "y: 4 bytes written"),
        (5, "nvrtc", "crashed", "cuda:"),
        (6, "nvrtc", "wrong", "racecheck: "),
        (7, "nvrtc", "wrong", "racecheck: "),
    ],
)
def test_the_real_tool_names_the_line(cuda, tmp_path, fault, compiler, status, start):
    if not tools.find("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer")
    op = faulty_op(tmp_path / "faults.cu", fault, compiler)
    (problem,) = kr.tune.check(op, {"n": 1024}, device=cuda, sanitize=True).problems
    (candidate,) = problem.candidates
    assert (candidate.status, candidate.detail[: len(start)]) == (status, start), candidate.detail
    assert (f"faults.cu:{7 + fault}" in candidate.detail) == (fault > 0), candidate.detail
