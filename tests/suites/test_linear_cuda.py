"""`linear` and `scaled_linear` on the tensor-core plans, and against torch on a GPU."""

import itertools

import pytest
import toolchains

import kernelrig as kr
from kernelrig.suites import builtin
from kernelrig.suites.linear import by_torch
from kernelrig.testing import assert_valid
from kernelrig.tune import compile_only

PLANS = [
    ("skinny_cluster", "bfloat16", "gelu", {"ROWS": 16, "COLUMNS": 32, "WARPS": 4, "SPLIT": 4}),
    ("skinny_workspace", "float16", "silu", {"ROWS": 32, "SPLIT": 4}),
    ("hopper", "bfloat16", "gelu", {"BLOCK_M": 128, "BLOCK_N": 256, "CLUSTER": 2, "A_K_MAJOR": 1}),
    ("hopper", "float16", "relu", {"BLOCK_M": 64, "BLOCK_N": 64, "CLUSTER": 1, "A_K_MAJOR": 1}),
]
K_MAJOR = {"A_K_MAJOR": 1, "B_K_MAJOR": 1}
CHAINED = {"ROWS": 16, "COLUMNS": 32, "WARPS": 4, "SPLIT": 4, "B_K_MAJOR": 1, "PDL": 1}
PREFETCHING = CHAINED | {"WARPS": 8, "PREFETCH": 1}
TWO_RESIDENT = {"ROWS": 64, "COLUMNS": 128, "CLUSTER": 1, "SPLIT": 2, "RESIDENT": 2}
# Each with sizes n and k that it serves.
ALIGNED, ODD_N, ODD = [(8, 16), (328, 400)], [(1, 16), (331, 400)], [(1, 1), (8, 31), (331, 417)]
FOR_BOTH_OPS = [
    ("skinny_cluster", CHAINED, ODD_N),
    ("skinny_cluster", PREFETCHING, [(1, 16), (331, 2448)]),
    ("skinny_workspace", {"ROWS": 32, "SPLIT": 4, "B_K_MAJOR": 1}, ODD_N),
    ("skinny_unaligned", {"ROWS": 16, "WARPS": 4, "SPLIT": 2}, ODD),
    ("hopper", {"BLOCK_M": 64, "BLOCK_N": 32, "CLUSTER": 1} | K_MAJOR, ALIGNED),
    ("hopper", {"BLOCK_M": 256, "BLOCK_N": 96, "CLUSTER": 2} | K_MAJOR, ALIGNED),
    ("hopper_unaligned", {"BLOCK_M": 128, "BLOCK_N": 128, "REALIGN": 0} | K_MAJOR, ODD_N),
    ("hopper_unaligned", {"BLOCK_M": 64, "BLOCK_N": 64, "REALIGN": 1} | K_MAJOR, ODD),
    ("hopper_transposed", TWO_RESIDENT, ALIGNED),
    ("hopper_transposed", {"ROWS": 64, "COLUMNS": 256, "CLUSTER": 2, "SPLIT": 1}, ALIGNED),
]
TILE = {"TILE_M": 64, "TILE_N": 64, "TILE_K": 16, "MICRO": 4}


@pytest.mark.parametrize(("plan", "dtype", "activation", "config"), PLANS)
def test_an_activation_compiles_and_fits_in_registers(plan, dtype, activation, config):
    toolchains.require("sm_90")
    shape, config = {"T": dtype, "ACTIVATION": activation}, config | {"B_K_MAJOR": 1}
    compiled = compile_only(builtin("linear"), "sm_90", shape, plan=plan, config=config)
    assert [(c.status, c.detail) for c in compiled] == [("ok", "")] * 2  # with a bias, and without
    assert {kernel.spill_nbytes for c in compiled for kernel in c.kernels} == {0}


def test_the_largest_transposed_tile_fits_in_registers():
    toolchains.require("sm_90")
    shape = {"T": "bfloat16", "ACTIVATION": "gelu", "bias": "given"}
    config = {"ROWS": 192, "COLUMNS": 256, "CLUSTER": 2}
    (found,) = compile_only(builtin("linear"), "sm_90", shape, config=config)
    assert (found.status, found.kernels[0].spill_nbytes) == ("ok", 0)


@pytest.mark.parametrize(("plan", "config", "sizes"), FOR_BOTH_OPS)
@pytest.mark.parametrize("name", ["linear", "scaled_linear"])
def test_the_plans_of_both_ops_compile(name, plan, config, sizes):
    toolchains.require("sm_90")
    n, k = sizes[-1]
    shape = {"T": "bfloat16", "ACTIVATION": "none", "bias": "given", "n": n, "k": k}
    compiled = compile_only(builtin(name), "sm_90", shape, plan=plan, config=config)
    assert [(c.status, c.detail) for c in compiled] == [("ok", "")]


@pytest.mark.parametrize("arch", ["sm_80", "gfx942"])
@pytest.mark.parametrize("name", ["linear", "scaled_linear"])
def test_the_portable_plan_compiles(name, arch):
    toolchains.require(arch)
    shape = {"T": "bfloat16", "ACTIVATION": "gelu"}
    compiled = compile_only(builtin(name), arch, shape, plan="tiled", config=TILE)
    assert [(c.status, c.detail) for c in compiled] == [("ok", "")] * 2


