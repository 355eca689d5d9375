"""What the tensor-core plans have in common: the host side of half.cuh."""

import numpy as np

from kernelrig import PlanArray, Planner
from kernelrig.suites.gemm.product import Product

_MATRICES = np.dtype(
    [("data", "u8"), ("batch_stride", "i8"), ("row_stride", "i8"), ("column_stride", "i8")]
)
_ALPHA = np.dtype(
    [("of_rows", "u8"), ("of_columns", "u8"), ("row_stride", "i8"), ("column_stride", "i8")]
)

MAX_SIZE = 2**30  # the kernels count in int, and may step a little past the end
MAX_GRID_YZ = 65535


def is_half(T: str) -> bool:
    return T != "float32"


def batched(array: PlanArray) -> PlanArray:
    """`array` with a batch axis, whichever op it belongs to."""
    return array if array.ndim == 3 else array[None]


def matrices(p: Planner, array: PlanArray) -> object:
    """`array` as the kernels' `Matrices` or `Operands`."""
    batch, row, column = batched(array).strides
    return p.struct(_MATRICES, data=array, batch_stride=batch, row_stride=row, column_stride=column)


def alpha(p: Planner, product: Product) -> object:
    """The kernels' `Alpha`."""
    if not isinstance(product.alpha, tuple):
        return product.alpha
    rows, columns = product.alpha
    strides = {"row_stride": rows.strides[0], "column_stride": columns.strides[0]}
    return p.struct(_ALPHA, of_rows=rows, of_columns=columns, **strides)
