"""The plan that serves every device, size and layout, and its leaner form for aligned float32."""

from typing import Any

import kernelrig as kr
from kernelrig import Planner
from kernelrig.suites.gemm.half import is_half
from kernelrig.suites.gemm.operands import arguments, require_pieces
from kernelrig.suites.gemm.product import Product, ProductOf

_SOURCE = dict.fromkeys(["cuda", "hip", "opencl"], "tiled.cu")


def _threads_fit(TILE_M: int, TILE_N: int, MICRO: int) -> bool:
    """Enough to fill a wave of 64 and to read a whole line of either slice at once."""
    return max(64, TILE_M, TILE_N) <= TILE_M * TILE_N // MICRO**2 <= 256


def _worth_trying(
    device: Any, T: str, TILE_M: int, TILE_N: int, TILE_K: int, k: int, rows: int | None = None
) -> bool:
    """Where other plans are far faster, a search would spend most of its time on this one.

    It asks for a size so that it prunes searches only, and `op.build` still takes any tile.
    On a GPU it prunes only the linear layers, which have `rows`: scripts name `gemm`'s tiles.
    """
    if device.kind == "cpu":
        return (TILE_M, TILE_N, TILE_K) == (64, 64, 16)
    is_outrun = rows is not None and device.arch == "sm_90" and is_half(T)
    return not is_outrun or (TILE_M == TILE_N and TILE_K == 16)


def _launch(p: Planner, product: Product, **config: int) -> None:
    batch, m, n, _ = product.sizes
    tile_m, tile_n = config["TILE_M"], config["TILE_N"]
    p.launch(
        p.kernel("tiled", defines=product.macros | config),
        *arguments(product),
        grid=batch * kr.cdiv(m, tile_m) * kr.cdiv(n, tile_n),
        block=tile_m * tile_n // config["MICRO"] ** 2,
    )


def add_plans(op: kr.Op, product_of: ProductOf) -> None:
    @op.plan(
        _threads_fit,
        _worth_trying,
        source=_SOURCE,
        TILE_M=[64, 128, 32],
        TILE_N=[64, 128, 32],
        TILE_K=[16, 8],
        MICRO=[4, 8],
    )
    def tiled(p: Planner, TILE_M: int, TILE_N: int, TILE_K: int, MICRO: int, **named: Any) -> None:
        _launch(p, product_of(named), TILE_M=TILE_M, TILE_N=TILE_N, TILE_K=TILE_K, MICRO=MICRO)


def add_aligned_plan(op: kr.Op, product_of: ProductOf) -> None:
    @op.plan(
        lambda T: T == "float32",
        _worth_trying,
        source=_SOURCE,
        TILE_M=[128, 64],
        TILE_N=[128],
        TILE_K=[16, 8],
        A_K_MAJOR=[1, 0],
        B_K_MAJOR=[0, 1],
    )
    def tiled_aligned(
        p: Planner, TILE_M: int, TILE_N: int, TILE_K: int, A_K_MAJOR: int, B_K_MAJOR: int,
        **named: Any,
    ) -> None:  # fmt: skip
        product = product_of(named)
        a, b = product.a, product.b
        p.require(a.shape[-1] > 0, a.shape[-1] % TILE_K == 0)
        for operand in a if A_K_MAJOR else a.mT, b.mT if B_K_MAJOR else b:
            require_pieces(p, operand)
        _launch(
            p, product, TILE_M=TILE_M, TILE_N=TILE_N, TILE_K=TILE_K, MICRO=8,
            A_K_MAJOR=A_K_MAJOR, B_K_MAJOR=B_K_MAJOR, ALIGNED=1,
        )  # fmt: skip
