"""The plan that serves every device, size and layout."""

from typing import Any

import kernelrig as kr
from kernelrig import Expr, PlanArray, Planner
from kernelrig.suites.gemm.operands import matrices


def _threads_fit(TILE_M: int, TILE_N: int, MICRO: int) -> bool:
    """Enough to fill a wave of 64 and to read a whole line of either slice at once."""
    return max(64, TILE_M, TILE_N) <= TILE_M * TILE_N // MICRO**2 <= 256


def _worth_trying(device: Any, TILE_M: int, TILE_N: int, TILE_K: int) -> bool:
    """A CPU has better plans, and would spend most of its search on this one."""
    return device.kind == "gpu" or (TILE_M, TILE_N, TILE_K) == (64, 64, 16)


def add_plans(op: kr.Op) -> None:
    @op.plan(
        _threads_fit,
        _worth_trying,
        source=dict.fromkeys(["cuda", "hip", "opencl"], "tiled.cu"),
        TILE_M=[64, 128, 32],
        TILE_N=[64, 128, 32],
        TILE_K=[16, 8],
        MICRO=[4, 8],
    )
    def tiled(
        p: Planner, a: PlanArray, b: PlanArray, c: PlanArray, d: PlanArray,
        m: Expr, n: Expr, k: Expr, alpha: Expr, beta: Expr,
        TILE_M: int, TILE_N: int, TILE_K: int, MICRO: int, batch: Expr | int = 1,
    ) -> None:  # fmt: skip
        tiles = batch * kr.cdiv(m, TILE_M) * kr.cdiv(n, TILE_N)
        threads = TILE_M * TILE_N // MICRO**2
        p.launch("tiled", *matrices(a, b, c, d), m, n, k, alpha, beta, grid=tiles, block=threads)
