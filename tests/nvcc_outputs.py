"""PTX and fat binaries as the real nvcc writes them."""

import functools
import subprocess
import tempfile
from pathlib import Path

import pytest

from kernelrig.abi import tools

SOURCE = """
__constant__ float taps[4];
struct Pair { char tag; double value; };
extern "C" __global__ void __launch_bounds__(128) mixed(float* y, Pair pair, char c, float4 v) {
    y[0] = taps[c] + pair.value;
    printf("{ .entry in a string");
}
extern "C" __global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }
"""
SIGNATURES = {"twice": "const float* x, float* y"}


def require(tool):
    return tools.find(tool) or pytest.skip(f"needs {tool}")


@functools.cache
def compiled(*options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(SOURCE)
        subprocess.run([require("nvcc"), *options, "k.cu", "-o", "out"], cwd=folder, check=True)
        return Path(folder, "out").read_bytes()


def ptx():
    return compiled("-ptx", "-arch=sm_80")


def fatbin(mode="none"):
    """Cubins for sm_80 and sm_90a, and PTX for compute_80. "speed" is LZ4, and "size" is zstd."""
    targets = ["arch=compute_80,code=[sm_80,compute_80]", "arch=compute_90a,code=sm_90a"]
    packing = [f"--compress-mode={mode}", "-Xfatbin=-compress-all"]
    return compiled("-fatbin", *packing, *(f"-gencode={target}" for target in targets))
