"""What choosing fewer variants adds to the time of `ship`, on a large results file.

    python benchmarks/shipping.py [--problems 1000] [--candidates 200]

It needs no device: the times are drawn at random, so that most variants win somewhere.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

import kernelrig as kr
from kernelrig.backends.protocol import DeviceInfo
from kernelrig.measure.timing.result import Timing
from kernelrig.plan.coverage import Coverage
from kernelrig.plan.interface import ArraySpec, Interface
from kernelrig.plan.model import Plan, Scratch
from kernelrig.tune import Candidate, ProblemResult
from kernelrig.tune.storage.store import Store

DEVICE = DeviceInfo(
    *("cuda", 0, "Some GPU", "gpu", "sm_90", "13.0", "uid", 132, 32, 2**36, 2**25, 256, 1024),
    *((1024, 1024, 64), (2**31 - 1, 65535, 65535), 2**17),
)
INTERFACE = Interface("scale", (ArraySpec("x", "in", "float32", ("n",), (1,)),), {})


def write_results(path, problems, candidates):
    rng = random.Random(0)
    with Store(path, writable=True) as store:
        plans = [Plan((), (Scratch("s", "float32", i + 1, 256),), ()) for i in range(candidates)]
        digests = [*map(store.add, plans)]
        for n in range(1, problems + 1):
            times = sorted((n * rng.uniform(1, 3), i) for i in range(candidates))
            ranked = tuple(
                Candidate(
                    "plan",
                    {"ITEMS": i},
                    "ok",
                    timing=Timing(time_us, (time_us, time_us), 16, "events", True),
                    coverage=None if rank else Coverage({}),
                    plan_digest=digests[i],
                )
                for rank, (time_us, i) in enumerate(times)
            )
            store.record(ProblemResult(INTERFACE, {"n": n}, {"n": n}, DEVICE, {}, ranked))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=1000)
    parser.add_argument("--candidates", type=int, default=200)
    arguments, seconds = parser.parse_args(), []
    print("| `ship` | Variants | Seconds | Against keeping all |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        write_results(results := Path(folder, "runs.db"), arguments.problems, arguments.candidates)
        for flags, max_loss in ("every winner", None), ("`--max-loss 5%`", 0.05):
            start = time.process_time()
            shipment = kr.ship.ship(results, Path(folder, "ops.krig"), max_loss=max_loss)
            seconds.append(time.process_time() - start)
            ratio = seconds[-1] / seconds[0]
            print(f"| {flags} | {shipment.variants} | {seconds[-1]:.1f} | {ratio:.2f}x |")


if __name__ == "__main__":
    main()
