"""The portable and CPU plans. Inputs are small integers, so each result has one right value."""

import functools
import itertools
from pathlib import Path

import numpy as np
import pytest

import kernelrig as kr
from kernelrig.suites import BUILTINS, builtin, problems_of, read_workload
from kernelrig.suites.gemm import op as gemm_op
from kernelrig.testing import assert_valid

pytestmark = pytest.mark.slow

# Each costs a compilation, so the types are spread over the plans.
VARIANTS = [
    ("tiled", "float32", {"MICRO": 8}),
    ("tiled", "float16", {"TILE_M": 32, "TILE_N": 128, "TILE_K": 8}),
    ("tiled", "bfloat16", {}),
    ("few_rows", "float32", {"ROWS": 1, "COLUMNS": 8}),
    ("few_rows", "bfloat16", {"ROWS": 8, "COLUMNS": 32, "B_K_MAJOR": 1}),
    ("packed", "float32", {}),
    ("packed", "bfloat16", {"COLUMNS": 32}),
    ("add_rows", "float16", {"ROWS": 4}),
    ("dot_columns", "bfloat16", {"ROWS": 4}),
]
GPU_TILES = [
    {"TILE_M": m, "TILE_N": n, "TILE_K": k, "MICRO": micro}
    for m, n, k, micro in itertools.product([32, 64, 128], [32, 64, 128], [8, 16], [4, 8])
    if max(64, m, n) <= m * n // micro**2 <= 256
]
PORTABLE = "tiled", "few_rows"
PADDING = 77


