"""How far each timer is from the truth, on short kernels with a cold cache.

    python benchmarks/timers.py [--plot docs/timers.png]

The truth is CUPTI's duration of each kernel, through torch.profiler, with buffers rotated through
256 MiB. Needs a CUDA device, torch, Triton and cuda-bench (NVBench).
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time

import torch

import kernelrig as kr

SOURCE = """
extern "C" __global__ void spin(float* unused, long long cycles) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
}
extern "C" __global__ void copy(const float4* x, float4* y) {
    const size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
    y[i] = x[i];
}
"""
CYCLES_PER_US = 1980
TARGETS = {"`kr.bench_kernels`": (0.1, 0.01), "`kr.do_bench`": (0.5, 0.05)}  # µs, or a share
module = kr.compile(kr.Source(text=SOURCE), device="cuda")


def spin(us):
    def launch(x, **where):
        module["spin"](x, us * CYCLES_PER_US, grid=1, block=32, **where)

    return launch, lambda: [torch.zeros(4, device="cuda")]


def copy(mib):
    def launch(x, y, **where):
        module["copy"](x, y, grid=mib << 8, block=256, **where)

    return launch, lambda: [torch.rand(mib << 18, device="cuda") for _ in range(2)]


CASES = {f"spin {us} µs": spin(us) for us in (2, 10)}
CASES |= {f"copy {mib} MiB": copy(mib) for mib in (1, 8, 16, 256)}


def cupti_us(launch, make):
    nbytes = sum(tensor.nbytes for tensor in make())
    sets = [make() for _ in range(min(max((256 << 20) // nbytes, 1), 128))]
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for run in range(384):
            launch(*sets[run % len(sets)])
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if event.name in ("spin", "copy")]
    return statistics.median(event.device_time for event in kernels[128:])


def run_nvbench(path):
    from cuda import bench

    for index, (launch, make) in enumerate(CASES.values()):

        def case(state, launch=launch, make=make):
            args = make()
            launch(*args)
            torch.cuda.synchronize()
            state.exec(lambda it: launch(*args, stream=it.get_stream().addressof()), batched=False)

        case.__name__ = f"case{index}"
        bench.register(case)
    bench.run_all_benchmarks(["nvbench", "--json", path, "--timeout", "0.4", "--quiet"])


def nvbench_us():
    """In a process of its own, as NVBench resets the device when it ends."""
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        subprocess.run([sys.executable, __file__, "--nvbench", file.name], check=False)
        benchmarks = json.load(file)["benchmarks"]
    found = [
        {s["tag"]: s["data"] for s in b["states"][0]["summaries"] if "data" in s}
        for b in benchmarks
    ]
    tags = ("nv/cold/time/gpu/median", "nv/cold/time/gpu/mean")
    return [1e6 * float(next(each[t] for t in tags if t in each)[0]["value"]) for each in found]


def measure(launch, make):
    from triton import testing

    args = make()

    def delayed(*args):
        time.sleep(50e-6)
        launch(*args)

    kr.bench(launch, *args)  # its buffers exist from here on
    runs = []
    for _ in range(5):
        start = time.perf_counter()
        runs.append((kr.bench(launch, *args).time_us, 1e3 * (time.perf_counter() - start)))
    ours, cost_ms = map(statistics.median, zip(*runs, strict=True))
    median = {"return_mode": "median"}
    times = {
        "`kr.bench`": ours,
        "`kr.bench`, slow host": kr.bench(delayed, *args).time_us,
        "`kr.do_bench`": 1e3 * kr.do_bench(lambda: launch(*args), **median),
        "Triton `do_bench`": 1e3 * testing.do_bench(lambda: launch(*args), **median),
        "`do_bench_cudagraph`": 1e3 * testing.do_bench_cudagraph(lambda: launch(*args), **median),
    }
    return times, cost_ms


def own_duration_us(launch, make):
    (timing,) = kr.bench_kernels(launch, *make()).values()
    return timing.time_us


def callables():
    """Ways to spell one piece of work, which should take the same time."""
    linear = torch.nn.Linear(4096, 2048, bias=False, device="cuda", dtype=torch.bfloat16)
    x = torch.randn(8, 4096, device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        passed = kr.bench(torch.nn.functional.linear, x, linear.weight)
        held = kr.bench(linear, x)
        hot = kr.bench(linear, x, hot=True)
    print(
        f"A linear layer: {passed.time_us:.2f} with its weights passed, {held.time_us:.2f} as a "
        f"module, {hot.time_us:.2f} hot"
    )
    a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    gradient = torch.randn(4096, 2048, device="cuda", dtype=torch.bfloat16)

    def step(a, gradient):
        linear.weight.grad = a.grad = None
        linear(a).backward(gradient)

    passed, held = kr.bench(step, a, gradient), kr.bench(lambda: step(a, gradient))
    print(f"A training step: {passed.time_us:.2f} with arguments, {held.time_us:.2f} as a closure")


def report_targets(rows, truths):
    for timer, (allowed_us, allowed_share) in TARGETS.items():
        errors = {case: abs(times[timer] - truths[case]) for case, times in rows.items()}
        missed = [c for c in rows if errors[c] > max(allowed_us, allowed_share * truths[c])]
        verdict = f"missed on {', '.join(missed)}" if missed else "met"
        print(f"{timer} within {allowed_us} µs or {allowed_share:.0%}: {verdict}")


def first_and_last():
    """The same work, from an idle card and after a busy one."""
    a = torch.randn(2048, 2048, device="cuda")
    kr.bench(torch.mm, a, a)
    time.sleep(3)
    timings = [kr.bench(torch.mm, a, a) for _ in range(10)]
    return timings[0], timings[-1]


def plot(rows, truths, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(8, 3.2), layout="constrained")
    timers = [name for name in next(iter(rows.values())) if "slow" not in name]
    for place, timer in enumerate(timers):
        errors = [100 * (rows[case][timer] / truths[case] - 1) for case in rows]
        places = [case + (place - (len(timers) - 1) / 2) * 0.145 for case in range(len(rows))]
        bars = axes.bar(places, errors, 0.135, label=timer.replace("`", ""))
        axes.bar_label(bars, fmt="%+.0f", fontsize=6)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set_xticks(range(len(rows)), rows)
    axes.set_ylabel("error against CUPTI, %")
    axes.set_title(torch.cuda.get_device_name(), fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    parser.add_argument("--nvbench", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.nvbench:
        return run_nvbench(options.nvbench)
    first, last = first_and_last()
    measured = {name: measure(*case) for name, case in CASES.items()}
    callables()
    # CUPTI is started last, as it may slow later launches.
    rows = {
        name: {"`kr.bench_kernels`": own_duration_us(*CASES[name]), **times}
        for name, (times, _) in measured.items()
    }
    for times, time_us in zip(rows.values(), nvbench_us(), strict=True):
        times["NVBench"] = time_us
    truths = {name: cupti_us(*case) for name, case in CASES.items()}
    timers = list(next(iter(rows.values())))
    print(f"\n{torch.cuda.get_device_name()}, µs\n")
    print(f"| Kernel | CUPTI | {' | '.join(timers)} | `kr.bench` takes |")
    print("|---|" + "--:|" * (len(timers) + 2))
    for name, times in rows.items():
        cells = " | ".join(f"{t:.2f} ({t / truths[name] - 1:+.0%})" for t in times.values())
        print(f"| {name} | {truths[name]:.2f} | {cells} | {measured[name][1]:.0f} ms |")
    print()
    report_targets(rows, truths)
    print(f"First from an idle card: {first}\nLast: {last}")
    return options.plot and plot(rows, truths, options.plot)


if __name__ == "__main__":
    main()
