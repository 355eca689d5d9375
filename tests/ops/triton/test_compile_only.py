"""Triton kernels in the compile workers, with no GPU."""

import warnings
from pathlib import Path

import pytest
import triton_ops
from triton_ops import matrix_op, tl, triton

import kernelrig as kr
from kernelrig.suites.starter import init

MATMUL = Path(__file__).parents[3] / "examples/triton_matmul/matmul.py"


def compiled(op, *args, **options):
    """The entries, and each warning of kernelrig's."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        entries = kr.tune.compile_only(op, *args, **options)
    return entries, [str(each.message) for each in caught if each.category is RuntimeWarning]


def test_the_starter_compiles_for_cuda_and_hip(tmp_path):
    (file,) = init("axpy", tmp_path, language="triton")
    entries, warned = compiled(kr.load_op(file), ["sm_80", "gfx942"], config={"BLOCK": 1024})
    assert ([each.status for each in entries], warned) == (["ok"] * 6, [])


def test_the_example_lists_64_configurations_and_skips_those_too_large():
    op = kr.load_op(MATMUL)
    config = {"BM": 128, "BN": 256, "BK": 128, "num_warps": 8}
    entries, _ = compiled(op, "sm_90", config=config | {"num_stages": 3})
    entries += compiled(op, "sm_90", config=config | {"BK": 64, "num_stages": 3})[0]
    assert len(op._plans()[0].configs.listed) == 64
    assert [(each.status, each.kernels[0].shared_nbytes >> 10) for each in entries] == [
        ("skipped", 288),
        ("ok", 144),
    ]
    assert "shared memory exceed the 232448 of sm_90" in entries[0].detail


@triton.jit
def rows(x, y, m, n, pitch, step):
    row, i = tl.program_id(0), tl.arange(0, 1024)
    inside = (i < n) & (row < m)
    tl.store(y + row * n + i, tl.load(x + row * pitch + i * step, mask=inside), mask=inside)


@pytest.mark.parametrize("arch", ["sm_90", "gfx942"])
def test_just_the_guards_that_would_widen_loads_are_named(arch):
    def plan(p, x, y, m, n, GUARDED):
        p.require(y.aligned(16))
        if GUARDED:
            p.require(n % 8 == 0, x.strides[0] % 8 == 0, x.strides[1] == 1, x.aligned(16))
        p.launch(rows, x, y, m, n, *x.strides, grid=m)

    _, (warning,) = compiled(matrix_op(plan, strides="any", GUARDED=[False]), arch)
    assert "test_compile_only.py:" in warning
    guards = "n % 16 == 0, x.strides[0] % 16 == 0, x.strides[1] == 1, x.aligned(16)"
    if arch == "gfx942" and triton.__version__.startswith("3.5."):  # it loads at any alignment
        guards = "n % 16 == 0, x.strides[1] == 1"
    assert f"p.require({guards})" in warning
    assert compiled(matrix_op(plan, strides="any", GUARDED=[False, True]), arch)[1] == []


def test_no_guard_is_named_that_the_shape_breaks():
    assert compiled(matrix_op(triton_ops.plain_copy), "sm_90", {"m": 3, "n": 5})[1] == []


@triton.jit
def add_bias(x, bias, y, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(x + i, mask=i < n)
    if bias is not None:
        value += tl.load(bias + i, mask=i < n)
    tl.store(y + i, value, mask=i < n)


def test_a_launch_is_warned_of_again_only_for_a_new_guard():
    x, bias = kr.In("float32", "n"), kr.In("float32", "n", optional=True)
    op = kr.Op("op", args={"x": x, "bias": bias, "y": kr.Out("float32", "n")})
    op.plan()(lambda p, x, bias, y, n: p.launch(add_bias, x, bias, y, n, grid=kr.cdiv(n, 1024)))
    _, (warning,) = compiled(op, "sm_90")
    assert "bias.aligned(16)" in warning
    _, warned = compiled(op, "sm_90", [{"bias": "none"}, {"bias": "given"}, {"bias": "none"}])
    assert ["bias.aligned(16)" in each for each in warned] == [False, True]


def offset_by_the_device(p, x, y, n):
    p.launch(triton_ops.copy, x[p.device.compute_units], y, n, grid=1)


def undefined_at_small_sizes(p, x, y, n):
    p.require(n >= 1 << 20)
    p.launch(triton_ops.copy, x, y, n // (n // (1 << 20)), grid=1)


@pytest.mark.parametrize("plan", [offset_by_the_device, undefined_at_small_sizes])
def test_an_operand_with_no_value_to_advise_on_still_compiles(plan):
    (entry,), _ = compiled(matrix_op(plan), "sm_90")
    assert entry.status == "ok"


def test_a_compile_error_belongs_to_its_configuration():
    entries, _ = compiled(matrix_op(triton_ops.plain_copy, BLOCK=[100, 128]), "sm_90")
    assert [each.status for each in entries] == ["compile_error", "ok"]
    assert "triton_ops.py:" in entries[0].detail


@pytest.mark.parametrize(
    ("arch", "option", "values", "detail"),
    [
        ("sm_90", "num_warps", [32, 64], "num_warps=64 exceeds the 32 warps of a block on sm_90"),
        ("gfx942", "num_warps", [16, 32], "num_warps=32 exceeds the 16 warps of a block on gfx942"),
        ("sm_80", "num_ctas", [1, 2], "num_ctas=2 needs clusters, and sm_80 has none"),
        ("gfx942", "num_ctas", [1, 2], "num_ctas=2 needs clusters, and gfx942 has none"),
    ],
)
def test_a_launch_beyond_the_architectures_limits_is_skipped(arch, option, values, detail):
    entries, _ = compiled(matrix_op(triton_ops.plain_copy, **{option: values}), arch)
    assert [(each.status, each.detail) for each in entries] == [("ok", ""), ("skipped", detail)]