class Matrix:
    """A stack of matrices on the host and on a device, with padding between its rows."""

    def __init__(self, device, values, *, transposed=False, padding=0):
        stored = values.mT if transposed else values
        self.memory = np.full(
            (*stored.shape[:-1], stored.shape[-1] + padding), PADDING, values.dtype
        )
        self.host = self.memory[..., : stored.shape[-1]]
        self.host[...] = stored
        self.host = self.host.mT if transposed else self.host
        self.whole = device.array(self.memory)
        strides = tuple(step // values.itemsize for step in self.host.strides)
        self.array = self.whole.window(0, values.shape, values.dtype, strides)


def integers(rng, dtype, *shape):
    return rng.integers(-4, 5, shape).astype(dtype)


def check(gemm, device, dtype, sizes, transposes="NNN", padding=0, alpha=1.0, beta=0.0):
    *batch, m, n, k = sizes
    rng = np.random.default_rng(0)
    a_t, b_t, d_t = (letter == "T" for letter in transposes)
    a = Matrix(device, integers(rng, dtype, *batch, m, k), transposed=a_t, padding=padding)
    b = Matrix(device, integers(rng, dtype, *batch, k, n), transposed=b_t, padding=padding)
    start = integers(rng, dtype, *batch, m, n)
    c = Matrix(device, start if beta else np.full_like(start, np.nan), padding=2 * padding)
    d = Matrix(device, np.full_like(start, np.nan), transposed=d_t, padding=padding)

    gemm(a.array, b.array, c.array, alpha, beta, out=d.array)

    d.host[...] = alpha * (a.host.astype(float) @ b.host.astype(float)) + beta * start.astype(float)
    np.testing.assert_array_equal(d.whole.numpy().astype(float), d.memory.astype(float))


@pytest.fixture(params=VARIANTS, ids=lambda variant: "-".join(variant[:2]))
def variant(request, device):
    plan, dtype, config = request.param
    if plan not in PORTABLE and device.info.kind != "cpu":
        pytest.skip(f"{plan} is for CPUs")
    return plan, dtype, config


@pytest.fixture
def run(variant, device):
    """`check` for one variant, with the rows and the layouts that its guards allow."""
    plan, dtype, config = variant
    build = functools.cache(lambda name: builtin(name).build(plan, config))
    allowed = {"add_rows": ["NN", "TN"], "dot_columns": ["NT"]}
    allowed["few_rows"] = ["NT", "TT"] if config.get("B_K_MAJOR") else ["NN", "TN"]

    def run_all(*sizes, **options):
        *batch, m, n, k = sizes
        gemm = build("batched_gemm" if batch else "gemm")
        sizes = (*batch, min(m, 11) if plan in allowed else m, n, k)
        for ab, d in itertools.product(allowed.get(plan, ["NN", "NT", "TN", "TT"]), "NT"):
            check(gemm, device, dtype, sizes, ab + d, **options)

    return run_all


def test_whole_and_ragged_tiles(run):
    run(128, 64, 32)
    run(67, 301, 45)


def test_leading_dimensions_alpha_and_beta(run):
    run(19, 35, 21, padding=3, alpha=-0.5, beta=2.0)


def test_batches(run):
    run(3, 70, 18, 17, padding=1, beta=1.0)
    run(0, 4, 4, 4)


def test_sizes_of_one(run):
    for sizes in (1, 20, 20), (5, 1, 20), (5, 20, 1), (1, 1, 1):
        run(*sizes, beta=1.0)


def test_sizes_of_zero(run):
    for sizes in (0, 20, 20), (5, 0, 20), (5, 20, 0):
        run(*sizes, beta=3.0)
    run(5, 20, 0)


def test_a_long_sum(run):
    run(3, 9, 1100)


def test_results_round_to_nearest_even(run):
    run(7, 40, 300, alpha=17.0)


def test_c_may_be_d_and_a_batch_may_share_b(variant, device):
    plan, dtype, config = variant
    rng = np.random.default_rng(1)
    a, b, c = (integers(rng, dtype, *shape) for shape in [(3, 5, 20), (20, 33), (3, 5, 33)])
    one_b = Matrix(device, b, transposed=plan == "dot_columns" or "B_K_MAJOR" in config)
    shared_b = one_b.whole.window(0, (3, 20, 33), dtype, (0, *one_b.array.strides))
    d = device.array(c)
    builtin("batched_gemm").build(plan, config)(device.array(a), shared_b, d, beta=1.0, out=d)
    expected = a.astype(float) @ b.astype(float) + c.astype(float)
    np.testing.assert_array_equal(d.numpy(), expected.astype(dtype))


@pytest.mark.parametrize(("plan", "config"), [(p, c) for p, t, c in VARIANTS if t == "bfloat16"])
def test_offsets_beyond_32_bits(device, plan, config):
    if plan not in PORTABLE and device.info.kind != "cpu":
        pytest.skip(f"{plan} is for CPUs")
    stride, k = 2**30 + 8, 24
    a = integers(np.random.default_rng(2), "bfloat16", 3, k)
    try:
        memory = device.empty(2 * stride + k, "bfloat16")
    except kr.DeviceMemoryError:
        pytest.skip("it needs 4 GiB in one piece")
    for row in range(3):
        memory[row * stride : row * stride + k].copy_from(a[row])
    far, d = memory.window(0, (3, k), "bfloat16", (stride, 1)), device.empty((3, 3), "bfloat16")
    builtin("gemm").build(plan, config)(far, far.T, d, out=d)
    np.testing.assert_array_equal(d.numpy(), (a.astype(float) @ a.astype(float).T).astype(a.dtype))


@pytest.mark.parametrize(
    ("transposes", "tile_m", "tile_k"),
    [("NN", 128, 16), ("NT", 64, 8), ("TT", 128, 8), ("TN", 64, 16)],
)
def test_aligned_tiles(device, transposes, tile_m, tile_k):
    layouts = {"A_K_MAJOR": int(transposes[0] == "N"), "B_K_MAJOR": int(transposes[1] == "T")}
    config = {"TILE_M": tile_m, "TILE_K": tile_k, **layouts}
    gemm = builtin("batched_gemm").build("tiled_aligned", config)
    for sizes in (1, 4, 4, 16), (2, 132, 260, 48):
        check(gemm, device, "float32", sizes, transposes + "T", padding=4, beta=1.0)
    if transposes == "NT":
        check(gemm, device, "float32", (1, 67, 131, 24), "NTN")
    for sizes, padding in ((1, 4, 4, 20), 0), ((1, 4, 4, 0), 0), ((1, 4, 4, 16), 2):
        with pytest.raises(kr.NoVariantError, match="needs"):
            check(gemm, device, "float32", sizes, transposes + "N", padding=padding)


@pytest.mark.parametrize(
    ("tunable", "plans"),
    [
        ("ROWS", ["packed", "add_rows", "dot_columns", "skinny_cluster"]),
        ("B_K_MAJOR", ["skinny_cluster", "skinny_workspace", "hopper"]),
        ("A_K_MAJOR", ["hopper"]),
    ],
)
def test_a_config_without_a_plan_still_means_the_released_plans_first(tunable, plans):
    having = [each.name for each in builtin("gemm")._plans() if tunable in each.tunables]
    assert having[: len(plans)] == plans


@pytest.mark.parametrize("config", [{"ROWS": 12, "COLUMNS": 32}, {"COLUMNS": 12}])
def test_a_tile_that_the_threads_of_few_rows_cannot_cover_is_refused(best, config):
    with pytest.raises(kr.ArgumentError, match="breaks a constraint of few_rows"):
        check(builtin("gemm").build("few_rows", config), best, "float32", (12, 32, 8))


def test_every_tile_of_a_gpu(device):
    if device.info.kind != "gpu":
        pytest.skip("twenty compilations take too long on a CPU")
    for config in GPU_TILES:
        gemm = builtin("gemm").build("tiled", config)
        for transposes in "NNN", "TTN":
            check(gemm, device, "float32", (261, 259, 75), transposes, padding=1, beta=1.0)


@pytest.mark.parametrize("transposes", ["NN", "NT", "TN", "TT"])
def test_a_logged_call_becomes_the_same_arithmetic_on_the_same_memory(tmp_path, transposes):
    log = tmp_path / "gemm.log"
    log.write_text(
        f"hipblaslt-bench -r f32_r -m 3 -n 4 -k 5 --transA {transposes[0]} --transB {transposes[1]}"
        " --lda 6 --ldb 7 --ldc 8 --batch_count 2 --stride_a 40 --stride_b 50 --stride_c 60\n" * 2
    )
    (problem,) = problems_of(read_workload(log))
    assert (problem.op.name, problem.calls) == ("batched_gemm", 2)
    assert problem.label == f"{transposes} 3x4x5 float32 batch 2 (line 1)"
    memory_a, memory_b = np.random.default_rng(3).integers(0, 99, (2, 100))

    def view(memory, shape, strides):
        return np.lib.stride_tricks.as_strided(
            memory, shape, [s * memory.itemsize for s in strides]
        )

    def blas(memory, rows, columns, ld, stride, trans):
        return view(
            memory, (2, rows, columns), (stride, 1, ld) if trans == "N" else (stride, ld, 1)
        )

    def strides(name):
        return [problem.values[f"{name}.stride{axis}"] for axis in range(3)]

    logged = blas(memory_a, 3, 5, 6, 40, transposes[0]) @ blas(memory_b, 5, 4, 7, 50, transposes[1])
    ours = view(memory_b, (2, 4, 5), strides("a")) @ view(memory_a, (2, 5, 3), strides("b"))
    np.testing.assert_array_equal(ours, logged.mT)
    assert strides("d") == [60, 8, 1]


def test_a_logged_batch_passes_validation(device):
    workload = read_workload(Path(__file__).parent / "logs" / "rocblas_bench.log")
    (problem,) = problems_of(workload.select("batch>1"))
    assert_valid(
        problem.op, problem, device=device, plan="tiled", config={"MICRO": 4, "TILE_N": 64}
    )


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(("alpha", "beta"), [(1.0, 0.0), (2.0, 0.0), (-1.0, 0.5)])
def test_references_and_baselines_agree(batch, alpha, beta):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(4)
    a, b, c = (integers(rng, "float32", *batch, *shape) for shape in [(3, 5), (5, 4), (3, 4)])
    expected = alpha * a @ b + beta * c
    arrays = a, b, c if beta else c * np.nan
    for function in gemm_op._expected_by_numpy, gemm_op._numpy_gemm:
        np.testing.assert_array_equal(function(*arrays, alpha, beta), expected)
    for function in gemm_op._expected_by_torch, gemm_op._torch_gemm:
        tensors = (torch.from_numpy(array).bfloat16() for array in arrays)
        np.testing.assert_array_equal(function(*tensors, alpha, beta).float(), expected)


def test_the_demo_workload_has_problems_for_gemm():
    workload = read_workload(Path(__file__).parents[2] / "examples" / "demo_workload.log")
    assert {problem.op.name for problem in problems_of(workload)} == {"gemm"}


def test_a_workload_with_nothing_to_tune_gives_the_reason(tmp_path):
    (tmp_path / "gemm.log").write_text("rocblas-bench -f gemm -r d -m 1 -n 1 -k 1")
    with pytest.raises(kr.FormatError, match=r"line 1: .*float64"):
        problems_of(read_workload(tmp_path / "gemm.log"))


def test_builtins_are_found_by_name():
    assert [builtin(name).name for name in BUILTINS] == list(BUILTINS)
    assert BUILTINS == ("gemm", "batched_gemm", "sort", "linear", "scaled_linear")
    with pytest.raises(kr.ArgumentError, match="did you mean 'gemm'"):
        builtin("gem")