def eighths(torch, dtype, *shape):
    """Their products and sums are exact in float32."""
    return (torch.randint(-4, 5, shape, device="cuda") / 8).to(getattr(torch, dtype))


def scales(torch, size, by_row):
    return (torch.randint(1, 5, (size if by_row else 1,), device="cuda") / 4).expand(size)


def assert_rounded(torch, got, wanted, roundings=1):
    error = roundings * torch.finfo(got.dtype).eps
    torch.testing.assert_close(got.float(), wanted.float(), rtol=error, atol=error / 4)


@pytest.fixture
def hopper(cuda):
    return cuda if cuda.info.arch == "sm_90" else pytest.skip("needs Hopper")


@pytest.mark.parametrize(("plan", "dtype", "activation", "config"), PLANS)
def test_linear(hopper, torch, plan, dtype, activation, config):
    torch.manual_seed(0)
    linear = builtin("linear").build(plan, config | {"B_K_MAJOR": 1})
    for rows, (n, k) in itertools.product([(), (2, 4), (13,), (3, 111)], [(8, 8), (328, 200)]):
        x, w, bias = (eighths(torch, dtype, *shape) for shape in [(*rows, k), (n, k), (n,)])
        for given in bias, None:
            y = linear(x, w, given, ACTIVATION=activation)
            assert_rounded(torch, y, by_torch.expected(x, w, given, activation))


@pytest.mark.parametrize(("plan", "config", "sizes"), FOR_BOTH_OPS)
def test_linear_at_each_plans_sizes(hopper, torch, plan, config, sizes):
    torch.manual_seed(0)
    linear = builtin("linear").build(plan, config)
    for rows, (n, k) in itertools.product([1, 13, 333], sizes):
        x, w, bias = (eighths(torch, "bfloat16", *shape) for shape in [(rows, k), (n, k), (n,)])
        assert_rounded(torch, linear(x, w, bias), by_torch.expected(x, w, bias, "none"))


@pytest.mark.parametrize(("plan", "config", "sizes"), FOR_BOTH_OPS)
def test_scaled_linear_at_each_plans_sizes(hopper, torch, plan, config, sizes):
    torch.manual_seed(0)
    scaled_linear = builtin("scaled_linear").build(plan, config)
    for rows, (n, k), by_row in itertools.product([1, 13, 333], sizes, [False, True]):
        x, w = (eighths(torch, "float8_e4m3fn", size, k) for size in (rows, n))
        x_scale, w_scale = (scales(torch, size, by_row) for size in (rows, n))
        bias = eighths(torch, "bfloat16", n)
        wanted = by_torch.expected(x, w, bias, "none", x_scale, w_scale)
        assert_rounded(torch, scaled_linear(x, w, x_scale, w_scale, bias), wanted)


@pytest.mark.parametrize(
    ("name", "plan", "config", "rows"),
    [
        ("linear", "skinny_cluster", CHAINED, 3),
        ("linear", "skinny_cluster", PREFETCHING, 3),
        ("linear", "hopper_transposed", TWO_RESIDENT, 43),
        ("scaled_linear", "hopper", {"BLOCK_M": 128, "BLOCK_N": 192, "CLUSTER": 2}, 300),
    ],
)
def test_dependent_launch_and_long_fp8_sums_pass_validation(hopper, name, plan, config, rows):
    shape = {"rows": rows, "n": 264, "k": 14_336, "T": "bfloat16"}
    assert_valid(builtin(name), [shape], device=hopper, plan=plan, config=config)


@pytest.mark.parametrize("activation", ["none", "relu", "gelu", "silu"])
def test_the_baseline_of_linear_is_right(torch, activation):
    torch.manual_seed(0)
    x, w, bias = (eighths(torch, "bfloat16", *shape) for shape in [(5, 32), (48, 32), (48,)])
    wanted = by_torch.expected(x, w, bias, activation)
    assert_rounded(torch, by_torch.linear(x, w, bias, activation), wanted, roundings=2)


@pytest.mark.parametrize("by_row", [False, True])
def test_scaled_linear_and_its_baseline_are_right(torch, by_row):
    torch.manual_seed(0)
    x, w = (eighths(torch, "float8_e4m3fn", size, 64) for size in (5, 48))
    x_scale, w_scale = (scales(torch, size, by_row) for size in (5, 48))
    bias = eighths(torch, "bfloat16", 48)
    wanted = by_torch.expected(x, w, bias, "none", x_scale, w_scale)
    assert_rounded(torch, builtin("scaled_linear").build()(x, w, x_scale, w_scale, bias), wanted)
    baseline = by_torch.scaled_linear(x, w, x_scale, w_scale, bias, "bfloat16", "none")
    assert_rounded(torch, baseline, wanted, roundings=2)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("linear", {"ACTIVATION": "gelu"}),
        ("scaled_linear", {}),
        ("scaled_linear", {"bias": None, "x_scale.stride0": 0, "w_scale.stride0": 0}),
    ],
)
def test_it_is_validated_and_timed_beside_torch(gpu, torch, name, shape):
    shape = {"rows": 16, "n": 256, "k": 512, "T": "bfloat16", **shape}
    results = kr.tune.bench(builtin(name), shape, device=gpu, plan="tiled", config=TILE)
    (problem,) = results.to_json()["problems"]
    assert [c["status"] for c in problem["candidates"]] == ["ok"]
    assert problem["baseline_us"] > 0
