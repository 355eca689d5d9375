import csv
import json

import portable
import pytest
import toolchains
from tune.runs import command

import kernelrig as kr

SOURCE = """
KERNEL stage(GLOBAL const float* x, GLOBAL float* y, int n) {
    SHARED float tile[256];
    tile[LOCAL_ID ^ 1] = (ID ^ 1) < n ? x[ID ^ 1] : 0;
    SYNC;
    if (ID < n) y[ID] = tile[LOCAL_ID];
}
KERNEL twice(GLOBAL float* y, int n) { if (ID < n) y[ID] *= 2; }
KERNEL wild(GLOBAL float* y, int n) { y[(size_t)n << 36] = 0; }
"""
ARGS = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}


def op_of(source, plan, **tunables):
    op = kr.Op("twice", source, args=ARGS)
    op.plan(**tunables)(plan)
    op.reference()(lambda x: 2 * x)
    return op


def staged(p, x, y, n, LAST):
    p.launch("stage", x, y, n, grid=kr.cdiv(n, 256), block=256)
    p.launch("stage", x, y, n, grid=kr.cdiv(n, 256), block=256)
    p.launch("wild", y, n, grid=int(LAST == "wild"), block=1)
    block = 1 << 16 if LAST == "too large" else 64
    p.launch("twice", y, n, grid=0 if LAST == "none" else kr.cdiv(n, block), block=block)


def test_every_built_candidate_lists_what_it_launches(device):
    op = op_of(portable.source(SOURCE), staged, LAST=["twice", "none", "too large", "wild"])
    (problem,) = kr.tune.check(op, {"n": 1000}, device=device).problems
    found = {c.config["LAST"]: (c.status, [k.name for k in c.kernels]) for c in problem.candidates}
    assert found == {
        "twice": ("ok", ["stage", "twice"]),
        "none": ("wrong", ["stage"]),
        "too large": ("skipped", ["stage", "twice"]),
        "wild": ("crashed", ["stage", "wild", "twice"]),
    }
    if device.info.arch.startswith("Portable Computing") and device.info.driver.startswith("5."):
        pytest.skip("PoCL 5 reports no local memory for a kernel's own arrays")
    # OpenCL's figure includes what the runtime needs for itself: with NVIDIA's, four bytes.
    own = 4 if device.info.arch.startswith("NVIDIA CUDA/") else 0
    assert {each.kernels[0].shared_nbytes for each in problem.candidates} == {1024 + own}


def test_they_reach_the_file_the_json_the_csv_and_the_tables(best, tmp_path):
    op, path = op_of(portable.source(SOURCE), staged, LAST=["twice"]), tmp_path / "runs.db"
    for _ in range(2):
        (problem,) = kr.tune.tune(op, {"n": 1000}, device=best, results=path).problems
        stage, twice = problem.best.kernels
        assert (stage.shared_nbytes, twice.shared_nbytes) == (1024, 0)
    assert problem.best.cached
    (candidate,) = command("report", path, "--json").candidates
    names = ["name", "registers", "shared_nbytes", "spill_nbytes", "occupancy"]
    assert candidate["kernels"][0] == {name: getattr(stage, name) for name in names}
    (written,) = kr.report.write(path, tmp_path / "runs.csv")
    (row,) = csv.DictReader(written.read_text().splitlines())
    assert (row["shared_nbytes"], json.loads(row["kernels"])) == ("1024", candidate["kernels"])
    lines = [line.split() for line in command("report", path).stdout.splitlines()]
    assert any("stage" in words and "1024" in words for words in lines)


CUDA = """
extern "C" __global__ void __launch_bounds__(1024) twice(const float* x, float* y, int n) {
    extern __shared__ float dynamic[];
    __shared__ float fixed[64];
    float local[300];  // too many for registers
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    for (int k = 0; k < n; ++k) local[k % 300] = i < n ? x[i] : 0;
    if (n < 0) fixed[i] = dynamic[i] = 1, __syncthreads(), y[0] = fixed[1] + dynamic[1];
    if (i < n) y[i] = 2 * local[i % 300];
}
#ifndef __CUDACC_RTC__
void launcher(const float* x, float* y, int n, int block, int shared) {
    cudaFuncSetAttribute(twice, cudaFuncAttributeMaxDynamicSharedMemorySize, shared);
    twice<<<(n + block - 1) / block, block, shared>>>(x, y, n);
}
#endif
"""


def launched(p, x, y, n, BLOCK, SHARED):
    p.launch("twice", x, y, n, grid=kr.cdiv(n, BLOCK), block=BLOCK, shared=SHARED)


def called(p, x, y, n, BLOCK, SHARED):
    p.call("launcher", x, y, n, BLOCK, SHARED)


@pytest.mark.parametrize(("plan", "compiler"), [(launched, "nvrtc"), (called, "nvcc")])
def test_the_driver_agrees_with_the_binary_and_sees_the_launch(cuda, plan, compiler):
    toolchains.require_compiler(compiler)
    most = cuda.info.max_shared_nbytes - 256  # so that only one block fits
    op = op_of(kr.Source(text=CUDA, compiler=compiler), plan, BLOCK=[40, 256], SHARED=[0, most])
    (offline,) = kr.tune.compile_only(op, cuda.info.arch)[0].kernels
    (problem,) = kr.tune.check(op, {"n": 1000}, device=cuda).problems
    kernels = {tuple(each.config.values()): each.kernels for each in problem.candidates}
    for (_, shared), (kernel,) in kernels.items():
        assert (kernel.name, kernel.registers) == ("twice", offline.registers)
        assert kernel.spill_nbytes == offline.spill_nbytes >= 1200
        assert kernel.shared_nbytes == 256 + shared
    resident = cuda._backend.max_resident_threads
    assert kernels[40, most][0].occupancy == 64 / resident
    assert kernels[256, most][0].occupancy == 256 / resident
    assert 256 / resident < kernels[256, 0][0].occupancy <= 1


def test_a_kernel_that_fixes_its_cluster_has_an_occupancy(cuda):
    if cuda.info.max_cluster == 1:
        pytest.skip("needs clusters")
    text = CUDA.replace("__launch_bounds__(1024)", "__cluster_dims__(2, 1, 1)")
    op = op_of(kr.Source(text=text), launched, BLOCK=[256], SHARED=[0])
    (candidate,) = kr.tune.check(op, {"n": 1000}, device=cuda).problems[0].candidates
    assert candidate.status == "ok", candidate.detail
    assert 0 < candidate.kernels[0].occupancy <= 1
