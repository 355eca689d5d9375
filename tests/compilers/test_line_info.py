"""`Unit.line_info`, by which compute-sanitizer names the user's file and line."""

import subprocess

import nvcc_outputs
import pytest
import toolchains
from msgspec.structs import replace

import kernelrig as kr
from kernelrig.abi import tools
from kernelrig.compilers import cache, snapshot
from kernelrig.compilers.unit import Unit

KERNEL = """#include "store.cuh"

extern "C" __global__ void halve(const float* x, float* y) {
    store(y, x[threadIdx.x] / 2);
}
"""
HEADER = """#include <cuda_fp16.h>
__device__ void store(float* y, float value) { y[threadIdx.x] = value; }
"""


def listing(unit, folder):
    nvcc_outputs.require("nvdisasm")
    (path := folder / "kernel.cubin").write_bytes(cache.build(unit).code)
    command = [*tools.disassembler(unit.arch), path]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("compiler", "options"), [("nvrtc", []), ("nvrtc", ["-lineinfo"]), ("nvcc", [])]
)
def test_a_source_and_its_header(tmp_path, compiler, options):
    toolchains.require_compiler(compiler)
    (tmp_path / "halve.cu").write_text(KERNEL)
    (tmp_path / "store.cuh").write_text(HEADER)
    source = kr.Source(tmp_path / "halve.cu", compiler=compiler, options=options)
    unit = Unit(snapshot.take(source), {"BLOCK": "32"}, ("halve",), "cuda", "sm_80")
    text = listing(replace(unit, line_info=True), tmp_path)
    assert f'{tmp_path}/halve.cu", line 4' in text
    assert f'{tmp_path}/store.cuh", line 2' in text
    assert ("halve.cu" in listing(unit, tmp_path)) == bool(options)


def test_a_triton_kernel(tmp_path):
    import triton_ops  # skips without Triton

    (unit,) = triton_ops.traced(triton_ops.matrix_op(triton_ops.plain_copy)).units
    store = triton_ops.copy.fn.__code__.co_firstlineno + 3
    assert f'triton_ops.py", line {store}' in listing(replace(unit, line_info=True), tmp_path)
    assert "triton_ops.py" not in listing(unit, tmp_path)
