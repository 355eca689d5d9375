"""The same search with Kernel Tuner. It takes its job as JSON, and prints its result as JSON."""

import json
import sys
from pathlib import Path

import numpy as np
from kernel_tuner import tune_kernel


def opencl_place(arch):
    import pyopencl

    return next(
        {"platform": p, "device": d}
        for p, platform in enumerate(pyopencl.get_platforms())
        for d, device in enumerate(platform.get_devices())
        if f"{platform.name.strip()}/{device.name.strip()}" == arch
    )


job = json.loads(sys.argv[1])
n, space = job["n"], job["space"]
a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
if job["lang"] == "opencl":
    options = opencl_place(job["arch"])
else:
    options = {"device": job["index"], "compiler_options": ["--std=c++17"]}
results, _ = tune_kernel(
    "sgemm",
    Path(__file__).with_name("sgemm.h").read_text(),
    (n, n),
    [a, b, np.zeros_like(a), np.int32(n)],
    space,
    block_size_names=["BX", "BY"],
    grid_div_x=["BX", "TN"],
    grid_div_y=["BY", "TM"],
    answer=[None, None, a @ b, None],
    atol=1e-2,
    lang=job["lang"],
    quiet=True,
    **options,
)
valid = [each for each in results if isinstance(each.get("time"), float)]
best = min(valid, key=lambda each: each["time"])
phases_s = {
    phase: sum(each.get(f"{phase}_time", 0) for each in results) / 1e3
    for phase in ("compile", "verification", "benchmark")
}
config = {name: int(best[name]) for name in space}
print(json.dumps({"valid": len(valid), "config": config, "phases_s": phases_s}))
