"""The plan for few rows on any GPU, for the types and layouts that tensor-core plans leave."""

from typing import Any

import kernelrig as kr
from kernelrig import Planner
from kernelrig.suites.gemm.operands import arguments, has_dense_rows
from kernelrig.suites.gemm.product import ProductOf

_THREADS = 256
_MAX_ROWS = 16


def _threads_fit(ROWS: int, COLUMNS: int) -> bool:
    """Each element of a tile is added up by a thread of its own, and its columns divide evenly."""
    return ROWS * COLUMNS <= _THREADS and COLUMNS in (8, 16, 32, 64, 128)


def _worth_trying(device: Any, ROWS: int, m: int = 0, rows: int = 0) -> bool:
    """A CPU has better plans. `linear` has `rows` where `gemm` has `m`."""
    return device.kind == "gpu" and ROWS // 4 < (m or rows) <= min(4 * ROWS - 1, _MAX_ROWS)


def add_plans(op: kr.Op, product_of: ProductOf) -> None:
    @op.plan(
        _threads_fit,
        _worth_trying,
        source=dict.fromkeys(["cuda", "hip", "opencl"], "few_rows.cu"),
        ROWS=[1, 4, 8],
        COLUMNS=[16, 8, 32],
        B_K_MAJOR=[0, 1],
    )
    def few_rows(p: Planner, ROWS: int, COLUMNS: int, B_K_MAJOR: int, **named: Any) -> None:
        product = product_of(named)
        batch, m, n, _ = product.sizes
        # The kernel is right for any call, but `tiled` is faster for those that these refuse.
        p.require(m <= _MAX_ROWS, has_dense_rows(product.b.mT if B_K_MAJOR else product.b))
        config = {"ROWS": ROWS, "COLUMNS": COLUMNS, "B_K_MAJOR": B_K_MAJOR}
        p.launch(
            p.kernel("few_rows", defines=product.macros | config),
            *arguments(product),
            grid=batch * kr.cdiv(m, ROWS) * kr.cdiv(n, COLUMNS),
            block=_THREADS,
        )
