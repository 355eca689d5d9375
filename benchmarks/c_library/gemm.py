"""The host's cost of the built-in GEMM from C: through `libops.so`, against launching it by hand.

    python benchmarks/c_library/gemm.py

Each call has other matrices than the one before, so both make three tensor maps for it. Needs a
Hopper GPU and gcc.
"""

import ctypes
import statistics
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np
from cuda.pathfinder import find_nvidia_header_directory

import kernelrig as kr
from kernelrig.plan.executable import environment
from kernelrig.plan.model import TensorMap
from kernelrig.plan.terms import evaluate

SIZE, BATCH, ROUNDS = 512, 200, 200
PROBLEM = {"m": SIZE, "n": SIZE, "k": SIZE, "T": "bfloat16"}
CONFIG = {"BLOCK_M": 128, "BLOCK_N": 128, "CLUSTER": 2, "A_K_MAJOR": 1, "B_K_MAJOR": 0}


def compiled_loops(folder):
    command = ["gcc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("loops.c")]
    command += [f"-I{find_nvidia_header_directory('cudart')}", f"-I{folder}", f"-L{folder}"]
    subprocess.run([*command, "-lops", "-Wl,-rpath,$ORIGIN", "-o", folder / "loops.so"], check=True)
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(folder / "loops.so"))


def launch_by_hand(device, executable):
    """The bytes of a `Launch`, and the buffer that it points to. With beta = 0, c is never read."""
    interface = executable.interface
    values = environment(interface, interface.complete(PROBLEM), device.info)
    program, _ = executable.packed(values)
    (step,), (command,) = executable.plan.steps, program.commands
    packed, shape = ctypes.create_string_buffer(command.packed), command.geometry
    for patch in command.patches:
        if patch.kind == "scalar" and patch.ref.base == interface.slots["alpha"]:
            struct.pack_into("f", packed, patch.offset, 1)
    maps = [operand for operand in step.args if isinstance(operand, TensorMap)]
    launch = struct.pack(
        "PPN4I3I9I3I",
        *(command.kernel._function.handle, ctypes.addressof(packed), len(command.packed)),
        *(shape.grid[0], shape.block[0], shape.shared_nbytes, shape.cluster[0]),
        *(patch.offset for patch in command.patches if patch.kind == "tensor_map"),
        *(evaluate(size, values) for each in maps for size in reversed(each.box)),
        *((0, 32, 64, 128).index(each.swizzle) for each in maps),
    )
    return launch, packed


def main():
    device, gemm = kr.device("cuda:0"), kr.suites.builtin("gemm")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = folder / "gemm.db"
        kr.tune.tune(gemm, PROBLEM, device=device, plan="hopper", config=CONFIG, results=results)
        kr.ship.ship(results, folder / "libops.so")
        shipped = kr.load(kr.ship.ship(results, folder / "ops.krig").files[0]).gemm
        loops = compiled_loops(folder)
    launch, _packed = launch_by_hand(device, shipped._executable(device, 0))
    ones = np.ones((SIZE, SIZE), ml_dtypes.bfloat16)
    arrays = [device.array(ones) for _ in range(3 * BATCH)]
    matrices = (ctypes.c_void_p * len(arrays))(*(array._span.address for array in arrays))
    named = {
        "By hand": lambda: loops.by_hand(launch, matrices, BATCH),
        "`ops_gemm`": lambda: loops.through_the_library(matrices, BATCH),
    }
    times = {name: [] for name in named}
    for name, batch in named.items():
        arrays[-1].fill(0)
        assert batch() == 0, name
        assert (arrays[-1].numpy() == SIZE).all(), name
    for _ in range(ROUNDS):
        for name, batch in named.items():
            start = time.perf_counter()
            batch()
            times[name].append((time.perf_counter() - start) / BATCH * 1e6)
            device.synchronize()
    medians = {name: statistics.median(each) for name, each in times.items()}
    print(f"{device.info.name}\n\n| Call | µs | Ratio |\n|---|--:|--:|")
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {median / medians['By hand']:.3f}x |")


if __name__ == "__main__":
    main()
