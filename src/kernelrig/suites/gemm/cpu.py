"""The plans for CPUs, in which a work-item is a whole task with vectors of its own."""

from typing import Any

import kernelrig as kr
from kernelrig import Planner
from kernelrig.suites.gemm.operands import arguments, has_dense_rows, matrices
from kernelrig.suites.gemm.product import Product, ProductOf

_FEW_ROWS = 16


def _suits_height(ROWS: int, m: int = 0, rows: int = 0) -> bool:
    """`linear` has `rows` where `gemm` has `m`."""
    return ROWS // 2 < (m or rows) <= 2 * ROWS


def _launch_streamed(p: Planner, name: str, product: Product, ROWS: int, COLUMNS: int) -> None:
    batch, m, n, _ = product.sizes
    grid = kr.cdiv(n, COLUMNS), kr.cdiv(m, ROWS), batch
    p.launch(name, *arguments(product), grid=grid, block=1)


def add_plans(op: kr.Op, product_of: ProductOf) -> None:
    # 6 x 16 sums fill the registers of AVX2 and NEON, 12 x 32 those of AVX-512.
    @op.plan(
        lambda ROWS, COLUMNS: (ROWS, COLUMNS) != (12, 16),
        source="packed.cl",
        kind="cpu",
        ROWS=[6, 12],
        COLUMNS=[16, 32],
        PANELS=[8],
        DEPTH=[16],
    )
    def packed(p: Planner, ROWS: int, COLUMNS: int, PANELS: int, DEPTH: int, **named: Any) -> None:
        product = product_of(named)
        batch, m, n, k = product.sizes
        a, b, c, d = map(matrices, (product.a, product.b, product.c, product.d))
        a_count, b_count = kr.cdiv(m, ROWS), kr.cdiv(n, COLUMNS)
        a_panels = p.scratch("float32", batch, a_count, k, ROWS, name="a_panels")
        b_panels = p.scratch("float32", batch, b_count, k, COLUMNS, name="b_panels")
        p.launch("pack_a", *a, a_panels, m, k, grid=(a_count, batch), block=1)
        p.launch("pack_b", *b, b_panels, n, k, grid=(kr.cdiv(k, DEPTH), batch), block=1)
        grid = kr.cdiv(a_count, PANELS), kr.cdiv(b_count, PANELS), batch
        args = a_panels, b_panels, *c, *d, m, n, k, product.alpha, product.beta
        p.launch("multiply", *args, grid=grid, block=1)

    @op.plan(_suits_height, source="streamed.cl", kind="cpu", ROWS=[1, 4, 8], COLUMNS=[256, 1024])
    def add_rows(p: Planner, ROWS: int, COLUMNS: int, **named: Any) -> None:
        product = product_of(named)
        p.require(product.a.shape[-2] <= _FEW_ROWS, has_dense_rows(product.b))
        _launch_streamed(p, "add_rows", product, ROWS, COLUMNS)

    @op.plan(_suits_height, source="streamed.cl", kind="cpu", ROWS=[1, 4, 8], COLUMNS=[256])
    def dot_columns(p: Planner, ROWS: int, COLUMNS: int, **named: Any) -> None:
        product = product_of(named)
        a, b = product.a, product.b
        p.require(a.shape[-2] <= _FEW_ROWS, has_dense_rows(a), has_dense_rows(b.mT))
        _launch_streamed(p, "dot_columns", product, ROWS, COLUMNS)
