"""The plan for linear layers on Hopper, whose tiles are cut to fit any number of rows."""

from typing import Any

import kernelrig as kr
from kernelrig import Planner
from kernelrig.suites.gemm.half import MAX_SIZE, alpha, batched, is_half, matrices
from kernelrig.suites.gemm.hopper import LINE_NBYTES, SHARED_NBYTES
from kernelrig.suites.gemm.operands import require_pieces
from kernelrig.suites.gemm.product import ProductOf

_LOW = 64  # rows: a kernel for tiles up to this height has so few registers that two blocks fit
# The ROWS whose sums fit the registers, by COLUMNS. fp8 needs a second set of sums.
_HIGHEST = {64: 256, 128: 256, 192: 192, 256: 192}
_HIGHEST_FP8 = {64: 128, 128: 128, 192: 96, 256: 64}
_MULTIPROCESSORS = 132  # of the largest Hopper. It only narrows the search


def _slabs(ROWS: int, COLUMNS: int) -> int:
    """Of 64 columns, for each warpgroup. Four warpgroups would have too few registers each."""
    return 2 if COLUMNS == 256 and ROWS > 128 else 1


def _suits_height(ROWS: int, CLUSTER: int, m: int = 0, rows: int = 0) -> bool:
    """Up to eight rows are left to skinny.cu, which is as fast alone, and faster inside a model."""
    m = m or rows  # as `linear` calls it
    return 8 < m <= _LOW and CLUSTER == 1 if ROWS == _LOW else m > _LOW


def _split_fits(
    ROWS: int, COLUMNS: int, SPLIT: int, RESIDENT: int, n: int, m: int = 0, rows: int = 0
) -> bool:
    """Splitting k pays only while all the blocks run at once."""
    tiles = kr.cdiv(m or rows, ROWS) * kr.cdiv(n, COLUMNS)
    return SPLIT == 1 or bool(tiles * SPLIT <= RESIDENT * _MULTIPROCESSORS)


def add_plans(op: kr.Op, product_of: ProductOf, *, fp8: bool = False) -> None:
    highest = _HIGHEST_FP8 if fp8 else _HIGHEST

    @op.plan(
        is_half,
        lambda ROWS, COLUMNS: ROWS in (_LOW, highest[COLUMNS]),
        lambda ROWS, COLUMNS, SPLIT: SPLIT == 1 or _slabs(ROWS, COLUMNS) == 1,
        lambda CLUSTER, SPLIT: CLUSTER * SPLIT <= 4,
        lambda ROWS, COLUMNS, RESIDENT: RESIDENT == 1 or (ROWS == _LOW and COLUMNS <= 128),
        _suits_height,
        _split_fits,
        source="hopper_transposed.cu",
        backends=["cuda"],
        archs=["sm_90"],
        ROWS=sorted({_LOW, *highest.values()}),
        COLUMNS=[128, 64, 192, 256],
        CLUSTER=[1, 2],
        SPLIT=[1, 2, 3, 4],
        RESIDENT=[1, 2],  # blocks on a multiprocessor, which share its memory
    )
    def hopper_transposed(
        p: Planner, ROWS: int, COLUMNS: int, CLUSTER: int, SPLIT: int, RESIDENT: int, **named: Any
    ) -> None:
        product = product_of(named)
        a, b, (batch, m, n, k) = batched(product.a), batched(product.b).mT, product.sizes
        require_pieces(p, product.d)
        p.require(batch > 0, m > 0, n > 0, (product.c.strides[-2] == 0) | (product.beta == 0))

        # The fewest clusters along m. High tiles are cut lower, until they fill their last round.
        blocks, strips = CLUSTER * SPLIT, batch * kr.cdiv(n, COLUMNS)
        at_once = RESIDENT * p.device.compute_units // blocks
        along_m = kr.cdiv(m, CLUSTER * ROWS)
        if ROWS > _LOW:
            rounds = kr.cdiv(strips * along_m, at_once)
            along_m = kr.minimum(rounds * at_once // strips, kr.cdiv(m, CLUSTER * 32))
        clusters, tiles_m = strips * along_m, CLUSTER * along_m
        p.require(kr.maximum(m, n, k, blocks * clusters) <= MAX_SIZE)

        height = kr.minimum(8 * kr.cdiv(m, 8 * tiles_m), m)
        block_k = LINE_NBYTES // a.dtype.itemsize
        config = {"ROWS": ROWS, "COLUMNS": COLUMNS, "CLUSTER": CLUSTER, "SPLIT": SPLIT}
        slabs = _slabs(ROWS, COLUMNS)
        p.launch(
            p.kernel("transposed_gemm", defines={**product.macros, **config, "SLABS": slabs}),
            p.tensor_map(a, box=(1, height, block_k), swizzle=LINE_NBYTES),
            p.tensor_map(b, box=(1, COLUMNS // CLUSTER, block_k), swizzle=LINE_NBYTES),
            *(matrices(p, each) for each in (b, product.c, product.d)),
            alpha(p, product),
            product.beta,
            batch,
            m,
            n,
            k,
            tiles_m,
            grid=blocks * (clusters if SPLIT > 1 else kr.minimum(clusters, at_once)),
            block=2 * COLUMNS + 32 if slabs == 1 else COLUMNS + 128,
            shared=(SHARED_NBYTES + 1024) // RESIDENT - 1024,  # each block costs one KiB more
            cluster=blocks if blocks > 1 else None,
            pdl=True,
        )
