"""From one of torch's row-major operators in a profile to the BLAS call that it makes on a GPU.

The choices of transposes and leading dimensions are torch's own, also where a size of 1 leaves
several open. So a profile and the BLAS log of one run give the same problems.
"""

import math
import re
from typing import Any, NamedTuple

import msgspec

from kernelrig.suites.gemm.workload.call import Call, call_of
from kernelrig.suites.gemm.workload.fields import UnsupportedError, field

_ADDING = ("addmm", "addmm_", "baddbmm", "baddbmm_", "_addmm_activation")
# Where they have the scales of each operand, the bias, and the type of the result.
_SCALED = {"_scaled_mm": (2, 3, 4, 6), "_scaled_mm_v2": (2, 5, 8, 9)}
OPERATORS = frozenset(f"aten::{name}" for name in ("mm", "bmm", *_ADDING, *_SCALED))
# Integer, quantised, grouped and sparse products, and those with a vector (`mv` calls `addmv_`).
UNSUPPORTED = re.compile(
    r"aten::(_int_mm|_weight_int\dpack_mm\w*|(_scaled)?_grouped_mm\w*|_cslt_sparse_mm|addmv_?)"
)

_NOT_TENSORS = ("", "Scalar", "ScalarList", "TensorList")
_SCALAR_TYPES = {  # c10::ScalarType
    "5": "half",
    "6": "float",
    "15": "bfloat16",
    "23": "float8_e5m2",
    "24": "float8_e4m3fn",
    "25": "float8_e5m2fnuz",
    "26": "float8_e4m3fnuz",
}


class _Inputs(msgspec.Struct):
    dims: list[list[int | list[int]]] = msgspec.field(name="Input Dims")
    strides: list[list[int | list[int]]] = msgspec.field(name="Input Strides")
    types: list[str] = msgspec.field(name="Input type")
    values: list[str] = msgspec.field(name="Concrete Inputs", default_factory=list)


class _Matrices(NamedTuple):
    dtype: str
    batch: int
    rows: int
    columns: int
    batch_stride: int
    row_stride: int
    column_stride: int

    def transposed(self) -> "_Matrices":
        dtype, batch, rows, columns, batch_stride, row_stride, column_stride = self
        return _Matrices(dtype, batch, columns, rows, batch_stride, column_stride, row_stride)

    def contiguous(self) -> "_Matrices":
        size = self.rows * self.columns
        return self._replace(batch_stride=size, row_stride=max(self.columns, 1), column_stride=1)

    @property
    def is_contiguous(self) -> bool:
        has_dense_rows = self.columns == 1 or self.column_stride == 1
        return has_dense_rows and (self.rows == 1 or self.row_stride == self.columns)

    @property
    def is_column_major(self) -> bool:
        return self.row_stride == 1 and self.column_stride >= max(self.rows, 1)

    @property
    def suits_blas(self) -> bool:
        return self.is_column_major or self.transposed().is_column_major


def read_call(operator: str, args: dict[str, Any]) -> Call:
    """`args` are those of the operator's event."""
    if operator not in OPERATORS:
        raise UnsupportedError(f"the operator {operator} is not supported")
    if "Input Dims" not in args:
        raise UnsupportedError("the profile has no sizes: record it with record_shapes=True")
    if "Input Strides" not in args:
        raise UnsupportedError("the profile has no strides: record it with a newer torch")
    try:
        inputs = msgspec.convert(args, _Inputs, strict=False)
        return _call(operator.removeprefix("aten::"), inputs)
    except (ValueError, TypeError, IndexError):
        raise UnsupportedError(f"its inputs are not those of {operator}") from None


