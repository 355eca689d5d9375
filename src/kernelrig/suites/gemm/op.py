"""The ops `gemm` and `batched_gemm`: d = alpha * a @ b + beta * c, summed in float32.

Both are row-major, like torch; a transpose or a leading dimension is a matter of strides.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

import kernelrig as kr
from kernelrig.suites.gemm import cpu, few_rows, hopper, hopper_transposed, skinny, tiled
from kernelrig.suites.gemm.product import Product, ProductOf

_ITEMSIZES = {"float32": 4, "float16": 2, "bfloat16": 2}


def add_plans(op: kr.Op, product_of: ProductOf) -> None:
    """New plans go last: `op.build(config=...)` takes the first that has those tunables."""
    for family in (tiled, cpu, skinny, hopper, few_rows):
        family.add_plans(op, product_of)
    tiled.add_aligned_plan(op, product_of)
    hopper_transposed.add_plans(op, product_of)


def _define(name: str, *batch: str) -> kr.Op:
    op = kr.Op(
        name,
        static={"T": list(_ITEMSIZES)},
        args={
            "a": kr.In("T", *batch, "m", "k", strides="any"),
            "b": kr.In("T", *batch, "k", "n", strides="any"),
            "c": kr.In("T", *batch, "m", "n", strides="any"),
            "d": kr.Out("T", *batch, "m", "n", strides="any"),
            "alpha": kr.Scalar("float32", default=1.0),
            "beta": kr.Scalar("float32", default=0.0),
        },
    )
    add_plans(op, _product)

    op.reference(on="numpy")(_expected_by_numpy)
    op.reference(on="torch")(_expected_by_torch)
    op.baseline(on="numpy")(_numpy_gemm)
    op.baseline(on="torch")(_torch_gemm)
    op.flops()(_flops)
    op.nbytes()(_nbytes)
    return op


def _product(named: Mapping[str, Any]) -> Product:
    return Product(*(named[name] for name in ("a", "b", "c", "d", "alpha", "beta")))


def _expected_by_numpy(a: Any, b: Any, c: Any, alpha: float, beta: float) -> Any:
    wider = np.float64 if a.dtype == np.float32 else np.float32
    d = alpha * (a.astype(wider) @ b.astype(wider))
    return d + beta * c.astype(wider) if beta else d


def _expected_by_torch(a: Any, b: Any, c: Any, alpha: float, beta: float) -> Any:
    """TF32 cannot blur this even where it is allowed: it holds both 16-bit types exactly."""
    d = a.double() @ b.double() if a.itemsize == 4 else a.float() @ b.float()
    d *= alpha
    return d.add_(c, alpha=beta) if beta else d


def _numpy_gemm(a: Any, b: Any, c: Any, alpha: float, beta: float) -> Any:
    """BLAS has no 16-bit types, and converting is far quicker than NumPy's own loops."""
    d = np.asarray(a, np.float32) @ np.asarray(b, np.float32)
    if alpha != 1:
        d *= alpha
    if beta:
        d += beta * np.asarray(c, np.float32)
    return d.astype(a.dtype, copy=False)


def _torch_gemm(a: Any, b: Any, c: Any, alpha: float, beta: float) -> Any:
    if alpha == 1 and beta == 0:
        return a @ b
    return (c.addmm if a.ndim == 2 else c.baddbmm)(a, b, alpha=alpha, beta=beta)


def _flops(m: int, n: int, k: int, batch: int = 1) -> int:
    return 2 * batch * m * n * k


def _nbytes(m: int, n: int, k: int, T: str, beta: float, batch: int = 1) -> int:
    return _ITEMSIZES[T] * batch * (m * k + k * n + m * n * (2 if beta else 1))


gemm = _define("gemm")
batched_gemm = _define("batched_gemm", "batch")
