"""What a shipped library costs a process: import, load, and memory over many shapes.

    python benchmarks/loading.py [--calls 1000000]

It runs on the best device. The bundle is put together directly, as tuning 200 variants would only
make the benchmark longer.
"""

import argparse
import concurrent.futures
import importlib.util
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import kernelrig as kr
from kernelrig.compilers import cache
from kernelrig.library import bundle
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Tracer
from kernelrig.plan.coverage import Coverage

VARIANTS, SHAPES = 200, 100_000

SOURCE = """
#ifdef __OPENCL_VERSION__
__kernel void scale(__global const float* x, __global float* y, int n) {
    const int i = get_global_id(0);
#else
extern "C" __global__ void scale(const float* x, float* y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
#endif
    for (int j = i * ITEMS; j < (i + 1) * ITEMS; ++j) if (j < n) y[j] = 2 * x[j];
}
"""
IMPORT = """
import time, numpy
start = time.perf_counter()
import kernelrig
print(1e3 * (time.perf_counter() - start))
"""
LOAD = """
import sys, time, kernelrig as kr
x = kr.device().zeros(5000)
start = time.perf_counter()
kr.load(sys.argv[1]).scale(x)
x.device.synchronize()
print(1e3 * (time.perf_counter() - start))
"""


LOAD_BESIDE_TORCH = """
import sys, time, torch, kernelrig as kr
x = torch.zeros(5000, device="cuda")
start = time.perf_counter()
kr.load(sys.argv[1]).scale(x)
torch.cuda.synchronize()
print(1e3 * (time.perf_counter() - start))
"""


def write_bundle(path, info):
    args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    op = kr.Op("scale", kr.Source(text=SOURCE), args=args)

    @op.plan(ITEMS=range(1, VARIANTS + 1))
    def plan(p, x, y, n, ITEMS):
        p.launch("scale", x, y, n, grid=kr.cdiv(n, 64 * ITEMS), block=64)

    tracer = Tracer(op._interface, PlanDevice(info.backend, info.arch, info.kind))
    traces = [tracer.trace(*op._plans(), {"ITEMS": i + 1}, {}) for i in range(VARIANTS)]
    with concurrent.futures.ThreadPoolExecutor(1 if info.backend == "opencl" else None) as threads:
        binaries = tuple(threads.map(cache.build, [trace.units[0] for trace in traces]))
    variants = tuple(
        bundle.Variant("plan", {"ITEMS": i + 1}, trace.plan, (i,), info.backend, info.arch)
        for i, trace in enumerate(traces)
    )
    rows = (
        bundle.Row({"n": 500 * (i + 1)}, i, info.name, 0, Coverage({})) for i in range(VARIANTS)
    )
    entry = bundle.Entry(op._interface, variants, tuple(rows), ())
    path.write_bytes(bundle.encode(bundle.Bundle((entry,), binaries)))


def median_ms(*command, count=5):
    runs = (subprocess.check_output([sys.executable, "-c", *command]) for _ in range(count))
    return statistics.median(map(float, runs))


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    calls, device = parser.parse_args().calls, kr.device()
    with tempfile.TemporaryDirectory() as folder:
        write_bundle(path := Path(folder, "ops.krig"), device.info)
        print(f"{device.info.name}\n\n| What | Measured |\n|---|--:|")
        print(f"| `import kernelrig`, after NumPy | {median_ms(IMPORT):.1f} ms |")
        size = f"{path.stat().st_size / 2**20:.1f} MiB"
        loading = median_ms(LOAD, str(path))
        print(f"| `kr.load` of {VARIANTS} variants ({size}) and a first call | {loading:.1f} ms |")
        if device.info.kind == "gpu" and importlib.util.find_spec("torch"):
            beside = median_ms(LOAD_BESIDE_TORCH, str(path), count=1)
            print(f"| The same, where only torch has used the device | {beside:.1f} ms |")
        lib = kr.load(path, eager=True)
    whole, marks = device.zeros(SHAPES), []
    for call in range(calls):
        if call % 10 == 0:
            x = whole[: 1 + call // 10 * 7919 % SHAPES]
        lib.scale(x)
        if call % 1000 == 0:
            device.synchronize()
        if (call + 1) % (calls // 5) == 0:
            marks.append(f"{resident_mib():.0f}")
    if marks:
        shapes = min(calls // 10, SHAPES)
        what = f"Resident MiB at each fifth of {calls:,} calls, over {shapes:,} shapes"
        print(f"| {what} | {', '.join(marks)} |")


if __name__ == "__main__":
    main()
