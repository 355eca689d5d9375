"""`check --compile-only`, with the real compilers and no GPU."""

import json
import subprocess
import sys

import pytest
import toolchains
from tune.runs import command

import kernelrig as kr
from kernelrig.tune import compile_only

SOURCE = """
extern "C" __global__ void __launch_bounds__(128) gather(const float* x, float* y, int n) {
    __shared__ float tile[128];
    float local[ITEMS];  // indexed by data, so a long one cannot stay in registers
    for (int i = 0; i < ITEMS; ++i) local[i] = x[i * n];
    tile[threadIdx.x] = local[int(x[threadIdx.x]) % ITEMS];
    __syncthreads();
    y[threadIdx.x] = tile[n];
    static_assert(ITEMS != 3, "three is refused");
}
"""

op = kr.Op(
    "gather",
    source=kr.Source(text=SOURCE),
    args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")},
)


@op.plan(lambda n, ITEMS: n >= ITEMS, ITEMS=[1, 3, 5, 512])
def fits(p, x, y, n, ITEMS):
    p.require(ITEMS != 5)
    p.launch("gather", x, y, n, grid=1, block=128)


@op.plan(ITEMS=[1])
def wrong_type(p, x, n, ITEMS):
    p.launch("gather", x, p.scratch("int32", n), n, grid=1, block=128)


@op.plan(ITEMS=[1])
def too_few(p, x, y, ITEMS):
    p.launch("gather", x, y, grid=1, block=128)


@op.plan(ITEMS=[1])
def too_wide(p, x, y, n, ITEMS):
    p.launch("gather", x, y, n, grid=1, block=(64, 4))


@pytest.fixture(scope="module", params=["sm_90", "gfx942"])
def results(request):
    toolchains.require(request.param)
    return {(each.plan, each.config["ITEMS"]): each for each in compile_only(op, [request.param])}


def test_registers_shared_memory_and_spills(results):
    (lean,), (spilling,) = results["fits", 1].kernels, results["fits", 512].kernels
    assert (lean.name, lean.shared_nbytes, lean.spill_nbytes) == ("gather", 512, 0)
    assert 0 < lean.registers < spilling.registers
    assert spilling.spill_nbytes >= 4 * 512
    assert results["fits", 1].status == results["fits", 512].status == "ok"


def test_a_false_guard_skips(results):
    assert (results["fits", 5].status, results["fits", 5].kernels) == ("skipped", ())


@pytest.mark.parametrize(
    ("candidate", "detail"),
    [
        (("fits", 3), "three is refused"),
        (("wrong_type", 1), "parameter 'y' is float*, got an int32 array"),
        (("too_few", 1), "takes 3 arguments, got 2"),
        (("too_wide", 1), "a block of 256 threads: this kernel, as compiled, allows 128"),
    ],
)
def test_faults(results, candidate, detail):
    assert results[candidate].status == "compile_error"
    assert detail in results[candidate].detail
    assert candidate[0] == "fits" or "test_offline.py:" in results[candidate].detail


def test_a_shape_lets_constraints_on_sizes_prune():
    toolchains.require("sm_90")
    results = compile_only(op, ["sm_90"], [{"n": 2}], plan=["fits"])
    assert [each.config for each in results] == [{"ITEMS": 1}]


@pytest.mark.parametrize(("known", "unknown"), [("sm_90", "sm_99"), ("gfx942", "gfx999")])
def test_an_architecture_that_the_compiler_lacks(known, unknown):
    toolchains.require(known)
    with pytest.raises(kr.Error, match=f"cannot compile for {unknown}; it has: .*{known}"):
        compile_only(op, [unknown], plan=["too_few"])


@pytest.mark.parametrize(
    ("archs", "message"), [([], "name an architecture"), (["hopper"], "such as .*got 'hopper'")]
)
def test_what_is_no_architecture(archs, message):
    with pytest.raises(kr.ArgumentError, match=message):
        compile_only(op, archs)


@pytest.mark.parametrize(
    ("words", "archs"),
    [
        ("gemm --plan tiled --shape T=float16 --config TILE_M=64,TILE_N=64,TILE_K=8,MICRO=4", archs)
        for archs in (["gfx90a", "gfx942", "gfx1100"], ["sm_80", "sm_90"])
    ]
    + [("sort --shape T=float32 --config ITEMS=7,BLOCKS_PER_UNIT=2", ["gfx1100"])],
)
def test_the_built_in_ops_pass_from_the_command_line(words, archs):
    toolchains.require(*archs)
    command = [
        sys.executable,
        "-m",
        "kernelrig",
        "check",
        *words.split(),
        "--compile-only",
        "--json",
    ]
    done = subprocess.run([*command, *(f"--arch={arch}" for arch in archs)], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    problems = json.loads(done.stdout)["problems"]
    assert [problem["arch"] for problem in problems] == archs
    for problem in problems:
        (candidate,) = problem["candidates"]
        assert candidate["status"] == "ok"
        assert {kernel["spill_nbytes"] for kernel in candidate["kernels"]} == {0}


def test_gemm_takes_a_tile_of_its_first_release_on_hopper():
    toolchains.require("sm_90")
    shape = {"m": 256, "n": 256, "k": 256, "T": "bfloat16"}
    tile = {"TILE_M": 64, "TILE_N": 128, "TILE_K": 8, "MICRO": 8}
    (entry,) = compile_only(kr.suites.builtin("gemm"), "sm_90", shape, plan="tiled", config=tile)
    assert entry.status == "ok"


def test_a_plan_that_raises_for_some_configurations_fails_only_those():
    toolchains.require("sm_90")
    choosy = kr.Op("choosy", args={"y": kr.Out("float32", 1)})
    choosy.plan(V=[0, 1])(lambda p, y, V: p.fill(y, 1 / V))
    refused, built = compile_only(choosy, "sm_90")
    assert (refused.status, built.status) == ("compile_error", "ok")
    assert "ZeroDivisionError" in refused.detail
    with pytest.raises(kr.OpError, match="ZeroDivisionError"):
        compile_only(choosy, "sm_90", config={"V": 0})


@pytest.mark.parametrize(("n", "why"), [(8, "was skipped"), (2, "is excluded by a constraint")])
def test_the_command_warns_if_it_checked_nothing(n, why):
    words = "--plan", "fits", "--config", "ITEMS=5", "--compile-only", "--arch", "sm_90"
    finished = command("check", __file__, "--shape", f"n={n}", *words)
    assert finished.status == 0
    assert f"nothing was checked, as every configuration {why}" in finished.stderr
