"""An ordinary autotuned Triton kernel. It knows nothing of kernelrig."""

import itertools

import triton
import triton.language as tl

BAND = tl.constexpr(8)

CONFIGS = [
    triton.Config({"BM": bm, "BN": bn, "BK": bk}, num_warps=warps, num_stages=stages)
    for bm, bn, bk, warps, stages in itertools.product(
        [128, 64], [128, 256, 64, 32], [64, 128], [8, 4], [3, 4]
    )
]


@triton.jit
def tile_of(program, tile_rows, tile_columns):
    """Programs go down each column of a band of tile rows, so that neighbours share the cache."""
    band, within = program // (BAND * tile_columns), program % (BAND * tile_columns)
    height = tl.minimum(BAND, tile_rows - band * BAND)
    return band * BAND + within % height, within // height


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tile_row, tile_column = tile_of(tl.program_id(0), tl.cdiv(m, BM), tl.cdiv(n, BN))
    rows = tile_row * BM + tl.arange(0, BM)[:, None]
    columns = tile_column * BN + tl.arange(0, BN)[None, :]
    depths = tl.arange(0, BK)
    a += rows * k + depths[None, :]
    b += depths[:, None] * n + columns
    total = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        left = tl.load(a, mask=(rows < m) & (depths[None, :] < k - done), other=0)
        right = tl.load(b, mask=(depths[:, None] < k - done) & (columns < n), other=0)
        total = tl.dot(left, right, total)
        a += BK
        b += BK * n
    tl.store(c + rows * n + columns, total, mask=(rows < m) & (columns < n))
