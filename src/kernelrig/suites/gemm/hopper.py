"""The plan for large 16-bit products on Hopper: wgmma, fed by TMA, in persistent clusters."""

from typing import Any

import kernelrig as kr
from kernelrig import PlanArray, Planner
from kernelrig.suites.gemm.half import MAX_SIZE, batched, is_half, matrices
from kernelrig.suites.gemm.product import ProductOf

_BLOCK_K = 64
_SHARED_NBYTES = 227 * 1024


def _registers_fit(BLOCK_M: int, BLOCK_N: int) -> bool:
    return BLOCK_M * BLOCK_N <= 256 * 192


def _suits_height(BLOCK_M: int, CLUSTER: int, m: int = 0, rows: int = 0) -> bool:
    """A cluster's tiles are more than half full, and the lowest are left to low matrices."""
    m = m or rows  # as `linear` calls it
    if BLOCK_M == 64:
        return CLUSTER == 1 and m <= 1024
    return 2 * m > CLUSTER * BLOCK_M


def _panel_width(extent: int) -> int:
    return 64 if extent % 64 == 0 else 32


def _slices(p: Planner, operand: PlanArray, extent: int, k_major: int, sharers: int) -> object:
    """The map for one block's share of a `Slice` of `operand`, which is [batch, m or n, k]."""
    if k_major:
        return p.tensor_map(operand, box=(1, extent // sharers, _BLOCK_K), swizzle=128)
    width = _panel_width(extent)
    return p.tensor_map(operand.mT, box=(1, _BLOCK_K // sharers, width), swizzle=2 * width)


def add_plans(op: kr.Op, product_of: ProductOf) -> None:
    @op.plan(
        is_half,
        _registers_fit,
        _suits_height,
        source="hopper.cu",
        backends=["cuda"],
        archs=["sm_90"],
        BLOCK_M=[128, 256, 64],
        BLOCK_N=[256, 192, 160, 128, 64],  # the choice decides how full the last round is
        CLUSTER=[2, 1],
        A_K_MAJOR=[1, 0],
        B_K_MAJOR=[0, 1],
    )
    def hopper(
        p: Planner, BLOCK_M: int, BLOCK_N: int, CLUSTER: int, A_K_MAJOR: int, B_K_MAJOR: int,
        **named: Any,
    ) -> None:  # fmt: skip
        product = product_of(named)
        batch, m, n, k = product.sizes
        p.require(n % 8 == 0)  # TMA stores whole pieces of 16 bytes, even at the end of a row
        p.require(kr.maximum(m, n, k) <= MAX_SIZE)
        width = _panel_width(BLOCK_N)
        pieces = batch * kr.cdiv(m, CLUSTER * BLOCK_M) * kr.cdiv(n, BLOCK_N)
        p.launch(
            "hopper_gemm",
            _slices(p, batched(product.a), BLOCK_M, A_K_MAJOR, sharers=1),
            _slices(p, batched(product.b).mT, BLOCK_N, B_K_MAJOR, sharers=CLUSTER),
            matrices(p, product.c),
            p.tensor_map(batched(product.d), box=(1, 16, width), swizzle=2 * width),
            product.alpha,
            product.beta,
            batch,
            m,
            n,
            k,
            grid=CLUSTER * kr.minimum(pieces, p.device.compute_units // CLUSTER),
            block=256 if BLOCK_M == 64 else 384,
            shared=_SHARED_NBYTES,
            cluster=CLUSTER if CLUSTER > 1 else None,
        )
