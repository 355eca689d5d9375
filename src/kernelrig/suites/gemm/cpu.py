"""The plans for CPUs, in which a work-item is a whole task with vectors of its own."""

import kernelrig as kr
from kernelrig import Expr, PlanArray, Planner
from kernelrig.suites.gemm.operands import matrices

_FEW_ROWS = 16


def _suits_height(m: int, ROWS: int) -> bool:
    return ROWS // 2 < m <= 2 * ROWS


def _has_dense_rows(array: PlanArray) -> Expr | bool:
    return (array.strides[-1] == 1) | (array.shape[-1] == 1) | (array.size == 0)


def add_plans(op: kr.Op) -> None:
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
    def packed(
        p: Planner, a: PlanArray, b: PlanArray, c: PlanArray, d: PlanArray,
        m: Expr, n: Expr, k: Expr, alpha: Expr, beta: Expr,
        ROWS: int, COLUMNS: int, PANELS: int, DEPTH: int, batch: Expr | int = 1,
    ) -> None:  # fmt: skip
        a_count, b_count = kr.cdiv(m, ROWS), kr.cdiv(n, COLUMNS)
        a_panels = p.scratch("float32", batch, a_count, k, ROWS, name="a_panels")
        b_panels = p.scratch("float32", batch, b_count, k, COLUMNS, name="b_panels")
        p.launch("pack_a", *matrices(a), a_panels, m, k, grid=(a_count, batch), block=1)
        p.launch("pack_b", *matrices(b), b_panels, n, k, grid=(kr.cdiv(k, DEPTH), batch), block=1)
        grid = kr.cdiv(a_count, PANELS), kr.cdiv(b_count, PANELS), batch
        args = a_panels, b_panels, *matrices(c, d), m, n, k, alpha, beta
        p.launch("multiply", *args, grid=grid, block=1)

    @op.plan(_suits_height, source="streamed.cl", kind="cpu", ROWS=[1, 4, 8], COLUMNS=[256, 1024])
    def add_rows(
        p: Planner, a: PlanArray, b: PlanArray, c: PlanArray, d: PlanArray,
        m: Expr, n: Expr, k: Expr, alpha: Expr, beta: Expr,
        ROWS: int, COLUMNS: int, batch: Expr | int = 1,
    ) -> None:  # fmt: skip
        p.require(m <= _FEW_ROWS, _has_dense_rows(b))
        grid = kr.cdiv(n, COLUMNS), kr.cdiv(m, ROWS), batch
        p.launch("add_rows", *matrices(a, b, c, d), m, n, k, alpha, beta, grid=grid, block=1)

    @op.plan(_suits_height, source="streamed.cl", kind="cpu", ROWS=[1, 4, 8], COLUMNS=[256])
    def dot_columns(
        p: Planner, a: PlanArray, b: PlanArray, c: PlanArray, d: PlanArray,
        m: Expr, n: Expr, k: Expr, alpha: Expr, beta: Expr,
        ROWS: int, COLUMNS: int, batch: Expr | int = 1,
    ) -> None:  # fmt: skip
        p.require(m <= _FEW_ROWS, _has_dense_rows(a), _has_dense_rows(b.mT))
        grid = kr.cdiv(n, COLUMNS), kr.cdiv(m, ROWS), batch
        p.launch("dot_columns", *matrices(a, b, c, d), m, n, k, alpha, beta, grid=grid, block=1)