def _call(name: str, inputs: _Inputs) -> Call:
    first, is_batched = int(name in _ADDING), "bmm" in name
    left, right = (_matrices(inputs, first + index, is_batched) for index in (0, 1))
    if (left.batch, left.columns) != (right.batch, right.rows):
        raise ValueError
    if name in _SCALED:
        texts = _scaling(inputs, _SCALED[name], left, right)
    else:
        texts = _scalars(name, inputs)

    result = left._replace(dtype=texts.pop("d_type", left.dtype), columns=right.columns)
    if name.endswith("_"):
        result = _matrices(inputs, 0, is_batched)
    elif len(inputs.types) > first + 2 and inputs.types[-1] not in _NOT_TENSORS:  # out=
        result = _matrices(inputs, -1, is_batched)
    else:
        result = result.contiguous()
    if result.columns == result.row_stride == 1:  # in a batch, torch takes this for a column
        result = result._replace(column_stride=max(result.rows, 1))
    left, right, result = (_as_passed(each, is_batched) for each in (left, right, result))

    # BLAS writes columns, so a row-major result is computed as its transpose: D' = B' A'.
    if not result.is_column_major or (not is_batched and result.is_contiguous):
        is_biased = name in ("addmm", "_addmm_activation") and _is_bias(inputs, right.columns)
        if is_biased and field("beta", texts["beta"])[1] == 1:
            texts |= {"bias_vector": "true", "beta": "0"}
        left, right, result = right.transposed(), left.transposed(), result.transposed()
    elif name in _SCALED:
        raise UnsupportedError("scaling into a column-major result is not supported")

    texts |= {"m": left.rows, "n": right.columns, "k": left.columns, "batch_count": left.batch}
    for matrix, each in {"a": left, "b": right, "c": result, "d": result}.items():
        stored = each if each.is_column_major else each.transposed()
        texts[f"trans{matrix}"] = "n" if each.is_column_major else "t"
        texts[f"ld{matrix}"] = stored.column_stride if stored.columns > 1 else max(stored.rows, 1)
        texts |= {f"stride_{matrix}": each.batch_stride, f"{matrix}_type": each.dtype}
    return call_of(dict(field(key, str(text).lower()) for key, text in texts.items()), None)


def _matrices(inputs: _Inputs, index: int, is_batched: bool) -> _Matrices:
    sizes: list[Any] = inputs.dims[index] if is_batched else [1, *inputs.dims[index]]
    strides: list[Any] = inputs.strides[index] if is_batched else [0, *inputs.strides[index]]
    if len(sizes) != 3:
        raise ValueError
    return _Matrices(inputs.types[index].removeprefix("c10::"), *sizes, *strides)


def _as_passed(matrices: _Matrices, is_batched: bool) -> _Matrices:
    """Torch copies what has no leading dimension."""
    is_kept = matrices.suits_blas and (is_batched or not matrices.is_contiguous)
    return matrices if is_kept else matrices.contiguous()


def _scalars(name: str, inputs: _Inputs) -> dict[str, Any]:
    values = [inputs.values[index] for index, kind in enumerate(inputs.types) if kind == "Scalar"]
    texts = {}
    if name == "_addmm_activation":
        texts["activation_type"] = {"True": "gelu", "False": "relu"}.get(values.pop(), "")
    if name in _ADDING:
        texts |= {"alpha": values.pop(), "beta": values.pop()}
    if values:  # out_dtype=
        texts["d_type"] = _scalar_type(values[0])
    return texts


def _is_bias(inputs: _Inputs, columns: int) -> bool:
    """Whether the first input is one row for all. torch.compile passes it expanded."""
    (*rows, width), (*row_stride, step) = inputs.dims[0] or [1], inputs.strides[0] or [0]
    is_one_row = not rows or row_stride == [0] or rows == [1] != inputs.dims[1][:1]
    return is_one_row and width == columns and step == 1


def _scaling(
    inputs: _Inputs, places: tuple[int, int, int, int], left: _Matrices, right: _Matrices
) -> dict[str, Any]:
    """In the terms of the transposed product, whose A is `right`."""
    left_scales, right_scales, bias, out_dtype = places

    def kind(index: int, by_row: list[int]) -> str:
        sizes: Any = inputs.dims[index]
        if inputs.types[index] == "TensorList" and len(sizes) == 1:
            sizes = sizes[0]
        elif inputs.types[index] != "float":
            return "block"
        return "scalar" if math.prod(sizes) == 1 else "vector" if sizes == by_row else "block"

    texts = {
        "scalea": kind(right_scales, [1, right.columns]),
        "scaleb": kind(left_scales, [left.rows, 1]),
        "bias_vector": bool(inputs.types[bias]),
    }
    if inputs.types[out_dtype]:
        texts["d_type"] = _scalar_type(inputs.values[out_dtype])
    return texts


def _scalar_type(number: str) -> str:
    return _SCALAR_TYPES.get(number, f"ScalarType({number})")
