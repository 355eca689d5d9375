"""The plan for linear layers on Hopper, whose tiles are cut to fit any number of rows."""

from typing import Any

import kernelrig as kr
from kernelrig import Planner
from kernelrig.suites.gemm.half import MAX_SIZE, alpha, batched, is_half, matrices
from kernelrig.suites.gemm.hopper import LINE_NBYTES, SHARED_NBYTES
from kernelrig.suites.gemm.operands import require_pieces
from kernelrig.suites.gemm.product import ProductOf

_LOW = 64  # rows: a kernel for tiles up to this height compiles sooner, and has fewer registers
_MAX_SUMS = {64: 128, 128: 128, 192: 96, 256: 64}  # that fit a thread's registers, by COLUMNS


def _suits_height(ROWS: int, CLUSTER: int, SPLIT: int, m: int = 0, rows: int = 0) -> bool:
    """Splitting k pays only while tiles are few, and sharing rows only once they are many."""
    m = m or rows  # as `linear` calls it
    if ROWS == _LOW:
        return m <= 2 * _LOW and CLUSTER == 1
    return m > _LOW and (SPLIT == 1 or m <= 512)


def add_plans(op: kr.Op, product_of: ProductOf, *, fp8: bool = False) -> None:
    def highest(COLUMNS: int) -> int:
        """fp8 needs a second set of sums."""
        return _MAX_SUMS[COLUMNS] * (1 if fp8 else 2)

    @op.plan(
        is_half,
        lambda ROWS, COLUMNS: ROWS in (_LOW, highest(COLUMNS)),
        lambda CLUSTER, SPLIT: CLUSTER * SPLIT <= 4,
        _suits_height,
        source="hopper_transposed.cu",
        backends=["cuda"],
        archs=["sm_90"],
        ROWS=sorted({_LOW, *map(highest, _MAX_SUMS)}),
        COLUMNS=[128, 64, 192, 256],
        CLUSTER=[1, 2],
        SPLIT=[1, 2, 4],
    )
    def hopper_transposed(
        p: Planner, ROWS: int, COLUMNS: int, CLUSTER: int, SPLIT: int, **named: Any
    ) -> None:
        product = product_of(named)
        a, b, (batch, m, n, k) = batched(product.a), batched(product.b).mT, product.sizes
        box_rows, block_k = 16 if ROWS <= _LOW else 32, LINE_NBYTES // a.dtype.itemsize
        a_map = p.tensor_map(a, box=(1, box_rows, block_k), swizzle=LINE_NBYTES)
        b_map = p.tensor_map(b, box=(1, COLUMNS, block_k), swizzle=LINE_NBYTES)
        require_pieces(p, product.d)
        p.require((product.c.strides[-2] == 0) | (product.beta == 0))

        # As many rounds of the device as the highest tiles need, and as many tiles as fill them.
        blocks, strips = CLUSTER * SPLIT, batch * kr.cdiv(n, CLUSTER * COLUMNS)
        clusters = p.device.compute_units // blocks
        rounds = kr.cdiv(strips * kr.cdiv(m, ROWS), clusters)
        tiles_m = kr.minimum(rounds * clusters // strips, kr.cdiv(m, 8))
        tiles = strips * tiles_m
        p.require(kr.maximum(m, n, k, blocks * tiles) <= MAX_SIZE)

        config = {"ROWS": ROWS, "COLUMNS": COLUMNS, "CLUSTER": CLUSTER, "SPLIT": SPLIT}
        p.launch(
            p.kernel("transposed_gemm", defines=product.macros | config | {"BOX_ROWS": box_rows}),
            a_map,
            b_map,
            matrices(p, product.c),
            matrices(p, product.d),
            alpha(p, product),
            product.beta,
            batch,
            m,
            n,
            k,
            tiles_m,
            grid=blocks * (tiles if SPLIT > 1 else kr.minimum(tiles, clusters)),
            block=2 * COLUMNS + 32,
            shared=SHARED_NBYTES,
            cluster=blocks if blocks > 1 else None,
        )
