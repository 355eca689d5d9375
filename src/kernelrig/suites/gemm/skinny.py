"""The plans for 16-bit and fp8 products with few rows, as in decoding: as fast as b can be read."""

from typing import Any

import kernelrig as kr
from kernelrig import Planner
from kernelrig.suites.gemm.half import MAX_GRID_YZ, MAX_SIZE, alpha, is_half, matrices
from kernelrig.suites.gemm.operands import piece, require_pieces
from kernelrig.suites.gemm.product import Product, ProductOf

_FINISH_THREADS = 128


def _shared_memory_fits(ROWS: int, COLUMNS: int, WARPS: int) -> bool:
    return ROWS * COLUMNS * WARPS <= 8192


def _suits_height(ROWS: int, m: int = 0, rows: int = 0) -> bool:
    """Each tile along m reads b again, which is cheap only while the cache has it."""
    m = m or rows  # as `linear` calls it
    return m <= 32 if ROWS == 16 else 16 < m <= 128


def _worth_trying(ROWS: int, COLUMNS: int, WARPS: int, SPLIT: int) -> bool:
    """What matters is the number of warps on a tile. Only the main case needs it in fine steps."""
    if (ROWS, COLUMNS) == (16, 32):
        return WARPS * SPLIT <= 64
    return WARPS == 4 or (WARPS == 8 and SPLIT <= 2)


def _may_prefetch(
    PREFETCH: int, PDL: int, B_K_MAJOR: int, ROWS: int, COLUMNS: int, WARPS: int, SPLIT: int
) -> bool:
    """Blocks that start early take the first free places, so a grid must fill the device."""
    fills_device = (ROWS, COLUMNS, WARPS) == (16, 32, 8) and SPLIT >= 4
    return not PREFETCH or bool(PDL and B_K_MAJOR and fills_device)


def _launch_tiles(p: Planner, name: str, product: Product, *args: object, **config: int) -> None:
    """Launch a kernel of skinny.cu whose parameters are `a`, `b`, `args`, m, n and k.

    Up to eight rows get a leaner build of it. A plan cannot branch, so both builds are launched
    and one has an empty grid. Thus a winner for a few rows still serves a few more at full speed.
    """
    a, b, (batch, m, n, k) = product.a, product.b, product.sizes
    split, tiles_n = config["SPLIT"], kr.cdiv(n, config["COLUMNS"])
    for operand in a, b.mT if config["B_K_MAJOR"] else b:
        if "UNALIGNED" in config:
            p.require(operand.strides[-1] == 1)
        else:
            require_pieces(p, operand)
    p.require(kr.maximum(m, tiles_n, batch) <= MAX_GRID_YZ, k <= MAX_SIZE)
    for rows, is_used in (8, m <= 8), (config["ROWS"], m > 8):
        p.launch(
            p.kernel(name, defines={**product.macros, **config, "ROWS": rows}),
            matrices(p, a),
            matrices(p, b),
            *args,
            m,
            n,
            k,
            grid=(is_used * split * kr.cdiv(m, rows), tiles_n, batch),
            block=32 * config["WARPS"],
            cluster=split if config["IN_CLUSTER"] and split > 1 else None,
            pdl=bool(config.get("PDL")),
        )


def _epilogue(p: Planner, product: Product) -> tuple[object, ...]:
    return matrices(p, product.c), matrices(p, product.d), alpha(p, product), product.beta


def add_plans(op: kr.Op, product_of: ProductOf, *, fp8: bool = False) -> None:
    b_layouts = [1] if fp8 else [0, 1]

    @op.plan(
        is_half,
        _shared_memory_fits,
        _suits_height,
        _worth_trying,
        _may_prefetch,
        source="skinny.cu",
        backends=["cuda"],
        archs=["sm_90+"],
        ROWS=[16, 32],
        COLUMNS=[32, 64],
        WARPS=[4, 5, 8, 16],
        SPLIT=[4, 1, 2, 3, 5, 8],
        B_K_MAJOR=b_layouts,
        PDL=[1],  # 0 is for drivers that lack dependent launch
        PREFETCH=[0, 1],
    )
    def skinny_cluster(
        p: Planner, ROWS: int, COLUMNS: int, WARPS: int, SPLIT: int, B_K_MAJOR: int, PDL: int,
        PREFETCH: int, **named: Any,
    ) -> None:  # fmt: skip
        product = product_of(named)
        _launch_tiles(
            p, "skinny_gemm", product, *_epilogue(p, product), IN_CLUSTER=1,
            ROWS=ROWS, COLUMNS=COLUMNS, WARPS=WARPS, SPLIT=SPLIT, B_K_MAJOR=B_K_MAJOR, PDL=PDL,
            PREFETCH=PREFETCH,
        )  # fmt: skip

    @op.plan(
        is_half,
        _suits_height,
        lambda k: k % piece(1 if fp8 else 2) != 0,
        source="skinny.cu",
        backends=["cuda"],
        archs=["sm_90+"],
        ROWS=[16, 32],
        WARPS=[4, 8],
        SPLIT=[4, 1, 2, 8],
    )
    def skinny_unaligned(p: Planner, ROWS: int, WARPS: int, SPLIT: int, **named: Any) -> None:
        product = product_of(named)
        _launch_tiles(
            p, "skinny_gemm", product, *_epilogue(p, product), IN_CLUSTER=1,
            ROWS=ROWS, COLUMNS=32, WARPS=WARPS, SPLIT=SPLIT, B_K_MAJOR=1, UNALIGNED=1,
        )  # fmt: skip

    @op.plan(
        is_half,
        _suits_height,
        source="skinny.cu",
        backends=["cuda"],
        archs=["sm_89+" if fp8 else "sm_80+"],
        ROWS=[16, 32],
        SPLIT=[4, 1, 16, 64],
        B_K_MAJOR=b_layouts,
    )
    def skinny_workspace(p: Planner, ROWS: int, SPLIT: int, B_K_MAJOR: int, **named: Any) -> None:
        product = product_of(named)
        batch, m, n, _ = product.sizes
        config = {"ROWS": ROWS, "SPLIT": SPLIT, "B_K_MAJOR": B_K_MAJOR}
        config |= {"IN_CLUSTER": 0, "COLUMNS": 64, "WARPS": 4}
        partials = p.scratch("float32", batch, m, SPLIT, n, name="partials")
        _launch_tiles(p, "skinny_partials", product, partials, **config)
        p.launch(
            p.kernel("skinny_finish", defines=product.macros | config),
            partials,
            *_epilogue(p, product),
            m,
            n,
            grid=(kr.cdiv(n, _FINISH_THREADS), m, batch),
            block=_FINISH_THREADS,
        )
