"""What the tensor-core plans have in common: the host side of half.cuh."""

import numpy as np

from kernelrig import PlanArray, Planner

_MATRICES = np.dtype(
    [("data", "u8"), ("batch_stride", "i8"), ("row_stride", "i8"), ("column_stride", "i8")]
)

MAX_SIZE = 2**30  # the kernels count in int, and may step a little past the end


def is_half(T: str) -> bool:
    return T != "float32"


def batched(array: PlanArray) -> PlanArray:
    """`array` with a batch axis, whichever op it belongs to."""
    return array if array.ndim == 3 else array[None]


def matrices(p: Planner, array: PlanArray) -> object:
    """`array` as the kernels' `Matrices`."""
    batch, row, column = batched(array).strides
    return p.struct(_MATRICES, data=array, batch_stride=batch, row_stride=row, column_stride=column)
