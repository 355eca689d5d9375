"""The portable kernels compile for GPUs, and fit their plans' launches, without one at hand."""

import pytest

import kernelrig as kr
from kernelrig.suites import builtin
from kernelrig.tune import compile_only


@pytest.mark.parametrize(
    ("arch", "element", "key"),
    [
        ("sm_80", "float16", "uint32"),
        ("sm_90", "bfloat16", "float32"),
        ("gfx90a", "float16", "int32"),
        ("gfx942", "bfloat16", "float32"),
        ("gfx1100", "float32", "uint32"),
    ],
)
def test_they_compile(arch, element, key):
    pytest.importorskip("cuda.bindings.nvrtc" if arch.startswith("sm") else "hip")
    tile = {"TILE_M": 64, "TILE_N": 32, "TILE_K": 8, "MICRO": 4}
    for name, plan, dtype, config in [
        ("gemm", "tiled", element, tile),
        ("gemm", "few_rows", element, {"ROWS": 8, "COLUMNS": 32}),
        ("gemm", "tiled_aligned", "float32", {"TILE_M": 64, "TILE_K": 8, "A_K_MAJOR": 1}),
        ("sort", "tiled", key, {"ITEMS": 7}),
    ]:
        try:
            built = compile_only(builtin(name), [arch], [{"T": dtype}], plan=[plan], config=config)
        except kr.DeviceError as missing_compiler:
            pytest.skip(str(missing_compiler))
        assert {(each.status, each.detail) for each in built} == {("ok", "")}
