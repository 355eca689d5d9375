"""Triton kernels through validation, tuning and shipping, on a GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton_ops
from triton_ops import copy, matrix_op, tl, triton

import kernelrig as kr
from kernelrig.suites.starter import init

pytestmark = pytest.mark.filterwarnings("ignore:.*would load and store wider vectors")

MATMUL = Path(__file__).parents[3] / "examples/triton_matmul/matmul.py"
WITHOUT_TRITON = """
import sys
sys.modules["triton"] = None
import numpy as np, kernelrig as kr
x = kr.device().array(np.arange(5000, dtype=np.float32))
assert (kr.load(sys.argv[1]).axpy(x, x, 3).numpy() == 4 * np.arange(5000)).all()
assert not [name for name in sys.modules if name.startswith("kernelrig.compilers")]
"""


@pytest.fixture
def hopper(cuda):
    return cuda if cuda.info.max_cluster > 1 else pytest.skip("needs sm_90 or later")


def outcomes(op, device, shape=None, **options):
    results = kr.tune.check(op, shape or {"m": 300, "n": 1000}, device=device, **options)
    return [(each.status, each.detail) for each in results.problems[0].candidates]


def test_every_kind_of_argument_arrives(gpu):
    op = matrix_op(triton_ops.every_kind, dtype="float32")
    op.reference()(lambda x, alpha: -(x * (alpha / 2) + 3))
    assert outcomes(op, gpu, {"m": 30, "n": 70, "alpha": 5}) == [("ok", "")]


@pytest.mark.parametrize("plan", [triton_ops.host_descriptors, triton_ops.device_descriptors])
def test_descriptors(gpu, plan):
    tiles = kr.configs([{"ROWS": r, "COLUMNS": c} for r, c in ((16, 8), (64, 128), (512, 32))])
    assert outcomes(matrix_op(plan, tiles), gpu) == [("ok", "")] * 3


@pytest.mark.parametrize("plan", [triton_ops.host_descriptors, triton_ops.device_descriptors])
def test_clusters(hopper, plan):
    op = matrix_op(plan, ROWS=[128], COLUMNS=[128], num_ctas=[2])
    assert outcomes(op, hopper) == [("ok", "")]


@triton.jit
def dependent_copy(x, y, n):
    tl.extra.cuda.gdc_wait()
    copy(x, y, n, 512)


def test_launch_attributes(hopper):
    def plan(p, x, y):
        staged, grid = p.scratch(x.dtype, x.size), kr.cdiv(x.size, 512)
        p.launch(copy, x, staged, x.size, grid=grid, launch_cooperative_grid=True)
        p.launch(dependent_copy, staged, y, x.size, grid=grid, launch_pdl=True)

    assert outcomes(matrix_op(plan), hopper, {"m": 30, "n": 100}) == [("ok", "")]


def test_too_much_shared_memory_is_skipped(gpu):
    op = matrix_op(triton_ops.host_descriptors, ROWS=[512], COLUMNS=[256])
    if gpu.info.max_cluster == 1:
        pytest.skip("without TMA, a descriptor's tile does not pass through shared memory")
    ((status, detail),) = outcomes(op, gpu)
    assert status == "skipped"
    assert "shared memory" in detail


def test_a_missing_guard_is_named(gpu):
    op = matrix_op(triton_ops.plain_copy)
    with pytest.warns(RuntimeWarning, match=r"% 16 == 0, x.aligned\(16\), y.aligned\(16\)\)"):
        kr.tune.tune(op, {"m": 256, "n": 1024}, device=gpu)


def test_the_example_serves_sizes_that_its_guards_refuse(gpu, tmp_path):
    op, config = kr.load_op(MATMUL), {"BM": 64, "BN": 64, "BK": 64}
    kr.tune.tune(op, dict.fromkeys("mnk", 256), config=config, results=tmp_path / "runs.db")
    lib = kr.load(kr.ship.ship(tmp_path / "runs.db", tmp_path / "lib.krig").files[0])
    for k, plan in ((96, "aligned"), (97, "anywhere")):
        a, b = (gpu.array(np.ones(shape, np.float16)) for shape in ((33, k), (k, 48)))
        assert plan in lib.matmul.explain(a, b)
        assert (lib.matmul(a, b).numpy() == k).all()


def test_what_ships_needs_no_triton(gpu, tmp_path):
    op = kr.load_op(init("axpy", tmp_path, language="triton")[0])
    kr.tune.tune(op, {"n": 100_000}, results=tmp_path / "runs.db")
    (bundle,) = kr.ship.ship(tmp_path / "runs.db", tmp_path / "axpy.krig").files
    subprocess.run([sys.executable, "-c", WITHOUT_TRITON, bundle], check=True)


def test_a_baseline_may_use_triton_s_own_launcher(gpu, torch):
    op, kernel = matrix_op(triton_ops.plain_copy), triton.autotune([triton.Config({})], [])(copy)
    op.baseline(on="torch")(lambda x, y, m, n: kernel[(triton.cdiv(m * n, 512),)](x, y, m * n))
    (problem,) = kr.tune.tune(op, {"m": 255, "n": 1023}, device=gpu).problems
    assert problem.baseline_us
