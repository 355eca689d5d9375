"""The plans for 16-bit products with few rows, as in decoding: as fast as b can be read."""

import kernelrig as kr
from kernelrig import Expr, PlanArray, Planner
from kernelrig.suites.gemm.half import MAX_SIZE, is_half, matrices

_MAX_GRID_YZ = 65535
_FINISH_THREADS = 128


def _shared_memory_fits(ROWS: int, COLUMNS: int, WARPS: int) -> bool:
    return ROWS * COLUMNS * WARPS <= 8192


def _suits_height(m: int, ROWS: int) -> bool:
    """Each tile along m reads b again, which is cheap only while the cache has it."""
    return m <= 16 if ROWS == 8 else ROWS // 2 < m <= 4 * ROWS


def _worth_trying(ROWS: int, COLUMNS: int, WARPS: int, SPLIT: int) -> bool:
    """What matters is the number of warps on a tile. Only the main case needs it in fine steps."""
    if (ROWS, COLUMNS) == (8, 32):
        return WARPS * SPLIT <= 64
    return WARPS == 4 or (WARPS == 8 and SPLIT <= 2)


def _require_vectors(p: Planner, array: PlanArray) -> None:
    """Its rows can be read in pieces of 16 bytes."""
    p.require(array.aligned(16), array.strides[-1] == 1, array.shape[-1] % 8 == 0)
    for size, stride in zip(array.shape[:-1], array.strides[:-1], strict=True):
        p.require((size == 1) | (stride % 8 == 0))


def _checked_grid(
    p: Planner, a: PlanArray, b: PlanArray, batch: Expr | int,
    rows: int, columns: int, split: int, b_k_major: int,
) -> tuple[Expr | int, ...]:  # fmt: skip
    """The grid of either plan, with the guards that both need."""
    (m, k), n = a.shape[-2:], b.shape[-1]
    _require_vectors(p, a)
    _require_vectors(p, b.mT if b_k_major else b)
    p.require(kr.maximum(m, kr.cdiv(n, columns), batch) <= _MAX_GRID_YZ, k <= MAX_SIZE)
    return split * kr.cdiv(m, rows), kr.cdiv(n, columns), batch


def add_plans(op: kr.Op) -> None:
    @op.plan(
        is_half,
        _shared_memory_fits,
        _suits_height,
        _worth_trying,
        source="skinny.cu",
        backends=["cuda"],
        archs=["sm_90+"],
        IN_CLUSTER=[1],
        ROWS=[8, 16, 32],
        COLUMNS=[32, 64],
        WARPS=[4, 5, 8, 16],
        SPLIT=[4, 1, 2, 3, 5, 8],
        B_K_MAJOR=[0, 1],
    )
    def skinny_cluster(
        p: Planner, a: PlanArray, b: PlanArray, c: PlanArray, d: PlanArray,
        m: Expr, n: Expr, k: Expr, alpha: Expr, beta: Expr,
        ROWS: int, COLUMNS: int, WARPS: int, SPLIT: int, B_K_MAJOR: int, batch: Expr | int = 1,
    ) -> None:  # fmt: skip
        p.launch(
            "skinny_gemm",
            *(matrices(p, array) for array in (a, b, c, d)),
            *(alpha, beta, m, n, k),
            grid=_checked_grid(p, a, b, batch, ROWS, COLUMNS, SPLIT, B_K_MAJOR),
            block=32 * WARPS,
            cluster=SPLIT if SPLIT > 1 else None,
        )

    @op.plan(
        is_half,
        _suits_height,
        source="skinny.cu",
        backends=["cuda"],
        archs=["sm_80+"],
        IN_CLUSTER=[0],
        ROWS=[8, 32],
        COLUMNS=[64],
        WARPS=[4],
        SPLIT=[4, 1, 16, 64],
        B_K_MAJOR=[0, 1],
    )
    def skinny_workspace(
        p: Planner, a: PlanArray, b: PlanArray, c: PlanArray, d: PlanArray,
        m: Expr, n: Expr, k: Expr, alpha: Expr, beta: Expr,
        ROWS: int, COLUMNS: int, WARPS: int, SPLIT: int, B_K_MAJOR: int, batch: Expr | int = 1,
    ) -> None:  # fmt: skip
        partials = p.scratch("float32", batch, m, SPLIT, n, name="partials")
        p.launch(
            "skinny_partials",
            *(matrices(p, a), matrices(p, b), partials, m, n, k),
            grid=_checked_grid(p, a, b, batch, ROWS, COLUMNS, SPLIT, B_K_MAJOR),
            block=32 * WARPS,
        )
        p.launch(
            "skinny_finish",
            *(partials, matrices(p, c), matrices(p, d), alpha, beta, m, n),
            grid=(kr.cdiv(n, _FINISH_THREADS), m, batch),
            block=_FINISH_THREADS,
        )
