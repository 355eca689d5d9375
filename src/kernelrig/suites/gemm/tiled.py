"""The plan that serves every device, size and layout."""

from typing import Any

import kernelrig as kr
from kernelrig import Planner
from kernelrig.suites.gemm.operands import arguments
from kernelrig.suites.gemm.product import ProductOf


def _threads_fit(TILE_M: int, TILE_N: int, MICRO: int) -> bool:
    """Enough to fill a wave of 64 and to read a whole line of either slice at once."""
    return max(64, TILE_M, TILE_N) <= TILE_M * TILE_N // MICRO**2 <= 256


def _worth_trying(device: Any, TILE_M: int, TILE_N: int, TILE_K: int, k: int) -> bool:
    """A CPU has better plans, and would spend most of its search on this one.

    It asks for a size so that it prunes searches only, and `op.build` still takes any tile.
    """
    return device.kind == "gpu" or (TILE_M, TILE_N, TILE_K) == (64, 64, 16)


def add_plans(op: kr.Op, product_of: ProductOf) -> None:
    @op.plan(
        _threads_fit,
        _worth_trying,
        source=dict.fromkeys(["cuda", "hip", "opencl"], "tiled.cu"),
        TILE_M=[64, 128, 32],
        TILE_N=[64, 128, 32],
        TILE_K=[16, 8],
        MICRO=[4, 8],
    )
    def tiled(p: Planner, TILE_M: int, TILE_N: int, TILE_K: int, MICRO: int, **named: Any) -> None:
        product = product_of(named)
        batch, m, n, _ = product.sizes
        config = {"TILE_M": TILE_M, "TILE_N": TILE_N, "TILE_K": TILE_K, "MICRO": MICRO}
        p.launch(
            p.kernel("tiled", defines=product.macros | config),
            *arguments(product),
            grid=batch * kr.cdiv(m, TILE_M) * kr.cdiv(n, TILE_N),
            block=TILE_M * TILE_N // MICRO**2,
        )
