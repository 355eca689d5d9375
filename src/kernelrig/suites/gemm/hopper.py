"""The plans for large 16-bit and fp8 products on Hopper: wgmma and TMA, in persistent clusters."""

from typing import Any

import kernelrig as kr
from kernelrig import PlanArray, Planner
from kernelrig.suites.gemm.half import MAX_GRID_YZ, MAX_SIZE, alpha, batched, is_half, matrices
from kernelrig.suites.gemm.operands import piece
from kernelrig.suites.gemm.product import Product, ProductOf

LINE_NBYTES = 128  # of a slice along k
SHARED_NBYTES = 227 * 1024
_REALIGN_THREADS = 128


def _suits_height(BLOCK_M: int, CLUSTER: int = 1, m: int = 0, rows: int = 0) -> bool:
    """A cluster's tiles are more than half full, and the lowest are left to low matrices."""
    m = m or rows  # as `linear` calls it
    if BLOCK_M == 64:
        return CLUSTER == 1 and m <= 1024
    return 2 * m > CLUSTER * BLOCK_M


def _suits_width(BLOCK_M: int, BLOCK_N: int) -> bool:
    """The narrowest tiles only serve to give every multiprocessor one, when the rows are few."""
    return BLOCK_N > 32 or BLOCK_M == 64


def _panel_width(extent: int) -> int:
    return 64 if extent % 64 == 0 else 32


def _slices(
    p: Planner, operand: PlanArray, extent: int, k_major: int, sharers: int, *, clip: bool = False
) -> object:
    """The map for one block's share of a `Slice` of `operand`, which is [batch, m or n, k].

    `clip` keeps a k-major box within `operand`, as the copy engine is slow outside an array.
    """
    block_k = LINE_NBYTES // operand.dtype.itemsize
    if k_major:
        lines = kr.minimum(extent // sharers, operand.shape[1]) if clip else extent // sharers
        return p.tensor_map(operand, box=(1, lines, block_k), swizzle=LINE_NBYTES)
    width = _panel_width(extent)
    return p.tensor_map(operand.mT, box=(1, block_k // sharers, width), swizzle=2 * width)


def _realigned(p: Planner, product: Product, operand: PlanArray, k_major: int) -> PlanArray:
    """A copy of `operand` that TMA can read, with the same contiguous axis."""
    source = operand if k_major else operand.mT
    batch, rows, length = source.shape
    elements = piece(source.dtype.itemsize)
    pieces = kr.cdiv(length, elements)
    blocks = kr.cdiv(pieces, _REALIGN_THREADS)
    p.require(source.strides[-1] == 1, blocks <= MAX_GRID_YZ, batch * rows <= MAX_SIZE)
    target = p.scratch(source.dtype, batch, rows, pieces * elements)[:, :, :length]
    kernel = p.kernel("realign", source="realign.cu", defines=product.macros)
    args = matrices(p, source), matrices(p, target), rows, length
    p.launch(kernel, *args, grid=(batch * rows, blocks), block=_REALIGN_THREADS)
    return target if k_major else target.mT


def _launch(
    p: Planner, product: Product, a: PlanArray, b: PlanArray, d: object, **config: int
) -> None:
    """`a` and `b` are [batch, m or n, k], and `d` is the kernel's `Output`."""
    batch, m, n, k = product.sizes
    block_m, block_n, cluster = config["BLOCK_M"], config["BLOCK_N"], config["CLUSTER"]
    p.require(kr.maximum(m, n, k) <= MAX_SIZE)
    cluster_tiles = batch * kr.cdiv(m, cluster * block_m) * kr.cdiv(n, block_n)
    p.launch(
        p.kernel("hopper_gemm", defines=product.macros | config),
        _slices(p, a, block_m, config["A_K_MAJOR"], sharers=1, clip=True),
        _slices(p, b, block_n, config["B_K_MAJOR"], sharers=cluster),
        matrices(p, product.c),
        d,
        alpha(p, product),
        product.beta,
        batch,
        m,
        n,
        k,
        grid=cluster * kr.minimum(cluster_tiles, p.device.compute_units // cluster),
        block=256 if block_m == 64 else 384,
        shared=SHARED_NBYTES,
        cluster=cluster if cluster > 1 else None,
    )


def add_plans(op: kr.Op, product_of: ProductOf, *, fp8: bool = False) -> None:
    a_layouts, b_layouts = ([1], [1]) if fp8 else ([1, 0], [0, 1])

    def registers_fit(BLOCK_M: int, BLOCK_N: int) -> bool:
        """A thread has room for 192 sums. fp8 needs those of one more slab of 64 rows."""
        slabs = max(BLOCK_M // 128, 1) + fp8
        return slabs * BLOCK_N // 2 <= 192

    def is_unaligned(A_K_MAJOR: int, n: int, k: int, m: int = 0) -> bool:
        return bool(n % 8 or k % piece(1 if fp8 else 2) or (m % 8 and not A_K_MAJOR))

    @op.plan(
        is_half,
        registers_fit,
        _suits_height,
        _suits_width,
        source="hopper.cu",
        backends=["cuda"],
        archs=["sm_90"],
        BLOCK_M=[128, 256, 64],
        BLOCK_N=[256, 224, 192, 160, 128, 96, 64, 32],  # it decides how full the last round is
        CLUSTER=[2, 1],
        A_K_MAJOR=a_layouts,
        B_K_MAJOR=b_layouts,
    )
    def hopper(
        p: Planner, BLOCK_M: int, BLOCK_N: int, CLUSTER: int, A_K_MAJOR: int, B_K_MAJOR: int,
        **named: Any,
    ) -> None:  # fmt: skip
        product, width = product_of(named), _panel_width(BLOCK_N)
        p.require(product.d.shape[-1] % 8 == 0)  # TMA stores whole pieces, even at a row's end
        d = p.tensor_map(batched(product.d), box=(1, 16, width), swizzle=2 * width)
        _launch(
            p, product, batched(product.a), batched(product.b).mT, d,
            BLOCK_M=BLOCK_M, BLOCK_N=BLOCK_N, CLUSTER=CLUSTER,
            A_K_MAJOR=A_K_MAJOR, B_K_MAJOR=B_K_MAJOR,
        )  # fmt: skip

    @op.plan(
        is_half,
        registers_fit,
        _suits_height,
        is_unaligned,
        source="hopper.cu",
        backends=["cuda"],
        archs=["sm_90"],
        BLOCK_M=[128, 64],
        BLOCK_N=[128, 256, 64],
        REALIGN=[1, 0],  # without it, only d may be unaligned
        A_K_MAJOR=a_layouts,
        B_K_MAJOR=b_layouts,
    )
    def hopper_unaligned(
        p: Planner, BLOCK_M: int, BLOCK_N: int, REALIGN: int, A_K_MAJOR: int, B_K_MAJOR: int,
        **named: Any,
    ) -> None:  # fmt: skip
        product = product_of(named)
        a, b = batched(product.a), batched(product.b).mT
        if REALIGN:
            a, b = _realigned(p, product, a, A_K_MAJOR), _realigned(p, product, b, B_K_MAJOR)
        _launch(
            p, product, a, b, matrices(p, product.d),
            BLOCK_M=BLOCK_M, BLOCK_N=BLOCK_N, CLUSTER=1,
            A_K_MAJOR=A_K_MAJOR, B_K_MAJOR=B_K_MAJOR, UNALIGNED=1,
        )  # fmt: skip
